//! The network as a tree, with totals on its folded blocks or, when diagnosing, each layer's statistics.

use std::collections::HashMap;

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, BOLD, FAINT, PLAIN, RAIL};
use super::pane::{clip, clip_start, frame, highlight, put, scrollbar, window};
use crate::app::{Pane, State, View};
use crate::graph::{Frozen, Graph, Item, ROOT, ScopeKind};
use crate::report::charts;
use crate::report::diagram::Motif;
use crate::report::layers::{Column, describe, is_minor};
use crate::report::numbers::Numbers;
use crate::report::outline::Row;
use crate::report::table::{Align, padded};
use crate::run::LayerStatistics;
use crate::text::figure;

/// The figures beside a row, each with its width and the width of pane that has room for it.
const COLUMNS: [(Column, usize, u16); 3] = [(Column::Output, 6, 40), (Column::Params, 6, 0), (Column::Macs, 7, 54)];

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let outline = &state.views.network.outline;
    let is_focused = state.focus.pane == Pane::Tree;
    let statistics = (state.focus.view == View::Diagnose).then(|| statistics(state));
    let columns = COLUMNS.into_iter().filter(|&(_, _, least)| area.width >= least).collect_vec();
    let in_columns = |cell: &dyn Fn(Column) -> String| {
        columns.iter().map(|&(column, width, _)| padded(&cell(column), width, Align::Right)).join("  ")
    };
    let note = match &statistics {
        Some(_) if has_other_form(state) => "the run has another form".to_owned(),
        Some(_) => "gradient  spread  dead".to_owned(),
        None => in_columns(&|column| column.heading().to_owned()),
    };
    let inner = frame("Network", &note, is_focused, area, buffer);
    let has_shapes = statistics.is_none() && columns[0].0 == Column::Output;
    let frozen = state.bench.shown.frozen();
    let selected = outline.tree_index(state.graph());
    let shown = window(selected, outline.rows.len(), inner.height);
    for (nth, row) in outline.rows[shown.clone()].iter().enumerate() {
        let figures = match &statistics {
            Some(statistics) => measured(state, row, statistics),
            None => in_columns(&|column| total(state, row, column, has_shapes)),
        };
        let room = usize::from(inner.width).saturating_sub(figures.trim_start().width() + 1);
        let style = if row.is_open == Some(false) { PLAIN } else { FAINT };
        put(Line::styled(figures.trim_start(), style).right_aligned(), inner, nth, buffer);
        put(label(state, row, room, has_shapes, frozen_mark(state.graph(), &frozen, row)), inner, nth, buffer);
    }
    if let Some(marked) = state.marked() {
        for (nth, row) in outline.rows[shown.clone()].iter().enumerate() {
            let nodes = state.graph().nodes_of(row.item);
            if marked.start <= nodes.start && nodes.end <= marked.end {
                highlight(inner, nth, is_focused, buffer);
            }
        }
    }
    highlight(inner, selected - shown.start, is_focused, buffer);
    scrollbar(&shown, outline.rows.len(), inner, buffer);
}

/// An open block that is frozen only in part leaves it to its rows.
fn frozen_mark(graph: &Graph, frozen: &Frozen, row: &Row) -> Span<'static> {
    let mark = match graph.count_frozen(frozen, row.item) {
        (0, _) => "",
        (count, total) if count == total => " ❄",
        _ if row.is_open == Some(true) => "",
        _ => " (❄)",
    };
    Span::styled(mark, PLAIN.fg(Color::LightCyan))
}

fn label(state: &State, row: &Row, width: usize, has_shapes: bool, mark: Span<'static>) -> Line<'static> {
    let graph = state.graph();
    let mut name = Span::styled(String::new(), BOLD);
    let mut kind = Span::styled(String::new(), FAINT);
    match row.item {
        Item::Scope(ROOT) => name.content = state.bench.shown.title().into(),
        Item::Scope(id) => {
            let own = &graph.scopes[id].head.name;
            let arrow = if row.is_open == Some(true) { '▾' } else { '▸' };
            let described = describe(graph, row.item);
            name.content = format!("{arrow} {own}").into();
            if graph.scopes[id].head.kind != ScopeKind::Repeat && Motif::of(graph, row.item) == Motif::Reduction {
                kind = Span::styled(Motif::Reduction.word(), look::of_motif(Motif::Reduction));
            } else if !own.replace('_', " ").starts_with(&described) {
                kind.content = described.into();
            }
        }
        Item::Node(id) => {
            let node = &graph.nodes[id];
            let indent = if row.rails.trim().is_empty() { "  " } else { "" };
            name = Span::styled(format!("{indent}{}", describe(graph, row.item)), look::of_layer(&node.op));
            if node.op.is_weighted() && !has_shapes {
                kind.content = format!("→ {}", node.shape.channels()).into();
            }
        }
    }
    // Deep in a tree, the rails nearest the row matter most.
    let rails = clip_start(&row.rails, width.saturating_sub(12).max(width / 3));
    let width = width.saturating_sub(mark.width());
    name.content = clip(&name.content, width.saturating_sub(rails.width())).into();
    let room = width.saturating_sub(rails.width() + name.width() + 1);
    let has_room = kind.width() <= room || room >= 8;
    kind.content = if has_room { format!(" {}", clip(&kind.content, room)).into() } else { "".into() };
    Line::from(vec![Span::styled(rails, RAIL), name, mark, kind])
}

/// An open block has no figures, since its rows do. A layer has those that say something.
fn total(state: &State, row: &Row, column: Column, has_shapes: bool) -> String {
    let graph = state.graph();
    let is_left_out = match row.item {
        _ if row.is_open == Some(true) => true,
        Item::Scope(_) => false,
        Item::Node(id) if column == Column::Output => is_minor(&graph.nodes[id].op),
        Item::Node(id) => !has_shapes || graph.nodes[id].cost.params == 0,
    };
    let numbers = if state.numbers == Numbers::Exact { Numbers::Short } else { state.numbers };
    if is_left_out { String::new() } else { state.bench.shown.cells(numbers).text(row.item, column) }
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
        matches!(row.item, Item::Scope(_)) && graph.scopes[graph.nodes[id].scope].head.kind == ScopeKind::Shortcut
    };
    if row.is_open == Some(true) || row.item == Item::Scope(ROOT) {
        return String::new();
    }
    let found = graph
        .nodes_of(row.item)
        .rev()
        .filter(|&id| !is_aside(id))
        .find_map(|id| statistics.get(graph.nodes[id].path.as_str()));
    found.map_or_else(String::new, |layer| {
        format!("{:>7} {:>7} {:>4.0}%", figure(layer.gradient.into()), figure(layer.spread.into()), 100.0 * layer.dead)
    })
}
