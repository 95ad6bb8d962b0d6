//! A folder with a folder of pictures for each class, with or without training and validation parts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use walkdir::WalkDir;

use super::dataset::{Parts, extract};
use super::labels::some_of;
use super::picture::Picture;
use super::work::{ensure_room_for_images, in_parallel};
use super::{Fit, KINDS, Request, Split, file_name, shown};
use crate::progress::Progress;
use crate::text;

const TRAINING: &[&str] = &["train", "training"];
/// In order of preference: where there is a choice, the test images stay unseen.
const VALIDATION: &[&str] = &["val", "valid", "validation", "test", "testing"];
/// With formats that cannot be read, so that such pictures are reported instead of being taken for stray files.
const PICTURE_EXTENSIONS: &[&str] =
    &["png", "jpg", "jpeg", "jpe", "jfif", "gif", "bmp", "webp", "tif", "tiff", "heic", "avif", "ppm", "pgm"];

/// What a folder holds, sorted by name, without hidden entries.
pub struct Listing {
    pub path: PathBuf,
    pub files: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
}

impl Listing {
    pub fn of(path: &Path) -> Result<Self> {
        let entries = fs::read_dir(path).and_then(|entries| entries.map_ok(|entry| entry.path()).try_collect());
        let entries: Vec<PathBuf> = entries.with_context(|| format!("cannot list {}", shown(path)))?;
        let (folders, files) =
            entries.into_iter().filter(|entry| !is_hidden(entry)).sorted().partition(|entry| entry.is_dir());
        Ok(Self { path: path.to_owned(), files, folders })
    }

    pub fn file(&self, name: &str) -> Option<&Path> {
        named(&self.files, name)
    }

    pub fn folder(&self, name: &str) -> Option<&Path> {
        named(&self.folders, name)
    }

    /// The part called `word`. A longer name such as `seg_train` counts if it holds folders, unlike `bullet_train`.
    fn part(&self, word: &str) -> Result<Option<Self>> {
        let has_word = |name: &str| name.split(|c: char| !c.is_alphabetic()).any(|own| own.eq_ignore_ascii_case(word));
        for folder in self.folders.iter().filter(|folder| has_word(&file_name(folder))) {
            let part = Self::of(folder)?;
            match &part.folders[..] {
                // Unpacking `train.zip` into a folder of its name gives `train/train`.
                [inner] if inner.file_name() == folder.file_name() => return Self::of(inner).map(Some),
                [] if !file_name(folder).eq_ignore_ascii_case(word) => {}
                _ => return Ok(Some(part)),
            }
        }
        Ok(None)
    }

    fn parts(&self, words: &[&str]) -> Result<Vec<Self>> {
        let parts: Vec<Self> = words.iter().filter_map(|word| self.part(word).transpose()).try_collect()?;
        Ok(parts.into_iter().unique_by(|part| part.path.clone()).collect())
    }
}

fn named<'a>(entries: &'a [PathBuf], name: &str) -> Option<&'a Path> {
    entries
        .iter()
        .map(PathBuf::as_path)
        .find(|entry| entry.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX")
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

struct Class {
    name: String,
    pictures: Vec<PathBuf>,
}

/// Keeps account of what is left out on the way.
struct Reader<'a> {
    root: &'a Path,
    progress: &'a Progress,
    notes: Vec<String>,
    unreadable: Vec<String>,
    found_colour: bool,
}

pub fn read(root: &Listing, request: &Request, progress: &Progress) -> Result<Parts> {
    let mut reader =
        Reader { root: &root.path, progress, notes: Vec::new(), unreadable: Vec::new(), found_colour: false };
    let (training, validation) = reader.find_parts(root)?;
    if training.len() < 2 {
        if let Some(npz) = root.files.iter().find(|file| has_extension(file, &["npz"])) {
            bail!("there are no class folders here; to use {0}, give that file: --data {0}", shown(npz));
        }
        bail!(
            "found {} with images, and training needs at least two; {KINDS}",
            text::counted(training.len(), "class folder")
        );
    }
    let classes = training.iter().map(|class| class.name.clone()).collect_vec();
    let (training, validation) = (labelled(training, &classes)?, labelled(validation, &classes)?);

    // Whether any picture has colour is only known once all have been read.
    let mut shape = [request.channels.unwrap_or(3), request.size[0], request.size[1]];
    ensure!(
        matches!(shape[0], 1 | 3),
        "pictures are grey or RGB, and the network takes {} channels; change --input",
        shape[0]
    );
    let count = training.len() + validation.len();
    ensure_room_for_images(count, shape, 1)?;
    progress.start(count as u64);
    let mut parts = [reader.decode(&training, shape)?, reader.decode(&validation, shape)?];
    if request.channels.is_none() && !reader.found_colour {
        shape[0] = 1;
        for (pixels, _) in &mut parts {
            *pixels = pixels.chunks(shape[1] * shape[2]).step_by(3).collect_vec().concat();
        }
    }
    let [train, test] = parts.map(|(pixels, labels)| Split::of_bytes(pixels, labels));

    let Reader { mut notes, unreadable, .. } = reader;
    ensure!(!train.is_empty(), "no training image could be read: {}", some_of(&unreadable));
    if !unreadable.is_empty() {
        notes.insert(
            0,
            format!("skipped {}: {}", text::counted(unreadable.len(), "unreadable image"), some_of(&unreadable)),
        );
    }
    Ok(Parts { shape, classes, train, test: Some(test), notes })
}

fn labelled(folders: Vec<Class>, classes: &[String]) -> Result<Vec<(PathBuf, u32)>> {
    let mut pictures = Vec::new();
    for folder in folders {
        let Some(label) = classes.iter().position(|class| *class == folder.name) else {
            bail!("the validation part has an {}", text::unknown("class", &folder.name, classes))
        };
        pictures.extend(folder.pictures.into_iter().map(|picture| (picture, label as u32)));
    }
    Ok(pictures)
}

impl Reader<'_> {
    fn name(&self, path: &Path) -> String {
        shown(path.strip_prefix(self.root).unwrap_or(path))
    }

    /// The classes of the training part, and those of the validation part if there is one.
    fn find_parts(&mut self, root: &Listing) -> Result<(Vec<Class>, Vec<Class>)> {
        let training = root.parts(TRAINING)?.into_iter().next();
        let mut others = root.parts(VALIDATION)?;
        others.retain(|other| training.as_ref().is_none_or(|training| training.path != other.path));
        // A `train` of nothing but pictures, with no other part beside it, is a class like `bus` and `tram`.
        let Some(training) = training.filter(|training| !training.folders.is_empty() || !others.is_empty()) else {
            return Ok((self.find_classes(root)?, Vec::new()));
        };
        let training = self.find_classes(&training)?;
        let mut validation = Vec::new();
        for other in others {
            if validation.is_empty() {
                validation = self.find_classes(&other)?;
            } else {
                self.notes.push(format!("{} is not used, since there is a validation part", self.name(&other.path)));
            }
        }
        Ok((training, validation))
    }

    fn find_classes(&mut self, part: &Listing) -> Result<Vec<Class>> {
        let loose = part.files.iter().filter(|file| has_extension(file, PICTURE_EXTENSIONS));
        let loose = loose.map(|file| self.name(file)).collect_vec();
        if !loose.is_empty() {
            let count = text::counted(loose.len(), "image");
            self.notes.push(format!("skipped {count} outside any class folder: {}", some_of(&loose)));
        }
        let mut classes = Vec::new();
        for folder in &part.folders {
            match self.find_pictures(folder)? {
                pictures if pictures.is_empty() => {
                    self.notes.push(format!("skipped {}, which has no images", self.name(folder)))
                }
                pictures => classes.push(Class { name: file_name(folder), pictures }),
            }
        }
        Ok(classes)
    }

    fn find_pictures(&mut self, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut pictures = Vec::new();
        let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !is_hidden(entry.path())) {
            self.progress.advance(0)?;
            match entry {
                Ok(entry) if entry.file_type().is_dir() || !has_extension(entry.path(), PICTURE_EXTENSIONS) => {}
                Ok(entry) => pictures.push(entry.into_path()),
                // A link back up the tree has no I/O error, and hides nothing.
                Err(error) => {
                    let name = self.name(error.path().unwrap_or(folder));
                    self.unreadable.extend(error.io_error().map(|cause| format!("{name} ({})", cause.kind())));
                }
            }
        }
        Ok(pictures)
    }

    /// The pixels and labels of the pictures that can be read.
    fn decode(&mut self, pictures: &[(PathBuf, u32)], shape: [usize; 3]) -> Result<(Vec<u8>, Vec<u32>)> {
        let image_len = shape.iter().product();
        let mut pixels = vec![0; pictures.len() * image_len];
        let outcomes = in_parallel(pictures.iter().zip(pixels.chunks_mut(image_len)), |((path, _), out)| {
            let has_colour = Picture::open(path)
                .and_then(|picture| picture.fit_into(shape, Fit::Stretch, out).map(|()| picture.has_colour()));
            self.progress.advance(1).map(|()| has_colour)
        })?;
        let mut labels = Vec::new();
        for ((path, label), outcome) in pictures.iter().zip(&outcomes) {
            match outcome {
                Ok(has_colour) => {
                    self.found_colour |= has_colour;
                    labels.push(*label);
                }
                Err(error) => {
                    self.unreadable.push(format!("{} ({})", self.name(path), text::plain(&error.to_string()).trim()))
                }
            }
        }
        extract(&mut pixels, image_len, &outcomes.iter().map(Result::is_err).collect_vec());
        Ok((pixels, labels))
    }
}
