//! Puts back together what exporters take apart.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;

use super::file::File;
use super::layer::{Layers, Meaning, renumber};
use super::{scalings, spelled};
use crate::graph::{Bias, INPUT, Op, Pad, PadMode};

/// Where the layers now differ from the file's in a way that a user could notice.
#[derive(Default)]
pub struct Changes {
    pub dropped_softmax: bool,
    pub folded_constants: usize,
    pub made_norms: usize,
}

pub fn fuse(file: &File, layers: &mut Layers) -> Result<Changes> {
    let mut changes = Changes::default();
    layers.prune();
    skip_stretching(layers);
    for id in 1..layers.list.len() {
        if let Some((op, input)) = spelled::recognise(file, &layers.list, id) {
            let layer = &mut layers.list[id];
            layer.op = op;
            layer.inputs = vec![input];
            layer.meaning = None;
        }
    }
    layers.prune();
    chain_concatenations(layers);
    absorb_paddings(layers);
    layers.prune();
    let softmaxes = last_softmaxes(layers);
    let can_run = layers.list.iter().enumerate().all(|(id, layer)| match layer.meaning {
        Some(Meaning::Times(_) | Meaning::Plus(_)) => matches!(layer.shape.dims().len(), 1 | 3),
        _ => !layer.is_opaque() || softmaxes.contains(&id),
    });
    if can_run {
        changes.dropped_softmax = !softmaxes.is_empty();
        bypass(layers, &softmaxes);
    }
    scalings::settle(file, layers, can_run, &mut changes)?;
    layers.prune();
    free_biases(layers);
    Ok(changes)
}

/// A sum or a product stretches a side of 1 by itself, so it can read what an `Expand` was given.
fn skip_stretching(layers: &mut Layers) {
    let list = &mut layers.list;
    for id in 1..list.len() {
        let (Op::Add | Op::Scale, &[a, b]) = (&list[id].op, &list[id].inputs[..]) else { continue };
        for (whole, stretched) in [(a, b), (b, a)] {
            if let Op::Upsample(_) = list[stretched].op
                && let small = list[stretched].inputs[0]
                && list[small].shape.size() == [1, 1]
                && list[whole].shape == list[id].shape
            {
                list[id].inputs = vec![whole, small];
                break;
            }
        }
    }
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

fn absorb_paddings(layers: &mut Layers) {
    let readers = layers.readers();
    let list = &mut layers.list;
    for id in 1..list.len() {
        let before = &list[list[id].inputs[0]];
        let pad = match (&before.op, &before.meaning, &list[id].op) {
            (Op::Pad(pad), _, Op::Conv(_) | Op::AvgPool { .. } | Op::BlurPool(_))
            | (_, Some(Meaning::PadForMax(pad)), Op::MaxPool(_)) => *pad,
            _ => continue,
        };
        let source = before.inputs[0];
        if readers[list[id].inputs[0]] == 1
            && let Some(op) = padded(&list[id].op, pad)
            && op.output(&[&list[source].shape]).as_ref() == Ok(&list[id].shape)
        {
            list[id].op = op;
            list[id].inputs = vec![source];
        }
    }
}

/// `op` with `pad` as its own padding.
fn padded(op: &Op, pad: Pad) -> Option<Op> {
    let mut op = op.clone();
    let window = match &mut op {
        _ if pad.channels != [0, 0] || pad.mode != PadMode::Zeros => return None,
        Op::Conv(conv) => &mut conv.window,
        Op::AvgPool { window, count_include_pad: true } if !window.ceil_mode => window,
        Op::MaxPool(window) | Op::BlurPool(window) => window,
        _ => return None,
    };
    for (own, &more) in window.padding.as_flattened_mut().iter_mut().zip(pad.size.as_flattened()) {
        *own += usize::try_from(more).ok()?;
    }
    (0..2).all(|axis| window.padding[axis][1] < window.span(axis)).then_some(op)
}

/// The softmaxes over class scores that nothing reads but an output.
fn last_softmaxes(layers: &Layers) -> Vec<usize> {
    let readers = layers.readers();
    let computed = layers.outputs.iter().map(|&output| match &layers.list[output] {
        flatten if flatten.op == Op::Flatten => flatten.inputs[0],
        _ => output,
    });
    let is_dropped = |&id: &usize| {
        let layer = &layers.list[id];
        matches!(layer.meaning, Some(Meaning::Softmax)) && readers[id] == 1 && layer.inputs != [INPUT]
    };
    computed.filter(is_dropped).collect_vec()
}

/// Gives the readers of these layers their inputs instead.
fn bypass(layers: &mut Layers, ids: &[usize]) {
    let mut moved = (0..layers.list.len()).collect_vec();
    for &id in ids {
        moved[id] = layers.list[id].inputs[0];
    }
    for layer in &mut layers.list {
        renumber(&mut layer.inputs, &moved);
    }
    renumber(&mut layers.outputs, &moved);
    layers.prune();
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
        let present = layer.tensors.len() == 2;
        if let Some(bias) = layer.op.bias_mut() {
            *bias = if present != is_normalised.unwrap_or(false) { Bias::AUTOMATIC } else { Bias::fixed(present) };
        }
    }
}
