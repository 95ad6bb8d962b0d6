//! Which images make up each step's batch.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use crate::digest::seed_from;

/// Shuffled batches without replacement. A batch depends only on the seed and the step, so a run can resume.
#[derive(Debug, Clone)]
pub struct Sampler {
    len: usize,
    seed: u64,
    epoch: Option<u128>,
    order: Vec<u32>,
}

impl Sampler {
    pub fn new(len: usize, seed: u64) -> Self {
        Self { len, seed, epoch: None, order: Vec::new() }
    }

    /// The images of `step`, counted from 0. A batch runs on into the next epoch, so every one has the full size.
    pub fn batch(&mut self, step: u64, size: usize) -> Vec<u32> {
        let first = u128::from(step) * size as u128;
        let mut batch = Vec::with_capacity(size);
        while batch.len() < size && self.len > 0 {
            let position = first + batch.len() as u128;
            let epoch = position / self.len as u128;
            let offset = (position % self.len as u128) as usize;
            if self.epoch.replace(epoch) != Some(epoch) {
                self.order = shuffled(self.len, seed_from(self.seed, &format!("epoch {epoch}")));
            }
            batch.extend(self.order[offset..].iter().take(size - batch.len()));
        }
        batch
    }
}

pub(super) fn shuffled(len: usize, seed: u64) -> Vec<u32> {
    let mut order: Vec<u32> = (0..len as u32).collect();
    order.shuffle(&mut Pcg64Mcg::seed_from_u64(seed));
    order
}
