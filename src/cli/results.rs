//! How `train` and `runs` give their results.

use std::path::PathBuf;

use anyhow::Result;

use super::output;
use crate::disk::write_bytes;
use crate::report::charts::{self, Along, CostAxis, CurveOptions, Measure, Metric};
use crate::report::figure::{self, Framing};
use crate::report::numbers::Numbers;
use crate::report::plot::Plot;
use crate::report::runs::{self, Group};
use crate::run::Run;
use crate::store::outputs::{Kind, Outputs};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Csv,
    Markdown,
    Latex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Chart {
    Loss,
    ValLoss,
    Accuracy,
    ValAccuracy,
    /// Accuracy against MACs
    Macs,
    /// Accuracy against parameters
    Params,
    /// Accuracy against training time
    Time,
    /// Gradient norm by depth, at step 0
    Gradient,
    /// Activation spread by depth, at step 0
    Spread,
    /// Dead channels by depth, at the end
    Dead,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Results", mut_group("Framing", |group| group.requires("figure")))]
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
    /// Draw a chart as .svg or .png
    #[arg(long, value_name = "FILE")]
    figure: Option<PathBuf>,
    /// What the figure shows
    #[arg(long, default_value = "loss", requires = "figure")]
    chart: Chart,
    /// The curves' x axis
    #[arg(long, default_value = "steps", requires = "figure")]
    along: Along,
    /// Give the curves a logarithmic y axis
    #[arg(long, requires = "figure")]
    log: bool,
    #[command(flatten)]
    framing: Framing,
}

impl ResultOptions {
    pub fn is_text(&self) -> bool {
        self.format.unwrap_or_default() == Format::Text
    }

    pub fn is_given(&self) -> bool {
        self.format.is_some() || self.curves.is_some() || self.stats.is_some() || self.figure.is_some()
    }

    fn plot(&self, groups: &[Group<'_>], points: usize) -> Plot {
        let curves = |metric| {
            CurveOptions { metric, along: self.along, is_log: self.log, ..Default::default() }.plot(groups, points)
        };
        match self.chart {
            Chart::Loss => curves(Metric::Loss),
            Chart::ValLoss => curves(Metric::ValLoss),
            Chart::Accuracy => curves(Metric::Accuracy),
            Chart::ValAccuracy => curves(Metric::ValAccuracy),
            Chart::Macs => charts::scatter(groups, CostAxis::Macs),
            Chart::Params => charts::scatter(groups, CostAxis::Params),
            Chart::Time => charts::scatter(groups, CostAxis::Time),
            Chart::Gradient => charts::by_depth(groups, Measure::Gradient, Some(0)),
            Chart::Spread => charts::by_depth(groups, Measure::Spread, Some(0)),
            Chart::Dead => charts::by_depth(groups, Measure::Dead, None),
        }
    }

    /// Fails before training, rather than after, if a file cannot be written.
    pub fn check(&self, outputs: &mut Outputs) -> Result<()> {
        if let Some(path) = &self.figure {
            figure::is_png(path)?;
            outputs.check(path, Kind::Figure)?;
            self.framing.plot(|points| self.plot(&[], points))?;
        }
        for path in self.curves.iter().chain(&self.stats) {
            outputs.check(path, Kind::Table)?;
        }
        Ok(())
    }

    /// The files come first, so that a reader who stops early, as `head` does, loses none of them.
    pub fn deliver(&self, runs: &[&Run]) -> Result<()> {
        let groups = runs::groups(runs);
        if let Some(path) = &self.curves {
            write_bytes(path, runs::curves(runs).to_csv())?;
        }
        if let Some(path) = &self.stats {
            write_bytes(path, runs::statistics(runs).to_csv())?;
        }
        if let Some(path) = &self.figure {
            let plot = self.framing.plot(|points| self.plot(&groups, points))?;
            write_bytes(path, figure::encoded(figure::svg(&plot, &self.framing), path)?)?;
        }
        let table = || runs::table(&groups, Numbers::Exact);
        match self.format.unwrap_or_default() {
            Format::Text => output::print_text(&(table().to_text() + &runs::readings(&groups))),
            Format::Json => output::print_json(&runs::json(runs)),
            Format::Csv => output::print(runs::figures(runs).to_csv()),
            Format::Markdown => output::print(table().to_markdown()),
            Format::Latex => output::print(table().to_latex()),
        }
    }
}
