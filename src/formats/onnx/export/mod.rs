//! A graph and its weights as one ONNX file for inference, with a dynamic batch.

mod layers;
mod pools;

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use prost::Message;

use super::file::MAX_BYTES;
use super::proto::{self, Attribute, Dimension, Node, Tensor, ValueInfo, element};
use crate::graph::{Graph, NodeId, Op, Weights};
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

    pub fn of_text(name: &str, text: &str) -> Self {
        Self { name: name.to_owned(), kind: 3, text: text.as_bytes().to_vec().into(), ..Self::default() }
    }

    pub fn of_ints(name: &str, values: &[usize]) -> Self {
        Self { name: name.to_owned(), kind: 7, ints: values.iter().map(|&it| it as i64).collect(), ..Self::default() }
    }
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
        self.floats(&[], [value])
    }

    fn floats(&mut self, dims: &[usize], values: impl IntoIterator<Item = f64>) -> String {
        let name = self.name("Constant");
        self.tensor(
            name,
            element::F32,
            dims,
            values.into_iter().flat_map(|value| (value as f32).to_le_bytes()).collect(),
        )
    }

    fn filled(&mut self, len: usize, value: f64) -> String {
        self.floats(&[len], vec![value; len])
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

    /// `op` on `x` and a fixed number.
    fn with_number(&mut self, op: &str, x: &String, number: f64) -> String {
        let number = self.scalar(number);
        self.node(op, &[x, &number], vec![])
    }
}
