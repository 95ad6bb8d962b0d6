//! The time columns. Showing one asks for a measurement, again after each change to the network.

use std::sync::Arc;

use anyhow::{Error, Result};

use super::{Effect, ListedRun, State, View};
use crate::graph::Graph;
use crate::report::summary;
use crate::run::Timing;

#[derive(Debug, Default)]
pub enum Measurement {
    #[default]
    None,
    Asked,
    Done(Arc<Timing>),
}

impl State {
    pub fn shows_times(&self) -> bool {
        self.views.network.outline.columns.iter().any(|column| column.is_timed())
    }

    /// What stands in place of the times, while they are wanted and not yet known.
    pub fn timing_note(&self) -> Option<&'static str> {
        match self.bench.shown.measurement {
            _ if !self.shows_times() => None,
            Measurement::None => Some("timing waits for the training to pause or end"),
            Measurement::Asked => Some("timing…"),
            Measurement::Done(_) => None,
        }
    }

    pub(super) fn toggle_times(&mut self) {
        let were_shown = self.shows_times();
        self.show_times(!were_shown);
        self.bench.shown.measurement = Measurement::None;
        self.focus.go_to(View::Network);
    }

    fn show_times(&mut self, are_shown: bool) {
        self.views.network.outline.change(&self.bench.shown, |outline| {
            let before = outline.columns.clone();
            outline.show_columns(|column| if column.is_timed() { are_shown } else { before.contains(&column) });
            outline.sort.take_if(|column| column.is_timed() && !are_shown);
        });
    }

    /// A run that is training would share the processor, and make every layer look slow.
    pub(super) fn tend_timing(&mut self) {
        let is_idle = !self.runs.entries().iter().any(ListedRun::is_training);
        if self.shows_times() && is_idle && matches!(self.bench.shown.measurement, Measurement::None) {
            let shown = &mut self.bench.shown;
            shown.measurement = Measurement::Asked;
            self.effects.push(Effect::Time(Box::new(shown.network.clone()), shown.spec.settings_for(&shown.network)));
        }
    }

    pub(super) fn timed(&mut self, graph: &Arc<Graph>, timing: Result<Arc<Timing>, String>) -> Result<()> {
        if !Arc::ptr_eq(graph, &self.bench.shown.network.graph) || !self.shows_times() {
            return Ok(());
        }
        self.bench.shown.measurement = Measurement::None;
        let timing = timing.map_err(Error::msg).inspect_err(|_| self.show_times(false))?;
        if !self.runs.entries().iter().any(ListedRun::is_training) {
            self.footer.say(summary::timing_line(&timing));
            self.bench.shown.measurement = Measurement::Done(timing);
            // The rows may be sorted by time.
            self.views.network.outline.change(&self.bench.shown, |_| {});
        }
        Ok(())
    }
}
