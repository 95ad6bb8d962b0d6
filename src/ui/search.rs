//! The architecture search: its weights as a heat map, the cells that they imply, and its losses.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::look::{BOLD, Capabilities, FAINT, PLAIN, RAIL};
use super::pane::{clip, frame, placeholder, scrolled};
use super::plot::{self, Marks};
use super::{chart, picture};
use crate::app::{Pane, State};
use crate::graph::Space;
use crate::report::cells::{self, short_name};
use crate::report::numbers::Numbers;
use crate::report::picture::{brightness, heat};

const IDLE: &str = "`A` starts a search";
const LABEL: usize = 4;

pub fn draw_weights(state: &State, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let search = state.search_run();
    let note = search.as_ref().map(|(entry, _)| chart::progress(entry)).unwrap_or_default();
    let inner =
        frame("Weights in %: normal cell, reduction cell", &note, state.focus.pane == Pane::Weights, area, buffer);
    let Some((space, found)) = search
        .and_then(|(entry, space)| Some((space, entry.run.genotype().and(entry.run.metrics.architectures.last())?)))
    else {
        return placeholder(if state.is_busy() { "starting…" } else { IDLE }, inner, buffer);
    };
    let columns = space.operations.len();
    let width = (usize::from(inner.width).saturating_sub(2 * LABEL + 2) / (2 * columns)).clamp(3, 7);
    let heading = |part: usize| {
        let names = space.operations.iter().map(|name| {
            format!(
                "{:>width$}",
                clip(&short_name(name)[part], width)
                    .replace("none", if width > 4 { "none" } else { "no" })
                    .replace("skip", if width > 4 { "skip" } else { "id" })
            )
        });
        Line::styled(format!("{:LABEL$}{1}  {0:LABEL$}{1}", "", names.collect::<String>()), BOLD)
    };
    let rows = space.edges().enumerate().map(|(edge, _)| {
        [0, 1]
            .into_iter()
            .flat_map(|kind| row(&space, &found.weights, kind, edge, width, capabilities))
            .collect::<Line<'_>>()
    });
    scrolled(
        [heading(0), heading(1)].into_iter().chain(rows).collect(),
        state.views.search.weights_scroll,
        inner,
        buffer,
    );
}

/// One edge of one cell. The operation that the genotype keeps is starred.
fn row(
    space: &Space,
    weights: &[f32],
    kind: usize,
    edge: usize,
    width: usize,
    capabilities: Capabilities,
) -> Vec<Span<'static>> {
    let columns = space.operations.len();
    let (node, state) = space.edges().nth(edge).unwrap_or_default();
    let kept = space.strongest(weights)[kind].nodes[node - 2]
        .edges
        .iter()
        .find(|(from, _)| *from == state)
        .map(|(_, name)| name.clone());
    // Weights start equal and part slowly, so the colours span only what is there.
    let (low, high) =
        weights.iter().fold((1.0_f32, 0.0_f32), |(low, high), &weight| (low.min(weight), high.max(weight)));
    let cell = |(name, weight): (&String, &f32)| {
        let colour = heat((weight - low) / (high - low).max(0.02));
        let is_kept = kept.as_ref() == Some(name);
        let ink = Color::Indexed(if brightness(colour) > 0.5 { 16 } else { 252 });
        let style = if capabilities.has_colour {
            Style::new().bg(picture::colour(colour, capabilities)).fg(ink)
        } else {
            PLAIN
        };
        Span::styled(
            format!("{:>width$}", format!("{}{:.0}", if is_kept { "*" } else { "" }, 100.0 * weight)),
            if is_kept { style.bold() } else { style },
        )
    };
    let label = Span::styled(
        format!("{}{:<LABEL$}", if kind == 1 { "  " } else { "" }, format!("{state}→{node}")),
        if kept.is_some() { BOLD } else { FAINT },
    );
    let weights = &weights[(kind * space.edges().count() + edge) * columns..][..columns];
    [label].into_iter().chain(space.operations.iter().zip(weights).map(cell)).collect()
}

pub fn draw_cells(state: &State, area: Rect, buffer: &mut Buffer) {
    let (title, note) = state.views.search.cells.as_ref().map_or(("Cells".to_owned(), String::new()), |cells| {
        (
            format!("Cells: {}", cells.title),
            format!(
                "{} params, {} MACs",
                state.numbers.count(cells.cost.params),
                Numbers::Short.count(cells.cost.macs)
            ),
        )
    });
    let inner = frame(&title, &note, state.focus.pane == Pane::Cells, area, buffer);
    let Some(shown) = &state.views.search.cells else {
        return placeholder("`A` starts a search, or open nasnet-a, amoebanet-a or darts", inner, buffer);
    };
    let line = |(nth, text): (usize, String)| {
        let style = |letter: char| {
            if nth == 0 {
                BOLD
            } else if "│┼─╮┤●⊕⊞".contains(letter) {
                RAIL
            } else {
                PLAIN
            }
        };
        text.chars().map(|letter| Span::styled(letter.to_string(), style(letter))).collect()
    };
    scrolled(
        cells::side_by_side(&shown.genotype).into_iter().enumerate().map(line).collect(),
        state.views.search.cells_scroll,
        inner,
        buffer,
    );
}

pub fn draw_losses(state: &State, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let inner = frame(
        "Loss",
        "n: the network's half of the data, a: the architecture's",
        state.focus.pane == Pane::Losses,
        area,
        buffer,
    );
    match state.search_run() {
        Some(_) => plot::draw(
            &state.plot(Pane::Losses, 2 * usize::from(inner.width)),
            Marks::default(),
            inner,
            capabilities,
            buffer,
        ),
        None => placeholder(IDLE, inner, buffer),
    }
}
