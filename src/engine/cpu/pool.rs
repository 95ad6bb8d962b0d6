//! Pools and upsampling. The backward pass gathers, so that overlapping windows never race.

use super::executor::Executor;
use super::lanes::{Bits, Isa, Lanes};
use super::pixels::locate;
use crate::engine::plan::{Link, Map, Pool, Target};

/// Channels whose totals are held in registers together.
const GROUP: usize = 4;

/// For each position written, the positions read, each with its weight's divisor.
pub struct Links([Vec<Vec<Link>>; 2]);

impl Links {
    pub fn new(pool: &Pool, is_backward: bool) -> Self {
        Self([0, 1].map(|axis| pool.links(axis, is_backward)))
    }
}

/// Runs `$each` for every pixel of `$from` that links to row `$row` of `$to`.
macro_rules! each_link {
    ($links:expr, $from:expr, $place:expr, |$pixel:ident, $divisor:pat_param| $each:block) => {
        for &(row_divisor, y) in &$links.0[0][$place[0]] {
            for &(column_divisor, x) in &$links.0[1][$place[1]] {
                let $pixel = y * $from.size[1] + x;
                let $divisor = row_divisor * column_divisor;
                $each
            }
        }
    };
}

/// Runs `$body` over `$channels` in groups of `$width`, each starting at `$first`.
macro_rules! grouped {
    ($channels:expr, |$first:ident, $width:ident| $body:block) => {
        for $first in (0..$channels / GROUP).map(|group| group * GROUP) {
            const $width: usize = GROUP;
            $body
        }
        for $first in $channels / GROUP * GROUP..$channels {
            const $width: usize = 1;
            $body
        }
    };
}

#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds are what unrolls into registers")]
impl<S: Isa> Executor<'_, S> {
    pub(super) unsafe fn pool(&self, links: &Links, pool: &Pool) {
        let Pool { x: from, y: to, .. } = *pool;
        if !pool.is_max() {
            return unsafe { self.average(links, from, Target::over(to)) };
        }
        let x = self.at(from);
        let y = self.at(to);
        let winners = pool.winners().map(|winners| self.at(winners));
        self.each_row(
            to,
            #[inline(always)]
            move |row| unsafe {
                let (block, place) = locate(row, to);
                let live = self.live(to, row);
                grouped!(to.channels, |first, WIDTH| {
                    let mut best = [Lanes::splat(self.simd, f32::NEG_INFINITY); WIDTH];
                    let mut winner = [Bits::splat(self.simd, u32::MAX).floats(); WIDTH];
                    each_link!(links, from, place, |pixel, _| {
                        let x = x.at(block * from.block_len() + pixel * from.pitch + first);
                        let index = Bits::splat(self.simd, pixel as u32);
                        for c in 0..WIDTH {
                            let wins = x.get(c).beats(best[c]);
                            best[c] = wins.select(x.get(c), best[c]);
                            winner[c] = wins.select(index.floats(), winner[c]);
                        }
                    });
                    for c in 0..WIDTH {
                        y.set(row * to.pitch + first + c, live.keep(best[c]));
                        if let Some(winners) = winners {
                            winners.set(row * to.pitch + first + c, winner[c]);
                        }
                    }
                });
            },
        );
    }

    pub(super) unsafe fn pool_backward(&self, links: &Links, pool: &Pool, from: Map, to: Target) {
        let Some(winners) = pool.winners() else {
            return unsafe { self.average(links, from, to) };
        };
        let dy = self.at(from);
        let winners = self.at(winners);
        let dx = self.at(to.map);
        let map = to.map;
        self.each_row(
            map,
            #[inline(always)]
            move |row| unsafe {
                let (block, place) = locate(row, map);
                let own = (place[0] * map.size[1] + place[1]) as u32;
                grouped!(map.channels, |first, WIDTH| {
                    let mut totals = [Lanes::splat(self.simd, 0.0); WIDTH];
                    each_link!(links, from, place, |pixel, _| {
                        let at = block * from.block_len() + pixel * from.pitch + first;
                        for c in 0..WIDTH {
                            totals[c] = totals[c] + winners.get(at + c).bits().equals(own).keep(dy.get(at + c));
                        }
                    });
                    for c in 0..WIDTH {
                        dx.put(row * map.pitch + first + c, totals[c], to.add);
                    }
                });
            },
        );
    }

    /// All but a max pool are linear, so their backward pass is the same sum over the transposed links.
    unsafe fn average(&self, links: &Links, from: Map, to: Target) {
        let x = self.at(from);
        let y = self.at(to.map);
        let map = to.map;
        self.each_row(
            map,
            #[inline(always)]
            move |row| unsafe {
                let (block, place) = locate(row, map);
                grouped!(map.channels, |first, WIDTH| {
                    let mut totals = [Lanes::splat(self.simd, 0.0); WIDTH];
                    each_link!(links, from, place, |pixel, divisor| {
                        let x = x.at(block * from.block_len() + pixel * from.pitch + first);
                        let weight = totals[0].all(1.0 / divisor);
                        for c in 0..WIDTH {
                            totals[c] = x.get(c).mul_add(weight, totals[c]);
                        }
                    });
                    for c in 0..WIDTH {
                        y.put(row * map.pitch + first + c, totals[c], to.add);
                    }
                });
            },
        );
    }
}
