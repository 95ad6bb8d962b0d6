//! IDX files, the format of MNIST and its relatives.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use itertools::Itertools;

use super::Request;
use super::array::{Array, Kind, Number};
use super::dataset::Loaded;
use super::images::{Pair, read_pairs};
use super::listing::{Listing, file_name};
use super::parts::{Parts, Purpose};
use crate::progress::Progress;

/// IDX holds no class names, but each part of Fashion-MNIST can be told by its size and its first labels.
const FASHION_PARTS: [(usize, [u32; 12]); 2] =
    [(60_000, [9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9]), (10_000, [9, 2, 1, 1, 6, 1, 4, 6, 5, 7, 4, 5])];
const FASHION_CLASSES: [&str; 10] =
    ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"];

/// What a name such as `emnist-digits-train-images-idx3-ubyte.gz` says.
#[derive(PartialEq)]
struct Role {
    /// Whatever comes before the part: usually nothing.
    set: String,
    training: bool,
    images: bool,
}

impl Role {
    fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace(['.', '_'], "-");
        let (start, _rank) = name.trim_end_matches("-gz").strip_suffix("-ubyte")?.rsplit_once("-idx")?;
        let (start, content) = start.rsplit_once('-').filter(|(_, content)| matches!(*content, "images" | "labels"))?;
        let (set, part) = start.rsplit_once('-').unwrap_or(("", start));
        let role = Self { set: set.to_owned(), training: part == "train", images: content == "images" };
        matches!(part, "train" | "t10k" | "test").then_some(role)
    }
}

/// The set that a file of this name belongs to, if it is an IDX file.
pub fn set_of(name: &str) -> Option<String> {
    Role::of(name).map(|role| role.set)
}

pub fn only_set(listing: &Listing) -> Result<Option<String>> {
    let sets = listing.files.iter().filter_map(|file| set_of(&file_name(file))).unique().collect_vec();
    ensure!(sets.len() < 2, "there are several IDX sets here ({}); give one file of the set to use", sets.join(", "));
    Ok(sets.into_iter().next())
}

pub fn read(listing: &Listing, set: &str, request: &Request, purpose: Purpose, progress: &Progress) -> Result<Loaded> {
    let training = open_pair(listing, set, true)?;
    let test = open_pair(listing, set, false)?;
    let part = test.as_ref().map(|(images, _)| images.name.clone());
    let chosen = Parts { training, validation: None, test }.choose(purpose);
    let chosen = chosen.context("train-images-idx3-ubyte and train-labels-idx1-ubyte are missing")?;
    let mut loaded = read_pairs(chosen.main, chosen.validation, request, purpose, progress)?;
    let is_fashion =
        |(len, first): &(usize, [u32; 12])| loaded.main.len() == *len && loaded.main.labels.starts_with(first);
    if loaded.classes.len() == FASHION_CLASSES.len() && FASHION_PARTS.iter().any(is_fashion) {
        loaded.classes = FASHION_CLASSES.map(String::from).into();
    }
    Ok(Loaded { part, ..loaded })
}

fn open_pair(listing: &Listing, set: &str, training: bool) -> Result<Option<Pair<'static>>> {
    // The listing is sorted, so an unpacked file comes before its gzipped twin.
    let find = |images: bool| {
        let role = Some(Role { set: set.to_owned(), training, images });
        listing.files.iter().find(|file| Role::of(&file_name(file)) == role)
    };
    match (find(true), find(false)) {
        (Some(images), Some(labels)) => Ok(Some((open(images)?, open(labels)?))),
        (Some(images), None) => bail!("{} has no labels file beside it", file_name(images)),
        (None, Some(labels)) => bail!("{} has no images file beside it", file_name(labels)),
        (None, None) => Ok(None),
    }
}

fn open(path: &Path) -> Result<Array<'static>> {
    let name = file_name(path);
    let mut file = BufReader::with_capacity(1 << 16, File::open(path).with_context(|| name.clone())?);
    // Browsers unpack downloads and keep the name, so the content decides.
    let gzipped = file.fill_buf().with_context(|| name.clone())?.starts_with(&[0x1f, 0x8b]);
    let mut stream: Box<dyn Read + Send> = if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut word = || {
        let mut bytes = [0; 4];
        stream.read_exact(&mut bytes).map(|()| bytes).with_context(|| format!("{name} is truncated or damaged"))
    };
    let magic = word()?;
    let (kind, width) = match magic {
        [0, 0, 0x08, _] => (Kind::Unsigned, 1),
        [0, 0, 0x09, _] => (Kind::Signed, 1),
        [0, 0, 0x0b, _] => (Kind::Signed, 2),
        [0, 0, 0x0c, _] => (Kind::Signed, 4),
        [0, 0, 0x0d, _] => (Kind::Float, 4),
        [0, 0, 0x0e, _] => (Kind::Float, 8),
        _ => bail!("{name} does not start as an IDX file does; copy or download it again"),
    };
    let dims = (0..magic[3]).map(|_| word().map(|side| u32::from_be_bytes(side) as usize)).try_collect()?;
    Array::new(name, dims, Number { kind, width, big_endian: true }, stream)
}
