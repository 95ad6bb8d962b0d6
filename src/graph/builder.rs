//! The one way to make a [`Graph`]: it checks each shape and limit as layers arrive.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::{Cost, Graph, Item, Node, NodeId, Op, ROOT, Scope, ScopeHead, ScopeId, Shape, Shared};
use crate::text;

pub const MAX_LAYERS: usize = 100_000;

pub struct Builder {
    graph: Graph,
    current: ScopeId,
    total: Cost,
    /// The hash of each layer's dotted name.
    paths: HashSet<u64, FixedState>,
}

fn hash(path: &str) -> u64 {
    FixedState::default().hash_one(path)
}

impl Builder {
    pub fn new(input: Shape) -> Self {
        let node = Node {
            name: "input".to_owned(),
            path: "input".to_owned(),
            op: Op::Input,
            inputs: vec![],
            shape: input,
            scope: ROOT,
            cost: Cost::default(),
            shared: vec![],
        };
        let root = Scope {
            head: ScopeHead::default(),
            path: String::new(),
            parent: None,
            children: vec![],
            nodes: 1..1,
            cost: Cost::default(),
        };
        Self::resume(&Graph { nodes: vec![node], scopes: vec![root], outputs: vec![] })
    }

    /// Carries on at the end of a finished graph.
    pub fn resume(graph: &Graph) -> Self {
        let paths = graph.layers().map(|(_, node)| hash(&node.path)).collect();
        Self { graph: graph.clone(), current: ROOT, total: graph.total(), paths }
    }

    pub fn shape(&self, id: NodeId) -> &Shape {
        &self.graph.nodes[id].shape
    }

    pub fn op(&self, id: NodeId) -> &Op {
        &self.graph.nodes[id].op
    }

    pub fn path(&self, id: NodeId) -> &str {
        &self.graph.nodes[id].path
    }

    /// The id that the next layer gets.
    pub fn next_node(&self) -> NodeId {
        self.graph.nodes.len()
    }

    pub fn next_scope(&self) -> ScopeId {
        self.graph.scopes.len()
    }

    /// The dotted name and the last node of each closed scope that has a name, and ends at node `first` or later.
    pub fn closed_scopes(&self, first: NodeId) -> impl Iterator<Item = (&str, NodeId)> {
        let scopes = &self.graph.scopes;
        let around = self.graph.ancestors(Item::Node(first)).map(|id| &scopes[id]);
        let later = &scopes[scopes.partition_point(|scope| scope.nodes.start <= first)..];
        let closed = around.chain(later).filter(|scope| !scope.nodes.is_empty());
        closed.filter(|scope| !scope.head.name.is_empty()).map(|scope| (scope.path.as_str(), scope.nodes.end - 1))
    }

    /// The dotted name that `name` would get in the open scope.
    pub fn path_for(&self, name: &str) -> String {
        match (self.graph.scopes[self.current].path.as_str(), name) {
            (path, "") => path.to_owned(),
            ("", name) => text::plain(name).into_owned(),
            (path, name) => [path, ".", &text::plain(name)].concat(),
        }
    }

    pub fn open(&mut self, mut head: ScopeHead) {
        let start = self.graph.nodes.len();
        let id = self.graph.scopes.len();
        let path = self.path_for(&head.name);
        if let Cow::Owned(plain) = text::plain(&head.name) {
            head.name = plain;
        }
        let parent = Some(self.current);
        self.graph.scopes.push(Scope {
            head,
            path,
            parent,
            children: vec![],
            nodes: start..start,
            cost: Cost::default(),
        });
        self.current = id;
    }

    /// Whether one of the open scope's children starts at this node.
    pub fn has_child_at(&self, first: NodeId) -> bool {
        self.graph.scopes[self.current].children.iter().any(|&child| self.graph.nodes_of(child).start == first)
    }

    /// Opens a scope with no name around the open one's last children, from the one that starts at node `first`.
    pub fn enclose(&mut self, first: NodeId, head: ScopeHead) {
        let outer = self.current;
        let graph = &mut self.graph;
        let kept = graph.scopes[outer].children.partition_point(|&child| graph.nodes_of(child).start < first);
        let children = graph.scopes[outer].children.split_off(kept);
        let id = outer + 1 + graph.scopes[outer + 1..].partition_point(|scope| scope.nodes.start < first);
        let path = graph.scopes[outer].path.clone();
        let scope = Scope { head, path, parent: None, children, nodes: first..first, cost: Cost::default() };
        // Scopes stay in the order in which they start, so each that is now inside moves up by one.
        graph.scopes.insert(id, scope);
        let moved = |scope: ScopeId| if scope == outer { id } else { scope + 1 };
        for scope in &mut graph.scopes[id..] {
            scope.parent = Some(scope.parent.map_or(outer, moved));
            for child in &mut scope.children {
                if let Item::Scope(inner) = child {
                    *inner += 1;
                }
            }
        }
        for node in &mut graph.nodes[first..] {
            node.scope = moved(node.scope);
        }
        self.current = id;
    }

    /// Closes the open scope, and drops it if it is empty.
    pub fn close(&mut self) {
        let id = self.current;
        let end = self.graph.nodes.len();
        let scope = &mut self.graph.scopes[id];
        let Some(parent) = scope.parent else { return };
        scope.nodes.end = end;
        if scope.children.is_empty() {
            self.graph.scopes.truncate(id);
        } else {
            self.graph.scopes[parent].children.push(Item::Scope(id));
        }
        self.current = parent;
    }

    pub fn add(&mut self, name: &str, op: Op, inputs: &[NodeId]) -> Result<NodeId, String> {
        let id = self.graph.nodes.len();
        if id > MAX_LAYERS {
            return Err("the network has more than 100,000 layers, which is the limit".to_owned());
        }
        let shapes: SmallVec<[&Shape; 2]> = inputs.iter().map(|&input| &self.graph.nodes[input].shape).collect();
        let shape = op.output(&shapes)?;
        let cost = op.cost(shapes.first().unwrap_or(&&shape), &shape)?;
        drop(shapes);
        self.total = self.total.checked_add(cost).ok_or("the network is too large to count: it overflows 64 bits")?;
        let path = self.path_for(name);
        if !self.paths.insert(hash(&path)) && self.graph.layers().any(|(_, node)| node.path == path) {
            return Err(format!("two layers are named `{path}`; give one of them another name"));
        }
        let name = text::plain(name).into_owned();
        self.graph.nodes.push(Node {
            name,
            path,
            op,
            inputs: inputs.to_vec(),
            shape,
            scope: self.current,
            cost,
            shared: vec![],
        });
        self.graph.scopes[self.current].children.push(Item::Node(id));
        Ok(id)
    }

    /// Adds a copy of a closed scope that has a name and reads one node, and gives the copy's last node. The copy reads
    /// `input`, which has the same shape. Adds nothing if that would pass a limit.
    pub fn copy_scope(&mut self, original: ScopeId, name: &str, input: NodeId) -> Option<NodeId> {
        let path = self.path_for(name);
        let graph = &mut self.graph;
        let nodes = graph.scopes[original].nodes.clone();
        if graph.nodes.len() + nodes.len() > MAX_LAYERS {
            return None;
        }
        let mut costs = graph.nodes[nodes.clone()].iter().map(|node| node.cost);
        self.total = costs.try_fold(self.total, Cost::checked_add)?;
        let copy = graph.scopes.len();
        let node_shift = graph.nodes.len() - nodes.start;
        let scope_shift = copy - original;
        let old_prefix = graph.scopes[original].path.len();
        let renamed = |old: &str| [&path, &old[old_prefix..]].concat();
        for id in original..copy {
            let scope = &graph.scopes[id];
            if scope.nodes.start >= nodes.end {
                break;
            }
            let moved = |&child: &Item| match child {
                Item::Node(id) => Item::Node(id + node_shift),
                Item::Scope(id) => Item::Scope(id + scope_shift),
            };
            graph.scopes.push(Scope {
                head: scope.head.clone(),
                path: renamed(&scope.path),
                parent: scope.parent.map(|parent| parent + scope_shift),
                children: scope.children.iter().map(moved).collect(),
                nodes: scope.nodes.start + node_shift..scope.nodes.end + node_shift,
                cost: Cost::default(),
            });
        }
        graph.scopes[copy].head.name = text::plain(name).into_owned();
        graph.scopes[copy].parent = Some(self.current);
        graph.scopes[self.current].children.push(Item::Scope(copy));
        for id in nodes.clone() {
            let node = &graph.nodes[id];
            let path = renamed(&node.path);
            self.paths.insert(hash(&path));
            let moved = |old: &NodeId| if nodes.contains(old) { old + node_shift } else { input };
            graph.nodes.push(Node {
                name: node.name.clone(),
                path,
                op: node.op.clone(),
                inputs: node.inputs.iter().map(moved).collect(),
                shape: node.shape.clone(),
                scope: node.scope + scope_shift,
                cost: node.cost,
                shared: Vec::new(),
            });
        }
        Some(graph.nodes.len() - 1)
    }

    /// Marks the tensors that a layer has in common with others.
    pub fn share(&mut self, id: NodeId, shared: &[Shared]) {
        self.graph.nodes[id].shared = shared.to_vec();
    }

    /// Settles the automatic biases and adds up each scope. `outputs` must not be empty.
    pub fn finish(mut self, outputs: Vec<NodeId>) -> Graph {
        while self.current != ROOT {
            self.close();
        }
        let mut graph = self.graph;
        graph.outputs = outputs;
        graph.scopes[ROOT].nodes.end = graph.nodes.len();
        // For each node, whether only batch norms read it; `None` if nothing does.
        let mut is_normalised = vec![None; graph.nodes.len()];
        for node in &graph.nodes {
            for &input in &node.inputs {
                is_normalised[input] = Some(is_normalised[input] != Some(false) && matches!(node.op, Op::BatchNorm(_)));
            }
        }
        for (id, is_normalised) in is_normalised.into_iter().enumerate().skip(1) {
            let mut is_stale = !graph.nodes[id].shared.is_empty();
            if let Some(bias) = graph.nodes[id].op.bias_mut().filter(|bias| bias.automatic) {
                bias.present = is_normalised != Some(true);
                is_stale = true;
            }
            let node = &graph.nodes[id];
            if is_stale && let Ok(cost) = node.op.cost(graph.input_of(id), &node.shape) {
                graph.nodes[id].cost = cost;
            }
        }
        graph.count_shared_tensors_once();
        // Children come after their parents, so this order sums from the leaves up.
        for id in (0..graph.scopes.len()).rev() {
            graph.scopes[id].cost = graph.scopes[id].children.iter().map(|&child| graph.cost_of(child)).sum();
        }
        graph
    }
}
