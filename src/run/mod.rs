//! Plain data about training runs: their settings, their identity, what they measured, and what that means.

mod evaluation;
mod identity;
mod inspection;
mod labels;
mod metrics;
mod reading;
mod rows;
mod series;
mod setting;
mod settings;
mod sweep;
mod timing;

use std::path::PathBuf;

pub use evaluation::{Confusion, Evaluation};
pub use identity::{Contents, Fingerprint, FirstWeights, Identity, Replan};
pub use inspection::{Evidence, Inspection, Planes, Sample, SeenLayer, Survey, Window};
pub use labels::{RowKey, Traits, relabel};
pub use metrics::{Architecture, Header, LayerStatistics, Memory, Metrics, Record, Snapshot, Validation};
pub use reading::{Fault, Reading};
pub use rows::{Row, rows};
use serde::{Deserialize, Serialize};
pub use series::Series;
pub use setting::{Bearing, Setting};
pub use settings::{DataSource, Device, Keep, Length, Optimizer, Overrides, Schedule, Settings};
pub use sweep::{assignment, combinations};
pub use timing::Timing;

use crate::graph::{Genotype, Space};

/// A run's number within one program.
pub type RunId = u64;

/// A run that has trained for this long is kept without being asked, and so is a sweep.
pub const KEPT_AFTER_SECONDS: f64 = 10.0;

/// A run as the reports see it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    /// What sets it apart from the runs beside it, or its name. [`relabel`] gives it, and the key.
    pub label: String,
    pub row_key: RowKey,
    /// What the user called it.
    pub name: Option<String>,
    pub traits: Traits,
    pub contents: Contents,
    pub settings: Settings,
    pub replans: Vec<Replan>,
    pub header: Header,
    pub metrics: Metrics,
    pub status: Status,
    /// Why it failed, or why it stopped if nobody here stopped it.
    pub reason: Option<String>,
    pub folder: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Queued,
    Running,
    Stopped,
    Finished,
    Diverged,
    Failed,
}

/// What becomes known of a run, wherever it trains.
#[derive(Debug, Clone, PartialEq)]
pub enum RunEvent {
    /// All of the run so far. It replaces what was known, since a run may have gone back to a checkpoint.
    Whole(Box<Run>),
    Records(Vec<Record>),
    Status(Status, Option<String>),
    /// It is now in this folder, and as safe as the disk.
    Kept(PathBuf),
    /// It should have been kept unasked, and could not be for this reason.
    NotKept(String),
    /// How far its data has loaded, or `None` when that is over.
    Loading(Option<f64>),
    /// Something that the user should know.
    Note(String),
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Finished => "finished",
            Self::Diverged => "diverged",
            Self::Failed => "failed",
        }
    }

    /// Whether some program is training it, or is going to.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    pub fn is_over(self) -> bool {
        matches!(self, Self::Finished | Self::Diverged)
    }
}

impl Run {
    pub fn take(&mut self, event: RunEvent) {
        match event {
            RunEvent::Whole(whole) => {
                let old = std::mem::replace(self, *whole);
                self.label = old.label;
                self.row_key = old.row_key;
                self.name = old.name.or(self.name.take());
                self.folder = self.folder.take().or(old.folder);
            }
            RunEvent::Records(records) => self.metrics.extend(records),
            RunEvent::Status(status, reason) => {
                self.status = status;
                self.reason = reason;
            }
            RunEvent::Kept(folder) => self.folder = Some(folder),
            RunEvent::NotKept(_) | RunEvent::Loading(_) | RunEvent::Note(_) => {}
        }
    }

    /// Changes its length, and notes that if it had begun.
    pub fn replan(&mut self, length: Length) {
        let step = self.metrics.steps();
        if length != self.settings.length && step > 0 {
            self.replans.push(Replan { step, from: self.settings.length });
        }
        self.settings.length = length;
    }

    /// Its last update may have blown up with no further loss to show it.
    pub fn has_diverged(&self) -> bool {
        self.status == Status::Diverged || self.metrics.diverged_at().is_some()
    }

    /// What it chooses among, if it is a search.
    pub fn space(&self) -> Option<Space> {
        self.header.search.clone().map(|(nodes, operations)| Space { nodes, operations })
    }

    /// The cells that a search has found so far.
    pub fn genotype(&self) -> Option<Genotype> {
        let space = self.space()?;
        let weights = &self.metrics.architectures.last()?.weights;
        // A folder's header and its records may have been damaged apart.
        let fits = space.nodes <= weights.len() && weights.len() == space.weights_len();
        (fits && space.real_operations().count() > 0).then(|| space.strongest(weights))
    }

    /// How much of it is over, from 0 to 1.
    pub fn progress(&self) -> f64 {
        if self.has_diverged() { 1.0 } else { self.length().progress(self.metrics.steps(), self.metrics.seconds()) }
    }

    /// In steps in place of epochs, once the data has told how many those are.
    pub fn length(&self) -> Length {
        self.header.epoch_steps.map_or(self.settings.length, |steps| self.settings.length.in_steps(steps))
    }

    /// The validation whose weights are the run's result, if those are its best and not simply its last.
    pub fn best_validation(&self) -> Option<Validation> {
        let candidates = self.metrics.validations.iter().filter(|_| self.settings.keep == Keep::Best);
        candidates.fold(None, |best, &found| if found.beats(best) { Some(found) } else { best })
    }
}
