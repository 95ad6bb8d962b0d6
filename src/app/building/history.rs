//! Undo and redo, and what becomes of edits when their file is saved or changes.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::shared_len;
use crate::app::{Shown, State};
use crate::digest::Digest;
use crate::model::{Model, RunSpec};
use crate::preset::Edit;

/// The explorer's network at some moment.
pub struct Version {
    pub spec: RunSpec,
    baseline: RunSpec,
    selected: String,
    /// Of its layers, unless its file has changed since.
    pub digest: Option<Digest>,
    end: End,
}

/// How a version stopped being the one on show.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Edited,
    /// For another network, or for the baseline.
    Left,
    /// Its explorer ended.
    Quit,
}

impl Version {
    pub fn left(self) -> Self {
        Self { end: End::Left, ..self }
    }
}

#[derive(Default)]
pub struct History {
    undo: Vec<Version>,
    redo: Vec<Version>,
    /// The models whose edits are in some file.
    saved: Vec<Arc<Model>>,
    /// The text that is being written over the model's own file, and the edits that are in it.
    saving: Option<(String, Vec<Edit>)>,
}

fn is_same_network(first: &Model, second: &Model) -> bool {
    first.location == second.location
}

impl History {
    pub fn record(&mut self, version: Version) {
        self.undo.push(version);
        self.redo.clear();
    }

    /// The model with only the first few of `shown`'s edits, if the rest cancel out.
    pub(super) fn earlier_form_of(&self, shown: &Shown) -> Option<Arc<Model>> {
        let model = &shown.spec.model;
        let digest = Some(shown.digest());
        let mut alike = self.undo.iter().filter(|version| version.digest == digest).map(|version| &version.spec.model);
        let earlier = alike.find(|earlier| {
            is_same_network(earlier, model)
                && earlier.text() == model.text()
                && model.edits().starts_with(earlier.edits())
        })?;
        Some(earlier.clone())
    }

    /// Where the edits of the latest command start among the model's.
    pub(super) fn latest_edits(&self, model: &Model) -> Option<usize> {
        let last = model.edits().len().checked_sub(1)?;
        let before =
            self.undo.last().map(|version| &version.spec.model).filter(|before| is_same_network(before, model));
        Some(before.map_or(last, |before| shared_len(before.edits(), model.edits()).min(last)))
    }

    pub fn note_saving(&mut self, text: String, edits: Vec<Edit>) {
        self.saving = Some((text, edits));
    }

    pub fn note_saved(&mut self, model: Arc<Model>) {
        self.saved.push(model);
    }

    pub fn is_unsaved(&self, model: &Model) -> bool {
        let is_it = |saved: &Arc<Model>| is_same_network(saved, model) && saved.edits() == model.edits();
        !model.edits().is_empty() && !self.saved.iter().any(is_it)
    }

    /// The networks with unsaved edits that were left for others, the oldest first.
    pub fn left_behind<'a>(&'a self, shown: &'a RunSpec) -> impl Iterator<Item = &'a RunSpec> {
        let is_in_shown =
            |model: &Model| is_same_network(model, &shown.model) && shown.model.edits().starts_with(model.edits());
        let left = self.undo.iter().filter(|version| version.end != End::Edited).map(|version| &version.spec);
        left.filter(move |spec| self.is_unsaved(&spec.model) && !is_in_shown(&spec.model))
    }

    /// Puts a network where undo will reach it.
    pub fn shelve(&mut self, spec: RunSpec) {
        let baseline = RunSpec { model: Arc::new(spec.model.with_edits(Vec::new())), ..spec.clone() };
        self.undo.push(Version { spec, baseline, selected: String::new(), digest: None, end: End::Quit });
    }

    /// The edits that are in `reloaded` because they were saved there, if that is why its file has changed.
    pub fn edits_saved_in(&self, reloaded: &Model) -> Option<Vec<Edit>> {
        self.saving.as_ref().filter(|(text, _)| reloaded.text() == Some(text)).map(|(_, edits)| edits.clone())
    }

    /// Carries each version of the same file over to its new text. Those from before a save keep the old text.
    pub fn rebase(&mut self, reloaded: &Model, saved: &[Edit]) {
        self.saving = None;
        for version in self.undo.iter_mut().chain(&mut self.redo) {
            if version.spec.model.shares_file_with(reloaded) {
                version.spec.model = Arc::new(rebased(&version.spec.model, reloaded, saved));
                version.baseline.model = Arc::new(version.spec.model.with_edits(Vec::new()));
                version.digest = None;
            }
        }
    }
}

/// `old` on the `reloaded` text of its file, in which the `saved` edits have been made.
pub fn rebased(old: &Model, reloaded: &Model, saved: &[Edit]) -> Model {
    match old.edits().strip_prefix(saved) {
        Some(rest) => reloaded.with_edits(rest.to_vec()),
        None => old.detached(),
    }
}

impl Shown {
    pub(super) fn digest(&self) -> Digest {
        match &self.trained {
            Ok(trained) if Arc::ptr_eq(&trained.network.graph, &self.network.graph) => trained.contents.layers,
            Ok(_) | Err(_) => crate::model::digest_layers(&self.network),
        }
    }
}

impl State {
    pub(super) fn version(&self) -> Version {
        Version {
            spec: self.bench.shown.spec.clone(),
            baseline: self.bench.baseline.clone(),
            selected: self.graph().path_of(self.views.network.outline.selected).to_owned(),
            digest: Some(self.bench.shown.digest()),
            end: End::Edited,
        }
    }

    /// Before `next` takes its place, puts an edited network where undo will reach it.
    pub(in crate::app) fn shelve_for(&mut self, next: &Arc<Model>) {
        let model = &self.bench.shown.spec.model;
        if !Arc::ptr_eq(model, next) && !model.edits().is_empty() {
            let version = self.version();
            self.draft.history.record(version.left());
        }
    }

    pub(super) fn undo(&mut self) -> Result<()> {
        let now = self.version();
        let model = now.spec.model.clone();
        // After `--continue` the edits are there without their history.
        let is_its_past = |last: &Version| last.end != End::Quit && is_same_network(&last.spec.model, &model);
        let has_history = self.draft.history.undo.last().is_some_and(is_its_past);
        if has_history || model.edits().is_empty() {
            let version = self.draft.history.undo.pop().context("there is nothing to undo")?;
            self.go_to_version(version)?;
        } else {
            let mut fewer = (0..model.edits().len()).rev().map(|count| self.spec_with(model.edits()[..count].to_vec()));
            let shown = fewer.find_map(|spec| Shown::new(spec, &self.bench.data).ok());
            self.display(shown.context("without these edits, the network does not fit its options")?);
        }
        self.draft.history.redo.push(now);
        self.after_travel("undone; ctrl-r redoes it");
        Ok(())
    }

    pub(super) fn redo(&mut self) -> Result<()> {
        let now = self.version();
        let version = self.draft.history.redo.pop().context("there is nothing to redo")?;
        let next = version.spec.model.clone();
        self.go_to_version(version)?;
        let is_left = next.edits().is_empty() || !is_same_network(&next, &now.spec.model);
        self.draft.history.undo.push(if is_left { now.left() } else { now });
        self.after_travel("redone");
        Ok(())
    }

    /// Knobs and toggles are not edits, so they stay as they are now, where the network allows.
    fn go_to_version(&mut self, version: Version) -> Result<()> {
        let now = &self.bench.shown.spec;
        let data = &self.bench.data;
        if is_same_network(&version.spec.model, &now.model) {
            let with_options = RunSpec { model: version.spec.model.clone(), ..now.clone() };
            self.display(Shown::new(with_options, data).or_else(|_| Shown::new(version.spec, data))?);
        } else {
            self.put_up(Shown::new(version.spec, data)?, version.baseline);
        }
        if let Some(item) = self.graph().find(&version.selected) {
            self.views.network.outline.reveal(&self.bench.shown, item);
        }
        Ok(())
    }

    fn after_travel(&mut self, news: &str) {
        self.footer.say(news);
        self.follow_change();
    }
}
