//! The options that several commands share.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap::{Args, ValueHint};

use crate::graph::Shape;
use crate::model::{Form, Model, Options, Order};
use crate::preset;
use crate::run::{Overrides, Settings, assignment};

/// Takes any text, but lets a shell complete the presets' names.
#[derive(Clone)]
pub struct ModelName;

impl TypedValueParser for ModelName {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(preset::names().into_iter().map(PossibleValue::new)))
    }
}

/// How every command takes its MODEL.
pub fn model_argument(arg: clap::Arg) -> clap::Arg {
    arg.value_parser(ModelName)
        .hide_possible_values(true)
        .value_name("MODEL")
        .help("A preset's name, a YAML file, an ONNX file, or weights saved by `train`")
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Model options")]
pub struct ModelOptions {
    /// A knob of the preset, `classes`, or a toggle: residual, bn, zero_init, dropout
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// The input size
    #[arg(long, value_name = "CxHxW")]
    input: Option<String>,
    /// Take the scaled-down form, as training does by default
    #[arg(long, overrides_with = "full")]
    mini: bool,
    /// Take the full-size form, as everything else does by default
    #[arg(long, overrides_with = "mini")]
    full: bool,
    /// Safetensors weights
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
}

impl ModelOptions {
    fn is_given(&self) -> bool {
        !self.set.is_empty() || self.input.is_some() || self.mini || self.full || self.weights.is_some()
    }

    pub fn open(&self, model: &str) -> Result<Order> {
        let form = self.mini.then_some(Form::Mini).or(self.full.then_some(Form::Full));
        let input = self.input.as_deref().map(Shape::parse_input).transpose().map_err(anyhow::Error::msg)?;
        let mut options = Options { form, input, set: Overrides::new() };
        self.set.iter().try_for_each(|(key, value)| options.assign(key, value)).map_err(anyhow::Error::msg)?;
        Ok(Order { options, ..Order::new(Model::open(model, self.weights.as_deref())?) })
    }
}

/// Checks a value as the setting of that name would, so that a wrong one is a usage error.
fn setting(key: &'static str) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |value| Settings::default().set(key, value).map(|()| value.to_owned())
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Training options (the preset's recipe gives the defaults)")]
pub struct TrainingOptions {
    /// `shapes`, an .npz file, or a folder of IDX files, CIFAR files or class folders
    #[arg(long, value_name = "shapes|PATH", value_hint = ValueHint::AnyPath)]
    data: Option<String>,
    /// Train for this many steps
    #[arg(long, value_name = "N", value_parser = setting("steps"), conflicts_with = "seconds")]
    steps: Option<String>,
    /// Train for this long
    #[arg(long, value_name = "S", value_parser = setting("seconds"))]
    seconds: Option<String>,
    /// Samples in each step
    #[arg(long, value_name = "N", value_parser = setting("batch"))]
    batch: Option<String>,
    /// Decides the starting weights, the batches and dropout
    #[arg(long, value_name = "N", value_parser = setting("seed"))]
    seed: Option<String>,
    /// Threads for each run [default: up to 4]
    #[arg(long, value_name = "N", value_parser = setting("threads"))]
    threads: Option<String>,
    /// Where to train
    #[arg(long, value_name = "auto|cpu|cuda[:N]", value_parser = setting("device"))]
    device: Option<String>,
    /// Naming one drops the recipe's decay, schedule, warm-up and clipping
    #[arg(long, value_parser = Settings::choices("optimizer").to_vec(), ignore_case = true)]
    optimizer: Option<String>,
    /// The learning rate
    #[arg(long, value_name = "RATE", value_parser = setting("lr"))]
    lr: Option<String>,
    /// SGD's momentum, or Adam's first beta [default: 0.9]
    #[arg(long, value_name = "M", value_parser = setting("momentum"))]
    momentum: Option<String>,
    /// L2 for sgd and adam, decoupled for adamw
    #[arg(long, value_name = "D", value_parser = setting("weight_decay"))]
    weight_decay: Option<String>,
    /// How the rate changes after the warm-up
    #[arg(long, value_parser = Settings::choices("schedule").to_vec(), ignore_case = true)]
    schedule: Option<String>,
    /// Raise the rate linearly over this many steps
    #[arg(long, value_name = "STEPS", value_parser = setting("warmup"))]
    warmup: Option<String>,
    /// Scale the gradient down to this norm; 0 never does
    #[arg(long, value_name = "NORM", value_parser = setting("clip"))]
    clip: Option<String>,
    /// Steps between validations; 0 validates only at the end
    #[arg(long, value_name = "N", value_parser = setting("eval_every"))]
    eval_every: Option<String>,
    /// Mirror half of the training images
    #[arg(long)]
    flip: bool,
    /// Shift training images at random by up to this many pixels
    #[arg(long, value_name = "PIXELS", value_parser = setting("crop"), num_args = 0..=1, default_missing_value = "4")]
    crop: Option<String>,
}

impl TrainingOptions {
    pub fn overrides(&self) -> Overrides {
        let flip = self.flip.then(|| true.to_string());
        let values = [
            &self.data,
            &self.steps,
            &self.seconds,
            &self.batch,
            &self.seed,
            &self.threads,
            &self.device,
            &self.optimizer,
            &self.lr,
            &self.momentum,
            &self.weight_decay,
            &self.schedule,
            &self.warmup,
            &self.clip,
            &self.eval_every,
            &flip,
            &self.crop,
        ];
        Settings::KEYS
            .into_iter()
            .zip(values)
            .filter_map(|(key, value)| Some((key.to_owned(), value.clone()?)))
            .collect()
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Experiment options")]
pub struct SweepOptions {
    /// One run for each value of a knob, a toggle or a training option
    #[arg(long, value_name = "KEY=A,B", value_parser = assignment)]
    pub vary: Vec<(String, String)>,
    /// Repeat each run with this many seeds
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub seeds: u16,
    /// Write the final weights as safetensors
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Write a run folder: settings, metrics, TensorBoard events and checkpoints
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// Carry on the runs in a folder; --steps makes them longer
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["out", "vary", "seeds", "model"])]
    pub resume: Option<PathBuf>,
}

impl SweepOptions {
    /// A resumed run must stay the same run: only its length and where it runs may change.
    pub fn check_resume(&self, options: &ModelOptions, training: &Overrides) -> Result<()> {
        let may_change = ["steps", "seconds", "threads", "device", "data"];
        let is_same_run = !options.is_given() && training.keys().all(|key| may_change.contains(&key.as_str()));
        anyhow::ensure!(
            is_same_run,
            "--resume takes the settings from the folder; only --steps, --seconds, --threads and --device may change, and --data if it has moved"
        );
        Ok(())
    }
}
