//! Launches for the convolutions.

use super::launch::{Argument, Launch, Pointer, QUAD, Region, THREADS, WARP, WARPS, launch};
use super::lower::{Lowering, quads, view, view_at};
use super::method::{Chooser, Method, Product};
use super::sweep::Sweep;
use super::tiles::RESIDENT_BLOCKS;
use crate::engine::plan::{Conv, Map, PANEL, Target};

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

        let product = Product {
            groups: conv.shape.groups,
            long: QUAD * sweep.columns(),
            short: sweep.width(),
            depths: sweep.term_counts(),
        };
        let Method { tile, blocks, parts, .. } = self.chooser().convolution(&product);
        let Some(tile) = tile else {
            let kernel = if sweep.is_transposed { "transposed_direct" } else { "conv_direct" };
            return self.push(launch!(kernel, [blocks, 1], from, to, target.add, weights, table, parts));
        };
        let kernel = if sweep.is_transposed { tile.transposed } else { tile.forward };
        let (stages, shared_bytes) = tile.stages(self.card);
        let tiled = |to: Argument, add: bool| Launch {
            shared_bytes,
            ..launch!(kernel, [blocks, parts], from, to, add, weights, table, stages)
        };
        if parts == 1 {
            return self.push(tiled(to, target.add));
        }
        let len = target.map.block_len() * plan.layout.lanes;
        let scratch = self.scratch(parts * len);
        self.push(tiled(view_at(plan, target.map, scratch), false));
        self.push(self.add_slices(scratch, parts, self.start(target.map), target.add, len));
    }

    /// Nothing in the pass reads it, so it runs beside the other launches.
    pub(super) fn weight_gradient(&mut self, conv: &Conv, dy: Map) {
        let plan = self.plan;
        let shape = conv.shape;
        let sweep = Sweep::new(conv, false, quads(plan));
        let terms = shape.window.taps() * shape.inputs;
        let (kernel, tile, blocks, slices) = if shape.depthwise {
            let blocks = shape.panels() * PANEL * terms.div_ceil(DEPTHWISE_TAPS);
            let is_few = sweep.columns() <= FEW_COLUMNS;
            (
                "gradient_depthwise",
                None,
                blocks,
                if is_few { 1 } else { self.column_slices(sweep.columns(), blocks, 1) },
            )
        } else {
            let depths = vec![QUAD * sweep.columns()];
            let product = Product { groups: shape.groups, long: terms, short: shape.outputs, depths };
            let Method { tile, blocks, parts, .. } = self.chooser().gradient(&product);
            (tile.map_or("gradient_direct", |tile| tile.gradient), tile, blocks, parts)
        };

        let gradient = Pointer::Into(Region::Gradients, conv.weights);
        let to = if slices > 1 { self.side_scratch(slices * shape.weights_len()) } else { gradient };
        let mut first = launch!(kernel, [blocks, slices], view(plan, conv.x), view(plan, dy), to, self.sweep(sweep));
        if let Some(tile) = tile {
            let (stages, shared_bytes) = tile.stages(self.card);
            first.arguments.push(stages.into());
            first.shared_bytes = shared_bytes;
        }
        let second = (slices > 1).then(|| self.add_slices(to, slices, gradient, false, shape.weights_len()));
        self.push_aside(first, second, &[conv.x, dy]);
    }

    fn chooser(&self) -> Chooser {
        Chooser { tiles: self.tiles, processors: self.card.processors }
    }

    /// Slices of the columns that fill the card `rounds` times, each with work for all of a block's threads.
    fn column_slices(&self, columns: usize, blocks: usize, rounds: usize) -> usize {
        let wanted = (rounds * RESIDENT_BLOCKS * self.card.processors / blocks).max(1);
        columns.div_ceil(columns.div_ceil(wanted).next_multiple_of(THREADS))
    }

    fn add_slices(&self, slices: Pointer, count: usize, to: Pointer, add: bool, len: usize) -> Launch {
        // Several warps share a sum when there are many slices, and too few sums to fill the card.
        let sums = (len / QUAD).div_ceil(WARP);
        let spare = 2 * RESIDENT_BLOCKS * WARPS * self.card.processors / sums;
        let split: usize = 1 << spare.min(count.div_ceil(4)).clamp(1, WARPS).ilog2();
        launch!("add_slices", [(sums * split).div_ceil(WARPS), 1], slices, count, to, add, len / QUAD, split)
    }
}
