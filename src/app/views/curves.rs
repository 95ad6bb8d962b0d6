//! How the charts of runs are set: their axes, cursor and zoom.

use crate::app::Motion;
use crate::report::charts::{CostAxis, CurveOptions};

const CURSOR_STOPS: f64 = 40.0;
const NARROWEST: f64 = 1e-6;

#[derive(Clone, Default)]
pub struct CurvesView {
    pub options: CurveOptions,
    pub cost_axis: CostAxis,
    /// As a fraction of the part of the chart that is shown.
    pub cursor: Option<f64>,
}

impl CurvesView {
    /// Zooms about the cursor. At an edge, the cursor pushes the window along.
    pub(in crate::app) fn go(&mut self, motion: Motion) {
        let [start, end] = self.options.window.unwrap_or([0.0, 1.0]);
        let mut width = end - start;
        let mut cursor = self.cursor.unwrap_or(0.5);
        let mut place = start + cursor * width;
        match motion {
            Motion::More => width = (width / 2.0).max(NARROWEST),
            Motion::Less => width = (width * 2.0).min(1.0),
            _ if self.cursor.is_none() => {}
            _ => {
                let step = if motion == Motion::Right { 1.0 } else { -1.0 } / CURSOR_STOPS;
                place = (place + step * width).clamp(0.0, 1.0);
                cursor = (cursor + step).clamp(0.0, 1.0);
            }
        }
        let start = (place - cursor * width).clamp(0.0, 1.0 - width);
        self.cursor = Some(((place - start) / width).clamp(0.0, 1.0));
        self.options.window = (width < 1.0).then_some([start, start + width]);
    }

    /// Drops the cursor and the zoom, and says whether there was either.
    pub(in crate::app) fn leave_cursor(&mut self) -> bool {
        let had_cursor = self.cursor.take().is_some();
        let had_zoom = self.options.window.take().is_some();
        had_cursor || had_zoom
    }
}
