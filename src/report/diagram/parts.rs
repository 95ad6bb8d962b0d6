//! Cuts a network into the parts that a person would count: its blocks, and the layers that stand alone.

use std::ops::Range;

use crate::graph::{Class, Graph, Item, NodeId, Op, ROOT, ScopeId, ScopeKind};
use crate::report::layers::{is_depthwise, is_minor};

/// What a layer or a block is built around. It chooses the colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Motif {
    Conv,
    Depthwise,
    Linear,
    Pool,
    Residual,
    Branches,
    Dense,
    Cell,
    Reduction,
    Other,
}

#[derive(Debug, Clone)]
pub struct Part {
    pub item: Item,
    /// Its own, and those of the norms and activations that follow it.
    pub nodes: Range<NodeId>,
    pub motif: Motif,
}

/// Whether a layer is only a note on the one before, as a norm or an activation is.
pub fn is_note(op: &Op) -> bool {
    is_minor(op)
        || op.class() == Class::Dropout
        || matches!(op, Op::Flatten | Op::Reshape(_) | Op::Pad(_) | Op::LocalResponseNorm(_))
}

impl Motif {
    pub fn of(graph: &Graph, item: Item) -> Self {
        match item {
            Item::Node(id) => Self::of_layer(graph, id),
            Item::Scope(id) => {
                Self::of_wiring(graph, id).unwrap_or_else(|| Self::of_chain(graph, graph.nodes_of(item)))
            }
        }
    }

    fn of_layer(graph: &Graph, id: NodeId) -> Self {
        match &graph.nodes[id].op {
            Op::Linear(_) => Self::Linear,
            _ if is_depthwise(graph, id) => Self::Depthwise,
            op if op.is_weighted() => Self::Conv,
            op if op.class() == Class::Pool => Self::Pool,
            _ => Self::Other,
        }
    }

    /// The most telling of some layers.
    pub fn of_chain(graph: &Graph, nodes: Range<NodeId>) -> Self {
        let is_there = |motif: &Self| nodes.clone().any(|id| Self::of_layer(graph, id) == *motif);
        [Self::Depthwise, Self::Conv, Self::Linear, Self::Pool].into_iter().find(is_there).unwrap_or(Self::Other)
    }

    /// From the outermost join, unless that is only a gate.
    fn of_wiring(graph: &Graph, id: ScopeId) -> Option<Self> {
        let scope = &graph.scopes[id];
        match scope.head.kind {
            ScopeKind::Residual => Some(Self::Residual),
            ScopeKind::Cell if halves(graph, id) => Some(Self::Reduction),
            ScopeKind::Cell => Some(Self::Cell),
            ScopeKind::Parallel if appends(graph, id) => Some(Self::Dense),
            ScopeKind::Parallel => Some(Self::Branches),
            ScopeKind::Gate => None,
            _ => match loose_join(graph, id) {
                Some(Op::Concat) => Some(Self::Branches),
                Some(Op::Add) => Some(Self::Residual),
                _ => scopes_in(graph, id).find_map(|inner| Self::of_wiring(graph, inner)),
            },
        }
    }

    pub fn is_cell(self) -> bool {
        matches!(self, Self::Cell | Self::Reduction)
    }

    /// A word for a block that has no name of its own.
    pub fn word(self) -> &'static str {
        match self {
            Self::Conv => "conv",
            Self::Depthwise => "separable",
            Self::Linear => "linear",
            Self::Pool => "pool",
            Self::Residual => "residual",
            Self::Branches => "branches",
            Self::Dense => "dense",
            Self::Cell => "normal cell",
            Self::Reduction => "reduction cell",
            Self::Other => "layers",
        }
    }
}

/// Whether a cell's output is smaller than that of the layer before it.
fn halves(graph: &Graph, cell: ScopeId) -> bool {
    let nodes = &graph.scopes[cell].nodes;
    graph.nodes[nodes.end - 1].shape.size()[0] < graph.nodes[nodes.start - 1].shape.size()[0]
}

/// Whether it concatenates its own input with what one branch makes of that.
fn appends(graph: &Graph, id: ScopeId) -> bool {
    let nodes = &graph.scopes[id].nodes;
    let join = &graph.nodes[nodes.end - 1];
    let keeps_input = matches!(join.inputs[..], [kept, made] if kept < nodes.start && made >= nodes.start);
    join.op == Op::Concat && keeps_input
}

/// The last join that lies directly in a scope. An import's does, where its branches do not nest.
fn loose_join(graph: &Graph, id: ScopeId) -> Option<&Op> {
    graph.scopes[id].children.iter().rev().find_map(|child| match *child {
        Item::Node(node) => Some(&graph.nodes[node].op).filter(|op| op.is_join()),
        Item::Scope(_) => None,
    })
}

fn scopes_in(graph: &Graph, id: ScopeId) -> impl Iterator<Item = ScopeId> {
    graph.scopes[id].children.iter().filter_map(|child| match *child {
        Item::Scope(inner) => Some(inner),
        Item::Node(_) => None,
    })
}

/// They cover every layer, in order.
pub fn of(graph: &Graph) -> Vec<Part> {
    let mut parts = Vec::new();
    collect(graph, ROOT, &mut parts);
    parts
}

fn collect(graph: &Graph, scope: ScopeId, parts: &mut Vec<Part>) {
    for &item in &graph.scopes[scope].children {
        let nodes = graph.nodes_of(item);
        match (item, parts.last_mut()) {
            (Item::Scope(id), _) if !is_whole(graph, id) => collect(graph, id, parts),
            (_, Some(last)) if graph.nodes[nodes.clone()].iter().all(|node| is_note(&node.op)) => {
                last.nodes.end = nodes.end;
            }
            _ => parts.push(Part { item, nodes, motif: Motif::of(graph, item) }),
        }
    }
}

/// Whether a scope is one part, rather than a container of parts.
fn is_whole(graph: &Graph, id: ScopeId) -> bool {
    let head = &graph.scopes[id].head;
    if head.kind == ScopeKind::Cell {
        return true;
    }
    // An import has few named blocks, but PyTorch numbers the members of a list.
    let is_numbered = |id: ScopeId| graph.scopes[id].head.name.parse::<usize>().is_ok();
    let is_list = |id: ScopeId| graph.scopes[id].head.kind == ScopeKind::Repeat;
    let is_block = match head.block {
        _ if head.kind.is_join() || loose_join(graph, id).is_some() => true,
        Some(_) => !is_list(id) && !scopes_in(graph, id).any(is_list),
        None => is_numbered(id) && !scopes_in(graph, id).any(is_numbered),
    };
    is_block && !spans_stages(graph, id)
}

/// Whether its maps come in three scales or more, as where one shortcut goes around most of a network.
fn spans_stages(graph: &Graph, id: ScopeId) -> bool {
    let mut smallest = usize::MAX;
    let mut largest = 0;
    for node in graph.nodes[graph.scopes[id].nodes.clone()].iter().filter(|node| node.op.window().is_some()) {
        let [height, width] = node.shape.size();
        if height > 1 && width > 1 {
            smallest = smallest.min(height);
            largest = largest.max(height);
        }
    }
    largest / smallest >= 3
}
