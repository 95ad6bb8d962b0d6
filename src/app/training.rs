//! Starting, pausing and extending runs, one at a time or in sweeps.

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;

use super::{Effect, Pane, RunId, State, Status, Trained, View};
use crate::graph::Toggle;
use crate::model::Order;
use crate::run::{Length, Metrics, Run};
use crate::text;

impl State {
    /// Starts a run, unless one with the same traits is there already.
    pub(super) fn start(&mut self, order: Order, trained: Trained, share: usize) {
        let Trained { settings, traits, .. } = trained;
        let known = self.runs.with_traits(&traits).map(|entry| (entry.id, matches!(entry.status, Status::Failed(_))));
        if let Some((id, true)) = known {
            self.delete(vec![id]);
        }
        if !matches!(known, Some((_, false))) {
            let id = self.runs.new_id();
            self.runs.add(
                id,
                Run { traits: traits.clone(), settings, ..Run::default() },
                Some(order.clone()),
                Status::Waiting,
            );
            self.effects.push(Effect::Start { id, order, share });
        }
        self.runs.select(Some(&traits));
    }

    fn resume(&mut self, ids: &[RunId]) {
        for entry in self.runs.entries.iter_mut().filter(|entry| ids.contains(&entry.id)) {
            entry.status = Status::Waiting;
            self.effects.extend(entry.order.clone().map(|order| Effect::Start {
                id: entry.id,
                order,
                share: ids.len(),
            }));
        }
    }

    fn ids_where(&self, test: impl Fn(&Status) -> bool) -> Vec<RunId> {
        self.runs.entries.iter().filter(|entry| test(&entry.status)).map(|entry| entry.id).collect()
    }

    pub(super) fn pause_all(&mut self) {
        for entry in self.runs.entries.iter_mut().filter(|entry| entry.status.is_active()) {
            entry.status = Status::Paused;
            self.effects.push(Effect::Pause(entry.id));
        }
    }

    /// Makes sure that the network on show has a run, and that it is not paused.
    pub(super) fn train_shown(&mut self) -> Result<()> {
        self.start(self.shown.order.clone(), self.shown.trained.clone().map_err(Error::msg)?, 1);
        self.is_live = true;
        let paused = self.runs.selected().filter(|entry| entry.status == Status::Paused).map(|entry| entry.id);
        self.resume(paused.as_slice());
        Ok(())
    }

    /// Trains the network on show if it has no run yet; otherwise pauses or resumes every run.
    pub(super) fn train_or_pause(&mut self) -> Result<()> {
        let (active, paused) = (self.ids_where(Status::is_active), self.ids_where(|status| *status == Status::Paused));
        let has_run = |trained: &Trained| {
            self.runs.with_traits(&trained.traits).is_some_and(|entry| !matches!(entry.status, Status::Failed(_)))
        };
        // Beside a list of unfinished runs, Space is about them.
        let is_busy = self.view != View::Network && !(active.is_empty() && paused.is_empty());
        if !self.shown.trained.as_ref().is_ok_and(has_run) && !is_busy {
            self.train_shown()?;
        } else if !active.is_empty() {
            self.pause_all();
        } else if !paused.is_empty() {
            self.resume(&paused);
        } else {
            self.say("this run is over: R trains it again, and E trains it for longer");
        }
        Ok(())
    }

    /// The selected run's seeds, which must be this program's own.
    fn own_selection(&self) -> Result<Vec<RunId>> {
        let is_elsewhere = self.runs.selected().is_some_and(|entry| matches!(entry.status, Status::Elsewhere(_)));
        ensure!(
            !is_elsewhere,
            "this run belongs to its folder; carry it on with `cnn-tui train --resume FOLDER --steps N`"
        );
        self.runs.selected_ids()
    }

    pub(super) fn restart(&mut self) -> Result<()> {
        if self.runs.selected().is_none() {
            return self.train_or_pause();
        }
        let mut renewed = Vec::new();
        for old in self.own_selection()? {
            // A new id, so that the old worker's last records find no run.
            let id = self.runs.new_id();
            let entry = self.runs.get_mut(old).context("the run is gone")?;
            (entry.id, entry.run.metrics, entry.saved_seconds) = (id, Metrics::default(), 0.0);
            let traits = entry.run.traits.clone();
            self.runs.select(Some(&traits));
            self.effects.push(Effect::Remove(old));
            renewed.push(id);
        }
        self.resume(&renewed);
        Ok(())
    }

    pub(super) fn extend(&mut self, steps: Option<u64>) -> Result<()> {
        let mut ids = self.own_selection()?;
        ids.retain(|&id| self.runs.get_mut(id).is_some_and(|entry| entry.run.metrics.diverged_at().is_none()));
        ensure!(!ids.is_empty(), "a run that has diverged cannot go on");
        for entry in self.runs.entries.iter_mut().filter(|entry| ids.contains(&entry.id)) {
            let (key, value) = match (entry.run.settings.length, steps) {
                (Length::Seconds(seconds), None) => ("seconds", (2.0 * seconds).to_string()),
                (Length::Seconds(_), Some(more)) => {
                    ("steps", entry.run.metrics.steps().saturating_add(more).to_string())
                }
                (Length::Steps(planned), more) => {
                    ("steps", planned.saturating_add(more.unwrap_or(planned)).to_string())
                }
            };
            entry.run.settings.set(key, &value).map_err(Error::msg)?;
            entry.order.as_mut().context("the run has no model")?.set_training(key, &value)?;
            // Its traits stay, so that it is still the run for these settings, and its label does not change.
            self.effects.push(Effect::Pause(entry.id));
        }
        self.resume(&ids);
        Ok(())
    }

    pub(super) fn delete(&mut self, ids: Vec<RunId>) {
        self.runs.remove(&ids);
        self.effects.extend(ids.into_iter().map(Effect::Remove));
    }

    pub(super) fn ablate(&mut self) -> Result<()> {
        let toggles = self.shown.network.toggles;
        let can_zero = toggles[Toggle::Residual as usize].unavailable.is_none();
        let applies = |toggle: &Toggle| {
            toggles[*toggle as usize].unavailable.is_none() || *toggle == Toggle::ZeroInit && can_zero
        };
        let values = |toggle: Toggle| {
            let state = toggles[toggle as usize];
            let usual = state.on != state.is_changed;
            (toggle.key().to_owned(), format!("{usual},{}", !usual))
        };
        let varied = Toggle::ALL.into_iter().filter(applies).map(values).collect_vec();
        ensure!(!varied.is_empty(), "no toggle has anything to act on in this network");
        self.vary(varied, None)
    }

    pub fn vary(&mut self, mut varied: Vec<(String, String)>, seeds: Option<u16>) -> Result<()> {
        let written = varied.extract_if(.., |(key, _)| key == "seeds").last().map(|(_, count)| count.parse::<u16>());
        let seeds = match written.or(seeds.map(Ok)).unwrap_or(Ok(1)) {
            Ok(seeds @ 1..) => seeds,
            _ => bail!("seeds is a count, from 1 to 1,000"),
        };
        let orders = self.shown.order.sweep(&varied, seeds.into())?;
        let trained: Vec<Trained> =
            orders.iter().map(|order| Trained::new(order, self.data_shape(order), self.edits)).try_collect()?;
        // A toggle with nothing to act on makes two combinations the same run.
        let runs =
            orders.into_iter().zip(trained).unique_by(|(_, trained)| format!("{:?}", trained.traits)).collect_vec();
        let (count, first) = (runs.len(), runs.first().map(|(_, trained)| trained.traits.clone()));
        runs.into_iter().for_each(|(order, trained)| self.start(order, trained, count));
        self.runs.select(first.as_ref());
        self.is_live = true;
        if self.view != View::Diagnose {
            self.go_to(View::Runs);
        }
        if self.course.is_none() {
            self.say(format!("started {}", text::counted(count, "run")));
        }
        Ok(())
    }

    /// Shows the selected run's network and settings.
    pub(super) fn take_settings(&mut self) -> Result<()> {
        let entry = self.runs.selected().context("there is no run to take settings from")?;
        let (order, traits) =
            (entry.order.clone().context("this run's model cannot be opened from here")?, entry.run.traits.clone());
        let label = entry.run.label.clone();
        if order.model.location == self.shown.order.model.location {
            self.edits = traits.values.get("edit").and_then(|edit| edit.parse().ok()).unwrap_or(0);
            self.show(order)?;
        } else {
            self.open(order)?;
        }
        self.runs.select(Some(&traits));
        if self.focus == Pane::Runs {
            self.say(format!("the network and settings are now those of {label}"));
        }
        Ok(())
    }
}
