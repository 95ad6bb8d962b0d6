//! The architecture search: starting one, the cells that it implies, and the contest with other cells.

use anyhow::{Context, Error, Result};

use super::{Entry, Pane, State, View};
use crate::graph::{Cost, Genotype, Space};
use crate::model::{Model, Network, Order, SEARCH_MODEL, Use};

/// The cells on show, and what the network made of them costs.
pub struct Cells {
    pub genotype: Genotype,
    pub title: String,
    pub cost: Cost,
}

impl State {
    /// The search whose weights are on show: the selected one, or else the latest.
    pub fn search_run(&self) -> Option<(&Entry, Space)> {
        let searches = self.runs.selected().into_iter().chain(self.runs.entries.iter().rev());
        searches.filter_map(|entry| Some((entry, entry.run.space()?))).next()
    }

    /// The supernet on show, with the cells that its run has found so far.
    pub(super) fn found(&self) -> Option<(&Network, Genotype)> {
        let trained = self.shown.trained.as_ref().ok().filter(|trained| trained.network.space.is_some())?;
        Some((&trained.network, self.runs.with_traits(&trained.traits)?.run.genotype()?))
    }

    fn found_order(&self) -> Option<Result<Order>> {
        let (supernet, genotype) = self.found()?;
        Some(self.shown.order.found(supernet, &genotype, self.shown.trained.as_ref().ok()?.settings.seed))
    }

    /// Building a network takes milliseconds, so it is done only when the cells change.
    pub(super) fn tend_cells(&mut self) {
        if self.view != View::Search {
            return;
        }
        let (network, found) = (&self.shown.network, self.found().map(|(_, genotype)| genotype));
        self.cells = match (network.genotype(), found) {
            (Some(genotype), _) => Some(Cells { genotype, title: self.shown.title(), cost: network.graph.total() }),
            (None, Some(genotype)) if self.cells.as_ref().is_some_and(|cells| cells.genotype == genotype) => return,
            (None, genotype) => genotype.zip(self.found_order()).and_then(|(genotype, order)| {
                let (network, _) = order.ok()?.resolve(None, Use::Showing).ok()?;
                Some(Cells { genotype, title: "found so far".to_owned(), cost: network.graph.total() })
            }),
        };
    }

    /// Searches on the skeleton that is on show, or on the usual one if this has no cells.
    pub fn search(&mut self) -> Result<()> {
        if !self.shown.network.can_search() {
            self.open(self.fresh_order(Model::open(SEARCH_MODEL, None)?.into()))?;
        }
        self.show(self.shown.order.clone().searching())?;
        self.focus_on(Pane::Weights);
        self.train_shown()
    }

    /// Trains the cells on show from scratch, beside the published ones and, after a search, random ones.
    pub(super) fn contest(&mut self) -> Result<()> {
        if let Some(order) = self.found_order() {
            self.pause_all();
            self.runs.entries.iter_mut().for_each(|entry| entry.is_hidden |= entry.run.space().is_some());
            self.open(order?)?;
        }
        let network = &self.shown.trained.as_ref().map_err(|reason| Error::msg(reason.clone()))?.network;
        network.genotype().context("there are no cells to compare yet; A starts a search")?;
        self.vary(Order::rivals(network), None)
    }
}
