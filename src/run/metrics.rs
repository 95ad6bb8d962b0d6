//! What a run measures. A run is a stream of records, whether it goes to the screen, a pipe or a folder.

use serde::{Deserialize, Deserializer, Serialize};

use super::Series;

/// JSON has only `null` for what is not finite.
fn or_nan<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f32, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f32::NAN))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// One for each step: its batch's loss and accuracy, and the training time so far.
    Step {
        #[serde(deserialize_with = "or_nan")]
        loss: f32,
        accuracy: f32,
        seconds: f64,
    },
    Validation(Validation),
    Snapshot(Snapshot),
    Architecture(Architecture),
}

/// What is known of a run before its first step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub params: u64,
    pub macs: u64,
    /// Of the data, which may use fewer than the network has.
    pub classes: usize,
    /// The loss of guessing each class as often as it occurs.
    #[serde(default)]
    pub chance_loss: Option<f64>,
    pub device: String,
    /// The images that each validation scores.
    #[serde(default)]
    pub val_images: Option<usize>,
    /// The steps that see each training image once.
    #[serde(default)]
    pub epoch_steps: Option<u64>,
    /// The layers that snapshots measure: those that learn.
    pub layers: Vec<String>,
    /// Whether training moves any running statistics.
    pub has_batch_norm: bool,
    /// It starts from weights that were trained elsewhere.
    #[serde(default)]
    pub is_pretrained: bool,
    /// For a search, its nodes and its operations.
    pub search: Option<(usize, Vec<String>)>,
}

/// Where a search stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Architecture {
    pub step: u64,
    /// On a batch from the architecture's half of the data.
    pub loss: f32,
    /// Each operation's share of each edge.
    pub weights: Vec<f32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    /// The steps taken before it.
    pub step: u64,
    #[serde(deserialize_with = "or_nan")]
    pub loss: f32,
    pub accuracy: f32,
    /// Training images in evaluation mode, which tell stale statistics from overfitting.
    pub train_accuracy: f32,
    /// Where one class is the commonest by far, the share of the others' images that were taken for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rare_taken_for_commonest: Option<f32>,
}

impl Validation {
    /// By its accuracy, and between equals by its loss. Weights that have blown up beat nothing.
    pub fn beats(&self, best: Option<Self>) -> bool {
        self.loss.is_finite() && best.is_none_or(|best| (self.accuracy, -self.loss) > (best.accuracy, -best.loss))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The updates made before it.
    pub step: u64,
    pub layers: Vec<LayerStatistics>,
    /// How far the next update moved a typical layer's weights, as a share of them. Only some snapshots measure it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<f32>,
}

impl Snapshot {
    /// Without the last layer, whose output is the scores, unless it is the only one.
    pub fn hidden(&self) -> &[LayerStatistics] {
        if self.layers.len() > 1 { &self.layers[..self.layers.len() - 1] } else { &self.layers }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LayerStatistics {
    /// The norm of the weight's gradient.
    #[serde(deserialize_with = "or_nan")]
    pub gradient: f32,
    /// The standard deviation of the activations.
    #[serde(deserialize_with = "or_nan")]
    pub spread: f32,
    /// The share of channels that gave one value for the whole batch.
    pub dead: f32,
}

impl LayerStatistics {
    pub fn new(gradient: f64, means: &[f32], variances: &[f32]) -> Self {
        let average = |term: &dyn Fn(f64, f64) -> f64| {
            means.iter().zip(variances).map(|(&mean, &variance)| term(mean.into(), variance.into())).sum::<f64>()
                / means.len() as f64
        };
        let overall = average(&|mean, _| mean);
        let spread = average(&|mean, variance| variance + (mean - overall).powi(2)).sqrt();
        Self {
            gradient: gradient as f32,
            spread: spread as f32,
            dead: average(&|_, variance| f64::from(variance == 0.0)) as f32,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Metrics {
    pub losses: Series,
    pub accuracies: Series,
    /// The training time at the end of each step.
    pub times: Vec<f64>,
    pub validations: Vec<Validation>,
    pub snapshots: Vec<Snapshot>,
    pub architectures: Vec<Architecture>,
}

/// The steps that a "final" figure averages over.
const RECENT: usize = 50;

impl Metrics {
    pub fn push(&mut self, record: Record) {
        match record {
            Record::Step { loss, accuracy, seconds } => {
                self.losses.push(loss);
                self.accuracies.push(accuracy);
                self.times.push(seconds);
            }
            Record::Validation(validation) => self.validations.push(validation),
            Record::Snapshot(snapshot) => self.snapshots.push(snapshot),
            Record::Architecture(architecture) => self.architectures.push(architecture),
        }
    }

    pub fn extend(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.push(record);
        }
    }

    pub fn steps(&self) -> u64 {
        self.losses.len() as u64
    }

    pub fn seconds(&self) -> f64 {
        self.times.last().copied().unwrap_or(0.0)
    }

    /// The step, counted from 1, whose loss was not finite. It is always the last.
    pub fn diverged_at(&self) -> Option<u64> {
        self.losses.last().filter(|loss| !loss.is_finite()).map(|_| self.steps())
    }

    /// The mean of the last 50 losses, or of the last quarter of a shorter run.
    pub fn final_loss(&self) -> Option<f64> {
        let steps = self.losses.len();
        self.losses.mean(steps - RECENT.min(steps.div_ceil(4))..steps).filter(|_| self.diverged_at().is_none())
    }

    /// The accuracy on the last few batches before a step.
    pub fn accuracy_before(&self, step: u64) -> Option<f64> {
        self.accuracies.mean((step as usize).saturating_sub(RECENT / 2)..step as usize)
    }

    /// The records that these metrics came from, in their order.
    pub fn records(&self) -> Vec<Record> {
        // Each record comes after a number of steps. At one number, what ends a step comes before what starts the next.
        let mut placed = Vec::new();
        for found in &self.validations {
            placed.push((found.step, Record::Validation(*found)));
        }
        for found in &self.architectures {
            placed.push((found.step, Record::Architecture(found.clone())));
        }
        for snapshot in &self.snapshots {
            placed.push((snapshot.step, Record::Snapshot(snapshot.clone())));
        }
        for (before, &loss, &accuracy, &seconds) in itertools::izip!(0.., &*self.losses, &*self.accuracies, &self.times)
        {
            placed.push((before, Record::Step { loss, accuracy, seconds }));
        }
        placed.sort_by_key(|(steps, _)| *steps);
        placed.into_iter().map(|(_, record)| record).collect()
    }

    pub fn val_accuracy(&self) -> Option<f64> {
        self.validations.last().filter(|_| self.diverged_at().is_none()).map(|validation| validation.accuracy.into())
    }

    /// Steps in a second, lately.
    pub fn speed(&self) -> Option<f64> {
        let recent = &self.times[self.times.len().saturating_sub(4 * RECENT)..];
        let first = recent.first()?;
        let last = recent.last()?;
        (last > first).then(|| (recent.len() - 1) as f64 / (last - first))
    }
}

/// The bytes that a run holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Memory {
    pub batch: usize,
    pub weights: u64,
    pub gradients: u64,
    pub optimizer: u64,
    pub activations: u64,
    pub workspace: u64,
}

impl Memory {
    pub fn items(&self) -> [(&'static str, u64); 5] {
        [
            ("weights", self.weights),
            ("gradients", self.gradients),
            ("optimizer", self.optimizer),
            ("activations", self.activations),
            ("workspace", self.workspace),
        ]
    }

    pub fn total(&self) -> u64 {
        self.items().iter().fold(0, |total, (_, bytes)| total.saturating_add(*bytes))
    }
}
