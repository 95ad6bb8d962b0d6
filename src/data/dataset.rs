//! A loaded data set: its two parts, and the statistics of its pixels.

use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::sampler::shuffled;

#[derive(Debug, Clone, PartialEq)]
pub struct Dataset {
    pub name: String,
    pub shape: [usize; 3],
    pub classes: Vec<String>,
    pub train: Split,
    pub validation: Split,
    /// `None` for floats, which are used as they are.
    pub standardise: Option<Standardise>,
    /// What the user should know, such as the images that could not be read.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Split {
    pub pixels: Pixels,
    pub labels: Vec<u32>,
}

/// N×C×H×W, at the training size.
#[derive(Debug, Clone, PartialEq)]
pub enum Pixels {
    Bytes(Arc<Vec<u8>>),
    Floats(Arc<Vec<f32>>),
}

/// The mean and deviation of each channel of the training images, on the scale of 0 to 1. No deviation is 0.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standardise {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

/// What a format's reader finds.
pub(super) struct Parts {
    pub shape: [usize; 3],
    pub classes: Vec<String>,
    pub train: Split,
    pub test: Option<Split>,
    pub notes: Vec<String>,
}

impl Parts {
    pub fn into_dataset(self, name: String) -> Result<Dataset> {
        let Self { shape, classes, mut train, test, mut notes } = self;
        ensure!(!train.is_empty(), "there are no training images");
        notes.extend(super::labels::unused(&classes, &train.labels));
        let validation = match test.filter(|test| !test.is_empty()) {
            Some(test) => test,
            None => train.hold_out(shape.iter().product())?,
        };
        let standardise = match &train.pixels {
            Pixels::Bytes(bytes) => Some(Standardise::measure(bytes, shape)),
            Pixels::Floats(_) => None,
        };
        Ok(Dataset { name, shape, classes, train, validation, standardise, notes })
    }
}

impl Split {
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    pub(super) fn of_bytes(pixels: Vec<u8>, labels: Vec<u32>) -> Self {
        Self { pixels: Pixels::Bytes(pixels.into()), labels }
    }

    /// Takes out a tenth of each class: always the same images, whatever the run's seed.
    fn hold_out(&mut self, image_len: usize) -> Result<Self> {
        let mut order = shuffled(self.len(), 0);
        order.sort_by_key(|&image| self.labels[image as usize]);
        // The first image of each class always stays for training.
        let classes = order.chunk_by(|&a, &b| self.labels[a as usize] == self.labels[b as usize]);
        let spare = classes.flat_map(|class| &class[1..]).collect_vec();
        ensure!(!spare.is_empty(), "each class has one image, which leaves none to validate on; add more images");
        let count = (self.len() / 10).clamp(1, spare.len());
        let mut held = vec![false; self.len()];
        for pick in 0..count {
            held[*spare[(2 * pick + 1) * spare.len() / (2 * count)] as usize] = true;
        }
        let pixels = match &mut self.pixels {
            Pixels::Bytes(bytes) => Pixels::Bytes(extract(Arc::make_mut(bytes), image_len, &held).into()),
            Pixels::Floats(floats) => Pixels::Floats(extract(Arc::make_mut(floats), image_len, &held).into()),
        };
        Ok(Self { pixels, labels: extract(&mut self.labels, 1, &held) })
    }
}

/// Moves the marked rows out of `rows`, closing the gaps in place.
pub(super) fn extract<T: Copy>(rows: &mut Vec<T>, row_len: usize, marked: &[bool]) -> Vec<T> {
    let mut taken = Vec::with_capacity(marked.iter().filter(|&&mark| mark).count() * row_len);
    let mut kept = 0;
    for (row, &mark) in marked.iter().enumerate() {
        let values = row * row_len..(row + 1) * row_len;
        if mark {
            taken.extend_from_slice(&rows[values]);
        } else {
            rows.copy_within(values, kept);
            kept += row_len;
        }
    }
    rows.truncate(kept);
    rows.shrink_to_fit();
    taken
}

impl Standardise {
    fn measure(bytes: &[u8], [channels, height, width]: [usize; 3]) -> Self {
        let mut sums = vec![(0u64, 0u64); channels];
        for (plane, channel) in bytes.chunks(height * width).zip((0..channels).cycle()) {
            // Runs this short fit 32-bit sums, which vectorise well.
            for run in plane.chunks(1 << 16) {
                let (sum, squares) = run.iter().map(|&v| u32::from(v)).fold((0, 0), |(s, q), v| (s + v, q + v * v));
                sums[channel].0 += u64::from(sum);
                sums[channel].1 += u64::from(squares);
            }
        }
        let count = (bytes.len() / channels) as f64;
        let moments = sums.iter().map(|&(sum, squares)| {
            let mean = sum as f64 / count;
            let variance = squares as f64 / count - mean * mean;
            ((mean / 255.0) as f32, if variance > 0.0 { (variance.sqrt() / 255.0) as f32 } else { 1.0 })
        });
        let (mean, std) = moments.unzip();
        Self { mean, std }
    }
}
