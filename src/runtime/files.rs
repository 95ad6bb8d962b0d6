//! The files that the explorer writes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::Runtime;
use crate::app::{Contents, Event, RunId};
use crate::formats::onnx::is_onnx;
use crate::formats::{write_bytes, write_text};
use crate::model::Model;
use crate::report::figure;
use crate::run::Run;
use crate::train::{Job, RunFolder, State, create_folders};
use crate::{preset, text};

/// No shell has seen a path that was typed in the explorer.
pub(super) fn expanded(path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest))
}

/// The file to edit: the user's own, or a copy in the current folder. An earlier copy is opened, never replaced.
pub fn editable_copy(model: &Model) -> Result<PathBuf> {
    let is_own_text = |path: &PathBuf| *path == Path::new(&model.location) && !is_onnx(path);
    if let Some(own) = model.paths().into_iter().next().filter(is_own_text) {
        return Ok(own);
    }
    let path = PathBuf::from(format!("my-{}.yaml", model.name.replace(['/', '\\'], "-")));
    if !path.exists() {
        // A preset that only extends another has no layers to edit, so it is written out in full.
        let as_written = preset::built_in_file(&model.location)
            .map(|file| file.text.clone())
            .filter(|text| text.contains("\nlayers:"));
        write_text(&path, &as_written.map_or_else(|| model.to_yaml(&Default::default()), Ok)?)?;
    }
    Ok(path)
}

impl Runtime {
    pub(super) fn write(&mut self, path: PathBuf, contents: Contents) {
        let name = text::plain(&path.to_string_lossy()).into_owned();
        if path.is_file() && self.spared.replace(path.clone()).as_ref() != Some(&path) {
            return self
                .mail
                .send(Event::Said(Err(format!("{name} is there already; give the same command again to replace it"))));
        }
        self.spared = None;
        let ids = match &contents {
            Contents::Runs(runs) => runs.iter().map(|(id, _)| *id).collect(),
            Contents::Weights(id) => vec![*id],
            _ => Vec::new(),
        };
        let rested: Option<Vec<_>> = ids.iter().map(|&id| self.runs.at_rest(id)).collect();
        self.writers.push(self.mail.later(move |mail| {
            let rested = rested.context("a run is saved when it is over or paused; Space pauses")?;
            let (bytes, mut said) = (|bytes: Vec<u8>| write_bytes(&path, bytes), format!("wrote {name}"));
            match contents {
                Contents::Text(text) => write_text(&path, &text)?,
                Contents::Figure(plot) => bytes(figure::bytes(&plot, &path)?)?,
                Contents::Network(model, network, format) => {
                    let (file, note) = model.export(&network, format)?;
                    said.extend(note.map(|note| format!("; {}", text::plain(&note))));
                    bytes(file)?
                }
                Contents::Weights(_) => rested.iter().try_for_each(|rest| rest.0.save(&path, &rest.1))?,
                Contents::Runs(runs) => {
                    keep(&path, &runs, &rested.iter().map(|rest| &**rest).collect_vec())?;
                    mail.send(Event::Kept(ids));
                }
            }
            Ok(Event::Said(Ok(said)))
        }));
    }
}

fn keep(path: &Path, runs: &[(RunId, Run)], rested: &[&(Job, State)]) -> Result<()> {
    let jobs = runs.iter().zip(rested).map(|((_, run), (job, _))| (job, run.label.as_str())).collect_vec();
    for (folder, (_, run), (job, state)) in itertools::izip!(create_folders(path, &jobs)?, runs, rested) {
        RunFolder::save(&folder, job, run, state)?;
    }
    Ok(())
}
