//! Reads run folders that another program may still be writing, perhaps on another machine.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::plan::is_plan;
use super::{Liveness, MANIFEST, METRICS, Manifest, complete_plans, journal};
use crate::run::{self, Record, Run, RunEvent, Status};

/// The run folders in `path`: itself, or those of a sweep or a job array below it.
pub fn find_runs(path: &Path) -> Result<Vec<PathBuf>> {
    ensure!(path.is_dir(), "{} is not a folder; `train --out FOLDER` makes one", path.display());
    let files = || walkdir::WalkDir::new(path).max_depth(4).sort_by_file_name().into_iter().flatten();
    let mut found = files().collect_vec();
    let planned = found.iter().filter(|file| is_plan(file.file_name())).filter_map(|file| file.path().parent());
    let planned = planned.map(Path::to_owned).collect_vec();
    if !planned.is_empty() {
        for root in planned {
            // Someone who may only read sees the folders that there are.
            let _ = complete_plans(&root);
        }
        found = files().collect();
    }
    // A folder that has lost its description is still a run's, and is to be named as damaged.
    let marks = found.iter().filter(|file| file.file_name() == MANIFEST || is_orphaned_journal(file.path()));
    Ok(marks.filter_map(|file| file.path().parent()).dedup().map(Path::to_owned).collect())
}

fn is_orphaned_journal(path: &Path) -> bool {
    path.ends_with(METRICS) && path.with_file_name(super::PRESET).exists() && !path.with_file_name(MANIFEST).exists()
}

/// The runs in some folders, as they stand now.
#[derive(Default)]
pub struct Listing {
    pub runs: Vec<(Run, Manifest)>,
    /// What is wrong with each folder that cannot be read.
    pub damaged: Vec<anyhow::Error>,
}

pub fn list_runs(folders: &[PathBuf]) -> Result<Listing> {
    let paths: Vec<PathBuf> = folders.iter().map(|folder| find_runs(folder)).flatten_ok().try_collect()?;
    let mut listing = Listing::default();
    let mut liveness = Liveness::default();
    for path in paths.into_iter().unique_by(|path| path.canonicalize().ok()) {
        match Follower::new(path).read_whole(&mut liveness) {
            Ok(found) => listing.runs.push(found),
            Err(error) => listing.damaged.push(error),
        }
    }
    run::relabel(listing.runs.iter_mut().map(|(run, _)| run), None);
    Ok(listing)
}

/// Tells when a file has been replaced.
type Stamp = (u64, SystemTime);

pub struct Follower {
    pub path: PathBuf,
    manifest: Option<(Stamp, Manifest)>,
    /// The bytes of the journal that have been given.
    read: u64,
    status: (Status, Option<String>),
    has_diverged: bool,
}

impl Follower {
    pub fn new(path: PathBuf) -> Self {
        Self { path, manifest: None, read: 0, status: Default::default(), has_diverged: false }
    }

    pub fn status(&self) -> (Status, Option<String>) {
        self.status.clone()
    }

    pub fn read_whole(&mut self, liveness: &mut Liveness) -> Result<(Run, Manifest)> {
        self.read = 0;
        self.has_diverged = false;
        let manifest = self.look(liveness)?;
        let mut run = manifest.run(&self.path);
        run.metrics.extend(self.new_records()?);
        (run.status, run.reason) = self.status();
        Ok((run, manifest))
    }

    /// What has happened since the last look. The first gives the whole run.
    pub fn poll(&mut self, liveness: &mut Liveness) -> Result<Vec<RunEvent>> {
        let before = self.status();
        let known = self.manifest.as_ref().map(|(stamp, manifest)| (*stamp, manifest.attempt));
        if !before.0.is_active() && known.is_some_and(|(stamp, _)| self.stamp().is_ok_and(|now| now == stamp)) {
            return Ok(Vec::new());
        }
        let attempt = self.look(liveness)?.attempt;
        if known.is_none_or(|(_, known)| known != attempt) {
            let (run, _) = self.read_whole(liveness)?;
            return Ok(vec![RunEvent::Whole(Box::new(run))]);
        }
        let mut events = Vec::new();
        let records = self.new_records()?;
        if !records.is_empty() {
            events.push(RunEvent::Records(records));
        }
        if self.status != before {
            events.push(RunEvent::Status(self.status.0, self.status.1.clone()));
        }
        Ok(events)
    }

    /// Opening a file, unlike asking for its metadata, makes NFS check with the server.
    fn stamp(&self) -> Result<Stamp> {
        let found = File::open(self.path.join(MANIFEST))?.metadata()?;
        Ok((found.ino(), found.modified()?))
    }

    /// Reads the manifest if it has changed, and works out the status.
    fn look(&mut self, liveness: &mut Liveness) -> Result<Manifest> {
        loop {
            let stamp = self.stamp().ok();
            let manifest = match &self.manifest {
                Some((known, manifest)) if Some(*known) == stamp => manifest.clone(),
                _ => Manifest::read(&self.path)?,
            };
            let status = liveness.status(&self.path, &manifest);
            // A run that has just ended in order would look like one that was killed.
            if self.stamp().ok() == stamp {
                self.manifest = stamp.map(|stamp| (stamp, manifest.clone()));
                self.status = if self.has_diverged && status.0.is_over() { (Status::Diverged, None) } else { status };
                return Ok(manifest);
            }
        }
    }

    fn new_records(&mut self) -> Result<Vec<Record>> {
        let mut bytes = Vec::new();
        if let Ok(mut file) = File::open(self.path.join(METRICS)) {
            file.seek(SeekFrom::Start(self.read))?;
            file.read_to_end(&mut bytes)?;
        }
        let (records, len) = journal::parse(&bytes);
        self.read += len as u64;
        // Version 1 called such a run finished.
        self.has_diverged |= records.iter().any(|record| matches!(record, Record::Step { loss, .. } if loss.is_nan()));
        if self.has_diverged && self.status.0.is_over() {
            self.status.0 = Status::Diverged;
        }
        Ok(records)
    }
}
