//! `cnn-tui predict`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use itertools::Itertools;
use serde::Serialize;

use super::options::{ModelOptions, PictureOptions, model_argument};
use super::output;
use super::waiting;
use crate::data::{self, FloatRange, Pixels};
use crate::engine::{Images, Pick};
use crate::model::{PixelStatistics, Preparation, Use};
use crate::report::table::Table;
use crate::text;
use crate::train::images;
use crate::train::predict::{self, BATCH, Classifier};

/// How often a pipe is told how far it has come.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Predict {
    #[arg(index = 1)]
    model: String,
    /// Pictures, folders of them, or .npy batches
    #[arg(index = 2, required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// How many classes to list for each input
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// The names of the model's classes, one to a line or as JSON
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// [default: up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    pictures: PictureOptions,
    #[command(flatten)]
    options: ModelOptions,
}

#[derive(Serialize)]
struct Prediction<'a> {
    input: String,
    logits: Vec<f32>,
    top: Vec<Guess<'a>>,
}

#[derive(Serialize)]
struct Guess<'a> {
    class: usize,
    label: &'a str,
    probability: f32,
}

#[derive(Serialize)]
struct Predictions<'a> {
    predictions: Vec<Prediction<'a>>,
}

fn is_array(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}

impl Predict {
    pub fn run(self) -> Result<()> {
        let spec = self.pictures.apply(self.options.open(&self.model)?);
        let model = &spec.model;
        let network = model.build(&spec.options, None, Use::Showing)?;
        let classifier = Classifier::open(model, &network, self.threads.map(usize::from))?;
        let names = predict::class_names(model, &network.graph, self.labels.as_deref())?;
        let preparation = model.preparation(&network, PixelStatistics::Unknown)?;
        let files = self.files()?;
        if let Some(note) = model.variant_note(&spec.options, &network.choices) {
            output::remark(&note);
        }
        let mut predictor = Predictor {
            command: &self,
            classifier,
            names: &names,
            assumption: preparation.assumption(),
            preparation,
            bar: waiting::bar("predicting"),
            predictions: Vec::new(),
            unreadable: 0,
        };
        let outcome = predictor.predict_all(&files);
        predictor.bar.finish_and_clear();
        outcome?;

        let Predictor { predictions, unreadable, .. } = predictor;
        match self.format {
            _ if predictions.is_empty() => {}
            Format::Json => output::print_json(&Predictions { predictions })?,
            Format::Csv => output::print(table(&predictions).to_csv())?,
            Format::Text => output::print_text(&predictions.iter().map(Prediction::lines).join("\n"))?,
        }
        ensure!(unreadable == 0, "{unreadable} of {} could not be read", text::counted(files.len(), "file"));
        Ok(())
    }

    /// The inputs, with each folder's pictures in its place.
    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for input in &self.inputs {
            if input.is_dir() {
                let before = files.len();
                files.extend(data::find_pictures(input));
                ensure!(files.len() > before, "there are no pictures in {}", data::shown(input));
            } else {
                files.push(input.clone());
            }
        }
        Ok(files)
    }
}

struct Predictor<'a> {
    command: &'a Predict,
    classifier: Classifier,
    names: &'a [String],
    preparation: Preparation,
    /// Told once, when the first pixels are prepared by it.
    assumption: Option<String>,
    bar: ProgressBar,
    predictions: Vec<Prediction<'a>>,
    unreadable: usize,
}

impl Predictor<'_> {
    fn note(&self, note: &str) {
        self.bar.suspend(|| output::remark(note));
    }

    fn skip(&mut self, error: &anyhow::Error) {
        self.unreadable += 1;
        self.note(&format!("skipped {}", text::plain(&format!("{error:#}"))));
    }

    fn predict_all(&mut self, files: &[PathBuf]) -> Result<()> {
        let mut done = 0;
        let mut last_told = Instant::now();
        for paths in files.chunk_by(|a, b| !is_array(a) && !is_array(b)).flat_map(|run| run.chunks(BATCH)) {
            if is_array(&paths[0]) {
                self.predict_array(&paths[0])?;
            } else {
                self.predict_pictures(paths)?;
            }
            done += paths.len();
            let progress = format!("{} of {}", text::commas(done as u64), text::counted(files.len(), "file"));
            if self.bar.is_hidden() && done < files.len() && last_told.elapsed() >= PROGRESS_EVERY {
                output::note(&progress);
                last_told = Instant::now();
            }
            self.bar.set_message(progress);
            waiting::set_fraction(&self.bar, done as f64 / files.len() as f64);
        }
        Ok(())
    }

    fn predict_pictures(&mut self, paths: &[PathBuf]) -> Result<()> {
        let shape = self.classifier.graph.input().chw();
        let mut pixels = Vec::new();
        let mut inputs = Vec::new();
        for (path, picture) in paths.iter().zip(data::read_images(paths, shape, self.preparation.preprocessing.fit())?)
        {
            match picture {
                Ok(picture) => {
                    pixels.extend(picture);
                    inputs.push(path.to_str().map_or_else(|| data::shown(path), str::to_owned));
                }
                Err(error) => self.skip(&error),
            }
        }
        self.classify(&Pixels::Bytes(pixels.into()), inputs)
    }

    fn predict_array(&mut self, path: &Path) -> Result<()> {
        let shape = self.classifier.graph.input().chw();
        let (pixels, count) = match data::read_batch(path, shape) {
            Ok(batch) => batch,
            Err(error) => {
                self.skip(&error);
                return Ok(());
            }
        };
        let name = data::shown(path);
        if let Pixels::Floats(floats) = &pixels
            && self.preparation.assumption().is_none()
            && let Some(white) = FloatRange::measure(floats, shape).white()
            && !self.preparation.preprocessing.keeps(white)
        {
            let wanted = self.preparation.preprocessing.scaling();
            self.note(&format!(
                "the floats of {name} are used as they are, and the model takes {wanted}; bytes would be scaled"
            ));
        }
        self.classify(&pixels, (0..count).map(|index| format!("{name}[{index}]")).collect())
    }

    fn classify(&mut self, pixels: &Pixels, inputs: Vec<String>) -> Result<()> {
        let images = images(pixels, &self.preparation.preprocessing);
        if matches!(images, Images::Bytes { .. })
            && let Some(assumption) = self.assumption.take()
        {
            self.note(&assumption);
        }
        let picks = (0..inputs.len()).map(Pick::plain).collect_vec();
        for (picks, inputs) in picks.chunks(BATCH).zip(inputs.chunks(BATCH)) {
            for (mut logits, input) in self.classifier.scores(&images, picks)?.into_iter().zip(inputs) {
                let are_finite = logits.iter().all(|logit| logit.is_finite());
                ensure!(are_finite, "the scores for {input} are not finite; did the weights diverge?");
                let top =
                    predict::top_classes(&self.classifier.graph, &logits, self.names.len(), self.command.top as usize);
                let top =
                    top.into_iter().map(|(class, probability)| Guess { class, label: &self.names[class], probability });
                if self.command.format != Format::Json {
                    logits = Vec::new();
                }
                self.predictions.push(Prediction { input: input.clone(), logits, top: top.collect() });
            }
            self.bar.tick();
        }
        Ok(())
    }
}

impl Prediction<'_> {
    fn lines(&self) -> String {
        let line = |guess: &Guess<'_>| format!("  {:5.1}%  {}\n", 100.0 * guess.probability, text::plain(guess.label));
        format!("{}\n{}", text::plain(&self.input), self.top.iter().map(line).join(""))
    }
}

/// A row for each input, with three columns for each of its top classes.
fn table(predictions: &[Prediction<'_>]) -> Table {
    let mut headings = vec!["input".to_owned()];
    for rank in 1..=predictions.first().map_or(0, |first| first.top.len()) {
        let ending = if rank == 1 { String::new() } else { format!("_{rank}") };
        headings.extend(["class", "label", "probability"].map(|heading| format!("{heading}{ending}")));
    }
    let mut table = Table::new(headings);
    for prediction in predictions {
        let mut row = vec![prediction.input.clone()];
        for guess in &prediction.top {
            row.extend([guess.class.to_string(), guess.label.to_owned(), guess.probability.to_string()]);
        }
        table.rows.push(row);
    }
    table
}
