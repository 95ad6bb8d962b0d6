//! The top lines: the network's totals, the toggles and the views.

use std::ops::Range;

use clap::ValueEnum;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use super::look::{ACCENT, BAD, BOLD, FAINT, GOOD, PLAIN, SELECTED};
use super::pane::{clip, put};
use crate::app::{State, View, keys, word};
use crate::graph::Toggle;
use crate::report::numbers::Numbers;

/// The widths at which the views' names fit on a line, but not beside the toggles.
const NAMES_APART: Range<u16> = 92..150;

pub fn height(screen: Rect) -> u16 {
    if NAMES_APART.contains(&screen.width) && screen.height >= 24 { 3 } else { 2 }
}

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let area = area.inner(Margin::new(1, 0));
    let width = usize::from(area.width);
    let device = state
        .runs
        .selected()
        .map(|entry| crate::text::plain(&entry.run.header.device).into_owned())
        .unwrap_or_default();
    let totals = totals(state, width);
    // A device's description starts with what matters most, so it loses its end when room is short.
    let ends = device.match_indices(',').map(|(comma, _)| comma).chain([device.len()]).rev();
    let devices = ends.map(|end| Line::styled(&device[..end], FAINT));
    two_sided(totals, devices, area, 0, buffer);
    if area.height > 2 {
        put(toggles(state), area, 1, buffer);
        put(views(state, true), area, 2, buffer);
    } else {
        let forms = [views(state, true), views(state, false), Line::styled(word(state.focus.view), ACCENT)];
        two_sided(toggles(state), forms, area, 1, buffer);
    }
}

/// `left`, and the first of `rights` that fits beside it.
fn two_sided<'a>(
    left: Line<'_>,
    rights: impl IntoIterator<Item = Line<'a>>,
    area: Rect,
    row: usize,
    buffer: &mut Buffer,
) {
    let room = usize::from(area.width).saturating_sub(left.width() + 2);
    if let Some(right) = rights.into_iter().find(|right| right.width() <= room) {
        put(right.right_aligned(), area, row, buffer);
    }
    put(left, area, row, buffer);
}

fn totals(state: &State, width: usize) -> Line<'static> {
    let graph = state.graph();
    let total = state.graph().total();
    let rounded = if state.numbers == Numbers::Exact { Numbers::Short } else { state.numbers };
    let at_least = if total.unknown > 0 { "≥ " } else { "" };
    let counts = [
        Span::styled(format!("   {}", Numbers::Exact.count(total.params)), BOLD),
        Span::raw(" params   "),
        Span::styled(format!("{at_least}{}", rounded.count(total.macs)), BOLD),
        Span::raw(" MACs"),
        Span::styled(if total.unknown > 0 { " (incomplete)" } else { "" }, BAD),
    ];
    // The exact parameter count always shows; the shapes and then the name give way to it.
    let room = width.saturating_sub(counts.iter().map(Span::width).sum());
    let others = if graph.outputs.len() > 1 { format!(" and {} more", graph.outputs.len() - 1) } else { String::new() };
    let shapes = Some(Span::raw(format!("  {} → {}{others}", graph.input(), graph.output())))
        .filter(|shapes| shapes.width() + 10 <= room);
    let name = Span::styled(clip(&state.bench.shown.title(), room - shapes.as_ref().map_or(0, Span::width)), ACCENT);
    [name].into_iter().chain(shapes).chain(counts).collect()
}

fn toggles(state: &State) -> Line<'static> {
    let spans = |(toggle, found): (Toggle, crate::graph::ToggleState)| {
        let (value, style) = match (found.unavailable, found.on, found.is_changed) {
            (Some(_), ..) => ("–", FAINT),
            (_, on, true) => (if on { "ON" } else { "OFF" }, if on { GOOD } else { BAD }.bold()),
            (_, true, _) => ("on", GOOD),
            (_, false, _) => ("off", PLAIN),
        };
        let (key, label) = if found.unavailable.is_some() { (FAINT, FAINT) } else { (ACCENT, PLAIN) };
        let key = Span::styled(keys::key_for(&format!("toggle {}", toggle.key())), key);
        [Span::raw("  "), key, Span::styled(format!(" {} ", toggle.label()), label), Span::styled(value, style)]
    };
    Toggle::ALL.into_iter().zip(state.bench.shown.network.toggles).flat_map(spans).skip(1).collect()
}

fn views(state: &State, all_named: bool) -> Line<'static> {
    let key = |view: View| keys::key_for(&format!("view {}", word(view)));
    let tab = |&view: &View| match view == state.focus.view {
        true => vec![Span::styled(format!(" {} {} ", key(view), word(view)), SELECTED)],
        false => {
            vec![Span::styled(format!(" {}", key(view)), ACCENT), Span::styled(format!(" {} ", word(view)), FAINT)]
        }
    };
    match View::value_variants() {
        [first, .., last] if !all_named => {
            let others =
                [Span::styled(format!(" {}-{}", key(*first), key(*last)), ACCENT), Span::styled(" views", FAINT)];
            tab(&state.focus.view).into_iter().chain(others).collect()
        }
        all => all.iter().flat_map(tab).collect(),
    }
}
