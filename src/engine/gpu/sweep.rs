//! The table of terms that a convolution's kernels follow. kernels/sweep.cuh reads it.

use itertools::iproduct;

use super::launch::{Argument, Pointer, QUAD};
use super::tiles::SLAB;
use crate::engine::plan::{Conv, ConvShape, Map, PANEL};

/// A side with its padding must fit in half of a word, with a bit to spare.
pub const MAX_SIDE: usize = 0x7fff;
/// A reach that leads out of every map.
const NOWHERE: u32 = 0x8000_0000;

/// One tap of one channel.
#[derive(Clone, Copy)]
struct Term {
    reach: u32,
    offset: u32,
    weight: u32,
}

const PADDING: Term = Term { reach: NOWHERE, offset: 0, weight: 0 };

/// A convolution in one direction: forward, or transposed to the input gradient.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sweep {
    pub shape: ConvShape,
    pub is_transposed: bool,
    /// The size of the map that is read, and of the one that is written.
    from: [usize; 2],
    to: [usize; 2],
    quads: usize,
}

impl Sweep {
    pub fn new(conv: &Conv, is_transposed: bool, quads: usize) -> Self {
        let [from, to]: [Map; 2] = if is_transposed { [conv.y, conv.x] } else { [conv.x, conv.y] };
        Self { shape: conv.shape, is_transposed, from: from.size, to: to.size, quads }
    }

    /// Whether a term's channel is one of the weights' outputs. A depthwise layer is the same in both directions.
    fn sums_outputs(&self) -> bool {
        self.is_transposed && !self.shape.depthwise
    }

    /// The channels of a group that a result sums over.
    fn depth(&self) -> usize {
        if self.sums_outputs() { self.shape.outputs } else { self.shape.inputs }
    }

    /// The channels of a group that are written.
    pub fn width(&self) -> usize {
        if self.sums_outputs() { self.shape.inputs } else { self.shape.outputs }
    }

    /// The phases along each axis.
    fn step(&self) -> [usize; 2] {
        if self.is_transposed { [0, 1].map(|axis| self.shape.window.stride[axis].min(self.to[axis])) } else { [1, 1] }
    }

    pub fn phases(&self) -> usize {
        self.step().iter().product()
    }

    /// The columns of the largest phase.
    pub fn columns(&self) -> usize {
        let step = self.step();
        self.to[0].div_ceil(step[0]) * self.to[1].div_ceil(step[1]) * self.quads
    }

    /// A tap's terms. Those over outputs come in fours, since that is how their weights are read.
    fn terms_per_tap(&self) -> usize {
        if self.sums_outputs() { self.depth().next_multiple_of(QUAD) } else { self.depth() }
    }

    /// The terms of each phase.
    pub fn term_counts(&self) -> Vec<usize> {
        let [rows, columns] = self.step();
        let count = |(top, left)| self.taps(0, top).len() * self.taps(1, left).len() * self.terms_per_tap();
        iproduct!(0..rows, 0..columns).map(count).collect()
    }

    /// Along one axis, the taps of a phase, each with how far from the window's start it reads.
    fn taps(&self, axis: usize, phase: usize) -> Vec<(usize, isize)> {
        let window = self.shape.window;
        let stride = window.stride[axis] as isize;
        let mut taps = Vec::new();
        for tap in 0..window.kernel[axis] {
            let forward = (tap * window.dilation[axis]) as isize - window.padding[axis][0] as isize;
            let backward = phase as isize - forward;
            if !self.is_transposed {
                taps.push((tap, forward));
            } else if backward % stride == 0 {
                taps.push((tap, backward / stride));
            }
        }
        taps
    }

    fn terms(&self, top: usize, left: usize) -> Vec<Term> {
        let shape = self.shape;
        let channels = if shape.depthwise { shape.outputs } else { shape.groups * self.depth() };
        let mut terms = Vec::new();
        for ((row, down), (column, across)) in iproduct!(self.taps(0, top), self.taps(1, left)) {
            let pixel = down * self.from[1] as isize + across;
            let tap = (row * shape.window.kernel[1] + column) * shape.tap_len();
            for channel in 0..self.depth() {
                let within = match self.sums_outputs() {
                    true => channel / PANEL * shape.panel_len() + channel % PANEL,
                    false => channel * PANEL,
                };
                // Both wrap around when they are negative, as the kernels' sums do.
                let reach = ((down << 16) + across) as u32;
                let offset = ((pixel * channels as isize + channel as isize) * self.quads as isize) as u32;
                terms.push(Term { reach, offset, weight: (tap + within) as u32 });
            }
            terms.resize(terms.len() + self.terms_per_tap() - self.depth(), PADDING);
        }
        terms
    }

    /// Whole slabs, and one more, since the kernels read ahead.
    fn padded_len(&self) -> usize {
        self.term_counts().into_iter().max().unwrap_or(0).next_multiple_of(SLAB) + SLAB
    }

    pub fn table(&self) -> Vec<u32> {
        let [rows, columns] = self.step();
        let len = self.padded_len();
        let mut words = Vec::new();
        for (top, left) in iproduct!(0..rows, 0..columns) {
            let mut terms = self.terms(top, left);
            let count = terms.len() as u32;
            terms.resize(len, PADDING);
            words.extend(terms.iter().flat_map(|term| [term.reach, term.offset, term.weight, count]));
        }
        words
    }

    /// As the kernels take it, given where its table is.
    pub fn argument(&self, table: Pointer) -> Argument {
        let shape = self.shape;
        let stride = if self.is_transposed { [1, 1] } else { shape.window.stride };
        let sizes = [shape.groups, self.depth(), self.width(), shape.panel_len(), shape.group_len()];
        Argument::new(Some(table), &[&[self.padded_len()][..], &self.step(), &stride, &sizes].concat(), &[])
    }
}
