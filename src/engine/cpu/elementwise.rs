//! The small layers: copies, gates, dropout and local response norm.

use super::buffers::Vectors;
use super::executor::Executor;
use super::lanes::{Bits, Isa, Lanes};
use crate::engine::plan::{Dropout, Map, Pairs, Target};
use crate::graph::Lrn;

/// Scrambles the bits of a counter (the "lowbias32" hash). The GPU kernels draw their masks with the same one.
#[inline(always)]
fn scramble<S: Isa>(bits: Bits<S>) -> Bits<S> {
    let bits = (bits ^ (bits >> 16)) * 0x7feb_352d;
    let bits = (bits ^ (bits >> 15)) * 0x846c_a68b;
    bits ^ (bits >> 16)
}

/// What a copy moves: pairs of pixels, and within each the stretches of channels that stay together.
pub struct Stretches {
    pixels: Pairs,
    /// From, to, and how many.
    channels: Vec<[usize; 3]>,
}

impl Stretches {
    pub fn new((pixels, pairs): (Pairs, Pairs)) -> Self {
        let mut channels: Vec<[usize; 3]> = Vec::new();
        for (from, to) in pairs {
            match channels.last_mut() {
                Some([first_from, first_to, len]) if (*first_from + *len, *first_to + *len) == (from, to) => *len += 1,
                _ => channels.push([from, to, 1]),
            }
        }
        Self { pixels, channels }
    }
}

impl<S: Isa> Executor<'_, S> {
    pub(super) unsafe fn copy(&self, Stretches { pixels, channels }: &Stretches, from: Map, to: Target) {
        let source = self.floats(from);
        let target = self.floats(to.map);
        let lanes = self.plan.layout.lanes;
        self.each(
            self.plan.blocks() * pixels.len(),
            #[inline(always)]
            move |_, index| {
                let block = index / pixels.len();
                let pixel = pixels[index % pixels.len()];
                for &[read, written, len] in channels {
                    let source = source.at((block * from.block_len() + pixel.0 + read) * lanes);
                    let target = target.at((block * to.map.block_len() + pixel.1 + written) * lanes);
                    let whole = len * lanes / S::F32_LANES;
                    for vector in 0..whole {
                        let value = unsafe { Vectors::new(self.simd, source).get(vector) };
                        unsafe { Vectors::new(self.simd, target).put(vector, value, to.add) };
                    }
                    for rest in whole * S::F32_LANES..len * lanes {
                        let value = unsafe { Vectors::new(pulp::Scalar, source).get(rest) };
                        unsafe { Vectors::new(pulp::Scalar, target).put(rest, value, to.add) };
                    }
                }
            },
        );
    }

    pub(super) unsafe fn clear(&self, map: Map) {
        let start = self.at(map);
        self.each_row(
            map,
            #[inline(always)]
            move |row| {
                unsafe { start.at(row * map.pitch).floats().slice(map.channels * S::F32_LANES) }.fill(0.0);
            },
        );
    }

    pub(super) unsafe fn scale(&self, map: Map, gate: Map, to: Target) {
        let x = self.at(map);
        let gates = self.at(gate);
        let y = self.at(to.map);
        let pixels_per_gate = map.pixels() / gate.pixels();
        self.each_row(
            map,
            #[inline(always)]
            move |row| {
                let gates = gates.at(row / pixels_per_gate * gate.pitch);
                for channel in 0..map.channels {
                    let at = row * map.pitch + channel;
                    unsafe { y.put(at, x.get(at) * gates.get(channel), to.add) };
                }
            },
        );
    }

    pub(super) unsafe fn gate_backward(&self, map: Map, dy: Map, to: Target) {
        let x = self.at(map);
        let dy = self.at(dy);
        let gates = self.at(to.map);
        let pixels_per_gate = map.pixels() / to.map.pixels();
        self.each_row(
            to.map,
            #[inline(always)]
            move |gate| {
                for pixel in 0..pixels_per_gate {
                    for channel in 0..map.channels {
                        let at = (gate * pixels_per_gate + pixel) * map.pitch + channel;
                        unsafe {
                            gates.put(gate * to.map.pitch + channel, x.get(at) * dy.get(at), to.add || pixel > 0)
                        };
                    }
                }
            },
        );
    }

    /// A mask depends on the seed, the layer, the sample and the element, and not on the vector width.
    pub(super) unsafe fn dropout(&self, dropout: &Dropout) {
        let Dropout { x: map, y: to, p, per_sample, key } = *dropout;
        let x = self.at(map);
        let y = self.at(to.map);
        let seed = self.pass.seed ^ key;
        let kept = ((1.0 - p) * (1 << 24) as f32) as u32;
        let gain = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
        self.each_row(
            map,
            #[inline(always)]
            move |row| {
                let block = row / map.pixels();
                let pixel = row % map.pixels();
                let samples =
                    scramble((Bits::counting(self.simd) + (block * S::F32_LANES) as u32) * 0x9e37_79b9 + seed);
                for channel in 0..map.channels {
                    let at = row * map.pitch + channel;
                    let element = if per_sample { 0 } else { pixel * map.channels + channel };
                    let keeps = (scramble(samples + element as u32) >> 8).below(kept);
                    unsafe { y.put(at, keeps.keep(x.get(at) * gain), to.add) };
                }
            },
        );
    }

    pub(super) unsafe fn lrn(&self, lrn: Lrn, map: Map, y: Map) {
        let x = self.at(map);
        let y = self.at(y);
        self.each_row(
            map,
            #[inline(always)]
            move |row| {
                let x = x.at(row * map.pitch);
                let y = y.at(row * map.pitch);
                for channel in 0..map.channels {
                    unsafe { y.set(channel, x.get(channel) * damping(lrn, x, channel, map.channels).1) };
                }
            },
        );
    }

    /// With `y = x·s^−β`: `dx = dy·s^−β − (2αβ / n)·x·Σ dy·y / s`, over the channels whose window holds this one.
    pub(super) unsafe fn lrn_backward(&self, lrn: Lrn, map: Map, dy: Map, to: Target) {
        let x = self.at(map);
        let dy = self.at(dy);
        let dx = self.at(to.map);
        let factor = (-2.0 * lrn.alpha * lrn.beta / lrn.size as f64) as f32;
        self.each(
            self.plan.rows(map),
            #[inline(always)]
            move |task, row| unsafe {
                let x = x.at(row * map.pitch);
                let dy = dy.at(row * map.pitch);
                let dx = dx.at(row * map.pitch);
                let shares = self.scratch(task);
                for channel in 0..map.channels {
                    let (base, damping) = damping(lrn, x, channel, map.channels);
                    dx.put(channel, dy.get(channel) * damping, to.add);
                    shares.set(channel, dy.get(channel) * damping * x.get(channel) / base);
                }
                for channel in 0..map.channels {
                    let mut total = Lanes::splat(self.simd, 0.0);
                    for other in
                        channel.saturating_sub((lrn.size - 1) / 2)..map.channels.min(channel + lrn.size / 2 + 1)
                    {
                        total = total + shares.get(other);
                    }
                    dx.put(channel, total * x.get(channel) * factor, true);
                }
            },
        );
    }
}

/// `s = k + α·mean(x²)` over a channel's neighbours, and `s^−β`.
#[inline(always)]
unsafe fn damping<S: Isa>(lrn: Lrn, x: Vectors<S>, channel: usize, channels: usize) -> (Lanes<S>, Lanes<S>) {
    let mut squares = Lanes::splat(x.simd, 0.0);
    for other in channel.saturating_sub(lrn.size / 2)..channels.min(channel + lrn.size.div_ceil(2)) {
        squares = unsafe { x.get(other).mul_add(x.get(other), squares) };
    }
    let base = (squares * (lrn.alpha / lrn.size as f64) as f32 + lrn.k as f32).at_least(f32::MIN_POSITIVE);
    (base, (base.ln() * -lrn.beta as f32).exp())
}
