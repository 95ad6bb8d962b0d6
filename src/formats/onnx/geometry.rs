//! Reads the windows, slices and paddings that nodes describe.

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};

use super::call::{self, Call};
use super::view::listed;
use crate::graph::Window;

/// The windows of a convolution or a pool over any number of axes, each as the height of a [`Window`] one pixel wide.
pub fn windows(call: &Call<'_>, kernel: Option<&[usize]>) -> Result<Vec<Window>> {
    let input = call.dims(0)?;
    ensure!(input.len() >= 3, "it needs a map, and its input is {}", listed(input));
    let sizes = &input[2..];
    let count = input.len() - 2;
    let kernel = kernel.map_or_else(|| call.sizes("kernel_shape", count, 0), |kernel| Ok(kernel.to_vec()))?;
    ensure!(kernel.len() == count, "a {} kernel does not fit a {} input", listed(&kernel), listed(input));
    let strides = call.sizes("strides", count, 1)?;
    let dilations = call.sizes("dilations", count, 1)?;
    let pads = call.sizes("pads", 2 * count, 0)?;
    let window = |axis: usize| {
        let mut window = Window { ceil_mode: call.int("ceil_mode", 0) != 0, ..Window::POINT };
        window.kernel[0] = call::size(kernel[axis] as i64)?;
        window.stride[0] = strides[axis];
        window.dilation[0] = dilations[axis];
        let [less, more] = window.same_padding([sizes[axis], 1])[0];
        window.padding[0] = match call.text("auto_pad") {
            Some("SAME_UPPER") => [less, more],
            Some("SAME_LOWER") => [more, less],
            Some("VALID") => [0, 0],
            _ => [pads[axis], pads[count + axis]],
        };
        Ok(window)
    };
    (0..count).map(window).collect()
}

/// The window over a height and a width.
pub fn planar(windows: &[Window]) -> Option<Window> {
    let &[rows, columns] = windows else { return None };
    Some(Window {
        kernel: [rows.kernel[0], columns.kernel[0]],
        stride: [rows.stride[0], columns.stride[0]],
        dilation: [rows.dilation[0], columns.dilation[0]],
        padding: [rows.padding[0], columns.padding[0]],
        ceil_mode: rows.ceil_mode,
    })
}

/// The sizes that `windows` leave of `sizes`.
pub fn slid(windows: &[Window], sizes: &[usize]) -> Result<Vec<usize>> {
    let outputs = match planar(windows) {
        Some(window) => window.output([sizes[0], sizes[1]]).map(Vec::from),
        None => windows.iter().zip(sizes).map(|(window, &size)| Ok(window.output([size, 1])?[0])).collect(),
    };
    outputs.map_err(anyhow::Error::msg)
}

/// The positions that a slice keeps along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub count: usize,
    pub step: isize,
}

impl Span {
    pub fn whole(count: usize) -> Self {
        Self { start: 0, count, step: 1 }
    }
}

/// For each output of a `Slice` or a `Split`, what it keeps of each axis.
pub fn spans(call: &Call<'_>) -> Result<Vec<Vec<Span>>> {
    let dims = call.dims(0)?;
    let mut spans = dims.iter().copied().map(Span::whole).collect_vec();
    if call.op() == "Split" {
        let axis = call.axis(0)?;
        let mut start = 0;
        let part = |count| {
            spans[axis] = Span { start, count, step: 1 };
            start += count;
            spans.clone()
        };
        return Ok(parts(call, dims[axis])?.into_iter().map(part).collect());
    }
    let starts = call.needed("starts", 1)?;
    let ends = call.needed("ends", 2)?;
    let axes = call.axes(3, dims.len())?.unwrap_or_else(|| (0..dims.len()).collect());
    let steps = call.ints("steps", 4)?.unwrap_or_else(|| vec![1; dims.len()]);
    for (start, end, axis, step) in izip!(starts, ends, axes, steps) {
        ensure!(step != 0, "its step is 0");
        let size = dims[axis] as i64;
        let back = i64::from(step < 0);
        let step = step.clamp(-size - 1, size + 1);
        let place = |at: i64, least: i64| (if at < 0 { at + size } else { at }).max(least).min(size - back);
        let start = place(start, 0);
        let end = place(end, -back);
        let count = (((end - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        spans[axis] = Span { start: start.max(0) as usize, count, step: step as isize };
    }
    Ok(vec![spans])
}

fn parts(call: &Call<'_>, size: usize) -> Result<Vec<usize>> {
    let count = call.node.output.len().max(1);
    let parts: Vec<usize> = match call.ints("split", 1)? {
        Some(parts) => parts.into_iter().map(call::size).try_collect()?,
        None => {
            (0..count).map(|nth| size.saturating_sub(nth * size.div_ceil(count)).min(size.div_ceil(count))).collect()
        }
    };
    ensure!(parts.len() == count && parts.iter().sum::<usize>() == size, "its parts do not add up to {size}");
    Ok(parts)
}

/// What a `Pad` adds before and after each axis.
pub fn padding(call: &Call<'_>) -> Result<Vec<[isize; 2]>> {
    let rank = call.dims(0)?.len();
    let pads = call.needed("pads", 1)?;
    let axes = call.axes(3, rank)?.unwrap_or_else(|| (0..rank).collect());
    ensure!(pads.len() == 2 * axes.len(), "`pads` needs two numbers for each axis");
    let side = |index: usize| i32::try_from(pads[index]).map(|side| side as isize).context("its padding is too large");
    let mut padding = vec![[0; 2]; rank];
    for (nth, &axis) in axes.iter().enumerate() {
        padding[axis] = [side(nth)?, side(axes.len() + nth)?];
    }
    Ok(padding)
}

/// The factor by which a `Resize` stretches each axis; none when it is given sizes instead.
pub fn scales(call: &Call<'_>) -> Result<Vec<(usize, f64)>> {
    let scales = call.numbers("scales", if call.op() == "Upsample" || call.opset < 11 { 1 } else { 2 })?;
    Ok(resized_axes(call)?.into_iter().zip(scales.unwrap_or_default()).collect())
}

pub fn resized_axes(call: &Call<'_>) -> Result<Vec<usize>> {
    let rank = call.dims(0)?.len();
    Ok(call.axes(usize::MAX, rank)?.unwrap_or_else(|| (0..rank).collect()))
}

/// A setting for each axis, as N, C, H and W.
pub fn in_map_order<T: Copy>(settings: &[T], channel_axis: usize, missing: T) -> [T; 4] {
    let order = if channel_axis == 1 { [0, 1, 2, 3] } else { [0, 3, 1, 2] };
    order.map(|axis| settings.get(axis).copied().unwrap_or(missing))
}

/// The order of a `Transpose`'s axes.
pub fn permutation(call: &Call<'_>) -> Result<Vec<usize>> {
    let rank = call.dims(0)?.len();
    if call.node.attribute("perm").is_none() {
        return Ok((0..rank).rev().collect());
    }
    let order = call.sizes("perm", rank, 0)?;
    ensure!(order.iter().copied().sorted().eq(0..rank), "`perm` must list each axis once");
    Ok(order)
}

/// The axes that a reduction removes.
pub fn reduced_axes(call: &Call<'_>) -> Result<Vec<usize>> {
    let rank = call.dims(0)?.len();
    Ok(match call.axes(1, rank)?.filter(|axes| !axes.is_empty()) {
        _ if call.op().starts_with("Global") => (2..rank).collect(),
        _ if call.op().starts_with("Arg") => vec![call.axis(0)?],
        Some(axes) => axes,
        None if call.int("noop_with_empty_axes", 0) != 0 => vec![],
        None => (0..rank).collect(),
    })
}
