//! What every pane is made of: a frame, a window onto a list, and text that fits.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Widget};
use unicode_width::UnicodeWidthStr;

use super::look::{ACCENT, BAR, BOLD, FAINT, PLAIN, SELECTED};
pub use crate::report::table::clip;

/// Draws a frame with a title and a note at the right, and gives the room inside it.
pub fn frame(title: &str, note: &str, is_focused: bool, area: Rect, buffer: &mut Buffer) -> Rect {
    let (border, heading) = if is_focused { (BAR, ACCENT) } else { (FAINT, BOLD.not_dim()) };
    let room = usize::from(area.width.saturating_sub(4));
    // The arrow marks the focus where there is no colour.
    let title = format!(" {}{} ", if is_focused { "▸ " } else { "" }, clip(title, room.saturating_sub(2)));
    let mut block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(border)
        .title(Span::styled(title.clone(), heading));
    if !note.is_empty() && room > title.width() + 8 {
        block = block.title(
            Line::styled(
                format!(" {} ", clip(note, room - title.width() - 1)),
                PLAIN.fg(ratatui::style::Color::Reset).not_dim(),
            )
            .right_aligned(),
        );
    }
    block.render(area, buffer);
    area.inner(Margin::new(2, 1))
}

/// The rows of a list to show, with the selected one in the middle where the ends allow.
pub fn window(selected: usize, len: usize, height: u16) -> Range<usize> {
    let height = usize::from(height);
    let start = selected.saturating_sub(height / 2).min(len.saturating_sub(height));
    start..len.min(start + height)
}

/// Marks on the right of a frame which part of a list is shown.
pub fn scrollbar(shown: &Range<usize>, len: usize, inner: Rect, buffer: &mut Buffer) {
    let height = usize::from(inner.height);
    if shown.len() < len && height > 0 {
        let size = (shown.len() * height / len).max(1);
        let top = (shown.start * (height - size)).div_ceil(len - shown.len()).min(height - size);
        for y in top..top + size {
            if let Some(cell) = buffer.cell_mut((inner.right() + 1, inner.y + y as u16)) {
                cell.set_char('┃');
            }
        }
    }
}

pub fn put<'a>(line: impl Into<Line<'a>>, area: Rect, row: usize, buffer: &mut Buffer) {
    if let Some(row) = area.rows().nth(row) {
        // A line's own style would otherwise tint the whole row, and whatever else is written there.
        let Line { spans, style, alignment } = line.into();
        let spans = spans.into_iter().map(|span| Span { style: style.patch(span.style), ..span }).collect();
        Line { spans, alignment, style: PLAIN }.render(row, buffer);
    }
}

pub fn put_all<'a>(lines: impl IntoIterator<Item = Line<'a>>, area: Rect, buffer: &mut Buffer) {
    for (line, row) in lines.into_iter().zip(area.rows()) {
        line.render(row, buffer);
    }
}

/// Marks the selected row: strongly in the pane that has the keys, and by a pointer in the others.
pub fn highlight(inner: Rect, row: usize, is_focused: bool, buffer: &mut Buffer) {
    let Some(row) = inner.rows().nth(row) else { return };
    if is_focused {
        buffer.set_style(
            row.outer(Margin::new(1, 0)).intersection(buffer.area),
            SELECTED.fg(ratatui::style::Color::Reset).not_dim(),
        );
    } else if let Some(cell) = buffer.cell_mut((row.x.saturating_sub(1), row.y)) {
        cell.set_char('›').set_style(ACCENT);
    }
}

/// `text` in at most `width` cells, cut at its start, since the end of a layer's name says the most.
pub fn clip_start(text: &str, width: usize) -> String {
    clip(&text.chars().rev().collect::<String>(), width).chars().rev().collect()
}

pub fn wrapped(text: &str, width: u16, style: Style) -> Vec<Line<'static>> {
    textwrap::wrap(text, usize::from(width.max(1)))
        .into_iter()
        .map(|line| Line::styled(line.into_owned(), style))
        .collect()
}

/// Wrapped text that hangs beside a label.
pub fn labelled(label: Span<'static>, text: &str, width: u16, style: Style) -> Vec<Line<'static>> {
    let indent = label.width();
    let mut lines = wrapped(text, width.saturating_sub(indent as u16), style);
    let starts = std::iter::once(label).chain(std::iter::repeat(Span::raw(" ".repeat(indent))));
    for (line, start) in lines.iter_mut().zip(starts) {
        *line = Line::from(vec![start, Span::styled(line.to_string(), style)]);
    }
    lines
}

/// Lines of text, scrolled no further than they reach.
pub fn scrolled(lines: Vec<Line<'_>>, scroll: usize, inner: Rect, buffer: &mut Buffer) {
    let len = lines.len();
    let height = usize::from(inner.height);
    let start = scroll.min(len.saturating_sub(height));
    put_all(lines.into_iter().skip(start), inner, buffer);
    scrollbar(&(start..len.min(start + height)), len, inner, buffer);
}

/// Text whose keys are between backticks.
pub fn with_keys(text: &str, style: Style) -> Line<'static> {
    text.split('`')
        .enumerate()
        .map(|(nth, part)| Span::styled(part.to_owned(), if nth % 2 == 1 { ACCENT } else { style }))
        .collect()
}

/// A line in the middle of a pane that has nothing to show yet.
pub fn placeholder(text: &str, inner: Rect, buffer: &mut Buffer) {
    put(with_keys(text, FAINT).centered(), inner, usize::from(inner.height.saturating_sub(1) / 2), buffer);
}
