//! Puts back together what exporters take apart, and folds constant arithmetic into the layers around it.

use std::collections::HashMap;

use anyhow::Result;

use super::constant::Constant;
use super::layer::{Layer, Layers, Meaning, renumber};
use crate::graph::{Activation, Bias, Conv, Linear, Norm, Op, Pad};

/// Where the layers now differ from the file's in a way that a user could notice.
#[derive(Default)]
pub struct Changes {
    pub dropped_softmax: bool,
    pub folded_constants: usize,
    pub made_norms: usize,
}

pub fn fuse(layers: &mut Layers) -> Result<Changes> {
    let mut changes = Changes::default();
    for id in 1..layers.list.len() {
        if let Some((activation, input)) = spelled_out_activation(&layers.list, id) {
            let layer = &mut layers.list[id];
            layer.op = Op::Activation(activation);
            layer.inputs = vec![input];
            layer.meaning = None;
        }
    }
    layers.prune();
    chain_concatenations(layers);
    // A network that cannot run anyway is better shown as it is written.
    let readers = layers.readers();
    let is_last_softmax = |id: usize| {
        let flattens_it = |&output: &usize| layers.list[output].op == Op::Flatten && layers.list[output].inputs == [id];
        let is_output = layers.outputs.contains(&id) || layers.outputs.iter().any(flattens_it);
        readers[id] == 1 && layers.list[id].inputs != [0] && is_output
    };
    let can_run = layers.list.iter().enumerate().all(|(id, layer)| match layer.meaning {
        Some(Meaning::Softmax) => is_last_softmax(id),
        Some(_) => matches!(layer.shape.dims().len(), 1 | 3),
        None => !layer.is_opaque(),
    });
    absorb(layers, can_run, &mut changes)?;
    layers.prune();
    free_biases(layers);
    Ok(changes)
}

fn spelled_out_activation(list: &[Layer], id: usize) -> Option<(Activation, usize)> {
    let applies = |id: usize, activation| (list[id].op == Op::Activation(activation)).then(|| list[id].inputs[0]);
    let is_near = |constant: &Constant, value: f64| constant.single().is_some_and(|own| (own - value).abs() < 1e-5);
    // relu6(x + 3)
    let ramp = |id: usize| {
        let sum = &list[applies(id, Activation::Relu6)?];
        matches!(&sum.meaning, Some(Meaning::Plus(shift)) if is_near(shift, 3.0)).then(|| sum.inputs[0])
    };
    // x × gate(x)
    let self_gated = |id: usize, gate: &dyn Fn(usize) -> Option<usize>| match (&list[id].op, &list[id].inputs[..]) {
        (Op::Scale, &[a, b]) => [(a, b), (b, a)].into_iter().find(|&(x, other)| gate(other) == Some(x)).map(|it| it.0),
        _ => None,
    };
    let with = |activation| move |input| (activation, input);
    if matches!(&list[id].meaning, Some(Meaning::Times(scale)) if is_near(scale, 1.0 / 6.0)) {
        let input = list[id].inputs[0];
        return ramp(input)
            .map(with(Activation::Hardsigmoid))
            .or(self_gated(input, &ramp).map(with(Activation::Hardswish)));
    }
    let silu = self_gated(id, &|id| applies(id, Activation::Sigmoid)).map(with(Activation::Silu));
    silu.or(self_gated(id, &|id| applies(id, Activation::Hardsigmoid)).map(with(Activation::Hardswish)))
}

/// A dense block joins everything so far again for each layer. That is the last join with one more part.
fn chain_concatenations(layers: &mut Layers) {
    let mut earlier = HashMap::new();
    for (id, layer) in layers.list.iter_mut().enumerate().filter(|(_, layer)| layer.op == Op::Concat) {
        let parts = layer.inputs.clone();
        if let Some((&last, rest)) = parts.split_last()
            && let Some(&joined) = earlier.get(rest)
        {
            layer.inputs = vec![joined, last];
        }
        earlier.insert(parts, id);
    }
}

/// Takes out paddings, constant arithmetic and a last softmax, where a neighbour can do their work.
fn absorb(layers: &mut Layers, can_run: bool, changes: &mut Changes) -> Result<()> {
    let mut readers = layers.readers();
    let list = &mut layers.list;
    let mut moved: Vec<usize> = (0..list.len()).collect();
    let mut is_made = vec![false; list.len()];
    for id in 1..list.len() {
        renumber(&mut list[id].inputs, &moved);
        let before = list[id].inputs[0];
        let is_private = readers[before] == 1;
        if is_private
            && let Op::Pad(pad) = list[before].op
            && let Some(op) =
                padded(&list[id].op, pad).filter(|op| op.output(&[&list[list[before].inputs[0]].shape]).is_ok())
        {
            list[id].op = op;
            list[id].inputs = list[before].inputs.clone();
        }
        let Some(meaning) = list[id].meaning.clone() else { continue };
        let channels = list[id].shape.channels();
        let tensors = list[before].tensors.len();
        let is_bias = matches!(&meaning, Meaning::Plus(bias) if bias.len() == channels) && is_private && tensors == 1;
        match meaning {
            _ if !can_run && !is_bias => continue,
            Meaning::Softmax => changes.dropped_softmax = true,
            _ if is_private && tensors > 0 => {
                fold_into(&mut list[before], &meaning)?;
                changes.folded_constants += usize::from(!is_bias && !is_made[before]);
            }
            _ => {
                let layer = &mut list[id];
                let norm = Norm::default();
                let filled = |value| Constant::scalar(value).expanded(vec![channels]);
                let [mean, variance] = norm.neutral_statistics();
                layer.op = Op::BatchNorm(norm);
                layer.tensors = [1.0, 0.0, mean, variance].map(filled).into();
                fold_into(layer, &meaning)?;
                is_made[id] = true;
                changes.made_norms += 1;
                continue;
            }
        }
        moved[id] = before;
        readers[before] = readers[before] - 1 + readers[id];
    }
    renumber(&mut layers.outputs, &moved);
    Ok(())
}

/// `op` with the zeros of `pad` as its own padding.
fn padded(op: &Op, pad: Pad) -> Option<Op> {
    let mut op = op.clone();
    let window = match &mut op {
        _ if pad.channels != [0, 0] => return None,
        Op::Conv(conv) => &mut conv.window,
        Op::AvgPool { window, count_include_pad: true } if !window.ceil_mode => window,
        Op::Input
        | Op::Linear(_)
        | Op::BatchNorm(_)
        | Op::LocalResponseNorm(_)
        | Op::Activation(_)
        | Op::MaxPool(_)
        | Op::AvgPool { .. }
        | Op::AdaptiveAvgPool(_)
        | Op::Flatten
        | Op::Dropout(_)
        | Op::StochasticDepth(_)
        | Op::Add
        | Op::Concat
        | Op::Scale
        | Op::Slice { .. }
        | Op::Shuffle { .. }
        | Op::Pad(_)
        | Op::Opaque(_) => return None,
    };
    for (own, &more) in window.padding.as_flattened_mut().iter_mut().zip(pad.size.as_flattened()) {
        *own += usize::try_from(more).ok()?;
    }
    (0..2).all(|axis| window.padding[axis][1] < window.span(axis)).then_some(op)
}

/// The first tensor of a weighted layer or a batch norm scales its result, and the second shifts it.
fn fold_into(layer: &mut Layer, meaning: &Meaning) -> Result<()> {
    let tensors = &mut layer.tensors;
    match meaning {
        Meaning::Times(scale) => {
            for tensor in tensors.iter_mut().take(2) {
                let by_row = scale.reshaped([vec![scale.len()], vec![1; tensor.dims.len().saturating_sub(1)]].concat());
                *tensor = tensor.zip(&by_row, |x, scale| x * scale)?;
            }
        }
        Meaning::Plus(shift) if tensors.len() == 1 => tensors.push(shift.expanded(vec![layer.shape.channels()])),
        Meaning::Plus(shift) => tensors[1] = tensors[1].zip(shift, |x, shift| x + shift)?,
        Meaning::Softmax => {}
    }
    Ok(())
}

/// A bias that is as a preset would have it follows the `bn` toggle, as a preset's does.
fn free_biases(layers: &mut Layers) {
    let mut is_normalised = vec![None; layers.list.len()];
    for layer in &layers.list {
        for &input in &layer.inputs {
            *is_normalised[input].get_or_insert(true) &= matches!(layer.op, Op::BatchNorm(_));
        }
    }
    for (layer, is_normalised) in layers.list.iter_mut().zip(is_normalised) {
        if let Op::Conv(Conv { bias, .. }) | Op::Linear(Linear { bias, .. }) = &mut layer.op {
            let present = layer.tensors.len() == 2;
            *bias = if present != is_normalised.unwrap_or(false) { Bias::AUTOMATIC } else { Bias::fixed(present) };
        }
    }
}
