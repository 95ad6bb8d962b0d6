//! The list of runs. Those that differ only in their seed share a label, a row and a curve.

use anyhow::{Context, Result};

use super::{Found, Motion, RunEvent, RunId};
use crate::model::Order;
use crate::report::charts::Group;
use crate::run::{self, Run, Traits};
use crate::text;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    /// For its data, or for a core.
    Waiting,
    Training,
    Paused,
    Finished,
    Failed(String),
    /// In a folder, where another program may still be writing it.
    Elsewhere(&'static str),
}

pub struct Entry {
    pub id: RunId,
    pub run: Run,
    pub order: Option<Order>,
    pub status: Status,
    pub is_hidden: bool,
    /// The training time that a folder holds.
    pub(super) saved_seconds: f64,
}

#[derive(Default)]
pub struct Runs {
    pub entries: Vec<Entry>,
    selected: Option<RunId>,
    /// The model on show.
    beside: Option<String>,
    /// Counts down from the top, leaving the low numbers to runs that are found in folders.
    issued: RunId,
}

impl Status {
    /// Empty for a run that is simply over.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Training => "training",
            Self::Paused => "paused",
            Self::Finished => "",
            Self::Failed(_) => "failed",
            Self::Elsewhere(word) => word,
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self, Self::Waiting | Self::Training)
    }
}

impl Runs {
    pub(super) fn new_id(&mut self) -> RunId {
        self.issued += 1;
        RunId::MAX - self.issued
    }

    pub(super) fn add(&mut self, id: RunId, run: Run, order: Option<Order>, status: Status) {
        self.entries.push(Entry { id, run, order, status, is_hidden: false, saved_seconds: 0.0 });
        self.relabel();
    }

    pub(super) fn relabel(&mut self) {
        run::relabel(self.entries.iter_mut().map(|entry| &mut entry.run), self.beside.as_deref());
    }

    /// Makes the labels name their model when it is not `shown`.
    pub(super) fn name_models(&mut self, shown: Option<&str>) {
        if self.beside.as_deref() != shown {
            self.beside = shown.map(String::from);
            self.relabel();
        }
    }

    pub(super) fn get_mut(&mut self, id: RunId) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.id == id)
    }

    pub fn with_traits(&self, traits: &Traits) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.run.traits == *traits)
    }

    /// The entries of each row.
    pub fn rows(&self) -> Vec<Vec<&Entry>> {
        let mut rows = indexmap::IndexMap::<&str, Vec<&Entry>>::new();
        self.entries.iter().for_each(|entry| rows.entry(&entry.run.label).or_default().push(entry));
        rows.into_values().collect()
    }

    /// What the charts draw.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let shown = (1..).zip(self.rows()).filter(|(_, row)| !row[0].is_hidden);
        shown.map(|(number, row)| Group { number, seeds: row.into_iter().map(|entry| &entry.run).collect() }).collect()
    }

    pub fn selected(&self) -> Option<&Entry> {
        self.entries.iter().find(|entry| Some(entry.id) == self.selected)
    }

    pub fn selected_row(&self) -> Option<usize> {
        self.rows().iter().position(|row| row.iter().any(|entry| Some(entry.id) == self.selected))
    }

    /// Selects the run with these traits, or none if there is none.
    pub(super) fn select(&mut self, traits: Option<&Traits>) {
        self.selected = traits.and_then(|traits| self.with_traits(traits)).map(|entry| entry.id);
    }

    pub(super) fn go(&mut self, motion: Motion) {
        let rows = self.rows();
        let index = self.selected_row().map_or(Some(0), |index| motion.moved(index, rows.len()));
        self.selected = index.and_then(|index| rows.get(index)).map(|row| row[0].id).or(self.selected);
    }

    pub(super) fn selected_ids(&self) -> Result<Vec<RunId>> {
        let row = self.selected_row().context("no run is selected; choose one in the chart with ↑ and ↓")?;
        Ok(self.rows()[row].iter().map(|entry| entry.id).collect())
    }

    pub(super) fn change_selected(&mut self, change: impl Fn(&mut Entry)) -> Result<()> {
        let ids = self.selected_ids()?;
        self.entries.iter_mut().filter(|entry| ids.contains(&entry.id)).for_each(change);
        self.relabel();
        Ok(())
    }

    pub(super) fn rename(&mut self, name: &str) -> Result<()> {
        let (ids, name) = (self.selected_ids()?, text::plain(name).into_owned());
        // Two rows of one name would be averaged as if they were seeds.
        anyhow::ensure!(
            self.entries.iter().all(|entry| entry.run.label != name || ids.contains(&entry.id)),
            "another run is already called `{name}`"
        );
        self.change_selected(|entry| entry.run.name = Some(name.clone()).filter(|name| !name.is_empty()))
    }

    pub(super) fn remove(&mut self, ids: &[RunId]) {
        let row = self.selected_row();
        self.entries.retain(|entry| !ids.contains(&entry.id));
        self.relabel();
        if self.selected().is_none() {
            let rows = self.rows();
            self.selected = row.and_then(|row| rows.get(row).or(rows.last())).map(|row| row[0].id);
        }
    }

    /// Takes in a run's news, and passes on its failure.
    pub(super) fn take(&mut self, id: RunId, event: RunEvent) -> Result<(), String> {
        let Some(entry) = self.get_mut(id) else { return Ok(()) };
        match event {
            RunEvent::Started(header) => {
                entry.run.header = header;
                if entry.status == Status::Waiting {
                    entry.status = Status::Training;
                }
            }
            RunEvent::Records(records) => records.into_iter().for_each(|record| entry.run.metrics.push(record)),
            RunEvent::Elsewhere(word) => entry.status = Status::Elsewhere(word),
            RunEvent::Stopped(Ok(is_over)) => entry.status = if is_over { Status::Finished } else { Status::Paused },
            RunEvent::Stopped(Err(message)) => {
                entry.status = Status::Failed(text::plain_lines(&message));
                return Err(message);
            }
        }
        Ok(())
    }

    pub(super) fn found(&mut self, Found { id, run, order }: Found) {
        match self.get_mut(id) {
            Some(entry) => (entry.run, entry.order) = (run, order),
            None => self.add(id, run, order, Status::Elsewhere("")),
        }
        self.selected = self.selected.or(Some(id));
        self.relabel();
    }

    pub(super) fn mark_saved(&mut self, ids: &[RunId]) {
        self.entries
            .iter_mut()
            .filter(|entry| ids.contains(&entry.id))
            .for_each(|entry| entry.saved_seconds = entry.run.metrics.seconds());
    }

    /// The training that quitting would lose.
    pub fn unsaved_seconds(&self) -> f64 {
        let own = self.entries.iter().filter(|entry| !matches!(entry.status, Status::Elsewhere(_)));
        own.map(|entry| entry.run.metrics.seconds() - entry.saved_seconds).sum()
    }
}
