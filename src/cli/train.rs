//! `cnn-tui train`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::options::{ModelOptions, SweepOptions, TrainingOptions, model_argument};
use super::results::ResultOptions;
use super::sweep::Sweep;
use super::{output, watching};
use crate::model::{DEFAULT_MODEL, RunSpec};
use crate::run::Status;
use crate::store::outputs::Outputs;
use crate::store::{Naming, Root};
use crate::train::DataCache;

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Train {
    #[arg(required_unless_present = "resume")]
    model: Option<String>,
    #[command(flatten)]
    training: Training,
}

impl Train {
    pub fn run(self) -> Result<()> {
        let cache = Arc::default();
        let mut sweep = self.training.sweep(self.model.as_deref().unwrap_or(DEFAULT_MODEL), &cache, Ok)?;
        let out = self.training.check(&mut sweep, |_| Ok(()))?;
        sweep.announce(&cache);
        if self.training.detach {
            return watching::detach(sweep, &self.training.sweep.site()?, out);
        }
        self.training.train(&mut sweep, out, cache)?;
        self.training.deliver(sweep)
    }
}

/// All that `train` and `search` share.
#[derive(clap::Args)]
pub struct Training {
    #[command(flatten)]
    options: ModelOptions,
    #[command(flatten)]
    training: TrainingOptions,
    #[command(flatten)]
    pub sweep: SweepOptions,
    /// Return at once, and let the runs go on after logout
    #[arg(long, conflicts_with_all = ["format", "curves", "stats", "figure"])]
    pub detach: bool,
    #[command(flatten)]
    pub results: ResultOptions,
}

impl Training {
    pub fn sweep(
        &self,
        model: &str,
        cache: &DataCache,
        adapt: impl FnOnce(RunSpec) -> Result<RunSpec>,
    ) -> Result<Sweep> {
        self.sweep.site()?;
        if !self.sweep.resume.is_empty() {
            return Sweep::reopen(&self.sweep.resume, &self.training.changes_on_resuming(&self.options)?);
        }
        let spec = adapt(self.training.apply(self.options.open(model)?))?;
        Sweep::new(&spec.sweep(&self.sweep.vary, self.sweep.seeds.into())?, cache)
    }

    /// Checks every file that was asked for, with any `more`. Gives the folder for new runs, unless they are to be
    /// kept nowhere or are there already.
    pub fn check(&self, sweep: &mut Sweep, more: impl FnOnce(&mut Outputs) -> Result<()>) -> Result<Option<Root>> {
        let mut outputs = Outputs::default();
        if let Some(out) = &self.sweep.out {
            outputs.spare_folder(out);
        }
        // Files may be asked for inside the run's folder, so that comes first. Claiming it reports any failure.
        let made = self.sweep.out.as_ref().filter(|out| !out.exists() && std::fs::create_dir_all(out).is_ok());
        let checked = self.check_files(sweep, &mut outputs).and_then(|()| more(&mut outputs));
        if let (Err(_), Some(out)) = (&checked, made) {
            let _ = std::fs::remove_dir(out);
        }
        checked?;
        match &self.sweep.out {
            Some(out) if !sweep.take_up(out)? => Root::claim(out, Naming::ByLabel).map(Some),
            _ => Ok(None),
        }
    }

    fn check_files(&self, sweep: &mut Sweep, outputs: &mut Outputs) -> Result<()> {
        for member in &sweep.members {
            outputs.spare_run(&member.resolved);
        }
        self.results.check(outputs)?;
        let Some(save) = &self.sweep.save else { return Ok(()) };
        ensure!(
            sweep.refusals.is_empty() || sweep.members.is_empty(),
            "--save numbers the runs, so it needs every one: {:#}",
            sweep.refusals[0]
        );
        let count = sweep.members.len();
        for (index, member) in sweep.members.iter_mut().enumerate() {
            let path = numbered(save, index, count);
            outputs.check_weights(&path, &member.resolved.network)?;
            member.save = Some(path);
        }
        Ok(())
    }

    pub fn train(&self, sweep: &mut Sweep, out: Option<Root>, cache: Arc<DataCache>) -> Result<()> {
        watching::train(sweep, &self.sweep.site()?, out, cache)?;
        for member in sweep.members.iter().filter(|member| member.run.status == Status::Diverged) {
            if let Some(path) = member.save.as_ref().filter(|_| member.run.best_validation().is_none()) {
                output::remark(&format!("{} is not written, as its run diverged", path.display()));
            }
        }
        Ok(())
    }

    /// Gives the results of the runs that have one, and then fails if any has not.
    pub fn deliver(&self, sweep: Sweep) -> Result<()> {
        if !sweep.members.is_empty() {
            self.results.deliver(&sweep.members.iter().map(|member| &member.run).collect_vec())?;
        }
        watching::fail_with(sweep.refusals)
    }
}

/// One run takes the name itself; several are numbered in the order of the results.
pub fn numbered(path: &Path, index: usize, count: usize) -> PathBuf {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    if count == 1 {
        path.to_owned()
    } else {
        path.with_file_name(format!("{stem}-{}", index + 1)).with_added_extension(path.extension().unwrap_or_default())
    }
}
