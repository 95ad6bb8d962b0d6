//! Turns nodes into forward steps, fusing bias or batch norm, an addition and an activation into one pass.

use std::collections::HashMap;

use super::{Affine, Conv, ConvShape, Dropout, Layout, Map, NormSlots, Parameters, Pointwise, Pool, PoolKind, Purpose};
use super::{Route, Step, Target};
use crate::graph::{Activation, Graph, INPUT, NodeId, Op, Shape};
use crate::text;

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
}

struct Recorder<'a> {
    graph: &'a Graph,
    parameters: &'a Parameters,
    layout: Layout,
    is_training: bool,
    out: Recording,
    values: Vec<Value>,
    /// Cells apply one ReLU to the same state many times.
    activated: HashMap<(Map, Activation), Map>,
}

pub(super) fn record(graph: &Graph, parameters: &Parameters, layout: Layout, purpose: Purpose<'_>) -> Recording {
    let (is_training, results, probes) = match purpose {
        Purpose::Training { probes } => (true, &graph.outputs[..1], probes),
        Purpose::Inference { keep } => (false, keep, &[][..]),
    };
    let input = shaped(graph.input(), layout);
    let buffers = vec![input.block_len()];
    let out = Recording { steps: vec![], input, outputs: vec![], saved_len: 0, probes_len: 0, buffers };
    let values = vec![Value::of(input); graph.nodes.len()];
    let mut recorder = Recorder { graph, parameters, layout, is_training, out, values, activated: HashMap::new() };

    let mut readers: Vec<usize> = graph.consumers().iter().map(Vec::len).collect();
    results.iter().chain(probes).for_each(|&id| readers[id] += 2);
    let mut slots = HashMap::new();
    for &id in probes {
        slots.entry(id).or_insert_with(Vec::new).push(recorder.out.probes_len);
        recorder.out.probes_len += 2 * graph.nodes[id].shape.channels();
    }
    let last = if is_training { graph.nodes.len() - 1 } else { results.iter().copied().max().unwrap_or(INPUT) };
    for (id, _) in graph.layers().take(last) {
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
    let (channels, size) = (shape.channels(), shape.size());
    let gap = layout.staggered && channels.is_multiple_of(32) && size != [1, 1];
    Map { buffer: 0, channels, size, pitch: channels + usize::from(gap) }
}

impl Recorder<'_> {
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
        if let Some(&done) =
            key.and_then(|key| self.activated.get(&key)).or((is_bare && activation.is_none()).then_some(&x))
        {
            return done;
        }
        let keeps_x =
            self.is_training && (matches!(affine, Affine::Norm(_)) || !activation.is_none_or(output_tells_slope));
        let y = if owns_x && !keeps_x { x } else { self.out.fresh(x) };
        self.out.steps.push(Step::Pointwise(Pointwise { x, affine, addend, activation, y }));
        self.activated.extend(key.map(|key| (key, y)));
        y
    }

    fn node(&mut self, id: NodeId) -> Value {
        let node = &self.graph.nodes[id];
        let (first, slots) = (node.inputs[0], self.parameters.slots[id]);
        match node.op {
            Op::BatchNorm(norm) => {
                let saved = self.out.saved_len;
                self.out.saved_len += 2 * node.shape.channels();
                let (eps, momentum) = (norm.eps as f32, norm.momentum as f32);
                let affine = Affine::Norm(NormSlots {
                    gamma: slots.weight,
                    beta: slots.bias,
                    running: slots.running,
                    saved,
                    eps,
                    momentum,
                });
                let owns_x = self.values[first].owns_x;
                Value { x: self.map(first), affine, addend: None, owns_x }
            }
            Op::Add => node.inputs[1..].iter().fold(self.values[first], |sum, &other| {
                // A long sum rides on each term's own batch norm in turn, rather than taking a pass for each addition.
                let term = self.values[other];
                if (sum.addend.is_some() || sum.affine == Affine::None)
                    && term.affine != Affine::None
                    && term.addend.is_none()
                {
                    return Value { addend: Some(self.finish(sum, None)), ..term };
                }
                let addend = Some(self.map(other));
                let sum = if sum.addend.is_some() { Value::of(self.finish(sum, None)) } else { sum };
                Value { addend, ..sum }
            }),
            Op::Activation(activation) => {
                if self.values[first].addend.is_some() && !output_tells_slope(activation) {
                    self.map(first);
                }
                Value::of(self.finish(self.values[first], Some(activation)))
            }
            Op::Dropout(p) | Op::StochasticDepth(p) if p == 0.0 || !self.is_training => self.values[first],
            Op::Flatten if self.graph.input_of(id).size() == [1, 1] => self.values[first],
            _ => {
                let inputs: Vec<Map> = node.inputs.iter().map(|&input| self.map(input)).collect();
                let y = self.out.fresh(shaped(&node.shape, self.layout));
                self.emit(id, &inputs, y);
                let has_bias = node.op.as_conv().is_some_and(|conv| conv.bias.present);
                let affine = if has_bias { Affine::Bias(slots.bias) } else { Affine::None };
                Value { x: y, affine, addend: None, owns_x: true }
            }
        }
    }

    /// The steps of a node that writes a map of its own.
    fn emit(&mut self, id: NodeId, inputs: &[Map], y: Map) {
        let (node, x) = (&self.graph.nodes[id], inputs[0]);
        let copy = |from, route| Step::Copy { from, to: Target::over(y), route, reversed: false };
        let pool = |kind| Step::Pool(Pool { kind, x, y });
        let step = match node.op {
            Op::MaxPool(window) => pool(PoolKind::Max { window, winners: self.is_training.then(|| self.out.fresh(y)) }),
            Op::AvgPool { window, count_include_pad } => pool(PoolKind::Average { window, count_include_pad }),
            Op::AdaptiveAvgPool(_) => pool(PoolKind::Adaptive),
            Op::LocalResponseNorm(lrn) => Step::Lrn { lrn, x, y },
            Op::Scale => Step::Scale { x, gate: inputs[1], y: Target::over(y) },
            Op::Dropout(p) | Op::StochasticDepth(p) => {
                let (per_sample, key) =
                    (matches!(node.op, Op::StochasticDepth(_)), text::seed_from(0, &node.path) as u32);
                Step::Dropout(Dropout { x, y: Target::over(y), p: p as f32, per_sample, key })
            }
            Op::Flatten => copy(x, Route::Flatten),
            Op::Slice { start, channels } => copy(x, Route::Channels { from: start, to: 0, count: channels }),
            Op::Shuffle { groups } => copy(x, Route::Shuffle { groups }),
            Op::Pad(pad) => {
                self.out.steps.push(Step::Clear(y));
                copy(x, Route::Pad(pad))
            }
            Op::Concat => {
                let mut to = 0;
                for &input in inputs {
                    self.out.steps.push(copy(input, Route::Channels { from: 0, to, count: input.channels }));
                    to += input.channels;
                }
                return;
            }
            _ => {
                let Some(shape) = ConvShape::of(self.graph, id) else { return };
                Step::Conv(Conv { shape, weights: self.parameters.slots[id].weight, x, y })
            }
        };
        self.out.steps.push(step);
    }
}
