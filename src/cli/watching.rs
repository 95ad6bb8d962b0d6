//! A command's runs under the scheduler: a bar on a terminal, or a line for each validation in a pipe.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Error, Result};
use indexmap::IndexMap;
use indicatif::ProgressBar;
use itertools::Itertools;

use super::signals::Held;
use super::sweep::{Member, Sweep};
use super::{Signalled, output, waiting};
use crate::report::runs;
use crate::run::{Record, Run, RunEvent, RunId, Status};
use crate::schedule::{Policy, Post, Scheduler, Site, Submission};
use crate::store::{Root, StateFolder};
use crate::text::{self, figure};
use crate::train::DataCache;

const SIGNALS_EVERY: Duration = Duration::from_millis(50);
const ERRORS_LISTED: usize = 5;
/// A search has no validations, so in a pipe it gets a line after this many steps.
const SEARCH_LINE_EVERY: u64 = 100;

fn submit(sweep: &Sweep, site: &Site, out: Option<Root>, post: Post, cache: Arc<DataCache>) -> Scheduler {
    let policy = Policy { state: StateFolder::of_user(), out, holds_weights: false };
    let mut scheduler = Scheduler::new(site.place(post, cache), policy);
    let mut submissions = Vec::new();
    for (id, member) in (0..).zip(&sweep.members) {
        let folder = member.run.folder.clone();
        submissions.push(Submission { id, run: member.resolved.clone(), folder, save: member.save.clone() });
    }
    scheduler.submit(submissions);
    scheduler
}

/// The deepest folder that holds them all, as a shell would take it.
fn common_folder<'a>(mut folders: impl Iterator<Item = &'a PathBuf> + Clone) -> Option<String> {
    let first = folders.next()?;
    let common = first.ancestors().find(|above| folders.clone().all(|folder| folder.starts_with(above)))?;
    let common = if common.as_os_str().is_empty() { Path::new(".") } else { common };
    Some(text::plain(&shlex::try_quote(&common.to_string_lossy()).ok()?).into_owned())
}

/// Hands the runs to another program, and says where to find them.
pub fn detach(mut sweep: Sweep, site: &Site, out: Option<Root>) -> Result<()> {
    let site = if *site == Site::Local { &Site::Detached } else { site };
    let post: Post = Arc::new(drop);
    let mut scheduler = submit(&sweep, site, out, post.clone(), Arc::default());
    let folders = scheduler.detach(site.place(post, Arc::default()))?;
    for (_, event) in scheduler.take_events() {
        if let RunEvent::Status(Status::Failed, Some(reason)) = event {
            sweep.refusals.push(Error::msg(reason));
        }
    }
    if let Some(folder) = common_folder(folders.values()) {
        let runs = text::counted(folders.len(), "run");
        output::note(&format!("{runs} handed over; watch with `cnn-tui runs {folder}`"));
    }
    fail_with(sweep.refusals)
}

/// Trains the runs to their ends, and leaves the reasons why any did not get there among the sweep's refusals. A
/// signal stops them at a checkpoint.
pub fn train(sweep: &mut Sweep, site: &Site, out: Option<Root>, cache: Arc<DataCache>) -> Result<()> {
    let signals = Held::new()?;
    let (sender, reports) = mpsc::channel();
    let mut scheduler = submit(sweep, site, out, Arc::new(move |report| _ = sender.send(report)), cache);
    let mut watcher = Watcher {
        progress: sweep.members.iter().map(|member| member.run.progress()).sum(),
        sweep,
        bar: waiting::bar("training"),
    };
    while !scheduler.is_idle() && signals.received().is_none() {
        if let Ok(report) = reports.recv_timeout(SIGNALS_EVERY) {
            scheduler.receive(report);
        }
        watcher.take_all(scheduler.take_events());
    }
    let folders = scheduler.finish();
    watcher.take_all(scheduler.take_events());
    watcher.bar.finish_and_clear();

    let folder = common_folder(folders.values());
    if let Some(signal) = signals.received() {
        let advice =
            folder.map(|folder| format!("stopped at a checkpoint; carry on with `cnn-tui train --resume {folder}`"));
        return Err(Error::msg(Signalled { signal, advice }));
    }
    let is_unasked = StateFolder::of_user().is_some_and(|state| folders.values().any(|folder| state.holds(folder)));
    if let Some(folder) = folder.filter(|_| is_unasked) {
        output::remark(&format!("this is kept in {folder}"));
    }
    sweep.relabel();
    let count = sweep.members.len();
    let mut failures = IndexMap::<String, Vec<Run>>::new();
    for Member { run, .. } in sweep.members.extract_if(.., |member| !member.run.status.is_over()) {
        failures.entry(run.reason.clone().unwrap_or_else(|| stopped_elsewhere(&run.folder))).or_default().push(run);
    }
    for (reason, runs) in failures {
        let named = match &runs[..] {
            _ if runs.len() == count => reason,
            [run] => format!("{}: {reason}", name(run)),
            _ => format!("{} and {} more: {reason}", name(&runs[0]), runs.len() - 1),
        };
        sweep.refusals.push(Error::msg(named));
    }
    Ok(())
}

fn name(run: &Run) -> String {
    format!("{}, seed {}", run.label, run.settings.seed)
}

fn stopped_elsewhere(folder: &Option<PathBuf>) -> String {
    let folder = common_folder(folder.iter()).unwrap_or_default();
    format!("a run was stopped before its end; carry on with `cnn-tui train --resume {folder}`")
}

/// Prints all but the last of `errors`, and fails with that one.
pub fn fail_with(mut errors: Vec<Error>) -> Result<()> {
    let last = errors.pop();
    let unlisted = errors.split_off(errors.len().min(ERRORS_LISTED)).len();
    for error in errors {
        output::note(&format!("error: {}", text::plain_lines(&format!("{error:#}"))));
    }
    if unlisted > 0 {
        output::note(&format!("error: and {} more", text::commas(unlisted as u64)));
    }
    last.map_or(Ok(()), Err)
}

struct Watcher<'a> {
    sweep: &'a mut Sweep,
    bar: ProgressBar,
    /// The sum over the runs of how much of each is over.
    progress: f64,
}

impl Watcher<'_> {
    fn take_all(&mut self, events: Vec<(RunId, RunEvent)>) {
        for (id, event) in events {
            self.take(id as usize, event);
        }
    }

    fn take(&mut self, index: usize, event: RunEvent) {
        let count = self.sweep.members.len();
        let run = &mut self.sweep.members[index].run;
        self.progress -= run.progress();
        match event {
            RunEvent::Note(note) if count > 1 => self.bar.suspend(|| output::remark(&format!("{}: {note}", name(run)))),
            RunEvent::Note(note) => self.bar.suspend(|| output::remark(&note)),
            RunEvent::Loading(Some(fraction)) => {
                self.bar.set_message(format!("loading data  {:.0}%", 100.0 * fraction))
            }
            RunEvent::Records(records) => {
                for record in records {
                    let is_milestone = match &record {
                        Record::Validation(_) => true,
                        Record::Architecture(found) => found.step % SEARCH_LINE_EVERY == 1,
                        Record::Step { .. } | Record::Snapshot(_) => false,
                    };
                    run.metrics.push(record);
                    if is_milestone && self.bar.is_hidden() {
                        output::note(&status(run, count > 1));
                    }
                }
                self.bar.set_message(status(run, count > 1));
            }
            event => run.take(event),
        }
        self.progress += run.progress();
        waiting::set_fraction(&self.bar, self.progress / count as f64);
    }
}

fn status(run: &Run, is_sweep: bool) -> String {
    let metrics = &run.metrics;
    let parts = [
        is_sweep.then(|| name(run) + ":"),
        Some(runs::step(run)),
        metrics.final_loss().map(|loss| format!("loss {}", figure(loss))),
        metrics.val_accuracy().map(|accuracy| format!("validation {:.1}%", 100.0 * accuracy)),
        metrics.speed().map(|speed| format!("{} steps/s", figure(speed))),
    ];
    parts.into_iter().flatten().join("  ")
}
