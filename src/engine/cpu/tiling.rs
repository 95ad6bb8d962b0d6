//! Winograd's minimal filtering for 3×3 convolutions: a 4×4 output tile takes 36 multiplications, not 144.
//!
//! Forward, `y = Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A`. The input gradient is the same with `dy` for `x` and the kernel flipped.
//! The weight gradient shares that transform of `dy`: flipped, it is `Gᵀ[Σ (A x Aᵀ) ⊙ (Bᵀ dy B)]G`.

use std::ops::Range;

use super::buffers::{Floats, Vectors};
use super::lanes::{Isa, Lanes};
use super::unrolled;
use crate::engine::plan::{Conv, Map};
use crate::graph::Window;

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

/// Calls a method whose first constant is the side of a tile.
macro_rules! sized {
    ($tiling:ident.$method:ident$(::<$($constant:tt),+>)?($($argument:expr),*)) => {
        if $tiling.out == 4 {
            $tiling.$method::<S, 4 $($(, $constant)+)?>($($argument),*)
        } else {
            $tiling.$method::<S, 3 $($(, $constant)+)?>($($argument),*)
        }
    };
}

/// The taps that fall inside one map, over all its pixels: what direct convolution multiplies for each pair of channels.
pub fn direct_cost(conv: &Conv) -> usize {
    let taps = |axis: usize| -> usize {
        (0..conv.y.size[axis]).map(|at| conv.shape.window.sources(axis, at, conv.x.size[axis]).count()).sum()
    };
    taps(0) * taps(1)
}

/// How one pass cuts its maps into tiles. Going backward, `from` is `dy` and `to` is `dx`. Channels count vectors.
///
/// The unsafe methods have one condition: they are given those maps, and memory of the lengths asked for.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub from: Map,
    pub to: Map,
    pub is_backward: bool,
    /// The side of an output tile.
    pub out: usize,
    pub padding: [usize; 2],
    /// The most tiles in flight.
    pub chunk: usize,
}

/// A task's memory for the tiles in flight, which lie as `[position][tile][channel]`.
#[derive(Clone, Copy)]
pub struct Space<S: Isa> {
    /// What is read, and what is written, in place of a pixel off the map.
    zeros: Vectors<S>,
    junk: Vectors<S>,
    pub from_tiles: Vectors<S>,
    pub to_tiles: Vectors<S>,
}

impl Tiling {
    /// Whether the layer is a plain 3×3.
    pub fn suits(conv: &Conv) -> bool {
        let window = conv.shape.window;
        let is_plain = window.kernel == [3, 3] && window.stride == [1, 1] && window.dilation == [1, 1];
        is_plain
            && conv.shape.groups == 1
            && !conv.shape.depthwise
            && window.padding.as_flattened().iter().all(|&p| p <= 2)
    }

    pub fn new([x, y]: [Map; 2], window: Window, is_backward: bool, out: usize, chunk: usize) -> Self {
        let (from, to) = if is_backward { (y, x) } else { (x, y) };
        let padding = window.padding.map(|[before, _]| if is_backward { 2 - before } else { before });
        Self { from, to, is_backward, out, padding, chunk }
    }

    /// Of one block of samples.
    pub fn tiles(&self) -> usize {
        self.to.size[0].div_ceil(self.out) * self.to.size[1].div_ceil(self.out)
    }

    pub fn positions(&self) -> usize {
        (self.out + 2).pow(2)
    }

    /// Vectors from one transformed tile to the next. Odd strides keep them in different cache sets.
    pub fn tile_stride(map: Map) -> usize {
        map.channels | 1
    }

    /// Vectors from one position's tiles to the next.
    pub fn position_stride(&self, map: Map) -> usize {
        (self.chunk * Self::tile_stride(map)) | 1
    }

    fn space_parts(&self) -> [usize; 4] {
        let row = self.from.channels.max(self.to.channels);
        let [from, to] = [self.from, self.to].map(|map| self.positions() * self.position_stride(map));
        [row, row, from, to]
    }

    /// In vectors.
    pub fn scratch_len(&self) -> usize {
        self.space_parts().iter().sum()
    }

    pub unsafe fn space<S: Isa>(&self, scratch: Vectors<S>) -> Space<S> {
        let parts = self.space_parts();
        let [zeros, junk, from_tiles, to_tiles] =
            std::array::from_fn(|part| scratch.part(parts[..part].iter().sum(), parts[part]));
        unsafe { zeros.floats().slice(parts[0] * S::F32_LANES) }.fill(0.0);
        Space { zeros, junk, from_tiles, to_tiles }
    }

    /// A tile's block, and the row and the column of its corner.
    #[inline(always)]
    fn corner(&self, tile: usize) -> [usize; 3] {
        let [down, across] = self.to.size.map(|side| side.div_ceil(self.out));
        [tile / (down * across), tile / across % down * self.out, tile % across * self.out]
    }

    /// The pixels of `to` in each line of a tile, counted over all blocks.
    pub fn rows_of(&self, tile: usize) -> impl Iterator<Item = Range<usize>> {
        let [block, top, left] = self.corner(tile);
        let [height, width] = self.to.size;
        let right = width.min(left + self.out);
        (top..height.min(top + self.out))
            .map(move |line| (block * height + line) * width)
            .map(move |start| start + left..start + right)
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
        let [block, top, left] = self.corner(tile);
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

    /// Transforms the patches of `from` by Bᵀ.
    pub unsafe fn scatter_patches<S: Isa>(&self, tiles: Range<usize>, from: Vectors<S>, space: Space<S>) {
        unsafe { sized!(self.scatter::<B, false>(tiles, from, space.zeros, space.from_tiles)) }
    }

    /// Transforms the tiles of `x`, which is shaped like `to`, by A.
    pub unsafe fn scatter_tiles<S: Isa>(&self, tiles: Range<usize>, x: Vectors<S>, space: Space<S>) {
        unsafe { sized!(self.scatter::<A, true>(tiles, x, space.zeros, space.to_tiles)) }
    }

    #[inline(never)]
    unsafe fn scatter<S: Isa, const OUT: usize, const WHICH: usize, const TURNED: bool>(
        &self,
        tiles: Range<usize>,
        source: Vectors<S>,
        zeros: Vectors<S>,
        transformed: Vectors<S>,
    ) {
        let (map, margin) = if WHICH == B { (self.from, self.padding) } else { (self.to, [0, 0]) };
        let stride = self.position_stride(map);
        source.simd.enabled(
            #[inline(always)]
            move || {
                for (nth, tile) in tiles.enumerate() {
                    let pixels = self.pixels(tile, map, margin, source, zeros);
                    for channel in 0..map.channels {
                        let to = transformed.at(nth * Self::tile_stride(map) + channel);
                        let side = if WHICH == B { OUT + 2 } else { OUT };
                        transform!(source.simd, WHICH, TURNED, side => OUT + 2,
                            |R, C| unsafe { pixels[R][C].get(channel) },
                            |value| unsafe { to.set((R * (OUT + 2) + C) * stride, value) });
                    }
                }
            },
        );
    }

    /// Turns some channels of the `nth` tile in flight back into pixels.
    pub unsafe fn gather<S: Isa>(
        &self,
        tile: usize,
        nth: usize,
        channels: Range<usize>,
        space: Space<S>,
        to: Vectors<S>,
        add: bool,
    ) {
        unsafe { sized!(self.gather_sized(tile, nth, channels, space, to, add)) }
    }

    #[inline(never)]
    unsafe fn gather_sized<S: Isa, const OUT: usize>(
        &self,
        tile: usize,
        nth: usize,
        channels: Range<usize>,
        space: Space<S>,
        to: Vectors<S>,
        add: bool,
    ) {
        let stride = self.position_stride(self.to);
        let transformed = space.to_tiles.at(nth * Self::tile_stride(self.to));
        to.simd.enabled(
            #[inline(always)]
            move || {
                let pixels = self.pixels(tile, self.to, [0, 0], to, space.junk);
                for channel in channels {
                    let from = transformed.at(channel);
                    transform!(to.simd, A, false, OUT + 2 => OUT,
                        |R, C| unsafe { from.get((R * (OUT + 2) + C) * stride) },
                        |value| unsafe { pixels[R][C].put(channel, value, add) });
                }
            },
        );
    }

    /// The number of tap `(row, column)`, with the kernel flipped for the backward pass.
    #[inline(always)]
    fn tap(&self, row: usize, column: usize) -> usize {
        if self.is_backward { 8 - (row * 3 + column) } else { row * 3 + column }
    }

    /// Transforms nine taps of `tap_len` floats each by G, into positions that lie `stride` floats apart.
    pub unsafe fn transform_filters<S: Isa>(
        &self,
        simd: S,
        weights: Floats,
        tap_len: usize,
        filters: Floats,
        stride: usize,
    ) {
        unsafe { sized!(self.filters::<false>(simd, weights, tap_len, filters, stride)) }
    }

    /// The other way, for their gradients.
    pub unsafe fn restore_filters<S: Isa>(
        &self,
        simd: S,
        filters: Floats,
        stride: usize,
        weights: Floats,
        tap_len: usize,
    ) {
        unsafe { sized!(self.filters::<true>(simd, weights, tap_len, filters, stride)) }
    }

    #[inline(never)]
    unsafe fn filters<S: Isa, const OUT: usize, const RESTORE: bool>(
        &self,
        simd: S,
        weights: Floats,
        tap_len: usize,
        filters: Floats,
        stride: usize,
    ) {
        simd.enabled(
            #[inline(always)]
            move || {
                for at in (0..tap_len).step_by(S::F32_LANES) {
                    let [weights, filters] = [weights.at(at), filters.at(at)];
                    if RESTORE {
                        transform!(simd, G, true, OUT + 2 => 3,
                            |R, C| unsafe { Vectors::new(simd, filters.at((R * (OUT + 2) + C) * stride)).get(0) },
                            |value| unsafe { Vectors::new(simd, weights.at(self.tap(R, C) * tap_len)).set(0, value) });
                    } else {
                        transform!(simd, G, false, 3 => OUT + 2,
                            |R, C| unsafe { Vectors::new(simd, weights.at(self.tap(R, C) * tap_len)).get(0) },
                            |value| unsafe { Vectors::new(simd, filters.at((R * (OUT + 2) + C) * stride)).set(0, value) });
                    }
                }
            },
        );
    }
}
