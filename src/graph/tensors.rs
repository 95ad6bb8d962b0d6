//! The tensors that a graph's layers own, under PyTorch's names and shapes.

use super::{Graph, NodeId, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Weight,
    Bias,
    RunningMean,
    RunningVar,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorSpec {
    pub node: NodeId,
    pub role: Role,
    pub name: String,
    pub shape: Vec<usize>,
}

impl Graph {
    pub fn tensors_of(&self, id: NodeId) -> Vec<TensorSpec> {
        let node = &self.nodes[id];
        let (inputs, out) = (self.input_of(id).channels(), node.shape.channels());
        let mut shapes = match node.op {
            Op::Conv(conv) => vec![vec![out, inputs / conv.groups, conv.window.kernel[0], conv.window.kernel[1]]],
            Op::Linear(_) => vec![vec![out, inputs]],
            Op::BatchNorm(_) => vec![vec![out]; 4],
            _ => vec![],
        };
        shapes.extend(node.op.as_conv().filter(|conv| conv.bias.present).map(|_| vec![out]));
        let roles = [
            (Role::Weight, "weight"),
            (Role::Bias, "bias"),
            (Role::RunningMean, "running_mean"),
            (Role::RunningVar, "running_var"),
        ];
        let spec =
            |(shape, (role, suffix))| TensorSpec { node: id, role, name: format!("{}.{suffix}", node.path), shape };
        shapes.into_iter().zip(roles).map(spec).collect()
    }

    pub fn tensors(&self) -> Vec<TensorSpec> {
        self.layers().flat_map(|(id, _)| self.tensors_of(id)).collect()
    }
}

/// One stored tensor's values, in PyTorch's layout.
#[derive(Debug, Clone, PartialEq)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Starts the names of an optimizer's state, which a checkpoint holds beside the weights.
pub const OPTIMIZER_PREFIX: &str = "(optimizer).";

/// Tensors by their [`TensorSpec::name`].
pub type Weights = indexmap::IndexMap<String, Tensor>;
