//! Turns a plan's steps into launches. A new kind of step needs a kernel and an arm in [`Lowering::step`].

use std::collections::HashMap;
use std::ops::Range;

use super::driver::Abilities;
use super::launch::{Argument, Launch, Pointer, QUAD, Region, THREADS, launch};
use super::order::Order;
use super::sweep::Sweep;
use super::tiles::Tile;
use crate::engine::plan::{Dropout, Map, Pairs, Plan, Route, Step, Target};
use crate::graph::Lrn;

pub struct Lowering<'a> {
    pub(super) plan: &'a Plan,
    pub(super) card: Abilities,
    pub(super) tiles: &'static [Tile],
    order: Order,
    /// Every index table, end to end.
    pub tables: Vec<u32>,
    /// Layers of one shape share their tables, which then stay in the cache.
    known_tables: HashMap<Vec<u32>, Pointer>,
    known_sweeps: HashMap<Sweep, Argument>,
    /// The words that the hungriest step needs for itself, in each line of launches.
    pub scratch_len: usize,
    pub side_scratch_len: usize,
}

/// The quads that a batch takes.
pub fn quads(plan: &Plan) -> usize {
    plan.layout.lanes / QUAD
}

/// The floats of a map within the arena.
pub fn extent(plan: &Plan, map: Map) -> Range<usize> {
    plan.offset(map) * plan.layout.lanes..(plan.offset(map) + map.block_len()) * plan.layout.lanes
}

/// A map as the kernels take it.
pub fn view(plan: &Plan, map: impl Into<Option<Map>>) -> Argument {
    match map.into() {
        Some(map) => view_at(plan, map, Pointer::Into(Region::Arena, extent(plan, map).start)),
        None => Argument::new(Some(Pointer::Null), &[0; 4], &[]),
    }
}

/// A map of that shape in another place.
pub fn view_at(plan: &Plan, map: Map, start: Pointer) -> Argument {
    Argument::new(Some(start), &[plan.batch, map.size[0], map.size[1], map.channels], &[])
}

/// The grid that gives each quad of a map its own thread.
pub fn covering(plan: &Plan, map: Map) -> [usize; 2] {
    [(map.block_len() * quads(plan)).div_ceil(THREADS), 1]
}

impl<'a> Lowering<'a> {
    pub fn new(plan: &'a Plan, card: Abilities, tiles: &'static [Tile]) -> Self {
        Self {
            plan,
            card,
            tiles,
            order: Order::default(),
            tables: Vec::new(),
            known_tables: HashMap::new(),
            known_sweeps: HashMap::new(),
            scratch_len: 0,
            side_scratch_len: 0,
        }
    }

    /// When training, it ends with the loss and its gradient.
    pub fn forward(&mut self, with_probes: bool) -> Vec<Launch> {
        let plan = self.plan;
        for step in plan.forward.iter().filter(|step| with_probes || !matches!(step, Step::Probe { .. })) {
            self.step(step);
        }
        if let Some(gradient) = plan.output_gradient.filter(|_| plan.is_training) {
            let logits = view(plan, plan.outputs[0]);
            let labels = Pointer::Into(Region::Request, 1);
            let report = Pointer::Into(Region::Report, 0);
            let gradient = view(plan, gradient);
            self.push(launch!("cross_entropy", [quads(plan), 1], logits, gradient, labels, plan.smoothing, report));
        }
        std::mem::take(&mut self.order).finish()
    }

    pub fn backward(&mut self) -> Vec<Launch> {
        for step in &self.plan.backward {
            for map in step.written() {
                self.order.before_writing(extent(self.plan, map));
            }
            self.step(step);
        }
        std::mem::take(&mut self.order).finish()
    }

    pub(super) fn push(&mut self, launch: Launch) {
        self.order.push(launch);
    }

    /// Adds a launch that reads those maps, and perhaps one that finishes its work, to run beside the others.
    pub(super) fn push_aside(&mut self, first: Launch, second: Option<Launch>, reads: &[Map]) {
        // Older cards keep to one line, since two have been measured only on newer ones.
        if !self.card.is_ampere_or_later() {
            return [first].into_iter().chain(second).for_each(|launch| self.push(launch));
        }
        let extents: Vec<_> = reads.iter().map(|&map| extent(self.plan, map)).collect();
        self.order.push_aside(first, &extents);
        if let Some(second) = second {
            self.order.push_aside(second, &[]);
        }
    }

    pub(super) fn start(&self, map: Map) -> Pointer {
        Pointer::Into(Region::Arena, extent(self.plan, map).start)
    }

    pub(super) fn scratch(&mut self, words: usize) -> Pointer {
        self.scratch_len = self.scratch_len.max(words);
        Pointer::Into(Region::Scratch, 0)
    }

    pub(super) fn side_scratch(&mut self, words: usize) -> Pointer {
        self.side_scratch_len = self.side_scratch_len.max(words);
        Pointer::Into(Region::SideScratch, 0)
    }

    pub(super) fn table(&mut self, words: Vec<u32>) -> Pointer {
        *self.known_tables.entry(words).or_insert_with_key(|words| {
            // A kernel may read four words at a time.
            let start = self.tables.len().next_multiple_of(QUAD);
            self.tables.resize(start, 0);
            self.tables.extend(words);
            Pointer::Into(Region::Tables, start)
        })
    }

    pub(super) fn sweep(&mut self, sweep: Sweep) -> Argument {
        if !self.known_sweeps.contains_key(&sweep) {
            let table = self.table(sweep.table());
            self.known_sweeps.insert(sweep, sweep.argument(table));
        }
        self.known_sweeps[&sweep].clone()
    }

    fn step(&mut self, step: &Step) {
        let plan = self.plan;
        let at = |map: Map| view(plan, map);
        let over = |map: Map| covering(plan, map);
        match *step {
            Step::Conv(conv) => self.convolve(&conv, None, Target::over(conv.y)),
            Step::ConvBackward { conv, dy, dx } => {
                self.weight_gradient(&conv, dy);
                if let Some(dx) = dx {
                    self.convolve(&conv, Some(dy), dx);
                }
            }
            Step::Pointwise(step) => self.pointwise(&step),
            Step::PointwiseBackward { x, affine, slope, dy, dx } => self.pointwise_backward(x, affine, slope, dy, dx),
            Step::Probe { x, slot } => self.probe(x, slot),
            Step::Pool(pool) => self.pool(&pool, None, Target::over(pool.y)),
            Step::PoolBackward { pool, dy, dx } => self.pool(&pool, Some(dy), dx),
            Step::Copy { from, to, route, reversed } => self.copy(from, to, route, reversed),
            Step::Sets(step) => self.sets(&step),
            Step::SetsBackward { step, dy, dx } => self.sets_backward(&step, dy, dx),
            Step::Derive(derived) => self.derive(&derived, false),
            Step::DeriveBackward(derived) => self.derive(&derived, true),
            Step::Clear(map) => self.push(launch!("clear", over(map), at(map))),
            Step::GateBackward { x, dy, dgate } if dgate.map.size != x.size => self.sum_pixels(x, Some(dy), dgate, 1.0),
            Step::Scale { x, gate, y } | Step::GateBackward { x, dy: gate, dgate: y } => {
                self.push(launch!("scale", over(x), at(x), at(gate), at(y.map), y.add));
            }
            Step::Dropout(Dropout { x, y, p, per_sample, key }) => {
                let seed = Pointer::Into(Region::Request, 0);
                self.push(launch!("dropout", over(x), at(x), at(y.map), y.add, p, per_sample, key, seed));
            }
            Step::Lrn { lrn, x, y } => self.push(launch!("lrn", over(x), at(x), at(y), constants(lrn))),
            Step::LrnBackward { lrn, x, dy, dx } => {
                self.push(launch!("lrn_backward", over(x), at(x), at(dy), at(dx.map), dx.add, constants(lrn)));
            }
        }
    }

    fn copy(&mut self, from: Map, to: Target, route: Route, reversed: bool) {
        let plan = self.plan;
        let (pixels, channels) = route.pairs(from, to.map, reversed);
        let grid = [(pixels.len() * channels.len() * quads(plan)).div_ceil(THREADS), 1];
        if grid[0] == 0 {
            return;
        }
        let mut launch = launch!("copy", grid, view(plan, from), view(plan, to.map), to.add);
        for pairs in [pixels, channels] {
            launch.arguments.extend([self.table(words(&pairs)).into(), pairs.len().into()]);
        }
        self.push(launch);
    }
}

fn words(pairs: &Pairs) -> Vec<u32> {
    pairs.iter().flat_map(|&(from, to)| [from as u32, to as u32]).collect()
}

fn constants(lrn: Lrn) -> Argument {
    Argument::new(None, &[lrn.size], &[lrn.alpha, lrn.beta, lrn.k].map(|value| value as f32))
}
