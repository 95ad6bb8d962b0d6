//! The tensors that a graph's layers own, under PyTorch's names and shapes.

use super::{Bias, Graph, NodeId, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Weight,
    Bias,
    RunningMean,
    RunningVar,
}

impl Role {
    /// In the order in which a layer has them.
    pub const ALL: [Self; 4] = [Self::Weight, Self::Bias, Self::RunningMean, Self::RunningVar];

    /// PyTorch's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Weight => "weight",
            Self::Bias => "bias",
            Self::RunningMean => "running_mean",
            Self::RunningVar => "running_var",
        }
    }

    pub fn is_trained(self) -> bool {
        matches!(self, Self::Weight | Self::Bias)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorSpec {
    pub node: NodeId,
    pub role: Role,
    pub name: String,
    pub shape: Vec<usize>,
}

impl TensorSpec {
    pub(super) fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &side| len.saturating_mul(side))
    }
}

impl Graph {
    pub fn tensors_of(&self, id: NodeId) -> Vec<TensorSpec> {
        let node = &self.nodes[id];
        let inputs = self.input_of(id).channels();
        let out = node.shape.channels();
        let with_bias =
            |weight: Vec<usize>, bias: Bias| if bias.present { vec![weight, vec![out]] } else { vec![weight] };
        let shapes = match node.op {
            Op::Conv(conv) => {
                with_bias(vec![out, inputs / conv.groups, conv.window.kernel[0], conv.window.kernel[1]], conv.bias)
            }
            Op::Linear(linear) => with_bias(vec![out, inputs], linear.bias),
            Op::BatchNorm(_) => vec![vec![out]; 4],
            Op::Input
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
            | Op::Opaque(_) => vec![],
        };
        let spec = |(shape, role): (_, Role)| TensorSpec {
            node: id,
            role,
            name: format!("{}.{}", node.path, role.name()),
            shape,
        };
        shapes.into_iter().zip(Role::ALL).map(spec).collect()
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
