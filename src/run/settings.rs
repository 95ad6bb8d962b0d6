//! How a network is trained. Recipes, options and the explorer all set these by the same names.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Setting;

/// Folders, as in `PATH`, where data is also looked for.
const DATA_VARIABLE: &str = "CNN_TUI_DATA";
/// Shares of the run, for a step schedule that is given no milestones.
const USUAL_MILESTONES: [f64; 2] = [0.5, 0.75];

/// Values of knobs and toggles as they were typed, by name. The preset gives them their types.
pub type Overrides = IndexMap<String, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub data: DataSource,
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
    #[serde(default)]
    pub nesterov: bool,
    pub weight_decay: f64,
    /// The share of each label's weight that the loss spreads over all classes.
    #[serde(default)]
    pub label_smoothing: f64,
    pub schedule: Schedule,
    /// Where the step schedule lowers the rate: in epochs if the length is, and otherwise in steps.
    #[serde(default)]
    pub milestones: Vec<u64>,
    pub warmup: u64,
    /// The largest gradient norm; 0 for no limit.
    pub clip: f64,
    /// `None` validates about ten times in a run, and 0 only at the end.
    pub eval_every: Option<u64>,
    pub flip: bool,
    /// The largest random shift, in pixels.
    pub crop: usize,
    /// The least share of an image's area that a random resized crop keeps; 0 for no such crop.
    #[serde(default)]
    pub resized_crop: f64,
    /// Each class is drawn equally often.
    #[serde(default)]
    pub balance: bool,
    /// The parts that do not learn, as [`Graph::frozen`](crate::graph::Graph::frozen) takes them.
    #[serde(default)]
    pub freeze: Vec<String>,
    #[serde(default)]
    pub keep: Keep,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum DataSource {
    /// The images that the program draws itself.
    Shapes,
    Path(PathBuf),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Length {
    Steps(u64),
    Epochs(u64),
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
    Step,
}

/// Which of a run's weights are its result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    #[default]
    Last,
    /// By validation accuracy.
    Best,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Auto,
    Cpu,
    Cuda(usize),
}

impl Default for Settings {
    /// Adam, because it trains an unfamiliar network without tuning.
    fn default() -> Self {
        Self {
            data: DataSource::Shapes,
            length: Length::Steps(400),
            batch: 64,
            seed: 1,
            threads: None,
            device: Device::Auto,
            optimizer: Optimizer::Adam,
            lr: Optimizer::Adam.usual_rate(),
            momentum: 0.9,
            nesterov: false,
            weight_decay: 0.0,
            label_smoothing: 0.0,
            schedule: Schedule::Constant,
            milestones: Vec::new(),
            warmup: 0,
            clip: 0.0,
            eval_every: None,
            flip: false,
            crop: 0,
            resized_crop: 0.0,
            balance: false,
            freeze: Vec::new(),
            keep: Keep::Last,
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
    /// These settings with `changes` on top. Naming the optimizer drops what was tuned for the one before.
    pub fn with(mut self, changes: &[Setting]) -> Self {
        let changes = [&self.implied_by(changes), changes].concat();
        for change in &changes {
            match *change {
                Setting::Optimizer(optimizer) => self.drop_tuning_for(optimizer),
                Setting::Schedule(schedule) if schedule != Schedule::Step => self.milestones.clear(),
                Setting::Length(length) if length.is_in_epochs() != self.length.is_in_epochs() => {
                    self.milestones.clear()
                }
                _ => {}
            }
        }
        for change in changes {
            self.set(change);
        }
        self
    }

    /// Nesterov's momentum means SGD, and milestones mean the step schedule, unless another is named.
    fn implied_by(&self, changes: &[Setting]) -> Vec<Setting> {
        let mut implied = Vec::new();
        for change in changes {
            match change {
                Setting::Nesterov(true) if self.optimizer != Optimizer::Sgd => {
                    implied.push(Setting::Optimizer(Optimizer::Sgd))
                }
                Setting::Milestones(milestones) if !milestones.is_empty() => {
                    implied.push(Setting::Schedule(Schedule::Step))
                }
                _ => {}
            }
        }
        implied.retain(|setting| !changes.iter().any(|change| change.replaces(setting)));
        implied
    }

    /// Fails if one setting rules another out.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.nesterov && self.optimizer != Optimizer::Sgd {
            return Err("nesterov is a kind of momentum for sgd; choose that optimizer, or go without");
        }
        if !self.milestones.is_empty() && self.schedule != Schedule::Step {
            return Err("milestones are for the step schedule; choose that one, or go without");
        }
        Ok(())
    }

    fn drop_tuning_for(&mut self, optimizer: Optimizer) {
        if (self.optimizer == Optimizer::Sgd) != (optimizer == Optimizer::Sgd) {
            self.lr = optimizer.usual_rate();
        }
        self.weight_decay = if optimizer == Optimizer::AdamW { 0.01 } else { 0.0 };
        self.schedule = Schedule::Constant;
        self.milestones.clear();
        self.nesterov = false;
        self.warmup = 0;
        self.clip = 0.0;
    }

    fn set(&mut self, setting: Setting) {
        match setting {
            Setting::Data(data) => self.data = data,
            Setting::Length(length) => self.length = length,
            Setting::Batch(batch) => self.batch = batch,
            Setting::Seed(seed) => self.seed = seed,
            Setting::Threads(threads) => self.threads = Some(threads),
            Setting::Device(device) => self.device = device,
            Setting::Optimizer(optimizer) => self.optimizer = optimizer,
            Setting::Lr(lr) => self.lr = lr,
            Setting::Momentum(momentum) => self.momentum = momentum,
            Setting::WeightDecay(decay) => self.weight_decay = decay,
            Setting::Schedule(schedule) => self.schedule = schedule,
            Setting::Warmup(steps) => self.warmup = steps,
            Setting::Clip(norm) => self.clip = norm,
            Setting::EvalEvery(steps) => self.eval_every = Some(steps),
            Setting::Flip(flip) => self.flip = flip,
            Setting::Crop(pixels) => self.crop = pixels,
            Setting::Nesterov(nesterov) => self.nesterov = nesterov,
            Setting::LabelSmoothing(share) => self.label_smoothing = share,
            Setting::Milestones(milestones) => self.milestones = milestones,
            Setting::ResizedCrop(share) => self.resized_crop = share,
            Setting::Balance(balance) => self.balance = balance,
            Setting::Freeze(names) => self.freeze = names,
            Setting::Keep(keep) => self.keep = keep,
        }
    }

    /// Each setting that has a value. Laid over any recipe, they give these settings again.
    pub fn each(&self) -> Vec<Setting> {
        let mut all = vec![
            Setting::Data(self.data.clone()),
            Setting::Length(self.length),
            Setting::Batch(self.batch),
            Setting::Optimizer(self.optimizer),
            Setting::Lr(self.lr),
            Setting::Momentum(self.momentum),
            Setting::Nesterov(self.nesterov),
            Setting::WeightDecay(self.weight_decay),
            Setting::LabelSmoothing(self.label_smoothing),
            Setting::Schedule(self.schedule),
            Setting::Milestones(self.milestones.clone()),
            Setting::Warmup(self.warmup),
            Setting::Clip(self.clip),
            Setting::Flip(self.flip),
            Setting::Crop(self.crop),
            Setting::ResizedCrop(self.resized_crop),
            Setting::Balance(self.balance),
            Setting::Freeze(self.freeze.clone()),
            Setting::Keep(self.keep),
            Setting::Seed(self.seed),
            Setting::Device(self.device),
        ];
        all.extend(self.threads.map(Setting::Threads));
        all.extend(self.eval_every.map(Setting::EvalEvery));
        all
    }

    /// The same, with the length and the milestones in steps.
    pub fn in_steps(&self, epoch_steps: u64) -> Self {
        let unit = if self.length.is_in_epochs() { epoch_steps } else { 1 };
        let milestones = self.milestones.iter().map(|milestone| milestone.saturating_mul(unit)).collect();
        Self { length: self.length.in_steps(epoch_steps), milestones, ..self.clone() }
    }

    /// Whether a longer run would have other rates from early on.
    pub fn schedule_follows_length(&self) -> bool {
        match self.schedule {
            Schedule::Constant => false,
            Schedule::Cosine => true,
            Schedule::Step => self.milestones.is_empty(),
        }
    }

    /// The rate for the step after `steps`: a linear warm-up, then the schedule over what is left. The settings must be
    /// [in steps](Self::in_steps).
    pub fn rate(&self, steps: u64, seconds: f64) -> f64 {
        let passed = match self.schedule {
            Schedule::Constant | Schedule::Cosine => 0,
            Schedule::Step if self.milestones.is_empty() => {
                USUAL_MILESTONES.iter().filter(|&&share| share <= self.length.progress(steps, seconds)).count()
            }
            Schedule::Step => self.milestones.iter().filter(|&&milestone| milestone <= steps).count(),
        };
        let lr = self.lr * 0.1_f64.powi(passed as i32);
        if steps < self.warmup {
            return lr * (steps + 1) as f64 / self.warmup as f64;
        }
        let progress = match self.length {
            Length::Steps(total) => (steps - self.warmup) as f64 / total.saturating_sub(self.warmup).max(1) as f64,
            Length::Epochs(_) | Length::Seconds(_) => self.length.progress(steps, seconds),
        };
        match self.schedule {
            Schedule::Constant | Schedule::Step => lr,
            Schedule::Cosine => lr * (1.0 + (std::f64::consts::PI * progress.min(1.0)).cos()) / 2.0,
        }
    }
}

impl DataSource {
    /// A name that is not in the current folder may be in one of those of `CNN_TUI_DATA`.
    pub fn parse(text: &str) -> Self {
        if text == "shapes" {
            return Self::Shapes;
        }
        let path = PathBuf::from(text);
        let Some(folders) = std::env::var_os(DATA_VARIABLE).filter(|_| !text.is_empty() && !path.exists()) else {
            return Self::Path(path);
        };
        let found = std::env::split_paths(&folders).map(|folder| folder.join(&path)).find(|path| path.exists());
        Self::Path(found.unwrap_or(path))
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Shapes => None,
            Self::Path(path) => Some(path),
        }
    }

    /// The same data, named so that it is found from any folder.
    pub fn absolute(&self) -> Self {
        let absolute = self.path().and_then(|path| std::path::absolute(path).ok());
        absolute.map_or_else(|| self.clone(), Self::Path)
    }
}

impl From<String> for DataSource {
    fn from(text: String) -> Self {
        Self::parse(&text)
    }
}

impl From<DataSource> for String {
    fn from(source: DataSource) -> Self {
        source.to_string()
    }
}

impl fmt::Display for DataSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shapes => f.write_str("shapes"),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

impl Length {
    /// For comparing two lengths of one kind.
    pub fn amount(self) -> f64 {
        match self {
            Self::Steps(count) | Self::Epochs(count) => count as f64,
            Self::Seconds(seconds) => seconds,
        }
    }

    pub fn is_in_epochs(self) -> bool {
        matches!(self, Self::Epochs(_))
    }

    pub fn in_steps(self, epoch_steps: u64) -> Self {
        if let Self::Epochs(epochs) = self { Self::Steps(epochs.saturating_mul(epoch_steps)) } else { self }
    }

    /// How much of it is over after `steps` steps and `seconds` seconds, from 0 to 1. Epochs do not tell.
    pub fn progress(self, steps: u64, seconds: f64) -> f64 {
        match self {
            Self::Steps(total) if steps >= total => 1.0,
            Self::Steps(total) => steps as f64 / total as f64,
            Self::Epochs(_) => 0.0,
            Self::Seconds(total) => (seconds / total).min(1.0),
        }
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Steps(1) => write!(f, "1 step"),
            Self::Steps(steps) => write!(f, "{steps} steps"),
            Self::Epochs(1) => write!(f, "1 epoch"),
            Self::Epochs(epochs) => write!(f, "{epochs} epochs"),
            Self::Seconds(seconds) => write!(f, "{seconds} s"),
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
            other => match other.strip_prefix("cuda:").map(str::parse) {
                Some(Ok(index)) => Ok(Self::Cuda(index)),
                _ => Err(format!("a device is auto, cpu, cuda or cuda:N, not `{text}`")),
            },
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
        let changes: Vec<_> = pairs.iter().map(|(key, value)| Setting::parse(key, value).unwrap()).collect();
        settings.with(&changes)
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
    fn the_settings_survive_being_written_and_read() {
        let settings =
            with(Settings::default(), &[("seconds", "2.5"), ("device", "cuda:1"), ("lr", "1e-3"), ("threads", "3")]);
        let read = settings.each().into_iter().map(|setting| Setting::parse(setting.key(), &setting.value()).unwrap());
        assert_eq!(Settings::default().with(&read.collect::<Vec<_>>()), settings);
    }
}
