//! The tensors that a graph's layers own, under PyTorch's names and shapes.

use super::{Graph, NodeId, Op, SampleNorm};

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
        let weight_and_bias = |weight: Option<Vec<usize>>, bias: Option<usize>| {
            let weight = weight.map(|shape| (Role::Weight, shape));
            weight.into_iter().chain(bias.map(|len| (Role::Bias, vec![len]))).collect()
        };
        let tensors: Vec<(Role, Vec<usize>)> = match node.op {
            Op::Conv(conv) => {
                let [height, width] = conv.window.kernel;
                weight_and_bias(Some(vec![out, inputs / conv.groups, height, width]), conv.bias.present.then_some(out))
            }
            Op::Linear(linear) => weight_and_bias(Some(vec![out, inputs]), linear.bias.present.then_some(out)),
            Op::BatchNorm(_) => Role::ALL.map(|role| (role, vec![out])).into(),
            Op::LayerScale(scale) | Op::SampleNorm(SampleNorm { scale, .. }) => {
                let width = scale.width(out);
                weight_and_bias(scale.has_weight.then(|| vec![width]), scale.has_bias.then_some(width))
            }
            _ => vec![],
        };
        let spec = |(role, shape): (Role, _)| TensorSpec {
            node: id,
            role,
            name: format!("{}.{}", node.path, role.name()),
            shape,
        };
        tensors.into_iter().map(spec).collect()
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
