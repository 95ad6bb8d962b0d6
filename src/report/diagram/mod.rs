//! A network as a picture: the profile of the whole, and the wiring of one block.
//!
//! Both come from the graph alone, as plain boxes and links. The screen draws them with cells, and `svg` for a slide.

mod lanes;
mod layout;
mod parts;
mod profile;
mod subject;
mod svg;
mod wiring;

pub use layout::{Extent, Layout, Metrics, Placed};
pub use parts::Motif;
pub use profile::Section;
pub use subject::Subject;
pub use svg::figure;
pub use wiring::{Detail, Role, Step};

use self::parts::Part;
use crate::graph::{Graph, Item, NodeId, ROOT};

pub struct Diagram<'a> {
    graph: &'a Graph,
    parts: Vec<Part>,
    /// What the shares are shares of.
    pub cost_name: &'static str,
    /// For each node, the cost of all before it; and last the total.
    costs_before: Vec<f64>,
    /// How many layers read each node.
    readers: Vec<u32>,
}

impl<'a> Diagram<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self::with_cost(graph, "MACs", |id| graph.nodes[id].cost.macs as f64)
    }

    pub fn with_cost(graph: &'a Graph, cost_name: &'static str, cost_of: impl Fn(NodeId) -> f64) -> Self {
        let mut costs_before = vec![0.0];
        let mut readers = vec![0; graph.nodes.len()];
        for (id, node) in graph.nodes.iter().enumerate() {
            costs_before.push(costs_before[id] + cost_of(id));
            for &input in &node.inputs {
                readers[input] += 1;
            }
        }
        Self { graph, parts: parts::of(graph), cost_name, costs_before, readers }
    }

    /// The block or main layer after the one that holds `item`, or the one before it.
    pub fn next_part(&self, item: Item, is_forward: bool) -> Option<Item> {
        let index = self.part_index(self.graph.nodes_of(item).start);
        let is_above =
            item == Item::Scope(ROOT) || self.graph.nodes_of(item).len() > self.parts.get(index)?.nodes.len();
        let wanted = if is_forward { index + usize::from(!is_above) } else { index.checked_sub(1)? };
        self.parts.get(wanted).map(|part| part.item)
    }

    /// The next layer that has a box or a sign of its own. From a block, going forward, that is its first.
    pub fn next_layer(&self, item: Item, is_forward: bool) -> Option<Item> {
        let here = self.graph.nodes_of(item).start;
        let is_drawn = |&id: &NodeId| !parts::is_note(&self.graph.nodes[id].op);
        let found = if is_forward {
            (here + usize::from(matches!(item, Item::Node(_)))..self.graph.nodes.len()).find(is_drawn)
        } else {
            (1..here).rfind(is_drawn)
        };
        found.map(Item::Node)
    }

    fn part_index(&self, node: NodeId) -> usize {
        self.parts.partition_point(|part| part.nodes.start <= node).saturating_sub(1)
    }
}
