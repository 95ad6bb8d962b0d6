//! The list of runs, and the rows that like runs share.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{Found, Motion};
use crate::digest::Digest;
use crate::model::Resolved;
use crate::report::runs::Group;
use crate::run::{self, KEPT_AFTER_SECONDS, Row, Run, RunEvent, RunId, Status};
use crate::schedule::Submission;
use crate::text;

pub struct ListedRun {
    pub id: RunId,
    pub run: Run,
    /// Or why its model cannot be opened from here.
    pub resolved: Result<Arc<Resolved>, String>,
    pub is_hidden: bool,
    /// It is in a folder that this program only reads.
    pub is_followed: bool,
    may_resume: bool,
    /// Its folder could not be written.
    is_at_risk: bool,
    /// Where its final weights go.
    pub(super) save: Option<PathBuf>,
    request: Digest,
    /// What asked for it before it was made longer, and still leads to it.
    first_request: Digest,
}

#[derive(Default)]
pub struct Runs {
    entries: Vec<ListedRun>,
    rows: Vec<Row>,
    selected: Option<RunId>,
    /// The model on show.
    beside: Option<String>,
    /// Counts down from the top, leaving the low numbers to runs that are found in folders.
    issued: RunId,
    /// `--save`, until a run takes it.
    pub unclaimed_save: Option<PathBuf>,
    /// Counts the times that runs were deleted or paused.
    pub(super) disturbances: usize,
    /// Runs that could not be kept, and are deleted only if that is asked for again.
    pub(super) spared: Vec<RunId>,
}

impl ListedRun {
    fn new(id: RunId, run: Run, resolved: Result<Arc<Resolved>, String>) -> Self {
        let request = run.contents.request(&run.settings);
        Self {
            id,
            run,
            resolved,
            is_hidden: false,
            is_followed: false,
            may_resume: true,
            is_at_risk: false,
            save: None,
            request,
            first_request: request,
        }
    }

    /// Whether this program is training it, or is going to.
    pub fn is_training(&self) -> bool {
        !self.is_followed && self.run.status.is_active()
    }

    pub fn is_paused(&self) -> bool {
        !self.is_followed && self.run.status == Status::Stopped
    }

    /// Whether a folder holds it, up to a few seconds ago.
    pub fn is_kept(&self) -> bool {
        self.run.folder.is_some() && !self.is_at_risk
    }

    /// Long enough to have been kept, and yet only in memory.
    pub(super) fn would_be_lost(&self) -> bool {
        self.is_at_risk && self.run.metrics.seconds() >= KEPT_AFTER_SECONDS
    }

    /// Empty for a run that is simply over.
    pub fn word(&self) -> &'static str {
        match self.run.status {
            Status::Finished | Status::Diverged => "",
            Status::Running if !self.is_followed => "training",
            Status::Stopped if !self.is_followed => "paused",
            status => status.word(),
        }
    }

    pub(super) fn submission(&self) -> Result<Submission> {
        let run = self.resolved.clone().map_err(anyhow::Error::msg)?;
        Ok(Submission { id: self.id, run, folder: self.run.folder.clone(), save: self.save.clone() })
    }

    /// What asks for it as it is now, and what first did.
    pub(super) fn requests(&self) -> [Digest; 2] {
        [self.request, self.first_request]
    }
}

impl Runs {
    pub fn entries(&self) -> &[ListedRun] {
        &self.entries
    }

    pub(super) fn ids_where(&self, test: impl Fn(&ListedRun) -> bool) -> Vec<RunId> {
        self.entries.iter().filter(|entry| test(entry)).map(|entry| entry.id).collect()
    }

    fn new_id(&mut self) -> RunId {
        self.issued += 1;
        RunId::MAX - self.issued
    }

    /// Lists new runs, as waiting to train.
    pub(super) fn add(&mut self, runs: Vec<Arc<Resolved>>) -> Vec<RunId> {
        let mut ids = Vec::new();
        for resolved in runs {
            let id = self.new_id();
            let save = self.unclaimed_save.take();
            self.entries.push(ListedRun { save, ..ListedRun::new(id, resolved.run(), Ok(resolved)) });
            ids.push(id);
        }
        if !ids.is_empty() {
            self.relabel();
        }
        ids
    }

    pub(super) fn found(&mut self, found: Vec<Found>) {
        for Found { id, run, resolved, save, may_resume } in found {
            let is_followed = !may_resume || run.status.is_active();
            self.entries.push(ListedRun { is_followed, may_resume, save, ..ListedRun::new(id, run, resolved) });
            self.selected = self.selected.or(Some(id));
        }
        self.relabel();
    }

    /// Puts each run back to before its first step, under a new id, so that the old one's last records find no run.
    pub(super) fn renew(&mut self, ids: &[RunId]) -> Result<Vec<RunId>> {
        let mut renewed = Vec::new();
        for &old in ids {
            let id = self.new_id();
            let entry = self.entries.iter_mut().find(|entry| entry.id == old).context("the run is gone")?;
            let mut resolved = Resolved::clone(&entry.submission()?.run);
            resolved.contents.data = None;
            let run = Run { name: entry.run.name.take(), ..resolved.run() };
            *entry = ListedRun {
                save: entry.save.take(),
                is_hidden: entry.is_hidden,
                first_request: entry.first_request,
                ..ListedRun::new(id, run, Ok(Arc::new(resolved)))
            };
            if self.selected == Some(old) {
                self.selected = Some(id);
            }
            renewed.push(id);
        }
        self.relabel();
        Ok(renewed)
    }

    /// Changes some runs, and then works out what follows for them all.
    pub(super) fn change(&mut self, ids: &[RunId], mut change: impl FnMut(&mut ListedRun)) {
        for entry in self.entries.iter_mut().filter(|entry| ids.contains(&entry.id)) {
            change(entry);
            entry.request = entry.run.contents.request(&entry.run.settings);
        }
        self.relabel();
    }

    fn relabel(&mut self) {
        run::relabel(self.entries.iter_mut().map(|entry| &mut entry.run), self.beside.as_deref());
        self.regroup();
    }

    fn regroup(&mut self) {
        self.rows = run::rows(&self.entries.iter().map(|entry| &entry.run).collect_vec());
    }

    /// Makes the labels name their model when it is not `shown`.
    pub(super) fn name_models(&mut self, shown: Option<&str>) {
        if self.beside.as_deref() != shown {
            self.beside = shown.map(String::from);
            self.relabel();
        }
    }

    /// The run that was asked for as `resolved` is, even if it has since been made longer.
    pub fn find(&self, resolved: &Resolved) -> Option<&ListedRun> {
        self.find_request(resolved.request())
    }

    pub(super) fn find_request(&self, request: Digest) -> Option<&ListedRun> {
        let exact = self.entries.iter().find(|entry| entry.request == request);
        exact.or_else(|| self.entries.iter().find(|entry| entry.first_request == request))
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn members<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a ListedRun> + Clone {
        row.members.iter().map(|&index| &self.entries[index])
    }

    /// The run that stands for a row.
    pub fn first_of(&self, row: &Row) -> &ListedRun {
        &self.entries[row.members[0]]
    }

    pub fn group(&self, index: usize) -> Group<'_> {
        let row = &self.rows[index];
        Group {
            number: index + 1,
            label: row.label.clone(),
            seeds: self.members(row).map(|entry| &entry.run).collect(),
        }
    }

    /// What the charts draw.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let shown = (0..self.rows.len()).filter(|&index| !self.first_of(&self.rows[index]).is_hidden);
        shown.map(|index| self.group(index)).collect()
    }

    pub fn selected(&self) -> Option<&ListedRun> {
        self.entries.iter().find(|entry| Some(entry.id) == self.selected)
    }

    pub fn selected_row(&self) -> Option<usize> {
        self.rows.iter().position(|row| self.members(row).any(|entry| Some(entry.id) == self.selected))
    }

    pub(super) fn select(&mut self, id: Option<RunId>) {
        self.selected = id;
    }

    pub(super) fn go(&mut self, motion: Motion) {
        let index = self.selected_row().map_or(Some(0), |index| motion.moved(index, self.rows.len()));
        if let Some(row) = index.and_then(|index| self.rows.get(index)) {
            self.selected = Some(self.first_of(row).id);
        }
    }

    pub(super) fn selected_ids(&self) -> Result<Vec<RunId>> {
        let row = self.selected_row().context("no run is selected; choose one in the chart with ↑ and ↓")?;
        Ok(self.members(&self.rows[row]).map(|entry| entry.id).collect())
    }

    /// The selected run's seeds, in whichever rows they are for now.
    fn selected_experiment(&self) -> Result<Vec<RunId>> {
        self.selected_ids()?;
        let key = self.selected().map(|entry| entry.run.row_key);
        Ok(self.ids_where(|entry| Some(entry.run.row_key) == key))
    }

    pub(super) fn hide_selected(&mut self) -> Result<()> {
        let is_hidden = self.selected().is_some_and(|entry| entry.is_hidden);
        self.change(&self.selected_experiment()?, |entry| entry.is_hidden = !is_hidden);
        Ok(())
    }

    pub(super) fn rename(&mut self, name: &str) -> Result<()> {
        let ids = self.selected_experiment()?;
        let name = text::plain(name).into_owned();
        let is_taken = self.entries.iter().any(|entry| entry.run.label == name && !ids.contains(&entry.id));
        ensure!(!is_taken, "another run is already called `{name}`");
        self.change(&ids, |entry| entry.run.name = Some(name.clone()).filter(|name| !name.is_empty()));
        Ok(())
    }

    pub(super) fn remove(&mut self, ids: &[RunId]) {
        let row = self.selected_row();
        for removed in self.entries.extract_if(.., |entry| ids.contains(&entry.id)) {
            if removed.run.status != Status::Finished && removed.save.is_some() {
                self.unclaimed_save = removed.save;
            }
            self.disturbances += 1;
        }
        self.relabel();
        if self.selected().is_none() {
            let nearest = row.and_then(|row| self.rows.get(row).or(self.rows.last()));
            self.selected = nearest.map(|row| self.first_of(row).id);
        }
    }

    pub(super) fn take(&mut self, id: RunId, event: RunEvent) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.id == id) else { return };
        match event {
            RunEvent::Kept(_) => entry.is_at_risk = false,
            RunEvent::NotKept(_) => entry.is_at_risk = true,
            _ => {}
        }
        let before = matches!(event, RunEvent::Whole(_)).then(|| entry.run.identity());
        entry.run.take(event);
        entry.is_followed &= !entry.may_resume || entry.run.status.is_active();
        if before.is_some_and(|before| before != entry.run.identity()) {
            entry.request = entry.run.contents.request(&entry.run.settings);
            self.relabel();
        } else {
            self.regroup();
        }
    }

    /// The training that quitting would lose.
    pub fn unsaved_seconds(&self) -> f64 {
        self.entries.iter().filter(|entry| !entry.is_kept()).map(|entry| entry.run.metrics.seconds()).sum()
    }
}
