//! Winograd's minimal filtering for 3×3 convolutions: a 4×4 output tile takes 36 multiplications, not 144.
//!
//! Forward, `y = Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A`. The input gradient is the same with `dy` for `x` and the kernel flipped.
//! The weight gradient shares that transform of `dy`: flipped, it is `Gᵀ[Σ (A x Aᵀ) ⊙ (Bᵀ dy B)]G`.

use std::ops::Range;

use itertools::Itertools;

use super::buffers::{Floats, Vectors};
use super::direct::Division;
use super::lanes::{Isa, Lanes};
use super::thread_pool::{pieces, share};
use super::tiles::{Column, Correlation, FORWARD, Product, TRANSPOSED, Tap};
use super::unrolled;
use crate::engine::plan::{Conv, Map, PANEL};

/// Padded with zeros to the largest tile.
type Matrix = [[f32; 6]; 6];
type Patch<S> = [[Lanes<S>; 6]; 6];

/// Bᵀ, G and Aᵀ for outputs of side 3, from the points 0, ±1, 2 and ∞, and of side 4, which adds −2.
const MATRICES: [[Matrix; 3]; 2] = [
    [
        matrix(&[
            &[2., -1., -2., 1.],
            &[0., -2., -1., 1.],
            &[0., 2., -3., 1.],
            &[0., -1., 0., 1.],
            &[0., 2., -1., -2., 1.],
        ]),
        matrix(&[
            &[0.5],
            &[-0.5, -0.5, -0.5],
            &[-SIXTH, SIXTH, -SIXTH],
            &[SIXTH, 2. * SIXTH, 4. * SIXTH],
            &[0., 0., 1.],
        ]),
        matrix(&[&[1., 1., 1., 1.], &[0., 1., -1., 2.], &[0., 1., 1., 4., 1.]]),
    ],
    [
        matrix(&[
            &[4., 0., -5., 0., 1.],
            &[0., -4., -4., 1., 1.],
            &[0., 4., -4., -1., 1.],
            &[0., -2., -1., 2., 1.],
            &[0., 2., -1., -2., 1.],
            &[0., 4., 0., -5., 0., 1.],
        ]),
        matrix(&[
            &[0.25],
            &[-SIXTH, -SIXTH, -SIXTH],
            &[-SIXTH, SIXTH, -SIXTH],
            &[SIXTH / 4., SIXTH / 2., SIXTH],
            &[SIXTH / 4., -SIXTH / 2., SIXTH],
            &[0., 0., 1.],
        ]),
        matrix(&[&[1., 1., 1., 1., 1.], &[0., 1., -1., 2., -2.], &[0., 1., 1., 4., 4.], &[0., 1., -1., 8., -8., 1.]]),
    ],
];
const SIXTH: f32 = 1.0 / 6.0;
const B: usize = 0;
const G: usize = 1;
const A: usize = 2;

const fn matrix(rows: &[&[f32]]) -> Matrix {
    let mut padded = [[0.0; 6]; 6];
    let mut row = 0;
    while row < rows.len() {
        padded[row].split_at_mut(rows[row].len()).0.copy_from_slice(rows[row]);
        row += 1;
    }
    padded
}

/// One of the matrices, or its transpose, times a vector. Zeros and ones fold away at compile time.
#[inline(always)]
fn apply<S: Isa, const OUT: usize, const WHICH: usize, const TURNED: bool>(x: [Lanes<S>; 6]) -> [Lanes<S>; 6] {
    let mut y = [x[0].all(0.0); 6];
    unrolled!(ROW in [0, 1, 2, 3, 4, 5] {
        let mut started = false;
        unrolled!(COLUMN in [5, 4, 3, 2, 1, 0] {
            let factor = const {
                let matrix = &MATRICES[OUT - 3][WHICH];
                if TURNED { matrix[COLUMN][ROW] } else { matrix[ROW][COLUMN] }
            };
            if factor != 0.0 {
                y[ROW] = if started { x[COLUMN].mul_add(x[0].all(factor), y[ROW]) } else { x[COLUMN] * factor };
            }
            started |= factor != 0.0;
        });
        let _ = started;
    });
    y
}

/// `M p Mᵀ` for the square patch `p` of side `$from`, giving one of side `$to`.
macro_rules! transform {
    ($simd:expr, $which:expr, $turned:expr, $from:expr => $to:expr,
     |$r:ident, $c:ident| $load:expr, |$value:ident| $store:expr) => {{
        let zero = Lanes::splat($simd, 0.0);
        let mut half: Patch<S> = [[zero; 6]; 6];
        unrolled!($r in [0, 1, 2, 3, 4, 5] {
            if $r < $from {
                unrolled!($c in [0, 1, 2, 3, 4, 5] { if $c < $from { half[$r][$c] = $load; } });
                half[$r] = apply::<S, OUT, $which, $turned>(half[$r]);
            }
        });
        unrolled!($c in [0, 1, 2, 3, 4, 5] {
            if $c < $to {
                let column = [half[0][$c], half[1][$c], half[2][$c], half[3][$c], half[4][$c], half[5][$c]];
                let whole = apply::<S, OUT, $which, $turned>(column);
                unrolled!($r in [0, 1, 2, 3, 4, 5] { if $r < $to { let $value = whole[$r]; $store; } });
            }
        });
    }};
}

/// The maps of one pass. Going backward, `from` is `dy`, `to` is `dx`, and `x` is there for the weight gradient.
#[derive(Clone, Copy)]
pub struct Operands<S: Isa> {
    pub from: Vectors<S>,
    pub to: Option<(Vectors<S>, bool)>,
    pub x_and_gradient: Option<(Vectors<S>, Floats)>,
    pub weights: Floats,
    /// [`Winograd::filters_len`] floats that all tasks share.
    pub shared: Floats,
    /// [`Winograd::scratch_len`] vectors of the task's own.
    pub scratch: Vectors<S>,
}

pub struct Winograd {
    conv: Conv,
    pub is_backward: bool,
    /// The side of an output tile.
    out: usize,
    from: Map,
    to: Map,
    padding: [usize; 2],
    division: Division,
    /// The most tiles in flight.
    chunk: usize,
    /// Each tile's place in the transformed `from` and `to`.
    columns: Vec<Column>,
    /// The same with the two sides swapped, for the weight gradient.
    swapped: Vec<Column>,
}

impl Winograd {
    /// `None` when the layer is not a plain 3×3, or when direct convolution would be as fast.
    pub fn new(conv: &Conv, is_backward: bool, division: Division) -> Option<Self> {
        let shape = conv.shape;
        let window = conv.shape.window;
        let is_plain = window.kernel == [3, 3] && window.stride == [1, 1] && window.dilation == [1, 1];
        let has_whole_vectors = (shape.tap_len() * 4).is_multiple_of(division.vector_bytes);
        if !is_plain
            || shape.groups > 1
            || shape.depthwise
            || !has_whole_vectors
            || window.padding.as_flattened().iter().any(|&p| p > 2)
        {
            return None;
        }
        let (from, to) = if is_backward { (conv.y, conv.x) } else { (conv.x, conv.y) };
        let padding = window.padding.map(|[before, _]| if is_backward { 2 - before } else { before });

        // Costs in vector multiplications, with measured allowances for the transforms.
        let pairs = from.channels * to.channels;
        let lanes = division.vector_bytes / 4;
        let cost = |out: usize| {
            let tiles = division.blocks * to.size[0].div_ceil(out) * to.size[1].div_ceil(out);
            let positions = (out + 2).pow(2);
            let per_task = tiles.div_ceil(division.tasks);
            let filters = pairs * if pairs > 128 * 128 { 64 } else { 24 } / lanes + if is_backward { pairs } else { 0 };
            positions * (per_task * (pairs + 6 * (from.channels + to.channels)) + filters) * division.tasks
        };
        let taps = |axis: usize| {
            (0..conv.y.size[axis]).map(|at| window.sources(axis, at, conv.x.size[axis]).count()).sum::<usize>()
        };
        let out = [4, 3].into_iter().min_by_key(|&out| cost(out))?;
        if cost(out) >= division.blocks * taps(0) * taps(1) * pairs {
            return None;
        }
        let base = if is_backward { 12 } else { 6 };
        let chunk = (base * 16 / lanes.max(4)).max(from.channels.min(to.channels) / 16 * 3).min(48);
        let column =
            |tile: usize| Column { from: (tile * (from.channels | 1)) as u32, to: (tile * (to.channels | 1)) as u32 };
        let columns = (0..chunk).map(column).collect_vec();
        let swapped = columns.iter().map(|column| Column { from: column.to, to: column.from }).collect();
        Some(Self { conv: *conv, is_backward, out, from, to, padding, division, chunk, columns, swapped })
    }

    fn positions(&self) -> usize {
        (self.out + 2).pow(2)
    }

    /// Floats from one position's filters to the next. An odd number of cache lines keeps them in different sets.
    fn filter_stride(&self) -> usize {
        ((self.conv.shape.panels() * self.conv.shape.tap_len()).div_ceil(16) | 1) * 16
    }

    pub fn filters_len(&self) -> usize {
        self.positions() * self.filter_stride()
    }

    /// Vectors from one position's tiles to the next.
    fn tile_stride(&self, map: Map) -> usize {
        (self.chunk * (map.channels | 1)) | 1
    }

    /// Small filters are cheaper to transform in every task than to pass between cores.
    pub fn shares_filters(&self) -> bool {
        self.filters_len() > 1 << 16
    }

    /// The lengths in vectors of a task's zeros, junk, transformed `from` and `to`, filters and filter gradients.
    fn scratch_parts(&self) -> [usize; 6] {
        let row = self.from.channels.max(self.to.channels);
        let filters = self.filters_len() * 4 / self.division.vector_bytes;
        let [from, to] = [self.from, self.to].map(|map| self.positions() * self.tile_stride(map));
        [row, row, from, to, filters * usize::from(!self.shares_filters()), filters * usize::from(self.is_backward)]
    }

    pub fn scratch_len(&self) -> usize {
        self.scratch_parts().iter().sum()
    }

    /// Transforms a task's share of the filters; to be run first when they are shared.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn share_filters<S: Isa>(&self, simd: S, task: usize, weights: Floats, shared: Floats) {
        let panels = share(self.conv.shape.panels(), task, self.division.tasks);
        unsafe {
            if self.out == 4 {
                self.filters::<S, 4>(simd, panels, weights, shared)
            } else {
                self.filters::<S, 3>(simd, panels, weights, shared)
            }
        }
    }

    /// # Safety
    /// The operands must be those that this pass was made for, with scratch memory of the lengths that it asks.
    pub unsafe fn run<S: Isa>(&self, task: usize, operands: Operands<S>) {
        unsafe {
            if self.out == 4 { self.run_sized::<S, 4>(task, operands) } else { self.run_sized::<S, 3>(task, operands) }
        }
    }

    unsafe fn run_sized<S: Isa, const OUT: usize>(&self, task: usize, operands: Operands<S>) {
        let simd = operands.from.simd;
        let shape = self.conv.shape;
        let parts = self.scratch_parts();
        let [zeros, junk, from_tiles, to_tiles, own_filters, filter_gradients] =
            std::array::from_fn(|part| operands.scratch.part(parts[..part].iter().sum(), parts[part]));
        let filters = if self.shares_filters() { operands.shared } else { own_filters.floats() };
        let from_stride = self.tile_stride(self.from);
        let to_stride = self.tile_stride(self.to);
        let filter_stride = self.filter_stride();
        let tiles = self.division.blocks * self.to.size[0].div_ceil(OUT) * self.to.size[1].div_ceil(OUT);
        unsafe {
            zeros.floats().slice(parts[0] * S::F32_LANES).fill(0.0);
            filter_gradients.floats().slice(parts[5] * S::F32_LANES).fill(0.0);
            if !self.shares_filters() {
                self.filters::<S, OUT>(simd, 0..shape.panels(), operands.weights, filters);
            }
            for tiles in pieces(share(tiles, task, self.division.tasks), self.chunk) {
                self.scatter::<S, OUT, B, false>(tiles.clone(), operands.from, zeros, from_tiles);
                if let Some((x, _)) = operands.x_and_gradient {
                    self.scatter::<S, OUT, A, true>(tiles.clone(), x, zeros, to_tiles);
                }
                for position in 0..self.positions() {
                    let from = from_tiles.at(position * from_stride);
                    let to = to_tiles.at(position * to_stride);
                    if self.is_backward {
                        self.correlate(tiles.len(), to, from, filter_gradients.floats().at(position * filter_stride));
                    }
                    if operands.to.is_some() {
                        self.multiply(tiles.len(), from, to, filters.at(position * filter_stride));
                    }
                }
                if let Some((to, add)) = operands.to {
                    self.gather::<S, OUT>(tiles, to_tiles, to, junk, add);
                }
            }
            if let Some((_, gradient)) = operands.x_and_gradient {
                self.weight_gradient::<S, OUT>(simd, filter_gradients.floats(), gradient);
            }
        }
    }

    unsafe fn multiply<S: Isa>(&self, tiles: usize, from: Vectors<S>, to: Vectors<S>, filters: Floats) {
        let panel_len = self.conv.shape.tap_len();
        for channel in (0..self.to.channels).step_by(PANEL) {
            let product = Product {
                from,
                to: to.at(channel),
                weights: filters.at(if self.is_backward { channel * PANEL } else { channel / PANEL * panel_len }),
                panel_len,
                depth: self.from.channels,
                channels: PANEL.min(self.to.channels - channel),
                taps: &[Tap { from: 0, weights: 0 }],
                columns: &self.columns[..tiles],
                add: false,
            };
            unsafe { if self.is_backward { product.run::<TRANSPOSED>() } else { product.run::<FORWARD>() } }
        }
    }

    unsafe fn correlate<S: Isa>(&self, tiles: usize, x: Vectors<S>, dy: Vectors<S>, gradients: Floats) {
        let shape = self.conv.shape;
        for output in (0..shape.outputs).step_by(PANEL) {
            let gradient = gradients.at(output / PANEL * shape.tap_len());
            let outputs = PANEL.min(shape.outputs - output);
            let inputs = Some(shape.inputs);
            let columns = &self.swapped[..tiles];
            unsafe { Correlation { x, dy: dy.at(output), gradient, inputs, outputs, columns }.run() };
        }
    }

    /// The pixels of a tile in `map`, starting `margin` before it; `outside` stands for those off the map.
    #[inline(always)]
    fn pixels<S: Isa>(
        &self,
        tile: usize,
        map: Map,
        margin: [usize; 2],
        start: Vectors<S>,
        outside: Vectors<S>,
    ) -> [[Vectors<S>; 6]; 6] {
        let [down, across] = self.to.size.map(|side| side.div_ceil(self.out));
        let block = tile / (down * across);
        let top = tile / across % down * self.out;
        let left = tile % across * self.out;
        let mut pixels = [[outside; 6]; 6];
        for (row, pixels) in pixels.iter_mut().enumerate() {
            for (column, pixel) in pixels.iter_mut().enumerate() {
                let y = (top + row).wrapping_sub(margin[0]);
                let x = (left + column).wrapping_sub(margin[1]);
                if y < map.size[0] && x < map.size[1] {
                    *pixel = start.at(block * map.block_len() + (y * map.size[1] + x) * map.pitch);
                }
            }
        }
        pixels
    }

    /// Transforms patches of `from` by Bᵀ, or tiles shaped like `to` by A.
    #[inline(never)]
    unsafe fn scatter<S: Isa, const OUT: usize, const WHICH: usize, const TURNED: bool>(
        &self,
        tiles: Range<usize>,
        source: Vectors<S>,
        zeros: Vectors<S>,
        transformed: Vectors<S>,
    ) {
        let (map, margin) = if WHICH == B { (self.from, self.padding) } else { (self.to, [0, 0]) };
        let stride = self.tile_stride(map);
        source.simd.vectorize(
            #[inline(always)]
            move || {
                for (nth, tile) in tiles.enumerate() {
                    let pixels = self.pixels(tile, map, margin, source, zeros);
                    for channel in 0..map.channels {
                        let to = transformed.at(nth * (map.channels | 1) + channel);
                        let side = if WHICH == B { OUT + 2 } else { OUT };
                        transform!(source.simd, WHICH, TURNED, side => OUT + 2,
                            |R, C| unsafe { pixels[R][C].get(channel) },
                            |value| unsafe { to.set((R * (OUT + 2) + C) * stride, value) });
                    }
                }
            },
        );
    }

    #[inline(never)]
    unsafe fn gather<S: Isa, const OUT: usize>(
        &self,
        tiles: Range<usize>,
        transformed: Vectors<S>,
        to: Vectors<S>,
        junk: Vectors<S>,
        add: bool,
    ) {
        let stride = self.tile_stride(self.to);
        let channels = self.to.channels;
        to.simd.vectorize(
            #[inline(always)]
            move || {
                for (nth, tile) in tiles.enumerate() {
                    let pixels = self.pixels(tile, self.to, [0, 0], to, junk);
                    for channel in 0..channels {
                        let from = transformed.at(nth * (channels | 1) + channel);
                        transform!(to.simd, A, false, OUT + 2 => OUT,
                            |R, C| unsafe { from.get((R * (OUT + 2) + C) * stride) },
                            |value| unsafe { pixels[R][C].put(channel, value, add) });
                    }
                }
            },
        );
    }

    /// Where tap `(row, column)` starts within a panel, with the kernel flipped for the backward pass.
    #[inline(always)]
    fn tap(&self, row: usize, column: usize) -> usize {
        (if self.is_backward { 8 - (row * 3 + column) } else { row * 3 + column }) * self.conv.shape.tap_len()
    }

    #[inline(never)]
    unsafe fn filters<S: Isa, const OUT: usize>(
        &self,
        simd: S,
        panels: Range<usize>,
        weights: Floats,
        filters: Floats,
    ) {
        let shape = self.conv.shape;
        let stride = self.filter_stride();
        simd.vectorize(
            #[inline(always)]
            move || {
                for panel in panels {
                    for at in (0..shape.tap_len()).step_by(S::F32_LANES) {
                        let from = weights.at(panel * shape.panel_len() + at);
                        let to = filters.at(panel * shape.tap_len() + at);
                        transform!(simd, G, false, 3 => OUT + 2,
                            |R, C| unsafe { Vectors::new(simd, from.at(self.tap(R, C))).get(0) },
                            |value| unsafe { Vectors::new(simd, to.at((R * (OUT + 2) + C) * stride)).set(0, value) });
                    }
                }
            },
        );
    }

    #[inline(never)]
    unsafe fn weight_gradient<S: Isa, const OUT: usize>(&self, simd: S, filters: Floats, gradient: Floats) {
        let shape = self.conv.shape;
        let stride = self.filter_stride();
        simd.vectorize(
            #[inline(always)]
            move || {
                for panel in 0..shape.panels() {
                    for at in (0..shape.tap_len()).step_by(S::F32_LANES) {
                        let from = filters.at(panel * shape.tap_len() + at);
                        let to = gradient.at(panel * shape.panel_len() + at);
                        transform!(simd, G, true, OUT + 2 => 3,
                            |R, C| unsafe { Vectors::new(simd, from.at((R * (OUT + 2) + C) * stride)).get(0) },
                            |value| unsafe { Vectors::new(simd, to.at(self.tap(R, C))).set(0, value) });
                    }
                }
            },
        );
    }
}
