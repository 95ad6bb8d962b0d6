//! Direct convolution of any geometry.

use std::ops::Range;

use itertools::Itertools;

use super::tiles::{Correlation, DEPTHWISE, FORWARD, Product, TRANSPOSED};
use crate::engine::cpu::buffers::{Floats, Vectors};
use crate::engine::cpu::conv::{Division, Operands};
use crate::engine::cpu::lanes::Isa;
use crate::engine::cpu::pixels::{Chunk, Classes, Column, axes, locate};
use crate::engine::cpu::thread_pool::{pieces, share};
use crate::engine::plan::{Conv, ConvShape, PANEL};

/// Channels summed in one go, so that a chunk's inputs stay in the second-level cache for all of its panels.
const DEPTH: usize = 128;
const CHUNK_BYTES: usize = 192 << 10;
/// Columns of a weight-gradient chunk: their panel of `dy` stays in the first-level cache.
const GRADIENT_COLUMNS: usize = 64;

/// The lists of chunks that the tasks need. They normally take columns, and so meet their own data again in the next
/// layer. With few columns and many weights they all take one list, and share the channels, so that each weight is
/// fetched once.
fn list_count(shape: &ConvShape, columns: usize, division: Division) -> usize {
    if columns < division.tasks || shape.weights_len() > 1024 * columns { 1 } else { division.tasks }
}

/// A task's chunks, and its panels out of so many.
fn own<T>(lists: &[Vec<T>], panels: usize, task: usize, tasks: usize) -> (&[T], Range<usize>) {
    match lists {
        [all] => (all, share(panels, task, tasks)),
        lists => (&lists[task], 0..panels),
    }
}

/// One pass that writes every pixel of a map: the forward pass, or the input gradient.
pub struct Sweep {
    shape: ConvShape,
    is_transposed: bool,
    classes: Classes,
    chunks: Vec<Vec<Chunk>>,
    tasks: usize,
}

impl Sweep {
    pub fn new(conv: &Conv, is_transposed: bool, division: Division) -> Self {
        let shape = conv.shape;
        let classes = Classes::new(conv, is_transposed);
        let Classes { from, to, .. } = classes;
        let columns = division.blocks * to.pixels();
        let depth = if shape.groups > 1 || shape.depthwise { from.channels } else { from.channels.min(DEPTH) };
        let read_per_column = depth * from.pixels().div_ceil(to.pixels()).min(shape.window.taps());
        let most = (CHUNK_BYTES / (read_per_column * 4 * division.lanes)).clamp(48, 384);
        let lists = list_count(&shape, columns, division);
        let of_task = |task| pieces(share(columns, task, lists), most).map(|rows| classes.chunk(rows)).collect();
        let chunks = (0..lists).map(of_task).collect();
        Self { shape, is_transposed, classes, chunks, tasks: division.tasks }
    }

    /// Calls `between` before each chunk, with the share of the task's work that will then be done.
    ///
    /// # Safety
    /// The pointers must be to the maps and weights that this sweep was made for.
    pub unsafe fn run<S: Isa>(
        &self,
        task: usize,
        operands: Operands<'_, S>,
        to: Vectors<S>,
        add: bool,
        mut between: impl FnMut(f32),
    ) {
        let shape = &self.shape;
        let (depth, width) = match (shape.depthwise, self.is_transposed) {
            (false, true) => (shape.outputs, shape.inputs),
            _ => (shape.inputs, shape.outputs),
        };
        let panels = width.div_ceil(PANEL);
        let (chunks, mine) = own(&self.chunks, shape.groups * panels, task, self.tasks);
        let first_channel = |panel: usize| panel / panels * width + panel % panels * PANEL;
        for (nth, chunk) in chunks.iter().enumerate() {
            between((nth + 1) as f32 / chunks.len() as f32);
            for (first, panel) in (0..depth).step_by(DEPTH).cartesian_product(mine.clone()) {
                let group = panel / panels;
                let channel = panel % panels * PANEL;
                let (input, output) =
                    if self.is_transposed && !shape.depthwise { (channel, first) } else { (first, channel) };
                for (class, columns) in &chunk.by_class {
                    let product = Product {
                        from: operands.from.at(if shape.depthwise { channel } else { group * depth + first }),
                        to: to.at(first_channel(panel)),
                        weights: operands
                            .weights
                            .at(group * shape.group_len() + output / PANEL * shape.panel_len() + input * PANEL),
                        tap_len: shape.tap_len(),
                        panel_len: shape.panel_len(),
                        depth: DEPTH.min(depth - first),
                        channels: PANEL.min(width - channel),
                        taps: self.classes.taps(*class),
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
            if let Some(finish) = operands.finish {
                finish(task, chunk.rows.clone(), first_channel(mine.start)..first_channel(mine.end));
            }
        }
    }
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
        let lists = list_count(&shape, columns, division);
        let most = GRADIENT_COLUMNS * 16 / division.lanes.max(4) / if shape.depthwise { 2 } else { 1 };
        let chunks = (0..lists).map(|task| pieces(share(columns, task, lists), most).map(chunk).collect()).collect();
        Self { shape, chunks, tasks: division.tasks }
    }

    /// Whether each task sums its own columns into a whole gradient of its own.
    pub fn has_partials(&self) -> bool {
        self.chunks.len() > 1
    }

    /// Takes a task's chunks from number `done` up to this share of them all, and counts them in `done`.
    ///
    /// # Safety
    /// The pointers must be to the maps that this sweep was made for, and to the task's gradient.
    pub unsafe fn run<S: Isa>(
        &self,
        task: usize,
        [x, dy]: [Vectors<S>; 2],
        gradient: Floats,
        done: &mut usize,
        share: f32,
    ) {
        let shape = &self.shape;
        let panels = self.shape.panels();
        let (chunks, mine) = own(&self.chunks, shape.groups * panels, task, self.tasks);
        let end = ((share * chunks.len() as f32).ceil() as usize).clamp(*done, chunks.len());
        for (number, inputs) in (std::mem::replace(done, end)..end).cartesian_product(pieces(0..shape.inputs, 96)) {
            for panel in mine.clone() {
                let group = panel / panels;
                let output = panel % panels * PANEL;
                for (tap, columns) in chunks[number].iter().enumerate() {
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
