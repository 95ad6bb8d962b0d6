//! `cnn-tui runs`

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::explore::ScreenOptions;
use super::output;
use super::results::ResultOptions;
use crate::app::{Action, State, View};
use crate::model::{DEFAULT_MODEL, Model, Order};
use crate::run::Overrides;
use crate::runtime::{Keeping, read_runs};
use crate::train::{Manifest, find_runs};

#[derive(clap::Args)]
pub struct Runs {
    /// Made by `train --out`, or holding folders that were
    #[arg(value_name = "FOLDER", required = true)]
    folders: Vec<PathBuf>,
    #[command(flatten)]
    screen: ScreenOptions,
    #[command(flatten)]
    results: ResultOptions,
}

impl Runs {
    /// Opens the explorer, unless results were asked for or there is no screen.
    pub fn run(self) -> Result<()> {
        if self.results.is_given() || !std::io::stdout().is_terminal() {
            self.results.check()?;
            let runs = read_runs(&self.folders)?;
            for (path, run) in runs.iter().filter(|(_, run)| run.progress() < 1.0) {
                let (path, done) =
                    (crate::text::plain(&path.to_string_lossy()).into_owned(), (100.0 * run.progress()).floor());
                output::note(&format!("note: {path} has not finished; it is {done}% done"));
            }
            return self.results.deliver(&runs.iter().map(|(_, run)| run).collect_vec());
        }
        let paths: Vec<PathBuf> = self.folders.iter().map(|folder| find_runs(folder)).flatten_ok().try_collect()?;
        let manifests: Vec<Manifest> = paths.iter().map(|path| Manifest::read(path)).try_collect()?;
        // A folder may still be empty, while its job waits in a cluster's queue.
        let first = manifests
            .iter()
            .zip(&paths)
            .find_map(|(manifest, path)| State::new(manifest.order(path, &Overrides::new()).ok()?).ok());
        let mut state = first.map_or_else(|| State::new(Order::new(Model::open(DEFAULT_MODEL, None)?)), Ok)?;
        state.watch_only();
        state.act(Action::View { view: View::Runs })?;
        self.screen.show(state, Keeping::default(), |runtime| runtime.follow(self.folders.clone()))
    }
}
