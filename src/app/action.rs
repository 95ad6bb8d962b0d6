//! Everything that a user can do. Keys, the command line and lessons all give one of these, written the same way.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};

use crate::report::charts::{Along, CostAxis, Metric, Smoothing};
use crate::report::figure::Framing;
use crate::report::layers::Column;
use crate::report::numbers::Numbers;
use crate::run::assignment;

#[derive(Debug, Clone, PartialEq, Parser)]
#[command(multicall = true, disable_help_subcommand = true, disable_help_flag = true, color = clap::ColorChoice::Never)]
pub enum Action {
    /// Open a preset or a file; with no name, choose from the list
    Open { model: Option<String> },
    /// Change knobs, toggles, the input, the classes or training settings
    Set {
        #[arg(value_name = "KEY=VALUE", value_parser = assignment, required = true)]
        pairs: Vec<(String, String)>,
    },
    /// Flip a toggle
    Toggle {
        #[arg(value_parser = ["residual", "bn", "zero_init", "dropout"])]
        toggle: String,
    },
    /// Freeze the selected part, or thaw it; on the whole network, every layer but the last
    Freeze,
    /// Go back to the network and settings as they were opened
    Baseline,
    /// List the knobs and training settings, to change them
    Options,
    /// Open the preset in $EDITOR, and reload it when it is saved
    Edit,
    /// Write the network as .yaml, .py, .onnx or .dot, its weights as .safetensors, or draw it or a block as .svg or .png
    Save { file: PathBuf, block: Option<String> },
    /// Compare this network with another, stage by stage
    Compare { model: Option<String> },

    #[command(flatten)]
    Build(Building),

    /// Train, pause or resume
    Train,
    /// Train again from the start
    Restart,
    /// Train the selected run for longer: by this many steps, or as long again
    Extend { steps: Option<u64> },
    /// Run every combination of the toggles that apply
    Ablate,
    /// One run for each combination of values, as in `vary n=1,3,9 residual=true,false seeds=3`
    Vary {
        #[arg(value_name = "KEY=A,B", value_parser = assignment, required_unless_present = "seeds")]
        pairs: Vec<(String, String)>,
        #[arg(long)]
        seeds: Option<u16>,
    },
    /// Repeat this run with several seeds
    Seeds { count: u16 },
    /// Search for cells, with first-order DARTS
    Search,
    /// Train the cells on show from scratch, beside the published ones and random ones
    Contest,
    /// Hide the selected run from the charts, or show it again
    Hide,
    /// Name the selected run; with no name, label it by what differs
    Rename { name: Vec<String> },
    /// Take the selected run off the list; one that has been kept stays in its folder
    Delete,
    /// Take every run off the list
    Clear,
    /// Move the runs to a folder, which `cnn-tui runs` opens; those that are training go on there
    Keep { folder: PathBuf },
    /// Write the pane in focus: a chart, the diagram or the matrix as .svg or .png, its numbers as .csv, a table as .md or .tex
    Export {
        file: PathBuf,
        #[command(flatten)]
        framing: Framing,
    },
    /// Quit, and let the runs go on after logout
    Detach,

    /// Choose what the chart shows
    Metric { metric: Option<Metric> },
    /// Choose the chart's x axis
    Along { along: Option<Along> },
    /// Choose the cost that the scatter sets accuracy against
    Price { price: Option<CostAxis> },
    /// Switch the chart's logarithmic scale
    Log,
    /// Choose how much the chart is smoothed
    Smooth { smoothing: Option<Smoothing> },

    /// Look at your own photo, or in the lab, convolve it; with no file, go back to the built-in ones
    Image { file: Option<PathBuf> },
    /// Show Grad-CAM for this class, by name or number; with none, for the likeliest
    Class { name: Vec<String> },
    /// Name the classes from a file
    Labels { file: PathBuf },
    /// Set the lab's kernel, by name or as its values
    Kernel {
        #[arg(required = true, value_name = "NAME|VALUES")]
        values: Vec<String>,
    },
    /// Set the lab's stride, padding, dilation, groups or position
    Lab {
        #[arg(value_name = "KEY=VALUE", value_parser = assignment)]
        pairs: Vec<(String, String)>,
    },
    /// Start a lesson, by name or from a file; with none, choose from the list
    Lesson { name: Option<String> },
    /// Leave the lesson
    Leave,

    /// Go to a view
    View { view: View },
    /// Move to a pane; with none, to the next
    Focus { pane: Option<Pane> },
    /// Let the pane fill the screen, or put it back
    Fill,
    /// Let the diagram fill the screen, or put it back
    Diagram,
    /// Show the details of the selected layer
    Details,
    /// Hide the batch norm and activation rows, or show them again
    Minor {
        #[arg(value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
        hidden: Option<bool>,
    },
    /// Choose the table's columns
    Columns {
        #[arg(value_delimiter = ',')]
        columns: Vec<Column>,
    },
    /// Measure each layer's time on this machine, or put the times away
    Time,
    /// Sort the table by a column; with none, by the next
    Sort { column: Option<Column> },
    /// Write counts exactly, with K, M and G, or with 万 and 亿
    Numbers { numbers: Option<Numbers> },
    /// Select a layer by its name, or the next that matches some words
    Find { words: Vec<String> },
    /// Show only the layers that match some words; with none, all
    Filter { words: Vec<String> },
    /// List the keys and commands
    Help,
    /// Quit
    #[command(alias = "q")]
    Quit,

    #[command(hide = true)]
    Go { motion: Motion },
    /// Starts typing a command.
    #[command(hide = true)]
    Prompt { start: Option<String> },
    #[command(hide = true)]
    Match { backward: Option<String> },
    #[command(hide = true)]
    Step { direction: Direction },
    #[command(hide = true)]
    NextImage { backward: Option<String> },
    #[command(hide = true)]
    NextClass { backward: Option<String> },
    #[command(hide = true)]
    Unfocus,
    #[command(hide = true)]
    Back,
    #[command(hide = true)]
    Suspend,
    #[command(hide = true, alias = "q!")]
    Abort,
}

#[derive(Debug, Clone, PartialEq, Subcommand)]
pub enum Building {
    /// Set keys of the selected layer or block, as in `change out=12`; with none, list them
    Change {
        #[arg(value_name = "KEY=VALUE", value_parser = assignment)]
        pairs: Vec<(String, String)>,
    },
    /// Add a layer or a block after the selected one, as in `insert conv out=16`; with no kind, choose from the list
    Insert {
        kind: Option<String>,
        #[arg(value_name = "KEY=VALUE", value_parser = assignment)]
        pairs: Vec<(String, String)>,
    },
    /// Take out the selected layer or block, or the marked range; on an addition, only the shortcut
    Remove,
    /// Add a copy of it, or of the marked range
    Duplicate,
    /// Put a shortcut around it, or around the marked range
    Wrap,
    /// Start a range at the selected layer, or drop the range
    Mark,
    /// Make the latest edit in every copy of its block; again, in every stage
    Everywhere,
    /// Take the fix on offer for an edit that does not fit
    Fix,
    /// Take back the latest edit
    Undo,
    /// Make it again
    Redo,
    /// Start from an input and a classifier
    New,
    #[command(hide = true)]
    Nudge { dimension: Dimension, down: Option<String> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Dimension {
    Width,
    Kernel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Direction {
    Next,
    Previous,
    Again,
}

/// The focused pane gives each its meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Motion {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
    Enter,
    More,
    Less,
}

impl Motion {
    /// Where a vertical motion leads from `index`, in a list of `len`; `None` for any other motion.
    pub fn moved(self, index: usize, len: usize) -> Option<usize> {
        const PAGE: usize = 10;
        let wanted = match self {
            Self::Up => index.saturating_sub(1),
            Self::Down => index + 1,
            Self::PageUp => index.saturating_sub(PAGE),
            Self::PageDown => index + PAGE,
            Self::First => 0,
            Self::Last => len,
            _ => return None,
        };
        Some(wanted.min(len.saturating_sub(1)))
    }

    /// Moves `index` if this motion is vertical.
    pub fn scroll(self, index: &mut usize, len: usize) {
        *index = self.moved(*index, len).unwrap_or(*index);
    }

    /// [`moved`](Self::moved), in a list that also runs from left to right.
    pub fn along(self, index: usize, len: usize) -> usize {
        let vertical = match self {
            Self::Left => Self::Up,
            Self::Right => Self::Down,
            other => other,
        };
        vertical.moved(index, len).unwrap_or(index)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum View {
    Network,
    Runs,
    Diagnose,
    Inside,
    Data,
    Lab,
    Compare,
    Catalogue,
    Search,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Pane {
    Tree,
    Table,
    Chart,
    Detail,
    Runs,
    Scatter,
    Readings,
    Gradient,
    Spread,
    Dead,
    Image,
    Maps,
    Filters,
    Samples,
    Mistakes,
    Confusion,
    Convolution,
    Wiring,
    Stages,
    Presets,
    Overview,
    Weights,
    Cells,
    Losses,
    Diagram,
}

impl View {
    /// In the order that Tab visits them.
    pub fn panes(self) -> &'static [Pane] {
        match self {
            Self::Network => &[Pane::Tree, Pane::Table, Pane::Chart, Pane::Detail, Pane::Diagram],
            Self::Runs => &[Pane::Runs, Pane::Chart, Pane::Scatter],
            Self::Diagnose => &[Pane::Gradient, Pane::Spread, Pane::Dead, Pane::Tree],
            Self::Inside => &[Pane::Tree, Pane::Image, Pane::Maps, Pane::Filters],
            Self::Data => &[Pane::Samples, Pane::Mistakes, Pane::Confusion],
            Self::Lab => &[Pane::Convolution, Pane::Wiring],
            Self::Search => &[Pane::Cells, Pane::Weights, Pane::Losses],
            Self::Compare => &[Pane::Stages],
            Self::Catalogue => &[Pane::Presets, Pane::Overview],
        }
    }
}

/// The word that stands for a value on the command line.
pub fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// Takes the value that was chosen, or with none, the one after this, going round.
pub fn chosen_or_next<T: ValueEnum + PartialEq>(value: &mut T, chosen: Option<T>) {
    let all = T::value_variants();
    let next = all.iter().position(|other| other == value).map_or(0, |index| (index + 1) % all.len());
    *value = chosen.unwrap_or_else(|| all[next].clone());
}

impl Action {
    /// Reads a command as it is typed after `:`.
    pub fn read(line: &str) -> Result<Self, String> {
        let (name, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        let mut words = match name {
            // These take prose, in which a quote is just a character.
            "find" | "filter" | "rename" | "kernel" => {
                ["--"].into_iter().chain(rest.split_whitespace()).map(String::from).collect()
            }
            _ => shlex::split(&rest.replace('#', "\\#")).ok_or("a quote is not closed")?,
        };
        // The sweep options read as they do in a shell.
        words.retain(|word| word != "--vary" && word != "--set");
        let name = name.trim_start_matches("--");
        if !Self::command()
            .get_subcommands()
            .any(|command| command.get_name() == name || command.get_all_aliases().any(|alias| alias == name))
        {
            let guess =
                crate::text::nearest(name, &commands().into_iter().map(|command| command.name).collect::<Vec<_>>());
            return Err(format!(
                "unknown command `{name}`; {}",
                guess.map_or_else(|| "? lists them".to_owned(), |name| format!("did you mean `{name}`?"))
            ));
        }
        Self::try_parse_from([name.to_owned()].into_iter().chain(words)).map_err(|error| {
            let text = error.to_string();
            let lines = text.lines().take_while(|line| !line.starts_with("Usage") && !line.starts_with("For more"));
            lines.flat_map(str::split_whitespace).skip(1).collect::<Vec<_>>().join(" ")
        })
    }
}

/// A command, for the help and for completion.
#[derive(Debug, Clone)]
pub struct Command {
    pub name: String,
    pub arguments: String,
    pub about: String,
    pub values: Vec<String>,
}

pub fn commands() -> Vec<Command> {
    let describe = |command: &clap::Command| {
        let first = command.get_positionals().next();
        let name = |arg: &clap::Arg| {
            arg.get_value_names().and_then(|names| names.first()).map_or_else(String::new, ToString::to_string)
        };
        Command {
            name: command.get_name().to_owned(),
            arguments: first
                .map(|arg| if arg.is_required_set() { name(arg) } else { format!("[{}]", name(arg)) })
                .unwrap_or_default(),
            about: command.get_about().map(ToString::to_string).unwrap_or_default(),
            values: first
                .map(clap::Arg::get_possible_values)
                .unwrap_or_default()
                .iter()
                .map(|value| value.get_name().to_owned())
                .collect(),
        }
    };
    Action::command().get_subcommands().filter(|command| !command.is_hide_set()).map(describe).collect()
}
