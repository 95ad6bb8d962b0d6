//! Two networks stage by stage: a line for each, so that their bars lie one above the other.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{self, BOLD, FAINT, PLAIN};
use super::pane::{clip, frame, put_all, scrolled};
use crate::app::{self, State};
use crate::report::diff::{self, Row, Side};
use crate::report::numbers::{Numbers, bar, ratio};
use crate::report::table::Table;

const LETTERS: [&str; 2] = ["A", "B"];
const COUNTS: [fn(&Side) -> u64; 2] = [|side| side.params, |side| side.macs];

const GAP: &str = "  ";
const LEAST_BAR: usize = 5;
/// The columns of layers and of outputs, which give way in that order.
const DISPENSABLE: [usize; 2] = [3, 2];

/// A cell and the gap after it. A column that has given way has neither.
fn spaced(cell: &str) -> String {
    if cell.is_empty() { String::new() } else { format!("{cell}{GAP}") }
}

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    let inner = frame("Stage by stage", "", true, area, buffer);
    let sides = state.views.compare.sides(&state.bench.shown);
    let rows = diff::rows(sides.each_ref().map(|side| &*side.graph));
    let numbers = if inner.width < 110 && state.numbers == Numbers::Exact { Numbers::Short } else { state.numbers };

    let mut table = Table::new(["stage", "", ">output", ">layers", ">params", ">B/A", ">MACs", ">B/A"]);
    for row in &rows {
        table.rows.extend([0, 1].map(|side| cells(row, side, numbers)));
    }
    let mut table = table.aligned(str::to_owned);
    let spare = |table: &[Vec<String>]| {
        let used: usize = table[0].iter().map(|cell| spaced(cell).width()).sum();
        usize::from(inner.width).saturating_sub(used + GAP.len())
    };
    for column in DISPENSABLE {
        if spare(&table) < 2 * LEAST_BAR {
            for cells in &mut table {
                cells[column].clear();
            }
        }
    }
    let bar_width = spare(&table) / 2;

    let mut lines = vec![names(&sides, inner.width), line(&table[0], [0.0; 2], bar_width, [BOLD; 3])];
    let has_room = usize::from(inner.height) > 2 + 3 * rows.len();
    let (stages, total) = rows.split_at(rows.len() - 1);
    for (index, row) in rows.iter().enumerate() {
        if has_room {
            lines.push(Line::default());
        }
        // The totals have a scale of their own, or they would dwarf the stages.
        let is_total = index == stages.len();
        let peers = if is_total { total } else { stages };
        for side in [0, 1] {
            let styles = [look::of_curve(side), if is_total { BOLD } else { PLAIN }, FAINT];
            lines.push(line(&table[1 + 2 * index + side], shares(row, side, peers), bar_width, styles));
        }
    }
    // The totals stay in sight while the stages scroll.
    let totals = lines.split_off(lines.len() - 2);
    let [above, below] = Layout::vertical([Max(lines.len() as u16), Length(2)]).areas(inner);
    scrolled(lines, state.views.compare.scroll, above, buffer);
    put_all(totals, below, buffer);
}

/// The inputs' shapes give way to the names, and then A's name to B's.
fn names(sides: &[app::Side; 2], width: u16) -> Line<'static> {
    let width = usize::from(width);
    let named = |index: usize| format!("{} {}", LETTERS[index], sides[index].title);
    let mut names = [0, 1].map(|index| format!("{}  {}", named(index), sides[index].graph.input()));
    if names[0].width() + names[1].width() + 3 > width {
        names = [0, 1].map(named);
    }
    let first = clip(&names[0], width.saturating_sub(names[1].width() + 3).max(width / 3));
    let second = clip(&names[1], width.saturating_sub(first.width() + 3));
    Line::from(vec![
        Span::styled(first + "   ", look::of_curve(0).bold()),
        Span::styled(second, look::of_curve(1).bold()),
    ])
}

/// The stage is named on A's line, and the ratios are on B's.
fn cells(row: &Row, side: usize, numbers: Numbers) -> Vec<String> {
    let own = row.sides[side].as_ref();
    let mut cells = vec![
        if side == 0 { row.stage.clone() } else { String::new() },
        LETTERS[side].to_owned(),
        own.map(|own| own.output.clone()).unwrap_or_default(),
        own.map(|own| own.layers.to_string()).unwrap_or_default(),
    ];
    for count in COUNTS {
        let [first, second] = row.sides.each_ref().map(|side| side.as_ref().map_or(0, count));
        cells.push(own.map_or("–".to_owned(), |own| numbers.count(count(own))));
        cells.push(if side == 1 { ratio(first, second) } else { String::new() });
    }
    cells
}

/// Each count as a share of the largest among `peers`.
fn shares(row: &Row, side: usize, peers: &[Row]) -> [f64; 2] {
    COUNTS.map(|count| {
        let largest = peers.iter().flat_map(|peer| peer.sides.iter().flatten()).map(count).max().unwrap_or(0);
        row.sides[side].as_ref().map_or(0, count) as f64 / largest.max(1) as f64
    })
}

fn line(
    cells: &[String],
    shares: [f64; 2],
    bar_width: usize,
    [colour, of_figures, of_ratios]: [Style; 3],
) -> Line<'static> {
    let cell = |index: usize, style| Span::styled(spaced(&cells[index]), style);
    let [params, macs] =
        shares.map(|share| Span::styled(spaced(&format!("{:<bar_width$}", bar(share, bar_width))), colour));
    Line::from(vec![
        cell(0, BOLD),
        cell(1, colour),
        cell(2, of_figures),
        cell(3, of_figures),
        cell(4, of_figures),
        cell(5, of_ratios),
        params,
        cell(6, of_figures),
        cell(7, of_ratios),
        macs,
    ])
}
