//! Shapes of one sample, and the geometry of sliding windows.

use std::fmt;
use std::ops::Range;

use itertools::Itertools;
use smallvec::SmallVec;

pub const MAX_INPUT_SIDE: usize = 65_536;

/// The shape of one sample: the batch is left out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Shape {
    Known(SmallVec<[usize; 3]>),
    /// Downstream of an imported operation that is not understood.
    Unknown,
}

impl Shape {
    pub fn new(dims: impl AsRef<[usize]>) -> Self {
        Self::Known(SmallVec::from_slice(dims.as_ref()))
    }

    /// A network's input, within the limits.
    pub fn input(dims: [usize; 3]) -> Result<Self, String> {
        match dims.iter().find(|&&side| side == 0 || side > MAX_INPUT_SIDE) {
            Some(side) => Err(format!("each input dimension must be from 1 to 65,536, and this one is {side}")),
            None => Ok(Self::new(dims)),
        }
    }

    /// Reads `CxHxW`.
    pub fn parse_input(text: &str) -> Result<[usize; 3], String> {
        let sides = text.trim_matches(['[', ']', '(', ')', ' ']).split(['x', 'X', '×', ',', '*']);
        let sides: Option<Vec<usize>> = sides.map(|side| side.trim().parse().ok()).collect();
        let dims = sides.and_then(|sides| <[usize; 3]>::try_from(sides).ok());
        let dims = dims.ok_or_else(|| format!("an input size is CxHxW, such as 3x32x32, not `{text}`"))?;
        Self::input(dims).map(|_| dims)
    }

    /// Empty when the shape is unknown.
    pub fn dims(&self) -> &[usize] {
        match self {
            Self::Known(dims) => dims,
            Self::Unknown => &[],
        }
    }

    /// Channels, height and width; a flat shape is one pixel of that many channels.
    pub fn chw(&self) -> [usize; 3] {
        match *self.dims() {
            [] => [1; 3],
            [channels] => [channels, 1, 1],
            [channels, height] => [channels, height, 1],
            [channels, height, width, ..] => [channels, height, width],
        }
    }

    pub fn channels(&self) -> usize {
        self.chw()[0]
    }

    pub fn size(&self) -> [usize; 2] {
        let [_, height, width] = self.chw();
        [height, width]
    }

    /// `None` when the shape is unknown or the count overflows.
    pub fn elements(&self) -> Option<usize> {
        let Self::Known(dims) = self else { return None };
        dims.iter().try_fold(1, |product: usize, &side| product.checked_mul(side))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(dims) if dims.is_empty() => f.pad("1"),
            Self::Known(dims) => f.pad(&dims.iter().join("×")),
            Self::Unknown => f.pad("?"),
        }
    }
}

/// A sliding window. Each pair is for the height, then the width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// For each axis, the padding before and after.
    pub padding: [[usize; 2]; 2],
    pub ceil_mode: bool,
}

impl Window {
    pub const POINT: Self = Self::square(1, 1, 0);

    pub const fn square(kernel: usize, stride: usize, padding: usize) -> Self {
        Self {
            kernel: [kernel; 2],
            stride: [stride; 2],
            dilation: [1; 2],
            padding: [[padding; 2]; 2],
            ceil_mode: false,
        }
    }

    pub fn taps(&self) -> usize {
        self.kernel[0].saturating_mul(self.kernel[1])
    }

    /// The extent of the kernel on the input, gaps included.
    pub fn span(&self, axis: usize) -> usize {
        self.dilation[axis].saturating_mul(self.kernel[axis].saturating_sub(1)).saturating_add(1)
    }

    /// The padding that makes the output ⌈n / stride⌉, with the odd pixel last.
    pub fn same_padding(&self, size: [usize; 2]) -> [[usize; 2]; 2] {
        [0, 1].map(|axis| {
            let stride = self.stride[axis].max(1);
            let last_start = size[axis].saturating_sub(1) / stride * stride;
            let total = last_start.saturating_add(self.span(axis)).saturating_sub(size[axis]);
            [total / 2, total - total / 2]
        })
    }

    pub fn is_symmetric(&self) -> bool {
        self.padding.iter().all(|[before, after]| before == after)
    }

    /// The output's height and width, rounded as PyTorch does.
    pub fn output(&self, size: [usize; 2]) -> Result<[usize; 2], String> {
        for (name, pair) in [("kernel", self.kernel), ("stride", self.stride), ("dilation", self.dilation)] {
            if pair.contains(&0) {
                return Err(format!("{name} must be at least 1"));
            }
        }
        let side = |axis: usize| {
            let [before, after] = self.padding[axis];
            let stride = self.stride[axis];
            let room = size[axis].checked_add(before)?.checked_add(after)?.checked_sub(self.span(axis))?;
            let steps = if self.ceil_mode { room.div_ceil(stride) } else { room / stride };
            let starts_in_padding = self.ceil_mode && steps.checked_mul(stride)? >= size[axis] + before;
            Some(steps + usize::from(!starts_in_padding))
        };
        side(0).zip(side(1)).map(<[usize; 2]>::from).ok_or_else(|| {
            let padded = [0, 1].map(|axis| self.padding[axis].iter().fold(size[axis], |n, &p| n.saturating_add(p)));
            let with = if padded == size { String::new() } else { format!(" ({}×{} padded)", padded[0], padded[1]) };
            format!(
                "the {}×{} kernel is larger than its {}×{} input{with}; add padding or use a larger input",
                self.span(0),
                self.span(1),
                size[0],
                size[1]
            )
        })
    }

    /// Along `axis`, each tap of output position `out` that falls inside the input, with the position that it reads.
    pub fn sources(&self, axis: usize, out: usize, size: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let start = out * self.stride[axis];
        let before = self.padding[axis][0];
        let dilation = self.dilation[axis];
        let taps = before.saturating_sub(start).div_ceil(dilation)..self.kernel[axis];
        taps.map(move |tap| (tap, start + tap * dilation - before)).take_while(move |&(_, source)| source < size)
    }
}

/// The input positions that an adaptive pool averages into position `out` of `outputs`.
pub fn adaptive_range(out: usize, outputs: usize, size: usize) -> Range<usize> {
    out * size / outputs..((out + 1) * size).div_ceil(outputs)
}
