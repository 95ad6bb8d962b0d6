//! The state folder: runs that were kept without being asked for, files that were replaced, and the explorer's place.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::plan::as_file_name;
use super::{CHECKPOINT, Liveness, MANIFEST, Manifest, Naming, Root, WEIGHTS, find_runs};
use crate::disk;

/// Megabytes that the folder may take, in place of the usual limit.
const LIMIT_VARIABLE: &str = "CNN_TUI_STATE_MB";
/// Home folders on clusters have quotas of a few gigabytes.
const USUAL_LIMIT_MB: u64 = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StateFolder {
    pub path: PathBuf,
    /// In bytes.
    pub limit: u64,
}

/// What gives way when the folder is over its limit, the first first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Expendable {
    OptimizerOfFinishedRun,
    OptimizerOfStoppedRun,
    Weights,
    WholeRun,
}

fn size_of(path: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(path).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

fn modified(path: &Path) -> SystemTime {
    path.metadata().and_then(|found| found.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}

impl StateFolder {
    /// `None` for a user with no home.
    pub fn of_user() -> Option<Self> {
        let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let base = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
        let megabytes = std::env::var(LIMIT_VARIABLE).ok().and_then(|limit| limit.trim().parse().ok());
        Some(Self { path: base.join("cnn-tui"), limit: megabytes.unwrap_or(USUAL_LIMIT_MB).saturating_mul(1_000_000) })
    }

    pub fn runs(&self) -> PathBuf {
        self.path.join("runs")
    }

    fn replaced(&self) -> PathBuf {
        self.path.join("replaced")
    }

    pub fn holds(&self, folder: &Path) -> bool {
        folder.starts_with(self.runs())
    }

    /// Only its user may look in, since copies of private files come here.
    pub fn make(&self) -> std::io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)
    }

    /// A new folder in `parent`, whose number comes after all that are there.
    fn numbered_folder(&self, parent: &Path, name: &str) -> Result<PathBuf> {
        let make = || {
            self.make()?;
            fs::create_dir_all(parent)?;
            let number_of = |entry: fs::DirEntry| entry.file_name().to_str()?.split('-').next()?.parse::<u32>().ok();
            let mut number = u64::from(fs::read_dir(parent)?.flatten().filter_map(number_of).max().unwrap_or(0));
            loop {
                number += 1;
                let path = parent.join(format!("{number:04}-{}", as_file_name(name)));
                match fs::create_dir(&path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    made => return made.map(|()| path),
                }
            }
        };
        make().with_context(|| format!("cannot write in {}", self.path.display()))
    }

    /// A place for a run or a sweep of `model`.
    pub fn new_root(&self, model: &str) -> Result<Root> {
        Root::claim(&self.numbered_folder(&self.runs(), model)?, Naming::ByLabel)
    }

    /// Keeps what `file` holds now, and gives where.
    pub(super) fn put_aside(&self, file: &Path) -> Result<PathBuf> {
        let name = file.file_name().unwrap_or_default();
        // Files are replaced by renaming, so a second link keeps the old contents at no cost.
        let target = file.canonicalize()?;
        let folder = self.numbered_folder(&self.replaced(), &file.file_stem().unwrap_or_default().to_string_lossy())?;
        let copy = folder.join(name);
        if fs::hard_link(&target, &copy).is_err() {
            disk::copy_file(&target, &copy).inspect_err(|_| _ = fs::remove_dir(&folder))?;
        }
        Ok(copy)
    }

    /// Removes a run that now lives elsewhere, or that never began.
    pub fn discard(&self, folder: &Path) {
        if self.holds(folder) {
            let _ = fs::remove_dir_all(folder);
            if let Some(root) = folder.parent() {
                Root::remove_if_free(root);
            }
        }
    }

    /// Brings the folder within its limit, oldest first. The latest run, the latest replaced file and runs that are
    /// training are spared, whatever their size.
    pub fn prune(&self) {
        let mut size = size_of(&self.path);
        if size <= self.limit {
            return;
        }
        for (kind, _, path) in self.expendables().into_iter().sorted() {
            if size <= self.limit {
                return;
            }
            size = size.saturating_sub(size_of(&path));
            match kind {
                Expendable::WholeRun => self.discard(&path),
                _ if path.is_dir() => _ = fs::remove_dir_all(&path),
                _ => _ = fs::remove_file(&path),
            }
        }
    }

    fn expendables(&self) -> Vec<(Expendable, SystemTime, PathBuf)> {
        let mut found = Vec::new();
        let replaced = fs::read_dir(self.replaced()).into_iter().flatten().flatten().map(|entry| entry.path());
        for folder in replaced.sorted().rev().skip(1) {
            found.push((Expendable::Weights, modified(&folder), folder));
        }
        let mut liveness = Liveness::default();
        let runs = find_runs(&self.runs()).unwrap_or_default();
        let dated = runs.into_iter().map(|folder| (modified(&folder.join(MANIFEST)), folder));
        for (time, folder) in dated.sorted().rev().skip(1) {
            let status = Manifest::read(&folder).ok().map(|manifest| liveness.status(&folder, &manifest).0);
            let checkpoint = match status {
                Some(status) if status.is_active() => continue,
                // A run that was killed has its only weights in its checkpoint.
                _ if !folder.join(WEIGHTS).exists() => Expendable::Weights,
                Some(status) if status.is_over() => Expendable::OptimizerOfFinishedRun,
                _ => Expendable::OptimizerOfStoppedRun,
            };
            found.push((checkpoint, time, folder.join(CHECKPOINT)));
            found.push((Expendable::Weights, time, folder.join(WEIGHTS)));
            found.push((Expendable::WholeRun, time, folder));
        }
        found
    }
}
