//! Data sets and batches. `docs/data.md` describes the formats.

mod array;
mod cifar;
mod classes;
mod crops;
mod dataset;
mod fit;
mod folders;
mod idx;
mod images;
mod labels;
mod listing;
mod numpy;
mod parts;
pub mod pickle;
mod picture;
mod picture_set;
mod preprocessing;
mod sampler;
mod shapes;
mod table;
#[cfg(test)]
mod tests;
mod work;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::progress::Progress;
use crate::run::DataSource;
pub use crops::resized_crops;
use dataset::Loaded;
pub use dataset::{Dataset, Pixels, Split, Standardise, TestSet};
pub use fit::Fit;
pub use labels::some_of;
use listing::{Listing, file_name, has_extension};
pub use listing::{find_pictures, shown};
pub use numpy::read_batch;
use parts::Purpose;
pub use picture::{read_image, read_images};
pub use preprocessing::{FloatRange, Preprocessing};
pub use sampler::{BalancedSampler, Sampler};
pub use shapes::CLASSES as SHAPE_CLASSES;

const KINDS: &str = "the data can be `shapes`, a folder with a folder of pictures for each class, \
                     a CSV file of paths and labels, an .npz file, or a folder of IDX or CIFAR files";

impl DataSource {
    /// Short, for titles and messages.
    fn name(&self) -> String {
        match self {
            Self::Shapes => "shapes".to_owned(),
            Self::Path(path) => file_name(&std::path::absolute(path).unwrap_or_else(|_| path.clone())),
        }
    }
}

/// How many channels the images are given. Only grey and RGB convert into each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channels {
    Own,
    /// These if the images convert to them, and otherwise their own.
    Preferred(usize),
    Required(usize),
}

impl Channels {
    fn wanted(self) -> Option<usize> {
        match self {
            Self::Own => None,
            Self::Preferred(channels) | Self::Required(channels) => Some(channels),
        }
    }

    fn for_images_with(self, own: usize) -> usize {
        match self {
            Self::Required(channels) => channels,
            Self::Preferred(channels) if fit::converts(own, channels) => channels,
            Self::Preferred(_) | Self::Own => own,
        }
    }
}

/// What to load, and the form that it must have.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub source: DataSource,
    pub channels: Channels,
    pub size: [usize; 2],
    /// For picture files. Arrays are always stretched.
    pub fit: Fit,
    /// The network's classes, of which `shapes` uses up to eight. Files bring their own.
    pub classes: usize,
}

impl Request {
    fn shape_for_images_with(&self, channels: usize) -> [usize; 3] {
        [self.channels.for_images_with(channels), self.size[0], self.size[1]]
    }
}

/// Loads a data set at the requested size. Fails early when it would not fit in memory, or `progress` is cancelled.
pub fn load(request: &Request, progress: &Progress) -> Result<Dataset> {
    read(request, Purpose::Training, progress, Loaded::into_dataset)
}

/// Loads only the images to score: the test part, else the validation part, else all of them.
pub fn load_test_set(request: &Request, progress: &Progress) -> Result<TestSet> {
    read(request, Purpose::Scoring, progress, Loaded::into_test_set)
}

fn read<T>(
    request: &Request,
    purpose: Purpose,
    progress: &Progress,
    finish: fn(Loaded, String) -> Result<T>,
) -> Result<T> {
    let is_empty = request.size.contains(&0) || request.channels.wanted() == Some(0);
    ensure!(!is_empty, "an image needs at least one pixel and channel");
    let name = request.source.name();
    match &request.source {
        DataSource::Shapes => finish(shapes::draw(request, purpose, progress)?, name),
        DataSource::Path(path) => {
            let loaded = read_path(path, request, purpose, progress);
            loaded.and_then(|loaded| finish(loaded, name)).with_context(|| shown(path))
        }
    }
}

/// Recognises the kind of data at `path`. Errors name files from there on.
fn read_path(path: &Path, request: &Request, purpose: Purpose, progress: &Progress) -> Result<Loaded> {
    ensure!(path.try_exists()?, "there is no such file or folder; {KINDS}");
    if path.is_dir() {
        return read_folder(path, request, purpose, progress);
    }
    ensure!(fs::metadata(path)?.is_file(), "this is not a regular file; {KINDS}");
    let name = file_name(path).to_lowercase();
    let beside = || Listing::of(&path.with_file_name("."));
    if let Some(set) = idx::set_of(&name) {
        idx::read(&beside()?, &set, request, purpose, progress)
    } else if let Some(format) = cifar::Format::of(&name) {
        format.read(&beside()?, request, purpose, progress)
    } else if has_extension(path, table::EXTENSIONS) {
        table::list(path, purpose)?.read(request, progress)
    } else if has_extension(path, &["xlsx", "xls", "ods", "numbers"]) {
        bail!("this is a spreadsheet's own file; save it as CSV")
    } else if [".zip", ".tar", ".tar.gz", ".tgz"].iter().any(|ending| name.ends_with(ending)) {
        bail!("this is an archive; unpack it and give the folder")
    } else {
        numpy::read(path, request, purpose, progress)
    }
}

fn read_folder(path: &Path, request: &Request, purpose: Purpose, progress: &Progress) -> Result<Loaded> {
    const MAX_WRAPPERS: usize = 4;
    let mut listing = Listing::of(path)?;
    for _ in 0..MAX_WRAPPERS {
        let Some(inner) = wrapped_by(&listing)? else { break };
        listing = inner;
    }
    if let Some(set) = idx::only_set(&listing)? {
        idx::read(&listing, &set, request, purpose, progress)
    } else if let Some(format) = cifar::Format::among(&listing) {
        format.read(&listing, request, purpose, progress)
    } else {
        folders::list(&listing, purpose, progress)?.read(request, progress)
    }
}

/// Downloads and unpacked archives wrap the data in a few folders, as in torchvision's `data/MNIST/raw`.
fn wrapped_by(listing: &Listing) -> Result<Option<Listing>> {
    if holds_arrays(listing)? {
        return Ok(None);
    }
    if let Some(raw) = listing.folder("raw") {
        let raw = Listing::of(raw)?;
        if holds_arrays(&raw)? {
            return Ok(Some(raw));
        }
    }
    let [only] = &listing.folders[..] else { return Ok(None) };
    let inner = Listing::of(only)?;
    // A lone folder of pictures is a class.
    let is_wrapped = holds_arrays(&inner)? || (!inner.folders.is_empty() && inner.pictures().next().is_none());
    let has_several_folders = inner.folders.len() > 1;
    Ok((is_wrapped || has_several_folders).then_some(inner))
}

fn holds_arrays(listing: &Listing) -> Result<bool> {
    Ok(idx::only_set(listing)?.is_some() || cifar::Format::among(listing).is_some())
}
