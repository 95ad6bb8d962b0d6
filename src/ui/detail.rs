//! The selected layer or block worked out, or the whole network described.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::look::{FAINT, PLAIN};
use super::pane::{clip_start, frame, labelled, scrolled, wrapped};
use crate::app::{Pane, State};
use crate::graph::{Item, ROOT, Toggle};
use crate::report::layers::describe;
use crate::report::{explain, summary};

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let graph = state.graph();
    let item = state.views.network.outline.selected;
    let is_focused = state.focus.pane == Pane::Detail;
    let (title, note, lines) = match item {
        Item::Scope(ROOT) => (
            state.bench.shown.title(),
            state.bench.shown.spec.model.about().year.map(|year| year.to_string()).unwrap_or_default(),
            about(state),
        ),
        _ => (
            clip_start(graph.path_of(item), usize::from(area.width) * 3 / 5),
            describe(graph, item),
            explain::explain(state.cells(), item),
        ),
    };
    let inner = frame(&title, &note, is_focused, area, buffer);
    let lines = lines.into_iter().filter(|(_, text)| !text.is_empty()).flat_map(|(label, text)| -> Vec<Line<'_>> {
        if label.is_empty() {
            wrapped(&text, inner.width, PLAIN)
        } else {
            labelled(Span::styled(format!("{label:<8}"), FAINT), &text, inner.width, PLAIN)
        }
    });
    scrolled(lines.collect(), if is_focused { state.views.network.detail_scroll } else { 0 }, inner, buffer);
}

fn about(state: &State) -> Vec<explain::Line> {
    let about = state.bench.shown.spec.model.about();
    let memory = state.bench.memory.as_ref();
    let mut lines = vec![("", about.idea.clone())];
    lines.extend(summary::totals(state.graph(), state.numbers, memory));
    lines.extend([("source", about.source.clone()), ("differs", about.differs.clone())]);
    let toggles = Toggle::ALL.into_iter().zip(state.bench.shown.network.toggles);
    lines.extend(
        toggles.filter_map(|(toggle, found)| Some(("dimmed", format!("{}: {}", toggle.label(), found.unavailable?)))),
    );
    lines
}
