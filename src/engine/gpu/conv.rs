//! Chooses each convolution's kernels, and cuts their work so that even a small map fills the card.

use super::launch::{Argument, Launch, Pointer, QUAD, Region, THREADS, WARP, WARPS, launch};
use super::lower::{Lowering, quads, view, view_at};
use super::sweep::Sweep;
use super::tiles::{self, MAX_SLICES, Product, Tiling};
use crate::engine::plan::{Conv, Map, PANEL, Target};

/// The blocks of the direct and depthwise kernels whose registers fit on one multiprocessor.
const RESIDENT_BLOCKS: usize = 2;
/// The taps that a block of `gradient_depthwise` takes.
const DEPTHWISE_TAPS: usize = 9;
/// How many times the blocks of `conv_depthwise` fill the card, so that the last of them leave little of it idle.
const DEPTHWISE_ROUNDS: usize = 4;
/// Up to here, a block walks all the columns in less time than adding up slices would take.
const FEW_COLUMNS: usize = 4 * THREADS;

impl Lowering<'_> {
    /// Forward from `conv.x` to `target`, or with `dy`, backward to the input gradient.
    pub(super) fn convolve(&mut self, conv: &Conv, dy: Option<Map>, target: Target) {
        let plan = self.plan;
        let sweep = Sweep::new(conv, dy.is_some(), quads(plan));
        let table = self.sweep(sweep);
        let from = view(plan, dy.unwrap_or(conv.x));
        let to = view(plan, target.map);
        let weights = Pointer::Into(Region::Parameters, conv.weights);
        if conv.shape.depthwise {
            let blocks = sweep.width() * sweep.phases();
            let grid = [blocks, self.column_slices(sweep.columns(), blocks, DEPTHWISE_ROUNDS)];
            return self.push(launch!("conv_depthwise", grid, from, to, target.add, weights, table));
        }

        let terms = sweep.term_counts();
        let product = Product {
            count: conv.shape.groups * sweep.phases(),
            long: QUAD * sweep.columns(),
            short: sweep.width(),
            depth: terms.iter().sum::<usize>().div_ceil(terms.len()),
        };
        let Some(Tiling { tile, blocks, slices, .. }) = self.tiling(&product) else {
            let tiles = product.count * sweep.width().div_ceil(PANEL) * sweep.columns().div_ceil(WARP);
            let split = self.warps_for_each(tiles, product.depth.div_ceil(QUAD));
            let kernel = if sweep.is_transposed { "transposed_direct" } else { "conv_direct" };
            let grid = [(tiles * split).div_ceil(WARPS), 1];
            return self.push(launch!(kernel, grid, from, to, target.add, weights, table, split));
        };
        let kernel = if sweep.is_transposed { tile.transposed } else { tile.forward };
        let (stages, shared_bytes) = tile.stages(self.card);
        let tiled = |to: Argument, add: bool| Launch {
            shared_bytes,
            ..launch!(kernel, [blocks, slices], from, to, add, weights, table, stages)
        };
        if slices == 1 {
            return self.push(tiled(to, target.add));
        }
        let len = target.map.block_len() * plan.lanes;
        let scratch = self.scratch(slices * len);
        self.push(tiled(view_at(plan, target.map, scratch), false));
        self.push(self.add_slices(scratch, slices, self.start(target.map), target.add, len));
    }

    /// Nothing in the pass reads it, so it runs beside the other launches.
    pub(super) fn weight_gradient(&mut self, conv: &Conv, dy: Map) {
        let plan = self.plan;
        let shape = conv.shape;
        let sweep = Sweep::new(conv, false, quads(plan));
        let terms = shape.window.taps() * shape.inputs;
        let product = Product { count: shape.groups, long: terms, short: shape.outputs, depth: QUAD * sweep.columns() };
        let tiling = if shape.depthwise { None } else { self.tiling(&product) };
        let (kernel, blocks) = match &tiling {
            Some(tiling) => (tiling.tile.gradient, tiling.blocks),
            None if shape.depthwise => ("gradient_depthwise", shape.panels() * PANEL * terms.div_ceil(DEPTHWISE_TAPS)),
            None => ("gradient_direct", shape.groups * shape.panels() * terms.div_ceil(PANEL)),
        };
        let slices = match &tiling {
            Some(tiling) => tiling.slices,
            None if sweep.columns() <= FEW_COLUMNS => 1,
            None => self.column_slices(sweep.columns(), blocks, 1),
        };

        let gradient = Pointer::Into(Region::Gradients, conv.weights);
        let to = if slices > 1 { self.side_scratch(slices * shape.weights_len()) } else { gradient };
        let mut first = launch!(kernel, [blocks, slices], view(plan, conv.x), view(plan, dy), to, self.sweep(sweep));
        if let Some(tiling) = tiling {
            let (stages, shared_bytes) = tiling.tile.stages(self.card);
            first.arguments.push(stages.into());
            first.shared_bytes = shared_bytes;
        }
        let second = (slices > 1).then(|| self.add_slices(to, slices, gradient, false, shape.weights_len()));
        self.push_aside(first, second, [conv.x, dy]);
    }

    /// `None` where the direct kernels are quicker.
    fn tiling(&self, product: &Product) -> Option<Tiling> {
        /// What a multiprocessor does in the direct kernels.
        const MACS_PER_NANOSECOND: f64 = 70.0;
        let macs = product.count * product.long * product.short.next_multiple_of(PANEL) * product.depth;
        let direct = macs as f64 / MACS_PER_NANOSECOND / self.card.processors as f64;
        tiles::quickest(product, self.tiles, self.card.processors).filter(|tiling| tiling.nanoseconds < direct)
    }

    /// Slices of the columns that fill the card `rounds` times, each with work for all of a block's threads.
    fn column_slices(&self, columns: usize, blocks: usize, rounds: usize) -> usize {
        let wanted = (rounds * RESIDENT_BLOCKS * self.card.processors / blocks).clamp(1, MAX_SLICES);
        columns.div_ceil(columns.div_ceil(wanted).next_multiple_of(THREADS))
    }

    /// How many warps of a block share each of `tiles` sums of `parts` parts, so that they fill the card.
    fn warps_for_each(&self, tiles: usize, parts: usize) -> usize {
        let wanted = RESIDENT_BLOCKS * WARPS * self.card.processors / tiles;
        1 << wanted.min(parts).clamp(1, WARPS).ilog2()
    }

    fn add_slices(&self, slices: Pointer, count: usize, to: Pointer, add: bool, len: usize) -> Launch {
        let tiles = (len / QUAD).div_ceil(WARP);
        let split = self.warps_for_each(tiles.div_ceil(2), count.div_ceil(4));
        launch!("add_slices", [(tiles * split).div_ceil(WARPS), 1], slices, count, to, add, len / QUAD, split)
    }
}
