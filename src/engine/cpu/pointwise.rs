//! Bias or batch norm, the shortcut and the activation in one pass.

use super::buffers::{Floats, Vectors};
use super::executor::{Executor, Producer};
use super::lanes::{Isa, Lanes};
use crate::engine::plan::{Affine, Map, NormSlots, Pointwise, Slope, Target};
use crate::graph::Activation;

/// The rows of [`Coefficients`] that a step may use.
pub const COEFFICIENT_ROWS: usize = 5;

/// Expands `$body` for the cheap activations separately, since a branch would cost as much as they do. Inside it,
/// `$known` is the activation where that is a constant, and `None` otherwise.
macro_rules! specialised {
    ($activation:expr, $known:ident => $body:expr) => {
        specialised!($activation, $known, $body, None, Some(Activation::Relu), Some(Activation::Relu6))
    };
    ($activation:expr, $known:ident, $body:expr, $($cheap:expr),*) => {
        $(if $activation == $cheap {
            const $known: Option<Option<Activation>> = Some($cheap);
            $body
        } else)* {
            const $known: Option<Option<Activation>> = None;
            $body
        }
    };
}

/// A number for each channel.
#[derive(Clone, Copy)]
pub struct Coefficients<S: Isa> {
    simd: S,
    pub floats: Floats,
    has_channels_in_lanes: bool,
}

impl<S: Isa> Coefficients<S> {
    /// Those that go with a pixel's vector of this number.
    #[inline(always)]
    pub unsafe fn get(self, vector: usize) -> Lanes<S> {
        if self.has_channels_in_lanes {
            unsafe { Vectors::new(self.simd, self.floats).get(vector) }
        } else {
            Lanes::splat(self.simd, unsafe { self.floats.get(vector) })
        }
    }
}

impl<S: Isa> Executor<'_, S> {
    /// Room for the numbers of a map that is counted in vectors.
    pub(super) fn coefficients(&self, map: Map) -> [Coefficients<S>; COEFFICIENT_ROWS] {
        let len = map.channels * self.plan.layout.grain;
        let has_channels_in_lanes = self.plan.layout.has_channels_in_lanes();
        std::array::from_fn(|row| Coefficients {
            simd: self.simd,
            floats: self.coefficients.part(row * len, len),
            has_channels_in_lanes,
        })
    }

    /// Saves the mean and inverse deviation that a batch norm uses, and when training, updates its running ones.
    unsafe fn take_statistics(&self, producer: Producer<'_>, x: Map, norm: NormSlots) {
        let channels = x.channels;
        let (means, inverses) = unsafe { self.saved.at(norm.saved).slice(2 * channels) }.split_at_mut(channels);
        let running = unsafe { self.running.at(norm.running).slice(2 * channels) };
        if norm.uses_batch {
            let count = (self.plan.batch * x.pixels()) as f64;
            for (channel, [mean, variance]) in unsafe { self.moments(producer, x, norm.eps) }.into_iter().enumerate() {
                means[channel] = mean as f32;
                inverses[channel] = variance as f32;
                for (at, value) in [(channel, mean), (channels + channel, variance * count / (count - 1.0).max(1.0))] {
                    running[at] += norm.momentum * (value as f32 - running[at]);
                }
            }
        } else {
            means.copy_from_slice(&running[..channels]);
            inverses.copy_from_slice(&running[channels..]);
        }
        for variance in inverses {
            *variance = 1.0 / (*variance + norm.eps).sqrt();
        }
    }

    /// Fills the first three rows of the coefficients with each channel's scale, shift and mean.
    unsafe fn work_out(&self, affine: Affine, x: Map) -> [Coefficients<S>; COEFFICIENT_ROWS] {
        let channels = x.channels;
        let rows = self.coefficients(self.in_vectors(x));
        let [scales, shifts, means] = [0, 1, 2].map(|row| unsafe { rows[row].floats.slice(channels) });
        for (row, start, neutral) in [(&mut *scales, affine.gamma(), 1.0), (&mut *shifts, affine.beta(), 0.0)] {
            match start {
                Some(start) => row.copy_from_slice(unsafe { self.parameters.at(start).slice(channels) }),
                None => row.fill(neutral),
            }
        }
        means.fill(0.0);
        if let Some(norm) = affine.norm() {
            let (saved_means, inverses) = unsafe { self.saved.at(norm.saved).slice(2 * channels) }.split_at(channels);
            means.copy_from_slice(saved_means);
            for (scale, shift, mean, inverse) in itertools::izip!(scales, shifts, saved_means, inverses) {
                *scale *= inverse;
                *shift -= mean * *scale;
            }
        }
        rows
    }

    pub(super) unsafe fn pointwise(&self, mut producer: Producer<'_>, step: &Pointwise) {
        let Pointwise { affine, activation, .. } = *step;
        if let Some(norm) = affine.norm() {
            unsafe { self.take_statistics(producer.take_if(|_| norm.uses_batch), step.x, norm) };
        }
        let [scales, shifts, ..] = unsafe { self.work_out(affine, step.x) };
        let map = self.in_vectors(step.x);
        let x = self.at(map);
        let y = self.at(self.in_vectors(step.y));
        let addend = step.addend.map(|addend| self.at(self.in_vectors(addend)));
        specialised!(activation, KNOWN => self.after(producer, map, &|_, rows, vectors| {
            self.simd.enabled(#[inline(always)] move || unsafe {
                // Copies on this stack cannot alias the arena, so they stay in registers.
                let (x, y, addend, scales, shifts, map) = (x, y, addend, scales, shifts, map);
                for row in rows {
                    let live = self.live(map, row);
                    for vector in vectors.clone() {
                        let at = row * map.pitch + vector;
                        let mut value = x.get(at).mul_add(scales.get(vector), shifts.get(vector));
                        if let Some(addend) = addend {
                            value = value + addend.get(at);
                        }
                        if let Some(activation) = KNOWN.unwrap_or(activation) {
                            value = value.activated(activation);
                        }
                        y.set(at, live.keep(value));
                    }
                }
            });
        }));
    }

    pub(super) unsafe fn pointwise_backward(
        &self,
        producer: Producer<'_>,
        x: Map,
        affine: Affine,
        slope: Slope,
        dy: Map,
        dx: Option<Target>,
    ) {
        let channels = x.channels;
        let [scales, shifts, means, slopes, offsets] = unsafe { self.work_out(affine, x) };
        let map = self.in_vectors(x);
        let dy = self.at(self.in_vectors(dy));
        let (activation, y) = match slope {
            Slope::One => (None, None),
            Slope::OfInput(activation) => (Some(activation), None),
            Slope::OfOutput(activation, y) => (Some(activation), Some(self.at(self.in_vectors(y)))),
        };
        // Where `x` is not needed its buffer has been reused, so `dy` stands in for it.
        let x = if affine.gamma().is_some() || matches!(slope, Slope::OfInput(_)) { self.at(map) } else { dy };
        // A scale with no shortcut is the only reader of `dy`, and a cheap slope costs less to work out again than to store.
        let repeated = activation.filter(|own| {
            y.is_none() && affine.gamma().is_some() && matches!(own, Activation::Relu | Activation::Relu6)
        });
        let sums = specialised!(activation, KNOWN => unsafe {
                    self.channel_sums(producer, map, &|sums, rows, vectors| self.simd.enabled(#[inline(always)] move || {
                        let (x, y, dy, scales, shifts, means) = (x, y, dy, scales, shifts, means);
                        let stores = repeated.is_none();
                        let next_band = super::sums::BAND * map.pitch;
                        sums.add(rows, vectors, #[inline(always)] |vector| {
                            let [scale, shift, mean] = [scales.get(vector), shifts.get(vector), means.get(vector)];
                            #[inline(always)]
                            move |_, at| {
                                // The forward pass wrote it long ago.
                                x.at(at + next_band).prefetch(1);
                                let x = x.get(at);
                                let mut gradient = dy.get(at);
                                if let Some(activation) = KNOWN.unwrap_or(activation) {
                                    gradient = match y {
                                        Some(y) => {
         y.at(at + next_band).prefetch(1);
         y.get(at).through_output(activation, gradient)
        }
                                        None => x.mul_add(scale, shift).through_input(activation, gradient),
                                    };
                                    if stores {
                                        dy.set(at, gradient);
                                    }
                                }
                                (gradient, x - mean)
                            }
                        });
                    }))
                });
        let gradient = |start: usize| unsafe { self.gradients.at(start).slice(channels) };
        if let Some(beta) = affine.beta() {
            for (gradient, [sum, _]) in gradient(beta).iter_mut().zip(sums) {
                *gradient = *sum as f32;
            }
        }
        let Some(gamma) = affine.gamma() else { return };

        // dx = scale·g + slope·x + offset, which takes the batch's mean and spread out of g.
        let norm = affine.norm();
        let share =
            if norm.is_some_and(|norm| norm.uses_batch) { 1.0 / (self.plan.batch * map.pixels()) as f64 } else { 0.0 };
        for (channel, [sum, centred]) in sums[..channels].iter().enumerate() {
            unsafe {
                let inverse = norm.map_or(1.0, |norm| f64::from(self.saved.get(norm.saved + channels + channel)));
                let [scale, mean] = [scales, means].map(|row| f64::from(row.floats.get(channel)));
                let slope = -scale * inverse * inverse * centred * share;
                gradient(gamma)[channel] = (centred * inverse) as f32;
                slopes.floats.slice(channels)[channel] = slope as f32;
                offsets.floats.slice(channels)[channel] = (-scale * sum * share - slope * mean) as f32;
            }
        }
        let Some(Target { map: dx, add }) = dx else { return };
        let dx = self.at(self.in_vectors(dx));
        let most = if repeated == Some(Activation::Relu6) { 6.0 } else { f32::INFINITY };
        let repeats = repeated.is_some();
        self.each_row(
            map,
            #[inline(always)]
            move |row| unsafe {
                let live = self.live(map, row);
                for vector in 0..map.channels {
                    let at = row * map.pitch + vector;
                    let x = x.get(at);
                    let scale = scales.get(vector);
                    let mut gradient = dy.get(at);
                    if repeats {
                        gradient = x.mul_add(scale, shifts.get(vector)).between(0.0, most, gradient);
                    }
                    let correction = x.mul_add(slopes.get(vector), offsets.get(vector));
                    dx.put(at, live.keep(gradient.mul_add(scale, correction)), add);
                }
            },
        );
    }
}
