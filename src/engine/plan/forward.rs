//! Turns nodes into forward steps, fusing bias or batch norm, an addition and an activation into one pass.

use std::collections::HashMap;

use super::{Affine, Conv, ConvShape, Dropout, Layout, Map, NormSlots, Parameters, Pointwise, Pool, PoolKind, Purpose};
use super::{Route, SetKind, SetStep, Sets, Step, Target};
use crate::digest::seed_from;
use crate::graph::{
    Activation, Channelwise, ChannelwiseKind, Graph, INPUT, Interpolation, LayerScale, NodeId, Norm, Op,
};
use crate::graph::{PadMode, Reshape, SampleNorm, Shape};

pub(super) struct Recording {
    pub steps: Vec<Step>,
    pub owners: Vec<NodeId>,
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
    use Activation::*;
    match activation {
        Relu | Relu6 | Tanh | Sigmoid | Hardsigmoid | Clamp { .. } | Rescale { .. } => true,
        LeakyRelu { slope } => slope >= 0.0,
        Silu | Hardswish | Gelu | GeluTanh | Mish | Softplus | Elu { .. } | Power { .. } => false,
    }
}

/// A node's value: pointwise work that is still open to fusion, or with none, a finished map.
#[derive(Clone, Copy)]
struct Value {
    x: Map,
    affine: Affine,
    addend: Option<Map>,
    /// Nothing else reads `x`, now or in the backward pass.
    owns_x: bool,
    /// The layer that the work is counted to: the first that left it open.
    owner: Option<NodeId>,
}

impl Value {
    fn of(x: Map) -> Self {
        Self { x, affine: Affine::None, addend: None, owns_x: false, owner: None }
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
    /// The node at hand.
    current: NodeId,
    out: Recording,
    values: Vec<Value>,
    /// Cells apply one ReLU to the same state many times.
    activated: HashMap<Map, (Activation, Map)>,
}

pub(super) fn record(graph: &Graph, parameters: &Parameters, layout: Layout, purpose: Purpose<'_>) -> Recording {
    let start = purpose.start();
    let (results, probes) = match purpose {
        Purpose::Training { probes, .. } => (&graph.outputs[..1], probes),
        Purpose::Inference { keep, .. } | Purpose::Tracing { keep } => (keep, &[][..]),
    };
    let is_training = matches!(purpose, Purpose::Training { .. });
    let has_backward = !matches!(purpose, Purpose::Inference { .. });
    let consumers = graph.consumers();
    let mut input = shaped(&graph.nodes[start].shape, layout);
    // A convolution that mixes channels reads them one by one, so a picture's three need no padding for it.
    let mixes = |&id: &NodeId| ConvShape::of(graph, id).is_some_and(|shape| !shape.depthwise);
    if input.channels < layout.grain && consumers[start].iter().all(mixes) && !results.contains(&start) {
        input.pitch = input.channels;
    }
    let buffers = vec![input.block_len().next_multiple_of(layout.grain)];
    let owners = parameters.derived.iter().map(|derived| derived.node).collect();
    let steps = parameters.derived.iter().copied().map(Step::Derive).collect();
    let out = Recording { steps, owners, input, outputs: vec![], saved_len: 0, probes_len: 0, buffers };
    let values = vec![Value::of(input); graph.nodes.len()];
    let mut recorder = Recorder {
        graph,
        parameters,
        layout,
        is_training,
        has_backward,
        current: start,
        out,
        values,
        activated: HashMap::new(),
    };

    let mut readers: Vec<usize> = consumers.iter().map(Vec::len).collect();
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
        recorder.current = id;
        let mut value = recorder.node(id);
        if value.affine != Affine::None || value.addend.is_some() {
            value.owner.get_or_insert(id);
        }
        recorder.values[id] = value;
        if readers[id] != 1 {
            let x = recorder.map(id);
            recorder.out.steps.extend(slots.get(&id).into_iter().flatten().map(|&slot| Step::Probe { x, slot }));
        }
        recorder.count_steps_to(id);
    }
    recorder.out.outputs = results.iter().map(|&id| recorder.map(id)).collect();
    recorder.out
}

fn shaped(shape: &Shape, layout: Layout) -> Map {
    let channels = shape.channels();
    let size = shape.size();
    let padded = channels.next_multiple_of(layout.grain);
    let period = if layout.has_channels_in_lanes() { 256 } else { 32 };
    let has_gap = layout.staggered && padded.is_multiple_of(period) && size != [1, 1];
    Map { buffer: 0, channels, size, pitch: padded + layout.grain * usize::from(has_gap) }
}

impl Recorder<'_> {
    /// Whether a layer behaves as it does in training, which a frozen one never does.
    fn is_in_training(&self, id: NodeId) -> bool {
        self.is_training && !self.parameters.is_frozen(id)
    }

    /// Gives the steps that have no owner yet to this one.
    fn count_steps_to(&mut self, id: NodeId) {
        self.out.owners.resize(self.out.steps.len(), id);
    }

    /// A node's finished map.
    fn map(&mut self, id: NodeId) -> Map {
        let map = self.finish(self.values[id], None);
        self.values[id] = Value::of(map);
        map
    }

    fn finish(&mut self, value: Value, activation: Option<Activation>) -> Map {
        let Value { x, affine, addend, owns_x, owner } = value;
        let is_bare = affine == Affine::None && addend.is_none();
        let shared = activation.filter(|_| is_bare && !owns_x);
        if is_bare && activation.is_none() {
            return x;
        }
        if let Some(&(_, done)) = self.activated.get(&x).filter(|(own, _)| Some(*own) == shared) {
            return done;
        }
        let keeps_x = self.has_backward && (affine.gamma().is_some() || !activation.is_none_or(output_tells_slope));
        let y = if owns_x && !keeps_x { x } else { self.out.fresh(x) };
        self.count_steps_to(self.current);
        self.out.steps.push(Step::Pointwise(Pointwise { x, affine, addend, activation, y }));
        self.count_steps_to(owner.unwrap_or(self.current));
        self.activated.extend(shared.map(|activation| (x, (activation, y))));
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
            Op::SampleNorm(norm) => self.sample_norm(id, norm),
            Op::LayerScale(scale) => {
                let x = self.unfused(first);
                self.scaled(id, scale, x)
            }
            Op::Add => {
                let mut sum = self.stretched(first, id);
                for &input in &node.inputs[1..] {
                    sum = self.add(sum, input, id);
                }
                sum
            }
            Op::Activation(activation) => {
                if self.values[first].addend.is_some() && !output_tells_slope(activation) {
                    self.map(first);
                }
                Value::of(self.finish(self.values[first], Some(activation)))
            }
            Op::MaxPool(_) | Op::AdaptiveMaxPool(_) => {
                let window = node.op.window().copied();
                let winners = self.has_backward.then(|| self.out.fresh(shaped(&node.shape, self.layout)));
                self.one_step(id, pool(PoolKind::Max { window, winners }))
            }
            Op::AvgPool { window, count_include_pad } => {
                self.one_step(id, pool(PoolKind::Average { window, count_include_pad }))
            }
            Op::AdaptiveAvgPool(_) => self.one_step(id, pool(PoolKind::Adaptive)),
            Op::BlurPool(window) => self.one_step(id, pool(PoolKind::Blur(window))),
            Op::Upsample(upsample) => self.one_step(id, pool(PoolKind::Upsample(upsample.mode))),
            Op::Pad(pad) if pad.mode != PadMode::Zeros => self.one_step(id, pool(PoolKind::Pad(pad))),
            Op::Channelwise(channelwise) => self.channelwise(id, channelwise),
            Op::Reshape(ref reshape) => {
                let mut loops = [(1, 0); Reshape::MAX_AXES];
                for (place, own) in loops.iter_mut().zip(reshape.loops()) {
                    *place = own;
                }
                self.one_step(id, copy(Route::Reshape(loops)))
            }
            Op::LocalResponseNorm(lrn) => self.one_step(id, |x, y| Step::Lrn { lrn, x, y }),
            Op::Scale => {
                let (inputs, y) = self.operands(id);
                let x = self.stretch(inputs[0], y.channels, y.size);
                // The kernel takes a gate of one pixel as it is.
                let gate = self.stretch(inputs[1], y.channels, if inputs[1].pixels() == 1 { [1, 1] } else { y.size });
                self.out.steps.push(Step::Scale { x, gate, y: Target::over(y) });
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
        Value { affine, ..self.unfused(node.inputs[0]) }
    }

    /// A node's finished map, which its one reader may still own.
    fn unfused(&mut self, id: NodeId) -> Value {
        let owns_x = self.values[id].owns_x;
        Value { owns_x, ..Value::of(self.map(id)) }
    }

    fn scaled(&self, id: NodeId, scale: LayerScale, x: Value) -> Value {
        let slots = self.parameters.slots[id];
        let affine = match (scale.has_weight, scale.has_bias.then_some(slots.bias)) {
            (true, beta) => Affine::Scale { gamma: slots.weight, beta },
            (false, beta) => beta.map_or(Affine::None, Affine::Bias),
        };
        Value { affine, ..x }
    }

    fn sample_norm(&mut self, id: NodeId, norm: SampleNorm) -> Value {
        let shape = &self.graph.nodes[id].shape;
        let count = norm.groups.unwrap_or(1);
        let sets = Sets { size: shape.channels() / count, spacing: 1, spans_pixels: norm.groups.is_some() };
        let size = if sets.spans_pixels { [1, 1] } else { shape.size() };
        let inverses = self.has_backward.then(|| self.fresh(count, size));
        let standardised = self.over_sets(id, SetKind::Standardise { eps: norm.eps as f32, inverses }, sets);
        self.scaled(id, norm.scale, standardised)
    }

    fn channelwise(&mut self, id: NodeId, channelwise: Channelwise) -> Value {
        let size = channelwise.set_size(self.graph.input_of(id).channels());
        let kind = match channelwise.kind {
            ChannelwiseKind::Mean => SetKind::Sum(1.0 / size as f32),
            ChannelwiseKind::Sum => SetKind::Sum(1.0),
            ChannelwiseKind::Max => SetKind::Max,
            ChannelwiseKind::Softmax => SetKind::Softmax,
            ChannelwiseKind::Repeat => SetKind::Repeat(1.0),
        };
        self.over_sets(id, kind, Sets { size, spacing: channelwise.spacing, spans_pixels: false })
    }

    fn over_sets(&mut self, id: NodeId, kind: SetKind, sets: Sets) -> Value {
        let value = self.one_step(id, |x, y| Step::Sets(SetStep { kind, sets, x, y: Target::over(y) }));
        let is_kept = self.has_backward && !matches!(kind, SetKind::Sum(_) | SetKind::Repeat(_));
        Value { owns_x: !is_kept, ..value }
    }

    fn fresh(&mut self, channels: usize, [height, width]: [usize; 2]) -> Map {
        self.out.fresh(shaped(&Shape::new([channels, height, width]), self.layout))
    }

    /// `x` with its sides of 1 repeated to these.
    fn stretch(&mut self, mut x: Map, channels: usize, size: [usize; 2]) -> Map {
        if x.channels != channels {
            let y = self.fresh(channels, x.size);
            let sets = Sets { size: channels, spacing: 1, spans_pixels: false };
            self.out.steps.push(Step::Sets(SetStep { kind: SetKind::Repeat(1.0), sets, x, y: Target::over(y) }));
            x = y;
        }
        if x.size != size {
            let y = self.fresh(channels, size);
            self.out.steps.push(Step::Pool(Pool { kind: PoolKind::Upsample(Interpolation::Nearest), x, y }));
            x = y;
        }
        x
    }

    /// The value of `input` in the shape of `join`.
    fn stretched(&mut self, input: NodeId, join: NodeId) -> Value {
        let shape = &self.graph.nodes[join].shape;
        if self.graph.nodes[input].shape == *shape {
            return self.values[input];
        }
        let x = self.map(input);
        Value::owning(self.stretch(x, shape.channels(), shape.size()))
    }

    fn add(&mut self, sum: Value, other: NodeId, join: NodeId) -> Value {
        // A long sum rides on each term's own batch norm in turn, rather than taking a pass for each addition.
        let term = self.stretched(other, join);
        let term_has_room = term.affine != Affine::None && term.addend.is_none();
        if term_has_room && (sum.addend.is_some() || sum.affine == Affine::None) {
            return Value { addend: Some(self.finish(sum, None)), ..term };
        }
        let addend = Some(self.finish(term, None));
        let sum = if sum.addend.is_some() { Value::of(self.finish(sum, None)) } else { sum };
        Value { addend, ..sum }
    }
}
