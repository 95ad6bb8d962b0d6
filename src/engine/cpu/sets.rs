//! Work on sets of a sample's channels: sums, maxima, a softmax, and the standardising of group and layer norm.

use super::executor::Executor;
use super::lanes::{Isa, Lanes};
use crate::engine::plan::{Map, SetKind, SetStep, Sets, Target};

/// One set of one block of samples.
#[derive(Clone, Copy)]
struct Set {
    sets: Sets,
    /// The row and the offset of its first member, and the rows that it spans.
    row: usize,
    start: usize,
    rows: usize,
    pitch: usize,
    /// Its offset in a map that has one value for each set.
    own: usize,
}

impl Set {
    #[inline(always)]
    fn len(self) -> f32 {
        (self.rows * self.sets.size) as f32
    }

    #[inline(always)]
    fn each(self, mut visit: impl FnMut(usize)) {
        for row in 0..self.rows {
            for member in 0..self.sets.size {
                visit(self.start + row * self.pitch + member * self.sets.spacing);
            }
        }
    }

    /// Row by row, which keeps the sum of a large group precise.
    #[inline(always)]
    fn sum<S: Isa>(self, simd: S, term: impl Fn(usize) -> Lanes<S>) -> Lanes<S> {
        let mut total = Lanes::splat(simd, 0.0);
        for row in 0..self.rows {
            let mut own = total.all(0.0);
            for member in 0..self.sets.size {
                own = own + term(self.start + row * self.pitch + member * self.sets.spacing);
            }
            total = total + own;
        }
        total
    }

    #[inline(always)]
    fn max<S: Isa>(self, simd: S, term: impl Fn(usize) -> Lanes<S>) -> Lanes<S> {
        let mut best = Lanes::splat(simd, f32::NEG_INFINITY);
        self.each(
            #[inline(always)]
            |at| best = term(at).beats(best).select(term(at), best),
        );
        best
    }
}

impl<S: Isa> Executor<'_, S> {
    /// `whole` holds the members, and `each` one value for each set.
    #[inline(always)]
    fn each_set(&self, sets: Sets, whole: Map, each: Map, body: impl Fn(Set) + Sync + Copy) {
        let count = whole.channels / sets.size;
        let rows = if sets.spans_pixels { whole.pixels() } else { 1 };
        // A task takes one set that spans the pixels, or else all of a pixel's.
        let together = if sets.spans_pixels { 1 } else { count };
        self.each(
            self.plan.rows(whole) / rows * (count / together),
            #[inline(always)]
            move |_, index| {
                let place = index * together / count;
                let first = index * together % count;
                let row = place * rows;
                let mut start = row * whole.pitch + first * sets.size;
                let mut offset = 0;
                for set in first..first + together {
                    body(Set {
                        sets,
                        row,
                        start: start + offset,
                        rows,
                        pitch: whole.pitch,
                        own: place * each.pitch + set,
                    });
                    offset += 1;
                    if offset == sets.spacing {
                        start += sets.size * sets.spacing;
                        offset = 0;
                    }
                }
            },
        );
    }

    pub(super) unsafe fn sets(&self, step: &SetStep) {
        let SetStep { kind, sets, y: to, .. } = *step;
        let simd = self.simd;
        let (whole, each) = step.whole_and_each();
        let x = self.at(step.x);
        let y = self.at(to.map);
        let inverses = step.inverses().map(|map| self.at(map));
        self.each_set(
            sets,
            whole,
            each,
            #[inline(always)]
            move |set| unsafe {
                let live = self.live(whole, set.row);
                match kind {
                    SetKind::Sum(factor) => y.put(
                        set.own,
                        set.sum(
                            simd,
                            #[inline(always)]
                            |at| x.get(at),
                        ) * factor,
                        to.add,
                    ),
                    SetKind::Repeat(factor) => {
                        let value = x.get(set.own) * factor;
                        set.each(
                            #[inline(always)]
                            |at| y.put(at, value, to.add),
                        );
                    }
                    SetKind::Max => y.set(
                        set.own,
                        set.max(
                            simd,
                            #[inline(always)]
                            |at| x.get(at),
                        ),
                    ),
                    SetKind::Softmax => {
                        let largest = set.max(
                            simd,
                            #[inline(always)]
                            |at| x.get(at),
                        );
                        set.each(
                            #[inline(always)]
                            |at| y.set(at, (x.get(at) - largest).exp()),
                        );
                        let total = set.sum(
                            simd,
                            #[inline(always)]
                            |at| y.get(at),
                        );
                        set.each(
                            #[inline(always)]
                            |at| y.set(at, live.keep(y.get(at) / total)),
                        );
                    }
                    SetKind::Standardise { eps, .. } => {
                        let mean = set.sum(
                            simd,
                            #[inline(always)]
                            |at| x.get(at),
                        ) / set.len();
                        let squares = set.sum(
                            simd,
                            #[inline(always)]
                            |at| (x.get(at) - mean) * (x.get(at) - mean),
                        );
                        let inverse = live.keep(mean.all(1.0) / (squares / set.len() + eps).sqrt());
                        set.each(
                            #[inline(always)]
                            |at| y.set(at, (x.get(at) - mean) * inverse),
                        );
                        if let Some(inverses) = inverses {
                            inverses.set(set.own, inverse);
                        }
                    }
                }
            },
        );
    }

    pub(super) unsafe fn sets_backward(&self, step: &SetStep, dy: Map, to: Target) {
        let simd = self.simd;
        let (whole, each) = step.whole_and_each();
        let is_max = step.kind == SetKind::Max;
        let y = self.at(step.y.map);
        // Only a maximum still has its input.
        let x = if is_max { self.at(step.x) } else { y };
        let dy = self.at(dy);
        let dx = self.at(to.map);
        let inverses = step.inverses().map(|map| self.at(map));
        self.each_set(
            step.sets,
            whole,
            each,
            #[inline(always)]
            move |set| unsafe {
                if is_max {
                    // Members that tie share the gradient.
                    let largest = y.get(set.own);
                    let zero = largest.all(0.0);
                    let one = largest.all(1.0);
                    let ties = set.sum(
                        simd,
                        #[inline(always)]
                        |at| largest.above(x.get(at)).select(zero, one),
                    );
                    let share = dy.get(set.own) / ties;
                    return set.each(
                        #[inline(always)]
                        |at| dx.put(at, largest.above(x.get(at)).select(zero, share), to.add),
                    );
                }
                let along = set.sum(
                    simd,
                    #[inline(always)]
                    |at| dy.get(at) * y.get(at),
                );
                let Some(inverses) = inverses else {
                    return set.each(
                        #[inline(always)]
                        |at| dx.put(at, y.get(at) * (dy.get(at) - along), to.add),
                    );
                };
                // Standardising takes the mean, and the part along its result, out of the gradient.
                let mean = set.sum(
                    simd,
                    #[inline(always)]
                    |at| dy.get(at),
                ) / set.len();
                let along = along / set.len();
                let inverse = inverses.get(set.own);
                set.each(
                    #[inline(always)]
                    |at| dx.put(at, (dy.get(at) - mean - y.get(at) * along) * inverse, to.add),
                );
            },
        );
    }
}
