//! The list of runs, and their accuracy against their cost.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, BAD, BOLD, Capabilities, FAINT, PLAIN};
use super::pane::{clip, frame, highlight, placeholder, put, scrollbar, window};
use super::plot::{self, Marks};
use crate::app::{Pane, Runs, State};
use crate::report::numbers::Numbers;
use crate::report::runs;
use crate::report::table::{Align, Table, padded};
use crate::run::{Row, Status};
use crate::text;

// Places among the headings.
const SEEDS: usize = 1;
const PARAMS: usize = 2;
const MACS: usize = 3;
const STEPS: usize = 4;
const LOSS: usize = 5;
const TIME: usize = 7;
/// Below this width the figures are written short.
const WIDE: u16 = 110;

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let rows = state.runs.rows();
    let is_focused = state.focus.pane == Pane::Runs;
    let busy = state.runs.entries().iter().filter(|entry| entry.run.status.is_active()).count();
    let note = if busy > 0 { format!("{busy} to go") } else { String::new() };
    let inner = frame("Runs", &note, is_focused, area, buffer);
    if rows.is_empty() {
        return placeholder("no runs yet: `space` trains one, and `a` tries every toggle", inner, buffer);
    }
    let body = Rect { y: inner.y + 1, height: inner.height.saturating_sub(1), ..inner };
    let selected = state.runs.selected_row();
    let shown = window(selected.unwrap_or(0), rows.len(), body.height);

    let mut table = Table::new(runs::HEADINGS.into_iter().chain([""]));
    table.rows = shown.clone().map(|index| cells(state, index, inner.width)).collect();
    let mut lines = table.aligned(str::to_owned);
    // A row of several runs always says how many.
    let has_several = rows.iter().any(|row| row.members.len() > 1);
    for column in [STEPS, SEEDS, PARAMS, MACS, TIME] {
        let is_cramped = figures_width(&lines[0]) + lines[0][0].width().min(30) > inner.width.into();
        if is_cramped && !(column == SEEDS && has_several) {
            for line in &mut lines {
                line[column].clear();
            }
        }
    }
    let room = usize::from(inner.width).saturating_sub(figures_width(&lines[0])).min(lines[0][0].width() + 6);
    put(line("", &lines[0], room, [BOLD; 3]), inner, 0, buffer);
    for (nth, index) in shown.clone().enumerate() {
        let first = state.runs.first_of(&rows[index]);
        let of_loss = if first.run.has_diverged() { BAD } else { PLAIN };
        let styles = if first.is_hidden { [FAINT; 3] } else { [look::of_curve(index), of_loss, PLAIN] };
        put(line(&(index + 1).to_string(), &lines[1 + nth], room, styles), body, nth, buffer);
    }
    if let Some(selected) = selected {
        highlight(body, selected - shown.start, is_focused, buffer);
    }
    scrollbar(&shown, rows.len(), body, buffer);
}

fn cells(state: &State, index: usize, width: u16) -> Vec<String> {
    let numbers = if width < WIDE && state.numbers == Numbers::Exact { Numbers::Short } else { state.numbers };
    // The chart still shows each range.
    let mut cells = runs::row(&state.runs.group(index), numbers, width >= WIDE);
    cells.push(status(&state.runs, &state.runs.rows()[index]));
    cells
}

/// Of a line's number and all that follows its label.
fn figures_width(cells: &[String]) -> usize {
    cells[1..].iter().filter(|cell| !cell.is_empty()).map(|cell| cell.width() + 2).sum::<usize>() + 3
}

fn line(number: &str, cells: &[String], room: usize, [of_label, of_loss, of_others]: [Style; 3]) -> Line<'static> {
    let label = padded(&clip(cells[0].trim_end(), room), room, Align::Left);
    let mut line = Line::from(Span::styled(format!("{number:>2} {label}"), of_label));
    for (column, cell) in cells.iter().enumerate().skip(1).filter(|(_, cell)| !cell.is_empty()) {
        line.push_span(Span::styled(format!("  {cell}"), if column == LOSS { of_loss } else { of_others }));
    }
    line
}

fn status(runs: &Runs, row: &Row) -> String {
    let first = runs.first_of(row);
    match runs.members(row).find(|entry| entry.run.status == Status::Running) {
        _ if first.is_hidden => "hidden".to_owned(),
        Some(entry) if entry.is_training() => format!("{:.0}%", 100.0 * entry.run.progress()),
        running => running.unwrap_or(first).word().to_owned(),
    }
}

pub fn draw_scatter(state: &State, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let plot = state.plot(Pane::Scatter, 0);
    let inner =
        frame(&text::capitalised(&plot.title), "t changes the cost", state.focus.pane == Pane::Scatter, area, buffer);
    if plot.curves.iter().all(|curve| curve.points.is_empty()) {
        return placeholder("no run has been validated yet", inner, buffer);
    }
    plot::draw(&plot, Marks { selected: state.runs.selected_row(), cursor: None }, inner, capabilities, buffer);
}
