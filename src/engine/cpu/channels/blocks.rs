//! Blocks of a convolution's weights, and copying them between their stored panels and the order that a pass reads.

use std::ops::Range;

use crate::engine::cpu::buffers::{Floats, Vectors};
use crate::engine::cpu::conv::Division;
use crate::engine::cpu::lanes::{Isa, Lanes};
use crate::engine::cpu::thread_pool::pieces;
use crate::engine::plan::{ConvShape, PANEL};

/// Blocks that give neighbouring channels, up to so many, come one after another and so find their input in the cache.
const NEIGHBOURS: usize = 64;

/// The weights from some channels that a pass reads to a few vectors of those that it writes. Packed, they lie as
/// `[tap][channel read][channel written]`, with zeros where two channels are of different groups.
#[derive(Clone)]
pub struct Block {
    shape: ConvShape,
    is_transposed: bool,
    /// Whole vectors, so it may reach past the last channel.
    pub written: Range<usize>,
    /// A depthwise layer has one, which stands for each channel's own.
    pub read: Range<usize>,
    pub vectors: usize,
    /// Among the blocks that write these channels.
    pub is_first: bool,
    pub is_last: bool,
}

/// The part of a block that lies in one panel.
struct Patch {
    /// Where its first weight is among the stored ones, and in the packed block.
    stored: usize,
    packed: usize,
    inputs: usize,
    outputs: usize,
}

fn overlap(a: &Range<usize>, b: Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Block {
    /// The blocks that write `vectors`, each reading at most `most_read` channels.
    pub fn cover(
        shape: ConvShape,
        is_transposed: bool,
        vectors: Range<usize>,
        division: Division,
        most_read: usize,
    ) -> Vec<Self> {
        let is_transposed = is_transposed && !shape.depthwise;
        let [read, written] = if is_transposed { [shape.outputs, shape.inputs] } else { [shape.inputs, shape.outputs] };
        let lanes = division.lanes;
        // A block wider than a group would be mostly zeros.
        let widest = if shape.groups > 1 { (written / lanes).max(1) } else { usize::MAX }.min(division.registers / 8);
        let mut blocks = Vec::new();
        let mut start = vectors.start;
        while start < vectors.end {
            let count = 1 << widest.min(vectors.end - start).ilog2();
            let channels = start * lanes..(start + count) * lanes;
            let groups = channels.start / written..channels.end.div_ceil(written).min(shape.groups);
            let all = groups.start * read..groups.end * read;
            // Whole vectors of channels transpose fastest.
            for (nth, piece) in pieces(0..all.len().div_ceil(lanes), (most_read / lanes).max(1)).enumerate() {
                let own = overlap(&all, all.start + piece.start * lanes..all.start + piece.end * lanes);
                let is_last = own.end == all.end;
                let written = channels.clone();
                let block =
                    Self { shape, is_transposed, written, read: own, vectors: count, is_first: nth == 0, is_last };
                blocks.push((channels.start / NEIGHBOURS, nth, block));
            }
            start += count;
        }
        blocks.sort_by_key(|&(neighbours, nth, _)| (neighbours, nth));
        blocks.into_iter().map(|(_, _, block)| block).collect()
    }

    /// The floats of one tap.
    pub fn tap_len(&self) -> usize {
        self.read.len() * self.written.len()
    }

    pub fn len(&self) -> usize {
        self.shape.window.taps() * self.tap_len()
    }

    /// The first channel of the input that it needs.
    pub fn first_read(&self) -> usize {
        if self.shape.depthwise { self.written.start } else { self.read.start }
    }

    /// The vectors that it writes.
    pub fn written_vectors(&self) -> Range<usize> {
        let first = self.written.start / (self.written.len() / self.vectors);
        first..first + self.vectors
    }

    #[inline(always)]
    fn each_patch(&self, mut visit: impl FnMut(Patch)) {
        let shape = &self.shape;
        let width = self.written.len();
        let (inputs, outputs) =
            if self.is_transposed { (&self.written, &self.read) } else { (&self.read, &self.written) };
        for group in outputs.start / shape.outputs..outputs.end.div_ceil(shape.outputs).min(shape.groups) {
            let own_inputs = overlap(inputs, group * shape.inputs..(group + 1) * shape.inputs);
            let own_outputs = overlap(outputs, group * shape.outputs..(group + 1) * shape.outputs);
            let mut output = own_outputs.start;
            while output < own_outputs.end && !own_inputs.is_empty() {
                let within = output - group * shape.outputs;
                let count = (PANEL - within % PANEL).min(own_outputs.end - output);
                let panel = group * shape.group_len() + within / PANEL * shape.panel_len();
                let stored = panel + (own_inputs.start - group * shape.inputs) * PANEL + within % PANEL;
                let place = [own_inputs.start - inputs.start, output - outputs.start];
                let packed = if self.is_transposed { place[1] * width + place[0] } else { place[0] * width + place[1] };
                for tap in 0..shape.window.taps() {
                    let stored = stored + tap * shape.tap_len();
                    visit(Patch {
                        stored,
                        packed: packed + tap * self.tap_len(),
                        inputs: own_inputs.len(),
                        outputs: count,
                    });
                }
                output += count;
            }
        }
    }

    /// # Safety
    /// `weights` must be those of the block's layer, and `packed` must have room for the block.
    #[inline(never)]
    pub unsafe fn pack<S: Isa>(&self, simd: S, weights: Floats, packed: Floats) {
        let width = self.written.len();
        if self.shape.groups > 1 {
            unsafe { packed.slice(self.len()) }.fill(0.0);
        }
        let steps = if self.is_transposed { [1, width] } else { [width, 1] };
        simd.enabled(
            #[inline(always)]
            || {
                self.each_patch(
                    #[inline(always)]
                    |patch| unsafe {
                        let from = weights.at(patch.stored);
                        let to = packed.at(patch.packed);
                        let mut done = 0;
                        if patch.outputs == PANEL && self.is_transposed {
                            while done + S::F32_LANES <= patch.inputs {
                                transpose(Vectors::new(simd, from.at(done * PANEL)), to.at(done), width);
                                done += S::F32_LANES;
                            }
                        } else if patch.outputs == PANEL {
                            for input in 0..patch.inputs {
                                to.at(input * width).slice(PANEL).copy_from_slice(from.at(input * PANEL).slice(PANEL));
                            }
                            return;
                        }
                        for input in done..patch.inputs {
                            for output in 0..patch.outputs {
                                to.at(input * steps[0] + output * steps[1]).slice(1)[0] =
                                    from.get(input * PANEL + output);
                            }
                        }
                    },
                );
            },
        );
    }

    /// Stores a packed block of the gradient, or adds it. The places that only fill a panel are left alone.
    ///
    /// # Safety
    /// As for [`pack`](Self::pack), and the block must not be transposed.
    #[inline(never)]
    pub unsafe fn unpack<S: Isa>(&self, simd: S, packed: Floats, gradient: Floats, add: bool) {
        let width = self.written.len();
        simd.enabled(
            #[inline(always)]
            || {
                self.each_patch(
                    #[inline(always)]
                    |patch| unsafe {
                        for input in 0..patch.inputs {
                            let from = packed.at(patch.packed + input * width);
                            let to = gradient.at(patch.stored + input * PANEL);
                            // A constant length makes a whole panel's row one vector.
                            if patch.outputs == PANEL {
                                put(from.slice(PANEL), to.slice(PANEL), add);
                            } else {
                                put(from.slice(patch.outputs), to.slice(patch.outputs), add);
                            }
                        }
                    },
                );
            },
        );
    }
}

#[inline(always)]
fn put(from: &[f32], to: &mut [f32], add: bool) {
    if add {
        for (to, from) in to.iter_mut().zip(from) {
            *to += from;
        }
    } else {
        to.copy_from_slice(from);
    }
}

/// Turns a panel's weights for a vector of inputs into a vector for each of its outputs, `stride` floats apart.
#[inline(always)]
unsafe fn transpose<S: Isa>(from: Vectors<S>, to: Floats, stride: usize) {
    let mut vectors = [Lanes::splat(from.simd, 0.0); PANEL];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = unsafe { from.get(index) };
    }
    // Each round moves the lowest bit of an element's index to the top.
    for _ in 0..PANEL.ilog2() {
        let old = vectors;
        for pair in 0..PANEL / 2 {
            [vectors[pair], vectors[PANEL / 2 + pair]] = old[2 * pair].evens_and_odds(old[2 * pair + 1]);
        }
    }
    for (output, vector) in vectors.into_iter().enumerate() {
        unsafe { Vectors::new(from.simd, to.at(output * stride)).set(0, vector) };
    }
}
