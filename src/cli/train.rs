//! `cnn-tui train`

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use itertools::Itertools;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::options::{ModelOptions, SweepOptions, TrainingOptions, model_argument};
use super::results::ResultOptions;
use super::waiting::{self, with_progress};
use super::{Signalled, output};
use crate::formats::check_writable;
use crate::model::{DEFAULT_MODEL, Order};
use crate::run::{Length, Record, Run};
use crate::text::{self, figure};
use crate::train::{DataCache, Report, Task, run_all};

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
        let mut tasks =
            self.training.tasks(self.model.as_deref().unwrap_or(DEFAULT_MODEL), &DataCache::default(), Ok)?;
        self.training.results.deliver(&self.training.carry_out(&mut tasks)?.iter().collect_vec())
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
    sweep: SweepOptions,
    #[command(flatten)]
    pub results: ResultOptions,
}

impl Training {
    pub fn tasks(
        &self,
        model: &str,
        cache: &DataCache,
        adapt: impl FnOnce(Order) -> Result<Order>,
    ) -> Result<Vec<Task>> {
        let training = self.training.overrides();
        if let Some(folder) = &self.sweep.resume {
            self.sweep.check_resume(&self.options, &training)?;
            return with_progress("loading data", |progress| Task::reopen(folder, &training, cache, progress));
        }
        let orders =
            adapt(Order { training, ..self.options.open(model)? })?.sweep(&self.sweep.vary, self.sweep.seeds.into())?;
        with_progress("loading data", |progress| Task::prepare(&orders, cache, progress))
    }

    pub fn carry_out(&self, tasks: &mut [Task]) -> Result<Vec<Run>> {
        for note in tasks.iter().flat_map(|task| task.job.notes()).unique() {
            output::note(&format!("note: {}", text::plain(&note)));
        }
        let count = tasks.len();
        tasks
            .iter_mut()
            .enumerate()
            .for_each(|(index, task)| task.save = self.sweep.save.as_ref().map(|path| numbered(path, index, count)));
        // Files may be asked for inside the run's folder, so that comes first. Claiming it reports any failure.
        self.sweep.out.iter().for_each(|path| _ = std::fs::create_dir_all(path));
        self.results.check()?;
        for Task { job, save, .. } in &*tasks {
            save.iter().try_for_each(|path| job.check_save(path).and_then(|()| check_writable(path)))?;
        }
        self.sweep.out.iter().try_for_each(|path| Task::keep_in(tasks, path))?;
        let runs = Self::watch(tasks, self.sweep.out.as_deref().or(self.sweep.resume.as_deref()))?;
        for (task, _) in tasks.iter().zip(&runs).filter(|(_, run)| run.metrics.diverged_at().is_some()) {
            task.save.iter().for_each(|path| {
                output::note(&format!("note: {} is not written, as its run diverged", path.display()))
            });
        }
        Ok(runs)
    }

    /// Trains the tasks. When they have a `folder`, a signal stops them at a checkpoint there.
    pub fn watch(tasks: &[Task], folder: Option<&Path>) -> Result<Vec<Run>> {
        let (stop, signal) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        for number in [SIGINT, SIGTERM].into_iter().filter(|_| folder.is_some()) {
            // A second signal does not wait for the checkpoint.
            signal_hook::flag::register_conditional_default(number, stop.clone())?;
            signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
            signal_hook::flag::register(number, stop.clone())?;
        }
        let watcher =
            Mutex::new(Watcher { runs: tasks.iter().map(Task::blank_run).collect(), bar: waiting::bar("training") });
        let trained = run_all(tasks, &stop, &|index, report| {
            watcher.lock().unwrap_or_else(PoisonError::into_inner).take(index, report)
        });
        let Watcher { runs, bar } = watcher.into_inner().unwrap_or_else(PoisonError::into_inner);
        bar.finish_and_clear();
        trained?;
        let advice =
            folder.map(|folder| format!("stopped at a checkpoint; carry on with --resume {}", folder.display()));
        // From here on there is nothing to save, so a signal may end the program at once.
        stop.store(true, Relaxed);
        ensure!(signal.load(Relaxed) == 0, Signalled { signal: signal.load(Relaxed) as i32, advice });
        Ok(runs)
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

/// Gathers the runs, and shows a bar on a terminal or a line for each validation in a pipe.
struct Watcher {
    runs: Vec<Run>,
    bar: ProgressBar,
}

impl Watcher {
    fn take(&mut self, index: usize, report: Report) {
        let is_sweep = self.runs.len() > 1;
        let run = &mut self.runs[index];
        match report {
            Report::Started(header) => run.header = header,
            Report::Records(records) => {
                for record in records {
                    let is_milestone = matches!(record, Record::Validation(_))
                        || matches!(&record, Record::Architecture(found) if found.step % 100 == 1);
                    run.metrics.push(record);
                    if is_milestone && self.bar.is_hidden() {
                        output::note(&status(run, is_sweep));
                    }
                }
            }
        }
        self.bar.set_message(status(run, is_sweep));
        waiting::set_fraction(&self.bar, self.runs.iter().map(Run::progress).sum::<f64>() / self.runs.len() as f64);
    }
}

fn status(run: &Run, is_sweep: bool) -> String {
    let Run { label, settings, metrics, .. } = run;
    let total = if let Length::Steps(steps) = settings.length { format!("/{steps}") } else { String::new() };
    let parts = [
        is_sweep.then(|| format!("{label}, seed {}:", settings.seed)),
        Some(format!("step {}{total}", metrics.steps())),
        metrics.final_loss().map(|loss| format!("loss {}", figure(loss))),
        metrics.val_accuracy().map(|accuracy| format!("validation {:.1}%", 100.0 * accuracy)),
        metrics.speed().map(|speed| format!("{} steps/s", figure(speed))),
    ];
    parts.into_iter().flatten().join("  ")
}
