//! Which image goes through the network, and which position's receptive field is drawn on it.

use std::path::PathBuf;

use crate::app::{Inspector, Motion, Pane};

const MOST_ROWS: usize = 128;

#[derive(Clone, Default)]
pub struct InsideView {
    /// Among the validation images that are looked at.
    pub(in crate::app) image: usize,
    pub photo: Option<PathBuf>,
    /// The map position whose receptive field is drawn, from the middle.
    offset: [isize; 2],
    pub maps_scroll: usize,
    pub filters_scroll: usize,
}

impl InsideView {
    /// The position, in a map of this size, whose receptive field is drawn.
    pub fn position(&self, size: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| (size[axis] / 2).saturating_add_signed(self.offset[axis]).min(size[axis] - 1))
    }

    pub(in crate::app) fn next_image(&mut self, inspector: &Inspector, is_backward: bool) {
        let count = inspector.inspection().map_or(1, |found| found.survey.total.max(1));
        self.image = (self.image + if is_backward { count - 1 } else { 1 }) % count;
        self.photo = None;
    }

    pub(in crate::app) fn go(&mut self, pane: Pane, motion: Motion, inspector: &Inspector) {
        let (axis, step) = match (pane, motion) {
            (Pane::Maps, _) => return motion.scroll(&mut self.maps_scroll, MOST_ROWS),
            (Pane::Filters, _) => return motion.scroll(&mut self.filters_scroll, MOST_ROWS),
            (_, Motion::Up) => (0, -1),
            (_, Motion::Down) => (0, 1),
            (_, Motion::Left) => (1, -1),
            (_, Motion::Right) => (1, 1),
            _ => return,
        };
        let side = inspector
            .inspection()
            .and_then(|found| found.layer.as_ref().ok())
            .map_or(1, |seen| seen.maps.shape[1 + axis]) as isize;
        let within = |offset: isize| offset.clamp(-side / 2, (side - 1) / 2);
        self.offset[axis] = within(within(self.offset[axis]) + step);
    }
}
