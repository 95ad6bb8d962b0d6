//! `cnn-tui [MODEL]`: the explorer.

use anyhow::{Result, ensure};

use super::options::{ModelOptions, SweepOptions, TrainingOptions, model_argument};
use super::predict::PictureOptions;
use super::{Signalled, output};
use crate::app::{Action, Event, Found, RunEvent, RunId, State, View};
use crate::formats::check_writable;
use crate::model::{DEFAULT_MODEL, Order, Use};
use crate::run::{Run, Settings};
use crate::runtime::{Keeping, Runtime, read_runs};
use crate::terminal;
use crate::train::{Manifest, claim_folder};
use crate::ui::Look;

#[derive(clap::Args)]
pub struct ScreenOptions {
    /// Draw with ASCII alone, as is done outside UTF-8 locales
    #[arg(long)]
    ascii: bool,
}

impl ScreenOptions {
    pub fn show(&self, state: State, keeping: Keeping, begin: impl FnOnce(&mut Runtime)) -> Result<()> {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let has_true_colour =
            std::env::var("COLORTERM").is_ok_and(|value| ["truecolor", "24bit"].contains(&value.as_str()));
        let look = Look { is_ascii: self.ascii || !output::is_utf8_locale(), has_colour, has_true_colour };
        terminal::explore(state, look, keeping, begin)?
            .map_or(Ok(()), |signal| Err(anyhow::Error::msg(Signalled { signal, advice: None })))
    }
}

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Explore {
    model: Option<String>,
    /// Look inside the network with this photo
    #[arg(long, value_name = "FILE")]
    image: Option<std::path::PathBuf>,
    #[command(flatten)]
    screen: ScreenOptions,
    #[command(flatten)]
    options: ModelOptions,
    #[command(flatten)]
    training: TrainingOptions,
    #[command(flatten)]
    sweep: SweepOptions,
    #[command(flatten)]
    pictures: PictureOptions,
}

impl Explore {
    pub fn run(self) -> Result<()> {
        self.sweep.save.iter().try_for_each(|path| check_writable(path))?;
        let mut keeping = Keeping { out: self.sweep.out.clone(), save: self.sweep.save.clone(), ..Keeping::default() };
        let state = match &self.sweep.resume {
            Some(folder) => self.resumed(folder, &mut keeping)?,
            None => self.fresh()?,
        };
        terminal::check()?;
        keeping.out.iter().try_for_each(|path| claim_folder(path))?;
        self.screen.show(state, keeping, |runtime| runtime.adjustments = self.pictures.adjustments())
    }

    fn fresh(&self) -> Result<State> {
        let order = Order {
            training: self.training.overrides(),
            ..self.options.open(self.model.as_deref().unwrap_or(DEFAULT_MODEL))?
        };
        match order.training.get("data").filter(|data| **data != Settings::default().data) {
            Some(data) => ensure!(
                std::path::Path::new(data).exists(),
                "there is no data at {data}; give `shapes`, or the path of a file or folder"
            ),
            None => drop(order.model.build(&order.options, None, Use::Showing)?),
        }
        let mut state = State::new(order)?;
        for file in self.image.iter().chain(&self.pictures.labels) {
            ensure!(file.is_file(), "there is no file {}", file.display());
        }
        state.inside.labels = self.pictures.labels.clone();
        self.image.iter().for_each(|file| state.perform(Action::Image { file: Some(file.clone()) }));
        if self.sweep.vary.is_empty() && self.sweep.seeds == 1 {
            state.follow_change();
        } else {
            ensure!(self.sweep.save.is_none(), "--save takes one run's weights; for a sweep, give --out FOLDER");
            state.vary(self.sweep.vary.clone(), Some(self.sweep.seeds))?;
        }
        Ok(state)
    }

    fn resumed(&self, folder: &std::path::PathBuf, keeping: &mut Keeping) -> Result<State> {
        let (more, mut found) = (self.training.overrides(), Vec::new());
        self.sweep.check_resume(&self.options, &more)?;
        for (id, (path, run)) in (0 as RunId..).zip(read_runs(std::slice::from_ref(folder))?) {
            let order = Manifest::read(&path)?.order(&path, &more)?;
            let settings = run.settings.clone().with(&more).map_err(anyhow::Error::msg)?;
            found.push(Found { id, run: Run { metrics: Default::default(), settings, ..run }, order: Some(order) });
            keeping.resumed.insert(id, path);
        }
        let mut state =
            State::new(found[0].order.clone().unwrap_or(Order::new(crate::model::Model::open(DEFAULT_MODEL, None)?)))?;
        for found in found {
            let id = found.id;
            state.update(Event::Found(Box::new(found)));
            state.update(Event::Run(id, RunEvent::Stopped(Ok(false))));
        }
        [Action::View { view: View::Runs }, Action::Train].into_iter().try_for_each(|action| state.act(action))?;
        Ok(state)
    }
}
