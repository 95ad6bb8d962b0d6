//! `cnn-tui diff`

use anyhow::Result;

use super::options::{ModelOptions, model_argument};
use super::output::TableOptions;
use crate::model::{Order, Use};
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

impl Diff {
    pub fn run(self) -> Result<()> {
        let orders = [self.options.open(&self.first)?, self.options.open(&self.second)?];
        let side = |order: &Order, other: &Order, own: &[(String, String)]| {
            // A knob that only the other model has is meant for that one.
            let mut options = order.options.clone();
            options.set.retain(|key, _| order.model.has_knob(key) || !other.model.has_knob(key));
            own.iter().try_for_each(|(key, value)| options.assign(key, value)).map_err(anyhow::Error::msg)?;
            let network = order.model.build(&options, None, Use::Showing)?;
            let changes: String = options.set.iter().map(|(key, value)| format!(" {key}={value}")).collect();
            anyhow::Ok((crate::text::plain(&(order.model.title(&network) + &changes)).into_owned(), network.graph))
        };
        let (first, second) = (side(&orders[0], &orders[1], &self.set_a)?, side(&orders[1], &orders[0], &self.set_b)?);
        let rows = diff::rows([&first.1, &second.1]);
        let title = format!("A  {}  {}\nB  {}  {}\n\n", first.0, first.1.input(), second.0, second.1.input());
        let json = || serde_json::json!({ "models": [&first.0, &second.0], "stages": rows });
        self.table.print(&diff::table(&rows, self.table.numbers()), [&title, ""], json)
    }
}
