//! Which step's statistics are shown.

use crate::app::Runs;

#[derive(Clone)]
pub struct DiagnoseView {
    /// `None` follows the latest.
    pub step: Option<u64>,
}

impl Default for DiagnoseView {
    fn default() -> Self {
        Self { step: Some(0) }
    }
}

impl DiagnoseView {
    /// Steps through the snapshots. After the last comes "now", and the two ends meet.
    pub(in crate::app) fn move_in_time(&mut self, runs: &Runs, is_forward: bool) {
        let snapshots = runs.entries().iter().map(|entry| &entry.run.metrics.snapshots);
        let longest = snapshots.max_by_key(|snapshots| snapshots.len());
        let mut steps = longest.into_iter().flatten().map(|snapshot| snapshot.step);
        self.step = match (self.step, is_forward) {
            (None, true) => Some(0),
            (None, false) => steps.next_back(),
            (Some(step), true) => steps.find(|&other| other > step),
            (Some(step), false) => steps.rfind(|&other| other < step),
        };
    }
}
