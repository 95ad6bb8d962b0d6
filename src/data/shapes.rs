//! The built-in data: one figure on noisy ground, drawn at any size.

use std::ops::Range;

use anyhow::Result;
use rand::{Rng, RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::dataset::Loaded;
use super::fit::{Fit, Value};
use super::parts::Purpose;
use super::work::{self, ensure_room_for_images};
use super::{Request, Split};
use crate::digest::seed_from;
use crate::parallel::in_parallel;
use crate::progress::Progress;

pub const CLASSES: [&str; 8] = ["disc", "cross", "triangle", "ring", "bar", "frame", "dots", "corner"];

/// Large images come in smaller numbers, to stay near this many bytes.
const BUDGET: usize = 48_000_000;
const TRAINING: (usize, usize) = (256, 16_384);
const VALIDATION: (usize, usize) = (64, 1024);

// These set the difficulty. Lengths are in half-sides of the image, and levels run from 0 to 255.
const RADIUS: Range<f32> = 0.5..0.84;
const TURN: Range<f32> = -0.6..0.6;
const GROUND: Range<f32> = 35.0..115.0;
const SLOPE: Range<f32> = -20.0..20.0;
const CONTRAST: Range<f32> = 60.0..135.0;
const NOISE: Range<f32> = 15.0..50.0;

pub fn draw(request: &Request, purpose: Purpose, progress: &Progress) -> Result<Loaded> {
    let shape = [request.channels.wanted().unwrap_or(3), request.size[0], request.size[1]];
    let classes = &CLASSES[..request.classes.clamp(1, CLASSES.len())];
    let affordable = shape.iter().fold(BUDGET, |count, side| count / side);
    let validation = (affordable / 8).clamp(VALIDATION.0, VALIDATION.1);
    let training = affordable.saturating_sub(validation).clamp(TRAINING.0, TRAINING.1);
    ensure_room_for_images(training + validation, shape, 1)?;
    progress.start((training + validation) as u64);

    let image_len = shape.iter().product();
    let per_job = work::images_per_job(image_len);
    let split = |part: &str, count: usize| -> Result<Split> {
        let mut pixels = vec![0; count * image_len];
        in_parallel(pixels.chunks_mut(per_job * image_len).enumerate(), |(job, images)| {
            let mut cover = vec![0.0; shape[1] * shape[2]];
            for (index, image) in (job * per_job..).zip(images.chunks_mut(image_len)) {
                // A generator for each image, so that it does not matter which thread draws it.
                let mut random = Pcg64Mcg::seed_from_u64(seed_from(index as u64, part));
                place_figure(index % classes.len(), request.size, &mut random, &mut cover);
                paint(&cover, request.size, &mut random, image);
            }
            progress.advance((images.len() / image_len) as u64)
        })?;
        Ok(Split::of_bytes(pixels, (0..count).map(|index| (index % classes.len()) as u32).collect()))
    };
    let (main, validation) = match purpose {
        Purpose::Training => (split("training", training)?, Some(split("validation", validation)?)),
        Purpose::Scoring => (split("validation", validation)?, None),
    };
    let classes = classes.iter().map(|&name| name.to_owned()).collect();
    let part = Some("validation".to_owned());
    Ok(Loaded { shape, classes, main, validation, part, fit: Fit::Stretch, notes: Vec::new() })
}

/// Sets `cover` to how much of each pixel the figure covers.
fn place_figure(class: usize, size: [usize; 2], random: &mut Pcg64Mcg, cover: &mut [f32]) {
    let length = |x: f32, y: f32| (x * x + y * y).sqrt();
    let slab = |x: f32, y: f32, half_width: f32, half_height: f32| (x.abs() - half_width).max(y.abs() - half_height);
    let pose = Pose::random(size, random);
    // Each figure is its distance from the outline, negative inside, at a radius of about 1.
    match CLASSES[class] {
        "disc" => pose.trace(cover, |x, y| length(x, y) - 0.85),
        "cross" => pose.trace(cover, |x, y| slab(x, y, 1.0, 0.22).min(slab(x, y, 0.22, 1.0))),
        "triangle" => pose.trace(cover, |x, y| (0.866 * x.abs() - 0.5 * y).max(y) - 0.55),
        "ring" => pose.trace(cover, |x, y| (length(x, y) - 0.78).abs() - 0.2),
        "bar" => pose.trace(cover, |x, y| slab(x, y, 1.0, 0.28)),
        "frame" => pose.trace(cover, |x, y| slab(x, y, 0.72, 0.72).abs() - 0.18),
        "dots" => pose.trace(cover, |x, y| length(x.abs() - 0.62, y) - 0.38),
        _ => pose.trace(cover, |x, y| slab(x + 0.6, y, 0.22, 0.82).min(slab(x, y - 0.6, 0.82, 0.22))),
    }
}

struct Pose {
    size: [usize; 2],
    centre: [f32; 2],
    radius: f32,
    turn: f32,
}

impl Pose {
    fn random(size: [usize; 2], random: &mut Pcg64Mcg) -> Self {
        let radius = random.random_range(RADIUS);
        let centre = [(); 2].map(|()| random.random_range(-1.0..1.0) * (1.0 - radius));
        Self { size, centre, radius, turn: random.random_range(TURN) }
    }

    fn trace(&self, cover: &mut [f32], distance: impl Fn(f32, f32) -> f32) {
        let [height, width] = self.size;
        let (sin, cos) = self.turn.sin_cos();
        let sin = sin / self.radius;
        let cos = cos / self.radius;
        // The edge fades over one pixel.
        let sharpness = self.radius * height.min(width) as f32 / 2.0;
        for (row, cover) in (0..).zip(cover.chunks_mut(width)) {
            let y = coordinate(row, height) - self.centre[0];
            for (column, cover) in (0..).zip(cover) {
                let x = coordinate(column, width) - self.centre[1];
                *cover = (0.5 - sharpness * distance(cos * x + sin * y, cos * y - sin * x)).clamp(0.0, 1.0);
            }
        }
    }
}

/// The middle of a pixel, on an axis from -1 to 1.
fn coordinate(pixel: i32, side: usize) -> f32 {
    (pixel as f32 + 0.5) * (2.0 / side as f32) - 1.0
}

/// Gives the figure and a shaded ground their colours, and adds noise. The figure is the lighter one.
fn paint(cover: &[f32], [height, width]: [usize; 2], random: &mut Pcg64Mcg, image: &mut [u8]) {
    let noise = random.random_range(NOISE);
    random.fill_bytes(image);
    for plane in image.chunks_mut(height * width) {
        let [ground, contrast, down, across] = [GROUND, CONTRAST, SLOPE, SLOPE].map(|range| random.random_range(range));
        for (row, (pixels, cover)) in (0..).zip(plane.chunks_mut(width).zip(cover.chunks(width))) {
            let ground = ground + down * coordinate(row, height);
            for (column, (pixel, cover)) in (0..).zip(pixels.iter_mut().zip(cover)) {
                let speckle = noise * (f32::from(*pixel) * (1.0 / 127.5) - 1.0);
                *pixel = u8::nearest(ground + across * coordinate(column, width) + contrast * cover + speckle);
            }
        }
    }
}
