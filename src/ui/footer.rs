//! The two bottom lines: a hint, a message or the command line, and the keys. Also the panel for a broken file.

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Widget};
use tui_input::Input;

use super::look::{ACCENT, BAD, Capabilities, FAINT, GOOD, PLAIN};
use super::pane::{clip, frame, put, put_all, with_keys, wrapped};
use crate::app::{Popup, State, keys};

/// Gives the cursor's place while a command is being typed.
pub fn draw(
    state: &State,
    body: Rect,
    area: Rect,
    capabilities: Capabilities,
    buffer: &mut Buffer,
) -> Option<Position> {
    let area = area.inner(Margin::new(1, 0));
    if let Some(Popup::Line { input, .. }) = &state.popup {
        let completions = state.completions(input.value()).iter().map(|word| word.trim_end()).join("  ");
        put(Line::styled(clip(&completions, area.width.into()), FAINT), area, 0, buffer);
        return Some(draw_input(":", input, area.rows().nth(1)?, buffer));
    }
    put(key_line(state, area.width.into()), area, 1, buffer);
    match (&state.footer.message, state.footer.loading) {
        (Some(message), _) => {
            let (text, style) = message.as_ref().map_or_else(|error| (error, BAD), |news| (news, GOOD));
            let lines = wrapped(text, area.width, style);
            // A long message rises over the panes, rather than being cut off.
            let rise = (lines.len() as u16).saturating_sub(1).min(body.height / 2);
            let tall = Rect { y: area.y - rise, height: rise + 1, ..area };
            Clear.render(tall.outer(Margin::new(1, 0)), buffer);
            put_all(lines, tall, buffer);
        }
        (None, Some(fraction)) => {
            let bar = Span::styled(format!("{:░<20}", "█".repeat((fraction * 20.0) as usize)), ACCENT);
            put(
                vec![Span::raw("loading data  "), bar, Span::raw(format!(" {:.0}%", 100.0 * fraction))],
                area,
                0,
                buffer,
            );
        }
        (None, None) => {
            // Drawn in ASCII, arrows would read as the keys `<`, `>`, `^` and `v`.
            let letters = [("`←`", "`h`"), ("`→`", "`l`"), ("`↑`", "`k`"), ("`↓`", "`j`")]
                .into_iter()
                .filter(|_| capabilities.is_ascii);
            let hint = letters.fold(state.hint(), |hint, (arrow, letter)| hint.replace(arrow, letter));
            put(with_keys(&hint, PLAIN.italic()), area, 0, buffer)
        }
    }
    None
}

/// A line being typed, scrolled to keep the cursor in sight.
pub fn draw_input(prompt: &'static str, input: &Input, row: Rect, buffer: &mut Buffer) -> Position {
    let start = prompt.len() as u16;
    let field = Rect { x: row.x + start, width: row.width.saturating_sub(start), ..row };
    let scroll = input.visual_scroll(usize::from(field.width.saturating_sub(1)));
    put(Span::styled(prompt, ACCENT), row, 0, buffer);
    ratatui::widgets::Paragraph::new(input.value()).scroll((0, scroll as u16)).render(field, buffer);
    Position::new(field.x + input.visual_cursor().saturating_sub(scroll) as u16, field.y)
}

/// As many of the view's keys as fit, and always the ways to help and out.
fn key_line(state: &State, width: usize) -> Line<'static> {
    let entry =
        |key: &str, word: &str| [Span::styled(key.to_owned(), ACCENT), Span::styled(format!(" {word}  "), FAINT)];
    let always = [("prompt", "command"), ("help", "help"), ("quit", "quit")]
        .map(|(command, word)| entry(keys::key_for(command), word));
    let mut room = (width + 2).saturating_sub(always.as_flattened().iter().map(Span::width).sum());
    let mut line = Line::default();
    for binding in keys::bindings().filter(|binding| binding.footer.1.contains(&state.focus.view)) {
        let spans = entry(binding.keys[0].0, binding.footer.0);
        let Some(left) = room.checked_sub(spans.iter().map(Span::width).sum()) else { break };
        room = left;
        line.extend(spans);
    }
    line.extend(always.into_iter().flatten());
    line
}

fn fault_lines(state: &State, width: u16) -> Vec<Line<'static>> {
    let mut lines = state.bench.fault.iter().flat_map(|fault| fault.lines());
    let first = lines.next().map(|line| wrapped(line, width, BAD)).unwrap_or_default();
    first.into_iter().chain(lines.filter(|line| line.trim() != "|").map(|line| Line::raw(line.to_owned()))).collect()
}

pub fn fault_height(state: &State, area: Rect) -> u16 {
    state.bench.fault.as_ref().map_or(0, |_| (fault_lines(state, area.width - 4).len() as u16 + 2).min(area.height / 3))
}

pub fn draw_fault(state: &State, area: Rect, buffer: &mut Buffer) {
    if state.bench.fault.is_some() {
        let inner = frame("The file has a mistake", "showing the last good network; e edits", false, area, buffer);
        put_all(fault_lines(state, inner.width), inner, buffer);
    }
}
