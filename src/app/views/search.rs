//! The search's weights and cells.

use crate::app::{Motion, Pane};
use crate::graph::{Cost, Genotype};

const MOST_LINES: usize = 24;

/// The cells on show, and what the network made of them costs.
#[derive(Clone)]
pub struct CellsOnShow {
    pub genotype: Genotype,
    pub title: String,
    pub cost: Cost,
}

#[derive(Clone, Default)]
pub struct SearchView {
    pub cells: Option<CellsOnShow>,
    pub weights_scroll: usize,
    pub cells_scroll: usize,
}

impl SearchView {
    pub(in crate::app) fn go(&mut self, pane: Pane, motion: Motion) {
        match pane {
            Pane::Weights => motion.scroll(&mut self.weights_scroll, MOST_LINES),
            Pane::Cells => motion.scroll(&mut self.cells_scroll, MOST_LINES),
            _ => {}
        }
    }
}
