//! Checkpoints: a run's weights, its optimizer's state and its position, in one file that also opens as a model.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use crc32c::{crc32c, crc32c_append};
use serde::{Deserialize, Serialize};

use super::{CHECKPOINT, WEIGHTS};
use crate::disk;
use crate::formats::weights::{self, Shapes, WeightsFile};
use crate::graph::{OPTIMIZER_PREFIX, Tensor, Weights};
use crate::model::WeightsRecord;
use crate::run::Validation;

/// How far a run has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub steps: u64,
    /// Spent on steps, so neither pauses nor validation count.
    pub seconds: f64,
    #[serde(default)]
    pub seconds_validating: f64,
    pub is_over: bool,
    pub has_diverged: bool,
    /// For a run that keeps its best weights, the validation that found them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best: Option<Validation>,
}

impl Position {
    /// The seconds of work that losing the run would cost.
    pub fn spent(&self) -> f64 {
        self.seconds + self.seconds_validating
    }
}

/// What a checkpoint calls a tensor's best values. Only the tensors that training changes have them.
pub fn best_name(name: &str) -> String {
    format!("{OPTIMIZER_PREFIX}best.{name}")
}

/// A checkpoint in memory.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub position: Position,
    pub record: WeightsRecord,
    /// With the optimizer's state, unless they are only to be looked at or saved.
    pub weights: Weights,
}

/// Tensors that can be had one at a time. Copying them all first would nearly double a run's memory. Without the
/// optimizer's state they are the run's result, and so its best weights if it keeps those.
pub trait Tensors {
    fn shapes(&self, with_optimizer: bool) -> Shapes;
    /// In the order of [`shapes`](Self::shapes).
    fn each(&mut self, with_optimizer: bool, visit: &mut dyn FnMut(&[f32]) -> Result<()>) -> Result<()>;
}

fn is_wanted(name: &str, with_optimizer: bool) -> bool {
    with_optimizer || !name.starts_with(OPTIMIZER_PREFIX)
}

impl Tensors for &Weights {
    fn shapes(&self, with_optimizer: bool) -> Shapes {
        let wanted = self.iter().filter(|(name, _)| is_wanted(name, with_optimizer));
        wanted.map(|(name, tensor)| (name.clone(), tensor.shape.clone())).collect()
    }

    fn each(&mut self, with_optimizer: bool, visit: &mut dyn FnMut(&[f32]) -> Result<()>) -> Result<()> {
        for (name, tensor) in self.iter() {
            if is_wanted(name, with_optimizer) {
                let best = self.get(&best_name(name)).filter(|_| !with_optimizer);
                visit(&best.unwrap_or(tensor).values)?;
            }
        }
        Ok(())
    }
}

/// The position is in the file's own metadata, so that the two can never disagree.
#[derive(Serialize, Deserialize)]
struct Description {
    state: Position,
    /// The lines of the journal that come before it.
    records: usize,
    #[serde(flatten)]
    record: WeightsRecord,
}

/// The last tensor holds the checksum of all that came before, since the header is written before that is known.
fn checksum_name() -> String {
    format!("{OPTIMIZER_PREFIX}checksum")
}

fn as_floats(checksum: u32) -> [f32; 4] {
    checksum.to_le_bytes().map(f32::from)
}

fn are_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |are_finite, value| are_finite & value.is_finite())
}

/// Says whether it was written. Values that are not finite are not, and the old checkpoint then stays.
pub(super) fn write(
    folder: &Path,
    tensors: &mut dyn Tensors,
    position: Position,
    record: &WeightsRecord,
    records: usize,
) -> Result<bool> {
    let description = serde_json::to_string(&Description { state: position, records, record: record.clone() })?;
    let mut shapes = tensors.shapes(true);
    shapes.push((checksum_name(), vec![4]));
    let mut is_finite = true;
    let written = disk::write_file(&folder.join(CHECKPOINT), |out| {
        weights::write_header(out, &shapes, &description)?;
        let mut checksum = crc32c(description.as_bytes());
        tensors.each(true, &mut |values| {
            is_finite = are_finite(values);
            ensure!(is_finite, "the weights are not finite");
            checksum = crc32c_append(checksum, bytemuck::cast_slice(values));
            Ok(out.write_all(bytemuck::cast_slice(values))?)
        })?;
        Ok(out.write_all(bytemuck::cast_slice(&as_floats(checksum)))?)
    });
    if is_finite { written.map(|()| true) } else { Ok(false) }
}

/// The weights alone.
pub(super) fn write_weights(path: &Path, tensors: &mut dyn Tensors, record: &WeightsRecord) -> Result<()> {
    disk::write_file(path, |out| {
        weights::write_header(out, &tensors.shapes(false), &serde_json::to_string(record)?)?;
        tensors.each(false, &mut |values| Ok(out.write_all(bytemuck::cast_slice(values))?))
    })
}

/// A checkpoint's file, which has been found whole.
pub struct StoredCheckpoint {
    pub position: Position,
    pub file: WeightsFile,
    pub record: WeightsRecord,
    pub(super) records: usize,
}

impl StoredCheckpoint {
    pub(super) fn open(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(CHECKPOINT);
        if !path.exists() {
            return Ok(None);
        }
        Self::verified(&path).map(Some).with_context(|| format!("the checkpoint of {} is damaged", folder.display()))
    }

    fn verified(path: &Path) -> Result<Self> {
        let file = WeightsFile::open(path)?;
        let text = file.record().unwrap_or_default();
        let Description { state, records, record } = serde_json::from_str(text).context("it holds no position")?;
        let mut checksum = crc32c(text.as_bytes());
        // Version 1 wrote no checksum.
        for name in file.names() {
            let Tensor { values, .. } = file.tensor(&name)?;
            if name == checksum_name() {
                ensure!(values == as_floats(checksum), "its contents do not match their checksum");
            }
            ensure!(state.has_diverged || are_finite(&values), "it holds values that are not finite");
            checksum = crc32c_append(checksum, bytemuck::cast_slice(&values));
        }
        Ok(Self { position: state, file, records, record })
    }
}

impl Checkpoint {
    /// A folder's [result](Self::result). With no checkpoint, their position is not known.
    pub fn weights_in(folder: &Path) -> Result<Option<Self>> {
        let last = folder.join(WEIGHTS);
        let (file, position, record) = match StoredCheckpoint::open(folder)? {
            Some(stored) => (stored.file, stored.position, stored.record),
            None if last.exists() => {
                let file = WeightsFile::open(&last)?;
                let record = WeightsRecord::read(file.record(), &last)?;
                (file, Position::default(), record.with_context(|| format!("{} is not the run's", last.display()))?)
            }
            None => return Ok(None),
        };
        let weights =
            file.read_named(file.names().filter(|name| is_wanted(name, false) || name.starts_with(&best_name(""))))?;
        Ok(Some(Self { position, record, weights }.result()))
    }

    /// The weights to look at or to save, without the optimizer's state: the best if the run keeps those, at their step.
    pub fn result(mut self) -> Self {
        let names: Vec<String> = self.weights.keys().cloned().collect();
        for name in names {
            if let Some(best) = self.weights.get(&best_name(&name)).cloned() {
                self.weights[&name] = best;
            }
        }
        self.weights.retain(|name, _| is_wanted(name, false));
        if let Some(best) = self.position.best {
            self.position.steps = best.step;
            self.position.has_diverged = false;
        }
        self
    }

    pub fn is_finite(&self) -> bool {
        self.weights.values().all(|tensor| are_finite(&tensor.values))
    }
}
