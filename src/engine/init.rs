//! Starting weights. Each tensor is seeded by the run's seed and its own name, so two variants of a network start with
//! the same values in the layers that they share.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use crate::digest::seed_from;
use crate::graph::{Graph, Init, Role, Tensor, TensorSpec, Weights};

/// The tensors of `given` that the graph has in that shape, and fresh ones for the rest.
pub fn initial_weights(graph: &Graph, seed: u64, mut given: Weights) -> Weights {
    let tensor = |spec: TensorSpec| {
        let tensor = given
            .swap_remove(&spec.name)
            .filter(|tensor| tensor.shape == spec.shape)
            .unwrap_or_else(|| Tensor { values: draw(graph, &spec, seed), shape: spec.shape.clone() });
        (spec.name, tensor)
    };
    graph.tensors().into_iter().map(tensor).collect()
}

fn draw(graph: &Graph, spec: &TensorSpec, seed: u64) -> Vec<f32> {
    let len = spec.shape.iter().product();
    let op = &graph.nodes[spec.node].op;
    let Some(conv) = op.as_conv() else {
        let value = match spec.role {
            Role::Weight => op.first_scale().unwrap_or(1.0) as f32,
            Role::RunningVar => 1.0,
            Role::Bias | Role::RunningMean => 0.0,
        };
        return vec![value; len];
    };
    let fan_in = (graph.input_of(spec.node).channels() / conv.groups * conv.window.taps()) as f32;
    let mut random = Pcg64Mcg::seed_from_u64(seed_from(seed, &spec.name));
    match (conv.init, spec.role) {
        (Init::He, Role::Weight) => {
            (0..len).map(|_| random.sample::<f32, _>(StandardNormal) * (2.0 / fan_in).sqrt()).collect()
        }
        (Init::Uniform, _) => (0..len).map(|_| (2.0 * random.random::<f32>() - 1.0) / fan_in.sqrt()).collect(),
        (Init::He | Init::Zero, _) => vec![0.0; len],
    }
}
