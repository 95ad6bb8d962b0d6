//! The plan's kernels for NVIDIA GPUs. Each pass is lowered once into launches, recorded as a graph, and replayed.
//!
//! All but the [`Driver`] is the same for a card and for the tests' emulation of one. The kernels do not check their
//! bounds. Their one safety condition is that a launch comes from the plan for which the memory was reserved.

mod block;
#[cfg(feature = "cuda")]
pub mod card;
mod conv;
mod driver;
#[cfg(all(test, unix))]
pub mod emulator;
mod feed;
mod launch;
mod lower;
mod pointwise;

use std::ops::Range;

use anyhow::{Result, ensure};
use dfdx::prelude::Storage;
use itertools::{Itertools, iproduct};

use self::block::Block;
use self::driver::Driver;
use self::feed::Feeder;
use self::launch::{Bases, LANES, Launch, Pointer, Region, THREADS, check_count, launch};
use self::lower::Lowering;
use super::kernels::{Buffer, Images, Kernels, Pass, Pick, Store};
use super::plan::{Layout, Map, Plan, Step};

/// A vector is one cache line.
pub const LAYOUT: Layout = Layout { lanes: LANES, staggered: false };
/// The most blocks that share one sum of squares, and the values that are worth a block.
const SQUARES_SLICES: usize = 256;
const SQUARES_PER_BLOCK: usize = 16 * THREADS;

pub struct Gpu<D: Driver> {
    arena: Block<D>,
    scratch: Block<D>,
    seed: Block<D>,
    feeder: Feeder<D>,
    ranges: Block<D>,
    squares: Block<D>,
    // Last, so that it outlives what was allocated on it.
    driver: D,
}

pub struct Program<D: Driver> {
    plan: Plan,
    /// Forward, forward with the probes, and backward.
    passes: [Recording<D>; 3],
    has_dropout: bool,
    tables: Block<D>,
    saved: Block<D>,
    probes: Block<D>,
}

struct Recording<D: Driver> {
    launches: Vec<Launch>,
    /// Made on first use, and good for as long as the regions stay where they were.
    graph: Option<(Bases, D::Graph)>,
}

impl<D: Driver> Gpu<D> {
    pub fn new(driver: D) -> Self {
        let [arena, scratch, seed, ranges, squares] = [Block::EMPTY; 5];
        Self { arena, scratch, seed, feeder: Feeder::EMPTY, ranges, squares, driver }
    }

    fn replay(&mut self, program: &mut Program<D>, store: &Store<Self>, pass: usize) -> Result<()> {
        let mut bases = Bases::default();
        for (region, address) in [
            (Region::Arena, self.arena.address()),
            (Region::Scratch, self.scratch.address()),
            (Region::Seed, self.seed.address()),
            (Region::Tables, program.tables.address()),
            (Region::Saved, program.saved.address()),
            (Region::Probes, program.probes.address()),
            (Region::Parameters, D::address(&store.parameters)),
            (Region::Gradients, D::address(&store.gradients)),
            (Region::Running, D::address(&store.running)),
        ] {
            bases[region as usize] = address;
        }
        let Recording { launches, graph } = &mut program.passes[pass];
        if launches.is_empty() {
            return Ok(());
        }
        let (_, graph) = match graph {
            Some(recorded) if recorded.0 == bases => recorded,
            _ => {
                let calls = launches.iter().map(|launch| launch.resolve(&bases)).try_collect()?;
                graph.insert((bases, self.driver.record(calls)?))
            }
        };
        // SAFETY: `prepare` sized the memory for this plan, and the store was laid out for the same graph.
        unsafe { self.driver.replay(graph) }
    }

    /// For a launch that reaches no region but the arena.
    unsafe fn launch(&mut self, launch: &Launch) -> Result<()> {
        let mut bases = Bases::default();
        bases[Region::Arena as usize] = self.arena.address();
        unsafe { self.driver.launch(&launch.resolve(&bases)?) }
    }

    fn len(&self, buffer: &Buffer<Self>) -> usize {
        Storage::<f32>::len(self.driver.device(), buffer)
    }
}

/// Where a map starts in the arena and how long it is, in floats.
fn extent(plan: &Plan, map: Map) -> (usize, usize) {
    (plan.offset(map) * LANES, plan.blocks() * map.block_len() * LANES)
}

/// The place within a map of each element of N×C×H×W, in order.
fn places(plan: &Plan, map: Map) -> impl Iterator<Item = usize> {
    iproduct!(0..plan.batch, 0..map.channels, 0..map.pixels()).map(move |(sample, channel, pixel)| {
        (sample / LANES * map.block_len() + pixel * map.pitch + channel) * LANES + sample % LANES
    })
}

impl<D: Driver> Kernels for Gpu<D> {
    type Device = D::Device;
    type Program = Program<D>;

    fn device(&self) -> &Self::Device {
        self.driver.device()
    }

    fn describe(&self) -> String {
        self.driver.describe()
    }

    fn layout(&self) -> Layout {
        LAYOUT
    }

    fn free_memory(&self) -> u64 {
        self.driver.free_memory()
    }

    fn prepare(&mut self, plan: Plan) -> Result<Program<D>> {
        for step in plan.forward.iter().chain(&plan.backward) {
            step.maps().iter().try_for_each(|map| check_count(map.block_len().saturating_mul(plan.blocks())))?;
            if let Step::Conv(conv) = step {
                check_count(conv.shape.weights_len())?;
            }
        }
        let mut lowering = Lowering::new(&plan, self.driver.processors());
        let unprobed = lowering.steps(plan.forward.iter().filter(|step| !matches!(step, Step::Probe { .. })));
        let passes = [unprobed, lowering.steps(&plan.forward), lowering.steps(&plan.backward)];
        let [mut tables, mut saved, mut probes] = [Block::EMPTY; 3];
        tables.fill(&self.driver, &lowering.tables)?;
        for (block, words) in [
            (&mut self.arena, plan.arena_len * LANES),
            (&mut self.scratch, lowering.scratch_len),
            (&mut self.seed, 1),
            (&mut saved, plan.saved_len),
            (&mut probes, plan.probes_len),
        ] {
            block.reserve(&self.driver, words)?;
        }
        let has_dropout = plan.forward.iter().any(|step| matches!(step, Step::Dropout(_)));
        let passes = passes.map(|launches| Recording { launches, graph: None });
        Ok(Program { plan, passes, has_dropout, tables, saved, probes })
    }

    fn plan(program: &Program<D>) -> &Plan {
        &program.plan
    }

    fn feed(&mut self, program: &Program<D>, images: &Images, picks: &[Pick]) -> Result<()> {
        let launch = self.feeder.send(&self.driver, &program.plan, images, picks)?;
        // SAFETY: the feeder checked the picks against the images that it holds.
        unsafe { self.launch(&launch) }
    }

    fn forward(&mut self, program: &mut Program<D>, store: &mut Store<Self>, pass: Pass) -> Result<()> {
        if program.has_dropout {
            self.seed.fill(&self.driver, &[pass.seed])?;
        }
        self.replay(program, store, usize::from(pass.probe))
    }

    fn backward(&mut self, program: &mut Program<D>, store: &mut Store<Self>, _: Pass) -> Result<()> {
        self.replay(program, store, 2)
    }

    fn gather(&mut self, program: &Program<D>, map: Map, rows: &mut [f32]) -> Result<()> {
        let (start, len) = extent(&program.plan, map);
        let floats: Vec<f32> = self.arena.read(&self.driver, start, len)?;
        rows.iter_mut().zip(places(&program.plan, map)).for_each(|(value, place)| *value = floats[place]);
        Ok(())
    }

    fn scatter(&mut self, program: &Program<D>, rows: &[f32], map: Map) -> Result<()> {
        let (start, len) = extent(&program.plan, map);
        let mut floats = vec![0.0; len];
        rows.iter().zip(places(&program.plan, map)).for_each(|(&value, place)| floats[place] = value);
        self.arena.write(&self.driver, start, &floats)
    }

    fn probes(&mut self, program: &Program<D>) -> Result<Vec<f32>> {
        program.probes.read(&self.driver, 0, program.plan.probes_len)
    }

    fn upload(&mut self, values: &[f32], buffer: &mut Buffer<Self>) -> Result<()> {
        block::write(&self.driver, buffer, 0, values)
    }

    fn download(&mut self, buffer: &Buffer<Self>) -> Result<Vec<f32>> {
        block::read(&self.driver, buffer, 0, self.len(buffer))
    }

    fn squares(&mut self, buffer: &Buffer<Self>, ranges: &[Range<usize>]) -> Result<Vec<f64>> {
        ensure!(ranges.iter().all(|range| range.end <= self.len(buffer)), "a range overruns the GPU's buffer");
        let Some(longest) = ranges.iter().map(Range::len).max() else { return Ok(Vec::new()) };
        let slices = longest.div_ceil(SQUARES_PER_BLOCK).clamp(1, SQUARES_SLICES);
        let bounds = ranges.iter().flat_map(|range| [range.start as u64, range.end as u64]).collect_vec();
        self.squares.reserve(&self.driver, 2 * ranges.len() * slices)?;
        let [values, bounds, sums] =
            [D::address(buffer), self.ranges.fill(&self.driver, &bounds)?, self.squares.address()].map(Pointer::Fixed);
        // SAFETY: the ranges were checked, and the sums reserved, just above.
        unsafe { self.launch(&launch!("squares", [ranges.len(), slices], values, bounds, sums)) }?;
        let sums: Vec<f64> = self.squares.read(&self.driver, 0, ranges.len() * slices)?;
        Ok(sums.chunks(slices).map(|sums| sums.iter().sum()).collect())
    }

    fn scale(&mut self, buffer: &mut Buffer<Self>, factor: f32) -> Result<()> {
        let (values, len) = (Pointer::Fixed(D::address(buffer)), self.len(buffer));
        // SAFETY: the kernel is given the buffer's own length.
        unsafe { self.launch(&launch!("multiply", [len.div_ceil(THREADS), 1], values, len, factor)) }
    }
}
