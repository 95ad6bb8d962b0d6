//! Every way of changing the network on show. A change that fails leaves it as it was.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail};
use itertools::Itertools;

use super::building::rebased;
use super::{Effect, Opening, Outline, Shown, Side, State, View};
use crate::graph::Toggle;
use crate::model::{DataShape, LIVE_MACS, Model, Named, RunSpec, Use};
use crate::run::Setting;
use crate::text;

impl State {
    /// Makes `spec` the one on show, without training it.
    pub(super) fn show(&mut self, spec: RunSpec) -> Result<()> {
        let shown = Shown::new(spec, &self.bench.data)?;
        self.shelve_for(&shown.spec.model);
        self.display(shown);
        Ok(())
    }

    /// Shows another variant of the same network.
    pub(super) fn display(&mut self, shown: Shown) {
        let old = std::mem::replace(&mut self.bench.shown, shown);
        self.views.network.outline.carry_over(&old.network.graph, &self.bench.shown);
        self.say_notes(&old.network.notes);
        self.after_change();
        // A lesson may show hundreds of networks before any effect is carried out.
        self.effects.retain(|effect| !matches!(effect, Effect::Discard(_)));
        self.effects.push(Effect::Discard(Arc::new(old)));
    }

    /// Tells what an import has to say of itself, apart from what is `known`.
    pub(super) fn say_notes(&mut self, known: &[String]) {
        let news = self.bench.shown.network.notes.iter().filter(|note| !known.contains(note)).join("\n");
        if !news.is_empty() {
            self.footer.say(news);
        }
    }

    pub(super) fn after_change(&mut self) {
        self.forget_draft();
        let Shown { spec, network, trained, lacks_data, .. } = &self.bench.shown;
        if *lacks_data && self.bench.data.want(spec) {
            self.effects.push(Effect::LoadData(spec.clone()));
        }
        // Only the latest network's estimate is ever shown.
        self.effects.retain(|effect| !matches!(effect, Effect::Estimate(..)));
        self.effects.push(Effect::Estimate(network.graph.clone(), spec.settings_for(network)));
        let own = trained.as_ref().ok().and_then(|trained| self.runs.find(trained));
        self.runs.select(own.map(|entry| entry.id));
    }

    /// Trains what is now on show, if changes are being trained.
    pub fn follow_change(&mut self) {
        if self.bench.is_live && self.graph().total().macs <= self.live_macs() {
            // The hint says why a network cannot train.
            let _ = self.start_shown(false);
        }
    }

    /// A knob can make a small network large, which then waits for Space like any other.
    fn live_macs(&self) -> u64 {
        let trained = self.runs.entries().iter().map(|entry| entry.run.header.macs).max().unwrap_or(0);
        if self.bench.shown.trains_mini() { u64::MAX } else { LIVE_MACS.max(trained.saturating_mul(2)) }
    }

    pub(super) fn set(&mut self, pairs: &[(String, String)]) -> Result<()> {
        let mut spec = self.bench.shown.spec.clone();
        for (key, value) in pairs {
            spec.assign(key, value)?;
        }
        self.show(spec)
    }

    pub(super) fn toggle(&mut self, key: &str) -> Result<()> {
        let toggle = Toggle::from_key(key).context("there is no such toggle")?;
        let state = self.bench.shown.network.toggles[toggle as usize];
        if let Some(reason) = state.unavailable {
            bail!("{} has nothing to act on: {reason}", toggle.label());
        }
        self.set(&[(key.to_owned(), (!state.on).to_string())])?;
        self.follow_change();
        Ok(())
    }

    pub(super) fn data_loaded(
        &mut self,
        spec: &RunSpec,
        found: Result<(DataShape, Vec<String>), String>,
    ) -> Result<()> {
        self.bench.data.learn(spec, found.as_ref().ok().map(|(shape, _)| *shape));
        let postponed = std::mem::take(&mut self.bench.postponed);
        let (_, notes) = match found {
            Ok(found) => found,
            Err(reason) => {
                let waits_for_other = |specs: &[RunSpec]| specs.iter().all(|other| other.data() != spec.data());
                self.bench.postponed = postponed.into_iter().filter(|runs| waits_for_other(&runs.specs)).collect();
                bail!(reason);
            }
        };
        if !notes.is_empty() {
            self.footer.say(notes.join("\n"));
        }
        let mut outcome = Ok(());
        if self.bench.shown.lacks_data {
            let selected = self.runs.selected().map(|entry| entry.id);
            outcome = self.show(self.bench.shown.spec.clone());
            self.runs.select(selected.or(self.runs.selected().map(|entry| entry.id)));
        }
        for runs in postponed {
            outcome = outcome.and(self.start(runs.specs, runs.resumes).map(drop));
        }
        outcome
    }

    /// Reads the model again: from its own file, or from the copy that has just been edited.
    pub(super) fn reload(&mut self, edited: Option<PathBuf>) -> Result<()> {
        let model = self.bench.shown.spec.model.clone();
        if let Some(path) = edited {
            if !model.paths().contains(&path) {
                self.effects.push(Effect::Watch(vec![path.clone()], None));
            }
            let is_code = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py"));
            self.bench.edited_copy = (!is_code).then(|| path.to_string_lossy().into_owned());
        }
        let named = match self.bench.edited_copy.clone() {
            Some(copy) => Named { weights: model.weights_path().map(PathBuf::from), ..Named::new(copy) },
            None => model.named(),
        };
        self.ask_to_open(named, Opening::Reload)
    }

    /// A built-in preset needs no disk, so it opens at once.
    pub(super) fn ask_to_open(&mut self, named: Named, why: Opening) -> Result<()> {
        let location = &named.location;
        if named.weights.is_none() && crate::preset::built_in_file(location).is_some() {
            return self.opened(why, Ok(Model::open(location, None)?.into()));
        }
        let is_users_choice = match why {
            Opening::Show | Opening::Compare => !self.bench.is_scripted,
            Opening::Reload => self.bench.shown.spec.model.is_from_code(),
        };
        if !is_users_choice {
            named.check_is_not_code()?;
        }
        self.bench.files_awaited += 1;
        self.effects.push(Effect::Open(named, why));
        Ok(())
    }

    pub(super) fn opened(&mut self, why: Opening, model: Result<Arc<Model>, String>) -> Result<()> {
        let model = model.map_err(Error::msg);
        match why {
            Opening::Show => {
                self.open(self.fresh_spec(model?))?;
                // A lesson says when to train.
                self.bench.is_live &= !self.bench.is_scripted;
                self.follow_change();
                if self.focus.view == View::Catalogue {
                    self.focus.go_to(View::Network);
                }
            }
            Opening::Compare => {
                let model = model?;
                let network = model.build(&Default::default(), None, Use::Showing)?;
                self.views.compare.rival = Some(Side { title: model.title(&network), graph: network.graph });
                self.focus.go_to(View::Compare);
            }
            Opening::Reload => {
                let reloaded = model.and_then(|model| self.reloaded(&model));
                self.bench.fault = reloaded.err().map(|error| text::plain_lines(&format!("{error:#}")));
            }
        }
        Ok(())
    }

    /// The data and the machine stay; the rest of the settings are the new model's own.
    pub(super) fn fresh_spec(&self, model: Arc<Model>) -> RunSpec {
        let mut settings = self.bench.shown.spec.settings.clone();
        settings.retain(|setting| {
            matches!(setting, Setting::Data(_) | Setting::Device(_) | Setting::Threads(_) | Setting::Seed(_))
        });
        RunSpec { settings, ..RunSpec::new(model) }
    }

    pub(super) fn open(&mut self, spec: RunSpec) -> Result<()> {
        let shown = Shown::new(spec.clone(), &self.bench.data)?;
        self.shelve_for(&spec.model);
        self.put_up(shown, spec);
        Ok(())
    }

    /// Shows another network.
    pub(super) fn put_up(&mut self, shown: Shown, baseline: RunSpec) {
        self.bench.shown = shown;
        self.bench.baseline = baseline;
        self.bench.edited_copy = None;
        self.bench.fault = None;
        self.bench.is_live = self.bench.shown.is_small();
        let columns = std::mem::take(&mut self.views.network.outline.columns);
        self.views.network.outline = Outline::new(self.graph());
        self.views.network.outline.columns = columns;
        self.effects.push(Effect::watch(&self.bench.shown.spec.model));
        self.say_notes(&[]);
        self.after_change();
    }

    fn reloaded(&mut self, model: &Arc<Model>) -> Result<()> {
        let old = self.bench.shown.spec.model.clone();
        let renewed = |spec: &RunSpec| {
            let mut spec = RunSpec { model: model.clone(), ..spec.clone() };
            spec.options.set.retain(|key, _| model.has_knob(key) || !old.has_knob(key));
            spec
        };
        let saved = self.draft.history.edits_saved_in(model);
        let mut spec = renewed(&self.bench.shown.spec);
        // Unsaved edits go on top of the new text. A copy that was made for the editor has them in it.
        if old.location == model.location && (old.shares_file_with(model) || saved.is_some()) {
            spec.model = Arc::new(rebased(&old, model, saved.as_deref().unwrap_or_default()));
        }
        let shown = Shown::new(spec, &self.bench.data)?;
        if saved.is_none() && !old.shares_file_with(model) {
            self.shelve_for(model);
        }
        self.draft.history.rebase(model, saved.as_deref().unwrap_or_default());
        if saved.is_none() {
            self.footer.message = None;
        }
        self.display(shown);
        self.bench.baseline = renewed(&self.bench.baseline);
        if let Some(course) = &mut self.course {
            course.forget_bookmarks();
        }
        self.effects.push(Effect::watch(model));
        if saved.is_none() {
            self.footer.add(&format!("reloaded {}", text::plain(&model.location)));
        }
        self.follow_change();
        Ok(())
    }
}
