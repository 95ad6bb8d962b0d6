//! Direct convolution of any geometry. Pixels are grouped by which taps fall inside the map, so padding costs nothing.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;

use super::buffers::{Floats, Vectors};
use super::lanes::Isa;
use super::thread_pool::{pieces, share};
use super::tiles::{Column, Correlation, DEPTHWISE, FORWARD, Product, TRANSPOSED, Tap};
use crate::engine::plan::{Conv, ConvShape, Map, PANEL};

/// Channels summed in one go, so that a chunk's inputs stay in the second-level cache for all of its panels.
const DEPTH: usize = 128;
const CHUNK_BYTES: usize = 192 << 10;
/// Columns of a weight-gradient chunk: their panel of `dy` stays in the first-level cache.
const GRADIENT_COLUMNS: usize = 64;

/// Along one axis, for each position written, the taps that reach it and the positions that they read.
type Axis = Vec<Vec<(usize, usize)>>;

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

fn axes(conv: &Conv) -> [Axis; 2] {
    let links = |axis: usize, out: usize| conv.shape.window.sources(axis, out, conv.x.size[axis]).collect();
    [0, 1].map(|axis| (0..conv.y.size[axis]).map(|out| links(axis, out)).collect())
}

/// How a layer's work is shared out.
#[derive(Debug, Clone, Copy)]
pub struct Division {
    pub blocks: usize,
    pub tasks: usize,
    pub vector_bytes: usize,
}

impl Division {
    /// Tasks normally take columns, and so meet their own data again in the next layer. With few columns and many
    /// weights they take channels, so that each weight is fetched once.
    fn by_channels(&self, shape: &ConvShape, columns: usize) -> bool {
        columns < self.tasks || shape.weights_len() > 1024 * columns
    }
}

/// One pass that writes every pixel of a map: the forward pass, or the input gradient.
pub struct Sweep {
    shape: ConvShape,
    is_transposed: bool,
    /// The taps of each class of pixels.
    classes: Vec<Vec<Tap>>,
    /// Each task's chunks; just one list when the tasks take channels.
    chunks: Vec<Vec<Chunk>>,
    tasks: usize,
}

/// Neighbouring columns, by class.
type Chunk = Vec<(usize, Vec<Column>)>;

impl Sweep {
    pub fn new(conv: &Conv, is_transposed: bool, division: Division) -> Self {
        let shape = conv.shape;
        let mut axes = axes(conv);
        let (from, to) = if is_transposed { (conv.y, conv.x) } else { (conv.x, conv.y) };
        if is_transposed {
            axes = [0, 1].map(|axis| transposed(&axes[axis], to.size[axis]));
        }
        let origin = |links: &[(usize, usize)]| links.first().map_or(0, |&(_, source)| source);
        let relative = |links: &Vec<(usize, usize)>| {
            links.iter().map(|&(tap, at)| (tap, at.wrapping_sub(origin(links)))).collect_vec()
        };
        let [(row_kinds, row_of), (column_kinds, column_of)] =
            [0, 1].map(|axis| distinct(axes[axis].iter().map(relative)));
        let tap = |(&(row_tap, down), &(column_tap, right)): (&(usize, usize), &(usize, usize))| Tap {
            from: down.wrapping_mul(from.size[1]).wrapping_add(right).wrapping_mul(from.pitch),
            weights: (row_tap * shape.window.kernel[1] + column_tap) * shape.tap_len(),
        };
        let classes = row_kinds.iter().cartesian_product(&column_kinds);
        let classes =
            classes.map(|(rows, columns)| rows.iter().cartesian_product(columns).map(tap).collect()).collect();

        let chunk = |indexes: Range<usize>| -> Chunk {
            let classified = indexes.map(|index| {
                let (block, [y, x]) = locate(index, to);
                let source = block * from.pixels() + origin(&axes[0][y]) * from.size[1] + origin(&axes[1][x]);
                let column = Column { from: (source * from.pitch) as u32, to: (index * to.pitch) as u32 };
                (row_of[y] * column_kinds.len() + column_of[x], column)
            });
            classified.into_group_map().into_iter().sorted_by_key(|(class, _)| *class).collect()
        };
        let columns = division.blocks * to.pixels();
        let depth = if shape.groups > 1 || shape.depthwise { from.channels } else { from.channels.min(DEPTH) };
        let read_per_column = depth * from.pixels().div_ceil(to.pixels()).min(shape.window.taps());
        let most = (CHUNK_BYTES / (read_per_column * division.vector_bytes)).clamp(48, 384);
        let lists = if division.by_channels(&shape, columns) { 1 } else { division.tasks };
        let chunks = (0..lists).map(|task| pieces(share(columns, task, lists), most).map(chunk).collect()).collect();
        Self { shape, is_transposed, classes, chunks, tasks: division.tasks }
    }

    /// # Safety
    /// The pointers must be to the maps and weights that this sweep was made for.
    pub unsafe fn run<S: Isa>(&self, task: usize, from: Vectors<S>, to: Vectors<S>, weights: Floats, add: bool) {
        let shape = &self.shape;
        let (depth, width) = match (shape.depthwise, self.is_transposed) {
            (false, true) => (shape.outputs, shape.inputs),
            _ => (shape.inputs, shape.outputs),
        };
        let panels = width.div_ceil(PANEL);
        let (chunks, mine) = match &self.chunks[..] {
            [all] => (all, share(shape.groups * panels, task, self.tasks)),
            lists => (&lists[task], 0..shape.groups * panels),
        };
        for (chunk, first) in chunks.iter().cartesian_product((0..depth).step_by(DEPTH)) {
            for (group, channel) in mine.clone().map(|panel| (panel / panels, panel % panels * PANEL)) {
                let (input, output) =
                    if self.is_transposed && !shape.depthwise { (channel, first) } else { (first, channel) };
                for (class, columns) in chunk {
                    let product = Product {
                        from: from.at(if shape.depthwise { channel } else { group * depth + first }),
                        to: to.at(group * width + channel),
                        weights: weights
                            .at(group * shape.group_len() + output / PANEL * shape.panel_len() + input * PANEL),
                        panel_len: shape.panel_len(),
                        depth: DEPTH.min(depth - first),
                        channels: PANEL.min(width - channel),
                        taps: &self.classes[*class],
                        columns,
                        add: add || first > 0,
                    };
                    unsafe {
                        match (shape.depthwise, self.is_transposed) {
                            _ if product.add && product.taps.is_empty() => {}
                            (true, _) => product.run::<DEPTHWISE>(),
                            (false, true) => product.run::<TRANSPOSED>(),
                            (false, false) => product.run::<FORWARD>(),
                        }
                    }
                }
            }
        }
    }
}

/// The block, row and column of a pixel counted over all blocks.
pub fn locate(index: usize, map: Map) -> (usize, [usize; 2]) {
    let pixel = index % map.pixels();
    (index / map.pixels(), [pixel / map.size[1], pixel % map.size[1]])
}

/// The distinct items, and the index among them of each item.
fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> (Vec<T>, Vec<usize>) {
    let mut kinds = Vec::new();
    let mut known = HashMap::new();
    let index_of = |item: T| {
        *known.entry(item.clone()).or_insert_with(|| {
            kinds.push(item);
            kinds.len() - 1
        })
    };
    let indexes = items.map(index_of).collect();
    (kinds, indexes)
}

/// The pass that takes the weight gradient.
pub struct GradientSweep {
    shape: ConvShape,
    /// For each task, chunk and tap, the columns in which the tap falls inside the map.
    chunks: Vec<Vec<Vec<Vec<Column>>>>,
    tasks: usize,
}

impl GradientSweep {
    pub fn new(conv: &Conv, division: Division) -> Self {
        let Conv { shape, x, y, .. } = *conv;
        let axes = axes(conv);
        let chunk = |indexes: Range<usize>| {
            let mut by_tap = vec![Vec::new(); shape.window.taps()];
            for index in indexes {
                let (block, [row, column]) = locate(index, y);
                for (&(row_tap, down), &(column_tap, right)) in axes[0][row].iter().cartesian_product(&axes[1][column])
                {
                    let from = ((block * x.pixels() + down * x.size[1] + right) * x.pitch) as u32;
                    by_tap[row_tap * shape.window.kernel[1] + column_tap]
                        .push(Column { from, to: (index * y.pitch) as u32 });
                }
            }
            by_tap
        };
        let columns = division.blocks * y.pixels();
        let lists = if division.by_channels(&shape, columns) { 1 } else { division.tasks };
        let most = GRADIENT_COLUMNS * 64 / division.vector_bytes.max(16) / if shape.depthwise { 2 } else { 1 };
        let chunks = (0..lists).map(|task| pieces(share(columns, task, lists), most).map(chunk).collect()).collect();
        Self { shape, chunks, tasks: division.tasks }
    }

    /// Whether each task sums its own columns into a whole gradient of its own.
    pub fn has_partials(&self) -> bool {
        self.chunks.len() > 1
    }

    /// # Safety
    /// The pointers must be to the maps that this sweep was made for, and to the task's gradient.
    pub unsafe fn run<S: Isa>(&self, task: usize, x: Vectors<S>, dy: Vectors<S>, gradient: Floats) {
        let shape = &self.shape;
        let panels = self.shape.panels();
        let (chunks, mine) = match &self.chunks[..] {
            [all] => (all, share(shape.groups * panels, task, self.tasks)),
            lists => (&lists[task], 0..shape.groups * panels),
        };
        for ((number, chunk), inputs) in chunks.iter().enumerate().cartesian_product(pieces(0..shape.inputs, 96)) {
            for panel in mine.clone() {
                let group = panel / panels;
                let output = panel % panels * PANEL;
                for (tap, columns) in chunk.iter().enumerate() {
                    let gradient =
                        gradient.at(panel * shape.panel_len() + tap * shape.tap_len() + inputs.start * PANEL);
                    let correlation = Correlation {
                        x: x.at(if shape.depthwise { output } else { group * shape.inputs + inputs.start }),
                        dy: dy.at(group * shape.outputs + output),
                        gradient,
                        inputs: (!shape.depthwise).then_some(inputs.len()),
                        outputs: PANEL.min(shape.outputs - output),
                        columns,
                    };
                    unsafe {
                        if number == 0 {
                            gradient.slice(inputs.len() * PANEL).fill(0.0);
                        }
                        if !columns.is_empty() {
                            correlation.run();
                        }
                    }
                }
            }
        }
    }
}
