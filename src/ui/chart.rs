//! The live curves, with their legend and the selected run's progress.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, BAD, BOLD, Capabilities, FAINT, PLAIN};
use super::pane::{clip, frame, placeholder, put, put_all, window, wrapped};
use super::plot::{self, Marks};
use crate::app::{ListedRun, Pane, State, View};
use crate::report::charts::{Along, Smoothing};
use crate::report::numbers::duration;
use crate::report::plot::{Plot, Unit};
use crate::report::runs;
use crate::report::table::{Align, padded};
use crate::run::Status;
use crate::text::{self, figure};

pub fn draw(state: &State, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let plot = state.plot(Pane::Chart, usize::from(area.width) * 2);
    let cursor = state.views.curves.cursor.map(|fraction| plot.x.value_at(fraction));
    let at_cursor = cursor.map(|x| {
        format!("at {} {}", plot.x.label, if plot.x.unit == Unit::Plain { figure(x) } else { plot.x.written(x) })
    });
    let note = at_cursor.or_else(|| state.runs.selected().map(progress)).unwrap_or_default();
    let mut inner = frame(&title(state, &plot), &note, state.focus.pane == Pane::Chart, area, buffer);
    if state.runs.entries().is_empty() {
        let why = if state.bench.shown.trained.is_ok() {
            "nothing has trained yet; `space` starts"
        } else {
            "this network cannot train"
        };
        return placeholder(why, inner, buffer);
    }
    if let Some(reading) = state.runs.selected().and_then(|entry| entry.run.reading()).filter(|_| inner.height >= 14) {
        let lines = wrapped(&reading.text, inner.width, if reading.faults.is_empty() { FAINT } else { BAD });
        let below;
        [inner, below] = Layout::vertical([Fill(1), Length(2)]).areas(inner);
        put_all(lines, below, buffer);
    }
    // The list of runs is its own legend.
    if !needs_names(state, Pane::Chart) {
        let rows = legend(state, &plot, cursor);
        let width = rows.iter().map(Legend::width).max().unwrap_or(0).min(usize::from(inner.width) * 11 / 20);
        let side;
        [inner, side] = Layout::horizontal([Fill(1), Length(width as u16)]).spacing(1).areas(inner);
        let selected = state.runs.selected_row();
        let heading = if cursor.is_some() { "value" } else { "loss  val" };
        put(Line::styled(heading, FAINT).right_aligned(), side, 0, buffer);
        let shown = window(selected.unwrap_or(0), rows.len(), side.height.saturating_sub(1));
        for (nth, index) in shown.enumerate() {
            put(rows[index].line(index, selected == Some(index), width), side, nth + 1, buffer);
        }
    }
    plot::draw(
        &plot,
        Marks { selected: state.runs.selected_row(), cursor: state.views.curves.cursor },
        inner,
        capabilities,
        buffer,
    );
}

pub fn needs_names(state: &State, pane: Pane) -> bool {
    let has_legend = state.focus.view != View::Runs || state.focus.is_filled || state.views.curves.cursor.is_some();
    matches!(pane, Pane::Scatter | Pane::Gradient | Pane::Spread | Pane::Dead) || pane == Pane::Chart && !has_legend
}

/// Names the runs along the foot of `area`, and gives the rest of it.
pub fn draw_names(state: &State, area: Rect, buffer: &mut Buffer) -> Rect {
    let mut lines: Vec<Line<'_>> = Vec::new();
    for (index, row) in state.runs.rows().iter().enumerate().filter(|(_, row)| !state.runs.first_of(row).is_hidden) {
        let name = Span::styled(format!(" {} {} ", index + 1, clip(&row.label, 40)), look::of_curve(index));
        match lines.last_mut().filter(|line| line.width() + name.width() <= usize::from(area.width)) {
            Some(line) => line.push_span(name),
            None => lines.push(name.into()),
        }
    }
    let [rest, foot] = Layout::vertical([Fill(1), Length(lines.len().min(3) as u16)]).areas(area);
    put_all(lines, foot, buffer);
    rest
}

/// It says plainly when the curves are not those of the network on show.
fn title(state: &State, plot: &Plot) -> String {
    let options = state.views.curves.options;
    let selected = state.runs.selected().or(state.runs.entries().last());
    let mut title = text::capitalised(&plot.title);
    if selected.is_some_and(|entry| entry.run.traits.is_mini) {
        title += " of the mini form";
    }
    if options.along != Along::Steps {
        title += &format!(" by {}", plot.x.label);
    }
    if options.is_log {
        title += " (log)";
    }
    title
        + match options.smoothing {
            Smoothing::Off => " (raw)",
            Smoothing::Light => "",
            Smoothing::Heavy => " (very smooth)",
        }
}

pub fn progress(entry: &ListedRun) -> String {
    let metrics = &entry.run.metrics;
    let standing = match entry.run.status {
        Status::Running if !entry.is_followed => match metrics.speed() {
            Some(speed) if speed < 10.0 => format!("{speed:.1} steps/s"),
            Some(speed) => format!("{speed:.0} steps/s"),
            None => String::new(),
        },
        Status::Finished | Status::Diverged => format!("in {}", duration(metrics.seconds())),
        _ => entry.word().to_owned(),
    };
    format!("{}  {standing}", runs::step(&entry.run)).trim_end().to_owned()
}

struct Legend {
    label: String,
    figures: String,
    is_bad: bool,
    is_hidden: bool,
}

fn legend(state: &State, plot: &Plot, cursor: Option<f64>) -> Vec<Legend> {
    let mut legend = Vec::new();
    for (index, row) in state.runs.rows().iter().enumerate() {
        let first = state.runs.first_of(row);
        let seeds = state.runs.group(index).seeds;
        let has_failed = first.run.status == Status::Failed;
        let failure = if has_failed { Some("failed".to_owned()) } else { runs::divergence(&seeds) };
        let loss = runs::loss(&seeds).map(|loss| figure(loss.mean)).unwrap_or_default();
        let accuracy = runs::accuracy(&seeds).map(|share| format!("{:.0}%", 100.0 * share.mean)).unwrap_or_default();
        let figures = match cursor {
            Some(x) => plot.read(index, x).unwrap_or_else(|| "–".to_owned()),
            None => failure.clone().unwrap_or_else(|| format!("{loss:>4} {accuracy:>4}")),
        };
        let label = if seeds.len() > 1 { format!("{} ×{}", row.label, seeds.len()) } else { row.label.clone() };
        legend.push(Legend { label, figures, is_bad: failure.is_some(), is_hidden: first.is_hidden });
    }
    legend
}

impl Legend {
    fn width(&self) -> usize {
        self.label.width() + self.figures.width().max(9) + 5
    }

    fn line(&self, index: usize, is_selected: bool, width: usize) -> Line<'static> {
        let tag = Span::styled(
            format!("{}{} ", if is_selected { '›' } else { ' ' }, index + 1),
            look::of_curve(index).bold(),
        );
        let room = width.saturating_sub(tag.width() + self.figures.width() + 1);
        let style = if self.is_hidden {
            FAINT.crossed_out()
        } else {
            look::of_curve(index).patch(if is_selected { BOLD } else { PLAIN })
        };
        let label = Span::styled(padded(&clip(&self.label, room), room, Align::Left), style);
        Line::from(vec![tag, label, Span::styled(format!(" {}", self.figures), if self.is_bad { BAD } else { PLAIN })])
    }
}
