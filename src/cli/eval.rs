//! `cnn-tui eval`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;

use super::options::{ModelOptions, PictureOptions, model_argument};
use super::output;
use super::waiting::with_progress;
use crate::disk;
use crate::model::Use;
use crate::report::evaluation::{self, Matrix};
use crate::report::figure;
use crate::run::DataSource;
use crate::store::outputs::{Kind, Outputs};
use crate::train::Trial;
use crate::train::predict::Classifier;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    Markdown,
    Latex,
}

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Eval {
    model: String,
    /// Its test part is scored, else its validation part, else every image [default: what the weights were trained on]
    #[arg(long, value_name = "shapes|PATH", value_hint = ValueHint::AnyPath)]
    data: Option<String>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Draw the confusion matrix as .svg or .png
    #[arg(long, value_name = "FILE")]
    figure: Option<PathBuf>,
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

impl Eval {
    pub fn run(self) -> Result<()> {
        let spec = self.pictures.apply(self.options.open(&self.model)?);
        let model = &spec.model;
        let network = model.build(&spec.options, None, Use::Showing)?;
        let mut classifier = Classifier::open(model, &network, self.threads.map(usize::from))?;
        let source = self.data.as_deref().map(DataSource::parse).or(model.own_data().cloned());
        let source = source.with_context(|| format!("give --data, the images to score {} on", model.name))?;
        if let Some(path) = &self.figure {
            let mut outputs = Outputs::default();
            outputs.spare_model(model);
            outputs.spare_data(&source);
            outputs.check(path, Kind::Figure)?;
        }

        let labels = self.labels.as_deref();
        let trial = with_progress("loading data", |progress| Trial::load(model, &network, source, labels, progress))?;
        ensure!(
            self.data.is_some() || !trial.is_seen,
            "the data that the weights were trained on has no test or validation part; give --data, with new images"
        );
        output::note(&trial.plan);
        for note in trial.notes.iter().chain(&model.variant_note(&spec.options, &network.choices)) {
            output::remark(note);
        }
        let result = with_progress("scoring", |progress| trial.score(&mut classifier, progress))?;

        let matrix = Matrix { confusion: &result.confusion, classes: trial.classes() };
        if let Some(path) = &self.figure {
            disk::write_bytes(path, figure::encoded(matrix.svg()?, path)?)?;
        }
        match self.format {
            Format::Text => output::print_text(&evaluation::summary(&result, trial.classes())),
            Format::Json => output::print_json(&evaluation::json(&result, trial.classes())?),
            Format::Csv => output::print(matrix.csv()?),
            Format::Markdown => output::print(matrix.table().to_markdown()),
            Format::Latex => output::print(matrix.table().to_latex()),
        }
    }
}
