//! Following a lesson. Each step sets the explorer up anew, so a learner can wander off and come back.

mod facts;
mod file;
mod script;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use file::Lesson;

use self::facts::Variants;
use self::script::Script;
use super::{Direction, State};
use crate::expr::Env;
use crate::text;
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
    /// The expectations have been seen not to hold, so their holding later is the learner's doing.
    pub was_open: bool,
    /// The text and the question describe the step as it was set up, so their numbers then stop following.
    is_settled: bool,
    /// A command that failed.
    pub mistake: Option<yaml::Error>,
    /// A number in the text that cannot be worked out, at least not yet.
    pub gap: Option<yaml::Error>,
    script: Script,
    variants: Variants,
}

impl Course {
    fn new(lesson: Arc<Lesson>, step: usize, mut script: Script, variants: Variants) -> Self {
        script.cue_step(&lesson, step);
        Self {
            is_revealed: lesson.steps[step].ask.is_none() && lesson.steps[step].attempt.is_empty(),
            lesson,
            step,
            text: String::new(),
            question: String::new(),
            answer: String::new(),
            outcome: None,
            was_open: false,
            is_settled: false,
            mistake: None,
            gap: None,
            script,
            variants,
        }
    }

    fn at(self, step: usize) -> Self {
        Self::new(self.lesson, step, self.script, self.variants)
    }

    /// Does what the step asked, from its own set-up, in case the learner has half done it or done something else.
    fn revealed(self) -> Self {
        let text = self.text.clone();
        let question = self.question.clone();
        let is_settled = self.gap.is_none();
        let step = self.step;
        let mut course = Self { text, question, is_settled, is_revealed: true, ..self.at(step) };
        course.script.cue_attempt(&course.lesson, step);
        course
    }

    pub fn is_last(&self) -> bool {
        self.step + 1 == self.lesson.steps.len()
    }

    /// Whether the learner can be shown what the step asks for.
    pub fn has_attempt(&self) -> bool {
        !self.lesson.steps[self.step].attempt.is_empty()
    }

    /// For when the steps would no longer lead to what they led to before.
    pub(super) fn forget_bookmarks(&mut self) {
        self.script.forget_bookmarks();
    }

    fn judge(&mut self, facts: &Env, is_busy: bool, had_commands: bool) {
        let step = &self.lesson.steps[self.step];
        let holds = |claim: &Yaml| match facts.eval(claim)?.is_true() {
            true => Ok(()),
            false => Err(claim.error("this expectation does not hold")),
        };
        self.outcome = (!is_busy).then(|| step.expect.iter().try_for_each(holds));
        // A learner who tries it unaided needs no key to see the answer.
        let is_unaided = !had_commands && !step.attempt.is_empty() && !step.expect.is_empty() && self.was_open;
        self.is_revealed |= is_unaided && matches!(self.outcome, Some(Ok(())));
        self.was_open |= matches!(self.outcome, Some(Err(_)));
    }

    fn filled(&mut self, facts: &Env, written: Option<&Yaml>) -> String {
        let Some(written) = written else { return String::new() };
        let filled = facts.fill(written, |error| {
            self.gap.get_or_insert(error);
            Ok("…".to_owned())
        });
        text::plain(filled.unwrap_or_default().trim()).into_owned()
    }

    fn write(&mut self, facts: &Env) {
        let lesson = self.lesson.clone();
        let step = &lesson.steps[self.step];
        self.gap = None;
        if !self.is_settled {
            self.text = self.filled(facts, Some(&step.say));
            self.question = self.filled(facts, step.ask.as_ref());
        }
        self.answer = self.filled(facts, step.see.as_ref().filter(|_| self.is_revealed));
    }
}

impl State {
    pub fn begin_lesson(&mut self, lesson: Arc<Lesson>, step: usize) {
        let step = step.min(lesson.steps.len() - 1);
        self.course = Some(Course::new(lesson, step, Script::default(), Variants::default()));
        self.settle(Ok(()));
    }

    pub(super) fn step_lesson(&mut self, direction: Direction) -> Result<()> {
        let course = self.course.take().context("no lesson is open; T lists them")?;
        let step = course.step;
        self.course = Some(match direction {
            Direction::Again => course.at(step),
            Direction::Previous => course.at(step.saturating_sub(1)),
            Direction::Next if !course.is_revealed => course.revealed(),
            Direction::Next if course.is_last() => {
                self.footer.say(format!("that was the end of \"{}\"; T lists the lessons", course.lesson.title));
                return Ok(());
            }
            Direction::Next => course.at(step + 1),
        });
        Ok(())
    }

    /// Runs the commands that are due, and brings the text up to date.
    pub(super) fn tend_lesson(&mut self) {
        let Some(mut course) = self.course.take() else { return };
        let had_commands = !course.script.is_done();
        let mistake = self.play(&mut course.script, course.step);
        course.mistake = course.mistake.or(mistake);

        let lesson = course.lesson.clone();
        let step = &lesson.steps[course.step];
        let facts = self.facts(&mut course.variants, step.speaks_of_runs());
        let is_busy = self.is_busy();
        course.judge(&facts, is_busy, had_commands);
        course.write(&facts);
        let is_still_moving = is_busy && step.opens_with_runs() || self.bench.files_awaited > 0;
        course.is_settled |= !is_still_moving && course.gap.is_none() && course.script.is_done();
        self.course = Some(course);
    }
}
