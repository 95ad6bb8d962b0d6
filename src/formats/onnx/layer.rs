//! A file's layers as a flat list, before they have a tree.

use super::constant::Constant;
use crate::graph::{Op, Shape};

#[derive(Clone)]
pub struct Layer {
    pub op: Op,
    pub inputs: Vec<usize>,
    pub shape: Shape,
    /// The module that it came from, from the outermost in. `None` when the file does not say.
    pub module: Option<Vec<String>>,
    /// In the order of [`Role`](crate::graph::Role).
    pub tensors: Vec<Constant>,
    pub meaning: Option<Meaning>,
}

/// What an opaque layer does, where that may yet let us do without it.
#[derive(Clone)]
pub enum Meaning {
    /// By one number, or by a vector of one for each channel.
    Times(Constant),
    Plus(Constant),
    /// Over the class scores.
    Softmax,
}

/// The first is the input, and each comes after those that it reads.
#[derive(Default)]
pub struct Layers {
    pub list: Vec<Layer>,
    pub outputs: Vec<usize>,
}

impl Layer {
    pub fn is_opaque(&self) -> bool {
        matches!(self.op, Op::Opaque(_))
    }
}

impl Layers {
    /// How often each layer is read, by other layers and as an output.
    pub fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.list.len()];
        self.list.iter().flat_map(|layer| &layer.inputs).chain(&self.outputs).for_each(|&id| readers[id] += 1);
        readers
    }

    /// Drops the layers that no output depends on.
    pub fn prune(&mut self) {
        let mut is_live = vec![false; self.list.len()];
        self.outputs.iter().chain(&[0]).for_each(|&id| is_live[id] = true);
        for (id, layer) in self.list.iter().enumerate().rev() {
            if is_live[id] {
                layer.inputs.iter().for_each(|&input| is_live[input] = true);
            }
        }
        let mut moved = Vec::new();
        for (mut layer, is_live) in std::mem::take(&mut self.list).into_iter().zip(is_live) {
            moved.push(self.list.len());
            layer.inputs.iter_mut().for_each(|input| *input = moved[*input]);
            self.list.extend(is_live.then_some(layer));
        }
        self.outputs.iter_mut().for_each(|output| *output = moved[*output]);
    }
}
