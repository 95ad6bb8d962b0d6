//! Convolutions for maps that have their samples in the lanes: a broadcast weight times a vector of samples, whatever
//! the layer's geometry. Offsets here count vectors.

mod direct;
mod tiles;
mod winograd;

use self::direct::{GradientSweep, Sweep};
use self::winograd::Winograd;
use super::buffers::Floats;
use super::conv::{Division, Operands, Wanted};
use super::lanes::Isa;
use super::thread_pool::ThreadPool;
use crate::engine::plan::Conv;

pub enum Method {
    Direct { sweep: Option<Sweep>, gradient: Option<GradientSweep> },
    Winograd(Winograd),
}

impl Method {
    pub fn new(conv: &Conv, wanted: Wanted, division: Division) -> Self {
        let direct = || Self::Direct {
            sweep: wanted.map.then(|| Sweep::new(conv, wanted.is_backward, division)),
            gradient: wanted.weight_gradient.then(|| GradientSweep::new(conv, division)),
        };
        Winograd::new(conv, wanted, division).map_or_else(direct, Self::Winograd)
    }

    /// Whether each task sums its own pixels into a whole weight gradient of its own.
    pub fn has_partials(&self) -> bool {
        match self {
            Self::Direct { gradient, .. } => gradient.as_ref().is_some_and(GradientSweep::has_partials),
            Self::Winograd(_) => true,
        }
    }

    /// In floats, for each task.
    pub fn scratch_len(&self) -> usize {
        if let Self::Winograd(winograd) = self { winograd.scratch_len() } else { 0 }
    }

    /// In floats, for all tasks together.
    pub fn shared_len(&self) -> usize {
        if let Self::Winograd(winograd) = self { winograd.filters_len() } else { 0 }
    }

    /// Fills the shared memory, if the tasks need that done before they run.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn share_filters<S: Isa>(&self, simd: S, threads: &ThreadPool, weights: Floats, shared: Floats) {
        if let Self::Winograd(winograd) = self
            && winograd.shares_filters()
        {
            threads.run(&|task| unsafe { winograd.share_filters(simd, task, weights, shared) });
        }
    }

    /// # Safety
    /// The operands must be those that this method was made for, and the memory as long as it asks.
    pub unsafe fn run<S: Isa>(&self, task: usize, operands: Operands<'_, S>, scratch: Floats, shared: Floats) {
        match self {
            Self::Winograd(winograd) => unsafe { winograd.run(task, operands, scratch, shared) },
            Self::Direct { sweep, gradient } => {
                // The two gradients keep pace, so that the second finds `dy` in the cache.
                let mut done = 0;
                let mut weight_gradient = |share: f32| {
                    if let (Some(sweep), Some((x, gradient))) = (gradient, operands.x_and_gradient) {
                        unsafe { sweep.run(task, [x, operands.from], gradient, &mut done, share) };
                    }
                };
                if let (Some(sweep), Some((to, add))) = (sweep, operands.to) {
                    unsafe { sweep.run(task, operands, to, add, &mut weight_gradient) };
                }
                weight_gradient(1.0);
            }
        }
    }
}
