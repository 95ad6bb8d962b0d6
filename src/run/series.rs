//! A value for each step, whose mean over any stretch is one subtraction, so that a chart of a million steps is as
//! quick as one of a hundred.

use std::ops::{Deref, Range};

/// A loss that blows up would otherwise swamp the sums of all the steps after it.
const CEILING: f64 = 1e6;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Series {
    values: Vec<f32>,
    /// The sum up to and including each value.
    sums: Vec<f64>,
}

impl Series {
    pub fn push(&mut self, value: f32) {
        self.sums.push(self.sums.last().unwrap_or(&0.0) + f64::from(value).min(CEILING));
        self.values.push(value);
    }

    /// `None` for an empty stretch.
    pub fn mean(&self, steps: Range<usize>) -> Option<f64> {
        let end = steps.end.min(self.len());
        let sum_before = |index: usize| index.checked_sub(1).map_or(0.0, |last| self.sums[last]);
        (steps.start < end).then(|| (sum_before(end) - sum_before(steps.start)) / (end - steps.start) as f64)
    }
}

impl Deref for Series {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.values
    }
}
