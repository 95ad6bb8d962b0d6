//! A graph compiled into fused steps over preallocated buffers. Every device runs the same plan.
//!
//! A feature map is stored as `[batch / lanes][pixel][channel][lanes]`: one *vector* holds the same element of
//! `lanes` samples, so no layer's geometry ever has to fit the vector width. Lanes past the end of the batch hold zeros.
//!
//! With one lane that is `[sample][pixel][channel]`, and a CPU takes a *grain* of channels at a time instead. Each
//! pixel's channels are then padded to whole grains, with values that nothing depends on.

mod arena;
mod backward;
mod forward;
mod parameters;
mod pool;
mod sets;
mod step;

use anyhow::Result;
pub use parameters::{ConvShape, Derived, PANEL, Parameters, Rule};
pub use pool::{Link, Pool, PoolKind};
pub use sets::{SetKind, SetStep, Sets};
pub use step::{Affine, Conv, Dropout, Map, NormSlots, Pairs, Pointwise, Route, Slope, Step, Target};

use self::backward::Backward;
use crate::graph::{Graph, INPUT, NodeId};

/// How a device wants feature maps laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub lanes: usize,
    pub grain: usize,
    /// Leave a gap after each pixel's channels where their size would map every pixel to the same cache sets.
    pub staggered: bool,
}

impl Layout {
    pub fn has_channels_in_lanes(self) -> bool {
        self.grain > 1
    }
}

/// A plan is fed the values of its `start`: the input, or a later node that no other before it is read past.
#[derive(Debug, Clone, Copy)]
pub enum Purpose<'a> {
    /// Forward and backward, with the nodes whose statistics can be gathered, and the loss's label smoothing.
    Training { start: NodeId, probes: &'a [NodeId], smoothing: f32 },
    /// Forward with the running statistics, keeping these nodes' values.
    Inference { start: NodeId, keep: &'a [NodeId] },
    /// Inference, and a backward pass from the first node that is kept to the second.
    Tracing { keep: &'a [NodeId] },
}

impl Purpose<'_> {
    pub fn start(self) -> NodeId {
        if let Self::Training { start, .. } | Self::Inference { start, .. } = self { start } else { INPUT }
    }
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub batch: usize,
    pub layout: Layout,
    /// Those of the last block that hold no sample.
    pub spare_lanes: usize,
    /// The parameters before this get gradients.
    pub trained_len: usize,
    pub is_training: bool,
    pub forward: Vec<Step>,
    pub backward: Vec<Step>,
    /// For each forward and each backward step, the layer that it mainly works for.
    pub owners: [Vec<NodeId>; 2],
    pub input: Map,
    /// The class scores when training, and otherwise the nodes that were kept.
    pub outputs: Vec<Map>,
    /// Where the loss's gradient goes before `backward` runs.
    pub output_gradient: Option<Map>,
    /// Where tracing leaves its gradient, unless that is zero.
    pub traced_gradient: Option<Map>,
    /// The share of each label's weight that the loss spreads over all classes.
    pub smoothing: f32,
    /// The floats in which batch norms leave their batch statistics for the backward pass.
    pub saved_len: usize,
    /// The floats that probes write: for each, every channel's mean and then every channel's variance.
    pub probes_len: usize,
    /// The vectors in the arena that holds every buffer.
    pub arena_len: usize,
    offsets: Vec<usize>,
}

impl Plan {
    pub fn compile(
        graph: &Graph,
        parameters: &Parameters,
        layout: Layout,
        batch: usize,
        purpose: Purpose<'_>,
    ) -> Result<Self> {
        graph.check_runnable().map_err(anyhow::Error::msg)?;
        let mut recording = forward::record(graph, parameters, layout, purpose);
        let is_training = matches!(purpose, Purpose::Training { .. });
        let smoothing = if let Purpose::Training { smoothing, .. } = purpose { smoothing } else { 0.0 };
        let traced = recording.outputs.get(1).copied();
        let trained_len = if is_training { parameters.trained_len } else { 0 };
        let Backward { steps: backward, owners: backward_owners, output_gradient, traced_gradient } = match purpose {
            Purpose::Training { .. } => backward::derive(&mut recording, trained_len, None),
            Purpose::Tracing { .. } => backward::derive(&mut recording, trained_len, traced),
            Purpose::Inference { .. } => Backward::default(),
        };
        let forward::Recording { steps: forward, owners, input, outputs, saved_len, probes_len, buffers, .. } =
            recording;

        let mut uses = vec![vec![input]];
        uses.extend(forward.iter().map(Step::maps));
        uses.push(outputs.iter().copied().chain(output_gradient).collect());
        uses.extend(backward.iter().map(Step::maps));
        uses.push(traced_gradient.into_iter().collect());
        let (offsets, arena_len) = arena::place(&buffers, batch.div_ceil(layout.lanes), &uses);
        Ok(Self {
            batch,
            layout,
            spare_lanes: batch.next_multiple_of(layout.lanes) - batch,
            trained_len,
            is_training,
            forward,
            backward,
            owners: [owners, backward_owners],
            input,
            outputs,
            output_gradient,
            traced_gradient,
            smoothing,
            saved_len,
            probes_len,
            arena_len,
            offsets,
        })
    }

    /// The groups of `lanes` samples that a batch takes.
    pub fn blocks(&self) -> usize {
        self.batch.div_ceil(self.layout.lanes)
    }

    /// A map's pixels over all blocks.
    pub fn rows(&self, map: Map) -> usize {
        self.blocks() * map.pixels()
    }

    /// Where a map starts in the arena, in vectors.
    pub fn offset(&self, map: Map) -> usize {
        self.offsets[map.buffer]
    }

    pub fn arena_bytes(&self) -> u64 {
        (self.arena_len as u64).saturating_mul(4 * self.layout.lanes as u64)
    }
}
