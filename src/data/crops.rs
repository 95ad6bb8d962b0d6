//! The random resized crop: a part of an image, of any area and nearly any proportions, stretched to the image's size.

use std::ops::Range;

use anyhow::Result;
use itertools::iproduct;
use rand::{Rng, RngExt};

use super::fit::{Fit, Fitter, Layout, Value};

/// The crop is between 3:4 and 4:3, as in the Inception paper.
const WIDEST: f64 = 4.0 / 3.0;
const TRIES: usize = 10;

/// Rows and columns that hold at least the `least` share of the area. If no draw fits, they are the whole image.
fn draw(random: &mut impl Rng, [height, width]: [usize; 2], least: f64) -> [Range<usize>; 2] {
    for _ in 0..TRIES {
        let share = random.random_range(least..=1.0);
        let ratio = random.random_range(-WIDEST.ln()..=WIDEST.ln()).exp();
        let rows = (height as f64 * (share / ratio).sqrt()).round() as usize;
        let columns = (width as f64 * (share * ratio).sqrt()).round() as usize;
        if (1..=height).contains(&rows) && (1..=width).contains(&columns) {
            let top = random.random_range(0..=height - rows);
            let left = random.random_range(0..=width - columns);
            return [top..top + rows, left..left + columns];
        }
    }
    [0..height, 0..width]
}

/// A crop of each of the `chosen` images, as N×C×H×W.
pub fn resized_crops<T: Value>(
    pixels: &[T],
    shape @ [channels, height, width]: [usize; 3],
    chosen: &[u32],
    least: f64,
    random: &mut impl Rng,
) -> Result<Vec<T>> {
    let image_len = channels * height * width;
    let mut crops = vec![T::default(); chosen.len() * image_len];
    for (&index, crop) in chosen.iter().zip(crops.chunks_mut(image_len)) {
        let image = &pixels[index as usize * image_len..];
        let [rows, columns] = draw(random, [height, width], least);
        let mut part = Vec::new();
        for (channel, row) in iproduct!(0..channels, rows.clone()) {
            part.extend_from_slice(&image[(channel * height + row) * width..][columns.clone()]);
        }
        let layout = Layout { shape: [channels, rows.len(), columns.len()], channels_last: false };
        Fitter::new(layout, shape, Fit::Stretch)?.apply(&part, crop);
    }
    Ok(crops)
}
