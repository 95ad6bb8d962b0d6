//! Picture files, as a viewer would show them.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::fit::{Fit, Fitter, Layout};
use super::shown;
use super::work::ensure_room_for_images;
use crate::parallel::in_parallel;
use crate::text;

/// For a file and for its decoded pixels. Several threads may each hold this much.
const MAX_BYTES: u64 = 512_000_000;

/// Reads one picture as C×H×W bytes: upright, on white where it is transparent, in grey or RGB.
pub fn read_image(path: &Path, shape: [usize; 3], fit: Fit) -> Result<Vec<u8>> {
    let read = || -> Result<_> {
        ensure_room_for_images(1, shape, 1)?;
        let mut pixels = vec![0; shape.iter().product()];
        Picture::open(path)?.fit_into(shape, fit, &mut pixels)?;
        Ok(pixels)
    };
    read().with_context(|| shown(path))
}

/// [`read_image`] for each of `paths`, on all cores.
pub fn read_images(paths: &[PathBuf], shape: [usize; 3], fit: Fit) -> Result<Vec<Result<Vec<u8>>>> {
    in_parallel(paths.iter(), |path| Ok(read_image(path, shape, fit)))
}

/// What a [`Picture`] of this file would have as its fingerprint.
pub(super) fn fingerprint_of(path: &Path) -> Option<u64> {
    read_file(path).ok().map(|file| fingerprint(&file))
}

fn fingerprint(file: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(file);
    hasher.finish()
}

/// Grey or RGB bytes.
pub(super) struct Picture {
    layout: Layout,
    bytes: Vec<u8>,
    /// The same for copies of one file.
    pub fingerprint: u64,
}

impl Picture {
    pub fn open(path: &Path) -> Result<Self> {
        let file = read_file(path)?;
        let fingerprint = fingerprint(&file);
        let image = decode(file)?;
        let colour = image.color().has_color();
        let alpha = image.color().has_alpha();
        let shape = [if colour { 3 } else { 1 }, image.height() as usize, image.width() as usize];
        ensure!(!shape.contains(&0), "the image is empty");
        let bytes = match (colour, alpha) {
            (false, false) => image.into_luma8().into_raw(),
            (true, false) => image.into_rgb8().into_raw(),
            (false, true) => on_white(&image.into_luma_alpha8(), 1),
            (true, true) => on_white(&image.into_rgba8(), 3),
        };
        Ok(Self { layout: Layout { shape, channels_last: true }, bytes, fingerprint })
    }

    pub fn has_colour(&self) -> bool {
        self.layout.shape[0] == 3
    }

    pub fn fit_into(&self, shape: [usize; 3], fit: Fit, out: &mut [u8]) -> Result<()> {
        Fitter::new(self.layout, shape, fit).map(|fitter| fitter.apply(&self.bytes, out))
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path).map_err(|error| anyhow::anyhow!("{}", describe(&error)))?;
    ensure!(metadata.is_file(), "not a file that can be read");
    ensure!(metadata.len() <= MAX_BYTES, "the file is over the limit of {}", text::bytes(MAX_BYTES));
    Ok(fs::read(path)?)
}

fn describe(error: &std::io::Error) -> String {
    if error.kind() == std::io::ErrorKind::NotFound { "no such file".to_owned() } else { error.kind().to_string() }
}

fn decode(bytes: Vec<u8>) -> Result<DynamicImage> {
    // Downloaded pictures often have the wrong extension, so the content decides.
    let Some(format) = image::guess_format(&bytes).ok().filter(ImageFormat::reading_enabled) else {
        bail!("not a PNG, JPEG, GIF, BMP, TIFF, WebP or PPM image")
    };
    ensure!(format != ImageFormat::Jpeg || jpeg_is_whole(&bytes), "the file is truncated");
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    let limit = text::bytes(MAX_BYTES);
    ensure!(decoder.total_bytes() <= MAX_BYTES, "{width}×{height} pixels is over the limit of {limit}; scale it down");
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
    let floats = match &image {
        DynamicImage::ImageRgb32F(image) => image.as_raw().as_slice(),
        DynamicImage::ImageRgba32F(image) => image.as_raw(),
        _ => &[],
    };
    // They would be clipped to white.
    ensure!(floats.iter().all(|value| (-0.01..=1.01).contains(value)), "its floats do not run from 0 to 1");
    image.apply_orientation(orientation);
    Ok(image)
}

/// Whether the image data reaches its end marker. The decoder would fill in a missing part without a word.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    let mut rest = &bytes[2..];
    // Step over the segments before the first scan, since a thumbnail among them has an end marker of its own.
    while let [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).rev().any(|pair| pair == [0xff, 0xd9])
}

fn on_white(pixels: &[u8], channels: usize) -> Vec<u8> {
    let mut flat = Vec::with_capacity(pixels.len() / (channels + 1) * channels);
    for pixel in pixels.chunks_exact(channels + 1) {
        let alpha = u32::from(pixel[channels]);
        flat.extend(pixel[..channels].iter().map(|&value| 255 - ((u32::from(255 - value) * alpha + 127) / 255) as u8));
    }
    flat
}
