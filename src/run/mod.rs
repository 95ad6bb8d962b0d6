//! Plain data about training runs: their settings, what they measured, and what that means.

mod inspection;
mod labels;
mod metrics;
mod reading;
mod series;
mod settings;
mod sweep;

pub use inspection::{Inspection, Planes, Sample, Survey, Window};
pub use labels::{Traits, labels, relabel};
pub use metrics::{Architecture, Header, LayerStatistics, Memory, Metrics, Record, Snapshot, Validation};
pub use reading::{Fault, Reading};
pub use series::Series;
pub use settings::{Device, Length, Optimizer, Overrides, Schedule, Settings};
pub use sweep::{assignment, combinations};

use crate::graph::{Genotype, Space};

/// A run as the reports see it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    /// What sets it apart from the runs beside it, or the name that the user gave it.
    pub label: String,
    pub name: Option<String>,
    pub traits: Traits,
    /// For a run from a folder, a checksum of its layers, data and first weights. Files change under one name.
    pub origin: Option<u32>,
    pub settings: Settings,
    pub header: Header,
    pub metrics: Metrics,
}

impl Run {
    /// What it chooses among, if it is a search.
    pub fn space(&self) -> Option<Space> {
        self.header.search.clone().map(|(nodes, operations)| Space { nodes, operations })
    }

    /// The cells that a search has found so far.
    pub fn genotype(&self) -> Option<Genotype> {
        let (space, weights) = (self.space()?, &self.metrics.architectures.last()?.weights);
        (space.nodes <= weights.len() && weights.len() == space.weights_len() && space.real_operations().count() > 0)
            .then(|| space.strongest(weights))
    }

    /// How much of it is over, from 0 to 1.
    pub fn progress(&self) -> f64 {
        let Self { settings, metrics, .. } = self;
        if metrics.diverged_at().is_some() { 1.0 } else { settings.progress(metrics.steps(), metrics.seconds()) }
    }
}
