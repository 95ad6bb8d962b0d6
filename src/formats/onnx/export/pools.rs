//! The nodes for layers that combine or resample pixels.

use itertools::Itertools;

use super::Writer;
use crate::formats::onnx::proto::Attribute;
use crate::graph::{Interpolation, Pad, PadMode, Upsample, Upsampled, Window, adaptive_range, binomial_filter};

pub fn sliding(window: &Window) -> Vec<Attribute> {
    let [[top, bottom], [left, right]] = window.padding;
    let dilations = (window.dilation != [1, 1]).then(|| Attribute::of_ints("dilations", &window.dilation));
    let lists =
        [("kernel_shape", &window.kernel[..]), ("strides", &window.stride), ("pads", &[top, left, bottom, right])];
    lists.into_iter().map(|(name, values)| Attribute::of_ints(name, values)).chain(dilations).collect()
}

impl Writer<'_> {
    /// `counts_padding` is `None` for a max pool. Runtimes disagree about `ceil_mode`, so it becomes more padding.
    pub fn pool(&mut self, x: &str, mut window: Window, counts_padding: Option<bool>) -> String {
        let input = self.graph.input_of(self.id).size();
        let output = self.graph.nodes[self.id].shape.size();
        let overhang = [0, 1].map(|axis| {
            let reach = (output[axis] - 1) * window.stride[axis] + window.span(axis);
            reach.saturating_sub(input[axis] + window.padding[axis][0] + window.padding[axis][1])
        });
        let mut x = x.to_owned();
        // An average counts the padding but never the overhang, and runtimes take no padding as wide as the kernel.
        let is_mixed = counts_padding == Some(true) && overhang != [0, 0] && window.padding != [[0; 2]; 2];
        let is_wide =
            |axis: usize| window.padding[axis][0].max(window.padding[axis][1] + overhang[axis]) >= window.kernel[axis];
        let is_spelled_out = counts_padding.is_none() && (0..2).any(is_wide);
        if is_mixed || is_spelled_out {
            let sides = |axis: usize| {
                let [before, after] = window.padding[axis];
                [before as i64, (after + overhang[axis] * usize::from(is_spelled_out)) as i64]
            };
            x = self.pad(&x, [[0, 0], sides(0), sides(1)], if is_mixed { 0.0 } else { f64::NEG_INFINITY });
            window.padding = [[0; 2]; 2];
        }
        if !is_spelled_out {
            for ([_, after], overhang) in window.padding.iter_mut().zip(overhang) {
                *after += overhang;
            }
        }
        let Some(counts_padding) = counts_padding else { return self.node("MaxPool", &[&x], sliding(&window)) };
        let counts = Attribute::of_int("count_include_pad", usize::from(counts_padding && overhang == [0, 0]));
        self.node("AveragePool", &[&x], [sliding(&window), vec![counts]].concat())
    }

    /// One pool where the windows are even, and otherwise a reduction for each row and then each column.
    pub fn adaptive_pool(&mut self, x: &String, pooled: [usize; 2], is_max: bool) -> String {
        let (pool, reduction) = if is_max { ("MaxPool", "ReduceMax") } else { ("AveragePool", "ReduceMean") };
        if pooled == [1, 1] {
            return self.node(&format!("Global{pool}"), &[x], vec![]);
        }
        let size = self.graph.input_of(self.id).size();
        let ranges =
            [0, 1].map(|axis| (0..pooled[axis]).map(|out| adaptive_range(out, pooled[axis], size[axis])).collect_vec());
        let even = |ranges: &[std::ops::Range<usize>]| {
            let stride = ranges.get(1).map_or(1, |second| second.start);
            let is_even =
                ranges.iter().enumerate().all(|(nth, it)| it.start == nth * stride && it.len() == ranges[0].len());
            (is_even && stride > 0).then_some((ranges[0].len(), stride))
        };
        if let (Some(rows), Some(columns)) = (even(&ranges[0]), even(&ranges[1])) {
            let window = Window { kernel: [rows.0, columns.0], stride: [rows.1, columns.1], ..Window::POINT };
            return self.node(pool, &[x], sliding(&window));
        }
        (2..).zip(ranges).fold(x.clone(), |x, (axis, ranges)| {
            let reduced = |range| {
                let part = self.slice(&x, axis, range);
                self.node(reduction, &[&part], vec![Attribute::of_ints("axes", &[axis])])
            };
            let lines = ranges.into_iter().map(reduced).collect_vec();
            self.node("Concat", &lines.iter().collect_vec(), vec![Attribute::of_int("axis", axis)])
        })
    }

    pub fn blur_pool(&mut self, x: &String, window: Window) -> String {
        let channels = self.graph.input_of(self.id).channels();
        let [rows, columns] = window.kernel.map(binomial_filter);
        let filter = rows.iter().cartesian_product(&columns).map(|(row, column)| row * column).collect_vec();
        let filters = self.floats(&[channels, 1, rows.len(), columns.len()], filter.repeat(channels));
        self.node("Conv", &[x, &filters], [sliding(&window), vec![Attribute::of_int("group", channels)]].concat())
    }

    pub fn upsample(&mut self, x: &String, upsample: Upsample) -> String {
        let (mode, coordinates) = match upsample.mode {
            Interpolation::Nearest => ("nearest", "asymmetric"),
            Interpolation::Bilinear { align_corners: true } => ("linear", "align_corners"),
            Interpolation::Bilinear { align_corners: false } => ("linear", "half_pixel"),
        };
        let settings = [("mode", mode), ("coordinate_transformation_mode", coordinates), ("nearest_mode", "floor")];
        let settings = settings.map(|(name, text)| Attribute::of_text(name, text)).into();
        let left_out = &String::new();
        match upsample.size {
            Upsampled::Times([rows, columns]) => {
                let scales = self.floats(&[4], [1.0, 1.0, rows as f64, columns as f64]);
                self.node("Resize", &[x, left_out, &scales], settings)
            }
            Upsampled::To(size) => {
                let kept = self.node("Shape", &[x], vec![Attribute::of_int("end", 2)]);
                let size = self.ints(&size.map(|side| side as i64));
                let sizes = self.node("Concat", &[&kept, &size], vec![Attribute::of_int("axis", 0)]);
                self.node("Resize", &[x, left_out, left_out, &sizes], settings)
            }
        }
    }

    pub fn padding(&mut self, x: &String, pad: Pad) -> String {
        let [rows, columns] = pad.size.map(|sides| sides.map(|side| side as i64));
        let mode = match pad.mode {
            PadMode::Zeros => return self.pad(x, [pad.channels.map(|side| side as i64), rows, columns], 0.0),
            PadMode::Reflect => "reflect",
            PadMode::Replicate => "edge",
            PadMode::Circular => return self.wrapped(x, pad),
        };
        let pads = self.ints(&[0, 0, rows[0], columns[0], 0, 0, rows[1], columns[1]]);
        self.node("Pad", &[x, &pads], vec![Attribute::of_text("mode", mode)])
    }

    /// This opset has no circular padding.
    fn wrapped(&mut self, x: &str, pad: Pad) -> String {
        let mut x = x.to_owned();
        for (axis, side) in self.graph.input_of(self.id).size().into_iter().enumerate() {
            let [before, after] = pad.size[axis].map(isize::unsigned_abs);
            let ranges = [side - before..side, 0..side, 0..after].into_iter().filter(|range| !range.is_empty());
            let parts = ranges.map(|range| self.slice(&x, 2 + axis, range)).collect_vec();
            x = self.node("Concat", &parts.iter().collect_vec(), vec![Attribute::of_int("axis", 2 + axis)]);
        }
        x
    }
}
