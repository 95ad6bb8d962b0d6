//! Saving and exporting from the explorer. A file's extension says what goes in it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{Effect, ListedRun, Output, Pane, State, View};
use crate::model::ExportFormat;
use crate::report::evaluation::Matrix;
use crate::report::figure::Framing;
use crate::report::inside::{Sheet, evidence_table};
use crate::report::layers::Column;
use crate::report::numbers::Numbers;
use crate::report::table::Table;
use crate::report::{diagram, figure, runs, summary};
use crate::run::Status;
use crate::store::outputs::Outputs;

const NOT_A_CHART: &str = "this pane is no chart; Tab moves to one, or end the name with .csv";

/// What an export's extension asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Figure,
    Csv,
    Markdown,
    Latex,
}

impl Format {
    fn written(self, table: &Table) -> Output {
        Output::Table(match self {
            Self::Markdown => table.to_markdown(),
            Self::Latex => table.to_latex(),
            Self::Csv | Self::Figure => table.to_csv(),
        })
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn weights_of(entry: &ListedRun) -> Result<Output> {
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

    pub(super) fn save(&mut self, file: PathBuf, block: Option<&str>) -> Result<()> {
        if self.focus.view == View::Inside && block.is_none() && extension(&file) == "png" {
            self.write(file.clone(), self.export_inside(&file)?);
            return Ok(());
        }
        if figure::is_png(&file).is_ok() {
            self.write(file, self.diagram(block)?);
            return Ok(());
        }
        ensure!(block.is_none(), "one block alone can only be drawn; end the name with .svg or .png");
        let file = if file.extension().is_none() { file.with_extension("yaml") } else { file };
        let shown = &self.bench.shown;
        let own = shown.trained.as_ref().ok().and_then(|trained| self.runs.find(trained));
        let own = own.filter(|entry| entry.run.metrics.steps() > 0 || entry.run.status == Status::Running);
        let output = match (ExportFormat::of(&file), own, self.found()) {
            (None, ..) if extension(&file) == "safetensors" => {
                weights_of(self.runs.selected().context("there are no trained weights yet; Space trains")?)?
            }
            (None, ..) => bail!("end the name with .yaml, .py, .onnx, .dot, .safetensors, .svg or .png"),
            (Some(ExportFormat::Onnx), Some(entry), _) => weights_of(entry)?,
            (Some(ExportFormat::Yaml), _, Some((supernet, genotype))) => {
                Output::Preset(shown.spec.model.found_yaml(supernet, &genotype)?)
            }
            (Some(format), ..) => Output::Network(shown.spec.model.clone(), Box::new(shown.network.clone()), format),
        };
        self.write(file, output);
        Ok(())
    }

    fn diagram(&self, block: Option<&str>) -> Result<Output> {
        Ok(Output::Figure(diagram::figure(self.graph(), &self.bench.shown.title(), block)?))
    }

    /// A file that suits the pane in focus.
    pub(super) fn export_name(&self) -> &'static str {
        match self.focus.pane {
            Pane::Maps => "maps.png",
            Pane::Filters => "filters.png",
            _ if self.focus.view == View::Inside => "grad-cam.png",
            Pane::Runs => "runs.md",
            Pane::Tree | Pane::Table | Pane::Readings => "layers.csv",
            Pane::Confusion => "confusion.svg",
            Pane::Diagram => "diagram.svg",
            _ => "chart.svg",
        }
    }

    /// Writes the pane in focus.
    pub(super) fn export(&mut self, file: PathBuf, framing: &Framing) -> Result<()> {
        let format = match extension(&file).as_str() {
            "svg" | "png" => Format::Figure,
            "csv" => Format::Csv,
            "md" => Format::Markdown,
            "tex" => Format::Latex,
            _ => bail!("end the name with .svg or .png for a figure, .csv for numbers, or .md or .tex for a table"),
        };
        let is_chart = !matches!(self.focus.pane, Pane::Tree | Pane::Table | Pane::Diagram | Pane::Confusion);
        let may_be_framed = is_chart && self.focus.view != View::Inside && format == Format::Figure;
        ensure!(may_be_framed || *framing == Framing::default(), "a size, a title and limits are for a chart's figure");
        let output = match self.focus.pane {
            _ if self.focus.view == View::Inside => self.export_inside(&file)?,
            Pane::Tree if self.focus.view == View::Diagnose => self.export_runs(format, framing)?,
            Pane::Tree | Pane::Table if self.focus.view == View::Network => self.export_layers(format)?,
            Pane::Diagram => self.export_layers(format)?,
            Pane::Chart
            | Pane::Runs
            | Pane::Scatter
            | Pane::Readings
            | Pane::Gradient
            | Pane::Spread
            | Pane::Dead
            | Pane::Losses => self.export_runs(format, framing)?,
            Pane::Confusion => self.export_confusion(format)?,
            Pane::Overview if format == Format::Figure => self.chart(framing)?,
            Pane::Overview | Pane::Presets => {
                bail!("only the chart here exports, as .svg or .png; `cnn-tui list` gives the table")
            }
            Pane::Stages => bail!("this pane has no export; `cnn-tui diff` gives its table"),
            Pane::Tree
            | Pane::Table
            | Pane::Detail
            | Pane::Image
            | Pane::Maps
            | Pane::Filters
            | Pane::Samples
            | Pane::Mistakes
            | Pane::Convolution
            | Pane::Wiring
            | Pane::Weights
            | Pane::Cells => {
                bail!("this pane has no export; Tab and the number keys move to a chart or a table")
            }
        };
        self.write(file, output);
        Ok(())
    }

    fn chart(&self, framing: &Framing) -> Result<Output> {
        let plot = framing.plot(|points| self.plot(self.focus.pane, points))?;
        Ok(Output::Figure(figure::svg(&plot, framing)))
    }

    fn export_runs(&self, format: Format, framing: &Framing) -> Result<Output> {
        let pane = self.focus.pane;
        let groups = self.runs.groups();
        let runs = groups.iter().flat_map(|group| group.seeds.iter().copied()).collect_vec();
        ensure!(!runs.is_empty(), "there are no runs to export; Space trains one");
        let is_list = matches!(pane, Pane::Runs | Pane::Scatter);
        Ok(match format {
            Format::Figure if matches!(pane, Pane::Runs | Pane::Tree | Pane::Readings) => bail!(NOT_A_CHART),
            Format::Figure => self.chart(framing)?,
            Format::Csv if is_list => Output::Table(runs::figures(&runs).to_csv()),
            Format::Csv if self.focus.view == View::Diagnose => Output::Table(runs::statistics(&runs).to_csv()),
            Format::Csv => Output::Table(runs::curves(&runs).to_csv()),
            // A chart of runs has their list as its legend.
            Format::Markdown | Format::Latex if is_list || pane == Pane::Chart => {
                format.written(&runs::table(&groups, self.numbers))
            }
            Format::Markdown | Format::Latex => {
                bail!("this pane gives no table; end the name with .csv, or move to the list of runs")
            }
        })
    }

    fn export_layers(&self, format: Format) -> Result<Output> {
        let graph = self.graph();
        if format == Format::Figure {
            let selected = graph.path_of(self.views.network.outline.selected);
            return self.diagram(Some(selected).filter(|path| !path.is_empty()));
        }
        let numbers = if format == Format::Csv { Numbers::Bare } else { self.numbers };
        let cells = self.bench.shown.cells(numbers);
        let columns =
            Column::ALL.into_iter().filter(|column| !column.is_timed() || cells.timing.is_some()).collect_vec();
        Ok(format.written(&summary::table(cells, &(1..graph.nodes.len()).collect_vec(), &columns)))
    }

    fn export_inside(&self, file: &Path) -> Result<Output> {
        let Some(Ok(found)) = &self.inspector.found else { bail!("there is no picture to export yet") };
        let sheet = match self.focus.pane {
            Pane::Maps => Sheet::Maps,
            Pane::Filters => Sheet::Filters,
            _ => Sheet::Evidence,
        };
        match (extension(file).as_str(), sheet) {
            ("png", _) => Ok(Output::Picture(found.clone(), sheet)),
            ("csv", Sheet::Evidence) => Ok(Output::Table(evidence_table(found).to_csv())),
            _ => bail!("end the name with .png, or for Grad-CAM's numbers, with .csv"),
        }
    }

    fn export_confusion(&self, format: Format) -> Result<Output> {
        let found = self.inspector.inspection().filter(|found| found.survey.total > 0);
        let found = found.context("there is no matrix to export")?;
        ensure!(found.survey.is_complete(), "the matrix is still filling in; export it when it is whole");
        let matrix = Matrix { confusion: &found.survey.confusion, classes: &found.classes };
        Ok(match format {
            Format::Figure => Output::Figure(matrix.svg()?),
            Format::Csv => Output::Table(matrix.csv()?),
            Format::Markdown | Format::Latex => format.written(&matrix.table()),
        })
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
