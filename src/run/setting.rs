//! One training setting, read from its text once. Recipes, options, `--set`, `--vary` and the explorer share the keys.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{DataSource, Device, Keep, Length, Optimizer, Schedule};
use crate::graph::BACKBONE;
use crate::text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Data(DataSource),
    Length(Length),
    Batch(usize),
    Seed(u64),
    Threads(usize),
    Device(Device),
    Optimizer(Optimizer),
    Lr(f64),
    Momentum(f64),
    WeightDecay(f64),
    Schedule(Schedule),
    Warmup(u64),
    Clip(f64),
    EvalEvery(u64),
    Flip(bool),
    Crop(usize),
    Nesterov(bool),
    LabelSmoothing(f64),
    Milestones(Vec<u64>),
    ResizedCrop(f64),
    Balance(bool),
    Freeze(Vec<String>),
    Keep(Keep),
}

/// What a setting has to do with which run a run is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bearing {
    /// It decides the losses, or the weights that come of them.
    Losses,
    /// It decides the losses too, but runs that differ only in it are samples of one experiment.
    Seed,
    /// It says where the data is. What counts is the data itself.
    DataPath,
    /// It changes the speed or the measuring, and at most the last bits of the losses.
    Incidental,
}

const OPTIMIZERS: [&str; 3] = ["sgd", "adam", "adamw"];
const SCHEDULES: [&str; 3] = ["constant", "cosine", "step"];
const KEPT: [&str; 2] = ["last", "best"];
/// Stands for an empty list.
const NONE: &str = "none";
const MOST_STEPS: u64 = 1_000_000_000;

impl Setting {
    pub const KEYS: [&str; 25] = [
        "data",
        "steps",
        "epochs",
        "seconds",
        "batch",
        "seed",
        "threads",
        "device",
        "optimizer",
        "lr",
        "momentum",
        "weight_decay",
        "schedule",
        "warmup",
        "clip",
        "eval_every",
        "flip",
        "crop",
        "nesterov",
        "label_smoothing",
        "milestones",
        "resized_crop",
        "balance",
        "freeze",
        "keep",
    ];

    /// Before a key, it names the setting even where a preset has a knob of the same name.
    pub const PREFIX: &str = "train.";

    /// The words that a setting takes, if it takes words.
    pub fn choices(key: &str) -> &'static [&'static str] {
        match key {
            "optimizer" => &OPTIMIZERS,
            "schedule" => &SCHEDULES,
            "device" => &["auto", "cpu", "cuda"],
            "flip" | "nesterov" | "balance" => &["false", "true"],
            "freeze" => &[NONE, BACKBONE],
            "keep" => &KEPT,
            _ => &[],
        }
    }

    pub fn parse(key: &str, value: &str) -> Result<Self, String> {
        let typed = Typed { key, value };
        Ok(match key {
            "data" => Self::Data(DataSource::parse(value)),
            "steps" => Self::Length(Length::Steps(typed.whole(0, MOST_STEPS)?)),
            "epochs" => Self::Length(Length::Epochs(typed.whole(0, MOST_STEPS)?)),
            "seconds" => Self::Length(Length::Seconds(typed.real(1e-3, 1e9, "a positive number")?)),
            "batch" => Self::Batch(typed.whole(1, 1 << 20)? as usize),
            "seed" => Self::Seed(value.parse().map_err(|_| typed.refusal("a whole number"))?),
            "threads" => Self::Threads(typed.whole(1, 256)? as usize),
            "device" => Self::Device(value.parse()?),
            "optimizer" => {
                Self::Optimizer([Optimizer::Sgd, Optimizer::Adam, Optimizer::AdamW][typed.word(&OPTIMIZERS)?])
            }
            "lr" => Self::Lr(typed.amount()?),
            "momentum" => Self::Momentum(typed.real(0.0, 1.0, "at least 0 and below 1")?),
            "weight_decay" => Self::WeightDecay(typed.amount()?),
            "schedule" => {
                Self::Schedule([Schedule::Constant, Schedule::Cosine, Schedule::Step][typed.word(&SCHEDULES)?])
            }
            "warmup" => Self::Warmup(typed.whole(0, MOST_STEPS)?),
            "clip" => Self::Clip(typed.amount()?),
            "eval_every" => Self::EvalEvery(typed.whole(0, MOST_STEPS)?),
            "flip" => Self::Flip(typed.switch()?),
            "crop" => Self::Crop(typed.whole(0, 4096)? as usize),
            "nesterov" => Self::Nesterov(typed.switch()?),
            "label_smoothing" => Self::LabelSmoothing(typed.real(0.0, 1.0, "at least 0 and below 1")?),
            "milestones" => {
                let milestones = typed.items().map(|value| Typed { key: "a milestone", value }.whole(1, MOST_STEPS));
                Self::Milestones(milestones.process_results(|milestones| milestones.sorted().collect())?)
            }
            "resized_crop" => Self::ResizedCrop(typed.real(0.0, 1.0, "a share of the area, at least 0 and below 1")?),
            "balance" => Self::Balance(typed.switch()?),
            "freeze" => Self::Freeze(typed.items().map(str::to_owned).sorted().dedup().collect()),
            "keep" => Self::Keep([Keep::Last, Keep::Best][typed.word(&KEPT)?]),
            _ => return Err(text::unknown("training setting", key, &Self::KEYS)),
        })
    }

    pub fn key(&self) -> &'static str {
        match self {
            Self::Data(_) => "data",
            Self::Length(Length::Steps(_)) => "steps",
            Self::Length(Length::Epochs(_)) => "epochs",
            Self::Length(Length::Seconds(_)) => "seconds",
            Self::Batch(_) => "batch",
            Self::Seed(_) => "seed",
            Self::Threads(_) => "threads",
            Self::Device(_) => "device",
            Self::Optimizer(_) => "optimizer",
            Self::Lr(_) => "lr",
            Self::Momentum(_) => "momentum",
            Self::WeightDecay(_) => "weight_decay",
            Self::Schedule(_) => "schedule",
            Self::Warmup(_) => "warmup",
            Self::Clip(_) => "clip",
            Self::EvalEvery(_) => "eval_every",
            Self::Flip(_) => "flip",
            Self::Crop(_) => "crop",
            Self::Nesterov(_) => "nesterov",
            Self::LabelSmoothing(_) => "label_smoothing",
            Self::Milestones(_) => "milestones",
            Self::ResizedCrop(_) => "resized_crop",
            Self::Balance(_) => "balance",
            Self::Freeze(_) => "freeze",
            Self::Keep(_) => "keep",
        }
    }

    /// As [`parse`](Self::parse) takes it.
    pub fn value(&self) -> String {
        match self {
            Self::Data(data) => data.to_string(),
            Self::Device(device) => device.to_string(),
            Self::Optimizer(optimizer) => OPTIMIZERS[*optimizer as usize].to_owned(),
            Self::Schedule(schedule) => SCHEDULES[*schedule as usize].to_owned(),
            Self::Keep(keep) => KEPT[*keep as usize].to_owned(),
            Self::Milestones(milestones) => listed(milestones),
            Self::Freeze(names) => listed(names),
            Self::Flip(is_on) | Self::Nesterov(is_on) | Self::Balance(is_on) => is_on.to_string(),
            Self::Batch(count) | Self::Threads(count) | Self::Crop(count) => count.to_string(),
            Self::Length(Length::Steps(whole) | Length::Epochs(whole))
            | Self::Seed(whole)
            | Self::Warmup(whole)
            | Self::EvalEvery(whole) => whole.to_string(),
            Self::Length(Length::Seconds(real))
            | Self::Lr(real)
            | Self::Momentum(real)
            | Self::WeightDecay(real)
            | Self::LabelSmoothing(real)
            | Self::ResizedCrop(real)
            | Self::Clip(real) => real.to_string(),
        }
    }

    pub fn bearing(&self) -> Bearing {
        match self {
            Self::Data(_) => Bearing::DataPath,
            Self::Seed(_) => Bearing::Seed,
            Self::Threads(_) | Self::Device(_) | Self::EvalEvery(_) => Bearing::Incidental,
            Self::Length(_)
            | Self::Batch(_)
            | Self::Optimizer(_)
            | Self::Lr(_)
            | Self::Momentum(_)
            | Self::WeightDecay(_)
            | Self::Schedule(_)
            | Self::Warmup(_)
            | Self::Clip(_)
            | Self::Flip(_)
            | Self::Nesterov(_)
            | Self::LabelSmoothing(_)
            | Self::Milestones(_)
            | Self::ResizedCrop(_)
            | Self::Balance(_)
            | Self::Freeze(_)
            | Self::Keep(_)
            | Self::Crop(_) => Bearing::Losses,
        }
    }

    /// Whether a run that is carried on may change it, and still be the same run.
    pub fn may_change_on_resuming(&self) -> bool {
        matches!(self, Self::Length(_) | Self::Threads(_) | Self::Device(_) | Self::Data(_))
    }

    /// Whether the two set the same thing, as `steps` and `seconds` do.
    pub fn replaces(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

fn listed(items: &[impl std::fmt::Display]) -> String {
    if items.is_empty() { NONE.to_owned() } else { items.iter().join(",") }
}

struct Typed<'a> {
    key: &'a str,
    value: &'a str,
}

impl Typed<'_> {
    fn refusal(&self, wanted: &str) -> String {
        format!("{} must be {wanted}, not `{}`", self.key, self.value)
    }

    fn real(&self, low: f64, high: f64, wanted: &str) -> Result<f64, String> {
        match self.value.trim().replace('_', "").parse() {
            Ok(number) if (low..high).contains(&number) => Ok(number),
            _ => Err(self.refusal(wanted)),
        }
    }

    fn switch(&self) -> Result<bool, String> {
        text::boolean(self.value).ok_or_else(|| format!("{} is true or false, not `{}`", self.key, self.value))
    }

    /// A list may be joined by `+` too, for where commas part the values of a sweep.
    fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split([',', '+']).map(str::trim).filter(|item| !item.is_empty() && *item != NONE)
    }

    fn amount(&self) -> Result<f64, String> {
        self.real(0.0, 1e30, "at least 0 and below 1e30")
    }

    fn whole(&self, low: u64, high: u64) -> Result<u64, String> {
        let wanted = format!("a whole number from {low} to {}", text::commas(high));
        let number = self.real(low as f64, high as f64 + 1.0, &wanted)?;
        if number.fract() == 0.0 { Ok(number as u64) } else { Err(self.refusal(&wanted)) }
    }

    fn word(&self, words: &[&str]) -> Result<usize, String> {
        let index = words.iter().position(|word| word.eq_ignore_ascii_case(self.value));
        index.ok_or_else(|| text::unknown(self.key, self.value, words))
    }
}
