//! `cnn-tui search`

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::options::model_argument;
use super::sweep::{Member, Sweep};
use super::train::{Training, numbered};
use super::{output, watching};
use crate::disk::write_bytes;
use crate::model::{ExportFormat, Resolved, RunSpec, SEARCH_MODEL, Use};
use crate::report::cells;
use crate::store::StateFolder;
use crate::store::outputs::{self, Kind};
use crate::text;

const FOUND: Kind = Kind::Network(ExportFormat::Yaml);

#[derive(clap::Args)]
#[command(mut_arg("model", |arg| model_argument(arg).help("The skeleton: nasnet-mini, or a preset that extends it")))]
pub struct Search {
    model: Option<String>,
    /// Write the cells that were found, as a preset
    #[arg(short, long, value_name = "FOUND.yaml", conflicts_with = "detach")]
    output: Option<PathBuf>,
    /// Then train them from scratch, beside the published cells and random ones
    #[arg(long, conflicts_with = "detach")]
    contest: bool,
    #[command(flatten)]
    training: Training,
}

fn searching(spec: RunSpec) -> Result<RunSpec> {
    let can_search = spec.network(None, Use::Training)?.can_search();
    let name = &spec.model.name;
    ensure!(can_search, "{name} has no cells to search; use {SEARCH_MODEL}, or a preset that extends it");
    Ok(spec.searching())
}

impl Search {
    pub fn run(self) -> Result<()> {
        let cache = Arc::default();
        let site = self.training.sweep.site()?;
        let mut sweep = self.training.sweep(self.model.as_deref().unwrap_or(SEARCH_MODEL), &cache, searching)?;
        let count = sweep.members.len();
        let files = (0..count).map(|index| Some(numbered(self.output.as_ref()?, index, count))).collect_vec();
        let out = self
            .training
            .check(&mut sweep, |outputs| files.iter().flatten().try_for_each(|path| outputs.check(path, FOUND)))?;
        sweep.announce(&cache);
        if self.training.detach {
            return watching::detach(sweep, &site, out);
        }
        self.training.train(&mut sweep, out, cache.clone())?;
        watching::fail_with(std::mem::take(&mut sweep.refusals))?;

        let mut found = Vec::new();
        for (member, file) in sweep.members.iter().zip(files) {
            found.push(self.report_cells(member, file)?);
        }
        if let Some(first) = found.first().filter(|_| self.contest) {
            let varied = RunSpec::rivals(&first.network(None, Use::Training)?);
            let mut rivals = Sweep::new(&first.sweep(&varied, 1)?, &cache)?;
            rivals.announce(&cache);
            watching::train(&mut rivals, &site, None, cache)?;
            for member in &mut sweep.members {
                let label = &mut member.run.label;
                *label = if count == 1 { "the search".to_owned() } else { format!("the search, {label}") };
            }
            sweep.members.append(&mut rivals.members);
            sweep.refusals = rivals.refusals;
        }
        self.training.deliver(sweep)
    }

    /// Draws and writes the cells that a search found, and gives the network made of them.
    fn report_cells(&self, Member { resolved, run, .. }: &Member, file: Option<PathBuf>) -> Result<RunSpec> {
        ensure!(!run.has_diverged(), "the search diverged at step {}; try a lower --lr", run.metrics.steps());
        let genotype = run.genotype().context("the search took no steps, so it found nothing")?;
        let Resolved { spec, network, settings, .. } = &**resolved;
        if let Some(path) = file {
            let preset = spec.model.found_yaml(network, &genotype)?;
            let state = StateFolder::of_user();
            if let Some(note) = outputs::replace(&path, FOUND, state.as_ref(), || write_bytes(&path, preset))? {
                output::remark(&note);
            }
        }
        let asked = RunSpec { settings: settings.each(), ..spec.clone() };
        let found = asked.found(network, &genotype, settings.seed)?;
        if self.training.results.is_text() {
            let total = found.network(None, Use::Training)?.graph.total();
            let [params, macs] = [total.params, total.macs].map(text::commas);
            let drawing = cells::side_by_side(&genotype).iter().map(|line| line.trim_end()).join("\n");
            output::print_text(&format!(
                "{drawing}\n\nA network of these cells has {params} parameters and {macs} MACs.\n\n"
            ))
            .or_else(output::ignore_closed_pipe)?;
        }
        Ok(found)
    }
}
