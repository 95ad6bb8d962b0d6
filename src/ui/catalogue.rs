//! Every preset, as a list and as a scatter.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use super::look::{BOLD, Capabilities, FAINT};
use super::pane::{frame, highlight, put, put_all, scrollbar, window, wrapped};
use super::plot::{self, Marks};
use crate::app::{Pane, State};
use crate::report::catalogue::{self, Entry};
use crate::report::numbers::Numbers;
use crate::text;

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let is_focused = state.focus.pane == Pane::Presets;
    let inner = frame("Presets", &format!("by {}", state.views.catalogue.sort.label()), is_focused, area, buffer);
    draw_list(&state.views.catalogue.entries(), state.views.catalogue.selected, state.numbers, inner, buffer);
}

/// A table of presets, and below it the idea of the selected one.
pub fn draw_list(entries: &[&Entry], selected: usize, numbers: Numbers, inner: Rect, buffer: &mut Buffer) {
    let [heading, body, about] =
        Layout::vertical([Length(1), Fill(1), Length(if inner.height > 8 { 4 } else { 0 })]).areas(inner);
    let lines_in = |numbers| catalogue::table(entries.iter().copied(), numbers).aligned(str::to_owned);
    let fits = |lines: &Vec<Vec<String>>| lines[0].join("  ").width() <= usize::from(inner.width);
    let lines = Some(lines_in(numbers)).filter(fits).unwrap_or_else(|| lines_in(Numbers::Short));
    let shown = window(selected, entries.len(), body.height);
    put(Line::styled(lines[0].join("  "), BOLD), heading, 0, buffer);
    put_all(lines[1..][shown.clone()].iter().map(|cells| Line::raw(cells.join("  "))), body, buffer);
    if let Some(entry) = entries.get(selected) {
        highlight(body, selected - shown.start, true, buffer);
        put_all([Line::default()].into_iter().chain(wrapped(&entry.about, about.width, FAINT)), about, buffer);
    }
    scrollbar(&shown, entries.len(), body, buffer);
}

pub fn draw_overview(state: &State, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let plot = state.plot(Pane::Overview, 0);
    let inner = frame(
        &text::capitalised(&plot.title),
        "y and t change the axes",
        state.focus.pane == Pane::Overview,
        area,
        buffer,
    );
    plot::draw(
        &plot,
        Marks { selected: Some(state.views.catalogue.selected), cursor: None },
        inner,
        capabilities,
        buffer,
    );
}
