//! Plays a lesson's commands. A step follows from all the commands since the last `open`, and a bookmark before each
//! step saves playing those again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;

use super::Lesson;
use super::file::Command;
use crate::app::{Action, Effect, Focus, Shown, State, Views};
use crate::graph::Graph;
use crate::model::RunSpec;
use crate::report::numbers::Numbers;
use crate::run::RunId;
use crate::yaml;

enum Cue {
    /// Put the views back as they are when nothing has been done to them.
    Reset,
    /// Go back to how things were before this step.
    Restore(usize),
    Mark(usize),
    Do(Box<Command>),
}

struct Bookmark {
    spec: RunSpec,
    baseline: RunSpec,
    is_live: bool,
    /// What the outline's selection refers to.
    graph: Arc<Graph>,
    views: Views,
    focus: Focus,
    numbers: Numbers,
    selected: Option<RunId>,
}

#[derive(Default)]
pub struct Script {
    /// They wait here while a file is being read.
    cues: VecDeque<Cue>,
    bookmarks: BTreeMap<usize, Bookmark>,
    /// The count of the runs' disturbances for which the bookmarks hold.
    disturbances: usize,
}

impl Script {
    pub fn is_done(&self) -> bool {
        self.cues.is_empty()
    }

    pub fn forget_bookmarks(&mut self) {
        self.bookmarks.clear();
    }

    pub fn cue_step(&mut self, lesson: &Lesson, step: usize) {
        let opens =
            |step: usize| lesson.steps[step].setup.iter().any(|(action, _)| matches!(action, Action::Open { .. }));
        let start = (0..=step).rev().find(|&step| opens(step) || self.bookmarks.contains_key(&step)).unwrap_or(0);
        let has_bookmark = !opens(start) && self.bookmarks.contains_key(&start);
        self.cues = [if has_bookmark { Cue::Restore(start) } else { Cue::Reset }].into();
        for earlier in start..step {
            self.cues.push_back(Cue::Mark(earlier));
            self.cue_again(&lesson.steps[earlier].setup);
            self.cue_again(&lesson.steps[earlier].attempt);
        }
        self.cues.push_back(Cue::Mark(step));
        self.cue(&lesson.steps[step].setup);
    }

    pub fn cue_attempt(&mut self, lesson: &Lesson, step: usize) {
        self.cues.retain(|cue| !matches!(cue, Cue::Do(command) if command.0 == Action::Clear));
        self.cue(&lesson.steps[step].attempt);
    }

    fn cue<'a>(&mut self, commands: impl IntoIterator<Item = &'a Command>) {
        self.cues.extend(commands.into_iter().map(|command| Cue::Do(Box::new(command.clone()))));
    }

    /// Runs that earlier steps trained are kept, and found again rather than trained again.
    fn cue_again(&mut self, commands: &[Command]) {
        self.cue(commands.iter().filter(|(action, _)| *action != Action::Clear));
    }
}

impl State {
    /// Plays the cues that need not wait, and gives the first mistake among them.
    pub(super) fn play(&mut self, script: &mut Script, step: usize) -> Option<yaml::Error> {
        // Only playing the earlier steps again brings back runs that the learner has deleted or paused.
        if self.runs.disturbances != script.disturbances {
            script.forget_bookmarks();
        }
        let had_cues = !script.is_done();
        let was_quiet = self.footer.message.is_none();
        let disturbances = self.runs.disturbances;
        let mut mistake = None;
        self.bench.is_scripted |= had_cues;
        while let Some(cue) = script.cues.pop_front_if(|_| self.bench.files_awaited == 0) {
            match cue {
                Cue::Reset => self.reset_views(),
                Cue::Restore(step) => {
                    if script.bookmarks.get(&step).is_none_or(|bookmark| self.go_back(bookmark).is_err()) {
                        self.reset_views();
                    }
                }
                Cue::Mark(step) => _ = script.bookmarks.insert(step, self.bookmark()),
                Cue::Do(command) => {
                    let (action, written) = *command;
                    // In a lesson, `train` makes sure of a run; it must not pause one that an earlier step began.
                    let done = if action == Action::Train { self.train_shown() } else { self.act(action) };
                    mistake = mistake.or(done.err().map(|error| written.error(format!("{error:#}"))));
                }
            }
        }
        self.bench.is_scripted &= self.bench.files_awaited > 0;
        if self.runs.disturbances != disturbances {
            script.bookmarks.retain(|&marked, _| marked >= step);
        }
        script.disturbances = self.runs.disturbances;
        if had_cues && was_quiet {
            self.footer.message = None;
        }
        mistake
    }

    fn reset_views(&mut self) {
        self.popup = None;
        self.focus.is_filled = false;
        self.views.network.shows_details = false;
        self.views.compare = Default::default();
        self.views.curves = Default::default();
        self.views.diagnose = Default::default();
        self.views.data = Default::default();
        self.views.lab = Default::default();
    }

    fn bookmark(&self) -> Bookmark {
        Bookmark {
            spec: self.bench.shown.spec.clone(),
            baseline: self.bench.baseline.clone(),
            is_live: self.bench.is_live,
            graph: self.bench.shown.network.graph.clone(),
            views: self.views.clone(),
            focus: self.focus,
            numbers: self.numbers,
            selected: self.runs.selected().map(|entry| entry.id),
        }
    }

    fn go_back(&mut self, bookmark: &Bookmark) -> Result<()> {
        if !self.bench.shown.spec.is_same(&bookmark.spec) {
            let shown = Shown::new(bookmark.spec.clone(), &self.bench.data)?;
            self.shelve_for(&bookmark.spec.model);
            self.bench.shown = shown;
            self.bench.edited_copy = None;
            self.bench.fault = None;
            self.effects.push(Effect::watch(&bookmark.spec.model));
        }
        self.bench.baseline = bookmark.baseline.clone();
        self.bench.is_live = bookmark.is_live;
        self.views = bookmark.views.clone();
        self.views.network.outline.carry_over(&bookmark.graph, &self.bench.shown);
        self.focus = bookmark.focus;
        self.numbers = bookmark.numbers;
        self.popup = None;
        self.after_change();
        if self.runs.entries().iter().any(|entry| Some(entry.id) == bookmark.selected) {
            self.runs.select(bookmark.selected);
        }
        Ok(())
    }
}
