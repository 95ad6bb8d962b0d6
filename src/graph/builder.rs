//! The one way to make a [`Graph`]: it checks each shape and limit as layers arrive.

use std::collections::HashSet;

use super::{Cost, Graph, INPUT, Item, Node, NodeId, Op, ROOT, Scope, ScopeHead, ScopeId, Shape, Shared};
use crate::text;

pub const MAX_LAYERS: usize = 100_000;

pub struct Builder {
    graph: Graph,
    current: ScopeId,
    total: Cost,
    paths: HashSet<String>,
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
        let paths = graph.layers().map(|(_, node)| node.path.clone()).collect();
        Self { graph: graph.clone(), current: ROOT, total: graph.total(), paths }
    }

    pub fn shape(&self, id: NodeId) -> &Shape {
        &self.graph.nodes[id].shape
    }

    pub fn op(&self, id: NodeId) -> &Op {
        &self.graph.nodes[id].op
    }

    /// The dotted name that `name` would get in the open scope.
    pub fn path_for(&self, name: &str) -> String {
        match (self.graph.scopes[self.current].path.as_str(), name) {
            (path, "") => path.to_owned(),
            ("", name) => text::plain(name).into_owned(),
            (path, name) => format!("{path}.{}", text::plain(name)),
        }
    }

    pub fn open(&mut self, mut head: ScopeHead) {
        let start = self.graph.nodes.len();
        let id = self.graph.scopes.len();
        let path = self.path_for(&head.name);
        head.name = text::plain(&head.name).into_owned();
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
        let shapes: Vec<&Shape> = inputs.iter().map(|&input| self.shape(input)).collect();
        let shape = op.output(&shapes)?;
        let cost = op.cost(shapes.first().unwrap_or(&&shape), &shape)?;
        self.total = self.total.checked_add(cost).ok_or("the network is too large to count: it overflows 64 bits")?;
        let path = self.path_for(name);
        if !self.paths.insert(path.clone()) {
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
        for (id, readers) in graph.consumers().into_iter().enumerate() {
            let is_norm = |&reader: &NodeId| matches!(graph.nodes[reader].op, Op::BatchNorm(_));
            let normalised = !readers.is_empty() && readers.iter().all(is_norm);
            let input = graph.input_of(id).clone();
            let node = &mut graph.nodes[id];
            if let Some(bias) = node.op.bias_mut().filter(|bias| bias.automatic) {
                bias.present = !normalised;
            }
            if id != INPUT {
                node.cost = node.op.cost(&input, &node.shape).unwrap_or(node.cost);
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
