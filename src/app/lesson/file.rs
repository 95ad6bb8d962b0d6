//! A lesson as a teacher writes it. `docs/lessons.md` describes the format.

use std::path::Path;
use std::sync::Arc;

use super::facts;
use crate::app::Action;
use crate::expr::Env;
use crate::model::Named;
use crate::run::DataSource;
use crate::yaml::{File, Result, Yaml};
use crate::{preset, text};

#[derive(Debug, Clone)]
pub struct Lesson {
    pub name: String,
    /// What opens it again: its name, or its file.
    pub location: String,
    pub title: String,
    pub about: String,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone)]
pub struct Step {
    /// Sets the explorer up.
    pub setup: Vec<Command>,
    pub say: Yaml,
    pub ask: Option<Yaml>,
    /// What the learner is asked to try, for those who would rather be shown.
    pub attempt: Vec<Command>,
    pub see: Option<Yaml>,
    pub expect: Vec<Yaml>,
}

/// An action, and where it is written.
pub type Command = (Action, Yaml);

impl Lesson {
    /// The built-in ones, in their order. A file's number gives that order, and is no part of the name.
    pub fn built_in() -> &'static [Self] {
        static LESSONS: std::sync::LazyLock<Vec<Lesson>> = std::sync::LazyLock::new(|| {
            let files = preset::built_in_folder("lessons").into_iter();
            files.filter_map(|(name, file)| Lesson::parse(name.split_once('-')?.1, &file).ok()).collect()
        });
        &LESSONS
    }

    /// A built-in lesson by its name or its number.
    pub fn named(name: &str) -> Option<&'static Self> {
        (1..)
            .zip(Self::built_in())
            .find(|(number, lesson): &(usize, _)| lesson.name == name || number.to_string() == name)
            .map(|(_, lesson)| lesson)
    }

    pub fn parse(name: &str, file: &Arc<File>) -> Result<Self> {
        let root = Yaml::parse(file)?;
        let written = root.only("lesson", &["title", "about", "steps"])?.need("steps", "a lesson")?;
        let folder = file.path.as_deref().and_then(Path::parent);
        let steps: Vec<Step> =
            written.list("`steps`")?.iter().map(|step| Step::parse(step, folder)).collect::<Result<_>>()?;
        if steps.is_empty() {
            return Err(written.error("a lesson needs at least one step"));
        }
        let name = text::plain(name).into_owned();
        let title = root.prose("title")?;
        let path = file.path.as_deref().and_then(|path| std::path::absolute(path).ok());
        Ok(Self {
            title: if title.is_empty() { name.clone() } else { title },
            location: path.map_or_else(|| name.clone(), |path| path.to_string_lossy().into_owned()),
            name,
            about: root.prose("about")?,
            steps,
        })
    }
}

fn holds(text: &Yaml, word: &str) -> bool {
    text.as_scalar().is_some_and(|text| text.contains(word))
}

impl Step {
    /// Whether any of its expressions may ask about runs.
    pub(super) fn speaks_of_runs(&self) -> bool {
        let mut texts = [&self.say].into_iter().chain(&self.ask).chain(&self.see).chain(&self.expect);
        texts.any(|text| holds(text, "run"))
    }

    /// Whether its text or its question quotes a run, whose numbers move while it trains.
    pub(super) fn opens_with_runs(&self) -> bool {
        [&self.say].into_iter().chain(&self.ask).any(|text| holds(text, "run("))
    }

    fn parse(step: &Yaml, folder: Option<&Path>) -> Result<Self> {
        step.only("step", &["do", "say", "ask", "try", "see", "expect"])?;
        let listed = |key: &str| step.get(key).map_or(&[][..], Yaml::one_or_more);
        let commands = |key: &str| {
            listed(key).iter().map(|line| Ok((command(line, folder)?, line.clone()))).collect::<Result<Vec<_>>>()
        };
        let names = Env::default().with(facts::NAMES.map(|name| (name, ().into())));
        let prose = |key: &str| step.get(key).map(|text| names.check_text(text).map(|()| text.clone())).transpose();
        for claim in listed("expect") {
            names.check(claim.scalar("an expectation")?).map_err(|message| claim.error(message))?;
        }
        step.need("say", "a step")?;
        let say = prose("say")?.unwrap_or_else(|| step.clone());
        Ok(Self {
            setup: commands("do")?,
            say,
            ask: prose("ask")?,
            attempt: commands("try")?,
            see: prose("see")?,
            expect: listed("expect").to_vec(),
        })
    }
}

/// Files are named from the lesson's own folder, so that a lesson can be handed out with them.
fn command(line: &Yaml, folder: Option<&Path>) -> Result<Action> {
    let beside = |name: &Path| folder.map_or_else(|| name.to_owned(), |folder| folder.join(name));
    let located = |name: String| {
        if preset::built_in_file(&name).is_some() { name } else { beside(name.as_ref()).to_string_lossy().into_owned() }
    };
    let data = |(key, value): (String, String)| {
        if key == "data" && DataSource::parse(&value) != DataSource::Shapes {
            (key, located(value))
        } else {
            (key, value)
        }
    };
    Ok(
        match Action::read(line.scalar("a command")?.trim_start_matches(':')).map_err(|message| line.error(message))? {
            Action::Open { model: Some(model) } | Action::Compare { model: Some(model) }
                if Named::new(model.clone()).check_is_not_code().is_err() =>
            {
                return Err(line.error("a lesson may not run code; export the model to ONNX or YAML, and open that"));
            }
            Action::Open { model: Some(model) } => Action::Open { model: Some(located(model)) },
            Action::Compare { model: Some(model) } => Action::Compare { model: Some(located(model)) },
            Action::Image { file } => Action::Image { file: file.as_deref().map(beside) },
            Action::Set { pairs } => Action::Set { pairs: pairs.into_iter().map(data).collect() },
            Action::Save { .. }
            | Action::Keep { .. }
            | Action::Export { .. }
            | Action::Edit
            | Action::Detach
            | Action::Quit
            | Action::Abort
            | Action::Suspend
            | Action::Lesson { .. }
            | Action::Step { .. }
            | Action::Leave => {
                return Err(line
                    .error("a lesson may not write files, start programs, steer lessons or quit; ask the learner to"));
            }
            action => action,
        },
    )
}
