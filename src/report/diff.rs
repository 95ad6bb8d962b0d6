//! Two networks aligned by stage: the parts that work at the same fraction of the input's size.

use itertools::Itertools;
use serde::Serialize;

use super::numbers::{Numbers, ratio};
use super::table::Table;
use crate::graph::Graph;

#[derive(Debug, Clone, Serialize)]
pub struct Row {
    pub stage: String,
    /// For each network, unless it has no such stage.
    pub sides: [Option<Side>; 2],
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Side {
    pub output: String,
    /// Convolutions and linear layers.
    pub layers: u64,
    pub params: u64,
    pub macs: u64,
}

/// The stages in order, and last the totals.
pub fn rows(graphs: [&Graph; 2]) -> Vec<Row> {
    let stages = graphs.map(Graph::stages);
    let side = |index: usize, wanted: &dyn Fn(Option<u32>) -> bool| {
        let graph = graphs[index];
        let mut side = None::<Side>;
        for stage in stages[index].iter().filter(|stage| wanted(stage.halvings)) {
            let side = side.get_or_insert_default();
            side.output = graph.nodes[stage.nodes.end - 1].shape.to_string();
            side.layers += graph.nodes[stage.nodes.clone()].iter().filter(|node| node.op.is_weighted()).count() as u64;
            (side.params, side.macs) = (side.params + stage.cost.params, side.macs + stage.cost.macs);
        }
        side
    };
    let row = |stage: String, wanted: &dyn Fn(Option<u32>) -> bool| Row {
        stage,
        sides: [0, 1].map(|index| side(index, wanted)),
    };
    let levels =
        stages.iter().flatten().map(|stage| stage.halvings).unique().sorted_by_key(|level| level.unwrap_or(u32::MAX));
    let name = |level: Option<u32>| match level {
        None => "head".to_owned(),
        Some(0) => "full size".to_owned(),
        Some(halvings) => format!("1/{} size", 1_u128 << halvings.min(127)),
    };
    levels.map(|level| row(name(level), &|other| other == level)).chain([row("total".to_owned(), &|_| true)]).collect()
}

pub fn table(rows: &[Row], numbers: Numbers) -> Table {
    let cells = |row: &Row| {
        let both = |cell: &dyn Fn(&Side) -> String| {
            row.sides.each_ref().map(|side| side.as_ref().map_or_else(|| "–".to_owned(), cell))
        };
        let compared = |count: fn(&Side) -> u64| {
            let [first, second] = row.sides.each_ref().map(|side| side.as_ref().map_or(0, count));
            both(&|side| numbers.count(count(side))).into_iter().chain([ratio(first, second)])
        };
        let described = both(&|side| side.output.clone()).into_iter().chain(both(&|side| side.layers.to_string()));
        [row.stage.clone()]
            .into_iter()
            .chain(described)
            .chain(compared(|side| side.params))
            .chain(compared(|side| side.macs))
            .collect()
    };
    let headings = [
        "stage",
        ">A output",
        ">B output",
        ">A layers",
        ">B layers",
        ">A params",
        ">B params",
        ">B/A",
        ">A MACs",
        ">B MACs",
        ">B/A",
    ];
    let mut table = Table { rows: rows.iter().map(cells).collect(), ..Table::new(headings) };
    table.total = table.rows.pop();
    table
}
