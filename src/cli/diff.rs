//! `cnn-tui diff`

use std::sync::Arc;

use anyhow::Result;

use super::options::{ModelOptions, model_argument};
use super::output::TableOptions;
use crate::graph::Graph;
use crate::model::{RunSpec, Use};
use crate::report::diff;
use crate::run::assignment;

#[derive(clap::Args)]
#[command(mut_args(|arg| if arg.is_positional() { model_argument(arg) } else { arg }))]
pub struct Diff {
    first: String,
    second: String,
    /// Like --set, for the first model alone
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set_a: Vec<(String, String)>,
    /// Like --set, for the second model alone
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set_b: Vec<(String, String)>,
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    options: ModelOptions,
}

/// One side's title and graph, with its `own` changes.
fn side(spec: &RunSpec, other: &RunSpec, own: &[(String, String)]) -> Result<(String, Arc<Graph>)> {
    let mut spec = spec.clone();
    // A knob that only the other model has is meant for that one.
    spec.options.set.retain(|key, _| spec.model.has_knob(key) || !other.model.has_knob(key));
    for (key, value) in own {
        spec.assign(key, value)?;
    }
    let network = spec.model.build(&spec.options, None, Use::Showing)?;
    let changes: String = spec.options.set.iter().map(|(key, value)| format!(" {key}={value}")).collect();
    Ok((crate::text::plain(&(spec.model.title(&network) + &changes)).into_owned(), network.graph))
}

impl Diff {
    pub fn run(self) -> Result<()> {
        let first = self.options.open(&self.first)?;
        let second = self.options.open(&self.second)?;
        let (title_a, graph_a) = side(&first, &second, &self.set_a)?;
        let (title_b, graph_b) = side(&second, &first, &self.set_b)?;
        let rows = diff::rows([&graph_a, &graph_b]);
        let heading = format!("A  {title_a}  {}\nB  {title_b}  {}\n\n", graph_a.input(), graph_b.input());
        let json = || serde_json::json!({ "models": [&title_a, &title_b], "stages": rows });
        self.table.print(&diff::table(&rows, self.table.numbers()), [&heading, ""], json)
    }
}
