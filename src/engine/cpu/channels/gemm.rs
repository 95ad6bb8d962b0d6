//! The register tile in which these convolutions spend their time, in all three passes.

use crate::engine::cpu::buffers::{Floats, Vectors};
use crate::engine::cpu::lanes::{Isa, Lanes};
use crate::engine::cpu::pixels::Column;

/// The rows of a full tile.
pub const ROWS: usize = 6;

/// Terms that lie evenly spaced on both sides of the product.
#[derive(Clone, Copy)]
pub struct Run {
    /// Added to a row's start. It wraps when it is negative.
    pub left: usize,
    pub right: usize,
    pub len: usize,
}

/// `to[row] = Σ left[row][term] · right[term]`, where each `right[term]` and each `to[row]` is a few vectors.
#[derive(Clone, Copy)]
pub struct Gemm<'a, S: Isa> {
    pub simd: S,
    pub left: Floats,
    pub right: Floats,
    pub to: Floats,
    /// A row starts at its `from` and its `to`, times these.
    pub rows: &'a [Column],
    pub row_steps: [usize; 2],
    pub runs: &'a [Run],
    /// From one term of a run to the next, on the left and on the right.
    pub term_steps: [usize; 2],
    /// 1, 2, or with 32 registers, 4.
    pub vectors: usize,
    /// Each lane has its own left value, as in a depthwise layer.
    pub is_diagonal: bool,
    pub add: bool,
}

/// Adds `run` to `runs`, as part of the last if it follows on from that.
pub fn extend_runs(runs: &mut Vec<Run>, run: Run, [left_step, right_step]: [usize; 2]) {
    if let Some(last) = runs.last_mut()
        && last.left.wrapping_add(last.len * left_step) == run.left
        && last.right + last.len * right_step == run.right
    {
        last.len += run.len;
    } else {
        runs.push(run);
    }
}

/// Rows 0, 1, 2, …
pub fn counted_rows(count: usize) -> Vec<Column> {
    (0..count as u32).map(|row| Column { from: row, to: row }).collect()
}

impl<S: Isa> Gemm<'_, S> {
    /// # Safety
    /// Every offset must lie within its buffer, and no other task may touch the rows written.
    pub unsafe fn run(&self) {
        unsafe {
            match (self.vectors, self.is_diagonal) {
                (4, false) if S::REGISTER_COUNT >= 32 => self.all_rows::<4, false>(),
                (4, true) if S::REGISTER_COUNT >= 32 => self.all_rows::<4, true>(),
                (2, false) => self.all_rows::<2, false>(),
                (2, true) => self.all_rows::<2, true>(),
                (_, false) => self.all_rows::<1, false>(),
                (_, true) => self.all_rows::<1, true>(),
            }
        }
    }

    #[inline(never)]
    unsafe fn all_rows<const V: usize, const DIAGONAL: bool>(&self) {
        self.simd.enabled(
            #[inline(always)]
            || {
                // A copy on this stack cannot alias the maps, so its fields stay in registers.
                let gemm = *self;
                for rows in gemm.rows.chunks(ROWS) {
                    match rows.len() {
                        1 => unsafe { gemm.tile::<1, V, DIAGONAL>(rows) },
                        2 | 3 => unsafe { gemm.tile::<3, V, DIAGONAL>(rows) },
                        _ => unsafe { gemm.tile::<ROWS, V, DIAGONAL>(rows) },
                    }
                }
            },
        );
    }

    /// With fewer than `P` rows, the last is worked out more than once.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "indexed loops with constant bounds are what unrolls into registers"
    )]
    unsafe fn tile<const P: usize, const V: usize, const DIAGONAL: bool>(&self, rows: &[Column]) {
        let zero = Lanes::splat(self.simd, 0.0);
        let mut totals = [[zero; V]; P];
        let mut left = [self.left; P];
        for p in 0..P {
            left[p] = self.left.at(rows[p.min(rows.len() - 1)].from as usize * self.row_steps[0]);
        }
        for run in self.runs {
            let mut term = run.left;
            let mut right = self.right.at(run.right);
            for _ in 0..run.len {
                let mut factors = [zero; V];
                for v in 0..V {
                    factors[v] = unsafe { Vectors::new(self.simd, right).get(v) };
                }
                for p in 0..P {
                    let own = left[p].at(term);
                    let broadcast = if DIAGONAL { zero } else { zero.all(unsafe { own.get(0) }) };
                    for v in 0..V {
                        let value = if DIAGONAL { unsafe { Vectors::new(self.simd, own).get(v) } } else { broadcast };
                        totals[p][v].accumulate(value, factors[v]);
                    }
                }
                term = term.wrapping_add(self.term_steps[0]);
                right = right.at(self.term_steps[1]);
            }
        }
        for p in 0..P {
            if let Some(row) = rows.get(p) {
                let to = Vectors::new(self.simd, self.to.at(row.to as usize * self.row_steps[1]));
                for v in 0..V {
                    unsafe { to.put(v, totals[p][v], self.add) };
                }
            }
        }
    }
}
