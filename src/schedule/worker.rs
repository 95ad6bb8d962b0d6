//! Carries out one assignment on the calling thread: trains the run, reports as it goes, and keeps its folder up to date.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::keeper::Keeper;
use super::{Assignment, Ending, Holder, Instruction, News, Paused, Post, Report, guarded};
use crate::progress::Progress;
use crate::run::{KEPT_AFTER_SECONDS, Run, RunEvent, Status};
use crate::store::{Checkpoint, Follower, Liveness, Manifest, Resumption, RunFolder, outputs};
use crate::train::{DataCache, Job, Session};

/// As often as a chart is worth redrawing over a slow connection.
const REPORT_EVERY: Duration = Duration::from_millis(66);

/// The instructions that a worker has yet to act on.
#[derive(Default)]
pub struct Inbox {
    stop: AtomicBool,
    lend: AtomicBool,
    move_to: Mutex<Option<PathBuf>>,
}

impl Inbox {
    pub fn put(&self, instruction: Instruction) {
        match instruction {
            Instruction::Stop => self.stop.store(true, Relaxed),
            Instruction::Lend => self.lend.store(true, Relaxed),
            Instruction::MoveTo(folder) => *self.move_to.lock().unwrap_or_else(PoisonError::into_inner) = Some(folder),
        }
    }

    fn take_move(&self) -> Option<PathBuf> {
        self.move_to.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

struct Worker<'a> {
    assignment: &'a Assignment,
    inbox: &'a Inbox,
    data: &'a DataCache,
    send: &'a (dyn Fn(News) + Sync),
    keeper: Keeper<'a>,
    ending: Ending,
}

pub fn carry_out(assignment: &Assignment, inbox: &Inbox, data: &DataCache, post: &Post) -> Ending {
    let send = |news| post(Report { id: assignment.id, news });
    let keeper = Keeper::new(assignment.folder.clone(), assignment.state.as_ref(), &send);
    let mut worker = Worker { assignment, inbox, data, send: &send, keeper, ending: Ending::untouched(assignment) };
    if let Err(reason) = guarded(|| worker.work()) {
        worker.keeper.fail(&reason);
        worker.ending = worker.ending.failed(reason);
    }
    Ending { folder: worker.keeper.path(), ..worker.ending }
}

/// The run as its folder has it, if carrying it on to the assigned length has nothing to add.
pub(super) fn already_over(assignment: &Assignment, folder: &Path) -> Result<Option<(Run, Manifest)>> {
    RunFolder::realise(folder)?;
    if !Manifest::read(folder)?.status.is_over() {
        return Ok(None);
    }
    let (run, manifest) = Follower::new(folder.to_owned()).read_whole(&mut Liveness::default())?;
    let is_over = run.has_diverged() || run.settings.length == assignment.run.settings.length;
    Ok(is_over.then_some((run, manifest)))
}

impl Worker<'_> {
    fn report(&self, event: RunEvent) {
        (self.send)(News::Event(event));
    }

    fn work(&mut self) -> Result<()> {
        if let Some(target) = &self.assignment.move_to
            && self.keeper.move_at_rest(target, self.ending.paused.as_deref())
        {
            self.ending.paused = None;
        }
        if !self.assignment.trains {
            return Ok(());
        }
        if let (None, Some(folder)) = (&self.ending.paused, self.keeper.path())
            && let Some((run, manifest)) = already_over(self.assignment, &folder)?
        {
            return self.report_result(run, &manifest, &folder);
        }
        match self.begin() {
            Ok((mut run, session)) => {
                run.header = session.header();
                run.status = Status::Running;
                self.keeper.begin(&run)?;
                self.report(RunEvent::Whole(Box::new(run.clone())));
                self.train(run, session)
            }
            // Stopping a run that is still loading its data cancels the load, which is no failure.
            Err(_) if self.inbox.stop.load(Relaxed) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// A run that is over is not touched, so its folder may even be read-only.
    fn report_result(&mut self, run: Run, manifest: &Manifest, folder: &Path) -> Result<()> {
        self.ending.status = run.status;
        let has_finished = run.status == Status::Finished || run.best_validation().is_some();
        self.report(RunEvent::Whole(Box::new(run)));
        if let Some(path) = self.assignment.save.clone().or(manifest.pending_save()).filter(|_| has_finished) {
            let trained = Checkpoint::weights_in(folder)?;
            self.save(&path, &trained.with_context(|| format!("{} no longer has its weights", folder.display()))?)?;
        }
        Ok(())
    }

    /// The run so far, and a session at that point.
    fn begin(&mut self) -> Result<(Run, Session)> {
        let resolved = &self.assignment.run;
        let length = resolved.settings.length;
        let paused = self.ending.paused.clone().filter(|paused| paused.checkpoint.is_some());
        let Resumption { mut run, checkpoint } = match (&paused, self.keeper.path()) {
            (Some(paused), _) => Resumption { run: paused.run.clone(), checkpoint: None },
            (None, Some(_)) => self.keeper.lock()?.resumption(length)?,
            (None, None) => Resumption { run: resolved.run(), checkpoint: None },
        };
        run.replan(length);
        run.reason = None;
        run.folder = self.keeper.path();

        let job = self.load()?;
        let data = job.fingerprint();
        let is_same_data = match (run.contents.data, data) {
            (Some(old), Some(new)) => old.agrees_with(new),
            (Some(_), None) => false,
            (None, _) => run.settings.data.path().is_some() == data.is_some(),
        };
        ensure!(is_same_data, "the data in {} is not what the run began with", job.settings.data);
        run.contents.data = run.contents.data.or(data);
        run.settings.data = job.settings.data.clone();

        let session = match (paused.as_ref().and_then(|paused| paused.checkpoint.as_ref()), checkpoint) {
            (Some(held), _) => Session::resume(job, held.position, &held.weights)?,
            (None, Some(stored)) => Session::resume_stored(job, &stored)?,
            (None, None) => {
                let is_seeded = run.contents.weights == crate::run::FirstWeights::Seeded;
                ensure!(is_seeded || job.model.weights_path().is_some(), "the run's first weights are gone");
                Session::start(job)?
            }
        };
        Ok((run, session))
    }

    fn load(&self) -> Result<Job> {
        let inbox = self.inbox;
        let send = self.send;
        let was_slow = AtomicBool::new(false);
        let look = |progress: &Progress| {
            if inbox.stop.load(Relaxed) {
                progress.cancel();
            }
            was_slow.store(true, Relaxed);
            send(News::Event(RunEvent::Loading(Some(progress.fraction()))));
        };
        let job = Progress::watched(look, |progress| self.assignment.run.job(self.data, progress));
        if was_slow.load(Relaxed) {
            self.report(RunEvent::Loading(None));
        }
        let mut job = job?;
        job.settings.threads = Some(self.assignment.threads);
        Ok(job)
    }

    fn train(&mut self, mut run: Run, mut session: Session) -> Result<()> {
        let inbox = self.inbox;
        let is_ending = |session: &Session| session.is_over() || inbox.stop.load(Relaxed);
        loop {
            let began = Instant::now();
            let mut records = Vec::new();
            while !is_ending(&session) && began.elapsed() < REPORT_EVERY {
                session.advance(&mut records)?;
            }
            run.metrics.extend(records.iter().cloned());
            let spent = session.position().spent();
            self.ending.seconds = Some(spent);
            self.keeper.append(&records)?;
            self.report(RunEvent::Records(records));
            (self.send)(News::Spent(spent));
            if let Some(target) = inbox.take_move() {
                self.keeper.move_in_training(&target, &run, &mut session);
                self.ending.tried = Some(target);
            }
            if is_ending(&session) {
                return self.end(run, session);
            }
            if self.keeper.checkpoint_if_due(&run, &mut session)? {
                self.ending.paused = None;
            }
            if inbox.lend.swap(false, Relaxed) {
                (self.send)(News::Weights(Holder::Memory(Arc::new(session.checkpoint(false)?))));
            }
        }
    }

    fn end(&mut self, mut run: Run, mut session: Session) -> Result<()> {
        let position = session.position();
        run.status = match (position.has_diverged, position.is_over) {
            (true, _) => Status::Diverged,
            (false, true) => Status::Finished,
            (false, false) => Status::Stopped,
        };
        self.ending.status = run.status;
        let has_result = run.status == Status::Finished || position.is_over && position.best.is_some();
        if let Some(best) = position.best.filter(|_| has_result) {
            let accuracy = 100.0 * best.accuracy;
            self.report(RunEvent::Note(format!(
                "the weights of step {} are kept, which validated at {accuracy:.1}%",
                best.step
            )));
        }
        let save = self.assignment.save.clone().or_else(|| self.keeper.planned_save());
        let is_kept = self.keeper.end(&run, &mut session, save.as_deref())?;
        self.ending.paused = None;
        if !is_kept {
            let is_due = position.spent() >= KEPT_AFTER_SECONDS && self.assignment.state.is_some();
            let is_wanted = self.assignment.holds_weights || is_due || !position.is_over && position.seconds > 0.0;
            let checkpoint = if is_wanted { Some(Arc::new(session.checkpoint(true)?)) } else { None };
            self.ending.paused = Some(Arc::new(Paused { run, checkpoint }));
        }
        if let Some(path) = save.filter(|_| has_result) {
            let trained = session.checkpoint(false)?;
            // An ONNX file takes several copies of the weights to make, for which the engine makes room.
            drop(session);
            self.save(&path, &trained)?;
        }
        Ok(())
    }

    fn save(&mut self, path: &Path, trained: &Checkpoint) -> Result<()> {
        let saved = outputs::save_weights(path, &self.assignment.run, trained, self.assignment.state.as_ref());
        let saved = match self.keeper.path() {
            Some(folder) => saved.with_context(|| format!("the weights are only in {}", folder.display())),
            None => saved,
        };
        let note = match saved {
            // An earlier command asked for it, perhaps on another machine, so it is no failure of this one.
            Err(error) if self.assignment.save.is_none() => {
                self.report(RunEvent::Note(format!("{error:#}")));
                return Ok(());
            }
            saved => saved?,
        };
        if let Some(note) = note {
            self.report(RunEvent::Note(note));
        }
        self.keeper.saved();
        Ok(())
    }
}
