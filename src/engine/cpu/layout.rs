//! Chooses what goes in the lanes, samples or channels, and how many samples a pass takes.

use crate::engine::plan::{ConvShape, Layout, Purpose};
use crate::graph::Graph;

/// What the lanes of a vector hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InLanes {
    Samples,
    Channels,
}

/// A prediction takes as many samples at once as keep its largest map within this, for each thread.
const CACHED_BYTES: usize = 3 << 20;

/// Rough costs, in multiply-adds: of passing over a value of a map, of copying a weight for a pass, and of starting on a pixel.
const VALUE_COST: usize = 40;
const WEIGHT_COST: usize = 16;
const PIXEL_COST: usize = 512;
/// Of adding up the lanes of a weight's gradient when they hold samples, in a layer whose weights leave the cache.
const GRADIENT_COST: usize = 96;
const MANY_WEIGHTS: usize = 1 << 20;

/// The layout, and the samples of one pass. Only a prediction takes fewer than `batch`.
pub fn choose(
    graph: &Graph,
    batch: usize,
    purpose: Purpose<'_>,
    lanes: usize,
    threads: usize,
    forced: Option<InLanes>,
) -> (Layout, usize) {
    let is_prediction = matches!(purpose, Purpose::Inference { .. });
    let mut by_samples = 0_usize;
    let mut by_channels = 0_usize;
    let mut largest = 1;
    for (id, node) in graph.layers().skip(purpose.start()) {
        let Some(shape) = ConvShape::of(graph, id) else { continue };
        let [channels, height, width] = node.shape.chw();
        let pixels = height.saturating_mul(width);
        let terms = shape.window.taps().saturating_mul(shape.inputs);
        let per_sample =
            |channels: usize| pixels.saturating_mul(channels).saturating_mul(terms.saturating_add(VALUE_COST));
        by_samples = by_samples.saturating_add(per_sample(channels).saturating_mul(batch.next_multiple_of(lanes)));
        if !is_prediction && shape.weights_len() >= MANY_WEIGHTS {
            by_samples = by_samples.saturating_add(shape.weights_len().saturating_mul(GRADIENT_COST));
        }
        let filled = shape.groups.saturating_mul(shape.outputs.next_multiple_of(lanes));
        let own = per_sample(filled).saturating_add(pixels.saturating_mul(PIXEL_COST)).saturating_mul(batch);
        by_channels = by_channels.saturating_add(own).saturating_add(shape.weights_len().saturating_mul(WEIGHT_COST));
        largest = largest.max(pixels.saturating_mul(channels).saturating_mul(4));
    }
    // A block of samples whose maps leave the cache costs about a quarter more.
    if is_prediction && largest.saturating_mul(lanes) > CACHED_BYTES {
        by_samples = by_samples.saturating_add(by_samples / 4);
    }
    let cheaper = if by_channels < by_samples { InLanes::Channels } else { InLanes::Samples };
    let layout = match forced.unwrap_or(cheaper) {
        InLanes::Channels if lanes > 1 => Layout { lanes: 1, grain: lanes, staggered: true },
        InLanes::Channels | InLanes::Samples => Layout { lanes, grain: 1, staggered: true },
    };
    if !is_prediction {
        return (layout, batch);
    }
    let most = (CACHED_BYTES / largest).max(1).next_multiple_of(layout.lanes).saturating_mul(threads);
    // Passes of one size leave the last least empty.
    (layout, batch.div_ceil(batch.div_ceil(most)).next_multiple_of(layout.lanes * threads).min(batch))
}
