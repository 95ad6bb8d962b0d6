//! How the charts are set: their axes, cursor and zoom, and the catalogue's order.

use super::action::next;
use super::{Motion, Pane, Runs, State, View};
use crate::report::catalogue::{self, Entry, Figure};
use crate::report::charts::{self, CurveOptions, Measure, Price};
use crate::report::plot::Plot;

const CURSOR_STOPS: f64 = 40.0;

pub struct ChartState {
    pub curves: CurveOptions,
    pub price: Price,
    /// As a fraction of the part of the chart that is shown.
    pub cursor: Option<f64>,
    /// The step whose layer statistics are shown; `None` follows the latest.
    pub step: Option<u64>,
}

impl Default for ChartState {
    fn default() -> Self {
        Self { curves: CurveOptions::default(), price: Price::default(), cursor: None, step: Some(0) }
    }
}

impl ChartState {
    /// Zooms about the cursor. At an edge, the cursor pushes the window along.
    pub(super) fn go(&mut self, motion: Motion) {
        let [start, end] = self.curves.window.unwrap_or([0.0, 1.0]);
        let (mut width, at) = (end - start, self.cursor.unwrap_or(0.5));
        let mut place = start + at * width;
        let mut cursor = at;
        match motion {
            Motion::More => width = (width / 2.0).max(1e-6),
            Motion::Less => width = (width * 2.0).min(1.0),
            _ if self.cursor.is_none() => {}
            _ => {
                let step = if motion == Motion::Right { 1.0 } else { -1.0 } / CURSOR_STOPS;
                (place, cursor) = ((place + step * width).clamp(0.0, 1.0), (at + step).clamp(0.0, 1.0));
            }
        }
        let start = (place - cursor * width).clamp(0.0, 1.0 - width);
        self.cursor = Some(((place - start) / width).clamp(0.0, 1.0));
        self.curves.window = (width < 1.0).then_some([start, start + width]);
    }

    /// Steps through the snapshots. After the last comes "now", and the two ends meet.
    pub(super) fn move_in_time(&mut self, runs: &Runs, is_forward: bool) {
        let longest =
            runs.entries.iter().map(|entry| &entry.run.metrics.snapshots).max_by_key(|snapshots| snapshots.len());
        let mut steps = longest.into_iter().flatten().map(|snapshot| snapshot.step);
        self.step = match (self.step, is_forward) {
            (None, true) => Some(0),
            (Some(step), true) => steps.find(|&other| other > step),
            (step, false) => steps.rfind(|&other| step.is_none_or(|step| other < step)),
        };
    }
}

pub struct CatalogueState {
    pub selected: usize,
    pub sort: Figure,
    pub x: Figure,
    pub y: Figure,
}

impl Default for CatalogueState {
    fn default() -> Self {
        Self { selected: 0, sort: Figure::Year, x: Figure::Macs, y: Figure::Params }
    }
}

impl CatalogueState {
    pub fn entries(&self) -> Vec<&'static Entry> {
        catalogue::sorted(self.sort)
    }

    pub fn selected_name(&self) -> Option<String> {
        self.entries().get(self.selected).map(|entry| entry.name.to_owned())
    }

    pub(super) fn go(&mut self, motion: Motion) {
        self.selected = motion.moved(self.selected, catalogue::entries().len()).unwrap_or(self.selected);
    }

    pub(super) fn sort_by_next(&mut self) {
        let name = self.selected_name();
        self.sort = next(&self.sort);
        self.selected = self.entries().iter().position(|entry| Some(entry.name) == name.as_deref()).unwrap_or(0);
    }
}

impl State {
    /// The chart of a pane, or of the pane's view if it has none of its own.
    pub fn plot(&self, pane: Pane, points: usize) -> Plot {
        let groups = self.runs.groups();
        let by_depth = |measure| charts::by_depth(&groups, measure, self.chart.step);
        if let Some((search, _)) = self.search_run().filter(|_| self.view == View::Search) {
            return crate::report::cells::losses(&search.run, points);
        }
        match (pane, self.view) {
            (_, View::Catalogue) => catalogue::plot(&self.catalogue.entries(), self.catalogue.x, self.catalogue.y),
            (Pane::Scatter, _) => charts::scatter(&groups, self.chart.price),
            (Pane::Spread, _) => by_depth(Measure::Spread),
            (Pane::Dead, _) => by_depth(Measure::Dead),
            (_, View::Diagnose) => by_depth(Measure::Gradient),
            _ => self.chart.curves.plot(&groups, points),
        }
    }
}
