//! Runs a plan's steps. Each kind of kernel is a method of [`Executor`], in a file of its own.
//!
//! Those methods are unsafe under one condition: the step comes from the plan for which the memory was reserved, with
//! the tables that were prepared for it. The plan places every map, and tasks split a step by what they write.
//!
//! A kernel that treats each channel on its own serves both layouts, by counting a map in vectors. One that mixes
//! channels takes a plan with its channels in the lanes one value at a time.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffers::{Floats, Vectors};
use super::conv::{Finish, Method};
use super::elementwise::Stretches;
use super::lanes::{Bits, Isa, Mask};
use super::pool::Links;
use super::thread_pool::{ThreadPool, share};
use crate::engine::kernels::Pass;
use crate::engine::plan::{Map, Plan, Pool, Step, Target};

/// What a step's kernel follows, worked out once.
pub enum Tables {
    None,
    /// With whether the next step works on its result as that is written.
    Conv {
        method: Arc<Method>,
        is_fused: bool,
    },
    Pool(Links),
    Copy(Stretches),
}

/// The convolution that writes a step's map, if that is still to run.
pub type Producer<'a> = Option<&'a dyn Fn(Finish<'_>)>;

/// Everything that a step's kernel can reach.
pub struct Executor<'a, S: Isa> {
    pub simd: S,
    pub threads: &'a ThreadPool,
    pub plan: &'a Plan,
    pub pass: Pass<'a>,
    pub arena: Floats,
    /// Each task's own: for convolutions and the like, and for sums over channels.
    pub scratch: &'a [Floats],
    pub sums: &'a [Floats],
    pub shared: Floats,
    pub coefficients: Floats,
    pub parameters: Floats,
    pub gradients: Floats,
    pub running: Floats,
    pub saved: Floats,
    pub probes: Floats,
}

impl<'a, S: Isa> Executor<'a, S> {
    pub fn floats(&self, map: Map) -> Floats {
        let lanes = self.plan.layout.lanes;
        self.arena.part(self.plan.offset(map) * lanes, self.plan.blocks() * map.block_len() * lanes)
    }

    /// For a map that is counted in this instruction set's vectors.
    pub fn at(&self, map: Map) -> Vectors<S> {
        let start = self.plan.offset(map) * self.plan.layout.lanes;
        Vectors::new(self.simd, self.arena.part(start, self.plan.blocks() * map.block_len() * S::F32_LANES))
    }

    pub fn in_vectors(&self, map: Map) -> Map {
        map.in_vectors(self.plan.layout.grain)
    }

    fn target_in_vectors(&self, target: Target) -> Target {
        Target { map: self.in_vectors(target.map), ..target }
    }

    fn pool_in_vectors(&self, pool: &Pool) -> Pool {
        pool.with_maps(|map| self.in_vectors(map))
    }

    fn one_value_at_a_time(&self) -> Executor<'a, pulp::Scalar> {
        let Self { threads, plan, pass, arena, scratch, sums, shared, coefficients, .. } = *self;
        let Self { parameters, gradients, running, saved, probes, .. } = *self;
        let simd = pulp::Scalar;
        Executor {
            simd,
            threads,
            plan,
            pass,
            arena,
            scratch,
            sums,
            shared,
            coefficients,
            parameters,
            gradients,
            running,
            saved,
            probes,
        }
    }

    #[inline(always)]
    pub fn scratch(&self, task: usize) -> Vectors<S> {
        Vectors::new(self.simd, self.scratch[task])
    }

    /// The lanes of a row that are in use. With the channels in the lanes all are, since nothing reads the spare ones.
    #[inline(always)]
    pub fn live(&self, map: Map, row: usize) -> Mask<S> {
        let spare = self.plan.spare_lanes;
        let is_in_last_block = spare > 0 && row >= self.plan.batch / S::F32_LANES * map.pixels();
        Bits::counting(self.simd).below((S::F32_LANES - if is_in_last_block { spare } else { 0 }) as u32)
    }

    /// Calls `body` with a task's number and each index below `count`, across the threads.
    #[inline(always)]
    pub fn each(&self, count: usize, body: impl Fn(usize, usize) + Sync + Copy) {
        self.threads.run(&|task| {
            self.simd.enabled(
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

    /// Hands all of a map that is counted in vectors to `finish`: as `producer` writes it, or else as it is.
    pub fn after(&self, producer: Producer<'_>, map: Map, finish: Finish<'_>) {
        let rows = |task| -> Range<usize> { share(self.plan.rows(map), task, self.threads.size()) };
        match producer {
            Some(producer) => producer(finish),
            None => self.threads.run(&|task| finish(task, rows(task), 0..map.channels)),
        }
    }

    /// Runs a pass, and adds each step's time to `times` if the pass is timed.
    ///
    /// # Safety
    /// See the top of this file.
    pub unsafe fn walk(&self, steps: &[Step], tables: &[Tables], times: &mut [Duration]) {
        let now = || self.pass.is_timed.then(Instant::now);
        let since = |start: Option<Instant>| start.map_or(Duration::ZERO, |start| start.elapsed());
        let mut index = 0;
        while index < steps.len() {
            if matches!(steps[index], Step::Probe { .. }) && !self.pass.probe {
                index += 1;
                continue;
            }
            let start = now();
            let mut fused_time = Duration::ZERO;
            if let Tables::Conv { method, is_fused: true } = &tables[index] {
                let took = Cell::new(Duration::ZERO);
                let producer = |finish: Finish<'_>| {
                    let start = now();
                    unsafe { self.convolution(&steps[index], method, Some(finish)) };
                    took.set(since(start));
                };
                unsafe { self.step(&steps[index + 1], &tables[index + 1], Some(&producer)) };
                fused_time = took.get();
                times[index] = fused_time;
                index += 1;
            } else {
                unsafe { self.step(&steps[index], &tables[index], None) };
            }
            times[index] = since(start).saturating_sub(fused_time);
            index += 1;
        }
    }

    unsafe fn convolution(&self, step: &Step, method: &Method, finish: Option<Finish<'_>>) {
        match step {
            Step::Conv(conv) => unsafe { self.convolve(method, conv, None, Some(Target::over(conv.y)), finish) },
            Step::ConvBackward { conv, dy, dx } => unsafe { self.convolve(method, conv, Some(*dy), *dx, finish) },
            _ => unreachable!("each step has the tables of its own kind"),
        }
    }

    unsafe fn step(&self, step: &Step, tables: &Tables, producer: Producer<'_>) {
        let vectors = |map: Map| self.in_vectors(map);
        unsafe {
            match (step, tables) {
                (_, Tables::Conv { method, .. }) => self.convolution(step, method, None),
                (Step::Pool(pool), Tables::Pool(links)) => self.pool(links, &self.pool_in_vectors(pool)),
                (&Step::PoolBackward { ref pool, dy, dx }, Tables::Pool(links)) => {
                    self.pool_backward(links, &self.pool_in_vectors(pool), vectors(dy), self.target_in_vectors(dx))
                }
                (&Step::Copy { from, to, .. }, Tables::Copy(stretches)) => self.copy(stretches, from, to),
                (Step::Conv(_) | Step::ConvBackward { .. }, _)
                | (Step::Pool(_) | Step::PoolBackward { .. } | Step::Copy { .. }, _) => {
                    unreachable!("each step has the tables of its own kind")
                }
                (Step::Pointwise(step), _) => self.pointwise(producer, step),
                (&Step::PointwiseBackward { x, affine, slope, dy, dx }, _) => {
                    self.pointwise_backward(producer, x, affine, slope, dy, dx)
                }
                (&Step::Clear(map), _) => self.clear(vectors(map)),
                (&Step::Scale { x, gate, y }, _) => self.scale(vectors(x), vectors(gate), self.target_in_vectors(y)),
                (&Step::GateBackward { x, dy, dgate }, _) => {
                    self.gate_backward(vectors(x), vectors(dy), self.target_in_vectors(dgate))
                }
                (Step::Derive(derived), _) => self.derive(derived, false),
                (Step::DeriveBackward(derived), _) => self.derive(derived, true),
                (&Step::Probe { x, slot }, _) => self.probe(x, slot),
                (Step::Dropout(_) | Step::Lrn { .. } | Step::LrnBackward { .. }, _)
                | (Step::Sets(_) | Step::SetsBackward { .. }, _) => match self.plan.layout.has_channels_in_lanes() {
                    true => self.one_value_at_a_time().step_across_channels(step),
                    false => self.step_across_channels(step),
                },
            }
        }
    }

    unsafe fn step_across_channels(&self, step: &Step) {
        unsafe {
            match *step {
                Step::Dropout(dropout) => self.dropout(&dropout),
                Step::Lrn { lrn, x, y } => self.lrn(lrn, x, y),
                Step::LrnBackward { lrn, x, dy, dx } => self.lrn_backward(lrn, x, dy, dx),
                Step::Sets(step) => self.sets(&step),
                Step::SetsBackward { step, dy, dx } => self.sets_backward(&step, dy, dx),
                _ => unreachable!("the other steps treat each channel on its own"),
            }
        }
    }
}
