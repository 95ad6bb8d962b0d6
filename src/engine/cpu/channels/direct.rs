//! Direct convolution of any geometry.

use std::ops::Range;

use super::Split;
use super::blocks::Block;
use super::gemm::{Gemm, ROWS, Run, counted_rows, extend_runs};
use crate::engine::cpu::buffers::Floats;
use crate::engine::cpu::conv::{Operands, Wanted};
use crate::engine::cpu::lanes::Isa;
use crate::engine::cpu::pixels::{Axis, Chunk, Classes, Column, axes};
use crate::engine::cpu::thread_pool::pieces;
use crate::engine::plan::Conv;

/// The floats of packed weights that are in use at once. They stay in the second-level cache.
const SLAB_LEN: usize = 48 << 10;
/// A block's depth is cut so that blocks for this many channels make one slab.
const SLAB_WIDTH: usize = 64;
/// Pixels whose inputs stay in the cache for all the blocks of a slab.
const CHUNK: usize = 16 * ROWS;
/// Pixels that a tile of the weight gradient sums in one go.
const GRADIENT_CHUNK: usize = 128;

pub struct Direct {
    conv: Conv,
    pub(super) split: Split,
    sweep: Option<Sweep>,
    gradient: Option<Gradient>,
}

/// One pass that writes every pixel of a map: the forward pass, or the input gradient.
struct Sweep {
    classes: Classes,
    /// Each task's own, or one list that all tasks take.
    chunks: Vec<Vec<Chunk>>,
    blocks: Vec<Vec<Block>>,
}

struct Gradient {
    blocks: Vec<Vec<Block>>,
    rows: Vec<Column>,
    /// For each of the output's rows, its taps and the input's rows that they read.
    vertical: Axis,
    /// For each tap across, the output's columns in which it falls inside the map, and the first that it reads.
    horizontal: Vec<(Range<usize>, usize)>,
}

/// Blocks that are packed together, each with its place in the slab.
fn slabs(blocks: &[Block]) -> Vec<Vec<(&Block, usize)>> {
    let mut slabs: Vec<Vec<_>> = Vec::new();
    let mut len = 0;
    for block in blocks {
        match slabs.last_mut().filter(|_| len + block.len() <= SLAB_LEN) {
            Some(slab) => slab.push((block, len)),
            None => {
                len = 0;
                slabs.push(vec![(block, 0)]);
            }
        }
        len += block.len();
    }
    slabs
}

impl Direct {
    pub(super) fn new(conv: &Conv, wanted: Wanted, split: Split) -> Self {
        let most_read = SLAB_LEN / SLAB_WIDTH / conv.shape.window.taps();
        let sweep = wanted.map.then(|| {
            let classes = Classes::new(conv, wanted.is_backward);
            let pixels = split.division.blocks * if wanted.is_backward { conv.x } else { conv.y }.pixels();
            let lists = if split.by_weights { 1 } else { split.division.tasks };
            let of_task = |task| {
                let own = split.pixels(pixels, task);
                own.clone().step_by(CHUNK).map(|start| classes.chunk(start..own.end.min(start + CHUNK))).collect()
            };
            let chunks = (0..lists).map(of_task).collect();
            Sweep { classes, chunks, blocks: split.blocks(conv, wanted.is_backward, most_read) }
        });
        let gradient = wanted.weight_gradient.then(|| {
            let [vertical, across] = axes(conv);
            let mut horizontal = vec![(0..0, 0); conv.shape.window.kernel[1]];
            for (column, links) in across.iter().enumerate() {
                for &(tap, source) in links {
                    if horizontal[tap].0.is_empty() {
                        horizontal[tap] = (column..column, source);
                    }
                    horizontal[tap].0.end = column + 1;
                }
            }
            let blocks = split.blocks(conv, false, most_read);
            let rows = counted_rows(blocks.iter().flatten().map(|block| block.read.len()).max().unwrap_or(0));
            Gradient { blocks, rows, vertical, horizontal }
        });
        Self { conv: *conv, split, sweep, gradient }
    }

    pub fn scratch_len(&self) -> usize {
        let lists = self.sweep.iter().map(|sweep| &sweep.blocks).chain(self.gradient.iter().map(|it| &it.blocks));
        lists.flatten().flatten().map(Block::len).fold(SLAB_LEN, usize::max)
    }

    pub unsafe fn run<S: Isa>(&self, task: usize, operands: Operands<'_, S>, scratch: Floats) {
        if let (Some(gradient), Some((x, to))) = (&self.gradient, operands.x_and_gradient) {
            unsafe { self.weight_gradient(gradient, task, operands, x.floats(), to, scratch) };
        }
        if let (Some(sweep), Some((to, add))) = (&self.sweep, operands.to) {
            unsafe { self.sweep(sweep, task, operands, to.floats(), add, scratch) };
        }
    }

    unsafe fn sweep<S: Isa>(
        &self,
        sweep: &Sweep,
        task: usize,
        operands: Operands<'_, S>,
        to: Floats,
        add: bool,
        scratch: Floats,
    ) {
        let simd = operands.from.simd;
        let mut runs = Vec::new();
        for slab in slabs(&sweep.blocks[task]) {
            for &(block, place) in &slab {
                unsafe { block.pack(simd, operands.weights, scratch.at(place)) };
            }
            for chunk in &sweep.chunks[task.min(sweep.chunks.len() - 1)] {
                for &(block, place) in &slab {
                    let term_steps = [1, block.written.len()];
                    for (class, rows) in &chunk.by_class {
                        runs.clear();
                        for tap in sweep.classes.taps(*class) {
                            let run =
                                Run { left: tap.from, right: tap.number * block.tap_len(), len: block.read.len() };
                            extend_runs(&mut runs, run, term_steps);
                        }
                        let gemm = Gemm {
                            simd,
                            left: operands.from.floats().at(block.first_read()),
                            right: scratch.at(place),
                            to: to.at(block.written.start),
                            rows,
                            row_steps: [1, 1],
                            runs: &runs,
                            term_steps,
                            vectors: block.vectors,
                            is_diagonal: self.conv.shape.depthwise,
                            add: add || !block.is_first,
                        };
                        if !(gemm.add && runs.is_empty()) {
                            unsafe { gemm.run() };
                        }
                    }
                    if let Some(finish) = operands.finish.filter(|_| block.is_last) {
                        finish(task, chunk.rows.clone(), block.written_vectors());
                    }
                }
            }
        }
    }

    /// The pixels of these lines of the output, as the terms of one tap's gradient.
    fn terms(&self, gradient: &Gradient, tap: usize, lines: Range<usize>, steps: [usize; 2], runs: &mut Vec<Run>) {
        let Conv { x, y, shape, .. } = self.conv;
        let (columns, first_source) = &gradient.horizontal[tap % shape.window.kernel[1]];
        runs.clear();
        for line in lines {
            let links = &gradient.vertical[line % y.size[0]];
            let Some(&(_, source)) = links.iter().find(|&&(own, _)| own == tap / shape.window.kernel[1]) else {
                continue;
            };
            let pixel = (line / y.size[0] * x.size[0] + source) * x.size[1] + first_source;
            let run =
                Run { left: pixel * x.pitch, right: (line * y.size[1] + columns.start) * y.pitch, len: columns.len() };
            extend_runs(runs, run, steps);
        }
    }

    unsafe fn weight_gradient<S: Isa>(
        &self,
        gradient: &Gradient,
        task: usize,
        operands: Operands<'_, S>,
        x: Floats,
        to: Floats,
        scratch: Floats,
    ) {
        let simd = operands.from.simd;
        let Conv { shape, y, .. } = self.conv;
        let lines = self.split.pixels(self.split.division.blocks * y.size[0], task);
        let term_steps = [shape.window.stride[1] * self.conv.x.pitch, y.pitch];
        let mut runs = Vec::new();
        for slab in slabs(&gradient.blocks[task]) {
            if lines.is_empty() {
                unsafe { scratch.slice(self.scratch_len()) }.fill(0.0);
            }
            for (nth, lines) in pieces(lines.clone(), GRADIENT_CHUNK.div_ceil(y.size[1])).enumerate() {
                for tap in 0..shape.window.taps() {
                    self.terms(gradient, tap, lines.clone(), term_steps, &mut runs);
                    for &(block, place) in &slab {
                        let gemm = Gemm {
                            simd,
                            left: x.at(block.first_read()),
                            right: operands.from.floats().at(block.written.start),
                            to: scratch.at(place + tap * block.tap_len()),
                            rows: &gradient.rows[..block.read.len()],
                            row_steps: [1, block.written.len()],
                            runs: &runs,
                            term_steps,
                            vectors: block.vectors,
                            is_diagonal: shape.depthwise,
                            add: nth > 0,
                        };
                        unsafe { gemm.run() };
                    }
                }
            }
            for &(block, place) in &slab {
                unsafe { block.unpack(simd, scratch.at(place), to, false) };
            }
        }
    }
}
