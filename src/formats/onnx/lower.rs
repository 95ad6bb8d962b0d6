//! Runs a file's nodes on shapes alone. Constants fold, views change, and what is left becomes layers.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::call::{Call, Signal, Undecided, Value};
use super::file::{File, described, shown};
use super::inputs::{self, Inputs};
use super::layer::{Layer, Layers, Meaning};
use super::proto::{Graph, Node, ValueInfo};
use super::rules::{self, Family};
use super::view::View;
use super::{fold, names, reduce};
use crate::graph::{INPUT, MAX_LAYERS, Op, Opaque, Shape};

pub struct Lowering<'a> {
    pub file: &'a File,
    pub batch: usize,
    pub layers: Vec<Layer>,
    values: HashMap<String, Value>,
    /// The shapes that the file declares, which stand in after an operator that we do not know.
    declared: HashMap<&'a str, &'a ValueInfo>,
    /// The layers made for views, so that two readers share one.
    made: HashMap<(usize, View), usize>,
    /// For each value inside an adaptive pool, what that pool reads.
    pub pooled: HashMap<String, Signal>,
    normalised_weights: usize,
    /// Of the node at hand.
    pub module: Option<Vec<String>>,
}

pub fn lower(file: &File, inputs: &Inputs, input: [usize; 3]) -> Result<Layers> {
    let graph = &file.graph;
    let (shape, view) = inputs.image.at(input)?;
    let mut lowering = Lowering::new(file, inputs, inputs.image.batch, shape, view);
    if inputs.image.declared().iter().zip(input).all(|(fixed, size)| fixed.is_none_or(|fixed| fixed == size)) {
        lowering.declared = graph.value_info.iter().chain(&graph.output).map(|info| (&*info.name, info)).collect();
    }
    lowering.run(graph)?;

    lowering.module = None;
    let mut outputs = Vec::new();
    for output in &graph.output {
        if let Value::Signal(signal) = lowering.value(&output.name)? {
            outputs.push(lowering.result(&signal));
        }
    }
    outputs.retain(|&output| output != INPUT);
    ensure!(!outputs.is_empty(), "it has no layers between its input and its outputs");
    Ok(Layers { list: lowering.layers, outputs, normalised_weights: lowering.normalised_weights })
}

/// The sizes that reach the first layer with weights, when the image has `dims`.
pub fn first_weighted_input(file: &File, inputs: &Inputs, dims: Vec<usize>) -> Option<Vec<usize>> {
    let dims = super::view::checked(dims).ok()?;
    let mut lowering = Lowering::new(file, inputs, 1, Shape::new(&dims[..]), View::plain(dims));
    for node in &file.graph.node {
        if matches!(node.standard_op(), "Conv" | "Gemm" | "MatMul")
            && let Value::Signal(signal) = lowering.value(node.input.first()?).ok()?
            && lowering.comes_from_the_image(signal.layer)
        {
            return Some(signal.view?.dims);
        }
        lowering.run_node(node).ok()?;
    }
    None
}

const SECOND_INPUT: &str = "second_input";

impl<'a> Lowering<'a> {
    fn new(file: &'a File, inputs: &Inputs, batch: usize, shape: Shape, view: View) -> Self {
        let mut lowering = Self {
            file,
            batch,
            layers: vec![Layer::new(Op::Input, vec![], shape, None)],
            values: inputs.constants.iter().map(|(name, it)| (name.clone(), Value::Constant(it.clone()))).collect(),
            declared: HashMap::new(),
            made: HashMap::new(),
            pooled: HashMap::new(),
            normalised_weights: 0,
            module: None,
        };
        for input in &inputs.others {
            let signal = lowering.free(SECOND_INPUT, &[INPUT], inputs::beside_image(input, &view.dims, batch));
            lowering.values.insert(input.name.clone(), Value::Signal(signal));
        }
        lowering.values.insert(inputs.image.name.clone(), Value::Signal(Signal { layer: INPUT, view: Some(view) }));
        lowering
    }

    fn comes_from_the_image(&self, mut layer: usize) -> bool {
        while layer != INPUT && self.layers[layer].op.kind() != SECOND_INPUT {
            layer = self.layers[layer].inputs[0];
        }
        layer == INPUT
    }

    fn value(&self, name: &str) -> Result<Value> {
        self.values.get(name).cloned().with_context(|| format!("nothing gives the value `{}`", shown(name)))
    }

    fn run(&mut self, graph: &Graph) -> Result<()> {
        for node in &graph.node {
            self.run_node(node)?;
        }
        Ok(())
    }

    fn run_node(&mut self, node: &Node) -> Result<()> {
        let values = self.evaluate(node).with_context(|| described(node))?;
        self.values.extend(node.output.iter().cloned().zip(values));
        ensure!(self.layers.len() <= 2 * MAX_LAYERS, "it has more than 100,000 layers, which is the limit");
        Ok(())
    }

    fn evaluate(&mut self, node: &Node) -> Result<Vec<Value>> {
        let inputs = node.input.iter().map(|name| (!name.is_empty()).then(|| self.value(name)).transpose());
        let call = Call { node, opset: self.file.opset, inputs: inputs.try_collect()? };
        match (call.op(), call.dims(0), call.constant(0).and_then(|condition| condition.single())) {
            ("Constant", ..) => return Ok(vec![Value::Constant(fold::literal(self.file, &call)?)]),
            ("Shape" | "Size", Ok(dims), _) => return Ok(vec![Value::Constant(fold::measure(&call, dims))]),
            ("If", _, Some(condition)) => return self.branch(node, condition != 0.0),
            _ => {}
        }
        self.module = names::module(&call);
        let Some(family) = rules::family(call.op()) else { return self.opaque(&call, None, vec![]) };
        let shapes = match rules::shapes(&call, family) {
            Err(error) if error.is::<Undecided>() => return self.opaque(&call, Some(family), vec![]),
            shapes => shapes?,
        };
        let is_random = call.op().starts_with("Random") || call.op() == "Bernoulli";
        if call.signals().next().is_none() && !is_random || call.op() == "CastLike" && call.constant(0).is_some() {
            self.normalised_weights += usize::from(call.op() == "ReduceL2");
            return Ok(fold::fold(self.file, &call, family, shapes)?.into_iter().map(Value::Constant).collect());
        }
        ensure!(shapes.iter().all(|dims| !dims.contains(&0)), "its output is empty");
        match self.adaptive_pool(&call, &shapes[0]).or_else(|| self.recognise(&call, family, &shapes)) {
            Some(signals) => Ok(self.with_side_outputs(node, signals)),
            None => self.opaque(&call, Some(family), shapes),
        }
    }

    fn branch(&mut self, node: &Node, condition: bool) -> Result<Vec<Value>> {
        let branch = node.attribute(if condition { "then_branch" } else { "else_branch" });
        let graph = branch.and_then(|branch| branch.graph.as_deref()).context("it lacks a branch")?;
        let constants = inputs::initializers(self.file, graph)?;
        self.values.extend(constants.into_iter().map(|(name, constant)| (name, Value::Constant(constant))));
        self.run(graph)?;
        graph.output.iter().map(|output| self.value(&output.name)).collect()
    }

    /// A layer that is shown and counted, but cannot run. `shapes` is empty where no rule gave any.
    fn opaque(&mut self, call: &Call<'_>, family: Option<Family>, shapes: Vec<Vec<usize>>) -> Result<Vec<Value>> {
        let node = call.node;
        let as_signal =
            |name| if let Value::Signal(signal) = self.values.get(name)? { Some(signal.clone()) } else { None };
        let signals = node.reads().into_iter().filter_map(as_signal).collect_vec();
        let mut shapes = shapes.into_iter().map(Some).collect_vec();
        let is_by_rule = !shapes.is_empty();
        if !is_by_rule {
            shapes.push(node.output.first().and_then(|name| self.declared_dims(name)));
        }
        let macs = family.and_then(|family| rules::macs(call, family, shapes[0].as_deref()));
        let macs = macs.map(|macs| macs / self.batch as u64);
        let counted = rules::trained(call, family);
        let params = counted.iter().fold(0, |sum: u64, constant| sum.saturating_add(constant.len() as u64));
        let kind = if family.is_some() { names::kind(call) } else { shown(&node.op_type) };

        let is_elementwise = is_by_rule && matches!(family, Some(Family::Unary | Family::Norm | Family::Broadcast));
        let results = match &signals[..] {
            [signal] if is_elementwise && signal.view.as_ref().map(|view| &view.dims) == shapes[0].as_ref() => {
                let shape = self.layers[signal.layer].shape.clone();
                let layer =
                    self.push(Op::Opaque(Opaque { kind, shape: shape.clone(), params, macs }), &[signal.layer], shape);
                self.layers[layer].meaning = self.meaning(call, signal);
                vec![Signal { layer, view: signal.view.clone() }]
            }
            [a, b] if call.op() == "Add" && shapes[0].is_none() => {
                vec![Signal { layer: self.push(Op::Add, &[a.layer, b.layer], Shape::Unknown), view: None }]
            }
            _ => {
                let mut inputs = signals.iter().map(|signal| self.laid_out(signal)).collect_vec();
                if inputs.is_empty() {
                    inputs.push(INPUT);
                }
                let shape = self.sample(shapes[0].as_deref());
                let layer = self.push(
                    Op::Opaque(Opaque { kind: kind.clone(), shape: shape.clone(), params, macs }),
                    &inputs,
                    shape,
                );
                let first = Signal { layer, view: shapes.remove(0).map(View::plain) };
                [first].into_iter().chain(shapes.into_iter().map(|dims| self.free(&kind, &inputs[..1], dims))).collect()
            }
        };
        self.layers[results[0].layer].counted = counted;
        Ok(self.with_side_outputs(node, results))
    }

    fn declared_dims(&self, name: &str) -> Option<Vec<usize>> {
        inputs::for_batch(&self.declared.get(name)?.dims().filter(|dims| !dims.is_empty())?, self.batch)
    }

    /// Adds outputs such as a pool's indices, which are pruned unless something reads them.
    fn with_side_outputs(&mut self, node: &Node, mut signals: Vec<Signal>) -> Vec<Value> {
        for name in node.output.iter().skip(signals.len()).take(MAX_LAYERS) {
            signals.push(self.free("side_output", &[signals[0].layer], self.declared_dims(name)));
        }
        signals.into_iter().map(Value::Signal).collect()
    }

    fn meaning(&self, call: &Call<'_>, signal: &Signal) -> Option<Meaning> {
        match call.op() {
            "Erf" => Some(Meaning::Erf),
            "Greater" => (call.constant(1)?.single()? >= 15.0).then_some(Meaning::IsLarge),
            "Softmax" | "LogSoftmax" => {
                let dims = &signal.view.as_ref()?.dims;
                let covered = reduce::softmax_axes(call)?.into_iter().map(|axis| dims[axis]).product();
                (self.layers[signal.layer].shape.chw() == [covered, 1, 1]).then_some(Meaning::Softmax)
            }
            _ => None,
        }
    }

    /// Whether the file sees a flat layer in another order, as after Keras has flattened a map with its channels last.
    pub fn is_reordered_vector(&self, signal: &Signal) -> bool {
        let &[features] = self.layers[signal.layer].shape.dims() else { return false };
        signal.view.as_ref().is_some_and(|view| !view.is_plain() && view.dims == [self.batch, features])
    }

    /// One sample's share of a tensor, whose first axis may have been merged with the batch.
    fn sample(&self, dims: Option<&[usize]>) -> Shape {
        match dims {
            None => Shape::Unknown,
            Some([first, rest @ ..]) if *first == self.batch => Shape::new(rest),
            Some([first, rest @ ..]) if first % self.batch == 0 => Shape::new([&[first / self.batch], rest].concat()),
            Some(dims) => Shape::new(dims),
        }
    }

    fn push(&mut self, op: Op, inputs: &[usize], shape: Shape) -> usize {
        self.layers.push(Layer::new(op, inputs.to_vec(), shape, self.module.clone()));
        self.layers.len() - 1
    }

    /// One of our own layers, if its inputs fit it.
    pub fn add(&mut self, op: Op, inputs: &[usize]) -> Option<usize> {
        let shape = op.output(&inputs.iter().map(|&input| &self.layers[input].shape).collect_vec()).ok()?;
        Some(self.push(op, inputs, shape))
    }

    /// An opaque layer that costs nothing.
    pub fn free(&mut self, kind: &str, inputs: &[usize], dims: Option<Vec<usize>>) -> Signal {
        let shape = self.sample(dims.as_deref());
        let op = Op::Opaque(Opaque { kind: kind.to_owned(), shape: shape.clone(), params: 0, macs: Some(0) });
        Signal { layer: self.push(op, inputs, shape), view: dims.map(View::plain) }
    }

    /// Runs `make` for layers that the file only implies, and so does not name.
    pub fn unnamed<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let module = self.module.take();
        let made = make(self);
        self.module = module;
        made
    }

    /// A layer's values as a batch of maps.
    pub fn map(&self, layer: usize) -> Option<[usize; 4]> {
        let shape = &self.layers[layer].shape;
        let [channels, height, width] = shape.chw();
        shape.elements()?.checked_mul(self.batch)?;
        matches!(shape.dims().len(), 1 | 3).then_some([self.batch, channels, height, width])
    }

    /// Where the file sees the layer's channels, if it sees the layer as a map or a vector.
    pub fn channel_axis(&self, signal: &Signal) -> Option<usize> {
        let view = signal.view.as_ref()?;
        let map = self.map(signal.layer)?;
        let is_vector = view.is_plain() && view.dims == map[..2] && map[2..] == [1, 1];
        [1, 3].into_iter().find(|&axis| is_vector || *view == View::of_map(map, axis))
    }

    /// A layer whose values lie as the file sees them.
    pub fn laid_out(&mut self, signal: &Signal) -> usize {
        let Some(view) = &signal.view else { return signal.layer };
        let shape = self.sample(Some(&view.dims));
        let own = &self.layers[signal.layer].shape;
        let is_same_vector = shape.dims().len() <= 3 && shape.chw() == own.chw() && own.dims().len() <= 3;
        if view.is_plain() && (shape == *own || is_same_vector && own.size() == [1, 1]) {
            return signal.layer;
        }
        let key = (signal.layer, view.clone());
        if let Some(&layer) = self.made.get(&key) {
            return layer;
        }
        let layer = self.reshaped(signal.layer, view).unwrap_or_else(|| {
            let kind = if view.is_plain() { "reshape" } else { "transpose" };
            self.unnamed(|this| this.free(kind, &[signal.layer], Some(view.dims.clone()))).layer
        });
        self.made.insert(key, layer);
        layer
    }

    /// As [`laid_out`](Self::laid_out), for a map or a vector that must also be of the view's own rank.
    pub fn laid_out_exactly(&mut self, signal: &Signal) -> Option<usize> {
        let view = signal.view.as_ref()?;
        let shape = self.sample(Some(&view.dims));
        let as_stored = [signal.layer, self.unflattened(signal.layer)];
        let same = as_stored.into_iter().find(|&layer| view.is_plain() && self.layers[layer].shape == shape);
        same.or_else(|| self.reshaped(signal.layer, view))
    }

    /// A new layer that holds `view` of a map or a vector, if that is a map or a vector too.
    fn reshaped(&mut self, layer: usize, view: &View) -> Option<usize> {
        self.map(layer)?;
        let reshape = view.as_reshape(self.batch, self.sample(Some(&view.dims)).dims())?;
        self.unnamed(|this| this.add(Op::Reshape(reshape), &[layer]))
    }

    /// The map of one pixel that a flat layer was made from, or else the layer itself.
    pub fn unflattened(&self, layer: usize) -> usize {
        let Layer { op, inputs, .. } = &self.layers[layer];
        if *op == Op::Flatten && self.map(inputs[0]) == self.map(layer) { inputs[0] } else { layer }
    }

    /// The signal with its channels on an axis of their own, if it can have one.
    pub fn settled(&mut self, signal: &Signal) -> Signal {
        match (&signal.view, self.channel_axis(signal)) {
            (Some(view), None) => Signal { layer: self.laid_out(signal), view: Some(View::plain(view.dims.clone())) },
            _ => signal.clone(),
        }
    }

    pub fn flattened(&mut self, layer: usize) -> Option<usize> {
        if self.layers[layer].shape.dims().len() == 1 { Some(layer) } else { self.add(Op::Flatten, &[layer]) }
    }

    /// The layer that gives an output. A map of one pixel is class scores.
    fn result(&mut self, signal: &Signal) -> usize {
        let is_plain = signal.view.as_ref().is_some_and(View::is_plain);
        let is_scores = is_plain && self.map(signal.layer).is_some_and(|map| map[2..] == [1, 1]);
        if is_scores && let Some(flat) = self.flattened(signal.layer) {
            return flat;
        }
        self.settled(signal).layer
    }
}
