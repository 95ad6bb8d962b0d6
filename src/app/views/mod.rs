//! What each view remembers, and what the moving keys do in it.

mod catalogue;
mod compare;
mod curves;
mod data;
mod diagnose;
mod inside;
mod lab;
mod network;
mod outline;
mod search;

pub use compare::Side;
pub use outline::Outline;
pub use search::CellsOnShow;

use super::{Pane, State, View};
use crate::graph::Graph;
use crate::report::charts::{self, Measure};
use crate::report::plot::Plot;

#[derive(Clone)]
pub struct Views {
    pub network: network::NetworkView,
    /// The charts of runs, which the network and runs views share.
    pub curves: curves::CurvesView,
    pub diagnose: diagnose::DiagnoseView,
    pub inside: inside::InsideView,
    pub data: data::DataView,
    pub lab: lab::LabView,
    pub compare: compare::CompareView,
    pub catalogue: catalogue::CatalogueView,
    pub search: search::SearchView,
}

impl Views {
    pub(super) fn new(graph: &Graph) -> Self {
        Self {
            network: network::NetworkView::new(graph),
            curves: Default::default(),
            diagnose: Default::default(),
            inside: Default::default(),
            data: Default::default(),
            lab: Default::default(),
            compare: Default::default(),
            catalogue: Default::default(),
            search: Default::default(),
        }
    }
}

impl State {
    /// The chart of a pane, or of the pane's view if it has none of its own.
    pub fn plot(&self, pane: Pane, points: usize) -> Plot {
        let view = self.focus.view;
        if view == View::Search
            && let Some((search, _)) = self.search_run()
        {
            return crate::report::cells::losses(&search.run, points);
        }
        let groups = self.runs.groups();
        let by_depth = |measure| charts::by_depth(&groups, measure, self.views.diagnose.step);
        match (pane, view) {
            (_, View::Catalogue) => self.views.catalogue.plot(),
            (Pane::Scatter, _) => charts::scatter(&groups, self.views.curves.cost_axis),
            (Pane::Spread, _) => by_depth(Measure::Spread),
            (Pane::Dead, _) => by_depth(Measure::Dead),
            (_, View::Diagnose) => by_depth(Measure::Gradient),
            _ => self.views.curves.options.plot(&groups, points),
        }
    }
}
