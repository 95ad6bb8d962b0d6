//! `cnn-tui search`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::options::model_argument;
use super::output;
use super::train::{Training, numbered};
use super::waiting::with_progress;
use crate::formats::{check_writable, write_text};
use crate::model::{Order, SEARCH_MODEL, Use};
use crate::report::cells;
use crate::text;
use crate::train::{DataCache, Task};

#[derive(clap::Args)]
#[command(mut_arg("model", |arg| model_argument(arg).help("The skeleton: nasnet-mini, or a preset that extends it")))]
pub struct Search {
    model: Option<String>,
    /// Write the cells that were found, as a preset
    #[arg(short, long, value_name = "FOUND.yaml")]
    output: Option<PathBuf>,
    /// Then train them from scratch, beside the published cells and random ones
    #[arg(long)]
    contest: bool,
    #[command(flatten)]
    training: Training,
}

impl Search {
    pub fn run(self) -> Result<()> {
        let cache = DataCache::default();
        let mut tasks = self.training.tasks(self.model.as_deref().unwrap_or(SEARCH_MODEL), &cache, |order| {
            let can_search = order.resolve(None, Use::Training)?.0.can_search();
            ensure!(
                can_search,
                "{} has no cells to search; use {SEARCH_MODEL}, or a preset that extends it",
                order.model.name
            );
            Ok(order.searching())
        })?;
        self.output.iter().try_for_each(|path| check_writable(path))?;
        let mut runs = self.training.carry_out(&mut tasks)?;

        let (mut drawings, mut rivals) = (String::new(), Vec::new());
        for (index, (Task { job, .. }, run)) in tasks.iter().zip(&runs).enumerate() {
            ensure!(
                run.metrics.diverged_at().is_none(),
                "the search diverged at step {}; try a lower --lr",
                run.metrics.steps()
            );
            let genotype = run.genotype().context("the search took no steps, so it found nothing")?;
            self.output.iter().try_for_each(|path| {
                write_text(&numbered(path, index, tasks.len()), &job.model.found_yaml(&job.network, &genotype)?)
            })?;
            let asked = Order { training: job.settings.overrides(), ..Order::new(job.model.clone()) };
            let found = asked.found(&job.network, &genotype, job.settings.seed)?;
            let (network, _) = found.resolve(None, Use::Training)?;
            let [params, macs] = [network.graph.total().params, network.graph.total().macs].map(text::commas);
            drawings += &format!(
                "{}\n\nA network of these cells has {params} parameters and {macs} MACs.\n\n",
                cells::side_by_side(&genotype).iter().map(|line| line.trim_end()).join("\n")
            );
            rivals.extend(if self.contest && index == 0 {
                found.sweep(&Order::rivals(&network), 1)?
            } else {
                Vec::new()
            });
        }
        if self.training.results.is_text() {
            output::print_text(&drawings).or_else(output::ignore_closed_pipe)?;
        }
        if self.contest {
            runs.iter_mut().for_each(|run| run.label = run.label.replace("baseline", "the search"));
            let rivals = with_progress("loading data", |progress| Task::prepare(&rivals, &cache, progress))?;
            runs.extend(Training::watch(&rivals, None)?);
        }
        self.training.results.deliver(&runs.iter().collect_vec())
    }
}
