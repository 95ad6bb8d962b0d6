//! Every preset, as a list and as a scatter.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use super::look::{BOLD, Capabilities, FAINT, PLAIN};
use super::pane::{frame, highlight, put, put_all, scrollbar, window, wrapped};
use super::plot::{self, Marks};
use crate::app::{Pane, State};
use crate::report::catalogue::{self, Entry};
use crate::report::numbers::Numbers;
use crate::report::published::{IMAGENET, Published};
use crate::text;

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let is_focused = state.focus.pane == Pane::Presets;
    let inner = frame("Presets", &format!("by {}", state.views.catalogue.sort.label()), is_focused, area, buffer);
    draw_list(&state.views.catalogue.entries(), state.views.catalogue.selected, state.numbers, inner, buffer);
}

/// The columns of the list. What an accuracy was measured on, and by whom, is said below it.
const COLUMNS: usize = 6;

/// A table of presets, and below it the idea and the accuracy of the selected one.
pub fn draw_list(entries: &[&Entry], selected: usize, numbers: Numbers, inner: Rect, buffer: &mut Buffer) {
    let about_height = match inner.height {
        24.. => 6,
        9.. => 4,
        _ => 0,
    };
    let [heading, body, about] = Layout::vertical([Length(1), Fill(1), Length(about_height)]).areas(inner);
    let lines_in = |numbers| {
        let table = catalogue::table(entries.iter().copied(), numbers).aligned(str::to_owned);
        table.iter().map(|cells| cells[..COLUMNS].join("  ")).collect::<Vec<_>>()
    };
    let fits = |lines: &Vec<String>| lines[0].width() < usize::from(inner.width);
    let mut lines = Some(lines_in(numbers)).filter(fits).unwrap_or_else(|| lines_in(Numbers::Short));
    for (line, entry) in lines[1..].iter_mut().zip(entries) {
        if entry.published.is_some_and(|published| published.data != IMAGENET) {
            line.push('*');
        }
    }
    let shown = window(selected, entries.len(), body.height);
    put(Line::styled(&lines[0], BOLD), heading, 0, buffer);
    put_all(lines[1..][shown.clone()].iter().map(Line::raw), body, buffer);
    if let Some(entry) = entries.get(selected) {
        highlight(body, selected - shown.start, true, buffer);
        let mut lines = vec![Line::default()];
        if let Some(Published { top1, data, source }) = entry.published {
            lines.extend(wrapped(&format!("{top1:.1}% on {data}: {source}"), about.width, PLAIN));
        }
        lines.extend(wrapped(&entry.about, about.width, FAINT));
        put_all(lines, about, buffer);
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
