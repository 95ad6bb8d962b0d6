//! The nodes that make new pixels from old ones by a fixed rule: resizing, padding and blurring.

use itertools::Itertools;

use super::call::{Call, Signal};
use super::constant::Constant;
use super::geometry::{self, in_map_order};
use super::layer::Meaning;
use super::lower::Lowering;
use crate::graph::{Interpolation, Op, Opaque, Pad, PadMode, Upsample, Upsampled, Window, binomial_filter};

/// Larger weights are not read to see whether they blur.
const MAX_BLUR_VALUES: usize = 1 << 17;

impl Lowering<'_> {
    pub fn resize(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let own = call.dims(0).ok()?;
        if own == dims {
            return Some(x.clone());
        }
        let (input, axis) = self.map_behind(x).filter(|_| dims.len() == 4)?;
        let [batch, channels, height, width] = in_map_order(dims, axis, 1);
        let from = self.layers[input].shape.size();
        let to = [height, width];
        if self.map(input)?[..2] != [batch, channels] || !has_exact_scales(call, dims) {
            return None;
        }
        let is_whole = (0..2).all(|axis| from[axis] > 1 && to[axis].is_multiple_of(from[axis]));
        let size =
            if is_whole { Upsampled::Times([0, 1].map(|axis| to[axis] / from[axis])) } else { Upsampled::To(to) };
        let layer = self.add(Op::Upsample(Upsample { size, mode: interpolation(call, from, to)? }), &[input])?;
        self.seen(layer, axis, dims)
    }

    pub fn pad(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let padding = geometry::padding(call).ok()?;
        if padding.iter().all(|sides| *sides == [0, 0]) {
            return Some(x.clone());
        }
        let mode = match call.text("mode").unwrap_or("constant") {
            "constant" => PadMode::Zeros,
            "reflect" => PadMode::Reflect,
            "edge" => PadMode::Replicate,
            "wrap" => PadMode::Circular,
            _ => return None,
        };
        let (input, axis) = self.map_behind(x)?;
        let [[0, 0], [before @ (0..), after @ (0..)], rows, columns] = in_map_order(&padding, axis, [0, 0]) else {
            return None;
        };
        let pad = Pad { channels: [before as usize, after as usize], size: [rows, columns], mode };
        let layer = self.add(Op::Pad(pad), &[input])?;
        match call.number("value", 2, 0.0).ok()? {
            0.0 => {}
            ..-1e38 if mode == PadMode::Zeros => {
                let layer = &mut self.layers[layer];
                let opaque = Opaque { kind: "pad".to_owned(), shape: layer.shape.clone(), params: 0, macs: Some(0) };
                layer.op = Op::Opaque(opaque);
                layer.meaning = Some(Meaning::PadForMax(pad));
            }
            _ => return None,
        }
        self.seen(layer, axis, dims)
    }
}

/// Whether a depthwise convolution's weights are one fixed binomial filter for every channel.
pub fn is_blur(weights: &Constant, window: &Window) -> bool {
    if weights.len() > MAX_BLUR_VALUES || window.dilation != [1, 1] || !(2..=64).contains(&window.taps()) {
        return false;
    }
    let [rows, columns] = window.kernel.map(binomial_filter);
    let filter = rows.iter().cartesian_product(&columns).map(|(row, column)| (row * column) as f32).collect_vec();
    weights.floats().is_ok_and(|values| values.chunks(filter.len()).all(|own| own == filter))
}

/// With a scale such as 1.5 on an odd side, the file's positions are not those that the two sizes give.
fn has_exact_scales(call: &Call<'_>, dims: &[usize]) -> bool {
    let (Ok(scales), Ok(own)) = (geometry::scales(call), call.dims(0)) else { return false };
    scales.into_iter().all(|(axis, scale)| (own[axis] as f64 * scale - dims[axis] as f64).abs() < 1e-3)
}

fn interpolation(call: &Call<'_>, from: [usize; 2], to: [usize; 2]) -> Option<Interpolation> {
    let is_old = call.op() == "Upsample" || call.opset < 11;
    let usual = if is_old { "asymmetric" } else { "half_pixel" };
    let coordinates = call.text("coordinate_transformation_mode").unwrap_or(usual);
    let is_centred = coordinates == "half_pixel" || (coordinates == "pytorch_half_pixel" && !to.contains(&1));
    match call.text("mode").unwrap_or("nearest") {
        "linear" if call.int("antialias", 0) != 0 => None,
        "linear" if is_centred => Some(Interpolation::Bilinear { align_corners: false }),
        "linear" if coordinates == "align_corners" => Some(Interpolation::Bilinear { align_corners: true }),
        "nearest" => {
            let rounding = call.text("nearest_mode").unwrap_or(if is_old { "floor" } else { "round_prefer_floor" });
            let is_floor = coordinates == "asymmetric" && rounding == "floor";
            // At a whole scale, each centre is nearest to that of the pixel which it lies in.
            let is_whole = (0..2).all(|axis| to[axis].is_multiple_of(from[axis]));
            let is_same = (is_centred && rounding.starts_with("round"))
                || (coordinates == "tf_half_pixel_for_nn" && rounding == "floor");
            (is_floor || (is_whole && is_same)).then_some(Interpolation::Nearest)
        }
        _ => None,
    }
}
