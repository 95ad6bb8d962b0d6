//! The table of layers. Only the rows in sight are ever written, so its cost does not grow with the network.

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, ACCENT, BAR, BOLD};
use super::pane::{clip, clip_start, frame, highlight, placeholder, put, scrollbar, window};
use crate::app::{Pane, State};
use crate::graph::{Item, NodeId, ROOT};
use crate::report::layers::Column;
use crate::report::numbers::{Numbers, bar};
use crate::report::table::padded;
use crate::text;

const LEAST_NAME: usize = 12;
const MOST_BAR: usize = 16;

/// Columns give way in this order when the pane is narrow.
const DISPENSABLE: [Column; 7] =
    [Column::Field, Column::Type, Column::Share, Column::ParamShare, Column::Stride, Column::Memory, Column::Output];
/// Beside the times, the share of the MACs is the point.
const DISPENSABLE_WITH_TIMES: [Column; 11] = [
    Column::Field,
    Column::Stride,
    Column::Memory,
    Column::ParamShare,
    Column::Params,
    Column::Output,
    Column::Macs,
    Column::Type,
    Column::Backward,
    Column::Forward,
    Column::Speed,
];
const SHARES: [Column; 3] = [Column::Share, Column::ParamShare, Column::Time];

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let outline = &state.views.network.outline;
    let graph = state.graph();
    let is_focused = state.focus.pane == Pane::Table;
    let notes = [
        state.timing_note().map(str::to_owned),
        outline.sort.map(|column| format!("by {}", column.heading())),
        Some(text::plain(&outline.filter))
            .filter(|filter| !filter.is_empty())
            .map(|filter| format!("matching \"{filter}\"")),
        Some(format!("{} of {}", outline.layers.len(), graph.nodes.len() - 1))
            .filter(|_| outline.layers.len() + 1 < graph.nodes.len()),
    ];
    let inner = frame("Layers", &notes.into_iter().flatten().join(", "), is_focused, area, buffer);
    if outline.layers.is_empty() {
        return placeholder("no layer matches; `esc` clears the filter", inner, buffer);
    }
    let body = Rect { y: inner.y + 1, height: inner.height.saturating_sub(1), ..inner };
    let selected = outline.table_index(graph);
    // A block's layers run down from the top, so that as many of them show as can.
    let centre =
        if matches!(outline.selected, Item::Node(_)) { selected } else { selected + usize::from(body.height / 2) };
    let shown = window(centre, outline.layers.len(), body.height);
    let layout = Columns::fit(state, inner.width.into());

    put(layout.headings(state), inner, 0, buffer);
    let chosen = if outline.selected == Item::Scope(ROOT) { 0..0 } else { graph.nodes_of(outline.selected) };
    for (nth, &id) in outline.layers[shown.clone()].iter().enumerate() {
        put(layout.row(state, id), body, nth, buffer);
        if Item::Node(id) == outline.selected {
            highlight(body, nth, is_focused, buffer);
        } else if chosen.contains(&id)
            && let Some(cell) = buffer.cell_mut((body.x - 1, body.y + nth as u16))
        {
            cell.set_char('▏').set_style(ACCENT);
        }
    }
    scrollbar(&shown, outline.layers.len(), body, buffer);
}

struct Columns {
    widths: Vec<(Column, usize)>,
    gap: usize,
    /// The cells of each share's bar, and the share that fills it.
    bar: usize,
    largest: [f64; SHARES.len()],
}

impl Columns {
    fn fit(state: &State, room: usize) -> Self {
        let cells = state.cells();
        let outline = &state.views.network.outline;
        // Widths come from the extremes of the whole network, so that they hold still while it scrolls.
        let items = || outline.layers.iter().map(|&id| Item::Node(id));
        let largest = |column: Column| items().max_by_key(|&item| cells.key(item, column));
        let sample = || items().step_by(outline.layers.len().div_ceil(200));
        let width = |column: Column| {
            let widest = match column {
                Column::Layer => items().map(|item| cells.graph.path_of(item).len()).max().unwrap_or(0),
                _ if column.is_share() => 6,
                _ if column.is_timed() => 7,
                Column::Params | Column::Macs if cells.numbers == Numbers::Exact => {
                    largest(column).map_or(0, |item| cells.text(item, column).width())
                }
                _ => sample()
                    .chain(largest(column))
                    .map(|item| cells.text(item, column).width())
                    .max()
                    .unwrap_or(0)
                    .min(22),
            };
            widest.max(column.heading().len() + usize::from(outline.sort == Some(column)))
        };
        let mut widths = outline.columns.iter().map(|&column| (column, width(column))).collect_vec();
        let gap = if room < 70 { 1 } else { 2 };
        let others = |widths: &[(Column, usize)]| widths[1..].iter().map(|(_, width)| width + gap).sum::<usize>();
        let dispensable = if state.shows_times() { &DISPENSABLE_WITH_TIMES[..] } else { &DISPENSABLE };
        for &column in dispensable.iter().filter(|&&column| outline.sort != Some(column)) {
            if others(&widths) + widths[0].1.min(LEAST_NAME) > room {
                widths.retain(|(other, _)| *other != column);
            }
        }
        let spare = room.saturating_sub(others(&widths));
        let bars = widths.iter().filter(|(column, _)| column.is_share()).count();
        let bar = (spare.saturating_sub(widths[0].1).max(spare.saturating_sub(24).min(6)) / bars.max(1)).min(MOST_BAR);
        widths[0].1 = spare - bar * bars;
        let most =
            |column| largest(column).and_then(|item| cells.share(item, column)).unwrap_or(0.0).max(f64::MIN_POSITIVE);
        Self { widths, gap, bar, largest: SHARES.map(most) }
    }

    fn line(&self, cell: impl Fn(Column, usize) -> (Span<'static>, Option<f64>)) -> Line<'static> {
        let spans = self.widths.iter().flat_map(|&(column, width)| {
            let (text, share) = cell(column, width);
            let is_share = column.is_share() && self.bar > 0;
            let largest = SHARES.iter().position(|&own| own == column).map_or(1.0, |nth| self.largest[nth]);
            let filled = share.unwrap_or(0.0) / largest;
            let bar = is_share.then(|| Span::styled(format!(" {:<1$}", bar(filled, self.bar - 1), self.bar - 1), BAR));
            [
                Some(Span::styled(padded(&text.content, width, column.align()), text.style)),
                bar,
                Some(Span::raw(" ".repeat(self.gap))),
            ]
        });
        spans.flatten().collect()
    }

    fn headings(&self, state: &State) -> Line<'static> {
        let mark = |column| if state.views.network.outline.sort == Some(column) { "▼" } else { "" };
        self.line(|column, width| {
            (Span::styled(clip(&format!("{}{}", column.heading(), mark(column)), width), BOLD), None)
        })
    }

    fn row(&self, state: &State, id: NodeId) -> Line<'static> {
        let cells = state.cells();
        let item = Item::Node(id);
        let style = look::of_layer(&state.graph().nodes[id].op);
        self.line(|column, width| {
            let text = cells.text(item, column);
            let text = if column == Column::Layer { clip_start(&text, width) } else { clip(&text, width) };
            (Span::styled(text, style), cells.share(item, column))
        })
    }
}
