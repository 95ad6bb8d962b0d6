//! Chooses each convolution's kernels, and cuts their work so that even a small map fills the card.

use super::launch::{Argument, Launch, Pointer, Region, WARP, WARP_VECTORS, WARPS, launch};
use super::lower::{Link, Lowering, covering, view};
use crate::engine::plan::{Conv, ConvShape, Map, PANEL, Target};

/// These match kernels/conv.cuh and kernels/conv_gradient.cuh.
const TILE_CHANNELS: usize = 64;
const TILE_ROWS: usize = 8;
const TILE_DEPTH: usize = 16;
const TILE_COLUMNS: usize = 128;
/// The blocks of these kernels whose registers fit on one multiprocessor.
const RESIDENT_BLOCKS: usize = 2;
/// The most that a grid's second dimension takes.
const MAX_SLICES: usize = 65_535;

/// Whether `count` wastes at most a third of the tiles that it takes.
fn fills(count: usize, tile: usize) -> bool {
    3 * count >= 2 * count.next_multiple_of(tile)
}

fn filter(shape: &ConvShape) -> Argument {
    let window = shape.window;
    let geometry = [window.kernel, window.stride, window.dilation, window.padding.map(|[before, _]| before)];
    Argument::new(None, &[&[shape.groups, shape.inputs, shape.outputs], geometry.as_flattened()].concat(), &[])
}

fn axes(conv: &Conv) -> [Vec<Link>; 2] {
    let along = |axis: usize, output: usize| {
        conv.shape.window.sources(axis, output, conv.x.size[axis]).map(move |(tap, input)| [output, input, tap])
    };
    [0, 1].map(|axis| (0..conv.y.size[axis]).flat_map(|output| along(axis, output)).collect())
}

impl Lowering<'_> {
    /// Forward from `conv.x` to `target`, or with `dy`, backward to the input gradient.
    pub(super) fn convolve(&mut self, conv: &Conv, dy: Option<Map>, target: Target) -> Launch {
        let (plan, shape, is_transposed) = (self.plan, conv.shape, dy.is_some());
        let (from, to, add) = (view(plan, dy.unwrap_or(conv.x)), view(plan, target.map), target.add);
        let (weights, filter) = (Pointer::Into(Region::Parameters, conv.weights), filter(&shape));
        let (depth, width) = if is_transposed { (shape.outputs, shape.inputs) } else { (shape.inputs, shape.outputs) };
        let rows = plan.rows(target.map);

        let blocks = shape.groups * width.div_ceil(TILE_CHANNELS) * rows.div_ceil(TILE_ROWS);
        let is_wide = fills(width, TILE_CHANNELS) && fills(depth, TILE_DEPTH) && fills(rows, TILE_ROWS);
        if is_wide && 2 * blocks >= self.processors && !(is_transposed && shape.window.stride != [1, 1]) {
            let kernel = if is_transposed { "conv_tiled_transposed" } else { "conv_tiled" };
            return launch!(kernel, [blocks, 1], from, to, add, weights, filter);
        }
        let links = self.links(axes(conv), target.map, is_transposed);
        if shape.depthwise {
            return launch!("conv_depthwise", covering(plan, target.map), from, to, add, weights, filter, links);
        }
        let tiles = shape.groups * width.div_ceil(PANEL) * rows.div_ceil(WARP_VECTORS);
        let terms = shape.window.taps() * depth.div_ceil(PANEL);
        let split: usize = 1 << (self.resident_warps() / tiles).min(terms).clamp(1, WARPS).ilog2();
        let kernel = if is_transposed { "conv_direct_transposed" } else { "conv_direct" };
        launch!(kernel, [(tiles * split).div_ceil(WARPS), 1], from, to, add, weights, filter, links, split)
    }

    pub(super) fn weight_gradient(&mut self, conv: &Conv, dy: Map) {
        let (plan, shape, rows) = (self.plan, conv.shape, self.plan.rows(dy));
        let (taps, len) = (shape.window.taps(), shape.weights_len());
        // As many slices as are resident at once: one more would start a second round on a nearly idle card.
        let cut = |wanted: usize, unit: usize| {
            let slice_rows = rows.div_ceil(wanted.clamp(1, MAX_SLICES)).next_multiple_of(unit);
            (slice_rows, rows.div_ceil(slice_rows))
        };
        let columns = taps * shape.inputs;
        let is_wide = !shape.depthwise && fills(shape.outputs, TILE_CHANNELS) && fills(columns, TILE_COLUMNS);
        let (kernel, grid, (slice_rows, slices)) = if is_wide {
            let tiles = shape.groups * shape.outputs.div_ceil(TILE_CHANNELS) * columns.div_ceil(TILE_COLUMNS);
            let cut = cut(RESIDENT_BLOCKS * self.processors / tiles, 2);
            ("gradient_tiled", [tiles, cut.1], cut)
        } else {
            let tiles = shape.groups * shape.panels() * shape.inputs.div_ceil(PANEL) * taps;
            let cut = cut(self.resident_warps() / tiles, 2 * WARP_VECTORS);
            let kernel = if shape.depthwise { "gradient_depthwise" } else { "gradient_direct" };
            (kernel, [(tiles * cut.1).div_ceil(WARPS), 1], cut)
        };
        let gradient = Pointer::Into(Region::Gradients, conv.weights);
        let to = if slices > 1 { self.scratch(slices * len) } else { gradient };
        self.push(launch!(kernel, grid, view(plan, conv.x), view(plan, dy), to, filter(&shape), slice_rows));
        if slices > 1 {
            self.push(launch!("add_slices", [(len / 4).div_ceil(WARP), 1], to, slices, gradient, len / 4));
        }
    }

    fn resident_warps(&self) -> usize {
        RESIDENT_BLOCKS * WARPS * self.processors
    }
}
