//! Turns a plan's steps into launches. A new kind of step needs a kernel and an arm in [`Lowering::step`].

use std::collections::HashMap;

use itertools::Itertools;

use super::launch::{Argument, BLOCK_VECTORS, LANES, Launch, Pointer, Region, launch};
use crate::engine::plan::{Dropout, Map, Pairs, Plan, Pool, PoolKind, Step, Target};
use crate::graph::Lrn;

pub struct Lowering<'a> {
    pub(super) plan: &'a Plan,
    pub(super) processors: usize,
    launches: Vec<Launch>,
    /// Every index table, end to end.
    pub tables: Vec<u32>,
    /// Layers of one shape share their tables, which then stay in the cache.
    known_tables: HashMap<Vec<usize>, usize>,
    /// The words that the hungriest step needs for itself.
    pub scratch_len: usize,
}

/// Along one axis: a position of a layer's output, a position of its input, and the tap or divisor between them.
pub(super) type Link = [usize; 3];

/// A map as the kernels take it.
pub fn view(plan: &Plan, map: impl Into<Option<Map>>) -> Argument {
    let Some(map) = map.into() else { return Argument::new(Some(Pointer::Null), &[0; 4], &[]) };
    let start = Pointer::Into(Region::Arena, plan.offset(map) * LANES);
    Argument::new(Some(start), &[plan.batch, map.size[0], map.size[1], map.channels], &[])
}

/// The grid that gives each vector of a map its own threads.
pub fn covering(plan: &Plan, map: Map) -> [usize; 2] {
    [(plan.rows(map) * map.channels).div_ceil(BLOCK_VECTORS), 1]
}

impl<'a> Lowering<'a> {
    pub fn new(plan: &'a Plan, processors: usize) -> Self {
        Self { plan, processors, launches: vec![], tables: vec![], known_tables: HashMap::new(), scratch_len: 0 }
    }

    pub fn steps<'s>(&mut self, steps: impl IntoIterator<Item = &'s Step>) -> Vec<Launch> {
        steps.into_iter().for_each(|step| self.step(step));
        std::mem::take(&mut self.launches)
    }

    pub(super) fn push(&mut self, launch: Launch) {
        self.launches.push(launch);
    }

    pub(super) fn scratch(&mut self, words: usize) -> Pointer {
        self.scratch_len = self.scratch_len.max(words);
        Pointer::Into(Region::Scratch, 0)
    }

    fn table(&mut self, entries: Vec<usize>) -> Pointer {
        let start = self.known_tables.entry(entries).or_insert_with_key(|entries| {
            self.tables.extend(entries.iter().map(|&entry| entry as u32));
            self.tables.len() - entries.len()
        });
        Pointer::Into(Region::Tables, *start)
    }

    /// The table that `each_link` follows to fill `to`: the layer's output or, backward, its input.
    pub(super) fn links(&mut self, axes: [Vec<Link>; 2], to: Map, is_backward: bool) -> Pointer {
        let (mut starts, mut links, header) = (Vec::new(), Vec::new(), to.size[0] + to.size[1] + 2);
        for (axis, side) in axes.into_iter().zip(to.size) {
            let mut by_position = vec![Vec::new(); side];
            for [output, input, tag] in axis {
                let (written, read) = if is_backward { (input, output) } else { (output, input) };
                by_position[written].extend([tag, read]);
            }
            starts.push(header + links.len());
            for own in by_position {
                links.extend(own);
                starts.push(header + links.len());
            }
        }
        self.table([starts, links].concat())
    }

    fn step(&mut self, step: &Step) {
        let plan = self.plan;
        let (at, over) = (|map: Map| view(plan, map), |map: Map| covering(plan, map));
        let launch = match *step {
            Step::Conv(conv) => self.convolve(&conv, None, Target::over(conv.y)),
            Step::ConvBackward { conv, dy, dx } => {
                self.weight_gradient(&conv, dy);
                let Some(dx) = dx else { return };
                self.convolve(&conv, Some(dy), dx)
            }
            Step::Pointwise(step) => return self.pointwise(&step),
            Step::PointwiseBackward { x, affine, slope, dy, dx } => {
                return self.pointwise_backward(x, affine, slope, dy, dx);
            }
            Step::Probe { x, slot } => return self.probe(x, slot),
            Step::Pool(pool) => self.pool(&pool, None, Target::over(pool.y)),
            Step::PoolBackward { pool, dy, dx } => self.pool(&pool, Some(dy), dx),
            Step::Copy { from, to, route, reversed } => {
                let (pixels, channels) = route.pairs(from, to.map, reversed);
                let (rows, columns) = (pixels.len(), channels.len());
                let grid = [(plan.blocks() * rows * columns).div_ceil(BLOCK_VECTORS), 1];
                if grid[0] == 0 {
                    return;
                }
                let flat = |pairs: Pairs| pairs.into_iter().flat_map(<[usize; 2]>::from).collect();
                let [pixels, channels] = [pixels, channels].map(|pairs| self.table(flat(pairs)));
                launch!("copy", grid, at(from), at(to.map), to.add, pixels, rows, channels, columns)
            }
            Step::Clear(map) => launch!("clear", over(map), at(map)),
            Step::GateBackward { x, dy, dgate } if dgate.map.size != x.size => self.sum_pixels(x, Some(dy), dgate, 1.0),
            Step::Scale { x, gate, y } | Step::GateBackward { x, dy: gate, dgate: y } => {
                launch!("scale", over(x), at(x), at(gate), at(y.map), y.add)
            }
            Step::Dropout(Dropout { x, y, p, per_sample, key }) => {
                let seed = Pointer::Into(Region::Seed, 0);
                launch!("dropout", over(x), at(x), at(y.map), y.add, p, per_sample, key, seed)
            }
            Step::Lrn { lrn, x, y } => launch!("lrn", over(x), at(x), at(y), constants(lrn)),
            Step::LrnBackward { lrn, x, dy, dx } => {
                launch!("lrn_backward", over(x), at(x), at(dy), at(dx.map), dx.add, constants(lrn))
            }
        };
        self.push(launch);
    }

    /// Forward from `pool.x` to `to`, or with `dy`, backward.
    fn pool(&mut self, pool: &Pool, dy: Option<Map>, to: Target) -> Launch {
        if pool.kind == PoolKind::Adaptive && pool.y.pixels() == 1 && dy.is_none() {
            return self.sum_pixels(pool.x, None, to, 1.0 / pool.x.pixels() as f32);
        }
        let along = |axis: usize, output: usize| {
            let (inputs, divisor) = pool.reach(axis, output);
            inputs.into_iter().map(move |input| [output, input, divisor])
        };
        let axes = [0, 1].map(|axis| (0..pool.y.size[axis]).flat_map(|output| along(axis, output)).collect_vec());
        let (plan, links) = (self.plan, self.links(axes, to.map, dy.is_some()));
        let (grid, from, add, to) =
            (covering(plan, to.map), view(plan, dy.unwrap_or(pool.x)), to.add, view(plan, to.map));
        match (pool.kind, dy) {
            (PoolKind::Max { winners, .. }, None) => launch!("max_pool", grid, from, to, view(plan, winners), links),
            (PoolKind::Max { winners, .. }, Some(_)) => {
                launch!("max_pool_backward", grid, from, to, add, view(plan, winners), links)
            }
            _ => launch!("average_pool", grid, from, to, add, links),
        }
    }

    fn sum_pixels(&self, x: Map, other: Option<Map>, to: Target, factor: f32) -> Launch {
        let (plan, grid) = (self.plan, [self.plan.blocks() * x.channels, 1]);
        launch!("sum_pixels", grid, view(plan, x), view(plan, other), view(plan, to.map), to.add, factor)
    }
}

fn constants(lrn: Lrn) -> Argument {
    Argument::new(None, &[lrn.size], &[lrn.alpha, lrn.beta, lrn.k].map(|value| value as f32))
}
