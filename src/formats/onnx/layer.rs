//! A file's layers as a flat list, before they have a tree.

use super::constant::Constant;
use crate::graph::{Op, Pad, Shape, Shared};

#[derive(Clone)]
pub struct Layer {
    pub op: Op,
    pub inputs: Vec<usize>,
    pub shape: Shape,
    /// The module that it came from, from the outermost in. `None` when the file does not say.
    pub module: Option<Vec<String>>,
    /// In the order of [`Role`](crate::graph::Role).
    pub tensors: Vec<Constant>,
    pub shared: Vec<Shared>,
    /// The constants that an opaque layer's parameters were counted from.
    pub counted: Vec<Constant>,
    pub meaning: Option<Meaning>,
}

/// What a layer does, where that may yet let us do without it.
#[derive(Clone)]
pub enum Meaning {
    /// By one number, or by a vector of one for each channel.
    Times(Constant),
    Plus(Constant),
    /// Over the class scores.
    Softmax,
    /// Part of a GELU, perhaps.
    Erf,
    /// Tests for values so large that their softplus is themselves.
    IsLarge,
    /// With −∞, as a max pool's own padding is.
    PadForMax(Pad),
}

/// The first is the input, and each comes after those that it reads.
#[derive(Default)]
pub struct Layers {
    pub list: Vec<Layer>,
    pub outputs: Vec<usize>,
    /// How many layers had their weights divided by their lengths.
    pub normalised_weights: usize,
}

impl Layer {
    pub fn new(op: Op, inputs: Vec<usize>, shape: Shape, module: Option<Vec<String>>) -> Self {
        Self { op, inputs, shape, module, tensors: vec![], shared: vec![], counted: vec![], meaning: None }
    }

    pub fn is_opaque(&self) -> bool {
        matches!(self.op, Op::Opaque(_))
    }
}

impl Layers {
    /// How often each layer is read, by other layers and as an output.
    pub fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.list.len()];
        for &id in self.list.iter().flat_map(|layer| &layer.inputs).chain(&self.outputs) {
            readers[id] += 1;
        }
        readers
    }

    /// Drops the layers that no output depends on.
    pub fn prune(&mut self) {
        let mut is_live = vec![false; self.list.len()];
        for &id in self.outputs.iter().chain(&[0]) {
            is_live[id] = true;
        }
        for (id, layer) in self.list.iter().enumerate().rev() {
            if is_live[id] {
                for &input in &layer.inputs {
                    is_live[input] = true;
                }
            }
        }
        let mut moved = Vec::new();
        for (mut layer, is_live) in std::mem::take(&mut self.list).into_iter().zip(is_live) {
            moved.push(self.list.len());
            if is_live {
                renumber(&mut layer.inputs, &moved);
                self.list.push(layer);
            }
        }
        renumber(&mut self.outputs, &moved);
    }
}

/// Points each of `ids` at where its layer has moved.
pub fn renumber(ids: &mut [usize], moved: &[usize]) {
    for id in ids {
        *id = moved[*id];
    }
}
