//! Index arithmetic. Reshapes and transposes only change a view of a layer's values, so a chain of them can turn out to
//! be nothing, a shuffle or a flatten.

use std::cmp::Reverse;
use std::collections::VecDeque;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::graph::Reshape;

const MAX_RANK: usize = 12;
/// Leaves room to multiply a count by the size of an element.
const MAX_ELEMENTS: usize = usize::MAX >> 8;

/// `dims`, if they are small enough that no product of them overflows.
pub fn checked(dims: Vec<usize>) -> Result<Vec<usize>> {
    let elements = dims.iter().try_fold(1, |product: usize, &size| product.checked_mul(size.max(1)));
    ensure!(dims.len() <= MAX_RANK, "a tensor has {} axes, and the limit is {MAX_RANK}", dims.len());
    ensure!(elements.is_some_and(|elements| elements <= MAX_ELEMENTS), "a tensor is too large to count");
    Ok(dims)
}

pub fn listed(dims: &[usize]) -> String {
    crate::graph::Shape::new(dims).to_string()
}

/// The shape that NumPy's rules give.
pub fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Result<Vec<usize>> {
    let mut joined: Vec<usize> = Vec::new();
    for dims in shapes {
        let sizes = joined.iter().rev().zip_longest(dims.iter().rev()).map(|pair| pair.or(&1, &1)).rev().collect_vec();
        let agree = sizes.iter().all(|&(&a, &b)| a == b || a == 1 || b == 1);
        ensure!(agree, "the shapes {} and {} do not match", listed(&joined), listed(dims));
        joined = sizes.into_iter().map(|(&a, &b)| if a == 1 { b } else { a }).collect();
    }
    checked(joined)
}

pub fn strides(dims: &[usize]) -> Vec<usize> {
    (1..=dims.len()).map(|axis| dims[axis..].iter().product()).collect()
}

/// The positions visited from `start` by nested loops, each with its count and step, the outermost first.
pub fn walk(start: usize, loops: Vec<(usize, isize)>) -> impl Iterator<Item = usize> {
    (0..loops.iter().map(|&(count, _)| count).product()).map(move |mut rest: usize| {
        loops.iter().rev().fold(start, |at, &(count, step)| {
            let index = rest % count;
            rest /= count;
            at.wrapping_add_signed(step.wrapping_mul(index as isize))
        })
    })
}

/// For each element of `to`, its position in a tensor of shape `from` that is broadcast to it.
pub fn spread(from: &[usize], to: &[usize]) -> impl Iterator<Item = usize> + use<> {
    let steps = from.iter().zip(strides(from)).map(|(&size, stride)| if size == 1 { 0 } else { stride as isize });
    let steps = std::iter::repeat_n(0, to.len().saturating_sub(from.len())).chain(steps);
    walk(0, to.iter().copied().zip(steps).collect())
}

/// A tensor as the file sees it, batch included, over values that are stored as N×C×H×W.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct View {
    pub dims: Vec<usize>,
    /// The loops that visit the stored values in the view's order, merged where they can be: a count and a stride.
    loops: Vec<(usize, usize)>,
}

impl View {
    pub fn plain(dims: Vec<usize>) -> Self {
        Self::new([(dims.iter().product(), 1)], dims)
    }

    /// A map with its channels on `axis`, which is the second or the last.
    pub fn of_map([batch, channels, height, width]: [usize; 4], axis: usize) -> Self {
        if axis == 1 {
            return Self::plain(vec![batch, channels, height, width]);
        }
        let pixels = height * width;
        Self::new([(batch, channels * pixels), (pixels, 1), (channels, pixels)], vec![batch, height, width, channels])
    }

    pub fn new(loops: impl IntoIterator<Item = (usize, usize)>, dims: Vec<usize>) -> Self {
        let merge = |outer: (usize, usize), inner: (usize, usize)| {
            if outer.1 == inner.0 * inner.1 { Ok((outer.0 * inner.0, inner.1)) } else { Err((outer, inner)) }
        };
        Self { dims, loops: loops.into_iter().filter(|&(count, _)| count != 1).coalesce(merge).collect() }
    }

    pub fn is_plain(&self) -> bool {
        self.loops.len() <= 1
    }

    pub fn reshaped(&self, dims: Vec<usize>) -> Self {
        Self { dims, loops: self.loops.clone() }
    }

    /// With axes of 1 in front, as broadcasting adds them.
    pub fn with_rank(&self, rank: usize) -> Self {
        self.reshaped([vec![1; rank.saturating_sub(self.dims.len())], self.dims.clone()].concat())
    }

    /// The loops of each axis. `None` when a reshape has cut across the loops, which never happens to a plain view.
    pub fn loops_by_axis(&self) -> Option<Vec<Vec<(usize, usize)>>> {
        let mut loops = VecDeque::from(self.loops.clone());
        let mut axes = vec![Vec::new(); self.dims.len()];
        for (axis, mut left) in axes.iter_mut().zip(self.dims.iter().copied()) {
            while left > 1 {
                let (count, stride) = loops.pop_front()?;
                let taken = count.min(left);
                if !count.is_multiple_of(taken) || !left.is_multiple_of(taken) || taken == 0 {
                    return None;
                }
                axis.push((taken, stride * (count / taken)));
                if taken < count {
                    loops.push_front((count / taken, stride));
                }
                left /= taken;
            }
        }
        Some(axes)
    }

    pub fn transposed(&self, order: &[usize]) -> Option<Self> {
        let axes = self.loops_by_axis()?;
        let dims = order.iter().map(|&axis| self.dims[axis]).collect();
        Some(Self::new(order.iter().flat_map(|&axis| axes[axis].clone()), dims))
    }

    /// The same values in the order in which `other`, a view of as many, has its own stored.
    pub fn stored_like(&self, other: &Self, dims: Vec<usize>) -> Option<Self> {
        let counts = other.loops.iter().map(|&(count, _)| count).collect();
        let order = (0..other.loops.len()).sorted_by_key(|&nth| Reverse(other.loops[nth].1)).collect_vec();
        let is_as_many = self.dims.iter().product::<usize>() == dims.iter().product::<usize>();
        Some(self.reshaped(counts).transposed(&order).filter(|_| is_as_many)?.reshaped(dims))
    }

    /// Whether its last axis is the channels of `map`, in their order.
    pub fn ends_in_channels(&self, [_, channels, height, width]: [usize; 4]) -> bool {
        let last = self.loops_by_axis().and_then(|mut axes| axes.pop());
        channels == 1 || last == Some(vec![(channels, height * width)])
    }

    /// The layer that lays each of `batch` samples out as `shape`, if the view keeps the samples apart.
    pub fn as_reshape(&self, batch: usize, shape: &[usize]) -> Option<Reshape> {
        let elements = shape.iter().product();
        if batch.checked_mul(elements)? != self.dims.iter().product::<usize>() {
            return None;
        }
        let [samples, loops] = <[_; 2]>::try_from(self.reshaped(vec![batch, elements]).loops_by_axis()?).ok()?;
        if batch > 1 && samples != [(batch, elements)] {
            return None;
        }
        let loops = if loops.len() > 1 { loops } else { vec![] };
        let stored = loops.iter().sorted_by_key(|&&(_, stride)| Reverse(stride)).collect_vec();
        let order = loops.iter().map(|own| stored.iter().position(|&other| other == own)).collect::<Option<_>>()?;
        Some(Reshape { shape: shape.to_vec(), axes: stored.iter().map(|&&(count, _)| count).collect(), order })
    }

    /// The stored position of each element, in the view's order.
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        walk(0, self.loops.iter().map(|&(count, stride)| (count, stride as isize)).collect())
    }

    /// The groups and the channels' axis, if this is `map` with its channels shuffled.
    pub fn as_shuffle(&self, map: [usize; 4]) -> Option<(usize, usize)> {
        let [batch, channels, height, width] = map;
        let counts = self.loops.iter().map(|&(count, _)| count);
        let groups = counts.filter(|&groups| groups < channels && channels.is_multiple_of(groups));
        groups.cartesian_product([1, 3]).find(|&(groups, axis)| {
            let grouped = Self::plain(vec![batch, groups, channels / groups, height * width]);
            let dealt = grouped.transposed(if axis == 1 { &[0, 2, 1, 3] } else { &[0, 3, 2, 1] });
            dealt.is_some_and(|dealt| dealt.loops == self.loops) && self.dims == Self::of_map(map, axis).dims
        })
    }
}
