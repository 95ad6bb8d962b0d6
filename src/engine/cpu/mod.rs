//! The plan's kernels for the CPU.

mod activation;
mod buffers;
mod conv;
mod denormals;
mod derived;
mod direct;
mod elementwise;
mod executor;
mod lanes;
mod pace;
mod pointwise;
mod pool;
mod sets;
mod thread_pool;
mod tiles;
mod transfer;
mod winograd;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use denormals::FlushDenormals;
use dfdx::prelude::{Backward, TensorFromVec, Trace};
pub use lanes::Isa;

use self::buffers::{Floats, Pages, Vectors};
use self::conv::Method;
use self::direct::Division;
use self::executor::{Executor, Tables};
use self::pool::Links;
use self::thread_pool::ThreadPool;
use super::kernels::{Buffer, Images, Kernels, Loss, Pass, Pick, Store};
use super::plan::{Conv, Layout, Map, Plan, Step};
use super::trainer::failed;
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
    threads: ThreadPool,
    arena: Pages,
    /// One for each task.
    scratch: Vec<Pages>,
    shared: Pages,
}

pub struct Program {
    plan: Plan,
    forward: Vec<Tables>,
    backward: Vec<Tables>,
    saved: Vec<f32>,
    probes: Vec<f32>,
}

impl<S: Isa> Cpu<S> {
    pub fn new(simd: S, threads: usize) -> Result<Self> {
        let threads = ThreadPool::new(threads).context("cannot start the training threads")?;
        let scratch = (0..threads.size()).map(|_| Pages::default()).collect();
        Ok(Self {
            simd,
            device: Default::default(),
            threads,
            arena: Pages::default(),
            scratch,
            shared: Pages::default(),
        })
    }

    /// One that reaches only the arena and the scratch memory.
    fn executor<'a>(&'a mut self, plan: &'a Plan) -> Executor<'a, S> {
        Executor {
            simd: self.simd,
            threads: &self.threads,
            plan,
            pass: Pass::default(),
            arena: Vectors::new(self.simd, self.arena.floats()),
            scratch: self.scratch.iter_mut().map(Pages::floats).collect(),
            shared: self.shared.floats(),
            parameters: Floats::none(),
            gradients: Floats::none(),
            running: Floats::none(),
            saved: Floats::none(),
            probes: Floats::none(),
        }
    }

    /// dfdx's cross-entropy. Its gradient goes where the backward pass starts.
    fn loss(&mut self, program: &Program, labels: &[u32]) -> Result<Loss> {
        ensure!(program.plan.is_training, "the plan has no loss");
        let output = program.plan.outputs[0];
        let classes = output.channels * output.pixels();
        let mut rows = vec![0.0; labels.len() * classes];
        self.gather(program, output, &mut rows)?;
        let smoothing = program.plan.smoothing;
        let mut targets = vec![smoothing / classes as f32; rows.len()];
        for (row, &label) in targets.chunks_exact_mut(classes).zip(labels) {
            row[label as usize] += 1.0 - smoothing;
        }

        let tensor = |values| self.device.try_tensor_from_vec(values, (labels.len(), classes)).map_err(failed);
        let logits = tensor(rows.clone())?;
        let loss = dfdx::losses::cross_entropy_with_logits_loss(logits.leaky_trace(), tensor(targets)?);
        let mean = loss.as_vec()[0];
        let mut gradients = loss.try_backward().map_err(failed)?;
        self.set_output_gradient(program, gradients.get_or_alloc_mut(&logits).map_err(failed)?)?;
        Ok(Loss { mean, logits: rows })
    }

    fn set_output_gradient(&mut self, program: &Program, gradient: &[f32]) -> Result<()> {
        let output_gradient = program.plan.output_gradient.context("the plan has no backward pass")?;
        // Lanes past the end of the batch get zeros.
        let write = |element: &mut f32, index: usize| *element = gradient.get(index).copied().unwrap_or(0.0);
        self.executor(&program.plan).each_element(output_gradient, write);
        Ok(())
    }

    fn walk(&mut self, program: &mut Program, store: &mut Store<Self>, pass: Pass<'_>, is_backward: bool) {
        let plan = &program.plan;
        let executor = Executor {
            pass,
            parameters: Floats::new(&mut store.parameters),
            gradients: Floats::new(&mut store.gradients),
            running: Floats::new(&mut store.running),
            saved: Floats::new(&mut program.saved),
            probes: Floats::new(&mut program.probes),
            ..self.executor(plan)
        };
        let steps = if is_backward { &plan.backward } else { &plan.forward };
        let tables = if is_backward { &program.backward } else { &program.forward };
        for (step, tables) in steps.iter().zip(tables) {
            // SAFETY: `prepare` sized the memory for this plan, and the store was laid out for the same graph.
            unsafe { executor.step(step, tables) };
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
        format!("cpu, {}, {}", S::NAME, text::counted(self.threads.size(), "thread"))
    }

    fn layout(&self, _: usize) -> Layout {
        Layout { lanes: S::F32_LANES, staggered: true }
    }

    fn free_memory(&self) -> u64 {
        crate::memory::available_memory()
    }

    fn prepare(&mut self, plan: Plan) -> Result<Program> {
        let lanes = S::F32_LANES;
        let maps = || plan.forward.iter().chain(&plan.backward).flat_map(Step::maps);
        let fits = maps().all(|map| map.block_len().saturating_mul(plan.blocks()) <= u32::MAX as usize);
        ensure!(fits, "a layer's output is too large for the engine at this batch size");
        // What a batch norm needs: two vectors and two doubles for each channel, and three floats that all share.
        let widest = maps().map(|map| map.channels).max().unwrap_or(0);
        let mut own_len = widest * (2 * lanes + 4);
        let mut shared_len = 3 * widest;

        let division = Division { blocks: plan.blocks(), tasks: self.threads.size(), vector_bytes: 4 * lanes };
        // Layers of one shape share their tables, which then stay in the cache.
        let mut methods = HashMap::new();
        let mut convolution = |conv: &Conv, is_backward: bool, needs_dx: bool| {
            let method = methods.entry((conv.shape, conv.x.size, is_backward, needs_dx)).or_insert_with(|| {
                Arc::new(match is_backward {
                    true => Method::backward(conv, needs_dx, division),
                    false => Method::forward(conv, division),
                })
            });
            let scratch = method.scratch(conv, lanes);
            own_len = own_len.max((scratch.tiles + scratch.partial) * lanes);
            shared_len = shared_len.max(scratch.shared);
            Tables::Conv(method.clone())
        };
        let mut tables = |step: &Step| match step {
            Step::Conv(conv) => convolution(conv, false, false),
            Step::ConvBackward { conv, dx, .. } => convolution(conv, true, dx.is_some()),
            Step::Pool(pool) => Tables::Pool(Links::new(pool, false)),
            Step::PoolBackward { pool, .. } => Tables::Pool(Links::new(pool, true)),
            Step::Copy { from, to, route, reversed } => {
                let (pixels, channels) = route.pairs(*from, to.map, *reversed);
                Tables::Copy { pixels, channels }
            }
            Step::Pointwise(_)
            | Step::PointwiseBackward { .. }
            | Step::Clear(_)
            | Step::Scale { .. }
            | Step::GateBackward { .. }
            | Step::Dropout(_)
            | Step::Lrn { .. }
            | Step::LrnBackward { .. }
            | Step::Sets(_)
            | Step::SetsBackward { .. }
            | Step::Derive(_)
            | Step::DeriveBackward(_)
            | Step::Probe { .. } => Tables::None,
        };
        let forward = plan.forward.iter().map(&mut tables).collect();
        let backward = plan.backward.iter().map(&mut tables).collect();
        self.arena.reserve(plan.arena_len * lanes)?;
        self.shared.reserve(shared_len)?;
        for scratch in &mut self.scratch {
            scratch.reserve(own_len)?;
        }
        Ok(Program { forward, backward, saved: vec![0.0; plan.saved_len], probes: vec![0.0; plan.probes_len], plan })
    }

    fn plan(program: &Program) -> &Plan {
        &program.plan
    }

    fn feed(&mut self, program: &Program, images: &Images, picks: &[Pick], _: Pass<'_>) -> Result<()> {
        self.executor(&program.plan).feed(images, picks);
        Ok(())
    }

    fn forward(&mut self, program: &mut Program, store: &mut Store<Self>, pass: Pass<'_>) -> Result<()> {
        self.walk(program, store, pass, false);
        Ok(())
    }

    fn backward(&mut self, program: &mut Program, store: &mut Store<Self>, pass: Pass<'_>) -> Result<Loss> {
        let loss = self.loss(program, pass.labels)?;
        let start = std::time::Instant::now();
        self.walk(program, store, pass, true);
        self.threads.pace.record(start.elapsed());
        Ok(loss)
    }

    fn trace(&mut self, program: &mut Program, store: &mut Store<Self>, gradient: &[f32]) -> Result<()> {
        self.set_output_gradient(program, gradient)?;
        self.walk(program, store, Pass::default(), true);
        Ok(())
    }

    fn gather(&mut self, program: &Program, map: Map, rows: &mut [f32]) -> Result<()> {
        self.executor(&program.plan).each_element(map, |element, index| {
            if let Some(value) = rows.get_mut(index) {
                *value = *element;
            }
        });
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

    fn copy_start(&mut self, from: &Buffer<Self>, to: &mut Buffer<Self>) -> Result<()> {
        let len = from.len().min(to.len());
        to[..len].copy_from_slice(&from[..len]);
        Ok(())
    }

    fn exchange(&mut self, buffer: &mut Buffer<Self>, places: &[usize], values: &mut [f32]) -> Result<()> {
        for (&place, value) in places.iter().zip(values) {
            std::mem::swap(&mut buffer[place], value);
        }
        Ok(())
    }

    fn squares(&mut self, buffer: &Buffer<Self>, ranges: &[Range<usize>]) -> Result<Vec<f64>> {
        // In double precision, since the squares of exploding and vanishing gradients leave the range of single.
        let squares = |range: &Range<usize>| {
            self.simd.vectorize(
                #[inline(always)]
                || {
                    let mut sums = [0.0; 32];
                    for chunk in buffer[range.clone()].chunks(32) {
                        for (sum, &value) in sums.iter_mut().zip(chunk) {
                            *sum += f64::from(value).powi(2);
                        }
                    }
                    sums.iter().sum()
                },
            )
        };
        Ok(ranges.iter().map(squares).collect())
    }

    fn scale(&mut self, buffer: &mut Buffer<Self>, factor: f32) -> Result<()> {
        for value in buffer.iter_mut() {
            *value *= factor;
        }
        Ok(())
    }
}
