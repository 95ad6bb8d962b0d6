//! Which view is on the screen, and which of its panes has the keys.

use clap::ValueEnum;

use super::{Pane, View};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Focus {
    pub view: View,
    pub pane: Pane,
    /// The pane fills the screen.
    pub is_filled: bool,
}

impl Default for Focus {
    fn default() -> Self {
        Self::on(View::Network)
    }
}

impl Focus {
    fn on(view: View) -> Self {
        Self { view, pane: view.panes()[0], is_filled: false }
    }

    pub(super) fn go_to(&mut self, view: View) {
        if view != self.view {
            *self = Self::on(view);
        }
    }

    /// Goes to the first view that has the pane, if this one has not.
    pub(super) fn move_to(&mut self, pane: Pane) {
        let mut views = [self.view].into_iter().chain(View::value_variants().iter().copied());
        if let Some(view) = views.find(|view| view.panes().contains(&pane)) {
            self.go_to(view);
        }
        self.pane = pane;
    }

    pub(super) fn toggle_diagram(&mut self) {
        let filled = Self { view: View::Network, pane: Pane::Diagram, is_filled: true };
        *self = if *self == filled { Self::on(View::Network) } else { filled };
    }

    /// The pane after this one, or before it, going round.
    pub(super) fn neighbour(&self, is_backward: bool) -> Pane {
        let panes = self.view.panes();
        let index = panes.iter().position(|&pane| pane == self.pane).unwrap_or(0);
        panes[(index + if is_backward { panes.len() - 1 } else { 1 }) % panes.len()]
    }
}
