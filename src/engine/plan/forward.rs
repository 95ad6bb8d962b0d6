//! Turns nodes into forward steps, fusing bias or batch norm, an addition and an activation into one pass.

use std::collections::HashMap;

use super::{Affine, Conv, ConvShape, Dropout, Layout, Map, NormSlots, Parameters, Pointwise, Pool, PoolKind, Purpose};
use super::{Route, Step, Target};
use crate::digest::seed_from;
use crate::graph::{Activation, Graph, INPUT, NodeId, Norm, Op, Shape};

pub(super) struct Recording {
    pub steps: Vec<Step>,
    pub input: Map,
    pub outputs: Vec<Map>,
    pub saved_len: usize,
    pub probes_len: usize,
    /// The length of one block of each buffer.
    pub buffers: Vec<usize>,
}

impl Recording {
    /// A new buffer shaped like `like`.
    pub fn fresh(&mut self, like: Map) -> Map {
        self.buffers.push(like.block_len());
        Map { buffer: self.buffers.len() - 1, ..like }
    }
}

/// Whether an activation's slope can be told from its result.
pub(super) fn output_tells_slope(activation: Activation) -> bool {
    !matches!(activation, Activation::Silu | Activation::Hardswish)
}

/// A node's value: pointwise work that is still open to fusion, or with none, a finished map.
#[derive(Clone, Copy)]
struct Value {
    x: Map,
    affine: Affine,
    addend: Option<Map>,
    /// Nothing else reads `x`, now or in the backward pass.
    owns_x: bool,
}

impl Value {
    fn of(x: Map) -> Self {
        Self { x, affine: Affine::None, addend: None, owns_x: false }
    }

    fn owning(x: Map) -> Self {
        Self { owns_x: true, ..Self::of(x) }
    }
}

struct Recorder<'a> {
    graph: &'a Graph,
    parameters: &'a Parameters,
    layout: Layout,
    is_training: bool,
    has_backward: bool,
    out: Recording,
    values: Vec<Value>,
    /// Cells apply one ReLU to the same state many times.
    activated: HashMap<(Map, Activation), Map>,
}

pub(super) fn record(graph: &Graph, parameters: &Parameters, layout: Layout, purpose: Purpose<'_>) -> Recording {
    let (start, results, probes) = match purpose {
        Purpose::Training { start, probes, .. } => (start, &graph.outputs[..1], probes),
        Purpose::Inference { start, keep } => (start, keep, &[][..]),
        Purpose::Tracing { keep } => (INPUT, keep, &[][..]),
    };
    let is_training = matches!(purpose, Purpose::Training { .. });
    let has_backward = !matches!(purpose, Purpose::Inference { .. });
    let input = shaped(&graph.nodes[start].shape, layout);
    let buffers = vec![input.block_len()];
    let out = Recording { steps: vec![], input, outputs: vec![], saved_len: 0, probes_len: 0, buffers };
    let values = vec![Value::of(input); graph.nodes.len()];
    let mut recorder =
        Recorder { graph, parameters, layout, is_training, has_backward, out, values, activated: HashMap::new() };

    let mut readers: Vec<usize> = graph.consumers().iter().map(Vec::len).collect();
    // What is kept or measured counts as read twice, so that nothing fuses past it or overwrites it.
    for &id in results.iter().chain(probes) {
        readers[id] += 2;
    }
    let mut slots = HashMap::new();
    for &id in probes {
        slots.entry(id).or_insert_with(Vec::new).push(recorder.out.probes_len);
        recorder.out.probes_len += 2 * graph.nodes[id].shape.channels();
    }
    let last = if is_training { graph.nodes.len() - 1 } else { results.iter().copied().max().unwrap_or(INPUT) };
    for (id, _) in graph.layers().take(last).skip(start) {
        recorder.values[id] = recorder.node(id);
        if readers[id] != 1 {
            let x = recorder.map(id);
            recorder.out.steps.extend(slots.get(&id).into_iter().flatten().map(|&slot| Step::Probe { x, slot }));
        }
    }
    recorder.out.outputs = results.iter().map(|&id| recorder.map(id)).collect();
    recorder.out
}

fn shaped(shape: &Shape, layout: Layout) -> Map {
    let channels = shape.channels();
    let size = shape.size();
    let gap = layout.staggered && channels.is_multiple_of(32) && size != [1, 1];
    Map { buffer: 0, channels, size, pitch: channels + usize::from(gap) }
}

impl Recorder<'_> {
    /// Whether a layer behaves as it does in training, which a frozen one never does.
    fn is_in_training(&self, id: NodeId) -> bool {
        self.is_training && !self.parameters.is_frozen(id)
    }

    /// A node's finished map.
    fn map(&mut self, id: NodeId) -> Map {
        let map = self.finish(self.values[id], None);
        self.values[id] = Value::of(map);
        map
    }

    fn finish(&mut self, value: Value, activation: Option<Activation>) -> Map {
        let Value { x, affine, addend, owns_x } = value;
        let is_bare = affine == Affine::None && addend.is_none();
        let key = activation.filter(|_| is_bare && !owns_x).map(|activation| (x, activation));
        if is_bare && activation.is_none() {
            return x;
        }
        if let Some(&done) = key.and_then(|key| self.activated.get(&key)) {
            return done;
        }
        let keeps_x =
            self.has_backward && (matches!(affine, Affine::Norm(_)) || !activation.is_none_or(output_tells_slope));
        let y = if owns_x && !keeps_x { x } else { self.out.fresh(x) };
        self.out.steps.push(Step::Pointwise(Pointwise { x, affine, addend, activation, y }));
        self.activated.extend(key.map(|key| (key, y)));
        y
    }

    fn node(&mut self, id: NodeId) -> Value {
        let node = &self.graph.nodes[id];
        let first = node.inputs[0];
        let copy = |route| move |x, y| Step::Copy { from: x, to: Target::over(y), route, reversed: false };
        let pool = |kind| move |x, y| Step::Pool(Pool { kind, x, y });
        match node.op {
            Op::Conv(_) | Op::Linear(_) => self.convolution(id),
            Op::BatchNorm(norm) => self.batch_norm(id, norm),
            Op::Add => node.inputs[1..].iter().fold(self.values[first], |sum, &term| self.add(sum, term)),
            Op::Activation(activation) => {
                if self.values[first].addend.is_some() && !output_tells_slope(activation) {
                    self.map(first);
                }
                Value::of(self.finish(self.values[first], Some(activation)))
            }
            Op::MaxPool(window) => {
                let winners = self.has_backward.then(|| self.out.fresh(shaped(&node.shape, self.layout)));
                self.one_step(id, pool(PoolKind::Max { window, winners }))
            }
            Op::AvgPool { window, count_include_pad } => {
                self.one_step(id, pool(PoolKind::Average { window, count_include_pad }))
            }
            Op::AdaptiveAvgPool(_) => self.one_step(id, pool(PoolKind::Adaptive)),
            Op::LocalResponseNorm(lrn) => self.one_step(id, |x, y| Step::Lrn { lrn, x, y }),
            Op::Scale => {
                let (inputs, y) = self.operands(id);
                self.out.steps.push(Step::Scale { x: inputs[0], gate: inputs[1], y: Target::over(y) });
                Value::owning(y)
            }
            Op::Dropout(p) | Op::StochasticDepth(p) if p == 0.0 || !self.is_in_training(id) => self.values[first],
            Op::Dropout(p) | Op::StochasticDepth(p) => {
                let per_sample = matches!(node.op, Op::StochasticDepth(_));
                let key = seed_from(0, &node.path) as u32;
                self.one_step(id, |x, y| Step::Dropout(Dropout { x, y: Target::over(y), p: p as f32, per_sample, key }))
            }
            Op::Flatten if self.graph.input_of(id).size() == [1, 1] => self.values[first],
            Op::Flatten => self.one_step(id, copy(Route::Flatten)),
            Op::Slice { start, channels } => {
                self.one_step(id, copy(Route::Channels { from: start, to: 0, count: channels }))
            }
            Op::Shuffle { groups } => self.one_step(id, copy(Route::Shuffle { groups })),
            Op::Pad(pad) => {
                let (inputs, y) = self.operands(id);
                self.out.steps.extend([Step::Clear(y), copy(Route::Pad(pad))(inputs[0], y)]);
                Value::owning(y)
            }
            Op::Concat => {
                let (inputs, y) = self.operands(id);
                let mut to = 0;
                for input in inputs {
                    self.out.steps.push(copy(Route::Channels { from: 0, to, count: input.channels })(input, y));
                    to += input.channels;
                }
                Value::owning(y)
            }
            Op::Input | Op::Opaque(_) => unreachable!("a graph with such a layer is refused as not runnable"),
        }
    }

    /// A node's finished inputs, and a new map for its result.
    fn operands(&mut self, id: NodeId) -> (Vec<Map>, Map) {
        let node = &self.graph.nodes[id];
        let inputs = node.inputs.iter().map(|&input| self.map(input)).collect();
        (inputs, self.out.fresh(shaped(&node.shape, self.layout)))
    }

    /// For a node that is one step from its input to a map of its own.
    fn one_step(&mut self, id: NodeId, step: impl FnOnce(Map, Map) -> Step) -> Value {
        let (inputs, y) = self.operands(id);
        self.out.steps.push(step(inputs[0], y));
        Value::owning(y)
    }

    fn convolution(&mut self, id: NodeId) -> Value {
        let slots = self.parameters.slots[id];
        let shape = ConvShape::of(self.graph, id).expect("a convolution has a shape");
        let value = self.one_step(id, |x, y| Step::Conv(Conv { shape, weights: slots.weight, x, y }));
        let has_bias = self.graph.nodes[id].op.as_conv().is_some_and(|conv| conv.bias.present);
        if has_bias { Value { affine: Affine::Bias(slots.bias), ..value } } else { value }
    }

    fn batch_norm(&mut self, id: NodeId, norm: Norm) -> Value {
        let node = &self.graph.nodes[id];
        let slots = self.parameters.slots[id];
        let affine = Affine::Norm(NormSlots {
            gamma: slots.weight,
            beta: slots.bias,
            running: slots.running,
            saved: self.out.saved_len,
            eps: norm.eps as f32,
            momentum: norm.momentum as f32,
            uses_batch: self.is_in_training(id),
        });
        self.out.saved_len += 2 * node.shape.channels();
        let owns_x = self.values[node.inputs[0]].owns_x;
        Value { x: self.map(node.inputs[0]), affine, addend: None, owns_x }
    }

    fn add(&mut self, sum: Value, other: NodeId) -> Value {
        // A long sum rides on each term's own batch norm in turn, rather than taking a pass for each addition.
        let term = self.values[other];
        let term_has_room = term.affine != Affine::None && term.addend.is_none();
        if term_has_room && (sum.addend.is_some() || sum.affine == Affine::None) {
            return Value { addend: Some(self.finish(sum, None)), ..term };
        }
        let addend = Some(self.map(other));
        let sum = if sum.addend.is_some() { Value::of(self.finish(sum, None)) } else { sum };
        Value { addend, ..sum }
    }
}
