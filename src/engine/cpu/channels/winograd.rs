//! Winograd's method, with each block of the filters transformed just before it is used.

use super::Split;
use super::blocks::Block;
use super::gemm::{Gemm, ROWS, Run, counted_rows};
use crate::engine::cpu::buffers::{Floats, Vectors};
use crate::engine::cpu::conv::{Operands, Wanted};
use crate::engine::cpu::lanes::Isa;
use crate::engine::cpu::pixels::Column;
use crate::engine::cpu::thread_pool::pieces;
use crate::engine::cpu::tiling::{Tiling, direct_cost};
use crate::engine::plan::Conv;

/// The most tiles in flight. Each chunk pays for transforming the filters again.
const CHUNK: usize = 11 * ROWS;
/// The most channels that a block reads.
const DEPTH: usize = 64;

pub struct Winograd {
    tiling: Tiling,
    pub(super) split: Split,
    /// For each task, the blocks of the result and those of the weight gradient.
    blocks: Vec<Vec<Block>>,
    gradient_blocks: Vec<Vec<Block>>,
    /// The floats of the largest block's tap.
    tap_len: usize,
    rows: Vec<Column>,
}

impl Winograd {
    /// `None` when the layer is not a plain 3×3, or when direct convolution would be as fast.
    pub(super) fn new(conv: &Conv, wanted: Wanted, split: Split) -> Option<Self> {
        let lanes = split.division.lanes;
        if !Tiling::suits(conv) || !conv.x.pitch.is_multiple_of(lanes) {
            return None;
        }
        let maps = [conv.x, conv.y].map(|map| map.in_vectors(lanes));
        let tiling = |out| Tiling::new(maps, conv.shape.window, wanted.is_backward, out, CHUNK);
        // Costs in vector multiplications, with measured allowances for the transforms.
        let pairs = conv.x.channels * maps[1].channels;
        let cost = |tiling: &Tiling| {
            let tiles = split.pixels(split.division.blocks * tiling.tiles(), 0).len().max(1);
            let filters = tiles.div_ceil(CHUNK) * 6;
            let own_pairs = if split.by_weights { pairs / split.division.tasks } else { pairs };
            let products = own_pairs * (tiles.next_multiple_of(ROWS / 2) * 9 / 8 + filters);
            tiling.positions() * (products + tiles * 6 * (maps[0].channels + maps[1].channels)) * split.division.tasks
        };
        let tiling = [4, 3].map(tiling).into_iter().min_by_key(cost)?;
        if cost(&tiling) >= split.division.blocks * direct_cost(conv) * pairs {
            return None;
        }
        let blocks_if = |is_wanted: bool, is_transposed| match is_wanted {
            true => split.blocks(conv, is_transposed, DEPTH),
            false => vec![vec![]; split.division.tasks],
        };
        let blocks = blocks_if(wanted.map, wanted.is_backward);
        let gradient_blocks = blocks_if(wanted.weight_gradient, false);
        let tap_len = blocks.iter().chain(&gradient_blocks).flatten().map(Block::tap_len).max().unwrap_or(0);
        let chunk = CHUNK.min(split.division.blocks * tiling.tiles());
        let tiling = Tiling { chunk, ..tiling };
        Some(Self { tiling, split, blocks, gradient_blocks, tap_len, rows: counted_rows(CHUNK.max(DEPTH)) })
    }

    /// Floats from one position's filters to the next. The extra cache line keeps them in different sets.
    fn filter_stride(&self) -> usize {
        self.tap_len + 16
    }

    /// The floats of the tiling's own parts, and then of a packed block and of its transform.
    fn scratch_parts(&self) -> [usize; 3] {
        let own = self.tiling.scratch_len() * self.split.division.lanes;
        [own, 9 * self.tap_len, self.tiling.positions() * self.filter_stride()]
    }

    pub fn scratch_len(&self) -> usize {
        self.scratch_parts().iter().sum()
    }

    pub unsafe fn run<S: Isa>(&self, task: usize, operands: Operands<'_, S>, scratch: Floats) {
        let simd = operands.from.simd;
        let tiling = &self.tiling;
        let parts = self.scratch_parts();
        let [own, packed, filters] = std::array::from_fn(|nth| scratch.part(parts[..nth].iter().sum(), parts[nth]));
        let tiles = self.split.pixels(self.split.division.blocks * tiling.tiles(), task);
        let stride = self.filter_stride();
        unsafe {
            let space = tiling.space(Vectors::new(simd, own));
            if let Some((_, gradient)) = operands.x_and_gradient.filter(|_| tiles.is_empty()) {
                packed.slice(parts[1]).fill(0.0);
                for block in &self.gradient_blocks[task] {
                    block.unpack(simd, packed, gradient, false);
                }
            }
            for (nth, tiles) in pieces(tiles, tiling.chunk).enumerate() {
                tiling.scatter_patches(tiles.clone(), operands.from, space);
                if let Some((x, gradient)) = operands.x_and_gradient {
                    tiling.scatter_tiles(tiles.clone(), x, space);
                    for block in &self.gradient_blocks[task] {
                        self.correlate(block, tiles.len(), space.to_tiles, space.from_tiles, filters);
                        tiling.restore_filters(simd, filters, stride, packed, block.tap_len());
                        block.unpack(simd, packed, gradient, nth > 0);
                    }
                }
                let Some((to, add)) = operands.to else { continue };
                for block in &self.blocks[task] {
                    block.pack(simd, operands.weights, packed);
                    tiling.transform_filters(simd, packed, block.tap_len(), filters, stride);
                    self.multiply(block, tiles.len(), space.from_tiles, space.to_tiles, filters);
                    for (nth, tile) in tiles.clone().enumerate().filter(|_| block.is_last) {
                        tiling.gather(tile, nth, block.written_vectors(), space, to, add);
                        operands.finish_tile(task, tiling, tile, block.written_vectors());
                    }
                }
            }
        }
    }

    unsafe fn multiply<S: Isa>(&self, block: &Block, tiles: usize, from: Vectors<S>, to: Vectors<S>, filters: Floats) {
        let tiling = &self.tiling;
        for position in 0..tiling.positions() {
            let gemm = Gemm {
                simd: from.simd,
                left: from.at(position * tiling.position_stride(tiling.from)).floats().at(block.read.start),
                right: filters.at(position * self.filter_stride()),
                to: to.at(position * tiling.position_stride(tiling.to)).floats().at(block.written.start),
                rows: &self.rows[..tiles],
                row_steps: [tiling.from, tiling.to].map(|map| Tiling::tile_stride(map) * S::F32_LANES),
                runs: &[Run { left: 0, right: 0, len: block.read.len() }],
                term_steps: [1, block.written.len()],
                vectors: block.vectors,
                is_diagonal: false,
                add: !block.is_first,
            };
            unsafe { gemm.run() };
        }
    }

    unsafe fn correlate<S: Isa>(&self, block: &Block, tiles: usize, x: Vectors<S>, dy: Vectors<S>, gradients: Floats) {
        let tiling = &self.tiling;
        for position in 0..tiling.positions() {
            let gemm = Gemm {
                simd: x.simd,
                left: x.at(position * tiling.position_stride(tiling.to)).floats().at(block.read.start),
                right: dy.at(position * tiling.position_stride(tiling.from)).floats().at(block.written.start),
                to: gradients.at(position * self.filter_stride()),
                rows: &self.rows[..block.read.len()],
                row_steps: [1, block.written.len()],
                runs: &[Run { left: 0, right: 0, len: tiles }],
                term_steps: [tiling.to, tiling.from].map(|map| Tiling::tile_stride(map) * S::F32_LANES),
                vectors: block.vectors,
                is_diagonal: false,
                add: false,
            };
            unsafe { gemm.run() };
        }
    }
}
