//! Convolutions for maps that have their channels in the lanes, as small batches and predictions do.
//!
//! A pass copies a [`Block`] of the weights into the order that it reads them in, and is then a [`Gemm`]: values of the
//! input, broadcast, times vectors of the block. Offsets here count floats.

mod blocks;
mod direct;
mod gemm;
mod winograd;

use std::ops::Range;

use self::blocks::Block;
use self::direct::Direct;
use self::winograd::Winograd;
use super::buffers::Floats;
use super::conv::{Division, Operands, Wanted};
use super::lanes::Isa;
use super::thread_pool::share;
use crate::engine::plan::Conv;

pub enum Method {
    Direct(Box<Direct>),
    Winograd(Box<Winograd>),
}

/// How tasks share a convolution: each takes some of the pixels and all the weights, or the other way round.
#[derive(Clone, Copy)]
struct Split {
    division: Division,
    by_weights: bool,
}

impl Split {
    fn new(conv: &Conv, division: Division) -> Self {
        let pixels = division.blocks * conv.y.pixels();
        let values = pixels * (conv.x.channels + conv.y.channels);
        let has_enough = conv.x.channels.min(conv.y.channels) >= division.tasks * division.lanes;
        let by_weights = pixels < division.tasks || (has_enough && 2 * conv.shape.weights_len() > values);
        Self { division, by_weights }
    }

    /// A task's share of so many pixels or tiles.
    fn pixels(&self, count: usize, task: usize) -> Range<usize> {
        if self.by_weights { 0..count } else { share(count, task, self.division.tasks) }
    }

    /// A task's share of the vectors that hold so many channels.
    fn vectors(&self, channels: usize, task: usize) -> Range<usize> {
        let count = channels.div_ceil(self.division.lanes);
        if self.by_weights { share(count, task, self.division.tasks) } else { 0..count }
    }

    /// For each task, the blocks of the weights that give its channels, each with at most `most_depth` of the others.
    fn blocks(&self, conv: &Conv, is_transposed: bool, most_depth: usize) -> Vec<Vec<Block>> {
        let channels = if is_transposed { conv.x.channels } else { conv.y.channels };
        let of_task =
            |task| Block::cover(conv.shape, is_transposed, self.vectors(channels, task), self.division, most_depth);
        (0..self.division.tasks).map(of_task).collect()
    }
}

impl Method {
    pub fn new(conv: &Conv, wanted: Wanted, division: Division) -> Self {
        let split = Split::new(conv, division);
        match Winograd::new(conv, wanted, split) {
            Some(winograd) => Self::Winograd(winograd.into()),
            None => Self::Direct(Direct::new(conv, wanted, split).into()),
        }
    }

    fn split(&self) -> Split {
        match self {
            Self::Direct(direct) => direct.split,
            Self::Winograd(winograd) => winograd.split,
        }
    }

    /// Whether each task sums its own pixels into a whole weight gradient of its own.
    pub fn has_partials(&self) -> bool {
        !self.split().by_weights
    }

    /// In floats, for each task.
    pub fn scratch_len(&self) -> usize {
        match self {
            Self::Direct(direct) => direct.scratch_len(),
            Self::Winograd(winograd) => winograd.scratch_len(),
        }
    }

    /// # Safety
    /// The operands must be those that this method was made for, and `scratch` as long as it asks.
    pub unsafe fn run<S: Isa>(&self, task: usize, operands: Operands<'_, S>, scratch: Floats) {
        // One lane has no room for channels, so this spares compiling those kernels for it.
        if S::F32_LANES > 1 {
            match self {
                Self::Direct(direct) => unsafe { direct.run(task, operands, scratch) },
                Self::Winograd(winograd) => unsafe { winograd.run(task, operands, scratch) },
            }
        }
    }
}
