//! Arrays of images, alone or with their labels, brought to the training size as they are read.

use anyhow::{Context, Result, bail, ensure};

use super::array::{Array, Kind, Number};
use super::dataset::Parts;
use super::fit::{Fit, Fitter, Layout, Value};
use super::labels::{self, Labels};
use super::work::{self, ensure_room, ensure_room_for_images, in_parallel};
use super::{Pixels, Request, Split};
use crate::progress::Progress;

pub struct Images<'a> {
    array: Array<'a>,
    pub count: usize,
    layout: Layout,
}

impl<'a> Images<'a> {
    /// Works out the axes of `array`. What the network takes settles the cases that could be read both ways.
    pub fn new(array: Array<'a>, channels: Option<usize>, size: [usize; 2]) -> Result<Self> {
        let (name, dims) = (&array.name, array.dims_text());
        let (shape, channels_last) = match array.dims[..] {
            [_, height, width] => ([1, height, width], false),
            [_, a, b, c] if has_channels_last([a, b, c], array.number.kind, channels, size) => ([c, a, b], true),
            [_, a, b, c] => ([a, b, c], false),
            _ => bail!("{name} is {dims}; reshape it to N×H×W, N×C×H×W or N×H×W×C"),
        };
        ensure!(!shape.contains(&0), "{name} is {dims}, so its images are empty");
        Ok(Self { count: array.dims[0], layout: Layout { shape, channels_last }, array })
    }

    fn are_floats(&self) -> bool {
        self.array.number.kind == Kind::Float
    }

    pub fn value_bytes(&self) -> usize {
        if self.are_floats() { size_of::<f32>() } else { 1 }
    }

    pub fn read(self, shape: [usize; 3], progress: &Progress) -> Result<Pixels> {
        Ok(match self.are_floats() {
            true => Pixels::Floats(self.convert(shape, progress, as_floats)?.into()),
            false => Pixels::Bytes(self.convert(shape, progress, as_bytes)?.into()),
        })
    }

    fn convert<T: Value>(self, shape: [usize; 3], progress: &Progress, decode: Decode<T>) -> Result<Vec<T>> {
        let Self { mut array, count, layout } = self;
        let (name, number) = (array.name.clone(), array.number);
        let (from_len, to_len): (usize, usize) = (layout.shape.iter().product(), shape.iter().product());
        // Each thread holds an image as stored, as decoded and as converted.
        ensure_room(&[from_len, 20, work::threads()], &format!("reading {name}"), "save smaller images")?;
        let fitter = Fitter::new(layout, shape, Fit::Stretch)?;
        let mut pixels = vec![T::default(); count * to_len];
        let per_job = work::images_per_job(from_len.max(to_len) * number.width);
        let jobs = pixels.chunks_mut(per_job * to_len).map(|out| (array.read(out.len() / to_len * from_len), out));
        in_parallel(jobs.enumerate(), |(job, (stored, out))| {
            let values = decode(number, stored?).map_err(|Unusable { position, value, advice }| {
                anyhow::anyhow!("image {} of {name} holds {value}; {advice}", job * per_job + position / from_len)
            })?;
            fitter.apply(&values, out);
            progress.advance((out.len() / to_len) as u64)
        })?;
        array.finish()?;
        Ok(pixels)
    }
}

fn has_channels_last([a, b, c]: [usize; 3], kind: Kind, channels: Option<usize>, size: [usize; 2]) -> bool {
    let usual = |side: usize| side == 1 || side == 3;
    if [b, c] == size && channels.is_none_or(|channels| channels == a) {
        false
    } else if [a, b] == size && usual(c) {
        true
    } else if kind == Kind::Float {
        // Floats are N×C×H×W, unless that would make a picture one or three pixels wide.
        usual(c) && a > 4 && b > 4 && channels != Some(a)
    } else {
        !usual(a) && (usual(c) || (c < a && c < b) || (channels == Some(c) && channels != Some(a)))
    }
}

type Decode<T> = fn(Number, Vec<u8>) -> Result<Vec<T>, Unusable>;

struct Unusable {
    position: usize,
    value: f64,
    advice: &'static str,
}

fn checked(values: Vec<f64>, usable: impl Fn(f64) -> bool, advice: &'static str) -> Result<Vec<f64>, Unusable> {
    match values.iter().position(|&value| !usable(value)) {
        Some(position) => Err(Unusable { position, value: values[position], advice }),
        None => Ok(values),
    }
}

fn as_floats(number: Number, stored: Vec<u8>) -> Result<Vec<f32>, Unusable> {
    let advice = "every value must be finite in single precision";
    let values = checked(number.decode(&stored), |value| (value as f32).is_finite(), advice)?;
    Ok(values.iter().map(|&value| value as f32).collect())
}

fn as_bytes(number: Number, stored: Vec<u8>) -> Result<Vec<u8>, Unusable> {
    if (number.kind, number.width) == (Kind::Unsigned, 1) {
        return Ok(stored);
    }
    let advice = "whole-number pixels run from 0 to 255, so rescale them or save them as floats";
    let values = checked(number.decode(&stored), |value| (0.0..=255.0).contains(&value), advice)?;
    Ok(values.iter().map(|&value| value as u8).collect())
}

/// An array of images and the array of their labels.
pub type Pair<'a> = (Array<'a>, Array<'a>);

/// Reads a data set that comes as arrays.
pub fn read_pairs(train: Pair, test: Option<Pair>, request: &Request, progress: &Progress) -> Result<Parts> {
    fn open<'a>((images, labels): Pair<'a>, request: &Request) -> Result<(Images<'a>, Labels)> {
        let images = Images::new(images, request.channels, request.size)?;
        let labels = Labels::read(labels, images.count, &images.array.name)?;
        Ok((images, labels))
    }
    let (images, labels) = open(train, request)?;
    let test = test.map(|test| open(test, request)).transpose()?;
    let classes = labels.classes().with_context(|| labels.name.clone())?;
    let shape = [request.channels.unwrap_or(images.layout.shape[0]), request.size[0], request.size[1]];
    let mut count = images.count;
    if let Some((test_images, test_labels)) = &test {
        let (train_name, test_name) = (&images.array.name, &test_images.array.name);
        ensure!(
            images.are_floats() == test_images.are_floats(),
            "one of {train_name} and {test_name} holds floats and the other whole numbers; save both the same way"
        );
        ensure!(
            images.layout.shape[0] == test_images.layout.shape[0],
            "{train_name} is {} and {test_name} is {}; both need the same channels",
            images.array.dims_text(),
            test_images.array.dims_text()
        );
        labels::ensure_within(&test_labels.values, classes).with_context(|| test_labels.name.clone())?;
        count += test_images.count;
    }
    ensure_room_for_images(count, shape, images.value_bytes())?;
    progress.start(count as u64);
    let split = |(images, labels): (Images, Labels)| {
        images.read(shape, progress).map(|pixels| Split { pixels, labels: labels.values })
    };
    let (train, test) = (split((images, labels))?, test.map(split).transpose()?);
    Ok(Parts { shape, classes: labels::numbered(classes), train, test, notes: Vec::new() })
}
