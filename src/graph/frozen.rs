//! Layers that keep their weights and running statistics while the others train.

use itertools::Itertools;

use super::{Graph, INPUT, Item, NodeId, Op, ROOT, Tap};
use crate::text;

/// Stands for every layer but the last.
pub const BACKBONE: &str = "backbone";

/// A frozen layer runs as it does in predicting, so a dropout among them drops nothing. The default is none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frozen(Vec<bool>);

impl Frozen {
    pub fn all(graph: &Graph) -> Self {
        Self(vec![true; graph.nodes.len()])
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.0.get(id).copied().unwrap_or(false)
    }

    pub fn set(&mut self, graph: &Graph, item: Item, is_frozen: bool) {
        self.0.resize(graph.nodes.len(), false);
        self.0[graph.nodes_of(item)].fill(is_frozen);
    }
}

impl Graph {
    /// The layers at or below each of `names`, which may be [`BACKBONE`].
    pub fn frozen(&self, names: &[String]) -> Result<Frozen, String> {
        let mut frozen = Frozen::default();
        for name in names {
            let nodes = if name == BACKBONE { self.backbone()? } else { self.nodes_below(name) };
            if !nodes.iter().any(|&id| self.has_tensors(id)) {
                return Err(self.nothing_to_freeze(name, &nodes));
            }
            for id in nodes {
                frozen.set(self, Item::Node(id), true);
            }
        }
        Ok(frozen)
    }

    fn has_tensors(&self, id: NodeId) -> bool {
        self.nodes[id].cost.params > 0
    }

    fn nothing_to_freeze(&self, name: &str, nodes: &[NodeId]) -> String {
        if !nodes.is_empty() || name == BACKBONE {
            return format!("`{}` has no weights to freeze", text::plain(name));
        }
        let parts =
            self.layers().filter(|&(id, _)| self.has_tensors(id)).filter_map(|(_, node)| node.path.split('.').next());
        text::unknown("part to freeze", name, &[BACKBONE].into_iter().chain(parts).unique().collect_vec())
    }

    /// All that comes before the last layer with weights, but for that layer's own dropout.
    fn backbone(&self) -> Result<Vec<NodeId>, String> {
        let last = self.layers().rev().find(|(_, node)| node.op.is_weighted()).map(|(id, _)| id);
        let mut head = self.scorer().or(last).ok_or("this network has no weights to freeze")?;
        while let Op::Dropout(_) | Op::Flatten = self.nodes[head - 1].op {
            head -= 1;
        }
        Ok((INPUT + 1..head).collect())
    }

    /// A final dot is allowed, so that a block which is itself called `backbone` can be named.
    fn nodes_below(&self, name: &str) -> Vec<NodeId> {
        let name = name.trim_end_matches('.');
        let within = self.find(name).map_or(0..0, |item| self.nodes_of(item));
        let prefix = format!("{name}.");
        let below = self.layers().filter(|(id, node)| within.contains(id) || node.path.starts_with(&prefix));
        below.map(|(id, _)| id).collect()
    }

    /// How many of an item's layers with tensors are frozen, and how many it has.
    pub fn count_frozen(&self, frozen: &Frozen, item: Item) -> (usize, usize) {
        let layers = self.nodes_of(item).filter(|&id| self.has_tensors(id));
        (layers.clone().filter(|&id| frozen.contains(id)).count(), layers.count())
    }

    /// The fewest names with which [`frozen`](Self::frozen) gives those layers' tensors again.
    pub fn frozen_names(&self, frozen: &Frozen) -> Vec<String> {
        let is_same = |other: &Frozen| {
            self.layers().all(|(id, _)| frozen.contains(id) == other.contains(id) || !self.has_tensors(id))
        };
        let backbone = vec![BACKBONE.to_owned()];
        if self.frozen(&backbone).is_ok_and(|other| is_same(&other)) {
            return backbone;
        }
        let mut names = Vec::new();
        self.name_frozen(frozen, Item::Scope(ROOT), &mut names);
        names
    }

    fn name_frozen(&self, frozen: &Frozen, item: Item, names: &mut Vec<String>) {
        let (count, total) = self.count_frozen(frozen, item);
        if count == 0 {
            return;
        }
        let path = self.path_of(item);
        let has_no_more = || self.nodes_below(path).into_iter().all(|id| frozen.contains(id) || !self.has_tensors(id));
        match item {
            Item::Scope(id) if count < total || self.find(path) != Some(item) || !has_no_more() => {
                for &child in &self.scopes[id].children {
                    self.name_frozen(frozen, child, names);
                }
            }
            _ if path == BACKBONE => names.push(format!("{path}.")),
            _ => names.push(path.to_owned()),
        }
    }

    pub fn trained_params(&self, frozen: &Frozen) -> u64 {
        self.layers().filter(|&(id, _)| !frozen.contains(id)).map(|(_, node)| node.cost.params).sum()
    }

    /// Those of the layers that learn.
    pub fn trained_taps(&self, frozen: &Frozen) -> Vec<Tap> {
        self.taps().into_iter().filter(|tap| !frozen.contains(tap.layer)).collect()
    }

    /// The last node whose values depend on the image alone, and through which all that follows sees the image. Training
    /// can start from its values. It is the input, unless some weights before it are frozen.
    pub fn last_constant(&self, frozen: &Frozen) -> NodeId {
        let consumers = self.consumers();
        let mut last = INPUT;
        let mut has_weights = false;
        // The furthest node that reads any before the current one.
        let mut reach = INPUT;
        for (id, node) in self.layers() {
            let is_random = matches!(node.op, Op::Dropout(_) | Op::StochasticDepth(_));
            if !frozen.contains(id) && (is_random || self.has_tensors(id)) {
                break;
            }
            has_weights |= node.op.is_weighted();
            reach = consumers[id - 1].iter().copied().fold(reach, usize::max);
            if has_weights && reach <= id {
                last = id;
            }
        }
        last
    }
}
