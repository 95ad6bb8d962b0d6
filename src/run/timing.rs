//! How long each layer took in a training step, on this machine.

use std::ops::Range;

use crate::graph::NodeId;

/// In seconds, for a whole batch.
#[derive(Debug, Clone, PartialEq)]
pub struct Timing {
    pub batch: usize,
    /// The processor and how much of it was used.
    pub device: String,
    /// A whole step, with its input, its loss and its update.
    pub step: f64,
    /// The forward and backward time of all the nodes before each.
    before: Vec<[f64; 2]>,
}

impl Timing {
    pub fn new(batch: usize, device: String, step: f64, nodes: impl IntoIterator<Item = [f64; 2]>) -> Self {
        let mut before = vec![[0.0; 2]];
        for [forward, backward] in nodes {
            let [forward_before, backward_before] = before[before.len() - 1];
            before.push([forward_before + forward, backward_before + backward]);
        }
        Self { batch, device, step, before }
    }

    /// Forward, and backward.
    pub fn of(&self, nodes: Range<NodeId>) -> [f64; 2] {
        [0, 1].map(|pass| self.before[nodes.end][pass] - self.before[nodes.start][pass])
    }

    pub fn both_ways(&self, nodes: Range<NodeId>) -> f64 {
        self.of(nodes).iter().sum()
    }
}
