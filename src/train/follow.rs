//! Reads a run folder that another program may still be writing, perhaps on another machine.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::journal::{self, METRICS};
use super::{Manifest, Status};
use crate::run::Record;

/// A run that has written nothing for this long has probably been killed.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Follower {
    pub path: PathBuf,
    attempt: Option<u32>,
    read: u64,
}

/// What a folder holds that it did not when it was last read.
pub struct News {
    /// The records before these are void, because the run went back to a checkpoint.
    pub starts_over: bool,
    pub records: Vec<Record>,
    pub manifest: Manifest,
    /// Where the run stands, in a word; empty when it is over.
    pub status: &'static str,
}

impl Follower {
    pub fn new(path: PathBuf) -> Self {
        Self { path, attempt: None, read: 0 }
    }

    pub fn poll(&mut self) -> Result<News> {
        let (manifest, mut bytes, mut is_silent) = (Manifest::read(&self.path)?, Vec::new(), false);
        let starts_over = self.attempt != Some(manifest.attempt);
        let start = if starts_over { 0 } else { self.read };
        if let Ok(mut file) = File::open(self.path.join(METRICS)) {
            file.seek(SeekFrom::Start(start))?;
            file.read_to_end(&mut bytes)?;
            is_silent = file.metadata()?.modified()?.elapsed().is_ok_and(|quiet| quiet > PATIENCE);
        }
        let (records, len) = journal::parse(&bytes);
        (self.attempt, self.read) = (Some(manifest.attempt), start + len as u64);
        let status = match manifest.status {
            Status::Waiting => "waiting",
            Status::Running if is_silent && records.is_empty() => "silent",
            Status::Running => "running",
            Status::Stopped => "stopped",
            Status::Finished => "",
        };
        Ok(News { starts_over, records, manifest, status })
    }
}
