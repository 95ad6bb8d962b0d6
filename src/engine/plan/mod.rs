//! A graph compiled into fused steps over preallocated buffers. Every device runs the same plan.
//!
//! A feature map is stored as `[batch / lanes][pixel][channel][lanes]`: one *vector* holds the same element of
//! `lanes` samples, so no layer's geometry ever has to fit the vector width. Lanes past the end of the batch hold zeros.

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
use crate::graph::{Graph, NodeId};

/// How a device wants feature maps laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub lanes: usize,
    /// Leave a gap after each pixel's channels where their size would map every pixel to the same cache sets.
    pub staggered: bool,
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

#[derive(Debug, Clone)]
pub struct Plan {
    pub batch: usize,
    pub lanes: usize,
    pub is_training: bool,
    pub forward: Vec<Step>,
    pub backward: Vec<Step>,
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
        let Backward { steps: backward, output_gradient, traced_gradient } = match purpose {
            Purpose::Training { .. } => backward::derive(&mut recording, parameters.trained_len, None),
            Purpose::Tracing { .. } => backward::derive(&mut recording, 0, traced),
            Purpose::Inference { .. } => Backward::default(),
        };
        let forward::Recording { steps: forward, input, outputs, saved_len, probes_len, buffers, .. } = recording;

        let mut uses = vec![vec![input]];
        uses.extend(forward.iter().map(Step::maps));
        uses.push(outputs.iter().copied().chain(output_gradient).collect());
        uses.extend(backward.iter().map(Step::maps));
        uses.push(traced_gradient.into_iter().collect());
        let (offsets, arena_len) = arena::place(&buffers, batch.div_ceil(layout.lanes), &uses);
        let lanes = layout.lanes;
        Ok(Self {
            batch,
            lanes,
            is_training,
            forward,
            backward,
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
        self.batch.div_ceil(self.lanes)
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
        (self.arena_len as u64).saturating_mul(4 * self.lanes as u64)
    }
}
