//! The list of runs, and their accuracy against their cost.

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, BAD, BOLD, FAINT, Look, PLAIN};
use super::pane::{clip, frame, highlight, placeholder, put, scrollbar, window};
use super::plot::{self, Marks};
use crate::app::{Entry, Pane, State, Status};
use crate::report::numbers::Numbers;
use crate::report::runs;
use crate::report::table::{Align, Table, padded};
use crate::text;

/// Indexes into the headings, in the order in which they give way.
const DISPENSABLE: [usize; 5] = [4, 1, 8, 2, 3];
const LOSS: usize = 5;

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let (rows, is_focused) = (state.runs.rows(), state.focus == Pane::Runs);
    let busy = state.runs.entries.iter().filter(|entry| entry.status.is_active()).count();
    let inner =
        frame("Runs", &if busy > 0 { format!("{busy} to go") } else { String::new() }, is_focused, area, buffer);
    if rows.is_empty() {
        return placeholder("no runs yet: `space` trains one, and `a` tries every toggle", inner, buffer);
    }
    let body = Rect { y: inner.y + 1, height: inner.height.saturating_sub(1), ..inner };
    let selected = state.runs.selected_row();
    let shown = window(selected.unwrap_or(0), rows.len(), body.height);
    let numbers = if inner.width < 110 && state.numbers == Numbers::Exact { Numbers::Short } else { state.numbers };
    let cells = |entries: &Vec<&Entry>| {
        let mut cells = runs::row(&entries.iter().map(|entry| &entry.run).collect_vec(), numbers);
        if inner.width < 110 {
            // The chart still shows each range.
            cells[LOSS..].iter_mut().for_each(|cell| cell.truncate(cell.find(" (").unwrap_or(cell.len())));
        }
        cells.into_iter().chain([status(entries)]).collect()
    };
    let table = Table {
        rows: rows[shown.clone()].iter().map(cells).collect(),
        ..Table::new(runs::HEADINGS.into_iter().chain([""]))
    };
    let mut lines = table.aligned(str::to_owned);
    let used = |line: &[String]| {
        line[1..].iter().filter(|cell| !cell.is_empty()).map(|cell| cell.width() + 2).sum::<usize>() + 3
    };
    for column in DISPENSABLE {
        if used(&lines[0]) + lines[0][0].width().min(30) > inner.width.into() {
            lines.iter_mut().for_each(|line| line[column].clear());
        }
    }
    let room = usize::from(inner.width).saturating_sub(used(&lines[0])).min(lines[0][0].width() + 6);
    for (line, index) in lines.iter().zip([None].into_iter().chain(shown.clone().map(Some))) {
        let is_hidden = index.is_some_and(|index| rows[index][0].is_hidden);
        let (colour, rest) =
            index.map_or((BOLD, BOLD), |index| if is_hidden { (FAINT, FAINT) } else { (look::of_curve(index), PLAIN) });
        let label = format!(
            "{:>2} {}",
            index.map_or(String::new(), |index| (index + 1).to_string()),
            padded(&clip(line[0].trim_end(), room), room, Align::Left)
        );
        let figures = line[1..]
            .iter()
            .filter(|cell| !cell.is_empty())
            .map(|cell| Span::styled(format!("  {cell}"), if cell.contains("diverged") { BAD } else { rest }));
        put(
            [Span::styled(label, colour)].into_iter().chain(figures).collect::<Line<'_>>(),
            inner,
            index.map_or(0, |index| 1 + index - shown.start),
            buffer,
        );
    }
    selected.into_iter().for_each(|selected| highlight(body, selected - shown.start, is_focused, buffer));
    scrollbar(&shown, rows.len(), body, buffer);
}

fn status(entries: &[&Entry]) -> String {
    let unfinished = entries
        .iter()
        .map(|entry| &entry.status)
        .min_by_key(|status| (**status != Status::Training, status.word().is_empty()));
    match unfinished {
        _ if entries[0].is_hidden => "hidden".to_owned(),
        Some(Status::Training) => format!(
            "{:.0}%",
            100.0 * entries.iter().map(|entry| entry.run.progress()).sum::<f64>() / entries.len() as f64
        ),
        status => status.map_or("", Status::word).to_owned(),
    }
}

pub fn draw_scatter(state: &State, area: Rect, look: Look, buffer: &mut Buffer) {
    let plot = state.plot(Pane::Scatter, 0);
    let inner =
        frame(&text::capitalised(&plot.title), "t changes the cost", state.focus == Pane::Scatter, area, buffer);
    if plot.curves.iter().all(|curve| curve.points.is_empty()) {
        return placeholder("no run has been validated yet", inner, buffer);
    }
    plot::draw(&plot, Marks { selected: state.runs.selected_row(), cursor: None }, inner, look, buffer);
}
