//! The nodes that each layer becomes.

use std::f64::consts::SQRT_2;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::Writer;
use super::pools::sliding;
use crate::formats::onnx::proto::Attribute;
use crate::graph::{
    Activation, Channelwise, ChannelwiseKind, LayerScale, Lrn, Op, Reshape, SampleNorm, Standardise, Window,
};

impl Writer<'_> {
    /// `inputs` end with the layer's tensors.
    pub fn layer(&mut self, inputs: &[String]) -> Result<String> {
        let node = &self.graph.nodes[self.id];
        let all = inputs.iter().collect_vec();
        let x = &inputs[0];
        Ok(match node.op {
            Op::Conv(conv) => {
                let filters = conv.standardise.map_or(inputs[1].clone(), |own| self.standardised(&inputs[1], own));
                let all = [&[x, &filters], &all[2..]].concat();
                self.node("Conv", &all, [sliding(&conv.window), vec![Attribute::of_int("group", conv.groups)]].concat())
            }
            Op::Linear(_) => self.node("Gemm", &all, vec![Attribute::of_int("transB", 1)]),
            Op::BatchNorm(norm) => {
                let settings = [("epsilon", norm.eps), ("momentum", 1.0 - norm.momentum)];
                self.node("BatchNormalization", &all, settings.map(|(name, it)| Attribute::of_float(name, it)).into())
            }
            Op::SampleNorm(norm) => self.sample_norm(x, norm, &inputs[1..]),
            Op::LayerScale(scale) => self.layer_scale(x, scale, &inputs[1..]),
            Op::Channelwise(channelwise) => self.channelwise(x, channelwise),
            Op::LocalResponseNorm(lrn) => self.local_response_norm(x, lrn),
            Op::Activation(activation) => self.activation(x, activation),
            Op::MaxPool(window) => self.pool(x, window, None),
            Op::AvgPool { window, count_include_pad } => self.pool(x, window, Some(count_include_pad)),
            Op::BlurPool(window) => self.blur_pool(x, window),
            Op::AdaptiveAvgPool(pooled) => self.adaptive_pool(x, pooled, false),
            Op::AdaptiveMaxPool(pooled) => self.adaptive_pool(x, pooled, true),
            Op::Upsample(upsample) => self.upsample(x, upsample),
            Op::Reshape(ref reshape) => self.rearranged(x, reshape),
            Op::Flatten => self.node("Flatten", &all, vec![]),
            Op::Dropout(p) if p < 1.0 => {
                let ratio = self.scalar(p);
                self.node("Dropout", &[x, &ratio], vec![])
            }
            Op::Dropout(_) | Op::StochasticDepth(_) => x.clone(),
            Op::Add => self.node(if all.len() == 2 { "Add" } else { "Sum" }, &all, vec![]),
            Op::Concat => self.node("Concat", &all, vec![Attribute::of_int("axis", 1)]),
            Op::Scale => {
                let rank = node.shape.dims().len();
                let gate = if self.graph.nodes[node.inputs[1]].shape.dims().len() == rank {
                    inputs[1].clone()
                } else {
                    self.reshape(&inputs[1], &[node.shape.channels(), 1, 1][..rank.min(3)])
                };
                self.node("Mul", &[x, &gate], vec![])
            }
            Op::Slice { start, channels } => self.slice(x, 1, start..start + channels),
            Op::Shuffle { groups } => {
                let [channels, height, width] = node.shape.chw();
                let grouped = self.reshape(x, &[groups, channels / groups, height, width]);
                let dealt = self.node("Transpose", &[&grouped], vec![Attribute::of_ints("perm", &[0, 2, 1, 3, 4])]);
                self.reshape(&dealt, node.shape.dims())
            }
            Op::Pad(pad) => self.padding(x, pad),
            Op::Input | Op::Opaque(_) => bail!("{} has no export", node.path),
        })
    }

    fn activation(&mut self, x: &String, activation: Activation) -> String {
        match activation {
            Activation::Relu => self.node("Relu", &[x], vec![]),
            Activation::Tanh => self.node("Tanh", &[x], vec![]),
            Activation::Sigmoid => self.node("Sigmoid", &[x], vec![]),
            Activation::Hardswish => self.node("HardSwish", &[x], vec![]),
            Activation::Hardsigmoid => self.node("HardSigmoid", &[x], vec![Attribute::of_float("alpha", 1.0 / 6.0)]),
            Activation::Softplus => self.node("Softplus", &[x], vec![]),
            Activation::LeakyRelu { slope } => self.node("LeakyRelu", &[x], vec![Attribute::of_float("alpha", slope)]),
            Activation::Elu { alpha } => self.node("Elu", &[x], vec![Attribute::of_float("alpha", alpha)]),
            Activation::Power { exponent } => self.with_number("Pow", x, exponent),
            Activation::Rescale { scale, shift } => {
                let scaled = self.with_number("Mul", x, scale);
                self.with_number("Add", &scaled, shift)
            }
            Activation::Gelu => {
                let scaled = self.with_number("Div", x, SQRT_2);
                let gate = self.node("Erf", &[&scaled], vec![]);
                self.half_gated(x, &gate)
            }
            Activation::GeluTanh => {
                let cube = self.with_number("Pow", x, 3.0);
                let cube = self.with_number("Mul", &cube, Activation::GELU_CUBIC);
                let sum = self.node("Add", &[x, &cube], vec![]);
                let sum = self.with_number("Mul", &sum, Activation::GELU_SCALE);
                let gate = self.node("Tanh", &[&sum], vec![]);
                self.half_gated(x, &gate)
            }
            Activation::Mish => {
                let softplus = self.node("Softplus", &[x], vec![]);
                let gate = self.node("Tanh", &[&softplus], vec![]);
                self.node("Mul", &[x, &gate], vec![])
            }
            Activation::Relu6 => self.activation(x, Activation::Clamp { min: 0.0, max: 6.0 }),
            Activation::Clamp { min, max } => {
                let [least, most] = [min, max].map(|bound| self.scalar(bound));
                self.node("Clip", &[x, &least, &most], vec![])
            }
            Activation::Silu => {
                let gate = self.node("Sigmoid", &[x], vec![]);
                self.node("Mul", &[x, &gate], vec![])
            }
        }
    }

    /// x · (gate + 1) / 2, in the order that runtimes know as a GELU.
    fn half_gated(&mut self, x: &String, gate: &String) -> String {
        let gate = self.with_number("Add", gate, 1.0);
        let product = self.node("Mul", &[x, &gate], vec![]);
        self.with_number("Mul", &product, 0.5)
    }

    /// The filters of the convolution at hand, standardised.
    fn standardised(&mut self, filters: &String, Standardise { eps, gain }: Standardise) -> String {
        let count = self.graph.nodes[self.id].shape.channels();
        let as_rows = self.ints(&[1, count as i64, -1]);
        let rows = self.node("Reshape", &[filters, &as_rows], vec![]);
        let [gains, zeros] = [gain, 0.0].map(|value| self.filled(count, value));
        let rows =
            self.node("InstanceNormalization", &[&rows, &gains, &zeros], vec![Attribute::of_float("epsilon", eps)]);
        let shape = self.node("Shape", &[filters], vec![]);
        self.node("Reshape", &[&rows, &shape], vec![])
    }

    fn layer_scale(&mut self, x: &str, scale: LayerScale, tensors: &[String]) -> String {
        let rank = self.graph.nodes[self.id].shape.dims().len();
        let ops = [("Mul", scale.has_weight), ("Add", scale.has_bias)].into_iter().filter(|&(_, is_there)| is_there);
        let mut x = x.to_owned();
        for ((op, _), tensor) in ops.zip(tensors) {
            let by_channel = self.ints(&[-1, 1, 1][..rank.min(3)]);
            let tensor = self.node("Reshape", &[tensor, &by_channel], vec![]);
            x = self.node(op, &[&x, &tensor], vec![]);
        }
        x
    }

    fn sample_norm(&mut self, x: &String, norm: SampleNorm, tensors: &[String]) -> String {
        let shape = &self.graph.nodes[self.id].shape;
        let eps = vec![Attribute::of_float("epsilon", norm.eps)];
        if let Some(groups) = norm.groups {
            let [channels, height, width] = shape.chw();
            let grouped = self.reshape(x, &[groups, channels / groups * height * width]);
            let [ones, zeros] = [1.0, 0.0].map(|value| self.filled(groups, value));
            let standardised = self.node("InstanceNormalization", &[&grouped, &ones, &zeros], eps);
            let standardised = self.reshape(&standardised, shape.dims());
            return self.layer_scale(&standardised, norm.scale, tensors);
        }
        let ones = (!norm.scale.has_weight).then(|| self.filled(shape.channels(), 1.0));
        let turn = |this: &mut Self, x: &String, order: [usize; 4]| match shape.dims().len() {
            1 => x.clone(),
            _ => this.node("Transpose", &[x], vec![Attribute::of_ints("perm", &order)]),
        };
        let channels_last = turn(self, x, [0, 2, 3, 1]);
        let inputs = [&channels_last].into_iter().chain(&ones).chain(tensors).collect_vec();
        let standardised = self.node("LayerNormalization", &inputs, eps);
        turn(self, &standardised, [0, 3, 1, 2])
    }

    fn channelwise(&mut self, x: &str, Channelwise { kind, size, spacing }: Channelwise) -> String {
        let mut x = x.to_owned();
        let mut axis = 1;
        if let Some(size) = size {
            let [channels, height, width] = self.graph.input_of(self.id).chw();
            let members = if kind == ChannelwiseKind::Repeat { 1 } else { size };
            x = self.reshape(&x, &[channels / members / spacing, members, spacing, height, width]);
            axis = 2;
        }
        let result = match kind {
            ChannelwiseKind::Mean => self.node("ReduceMean", &[&x], vec![Attribute::of_ints("axes", &[axis])]),
            ChannelwiseKind::Max => self.node("ReduceMax", &[&x], vec![Attribute::of_ints("axes", &[axis])]),
            ChannelwiseKind::Softmax => self.node("Softmax", &[&x], vec![Attribute::of_int("axis", axis)]),
            ChannelwiseKind::Sum => {
                let axes = self.ints(&[axis as i64]);
                self.node("ReduceSum", &[&x, &axes], vec![])
            }
            ChannelwiseKind::Repeat => {
                let times = self.ints(&[size.unwrap_or(1) as i64, 1, 1, 1]);
                self.node("Expand", &[&x, &times], vec![])
            }
        };
        if size.is_some() { self.reshape(&result, self.graph.nodes[self.id].shape.dims()) } else { result }
    }

    fn rearranged(&mut self, x: &String, Reshape { shape, axes, order }: &Reshape) -> String {
        if axes.is_empty() {
            return self.reshape(x, shape);
        }
        let split = self.reshape(x, axes);
        let order = [0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect_vec();
        let turned = self.node("Transpose", &[&split], vec![Attribute::of_ints("perm", &order)]);
        self.reshape(&turned, shape)
    }

    fn local_response_norm(&mut self, x: &String, Lrn { size, alpha, beta, k }: Lrn) -> String {
        if size % 2 == 1 && alpha > 0.0 && beta > 0.0 {
            let settings =
                [("alpha", alpha), ("beta", beta), ("bias", k)].map(|(name, it)| Attribute::of_float(name, it));
            return self.node("LRN", &[x], [&settings[..], &[Attribute::of_int("size", size)]].concat());
        }
        // ONNX Runtime has no even window, so this is a pool down the channels.
        let shape = self.graph.input_of(self.id);
        let [channels, height, width] = shape.chw();
        let squares = self.node("Mul", &[x, x], vec![]);
        let column = self.reshape(&squares, &[1, channels, height * width]);
        let window = Window { kernel: [size, 1], padding: [[size / 2, (size - 1) / 2], [0, 0]], ..Window::POINT };
        let means = self.node(
            "AveragePool",
            &[&column],
            [sliding(&window), vec![Attribute::of_int("count_include_pad", 1)]].concat(),
        );
        let means = self.reshape(&means, shape.dims());
        let divisor = [("Mul", alpha), ("Add", k), ("Pow", beta)]
            .into_iter()
            .fold(means, |so_far, (op, value)| self.with_number(op, &so_far, value));
        self.node("Div", &[x, &divisor], vec![])
    }
}
