//! The network as a tree, with totals on its folded blocks or, when diagnosing, each layer's statistics.

use std::collections::HashMap;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, BOLD, FAINT, PLAIN, RAIL};
use super::pane::{clip, frame, highlight, put, scrollbar, window};
use crate::app::{Pane, State, View};
use crate::graph::{Item, ROOT};
use crate::report::charts;
use crate::report::layers::describe;
use crate::report::numbers::Numbers;
use crate::report::outline::Row;
use crate::run::LayerStatistics;
use crate::text::figure;

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let outline = &state.views.network.outline;
    let is_focused = state.focus.pane == Pane::Tree;
    let statistics = (state.focus.view == View::Diagnose).then(|| statistics(state));
    let note = match (&statistics, area.width) {
        (Some(_), _) if has_other_form(state) => "the run has another form",
        (Some(_), _) => "gradient  spread  dead",
        (None, 44..) => "params     MACs",
        (None, _) => "params",
    };
    let inner = frame("Network", note, is_focused, area, buffer);
    let selected = outline.tree_index(state.graph());
    let shown = window(selected, outline.rows.len(), inner.height);
    for (nth, row) in outline.rows[shown.clone()].iter().enumerate() {
        let figures = match &statistics {
            Some(statistics) => measured(state, row, statistics),
            None => totals(state, row, area.width >= 44),
        };
        put(
            Line::styled(figures.clone(), if row.is_open == Some(false) { PLAIN } else { FAINT }).right_aligned(),
            inner,
            nth,
            buffer,
        );
        put(
            label(state, row, usize::from(inner.width).saturating_sub(figures.trim_start().width() + 1)),
            inner,
            nth,
            buffer,
        );
    }
    highlight(inner, selected - shown.start, is_focused, buffer);
    scrollbar(&shown, outline.rows.len(), inner, buffer);
}

fn label(state: &State, row: &Row, width: usize) -> Line<'static> {
    let graph = state.graph();
    let (first, style, second) = match row.item {
        Item::Scope(ROOT) => (state.bench.shown.title(), BOLD, String::new()),
        Item::Scope(id) => {
            let name = &graph.scopes[id].head.name;
            let kind = describe(graph, row.item);
            let says_nothing_new = name.replace('_', " ").starts_with(&kind);
            (
                format!("{} {name}", if row.is_open == Some(true) { '▾' } else { '▸' }),
                BOLD,
                if says_nothing_new { String::new() } else { kind },
            )
        }
        Item::Node(id) => {
            let node = &graph.nodes[id];
            let indent = if row.rails.trim().is_empty() { "  " } else { "" };
            (
                format!("{indent}{}", describe(graph, row.item)),
                look::of_layer(&node.op),
                if node.op.is_weighted() { format!("→ {}", node.shape.channels()) } else { String::new() },
            )
        }
    };
    // Deep in a tree, the rails nearest the row matter most.
    let rails = super::pane::clip_start(&row.rails, width.saturating_sub(12).max(width / 3));
    let first = clip(&first, width.saturating_sub(rails.width()));
    let room = width.saturating_sub(rails.width() + first.width() + 1);
    let second = if second.width() <= room || room >= 8 { clip(&second, room) } else { String::new() };
    Line::from(vec![Span::styled(rails, RAIL), Span::styled(first, style), Span::styled(format!(" {second}"), FAINT)])
}

fn totals(state: &State, row: &Row, with_macs: bool) -> String {
    let cost = state.graph().cost_of(row.item);
    let numbers = if state.numbers == Numbers::Exact { Numbers::Short } else { state.numbers };
    let cell = |count: u64| if count == 0 { "–".to_owned() } else { numbers.count(count) };
    match (row.is_open, with_macs) {
        (Some(true), _) => String::new(),
        (None, _) if !with_macs || cost.params == 0 => String::new(),
        (_, true) => format!(
            "{} {}",
            cell(cost.params),
            crate::report::table::padded(&cell(cost.macs), 8, crate::report::table::Align::Right)
        ),
        (_, false) => cell(cost.params),
    }
}

fn has_other_form(state: &State) -> bool {
    state.runs.selected().is_some_and(|entry| entry.run.traits.is_mini != state.bench.shown.network.choices.mini)
}

/// The selected run's statistics at the chosen step, for those of its layers that the network on show has too.
fn statistics(state: &State) -> HashMap<&str, LayerStatistics> {
    let Some(entry) = state.runs.selected().filter(|_| !has_other_form(state)) else { return HashMap::new() };
    let Some(snapshot) = charts::snapshot(&entry.run, state.views.diagnose.step) else { return HashMap::new() };
    let shown = state.graph();
    let mut statistics: HashMap<_, _> =
        entry.run.header.layers.iter().map(String::as_str).zip(snapshot.layers.iter().copied()).collect();
    let Ok(resolved) = &entry.resolved else {
        let header = &entry.run.header;
        let is_shown = header.params == shown.total().params && header.macs == shown.total().macs;
        return if is_shown { statistics } else { HashMap::new() };
    };
    let own = &resolved.network.graph;
    if !std::ptr::eq(&**own, shown) {
        let ids: HashMap<&str, usize> = shown.layers().map(|(id, node)| (node.path.as_str(), id)).collect();
        for (id, node) in own.layers().filter(|(_, node)| node.op.is_weighted()) {
            if !ids.get(node.path.as_str()).is_some_and(|&shown_id| own.shares_layer(id, shown, shown_id)) {
                statistics.remove(node.path.as_str());
            }
        }
    }
    statistics
}

/// A folded block shows its last layer that is not in a shortcut.
fn measured(state: &State, row: &Row, statistics: &HashMap<&str, LayerStatistics>) -> String {
    let graph = state.graph();
    let is_aside = |id: usize| {
        matches!(row.item, Item::Scope(_))
            && graph.scopes[graph.nodes[id].scope].head.kind == crate::graph::ScopeKind::Shortcut
    };
    let nodes = graph
        .nodes_of(row.item)
        .rev()
        .filter(|&id| row.is_open != Some(true) && row.item != Item::Scope(ROOT) && !is_aside(id));
    let found = nodes.into_iter().find_map(|id| statistics.get(graph.nodes[id].path.as_str()));
    found.map_or_else(String::new, |layer| {
        format!("{:>7} {:>7} {:>4.0}%", figure(layer.gradient.into()), figure(layer.spread.into()), 100.0 * layer.dead)
    })
}
