//! How a network is trained. Recipes, options and the explorer all set these by the same names.

use std::fmt;
use std::str::FromStr;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::text;

/// Values as they were typed, by name.
pub type Overrides = IndexMap<String, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub data: String,
    pub length: Length,
    pub batch: usize,
    pub seed: u64,
    /// `None` takes the cores that this process may use, up to four.
    pub threads: Option<usize>,
    pub device: Device,
    pub optimizer: Optimizer,
    pub lr: f64,
    /// Adam's β₁ too.
    pub momentum: f64,
    pub weight_decay: f64,
    pub schedule: Schedule,
    pub warmup: u64,
    /// The largest gradient norm; 0 for no limit.
    pub clip: f64,
    /// `None` validates about ten times in a run, and 0 only at the end.
    pub eval_every: Option<u64>,
    pub flip: bool,
    /// The largest random shift, in pixels.
    pub crop: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Length {
    Steps(u64),
    Seconds(f64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    Sgd,
    Adam,
    AdamW,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Constant,
    Cosine,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Auto,
    Cpu,
    Cuda(usize),
}

const OPTIMIZERS: [&str; 3] = ["sgd", "adam", "adamw"];
const SCHEDULES: [&str; 2] = ["constant", "cosine"];

impl Default for Settings {
    /// Adam, because it trains an unfamiliar network without tuning.
    fn default() -> Self {
        Self {
            data: "shapes".to_owned(),
            length: Length::Steps(400),
            batch: 64,
            seed: 1,
            threads: None,
            device: Device::Auto,
            optimizer: Optimizer::Adam,
            lr: Optimizer::Adam.usual_rate(),
            momentum: 0.9,
            weight_decay: 0.0,
            schedule: Schedule::Constant,
            warmup: 0,
            clip: 0.0,
            eval_every: None,
            flip: false,
            crop: 0,
        }
    }
}

impl Optimizer {
    /// The values that it keeps for each parameter.
    pub fn moments(self) -> usize {
        if self == Self::Sgd { 1 } else { 2 }
    }

    fn usual_rate(self) -> f64 {
        if self == Self::Sgd { 0.02 } else { 0.002 }
    }
}

impl Settings {
    pub const KEYS: [&str; 17] = [
        "data",
        "steps",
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
    ];

    /// The words that a setting takes, if it takes words.
    pub fn choices(key: &str) -> &'static [&'static str] {
        match key {
            "optimizer" => &OPTIMIZERS,
            "schedule" => &SCHEDULES,
            "device" => &["auto", "cpu", "cuda"],
            "flip" => &["false", "true"],
            _ => &[],
        }
    }

    /// These settings with `overrides` on top. Naming the optimizer drops what was tuned for the one before.
    pub fn with(mut self, overrides: &Overrides) -> Result<Self, String> {
        if let Some(name) = overrides.get("optimizer") {
            let was_sgd = self.optimizer == Optimizer::Sgd;
            self.set("optimizer", name)?;
            if was_sgd != (self.optimizer == Optimizer::Sgd) {
                self.lr = self.optimizer.usual_rate();
            }
            self.weight_decay = if self.optimizer == Optimizer::AdamW { 0.01 } else { 0.0 };
            (self.schedule, self.warmup, self.clip) = (Schedule::Constant, 0, 0.0);
        }
        overrides.iter().try_for_each(|(key, value)| self.set(key, value))?;
        Ok(self)
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let real = |low: f64, high: f64, wanted: &str| {
            let number = value.trim().replace('_', "").parse().ok().filter(|number| (low..high).contains(number));
            number.ok_or_else(|| format!("{key} must be {wanted}, not `{value}`"))
        };
        let whole = |low: u64, high: u64| {
            let wanted = format!("a whole number from {low} to {}", text::commas(high));
            let number: f64 = real(low as f64, high as f64 + 1.0, &wanted)?;
            if number.fract() == 0.0 {
                Ok(number as u64)
            } else {
                Err(format!("{key} must be {wanted}, not `{value}`"))
            }
        };
        let word = |words: &[&str]| {
            words
                .iter()
                .position(|word| word.eq_ignore_ascii_case(value))
                .ok_or_else(|| text::unknown(key, value, words))
        };
        const MANY: u64 = 1_000_000_000;
        match key {
            "data" => self.data = value.to_owned(),
            "steps" => self.length = Length::Steps(whole(0, MANY)?),
            "seconds" => self.length = Length::Seconds(real(1e-3, 1e9, "a positive number")?),
            "batch" => self.batch = whole(1, 1 << 20)? as usize,
            "seed" => self.seed = value.parse().map_err(|_| format!("seed must be a whole number, not `{value}`"))?,
            "threads" => self.threads = Some(whole(1, 256)? as usize),
            "device" => self.device = value.parse()?,
            "optimizer" => self.optimizer = [Optimizer::Sgd, Optimizer::Adam, Optimizer::AdamW][word(&OPTIMIZERS)?],
            "lr" => self.lr = real(0.0, 1e30, "at least 0 and below 1e30")?,
            "momentum" => self.momentum = real(0.0, 1.0, "at least 0 and below 1")?,
            "weight_decay" => self.weight_decay = real(0.0, 1e30, "at least 0 and below 1e30")?,
            "schedule" => self.schedule = [Schedule::Constant, Schedule::Cosine][word(&SCHEDULES)?],
            "warmup" => self.warmup = whole(0, MANY)?,
            "clip" => self.clip = real(0.0, 1e30, "at least 0 and below 1e30")?,
            "eval_every" => self.eval_every = Some(whole(0, MANY)?),
            "flip" => {
                self.flip = text::boolean(value).ok_or_else(|| format!("flip is true or false, not `{value}`"))?
            }
            "crop" => self.crop = whole(0, 4096)? as usize,
            _ => return Err(text::unknown("training setting", key, &Self::KEYS)),
        }
        Ok(())
    }

    /// Each setting that has a value, as [`set`](Self::set) would take it.
    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let mut pairs = vec![
            ("data", self.data.clone()),
            match self.length {
                Length::Steps(steps) => ("steps", steps.to_string()),
                Length::Seconds(seconds) => ("seconds", seconds.to_string()),
            },
            ("batch", self.batch.to_string()),
            ("optimizer", OPTIMIZERS[self.optimizer as usize].to_owned()),
            ("lr", self.lr.to_string()),
            ("momentum", self.momentum.to_string()),
            ("weight_decay", self.weight_decay.to_string()),
            ("schedule", SCHEDULES[self.schedule as usize].to_owned()),
            ("warmup", self.warmup.to_string()),
            ("clip", self.clip.to_string()),
            ("flip", self.flip.to_string()),
            ("crop", self.crop.to_string()),
            ("seed", self.seed.to_string()),
            ("device", self.device.to_string()),
        ];
        pairs.extend(self.threads.map(|threads| ("threads", threads.to_string())));
        pairs.extend(self.eval_every.map(|steps| ("eval_every", steps.to_string())));
        pairs
    }

    /// [`pairs`](Self::pairs), to lay over any recipe.
    pub fn overrides(&self) -> Overrides {
        self.pairs().into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// How much of the run is over after `steps` steps and `seconds` seconds, from 0 to 1.
    pub fn progress(&self, steps: u64, seconds: f64) -> f64 {
        match self.length {
            Length::Steps(total) if steps >= total => 1.0,
            Length::Steps(total) => steps as f64 / total as f64,
            Length::Seconds(total) => (seconds / total).min(1.0),
        }
    }

    /// The rate for the step after `steps`: a linear warm-up, then the schedule over what is left.
    pub fn rate(&self, steps: u64, seconds: f64) -> f64 {
        if steps < self.warmup {
            return self.lr * (steps + 1) as f64 / self.warmup as f64;
        }
        let progress = match self.length {
            Length::Steps(total) => (steps - self.warmup) as f64 / total.saturating_sub(self.warmup).max(1) as f64,
            Length::Seconds(_) => self.progress(steps, seconds),
        };
        match self.schedule {
            Schedule::Constant => self.lr,
            Schedule::Cosine => self.lr * (1.0 + (std::f64::consts::PI * progress.min(1.0)).cos()) / 2.0,
        }
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => (other.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda))
                .ok_or_else(|| format!("a device is auto, cpu, cuda or cuda:N, not `{text}`")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(settings: Settings, pairs: &[(&str, &str)]) -> Settings {
        settings.with(&pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()).unwrap()
    }

    #[test]
    fn naming_the_optimizer_drops_the_recipes_tuning() {
        let tuned = [("optimizer", "adamw"), ("lr", "0.01"), ("schedule", "cosine"), ("warmup", "9"), ("clip", "1")];
        let recipe = with(Settings::default(), &tuned);
        let sgd = with(recipe.clone(), &[("clip", "2"), ("optimizer", "SGD")]);
        assert_eq!(
            (sgd.lr, sgd.weight_decay, sgd.schedule, sgd.warmup, sgd.clip),
            (0.02, 0.0, Schedule::Constant, 0, 2.0)
        );
        assert_eq!(with(recipe, &[("optimizer", "adam")]).lr, 0.01);
    }

    #[test]
    fn the_rate_warms_up_then_follows_the_cosine() {
        let settings =
            with(Settings::default(), &[("lr", "1"), ("steps", "104"), ("warmup", "4"), ("schedule", "cosine")]);
        for (step, rate) in [(0, 0.25), (3, 1.0), (4, 1.0), (54, 0.5), (104, 0.0)] {
            assert!((settings.rate(step, 0.0) - rate).abs() < 1e-12, "step {step}");
        }
    }

    #[test]
    fn pairs_give_the_settings_back() {
        let settings =
            with(Settings::default(), &[("seconds", "2.5"), ("device", "cuda:1"), ("lr", "1e-3"), ("threads", "3")]);
        assert_eq!(Settings::default().with(&settings.overrides()).unwrap(), settings);
    }
}
