//! Which pixels a direct convolution reads for each that it writes. Pixels are grouped into classes by which taps fall
//! inside the map, so padding costs nothing.

use std::ops::Range;

use itertools::Itertools;

use crate::engine::plan::{Conv, Map};

/// One pixel of one block: where it reads from and where it writes, in its maps' units.
#[derive(Debug, Clone, Copy)]
pub struct Column {
    pub from: u32,
    pub to: u32,
}

/// One tap that a class of pixels shares.
#[derive(Debug, Clone, Copy)]
pub struct Tap {
    /// Added to a column's `from`. It wraps when it is negative.
    pub from: usize,
    /// Within the kernel, row by row.
    pub number: usize,
}

/// Along one axis, for each position written, the taps that reach it and the positions that they read.
pub type Axis = Vec<Vec<(usize, usize)>>;

pub fn axes(conv: &Conv) -> [Axis; 2] {
    let links = |axis: usize, out: usize| conv.shape.window.sources(axis, out, conv.x.size[axis]).collect();
    [0, 1].map(|axis| (0..conv.y.size[axis]).map(|out| links(axis, out)).collect())
}

/// The same links, seen from their other end, which has `len` positions.
fn transposed(axis: &Axis, len: usize) -> Axis {
    let mut turned = vec![Vec::new(); len];
    for (position, links) in axis.iter().enumerate() {
        for &(tap, source) in links {
            turned[source].push((tap, position));
        }
    }
    turned
}

/// The block, row and column of a pixel counted over all blocks.
pub fn locate(index: usize, map: Map) -> (usize, [usize; 2]) {
    let pixel = index % map.pixels();
    (index / map.pixels(), [pixel / map.size[1], pixel % map.size[1]])
}

/// Neighbouring pixels, counted over all blocks, and their columns by class.
pub struct Chunk {
    pub rows: Range<usize>,
    pub by_class: Vec<(usize, Vec<Column>)>,
}

/// The classes of one pass that writes every pixel of a map: the forward pass, or the input gradient.
pub struct Classes {
    pub from: Map,
    pub to: Map,
    taps: Vec<Vec<Tap>>,
    /// For each row and each column that is written: its part of the class's number, and the first position read.
    positions: [Vec<(usize, usize)>; 2],
}

impl Classes {
    pub fn new(conv: &Conv, is_transposed: bool) -> Self {
        let mut axes = axes(conv);
        let (from, to) = if is_transposed { (conv.y, conv.x) } else { (conv.x, conv.y) };
        if is_transposed {
            axes = [0, 1].map(|axis| transposed(&axes[axis], to.size[axis]));
        }
        let [(row_kinds, rows), (column_kinds, columns)] = axes.map(|axis| kinds_along(&axis));
        let tap = |(&(row_tap, down), &(column_tap, right)): (&(usize, usize), &(usize, usize))| Tap {
            from: down.wrapping_mul(from.size[1]).wrapping_add(right).wrapping_mul(from.pitch),
            number: row_tap * conv.shape.window.kernel[1] + column_tap,
        };
        let kinds = row_kinds.iter().cartesian_product(&column_kinds);
        let taps = kinds.map(|(rows, columns)| rows.iter().cartesian_product(columns).map(tap).collect()).collect();
        let rows = rows.into_iter().map(|(kind, origin)| (kind * column_kinds.len(), origin)).collect();
        Self { from, to, taps, positions: [rows, columns] }
    }

    pub fn taps(&self, class: usize) -> &[Tap] {
        &self.taps[class]
    }

    pub fn chunk(&self, rows: Range<usize>) -> Chunk {
        let Self { from, to, .. } = self;
        let mut by_class: Vec<(usize, Vec<Column>)> = Vec::new();
        for index in rows.clone() {
            let (block, [y, x]) = locate(index, *to);
            let [(row_kind, top), (column_kind, left)] = [self.positions[0][y], self.positions[1][x]];
            let source = block * from.pixels() + top * from.size[1] + left;
            let column = Column { from: (source * from.pitch) as u32, to: (index * to.pitch) as u32 };
            match by_class.binary_search_by_key(&(row_kind + column_kind), |&(class, _)| class) {
                Ok(place) => by_class[place].1.push(column),
                Err(place) => by_class.insert(place, (row_kind + column_kind, vec![column])),
            }
        }
        Chunk { rows, by_class }
    }
}

/// The distinct patterns of links, measured from their first, and for each position its pattern and that first.
fn kinds_along(axis: &Axis) -> (Axis, Vec<(usize, usize)>) {
    let mut kinds = indexmap::IndexSet::new();
    let mut positions = Vec::new();
    for links in axis {
        let origin = links.first().map_or(0, |&(_, source)| source);
        let relative = links.iter().map(|&(tap, source)| (tap, source.wrapping_sub(origin))).collect_vec();
        positions.push((kinds.insert_full(relative).0, origin));
    }
    (kinds.into_iter().collect(), positions)
}
