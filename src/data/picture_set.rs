//! Decodes labelled picture files, however they were listed, and keeps each picture in one part.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::dataset::{Loaded, extract, tenth_of_each_class};
use super::labels::some_of;
use super::listing::shown;
use super::parts::{Purpose, unseen_note};
use super::picture::{Picture, fingerprint_of};
use super::work::ensure_room_for_images;
use super::{Channels, Fit, Request, Split};
use crate::parallel::in_parallel;
use crate::progress::Progress;
use crate::text;

pub struct Class {
    pub name: String,
    pub pictures: Vec<PathBuf>,
}

pub struct PicturePart {
    /// `None` for all of the data.
    pub name: Option<String>,
    pub classes: Vec<Class>,
}

pub struct PictureSet {
    /// Messages name files from here.
    pub root: PathBuf,
    pub purpose: Purpose,
    /// Those of the training part, of which a part that is scored may have only some.
    pub known_classes: Vec<String>,
    pub main: PicturePart,
    pub validation: Option<PicturePart>,
    pub unseen: Option<PicturePart>,
    pub notes: Vec<String>,
}

impl PicturePart {
    fn pictures(&self) -> impl Iterator<Item = &PathBuf> + Send {
        self.classes.iter().flat_map(|class| &class.pictures)
    }

    fn labelled(&self, classes: &[String]) -> Result<Vec<(&Path, u32)>> {
        let labels: HashMap<&String, u32> = classes.iter().zip(0..).collect();
        let mut pictures = Vec::new();
        for class in &self.classes {
            let Some(&label) = labels.get(&class.name) else {
                bail!("the validation part has an {}", text::unknown("class", &class.name, classes))
            };
            pictures.extend(class.pictures.iter().map(|picture| (picture.as_path(), label)));
        }
        Ok(pictures)
    }
}

impl PictureSet {
    fn classes(&self) -> Vec<String> {
        let own = self.main.classes.iter().map(|class| class.name.clone()).collect_vec();
        let known: HashSet<&String> = self.known_classes.iter().collect();
        if own.iter().all(|class| known.contains(class)) { self.known_classes.clone() } else { own }
    }

    pub fn read(self, request: &Request, progress: &Progress) -> Result<Loaded> {
        let classes = self.classes();
        let main = self.main.labelled(&classes)?;
        let validation = match &self.validation {
            Some(part) => part.labelled(&classes)?,
            None => Vec::new(),
        };
        // Whether any picture has colour is only known once all have been read.
        let mut shape = request.shape_for_images_with(3);
        ensure!(
            matches!(shape[0], 1 | 3),
            "pictures are grey or RGB, and the network takes {} channels; change --input",
            shape[0]
        );
        let count = main.len() + validation.len();
        ensure_room_for_images(count, shape, 1)?;
        progress.start(count as u64);
        let fit = request.fit;
        let mut decoder = Decoder { root: &self.root, shape, fit, progress, unreadable: vec![], found_colour: false };
        let mut main = decoder.decode(&main)?;
        let mut validation = decoder.decode(&validation)?;
        ensure!(!main.labels.is_empty(), "no image could be read: {}", some_of(&decoder.unreadable));

        let mut notes = self.notes;
        if !decoder.unreadable.is_empty() {
            let count = text::counted(decoder.unreadable.len(), "unreadable image");
            notes.insert(0, format!("skipped {count}: {}", some_of(&decoder.unreadable)));
        }
        let mut part = self.main.name;
        if self.purpose == Purpose::Training {
            part = self.validation.and_then(|part| part.name);
            if let Some(name) = &part {
                notes.extend(separate(&mut main, &mut validation, name));
            }
            if let Some(test) = &self.unseen {
                let name = test.name.as_deref().unwrap_or_default();
                notes.push(unseen_note(name, test.pictures().count()));
                let fingerprints =
                    in_parallel(test.pictures(), |path| progress.advance(0).map(|()| fingerprint_of(path)))?;
                notes.extend(main.leave_out(&fingerprints.into_iter().flatten().collect_vec(), name));
            }
            if validation.labels.is_empty() {
                part = None;
                validation = main.take(&tenth_of_each_class(&main.labels)?);
                notes.extend(main.leave_out(&validation.fingerprints, "the held-out tenth"));
            }
        }
        let keeps_own_channels = !matches!(request.channels, Channels::Required(_) | Channels::Preferred(1 | 3));
        if keeps_own_channels && !decoder.found_colour {
            shape[0] = 1;
            main.keep_one_of_three_channels();
            validation.keep_one_of_three_channels();
        }
        let main = Split::of_bytes(main.pixels, main.labels);
        let validation = Some(Split::of_bytes(validation.pixels, validation.labels));
        Ok(Loaded { shape, classes, main, validation, part, fit, notes })
    }
}

/// Takes the pictures that are in both parts out of training or, if a class would go with them, out of validation.
fn separate(training: &mut Decoded, validation: &mut Decoded, name: &str) -> Option<String> {
    let in_both = training.among(&validation.fingerprints);
    if training.can_spare(&in_both) {
        return training.leave_out(&validation.fingerprints, name);
    }
    let repeats = validation.take(&validation.among(&training.fingerprints));
    let count = text::counted(repeats.labels.len(), "image");
    Some(format!("left out {count} of {name} that the training part has too"))
}

/// The pictures of one part that could be read.
struct Decoded {
    image_len: usize,
    pixels: Vec<u8>,
    labels: Vec<u32>,
    fingerprints: Vec<u64>,
}

impl Decoded {
    /// Marks the pictures that have one of `fingerprints`.
    fn among(&self, fingerprints: &[u64]) -> Vec<bool> {
        let fingerprints: HashSet<&u64> = fingerprints.iter().collect();
        self.fingerprints.iter().map(|own| fingerprints.contains(own)).collect()
    }

    /// Whether each class keeps a picture without the marked ones.
    fn can_spare(&self, marked: &[bool]) -> bool {
        let kept = self.labels.iter().zip(marked).filter(|(_, is_marked)| !**is_marked);
        kept.map(|(label, _)| label).unique().count() == self.labels.iter().unique().count()
    }

    fn take(&mut self, marked: &[bool]) -> Self {
        Self {
            image_len: self.image_len,
            pixels: extract(&mut self.pixels, self.image_len, marked),
            labels: extract(&mut self.labels, 1, marked),
            fingerprints: extract(&mut self.fingerprints, 1, marked),
        }
    }

    /// Drops the training pictures that another part has too, and says so.
    fn leave_out(&mut self, fingerprints: &[u64], other_part: &str) -> Option<String> {
        let repeats = self.among(fingerprints);
        if !repeats.contains(&true) {
            return None;
        }
        if !self.can_spare(&repeats) {
            return Some(format!("{other_part} repeats every training image of a class, so its score will flatter"));
        }
        let count = text::counted(self.take(&repeats).labels.len(), "training image");
        Some(format!("left out {count} that {other_part} has too"))
    }

    fn keep_one_of_three_channels(&mut self) {
        self.image_len /= 3;
        self.pixels = self.pixels.chunks(self.image_len).step_by(3).collect_vec().concat();
    }
}

struct Decoder<'a> {
    root: &'a Path,
    shape: [usize; 3],
    fit: Fit,
    progress: &'a Progress,
    unreadable: Vec<String>,
    found_colour: bool,
}

impl Decoder<'_> {
    fn decode(&mut self, pictures: &[(&Path, u32)]) -> Result<Decoded> {
        let image_len = self.shape.iter().product();
        let mut pixels = vec![0; pictures.len() * image_len];
        let decode_one = |path: &Path, out: &mut [u8]| {
            let picture = Picture::open(path)?;
            picture.fit_into(self.shape, self.fit, out)?;
            anyhow::Ok((picture.has_colour(), picture.fingerprint))
        };
        let outcomes = in_parallel(pictures.iter().zip(pixels.chunks_mut(image_len)), |((path, _), out)| {
            self.progress.advance(1)?;
            Ok(decode_one(path, out))
        })?;
        extract(&mut pixels, image_len, &outcomes.iter().map(Result::is_err).collect_vec());
        let mut decoded = Decoded { image_len, pixels, labels: Vec::new(), fingerprints: Vec::new() };
        for (&(path, label), outcome) in pictures.iter().zip(outcomes) {
            match outcome {
                Ok((has_colour, fingerprint)) => {
                    self.found_colour |= has_colour;
                    decoded.labels.push(label);
                    decoded.fingerprints.push(fingerprint);
                }
                Err(error) => {
                    let name = shown(path.strip_prefix(self.root).unwrap_or(path));
                    self.unreadable.push(format!("{name} ({})", text::plain(&error.to_string()).trim()));
                }
            }
        }
        Ok(decoded)
    }
}
