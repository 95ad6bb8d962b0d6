//! Stages: the runs of a network that work at one resolution.

use std::ops::Range;

use super::{Cost, Graph, Item, NodeId, ROOT, ScopeId, ScopeKind};

#[derive(Debug, Clone, PartialEq)]
pub struct Stage {
    /// How many times the input has been halved, or `None` for the head, which has no map left.
    pub halvings: Option<u32>,
    pub nodes: Range<NodeId>,
    pub cost: Cost,
}

impl Graph {
    /// A block is never cut: it belongs to the resolution of its output.
    pub fn stages(&self) -> Vec<Stage> {
        let fields = self.fields();
        let mut units = Vec::new();
        self.collect_units(ROOT, &mut units);
        let mut stages: Vec<Stage> = Vec::new();
        for unit in units {
            let nodes = self.nodes_of(unit);
            let last = self.last_node(unit);
            let shape = &self.nodes[last].shape;
            let is_map = shape.dims().len() == 3 && shape.size() != [1, 1];
            let stride =
                fields[last].map_or(self.input().size()[0] as f64 / shape.size()[0] as f64, |f| f.stride[0] as f64);
            let halvings = is_map.then(|| stride.log2().round().max(0.0) as u32);
            match stages.last_mut() {
                Some(stage) if stage.halvings == halvings => {
                    stage.nodes.end = nodes.end;
                    stage.cost = [stage.cost, self.cost_of(unit)].into_iter().sum();
                }
                _ => stages.push(Stage { halvings, nodes, cost: self.cost_of(unit) }),
            }
        }
        stages
    }

    fn collect_units(&self, scope: ScopeId, units: &mut Vec<Item>) {
        for &child in &self.scopes[scope].children {
            match child {
                Item::Scope(id) if self.scopes[id].head.block.is_none() && self.is_chain(id) => {
                    self.collect_units(id, units);
                }
                unit => units.push(unit),
            }
        }
    }

    fn is_chain(&self, scope: ScopeId) -> bool {
        matches!(self.scopes[scope].head.kind, ScopeKind::Sequence | ScopeKind::Repeat)
    }
}
