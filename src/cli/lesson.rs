//! `cnn-tui lesson`

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::explore::ScreenOptions;
use super::output;
use crate::app::{Lesson, State};
use crate::model::{DEFAULT_MODEL, Model, RunSpec};
use crate::report::table::Table;
use crate::runtime::{Arrangements, check_lesson, open_lesson};
use crate::store::StateFolder;
use crate::text;

#[derive(clap::Args)]
pub struct Learn {
    /// A lesson's name or number, or a YAML file; with none, they are listed
    #[arg(value_name = "NAME|FILE")]
    lesson: Option<String>,
    /// Run every step with no screen, and fail if an expectation does not hold
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    screen: ScreenOptions,
}

fn blank_state() -> Result<State> {
    State::new(RunSpec::new(Model::open(DEFAULT_MODEL, None)?))
}

impl Learn {
    pub fn run(self) -> Result<()> {
        match (self.lesson.as_deref().map(open_lesson).transpose()?, self.check) {
            (None, false) => {
                let row = |(number, lesson): (usize, &Lesson)| {
                    vec![number.to_string(), lesson.name.clone(), lesson.title.clone()]
                };
                let table = Table {
                    rows: (1..).zip(Lesson::built_in()).map(row).collect(),
                    ..Table::new([">", "name", "lesson"])
                };
                output::print_text(&(table.to_text() + "\nStart one with `cnn-tui lesson NAME`.\n"))
            }
            (Some(lesson), false) => {
                let mut state = blank_state()?;
                state.begin_lesson(lesson, 0);
                let arrangements = Arrangements { state: StateFolder::of_user(), ..Arrangements::default() };
                self.screen.show(state, arrangements, |runtime, _| runtime.keep_diary(false))
            }
            (Some(lesson), true) => check(&[lesson]),
            (None, true) => check(&Lesson::built_in().iter().cloned().map(Arc::new).collect::<Vec<_>>()),
        }
    }
}

fn check(lessons: &[Arc<Lesson>]) -> Result<()> {
    let mut failed = 0;
    for lesson in lessons {
        let mut began = Instant::now();
        check_lesson(blank_state()?, lesson.clone(), |course, fault| {
            let seconds = std::mem::replace(&mut began, Instant::now()).elapsed().as_secs_f64();
            let verdict = if fault.is_some() { "FAIL" } else { "ok" };
            if let Some(fault) = fault {
                output::note(&fault.to_string());
                failed += 1;
            }
            output::print_text(&format!(
                "{verdict:<4} {} {}  {seconds:.1} s  {}\n",
                lesson.name,
                course.step + 1,
                course.answer.replace('`', "")
            ))
        })?;
    }
    ensure!(failed == 0, "{} did not show what the lesson says", text::counted(failed, "step"));
    Ok(())
}
