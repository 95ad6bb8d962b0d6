//! `cnn-tui list`

use anyhow::Result;

use super::output::TableOptions;
use crate::report::catalogue;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    table: TableOptions,
}

impl List {
    pub fn run(self) -> Result<()> {
        let entries = catalogue::entries();
        self.table.print(
            &catalogue::table(entries, self.table.numbers()),
            ["", ""],
            || serde_json::json!({ "presets": entries }),
        )
    }
}
