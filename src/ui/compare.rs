//! Two networks stage by stage: a line for each, so that their bars lie one above the other.

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, BOLD, FAINT, PLAIN};
use super::pane::{clip, frame, put_all, scrolled};
use crate::app::State;
use crate::report::diff::{self, Row, Side};
use crate::report::numbers::{Numbers, bar, ratio};
use crate::report::table::Table;

const COUNTS: [fn(&Side) -> u64; 2] = [|side| side.params, |side| side.macs];

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let inner = frame("Stage by stage", "", true, area, buffer);
    let sides = state.views.compare.sides(&state.bench.shown);
    let rows = diff::rows(sides.each_ref().map(|side| &*side.graph));
    let numbers = if inner.width < 110 && state.numbers == Numbers::Exact { Numbers::Short } else { state.numbers };
    let cells = |(row, index): (&Row, usize)| {
        let side = row.sides[index].as_ref();
        let counts = COUNTS.into_iter().flat_map(|count| {
            let [first, second] = row.sides.each_ref().map(|side| side.as_ref().map_or(0, count));
            [
                side.map_or("–".to_owned(), |side| numbers.count(count(side))),
                if index == 1 { ratio(first, second) } else { String::new() },
            ]
        });
        let described = side.map_or(Default::default(), |side| [side.output.clone(), side.layers.to_string()]);
        [if index == 0 { row.stage.clone() } else { String::new() }, ["A", "B"][index].to_owned()]
            .into_iter()
            .chain(described)
            .chain(counts)
            .collect()
    };
    let pairs = || rows.iter().cartesian_product(0..2);
    let table = Table {
        rows: pairs().map(cells).collect(),
        ..Table::new(["stage", "", ">output", ">conv+fc", ">params", ">B/A", ">MACs", ">B/A"])
    };
    let table = table.aligned(str::to_owned);
    let width =
        usize::from(inner.width).saturating_sub(table[0].iter().map(|cell| cell.width() + 1).sum::<usize>() + 2) / 2;

    let line = |cells: &Vec<String>, pair: Option<(&Row, usize)>| {
        let is_total = pair.is_some_and(|(row, _)| rows.last().is_some_and(|total| std::ptr::eq(row, total)));
        let (colour, style) =
            pair.map_or((BOLD, BOLD), |(_, index)| (look::of_curve(index), if is_total { BOLD } else { PLAIN }));
        // The totals have a scale of their own, or they would dwarf the stages.
        let peers = if is_total { &rows[rows.len() - 1..] } else { &rows[..rows.len() - 1] };
        let bar = |count: fn(&Side) -> u64| {
            let largest = peers.iter().flat_map(|row| row.sides.iter().flatten()).map(count).max().unwrap_or(0).max(1);
            let own = pair.and_then(|(row, index)| row.sides[index].as_ref()).map_or(0, count);
            Span::styled(format!("{:<width$} ", bar(own as f64 / largest as f64, width)), colour)
        };
        let cell = |index: usize, style| Span::styled(format!("{} ", cells[index]), style);
        let ratio = if pair.is_some() { FAINT } else { BOLD };
        Line::from(vec![
            cell(0, BOLD),
            cell(1, colour),
            cell(2, style),
            cell(3, style),
            cell(4, style),
            cell(5, ratio),
            bar(COUNTS[0]),
            cell(6, style),
            cell(7, ratio),
            bar(COUNTS[1]),
        ])
    };
    let room = usize::from(inner.width).saturating_sub(30 + sides[0].title.width().min(23)).max(23);
    let name = |(index, side): (usize, &crate::app::Side)| {
        Span::styled(
            format!("{} {}  {}   ", ["A", "B"][index], clip(&side.title, room), side.graph.input()),
            look::of_curve(index).bold(),
        )
    };
    let mut lines = vec![sides.iter().enumerate().map(name).collect(), line(&table[0], None)];
    let has_room = usize::from(inner.height) > 2 + 3 * rows.len();
    for (cells, pair) in table[1..].iter().zip(pairs()) {
        lines.extend((has_room && pair.1 == 0).then(Line::default));
        lines.push(line(cells, Some(pair)));
    }
    // The totals stay in sight while the stages scroll.
    let totals = lines.split_off(lines.len() - 2);
    let [stages, below] = Layout::vertical([Max(lines.len() as u16), Length(2)]).areas(inner);
    scrolled(lines, state.views.compare.scroll, stages, buffer);
    put_all(totals, below, buffer);
}
