//! Each run's reading, and the statistics behind it drawn by depth.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, BAD, Capabilities, FAINT, PLAIN};
use super::pane::{clip, frame, highlight, labelled, placeholder, scrolled};
use super::plot::{self, Marks};
use crate::app::{Pane, State};
use crate::report::charts::Measure;
use crate::report::table::{Align, padded};
use crate::text;

const MOST_LINES: usize = 100;

pub fn draw(state: &State, measure: Measure, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let pane = [Pane::Gradient, Pane::Spread, Pane::Dead][measure as usize];
    let plot = state.plot(pane, 0);
    let inner = frame(&text::capitalised(&plot.title), "by block", state.focus.pane == pane, area, buffer);
    if !state.runs.entries().is_empty() {
        plot::draw(&plot, Marks { selected: state.runs.selected_row(), cursor: None }, inner, capabilities, buffer);
    }
}

/// The lines of each run. The selected one has its measurements too, and on a narrow screen only it is given in full.
/// Wording a reading takes time, so a row that is not `in_sight` gets an empty line.
fn readings(state: &State, width: u16, in_sight: Range<usize>) -> Vec<Vec<Line<'static>>> {
    let rows = state.runs.rows();
    let selected = state.runs.selected_row();
    let room = rows.iter().map(|row| row.label.width()).max().unwrap_or(0).min(usize::from(width) / 3);
    let mut readings = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        if !in_sight.contains(&index) {
            readings.push(vec![Line::default()]);
            continue;
        }
        let first = state.runs.first_of(row);
        let reading = first.run.reading();
        let (mut text, style) = match (&first.run.reason, &reading) {
            (Some(reason), _) => (text::plain_lines(reason), BAD),
            (None, Some(reading)) => (reading.text.clone(), if reading.faults.is_empty() { PLAIN } else { BAD }),
            (None, None) => ("nothing measured yet".to_owned(), FAINT),
        };
        let label = format!("{} {}  ", index + 1, padded(&clip(&row.label, room), room, Align::Left));
        if selected != Some(index) && width < 106 {
            text = clip(&text, usize::from(width).saturating_sub(label.width()));
        }
        let colour = if first.is_hidden { FAINT } else { look::of_curve(index) };
        let indent = Span::raw(" ".repeat(label.width()));
        let mut lines =
            labelled(Span::styled(label, colour), &text, width, if first.is_hidden { FAINT } else { style });
        if let Some(reading) = reading.filter(|_| selected == Some(index)) {
            lines.extend(labelled(indent, &reading.evidence, width, FAINT));
        }
        readings.push(lines);
    }
    readings
}

pub fn readings_height(state: &State, width: u16) -> u16 {
    readings(state, width - 4, 0..MOST_LINES).iter().map(Vec::len).sum::<usize>().clamp(1, MOST_LINES) as u16 + 2
}

pub fn draw_readings(state: &State, area: Rect, buffer: &mut Buffer) {
    let is_focused = state.focus.pane == Pane::Readings;
    let inner = frame("Readings", "", is_focused, area, buffer);
    let selected = state.runs.selected_row();
    let middle = selected.unwrap_or(0);
    let height = usize::from(inner.height);
    let rows = readings(state, inner.width, middle.saturating_sub(height)..middle + height + 1);
    if rows.is_empty() {
        return placeholder("no runs yet: `space` trains one, and `a` tries every toggle", inner, buffer);
    }
    let lines_before = |row: usize| rows[..row].iter().map(Vec::len).sum::<usize>();
    let (top, bottom) = selected.map_or((0, 0), |row| (lines_before(row), lines_before(row + 1)));
    let scroll = bottom.saturating_sub(inner.height.into()).min(top);
    scrolled(rows.concat(), scroll, inner, buffer);
    if selected.is_some() {
        highlight(inner, top - scroll, false, buffer);
    }
}
