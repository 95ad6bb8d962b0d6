//! `cnn-tui summary`

use anyhow::Result;
use itertools::Itertools;

use super::options::{ModelOptions, TrainingOptions, model_argument};
use super::output::{self, TableFormat, TableOptions};
use super::waiting::with_progress;
use crate::engine;
use crate::graph::Item;
use crate::model::Use;
use crate::report::layers::{Cells, Column};
use crate::report::summary;
use crate::train::{DataCache, data_request, data_shape, time_layers};

#[derive(clap::Args)]
#[command(mut_arg("model", model_argument))]
pub struct Summary {
    model: String,
    #[command(flatten)]
    table: TableOptions,
    /// The columns to show, separated by commas
    #[arg(long, value_delimiter = ',', default_values = ["layer", "type", "output", "params", "macs", "share", "field"])]
    columns: Vec<Column>,
    /// Put the largest first
    #[arg(long, value_name = "COLUMN")]
    sort: Option<Column>,
    /// Show only the layers whose name or type holds these words
    #[arg(long, value_name = "WORDS")]
    filter: Option<String>,
    /// Measure each layer's time on this machine, in a training step
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    options: ModelOptions,
    #[command(flatten)]
    training: TrainingOptions,
}

impl Summary {
    pub fn run(mut self) -> Result<()> {
        if self.time && !self.columns.iter().any(|column| column.is_timed()) {
            self.columns.extend(Column::ALL.into_iter().filter(|column| column.is_timed()));
        }
        let is_timed = self.columns.iter().chain(&self.sort).any(|column| column.is_timed());
        let spec = self.training.apply(self.options.open(&self.model)?);
        let mut shape = None;
        if spec.data().is_some() {
            let request = data_request(&spec, &spec.network(None, Use::Showing)?);
            let data = with_progress("loading data", |progress| spec.load(&request, &DataCache::default(), progress))?;
            for note in &data.notes {
                output::remark(note);
            }
            shape = data_shape(&request, &data);
        }
        let network = spec.model.build(&spec.options, shape, Use::Showing)?;
        for note in &network.notes {
            output::remark(note);
        }
        let graph = &*network.graph;
        let settings = spec.settings_for(&network);
        let memory = engine::estimate_memory(graph, settings.batch, settings.optimizer).ok();
        let timing = is_timed.then(|| with_progress("timing", |_| time_layers(&network, &settings))).transpose()?;

        let numbers = self.table.numbers();
        let cells = Cells { graph, fields: &graph.fields(), timing: timing.as_ref(), numbers };
        let is_wanted = |&id: &usize| self.filter.as_ref().is_none_or(|words| cells.matches(Item::Node(id), words));
        let mut layers = (1..graph.nodes.len()).filter(is_wanted).collect_vec();
        if let Some(column) = self.sort {
            cells.sort(&mut layers, column);
        }

        let title = spec.model.title(&network);
        if self.table.format == TableFormat::Json {
            return output::print_json(&summary::json(&title, cells, &layers, memory.as_ref()));
        }
        let outputs = graph.outputs.iter().map(|&id| &graph.nodes[id].shape).join(", ");
        let totals = summary::totals(graph, numbers, memory.as_ref())
            .into_iter()
            .chain(timing.as_ref().map(|timing| ("time", summary::timing_line(timing))))
            .map(|(label, line)| format!("{label:<8}{line}\n"));
        let around = [format!("{title}  {} → {outputs}\n\n", graph.input()), format!("\n{}", totals.format(""))];
        self.table.print(&summary::table(cells, &layers, &self.columns), [&around[0], &around[1]], Default::default)
    }
}
