//! The list of presets: its order, its selection, and the axes of its scatter.

use crate::app::Motion;
use crate::app::action::chosen_or_next;
use crate::report::catalogue::{self, Entry, Figure};
use crate::report::plot::Plot;

#[derive(Clone)]
pub struct CatalogueView {
    pub selected: usize,
    pub sort: Figure,
    x: Figure,
    y: Figure,
}

impl Default for CatalogueView {
    fn default() -> Self {
        Self { selected: 0, sort: Figure::Year, x: Figure::Macs, y: Figure::Accuracy }
    }
}

/// Goes on to the next figure, past the one that the other axis has.
fn next_but(axis: &mut Figure, other: Figure) {
    chosen_or_next(axis, None);
    if *axis == other {
        chosen_or_next(axis, None);
    }
}

impl CatalogueView {
    pub fn entries(&self) -> Vec<&'static Entry> {
        catalogue::sorted(self.sort)
    }

    pub(super) fn plot(&self) -> Plot {
        catalogue::plot(&self.entries(), self.x, self.y)
    }

    pub(in crate::app) fn selected_name(&self) -> Option<String> {
        self.entries().get(self.selected).map(|entry| entry.name.to_owned())
    }

    pub(in crate::app) fn go(&mut self, motion: Motion) {
        motion.scroll(&mut self.selected, catalogue::entries().len());
    }

    pub(in crate::app) fn next_x(&mut self) {
        next_but(&mut self.x, self.y);
    }

    pub(in crate::app) fn next_y(&mut self) {
        next_but(&mut self.y, self.x);
    }

    pub(in crate::app) fn sort_by_next(&mut self) {
        let name = self.selected_name();
        chosen_or_next(&mut self.sort, None);
        self.selected = self.entries().iter().position(|entry| Some(entry.name) == name.as_deref()).unwrap_or(0);
    }
}
