//! The files under `presets/`, embedded in the binary.

use std::sync::Arc;

use include_dir::{Dir, include_dir};

use super::{blocks, offers};
use crate::text;
use crate::yaml::File;

static PRESETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/presets");

fn yaml_files(
    folder: &'static Dir<'static>,
) -> impl Iterator<Item = (&'static str, &'static include_dir::File<'static>)> {
    folder.files().filter_map(|file| Some((file.path().file_name()?.to_str()?.strip_suffix(".yaml")?, file)))
}

fn open(file: &include_dir::File<'_>) -> Option<Arc<File>> {
    Some(File::built_in(file.path().to_str()?, file.contents_utf8()?))
}

/// The built-in presets, with numbers in their natural order: `resnet50` before `resnet101`.
pub fn names() -> Vec<&'static str> {
    let mut names: Vec<_> = yaml_files(&PRESETS).map(|(name, _)| name).collect();
    names.sort_by_key(|name| (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), *name));
    names
}

/// A built-in preset or, for the name of a shared block, a preset that is just that block.
pub fn built_in_file(name: &str) -> Option<Arc<File>> {
    match yaml_files(&PRESETS).find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some((_, file)) => open(file),
        None if name.contains(['.', '/']) => None,
        None => offers::block_file(name),
    }
}

/// The shared blocks, each of which opens by its name.
pub fn block_names() -> Vec<&'static str> {
    blocks::shared().iter().map(|block| block.name.as_str()).collect()
}

/// The files of a folder under `presets/`, by name.
pub fn built_in_folder(folder: &str) -> Vec<(&'static str, Arc<File>)> {
    let files = PRESETS.get_dir(folder).into_iter().flat_map(yaml_files);
    let mut files: Vec<_> = files.filter_map(|(name, file)| Some((name, open(file)?))).collect();
    files.sort_by_key(|(name, _)| *name);
    files
}

pub(super) fn unknown(name: &str) -> String {
    let guess = text::nearest(name, &[names(), block_names()].concat())
        .map(|name| format!("did you mean `{name}`? "))
        .unwrap_or_default();
    format!("`{name}` is neither a preset nor a file; {guess}`cnn-tui list` shows the presets")
}
