//! Data sets and batches. `docs/data.md` describes the formats.

mod array;
mod cifar;
mod dataset;
mod fit;
mod folders;
mod idx;
mod images;
mod labels;
mod numpy;
mod picture;
mod sampler;
mod shapes;
#[cfg(test)]
mod tests;
mod work;

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::progress::Progress;
use crate::text;
use dataset::Parts;
pub use dataset::{Dataset, Pixels, Split, Standardise};
pub use fit::Fit;
use folders::Listing;
pub use numpy::read_batch;
pub use picture::read_image;
pub use sampler::Sampler;

const KINDS: &str = "the data can be `shapes`, an .npz file, a folder of IDX or CIFAR binary files, \
                     or a folder with a folder of PNG or JPEG images for each class";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Shapes,
    Path(PathBuf),
}

impl Source {
    pub fn parse(text: &str) -> Self {
        if text == "shapes" { Self::Shapes } else { Self::Path(text.into()) }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shapes => f.write_str("shapes"),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

/// What to load, and the form that it must have.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub source: Source,
    /// `None` keeps the data's own channels; otherwise grey and RGB are converted into each other.
    pub channels: Option<usize>,
    pub size: [usize; 2],
    /// The network's classes, of which `shapes` uses up to eight. Files bring their own.
    pub classes: usize,
}

/// Loads a data set at the requested size. Fails early when it would not fit in memory, or `progress` is cancelled.
pub fn load(request: &Request, progress: &Progress) -> Result<Dataset> {
    ensure!(!request.size.contains(&0) && request.channels != Some(0), "an image needs at least one pixel and channel");
    match &request.source {
        Source::Shapes => shapes::draw(request, progress)?.into_dataset("shapes".to_owned()),
        Source::Path(path) => {
            let name = file_name(&std::path::absolute(path).unwrap_or_else(|_| path.clone()));
            let dataset = read(path, request, progress).and_then(|parts| parts.into_dataset(name));
            dataset.with_context(|| shown(path))
        }
    }
}

/// Recognises the kind of data at `path`. Errors name files from there on.
fn read(path: &Path, request: &Request, progress: &Progress) -> Result<Parts> {
    ensure!(path.try_exists()?, "there is no such file or folder; {KINDS}");
    if path.is_dir() {
        return read_folder(path, request, progress);
    }
    ensure!(fs::metadata(path)?.is_file(), "this is not a regular file; {KINDS}");
    let name = file_name(path).to_lowercase();
    let beside = || Listing::of(&path.with_file_name("."));
    if let Some(set) = idx::set_of(&name) {
        idx::read(&beside()?, &set, request, progress)
    } else if let Some(format) = cifar::Format::of(&name) {
        format.read(&beside()?, request, progress)
    } else if [".zip", ".tar", ".tar.gz", ".tgz"].iter().any(|ending| name.ends_with(ending)) {
        bail!("this is an archive; unpack it and give the folder")
    } else {
        numpy::read(path, request, progress)
    }
}

fn read_folder(path: &Path, request: &Request, progress: &Progress) -> Result<Parts> {
    let mut listing = Listing::of(path)?;
    // Downloads and unpacked archives wrap the data in a few folders, as in torchvision's `data/MNIST/raw`.
    for _ in 0..4 {
        if let Some(set) = idx::only_set(&listing)? {
            return idx::read(&listing, &set, request, progress);
        }
        if let Some(format) = cifar::Format::among(&listing)? {
            return format.read(&listing, request, progress);
        }
        match (listing.folder("raw"), listing.folders.as_slice()) {
            (Some(raw), _) if idx::only_set(&Listing::of(raw)?)?.is_some() => listing = Listing::of(raw)?,
            (_, [only]) => listing = Listing::of(only)?,
            _ => break,
        }
    }
    folders::read(&listing, request, progress)
}

fn file_name(path: &Path) -> String {
    shown(path.file_name().map_or(path, Path::new))
}

fn shown(path: &Path) -> String {
    text::plain(&path.to_string_lossy()).into_owned()
}
