//! Bias or batch norm, the shortcut and the activation in one pass, and the statistics that they need.

use super::buffers::Floats;
use super::executor::Executor;
use super::lanes::{Isa, Lanes};
use super::thread_pool::{pieces, share};
use crate::engine::plan::{Affine, Map, NormSlots, Pointwise, Slope, Target};
use crate::graph::Activation;

/// Rows summed in single precision before the total moves to double.
const ROWS_PER_SUM: usize = 512;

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

/// Evaluates `$terms` to `(a, b)` for every row and channel of `$map`, and gives each channel's Σa and Σab.
macro_rules! channel_sums {
    ($run:ident, $map:expr, |$at:ident, $channel:ident, $live:ident| $terms:expr) => {{
        let run: &Executor<'_, S> = $run;
        let map: Map = $map;
        run.threads.run(&|task| {
            run.simd.vectorize(
                #[inline(always)]
                move || unsafe {
                    let running = run.scratch(task);
                    let totals = run.totals(task, map.channels);
                    totals.fill([0.0; 2]);
                    for rows in pieces(share(run.plan.rows(map), task, run.threads.size()), ROWS_PER_SUM) {
                        running.floats().slice(2 * map.channels * S::F32_LANES).fill(0.0);
                        for row in rows {
                            let $live = run.live(map, row);
                            for $channel in 0..map.channels {
                                let $at = row * map.pitch + $channel;
                                let (first, second): (Lanes<S>, Lanes<S>) = $terms;
                                running.put(2 * $channel, first, true);
                                running.set(2 * $channel + 1, first.mul_add(second, running.get(2 * $channel + 1)));
                            }
                        }
                        for (channel, totals) in totals.iter_mut().enumerate() {
                            totals[0] += f64::from(running.get(2 * channel).sum());
                            totals[1] += f64::from(running.get(2 * channel + 1).sum());
                        }
                    }
                },
            );
        });
        run.merged_totals(map.channels)
    }};
}

impl<S: Isa> Executor<'_, S> {
    /// Where a task leaves its sums, after its running vectors.
    unsafe fn totals<'a>(&self, task: usize, channels: usize) -> &'a mut [[f64; 2]] {
        bytemuck::cast_slice_mut(unsafe { self.scratch(task).at(2 * channels).floats().slice(4 * channels) })
    }

    fn merged_totals<'a>(&self, channels: usize) -> &'a [[f64; 2]] {
        // SAFETY: the tasks have ended, and each one's totals are in its own scratch memory.
        let all = unsafe { self.totals(0, channels) };
        for task in 1..self.threads.size() {
            let theirs = unsafe { self.totals(task, channels) };
            for (all, theirs) in all.as_flattened_mut().iter_mut().zip(theirs.as_flattened()) {
                *all += theirs;
            }
        }
        all
    }

    /// Calls `found` with each channel's mean and biased variance.
    unsafe fn moments(&self, map: Map, mut found: impl FnMut(usize, f64, f64)) {
        // Measuring from one of the channel's own values keeps the subtraction below from cancelling.
        let x = self.at(map);
        let origins = self.shared;
        let middle = x.at((map.size[0] / 2 * map.size[1] + map.size[1] / 2) * map.pitch);
        for (channel, origin) in unsafe { origins.slice(map.channels) }.iter_mut().enumerate() {
            *origin = unsafe { middle.at(channel).floats().get(0) };
        }
        let sums = channel_sums!(self, map, |at, channel, live| {
            let offset = live.keep(x.get(at) - origins.get(channel));
            (offset, offset)
        });
        let count = (self.plan.batch * map.pixels()) as f64;
        for (channel, [sum, squares]) in sums.iter().enumerate() {
            let mean = sum / count;
            let origin = f64::from(unsafe { origins.get(channel) });
            let variance = squares / count - mean * mean;
            found(channel, origin + mean, if variance < 0.0 { 0.0 } else { variance });
        }
    }

    pub(super) unsafe fn probe(&self, x: Map, slot: usize) {
        let (means, variances) = unsafe { self.probes.at(slot).slice(2 * x.channels) }.split_at_mut(x.channels);
        let found = |channel: usize, mean: f64, variance: f64| {
            means[channel] = mean as f32;
            variances[channel] = variance as f32;
        };
        unsafe { self.moments(x, found) };
    }

    /// Saves the mean and inverse deviation that a batch norm uses, and when training, updates its running ones.
    unsafe fn take_statistics(&self, x: Map, norm: NormSlots) {
        let channels = x.channels;
        let count = (self.plan.batch * x.pixels()) as f64;
        let saved = unsafe { self.saved.at(norm.saved).slice(2 * channels) };
        let running = unsafe { self.running.at(norm.running).slice(2 * channels) };
        let mut save = |channel: usize, mean: f32, variance: f32| {
            saved[channel] = mean;
            saved[channels + channel] = 1.0 / (variance + norm.eps).sqrt();
        };
        if !norm.uses_batch {
            for channel in 0..channels {
                save(channel, running[channel], running[channels + channel]);
            }
            return;
        }
        let found = |channel: usize, mean: f64, variance: f64| {
            save(channel, mean as f32, variance as f32);
            for (at, value) in [(channel, mean), (channels + channel, variance * count / (count - 1.0).max(1.0))] {
                running[at] += norm.momentum * (value as f32 - running[at]);
            }
        };
        unsafe { self.moments(x, found) };
    }

    /// Each channel's scale, shift and mean, in the shared scratch memory.
    unsafe fn coefficients(&self, affine: Affine, channels: usize) -> [Floats; 3] {
        let rows = [0, 1, 2].map(|row| self.shared.part(row * channels, channels));
        let [scales, shifts, means] = rows.map(|row| unsafe { row.slice(channels) });
        for channel in 0..channels {
            (scales[channel], shifts[channel], means[channel]) = unsafe {
                match affine {
                    Affine::None => (1.0, 0.0, 0.0),
                    Affine::Bias(bias) => (1.0, self.parameters.get(bias + channel), 0.0),
                    Affine::Scale { gamma, beta } => {
                        let shift = beta.map_or(0.0, |beta| self.parameters.get(beta + channel));
                        (self.parameters.get(gamma + channel), shift, 0.0)
                    }
                    Affine::Norm(norm) => {
                        let mean = self.saved.get(norm.saved + channel);
                        let scale =
                            self.parameters.get(norm.gamma + channel) * self.saved.get(norm.saved + channels + channel);
                        (scale, self.parameters.get(norm.beta + channel) - mean * scale, mean)
                    }
                }
            };
        }
        rows
    }

    pub(super) unsafe fn pointwise(&self, step: &Pointwise) {
        let Pointwise { x: map, affine, activation, .. } = *step;
        if let Affine::Norm(norm) = affine {
            unsafe { self.take_statistics(map, norm) };
        }
        let [scales, shifts, _] = unsafe { self.coefficients(affine, map.channels) };
        let x = self.at(map);
        let y = self.at(step.y);
        let addend = step.addend.map(|addend| self.at(addend));
        specialised!(activation, KNOWN => self.each_row(map, #[inline(always)] move |row| unsafe {
            let live = self.live(map, row);
            for channel in 0..map.channels {
                let at = row * map.pitch + channel;
                let x = x.get(at);
                let mut value = x.mul_add(x.all(scales.get(channel)), x.all(shifts.get(channel)));
                if let Some(addend) = addend {
                    value = value + addend.get(at);
                }
                if let Some(activation) = KNOWN.unwrap_or(activation) {
                    value = value.activated(activation);
                }
                y.set(at, live.keep(value));
            }
        }));
    }

    pub(super) unsafe fn pointwise_backward(
        &self,
        map: Map,
        affine: Affine,
        slope: Slope,
        dy: Map,
        dx: Option<Target>,
    ) {
        let channels = map.channels;
        let dy = self.at(dy);
        let [scales, shifts, means] = unsafe { self.coefficients(affine, channels) };
        let (activation, y) = match slope {
            Slope::One => (None, None),
            Slope::OfInput(activation) => (Some(activation), None),
            Slope::OfOutput(activation, y) => (Some(activation), Some(self.at(y))),
        };
        // Where `x` is not needed its buffer has been reused, so `dy` stands in for it.
        let x = if affine.gamma().is_some() || matches!(slope, Slope::OfInput(_)) { self.at(map) } else { dy };
        let sums = specialised!(activation, KNOWN => channel_sums!(self, map, |at, channel, _live| {
            let x = x.get(at);
            let mut gradient = dy.get(at);
            if let Some(activation) = KNOWN.unwrap_or(activation) {
                gradient = match y {
                    Some(y) => y.get(at).through_output(activation, gradient),
                    None => {
                        let input = x.mul_add(x.all(scales.get(channel)), x.all(shifts.get(channel)));
                        input.through_input(activation, gradient)
                    }
                };
                dy.set(at, gradient);
            }
            (gradient, x - means.get(channel))
        }));
        let gradient = |start: usize| unsafe { self.gradients.at(start).slice(channels) };
        if let Some(beta) = affine.beta() {
            for (gradient, [sum, _]) in gradient(beta).iter_mut().zip(sums) {
                *gradient = *sum as f32;
            }
        }
        let Some(gamma) = affine.gamma() else { return };
        let norm = affine.norm();

        // dx = scale·g + slope·x + shift, which takes the batch's mean and spread out of g.
        let slopes = means;
        // Running statistics do not depend on the batch, as if they came from endless samples.
        let count = if norm.is_some_and(|norm| norm.uses_batch) {
            (self.plan.batch * map.pixels()) as f64
        } else {
            f64::INFINITY
        };
        for (channel, [sum, centred]) in sums.iter().enumerate() {
            unsafe {
                let inverse = norm.map_or(1.0, |norm| f64::from(self.saved.get(norm.saved + channels + channel)));
                let [scale, mean] = [scales, means].map(|row| f64::from(row.get(channel)));
                let slope = -scale * inverse * inverse * centred / count;
                gradient(gamma)[channel] = (centred * inverse) as f32;
                slopes.slice(channels)[channel] = slope as f32;
                shifts.slice(channels)[channel] = (-scale * sum / count - slope * mean) as f32;
            }
        }
        let Some(Target { map: dx, add }) = dx else { return };
        let dx = self.at(dx);
        self.each_row(
            map,
            #[inline(always)]
            move |row| unsafe {
                let live = self.live(map, row);
                for channel in 0..channels {
                    let at = row * map.pitch + channel;
                    let zero = Lanes::splat(self.simd, 0.0);
                    let correction = x.get(at).mul_add(zero.all(slopes.get(channel)), zero.all(shifts.get(channel)));
                    dx.put(at, live.keep(dy.get(at).mul_add(zero.all(scales.get(channel)), correction)), add);
                }
            },
        );
    }
}
