//! The two networks that are compared.

use std::sync::Arc;

use crate::app::{Motion, Shown, Workbench};
use crate::graph::Graph;
use crate::model::{Network, RunSpec, Use};
use crate::preset::{Choices, Preset};
use crate::report::catalogue;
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
    /// What stands in for the baseline while that is the network on show.
    suggested: Option<Side>,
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
        let network = bench.data.network(spec, Use::Showing).ok().map(|(network, _)| network);
        self.suggested = network.as_ref().and_then(|network| suggestion(spec, network, bench));
        self.baseline = network.map(|network| {
            let side = Side { title: format!("{} as opened", spec.model.name), graph: network.graph };
            (spec.clone(), bench.data.len(), side)
        });
    }

    /// The rival, else the baseline if it differs, else a suggestion; and then the network on show.
    pub fn sides(&self, shown: &Shown) -> [Side; 2] {
        let changes: String = shown.spec.options.set.iter().map(|(key, value)| format!(" {key}={value}")).collect();
        let own = Side { title: shown.title() + &text::plain(&changes), graph: shown.network.graph.clone() };
        let baseline = self.baseline.as_ref().map(|(_, _, side)| side);
        let changed = baseline.filter(|side| side.graph.total() != own.graph.total());
        let other = self.rival.as_ref().or(changed).or(self.suggested.as_ref());
        [other.unwrap_or(&own).clone(), own]
    }
}

/// For a network, a preset like it. For a lone block, which has no like, itself with its first knob turned.
fn suggestion(spec: &RunSpec, network: &Network, bench: &Workbench) -> Option<Side> {
    if let Some(knob) = network.knobs.first().filter(|_| network.graph.ends_in_map()) {
        let value = [true, false].map(|up| knob.stepped(up)).into_iter().find(|value| *value != knob.value())?;
        let mut other = spec.clone();
        other.assign(&knob.name, &value).ok()?;
        let title = text::plain(&format!("{} {}={value}", spec.model.name, knob.name)).into_owned();
        return Some(Side { title, graph: bench.data.network(&other, Use::Showing).ok()?.0.graph });
    }
    let name = catalogue::rival(&spec.model.name, &network.graph)?.name;
    let graph = Preset::built_in(name).ok()?.build(&Choices::default()).ok()?.graph;
    Some(Side { title: name.to_owned(), graph: graph.into() })
}
