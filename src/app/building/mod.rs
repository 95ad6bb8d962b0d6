//! Building from the keyboard. Each command becomes [`Edit`]s on the model, which is then shown like any other variant.

mod change;
mod editor;
mod fixes;
mod history;
mod menus;
mod steps;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use self::editor::Editor;
pub use self::fixes::Refusal;
use self::history::History;
pub(super) use self::history::rebased;
pub use self::menus::{ChangeMenu, InsertMenu};
use super::{Building, Dimension, Effect, ListedRun, Motion, Pane, Popup, Shown, State, View};
use crate::graph::{Cost, Graph, Item, NodeId, ROOT, Toggle};
use crate::model::{Model, RunSpec};
use crate::preset::edit::{ANY, beside, matches, shown_path, split_path};
use crate::preset::{Edit, Misfit, Verb, is_turn};
use crate::report::numbers::Numbers;

/// A run this young has shown nothing yet, so the next step of the same value replaces it.
const PASSING_SECONDS: f64 = 1.0;

#[derive(Default)]
pub struct Draft {
    pub(super) history: History,
    /// The other end of a range of layers, by name.
    mark: Option<String>,
    /// The latest edit, if it did not fit.
    pub refusal: Option<Refusal>,
}

impl State {
    pub(super) fn build(&mut self, command: Building) -> Result<()> {
        if !self.focus.view.panes().contains(&Pane::Tree) && self.focus.view != View::Compare {
            self.focus.go_to(View::Network);
        }
        let refusal = self.draft.refusal.take();
        let edits = match command {
            Building::Undo if refusal.is_some() => return Ok(()),
            Building::Undo => return self.undo(),
            Building::Redo => return self.redo(),
            Building::New => return self.start_anew(),
            Building::Mark => return self.mark(),
            Building::Everywhere => return self.everywhere(),
            Building::Fix => {
                let fix = refusal.and_then(|refusal| refusal.fix).context("no fix is on offer")?;
                return self.commit(fix.edits, fix.subject);
            }
            Building::Change { pairs } if pairs.is_empty() => {
                self.popup = Some(Popup::Change(self.change_menu(0)?));
                return Ok(());
            }
            Building::Insert { kind: None, .. } => {
                self.popup = Some(Popup::Insert(self.insert_menu()?));
                return Ok(());
            }
            Building::Change { pairs } => self.editor()?.change(&pairs)?,
            Building::Nudge { dimension, down } => {
                let edits = self.editor()?.nudge(dimension, down.is_none())?;
                return self.take_step(edits);
            }
            Building::Insert { kind: Some(kind), pairs } => vec![self.editor()?.insert(&kind, &pairs)?],
            Building::Remove => self.editor()?.remove()?,
            Building::Duplicate => self.editor()?.duplicate()?,
            Building::Wrap => vec![self.editor()?.wrap()?],
        };
        self.add_edits(edits)
    }

    /// Enter takes a fix that is on offer. The table has nothing to fold, so ← and → step a layer's size there.
    pub(super) fn building_motion(&self, motion: Motion) -> Option<Building> {
        if motion == Motion::Enter {
            return self.draft.refusal.as_ref()?.fix.as_ref().map(|_| Building::Fix);
        }
        let Item::Node(id) = self.views.network.outline.selected else { return None };
        let op = &self.graph().nodes[id].op;
        let dimension = if op.is_weighted() { Dimension::Width } else { op.window().map(|_| Dimension::Kernel)? };
        let is_step = self.focus.pane == Pane::Table && matches!(motion, Motion::Left | Motion::Right);
        is_step.then(|| Building::Nudge { dimension, down: (motion == Motion::Left).then(String::new) })
    }

    fn editor(&self) -> Result<Editor<'_>> {
        Editor::new(&self.bench.shown, self.views.network.outline.selected, self.mark_item())
    }

    fn mark_item(&self) -> Option<Item> {
        self.graph().find(self.draft.mark.as_ref()?)
    }

    /// The nodes from the mark to the selection.
    pub fn marked(&self) -> Option<Range<NodeId>> {
        let [mark, selected] =
            [self.mark_item()?, self.views.network.outline.selected].map(|item| self.graph().nodes_of(item));
        Some(mark.start.min(selected.start)..mark.end.max(selected.end))
    }

    fn mark(&mut self) -> Result<()> {
        let selected = self.views.network.outline.selected;
        if self.draft.mark.take().is_none() {
            ensure!(selected != Item::Scope(ROOT), editor::NOTHING_SELECTED);
            self.draft.mark = Some(self.graph().path_of(selected).to_owned());
        }
        Ok(())
    }

    pub(super) fn forget_draft(&mut self) {
        self.draft.refusal = None;
        self.draft.mark = None;
    }

    /// Drops a refused edit or else the mark, and says whether there was either.
    pub(super) fn drop_draft(&mut self) -> bool {
        self.draft.refusal.take().is_some() || self.draft.mark.take().is_some()
    }

    fn start_anew(&mut self) -> Result<()> {
        let version = self.version();
        let spec = self.fresh_spec(Model::blank()?.into());
        self.put_up(Shown::new(spec.clone(), &self.bench.data)?, spec);
        self.draft.history.record(version.left());
        self.footer.say("an input and a classifier; O inserts the first layer, and U goes back");
        Ok(())
    }

    /// Changes to one layer, one after the other, come to one edit.
    fn add_edits(&mut self, new: Vec<Edit>) -> Result<()> {
        let subject = new.last().filter(|edit| edit.new_name().is_some()).map(Edit::subject);
        let edits = self.merged_edits(&new).unwrap_or_else(|| [self.bench.shown.spec.model.edits(), &new].concat());
        self.commit(edits, subject)
    }

    /// The model's edits, if its last ones can take in the `new`.
    fn merged_edits(&self, new: &[Edit]) -> Option<Vec<Edit>> {
        let edits = self.bench.shown.spec.model.edits();
        let (earlier, last) = edits.split_at(edits.len().checked_sub(new.len())?);
        let merged = last.iter().zip(new).map(|(old, new)| old.merged_with(new));
        earlier.iter().cloned().map(Some).chain(merged).collect()
    }

    /// A value that is only stepped through leaves no run.
    fn take_step(&mut self, new: Vec<Edit>) -> Result<()> {
        let is_passing = |entry: &&ListedRun| {
            let is_unkept = entry.run.folder.is_none() && entry.save.is_none();
            entry.is_training() && is_unkept && entry.run.metrics.seconds() < PASSING_SECONDS
        };
        let own = self.bench.shown.trained.as_ref().ok().and_then(|trained| self.runs.find(trained));
        let passing = own.filter(is_passing).filter(|_| self.merged_edits(&new).is_some()).map(|entry| entry.id);
        self.add_edits(new)?;
        if let Some(id) = passing.filter(|&id| self.runs.selected().is_some_and(|entry| entry.id != id)) {
            self.runs.remove(&[id]);
            self.effects.push(Effect::Remove(vec![id]));
        }
        Ok(())
    }

    fn spec_with(&self, edits: Vec<Edit>) -> RunSpec {
        let spec = &self.bench.shown.spec;
        RunSpec { model: Arc::new(spec.model.with_edits(edits)), ..spec.clone() }
    }

    /// Shows the model with these edits in place of its own, and selects `subject`. If they do not fit, it stays.
    fn commit(&mut self, edits: Vec<Edit>, subject: Option<String>) -> Result<()> {
        let before = self.version();
        let new = edits[shared_len(before.spec.model.edits(), &edits)..].to_vec();
        let mut shown = match Shown::new(self.spec_with(edits.clone()), &self.bench.data) {
            Ok(shown) => shown,
            Err(error) => {
                let misfit = error.downcast::<Misfit>()?;
                self.draft.refusal = Some(self.refusal(edits, &new, misfit, subject));
                return Ok(());
            }
        };
        let label = label_of(&new);
        if Some(shown.digest()) == before.digest {
            let is_toggled = shown.network.toggles.iter().any(|toggle| toggle.is_changed);
            ensure!(!is_toggled, "{label}: with these toggles, that leaves the network as it is");
            bail!("{label}: that leaves the network as it is");
        }
        // An edit that takes an earlier one back leaves no trace of either.
        if let Some(model) = self.draft.history.earlier_form_of(&shown) {
            shown = Shown::new(RunSpec { model, ..shown.spec }, &self.bench.data)?;
        }
        let old = self.bench.shown.network.graph.clone();
        let was_adding_norms = added_norms(&self.bench.shown);
        let selected = self.views.network.outline.selected;
        self.footer.message = None;
        self.display(shown);
        self.select_after_edit(&old, selected, subject);
        self.draft.history.record(before);
        if added_norms(&self.bench.shown) != was_adding_norms {
            self.footer.add("b adds a batch norm after each convolution only in a network that has none of its own");
        }
        self.report_edits(&new, old.total());
        self.follow_change();
        Ok(())
    }

    /// Selects what was added or, if the selection has gone, what came before it.
    fn select_after_edit(&mut self, old: &Graph, selected: Item, subject: Option<String>) {
        let shown = &self.bench.shown;
        let graph = &shown.network.graph;
        let added = subject.and_then(|path| {
            let meeting = || shown.network.sites.iter().find(|site| site.path == path)?.meeting.as_deref();
            graph.find(&path).or_else(|| graph.find(meeting()?))
        });
        let neighbour = || {
            let siblings = &old.scopes[old.ancestors(selected).next()?].children;
            let index = siblings.iter().position(|&item| item == selected)?;
            let nearest = siblings[..index].iter().rev().chain(&siblings[index + 1..]);
            nearest.take(16).find_map(|&item| graph.find(old.path_of(item)))
        };
        let is_gone = || selected != Item::Scope(ROOT) && graph.find(old.path_of(selected)).is_none();
        if let Some(item) = added.or_else(|| is_gone().then(neighbour).flatten()) {
            self.views.network.outline.reveal(shown, item);
        }
    }

    fn report_edits(&mut self, edits: &[Edit], before: Cost) {
        let shown = &self.bench.shown;
        let after = shown.network.graph.total();
        let difference = |old: u64, new: u64, numbers: Numbers| {
            format!("{}{}", if new < old { '-' } else { '+' }, numbers.count(new.abs_diff(old)))
        };
        let params = difference(before.params, after.params, Numbers::Exact);
        let macs = difference(before.macs, after.macs, Numbers::Short);
        let label = label_of(edits);
        let mut lines = vec![match (before.params, before.macs) == (after.params, after.macs) {
            true => format!("{label}: the same params and MACs; U undoes it"),
            false => format!("{label}: {params} params, {macs} MACs; U undoes it"),
        }];
        lines.extend(shown.reach_of(edits));
        let is_new = |path: &str| {
            shown.spec.model.edits().iter().any(|edit| edit.new_name().is_some() && edit.subject() == path)
        };
        let is_in_one_turn = |edit: &Edit| split_path(&edit.target).0.split('.').any(is_turn) && !is_new(&edit.target);
        if edits.iter().all(is_in_one_turn) && !self.bench.is_scripted {
            lines.push("* does the same in every copy of the block".to_owned());
        }
        lines.extend(self.footer.message.take().and_then(Result::ok));
        self.footer.say(lines.join("\n"));
    }

    /// Widens the latest edit from one copy of a block to all of them, and then to every stage.
    fn everywhere(&mut self) -> Result<()> {
        let model = self.bench.shown.spec.model.clone();
        let mut edits = model.edits().to_vec();
        let latest = self.draft.history.latest_edits(&model).context("there is no edit to repeat; make one first")?;
        let graph = self.graph();
        let count = |target: &str| {
            // The layer itself may be a join with no name, or have been removed, so its blocks are counted.
            let paths = graph.nodes.iter().map(|node| &node.path).chain(graph.scopes.iter().map(|scope| &scope.path));
            let group = split_path(target).0;
            let pattern = if split_path(target).1 == ANY { target } else { group };
            paths.filter(|path| matches(pattern, path)).count()
        };
        let mut has_grown = false;
        for edit in &mut edits[latest..] {
            if let Some(wider) = wider_target(edit).filter(|wider| count(wider) > count(&edit.target)) {
                edit.target = wider;
                has_grown = true;
            }
        }
        if !has_grown {
            bail!("no other block has a layer like {}", shown_path(&edits[latest].target));
        }
        self.commit(edits, None)
    }
}

/// Whether its batch norms are the toggle's.
fn added_norms(shown: &Shown) -> bool {
    let toggle = shown.network.toggles[Toggle::BatchNorm as usize];
    toggle.on && toggle.is_changed
}

/// What one command did.
fn label_of(edits: &[Edit]) -> String {
    match edits {
        [first, others @ ..] if others.len() > 2 => format!("{}, and {} more", first.label(), others.len()),
        _ => edits.iter().map(Edit::label).join(", "),
    }
}

fn shared_len(first: &[Edit], second: &[Edit]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}

/// The edit's target with `*` for the number of its block or, failing that, for the name of the next group out.
fn wider_target(edit: &Edit) -> Option<String> {
    let (group, name) = split_path(&edit.target);
    if is_turn(name)
        && matches!(edit.verb, Verb::Change { .. })
        && !group.split('.').any(is_turn)
        && !group.contains(ANY)
    {
        return Some(beside(&edit.target, ANY));
    }
    let mut groups = group.split('.').filter(|group| !group.is_empty()).collect_vec();
    let index = match groups.iter().position(|&group| group == ANY) {
        Some(widened) => widened.checked_sub(1)?,
        None if name == ANY => groups.len().checked_sub(1)?,
        None => groups.iter().position(|group| is_turn(group)).unwrap_or(0),
    };
    *groups.get_mut(index)? = ANY;
    Some(format!("{}.{name}", groups.join(".")))
}

impl Shown {
    /// Whether `edits` are in what trains, where that is not simply the network on show.
    fn reach_of(&self, edits: &[Edit]) -> Option<String> {
        let trained = match &self.trained {
            Ok(trained) if self.trains_mini() => trained,
            Ok(_) => return None,
            Err(reason) => return Some(reason.clone()),
        };
        if edits.iter().any(|edit| trained.network.idle_edits.contains(edit)) {
            return Some(
                "the mini form has no such layer and trains as before; `:set form=full` trains this".to_owned(),
            );
        }
        let scaled = edits.iter().flat_map(|edit| edit.mini.entries());
        Some(match scaled.map(|(key, value)| format!("{key}={}", value.flow())).unique().join(" ") {
            values if values.is_empty() => "the mini form, which is what trains, has this edit too".to_owned(),
            values => format!("the mini form, which is what trains, has this edit to scale: {values}"),
        })
    }
}
