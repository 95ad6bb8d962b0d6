//! The weights that a run starts from.

use anyhow::Result;
use itertools::{Itertools, izip};

use super::Job;
use super::inspect::spread_over;
use crate::engine::{self, Setup};
use crate::formats::onnx;
use crate::graph::{Graph, NodeId, Norm, Op, Weights};
use crate::model::Model;

/// How many images fixed scalings are measured on, and how many of their values may be held at once.
const MOST_IMAGES: usize = 256;
const MOST_BATCHES: usize = 16;
const MOST_VALUES: usize = 16 << 20;

/// The mean and the mean square of one channel.
#[derive(Clone, Copy, Default)]
struct Moments {
    sum: f64,
    squares: f64,
    count: f64,
}

/// The stored weights, and seeded ones where there are none.
pub fn first_weights(model: &Model, graph: &Graph, seed: u64) -> Result<Weights> {
    let mut stored = model.read_weights(graph)?.unwrap_or_default();
    onnx::widen_lone_score(graph, &mut stored);
    Ok(engine::initial_weights(graph, seed, stored))
}

impl Job {
    pub fn first_weights(&self) -> Result<Weights> {
        first_weights(&self.model, &self.network.graph, self.settings.seed)
    }

    /// An import's fixed scalings are batch norms with neutral statistics. In training they would take each batch's
    /// statistics instead, and wreck the signal. So they get the data's, with a scale and a shift that undo them.
    pub(super) fn calibrate_fixed_scalings(&self, weights: &mut Weights) -> Result<()> {
        let frozen = self.network.frozen(&self.settings)?;
        let mut scalings = self.fixed_scalings(weights);
        scalings.retain(|&(id, _)| !frozen.contains(id));
        if scalings.is_empty() {
            return Ok(());
        }
        let graph = &self.network.graph;
        let inputs = scalings.iter().map(|&(id, _)| graph.nodes[id].inputs[0]).collect_vec();
        for ((id, norm), channels) in scalings.into_iter().zip(self.measure(&inputs, weights)?) {
            let [scale, shift, mean, variance] =
                graph.tensors_of(id).try_into().map_err(|_| anyhow::anyhow!("a batch norm has four tensors"))?;
            for (channel, moments) in channels.into_iter().enumerate() {
                let measured_mean = moments.sum / moments.count;
                let measured_variance = (moments.squares / moments.count - measured_mean.powi(2)).max(0.0);
                let factor = f64::from(weights[&scale.name].values[channel]);
                weights[&scale.name].values[channel] = (factor * (measured_variance + norm.eps).sqrt()) as f32;
                weights[&shift.name].values[channel] += (factor * measured_mean) as f32;
                weights[&mean.name].values[channel] = measured_mean as f32;
                weights[&variance.name].values[channel] = measured_variance as f32;
            }
        }
        Ok(())
    }

    fn fixed_scalings(&self, weights: &Weights) -> Vec<(NodeId, Norm)> {
        let graph = &self.network.graph;
        let mut scalings = Vec::new();
        for (id, node) in graph.layers() {
            if let Op::BatchNorm(norm) = node.op
                && let [_, _, mean, variance] = &graph.tensors_of(id)[..]
                && izip!(&weights[&mean.name].values, &weights[&variance.name].values)
                    .all(|(&mean, &variance)| norm.is_fixed_scaling(mean, variance))
            {
                scalings.push((id, norm));
            }
        }
        scalings
    }

    /// Each channel of each of `nodes`, over some of the training images.
    fn measure(&self, nodes: &[NodeId], weights: &Weights) -> Result<Vec<Vec<Moments>>> {
        let graph = &self.network.graph;
        let shapes = nodes.iter().map(|&id| graph.nodes[id].shape.chw()).collect_vec();
        let values_per_image: usize = shapes.iter().map(|shape| shape.iter().product::<usize>()).sum();
        let batch = (MOST_VALUES / values_per_image).clamp(1, MOST_IMAGES / MOST_BATCHES);
        let mut engine = engine::open(&Setup::inference(graph.clone(), batch, nodes.to_vec()))?;
        engine.load(weights)?;
        let images = self.images(&self.data.train);
        let mut moments = shapes.iter().map(|[channels, ..]| vec![Moments::default(); *channels]).collect_vec();
        for picks in spread_over(&self.data.train, batch * MOST_BATCHES).chunks(batch) {
            for (values, [channels, height, width], moments) in
                izip!(engine.infer(&images, picks)?, &shapes, &mut moments)
            {
                for (index, plane) in values.chunks(height * width).enumerate() {
                    let channel = &mut moments[index % channels];
                    channel.sum += plane.iter().map(|&value| f64::from(value)).sum::<f64>();
                    channel.squares += plane.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
                    channel.count += plane.len() as f64;
                }
            }
        }
        Ok(moments)
    }
}
