//! Results go to standard output and everything else to standard error. Neither may panic when it is closed.

use std::io::{IsTerminal, Write};

use anyhow::Result;

use crate::report::numbers::Numbers;
use crate::report::table::Table;
use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum TableFormat {
    Table,
    Json,
    Csv,
    Markdown,
    Latex,
}

#[derive(clap::Args)]
pub struct TableOptions {
    #[arg(long, default_value = "table")]
    pub format: TableFormat,
    /// How to write counts
    #[arg(long, default_value = "exact")]
    numbers: Numbers,
}

impl TableOptions {
    pub fn numbers(&self) -> Numbers {
        if self.format == TableFormat::Csv { Numbers::Bare } else { self.numbers }
    }

    /// Prints a table, with lines of text around it where the format is for people; or else prints `json`.
    pub fn print(
        &self,
        table: &Table,
        [before, after]: [&str; 2],
        json: impl FnOnce() -> serde_json::Value,
    ) -> Result<()> {
        match self.format {
            TableFormat::Table => print_text(&format!("{before}{}{after}", table.to_text())),
            TableFormat::Json => print_json(&json()),
            TableFormat::Csv => print(table.to_csv()),
            TableFormat::Markdown => print(table.to_markdown()),
            TableFormat::Latex => print(table.to_latex()),
        }
    }
}

pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(bytes.as_ref())?;
    Ok(out.flush()?)
}

/// A reader that has seen enough, as `head` does, is no error.
pub fn ignore_closed_pipe(error: anyhow::Error) -> Result<()> {
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        Ok(())
    } else {
        Err(error)
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)? + "\n")
}

/// Text for people, in ASCII on a terminal that has nothing more.
pub fn print_text(text: &str) -> Result<()> {
    print(readable(text, std::io::stdout().is_terminal()))
}

pub fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", readable(line, std::io::stderr().is_terminal()));
}

/// A note on what is being done, which may hold a user's text.
pub fn remark(text: &str) {
    note(&format!("note: {}", text::plain(text)));
}

fn readable(text: &str, is_terminal: bool) -> String {
    if is_terminal && !is_utf8_locale() {
        text.chars().map(|c| text::ascii(c).unwrap_or(c)).collect()
    } else {
        text.to_owned()
    }
}

pub fn is_utf8_locale() -> bool {
    let set = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    set.map_or(cfg!(windows), |locale| locale.to_lowercase().replace('-', "").contains("utf8"))
}
