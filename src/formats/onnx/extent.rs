//! What some axes of a view cover in the map behind it. However a file reshapes a map before it takes a mean or
//! broadcasts, that comes down to its rows, its columns and sets of its channels.

use itertools::Itertools;

use super::view::{View, strides};

const BATCH: usize = 0;
const CHANNELS: usize = 1;

/// Part of a view's axis that runs along one axis of the map: `count` positions, `step` apart.
#[derive(Clone, Copy)]
struct Digit {
    axis: usize,
    count: usize,
    step: usize,
}

pub struct Extent {
    /// The size of each set of channels and the spacing of its members, unless each channel stands alone.
    pub channels: Option<(usize, usize)>,
    /// Whether it covers all the rows, and all the columns.
    pub sides: [bool; 2],
    /// The map that is left when the axes shrink to 1, and how the file then sees it.
    pub rest: [usize; 4],
    pub rest_view: View,
}

impl Extent {
    /// `None` if the axes cover samples, only part of a side, or channels in no regular sets.
    pub fn of(view: &View, map: [usize; 4], axes: &[usize]) -> Option<Self> {
        let mut digits = Vec::new();
        for loops in view.loops_by_axis()? {
            digits.push(loops.into_iter().map(|own| split(own, map)).collect::<Option<Vec<_>>>()?.concat());
        }
        let covered = axes.iter().flat_map(|&axis| std::mem::take(&mut digits[axis])).collect_vec();
        let along = |axis: usize| covered.iter().filter(move |digit| digit.axis == axis);
        let counts: [usize; 4] = std::array::from_fn(|axis| along(axis).map(|digit| digit.count).product());
        let spacing = along(CHANNELS).map(|digit| digit.step).min().unwrap_or(1);
        let period = along(CHANNELS).map(|digit| digit.step * digit.count).max().unwrap_or(1);
        let cuts_a_side = (2..4).any(|axis| counts[axis] != 1 && counts[axis] != map[axis]);
        if counts[BATCH] > 1 || cuts_a_side || period != spacing * counts[CHANNELS] {
            return None;
        }

        let rest: [usize; 4] = std::array::from_fn(|axis| map[axis] / counts[axis]);
        let rest_strides = strides(&rest);
        let as_loop = |digit: &Digit| {
            let is_outside_sets = digit.axis == CHANNELS && digit.step >= period;
            let step = if is_outside_sets { digit.step / counts[CHANNELS] } else { digit.step };
            (digit.count, step * rest_strides[digit.axis])
        };
        let dims = digits.iter().map(|own| own.iter().map(|digit| digit.count).product()).collect();
        Some(Self {
            channels: (counts[CHANNELS] > 1).then_some((counts[CHANNELS], spacing)),
            sides: [rest[2] == 1, rest[3] == 1],
            rest,
            rest_view: View::new(digits.iter().flatten().map(as_loop), dims),
        })
    }

    /// Whether it takes in more than one pixel of `map`.
    pub fn spans_pixels(&self, map: [usize; 4]) -> bool {
        self.rest[2..] != map[2..]
    }
}

/// Cuts a loop over stored values where it passes from one axis of the map to the next.
fn split((count, stride): (usize, usize), map: [usize; 4]) -> Option<Vec<Digit>> {
    let mut digits = Vec::new();
    for (axis, unit) in strides(&map).into_iter().enumerate() {
        let whole = unit * map[axis];
        let low = stride.max(unit);
        let high = (stride * count).min(whole);
        if low >= high {
            continue;
        }
        if ![(low, stride), (low, unit), (high, low), (whole, high)].iter().all(|(a, b)| a.is_multiple_of(*b)) {
            return None;
        }
        digits.push(Digit { axis, count: high / low, step: low / unit });
    }
    (digits.iter().map(|digit| digit.count).product::<usize>() == count).then_some(digits)
}
