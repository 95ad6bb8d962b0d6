//! How `train` and `runs` give their results.

use std::path::PathBuf;

use anyhow::Result;

use super::output;
use crate::formats::{check_writable, write_text};
use crate::report::numbers::Numbers;
use crate::report::runs;
use crate::run::Run;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Csv,
    Markdown,
    Latex,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub struct ResultOptions {
    /// How to print the list of runs
    #[arg(long)]
    format: Option<Format>,
    /// Write every step's loss and accuracy as CSV
    #[arg(long, value_name = "FILE")]
    curves: Option<PathBuf>,
    /// Write each layer's gradient norm, activation spread and dead channels as CSV
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
}

impl ResultOptions {
    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.curves, &self.stats].into_iter().flatten()
    }

    /// Fails before training, rather than after, if a file cannot be written.
    pub fn check(&self) -> Result<()> {
        self.files().try_for_each(|path| check_writable(path))
    }

    /// The files come first, so that a reader who stops early, as `head` does, loses none of them.
    pub fn deliver(&self, runs: &[&Run]) -> Result<()> {
        self.curves.iter().try_for_each(|path| write_text(path, &runs::curves(runs).to_csv()))?;
        self.stats.iter().try_for_each(|path| write_text(path, &runs::statistics(runs).to_csv()))?;
        let table = |numbers| runs::table(runs, numbers);
        match self.format.unwrap_or_default() {
            Format::Text => output::print_text(&table(Numbers::Exact).to_text()),
            Format::Json => output::print_json(&runs::json(runs)),
            Format::Csv => output::print(table(Numbers::Bare).to_csv()),
            Format::Markdown => output::print(table(Numbers::Exact).to_markdown()),
            Format::Latex => output::print(table(Numbers::Exact).to_latex()),
        }
    }
}
