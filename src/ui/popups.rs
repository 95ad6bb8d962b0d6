//! The pop-ups, drawn over the panes.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Flex, Layout, Position, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Widget};

use super::look::{ACCENT, BAD, BOLD, FAINT, PLAIN};
use super::pane::{
    clip, clip_start, frame, highlight, labelled, placeholder, put, put_all, scrollbar, window, with_keys, wrapped,
};
use super::{catalogue, footer, help};
use crate::app::{InsertMenu, Lesson, Opening, OptionRow, Popup, Refusal, State};
use crate::preset::{Kind, Offer};
use crate::report::layers::Column;
use crate::report::numbers::duration;
use crate::report::table::{Align, padded};

/// Gives the cursor's place while something is being typed.
pub fn draw(state: &State, body: Rect, buffer: &mut Buffer) -> Option<Position> {
    let above_refusal = state.draft.refusal.as_ref().map_or(body, |refusal| draw_refusal(refusal, body, buffer));
    let mut open = |title: &str, keys: &str, width: u16, height: u16| {
        let area = body.centered(Length(width), Length(height));
        Clear.render(area, buffer);
        frame(title, keys, true, area, buffer)
    };
    match state.popup.as_ref()? {
        Popup::Line { .. } => {}
        Popup::Help { scroll } => help::draw(*scroll, open("Help", "↑ ↓ scroll, esc closes", 156, body.height), buffer),
        Popup::Picker { why, input, selected } => {
            let inner = open(
                if *why == Opening::Compare { "Compare with" } else { "Open" },
                "type a name, a word or a path",
                72,
                40,
            );
            let [field, list] = Layout::vertical([Length(1), Fill(1)]).areas(inner);
            match &Popup::choices(input.value())[..] {
                [] => placeholder("no preset matches; `enter` opens it as a block or a file", list, buffer),
                choices => catalogue::draw_list(choices, *selected, state.numbers, list, buffer),
            }
            return Some(footer::draw_input("> ", input, field, buffer));
        }
        Popup::Options { selected, .. } => {
            let rows = state.option_rows();
            options(&rows, *selected, open("Options", "← → change, enter types", 56, rows.len() as u16 + 7), buffer);
        }
        Popup::Change(menu) => {
            // In a corner, so that the tree and the diagram, which follow each step, stay in sight.
            let has_diagram_below = state.runs.entries().is_empty() && body.width < 110;
            let corner = if has_diagram_below { Flex::Start } else { Flex::End };
            let [_, side] = Layout::horizontal([Fill(1), Length(46)]).areas(above_refusal);
            let [area] = Layout::vertical([Length(menu.rows.len() as u16 + 5)]).flex(corner).areas(side);
            Clear.render(area, buffer);
            let title = format!("Change {}", clip_start(&menu.layer, 20));
            options(&menu.rows, menu.selected, frame(&title, "esc closes", true, area, buffer), buffer);
        }
        Popup::Insert(menu) => {
            let inner = open(&format!("Insert after {}", menu.after), "esc closes", 96, 30);
            let [field, list] = Layout::vertical([Length(1), Fill(1)]).areas(inner);
            offers(menu, list, buffer);
            return Some(footer::draw_input("> ", &menu.input, field, buffer));
        }
        Popup::Columns { selected } => {
            let inner = open("Columns", "space shows, s sorts", 62, Column::ALL.len() as u16 + 2);
            let shown = window(*selected, Column::ALL.len(), inner.height);
            let line = |column: &Column| {
                let mark = if state.views.network.outline.columns.contains(column) { '■' } else { '·' };
                let sorted = if state.views.network.outline.sort == Some(*column) { '▼' } else { ' ' };
                Line::from(vec![
                    Span::raw(format!("{mark} {:<10}{sorted} ", column.heading())),
                    Span::styled(column.about(), FAINT),
                ])
            };
            put_all(Column::ALL[shown.clone()].iter().map(line), inner, buffer);
            highlight(inner, selected - shown.start, true, buffer);
        }
        Popup::Lessons { selected } => {
            let lessons = Lesson::built_in();
            let titles = (1..).zip(lessons).map(|(number, lesson)| format!("{number}  {}", lesson.title));
            let titles: Vec<String> =
                titles.chain(state.course.as_ref().map(|_| "   Leave this lesson".to_owned())).collect();
            let inner = open("Lessons", "enter starts", 66, titles.len() as u16 + 5);
            let [list, about] = Layout::vertical([Fill(1), Length(2)]).spacing(1).areas(inner);
            let shown = window(*selected, titles.len(), list.height);
            put_all(titles[shown.clone()].iter().map(Line::raw), list, buffer);
            highlight(list, selected.saturating_sub(shown.start), true, buffer);
            put_all(
                wrapped(lessons.get(*selected).map_or("", |lesson| &lesson.about), about.width, FAINT),
                about,
                buffer,
            );
        }
        Popup::ConfirmQuit => {
            let inner = open("Quit?", "", 50, 5);
            put(
                format!("{} of training has not been saved.", duration(state.runs.unsaved_seconds())),
                inner,
                0,
                buffer,
            );
            put(with_keys("`q` quits anyway   `K` keeps the runs   `esc` stays", PLAIN), inner, 2, buffer);
        }
    }
    None
}

/// At the foot of the panes, which leaves the network in sight. Gives the room above it.
fn draw_refusal(refusal: &Refusal, body: Rect, buffer: &mut Buffer) -> Rect {
    let width = body.width.saturating_sub(4);
    let mut lines = wrapped(&refusal.reason, width, BAD);
    if let Some(fix) = &refusal.fix {
        lines.extend(labelled(Span::styled("enter ", ACCENT), &format!("fixes it: {}", fix.about), width, PLAIN));
    }
    let [above, area] = Layout::vertical([Fill(1), Length(lines.len().min(12) as u16 + 2)]).areas(body);
    Clear.render(area, buffer);
    let inner = frame(&format!("This does not fit: {}", refusal.label), "esc drops it", true, area, buffer);
    put_all(lines, inner, buffer);
    above
}

fn offers(menu: &InsertMenu, inner: Rect, buffer: &mut Buffer) {
    const NAME: usize = 24;
    let choices = menu.choices();
    let Some(chosen) = choices.get(menu.selected) else {
        return placeholder("no layer or block matches", inner, buffer);
    };
    let [list, about] = Layout::vertical([Fill(1), Length(3)]).spacing(1).areas(inner);
    let line = |offer: &&Offer| {
        let style = if matches!(offer.kind, Kind::Block(_)) { BOLD } else { PLAIN };
        let name = padded(&clip(&crate::text::plain(offer.kind.name()), NAME - 1), NAME, Align::Left);
        let about = clip(offer.about.trim_end_matches('.'), usize::from(list.width).saturating_sub(NAME));
        Line::from(vec![Span::styled(name, style), Span::styled(about, FAINT)])
    };
    let shown = window(menu.selected, choices.len(), list.height);
    put_all(choices[shown.clone()].iter().map(line), list, buffer);
    highlight(list, menu.selected.saturating_sub(shown.start), true, buffer);
    scrollbar(&shown, choices.len(), list, buffer);
    let command = crate::text::plain(&format!("{} {}", chosen.kind.name(), menu.values(chosen))).into_owned();
    let command = Line::styled(clip(&command, about.width.into()), ACCENT);
    put_all([command].into_iter().chain(wrapped(&chosen.about, about.width, FAINT)), about, buffer);
}

fn options(rows: &[OptionRow], selected: usize, inner: Rect, buffer: &mut Buffer) {
    let [list, about] = Layout::vertical([Fill(1), Length(3)]).areas(inner);
    let mut lines = Vec::new();
    let mut chosen = 0;
    for (index, row) in rows.iter().enumerate() {
        if !row.section.is_empty() && (index == 0 || row.section != rows[index - 1].section) {
            lines.push(Line::styled(row.section, BOLD));
        }
        let value = clip(&crate::text::plain(&row.value), usize::from(list.width).saturating_sub(24));
        let value =
            if index == selected && row.steps.is_some() { format!("◂ {value} ▸") } else { format!("  {value}") };
        chosen = if index == selected { lines.len() } else { chosen };
        lines.push(Line::raw(format!("  {}{value}", padded(&clip(&row.key, 17), 18, Align::Left))));
    }
    let shown = window(chosen, lines.len(), list.height);
    put_all(lines[shown.clone()].iter().cloned(), list, buffer);
    highlight(list, chosen - shown.start, true, buffer);
    scrollbar(&shown, lines.len(), list, buffer);
    let text = rows.get(selected).map_or("", |row| &row.about);
    put_all([Line::default()].into_iter().chain(wrapped(text, about.width, FAINT)), about, buffer);
}
