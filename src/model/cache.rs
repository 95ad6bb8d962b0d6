//! The ONNX files that Python made, each good for as long as the files that it was made from hold what they did.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::digest::Digest;
use crate::disk;

/// Home folders on clusters have quotas of a few gigabytes.
const LIMIT_BYTES: u64 = 1_000_000_000;
/// What was used this recently may be open in another program, or waited for by a queued run.
const IN_USE: Duration = Duration::from_secs(60 * 60);

pub(super) struct Cache(PathBuf);

pub(super) struct Entry {
    pub model: PathBuf,
    /// The user's own files that it was made from.
    pub sources: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    own: Vec<PathBuf>,
    libraries: Vec<PathBuf>,
}

pub(super) fn contents(path: &Path) -> Result<Digest> {
    Ok(Digest::default().bulk(&disk::read_file(path)?))
}

impl Cache {
    pub fn of_user() -> Result<Self> {
        let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let base = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Ok(Self(base.context("there is no home folder for a cache; set XDG_CACHE_HOME")?.join("cnn-tui/models")))
    }

    fn file(&self, digest: Digest, extension: &str) -> PathBuf {
        self.0.join(String::from(digest)).with_extension(extension)
    }

    /// The model's name comes from all that went into it, so a file is never replaced by another model.
    fn entry(&self, key: Digest, index: Index) -> Result<Entry> {
        let mut digest = key;
        for path in index.own.iter().chain(&index.libraries) {
            digest = digest.digest(contents(path)?);
        }
        Ok(Entry { model: self.file(digest, "onnx"), sources: index.own })
    }

    pub fn find(&self, key: Digest) -> Option<Entry> {
        let index = serde_json::from_slice(&fs::read(self.file(key, "json")).ok()?).ok()?;
        let entry = self.entry(key, index).ok()?;
        // Many file systems do not note a read by themselves.
        let _ = File::open(&entry.model).ok()?.set_times(fs::FileTimes::new().set_accessed(SystemTime::now()));
        Some(entry)
    }

    /// A folder from which a file can be moved in.
    pub fn scratch(&self) -> Result<TempDir> {
        let made = fs::create_dir_all(&self.0).and_then(|()| TempDir::new_in(&self.0));
        made.with_context(|| format!("cannot write in {}; set XDG_CACHE_HOME to another folder", self.0.display()))
    }

    pub fn store(&self, key: Digest, model: &Path, own: Vec<PathBuf>, libraries: Vec<PathBuf>) -> Result<Entry> {
        let index = Index { own, libraries };
        disk::write_json(&self.file(key, "json"), &index)?;
        let entry = self.entry(key, index)?;
        File::open(model)?.sync_all()?;
        fs::rename(model, &entry.model)?;
        self.prune();
        Ok(entry)
    }

    /// Removes what was used longest ago down to the limit, and the folders of exports that were killed.
    fn prune(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let found = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
        let age = |found: &fs::Metadata| found.accessed().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        let mut size = 0;
        for (path, found) in found.sorted_by_cached_key(|(_, found)| age(found)) {
            size += found.len();
            if age(&found) > IN_USE && (found.is_dir() || size > LIMIT_BYTES) {
                let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            }
        }
    }
}
