//! Saving and exporting from the explorer. A file's extension says what goes in it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{Contents, Effect, State, Status, View};
use crate::model::ExportFormat;
use crate::report::{figure, runs};

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl State {
    pub(super) fn save(&mut self, file: PathBuf) -> Result<()> {
        let file = if file.extension().is_none() { file.with_extension("yaml") } else { file };
        let run = self.shown.trained.as_ref().ok().and_then(|trained| self.runs.with_traits(&trained.traits));
        let contents = if let Some(entry) = run.filter(|_| extension(&file) == "onnx") {
            Contents::Weights(entry.id)
        } else if extension(&file) == "safetensors" {
            Contents::Weights(self.runs.selected().context("there are no trained weights yet; Space trains")?.id)
        } else if let Some((supernet, genotype)) =
            self.found().filter(|_| ExportFormat::of(&file) == Some(ExportFormat::Yaml))
        {
            Contents::Text(self.shown.order.model.found_yaml(supernet, &genotype)?)
        } else {
            let format =
                ExportFormat::of(&file).context("end the name with .yaml, .py, .onnx, .dot or .safetensors")?;
            Contents::Network(self.shown.order.model.clone(), self.shown.network.clone().into(), format)
        };
        self.effects.push(Effect::Write(file, contents));
        Ok(())
    }

    pub(super) fn export(&mut self, file: PathBuf) -> Result<()> {
        let runs = self.runs.groups().into_iter().flat_map(|group| group.seeds).collect_vec();
        ensure!(!runs.is_empty() || self.view == View::Catalogue, "there are no runs to export; Space trains one");
        let contents = match extension(&file).as_str() {
            "svg" | "png" => Contents::Figure(self.plot(self.focus, figure::POINTS)),
            _ if self.view == View::Catalogue => {
                bail!("end the name with .svg or .png; `cnn-tui list` gives the table")
            }
            "csv" if self.view == View::Diagnose => Contents::Text(runs::statistics(&runs).to_csv()),
            "csv" => Contents::Text(runs::curves(&runs).to_csv()),
            "md" => Contents::Text(runs::table(&runs, self.numbers).to_markdown()),
            "tex" => Contents::Text(runs::table(&runs, self.numbers).to_latex()),
            _ => bail!(
                "end the name with .svg or .png for the chart, .csv for its numbers, or .md or .tex for the list of runs"
            ),
        };
        self.effects.push(Effect::Write(file, contents));
        Ok(())
    }

    pub(super) fn keep(&mut self, folder: PathBuf) -> Result<()> {
        ensure!(!self.runs.entries.iter().any(|entry| entry.status.is_active()), "pause the runs first, with Space");
        let is_own = |status: &Status| matches!(status, Status::Paused | Status::Finished);
        let own = self.runs.entries.iter().filter(|entry| is_own(&entry.status) && entry.run.metrics.steps() > 0);
        let runs = own.map(|entry| (entry.id, entry.run.clone())).collect_vec();
        ensure!(!runs.is_empty(), "there are no runs of this program's own to keep");
        self.effects.push(Effect::Write(folder, Contents::Runs(runs)));
        Ok(())
    }
}
