//! The plan's kernels for the CPU.
//!
//! The kernels index the arena without bounds checks, which would cost more than the arithmetic. Their one safety
//! condition is that the step comes from the plan whose arena and scratch memory they are given: the plan places every
//! map, and tasks split a step by the rows or channels that they write.

mod activation;
mod conv;
mod denormals;
mod direct;
mod elementwise;
mod lanes;
mod pace;
mod pointwise;
mod pool;
mod team;
mod tiles;
mod transfer;
mod winograd;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use denormals::FlushDenormals;
pub use lanes::Isa;
use memmap2::MmapMut;

use self::direct::Division;
use self::lanes::{Bits, Floats, Mask, Vectors};
use self::team::{Team, share};
use super::kernels::{Buffer, Images, Kernels, Pass, Pick, Store};
use super::plan::{Layout, Map, Pairs, Plan, Step, Target};
use crate::text;

/// Repeats `$body` with `$name` a constant, for loops that must not stay loops.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),*] $body:block) => {$({
        const $name: usize = $value;
        $body
    })*};
}
use unrolled;

pub struct Cpu<S: Isa> {
    simd: S,
    device: dfdx::tensor::Cpu,
    team: Team,
    arena: Pages,
    /// One for each task, and last the one that they share.
    scratch: Vec<Pages>,
}

pub struct Program {
    plan: Plan,
    forward: Vec<Prepared>,
    backward: Vec<Prepared>,
    saved: Vec<f32>,
    probes: Vec<f32>,
}

/// The tables that a step's kernel follows.
enum Prepared {
    Nothing,
    Conv(Arc<conv::Method>),
    Pool(pool::Links),
    Copy((Pairs, Pairs)),
}

/// Floats aligned for any vector, in huge pages where the system has them.
#[derive(Default)]
struct Pages(Option<MmapMut>);

impl Pages {
    fn reserve(&mut self, floats: usize) -> Result<()> {
        if self.0.as_ref().is_none_or(|pages| pages.len() < floats * 4) {
            self.0 = None;
            let bytes = (floats * 4).next_multiple_of(2 << 20).max(2 << 20);
            let pages =
                MmapMut::map_anon(bytes).with_context(|| format!("cannot allocate {}", text::bytes(bytes as u64)))?;
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            self.0 = Some(pages);
        }
        Ok(())
    }

    fn floats(&mut self) -> Floats {
        Floats(self.0.as_mut().map_or(std::ptr::null_mut(), |pages| pages.as_mut_ptr().cast()))
    }
}

/// Everything that a step's kernel can reach.
struct Run<'a, S: Isa> {
    simd: S,
    team: &'a Team,
    plan: &'a Plan,
    pass: Pass,
    arena: Vectors<S>,
    scratch: Vec<Floats>,
    shared: Floats,
    parameters: Floats,
    gradients: Floats,
    running: Floats,
    saved: Floats,
    probes: Floats,
}

impl<S: Isa> Run<'_, S> {
    fn at(&self, map: Map) -> Vectors<S> {
        self.arena.at(self.plan.offset(map))
    }

    #[inline(always)]
    fn scratch(&self, task: usize) -> Vectors<S> {
        Vectors::new(self.simd, self.scratch[task])
    }

    /// The lanes of a row that hold samples.
    #[inline(always)]
    fn live(&self, map: Map, row: usize) -> Mask<S> {
        let whole_blocks = self.plan.batch / S::F32_LANES;
        let live = if row < whole_blocks * map.pixels() { S::F32_LANES } else { self.plan.batch % S::F32_LANES };
        Bits::counting(self.simd).below(live as u32)
    }

    /// Calls `body` with a task's number and each index below `count`, across the team.
    #[inline(always)]
    fn each(&self, count: usize, body: impl Fn(usize, usize) + Sync + Copy) {
        self.team.run(&|task| {
            self.simd.vectorize(
                #[inline(always)]
                move || {
                    // A copy on this stack cannot alias the arena, so what it captured stays in registers.
                    let body = body;
                    for index in share(count, task, self.team.size()) {
                        body(task, index);
                    }
                },
            );
        });
    }

    #[inline(always)]
    fn each_row(&self, map: Map, body: impl Fn(usize) + Sync + Copy) {
        self.each(
            self.plan.rows(map),
            #[inline(always)]
            move |_, row| body(row),
        );
    }

    unsafe fn step(&self, step: &Step, prepared: &Prepared) {
        unsafe {
            match (step, prepared) {
                (Step::Conv(conv), Prepared::Conv(method)) => {
                    self.convolve(method, conv, None, Some(Target::over(conv.y)))
                }
                (Step::ConvBackward { conv, dy, dx }, Prepared::Conv(method)) => {
                    self.convolve(method, conv, Some(*dy), *dx)
                }
                (Step::Pointwise(step), _) => self.pointwise(step),
                (&Step::PointwiseBackward { x, affine, slope, dy, dx }, _) => {
                    self.pointwise_backward(x, affine, slope, dy, dx)
                }
                (Step::Pool(pool), Prepared::Pool(links)) => self.pool(links, pool),
                (Step::PoolBackward { pool, dy, dx }, Prepared::Pool(links)) => {
                    self.pool_backward(links, pool, *dy, *dx)
                }
                (&Step::Copy { from, to, .. }, Prepared::Copy(pairs)) => self.copy(pairs, from, to),
                (&Step::Clear(map), _) => self.clear(map),
                (&Step::Scale { x, gate, y }, _) => self.scale(x, gate, y),
                (&Step::GateBackward { x, dy, dgate }, _) => self.gate_backward(x, dy, dgate),
                (Step::Dropout(dropout), _) => self.dropout(dropout),
                (&Step::Lrn { lrn, x, y }, _) => self.lrn(lrn, x, y),
                (&Step::LrnBackward { lrn, x, dy, dx }, _) => self.lrn_backward(lrn, x, dy, dx),
                (&Step::Probe { x, slot }, _) if self.pass.probe => {
                    let out = self.probes.at(slot).slice(2 * x.channels);
                    self.moments(x, |channel, mean, variance| {
                        (out[channel], out[x.channels + channel]) = (mean as f32, variance as f32)
                    });
                }
                (Step::Probe { .. }, _) => {}
                _ => unreachable!("each step is prepared by its own kind"),
            }
        }
    }
}

impl<S: Isa> Cpu<S> {
    pub fn new(simd: S, threads: usize) -> Result<Self> {
        let team = Team::new(threads).context("cannot start the training threads")?;
        let scratch = (0..=team.size()).map(|_| Pages::default()).collect();
        Ok(Self { simd, device: dfdx::tensor::Cpu::default(), team, arena: Pages::default(), scratch })
    }

    /// A run that reaches only the arena and the scratch memory.
    fn begin<'a>(&'a mut self, plan: &'a Plan) -> Run<'a, S> {
        let (mut scratch, none): (Vec<Floats>, _) =
            (self.scratch.iter_mut().map(Pages::floats).collect(), Floats(std::ptr::null_mut()));
        let (simd, shared) = (self.simd, scratch.pop().unwrap_or(none));
        let (arena, pass) = (Vectors::new(simd, self.arena.floats()), Pass::default());
        Run {
            simd,
            team: &self.team,
            plan,
            pass,
            arena,
            scratch,
            shared,
            parameters: none,
            gradients: none,
            running: none,
            saved: none,
            probes: none,
        }
    }

    fn walk(&mut self, program: &mut Program, store: &mut Store<Self>, pass: Pass, is_backward: bool) {
        let [parameters, gradients, running, saved, probes] = [
            &mut *store.parameters,
            &mut *store.gradients,
            &mut *store.running,
            &mut program.saved,
            &mut program.probes,
        ]
        .map(|values| Floats(values.as_mut_ptr()));
        let plan = &program.plan;
        let run = Run { pass, parameters, gradients, running, saved, probes, ..self.begin(plan) };
        let (steps, prepared) =
            if is_backward { (&plan.backward, &program.backward) } else { (&plan.forward, &program.forward) };
        for (step, prepared) in steps.iter().zip(prepared) {
            // SAFETY: `prepare` sized the memory for this plan, and the store was laid out for the same graph.
            unsafe { run.step(step, prepared) };
        }
    }
}

impl<S: Isa> Kernels for Cpu<S> {
    type Device = dfdx::tensor::Cpu;
    type Program = Program;

    fn device(&self) -> &Self::Device {
        &self.device
    }

    fn describe(&self) -> String {
        format!("cpu, {}, {}", S::NAME, text::counted(self.team.size(), "thread"))
    }

    fn layout(&self) -> Layout {
        Layout { lanes: S::F32_LANES, staggered: true }
    }

    fn free_memory(&self) -> u64 {
        crate::memory::available_memory()
    }

    fn prepare(&mut self, plan: Plan) -> Result<Program> {
        let (lanes, maps) = (S::F32_LANES, || plan.forward.iter().chain(&plan.backward).flat_map(Step::maps));
        let fits = maps().all(|map| map.block_len().saturating_mul(plan.blocks()) <= u32::MAX as usize);
        ensure!(fits, "a layer's output is too large for the engine at this batch size");
        let widest = maps().map(|map| map.channels).max().unwrap_or(0);
        let (mut own, mut shared) = (widest * (2 * lanes + 4), 3 * widest);

        let division = Division { blocks: plan.blocks(), tasks: self.team.size(), vector_bytes: 4 * lanes };
        // Layers of one shape share their tables, which then stay in the cache.
        let mut methods = HashMap::new();
        let mut prepare = |step: &Step| match step {
            Step::Conv(conv) | Step::ConvBackward { conv, .. } => {
                let needs_dx = if let Step::ConvBackward { dx, .. } = step { Some(dx.is_some()) } else { None };
                let method = methods.entry((conv.shape, conv.x.size, needs_dx)).or_insert_with(|| {
                    Arc::new(needs_dx.map_or_else(
                        || conv::Method::forward(conv, division),
                        |dx| conv::Method::backward(conv, dx, division),
                    ))
                });
                let [tiles, partial, filters] = method.scratch(conv, lanes);
                (own, shared) = (own.max((tiles + partial) * lanes), shared.max(filters));
                Prepared::Conv(method.clone())
            }
            Step::Pool(pool) => Prepared::Pool(pool::Links::new(pool, false)),
            Step::PoolBackward { pool, .. } => Prepared::Pool(pool::Links::new(pool, true)),
            Step::Copy { from, to, route, reversed } => Prepared::Copy(route.pairs(*from, to.map, *reversed)),
            _ => Prepared::Nothing,
        };
        let [forward, backward] = [&plan.forward, &plan.backward].map(|steps| steps.iter().map(&mut prepare).collect());
        self.arena.reserve(plan.arena_len * lanes)?;
        for (task, scratch) in self.scratch.iter_mut().enumerate() {
            scratch.reserve(if task < division.tasks { own } else { shared })?;
        }
        Ok(Program { forward, backward, saved: vec![0.0; plan.saved_len], probes: vec![0.0; plan.probes_len], plan })
    }

    fn plan(program: &Program) -> &Plan {
        &program.plan
    }

    fn feed(&mut self, program: &Program, images: &Images, picks: &[Pick]) -> Result<()> {
        self.begin(&program.plan).feed(images, picks);
        Ok(())
    }

    fn forward(&mut self, program: &mut Program, store: &mut Store<Self>, pass: Pass) -> Result<()> {
        self.walk(program, store, pass, false);
        Ok(())
    }

    fn backward(&mut self, program: &mut Program, store: &mut Store<Self>, pass: Pass) -> Result<()> {
        let start = std::time::Instant::now();
        self.walk(program, store, pass, true);
        self.team.pace.record(start.elapsed());
        Ok(())
    }

    fn gather(&mut self, program: &Program, map: Map, rows: &mut [f32]) -> Result<()> {
        self.begin(&program.plan)
            .each_element(map, |element, index| rows.get_mut(index).into_iter().for_each(|row| *row = *element));
        Ok(())
    }

    fn scatter(&mut self, program: &Program, rows: &[f32], map: Map) -> Result<()> {
        self.begin(&program.plan)
            .each_element(map, |element, index| *element = rows.get(index).copied().unwrap_or(0.0));
        Ok(())
    }

    fn probes(&mut self, program: &Program) -> Result<Vec<f32>> {
        Ok(program.probes.clone())
    }

    fn accelerated<T>(&self, work: impl FnOnce() -> T) -> T {
        self.simd.vectorize(work)
    }

    fn upload(&mut self, values: &[f32], buffer: &mut Buffer<Self>) -> Result<()> {
        buffer.copy_from_slice(values);
        Ok(())
    }

    fn download(&mut self, buffer: &Buffer<Self>) -> Result<Vec<f32>> {
        Ok(buffer.to_vec())
    }

    fn squares(&mut self, buffer: &Buffer<Self>, ranges: &[Range<usize>]) -> Result<Vec<f64>> {
        // In double precision, since the squares of exploding and vanishing gradients leave the range of single.
        let squares = |range: &Range<usize>| {
            self.simd.vectorize(
                #[inline(always)]
                || {
                    let mut sums = [0.0; 32];
                    for chunk in buffer[range.clone()].chunks(32) {
                        sums.iter_mut().zip(chunk).for_each(|(sum, &value)| *sum += f64::from(value).powi(2));
                    }
                    sums.iter().sum()
                },
            )
        };
        Ok(ranges.iter().map(squares).collect())
    }

    fn scale(&mut self, buffer: &mut Buffer<Self>, factor: f32) -> Result<()> {
        buffer.iter_mut().for_each(|value| *value *= factor);
        Ok(())
    }
}
