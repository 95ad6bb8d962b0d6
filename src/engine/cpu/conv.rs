//! Chooses how each convolution is done, and runs it across the threads.

use super::buffers::Floats;
use super::direct::{Division, GradientSweep, Sweep};
use super::executor::Executor;
use super::lanes::Isa;
use super::thread_pool::share;
use super::winograd::{Operands, Winograd};
use crate::engine::plan::{Conv, Map, Target};

pub enum Method {
    Direct { sweep: Option<Sweep>, gradient: Option<GradientSweep> },
    Winograd(Winograd),
}

/// The scratch memory that a convolution needs.
pub struct Scratch {
    /// Vectors for each task's own work, and after them for its partial gradient.
    pub tiles: usize,
    pub partial: usize,
    /// Floats that all tasks share.
    pub shared: usize,
}

/// With fewer weights than this, one thread adds up the partial gradients sooner than several could start.
const FEW_WEIGHTS: usize = 1 << 15;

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

    pub fn scratch(&self, conv: &Conv, lanes: usize) -> Scratch {
        let partial = if self.has_partials() { conv.shape.weights_len().div_ceil(lanes) } else { 0 };
        match self {
            Self::Direct { .. } => Scratch { tiles: 0, partial, shared: 0 },
            Self::Winograd(winograd) => {
                Scratch { tiles: winograd.scratch_len(), partial, shared: winograd.filters_len() }
            }
        }
    }
}

impl<S: Isa> Executor<'_, S> {
    /// Forward from `conv.x` to `to`, or with `dy`, backward to the weight gradient and `to`.
    pub(super) unsafe fn convolve(&self, method: &Method, conv: &Conv, dy: Option<Map>, to: Option<Target>) {
        let len = conv.shape.weights_len();
        let weights = self.parameters.part(conv.weights, len);
        let x = self.at(conv.x);
        let from = dy.map_or(x, |dy| self.at(dy));
        let to = to.map(|to| (self.at(to.map), to.add));
        let own = method.scratch(conv, S::F32_LANES).tiles;
        let gradient_of = |task: usize| match task {
            1.. if method.has_partials() => self.scratch(task).at(own).floats().part(0, len),
            _ => self.gradients.part(conv.weights, len),
        };
        match method {
            Method::Direct { sweep, gradient } => self.threads.run(&|task| {
                if let Some(gradient) = gradient {
                    unsafe { gradient.run(task, x, from, gradient_of(task)) };
                }
                if let (Some(sweep), Some((to, add))) = (sweep, to) {
                    unsafe { sweep.run(task, from, to, weights, add) };
                }
            }),
            Method::Winograd(winograd) => {
                let shared = self.shared;
                if winograd.shares_filters() {
                    self.threads.run(&|task| unsafe { winograd.share_filters(self.simd, task, weights, shared) });
                }
                self.threads.run(&|task| {
                    let x_and_gradient = dy.map(|_| (x, gradient_of(task)));
                    let scratch = self.scratch(task).part(0, own);
                    unsafe { winograd.run(task, Operands { from, to, x_and_gradient, weights, shared, scratch }) };
                });
            }
        }
        if method.has_partials() && self.threads.size() > 1 {
            unsafe { self.add_partials(len, &gradient_of) };
        }
    }

    unsafe fn add_partials(&self, len: usize, gradient_of: &(dyn Fn(usize) -> Floats + Sync)) {
        let add = |part: std::ops::Range<usize>| {
            self.simd.vectorize(
                #[inline(always)]
                || unsafe {
                    let total = gradient_of(0).at(part.start).slice(part.len());
                    for task in 1..self.threads.size() {
                        let partial = gradient_of(task).at(part.start).slice(part.len());
                        for (total, partial) in total.iter_mut().zip(partial) {
                            *total += *partial;
                        }
                    }
                },
            );
        };
        if len < FEW_WEIGHTS {
            add(0..len)
        } else {
            self.threads.run(&|task| add(share(len, task, self.threads.size())))
        }
    }
}
