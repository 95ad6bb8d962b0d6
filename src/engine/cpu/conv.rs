//! Chooses how each convolution is done, and runs it across the team.

use super::Run;
use super::direct::{Division, GradientSweep, Sweep};
use super::lanes::{Floats, Isa};
use super::team::share;
use super::winograd::{Operands, Winograd};
use crate::engine::plan::{Conv, Map, Target};

pub enum Method {
    Direct { sweep: Option<Sweep>, gradient: Option<GradientSweep> },
    Winograd(Winograd),
}

impl Method {
    pub fn forward(conv: &Conv, division: Division) -> Self {
        let direct = || Self::Direct { sweep: Some(Sweep::new(conv, false, division)), gradient: None };
        Winograd::new(conv, false, division).map_or_else(direct, Self::Winograd)
    }

    pub fn backward(conv: &Conv, needs_dx: bool, division: Division) -> Self {
        let sweep = || needs_dx.then(|| Sweep::new(conv, true, division));
        let direct = || Self::Direct { sweep: sweep(), gradient: Some(GradientSweep::new(conv, division)) };
        Winograd::new(conv, true, division).map_or_else(direct, Self::Winograd)
    }

    /// Whether every task but the first sums its weight gradient into scratch memory, to be added up afterwards.
    fn has_partials(&self) -> bool {
        match self {
            Self::Direct { gradient, .. } => gradient.as_ref().is_some_and(GradientSweep::has_partials),
            Self::Winograd(winograd) => winograd.is_backward,
        }
    }

    /// The vectors of scratch memory that each task needs first for itself, then for its partial gradient, and the
    /// floats that all share.
    pub fn scratch(&self, conv: &Conv, lanes: usize) -> [usize; 3] {
        let partial = if self.has_partials() { conv.shape.weights_len().div_ceil(lanes) } else { 0 };
        match self {
            Self::Direct { .. } => [0, partial, 0],
            Self::Winograd(winograd) => [winograd.scratch_len(), partial, winograd.filters_len()],
        }
    }
}

impl<S: Isa> Run<'_, S> {
    /// Forward from `conv.x` to `to`, or with `dy`, backward to the weight gradient and `to`.
    pub(super) unsafe fn convolve(&self, method: &Method, conv: &Conv, dy: Option<Map>, to: Option<Target>) {
        let (weights, x) = (self.parameters.at(conv.weights), self.at(conv.x));
        let (from, to) = (dy.map_or(x, |dy| self.at(dy)), to.map(|to| (self.at(to.map), to.add)));
        let own = method.scratch(conv, S::F32_LANES)[0];
        let gradient_of = |task: usize| match task {
            1.. if method.has_partials() => self.scratch(task).at(own).floats(),
            _ => self.gradients.at(conv.weights),
        };
        match method {
            Method::Direct { sweep, gradient } => self.team.run(&|task| unsafe {
                gradient.iter().for_each(|gradient| gradient.run(task, x, from, gradient_of(task)));
                sweep.iter().zip(to).for_each(|(sweep, (to, add))| sweep.run(task, from, to, weights, add));
            }),
            Method::Winograd(winograd) => {
                let shared = self.shared;
                if winograd.shares_filters() {
                    self.team.run(&|task| unsafe { winograd.share_filters(self.simd, task, weights, shared) });
                }
                self.team.run(&|task| {
                    let (x_and_gradient, scratch) = (dy.map(|_| (x, gradient_of(task))), self.scratch(task));
                    unsafe { winograd.run(task, Operands { from, to, x_and_gradient, weights, shared, scratch }) };
                });
            }
        }
        if method.has_partials() && self.team.size() > 1 {
            unsafe { self.add_partials(conv.shape.weights_len(), &gradient_of) };
        }
    }

    unsafe fn add_partials(&self, len: usize, gradient_of: &(dyn Fn(usize) -> Floats + Sync)) {
        let add = |part: std::ops::Range<usize>| {
            self.simd.vectorize(
                #[inline(always)]
                || unsafe {
                    let total = gradient_of(0).at(part.start).slice(part.len());
                    for task in 1..self.team.size() {
                        let partial = gradient_of(task).at(part.start).slice(part.len());
                        total.iter_mut().zip(partial).for_each(|(total, partial)| *total += *partial);
                    }
                },
            );
        };
        if len < 1 << 15 { add(0..len) } else { self.team.run(&|task| add(share(len, task, self.team.size()))) }
    }
}
