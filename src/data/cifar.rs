//! CIFAR-10 and CIFAR-100 in their binary form: records of a label and a 3×32×32 image.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::dataset::Parts;
use super::fit::{Fit, Fitter, Layout};
use super::folders::Listing;
use super::work::{self, ensure_room_for_images, in_parallel};
use super::{Request, Split, file_name, labels};
use crate::progress::Progress;
use crate::text;

const LAYOUT: Layout = Layout { shape: [3, 32, 32], channels_last: false };
const IMAGE_BYTES: usize = 3 * 32 * 32;

pub struct Format {
    training_files: &'static [&'static str],
    test_file: &'static str,
    names_file: &'static str,
    /// CIFAR-100 has a coarse label before the fine one, which is the one used.
    label_bytes: usize,
    classes: usize,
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
        label_bytes: 1,
        classes: 10,
    },
    Format {
        training_files: &["train.bin"],
        test_file: "test.bin",
        names_file: "fine_label_names.txt",
        label_bytes: 2,
        classes: 100,
    },
];

impl Format {
    /// The format that has a file of this name.
    pub fn of(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.training_files.contains(&name) || format.test_file == name)
    }

    pub fn among(listing: &Listing) -> Result<Option<&'static Self>> {
        let format = listing.files.iter().find_map(|file| Self::of(&file_name(file).to_lowercase()));
        let has = |name| listing.file(name).is_some();
        ensure!(
            format.is_some() || !(has("data_batch_1") || (has("train") && has("meta"))),
            "this is the Python version of CIFAR, which is pickled; download the binary version"
        );
        Ok(format)
    }

    pub fn read(&self, listing: &Listing, request: &Request, progress: &Progress) -> Result<Parts> {
        let (training, missing): (Vec<&Path>, Vec<&str>) =
            self.training_files.iter().map(|&name| listing.file(name).ok_or(name)).partition_result();
        ensure!(!training.is_empty(), "{} is missing", self.training_files[0]);
        let notes = missing.iter().map(|name| format!("{name} is missing, so its images are left out")).collect();
        let count = |file| self.records(file).map(|records| (file, records));
        let training: Vec<_> = training.into_iter().map(count).try_collect()?;
        let test = listing.file(self.test_file).map(count).transpose()?;
        let classes = self.class_names(listing)?;

        let shape = [request.channels.unwrap_or(3), request.size[0], request.size[1]];
        let total = training.iter().chain(&test).map(|(_, records)| records).sum();
        ensure_room_for_images(total, shape, 1)?;
        progress.start(total as u64);
        let split = |files: &[(&Path, usize)]| self.read_split(files, shape, classes.len(), progress);
        let (train, test) = (split(&training)?, test.map(|test| split(&[test])).transpose()?);
        Ok(Parts { shape, classes, train, test, notes })
    }

    fn record_bytes(&self) -> usize {
        self.label_bytes + IMAGE_BYTES
    }

    fn records(&self, file: &Path) -> Result<usize> {
        let (len, record) = (fs::metadata(file)?.len(), self.record_bytes() as u64);
        ensure!(
            len > 0 && len % record == 0,
            "{} is truncated: it has {} bytes, and each image takes {}; copy or download it again",
            file_name(file),
            text::commas(len),
            text::commas(record)
        );
        Ok((len / record) as usize)
    }

    fn class_names(&self, listing: &Listing) -> Result<Vec<String>> {
        let lines = listing.file(self.names_file).map(fs::read_to_string).transpose().context(self.names_file)?;
        let names = lines.iter().flat_map(|lines| lines.lines()).map(str::trim).filter(|name| !name.is_empty());
        let names = names.map(|name| text::plain(name).into_owned()).collect_vec();
        Ok(if names.is_empty() { labels::numbered(self.classes) } else { names })
    }

    fn read_split(
        &self,
        files: &[(&Path, usize)],
        shape: [usize; 3],
        classes: usize,
        progress: &Progress,
    ) -> Result<Split> {
        let fitter = Fitter::new(LAYOUT, shape, Fit::Stretch)?;
        let image_len: usize = shape.iter().product();
        let per_job = work::images_per_job(image_len.max(IMAGE_BYTES));
        let mut pixels = vec![0; files.iter().map(|(_, records)| records * image_len).sum()];
        let mut labels = Vec::new();
        for &(path, records) in files {
            let out = &mut pixels[labels.len() * image_len..][..records * image_len];
            let mut read = || {
                let mut file = File::open(path)?;
                let jobs = out.chunks_mut(per_job * image_len).map(|out| {
                    let mut stored = vec![0; out.len() / image_len * self.record_bytes()];
                    (file.read_exact(&mut stored).map(|()| stored), out)
                });
                let labels = in_parallel(jobs, |(stored, out)| {
                    let stored = stored?;
                    let records = stored.chunks(self.record_bytes());
                    fitter
                        .apply(&records.clone().map(|record| &record[self.label_bytes..]).collect_vec().concat(), out);
                    progress.advance(records.len() as u64)?;
                    Ok(records.map(|record| u32::from(record[self.label_bytes - 1])).collect_vec())
                })?;
                let labels = labels.concat();
                labels::ensure_within(&labels, classes).map(|()| labels)
            };
            labels.extend(read().with_context(|| file_name(path))?);
        }
        Ok(Split::of_bytes(pixels, labels))
    }
}
