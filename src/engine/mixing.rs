//! A search's architecture weights: a softmax over each row of a small table, learned by dfdx's Adam.

use anyhow::Result;
use dfdx::prelude::{
    AdamConfig, Axis, Backward, Cpu, HasShape, Storage, SumTo, Tensor, TensorFromVec, Trace, WeightDecay,
};

use super::trainer::{failed, zeros};

/// As in DARTS, but for the rate, which is ten times theirs because a search here is a hundred times shorter.
const ADAM: AdamConfig =
    AdamConfig { lr: 3e-3, betas: [0.5, 0.999], eps: 1e-8, weight_decay: Some(WeightDecay::L2(1e-3)) };

pub struct Mixing {
    device: Cpu,
    logits: Tensor<(usize, usize), f32, Cpu>,
    moments: [<Cpu as Storage<f32>>::Vec; 2],
}

impl Mixing {
    /// `state` is the logits and then Adam's two moments, each a table with `columns` columns.
    pub fn new(state: &[f32], columns: usize) -> Result<Self> {
        let device = Cpu::default();
        let len = state.len() / 3;
        let logits = device.try_tensor_from_vec(state[..len].to_vec(), (len / columns, columns)).map_err(failed)?;
        let mut moments = [zeros(&device, len)?, zeros(&device, len)?];
        for (moment, values) in moments.iter_mut().zip(state[len..].chunks_exact(len)) {
            moment.copy_from_slice(values);
        }
        Ok(Self { device, logits, moments })
    }

    pub fn state(&self) -> Vec<f32> {
        [&self.logits.as_vec()[..], &self.moments[0], &self.moments[1]].concat()
    }

    pub fn weights(&self) -> Vec<f32> {
        self.logits.clone().softmax::<Axis<1>>().as_vec()
    }

    /// Takes update `number` from the loss's gradient in each weight.
    pub fn update(&mut self, gradient: Vec<f32>, number: u64) -> Result<()> {
        let gradient = self.device.try_tensor_from_vec(gradient, *self.logits.shape()).map_err(failed)?;
        let mut gradients = (self.logits.leaky_trace().softmax::<Axis<1>>() * gradient)
            .sum::<(), _>()
            .try_backward()
            .map_err(failed)?;
        let gradient = gradients.get_or_alloc_mut(&self.logits).map_err(failed)?;
        let [first, second] = &mut self.moments;
        ADAM.try_update(number.min(i32::MAX as u64) as i32, &mut self.logits, first, second, gradient).map_err(failed)
    }
}
