//! Winograd's method, with all the filters transformed before the tiles.

use std::ops::Range;

use itertools::Itertools;

use super::tiles::{Correlation, FORWARD, Product, TRANSPOSED};
use crate::engine::cpu::buffers::{Floats, Vectors};
use crate::engine::cpu::conv::{Division, Operands, Wanted};
use crate::engine::cpu::lanes::Isa;
use crate::engine::cpu::pixels::{Column, Tap};
use crate::engine::cpu::thread_pool::{pieces, share};
use crate::engine::cpu::tiling::{Tiling, direct_cost};
use crate::engine::plan::{Conv, ConvShape, PANEL};

pub struct Winograd {
    shape: ConvShape,
    tiling: Tiling,
    wanted: Wanted,
    division: Division,
    /// Each tile's place in the transformed `from` and `to`.
    columns: Vec<Column>,
    /// The same with the two sides swapped, for the weight gradient.
    swapped: Vec<Column>,
}

impl Winograd {
    /// `None` when the layer is not a plain 3×3, or when direct convolution would be as fast.
    pub fn new(conv: &Conv, wanted: Wanted, division: Division) -> Option<Self> {
        let lanes = division.lanes;
        if !Tiling::suits(conv) || !conv.shape.tap_len().is_multiple_of(lanes) {
            return None;
        }
        let base = if wanted.is_backward { 12 } else { 6 };
        let chunk = (base * 16 / lanes.max(4)).max(conv.x.channels.min(conv.y.channels) / 16 * 3).min(48);
        let tiling = |out| Tiling::new([conv.x, conv.y], conv.shape.window, wanted.is_backward, out, chunk);

        // Costs in vector multiplications, with measured allowances for the transforms.
        let pairs = conv.x.channels * conv.y.channels;
        let cost = |tiling: &Tiling| {
            let per_task = (division.blocks * tiling.tiles()).div_ceil(division.tasks);
            let filters =
                pairs * if pairs > 128 * 128 { 64 } else { 24 } / lanes + if wanted.is_backward { pairs } else { 0 };
            let per_tile = pairs + 6 * (conv.x.channels + conv.y.channels);
            tiling.positions() * (per_task * per_tile + filters) * division.tasks
        };
        let tiling = [4, 3].map(tiling).into_iter().min_by_key(cost)?;
        if cost(&tiling) >= division.blocks * direct_cost(conv) * pairs {
            return None;
        }
        let [from, to] = [tiling.from, tiling.to].map(Tiling::tile_stride);
        let columns =
            (0..chunk).map(|tile| Column { from: (tile * from) as u32, to: (tile * to) as u32 }).collect_vec();
        let swapped = columns.iter().map(|column| Column { from: column.to, to: column.from }).collect();
        Some(Self { shape: conv.shape, tiling, wanted, division, columns, swapped })
    }

    /// Floats from one position's filters to the next. An odd number of cache lines keeps them in different sets.
    fn filter_stride(&self) -> usize {
        ((self.shape.panels() * self.shape.tap_len()).div_ceil(16) | 1) * 16
    }

    pub fn filters_len(&self) -> usize {
        self.tiling.positions() * self.filter_stride()
    }

    /// Small filters are cheaper to transform in every task than to pass between cores.
    pub fn shares_filters(&self) -> bool {
        self.filters_len() > 1 << 16
    }

    /// The floats of the tiling's own parts, of a task's filters, and of their gradients.
    fn scratch_parts(&self) -> [usize; 3] {
        let filters =
            [!self.shares_filters(), self.wanted.weight_gradient].map(|has| self.filters_len() * usize::from(has));
        [self.tiling.scratch_len() * self.division.lanes, filters[0], filters[1]]
    }

    pub fn scratch_len(&self) -> usize {
        self.scratch_parts().iter().sum()
    }

    /// Transforms a task's share of the filters; to be run first when they are shared.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn share_filters<S: Isa>(&self, simd: S, task: usize, weights: Floats, shared: Floats) {
        unsafe { self.filters(simd, share(self.shape.panels(), task, self.division.tasks), weights, shared) }
    }

    unsafe fn filters<S: Isa>(&self, simd: S, panels: Range<usize>, weights: Floats, filters: Floats) {
        let tap_len = self.shape.tap_len();
        for panel in panels {
            let from = weights.at(panel * self.shape.panel_len());
            unsafe {
                self.tiling.transform_filters(simd, from, tap_len, filters.at(panel * tap_len), self.filter_stride())
            };
        }
    }

    /// # Safety
    /// The operands must be those that this pass was made for, with scratch and shared memory of the lengths that it asks.
    pub unsafe fn run<S: Isa>(&self, task: usize, operands: Operands<'_, S>, scratch: Floats, shared: Floats) {
        let simd = operands.from.simd;
        let Self { shape, tiling, .. } = self;
        let parts = self.scratch_parts();
        let [own, own_filters, filter_gradients] =
            std::array::from_fn(|part| scratch.part(parts[..part].iter().sum(), parts[part]));
        let filters = if self.shares_filters() { shared } else { own_filters };
        let filter_stride = self.filter_stride();
        unsafe {
            let space = tiling.space(Vectors::new(simd, own));
            filter_gradients.slice(parts[2]).fill(0.0);
            if !self.shares_filters() {
                self.filters(simd, 0..shape.panels(), operands.weights, filters);
            }
            for tiles in pieces(share(self.division.blocks * tiling.tiles(), task, self.division.tasks), tiling.chunk) {
                tiling.scatter_patches(tiles.clone(), operands.from, space);
                if let Some((x, _)) = operands.x_and_gradient {
                    tiling.scatter_tiles(tiles.clone(), x, space);
                }
                for position in 0..tiling.positions() {
                    let from = space.from_tiles.at(position * tiling.position_stride(tiling.from));
                    let to = space.to_tiles.at(position * tiling.position_stride(tiling.to));
                    if operands.x_and_gradient.is_some() {
                        self.correlate(tiles.len(), to, from, filter_gradients.at(position * filter_stride));
                    }
                    if operands.to.is_some() {
                        self.multiply(tiles.len(), from, to, filters.at(position * filter_stride));
                    }
                }
                let Some((to, add)) = operands.to else { continue };
                for (nth, tile) in tiles.enumerate() {
                    tiling.gather(tile, nth, 0..tiling.to.channels, space, to, add);
                    operands.finish_tile(task, tiling, tile, 0..tiling.to.channels);
                }
            }
            let Some((_, gradient)) = operands.x_and_gradient else { return };
            for panel in 0..shape.panels() {
                let from = filter_gradients.at(panel * shape.tap_len());
                tiling.restore_filters(
                    simd,
                    from,
                    filter_stride,
                    gradient.at(panel * shape.panel_len()),
                    shape.tap_len(),
                );
            }
        }
    }

    unsafe fn multiply<S: Isa>(&self, tiles: usize, from: Vectors<S>, to: Vectors<S>, filters: Floats) {
        let panel_len = self.shape.tap_len();
        let is_backward = self.tiling.is_backward;
        for channel in (0..self.tiling.to.channels).step_by(PANEL) {
            let product = Product {
                from,
                to: to.at(channel),
                weights: filters.at(if is_backward { channel * PANEL } else { channel / PANEL * panel_len }),
                tap_len: 0,
                panel_len,
                depth: self.tiling.from.channels,
                channels: PANEL.min(self.tiling.to.channels - channel),
                taps: &[Tap { from: 0, number: 0 }],
                columns: &self.columns[..tiles],
                add: false,
            };
            unsafe { if is_backward { product.run::<TRANSPOSED>() } else { product.run::<FORWARD>() } }
        }
    }

    unsafe fn correlate<S: Isa>(&self, tiles: usize, x: Vectors<S>, dy: Vectors<S>, gradients: Floats) {
        let shape = self.shape;
        for output in (0..shape.outputs).step_by(PANEL) {
            let gradient = gradients.at(output / PANEL * shape.tap_len());
            let outputs = PANEL.min(shape.outputs - output);
            let inputs = Some(shape.inputs);
            let columns = &self.swapped[..tiles];
            unsafe { Correlation { x, dy: dy.at(output), gradient, inputs, outputs, columns }.run() };
        }
    }
}
