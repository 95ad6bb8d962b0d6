//! Operations that move values about without combining them, or nearly so: paddings, upsampling and reshapes.

use itertools::Itertools;

use super::op::TOO_LARGE;
use super::shape::Shape;

/// What is added before and after each axis. Negative rows or columns crop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Pad {
    pub channels: [usize; 2],
    pub size: [[isize; 2]; 2],
    pub mode: PadMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum PadMode {
    #[default]
    Zeros,
    Reflect,
    Replicate,
    Circular,
}

impl PadMode {
    pub const ALL: [Self; 4] = [Self::Zeros, Self::Reflect, Self::Replicate, Self::Circular];

    /// PyTorch's name for it.
    pub fn name(self) -> &'static str {
        ["zeros", "reflect", "replicate", "circular"][self as usize]
    }
}

impl Pad {
    pub(super) fn output(&self, channels: usize, size: [usize; 2]) -> Result<Shape, String> {
        if self.mode != PadMode::Zeros {
            self.check_copied_edges(size)?;
        }
        let channels = self.channels.iter().try_fold(channels, |sum, &more| sum.checked_add(more)).ok_or(TOO_LARGE)?;
        let side = |axis: usize| {
            let [before, after] = self.size[axis];
            size[axis].checked_add_signed(before.saturating_add(after)).unwrap_or(0)
        };
        Ok(Shape::new([channels, side(0), side(1)]))
    }

    fn check_copied_edges(&self, size: [usize; 2]) -> Result<(), String> {
        let mode = self.mode.name();
        if self.channels != [0, 0] || self.size.as_flattened().iter().any(|&padding| padding < 0) {
            return Err(format!("{mode} padding only adds rows and columns; crop, or add channels, in another `pad`"));
        }
        for (side, [before, after]) in size.into_iter().zip(self.size) {
            let padding = before.max(after).unsigned_abs();
            let most = match self.mode {
                PadMode::Reflect => side - 1,
                PadMode::Circular => side,
                PadMode::Zeros | PadMode::Replicate => usize::MAX,
            };
            if padding > most {
                return Err(format!(
                    "{mode} padding of {padding} is too much for a side of {side}; use a larger input"
                ));
            }
        }
        Ok(())
    }

    /// Along `axis`, the input position that output position `out` copies; `None` for a zero.
    pub fn source(&self, axis: usize, out: usize, side: usize) -> Option<usize> {
        let position = out as isize - self.size[axis][0];
        let last = side as isize - 1;
        let source = match self.mode {
            PadMode::Zeros => position,
            PadMode::Reflect => last - (last - position.abs()).abs(),
            PadMode::Replicate => position.clamp(0, last),
            PadMode::Circular => position.rem_euclid(last + 1),
        };
        (0..=last).contains(&source).then_some(source as usize)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Upsample {
    pub size: Upsampled,
    pub mode: Interpolation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Upsampled {
    Times([usize; 2]),
    To([usize; 2]),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interpolation {
    Nearest,
    Bilinear { align_corners: bool },
}

impl Upsample {
    pub(super) fn output(&self, input: [usize; 2]) -> [usize; 2] {
        match self.size {
            Upsampled::Times(scale) => [0, 1].map(|axis| input[axis].saturating_mul(scale[axis])),
            Upsampled::To(size) => size,
        }
    }
}

impl Interpolation {
    /// The input positions that make position `out` of `outputs`, each with its share.
    pub fn sources(self, out: usize, outputs: usize, side: usize) -> Vec<(usize, f64)> {
        let position = match self {
            Self::Nearest => {
                // In single precision, to round as PyTorch does.
                let source = (out as f32 * (side as f32 / outputs as f32)) as usize;
                return vec![(source.min(side - 1), 1.0)];
            }
            Self::Bilinear { align_corners: true } => (out * (side - 1)) as f64 / (outputs - 1).max(1) as f64,
            Self::Bilinear { align_corners: false } => (out as f64 + 0.5) * side as f64 / outputs as f64 - 0.5,
        };
        let position = position.clamp(0.0, (side - 1) as f64);
        let before = position as usize;
        let beyond = position.fract();
        if beyond == 0.0 { vec![(before, 1.0)] } else { vec![(before, 1.0 - beyond), (before + 1, beyond)] }
    }
}

/// Row `taps - 1` of Pascal's triangle, as shares of 1: one axis of a blur pool's filter.
pub fn binomial_filter(taps: usize) -> Vec<f64> {
    let mut shares = vec![1.0];
    for _ in 1..taps {
        let padded = std::iter::once(0.0).chain(shares).chain([0.0]);
        shares = padded.tuple_windows().map(|(left, right)| (left + right) / 2.0).collect();
    }
    shares
}

/// Views a sample as `axes`, puts those in `order`, and views the result as `shape`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reshape {
    pub shape: Vec<usize>,
    /// Both are empty when the values keep their order.
    pub axes: Vec<usize>,
    pub order: Vec<usize>,
}

impl Reshape {
    pub const MAX_AXES: usize = 6;

    pub(super) fn output(&self, input: &Shape) -> Result<Shape, String> {
        let shape = Shape::new(self.shape.clone());
        let axes = Shape::new(self.axes.clone());
        if !matches!(self.shape.len(), 1 | 3) {
            return Err(format!("a shape is one number, or channels, height and width, not {shape}"));
        }
        if self.axes.len() > Self::MAX_AXES || !self.order.iter().copied().sorted().eq(0..self.axes.len()) {
            return Err(format!("`order` must list each of up to {} `axes` once, from 0", Self::MAX_AXES));
        }
        let views = if self.axes.is_empty() { vec![&shape] } else { vec![&axes, &shape] };
        match views.into_iter().find(|view| view.elements() != input.elements()) {
            Some(view) => Err(format!("{input} cannot be viewed as {view}")),
            None => Ok(shape),
        }
    }

    /// The nested loops that visit the input in the output's order, outermost first: a count and a stride.
    pub fn loops(&self) -> Vec<(usize, usize)> {
        if self.axes.is_empty() {
            return vec![(self.shape.iter().product(), 1)];
        }
        self.order.iter().map(|&axis| (self.axes[axis], self.axes[axis + 1..].iter().product())).collect()
    }
}
