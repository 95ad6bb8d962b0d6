//! The command line: its arguments, and a file for each command.

mod diff;
mod eval;
mod explore;
mod export;
mod lesson;
mod list;
mod options;
mod output;
mod predict;
mod results;
mod runs;
mod search;
mod signals;
mod summary;
mod sweep;
mod train;
mod waiting;
mod watching;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::text;

/// A terminal explorer for convolutional networks.
///
/// With no command it opens the explorer: a network's tree, its shapes, parameters and MACs, and live training.
#[derive(Parser)]
#[command(name = "cnn-tui", version, args_conflicts_with_subcommands = true, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    explore: explore::Explore,
}

#[derive(Subcommand)]
enum Command {
    /// List the presets, with their parameters and MACs
    List(list::List),
    /// Show each layer's shape, parameters and MACs
    Summary(Box<summary::Summary>),
    /// Compare two networks stage by stage
    Diff(diff::Diff),
    /// Train with no screen
    Train(Box<train::Train>),
    /// Search for cells with first-order DARTS
    Search(Box<search::Search>),
    /// Open saved or running runs in the explorer, or print their results
    Runs(runs::Runs),
    /// Score weights on held-out images: accuracy by class, and the confusion matrix
    Eval(eval::Eval),
    /// Classify pictures, folders of them, or an .npy batch
    Predict(predict::Predict),
    /// Write a network as PyTorch source, ONNX, a preset or a Graphviz drawing
    Export(export::Export),
    /// Take a guided lesson, list them, or check one
    Lesson(lesson::Learn),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of presets, for editors
    Schema,
    /// Print the manual page, in roff
    Man,
}

impl Arguments {
    fn run(self) -> Result<()> {
        crate::engine::chosen_threads()?;
        match self.command {
            None => self.explore.run(),
            Some(Command::Runs(command)) => command.run(),
            Some(Command::Lesson(command)) => command.run(),
            Some(Command::Search(command)) => command.run(),
            Some(Command::List(command)) => command.run(),
            Some(Command::Summary(command)) => command.run(),
            Some(Command::Diff(command)) => command.run(),
            Some(Command::Train(command)) => command.run(),
            Some(Command::Eval(command)) => command.run(),
            Some(Command::Predict(command)) => command.run(),
            Some(Command::Export(command)) => command.run(),
            Some(Command::Completions { shell }) => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "cnn-tui", &mut script);
                output::print(script)
            }
            Some(Command::Schema) => output::print(format!("{:#}\n", crate::preset::schema())),
            Some(Command::Man) => output::print(manual()?),
        }
    }
}

/// The whole command line, for checking the examples in the docs.
pub fn command() -> clap::Command {
    Arguments::command()
}

/// One page for all the commands, so that it installs as one file.
fn manual() -> Result<Vec<u8>> {
    let mut page = Vec::new();
    let mut whole = command().disable_help_subcommand(true);
    whole.build();
    let top = clap_mangen::Man::new(whole.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_description_section(&mut page)?;
    top.render_options_section(&mut page)?;
    for command in whole.get_subcommands() {
        let mut options = Vec::new();
        clap_mangen::Man::new(command.clone()).render_options_section(&mut options)?;
        let name = command.get_name().to_uppercase();
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        page.extend(
            format!(".SH \"CNN-TUI {name}\"\n{about}\n{}", String::from_utf8(options)?.replace("\n.SH ", "\n.SS "))
                .bytes(),
        );
    }
    Ok(page)
}

/// The status is 0 for success, 1 for bad input and 2 for bad usage.
pub fn main() -> ExitCode {
    signals::survive_size_limit();
    let Err(error) = Arguments::parse().run().or_else(output::ignore_closed_pipe) else { return ExitCode::SUCCESS };
    if let Some(Signalled { signal, advice }) = error.downcast_ref() {
        if let Some(advice) = advice {
            output::note(advice);
        }
        return ExitCode::from(128 + *signal as u8);
    }
    // A mistake in a file starts with its place, which editors can jump to.
    let starts_with_place = error
        .chain()
        .next()
        .is_some_and(|first| first.is::<crate::yaml::Error>() || first.is::<crate::preset::Misfit>());
    let prefix = if starts_with_place { "" } else { "error: " };
    output::note(&format!("{prefix}{}", text::plain_lines(&format!("{error:#}"))));
    ExitCode::FAILURE
}

/// A signal ended the command, after it had tidied up.
#[derive(Debug)]
struct Signalled {
    signal: i32,
    advice: Option<String>,
}

impl std::fmt::Display for Signalled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ended by signal {}", self.signal)
    }
}
