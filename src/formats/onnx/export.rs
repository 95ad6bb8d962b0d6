//! A graph and its weights as one ONNX file for inference, with a dynamic batch.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use prost::Message;

use super::file::MAX_BYTES;
use super::proto::{self, Attribute, Dimension, Node, Tensor, ValueInfo, element};
use crate::graph::{Activation, Graph, Lrn, NodeId, Op, Weights, Window, adaptive_range};
use crate::text;

/// New enough for every layer, and old enough for most runtimes.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// Fails if the graph cannot be written, before anyone makes weights for it.
pub fn check(graph: &Graph) -> Result<()> {
    if let Some(node) = graph.nodes.iter().find(|node| matches!(node.op, Op::Opaque(_))) {
        bail!("{} is a {}, which is only shown and counted here, so it has no export", node.path, node.op.kind());
    }
    let bytes = graph.total().params.saturating_add(graph.total().statistics).saturating_mul(4);
    ensure!(bytes < MAX_BYTES, "its weights take {}, and one ONNX file holds at most 2 GB", text::bytes(bytes));
    Ok(())
}

/// `record` is kept in the metadata, for [`Import::record`](super::Import::record).
pub fn export(graph: &Graph, title: &str, weights: &Weights, record: Option<String>) -> Result<Vec<u8>> {
    let mut writer = Writer { graph, out: proto::Graph::default(), id: 0, prefix: String::new(), made: 0 };
    let mut values = vec!["input".to_owned()];
    let originals: HashMap<String, String> =
        graph.ties().into_iter().map(|tie| (tie.copy.name, tie.original.name)).collect();
    for (id, node) in graph.layers() {
        // Named as TorchScript names them, from which viewers, and our own import, rebuild the tree.
        writer.id = id;
        writer.prefix = format!("/{}/", node.path.replace('/', "_").replace('.', "/"));
        writer.made = 0;
        let mut inputs = node.inputs.iter().map(|&input| values[input].clone()).collect_vec();
        for spec in graph.tensors_of(id) {
            let tensor = weights.get(&spec.name).with_context(|| format!("the weights have no {}", spec.name))?;
            if let Some(original) = originals.get(&spec.name).filter(|name| weights.get(*name) == Some(tensor)) {
                inputs.push(original.clone());
                continue;
            }
            let bytes = tensor.values.iter().flat_map(|value| value.to_le_bytes()).collect();
            inputs.push(writer.tensor(spec.name, element::F32, &spec.shape, bytes));
        }
        values.push(writer.layer(&inputs)?);
    }

    let mut out = writer.out;
    out.name = title.to_owned();
    out.input = vec![batch_of("input", graph.input().dims())];
    for (nth, &id) in graph.outputs.iter().enumerate() {
        let name = if nth == 0 { "output".to_owned() } else { format!("output{}", nth + 1) };
        out.output.push(batch_of(&name, graph.nodes[id].shape.dims()));
        out.node.push(Node {
            input: vec![values[id].clone()],
            output: vec![name],
            op_type: "Identity".to_owned(),
            ..Node::default()
        });
    }
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: env!("CARGO_PKG_NAME").to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        graph: Some(out),
        opset_import: vec![proto::Opset { domain: String::new(), version: OPSET }],
        metadata: record
            .map(|it| proto::Entry { key: super::RECORD_KEY.to_owned(), value: it.into() })
            .into_iter()
            .collect(),
    };
    ensure!(model.encoded_len() as u64 <= MAX_BYTES, "one ONNX file holds at most 2 GB");
    Ok(model.encode_to_vec())
}

fn batch_of(name: &str, dims: &[usize]) -> ValueInfo {
    let sizes = dims.iter().map(|&size| Dimension { value: size as i64, symbol: String::new() });
    let dim = [Dimension { value: 0, symbol: "batch".to_owned() }].into_iter().chain(sizes).collect();
    let tensor = proto::TensorType { element: element::F32, shape: Some(proto::Shape { dim }) };
    ValueInfo { name: name.to_owned(), kind: Some(proto::Type { tensor: Some(tensor) }) }
}

impl Attribute {
    pub fn of_float(name: &str, value: f64) -> Self {
        Self { name: name.to_owned(), kind: 1, float: Some(value as f32), ..Self::default() }
    }

    pub fn of_int(name: &str, value: usize) -> Self {
        Self { name: name.to_owned(), kind: 2, int: Some(value as i64), ..Self::default() }
    }

    pub fn of_ints(name: &str, values: &[usize]) -> Self {
        Self { name: name.to_owned(), kind: 7, ints: values.iter().map(|&it| it as i64).collect(), ..Self::default() }
    }
}

fn sliding(window: &Window) -> Vec<Attribute> {
    let [[top, bottom], [left, right]] = window.padding;
    let dilations = (window.dilation != [1, 1]).then(|| Attribute::of_ints("dilations", &window.dilation));
    let lists =
        [("kernel_shape", &window.kernel[..]), ("strides", &window.stride), ("pads", &[top, left, bottom, right])];
    lists.into_iter().map(|(name, values)| Attribute::of_ints(name, values)).chain(dilations).collect()
}

struct Writer<'a> {
    graph: &'a Graph,
    out: proto::Graph,
    /// The layer at hand, the start of its names, and how many of them it has used.
    id: NodeId,
    prefix: String,
    made: usize,
}

impl Writer<'_> {
    fn name(&mut self, stem: &str) -> String {
        self.made += 1;
        if self.made == 1 { format!("{}{stem}", self.prefix) } else { format!("{}{stem}_{}", self.prefix, self.made) }
    }

    fn tensor(&mut self, name: String, data_type: i32, dims: &[usize], bytes: Vec<u8>) -> String {
        let dims = dims.iter().map(|&size| size as i64).collect();
        self.out.initializer.push(Tensor {
            name: name.clone(),
            data_type,
            dims,
            raw_data: bytes.into(),
            ..Tensor::default()
        });
        name
    }

    fn scalar(&mut self, value: f64) -> String {
        let name = self.name("Constant");
        self.tensor(name, element::F32, &[], (value as f32).to_le_bytes().into())
    }

    fn ints(&mut self, values: &[i64]) -> String {
        let name = self.name("Constant");
        self.tensor(name, element::I64, &[values.len()], values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    fn node(&mut self, op: &str, inputs: &[&String], attribute: Vec<Attribute>) -> String {
        let name = self.name(op);
        let input = inputs.iter().map(|&input| input.clone()).collect();
        let output = format!("{name}_output");
        self.out.node.push(Node {
            name,
            op_type: op.to_owned(),
            input,
            output: vec![output.clone()],
            attribute,
            ..Node::default()
        });
        output
    }

    fn layer(&mut self, inputs: &[String]) -> Result<String> {
        let node = &self.graph.nodes[self.id];
        let all = inputs.iter().collect_vec();
        let x = &inputs[0];
        Ok(match node.op {
            Op::Conv(conv) => {
                self.node("Conv", &all, [sliding(&conv.window), vec![Attribute::of_int("group", conv.groups)]].concat())
            }
            Op::Linear(_) => self.node("Gemm", &all, vec![Attribute::of_int("transB", 1)]),
            Op::BatchNorm(norm) => {
                let settings = [("epsilon", norm.eps), ("momentum", 1.0 - norm.momentum)];
                self.node("BatchNormalization", &all, settings.map(|(name, it)| Attribute::of_float(name, it)).into())
            }
            Op::LocalResponseNorm(lrn) => self.local_response_norm(x, lrn),
            Op::Activation(activation) => self.activation(x, activation),
            Op::MaxPool(window) => self.pool(x, window, None),
            Op::AvgPool { window, count_include_pad } => self.pool(x, window, Some(count_include_pad)),
            Op::AdaptiveAvgPool([1, 1]) => self.node("GlobalAveragePool", &all, vec![]),
            Op::AdaptiveAvgPool(pooled) => self.adaptive_pool(x, pooled),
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
            Op::Pad(pad) => {
                let [[top, bottom], [left, right]] = pad.size.map(|sides| sides.map(|side| side as i64));
                self.pad(x, [pad.channels.map(|side| side as i64), [top, bottom], [left, right]], 0.0)
            }
            Op::Input | Op::Opaque(_) => bail!("{} has no export", node.path),
        })
    }

    /// `dims` are one sample's.
    fn reshape(&mut self, x: &String, dims: &[usize]) -> String {
        let shape = self.ints(&[0].into_iter().chain(dims.iter().map(|&size| size as i64)).collect_vec());
        self.node("Reshape", &[x, &shape], vec![])
    }

    fn slice(&mut self, x: &String, axis: usize, kept: std::ops::Range<usize>) -> String {
        let [start, end, axis] = [kept.start, kept.end, axis].map(|value| self.ints(&[value as i64]));
        self.node("Slice", &[x, &start, &end, &axis], vec![])
    }

    fn pad(&mut self, x: &String, [channels, rows, columns]: [[i64; 2]; 3], fill: f64) -> String {
        let pads = self.ints(&[0, 1].map(|side| [0, channels[side], rows[side], columns[side]]).concat());
        let fill = self.scalar(fill);
        self.node("Pad", &[x, &pads, &fill], vec![])
    }

    fn activation(&mut self, x: &String, activation: Activation) -> String {
        match activation {
            Activation::Relu => self.node("Relu", &[x], vec![]),
            Activation::Tanh => self.node("Tanh", &[x], vec![]),
            Activation::Sigmoid => self.node("Sigmoid", &[x], vec![]),
            Activation::Hardswish => self.node("HardSwish", &[x], vec![]),
            Activation::Hardsigmoid => self.node("HardSigmoid", &[x], vec![Attribute::of_float("alpha", 1.0 / 6.0)]),
            Activation::Relu6 => {
                let [least, most] = [0.0, 6.0].map(|bound| self.scalar(bound));
                self.node("Clip", &[x, &least, &most], vec![])
            }
            Activation::Silu => {
                let gate = self.node("Sigmoid", &[x], vec![]);
                self.node("Mul", &[x, &gate], vec![])
            }
        }
    }

    /// `counts_padding` is `None` for a max pool. Runtimes disagree about `ceil_mode`, so it becomes more padding.
    fn pool(&mut self, x: &str, mut window: Window, counts_padding: Option<bool>) -> String {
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

    /// One pool where the windows are even, and otherwise a mean for each row and then each column.
    fn adaptive_pool(&mut self, x: &String, pooled: [usize; 2]) -> String {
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
            return self.node("AveragePool", &[x], sliding(&window));
        }
        (2..).zip(ranges).fold(x.clone(), |x, (axis, ranges)| {
            let mean = |range| {
                let part = self.slice(&x, axis, range);
                self.node("ReduceMean", &[&part], vec![Attribute::of_ints("axes", &[axis])])
            };
            let means = ranges.into_iter().map(mean).collect_vec();
            self.node("Concat", &means.iter().collect_vec(), vec![Attribute::of_int("axis", axis)])
        })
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
        let divisor = [("Mul", alpha), ("Add", k), ("Pow", beta)].into_iter().fold(means, |so_far, (op, value)| {
            let value = self.scalar(value);
            self.node(op, &[&so_far, &value], vec![])
        });
        self.node("Div", &[x, &divisor], vec![])
    }
}
