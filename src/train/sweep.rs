//! Several runs at once: what they are, where they are kept, and how they share the machine.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{DataCache, Job, Manifest, RunFolder, Session, create_folders, drive, find_runs};
use crate::engine;
use crate::model::Order;
use crate::progress::Progress;
use crate::run::{self, Header, Overrides, Record, Run};

/// One run of a sweep.
#[derive(Clone)]
pub struct Task {
    pub job: Job,
    pub label: String,
    pub folder: Option<PathBuf>,
    /// Where its final weights go.
    pub save: Option<PathBuf>,
}

pub enum Report {
    Started(Header),
    Records(Vec<Record>),
}

/// The threads for each of `runs` runs. Runs on separate cores never wait for each other, so that beats splitting each.
pub fn threads_each(runs: usize) -> usize {
    (engine::cores() / runs.max(1)).clamp(1, engine::default_threads())
}

impl Task {
    /// Loads and checks everything for `orders`, so that no mistake surfaces only after the first runs have trained.
    pub fn prepare(orders: &[Order], cache: &DataCache, progress: &Progress) -> Result<Vec<Self>> {
        let mut jobs: Vec<Job> = orders.iter().map(|order| order.prepare(cache, progress)).try_collect()?;
        let traits = jobs.iter().map(Job::traits).collect_vec();
        jobs.iter_mut().for_each(|job| _ = job.settings.threads.get_or_insert(threads_each(orders.len())));
        let labels = run::labels(&traits.iter().collect_vec(), None);
        Ok(jobs.into_iter().zip(labels).map(|(job, label)| Self { job, label, folder: None, save: None }).collect())
    }

    /// The runs below `path`, with `more` on top of their settings.
    pub fn reopen(path: &Path, more: &Overrides, cache: &DataCache, progress: &Progress) -> Result<Vec<Self>> {
        let folders = find_runs(path)?;
        ensure!(!folders.is_empty(), "{} holds no run; `train --out FOLDER` makes one", path.display());
        let manifests: Vec<Manifest> = folders.iter().map(|folder| Manifest::read(folder)).try_collect()?;
        let jobs = manifests
            .iter()
            .zip(&folders)
            .map(|(manifest, folder)| manifest.order(folder, more)?.prepare(cache, progress));
        let mut runs = manifests.iter().map(Manifest::blank_run).collect_vec();
        run::relabel(&mut runs, None);
        let task = |(job, run, folder): (Result<Job>, Run, &PathBuf)| {
            Ok(Self { job: job?, label: run.label, folder: Some(folder.clone()), save: None })
        };
        itertools::izip!(jobs, runs, &folders).map(task).collect()
    }

    /// Gives each task a new folder: `path` itself, or one below it.
    pub fn keep_in(tasks: &mut [Self], path: &Path) -> Result<()> {
        let folders = create_folders(path, &tasks.iter().map(|task| (&task.job, task.label.as_str())).collect_vec())?;
        tasks.iter_mut().zip(folders).for_each(|(task, folder)| task.folder = Some(folder));
        Ok(())
    }

    /// The run before its first step.
    pub fn blank_run(&self) -> Run {
        Run {
            label: self.label.clone(),
            traits: self.job.traits(),
            settings: self.job.settings.clone(),
            ..Run::default()
        }
    }

    fn carry_out(&self, stop: &AtomicBool, report: impl Fn(Report)) -> Result<()> {
        let (mut folder, mut session, past) = match &self.folder {
            Some(path) => RunFolder::resume(path, self.job.clone())
                .map(|(folder, session, past)| (Some(folder), session, past))?,
            None => (None, Session::start(self.job.clone())?, Vec::new()),
        };
        report(Report::Started(session.header()));
        report(Report::Records(past));
        drive(&mut session, folder.as_mut(), stop, |records, _| {
            report(Report::Records(records));
            Ok(())
        })?;
        match &self.save {
            Some(path) if session.has_finished() => self.job.save(path, &session.state()?),
            _ => Ok(()),
        }
    }
}

/// Trains every task, as many at once as the cores allow. The first failure stops the rest at a checkpoint.
pub fn run_all(tasks: &[Task], stop: &AtomicBool, report: &(dyn Fn(usize, Report) + Sync)) -> Result<()> {
    let widest = tasks.iter().filter_map(|task| task.job.settings.threads).max().unwrap_or(1);
    let at_once = (engine::cores() / widest)
        .min(engine::runs_that_fit(tasks.iter().map(|task| task.job.setup())))
        .clamp(1, tasks.len().max(1));
    let next = AtomicUsize::new(0);
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&index| index < tasks.len() && !stop.load(Relaxed));
        mine.into_iter()
            .try_for_each(|index| tasks[index].carry_out(stop, |news| report(index, news)))
            .inspect_err(|_| stop.store(true, Relaxed))
    };
    std::thread::scope(|scope| {
        let others = (1..at_once).map(|_| scope.spawn(work)).collect_vec();
        let results = [work()].into_iter().chain(
            others.into_iter().map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        results.collect_vec().into_iter().collect()
    })
}
