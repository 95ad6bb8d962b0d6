//! A graph compiled into fused steps over preallocated buffers. Every device runs the same plan.
//!
//! A feature map is stored as `[batch / lanes][pixel][channel][lanes]`: one *vector* holds the same element of
//! `lanes` samples, so no layer's geometry ever has to fit the vector width. Lanes past the end of the batch hold zeros.

mod arena;
mod backward;
mod forward;
mod parameters;
mod step;

use anyhow::Result;
pub use parameters::{ConvShape, PANEL, Parameters};
pub use step::{Affine, Conv, Dropout, Map, NormSlots, Pairs, Pointwise, Pool, PoolKind, Route, Slope, Step, Target};

use crate::graph::{Graph, NodeId};

/// How a device wants feature maps laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub lanes: usize,
    /// Leave a gap after each pixel's channels where their size would map every pixel to the same cache sets.
    pub staggered: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Purpose<'a> {
    /// Forward and backward, with the nodes whose statistics can be gathered.
    Training { probes: &'a [NodeId] },
    /// Forward with the running statistics, keeping these nodes' values.
    Inference { keep: &'a [NodeId] },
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
        let (backward, output_gradient) = if is_training { backward::derive(&mut recording) } else { (vec![], None) };
        let forward::Recording { steps: forward, input, outputs, saved_len, probes_len, buffers, .. } = recording;

        let mut uses = vec![vec![input]];
        uses.extend(forward.iter().map(Step::maps));
        uses.push(outputs.iter().copied().chain(output_gradient).collect());
        uses.extend(backward.iter().map(Step::maps));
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
