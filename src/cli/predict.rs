//! `cnn-tui predict`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Serialize;

use super::options::{ModelOptions, model_argument};
use super::output;
use super::waiting;
use crate::data::Fit;
use crate::engine::{Images, Pick};
use crate::model::Use;
use crate::text;
use crate::train::predict::{self, Adjustments};

/// The engine works on this many samples at once, so fewer would be no faster.
const BATCH: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Predict {
    #[arg(index = 1)]
    model: String,
    /// PNG or JPEG images, or .npy batches
    #[arg(index = 2, required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// How many classes to list for each input
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// [default: up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    pictures: PictureOptions,
    #[command(flatten)]
    options: ModelOptions,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Picture options (a model trained here has its own defaults; others get ImageNet's)")]
pub struct PictureOptions {
    /// The names of the classes, one to a line or as JSON
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Subtracted from pixels that run from 0 to 1: one value, or one for each channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_negative_numbers = true)]
    mean: Vec<f32>,
    /// What the pixels are then divided by
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    std: Vec<f32>,
    /// The share of the short side that a central crop keeps, or `stretch` for the whole picture
    #[arg(long, value_name = "SHARE|stretch", value_parser = fit)]
    fit: Option<Fit>,
}

impl PictureOptions {
    pub fn adjustments(&self) -> Adjustments {
        Adjustments { mean: self.mean.clone(), std: self.std.clone(), fit: self.fit }
    }
}

fn fit(text: &str) -> Result<Fit, &'static str> {
    match text.parse() {
        _ if text.eq_ignore_ascii_case("stretch") => Ok(Fit::Stretch),
        Ok(share @ 0.01..=1.0) => Ok(Fit::CentreCrop(share)),
        _ => Err("give a share from 0.01 to 1, such as 0.875, or `stretch`"),
    }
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
        let spec = self.options.open(&self.model)?;
        let model = &spec.model;
        let network = model.build(&spec.options, None, Use::Showing)?;
        let mut engine = predict::classifier(model, &network, BATCH, self.threads.map(usize::from))?;
        let graph = &network.graph;
        let preprocessing = predict::preprocessing(model, graph, &self.pictures.adjustments())?;
        let names = predict::class_names(model, graph, self.pictures.labels.as_deref())?;

        let mut predictions = Vec::new();
        let bar = waiting::bar("predicting");
        let mut classify = |images: Images, inputs: Vec<String>, share: f64| {
            for (picks, inputs) in
                (0..inputs.len()).map(Pick::plain).collect_vec().chunks(BATCH).zip(inputs.chunks(BATCH))
            {
                let scores = engine.infer(&images, picks)?.swap_remove(0);
                for (logits, input) in scores.chunks(names.len()).zip(inputs) {
                    ensure!(
                        logits.iter().all(|logit| logit.is_finite()),
                        "the scores for {input} are not finite; did the weights diverge?"
                    );
                    let guess = |(class, probability): (usize, _)| Guess { class, label: &names[class], probability };
                    let top = predict::top_classes(graph, logits, self.top as usize).into_iter().map(guess).collect();
                    predictions.push(Prediction { input: input.clone(), logits: logits.to_vec(), top });
                }
                bar.tick();
            }
            waiting::set_fraction(&bar, share);
            Ok(())
        };
        let runs = self.inputs.chunk_by(|a, b| !is_array(a) && !is_array(b));
        let mut done = 0;
        let outcome = runs.flat_map(|run| run.chunks(BATCH)).try_for_each(|paths| {
            done += paths.len();
            let (images, inputs) = if is_array(&paths[0]) {
                let (images, count) = predict::read_array(&paths[0], graph, &preprocessing)?;
                (images, (0..count).map(|index| format!("{}[{index}]", paths[0].display())).collect())
            } else {
                let inputs = paths.iter().map(|path| path.display().to_string()).collect();
                (predict::read_pictures(paths, graph, &preprocessing)?, inputs)
            };
            classify(images, inputs, done as f64 / self.inputs.len() as f64)
        });
        bar.finish_and_clear();
        outcome?;
        match self.format {
            Format::Json => output::print_json(&Predictions { predictions }),
            Format::Text => output::print_text(&predictions.iter().map(Prediction::lines).join("\n")),
        }
    }
}

impl Prediction<'_> {
    fn lines(&self) -> String {
        let line = |guess: &Guess<'_>| format!("  {:5.1}%  {}\n", 100.0 * guess.probability, text::plain(guess.label));
        format!("{}\n{}", text::plain(&self.input), self.top.iter().map(line).join(""))
    }
}
