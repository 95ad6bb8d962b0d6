//! CIFAR-10 and CIFAR-100: batches of labelled 3×32×32 images, as binary records or as Python's pickles.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::dataset::Loaded;
use super::fit::{Fit, Fitter, Layout};
use super::listing::{Listing, file_name};
use super::parts::{Parts, Purpose};
use super::pickle::{Pickle, PickledArray};
use super::work::{self, ensure_room, ensure_room_for_images};
use super::{Request, Split, labels};
use crate::parallel::in_parallel;
use crate::progress::Progress;
use crate::text;

const LAYOUT: Layout = Layout { shape: [3, 32, 32], channels_last: false };
const IMAGE_BYTES: usize = 3 * 32 * 32;

pub struct Format {
    training_files: &'static [&'static str],
    test_file: &'static str,
    names_file: &'static str,
    classes: usize,
    encoding: Encoding,
}

enum Encoding {
    /// Each image follows its labels. CIFAR-100 has a coarse one before the fine one, which is the one used.
    Binary {
        label_bytes: usize,
    },
    Pickled {
        labels_key: &'static str,
        names_key: &'static str,
    },
}

const FORMATS: &[Format] = &[
    Format {
        training_files: &[
            "data_batch_1.bin",
            "data_batch_2.bin",
            "data_batch_3.bin",
            "data_batch_4.bin",
            "data_batch_5.bin",
        ],
        test_file: "test_batch.bin",
        names_file: "batches.meta.txt",
        classes: 10,
        encoding: Encoding::Binary { label_bytes: 1 },
    },
    Format {
        training_files: &["train.bin"],
        test_file: "test.bin",
        names_file: "fine_label_names.txt",
        classes: 100,
        encoding: Encoding::Binary { label_bytes: 2 },
    },
    Format {
        training_files: &["data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5"],
        test_file: "test_batch",
        names_file: "batches.meta",
        classes: 10,
        encoding: Encoding::Pickled { labels_key: "labels", names_key: "label_names" },
    },
    Format {
        training_files: &["train"],
        test_file: "test",
        names_file: "meta",
        classes: 100,
        encoding: Encoding::Pickled { labels_key: "fine_labels", names_key: "fine_label_names" },
    },
];

/// One file's images, as stored, and their labels.
struct Batch {
    pixels: Vec<u8>,
    labels: Vec<u32>,
}

impl Format {
    /// The format that has a file of this name.
    pub fn of(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.training_files.contains(&name) || format.test_file == name)
    }

    pub fn among(listing: &Listing) -> Option<&'static Self> {
        FORMATS.iter().find(|format| {
            let mut batches = format.training_files.iter().chain([&format.test_file]);
            // Any folder may hold a file called `train` or `test`.
            let is_distinctive = format.test_file != "test" || listing.file(format.names_file).is_some();
            is_distinctive && batches.any(|name| listing.file(name).is_some())
        })
    }

    pub fn read(&self, listing: &Listing, request: &Request, purpose: Purpose, progress: &Progress) -> Result<Loaded> {
        let (training, missing): (Vec<&Path>, Vec<&str>) =
            self.training_files.iter().map(|&name| listing.file(name).ok_or(name)).partition_result();
        let test = listing.file(self.test_file).map(|file| vec![file]);
        let part = test.as_ref().map(|_| self.test_file.to_owned());
        let mut notes = Vec::new();
        if purpose == Purpose::Training || test.is_none() {
            notes.extend(missing.iter().map(|name| format!("{name} is missing, so its images are left out")));
        }
        let parts = Parts { training: (!training.is_empty()).then_some(training), validation: None, test };
        let chosen = parts.choose(purpose).with_context(|| format!("{} is missing", self.training_files[0]))?;
        let classes = self.class_names(listing).context(self.names_file)?;

        let shape = request.shape_for_images_with(3);
        let mut most_images = 0;
        for file in chosen.main.iter().chain(chosen.validation.iter().flatten()) {
            most_images += fs::metadata(file)?.len() as usize / IMAGE_BYTES;
        }
        ensure_room_for_images(most_images, shape, 1)?;
        progress.start(most_images as u64);
        let split = |files: &[&Path]| self.read_split(files, shape, classes.len(), progress);
        let main = split(&chosen.main)?;
        let validation = chosen.validation.as_deref().map(split).transpose()?;
        Ok(Loaded { shape, classes, main, validation, part, fit: Fit::Stretch, notes })
    }

    fn class_names(&self, listing: &Listing) -> Result<Vec<String>> {
        let Some(file) = listing.file(self.names_file) else { return Ok(labels::numbered(self.classes)) };
        let bytes = read_whole(file)?;
        let lines = match self.encoding {
            Encoding::Binary { .. } => String::from_utf8(bytes)?,
            Encoding::Pickled { names_key, .. } => {
                let pickle = Pickle::read(&bytes)?;
                let names = pickle.get(names_key).and_then(|names| pickle.items(names));
                let names = names.with_context(|| format!("it has no list called `{names_key}`"))?;
                let names = names.iter().filter_map(|&name| pickle.bytes(name)).collect_vec();
                String::from_utf8(names.join(&b'\n'))?
            }
        };
        let names = lines.lines().map(str::trim).filter(|name| !name.is_empty());
        let names = names.map(|name| text::plain(name).into_owned()).collect_vec();
        Ok(if names.is_empty() { labels::numbered(self.classes) } else { names })
    }

    fn read_split(&self, files: &[&Path], shape: [usize; 3], classes: usize, progress: &Progress) -> Result<Split> {
        let fitter = Fitter::new(LAYOUT, shape, Fit::Stretch)?;
        let image_len: usize = shape.iter().product();
        let per_job = work::images_per_job(image_len.max(IMAGE_BYTES));
        let mut pixels = Vec::new();
        let mut all_labels = Vec::new();
        for path in files {
            let batch = self.read_batch(path)?;
            labels::ensure_within(&batch.labels, classes).with_context(|| file_name(path))?;
            let start = pixels.len();
            pixels.reserve_exact(batch.labels.len() * image_len);
            pixels.resize(start + batch.labels.len() * image_len, 0);
            let jobs = batch.pixels.chunks(per_job * IMAGE_BYTES).zip(pixels[start..].chunks_mut(per_job * image_len));
            in_parallel(jobs, |(stored, out)| {
                fitter.apply(stored, out);
                progress.advance((stored.len() / IMAGE_BYTES) as u64)
            })?;
            all_labels.extend(batch.labels);
        }
        Ok(Split::of_bytes(pixels, all_labels))
    }

    fn read_batch(&self, path: &Path) -> Result<Batch> {
        let name = file_name(path);
        let bytes = read_whole(path).with_context(|| name.clone())?;
        match self.encoding {
            Encoding::Binary { label_bytes } => binary_batch(&bytes, label_bytes, &name),
            Encoding::Pickled { labels_key, .. } => pickled_batch(&bytes, labels_key).context(name),
        }
    }
}

fn read_whole(path: &Path) -> Result<Vec<u8>> {
    // Room for the file, and for the images that are taken out of it.
    ensure_room(&[fs::metadata(path)?.len() as usize, 2], "reading it", "use fewer images")?;
    Ok(fs::read(path)?)
}

fn binary_batch(bytes: &[u8], label_bytes: usize, name: &str) -> Result<Batch> {
    let record_bytes = label_bytes + IMAGE_BYTES;
    ensure!(
        !bytes.is_empty() && bytes.len().is_multiple_of(record_bytes),
        "{name} is truncated: it has {} bytes, and each image takes {}; copy or download it again",
        text::commas(bytes.len() as u64),
        text::commas(record_bytes as u64)
    );
    let mut batch = Batch { pixels: Vec::with_capacity(bytes.len()), labels: Vec::new() };
    for record in bytes.chunks(record_bytes) {
        batch.labels.push(record[label_bytes - 1].into());
        batch.pixels.extend_from_slice(&record[label_bytes..]);
    }
    Ok(batch)
}

fn pickled_batch(bytes: &[u8], labels_key: &str) -> Result<Batch> {
    let pickle = Pickle::read(bytes)?;
    let array = pickle.get("data").and_then(|data| pickle.array(data));
    let Some(PickledArray { values: pixels, .. }) = array.filter(|array| *array.dtype == *b"u1") else {
        bail!("it is not a batch of CIFAR: it has no array of bytes called `data`")
    };
    let labels = pickled_labels(&pickle, labels_key);
    let labels = labels.with_context(|| format!("it has no list of class numbers called `{labels_key}`"))?;
    ensure!(
        pixels.len() == labels.len() * IMAGE_BYTES,
        "it has {}, but not as many images of 3×32×32",
        text::counted(labels.len(), "label")
    );
    Ok(Batch { pixels: pixels.into_owned(), labels })
}

fn pickled_labels(pickle: &Pickle<'_>, key: &str) -> Option<Vec<u32>> {
    let labels = pickle.get(key)?;
    if let Some(items) = pickle.items(labels) {
        return items.iter().map(|&item| pickle.int(item)?.try_into().ok()).collect();
    }
    let PickledArray { dtype, values } = pickle.array(labels)?;
    let [b'i' | b'u', width @ (b'1' | b'2' | b'4' | b'8')] = *dtype else { return None };
    let little_endian = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
    values.chunks(usize::from(width - b'0')).map(|label| little_endian(label).try_into().ok()).collect()
}
