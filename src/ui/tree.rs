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

/// The selected run's statistics at the chosen step, by layer name.
fn statistics(state: &State) -> HashMap<&str, LayerStatistics> {
    let run = state.runs.selected().map(|entry| &entry.run);
    let layers = run.and_then(|run| {
        Some(
            run.header
                .layers
                .iter()
                .map(String::as_str)
                .zip(charts::snapshot(run, state.views.diagnose.step)?.layers.iter().copied()),
        )
    });
    layers.into_iter().flatten().collect()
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
