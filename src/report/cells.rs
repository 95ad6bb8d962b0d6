//! A cell drawn as a graph, and a search's losses.

use itertools::Itertools;

use super::plot::{Axis, Curve, Plot, Unit};
use crate::graph::{Cell, Genotype};
use crate::run::Run;
use crate::text;

/// An operation's name as a word and a size: `sep_conv_3x3` is `sep` and `3×3`.
pub fn short_name(operation: &str) -> [String; 2] {
    let operation = text::plain(operation);
    let (sizes, words): (Vec<&str>, Vec<&str>) =
        operation.split('_').partition(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    [
        words.first().copied().unwrap_or_default().to_owned(),
        sizes.first().map_or(String::new(), |size| size.replace('x', "×")),
    ]
}

/// Each state runs down a rail of its own. A row is an edge: it taps one rail, and leads to its node's.
pub fn drawing(cell: &Cell) -> Vec<String> {
    // Each row's label, the states that it taps, the rail that it leads to and its symbol there.
    let mut rows: Vec<(String, Vec<usize>, usize, char)> = Vec::new();
    for (state, node) in (2..).zip(&cell.nodes) {
        for (nth, (from, operation)) in node.edges.iter().enumerate() {
            let symbol = match (nth + 1 == node.edges.len(), nth) {
                (true, _) => {
                    if node.concatenates {
                        '⊞'
                    } else {
                        '⊕'
                    }
                }
                (false, 0) => '╮',
                (false, _) => '┤',
            };
            rows.push((short_name(operation).join(" "), vec![*from], state, symbol));
        }
    }
    rows.push(("output".to_owned(), cell.concat.clone(), 2 + cell.nodes.len(), '⊞'));
    let label_width = rows.iter().map(|(label, ..)| label.chars().count()).max().unwrap_or(0).max(8);
    let line = |(index, (label, taps, to, symbol)): (usize, &(String, Vec<usize>, usize, char))| {
        let first = taps.iter().copied().min().unwrap_or(0);
        let rail = |state: usize| match (
            taps.contains(&state),
            rows[index + 1..].iter().any(|(_, later, ..)| later.contains(&state)),
            state >= first,
        ) {
            (true, ..) => "●─",
            (false, true, true) => "┼─",
            (false, true, false) => "│ ",
            (false, false, true) => "──",
            (false, false, false) => "  ",
        };
        let number =
            if "⊕⊞".contains(*symbol) && index + 1 < rows.len() { format!(" {to}") } else { String::new() };
        format!("{label:<label_width$} {}{symbol}{number}", (0..*to).map(rail).join(""))
    };
    [format!("{:<label_width$} 0 1", "inputs")].into_iter().chain(rows.iter().enumerate().map(line)).collect()
}

/// Both cells, side by side, under their names.
pub fn side_by_side(genotype: &Genotype) -> Vec<String> {
    let [left, right] =
        [0, 1].map(|kind| [vec![format!("{} cell", ["Normal", "Reduction"][kind])], drawing(&genotype[kind])].concat());
    let width = left.iter().map(|line| line.chars().count()).max().unwrap_or(0) + 4;
    left.iter()
        .zip_longest(&right)
        .map(|pair| pair.map_any(String::as_str, String::as_str).or("", ""))
        .map(|(left, right)| format!("{left:<width$}{right}"))
        .collect()
}

/// The loss on the half of the data that the network learns from, and on the half that the architecture does.
pub fn losses(run: &Run, points: usize) -> Plot {
    let groups = super::runs::groups(&[run]);
    let plot = super::charts::CurveOptions::default().plot(&groups, points);
    let found = &run.metrics.architectures;
    let chunks = found.chunks(found.len().div_ceil(points / 4 + 1).max(1));
    let mean = |chunk: &[crate::run::Architecture]| {
        [chunk.iter().map(|at| at.step as f64).sum::<f64>(), chunk.iter().map(|at| f64::from(at.loss)).sum()]
            .map(|sum| sum / chunk.len() as f64)
    };
    let architecture = Curve {
        label: "architecture's half".to_owned(),
        tag: "a".to_owned(),
        style: 1,
        points: chunks.map(mean).collect(),
        ..Curve::default()
    };
    let network =
        plot.curves.into_iter().map(|curve| Curve { label: "network's half".to_owned(), tag: "n".to_owned(), ..curve });
    let y = Axis::around("loss", Unit::Plain, false, [0.0, plot.y.value_at(1.0)]);
    Plot { title: "losses".to_owned(), curves: network.chain([architecture]).collect(), y, ..plot }
}
