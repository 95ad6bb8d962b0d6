//! Runs a plan's steps. Each kind of kernel is a method of [`Executor`], in a file of its own.
//!
//! Those methods are unsafe under one condition: the step comes from the plan for which the memory was reserved, with
//! the tables that were prepared for it. The plan places every map, and tasks split a step by what they write.

use std::sync::Arc;

use super::buffers::{Floats, Vectors};
use super::conv::Method;
use super::lanes::{Bits, Isa, Mask};
use super::pool::Links;
use super::thread_pool::{ThreadPool, share};
use crate::engine::kernels::Pass;
use crate::engine::plan::{Map, Pairs, Plan, Step, Target};

/// What a step's kernel follows, worked out once.
pub enum Tables {
    None,
    Conv(Arc<Method>),
    Pool(Links),
    Copy { pixels: Pairs, channels: Pairs },
}

/// Everything that a step's kernel can reach.
pub struct Executor<'a, S: Isa> {
    pub simd: S,
    pub threads: &'a ThreadPool,
    pub plan: &'a Plan,
    pub pass: Pass<'a>,
    pub arena: Vectors<S>,
    /// Each task's own.
    pub scratch: Vec<Floats>,
    pub shared: Floats,
    pub parameters: Floats,
    pub gradients: Floats,
    pub running: Floats,
    pub saved: Floats,
    pub probes: Floats,
}

impl<S: Isa> Executor<'_, S> {
    pub fn at(&self, map: Map) -> Vectors<S> {
        self.arena.part(self.plan.offset(map), self.plan.blocks() * map.block_len())
    }

    #[inline(always)]
    pub fn scratch(&self, task: usize) -> Vectors<S> {
        Vectors::new(self.simd, self.scratch[task])
    }

    /// The lanes of a row that hold samples.
    #[inline(always)]
    pub fn live(&self, map: Map, row: usize) -> Mask<S> {
        let whole_blocks = self.plan.batch / S::F32_LANES;
        let live = if row < whole_blocks * map.pixels() { S::F32_LANES } else { self.plan.batch % S::F32_LANES };
        Bits::counting(self.simd).below(live as u32)
    }

    /// Calls `body` with a task's number and each index below `count`, across the threads.
    #[inline(always)]
    pub fn each(&self, count: usize, body: impl Fn(usize, usize) + Sync + Copy) {
        self.threads.run(&|task| {
            self.simd.vectorize(
                #[inline(always)]
                move || {
                    // A copy on this stack cannot alias the arena, so what it captured stays in registers.
                    let body = body;
                    for index in share(count, task, self.threads.size()) {
                        body(task, index);
                    }
                },
            );
        });
    }

    #[inline(always)]
    pub fn each_row(&self, map: Map, body: impl Fn(usize) + Sync + Copy) {
        self.each(
            self.plan.rows(map),
            #[inline(always)]
            move |_, row| body(row),
        );
    }

    /// # Safety
    /// See the top of this file.
    pub unsafe fn step(&self, step: &Step, tables: &Tables) {
        unsafe {
            match (step, tables) {
                (Step::Conv(conv), Tables::Conv(method)) => {
                    self.convolve(method, conv, None, Some(Target::over(conv.y)))
                }
                (Step::ConvBackward { conv, dy, dx }, Tables::Conv(method)) => {
                    self.convolve(method, conv, Some(*dy), *dx)
                }
                (Step::Pool(pool), Tables::Pool(links)) => self.pool(links, pool),
                (Step::PoolBackward { pool, dy, dx }, Tables::Pool(links)) => self.pool_backward(links, pool, *dy, *dx),
                (&Step::Copy { from, to, .. }, Tables::Copy { pixels, channels }) => {
                    self.copy(pixels, channels, from, to)
                }
                (Step::Conv(_) | Step::ConvBackward { .. }, _)
                | (Step::Pool(_) | Step::PoolBackward { .. } | Step::Copy { .. }, _) => {
                    unreachable!("each step has the tables of its own kind")
                }
                (Step::Pointwise(step), _) => self.pointwise(step),
                (&Step::PointwiseBackward { x, affine, slope, dy, dx }, _) => {
                    self.pointwise_backward(x, affine, slope, dy, dx)
                }
                (&Step::Clear(map), _) => self.clear(map),
                (&Step::Scale { x, gate, y }, _) => self.scale(x, gate, y),
                (&Step::GateBackward { x, dy, dgate }, _) => self.gate_backward(x, dy, dgate),
                (Step::Dropout(dropout), _) => self.dropout(dropout),
                (&Step::Lrn { lrn, x, y }, _) => self.lrn(lrn, x, y),
                (&Step::LrnBackward { lrn, x, dy, dx }, _) => self.lrn_backward(lrn, x, dy, dx),
                (Step::Sets(step), _) => self.sets(step),
                (Step::SetsBackward { step, dy, dx }, _) => self.sets_backward(step, *dy, *dx),
                (Step::Derive(derived), _) => self.derive(derived, false),
                (Step::DeriveBackward(derived), _) => self.derive(derived, true),
                (&Step::Probe { x, slot }, _) if self.pass.probe => self.probe(x, slot),
                (Step::Probe { .. }, _) => {}
            }
        }
    }
}
