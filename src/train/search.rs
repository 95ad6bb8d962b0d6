//! First-order DARTS on the ordinary engine.
//!
//! Each operation of a supernet ends in a batch norm or a 1×1 depthwise convolution. Holding that layer's scale at the
//! operation's softmax weight makes the node's plain sum the weighted one, and the scale's gradient, summed over its
//! channels, is the weight's. So a search needs no kernel of its own, on any device.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::Job;
use crate::data::Sampler;
use crate::engine::{Engine, Mixing};
use crate::graph::{Graph, OPTIMIZER_PREFIX, Op, Role, ScopeKind, Space, Tensor, TensorSpec};

/// What a held tensor's values all are.
#[derive(Clone, Copy)]
enum Held {
    /// The softmax weight of this index.
    Weight(usize),
    Fixed(f32),
}

pub struct Search {
    mixing: Mixing,
    tensors: Vec<TensorSpec>,
    held: Vec<Held>,
    /// The training images that the network learns from, and those that the architecture learns from.
    pub halves: [Vec<u32>; 2],
}

/// As in DARTS, no batch norm in a cell learns its own scale or shift, with which it could undo its weight.
fn held_tensors(graph: &Graph, space: &Space) -> Result<(Vec<TensorSpec>, Vec<Held>)> {
    let mixed: std::collections::HashMap<_, _> = graph.mixed_operations(space).into_iter().collect();
    let is_norm = |id: usize| matches!(graph.nodes[id].op, Op::BatchNorm(_));
    let is_scale = |id: usize| is_norm(id) || graph.nodes[id].name.ends_with("_scale");
    ensure!(
        mixed.keys().all(|&id| is_scale(id)),
        "a search weights each operation through its batch norm, so bn must be on"
    );
    let in_cells =
        graph.scopes.iter().filter(|scope| scope.head.kind == ScopeKind::Cell).flat_map(|scope| scope.nodes.clone());
    let held = |spec: TensorSpec| match spec.role {
        Role::Weight => Some((mixed.get(&spec.node).map_or(Held::Fixed(1.0), |&index| Held::Weight(index)), spec)),
        Role::Bias => Some((Held::Fixed(0.0), spec)),
        _ => None,
    };
    Ok(in_cells
        .filter(|&id| is_scale(id))
        .flat_map(|id| graph.tensors_of(id))
        .filter_map(held)
        .map(|(held, spec)| (spec, held))
        .unzip())
}

impl Search {
    /// What a checkpoint calls its [`state`](Self::state).
    pub fn state_name() -> String {
        format!("{OPTIMIZER_PREFIX}architecture")
    }

    /// Every operation starts with the same weight, unless there is the `state` of a search that has begun.
    pub fn new(job: &Job, space: &Space, state: Option<&Tensor>, engine: &mut dyn Engine) -> Result<Self> {
        let images = job.data.train.len();
        ensure!(images >= 2, "a search splits the training images in two, so it needs at least two");
        let even = vec![0.0; 3 * space.weights_len()];
        let state = state.map(|state| &state.values).filter(|state| state.len() == even.len());
        let (tensors, held) = held_tensors(&job.network.graph, space)?;
        let mut first = Sampler::new(images, 0).batch(0, images);
        let second = first.split_off(images / 2);
        let search = Self {
            mixing: Mixing::new(state.unwrap_or(&even), space.operations.len())?,
            tensors,
            held,
            halves: [first, second],
        };
        search.hold(engine)?;
        Ok(search)
    }

    pub fn weights(&self) -> Vec<f32> {
        self.mixing.weights()
    }

    pub fn state(&self) -> Tensor {
        let values = self.mixing.state();
        Tensor { shape: vec![values.len()], values }
    }

    /// Puts the held tensors back to their values, which an update of the network has moved.
    pub fn hold(&self, engine: &mut dyn Engine) -> Result<()> {
        let weights = self.weights();
        let value = |held: &Held| match *held {
            Held::Weight(index) => weights[index],
            Held::Fixed(value) => value,
        };
        engine.fill(&self.tensors, &self.held.iter().map(value).collect_vec())
    }

    /// Takes the held tensors' gradients out of the engine's, and gives the gradient in each softmax weight.
    pub fn take_gradient(&self, engine: &mut dyn Engine) -> Result<Vec<f32>> {
        let mut gradient = vec![0.0; self.mixing.state().len() / 3];
        for (held, sum) in self.held.iter().zip(engine.take_gradient_sums(&self.tensors)?) {
            if let Held::Weight(index) = held {
                gradient[*index] += sum;
            }
        }
        Ok(gradient)
    }

    /// Moves the architecture along the gradients that the engine has just taken.
    pub fn learn(&mut self, engine: &mut dyn Engine, number: u64) -> Result<()> {
        self.mixing.update(self.take_gradient(engine)?, number)?;
        self.hold(engine)
    }
}
