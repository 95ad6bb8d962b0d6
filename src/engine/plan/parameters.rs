//! Where each layer's tensors lie in the flat buffers that the optimizer works on.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;

use crate::graph::{Frozen, Graph, NodeId, Op, Role, Standardise, TensorSpec, Window};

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
        let inputs = graph.input_of(id).channels() / conv.groups;
        let outputs = conv.out / conv.groups;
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

    /// Fills the panels a row at a time, which is several times faster than a weight at a time.
    fn place(&self, values: &[f32], panels: &mut [f32]) {
        let taps = self.window.taps();
        let filter_len = self.inputs * taps;
        let padding = vec![0.0; filter_len];
        let filters = values.chunks(self.outputs * filter_len).flat_map(|group| group.chunks(PANEL * filter_len));
        for (filters, panel) in filters.zip(panels.chunks_exact_mut(self.panel_len())) {
            let filters: [&[f32]; PANEL] =
                std::array::from_fn(|nth| &filters.chunks(filter_len).nth(nth).unwrap_or(&padding)[..filter_len]);
            for (tap, rows) in panel.as_chunks_mut::<PANEL>().0.chunks_exact_mut(self.inputs).enumerate() {
                for (row, term) in rows.iter_mut().zip((tap..filter_len).step_by(taps)) {
                    for (weight, filter) in row.iter_mut().zip(filters) {
                        *weight = filter[term];
                    }
                }
            }
        }
    }

    /// Calls `visit` with each weight's index in PyTorch's order and in ours.
    fn each_weight(&self, mut visit: impl FnMut(usize, usize)) {
        let taps = self.window.taps();
        let mut theirs = 0;
        for group in 0..self.groups {
            for output in 0..self.outputs {
                let start = group * self.group_len() + output / PANEL * self.panel_len() + output % PANEL;
                for input in 0..self.inputs {
                    for tap in 0..taps {
                        visit(theirs + tap, start + tap * self.tap_len() + input * PANEL);
                    }
                    theirs += taps;
                }
            }
        }
    }
}

/// Values that each pass works out from stored parameters. They lie among those, and whatever the optimizer makes of
/// them is overwritten.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Derived {
    pub node: NodeId,
    pub stored: usize,
    pub used: usize,
    pub rule: Rule,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// One number, for each channel.
    Repeat { count: usize },
    /// Each filter of a convolution, whose panels have `terms` weights for each output.
    Standardise { panels: usize, terms: usize, eps: f32, gain: f32 },
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Slots {
    /// Where the weight and the bias are stored, and where the steps find them.
    stored: [usize; 2],
    pub weight: usize,
    pub bias: usize,
    pub running: usize,
    pub is_frozen: bool,
}

#[derive(Debug, Clone)]
pub struct Parameters {
    /// Floats of weights and biases.
    pub len: usize,
    /// Those of them that are trained. They come first, and the frozen ones after them.
    pub trained_len: usize,
    /// Floats of running statistics.
    pub running_len: usize,
    pub(super) slots: Vec<Slots>,
    pub(super) derived: Vec<Derived>,
    convs: Vec<Option<ConvShape>>,
}

impl Parameters {
    pub fn new(graph: &Graph, frozen: &Frozen) -> Self {
        let convs: Vec<_> = (0..graph.nodes.len()).map(|id| ConvShape::of(graph, id)).collect();
        let mut len = 0_usize;
        let mut running_len = 0;
        let mut trained_len = 0;
        let mut derived = Vec::new();
        let mut slots = vec![Slots::default(); convs.len()];
        for id in (0..convs.len()).sorted_by_key(|&id| frozen.contains(id)) {
            let node = &graph.nodes[id];
            let conv = convs[id];
            let channels = node.shape.channels();
            let scale = node.op.layer_scale();
            let [weights, biases, running] = match (node.op.as_conv(), scale) {
                (Some(own), _) => {
                    [conv.map_or(0, |conv| conv.weights_len()), channels * usize::from(own.bias.present), 0]
                }
                (_, Some(scale)) => {
                    [scale.has_weight, scale.has_bias, false].map(|has| scale.width(channels) * usize::from(has))
                }
                _ if matches!(node.op, Op::BatchNorm(_)) => [channels, channels, 2 * channels],
                _ => [0; 3],
            };
            let mut reserve = |floats: usize, is_aligned: bool| {
                // A GPU reads weights four at a time. The gap holds zeros that never get a gradient.
                let start = if is_aligned { len.saturating_add(3) & !3 } else { len };
                len = start.saturating_add(floats);
                start
            };
            let stored = [reserve(weights, conv.is_some()), reserve(biases, false)];
            let mut used = stored;
            if let (Some(shape), Some(Standardise { eps, gain })) =
                (conv, node.op.as_conv().and_then(|it| it.standardise))
            {
                used[0] = reserve(weights, true);
                let panels = shape.groups * shape.panels();
                let rule =
                    Rule::Standardise { panels, terms: shape.panel_len() / PANEL, eps: eps as f32, gain: gain as f32 };
                derived.push(Derived { node: id, stored: stored[0], used: used[0], rule });
            }
            for (nth, floats) in [weights, biases].into_iter().enumerate() {
                if floats > 0 && scale.is_some_and(|scale| scale.is_shared) {
                    used[nth] = reserve(channels, false);
                    derived.push(Derived {
                        node: id,
                        stored: stored[nth],
                        used: used[nth],
                        rule: Rule::Repeat { count: channels },
                    });
                }
            }
            slots[id] =
                Slots { stored, weight: used[0], bias: used[1], running: running_len, is_frozen: frozen.contains(id) };
            running_len = running.saturating_add(running_len);
            if !frozen.contains(id) {
                trained_len = len;
            }
        }
        Self { len, trained_len, running_len, slots, derived, convs }
    }

    pub fn is_frozen(&self, node: NodeId) -> bool {
        self.slots[node].is_frozen
    }

    /// The floats of a node's weight, padding included.
    pub fn weight_range(&self, node: NodeId) -> Range<usize> {
        let [weight, bias] = self.slots[node].stored;
        weight..bias
    }

    fn conv_of(&self, tensor: &TensorSpec) -> Option<ConvShape> {
        self.convs[tensor.node].filter(|_| tensor.role == Role::Weight)
    }

    /// Where a tensor lies in the buffer that its role belongs to.
    fn range(&self, tensor: &TensorSpec) -> Range<usize> {
        let slots = self.slots[tensor.node];
        let [weight, bias] = slots.stored;
        let len = self.conv_of(tensor).map_or(tensor.shape[0], |conv| conv.weights_len());
        let start = match tensor.role {
            Role::Weight => weight,
            Role::Bias => bias,
            Role::RunningMean => slots.running,
            Role::RunningVar => slots.running + len,
        };
        start..start + len
    }

    /// Each of a buffer's tensors with its own part of it. The largest come first, so that threads end together.
    pub fn split<'a>(
        &self,
        tensors: &'a [TensorSpec],
        mut buffer: &'a mut [f32],
    ) -> Vec<(&'a TensorSpec, &'a mut [f32])> {
        let mut parts = Vec::new();
        for tensor in tensors.iter().sorted_by_key(|tensor| self.range(tensor).start).rev() {
            let range = self.range(tensor);
            let (before, own) = buffer.split_at_mut(range.start);
            parts.push((tensor, &mut own[..range.len()]));
            buffer = before;
        }
        parts.sort_by_key(|(_, part)| Reverse(part.len()));
        parts
    }

    /// Puts a tensor's values, which are in PyTorch's layout, into its part of a buffer.
    pub fn place(&self, tensor: &TensorSpec, values: &[f32], part: &mut [f32]) {
        match self.conv_of(tensor) {
            Some(conv) => conv.place(values, part),
            None => part.copy_from_slice(values),
        }
    }

    /// Calls `visit` with each element's index in PyTorch's layout and in the buffer that its role belongs to.
    pub fn each_element(&self, tensor: &TensorSpec, mut visit: impl FnMut(usize, usize)) {
        let range = self.range(tensor);
        match self.conv_of(tensor) {
            Some(conv) => conv.each_weight(|theirs, ours| visit(theirs, range.start + ours)),
            None => range.enumerate().for_each(|(theirs, ours)| visit(theirs, ours)),
        }
    }
}
