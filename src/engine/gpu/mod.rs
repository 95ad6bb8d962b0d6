//! The plan's kernels for NVIDIA GPUs. Each pass is lowered once into launches, recorded as a graph, and replayed.
//!
//! All but the [`Driver`] is the same for a card and for the tests' emulation of one. The kernels do not check their
//! bounds. Their one safety condition is that a launch comes from the plan for which the memory was reserved.

mod block;
mod conv;
pub mod driver;
#[cfg(all(test, unix))]
pub mod emulator;
mod feed;
pub mod launch;
mod lower;
mod method;
mod order;
mod pointwise;
mod pool;
mod sets;
mod sweep;
pub mod tiles;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use dfdx::prelude::Storage;
use itertools::{Itertools, iproduct};

use self::block::Block;
use self::driver::Driver;
use self::feed::Feeder;
use self::launch::{Bases, Launch, Pointer, QUAD, Region, THREADS, TOO_LARGE, check_count, launch};
use self::lower::{Lowering, extent};
use self::tiles::{Precision, Tile};
use super::kernels::{Buffer, Images, Kernels, Loss, Pass, Pick, Store};
use super::plan::{Layout, Map, Plan, Purpose, Step};
use crate::graph::Graph;

/// The most blocks that share one sum of squares, and the values that are worth a block.
const SQUARES_SLICES: usize = 256;
const SQUARES_PER_BLOCK: usize = 16 * THREADS;

/// The whole batch is one vector.
pub fn layout(batch: usize) -> Layout {
    Layout { lanes: batch.next_multiple_of(QUAD), grain: 1, staggered: false }
}

pub struct Gpu<D: Driver> {
    precision: Precision,
    /// Those that the wide layers may use.
    pub tiles: &'static [Tile],
    arena: Block<D>,
    scratch: Block<D>,
    side_scratch: Block<D>,
    report: Block<D>,
    feeder: Feeder<D>,
    /// What a launch outside the plan is told, and what it answers.
    question: Block<D>,
    answer: Block<D>,
    // Last, so that it outlives what was allocated on it.
    driver: D,
}

pub struct Program<D: Driver> {
    plan: Plan,
    forward: Recording<D>,
    probed: Recording<D>,
    backward: Recording<D>,
    tables: Block<D>,
    saved: Block<D>,
    probes: Block<D>,
}

struct Recording<D: Driver> {
    launches: Vec<Launch>,
    /// Made on first use, and good for as long as the regions stay where they were.
    graph: Option<(Bases, D::Graph)>,
}

impl<D: Driver> Recording<D> {
    fn new(launches: Vec<Launch>) -> Self {
        Self { launches, graph: None }
    }

    /// # Safety
    /// The regions must have been sized for the plan that the launches come from.
    unsafe fn replay(&mut self, driver: &mut D, bases: Bases) -> Result<()> {
        if self.launches.is_empty() {
            return Ok(());
        }
        let (_, graph) = match &mut self.graph {
            Some(recorded) if recorded.0 == bases => recorded,
            stale => {
                let calls = self.launches.iter().map(|launch| launch.resolve(&bases)).try_collect()?;
                stale.insert((bases, driver.record(calls)?))
            }
        };
        unsafe { driver.replay(graph) }
    }
}

impl<D: Driver> Gpu<D> {
    pub fn new(driver: D, precision: Precision) -> Self {
        let [arena, scratch, side_scratch, report, question, answer] = [Block::EMPTY; 6];
        let feeder = Feeder::EMPTY;
        let tiles = precision.tiles();
        Self { precision, tiles, arena, scratch, side_scratch, report, feeder, question, answer, driver }
    }

    fn bases(&self, program: &Program<D>, store: &Store<Self>) -> Bases {
        let mut bases = Bases::default();
        for (region, address) in [
            (Region::Arena, self.arena.address()),
            (Region::Scratch, self.scratch.address()),
            (Region::SideScratch, self.side_scratch.address()),
            (Region::Request, self.feeder.request.address()),
            (Region::Report, self.report.address()),
            (Region::Tables, program.tables.address()),
            (Region::Saved, program.saved.address()),
            (Region::Probes, program.probes.address()),
            (Region::Parameters, D::address(&store.parameters)),
            (Region::Gradients, D::address(&store.gradients)),
            (Region::Running, D::address(&store.running)),
        ] {
            bases[region as usize] = address;
        }
        bases
    }

    /// # Safety
    /// The launch must reach no region but the arena, and its other pointers must be to allocated memory.
    unsafe fn launch(&mut self, launch: &Launch) -> Result<()> {
        let mut bases = Bases::default();
        bases[Region::Arena as usize] = self.arena.address();
        unsafe { self.driver.launch(&launch.resolve(&bases)?) }
    }

    fn len(&self, buffer: &Buffer<Self>) -> usize {
        Storage::<f32>::len(self.driver.device(), buffer)
    }
}

/// Refuses a plan whose sizes would overflow the kernels' indexes.
fn check_sizes(plan: &Plan) -> Result<()> {
    for step in &plan.forward {
        for map in step.maps() {
            check_count(map.block_len().saturating_mul(lower::quads(plan)))?;
        }
        if let Step::Conv(conv) = step {
            check_count(conv.shape.weights_len())?;
            for (side, [before, after]) in conv.x.size.into_iter().zip(conv.shape.window.padding) {
                ensure!(before + side + after <= sweep::MAX_SIDE, TOO_LARGE);
            }
        }
    }
    Ok(())
}

/// Where each element of a map lies within its extent, in the order N×C×H×W.
fn places(plan: &Plan, map: Map) -> impl Iterator<Item = usize> {
    let elements = iproduct!(0..plan.batch, 0..map.channels, 0..map.pixels());
    elements.map(move |(sample, channel, pixel)| (pixel * map.pitch + channel) * plan.layout.lanes + sample)
}

/// Each sample's loss, and then its logits.
fn report_len(plan: &Plan) -> usize {
    if plan.is_training { plan.batch * (1 + plan.outputs[0].block_len()) } else { 0 }
}

impl<D: Driver> Kernels for Gpu<D> {
    type Device = D::Device;
    type Program = Program<D>;

    fn device(&self) -> &Self::Device {
        self.driver.device()
    }

    fn describe(&self) -> String {
        match self.precision {
            Precision::Fp32 => self.driver.describe(),
            Precision::Tf32 => format!("{}, TF32", self.driver.describe()),
        }
    }

    fn layout(&self, _: &Graph, batch: usize, _: Purpose<'_>) -> (Layout, usize) {
        (layout(batch), batch)
    }

    fn free_memory(&self) -> u64 {
        self.driver.free_memory()
    }

    fn prepare(&mut self, plan: Plan) -> Result<Program<D>> {
        check_sizes(&plan)?;
        let mut lowering = Lowering::new(&plan, self.driver.abilities(), self.tiles);
        let forward = Recording::new(lowering.forward(false));
        let probed = Recording::new(lowering.forward(true));
        let backward = Recording::new(lowering.backward());
        let [mut tables, mut saved, mut probes] = [Block::EMPTY; 3];
        tables.fill(&self.driver, &lowering.tables)?;
        for (block, words) in [
            (&mut self.arena, plan.arena_len * plan.layout.lanes),
            (&mut self.scratch, lowering.scratch_len),
            (&mut self.side_scratch, lowering.side_scratch_len),
            (&mut self.report, report_len(&plan)),
            (&mut saved, plan.saved_len),
            (&mut probes, plan.probes_len),
        ] {
            block.reserve(&self.driver, words)?;
        }
        Ok(Program { plan, forward, probed, backward, tables, saved, probes })
    }

    fn plan(program: &Program<D>) -> &Plan {
        &program.plan
    }

    fn feed(&mut self, program: &Program<D>, images: &Images, picks: &[Pick], pass: Pass<'_>) -> Result<()> {
        let launch = self.feeder.send(&self.driver, &program.plan, images, picks, pass)?;
        // SAFETY: the feeder checked the picks against the images that it holds.
        unsafe { self.launch(&launch) }
    }

    fn forward(&mut self, program: &mut Program<D>, store: &mut Store<Self>, pass: Pass<'_>) -> Result<()> {
        let bases = self.bases(program, store);
        let recording = if pass.probe { &mut program.probed } else { &mut program.forward };
        // SAFETY: `prepare` sized the memory for this plan, and the store was laid out for the same graph.
        unsafe { recording.replay(&mut self.driver, bases) }
    }

    /// The forward pass has already taken the loss. The card goes straight on, while the host reads that.
    fn backward(&mut self, program: &mut Program<D>, store: &mut Store<Self>, _: Pass<'_>) -> Result<Loss> {
        let bases = self.bases(program, store);
        self.driver.mark()?;
        // SAFETY: as for the forward pass.
        unsafe { program.backward.replay(&mut self.driver, bases) }?;
        let mut report = vec![0.0_f32; report_len(&program.plan)];
        // SAFETY: `prepare` reserved that much, and the backward pass leaves it alone.
        unsafe { self.driver.read_marked(self.report.address(), bytemuck::cast_slice_mut(&mut report)) }?;
        let samples = program.plan.batch;
        let total: f64 = report.drain(..samples).map(f64::from).sum();
        Ok(Loss { mean: (total / samples as f64) as f32, logits: report })
    }

    fn trace(&mut self, program: &mut Program<D>, store: &mut Store<Self>, gradient: &[f32]) -> Result<()> {
        let plan = &program.plan;
        let map = plan.output_gradient.context("the plan has no backward pass")?;
        let extent = extent(plan, map);
        let mut floats = vec![0.0; extent.len()];
        for (value, place) in gradient.iter().zip(places(plan, map)) {
            floats[place] = *value;
        }
        block::write(&self.driver, self.arena.reserve(&self.driver, extent.end)?, extent.start, &floats)?;
        let bases = self.bases(program, store);
        // SAFETY: as for the forward pass.
        unsafe { program.backward.replay(&mut self.driver, bases) }
    }

    fn gather(&mut self, program: &Program<D>, map: Map, rows: &mut [f32]) -> Result<()> {
        let plan = &program.plan;
        let extent = extent(plan, map);
        let floats: Vec<f32> = self.arena.read(&self.driver, extent.start, extent.len())?;
        for (value, place) in rows.iter_mut().zip(places(plan, map)) {
            *value = floats[place];
        }
        Ok(())
    }

    fn probes(&mut self, program: &Program<D>) -> Result<Vec<f32>> {
        program.probes.read(&self.driver, 0, program.plan.probes_len)
    }

    fn upload(&mut self, buffer: &mut Buffer<Self>, write: &mut dyn FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
        let mut values = vec![0.0; self.len(buffer)];
        write(&mut values)?;
        block::write(&self.driver, buffer, 0, &values)
    }

    fn download(&mut self, buffer: &Buffer<Self>) -> Result<Vec<f32>> {
        block::read(&self.driver, buffer, 0, self.len(buffer))
    }

    fn copy_start(&mut self, from: &Buffer<Self>, to: &mut Buffer<Self>) -> Result<()> {
        let len = self.len(from).min(self.len(to));
        let [from, to] = [from, to].map(|buffer| Pointer::Fixed(D::address(buffer)));
        // SAFETY: both buffers are at least that long.
        unsafe { self.launch(&launch!("copy_floats", [len.div_ceil(THREADS), 1], from, to, len)) }
    }

    fn exchange(&mut self, buffer: &mut Buffer<Self>, places: &[usize], values: &mut [f32]) -> Result<()> {
        ensure!(places.iter().all(|&place| place < self.len(buffer)), "a place is outside the GPU's buffer");
        let swaps = places.iter().zip(&*values).map(|(&place, value)| [place as u32, value.to_bits()]).collect_vec();
        if swaps.is_empty() {
            return Ok(());
        }
        let address = Pointer::Fixed(self.question.fill(&self.driver, &swaps)?);
        let grid = [swaps.len().div_ceil(THREADS), 1];
        // SAFETY: the places were checked just above.
        unsafe { self.launch(&launch!("exchange", grid, Pointer::Fixed(D::address(buffer)), address, swaps.len())) }?;
        let swapped: Vec<[u32; 2]> = self.question.read(&self.driver, 0, swaps.len())?;
        for (value, [_, bits]) in values.iter_mut().zip(swapped) {
            *value = f32::from_bits(bits);
        }
        Ok(())
    }

    fn squares(&mut self, buffer: &Buffer<Self>, ranges: &[Range<usize>]) -> Result<Vec<f64>> {
        ensure!(ranges.iter().all(|range| range.end <= self.len(buffer)), "a range overruns the GPU's buffer");
        let Some(longest) = ranges.iter().map(Range::len).max() else { return Ok(Vec::new()) };
        let slices = longest.div_ceil(SQUARES_PER_BLOCK).clamp(1, SQUARES_SLICES);
        let bounds = ranges.iter().flat_map(|range| [range.start as u64, range.end as u64]).collect_vec();
        let values = Pointer::Fixed(D::address(buffer));
        let bounds = Pointer::Fixed(self.question.fill(&self.driver, &bounds)?);
        let sums = Pointer::Fixed(D::address(self.answer.reserve(&self.driver, 2 * ranges.len() * slices)?));
        // SAFETY: the ranges were checked, and the sums reserved, just above.
        unsafe { self.launch(&launch!("squares", [ranges.len(), slices], values, bounds, sums)) }?;
        let sums: Vec<f64> = self.answer.read(&self.driver, 0, ranges.len() * slices)?;
        Ok(sums.chunks(slices).map(|sums| sums.iter().sum()).collect())
    }

    fn scale(&mut self, buffer: &mut Buffer<Self>, factor: f32) -> Result<()> {
        let values = Pointer::Fixed(D::address(buffer));
        let len = self.len(buffer);
        // SAFETY: the kernel is given the buffer's own length.
        unsafe { self.launch(&launch!("multiply", [len.div_ceil(THREADS), 1], values, len, factor)) }
    }
}
