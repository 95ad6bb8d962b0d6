//! Leaving the explorer, and coming back to it with `--continue`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::latest::Latest;
use super::{Runtime, found, open_lesson};
use crate::app::{Action, Event, Memento, State, View};
use crate::disk;
use crate::model::{DEFAULT_MODEL, Model, Origin, RunSpec};
use crate::run::Status;
use crate::store::{Liveness, Manifest, StateFolder, find_runs, list_runs};
use crate::text;

/// Runs that are all over are pointed out for this long.
const FRESH: Duration = Duration::from_secs(24 * 60 * 60);

fn memento_file(state: &StateFolder) -> PathBuf {
    state.path.join("explorer.json")
}

fn read_memento(state: &StateFolder) -> Option<Memento> {
    serde_json::from_slice(&fs::read(memento_file(state)).ok()?).ok()
}

fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

/// What there is to come back to.
#[derive(Default)]
pub struct Comeback {
    memento: Option<Memento>,
    /// Networks with unsaved edits, apart from the memento's own.
    shelved: Vec<RunSpec<Origin>>,
    /// Each kept run's folder, and where it stands.
    runs: Vec<(PathBuf, Status)>,
    is_fresh: bool,
}

fn statuses(folders: Vec<PathBuf>) -> Vec<(PathBuf, Status)> {
    let mut liveness = Liveness::default();
    let status = |folder: PathBuf| {
        let (status, _) = liveness.status(&folder, &Manifest::read(&folder).ok()?);
        Some((folder, status))
    };
    folders.into_iter().filter_map(status).collect()
}

impl Comeback {
    /// The explorer as it was left, unless a command has since left runs unfinished in the state folder.
    pub fn find(state: &StateFolder) -> Self {
        let file = memento_file(state);
        let memento = read_memento(state);
        let folders = memento.as_ref().map(Memento::folders).unwrap_or_default();
        let planned = folders.iter().filter(|folder| !folder.exists()).filter_map(|folder| folder.parent());
        for root in planned.unique() {
            let _ = crate::store::complete_plans(root);
        }
        let runs = statuses(folders);

        let latest = fs::read_dir(state.runs()).into_iter().flatten().flatten().map(|entry| entry.path()).max();
        let is_other = |root: &PathBuf| !runs.iter().any(|(folder, _)| folder.starts_with(root));
        let is_newer = |root: &PathBuf| memento.is_none() || age(root) < age(&file);
        if let Some(root) = latest.filter(|root| is_other(root) && is_newer(root)) {
            let others = statuses(find_runs(&root).unwrap_or_default());
            if others.iter().any(|(_, status)| !status.is_over()) {
                let shelved = memento.iter().flat_map(Memento::unsaved).cloned().collect();
                return Self { memento: None, shelved, runs: others, is_fresh: true };
            }
        }
        let shelved = memento.as_ref().map(|memento| memento.shelved.clone()).unwrap_or_default();
        Self { memento, shelved, runs, is_fresh: age(&file).is_some_and(|age| age < FRESH) }
    }

    /// For the first screen.
    fn offer(&self) -> Option<String> {
        let unfinished = self.runs.iter().filter(|(_, status)| !status.is_over()).count();
        let edited = self.memento.as_ref().filter(|memento| memento.is_unsaved && self.is_fresh && unfinished == 0);
        if let Some(memento) = edited {
            let name = text::plain(&memento.shown.model.name);
            return Some(format!("`cnn-tui --continue` brings back the unsaved edits to {name}"));
        }
        let runs = match (unfinished, self.runs.len()) {
            (0, 0) => return None,
            (0, finished) if self.is_fresh => text::counted(finished, "finished run"),
            (0, _) => return None,
            (unfinished, _) => text::counted(unfinished, "unfinished run"),
        };
        Some(format!("there is work to come back to: `cnn-tui --continue` brings back {runs}"))
    }

    /// The explorer with its kept runs paused.
    pub fn restore(self) -> Result<State> {
        let nothing = "there is nothing to come back to; a run is kept once it has trained for 10 s";
        anyhow::ensure!(self.memento.is_some() || !self.runs.is_empty(), nothing);
        let listing = list_runs(&self.runs.into_iter().map(|(folder, _)| folder).collect_vec())?;
        let runs = found(listing.runs, 0, &[], true);
        // The file that was on show may be gone, but a run has its own copy.
        let shown = self.memento.as_ref().and_then(|memento| State::new(memento.shown.clone().open().ok()?).ok());
        let of_run = || runs.iter().find_map(|run| State::new(run.resolved.as_ref().ok()?.spec.clone()).ok());
        let mut state = match shown.or_else(of_run) {
            Some(state) => state,
            None => State::new(RunSpec::new(Model::open(DEFAULT_MODEL, None)?))?,
        };
        state.take_over(runs);
        state.shelve(self.shelved.into_iter().filter_map(|spec| spec.open().ok()));
        let Some(memento) = self.memento else {
            state.perform(Action::View { view: View::Runs });
            return Ok(state);
        };
        state.restore(&memento, memento.baseline.clone().open().ok());
        if let Some((location, step)) = &memento.lesson
            && let Ok(lesson) = open_lesson(location)
        {
            state.begin_lesson(lesson, *step);
        }
        Ok(state)
    }
}

fn has_work(state: &State) -> bool {
    state.has_kept_runs() || state.has_unsaved_edits()
}

/// Writes the explorer's place down as it changes, so that even a kill leaves it.
pub(super) struct Diary {
    folder: StateFolder,
    writer: Latest<Memento>,
    /// What this program last wrote.
    written: Option<Memento>,
    /// The memento on the disk is this explorer's own, from now or from before it was continued.
    is_own: bool,
    /// The one that it replaced, if that was another explorer's.
    earlier: Option<Memento>,
}

impl Diary {
    fn write(&mut self, state: &State) {
        if !self.is_own {
            self.earlier = read_memento(&self.folder);
        }
        let mut memento = state.memento();
        if let Some(earlier) = &self.earlier {
            memento.inherit(earlier);
        }
        if self.written.as_ref() != Some(&memento) {
            self.is_own = true;
            self.written = Some(memento.clone());
            self.writer.put(memento);
        }
    }

    /// A look at some network does not bury the work that an earlier explorer left.
    pub(super) fn close(mut self, state: &State) {
        let has_nothing = |found: Comeback| found.runs.is_empty() && !found.memento.is_some_and(|old| old.is_unsaved);
        if self.is_own || has_work(state) || has_nothing(Comeback::find(&self.folder)) {
            self.write(state);
        }
        self.writer.finish();
    }
}

impl Runtime {
    /// From now on the explorer can be brought back. Unless it `is_continued`, it says if an earlier one can.
    pub fn keep_diary(&mut self, is_continued: bool) {
        let Some(folder) = self.state_folder.clone() else { return };
        if !is_continued {
            let folder = folder.clone();
            let mail = self.mail.clone();
            std::thread::spawn(move || {
                if let Some(offer) = Comeback::find(&folder).offer() {
                    mail.send(Event::Remark(offer));
                }
            });
        }
        let place = folder.clone();
        let writer = Latest::spawn(move |memento: Memento| {
            // If the state folder cannot be written, the runs have said so.
            if place.make().is_ok() {
                let _ = disk::write_json(&memento_file(&place), &memento);
            }
        });
        self.diary = Some(Diary { folder, writer, written: None, is_own: is_continued, earlier: None });
    }

    /// Notes the explorer's place, once it has runs or edits worth coming back to.
    pub fn remember(&mut self, state: &State) {
        if let Some(diary) = self.diary.as_mut().filter(|diary| diary.is_own || has_work(state)) {
            diary.write(state);
        }
    }
}
