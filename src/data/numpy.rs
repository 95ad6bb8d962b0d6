//! NumPy's files: `.npz` data sets and `.npy` batches.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::ZipArchive;

use super::array::{Array, Kind, Number};
use super::dataset::Loaded;
use super::images::{Images, read_pairs};
use super::labels::some_of;
use super::parts::{Part, Parts, Purpose, unseen_note};
use super::work::ensure_room_for_images;
use super::{KINDS, Pixels, Request, shown};
use crate::progress::Progress;
use crate::text;

/// Reads an `.npy` batch, or a single image, at `shape`. Also returns how many images there are.
pub fn read_batch(path: &Path, shape: [usize; 3]) -> Result<(Pixels, usize)> {
    let [channels, height, width] = shape;
    let read = || {
        let mut array = open_array("the array".to_owned(), BufReader::new(File::open(path)?))?;
        let single = match array.dims[..] {
            [_, _] => true,
            [a, b, c] => a == channels || ((c == channels || matches!(c, 1 | 3)) && [b, c] != [height, width]),
            _ => false,
        };
        if single {
            array.dims.insert(0, 1);
        }
        let images = Images::new(array, Some(channels), [height, width])?;
        let count = images.count;
        ensure!(count > 0, "the array holds no images");
        ensure_room_for_images(count, shape, images.value_bytes())?;
        Ok((images.read(shape, &Progress::default())?, count))
    };
    read().with_context(|| shown(path))
}

pub(super) fn read(path: &Path, request: &Request, purpose: Purpose, progress: &Progress) -> Result<Loaded> {
    let mut start = Vec::new();
    File::open(path)?.take(6).read_to_end(&mut start)?;
    ensure!(start != b"\x93NUMPY", "this is one array; save both with numpy.savez(FILE, x_train=…, y_train=…)");
    ensure!(start.starts_with(b"PK"), "this is not a data set; {KINDS}");
    // An open array borrows its archive, so each has its own.
    let [mut first, mut second, mut third, mut fourth] =
        [Npz::open(path)?, Npz::open(path)?, Npz::open(path)?, Npz::open(path)?];
    let mut parts = Parts::from_fn(|part| first.keys_of(part));
    let mut notes = Vec::new();
    // Under Keras's names it is `x_test` that validates.
    if parts.test.as_ref().is_some_and(|test| test.images == "x_test")
        && let Some(validation) = parts.validation.take()
    {
        notes.push(format!("{} is not used, since there is x_test", validation.images));
    }
    let chosen = parts.choose(purpose).with_context(|| first.lacks("x_train"))?;
    if let Some(test) = &chosen.unseen {
        notes.push(unseen_note(&test.images, first.array(&test.images)?.dims.first().copied().unwrap_or(0)));
    }
    let scored = if purpose == Purpose::Scoring { Some(&chosen.main) } else { chosen.validation.as_ref() };
    let part = scored.filter(|keys| keys.part != Part::Training).map(|keys| keys.images.clone());
    let main = (first.array(&chosen.main.images)?, second.array(&chosen.main.labels)?);
    let validation = match &chosen.validation {
        Some(keys) => Some((third.array(&keys.images)?, fourth.array(&keys.labels)?)),
        None => None,
    };
    Ok(Loaded { part, notes, ..read_pairs(main, validation, request, purpose, progress)? })
}

/// The names of one part's images and labels, with `*` for the part: Keras's, MedMNIST's, and others in use.
const KEY_PATTERNS: [[&str; 2]; 5] =
    [["x_*", "y_*"], ["*_images", "*_labels"], ["*_x", "*_y"], ["images_*", "labels_*"], ["*_data", "*_labels"]];
/// For data with no parts.
const PLAIN_KEYS: [[&str; 2]; 3] = [["x", "y"], ["images", "labels"], ["data", "labels"]];

struct Keys {
    part: Part,
    images: String,
    labels: String,
}

struct Npz {
    archive: ZipArchive<BufReader<File>>,
    names: Vec<String>,
}

impl Npz {
    fn open(path: &Path) -> Result<Self> {
        let archive = ZipArchive::new(BufReader::new(File::open(path)?))
            .map_err(|error| anyhow!("the file is truncated or damaged ({error}); copy or save it again"))?;
        let names = archive.file_names().map(|name| text::plain(name.trim_end_matches(".npy")).into_owned());
        let names = names.collect();
        Ok(Self { archive, names })
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known.eq_ignore_ascii_case(name))
    }

    /// Half of a pair counts too, so that the other half is asked for.
    fn keys_of(&self, part: Part) -> Option<Keys> {
        let mut pairs = Vec::new();
        for (pattern, name) in KEY_PATTERNS.iter().cartesian_product(part.names()) {
            pairs.push(pattern.map(|key| key.replace('*', name)));
        }
        if part == Part::Training {
            pairs.extend(PLAIN_KEYS.map(|pair| pair.map(String::from)));
        }
        let has = |key: &String| self.find(key).is_some();
        let whole = pairs.iter().find(|pair| pair.iter().all(has));
        let [images, labels] = whole.or_else(|| pairs.iter().find(|pair| pair.iter().any(has)))?.clone();
        Some(Keys { part, images, labels })
    }

    fn lacks(&self, name: &str) -> String {
        let held = if self.names.is_empty() { "nothing".to_owned() } else { some_of(&self.names) };
        format!(
            "there is no {name}: the file holds {held}; it needs x_train and y_train, and may have x_test and y_test"
        )
    }

    fn array(&mut self, name: &str) -> Result<Array<'_>> {
        let index = self.find(name).with_context(|| self.lacks(name))?;
        open_array(self.names[index].clone(), self.archive.by_index(index).with_context(|| name.to_owned())?)
    }
}

fn open_array<'a>(name: String, mut stream: impl Read + Send + 'a) -> Result<Array<'a>> {
    let header =
        NpyHeader::from_reader(&mut stream).with_context(|| format!("{name} is not in NumPy's .npy format"))?;
    let Some(number) = number(&header.dtype()) else {
        let dtype = text::plain(&header.dtype().descr()).into_owned();
        bail!("{name} has the dtype {dtype}; save it as plain integers or floats")
    };
    let dims = header.shape().iter().map(|&side| usize::try_from(side)).try_collect()?;
    let mut array = Array::new(name, dims, number, stream)?;
    if header.order() == Order::Fortran {
        array.undo_fortran_order()?;
    }
    Ok(array)
}

fn number(dtype: &DType) -> Option<Number> {
    let DType::Plain(plain) = dtype else { return None };
    let width = plain.num_bytes().filter(|width| matches!(width, 1 | 2 | 4 | 8))?;
    let kind = match plain.type_char() {
        TypeChar::Uint | TypeChar::Bool => Kind::Unsigned,
        TypeChar::Int => Kind::Signed,
        TypeChar::Float if width > 1 => Kind::Float,
        _ => return None,
    };
    Some(Number { kind, width, big_endian: plain.endianness() == Endianness::Big })
}
