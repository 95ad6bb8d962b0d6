//! PNG and JPEG files, as a viewer would show them.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::fit::{Fit, Fitter, Layout};
use super::shown;
use super::work::ensure_room_for_images;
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

/// Grey or RGB bytes.
pub(super) struct Picture {
    layout: Layout,
    bytes: Vec<u8>,
}

impl Picture {
    pub fn open(path: &Path) -> Result<Self> {
        let image = decode(path)?;
        let (colour, alpha) = (image.color().has_color(), image.color().has_alpha());
        let shape = [if colour { 3 } else { 1 }, image.height() as usize, image.width() as usize];
        ensure!(!shape.contains(&0), "the image is empty");
        let bytes = match (colour, alpha) {
            (false, false) => image.into_luma8().into_raw(),
            (true, false) => image.into_rgb8().into_raw(),
            (false, true) => on_white(&image.into_luma_alpha8(), 1),
            (true, true) => on_white(&image.into_rgba8(), 3),
        };
        Ok(Self { layout: Layout { shape, channels_last: true }, bytes })
    }

    pub fn has_colour(&self) -> bool {
        self.layout.shape[0] == 3
    }

    pub fn fit_into(&self, shape: [usize; 3], fit: Fit, out: &mut [u8]) -> Result<()> {
        Fitter::new(self.layout, shape, fit).map(|fitter| fitter.apply(&self.bytes, out))
    }
}

fn decode(path: &Path) -> Result<DynamicImage> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "not a file");
    ensure!(metadata.len() <= MAX_BYTES, "the file is over the limit of {}", text::bytes(MAX_BYTES));
    let bytes = fs::read(path)?;
    // Downloaded pictures often have the wrong extension, so the content decides.
    let Some(format) = image::guess_format(&bytes).ok().filter(ImageFormat::reading_enabled) else {
        bail!("not a PNG or JPEG image")
    };
    ensure!(format != ImageFormat::Jpeg || jpeg_is_whole(&bytes), "the file is truncated");
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let ((width, height), limit) = (decoder.dimensions(), text::bytes(MAX_BYTES));
    ensure!(decoder.total_bytes() <= MAX_BYTES, "{width}×{height} pixels is over the limit of {limit}; scale it down");
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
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
