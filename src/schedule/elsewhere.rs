//! Runs that another program trains, followed through their folders.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use itertools::Itertools;

use super::launchers::{self, Launcher};
use super::threads::Threads;
use super::worker::{self, Inbox, already_over};
use super::{Assignment, Ending, Holder, Instruction, News, Place, Post, Report, guarded};
use crate::model::Resolved;
use crate::run::{RunEvent, RunId, Status};
use crate::store::{Follower, Liveness, Manifest, Owner, Root, RunFolder};
use crate::train::DataCache;

const LOOK_EVERY: Duration = Duration::from_millis(400);
/// A run that has been told to stop is waited for no longer than this, in case Slurm does not answer.
const LONGEST_STOP: Duration = Duration::from_secs(40);

pub struct Elsewhere {
    launcher: Arc<dyn Launcher>,
    post: Post,
    /// For what needs no other program: moving a run to a folder.
    here: Threads,
    away: HashMap<RunId, Away>,
    launches: Vec<Receiver<Result<(), String>>>,
}

struct Away {
    folder: Option<PathBuf>,
    /// Takes the ids of runs to stop.
    stops: Sender<RunId>,
    ending: Receiver<Ending>,
}

impl Elsewhere {
    pub fn new(launcher: impl Launcher + 'static, post: Post) -> Self {
        let here = Threads::new(post.clone(), Arc::default());
        Self { launcher: Arc::new(launcher), post, here, away: HashMap::new(), launches: Vec::new() }
    }
}

impl Place for Elsewhere {
    fn cores(&self) -> Option<usize> {
        None
    }

    fn fits(&self, _runs: &[&Resolved]) -> bool {
        true
    }

    fn outlives_program(&self) -> bool {
        true
    }

    fn start(&mut self, assignments: Vec<Assignment>) {
        let (training, moving): (Vec<_>, Vec<_>) = assignments.into_iter().partition(|assignment| assignment.trains);
        self.here.start(moving);
        if training.is_empty() {
            return;
        }
        let (stops, stopped) = mpsc::channel();
        let mut batch = Vec::new();
        for assignment in training {
            let (ended, ending) = mpsc::channel();
            self.away.insert(assignment.id, Away { folder: assignment.folder.clone(), stops: stops.clone(), ending });
            batch.push(Sent { assignment, ended, post: self.post.clone() });
        }
        let (launched, launch) = mpsc::channel();
        self.launches.push(launch);
        let launcher = self.launcher.clone();
        std::thread::spawn(move || {
            let (followed, outcome) = launch_all(batch, &*launcher);
            let _ = launched.send(outcome);
            follow(followed, &stopped);
        });
    }

    fn tell(&mut self, id: RunId, instruction: Instruction) {
        let Some(away) = self.away.get(&id) else { return };
        match instruction {
            Instruction::Stop => _ = away.stops.send(id),
            Instruction::Lend => {
                let holder = away.folder.clone().map_or(Holder::Nobody, Holder::Folder);
                (self.post)(Report { id, news: News::Weights(holder) });
            }
            // It moves when it has ended.
            Instruction::MoveTo(_) => {}
        }
    }

    fn wait(&mut self, id: RunId) -> Ending {
        let Some(Away { folder, ending, .. }) = self.away.remove(&id) else { return self.here.wait(id) };
        let lost =
            || Ending { folder, ..Ending::default() }.failed("internal error: it is no longer followed".to_owned());
        ending.recv().unwrap_or_else(|_| lost())
    }

    fn leave(&mut self) -> Result<()> {
        for launch in self.launches.drain(..) {
            launch.recv()?.map_err(Error::msg)?;
        }
        Ok(())
    }
}

/// An assignment that has yet to end.
struct Sent {
    assignment: Assignment,
    ended: Sender<Ending>,
    post: Post,
}

impl Sent {
    fn report(&self, news: News) {
        (self.post)(Report { id: self.assignment.id, news });
    }

    fn end(&self, ending: Ending) {
        let _ = self.ended.send(ending);
        self.report(News::Ended);
    }

    /// Puts all that the other program needs in the run's folder. Gives the folder, unless the run is over already.
    fn enqueue(&self, liveness: &mut Liveness) -> Result<Option<PathBuf>> {
        let Assignment { run, folder, paused, save, threads, .. } = &self.assignment;
        let path = folder.clone().filter(|_| paused.is_none()).context("the run could not be written to a folder")?;
        if already_over(&self.assignment, &path)?.is_some() {
            return Ok(None);
        }
        let manifest = Manifest::read(&path)?;
        let is_taken = liveness.status(&path, &manifest).0.is_active() && manifest.owner != Some(Owner::this_process());
        ensure!(!is_taken, "{0} is in other hands already; watch it with `cnn-tui runs {0}`", path.display());

        let mut folder = RunFolder::lock(&path)?;
        folder.spare_result(self.assignment.state.as_ref());
        let mut resumed = folder.resumption(run.settings.length)?.run;
        resumed.settings.data = run.settings.data.clone();
        folder.manifest.threads = *threads;
        folder.manifest.settings.threads = run.settings.threads;
        folder.manifest.settings.device = run.settings.device;
        if let Some(save) = save {
            folder.manifest.save = Some(std::path::absolute(save)?);
        }
        folder.enqueue(&resumed)?;
        Ok(Some(path))
    }
}

struct Followed {
    sent: Sent,
    follower: Follower,
    owner: Owner,
    stopped_at: Option<Instant>,
}

/// Gives the runs that are now elsewhere, and the first reason why any is not.
fn launch_all(batch: Vec<Sent>, launcher: &dyn Launcher) -> (Vec<Followed>, Result<(), String>) {
    let mut outcome = Ok(());
    let mut ready = Vec::new();
    let mut liveness = Liveness::default();
    for sent in batch {
        match guarded(|| sent.enqueue(&mut liveness)) {
            Ok(Some(folder)) => ready.push((sent, folder)),
            Ok(None) => {
                sent.end(worker::carry_out(&sent.assignment, &Inbox::default(), &DataCache::default(), &sent.post))
            }
            Err(reason) => {
                sent.end(Ending::untouched(&sent.assignment).failed(reason.clone()));
                outcome = outcome.and(Err(reason));
            }
        }
    }
    let Some(threads) = ready.iter().map(|(sent, _)| sent.assignment.threads).max() else {
        return (Vec::new(), outcome);
    };
    let folders = ready.iter().map(|(_, folder)| folder.as_path()).collect_vec();
    match guarded(|| launcher.launch(&folders, threads)) {
        Ok(owners) => {
            let mut followed = Vec::new();
            for ((sent, folder), owner) in ready.into_iter().zip(owners) {
                // If this fails, the run only reads as stopped until its new owner starts it.
                let _ = RunFolder::hand_over(&folder, owner.clone());
                followed.push(Followed { sent, follower: Follower::new(folder), owner, stopped_at: None });
            }
            (followed, outcome)
        }
        Err(reason) => {
            withdraw(&ready, &reason);
            (Vec::new(), Err(reason))
        }
    }
}

/// A refusal leaves nothing of the runs that never began, and the others stopped.
fn withdraw(refused: &[(Sent, PathBuf)], reason: &str) {
    Root::withdraw(&refused.iter().map(|(_, folder)| folder.clone()).collect_vec());
    for (sent, folder) in refused {
        let folder = Some(folder.clone()).filter(|folder| Path::exists(folder));
        if let Some(Ok(open)) = folder.as_deref().map(RunFolder::lock) {
            let _ = open.close(Status::Stopped, None);
        }
        sent.end(Ending { folder, ..Ending::default() }.failed(reason.to_owned()));
    }
}

fn follow(mut followed: Vec<Followed>, stops: &Receiver<RunId>) {
    let mut liveness = Liveness::default();
    while !followed.is_empty() {
        let began = Instant::now();
        liveness.next_round();
        followed.retain_mut(|run| run.look(&mut liveness));
        // A large sweep on a slow file system is looked at more rarely.
        let first = match stops.recv_timeout(LOOK_EVERY.max(began.elapsed() * 10)) {
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            received => received.ok(),
        };
        let ids = first.into_iter().chain(stops.try_iter()).collect_vec();
        let mut owners = Vec::new();
        for run in followed.iter_mut().filter(|run| ids.contains(&run.sent.assignment.id)) {
            run.stopped_at = Some(Instant::now());
            owners.push(&run.owner);
        }
        if !owners.is_empty() {
            launchers::stop(&owners);
            liveness.queue.hurry();
        }
    }
}

impl Followed {
    /// Passes on what is new, and says whether the run is still elsewhere.
    fn look(&mut self, liveness: &mut Liveness) -> bool {
        let untouched = || Ending::untouched(&self.sent.assignment);
        let events = match self.follower.poll(liveness) {
            Ok(events) => events,
            // A network file system fails now and then.
            Err(_) if self.follower.path.exists() && self.stopped_at.is_none() => return true,
            Err(error) => {
                self.sent.end(untouched().failed(format!("{error:#}")));
                return false;
            }
        };
        let (status, reason) = self.follower.status();
        let is_away = status.is_active() && self.stopped_at.is_none_or(|at| at.elapsed() < LONGEST_STOP);
        for event in events {
            // The scheduler says how a run ended.
            if is_away || !matches!(event, RunEvent::Status(..)) {
                self.sent.report(News::Event(event));
            }
        }
        if !is_away {
            let status = if status.is_active() { Status::Stopped } else { status };
            self.sent.end(Ending { status, reason: reason.filter(|_| self.stopped_at.is_none()), ..untouched() });
        }
        is_away
    }
}
