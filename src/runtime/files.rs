//! The files that the explorer writes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Runtime;
use crate::app::{Event, Output};
use crate::disk::{check_writable, write_bytes};
use crate::formats::onnx::is_onnx;
use crate::model::{ExportFormat, Model};
use crate::report::figure;
use crate::run::{RunEvent, RunId};
use crate::schedule::Submission;
use crate::store::outputs::{self, Kind, Outputs};
use crate::yaml::File;
use crate::{preset, text};

/// No shell has seen a path that was typed in the explorer.
pub(super) fn expanded(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The file to edit: the user's own, or a copy in the current folder. An earlier copy is opened, never replaced.
pub fn editable_copy(model: &Model) -> Result<PathBuf> {
    let is_code = |path: &PathBuf| model.location.starts_with(&format!("{}:", path.display()));
    let is_own_text = |path: &PathBuf| *path == Path::new(&model.location) && !is_onnx(path) || is_code(path);
    if let Some(own) = model.paths().into_iter().next().filter(is_own_text) {
        return Ok(own);
    }
    let path = PathBuf::from(format!("my-{}.yaml", model.name.replace(['/', '\\', ':'], "-")));
    if !path.exists() && !model.edits().is_empty() {
        write_bytes(&path, model.to_saved_text(&Default::default(), &path)?)?;
    } else if !path.exists() {
        // A preset that only extends another has no layers to edit, so it is written out in full.
        let as_written = preset::built_in_file(&model.location)
            .map(|file| file.text.clone())
            .filter(|text| text.contains("\nlayers:"));
        write_bytes(&path, as_written.map_or_else(|| model.to_yaml(&Default::default()), Ok)?)?;
    }
    Ok(path)
}

fn check(guard: &mut Outputs, path: &Path, output: &Output) -> Result<()> {
    match output {
        Output::Table(_) => guard.check(path, Kind::Table),
        Output::Preset(_) => guard.check(path, Kind::Network(ExportFormat::Yaml)),
        Output::Figure(_) | Output::Picture(..) => guard.check(path, Kind::Figure),
        Output::Network(_, _, format) => guard.check(path, Kind::Network(*format)),
        Output::Weights { run, .. } => guard.check_weights(path, &run.network),
    }
}

impl Runtime {
    fn complain(&self, error: &anyhow::Error) {
        self.mail.send(Event::Said(Err(format!("{error:#}"))));
    }

    pub(super) fn write(&mut self, path: PathBuf, output: Output, mut guard: Outputs) {
        let name = text::plain(&path.to_string_lossy()).into_owned();
        let own = match &output {
            Output::Network(model, _, ExportFormat::Yaml) if model.is_preset_at(&path) => Some(model.clone()),
            _ => None,
        };
        if let Err(error) = if own.is_some() { check_writable(&path) } else { check(&mut guard, &path, &output) } {
            return self.complain(&error);
        }
        // Saving over the preset's own file loses nothing, unless that has changed since it was read.
        let is_as_read =
            own.as_ref().is_some_and(|model| File::read(&path).is_ok_and(|file| model.text() == Some(&file.text)));
        if path.is_file() && !is_as_read && self.spared.replace(path.clone()).as_ref() != Some(&path) {
            return self
                .complain(&anyhow::anyhow!("{name} is there already; give the same command again to replace it"));
        }
        self.spared = None;
        let lent = match &output {
            Output::Weights { id, folder, .. } => Some(self.borrow_weights(*id, folder.clone())),
            Output::Table(_) | Output::Preset(_) | Output::Figure(_) | Output::Picture(..) | Output::Network(..) => {
                None
            }
        };
        let state = self.state_folder.clone();
        self.writers.retain(|writer| !writer.is_finished());
        self.writers.push(self.mail.later(move |mail| {
            let state = state.as_ref();
            let replace = |format, bytes: &[u8]| {
                outputs::replace(&path, Kind::Network(format), state, || write_bytes(&path, bytes))
            };
            let mut said = vec![format!("wrote {name}")];
            match output {
                Output::Table(text) => write_bytes(&path, text)?,
                Output::Figure(svg) => write_bytes(&path, figure::encoded(svg, &path)?)?,
                Output::Picture(found, sheet) => write_bytes(&path, sheet.png(&found)?)?,
                Output::Preset(text) => said.extend(replace(ExportFormat::Yaml, text.as_bytes())?),
                Output::Network(model, network, ExportFormat::Yaml) if own.is_some() || !model.edits().is_empty() => {
                    let text = model.to_saved_text(&network.choices, &path)?;
                    if own.is_some() {
                        mail.send(Event::Saving(model.clone(), text.clone()));
                    }
                    said.extend(replace(ExportFormat::Yaml, text.as_bytes())?);
                    mail.send(Event::Saved(model));
                }
                Output::Network(model, network, format) => {
                    let (bytes, note) = model.export(&network, format)?;
                    said.extend(note);
                    said.extend(replace(format, &bytes)?);
                }
                Output::Weights { run, .. } => {
                    let holder = lent.and_then(|lent| lent.recv().ok()).context("the run has gone")?;
                    let trained = holder.weights()?.context("this run has no weights yet")?;
                    if !trained.position.is_over && trained.position.steps > 0 {
                        said[0] += &format!(" as of step {}", trained.position.steps);
                    }
                    said.extend(outputs::save_weights(&path, &run, &trained, state)?);
                }
            }
            Ok(Event::Said(Ok(said.join("; "))))
        }));
    }

    pub(super) fn keep(&mut self, path: PathBuf, runs: Vec<(Submission, Option<String>)>) {
        let ids = runs.iter().map(|(run, _)| run.id).collect();
        match self.scheduler.keep(runs, &path) {
            Ok(()) => self.keeping = Some((path, ids)),
            Err(error) => self.complain(&error),
        }
    }

    /// The news that the runs are in the folder that they were sent to, once the last of them is.
    pub(super) fn note_arrival(&mut self, id: RunId, event: &RunEvent) -> Option<Event> {
        let (path, awaited) = self.keeping.as_mut()?;
        let has_arrived = matches!(event, RunEvent::Kept(folder) if folder.starts_with(&*path));
        if !has_arrived || !awaited.remove(&id) || !awaited.is_empty() {
            return None;
        }
        let (path, _) = self.keeping.take()?;
        Some(Event::Said(Ok(format!("wrote {}", path.display()))))
    }
}
