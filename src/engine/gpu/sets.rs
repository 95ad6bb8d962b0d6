//! Launches for the steps over sets of channels, and for derived parameters.

use super::launch::{Argument, Pointer, Region, THREADS, launch};
use super::lower::{Lowering, quads, view};
use crate::engine::plan::{Derived, Map, PANEL, Rule, SetKind, SetStep, Target};

/// A thread takes about this many members of a set before another is worth its share of the sum.
const MEMBERS_PER_THREAD: usize = 16;

impl Lowering<'_> {
    /// The grid, and the sets as kernels/sets.cuh takes them.
    fn shared_out(&self, step: &SetStep) -> ([usize; 2], Argument) {
        let sets = step.sets;
        let (whole, _) = step.whole_and_each();
        let members = sets.size * if sets.spans_pixels { whole.pixels() } else { 1 };
        let parts = members.div_ceil(MEMBERS_PER_THREAD).next_power_of_two().min(THREADS);
        let count = whole.block_len() / members * quads(self.plan);
        let counts = [sets.size, sets.spacing, sets.spans_pixels.into(), parts];
        ([count.div_ceil(THREADS / parts), 1], Argument::new(None, &counts, &[]))
    }

    pub(super) fn sets(&mut self, step: &SetStep) {
        let (kind, setting): (usize, f32) = match step.kind {
            SetKind::Sum(factor) => (0, factor),
            SetKind::Repeat(factor) => (1, factor),
            SetKind::Max => (2, 0.0),
            SetKind::Softmax => (3, 0.0),
            SetKind::Standardise { eps, .. } => (4, eps),
        };
        let (grid, sets) = self.shared_out(step);
        let [x, y, inverses] = [Some(step.x), Some(step.y.map), step.inverses()].map(|map| view(self.plan, map));
        self.push(launch!("sets_forward", grid, x, y, step.y.add, inverses, kind, sets, setting));
    }

    pub(super) fn sets_backward(&mut self, step: &SetStep, dy: Map, to: Target) {
        let (grid, sets) = self.shared_out(step);
        let x = (step.kind == SetKind::Max).then_some(step.x);
        let maps = [x, Some(step.y.map), Some(dy), Some(to.map), step.inverses()];
        let [x, y, dy, dx, inverses] = maps.map(|map| view(self.plan, map));
        self.push(launch!("sets_backward", grid, x, y, dy, dx, to.add, inverses, sets));
    }

    pub(super) fn derive(&mut self, derived: &Derived, is_backward: bool) {
        let starts = [derived.stored, derived.used];
        let [stored, used] = starts.map(|start| Pointer::Into(Region::Parameters, start));
        let [dstored, dused] = starts.map(|start| is_backward.then_some(Pointer::Into(Region::Gradients, start)));
        match derived.rule {
            Rule::Repeat { count } => {
                self.push(launch!("repeat_parameter", [1, 1], stored, used, dstored, dused, count))
            }
            Rule::Standardise { panels, terms, eps, gain } => {
                let grid = [panels * PANEL, 1];
                let launch = launch!("standardise_filters", grid, stored, used, dstored, dused, terms, eps, gain);
                // The filters' gradients come from the second line of launches.
                if is_backward { self.push_aside(launch, None, &[]) } else { self.push(launch) }
            }
        }
    }
}
