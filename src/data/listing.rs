//! What a folder holds, and its names as text.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use walkdir::WalkDir;

use crate::text;

/// With formats that cannot be read, so that such pictures are reported instead of being taken for stray files.
const PICTURE_EXTENSIONS: &[&str] = &[
    "png", "jpg", "jpeg", "jpe", "jfif", "gif", "bmp", "webp", "tif", "tiff", "ppm", "pgm", "pbm", "pnm", "heic",
    "heif", "avif", "jp2", "jxl", "dcm",
];

/// Sorted by name, without hidden entries.
#[derive(Clone)]
pub struct Listing {
    pub path: PathBuf,
    pub files: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
}

impl Listing {
    pub fn of(path: &Path) -> Result<Self> {
        let entries = fs::read_dir(path).and_then(|entries| entries.map_ok(|entry| entry.path()).try_collect());
        let mut entries: Vec<PathBuf> = entries.with_context(|| format!("cannot list {}", shown(path)))?;
        entries.retain(|entry| !is_hidden(entry));
        entries.sort();
        let (folders, files) = entries.into_iter().partition(|entry| entry.is_dir());
        Ok(Self { path: path.to_owned(), files, folders })
    }

    pub fn file(&self, name: &str) -> Option<&Path> {
        named(&self.files, name)
    }

    pub fn folder(&self, name: &str) -> Option<&Path> {
        named(&self.folders, name)
    }

    /// Those that are in no folder below it.
    pub fn pictures(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|file| is_picture(file))
    }
}

fn named<'a>(entries: &'a [PathBuf], name: &str) -> Option<&'a Path> {
    let has_name = |entry: &&PathBuf| entry.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
    entries.iter().find(has_name).map(PathBuf::as_path)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX")
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

pub fn is_picture(path: &Path) -> bool {
    has_extension(path, PICTURE_EXTENSIONS)
}

/// The pictures in and below `folder`, in order of their names. What cannot be listed is there too, so that reading
/// it reports the cause.
pub fn find_pictures(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())).filter_map(|entry| match entry {
        Ok(entry) if entry.file_type().is_dir() || !is_picture(entry.path()) => None,
        Ok(entry) => Some(entry.into_path()),
        // A link back up the tree hides nothing.
        Err(error) if error.loop_ancestor().is_some() => None,
        Err(error) => error.path().map(Path::to_owned),
    })
}

pub fn file_name(path: &Path) -> String {
    shown(path.file_name().map_or(path, Path::new))
}

/// A path that is safe to print. Bytes that are not text are spelled out, so that different names stay different.
pub fn shown(path: &Path) -> String {
    let mut name = String::new();
    for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() {
                name.extend(character.escape_default());
            } else {
                name.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(name, "\\x{byte:02x}");
        }
    }
    text::plain(&name).into_owned()
}
