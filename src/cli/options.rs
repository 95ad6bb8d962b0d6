//! The options that several commands share.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, StringValueParser, TypedValueParser};
use clap::{Args, ValueHint};

use super::waiting;
use crate::data::Fit;
use crate::graph::Shape;
use crate::model::{Form, Named, RunSpec};
use crate::preset;
use crate::run::{Setting, assignment};
use crate::schedule::Site;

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
    arg.value_parser(ModelName).hide_possible_values(true).value_name("MODEL").help(
        "A preset's name, a YAML or ONNX file, weights saved by `train`, FILE.py:NAME, timm:NAME or torchvision:NAME",
    )
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Model options")]
pub struct ModelOptions {
    /// A knob of the preset, `classes`, a toggle (residual, bn, zero_init, dropout) or a training option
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
    /// Safetensors, a PyTorch checkpoint or ONNX; or `pretrained`, for timm's and torchvision's published weights
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
}

impl ModelOptions {
    pub fn open(&self, model: &str) -> Result<RunSpec> {
        let input = self.input.as_deref().map(Shape::parse_input).transpose().map_err(Error::msg)?;
        let named = Named { location: model.to_owned(), weights: self.weights.clone(), input };
        let mut spec = RunSpec::new(waiting::with_stages(model, |say| named.open(say))?);
        spec.options.form = self.mini.then_some(Form::Mini).or(self.full.then_some(Form::Full));
        spec.options.input = input;
        for (key, value) in &self.set {
            spec.assign(key, value)?;
        }
        Ok(spec)
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Picture options (stored weights give the defaults, or else the training images do)")]
pub struct PictureOptions {
    /// Subtracted from pixels that run from 0 to 1: one value, or one for each channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_negative_numbers = true)]
    mean: Vec<f32>,
    /// What the pixels are then divided by
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    std: Vec<f32>,
    /// The share of the short side that a central crop keeps, or `stretch` for the whole picture
    #[arg(long, value_name = "SHARE|stretch")]
    fit: Option<Fit>,
}

impl PictureOptions {
    pub fn apply(&self, mut spec: RunSpec) -> RunSpec {
        let pictures = &mut spec.options.pictures;
        if !self.mean.is_empty() {
            pictures.mean.clone_from(&self.mean);
        }
        if !self.std.is_empty() {
            pictures.std.clone_from(&self.std);
        }
        pictures.fit = self.fit.or(pictures.fit);
        spec
    }

    fn is_given(&self) -> bool {
        !self.mean.is_empty() || !self.std.is_empty() || self.fit.is_some()
    }
}

/// Reads a value as the setting of that name, so that a wrong one is a usage error.
pub fn setting(key: &'static str) -> impl Fn(&str) -> Result<Setting, String> + Clone {
    move |value| Setting::parse(key, value)
}

/// [`setting`], for one whose words a shell can complete.
fn word(key: &'static str) -> impl TypedValueParser<Value = Setting> {
    PossibleValuesParser::new(Setting::choices(key)).try_map(move |value| Setting::parse(key, &value))
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Training options (the preset's recipe gives the defaults)")]
pub struct TrainingOptions {
    /// `shapes`, a folder of class folders, a CSV of paths and labels, an .npz file, or a folder of IDX or CIFAR files
    #[arg(long, value_name = "shapes|PATH", value_hint = ValueHint::AnyPath, value_parser = setting("data"))]
    data: Option<Setting>,
    /// Train for this many steps
    #[arg(long, value_name = "N", value_parser = setting("steps"), conflicts_with_all = ["epochs", "seconds"])]
    steps: Option<Setting>,
    /// Train for this many passes over the data
    #[arg(long, value_name = "N", value_parser = setting("epochs"), conflicts_with = "seconds")]
    epochs: Option<Setting>,
    /// Train for this long
    #[arg(long, value_name = "S", value_parser = setting("seconds"))]
    seconds: Option<Setting>,
    /// Samples in each step
    #[arg(long, value_name = "N", value_parser = setting("batch"))]
    batch: Option<Setting>,
    /// Decides the starting weights, the batches and dropout
    #[arg(long, value_name = "N", value_parser = setting("seed"))]
    seed: Option<Setting>,
    /// Threads for each run [default: CNN_TUI_THREADS, else up to 4]
    #[arg(long, value_name = "N", value_parser = setting("threads"))]
    threads: Option<Setting>,
    /// Where to train
    #[arg(long, value_name = "auto|cpu|cuda[:N]", value_parser = setting("device"))]
    device: Option<Setting>,
    /// Naming one drops the recipe's decay, schedule, warm-up and clipping
    #[arg(long, value_parser = word("optimizer"), ignore_case = true)]
    optimizer: Option<Setting>,
    /// The learning rate
    #[arg(long, value_name = "RATE", value_parser = setting("lr"))]
    lr: Option<Setting>,
    /// SGD's momentum, or Adam's first beta [default: 0.9]
    #[arg(long, value_name = "M", value_parser = setting("momentum"))]
    momentum: Option<Setting>,
    /// Nesterov's momentum, with sgd
    #[arg(long)]
    nesterov: bool,
    /// The share of each label that the loss spreads over all classes
    #[arg(long, value_name = "S", value_parser = setting("label_smoothing"))]
    label_smoothing: Option<Setting>,
    /// L2 for sgd and adam, decoupled for adamw
    #[arg(long, value_name = "D", value_parser = setting("weight_decay"))]
    weight_decay: Option<Setting>,
    /// How the rate changes after the warm-up
    #[arg(long, value_parser = word("schedule"), ignore_case = true)]
    schedule: Option<Setting>,
    /// Where the step schedule takes a tenth of the rate: epochs with --epochs, else steps [default: at 50% and 75%]
    #[arg(long, value_name = "A,B", value_parser = setting("milestones"))]
    milestones: Option<Setting>,
    /// Raise the rate linearly over this many steps
    #[arg(long, value_name = "STEPS", value_parser = setting("warmup"))]
    warmup: Option<Setting>,
    /// Scale the gradient down to this norm; 0 never does
    #[arg(long, value_name = "NORM", value_parser = setting("clip"))]
    clip: Option<Setting>,
    /// Steps between validations; 0 validates only at the end
    #[arg(long, value_name = "N", value_parser = setting("eval_every"))]
    eval_every: Option<Setting>,
    /// Mirror half of the training images
    #[arg(long)]
    flip: bool,
    /// Shift training images at random by up to this many pixels
    #[arg(long, value_name = "PIXELS", value_parser = setting("crop"), num_args = 0..=1, default_missing_value = "4")]
    crop: Option<Setting>,
    /// Train on random parts of the images, from this share of their area up
    #[arg(long, value_name = "SHARE", value_parser = setting("resized_crop"), num_args = 0..=1, default_missing_value = "0.25")]
    resized_crop: Option<Setting>,
    /// Draw each class equally often
    #[arg(long)]
    balance: bool,
    /// Keep the weights and running statistics of every layer but the last, or of those below these names
    #[arg(long, value_name = "backbone|NAME,...", value_parser = setting("freeze"))]
    freeze: Option<Setting>,
    /// Which weights are saved; the best go by validation accuracy
    #[arg(long, value_parser = word("keep"), ignore_case = true)]
    keep: Option<Setting>,
    #[command(flatten)]
    pictures: PictureOptions,
}

impl TrainingOptions {
    fn given(&self) -> Vec<Setting> {
        let Self {
            data,
            steps,
            seconds,
            batch,
            seed,
            threads,
            device,
            optimizer,
            lr,
            momentum,
            weight_decay,
            schedule,
            warmup,
            clip,
            eval_every,
            flip,
            crop,
            epochs,
            nesterov,
            label_smoothing,
            milestones,
            resized_crop,
            balance,
            freeze,
            keep,
            pictures: _,
        } = self.clone();
        let flip = flip.then_some(Setting::Flip(true));
        let nesterov = nesterov.then_some(Setting::Nesterov(true));
        let balance = balance.then_some(Setting::Balance(true));
        let tuning =
            [optimizer, lr, momentum, nesterov, weight_decay, label_smoothing, schedule, milestones, warmup, clip];
        let batches = [data, batch, flip, crop, resized_crop, balance];
        let others = [steps, epochs, seconds, seed, threads, device, eval_every, freeze, keep];
        tuning.into_iter().chain(batches).chain(others).flatten().collect()
    }

    pub fn apply(&self, mut spec: RunSpec) -> RunSpec {
        for setting in self.given() {
            spec.set(setting);
        }
        self.pictures.apply(spec)
    }

    /// A resumed run must stay the same run: only its length and where it runs may change.
    pub fn changes_on_resuming(&self, options: &ModelOptions) -> Result<Vec<Setting>> {
        let refusal = "--resume takes the settings from the folder; only --steps, --epochs, --seconds, --threads and --device may change, and --data if it has moved";
        let ModelOptions { set, input, mini, full, weights } = options;
        ensure!(input.is_none() && !mini && !full && weights.is_none() && !self.pictures.is_given(), refusal);
        let mut changes = Vec::new();
        for (key, value) in set {
            let key = key.strip_prefix(Setting::PREFIX).unwrap_or(key);
            ensure!(Setting::KEYS.contains(&key), refusal);
            changes.push(Setting::parse(key, value).map_err(Error::msg)?);
        }
        changes.extend(self.given());
        ensure!(changes.iter().all(Setting::may_change_on_resuming), refusal);
        Ok(changes)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum On {
    Local,
    /// As one job array
    Slurm,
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
    /// Write the final weights, as .safetensors or .onnx
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Write a run folder: settings, metrics, TensorBoard events and checkpoints. The same command carries it on
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// Carry on the runs in a folder; --steps makes them longer
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["out", "vary", "seeds", "model"])]
    pub resume: Vec<PathBuf>,
    /// Where the runs go
    #[arg(long, default_value = "local")]
    on: On,
    /// Options for sbatch, as in --sbatch="--partition=gpu --gres=gpu:1"
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    sbatch: Vec<String>,
}

impl SweepOptions {
    pub fn site(&self) -> Result<Site> {
        let mut options = Vec::new();
        for text in &self.sbatch {
            options.extend(shlex::split(text).context("--sbatch has a quote that is not closed")?);
        }
        ensure!(
            self.on == On::Slurm || self.sbatch.is_empty(),
            "--sbatch is for runs that go to Slurm; add --on slurm"
        );
        Ok(match self.on {
            On::Local => Site::Local,
            On::Slurm => Site::Slurm(options),
        })
    }
}
