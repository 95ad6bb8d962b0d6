//! Runs each convolution across the threads, by the method that suits it and its plan's layout.

use std::ops::Range;

use super::buffers::{Floats, Vectors};
use super::executor::Executor;
use super::lanes::Isa;
use super::thread_pool::share;
use super::tiling::Tiling;
use super::{channels, samples};
use crate::engine::plan::{Conv, Map, PANEL, Target};

/// With fewer weights than this, one thread adds up the partial gradients sooner than several could start.
const FEW_WEIGHTS: usize = 1 << 15;

/// What a layer's work is shared out among.
#[derive(Debug, Clone, Copy)]
pub struct Division {
    pub blocks: usize,
    pub tasks: usize,
    /// Of the instruction set.
    pub lanes: usize,
    pub registers: usize,
}

/// What a pass over a convolution gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Wanted {
    pub is_backward: bool,
    /// The output or, going backward, the input's gradient.
    pub map: bool,
    pub weight_gradient: bool,
}

/// More work on what a pass has just written, while that is still in the cache. It is given the task, some pixels
/// counted over all blocks, and some of their vectors. A pass hands over each part of its map once.
pub type Finish<'a> = &'a (dyn Fn(usize, Range<usize>, Range<usize>) + Sync);

/// What one task of a pass works on. Going backward, `from` is `dy` and `to` is `dx`.
#[derive(Clone, Copy)]
pub struct Operands<'a, S: Isa> {
    pub from: Vectors<S>,
    /// With whether to add to what is there.
    pub to: Option<(Vectors<S>, bool)>,
    pub x_and_gradient: Option<(Vectors<S>, Floats)>,
    pub weights: Floats,
    pub finish: Option<Finish<'a>>,
}

impl<S: Isa> Operands<'_, S> {
    pub fn finish_tile(&self, task: usize, tiling: &Tiling, tile: usize, vectors: Range<usize>) {
        if let Some(finish) = self.finish {
            for rows in tiling.rows_of(tile) {
                finish(task, rows, vectors.clone());
            }
        }
    }
}

pub struct Method {
    wanted: Wanted,
    lanes: Lanes,
}

enum Lanes {
    Samples(Box<samples::Method>),
    Channels(channels::Method),
}

/// The floats of scratch memory that a convolution needs.
pub struct Scratch {
    /// For each task's own work, and after them for its partial gradient.
    pub own: usize,
    pub partial: usize,
    pub shared: usize,
}

impl Method {
    pub fn new(conv: &Conv, wanted: Wanted, division: Division, has_channels_in_lanes: bool) -> Self {
        let lanes = match has_channels_in_lanes {
            true => Lanes::Channels(channels::Method::new(conv, wanted, division)),
            false => Lanes::Samples(samples::Method::new(conv, wanted, division).into()),
        };
        Self { wanted, lanes }
    }

    /// Whether every task but the first sums its weight gradient into scratch memory, to be added up afterwards.
    fn has_partials(&self) -> bool {
        self.wanted.weight_gradient
            && match &self.lanes {
                Lanes::Samples(method) => method.has_partials(),
                Lanes::Channels(method) => method.has_partials(),
            }
    }

    pub fn scratch(&self, conv: &Conv) -> Scratch {
        let partial = if self.has_partials() { conv.shape.weights_len() } else { 0 };
        match &self.lanes {
            Lanes::Samples(method) => Scratch { own: method.scratch_len(), partial, shared: method.shared_len() },
            Lanes::Channels(method) => Scratch { own: method.scratch_len(), partial, shared: 0 },
        }
    }
}

impl<S: Isa> Executor<'_, S> {
    /// Forward from `conv.x` to `to`, or with `dy`, backward to the weight gradient and `to`.
    pub(super) unsafe fn convolve(
        &self,
        method: &Method,
        conv: &Conv,
        dy: Option<Map>,
        to: Option<Target>,
        finish: Option<Finish<'_>>,
    ) {
        let len = conv.shape.weights_len();
        let weights = self.parameters.part(conv.weights, len);
        let whole = |map: Map| Vectors::new(self.simd, self.floats(map));
        let own = method.scratch(conv).own;
        let gradient_of = |task: usize| match task {
            1.. if method.has_partials() => self.scratch[task].part(own, len),
            _ => self.gradients.part(conv.weights, len),
        };
        if let Lanes::Samples(method) = &method.lanes {
            unsafe { method.share_filters(self.simd, self.threads, weights, self.shared) };
        }
        self.threads.run(&|task| {
            let operands = Operands {
                from: whole(dy.unwrap_or(conv.x)),
                to: to.map(|to| (whole(to.map), to.add)),
                x_and_gradient: method.wanted.weight_gradient.then(|| (whole(conv.x), gradient_of(task))),
                weights,
                finish,
            };
            let scratch = self.scratch[task].part(0, own);
            match &method.lanes {
                Lanes::Samples(method) => unsafe { method.run(task, operands, scratch, self.shared) },
                Lanes::Channels(own) => unsafe {
                    // These leave the places that fill the last panel as they find them.
                    if task > 0 && method.has_partials() && !conv.shape.outputs.is_multiple_of(PANEL) {
                        gradient_of(task).slice(len).fill(0.0);
                    }
                    own.run(task, operands, scratch)
                },
            }
        });
        if method.has_partials() && self.threads.size() > 1 {
            unsafe { self.add_partials(len, &gradient_of) };
        }
    }

    unsafe fn add_partials(&self, len: usize, gradient_of: &(dyn Fn(usize) -> Floats + Sync)) {
        let add = |part: Range<usize>| {
            self.simd.enabled(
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
