//! A run's folder while this program writes it.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::journal::{self, Journal};
use super::{
    CHECKPOINT, EVENTS, LOCK, MANIFEST, METRICS, Manifest, Owner, Position, StateFolder, StoredCheckpoint, Tensors,
    WEIGHTS, checkpoint, complete_plans,
};
use crate::disk;
use crate::model::WeightsRecord;
use crate::run::{Length, Record, Run, Status};

/// A reader holds the lock for a moment, to see whether anyone else does.
const LOCK_TRIES: usize = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

pub struct RunFolder {
    path: PathBuf,
    pub manifest: Manifest,
    /// From when the run has begun.
    journal: Option<Journal>,
    _lock: File,
}

/// Where a run carries on from.
pub struct Resumption {
    /// Up to its checkpoint.
    pub run: Run,
    pub checkpoint: Option<StoredCheckpoint>,
}

pub(super) fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join(LOCK)).with_context(|| format!("cannot write in {}", folder.display()))?;
    for _ in 0..LOCK_TRIES {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            // Some network file systems have no locks, which is no reason to refuse.
            Ok(()) | Err(TryLockError::Error(_)) => return Ok(file),
        }
    }
    bail!("another cnn-tui is training {0}; watch it with `cnn-tui runs {0}`", folder.display())
}

impl RunFolder {
    /// Makes the folder, if so far it is only planned.
    pub fn realise(path: &Path) -> Result<()> {
        for root in path.ancestors().take(2) {
            if !path.join(MANIFEST).exists() {
                complete_plans(root)?;
            }
        }
        Ok(())
    }

    /// Takes the folder from all other programs, and changes nothing in it yet.
    pub fn lock(path: &Path) -> Result<Self> {
        Self::realise(path)?;
        let lock = lock(path)?;
        disk::remove_leftovers(path);
        Ok(Self { path: path.to_owned(), manifest: Manifest::read(path)?, journal: None, _lock: lock })
    }

    /// The run at its checkpoint, made `length` long. It fails where carrying on would lose any of the run.
    pub fn resumption(&self, length: Length) -> Result<Resumption> {
        let path = self.path.display();
        let mut run = self.manifest.run(&self.path);
        if !run.settings.milestones.is_empty() && length.is_in_epochs() != run.settings.length.is_in_epochs() {
            let unit = if length.is_in_epochs() { "steps" } else { "epochs" };
            bail!("{path} counts its milestones in {unit}, so give its length with --{unit}");
        }
        let checkpoint = StoredCheckpoint::open(&self.path)?;
        if let Some(checkpoint) = &checkpoint {
            let (mut records, _) = journal::parse(&fs::read(self.path.join(METRICS)).unwrap_or_default());
            ensure!(
                records.len() >= checkpoint.records,
                "{path}/{METRICS} has lost records that its checkpoint counts on"
            );
            records.truncate(checkpoint.records);
            run.metrics.extend(records);

            let Position { steps, seconds, .. } = checkpoint.position;
            let is_past = match length.in_steps(run.header.epoch_steps.unwrap_or(1)) {
                Length::Steps(planned) | Length::Epochs(planned) => planned < steps,
                Length::Seconds(planned) => planned < seconds,
            };
            ensure!(
                !is_past || length == run.settings.length,
                "{path} has already trained for {steps} steps, in {seconds:.0} s; --steps, --epochs and --seconds give the whole run's length"
            );
        } else {
            let weights = self.path.join(WEIGHTS);
            let way_out = match weights.exists() {
                true => format!("`train {}` starts a new run from its weights", weights.display()),
                false => "start a new run in another folder".to_owned(),
            };
            let has_begun = self.manifest.has_checkpoint || self.manifest.status.is_over();
            ensure!(!has_begun, "{path} no longer has its checkpoint, so it cannot go on; {way_out}");
        }
        run.replan(length);
        Ok(Resumption { run, checkpoint })
    }

    /// Marks the run as waiting for another program, which will find all that it needs here.
    pub fn enqueue(mut self, run: &Run) -> Result<()> {
        self.manifest.follow(run);
        self.manifest.owner = Some(Owner::this_process());
        self.close(Status::Queued, None)
    }

    /// Says which program the run now waits for, unless that has taken it already.
    pub fn hand_over(path: &Path, owner: Owner) -> Result<()> {
        let is_waiting = |manifest: &Manifest| manifest.status == Status::Queued;
        if !is_waiting(&Manifest::read(path)?) {
            return Ok(());
        }
        let Ok(mut folder) = Self::lock(path) else { return Ok(()) };
        if is_waiting(&folder.manifest) {
            folder.manifest.owner = Some(owner);
            folder.manifest.write(path)?;
        }
        Ok(())
    }

    /// Makes the folder hold `run`, and marks it as running here.
    pub fn begin(&mut self, run: &Run) -> Result<()> {
        self.journal = Some(Journal::open(&self.path, run)?);
        self.manifest.follow(run);
        self.manifest.status = Status::Running;
        self.manifest.reason = None;
        self.manifest.owner = Some(Owner::this_process());
        self.manifest.attempt += 1;
        self.manifest.write(&self.path)
    }

    pub fn has_begun(&self) -> bool {
        self.journal.is_some()
    }

    fn journal(&mut self) -> Result<&mut Journal> {
        self.journal.as_mut().context("the run has not begun")
    }

    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        self.journal()?.append(records)
    }

    /// Says whether it was written, which weights that are not finite never are.
    pub fn checkpoint(
        &mut self,
        tensors: &mut dyn Tensors,
        position: Position,
        record: &WeightsRecord,
    ) -> Result<bool> {
        let journal = self.journal()?;
        journal.sync()?;
        let records = journal.len;
        let is_written = checkpoint::write(&self.path, tensors, position, record, records)?;
        if is_written && !self.manifest.has_checkpoint {
            self.manifest.has_checkpoint = true;
            // The last checkpoint is followed by the status anyway.
            if !position.is_over {
                self.manifest.write(&self.path)?;
            }
        }
        Ok(is_written)
    }

    pub fn write_weights(&self, tensors: &mut dyn Tensors, record: &WeightsRecord) -> Result<()> {
        checkpoint::write_weights(&self.path.join(WEIGHTS), tensors, record)
    }

    /// For one that is older than the weights beside it, and would be taken for them.
    pub fn drop_checkpoint(&self) -> Result<()> {
        let path = self.path.join(CHECKPOINT);
        if path.exists() { Ok(fs::remove_file(path)?) } else { Ok(()) }
    }

    /// A finished run's weights are a result, so they are put aside before a longer run replaces them.
    pub fn spare_result(&self, state: Option<&StateFolder>) {
        if let (Status::Finished, Some(state)) = (self.manifest.status, state) {
            let _ = state.put_aside(&self.path.join(WEIGHTS));
        }
    }

    pub fn close(mut self, status: Status, reason: Option<String>) -> Result<()> {
        self.manifest.status = status;
        self.manifest.reason = reason;
        self.manifest.write(&self.path)
    }

    /// Fills this newly planned folder with the run in `source`.
    pub fn copy(mut self, source: &Self) -> Result<()> {
        for name in [METRICS, EVENTS, CHECKPOINT, WEIGHTS] {
            if source.path.join(name).exists() {
                disk::copy_file(&source.path.join(name), &self.path.join(name))?;
            }
        }
        self.manifest.follow(&source.manifest.run(&source.path));
        self.manifest.attempt = source.manifest.attempt;
        self.manifest.has_checkpoint = source.manifest.has_checkpoint;
        self.close(source.manifest.status, source.manifest.reason.clone())
    }
}
