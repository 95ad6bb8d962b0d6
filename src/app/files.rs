//! Saving and exporting from the explorer. A file's extension says what goes in it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{Effect, Entry, Output, State, View};
use crate::model::ExportFormat;
use crate::report::{figure, runs};
use crate::run::Status;
use crate::store::outputs::Outputs;

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn weights_of(entry: &Entry) -> Result<Output> {
    ensure!(!entry.run.has_diverged(), "the run diverged, so it has no weights worth saving");
    Ok(Output::Weights { id: entry.id, run: entry.submission()?.run, folder: entry.run.folder.clone() })
}

impl State {
    fn write(&mut self, path: PathBuf, output: Output) {
        let mut guard = Outputs::default();
        let shown = &self.bench.shown;
        guard.spare_model(&shown.spec.model);
        guard.spare_data(&shown.spec.settings_for(&shown.network).data);
        for entry in self.runs.entries() {
            guard.spare_data(&entry.run.settings.data);
        }
        self.effects.push(Effect::Write { path, output: Box::new(output), guard });
    }

    pub(super) fn save(&mut self, file: PathBuf) -> Result<()> {
        let file = if file.extension().is_none() { file.with_extension("yaml") } else { file };
        let shown = &self.bench.shown;
        let own = shown.trained.as_ref().ok().and_then(|trained| self.runs.find(trained));
        let own = own.filter(|entry| entry.run.metrics.steps() > 0 || entry.run.status == Status::Running);
        let output = match (ExportFormat::of(&file), own, self.found()) {
            (None, ..) if extension(&file) == "safetensors" => {
                weights_of(self.runs.selected().context("there are no trained weights yet; Space trains")?)?
            }
            (None, ..) => bail!("end the name with .yaml, .py, .onnx, .dot or .safetensors"),
            (Some(ExportFormat::Onnx), Some(entry), _) => weights_of(entry)?,
            (Some(ExportFormat::Yaml), _, Some((supernet, genotype))) => {
                Output::Preset(shown.spec.model.found_yaml(supernet, &genotype)?)
            }
            (Some(format), ..) => Output::Network(shown.spec.model.clone(), shown.network.clone().into(), format),
        };
        self.write(file, output);
        Ok(())
    }

    pub(super) fn export(&mut self, file: PathBuf) -> Result<()> {
        let view = self.focus.view;
        let groups = self.runs.groups();
        let runs = groups.iter().flat_map(|group| group.seeds.iter().copied()).collect_vec();
        ensure!(!runs.is_empty() || view == View::Catalogue, "there are no runs to export; Space trains one");
        let output = match extension(&file).as_str() {
            "svg" | "png" => Output::Figure(self.plot(self.focus.pane, figure::POINTS)),
            _ if view == View::Catalogue => bail!("end the name with .svg or .png; `cnn-tui list` gives the table"),
            "csv" if view == View::Diagnose => Output::Table(runs::statistics(&runs).to_csv()),
            "csv" => Output::Table(runs::curves(&runs).to_csv()),
            "md" => Output::Table(runs::table(&groups, self.numbers).to_markdown()),
            "tex" => Output::Table(runs::table(&groups, self.numbers).to_latex()),
            _ => bail!(
                "end the name with .svg or .png for the chart, .csv for its numbers, or .md or .tex for the list of runs"
            ),
        };
        self.write(file, output);
        Ok(())
    }

    pub(super) fn keep(&mut self, folder: PathBuf) -> Result<()> {
        let mut runs = Vec::new();
        for entry in self.runs.entries() {
            if !entry.is_followed && (entry.run.metrics.steps() > 0 || entry.run.status != Status::Failed) {
                runs.extend(entry.submission().ok().map(|submission| (submission, entry.run.name.clone())));
            }
        }
        ensure!(!runs.is_empty(), "there are no runs of this program's own to keep");
        self.effects.push(Effect::Keep(folder, runs));
        Ok(())
    }
}
