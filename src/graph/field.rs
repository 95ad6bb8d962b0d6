//! Receptive fields: how much of the input each output position can see.

use super::{Conv, Graph, Interpolation, Op, Shape, adaptive_range};

/// In input pixels, for the height and then the width.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Field {
    pub size: [u64; 2],
    /// The distance between neighbouring positions: the stride so far.
    pub stride: [u64; 2],
    /// Where the first position's field starts; negative in the padding.
    pub start: [i64; 2],
}

impl Field {
    const PIXEL: Self = Self { size: [1; 2], stride: [1; 2], start: [0; 2] };

    fn slide(&mut self, axis: usize, span: usize, stride: usize, padding: i64) {
        let step = self.stride[axis];
        self.size[axis] = self.size[axis].saturating_add(step.saturating_mul(span as u64 - 1));
        self.start[axis] = self.start[axis].saturating_sub(padding.saturating_mul(step.min(i64::MAX as u64) as i64));
        self.stride[axis] = step.saturating_mul(stride as u64);
    }

    /// `None` when neighbouring positions would be a fraction of a pixel apart.
    fn upsample(&mut self, axis: usize, mode: Interpolation, side: usize, outputs: usize) -> Option<()> {
        let scale = (outputs as f64 / side as f64).round().max(1.0) as u64;
        if mode != Interpolation::Nearest && side > 1 && outputs != side {
            // The first output lies before the first input, so its pair would start in the padding.
            self.slide(axis, 2, 1, i64::from(scale > 1));
        }
        self.slide(axis, 1, (side as f64 / outputs as f64).round().max(1.0) as usize, 0);
        self.stride[axis].is_multiple_of(scale).then(|| self.stride[axis] /= scale)
    }

    /// The field after `op`, whose input has this `size`.
    fn after(mut self, op: &Op, size: [usize; 2]) -> Option<Self> {
        for (axis, side) in size.into_iter().enumerate() {
            match op {
                Op::Conv(Conv { window, .. })
                | Op::MaxPool(window)
                | Op::AvgPool { window, .. }
                | Op::BlurPool(window) => {
                    self.slide(axis, window.span(axis), window.stride[axis], window.padding[axis][0] as i64);
                }
                Op::AdaptiveAvgPool(pooled) | Op::AdaptiveMaxPool(pooled) => {
                    // The pattern of uneven windows shows its widest early.
                    let spans = (0..pooled[axis].min(1024)).map(|out| adaptive_range(out, pooled[axis], side).len());
                    self.slide(axis, spans.max().unwrap_or(1), (side / pooled[axis]).max(1), 0);
                }
                Op::Flatten => self.slide(axis, side, side, 0),
                Op::Pad(pad) => self.slide(axis, 1, 1, pad.size[axis][0] as i64),
                Op::Upsample(upsample) => self.upsample(axis, upsample.mode, side, upsample.output(size)[axis])?,
                Op::Reshape(_) | Op::Opaque(_) => return None,
                Op::Input
                | Op::Linear(_)
                | Op::BatchNorm(_)
                | Op::SampleNorm(_)
                | Op::LayerScale(_)
                | Op::Channelwise(_)
                | Op::LocalResponseNorm(_)
                | Op::Activation(_)
                | Op::Dropout(_)
                | Op::StochasticDepth(_)
                | Op::Add
                | Op::Concat
                | Op::Scale
                | Op::Slice { .. }
                | Op::Shuffle { .. } => {}
            }
        }
        Some(self)
    }

    fn widest(mut self, other: Self) -> Self {
        for axis in 0..2 {
            if other.size[axis] > self.size[axis] {
                self.size[axis] = other.size[axis];
                self.start[axis] = other.start[axis];
            }
            self.stride[axis] = self.stride[axis].max(other.stride[axis]);
        }
        self
    }
}

impl Graph {
    /// Each node's field: the largest over branches, not counting gates or a norm's statistics. It is unknown after a
    /// reshape or an opaque operation.
    pub fn fields(&self) -> Vec<Option<Field>> {
        let mut fields = vec![Some(Field::PIXEL)];
        for (id, node) in self.layers() {
            let inputs = node.data_inputs().iter().map(|&input| fields[input]);
            let joined = inputs.reduce(|a, b| Some(a?.widest(b?))).flatten();
            let known = joined.filter(|_| node.shape != Shape::Unknown);
            fields.push(known.and_then(|field| field.after(&node.op, self.input_of(id).size())));
        }
        fields
    }
}
