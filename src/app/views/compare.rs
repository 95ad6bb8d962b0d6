//! The two networks that are compared.

use std::sync::Arc;

use crate::app::{Motion, Shown, Workbench};
use crate::graph::Graph;
use crate::model::{RunSpec, Use};
use crate::text;

const MOST_LINES: usize = 24;

#[derive(Clone)]
pub struct Side {
    pub title: String,
    pub graph: Arc<Graph>,
}

#[derive(Clone, Default)]
pub struct CompareView {
    /// What the network on show is compared with, when that is not the baseline.
    pub rival: Option<Side>,
    /// As it was last built, and how many data sets were known then.
    baseline: Option<(RunSpec, usize, Side)>,
    pub scroll: usize,
}

impl CompareView {
    pub(in crate::app) fn go(&mut self, motion: Motion) {
        motion.scroll(&mut self.scroll, MOST_LINES);
    }

    /// Builds the baseline when it has changed, rather than for every frame.
    pub(in crate::app) fn follow(&mut self, bench: &Workbench) {
        let spec = &bench.baseline;
        if self.baseline.as_ref().is_some_and(|(built, known, _)| built.is_same(spec) && *known == bench.data.len()) {
            return;
        }
        self.baseline = bench.data.network(spec, Use::Showing).ok().map(|(network, _)| {
            let side = Side { title: format!("{} as opened", spec.model.name), graph: network.graph };
            (spec.clone(), bench.data.len(), side)
        });
    }

    /// The rival or else the baseline, and the network on show.
    pub fn sides(&self, shown: &Shown) -> [Side; 2] {
        let changes: String = shown.spec.options.set.iter().map(|(key, value)| format!(" {key}={value}")).collect();
        let own = Side { title: shown.title() + &text::plain(&changes), graph: shown.network.graph.clone() };
        let other = self.rival.as_ref().or(self.baseline.as_ref().map(|(_, _, side)| side));
        [other.unwrap_or(&own).clone(), own]
    }
}
