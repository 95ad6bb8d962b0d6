//! `cnn-tui [MODEL]`: the explorer.

use anyhow::{Context, Error, Result, ensure};

use super::options::{ModelOptions, SweepOptions, TrainingOptions, model_argument};
use super::{Signalled, output, watching};
use crate::app::{Action, ListedRun, State, View};
use crate::model::{DEFAULT_MODEL, Use};
use crate::run::DataSource;
use crate::runtime::{Arrangements, Comeback, Runtime, found};
use crate::store::outputs::Outputs;
use crate::store::{Listing, Naming, Root, StateFolder, list_runs};
use crate::terminal::{self, Exit};
use crate::text;
use crate::ui::Capabilities;

#[derive(clap::Args)]
pub struct ScreenOptions {
    /// Draw with ASCII alone, as is done outside UTF-8 locales
    #[arg(long)]
    ascii: bool,
}

impl ScreenOptions {
    pub fn show(
        &self,
        mut state: State,
        arrangements: Arrangements,
        begin: impl FnOnce(&mut Runtime, &State),
    ) -> Result<()> {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let has_true_colour =
            std::env::var("COLORTERM").is_ok_and(|value| ["truecolor", "24bit"].contains(&value.as_str()));
        let capabilities =
            Capabilities { is_ascii: self.ascii || !output::is_utf8_locale(), has_colour, has_true_colour };
        let exit = terminal::explore(&mut state, capabilities, arrangements, begin)?;
        let advice = parting_words(&state, exit);
        if let Exit::Signal(signal) = exit {
            return Err(Error::msg(Signalled { signal, advice }));
        }
        if let Some(advice) = advice {
            output::note(&advice);
        }
        Ok(())
    }
}

fn parting_words(state: &State, exit: Exit) -> Option<String> {
    let is_unfinished = |entry: &&ListedRun| !entry.is_followed && entry.is_kept() && !entry.run.status.is_over();
    let count = state.runs.entries().iter().filter(is_unfinished).count();
    let runs = text::counted(count, "unfinished run");
    match exit {
        Exit::Detached => Some("the runs go on; `cnn-tui --continue` shows them".to_owned()),
        Exit::Quit | Exit::Signal(_) => {
            (count > 0).then(|| format!("{runs} kept; come back with `cnn-tui --continue`"))
        }
    }
}

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Explore {
    model: Option<String>,
    /// Come back to the explorer as it was left, with its kept runs paused
    #[arg(long = "continue", conflicts_with_all = ["model", "resume", "out", "save", "vary", "seeds", "ModelOptions", "TrainingOptions", "PictureOptions"])]
    continues: bool,
    /// Look inside the network with this photo
    #[arg(long, value_name = "FILE")]
    image: Option<std::path::PathBuf>,
    /// The names of the model's classes, one to a line or as JSON
    #[arg(long, value_name = "FILE")]
    labels: Option<std::path::PathBuf>,
    #[command(flatten)]
    screen: ScreenOptions,
    #[command(flatten)]
    options: ModelOptions,
    #[command(flatten)]
    training: TrainingOptions,
    #[command(flatten)]
    sweep: SweepOptions,
}

impl Explore {
    pub fn run(self) -> Result<()> {
        let site = self.sweep.site()?;
        let state_folder = StateFolder::of_user();
        let mut state = if self.continues {
            Comeback::find(state_folder.as_ref().context("there is no home folder, so nothing was kept")?).restore()?
        } else if !self.sweep.resume.is_empty() {
            self.resumed()?
        } else {
            self.fresh()?
        };
        for file in self.image.iter().chain(&self.labels) {
            ensure!(file.is_file(), "there is no file {}", file.display());
        }
        state.inspector.labels.clone_from(&self.labels);
        if self.image.is_some() {
            state.perform(Action::Image { file: self.image.clone() });
        }
        terminal::check()?;
        let out = self.sweep.out.as_ref().map(|path| Root::claim(path, Naming::Numbered)).transpose()?;
        let arrangements = Arrangements { site, state: state_folder, out };
        self.screen.show(state, arrangements, |runtime, state| {
            runtime.keep_diary(self.continues);
            runtime.follow_busy_runs(state);
        })
    }

    /// Fails now, rather than when the run has ended, if its weights could not be saved.
    fn check_save(&self, state: &State, runs: usize) -> Result<()> {
        let Some(path) = &self.sweep.save else { return Ok(()) };
        ensure!(runs == 1, "--save takes one run's weights; for a sweep, give --out FOLDER");
        let trained = state.bench.shown.trained.clone().map_err(Error::msg)?;
        let mut outputs = Outputs::default();
        outputs.spare_run(&trained);
        outputs.check_weights(path, &trained.network)
    }

    fn fresh(&self) -> Result<State> {
        let spec = self.training.apply(self.options.open(self.model.as_deref().unwrap_or(DEFAULT_MODEL))?);
        match spec.data().and_then(DataSource::path) {
            Some(data) => ensure!(
                data.exists(),
                "there is no data at {}; give `shapes`, or the path of a file or folder",
                data.display()
            ),
            None => drop(spec.model.build(&spec.options, None, Use::Showing)?),
        }
        let runs = spec.sweep(&self.sweep.vary, self.sweep.seeds.into())?.len();
        let mut state = State::new(spec)?;
        self.check_save(&state, runs)?;
        state.runs.unclaimed_save.clone_from(&self.sweep.save);
        if self.sweep.vary.is_empty() && self.sweep.seeds == 1 {
            state.follow_change();
        } else {
            state.vary(&self.sweep.vary, self.sweep.seeds)?;
        }
        Ok(state)
    }

    fn resumed(&self) -> Result<State> {
        let changes = self.training.changes_on_resuming(&self.options)?;
        let Listing { runs, mut damaged } = list_runs(&self.sweep.resume)?;
        let mut runs = found(runs, 0, &changes, true);
        damaged.extend(runs.iter().filter_map(|run| run.resolved.clone().err()).map(Error::msg));
        let Some(first) = runs.iter().find_map(|run| run.resolved.as_ref().ok()) else {
            watching::fail_with(damaged)?;
            anyhow::bail!("{} holds no run; `train --out FOLDER` makes one", self.sweep.resume[0].display());
        };
        let mut state = State::new(first.spec.clone())?;
        self.check_save(&state, runs.len())?;
        if self.sweep.save.is_some() {
            runs[0].save.clone_from(&self.sweep.save);
        }
        state.take_over(runs);
        state.perform(Action::View { view: View::Runs });
        state.resume_all(damaged.into_iter().next());
        Ok(state)
    }
}
