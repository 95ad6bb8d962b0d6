//! How a picture becomes a network's input, and what float arrays tell about how they were made.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Fit;

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
const IMAGENET_CROP: f32 = 0.875;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Preprocessing {
    /// For each channel, on the scale from 0 to 1.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    /// The share of the short side that a central crop keeps; `None` stretches the whole picture.
    pub crop: Option<f32>,
}

impl Preprocessing {
    pub fn imagenet(channels: usize) -> Self {
        let for_each = |rgb: [f32; 3]| match channels {
            3 => rgb.to_vec(),
            _ => vec![rgb.iter().sum::<f32>() / 3.0; channels],
        };
        Self { mean: for_each(IMAGENET_MEAN), std: for_each(IMAGENET_STD), crop: Some(IMAGENET_CROP) }
    }

    /// Stretches a picture, and takes black to `black` and white to `white` in every channel.
    pub fn spanning(black: f32, white: f32, channels: usize) -> Self {
        Self::spanning_each(&vec![[black, white]; channels])
    }

    fn spanning_each(ranges: &[[f32; 2]]) -> Self {
        let std = ranges.iter().map(|[black, white]| if white > black { 1.0 / (white - black) } else { 1.0 });
        let std = std.collect_vec();
        let mean = ranges.iter().zip(&std).map(|([black, _], std)| 0.0 - black * std).collect();
        Self { mean, std, crop: None }
    }

    pub fn fit(&self) -> Fit {
        self.crop.map_or(Fit::Stretch, Fit::CentreCrop)
    }

    pub fn with_fit(self, fit: Fit) -> Self {
        let crop = match fit {
            Fit::Stretch => None,
            Fit::CentreCrop(share) => Some(share),
        };
        Self { crop, ..self }
    }

    /// For each channel, the factor and then the offset for pixels that run from 0 to `white`.
    pub fn scale_and_shift(&self, white: f32) -> (Vec<f32>, Vec<f32>) {
        self.mean.iter().zip(&self.std).map(|(mean, std)| (1.0 / (white * std), -mean / std)).unzip()
    }

    /// Whether pixels that run from 0 to `white` come through unchanged.
    pub fn keeps(&self, white: f32) -> bool {
        self.spans(0.0, white)
    }

    fn spans(&self, black: f32, white: f32) -> bool {
        let is_near = |a: f32, b: f32| (a - b).abs() < 1e-3 * (white - black);
        self.mean
            .iter()
            .zip(&self.std)
            .all(|(mean, std)| is_near(-mean / std, black) && is_near((1.0 - mean) / std, white))
    }

    /// The scaling alone, in words.
    pub fn scaling(&self) -> String {
        for [black, white] in [[0.0, 1.0], [0.0, 255.0], [-1.0, 1.0]] {
            if self.spans(black, white) {
                return format!("pixels from {black} to {white}");
            }
        }
        if self.mean == IMAGENET_MEAN && self.std == IMAGENET_STD {
            return "ImageNet's mean and std".to_owned();
        }
        let listed = |values: &[f32]| {
            const SHOWN: usize = 4;
            let figures = values.iter().map(|&value| crate::text::figure(value.into())).collect_vec();
            let count = if figures.iter().all_equal() { 1 } else { figures.len() };
            figures[..count.min(SHOWN)].join(",") + if count > SHOWN { ",…" } else { "" }
        };
        format!("mean {} and std {}", listed(&self.mean), listed(&self.std))
    }
}

impl fmt::Display for Preprocessing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.crop {
            None => write!(f, "stretched, {}", self.scaling()),
            Some(1.0) => write!(f, "cropped to the centre, {}", self.scaling()),
            Some(share) => write!(f, "cropped to the central {share}, {}", self.scaling()),
        }
    }
}

/// The least and the greatest value in each channel of float images.
#[derive(Debug, Clone, PartialEq)]
pub struct FloatRange(Vec<[f32; 2]>);

impl FloatRange {
    pub fn measure(floats: &[f32], [channels, height, width]: [usize; 3]) -> Self {
        let mut ranges = vec![[f32::INFINITY, f32::NEG_INFINITY]; channels];
        for (index, plane) in floats.chunks(height * width).enumerate() {
            let [least, most] = &mut ranges[index % channels];
            *least = plane.iter().copied().fold(*least, f32::min);
            *most = plane.iter().copied().fold(*most, f32::max);
        }
        Self(ranges)
    }

    pub fn bounds(&self) -> [f32; 2] {
        let least = self.0.iter().map(|range| range[0]).fold(f32::INFINITY, f32::min);
        let most = self.0.iter().map(|range| range[1]).fold(f32::NEG_INFINITY, f32::max);
        [least, most]
    }

    /// 1 or 255, if the values look like plain pixels that run from 0 to that.
    pub fn white(&self) -> Option<f32> {
        // Resizing overshoots a little, and no picture's brightest pixel is nearly black.
        let [least, most] = self.bounds();
        let fits = |white: f32| least > -0.02 * white && most < 1.02 * white && most > 0.1 * white;
        [1.0, 255.0].into_iter().find(|&white| fits(white))
    }

    /// The preprocessing that gives such floats, and whether that is only a guess: that each channel's extremes were
    /// black and white.
    pub fn preprocessing(&self) -> (Preprocessing, bool) {
        let channels = self.0.len();
        let [least, most] = self.bounds();
        match self.white() {
            Some(white) => (Preprocessing::spanning(0.0, white, channels), false),
            None if (-1.02..-0.6).contains(&least) && (0.6..1.02).contains(&most) => {
                (Preprocessing::spanning(-1.0, 1.0, channels), false)
            }
            None => (Preprocessing::spanning_each(&self.0), true),
        }
    }
}
