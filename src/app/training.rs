//! Starting, pausing, extending and deleting runs, one at a time or in sweeps.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;

use super::workbench::Postponed;
use super::{Effect, ListedRun, Pane, State, TerminalEffect, View};
use crate::graph::Toggle;
use crate::model::{Resolved, RunSpec};
use crate::run::{Length, Run, RunEvent, RunId, Setting, Status};
use crate::text;

impl State {
    /// Starts the runs that are not there already, and says how many runs the specs come to. Which runs they are is
    /// known only when their data is in, so until then they wait.
    pub(super) fn start(&mut self, specs: Vec<RunSpec>, resumes: bool) -> Result<usize> {
        let mut runs: Vec<Arc<Resolved>> = Vec::new();
        for spec in &specs {
            let resolved = match runs.last() {
                Some(last) if last.spec.has_network_of(spec) => Some(last.with_settings_of(spec)),
                _ => self.bench.data.resolve(spec)?,
            };
            let Some(resolved) = resolved else {
                if self.bench.data.want(spec) {
                    self.effects.push(Effect::LoadData(spec.clone()));
                }
                let count = specs.len();
                self.bench.postponed.push(Postponed { specs, resumes });
                return Ok(count);
            };
            runs.push(Arc::new(resolved));
        }
        self.start_resolved(runs, resumes)
    }

    fn start_resolved(&mut self, runs: Vec<Arc<Resolved>>, resumes: bool) -> Result<usize> {
        let is_sweep = runs.len() > 1;
        let first = runs.first().cloned();
        let mut requests = HashSet::new();
        let mut new = Vec::new();
        let mut again = Vec::new();
        for run in runs {
            // A toggle with nothing to act on makes two combinations the same run.
            let request = run.request();
            if !requests.insert(request) {
                continue;
            }
            // A run that has been made longer is no seed of a sweep at the old length.
            match self.runs.find_request(request).filter(|entry| !is_sweep || entry.requests()[0] == request) {
                None => new.push(run),
                Some(entry) if entry.is_followed => {}
                Some(entry) if entry.run.status == Status::Failed || resumes && entry.is_paused() => {
                    again.push(entry.id)
                }
                Some(_) => {}
            }
        }
        again.extend(self.runs.add(new));
        self.runs.select(first.and_then(|first| self.runs.find(&first)).map(|entry| entry.id));
        self.resume(&again)?;
        Ok(requests.len())
    }

    pub(super) fn start_shown(&mut self, resumes: bool) -> Result<()> {
        let trained = self.bench.shown.trained.clone().map_err(Error::msg)?;
        if self.bench.shown.lacks_data {
            self.start(vec![trained.spec.clone()], resumes)?;
        } else {
            self.start_resolved(vec![trained], resumes)?;
        }
        Ok(())
    }

    /// Makes sure that the network on show has a run, and that it is not paused.
    pub(super) fn train_shown(&mut self) -> Result<()> {
        self.start_shown(true)?;
        self.bench.is_live = true;
        Ok(())
    }

    /// A run that cannot go on is reported, and does not hold up the others.
    fn resume(&mut self, ids: &[RunId]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let mut submissions = Vec::new();
        let mut outcome = Ok(());
        self.runs.change(ids, |entry| match entry.submission() {
            Ok(submission) => {
                entry.run.take(RunEvent::Status(Status::Queued, None));
                submissions.push(submission);
            }
            Err(error) => outcome = Err(error),
        });
        self.effects.push(Effect::Start(submissions));
        outcome
    }

    /// Carries on every run that no other program has, and shows `trouble` with any that is not listed.
    pub fn resume_all(&mut self, trouble: Option<Error>) {
        let outcome = self.resume(&self.runs.ids_where(|entry| !entry.is_followed));
        self.settle(trouble.map_or(outcome, Err));
    }

    pub(super) fn pause_all(&mut self) {
        let ids = self.runs.ids_where(ListedRun::is_training);
        self.bench.postponed.clear();
        if !ids.is_empty() {
            self.runs.change(&ids, |entry| entry.run.status = Status::Stopped);
            self.runs.disturbances += 1;
            self.effects.push(Effect::Pause(ids));
        }
    }

    /// Trains the network on show if it has no run yet; otherwise pauses or resumes every run.
    pub(super) fn train_or_pause(&mut self) -> Result<()> {
        let is_training = self.runs.entries().iter().any(ListedRun::is_training);
        let paused = self.runs.ids_where(ListedRun::is_paused);
        let own = self.bench.shown.trained.as_ref().ok().and_then(|trained| self.runs.find(trained));
        let has_run = own.is_some_and(|entry| entry.run.status != Status::Failed);
        let is_elsewhere = own.is_some_and(|entry| entry.is_followed && !entry.run.status.is_over());
        // Beside a list of unfinished runs, Space is about them.
        let is_about_list = self.focus.view != View::Network && (is_training || !paused.is_empty());
        if !has_run && !is_about_list {
            self.train_shown()?;
        } else if is_training {
            self.pause_all();
        } else if !paused.is_empty() {
            self.resume(&paused)?;
        } else if is_elsewhere {
            self.own_selection()?;
        } else {
            self.footer.say("this run is over: R trains it again, and E trains it for longer");
        }
        Ok(())
    }

    /// The selected row's runs, which must be this program's own.
    fn own_selection(&self) -> Result<Vec<RunId>> {
        if let Some(ListedRun { run, .. }) = self.runs.selected().filter(|entry| entry.is_followed) {
            let folder = run.folder.clone().unwrap_or_default();
            ensure!(!run.status.is_active(), "another program is training this run, in {}", folder.display());
            bail!("this run belongs to its folder; carry it on with `cnn-tui train --resume {}`", folder.display());
        }
        self.runs.selected_ids()
    }

    pub(super) fn restart(&mut self) -> Result<()> {
        if self.runs.selected().is_none() {
            return self.train_or_pause();
        }
        let old = self.own_selection()?;
        self.let_go(&old)?;
        let renewed = self.runs.renew(&old)?;
        self.effects.push(Effect::Remove(old));
        self.resume(&renewed)
    }

    pub(super) fn extend(&mut self, steps: Option<u64>) -> Result<()> {
        let ids = self.own_selection()?;
        let first = self.runs.selected().context("no run is selected")?;
        ensure!(!first.run.has_diverged(), "a run that has diverged cannot go on");
        // One length for the row, so that its seeds stay alike.
        let row = self.runs.entries().iter().filter(|entry| ids.contains(&entry.id));
        let length =
            longer(row.map(|entry| &entry.run).max_by_key(|run| run.metrics.steps()).unwrap_or(&first.run), steps)?;
        self.runs.change(&ids, |entry| {
            if let Ok(resolved) = &mut entry.resolved {
                let mut spec = resolved.spec.clone();
                spec.set(Setting::Length(length));
                *resolved = Arc::new(resolved.with_settings_of(&spec));
                entry.run.replan(length);
            }
        });
        self.resume(&ids)
    }

    /// Says where runs that are leaving the list stay. Those that could not be kept go only when asked for twice.
    fn let_go(&mut self, ids: &[RunId]) -> Result<()> {
        let lost = self.runs.ids_where(|entry| ids.contains(&entry.id) && entry.would_be_lost());
        if !lost.is_empty() && std::mem::replace(&mut self.runs.spared, lost.clone()) != lost {
            bail!(
                "this would lose a run that could not be kept; K saves it elsewhere, and the same key again goes ahead"
            );
        }
        let leaving = self.runs.entries().iter().filter(|entry| ids.contains(&entry.id) && entry.is_kept());
        let folders =
            leaving.filter(|entry| entry.run.metrics.steps() > 0).filter_map(|entry| entry.run.folder.as_ref());
        match folders.collect_vec()[..] {
            [] => {}
            [folder] => self.footer.say(format!("the run is still in {}", folder.display())),
            ref several => self.footer.say(format!("{} runs are still in their folders", several.len())),
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, mut ids: Vec<RunId>) -> Result<()> {
        if self.bench.is_scripted {
            let lost = self.runs.ids_where(ListedRun::would_be_lost);
            ids.retain(|id| !lost.contains(id));
        }
        self.let_go(&ids)?;
        self.runs.remove(&ids);
        self.effects.push(Effect::Remove(ids));
        Ok(())
    }

    pub(super) fn detach(&mut self) -> Result<()> {
        ensure!(self.bench.postponed.is_empty(), "the data is still loading; press D again when the runs have begun");
        let is_training = self.runs.entries().iter().any(ListedRun::is_training);
        ensure!(is_training, "no run is training, so there is nothing to leave running; Space trains, and q quits");
        self.effects.push(Effect::Terminal(TerminalEffect::Detach));
        Ok(())
    }

    pub(super) fn ablate(&mut self) -> Result<()> {
        let toggles = self.bench.shown.network.toggles;
        let can_zero = toggles[Toggle::Residual as usize].unavailable.is_none();
        let mut varied = Vec::new();
        for (toggle, state) in Toggle::ALL.into_iter().zip(toggles) {
            if state.unavailable.is_none() || toggle == Toggle::ZeroInit && can_zero {
                let usual = state.on != state.is_changed;
                varied.push((toggle.key().to_owned(), format!("{usual},{}", !usual)));
            }
        }
        ensure!(!varied.is_empty(), "no toggle has anything to act on in this network");
        self.vary(&varied, 1)
    }

    pub fn vary(&mut self, varied: &[(String, String)], seeds: u16) -> Result<()> {
        let count = self.start(self.bench.shown.spec.sweep(varied, seeds.into())?, false)?;
        self.bench.is_live = true;
        if self.focus.view != View::Diagnose {
            self.focus.go_to(View::Runs);
        }
        if self.course.is_none() {
            self.footer.say(format!("started {}", text::counted(count, "run")));
        }
        Ok(())
    }

    /// Shows the selected run's network and settings.
    pub(super) fn take_settings(&mut self) -> Result<()> {
        let entry = self.runs.selected().context("there is no run to take settings from")?;
        let spec = entry.submission()?.run.spec.clone();
        let id = entry.id;
        let label = entry.run.label.clone();
        if spec.model.location == self.bench.shown.spec.model.location {
            self.show(spec)?;
        } else {
            self.open(spec)?;
        }
        self.runs.select(Some(id));
        if self.focus.pane == Pane::Runs {
            self.footer.say(format!("the network and settings are now those of {label}"));
        }
        Ok(())
    }

    pub(super) fn run_event(&mut self, id: RunId, event: RunEvent) -> Result<()> {
        let mut outcome = Ok(());
        let is_listed = self.runs.entries().iter().any(|entry| entry.id == id);
        match &event {
            RunEvent::Loading(fraction) => self.footer.loading = *fraction,
            RunEvent::Note(note) => self.footer.add(note),
            RunEvent::Status(_, Some(reason)) if is_listed => outcome = Err(Error::msg(reason.clone())),
            _ => {}
        }
        self.runs.take(id, event);
        outcome
    }
}

/// The length of `run` with `steps` more, or as long again.
fn longer(run: &Run, steps: Option<u64>) -> Result<Length> {
    let (key, amount) = match (run.settings.length, steps) {
        (Length::Seconds(seconds), None) => ("seconds", 2.0 * seconds),
        (Length::Seconds(_), Some(more)) => ("steps", run.metrics.steps() as f64 + more as f64),
        (Length::Epochs(planned), more) => {
            let more = more.map_or(planned, |steps| steps.div_ceil(run.header.epoch_steps.unwrap_or(1).max(1)));
            ("epochs", planned as f64 + more as f64)
        }
        (Length::Steps(planned), more) => ("steps", planned as f64 + more.unwrap_or(planned) as f64),
    };
    match Setting::parse(key, &amount.to_string()).map_err(Error::msg)? {
        Setting::Length(length) => Ok(length),
        _ => bail!("{key} is no length"),
    }
}
