//! The register tiles in which these convolutions spend their time. The private methods share `run`'s condition.

use crate::engine::cpu::buffers::{Floats, Vectors};
use crate::engine::cpu::lanes::{Isa, Lanes, sums};
use crate::engine::cpu::pixels::{Column, Tap};
use crate::engine::plan::PANEL;

/// Reads the weights in their stored order: the forward pass.
pub const FORWARD: u8 = 0;
/// Sums over the output channels instead: the input gradient.
pub const TRANSPOSED: u8 = 1;
/// Each channel on its own, in either direction.
pub const DEPTHWISE: u8 = 2;

/// Up to [`PANEL`] channels of some columns: `to[channel] = Σ from[tap][k] · weight`, over taps and `k < depth`.
#[derive(Clone, Copy)]
pub struct Product<'a, S: Isa> {
    pub from: Vectors<S>,
    pub to: Vectors<S>,
    pub weights: Floats,
    pub tap_len: usize,
    pub panel_len: usize,
    pub depth: usize,
    pub channels: usize,
    pub taps: &'a [Tap],
    pub columns: &'a [Column],
    pub add: bool,
}

/// Calls `$tile!(width, start)` to cover `$channels` with the widest tiles that the registers hold.
macro_rules! cover {
    ($channels:expr, $tile:ident) => {{
        let mut start = 0;
        while start < $channels {
            let width = match $channels - start {
                8.. if S::REGISTER_COUNT >= 32 => 8,
                6.. if S::REGISTER_COUNT >= 32 => 6,
                left => left.min(4),
            };
            match width {
                8 if S::REGISTER_COUNT >= 32 => $tile!(8, start),
                6 if S::REGISTER_COUNT >= 32 => $tile!(6, start),
                4 => $tile!(4, start),
                3 => $tile!(3, start),
                2 => $tile!(2, start),
                _ => $tile!(1, start),
            }
            start += width;
        }
    }};
}

impl<S: Isa> Product<'_, S> {
    /// # Safety
    /// Every offset must lie within its buffer, and no other task may touch the columns written.
    #[inline(never)]
    pub unsafe fn run<const MODE: u8>(&self) {
        macro_rules! tile {
            ($width:literal, $start:expr) => {
                self.from.simd.enabled(
                    #[inline(always)]
                    || unsafe { self.all_columns::<MODE, $width>($start) },
                )
            };
        }
        cover!(self.channels, tile);
    }

    #[inline(always)]
    unsafe fn all_columns<const MODE: u8, const C: usize>(&self, start: usize) {
        let mut part = Self { to: self.to.at(start), ..*self };
        part.weights = self.weights.at(if MODE == TRANSPOSED { start * PANEL } else { start });
        part.from = self.from.at(if MODE == DEPTHWISE { start } else { 0 });
        let mut columns = self.columns;
        unsafe {
            // Four columns go as two pairs, since a lone one cannot keep the multipliers busy.
            while let Some((three, rest)) = columns.split_first_chunk::<3>().filter(|(_, rest)| rest.len() != 1) {
                part.tile::<MODE, 3, C>(three);
                columns = rest;
            }
            while let Some((two, rest)) = columns.split_first_chunk::<2>() {
                part.tile::<MODE, 2, C>(two);
                columns = rest;
            }
            if let Some(one) = columns.first_chunk::<1>() {
                part.tile::<MODE, 1, C>(one);
            }
        }
    }

    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "indexed loops with constant bounds are what unrolls into registers"
    )]
    unsafe fn tile<const MODE: u8, const P: usize, const C: usize>(&self, columns: &[Column; P]) {
        let zero = Lanes::splat(self.from.simd, 0.0);
        let mut totals = [[zero; C]; P];
        let mut from = [self.from; P];
        // One input channel of each column, times a weight for each output channel.
        macro_rules! accumulate {
            ($k:expr, $weights:expr, $stride:expr) => {
                let mut x = [zero; P];
                for p in 0..P {
                    x[p] = unsafe { from[p].get($k) };
                }
                for c in 0..C {
                    let weight = zero.all(unsafe { $weights.get(c * $stride) });
                    for p in 0..P {
                        totals[p][c].accumulate(x[p], weight);
                    }
                }
            };
        }
        for tap in self.taps {
            for p in 0..P {
                from[p] = self.from.at(columns[p].from as usize).at(tap.from);
            }
            let mut weights = self.weights.at(tap.number * self.tap_len);
            if MODE == DEPTHWISE {
                for c in 0..C {
                    let weight = zero.all(unsafe { weights.get(c) });
                    for p in 0..P {
                        totals[p][c] = unsafe { from[p].get(c) }.mul_add(weight, totals[p][c]);
                    }
                }
            } else if MODE == FORWARD {
                for k in 0..self.depth {
                    accumulate!(k, weights.at(k * PANEL), 1);
                }
            } else {
                let mut first = 0;
                while first < self.depth {
                    for k in 0..PANEL.min(self.depth - first) {
                        accumulate!(first + k, weights.at(k), PANEL);
                    }
                    first += PANEL;
                    weights = weights.at(self.panel_len);
                }
            }
        }
        for p in 0..P {
            let to = self.to.at(columns[p].to as usize);
            if self.add {
                for c in 0..C {
                    totals[p][c] = totals[p][c] + unsafe { to.get(c) };
                }
            }
            for c in 0..C {
                unsafe { to.set(c, totals[p][c]) };
            }
        }
    }
}

/// One tap of a panel's weight gradient: `gradient[input][output] += Σ x[input] · dy[output]`, over columns and lanes.
#[derive(Clone, Copy)]
pub struct Correlation<'a, S: Isa> {
    /// Read at each column's `from`.
    pub x: Vectors<S>,
    /// Read at each column's `to`.
    pub dy: Vectors<S>,
    pub gradient: Floats,
    /// `None` pairs each output with its own input channel.
    pub inputs: Option<usize>,
    pub outputs: usize,
    pub columns: &'a [Column],
}

impl<S: Isa> Correlation<'_, S> {
    /// # Safety
    /// Every offset must lie within its buffer, and no other task may touch the gradient.
    #[inline(never)]
    pub unsafe fn run(&self) {
        macro_rules! tile {
            ($width:literal, $start:expr) => {
                self.x.simd.enabled(
                    #[inline(always)]
                    || unsafe { self.all_inputs::<$width>($start) },
                )
            };
        }
        cover!(self.outputs, tile);
    }

    #[inline(always)]
    unsafe fn all_inputs<const C: usize>(&self, start: usize) {
        let mut part = Self { dy: self.dy.at(start), gradient: self.gradient.at(start), ..*self };
        let Some(mut left) = self.inputs else {
            part.x = self.x.at(start);
            return unsafe { part.tile::<true, 1, C>() };
        };
        while left > 0 {
            // Four inputs go as two pairs, since a lone one cannot keep the multipliers busy.
            let inputs = if left == 4 { 2 } else { left.min(3) };
            match inputs {
                1 => unsafe { part.tile::<false, 1, C>() },
                2 => unsafe { part.tile::<false, 2, C>() },
                _ => unsafe { part.tile::<false, 3, C>() },
            }
            part.x = part.x.at(inputs);
            part.gradient = part.gradient.at(inputs * PANEL);
            left -= inputs;
        }
    }

    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "indexed loops with constant bounds are what unrolls into registers"
    )]
    unsafe fn tile<const DIAGONAL: bool, const I: usize, const C: usize>(&self) {
        let zero = Lanes::splat(self.x.simd, 0.0);
        let mut totals = [[zero; C]; I];
        for column in self.columns {
            let x_row = self.x.at(column.from as usize);
            let dy_row = self.dy.at(column.to as usize);
            if DIAGONAL {
                // So little arithmetic cannot hide the wait for the next panel.
                x_row.at(PANEL).prefetch(C);
            }
            let mut x = [zero; I];
            for i in 0..I {
                x[i] = unsafe { x_row.get(i) };
            }
            for c in 0..C {
                let dy = unsafe { dy_row.get(c) };
                for i in 0..I {
                    totals[i][c] = if DIAGONAL { unsafe { x_row.get(c) } } else { x[i] }.mul_add(dy, totals[i][c]);
                }
            }
        }
        let sums = sums(totals.as_flattened_mut());
        for i in 0..I {
            let gradient = unsafe { self.gradient.at(i * PANEL).slice(C) };
            for c in 0..C {
                gradient[c] += sums[i * C + c];
            }
        }
    }
}
