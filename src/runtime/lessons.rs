//! Reads lessons, and runs them with no screen.

use std::path::Path;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};

use super::{Arrangements, Mail, Runtime};
use crate::app::{Action, Course, Direction, Lesson, State};
use crate::text;
use crate::yaml::{self, File};

/// A built-in lesson by its name or number, or a file.
pub fn open_lesson(name: &str) -> Result<Arc<Lesson>> {
    if let Some(lesson) = Lesson::named(name) {
        return Ok(Arc::new(lesson.clone()));
    }
    let path = Path::new(name);
    let names: Vec<_> = Lesson::built_in().iter().map(|lesson| &lesson.name).collect();
    anyhow::ensure!(path.exists() || path.extension().is_some(), text::unknown("lesson", name, &names));
    Ok(Arc::new(Lesson::parse(&path.file_stem().unwrap_or_default().to_string_lossy(), &File::read(path)?)?))
}

/// Takes each step as a learner who asks to be shown would, and reports it with whatever was wrong.
pub fn check_lesson(
    mut state: State,
    lesson: Arc<Lesson>,
    mut report: impl FnMut(&Course, Option<yaml::Error>) -> Result<()>,
) -> Result<()> {
    let (sender, messages) = mpsc::channel();
    let mut runtime = Runtime::new(Mail::new(move |message| _ = sender.send(message)), Arrangements::default());
    let mut settle = |state: &mut State| {
        runtime.serve(state);
        while state.is_busy() || state.inspector.is_pending {
            runtime.deliver(messages.recv().context("the runs have stopped answering")?, state);
            runtime.serve(state);
        }
        anyhow::Ok(())
    };
    state.begin_lesson(lesson, 0);
    while let Some(is_revealed) = state.course.as_ref().map(|course| course.is_revealed) {
        settle(&mut state)?;
        let unanswered = state.course.as_ref().and_then(|course| course.mistake.clone().or(course.gap.clone()));
        if !is_revealed {
            state.perform(Action::Step { direction: Direction::Next });
            settle(&mut state)?;
        }
        let course = state.course.as_ref().context("the lesson has closed")?;
        let unseen = state.inspector.found.clone().and_then(Result::err);
        let on_screen = state
            .footer
            .message
            .clone()
            .and_then(Result::err)
            .or(unseen)
            .map(|message| course.lesson.steps[course.step].say.error(message));
        let fault = unanswered
            .or(course.mistake.clone())
            .or(on_screen)
            .or(course.outcome.clone().and_then(Result::err))
            .or(course.gap.clone());
        report(course, fault)?;
        state.perform(Action::Step { direction: Direction::Next });
    }
    runtime.finish(&mut state);
    Ok(())
}
