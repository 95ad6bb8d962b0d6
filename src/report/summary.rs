//! A whole network at a glance: its layers, totals and training memory.

use serde_json::{Value, json};

use super::layers::{Cells, Column};
use super::numbers::{Numbers, brief_time};
use super::table::Table;
use crate::graph::{Graph, Item, NodeId, ROOT};
use crate::run::{Memory, Timing};
use crate::text;

pub fn table(cells: Cells<'_>, layers: &[NodeId], columns: &[Column]) -> Table {
    let row = |&id: &NodeId| columns.iter().map(|&column| cells.text(Item::Node(id), column)).collect();
    let total = |&column: &Column| match column {
        Column::Layer => "total".to_owned(),
        Column::Params | Column::Macs | Column::Memory | Column::Forward | Column::Backward | Column::Speed => {
            cells.text(Item::Scope(ROOT), column)
        }
        _ => String::new(),
    };
    Table {
        columns: columns.iter().map(|column| (column.heading().to_owned(), column.align())).collect(),
        rows: layers.iter().map(row).collect(),
        total: Some(columns.iter().map(total).collect()),
    }
}

/// The totals, a labelled line each.
pub fn totals(graph: &Graph, numbers: Numbers, memory: Option<&Memory>) -> Vec<(&'static str, String)> {
    let cost = graph.total();
    let mut lines = vec![("params", numbers.count(cost.params))];
    if cost.statistics > 0 {
        lines[0].1 += &format!(", and {} running statistics", numbers.count(cost.statistics));
    }
    lines.push((
        "MACs",
        format!("{} for one sample, or {} FLOPs", numbers.count(cost.macs), numbers.count(cost.macs.saturating_mul(2))),
    ));
    lines.extend(incomplete(graph).map(|warning| ("warning", warning)));
    lines.push(("depth", format!("{} with weights on the longest path", text::counted(graph.depth(), "layer"))));
    lines.extend(memory.map(|memory| ("memory", memory_line(memory))));
    lines
}

/// Says so when the totals leave something out.
pub fn incomplete(graph: &Graph) -> Option<String> {
    let unknown = graph.total().unknown as usize;
    (unknown > 0).then(|| {
        format!("the totals are incomplete: they leave out {} of unknown cost", text::counted(unknown, "layer"))
    })
}

pub fn memory_line(memory: &Memory) -> String {
    let items = memory.items().map(|(name, bytes)| format!("{name} {}", text::bytes(bytes)));
    format!("{} to train at batch {}: {}", text::bytes(memory.total()), memory.batch, items.join(", "))
}

pub fn timing_line(timing: &Timing) -> String {
    format!("{} for a training step at batch {} ({})", brief_time(timing.step), timing.batch, timing.device)
}

pub fn json(name: &str, cells: Cells<'_>, layers: &[NodeId], memory: Option<&Memory>) -> Value {
    let graph = cells.graph;
    let total = cells.graph.total();
    let dims = |id: NodeId| graph.nodes[id].shape.elements().map(|_| graph.nodes[id].shape.dims());
    let layer = |&id: &NodeId| {
        let node = &graph.nodes[id];
        let field = cells.fields[id];
        let mut layer = json!({
            "name": node.path,
            "type": node.op.kind(),
            "output": dims(id),
            "params": node.cost.params,
            "macs": (node.cost.unknown == 0).then_some(node.cost.macs),
            "receptive_field": field.map(|field| field.size),
            "stride": field.map(|field| field.stride),
            "activation_bytes": cells.key(Item::Node(id), Column::Memory),
        });
        for (key, column) in [("forward_us", Column::Forward), ("backward_us", Column::Backward)] {
            if let Some(nanoseconds) = cells.key(Item::Node(id), column) {
                layer[key] = json!(nanoseconds as f64 / 1e3);
            }
        }
        layer
    };
    let mut summary = json!({
        "model": name,
        "input": graph.input().dims(),
        "output": dims(graph.outputs[0]),
        "outputs": graph.outputs.iter().map(|&id| dims(id)).collect::<Vec<_>>(),
        "params": total.params,
        "macs": total.macs,
        "running_statistics": total.statistics,
        "incomplete": total.unknown > 0,
        "training_bytes": memory,
        "layers": layers.iter().map(layer).collect::<Vec<_>>(),
    });
    if let Some(timing) = cells.timing {
        summary["timing"] = json!({"batch": timing.batch, "device": timing.device, "step_us": timing.step * 1e6});
    }
    summary
}
