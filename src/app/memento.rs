//! The explorer as it was left, for `--continue`.

use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Action, Found, State, word};
use crate::graph::{Item, ROOT};
use crate::model::{Origin, RunSpec};

const MOST_SHELVED: usize = 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Memento {
    pub shown: RunSpec<Origin>,
    pub baseline: RunSpec<Origin>,
    /// The commands that set the views as they were.
    commands: Vec<String>,
    runs: Vec<KeptRun>,
    /// Where the next run's weights are to go.
    save: Option<PathBuf>,
    /// Its name or its file, and the step.
    pub lesson: Option<(String, usize)>,
    /// The network on show has edits that are in no file.
    #[serde(default)]
    pub is_unsaved: bool,
    /// Other networks with such edits, the oldest first.
    #[serde(default)]
    pub shelved: Vec<RunSpec<Origin>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct KeptRun {
    folder: PathBuf,
    name: Option<String>,
    is_hidden: bool,
    is_selected: bool,
}

impl Memento {
    pub fn folders(&self) -> Vec<PathBuf> {
        self.runs.iter().map(|run| run.folder.clone()).collect()
    }

    /// Every network with edits that are in no file, the oldest first.
    pub fn unsaved(&self) -> impl DoubleEndedIterator<Item = &RunSpec<Origin>> {
        self.shelved.iter().chain(self.is_unsaved.then_some(&self.shown))
    }

    /// Keeps the work of the explorer whose memento this one replaces.
    pub fn inherit(&mut self, earlier: &Self) {
        self.shelved.splice(..0, earlier.unsaved().cloned());
        self.shelved.drain(..self.shelved.len().saturating_sub(MOST_SHELVED));
        if self.runs.is_empty() {
            self.runs.clone_from(&earlier.runs);
        }
    }
}

fn absolute(path: &PathBuf) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.clone())
}

impl State {
    pub fn has_unsaved_edits(&self) -> bool {
        let spec = &self.bench.shown.spec;
        self.draft.history.is_unsaved(&spec.model) || self.draft.history.left_behind(spec).next().is_some()
    }

    /// Puts networks with unsaved edits where undo will reach them.
    pub fn shelve(&mut self, specs: impl IntoIterator<Item = RunSpec>) {
        for spec in specs {
            self.footer.say(format!("undoing far enough with U brings back the unsaved edits to {}", spec.model.name));
            self.draft.history.shelve(spec);
        }
    }

    pub fn has_kept_runs(&self) -> bool {
        self.runs.entries().iter().any(|entry| entry.run.folder.is_some())
    }

    pub fn memento(&self) -> Memento {
        let selected = self.runs.selected().map(|entry| entry.id);
        let mut runs = Vec::new();
        let mut save = self.runs.unclaimed_save.as_ref();
        for entry in self.runs.entries() {
            match &entry.run.folder {
                Some(folder) => runs.push(KeptRun {
                    folder: absolute(folder),
                    name: entry.run.name.clone(),
                    is_hidden: entry.is_hidden,
                    is_selected: Some(entry.id) == selected,
                }),
                None if !entry.run.status.is_over() => save = save.or(entry.save.as_ref()),
                None => {}
            }
        }
        let shelved = self.draft.history.left_behind(&self.bench.shown.spec).tail(MOST_SHELVED);
        Memento {
            shown: self.bench.shown.spec.stored(),
            baseline: self.bench.baseline.stored(),
            commands: self.commands_for_views(),
            runs,
            save: save.map(absolute),
            lesson: self.course.as_ref().map(|course| (course.lesson.location.clone(), course.step)),
            is_unsaved: self.draft.history.is_unsaved(&self.bench.shown.spec.model),
            shelved: shelved.map(RunSpec::stored).collect(),
        }
    }

    fn commands_for_views(&self) -> Vec<String> {
        let outline = &self.views.network.outline;
        let curves = &self.views.curves;
        let mut commands = vec![
            format!("numbers {}", word(self.numbers)),
            format!("columns {}", outline.columns.iter().copied().map(word).join(",")),
            format!("minor {}", outline.hides_minor),
            format!("filter {}", outline.filter),
            format!("metric {}", word(curves.options.metric)),
            format!("along {}", word(curves.options.along)),
            format!("smooth {}", word(curves.options.smoothing)),
            format!("price {}", word(curves.cost_axis)),
            format!("view {}", word(self.focus.view)),
            format!("focus {}", word(self.focus.pane)),
        ];
        commands.extend(outline.sort.map(|column| format!("sort {}", word(column))));
        if outline.selected != Item::Scope(ROOT) {
            commands.push(format!("find {}", self.graph().path_of(outline.selected)));
        }
        if curves.options.is_log {
            commands.push("log".to_owned());
        }
        if self.focus.is_filled {
            commands.push("fill".to_owned());
        }
        commands
    }

    /// Lists runs from folders, paused unless another program is training them.
    pub fn take_over(&mut self, found: Vec<Found>) {
        self.bench.hold_training();
        self.runs.found(found);
        self.settle(Ok(()));
    }

    /// Sets the views and the runs as they were left. `baseline` is the memento's, if it could be opened.
    pub fn restore(&mut self, memento: &Memento, baseline: Option<RunSpec>) {
        if let Some(baseline) = baseline {
            self.bench.baseline = baseline;
        }
        for action in memento.commands.iter().filter_map(|command| Action::read(command).ok()) {
            // A layer may be gone from a file that has been edited since.
            let _ = self.act(action);
        }
        self.views.network.outline.query.clear();
        if !memento.is_unsaved {
            self.draft.history.note_saved(self.bench.shown.spec.model.clone());
        }
        self.runs.unclaimed_save.clone_from(&memento.save);
        let kept = memento.runs.iter().map(|run| (&run.folder, run)).collect::<std::collections::HashMap<_, _>>();
        let mut selected = None;
        self.runs.change(&self.runs.ids_where(|_| true), |entry| {
            if let Some(kept) = entry.run.folder.as_ref().and_then(|folder| kept.get(folder)) {
                entry.run.name.clone_from(&kept.name);
                entry.is_hidden = kept.is_hidden;
                selected = selected.or(kept.is_selected.then_some(entry.id));
            }
        });
        if selected.is_some() {
            self.runs.select(selected);
        }
        self.settle(Ok(()));
    }
}
