//! The tree, the table, the diagram and the details.

use super::Outline;
use crate::app::{Focus, Motion, Pane, Shown, View};
use crate::graph::Graph;

/// No details are longer than this, even in a narrow pane.
const DETAIL_LINES: usize = 24;

#[derive(Clone)]
pub struct NetworkView {
    pub outline: Outline,
    /// On a small screen, the details take the chart's place.
    pub shows_details: bool,
    pub detail_scroll: usize,
}

impl NetworkView {
    pub(super) fn new(graph: &Graph) -> Self {
        Self { outline: Outline::new(graph), shows_details: false, detail_scroll: 0 }
    }

    pub(in crate::app) fn go(&mut self, pane: Pane, motion: Motion, shown: &Shown) {
        match pane {
            Pane::Detail => return motion.scroll(&mut self.detail_scroll, DETAIL_LINES),
            Pane::Table => self.outline.go_in_table(shown, motion),
            Pane::Diagram => self.outline.go_in_diagram(shown, motion),
            _ => self.outline.go_in_tree(shown, motion),
        }
        self.detail_scroll = 0;
    }

    pub(in crate::app) fn toggle_details(&mut self, focus: &mut Focus) {
        let is_showing = focus.view == View::Network && (self.shows_details || focus.pane == Pane::Detail);
        self.shows_details = !is_showing;
        focus.go_to(View::Network);
        if matches!(focus.pane, Pane::Chart | Pane::Detail | Pane::Diagram) {
            focus.pane = Pane::Tree;
        }
        focus.is_filled = false;
    }
}
