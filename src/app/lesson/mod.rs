//! Following a lesson. Each step replays its set-up from the last `open`, so a learner can wander off and come back.

mod facts;
mod file;

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result};
use file::Command;
pub use file::Lesson;

use super::{Action, Direction, State};
use crate::yaml::{self, Yaml};

/// Where the learner is.
pub struct Course {
    pub lesson: Arc<Lesson>,
    pub step: usize,
    /// The answer is on show.
    pub is_revealed: bool,
    /// The step's text, with the live numbers in it.
    pub text: String,
    pub question: String,
    pub answer: String,
    /// Whether the expectations hold; `None` while that cannot be told yet.
    pub outcome: Option<yaml::Result<()>>,
    /// Commands that wait for a file to be read.
    queue: VecDeque<Command>,
    /// The expectations have been seen not to hold, so their holding later is the learner's doing.
    pub was_open: bool,
    /// The text and the question describe the step as it was set up, so their numbers then stop following.
    is_settled: bool,
    /// A command that failed.
    pub mistake: Option<yaml::Error>,
    /// A number in the text that cannot be worked out, at least not yet.
    pub gap: Option<yaml::Error>,
}

impl Course {
    pub fn is_last(&self) -> bool {
        self.step + 1 == self.lesson.steps.len()
    }

    /// Whether the learner can be shown what the step asks for.
    pub fn has_attempt(&self) -> bool {
        !self.lesson.steps[self.step].attempt.is_empty()
    }
}

impl State {
    pub fn begin_lesson(&mut self, lesson: Arc<Lesson>) {
        self.enter_step(lesson, 0);
        self.settle(Ok(()));
    }

    fn enter_step(&mut self, lesson: Arc<Lesson>, step: usize) {
        let opens = |commands: &[Command]| commands.iter().any(|(action, _)| matches!(action, Action::Open { .. }));
        let start = lesson.steps[..=step].iter().rposition(|step| opens(&step.setup)).unwrap_or(0);
        let earlier = lesson.steps[start..step].iter().flat_map(|step| step.setup.iter().chain(&step.attempt));
        // Runs that earlier steps trained are kept, and found again rather than trained again.
        let queue =
            earlier.filter(|(action, _)| *action != Action::Clear).chain(&lesson.steps[step].setup).cloned().collect();
        (self.popup, self.is_filled, self.shows_details, self.rival, self.chart) =
            (None, false, false, None, Default::default());
        (self.lab, self.inside.chosen) = (Default::default(), 0);
        let is_revealed = lesson.steps[step].ask.is_none() && lesson.steps[step].attempt.is_empty();
        let (text, question, answer) = Default::default();
        self.course = Some(Course {
            lesson,
            step,
            is_revealed,
            text,
            question,
            answer,
            outcome: None,
            queue,
            was_open: false,
            is_settled: false,
            mistake: None,
            gap: None,
        });
    }

    pub(super) fn step_lesson(&mut self, direction: Direction) -> Result<()> {
        let course = self.course.as_mut().context("no lesson is open; T lists them")?;
        let (lesson, step) = (course.lesson.clone(), course.step);
        match direction {
            Direction::Again => self.enter_step(lesson, step),
            Direction::Previous => self.enter_step(lesson, step.saturating_sub(1)),
            Direction::Next if !course.is_revealed => {
                let shown = (course.text.clone(), course.question.clone(), course.gap.is_none());
                // From the step's own set-up, in case the learner has half done it, or done something else.
                self.enter_step(lesson.clone(), step);
                let course = self.course.as_mut().context("no lesson is open")?;
                course.queue.retain(|(action, _)| *action != Action::Clear);
                course.queue.extend(lesson.steps[step].attempt.iter().cloned());
                course.is_revealed = true;
                (course.text, course.question, course.is_settled) = shown;
            }
            Direction::Next if course.is_last() => {
                self.course = None;
                self.say(format!("that was the end of \"{}\"; T lists the lessons", lesson.title));
            }
            Direction::Next => self.enter_step(lesson, step + 1),
        }
        Ok(())
    }

    /// Whether a file is being read or a run is training.
    pub fn is_busy(&self) -> bool {
        self.files_awaited > 0 || self.runs.entries.iter().any(|entry| entry.status.is_active())
    }

    /// Runs the commands that are due, and brings the text up to date.
    pub(super) fn tend_lesson(&mut self) {
        let Some(mut course) = self.course.take() else { return };
        let (had_commands, was_quiet) = (!course.queue.is_empty(), self.message.is_none());
        self.is_scripted |= had_commands;
        while let Some((action, written)) = course.queue.pop_front_if(|_| self.files_awaited == 0) {
            // In a lesson, `train` makes sure of a run; it must not pause one that an earlier step began.
            let done = if action == Action::Train { self.train_shown() } else { self.act(action) };
            course.mistake = course.mistake.or(done.err().map(|error| written.error(format!("{error:#}"))));
        }
        self.is_scripted &= self.files_awaited > 0;
        if had_commands && was_quiet {
            self.message = None;
        }
        let (step, facts, is_busy) = (&course.lesson.steps[course.step], self.facts(), self.is_busy());
        let holds = |claim: &Yaml| match facts.eval(claim)?.is_true() {
            true => Ok(()),
            false => Err(claim.error("this expectation does not hold")),
        };
        course.outcome = (!is_busy).then(|| step.expect.iter().try_for_each(holds));
        // A learner who tries it unaided needs no key to see the answer.
        let is_unaided = !had_commands && !step.attempt.is_empty() && !step.expect.is_empty() && course.was_open;
        course.is_revealed |= is_unaided && matches!(course.outcome, Some(Ok(())));
        course.was_open |= matches!(course.outcome, Some(Err(_)));

        let [say, ask] = [Some(&step.say), step.ask.as_ref()].map(|text| text.filter(|_| !course.is_settled));
        let written = [say, ask, step.see.as_ref().filter(|_| course.is_revealed)];
        course.gap = None;
        let texts = written.map(|text| {
            let Some(text) = text else { return String::new() };
            let filled = facts.fill(text, |error| {
                course.gap.get_or_insert(error);
                Ok("…".to_owned())
            });
            crate::text::plain(filled.unwrap_or_default().trim()).into_owned()
        });
        let [text, question, answer] = texts;
        if !course.is_settled {
            (course.text, course.question) = (text, question);
        }
        course.answer = answer;
        let quotes_runs =
            [say, ask].into_iter().flatten().any(|text| text.scalar("text").is_ok_and(|text| text.contains("run(")));
        course.is_settled |=
            !(is_busy && quotes_runs) && self.files_awaited == 0 && course.gap.is_none() && course.queue.is_empty();
        self.course = Some(course);
    }
}
