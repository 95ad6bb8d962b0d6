//! Keeps one run's folder up to date while a worker has the run.
//!
//! A folder that the user named must be written, or the run fails with its last checkpoint whole. One in the state
//! folder was not asked for, so the run goes on without it, and it is tried again now and then.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{News, Paused};
use crate::model::WeightsRecord;
use crate::run::{Record, Run, RunEvent, Status};
use crate::store::{Manifest, Position, RunFolder, StateFolder, Tensors};
use crate::train::Session;

const CHECKPOINT_EVERY: Duration = Duration::from_secs(2);
/// A large network or a slow disk spends at most one part in this many of its time on checkpoints.
const TRAINING_PER_CHECKPOINT: u32 = 20;
const RETRY_AFTER: Duration = Duration::from_secs(15);
/// No run that is going to recover has a loss like this, though it may take many more steps to become infinite.
const BLOWN_UP_LOSS: f32 = 100.0;

pub struct Keeper<'a> {
    path: Option<PathBuf>,
    open: Option<RunFolder>,
    state: Option<&'a StateFolder>,
    send: &'a (dyn Fn(News) + Sync),
    next_checkpoint: Instant,
    /// The folder's checkpoint is from before any blow-up, and so is not given up for one from during it.
    has_good_checkpoint: bool,
    has_failed: bool,
}

fn is_blowing_up(run: &Run) -> bool {
    run.metrics.losses.last().is_some_and(|&loss| loss > BLOWN_UP_LOSS)
}

impl<'a> Keeper<'a> {
    pub fn new(path: Option<PathBuf>, state: Option<&'a StateFolder>, send: &'a (dyn Fn(News) + Sync)) -> Self {
        let next_checkpoint = Instant::now() + CHECKPOINT_EVERY;
        Self { path, open: None, state, send, next_checkpoint, has_good_checkpoint: false, has_failed: false }
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.path.clone()
    }

    fn report(&self, event: RunEvent) {
        (self.send)(News::Event(event));
    }

    pub fn lock(&mut self) -> Result<&mut RunFolder> {
        let folder = match self.open.take() {
            Some(folder) => folder,
            None => RunFolder::lock(self.path.as_deref().context("the run has no folder")?)?,
        };
        Ok(self.open.insert(folder))
    }

    /// Where an earlier command asked for the final weights to go.
    pub fn planned_save(&self) -> Option<PathBuf> {
        self.open.as_ref()?.manifest.pending_save()
    }

    fn is_unasked(&self, path: &Path) -> bool {
        self.state.is_some_and(|state| state.holds(path))
    }

    /// Does some writing, and says whether it was done.
    fn attempt(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<bool> {
        let Some(path) = self.path() else { return Ok(false) };
        match write(self) {
            Ok(()) => Ok(true),
            Err(error) if self.is_unasked(&path) => {
                self.open = None;
                self.next_checkpoint = Instant::now() + RETRY_AFTER;
                self.report_failure(&error);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn report_failure(&mut self, error: &anyhow::Error) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.report(RunEvent::NotKept(format!("{error:#}")));
        }
    }

    /// The folder, with all of `run`'s records in it.
    fn caught_up(&mut self, run: &Run) -> Result<&mut RunFolder> {
        let state = self.state;
        let folder = self.lock()?;
        if !folder.has_begun() {
            folder.spare_result(state);
            folder.begin(run)?;
        }
        Ok(folder)
    }

    pub fn begin(&mut self, run: &Run) -> Result<()> {
        self.has_good_checkpoint = run.metrics.steps() > 0 && !is_blowing_up(run);
        self.next_checkpoint = Instant::now() + CHECKPOINT_EVERY;
        self.attempt(|keeper| keeper.caught_up(run).map(drop)).map(drop)
    }

    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        if self.open.is_some() {
            self.attempt(|keeper| keeper.lock()?.append(records))?;
        }
        Ok(())
    }

    /// Says whether it was written.
    fn checkpoint(
        &mut self,
        run: &Run,
        tensors: &mut dyn Tensors,
        at: Position,
        record: &WeightsRecord,
    ) -> Result<bool> {
        let spares_old = self.has_good_checkpoint && is_blowing_up(run) && !at.is_over;
        let folder = self.caught_up(run)?;
        if at.has_diverged || spares_old || !folder.checkpoint(tensors, at, record)? {
            return Ok(false);
        }
        self.has_good_checkpoint = !is_blowing_up(run);
        if std::mem::take(&mut self.has_failed)
            && let Some(path) = self.path()
        {
            self.report(RunEvent::Kept(path));
        }
        Ok(true)
    }

    fn checkpoint_session(&mut self, run: &Run, session: &mut Session) -> Result<()> {
        let began = Instant::now();
        let position = session.position();
        let record = session.job.record();
        self.checkpoint(run, session, position, &record)?;
        self.next_checkpoint = Instant::now() + CHECKPOINT_EVERY.max(began.elapsed() * TRAINING_PER_CHECKPOINT);
        Ok(())
    }

    /// Says whether the folder has just been brought up to date.
    pub fn checkpoint_if_due(&mut self, run: &Run, session: &mut Session) -> Result<bool> {
        if Instant::now() < self.next_checkpoint {
            return Ok(false);
        }
        self.attempt(|keeper| keeper.checkpoint_session(run, session))
    }

    /// Writes the last checkpoint, the weights on their own and the status, and lets the folder go.
    fn close(&mut self, run: &Run, weights: Option<(&mut dyn Tensors, Position, &WeightsRecord)>) -> Result<()> {
        self.caught_up(run)?;
        if let Some((tensors, position, record)) = weights {
            let is_result = run.status == Status::Finished || position.has_diverged && position.best.is_some();
            let may_do_without = is_result && self.path.as_ref().is_some_and(|path| self.is_unasked(path));
            let has_checkpoint = match self.checkpoint(run, tensors, position, record) {
                // The weights alone take a third of the room.
                Err(_) if may_do_without => false,
                written => written?,
            };
            if has_checkpoint || is_result {
                self.lock()?.write_weights(tensors, record)?;
            }
            if !has_checkpoint && is_result {
                self.lock()?.drop_checkpoint()?;
            }
        }
        self.open.take().context("the run's folder is not open")?.close(run.status, None)
    }

    /// Says whether the folder now holds the run. `save` is noted there, for whoever takes the run to its end.
    pub fn end(&mut self, run: &Run, session: &mut Session, save: Option<&Path>) -> Result<bool> {
        let position = session.position();
        let record = session.job.record();
        self.attempt(|keeper| {
            keeper.caught_up(run)?.manifest.save = save.map(std::path::absolute).transpose()?;
            keeper.close(run, Some((session, position, &record)))
        })
    }

    /// The weights have gone where they were asked for, so a later, longer run does not send its own there.
    pub fn saved(&mut self) {
        let is_noted = |path: &PathBuf| Manifest::read(path).is_ok_and(|manifest| manifest.save.is_some());
        if let Some(Ok(mut folder)) = self.path().filter(is_noted).map(|path| RunFolder::lock(&path)) {
            folder.manifest.save = None;
            let status = folder.manifest.status;
            let _ = folder.close(status, None);
        }
    }

    pub fn fail(&mut self, reason: &str) {
        // A run that was refused before it began may be another program's, or finished, and then stays as it is.
        let _ = match (self.open.take(), &self.path) {
            (Some(folder), _) if folder.has_begun() || folder.manifest.status == Status::Queued => {
                folder.close(Status::Failed, Some(reason.to_owned()))
            }
            _ => Ok(()),
        };
    }

    /// Makes `target` the run's folder, if `write` can fill it. A failure never stops the run.
    fn move_to(&mut self, target: &Path, write: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        let mut new = Self::new(Some(target.to_owned()), self.state, self.send);
        if let Err(error) = write(&mut new) {
            if !self.is_unasked(target) {
                self.report(RunEvent::Note(format!("the run has not moved: {error:#}")));
                return false;
            }
            self.report_failure(&error);
            if self.path.is_none() {
                self.path = Some(target.to_owned());
                self.next_checkpoint = Instant::now() + RETRY_AFTER;
            }
            return false;
        }
        let old = std::mem::replace(self, new);
        if let Some(folder) = old.open {
            let _ = folder.close(Status::Stopped, None);
        }
        if let (Some(state), Some(old)) = (self.state, old.path.filter(|old| old != target)) {
            state.discard(&old);
        }
        self.report(RunEvent::Kept(target.to_owned()));
        true
    }

    pub fn move_in_training(&mut self, target: &Path, run: &Run, session: &mut Session) {
        self.move_to(target, |new| new.checkpoint_session(run, session));
    }

    /// Says whether `target` now holds the run, which was `paused` or else in its old folder.
    pub fn move_at_rest(&mut self, target: &Path, paused: Option<&Paused>) -> bool {
        let source = self.path();
        self.move_to(target, |new| match (paused, source) {
            (Some(Paused { run, checkpoint: Some(held) }), _) => {
                new.close(run, Some((&mut &held.weights, held.position, &held.record)))
            }
            (Some(Paused { run, checkpoint: None }), _) => new.close(run, None),
            (None, Some(source)) if source != target => RunFolder::lock(target)?.copy(&RunFolder::lock(&source)?),
            (None, _) => RunFolder::realise(target),
        })
    }
}
