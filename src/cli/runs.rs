//! `cnn-tui runs`

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::explore::ScreenOptions;
use super::results::ResultOptions;
use super::{output, watching};
use crate::app::{Action, State, View};
use crate::model::{DEFAULT_MODEL, Model, RunSpec};
use crate::runtime::Arrangements;
use crate::store::outputs::Outputs;
use crate::store::{Listing, Manifest, Opener, StateFolder, find_runs, list_runs};

const NONE_KEPT: &str = "no run has been kept yet; one is once it has trained for 10 s";

#[derive(clap::Args)]
pub struct Runs {
    /// Made by `train --out`, or holding folders that were [default: the runs that were kept unasked]
    #[arg(value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    #[command(flatten)]
    screen: ScreenOptions,
    #[command(flatten)]
    results: ResultOptions,
}

impl Runs {
    /// Opens the explorer, unless results were asked for or there is no screen.
    pub fn run(self) -> Result<()> {
        let mut folders = self.folders.clone();
        if folders.is_empty() {
            let state = StateFolder::of_user().context("there is no home folder to keep runs in; name a folder")?;
            folders.extend(Some(state.runs()).filter(|runs| runs.is_dir()));
        }
        if self.results.is_given() || !std::io::stdout().is_terminal() {
            return self.print(&folders);
        }
        let paths: Vec<PathBuf> = folders.iter().map(|folder| find_runs(folder)).flatten_ok().try_collect()?;
        if paths.is_empty() && self.folders.is_empty() {
            output::remark(NONE_KEPT);
            return Ok(());
        }
        let showing = |path: &PathBuf| {
            let resolved = Opener::default().resolve(path, &Manifest::read(path).ok()?, &[]).ok()?;
            State::new(resolved.spec).ok()
        };
        // A folder may still be empty, while its job waits in a cluster's queue.
        let mut state = match paths.iter().find_map(showing) {
            Some(state) => state,
            None => State::new(RunSpec::new(Model::open(DEFAULT_MODEL, None)?))?,
        };
        state.bench.hold_training();
        state.act(Action::View { view: View::Runs })?;
        let arrangements = Arrangements { state: StateFolder::of_user(), ..Arrangements::default() };
        self.screen.show(state, arrangements, |runtime, _| runtime.follow_folders(folders))
    }

    fn print(&self, folders: &[PathBuf]) -> Result<()> {
        let Listing { runs, damaged } = list_runs(folders)?;
        if runs.is_empty() && !damaged.is_empty() {
            return watching::fail_with(damaged);
        }
        let names = folders.iter().map(|folder| folder.display()).join(", ");
        ensure!(
            !runs.is_empty() || self.folders.is_empty(),
            "there is no run in {names}; `train --out FOLDER` makes one"
        );
        if runs.is_empty() {
            output::remark(NONE_KEPT);
        }
        let mut outputs = Outputs::default();
        for (run, _) in &runs {
            outputs.spare_data(&run.settings.data);
        }
        self.results.check(&mut outputs)?;

        for error in damaged {
            output::remark(&format!("a run is left out: {error:#}"));
        }
        for (run, _) in runs.iter().filter(|(run, _)| !run.status.is_over()) {
            let folder = run.folder.clone().unwrap_or_default();
            let done = (100.0 * run.progress()).floor();
            let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            let status = run.status.word();
            output::remark(&format!("{} has not finished; it is {done}% done, and {status}{reason}", folder.display()));
        }
        self.results.deliver(&runs.iter().map(|(run, _)| run).collect_vec())
    }
}
