//! Brings an image to a network's input: its size, its channels, and the order C×H×W.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::text;

/// ITU-R BT.601, as in Pillow and torchvision.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    /// The whole picture, whatever its proportions.
    Stretch,
    /// The middle, spanning this fraction of the short side: 0.875 for ImageNet.
    CentreCrop(f32),
}

impl FromStr for Fit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            _ if text.eq_ignore_ascii_case("stretch") => Ok(Self::Stretch),
            Ok(share @ 0.01..=1.0) => Ok(Self::CentreCrop(share)),
            _ => Err("give a share from 0.01 to 1, such as 0.875, or `stretch`"),
        }
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stretch => f.write_str("stretch"),
            Self::CentreCrop(share) => share.fmt(f),
        }
    }
}

// A share is never NaN.
impl Eq for Fit {}

impl Hash for Fit {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if let Self::CentreCrop(share) = self {
            share.to_bits().hash(state);
        }
    }
}

/// Whether images with `from` channels can be given `to`.
pub fn converts(from: usize, to: usize) -> bool {
    from == to || matches!((from, to), (1, 3) | (3, 1))
}

/// How the values of one image are stored.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// Channels, height and width, whichever way they are stored.
    pub shape: [usize; 3],
    pub channels_last: bool,
}

pub trait Value: Copy + Default + Send + Sync + Into<f32> {
    fn nearest(value: f32) -> Self;
}

impl Value for u8 {
    fn nearest(value: f32) -> Self {
        // Adding 2²³ leaves the rounded value in the low bits. Unlike a cast, this vectorises.
        (value.clamp(0.0, 255.0) + 8_388_608.0).to_bits() as u8
    }
}

impl Value for f32 {
    fn nearest(value: f32) -> Self {
        value
    }
}

/// A conversion from one layout to one shape, prepared once for any number of images.
pub struct Fitter {
    from: Layout,
    to: [usize; 3],
    unchanged: bool,
    rows: Filter,
    columns: Filter,
}

impl Fitter {
    pub fn new(from: Layout, to: [usize; 3], fit: Fit) -> Result<Self> {
        let [have, height, width] = from.shape;
        let [want, to_height, to_width] = to;
        ensure!(
            converts(have, want),
            "the images have {} and the network takes {want}; only grey and RGB convert, so use --input {have}x{to_height}x{to_width}",
            text::counted(have, "channel")
        );
        let [full_height, full_width] = match fit {
            Fit::Stretch => [to_height, to_width],
            Fit::CentreCrop(fraction) => {
                ensure!(fraction > 0.0 && fraction <= 1.0, "a crop keeps a fraction above 0 and up to 1");
                let [tall, wide] = [to_height, to_width].map(|side| (side as f32 / fraction).round() as usize);
                [tall.max(wide.saturating_mul(height) / width), wide.max(tall.saturating_mul(width) / height)]
            }
        };
        let unchanged = from.shape == to && [full_height, full_width] == [height, width];
        Ok(Self {
            from,
            to,
            unchanged: unchanged && (!from.channels_last || have == 1),
            rows: Filter::new(height, full_height, to_height),
            columns: Filter::new(width, full_width, to_width),
        })
    }

    /// Converts each of `images` into its place in `out`.
    pub fn apply<T: Value>(&self, images: &[T], out: &mut [T]) {
        if self.unchanged {
            return out.copy_from_slice(images);
        }
        let [have, height, width] = self.from.shape;
        let [want, to_height, to_width] = self.to;
        let interleaved = if self.from.channels_last { have } else { 1 };
        let row_len = width * interleaved;
        let mut blended = vec![0.0; row_len];
        // Transposed, so that the second pass also adds up whole runs of values.
        let mut narrow = vec![0.0; width * have * to_height];
        let mut column = vec![0.0; have * to_height];
        for (image, out) in images.chunks(have * height * width).zip(out.chunks_mut(want * to_height * to_width)) {
            for (plane_index, plane) in image.chunks(height * row_len).enumerate() {
                for y in 0..to_height {
                    self.rows.blend(y, plane, &mut blended);
                    let targets =
                        narrow[plane_index * to_height + y..].iter_mut().step_by(have / interleaved * to_height);
                    for (target, &value) in targets.zip(&blended) {
                        *target = value;
                    }
                }
            }
            for x in 0..to_width {
                self.columns.blend(x, &narrow, &mut column);
                if want < have {
                    for y in 0..to_height {
                        column[y] = (0..3).map(|channel| LUMA[channel] * column[channel * to_height + y]).sum();
                    }
                }
                let kept = &column[..have.min(want) * to_height];
                for (row, &value) in out.chunks_exact_mut(to_width).zip(kept) {
                    row[x] = T::nearest(value);
                }
            }
            for channel in have..want {
                out.copy_within(..to_height * to_width, channel * to_height * to_width);
            }
        }
    }
}

/// Bilinear resampling along one axis, widened when it shrinks so that nothing aliases: Pillow's `BILINEAR`.
struct Filter {
    /// For each output position, its first input position and the weights from there on.
    taps: Vec<(usize, Vec<f32>)>,
}

impl Filter {
    /// Resizes `from` positions to `full`, and keeps the middle `kept` of them.
    fn new(from: usize, full: usize, kept: usize) -> Self {
        let scale = from as f64 / full as f64;
        let reach = scale.max(1.0);
        let skipped = ((full - kept) as f64 / 2.0).round_ties_even();
        let taps = (0..kept).map(|position| {
            let centre = (skipped + position as f64 + 0.5) * scale;
            let inputs = (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(from);
            let weight = |input: usize| (1.0 - (input as f64 + 0.5 - centre).abs() / reach).max(0.0);
            let total: f64 = inputs.clone().map(weight).sum();
            (inputs.start, inputs.map(|input| (weight(input) / total) as f32).collect())
        });
        Self { taps: taps.collect() }
    }

    /// Sets `out` to the weighted sum of the `lines`, each as long as `out`, that make up `position`.
    fn blend<T: Value>(&self, position: usize, lines: &[T], out: &mut [f32]) {
        let (first, weights) = &self.taps[position];
        let len = out.len();
        let line = |tap: usize| &lines[(first + tap) * len..];
        for (sum, &value) in out.iter_mut().zip(line(0)) {
            *sum = weights[0] * value.into();
        }
        for (tap, &weight) in weights.iter().enumerate().skip(1) {
            for (sum, &value) in out.iter_mut().zip(line(tap)) {
                *sum += weight * value.into();
            }
        }
    }
}
