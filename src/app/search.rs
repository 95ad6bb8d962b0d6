//! The architecture search: starting one, the cells that it implies, and the contest with other cells.

use anyhow::{Context, Error, Result};

use super::views::CellsOnShow;
use super::{ListedRun, Pane, State, View};
use crate::graph::{Genotype, Space};
use crate::model::{Model, Network, RunSpec, SEARCH_MODEL, Use};

impl State {
    /// The search whose weights are on show: the selected one, or else the latest.
    pub fn search_run(&self) -> Option<(&ListedRun, Space)> {
        let mut entries = self.runs.selected().into_iter().chain(self.runs.entries().iter().rev());
        entries.find_map(|entry| Some((entry, entry.run.space()?)))
    }

    /// The supernet on show, with the cells that its run has found so far.
    pub(super) fn found(&self) -> Option<(&Network, Genotype)> {
        let trained = self.bench.shown.trained.as_ref().ok().filter(|trained| trained.network.space.is_some())?;
        Some((&trained.network, self.runs.find(trained)?.run.genotype()?))
    }

    fn found_spec(&self) -> Option<Result<RunSpec>> {
        let (supernet, genotype) = self.found()?;
        let seed = self.bench.shown.trained.as_ref().ok()?.settings.seed;
        Some(self.bench.shown.spec.found(supernet, &genotype, seed))
    }

    /// Building a network takes milliseconds, so it is done only when the cells change.
    pub(super) fn tend_cells(&mut self) {
        if self.focus.view != View::Search {
            return;
        }
        let shown = &self.bench.shown;
        let known = self.views.search.cells.as_ref().map(|cells| &cells.genotype);
        self.views.search.cells = match (shown.network.genotype(), self.found()) {
            (Some(genotype), _) => {
                Some(CellsOnShow { genotype, title: shown.title(), cost: shown.network.graph.total() })
            }
            (None, Some((_, genotype))) if known == Some(&genotype) => return,
            (None, Some((_, genotype))) => {
                let network = self.found_spec().and_then(|spec| spec.ok()?.network(None, Use::Showing).ok());
                network.map(|network| CellsOnShow {
                    genotype,
                    title: "found so far".to_owned(),
                    cost: network.graph.total(),
                })
            }
            (None, None) => None,
        };
    }

    /// Searches on the skeleton that is on show, or on the usual one if this has no cells.
    pub fn search(&mut self) -> Result<()> {
        if !self.bench.shown.network.can_search() {
            self.open(self.fresh_spec(Model::open(SEARCH_MODEL, None)?.into()))?;
        }
        self.show(self.bench.shown.spec.clone().searching())?;
        self.focus.move_to(Pane::Weights);
        self.train_shown()
    }

    /// Trains the cells on show from scratch, beside the published ones and, after a search, random ones.
    pub(super) fn contest(&mut self) -> Result<()> {
        if let Some(spec) = self.found_spec() {
            self.pause_all();
            let searches = self.runs.ids_where(|entry| entry.run.header.search.is_some());
            self.runs.change(&searches, |entry| entry.is_hidden = true);
            self.open(spec?)?;
        }
        let trained = self.bench.shown.trained.clone().map_err(Error::msg)?;
        trained.network.genotype().context("there are no cells to compare yet; A starts a search")?;
        self.vary(&RunSpec::rivals(&trained.network), 1)
    }
}
