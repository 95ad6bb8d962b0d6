//! The diagram: the whole network's profile, over the wiring of the selected block or of a typical one.

mod profile;
mod wiring;

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Flex, Layout, Margin, Rect};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use self::wiring::{Layouts, Wiring};
use super::look::{BOLD, Capabilities, FAINT};
use super::pane::{clip_start, frame, put};
use crate::app::{Pane, State};
use crate::graph::{INPUT, Item, ROOT};
use crate::report::diagram::{Diagram, Subject};

/// With less room, a profile would say too little.
const LEAST_PROFILE: [u16; 2] = [30, 6];
const TALLEST_PROFILE: u16 = 20;
/// Where a pane is this tall, a long row of layers is worth showing even in part.
const TALL: u16 = 14;

pub fn draw(state: &State, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let graph = state.graph();
    let diagram = match state.cells().timing.filter(|_| state.shows_times()) {
        Some(timing) => Diagram::with_cost(graph, "time", |id| timing.both_ways(id..id + 1)),
        None => Diagram::new(graph),
    };
    let inner = area.inner(Margin::new(2, 1));
    let item = state.views.network.outline.selected;
    let is_whole = item == Item::Scope(ROOT);
    let selected = if is_whole { INPUT..INPUT } else { graph.nodes_of(item) };
    let subject = if is_whole { diagram.signatures().next() } else { diagram.subject(item) };
    let is_focused = state.focus.pane == Pane::Diagram;
    let Some(subject) = subject else {
        frame("Diagram", "", is_focused, area, buffer);
        return;
    };
    let centre = if is_whole && inner.height >= TALL { subject.nodes.start } else { selected.start };
    let layouts = Layouts::new(&diagram, &subject, centre);
    let (profile_area, mut wiring) = match share(inner, &layouts) {
        _ if diagram.is_one_block() => (None, Some(layouts.fitted(inner))),
        Some((profile_area, wiring)) => (Some(profile_area), Some(wiring)),
        None if is_whole => (Some(inner), None),
        None => (None, Some(layouts.fitted(inner))),
    };

    // A tall pane names its block where that is drawn, and a low one has only its frame for it.
    let caption = caption(&subject, inner.width);
    let caption_row = wiring.as_mut().filter(|_| profile_area.is_some()).and_then(Wiring::take_row);
    let note = if wiring.is_some() && caption_row.is_none() { caption.to_string() } else { key(&diagram, inner.width) };
    frame("Diagram", &note, is_focused, area, buffer);
    if let Some(row) = caption_row {
        put(caption.centered(), row, 0, buffer);
    }
    if let Some(profile_area) = profile_area {
        profile::draw(&diagram, &selected, profile_area, capabilities, buffer);
    }
    if let Some(wiring) = wiring {
        wiring.draw(&selected, capabilities, buffer);
    }
}

/// How to read the profile.
fn key(diagram: &Diagram<'_>, width: u16) -> String {
    let key = format!("height: map size, width: channels, %: {}", diagram.cost_name);
    if key.width() + 12 <= usize::from(width) { key } else { format!("% of {}", diagram.cost_name) }
}

fn caption(subject: &Subject, width: u16) -> Line<'static> {
    let name = Span::styled(clip_start(&subject.name, usize::from(width) / 2), BOLD);
    if subject.kind.is_empty() || subject.kind == subject.name {
        return name.into();
    }
    Line::from(vec![name, Span::styled(format!(": {}", subject.kind), FAINT)])
}

/// Room for the profile above the whole wiring, or else beside it.
fn share(inner: Rect, layouts: &Layouts) -> Option<(Rect, Wiring<'_>)> {
    let [least_width, least_height] = LEAST_PROFILE;
    // The profile is given a fair part of a tall pane, unless the wiring needs that.
    for kept in [(inner.height * 9 / 20).clamp(least_height, TALLEST_PROFILE), least_height] {
        let room = Rect { height: inner.height.saturating_sub(kept), ..inner };
        let mut wiring = layouts.fitted(room);
        if wiring.is_whole() {
            let height = wiring.size()[1];
            let air = ((room.height - height) / 2 + 1).min(3).min(room.height - height);
            let heights = [Length((inner.height - height - air).min(TALLEST_PROFILE)), Length(height + air)];
            let [above, below] = Layout::vertical(heights).flex(Flex::SpaceAround).areas(inner);
            wiring.area = below;
            return Some((above, wiring));
        }
    }
    for kept in [inner.width / 2, least_width].into_iter().filter(|_| inner.height >= least_height) {
        let room = Rect { width: inner.width.saturating_sub(kept.max(least_width) + 1), ..inner };
        let mut wiring = layouts.fitted(room);
        if wiring.is_whole() {
            let [left, right] = Layout::horizontal([Fill(1), Length(wiring.size()[0])]).spacing(1).areas(inner);
            wiring.area = right;
            return Some((left, wiring));
        }
    }
    None
}
