//! `run.json`: what a run is, and where it stands.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{MANIFEST, Owner, version1};
use crate::digest::Digest;
use crate::disk;
use crate::model::{Options, Origin};
use crate::run::{Contents, Header, Replan, Run, Settings, Status, Traits};

pub(super) const VERSION: u64 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u64,
    /// As it was last written. A kill leaves no word, so [`Liveness`](super::Liveness) gives the true one.
    pub status: Status,
    pub reason: Option<String>,
    pub owner: Option<Owner>,
    /// Counts the starts, each of which may take back the records after the last checkpoint.
    pub attempt: u32,
    /// Tells a checkpoint that has gone from one that was never written.
    pub has_checkpoint: bool,
    /// What the user called the run.
    pub name: Option<String>,
    pub model: Origin,
    /// Of the text of `preset.yaml`.
    pub preset: Option<Digest>,
    pub options: Options,
    pub settings: Settings,
    /// The threads that it trains with, whether or not the settings ask for a number.
    pub threads: usize,
    pub replans: Vec<Replan>,
    /// Where its final weights are still to go.
    pub save: Option<PathBuf>,
    pub traits: Traits,
    pub contents: Contents,
    pub header: Header,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let read = || {
            let json: serde_json::Value = serde_json::from_slice(&fs::read(&path)?)?;
            match json["version"].as_u64() {
                Some(1) => version1::migrate(json, folder),
                Some(VERSION) => Ok(serde_json::from_value(json)?),
                Some(VERSION..) => bail!("it was written by a later cnn-tui; update this one"),
                _ => bail!("it does not describe a run"),
            }
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        disk::write_json(&folder.join(MANIFEST), self)
    }

    /// The run, without its records.
    pub fn run(&self, folder: &Path) -> Run {
        Run {
            name: self.name.clone(),
            traits: self.traits.clone(),
            contents: self.contents,
            settings: self.settings.clone(),
            replans: self.replans.clone(),
            header: self.header.clone(),
            status: self.status,
            reason: self.reason.clone(),
            folder: Some(folder.to_owned()),
            ..Run::default()
        }
    }

    /// Where its final weights are still to go. A folder may come from anyone, so it never names another kind of file.
    pub fn pending_save(&self) -> Option<PathBuf> {
        let is_for_weights = |path: &PathBuf| {
            let extension = path.extension().unwrap_or_default();
            extension.eq_ignore_ascii_case("safetensors") || extension.eq_ignore_ascii_case("onnx")
        };
        self.save.clone().filter(is_for_weights)
    }

    /// Takes in what may have changed since the run was planned.
    pub(super) fn follow(&mut self, run: &Run) {
        self.settings.length = run.settings.length;
        self.settings.data = run.settings.data.absolute();
        self.replans.clone_from(&run.replans);
        self.contents = run.contents;
        self.header = run.header.clone();
    }
}
