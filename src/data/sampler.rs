//! Which images make up each step's batch.

use itertools::Itertools;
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

/// Batches in which the classes take turns. Each goes through its own images without replacement.
#[derive(Debug, Clone)]
pub struct BalancedSampler {
    turns: Sampler,
    /// The images of each class that has any, and their order.
    classes: Vec<(Vec<u32>, Sampler)>,
}

impl BalancedSampler {
    pub fn new(labels: &[u32], seed: u64) -> Self {
        let by_class = labels.iter().zip(0..).into_group_map();
        let mut classes = Vec::new();
        for (class, images) in by_class.into_iter().sorted() {
            let order = Sampler::new(images.len(), seed_from(seed, &format!("class {class}")));
            classes.push((images, order));
        }
        Self { turns: Sampler::new(classes.len(), seed), classes }
    }

    /// As for [`Sampler::batch`].
    pub fn batch(&mut self, step: u64, size: usize) -> Vec<u32> {
        let mut batch = Vec::with_capacity(size);
        for (position, class) in (step * size as u64..).zip(self.turns.batch(step, size)) {
            let round = position / self.classes.len() as u64;
            let (images, order) = &mut self.classes[class as usize];
            batch.push(images[order.batch(round, 1)[0] as usize]);
        }
        batch
    }
}

pub(super) fn shuffled(len: usize, seed: u64) -> Vec<u32> {
    let mut order: Vec<u32> = (0..len as u32).collect();
    order.shuffle(&mut Pcg64Mcg::seed_from_u64(seed));
    order
}
