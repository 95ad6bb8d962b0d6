//! Parameters that each pass works out from the stored ones, and the gradients that go back to those.

use super::buffers::Floats;
use super::executor::Executor;
use super::lanes::Isa;
use crate::engine::plan::{Derived, PANEL, Rule};

/// One weight of each filter in a panel.
type Row = [f32; PANEL];

impl<S: Isa> Executor<'_, S> {
    pub(super) unsafe fn derive(&self, derived: &Derived, is_backward: bool) {
        let Derived { stored, used, rule, .. } = *derived;
        match rule {
            Rule::Repeat { count } if is_backward => unsafe {
                let gradients = self.gradients.at(used).slice(count);
                self.gradients.at(stored).slice(1)[0] = gradients.iter().sum();
                gradients.fill(0.0);
            },
            Rule::Repeat { count } => unsafe {
                self.parameters.at(used).slice(count).fill(self.parameters.get(stored))
            },
            Rule::Standardise { panels, terms, eps, gain } => self.each(
                panels,
                #[inline(always)]
                move |_, panel| {
                    let rows = |buffer: Floats, start: usize| -> &mut [Row] {
                        // SAFETY: each task has its own panels.
                        unsafe { buffer.at(start + panel * terms * PANEL).slice(terms * PANEL) }.as_chunks_mut().0
                    };
                    let filters = Filters::measure(rows(self.parameters, stored), eps);
                    if is_backward {
                        filters.pass_back(gain, rows(self.gradients, used), rows(self.gradients, stored));
                    } else {
                        for (term, row) in rows(self.parameters, used).iter_mut().enumerate() {
                            *row = std::array::from_fn(|output| gain * filters.standardised(term, output));
                        }
                    }
                },
            ),
        }
    }
}

struct Filters<'a> {
    rows: &'a [Row],
    mean: Row,
    inverse: Row,
}

/// For each filter, the mean over its terms.
#[inline(always)]
fn means(terms: usize, value: impl Fn(usize, usize) -> f32) -> Row {
    let mut sums = [0.0; PANEL];
    for term in 0..terms {
        for (output, sum) in sums.iter_mut().enumerate() {
            *sum += value(term, output);
        }
    }
    sums.map(|sum| sum / terms as f32)
}

impl<'a> Filters<'a> {
    #[inline(always)]
    fn measure(rows: &'a [Row], eps: f32) -> Self {
        let mean = means(rows.len(), |term, output| rows[term][output]);
        let variance = means(rows.len(), |term, output| (rows[term][output] - mean[output]).powi(2));
        // The zeros that fill the last panel must stay zeros, whatever `eps` is.
        let inverse = variance.map(|variance| 1.0 / (variance + eps).max(f32::MIN_POSITIVE).sqrt());
        Self { rows, mean, inverse }
    }

    #[inline(always)]
    fn standardised(&self, term: usize, output: usize) -> f32 {
        (self.rows[term][output] - self.mean[output]) * self.inverse[output]
    }

    #[inline(always)]
    fn pass_back(&self, gain: f32, used: &mut [Row], stored: &mut [Row]) {
        let mean = means(used.len(), |term, output| used[term][output]);
        let along = means(used.len(), |term, output| used[term][output] * self.standardised(term, output));
        for (term, (used, stored)) in used.iter_mut().zip(stored).enumerate() {
            *stored = std::array::from_fn(|output| {
                let rest = used[output] - mean[output] - self.standardised(term, output) * along[output];
                gain * self.inverse[output] * rest
            });
            *used = [0.0; PANEL];
        }
    }
}
