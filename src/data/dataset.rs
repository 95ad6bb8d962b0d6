//! A loaded data set: its two parts, and the statistics of its pixels.

use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Fit;
use super::sampler::shuffled;

#[derive(Debug, Clone, PartialEq)]
pub struct Dataset {
    pub name: String,
    pub shape: [usize; 3],
    pub classes: Vec<String>,
    pub train: Split,
    pub validation: Split,
    /// What the files call the validation part; `None` when a tenth was held out.
    pub validation_part: Option<String>,
    /// How the images were brought to `shape`.
    pub fit: Fit,
    /// `None` for floats, which are used as they are.
    pub standardise: Option<Standardise>,
    /// What the user should know, such as the images that could not be read.
    pub notes: Vec<String>,
}

/// The images that a model is scored on.
#[derive(Debug, Clone, PartialEq)]
pub struct TestSet {
    pub name: String,
    /// What the files call these images; `None` when they are all that there is.
    pub part: Option<String>,
    pub shape: [usize; 3],
    pub classes: Vec<String>,
    pub images: Split,
    pub fit: Fit,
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
pub(super) struct Loaded {
    pub shape: [usize; 3],
    pub classes: Vec<String>,
    /// The images to train on, or to score.
    pub main: Split,
    pub validation: Option<Split>,
    /// The name of the part that validates, or that is scored.
    pub part: Option<String>,
    pub fit: Fit,
    pub notes: Vec<String>,
}

impl Loaded {
    pub fn into_dataset(self, name: String) -> Result<Dataset> {
        let Self { shape, classes, main: mut train, validation, part: mut validation_part, fit, mut notes } = self;
        ensure!(!train.is_empty(), "there are no training images");
        notes.extend(super::labels::unused(&classes, &train.labels));
        let validation = match validation {
            Some(validation) if !validation.is_empty() => validation,
            _ => {
                validation_part = None;
                train.take(&tenth_of_each_class(&train.labels)?, shape.iter().product())
            }
        };
        let standardise = match &train.pixels {
            Pixels::Bytes(bytes) => Some(Standardise::measure(bytes, shape)),
            Pixels::Floats(_) => None,
        };
        Ok(Dataset { name, shape, classes, train, validation, validation_part, fit, standardise, notes })
    }

    pub fn into_test_set(self, name: String) -> Result<TestSet> {
        let Self { shape, classes, main: images, part, fit, notes, .. } = self;
        ensure!(!images.is_empty(), "there are no images");
        Ok(TestSet { name, part, shape, classes, images, fit, notes })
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

    fn take(&mut self, marked: &[bool], image_len: usize) -> Self {
        let pixels = match &mut self.pixels {
            Pixels::Bytes(bytes) => Pixels::Bytes(extract(Arc::make_mut(bytes), image_len, marked).into()),
            Pixels::Floats(floats) => Pixels::Floats(extract(Arc::make_mut(floats), image_len, marked).into()),
        };
        Self { pixels, labels: extract(&mut self.labels, 1, marked) }
    }
}

/// Marks the images to hold out: always the same ones, whatever the run's seed.
pub(super) fn tenth_of_each_class(labels: &[u32]) -> Result<Vec<bool>> {
    let mut order = shuffled(labels.len(), 0);
    order.sort_by_key(|&image| labels[image as usize]);
    // The first image of each class always stays for training.
    let classes = order.chunk_by(|&a, &b| labels[a as usize] == labels[b as usize]);
    let spare = classes.flat_map(|class| &class[1..]).collect_vec();
    ensure!(!spare.is_empty(), "each class has one image, which leaves none to validate on; add more images");
    let count = (labels.len() / 10).clamp(1, spare.len());
    let mut held = vec![false; labels.len()];
    for share in 0..count {
        let middle_of_share = (2 * share + 1) * spare.len() / (2 * count);
        held[*spare[middle_of_share] as usize] = true;
    }
    Ok(held)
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
