//! The galleries of samples and mistakes, and the confusion matrix.

use crate::app::{Inspector, Motion, Pane};
use crate::run::Sample;

const MOST_LINES: usize = 128;

#[derive(Clone, Default)]
pub struct DataView {
    sample: usize,
    mistake: usize,
    pub confusion_scroll: usize,
}

impl Inspector {
    pub fn gallery(&self, pane: Pane) -> &[Sample] {
        match self.inspection() {
            Some(found) if pane == Pane::Mistakes => &found.survey.mistakes,
            Some(found) => &found.survey.samples,
            None => &[],
        }
    }
}

impl DataView {
    /// The selected place in a gallery, which may have shrunk since.
    pub fn chosen(&self, pane: Pane, inspector: &Inspector) -> usize {
        let chosen = if pane == Pane::Mistakes { self.mistake } else { self.sample };
        chosen.min(inspector.gallery(pane).len().saturating_sub(1))
    }

    pub(in crate::app) fn chosen_sample<'a>(&self, pane: Pane, inspector: &'a Inspector) -> Option<&'a Sample> {
        inspector.gallery(pane).get(self.chosen(pane, inspector))
    }

    pub(in crate::app) fn go(&mut self, pane: Pane, motion: Motion, inspector: &Inspector) {
        let moved = motion.along(self.chosen(pane, inspector), inspector.gallery(pane).len());
        match pane {
            Pane::Samples => self.sample = moved,
            Pane::Mistakes => self.mistake = moved,
            _ => motion.scroll(&mut self.confusion_scroll, MOST_LINES),
        }
    }
}
