//! Arrays of images, alone or with their labels, brought to the training size as they are read.

use anyhow::{Context, Result, bail, ensure};

use super::array::{Array, Kind, Number};
use super::dataset::Loaded;
use super::fit::{self, Fit, Fitter, Layout, Value};
use super::labels::{self, Labels};
use super::parts::Purpose;
use super::work::{self, ensure_room, ensure_room_for_images};
use super::{Pixels, Request, Split};
use crate::parallel::{self, in_parallel};
use crate::progress::Progress;

pub struct Images<'a> {
    array: Array<'a>,
    pub count: usize,
    layout: Layout,
}

impl<'a> Images<'a> {
    /// Works out the axes of `array`. What the network takes settles the cases that could be read both ways.
    pub fn new(array: Array<'a>, channels: Option<usize>, size: [usize; 2]) -> Result<Self> {
        let name = &array.name;
        let dims = array.dims_text();
        let (shape, channels_last) = match array.dims[..] {
            [_, height, width] => ([1, height, width], false),
            [_, a, b, c] => match has_channels_last([a, b, c], channels, size) {
                Some(true) => ([c, a, b], true),
                Some(false) => ([a, b, c], false),
                None => bail!("{name} is {dims}, so its images could have {a} channels or {c}; say which with --input"),
            },
            _ => bail!("{name} is {dims}; reshape it to N×H×W, N×C×H×W or N×H×W×C"),
        };
        ensure!(!shape.contains(&0), "{name} is {dims}, so its images are empty");
        Ok(Self { count: array.dims[0], layout: Layout { shape, channels_last }, array })
    }

    fn are_floats(&self) -> bool {
        self.array.number.kind == Kind::Float
    }

    fn ensure_like(&self, other: &Images) -> Result<()> {
        let name = &self.array.name;
        let other_name = &other.array.name;
        ensure!(
            self.are_floats() == other.are_floats(),
            "one of {name} and {other_name} holds floats and the other whole numbers; save both the same way"
        );
        ensure!(
            self.layout.shape[0] == other.layout.shape[0],
            "{name} is {} and {other_name} is {}; both need the same channels",
            self.array.dims_text(),
            other.array.dims_text()
        );
        Ok(())
    }

    pub fn value_bytes(&self) -> usize {
        if self.are_floats() { size_of::<f32>() } else { 1 }
    }

    pub fn read(self, shape: [usize; 3], progress: &Progress) -> Result<Pixels> {
        if self.are_floats() {
            Ok(Pixels::Floats(self.convert(shape, progress, as_floats)?.into()))
        } else {
            Ok(Pixels::Bytes(self.convert(shape, progress, as_bytes)?.into()))
        }
    }

    fn convert<T: Value>(self, shape: [usize; 3], progress: &Progress, decode: Decode<T>) -> Result<Vec<T>> {
        let Self { mut array, count, layout } = self;
        let name = array.name.clone();
        let number = array.number;
        let from_len: usize = layout.shape.iter().product();
        let to_len: usize = shape.iter().product();
        // Each thread holds an image as stored, as decoded and as converted.
        ensure_room(&[from_len, 20, parallel::threads()], &format!("reading {name}"), "save smaller images")?;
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

/// Whether images of these three sides are H×W×C rather than C×H×W, if anything tells.
fn has_channels_last([a, b, c]: [usize; 3], channels: Option<usize>, size: [usize; 2]) -> Option<bool> {
    /// More than this are hardly channels, unless something else says so.
    const FEW: usize = 16;
    let is_usual = |side: usize| side == 1 || side == 3;
    let suits = |side: usize| channels.is_none_or(|channels| fit::converts(side, channels));
    let evidence = [
        ([b, c] == size && channels == Some(a), [a, b] == size && channels == Some(c)),
        ([b, c] == size && suits(a) && !is_usual(c), [a, b] == size && suits(c) && !is_usual(a)),
        ([b, c] == size && suits(a), [a, b] == size && suits(c)),
        (channels == Some(a) && !is_usual(c), channels == Some(c) && !is_usual(a)),
        ([b, c] == size, false),
        (is_usual(a), is_usual(c)),
        // Images are most often square.
        (b == c, a == b),
        (a < b.min(c) && a <= FEW, c < a.min(b)),
    ];
    // Where both readings hold, PyTorch's order does.
    let (is_first, _) = evidence.into_iter().find(|&(is_first, is_last)| is_first || is_last)?;
    Some(!is_first)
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
    // The usual kind needs no detour through double precision.
    if number == (Number { kind: Kind::Float, width: 4, big_endian: false }) {
        let floats: Vec<f32> = stored.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        if floats.iter().fold(true, |so_far, value| so_far & value.is_finite()) {
            return Ok(floats);
        }
    }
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
pub fn read_pairs(
    main: Pair,
    validation: Option<Pair>,
    request: &Request,
    purpose: Purpose,
    progress: &Progress,
) -> Result<Loaded> {
    let main = Labelled::open(main, request)?;
    let validation = validation.map(|pair| Labelled::open(pair, request)).transpose()?;
    let classes = main.labels.classes(purpose).with_context(|| main.labels.name.clone())?;
    let shape = request.shape_for_images_with(main.images.layout.shape[0]);
    let mut count = main.images.count;
    if let Some(validation) = &validation {
        main.images.ensure_like(&validation.images)?;
        labels::ensure_within(&validation.labels.values, classes).with_context(|| validation.labels.name.clone())?;
        count += validation.images.count;
    }
    ensure_room_for_images(count, shape, main.images.value_bytes())?;
    progress.start(count as u64);
    let main = main.read(shape, progress)?;
    let validation = validation.map(|validation| validation.read(shape, progress)).transpose()?;
    let classes = labels::numbered(classes);
    Ok(Loaded { shape, classes, main, validation, part: None, fit: Fit::Stretch, notes: Vec::new() })
}

struct Labelled<'a> {
    images: Images<'a>,
    labels: Labels,
}

impl<'a> Labelled<'a> {
    fn open((images, labels): Pair<'a>, request: &Request) -> Result<Self> {
        let images = Images::new(images, request.channels.wanted(), request.size)?;
        let labels = Labels::read(labels, images.count, &images.array.name)?;
        Ok(Self { images, labels })
    }

    fn read(self, shape: [usize; 3], progress: &Progress) -> Result<Split> {
        Ok(Split { pixels: self.images.read(shape, progress)?, labels: self.labels.values })
    }
}
