//! Sums over each channel of a map, gathered piece by piece as its parts come by: batch statistics, and the gradients
//! of scales and shifts.

use std::ops::Range;

use super::buffers::{Floats, Vectors};
use super::conv::Finish;
use super::executor::{Executor, Producer};
use super::lanes::{Isa, Lanes};
use crate::engine::plan::Map;

/// Rows summed in single precision before the total moves to double.
const ROWS_PER_SUM: usize = 512;
/// Rows summed in registers.
pub const BAND: usize = 4;
/// Where a channel's squared mean is more than this many times its variance, their difference has lost too many digits.
const MOST_CANCELLED: f64 = 64.0;

/// The floats that each task needs, for a map of so many channels in whole vectors.
pub fn scratch_len(channels: usize, lanes: usize) -> usize {
    channels * (2 * lanes + 4) + lanes.max(2)
}

/// One task's two sums for each channel.
#[derive(Clone, Copy)]
pub struct Sums<S: Isa> {
    /// Two vectors for each of the map's.
    running: Vectors<S>,
    /// How many vectors have gone into those, and then two doubles for each channel.
    totals: Floats,
    /// In vectors.
    map: Map,
    /// The channels in a vector.
    grain: usize,
}

impl<S: Isa> Sums<S> {
    unsafe fn count<'a>(self) -> &'a mut u64 {
        &mut bytemuck::cast_slice_mut(unsafe { self.totals.slice(2) })[0]
    }

    unsafe fn totals<'a>(self) -> &'a mut [[f64; 2]] {
        bytemuck::cast_slice_mut(unsafe { self.totals.at(2).slice(4 * self.map.channels * self.grain) })
    }

    /// Adds `a` and `a · b` for each vector. `terms` is given a channel, and then gives `(a, b)` at a row and an offset.
    #[inline(always)]
    pub unsafe fn add<T: Fn(usize, usize) -> (Lanes<S>, Lanes<S>)>(
        self,
        rows: Range<usize>,
        vectors: Range<usize>,
        terms: impl Fn(usize) -> T,
    ) {
        for top in rows.clone().step_by(BAND) {
            for vector in vectors.clone() {
                let term = terms(vector);
                let mut sum = unsafe { self.running.get(2 * vector) };
                let mut products = unsafe { self.running.get(2 * vector + 1) };
                for row in top..rows.end.min(top + BAND) {
                    let (a, b) = term(row, row * self.map.pitch + vector);
                    sum = sum + a;
                    products = a.mul_add(b, products);
                }
                unsafe { self.running.set(2 * vector, sum) };
                unsafe { self.running.set(2 * vector + 1, products) };
            }
        }
    }

    #[inline(never)]
    unsafe fn flush(self) {
        self.running.simd.enabled(
            #[inline(always)]
            || unsafe {
                let totals = self.totals();
                for index in 0..2 * self.map.channels {
                    let running = self.running.at(index);
                    let own = &mut totals[index / 2 * self.grain..][..self.grain];
                    if let [own] = own {
                        own[index % 2] += f64::from(running.get(0).sum());
                    } else {
                        for (own, &lane) in own.iter_mut().zip(&*running.floats().slice(S::F32_LANES)) {
                            own[index % 2] += f64::from(lane);
                        }
                    }
                    running.set(0, Lanes::splat(running.simd, 0.0));
                }
                *self.count() = 0;
            },
        );
    }
}

impl<S: Isa> Executor<'_, S> {
    fn sums_of(&self, task: usize, map: Map) -> Sums<S> {
        let running = Vectors::new(self.simd, self.sums[task]);
        Sums { running, totals: running.at(2 * map.channels).floats(), map, grain: self.plan.layout.grain }
    }

    /// Each channel's two sums, to which `add` adds each part of `map` as `producer` writes it.
    pub(super) unsafe fn channel_sums<'a>(
        &self,
        producer: Producer<'_>,
        map: Map,
        add: &(dyn Fn(Sums<S>, Range<usize>, Range<usize>) + Sync),
    ) -> &'a [[f64; 2]] {
        let tasks = 0..self.threads.size();
        for task in tasks.clone() {
            let len = 2 * map.channels * S::F32_LANES + 2 + 4 * map.channels * self.plan.layout.grain;
            unsafe { self.sums[task].slice(len) }.fill(0.0);
        }
        let finish: Finish<'_> = &|task, rows, vectors| {
            let sums = self.sums_of(task, map);
            for top in rows.clone().step_by(ROWS_PER_SUM) {
                let rows = top..rows.end.min(top + ROWS_PER_SUM);
                let count = unsafe { sums.count() };
                *count += (rows.len() * vectors.len()) as u64;
                let is_full = *count >= (ROWS_PER_SUM * map.channels) as u64;
                add(sums, rows, vectors.clone());
                if is_full {
                    unsafe { sums.flush() };
                }
            }
        };
        self.after(producer, map, finish);
        let all = unsafe { self.sums_of(0, map).totals() };
        for task in tasks {
            let sums = self.sums_of(task, map);
            unsafe { sums.flush() };
            if task > 0 {
                for (all, theirs) in all.as_flattened_mut().iter_mut().zip(unsafe { sums.totals() }.as_flattened()) {
                    *all += theirs;
                }
            }
        }
        all
    }

    /// Each channel's mean and biased variance. The variance matters only down to `eps`.
    pub(super) unsafe fn moments(&self, producer: Producer<'_>, x: Map, eps: f32) -> Vec<[f64; 2]> {
        let map = self.in_vectors(x);
        let values = self.at(map);
        let count = (self.plan.batch * x.pixels()) as f64;
        let from_sums = |sums: &[[f64; 2]]| -> Vec<[f64; 2]> {
            let moments =
                sums[..x.channels].iter().map(|[sum, squares]| [sum / count, squares / count - (sum / count).powi(2)]);
            moments.collect()
        };
        let mut moments = from_sums(unsafe {
            self.channel_sums(producer, map, &|sums, rows, vectors| {
                self.simd.enabled(
                    #[inline(always)]
                    move || {
                        sums.add(
                            rows,
                            vectors,
                            #[inline(always)]
                            |_| {
                                #[inline(always)]
                                move |_, at| (values.get(at), values.get(at))
                            },
                        );
                    },
                );
            })
        });
        if moments.iter().any(|[mean, variance]| mean * mean > MOST_CANCELLED * (variance + f64::from(eps))) {
            let [origins, ..] = self.coefficients(map);
            for (origin, [mean, _]) in unsafe { origins.floats.slice(x.channels) }.iter_mut().zip(&moments) {
                *origin = *mean as f32;
            }
            let centred = from_sums(unsafe {
                self.channel_sums(None, map, &|sums, rows, vectors| {
                    self.simd.enabled(
                        #[inline(always)]
                        move || {
                            sums.add(
                                rows,
                                vectors,
                                #[inline(always)]
                                |vector| {
                                    #[inline(always)]
                                    move |row, at| {
                                        let offset = self.live(map, row).keep(values.get(at) - origins.get(vector));
                                        (offset, offset)
                                    }
                                },
                            );
                        },
                    );
                })
            });
            for (moments, [offset, variance]) in moments.iter_mut().zip(centred) {
                *moments = [f64::from(moments[0] as f32) + offset, variance];
            }
        }
        for [_, variance] in &mut moments {
            if *variance < 0.0 {
                *variance = 0.0;
            }
        }
        moments
    }

    pub(super) unsafe fn probe(&self, x: Map, slot: usize) {
        let (means, variances) = unsafe { self.probes.at(slot).slice(2 * x.channels) }.split_at_mut(x.channels);
        for (channel, [mean, variance]) in unsafe { self.moments(None, x, 0.0) }.into_iter().enumerate() {
            means[channel] = mean as f32;
            variances[channel] = variance as f32;
        }
    }
}
