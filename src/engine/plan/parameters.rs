//! Where each layer's tensors lie in the flat buffers that the optimizer works on.

use std::ops::Range;

use crate::graph::{Graph, NodeId, Op, Role, TensorSpec, Window};

/// Output channels whose weights are stored side by side.
pub const PANEL: usize = 8;

/// A convolution's weights are stored as `[group][panel][tap][input channel][PANEL]`, which the forward pass reads in
/// order and the backward pass in square tiles. The last panel is padded with zeros that never get a gradient.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConvShape {
    pub window: Window,
    pub groups: usize,
    /// Channels in each group.
    pub inputs: usize,
    pub outputs: usize,
    /// Each output reads only its own channel. This is stored as one group with one input and every output.
    pub depthwise: bool,
}

impl ConvShape {
    pub fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        let conv = graph.nodes[id].op.as_conv()?;
        let (inputs, outputs) = (graph.input_of(id).channels() / conv.groups, conv.out / conv.groups);
        let depthwise = conv.groups > 1 && inputs == 1 && outputs == 1;
        let (groups, outputs) = if depthwise { (1, conv.out) } else { (conv.groups, outputs) };
        Some(Self { window: conv.window, groups, inputs, outputs, depthwise })
    }

    pub fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL)
    }

    pub fn tap_len(&self) -> usize {
        self.inputs * PANEL
    }

    pub fn panel_len(&self) -> usize {
        self.window.taps().saturating_mul(self.tap_len())
    }

    pub fn group_len(&self) -> usize {
        self.panels().saturating_mul(self.panel_len())
    }

    pub fn weights_len(&self) -> usize {
        self.groups.saturating_mul(self.group_len())
    }

    /// Calls `visit` with each weight's index in PyTorch's order and in ours.
    fn each_weight(&self, mut visit: impl FnMut(usize, usize)) {
        let (taps, mut theirs) = (self.window.taps(), 0);
        for group in 0..self.groups {
            for output in 0..self.outputs {
                let start = group * self.group_len() + output / PANEL * self.panel_len() + output % PANEL;
                for input in 0..self.inputs {
                    (0..taps).for_each(|tap| visit(theirs + tap, start + tap * self.tap_len() + input * PANEL));
                    theirs += taps;
                }
            }
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Slots {
    pub weight: usize,
    pub bias: usize,
    pub running: usize,
}

#[derive(Debug, Clone)]
pub struct Parameters {
    /// Floats that are trained.
    pub len: usize,
    /// Floats of running statistics.
    pub running_len: usize,
    pub(super) slots: Vec<Slots>,
    convs: Vec<Option<ConvShape>>,
}

impl Parameters {
    pub fn new(graph: &Graph) -> Self {
        let convs: Vec<_> = (0..graph.nodes.len()).map(|id| ConvShape::of(graph, id)).collect();
        let (mut len, mut running_len) = (0_usize, 0);
        let take = |total: &mut usize, count: usize| std::mem::replace(total, total.saturating_add(count));
        let slots = graph.nodes.iter().zip(&convs).map(|(node, conv)| {
            let channels = node.shape.channels();
            let [weight, bias, running] = match (conv, &node.op) {
                (Some(conv), op) => {
                    [conv.weights_len(), op.as_conv().map_or(0, |op| channels * usize::from(op.bias.present)), 0]
                }
                (None, Op::BatchNorm(_)) => [channels, channels, 2 * channels],
                _ => [0; 3],
            };
            if conv.is_some() {
                // A GPU reads weights four at a time. The gap holds zeros that never get a gradient.
                len = len.saturating_add(3) & !3;
            }
            Slots {
                weight: take(&mut len, weight),
                bias: take(&mut len, bias),
                running: take(&mut running_len, running),
            }
        });
        let slots = slots.collect();
        Self { len, running_len, slots, convs }
    }

    /// The floats of a node's weight, padding included.
    pub fn weight_range(&self, node: NodeId) -> Range<usize> {
        self.slots[node].weight..self.slots[node].bias
    }

    /// Calls `visit` with each element's index in PyTorch's layout and in the buffer that its role belongs to.
    pub fn each_element(&self, tensor: &TensorSpec, mut visit: impl FnMut(usize, usize)) {
        let (slots, len) = (self.slots[tensor.node], tensor.shape[0]);
        let start = match (tensor.role, self.convs[tensor.node]) {
            (Role::Weight, Some(conv)) => return conv.each_weight(|theirs, ours| visit(theirs, slots.weight + ours)),
            (Role::Weight, None) => slots.weight,
            (Role::Bias, _) => slots.bias,
            (Role::RunningMean, _) => slots.running,
            (Role::RunningVar, _) => slots.running + len,
        };
        (0..len).for_each(|index| visit(index, start + index));
    }
}
