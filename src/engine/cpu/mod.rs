//! The plan's kernels for the CPU.

mod activation;
mod buffers;
mod channels;
mod conv;
mod denormals;
mod derived;
mod elementwise;
mod executor;
mod lanes;
mod layout;
mod pace;
mod pixels;
mod pointwise;
mod pool;
mod program;
mod samples;
mod sets;
mod sums;
mod thread_pool;
mod tiling;
mod transfer;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use denormals::FlushDenormals;
use dfdx::prelude::{Backward, TensorFromVec, Trace};
pub use lanes::Isa;
pub use layout::{InLanes, choose as choose_layout};

use self::buffers::{Floats, Pages};
use self::conv::Division;
use self::executor::Executor;
use self::program::{Needs, Program};
use self::thread_pool::ThreadPool;
use super::kernels::{Buffer, Images, Kernels, Loss, Pass, Pick, Store};
use super::plan::{Layout, Map, Plan, Purpose};
use super::trainer::failed;
use crate::graph::Graph;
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
    /// Set to leave no choice of layout.
    in_lanes: Option<InLanes>,
    device: dfdx::tensor::Cpu,
    threads: ThreadPool,
    arena: Pages,
    /// Holds what the programs need, part after part.
    workspace: Pages,
    needs: Option<Needs>,
    parts: Vec<Floats>,
}

impl<S: Isa> Cpu<S> {
    pub fn new(simd: S, threads: usize, in_lanes: Option<InLanes>) -> Result<Self> {
        let threads = ThreadPool::new(threads).context("cannot start the training threads")?;
        let [arena, workspace] = Default::default();
        Ok(Self { simd, in_lanes, device: Default::default(), threads, arena, workspace, needs: None, parts: vec![] })
    }

    /// One that reaches only the arena and the workspace.
    fn executor<'a>(&'a mut self, plan: &'a Plan) -> Executor<'a, S> {
        let tasks = self.threads.size();
        let workspace = self.workspace.floats();
        let mut start = 0;
        self.parts.clear();
        for len in self.needs.iter().flat_map(|needs| needs.lengths(tasks)) {
            self.parts.push(workspace.part(start, len));
            start += len;
        }
        let (common, own) = self.parts.split_at(2);
        let (scratch, sums) = own.split_at(tasks);
        Executor {
            simd: self.simd,
            threads: &self.threads,
            plan,
            pass: Pass::default(),
            arena: self.arena.floats(),
            scratch,
            sums,
            shared: common[0],
            coefficients: common[1],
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
        let which = usize::from(is_backward);
        // SAFETY: `prepare` sized the memory for this plan, and the store was laid out for the same graph.
        unsafe { executor.walk(steps, &program.tables[which], &mut program.times[which]) };
    }
}

impl<S: Isa> Kernels for Cpu<S> {
    type Device = dfdx::tensor::Cpu;
    type Program = Program;

    fn device(&self) -> &Self::Device {
        &self.device
    }

    fn zeros(&self, len: usize) -> Result<Buffer<Self>> {
        // dfdx would write each zero, which takes a fault for every small page.
        let mut buffer = super::trainer::zeros(&self.device, 0)?;
        *buffer = buffers::untouched_zeros(len.max(1))?;
        Ok(buffer)
    }

    fn describe(&self) -> String {
        format!("cpu, {}, {}", S::NAME, text::counted(self.threads.size(), "thread"))
    }

    fn layout(&self, graph: &Graph, batch: usize, purpose: Purpose<'_>) -> (Layout, usize) {
        layout::choose(graph, batch, purpose, S::F32_LANES, self.threads.size(), self.in_lanes)
    }

    fn free_memory(&self) -> u64 {
        crate::memory::available_memory()
    }

    fn prepare(&mut self, plan: Plan) -> Result<Program> {
        let tasks = self.threads.size();
        let division = Division { blocks: plan.blocks(), tasks, lanes: S::F32_LANES, registers: S::REGISTER_COUNT };
        let program = Program::new(plan, division)?;
        self.arena.reserve(program.plan.arena_len * program.plan.layout.lanes)?;
        let needs = self.needs.insert(self.needs.map_or(program.needs, |others| others.with(program.needs)));
        self.workspace.reserve(needs.lengths(tasks).sum())?;
        Ok(program)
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

    fn step_times(program: &Program) -> Option<&[Vec<Duration>; 2]> {
        Some(&program.times)
    }

    fn accelerated<T>(&self, work: impl FnOnce() -> T) -> T {
        self.simd.enabled(work)
    }

    fn upload(&mut self, buffer: &mut Buffer<Self>, write: &mut dyn FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
        write(buffer)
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
            self.simd.enabled(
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
