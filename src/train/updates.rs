//! How far one step moves the weights, which tells a rate that is too low from one that is too high.

use anyhow::Result;
use itertools::Itertools;

use crate::engine::Engine;

/// Enough of a layer's weights to tell their size, without a second copy of the network in memory.
const SAMPLED: usize = 512;

/// It means reading every weight twice, so it is done at steps 0, 5, 10, 20, 40 and so on.
pub fn is_time_to_measure(step: u64) -> bool {
    step == 0 || (step.is_multiple_of(5) && (step / 5).is_power_of_two())
}

/// The same few weights of each convolution and linear layer that learns.
pub struct WeightSample(Vec<Vec<f32>>);

impl WeightSample {
    pub fn take(engine: &mut dyn Engine) -> Result<Self> {
        let mut layers = Vec::new();
        engine.each_trained(&mut |_, tensor| {
            if tensor.shape.len() > 1 {
                // An odd stride does not fall in step with the rows.
                let stride = (tensor.values.len() / SAMPLED) | 1;
                layers.push(tensor.values.iter().copied().step_by(stride).collect());
            }
            Ok(())
        })?;
        Ok(Self(layers))
    }

    /// The median over the layers of the length of the change, as a share of the length of the weights.
    pub fn change_to(&self, after: &Self) -> Option<f32> {
        let mut shares = Vec::new();
        for (before, after) in self.0.iter().zip(&after.0) {
            let size: f64 = before.iter().map(|&weight| f64::from(weight).powi(2)).sum();
            let change: f64 = before.iter().zip(after).map(|(&old, &new)| f64::from(new - old).powi(2)).sum();
            // A layer that starts at zero has no size to compare with.
            if size > 0.0 && change.is_finite() {
                shares.push((change / size).sqrt() as f32);
            }
        }
        let middle = shares.len() / 2;
        shares.into_iter().sorted_by(f32::total_cmp).nth(middle).filter(|share| share.is_finite())
    }
}
