//! A block as steps that read one another, with what would crowd the picture folded into single boxes.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use super::parts::{Motif, is_note};
use super::{Diagram, Subject};
use crate::graph::{Graph, INPUT, Item, NodeId, Op, ScopeId, ScopeKind};
use crate::report::cells::short_name;
use crate::report::layers::describe;
use crate::report::outline::symbol;
use crate::text;

/// More layers in a row than this are folded, but for those around the selection.
const LONGEST_CHAIN: usize = 40;
/// For each [`Detail`], how many of a row of plain layers, and of a dense block's, show around the selection.
const LONGEST_ROW: [usize; 5] = [LONGEST_CHAIN, 30, 20, 12, 6];
const DENSE_LAYERS: [usize; 5] = [4, 3, 3, 2, 1];
/// More copies, or more branches from one place, are folded too.
const MOST_COPIES: usize = 3;
const MOST_BRANCHES: usize = 6;
/// Past this many steps, no further scope is opened.
const MOST_STEPS: usize = 150;

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub role: Role,
    pub title: String,
    /// The norms and activations that follow it.
    pub note: String,
    pub nodes: Range<NodeId>,
    pub channels: usize,
    /// Earlier steps.
    pub inputs: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Where the block starts or ends.
    End,
    Layer(Motif),
    /// A word on a link.
    Aside,
    /// Its title is its symbol.
    Join,
    /// The sum of a branch and its shortcut, which come in that order.
    Residual,
}

/// How much a step says, from the most to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Detail {
    Full,
    Short,
    /// With no shapes at its ends.
    Shapeless,
    /// And no words on its links.
    Bare,
    /// And with each inner block as one box.
    Least,
}

impl Diagram<'_> {
    /// Each step comes after those that it reads. What is folded is never `selected`, which is the input if nothing is.
    pub fn wiring(&self, subject: &Subject, detail: Detail, selected: NodeId) -> Vec<Step> {
        let mut wiring = Wiring {
            graph: self.graph,
            readers: &self.readers,
            detail,
            selected,
            steps: Vec::new(),
            step_of: BTreeMap::new(),
        };
        match subject.motif {
            Some(Motif::Dense) => wiring.dense(&subject.items),
            None if selected != INPUT => wiring.chain(&subject.items, LONGEST_ROW[detail as usize], 0),
            _ => wiring.chain(&subject.items, LONGEST_CHAIN, 0),
        }
        wiring.finish()
    }
}

struct Wiring<'a> {
    graph: &'a Graph,
    detail: Detail,
    selected: NodeId,
    readers: &'a [u32],
    steps: Vec<Step>,
    /// By its last node, each run of nodes that has been drawn: its first node, and the step that gives their values.
    step_of: BTreeMap<NodeId, (NodeId, usize)>,
}

impl Wiring<'_> {
    fn push(&mut self, role: Role, title: String, nodes: Range<NodeId>, inputs: Vec<usize>) -> usize {
        let channels = self.graph.nodes[nodes.end - 1].shape.channels();
        self.step_of.insert(nodes.end - 1, (nodes.start, self.steps.len()));
        self.steps.push(Step { role, title, note: String::new(), nodes, channels, inputs });
        self.steps.len() - 1
    }

    fn end(&mut self, title: String, node: NodeId, inputs: Vec<usize>) -> usize {
        let title = if self.detail <= Detail::Short { title } else { String::new() };
        let step = self.push(Role::End, title, node..node + 1, inputs);
        self.steps[step].nodes = 0..0;
        step
    }

    /// The step that gives a node's value: a new start, if that comes from outside.
    fn source(&mut self, node: NodeId) -> usize {
        match self.step_of.range(node..).next() {
            Some((_, &(first, step))) if first <= node => step,
            _ => self.end(self.graph.nodes[node].shape.to_string(), node, vec![]),
        }
    }

    /// Gives an end to each step that nothing reads.
    fn finish(mut self) -> Vec<Step> {
        let mut is_read = vec![false; self.steps.len()];
        for &input in self.steps.iter().flat_map(|step| &step.inputs) {
            is_read[input] = true;
        }
        for step in (0..is_read.len()).filter(|&step| !is_read[step]) {
            if let Some(node) = self.steps[step].nodes.clone().next_back() {
                self.end(self.graph.nodes[node].shape.to_string(), node, vec![step]);
            }
        }
        self.steps
    }

    /// The run of at most `most` of `items` that is left open.
    fn window(&self, items: &[Item], most: usize) -> Range<usize> {
        let selected = items.iter().position(|&item| self.graph.nodes_of(item).contains(&self.selected));
        // Folding a single item would save nothing.
        let most = if items.len() == most + 1 { items.len() } else { most };
        let start = selected.unwrap_or(0).saturating_sub(most / 2).min(items.len().saturating_sub(most));
        start..items.len().min(start + most)
    }

    fn nodes_of(&self, items: &[Item]) -> Option<Range<NodeId>> {
        Some(self.graph.nodes_of(*items.first()?).start..self.graph.nodes_of(*items.last()?).end)
    }

    fn chain(&mut self, items: &[Item], most: usize, depth: usize) {
        let open = self.window(items, most);
        self.more(&items[..open.start]);
        for &item in &items[open.clone()] {
            match item {
                Item::Node(id) => self.layer(id),
                Item::Scope(id) => self.scope(id, depth),
            }
        }
        self.more(&items[open.end..]);
    }

    fn more(&mut self, items: &[Item]) {
        if let Some(nodes) = self.nodes_of(items) {
            self.boxed(Motif::Other, format!("… {} more", items.len()), nodes);
        }
    }

    /// One box for some layers, which reads whatever they read from outside.
    fn boxed(&mut self, motif: Motif, title: String, nodes: Range<NodeId>) {
        let graph = self.graph;
        let inputs = graph.nodes[nodes.clone()].iter().flat_map(|node| &node.inputs);
        let outside = inputs.filter(|&&input| input < nodes.start).unique();
        let mut inputs = outside.map(|&input| self.source(input)).collect_vec();
        if inputs.len() > 1 {
            inputs = vec![self.push(Role::Join, "●".to_owned(), nodes.start..nodes.start + 1, inputs)];
            self.step_of.remove(&nodes.start);
        }
        self.push(Role::Layer(motif), title, nodes, inputs);
    }

    fn scope(&mut self, id: ScopeId, depth: usize) {
        let graph = self.graph;
        let scope = &graph.scopes[id];
        let is_block = scope.head.block.is_some() || scope.head.kind.is_join() && !scope.head.name.is_empty();
        let is_folded = self.steps.len() > MOST_STEPS || is_block && self.detail == Detail::Least;
        let mut layers = graph.nodes[scope.nodes.clone()].iter().filter(|node| !is_note(&node.op));
        if depth > 0 && is_folded && layers.nth(1).is_some() {
            let item = Item::Scope(id);
            let title = if is_block { describe(graph, item) } else { self.summary(scope.nodes.clone()) };
            return self.boxed(Motif::of(graph, item), title, scope.nodes.clone());
        }
        // A scope with no name is only the wiring of the one around it.
        let depth = depth + usize::from(!scope.head.name.is_empty());
        match scope.head.kind {
            ScopeKind::Cell => self.cell(id),
            ScopeKind::Repeat => self.chain(&scope.children, MOST_COPIES, depth),
            ScopeKind::Parallel if scope.children.len() > MOST_BRANCHES + 1 => self.many_branches(id, depth),
            _ => self.chain(&scope.children, LONGEST_CHAIN, depth),
        }
    }

    fn many_branches(&mut self, id: ScopeId, depth: usize) {
        let scope = &self.graph.scopes[id];
        let branches = &scope.children[..scope.children.len() - 1];
        self.chain(branches, MOST_COPIES, depth);
        self.layer(scope.nodes.end - 1);
        if let Some(join) = self.steps.iter_mut().rfind(|step| step.role == Role::Join) {
            join.inputs.dedup();
        }
    }

    fn layer(&mut self, id: NodeId) {
        let graph = self.graph;
        let node = &graph.nodes[id];
        if node.op.is_join() {
            let inputs = node.inputs.iter().map(|&input| self.source(input)).collect();
            self.join(id, inputs);
        } else if is_note(&node.op) && node.inputs.len() == 1 {
            self.note(id);
        } else {
            self.boxed(Motif::of(graph, Item::Node(id)), self.title(id), id..id + 1);
        }
    }

    fn join(&mut self, id: NodeId, inputs: Vec<usize>) {
        let node = &self.graph.nodes[id];
        let scope = &self.graph.scopes[node.scope];
        let is_residual = scope.head.kind == ScopeKind::Residual && scope.nodes.end == id + 1;
        let role = if is_residual { Role::Residual } else { Role::Join };
        let step = self.push(role, symbol(&node.op).to_string(), id..id + 1, inputs);
        // Unlike a sum's and a product's, its symbol is not one that everybody knows.
        if node.op == Op::Concat && self.detail <= Detail::Short {
            self.push(Role::Aside, node.op.kind().to_owned(), id..id + 1, vec![step]);
        }
    }

    /// A norm or an activation goes on the box before it, or else on the link.
    fn note(&mut self, id: NodeId) {
        let node = &self.graph.nodes[id];
        let input = node.inputs[0];
        let before = self.source(input);
        let word = note_word(&node.op);
        let is_only_reader = self.readers[input] == 1 && self.steps[before].nodes.end == id;
        let step = &mut self.steps[before];
        let words = match step.role {
            Role::Layer(_) if is_only_reader => &mut step.note,
            Role::Aside if is_only_reader => &mut step.title,
            _ if self.detail >= Detail::Bare => {
                step.nodes.end += usize::from(is_only_reader);
                self.step_of.insert(id, (id, before));
                return;
            }
            _ => {
                self.push(Role::Aside, word, id..id + 1, vec![before]);
                return;
            }
        };
        *words = if words.is_empty() { word } else { format!("{words} {word}") };
        step.nodes.end = id + 1;
        self.step_of.insert(id, (id, before));
    }

    fn title(&self, id: NodeId) -> String {
        let node = &self.graph.nodes[id];
        let channels = node.shape.channels();
        match (node.op.is_weighted(), self.detail) {
            (true, Detail::Full) => format!("{} → {channels}", describe(self.graph, Item::Node(id))),
            (false, Detail::Full) => describe(self.graph, Item::Node(id)),
            (true, _) if Motif::of(self.graph, Item::Node(id)) != Motif::Depthwise => {
                format!("{}→{channels}", self.short_title(id))
            }
            _ => self.short_title(id),
        }
    }

    fn short_title(&self, id: NodeId) -> String {
        let op = &self.graph.nodes[id].op;
        let described = describe(self.graph, Item::Node(id));
        // A convolution's description is one word, and then its window.
        let window = described.split_once(' ').map_or("", |(_, window)| window);
        match Motif::of(self.graph, Item::Node(id)) {
            Motif::Conv => window.to_owned(),
            Motif::Depthwise => format!("dw {window}"),
            Motif::Linear => "fc".to_owned(),
            Motif::Pool if *op == Op::AdaptiveAvgPool([1, 1]) => "pool".to_owned(),
            Motif::Pool if self.detail >= Detail::Bare => described.replacen(" pool", "", 1),
            _ => described,
        }
    }

    /// Each edge is one box, as the papers draw it. A search's edge stands for all the operations that it mixes.
    fn cell(&mut self, id: ScopeId) {
        let graph = self.graph;
        let is_cell_node = |id: ScopeId| graph.scopes[id].head.kind == ScopeKind::Parallel;
        let mut names = ["k−2", "k−1"].into_iter();
        for &child in &graph.scopes[id].children {
            match child {
                Item::Scope(inner) if is_cell_node(inner) => self.cell_node(inner),
                Item::Scope(inner) => {
                    let nodes = graph.scopes[inner].nodes.clone();
                    let name = names.next().unwrap_or_default();
                    let title = if self.detail <= Detail::Short { format!("cell {name}") } else { name.to_owned() };
                    self.push(Role::Layer(Motif::Other), title, nodes, vec![]);
                }
                Item::Node(node) => self.layer(node),
            }
        }
    }

    fn cell_node(&mut self, id: ScopeId) {
        let graph = self.graph;
        let scope = &graph.scopes[id];
        let join = scope.nodes.end - 1;
        // An edge that does nothing has no layers, and so no scope.
        let edge_to = |&result: &NodeId| scope.children.iter().find(|&&edge| graph.last_node(edge) == result);
        let edges = graph.nodes[join].inputs.iter().map(|result| match edge_to(result) {
            Some(&edge) => (graph.nodes[graph.nodes_of(edge).start].inputs[0], Some(edge)),
            None => (*result, None),
        });
        let edges = edges.collect_vec();
        let is_mixed = edges.iter().map(|(state, _)| state).counts().into_values().all(|count| count > 2);
        let mut inputs = Vec::new();
        for group in edges.chunk_by(|a, b| is_mixed && a.0 == b.0) {
            let from = self.source(group[0].0);
            let items = group.iter().filter_map(|(_, edge)| *edge).collect_vec();
            let (motif, title) = match items[..] {
                [] => (Motif::Other, "skip".to_owned()),
                [edge] => self.edge(edge),
                _ => (Motif::Cell, format!("mix of {}", items.len())),
            };
            let nodes = self.nodes_of(&items);
            let step = self.push(Role::Layer(motif), title, nodes.clone().unwrap_or(join..join + 1), vec![from]);
            self.steps[step].nodes = nodes.unwrap_or_default();
            inputs.push(step);
        }
        self.push(Role::Join, symbol(&graph.nodes[join].op).to_string(), join..join + 1, inputs);
    }

    /// Named after its block, or else its layers.
    fn edge(&self, edge: Item) -> (Motif, String) {
        let graph = self.graph;
        let nodes = graph.nodes_of(edge);
        let around = graph.ancestors(Item::Node(nodes.start));
        let inside = around.take_while(|&id| graph.scopes[id].nodes.end <= nodes.end);
        let title = match inside.filter_map(|id| graph.scopes[id].head.block.as_ref()).last() {
            Some(block) => short_name(&block.name).join(" ").trim_end().to_owned(),
            None => self.summary(nodes.clone()),
        };
        (Motif::of_chain(graph, nodes), title)
    }

    /// The main layers among some, in short.
    fn summary(&self, nodes: Range<NodeId>) -> String {
        let main = nodes.filter(|&id| !is_note(&self.graph.nodes[id].op) && !self.graph.nodes[id].op.is_join());
        let mut titles = main.take(4).map(|id| self.short_title(id)).collect_vec();
        if let Some(fourth) = titles.get_mut(3) {
            "…".clone_into(fourth);
        }
        titles.join(", ")
    }

    /// Each layer reads all that came before it. The graph has that as one growing concatenation, which hides the idea.
    fn dense(&mut self, layers: &[Item]) {
        let graph = self.graph;
        let open = self.window(layers, DENSE_LAYERS[self.detail as usize]);
        let groups =
            [&layers[..open.start]].into_iter().chain(layers[open.clone()].chunks(1)).chain([&layers[open.end..]]);
        let Some(whole) = self.nodes_of(layers) else { return };
        let mut made = vec![self.source(graph.nodes[whole.start].inputs[0])];
        for group in groups {
            let Some(nodes) = self.nodes_of(group) else { continue };
            let before = graph.nodes[nodes.start].inputs[0];
            let input = match made[..] {
                [first] => first,
                _ => self.push(Role::Join, symbol(&Op::Concat).to_string(), before..before + 1, made.clone()),
            };
            let added =
                graph.nodes[nodes.end - 1].shape.channels().saturating_sub(graph.input_of(nodes.start).channels());
            let (motif, title) = match group.len() {
                1 => (Motif::of_chain(graph, nodes.clone()), format!("{} +{added}", self.summary(nodes.clone()))),
                count => (Motif::Other, format!("… {count} more")),
            };
            let notes = graph.nodes[nodes.clone()].iter().filter(|node| is_note(&node.op) && group.len() == 1);
            let step = self.push(Role::Layer(motif), title, nodes.start..nodes.end - 1, vec![input]);
            self.steps[step].note = notes.map(|node| note_word(&node.op)).unique().join(" ");
            made.push(step);
        }
        self.join(whole.end - 1, made);
    }
}

fn note_word(op: &Op) -> String {
    match op {
        Op::BatchNorm(_) => "bn".to_owned(),
        Op::LocalResponseNorm(_) => "lrn".to_owned(),
        Op::SampleNorm(norm) => if norm.groups.is_some() { "gn" } else { "ln" }.to_owned(),
        Op::LayerScale(scale) => if scale.has_weight { "scale" } else { "bias" }.to_owned(),
        Op::StochasticDepth(_) => "drop".to_owned(),
        _ => text::plain(op.kind()).into_owned(),
    }
}
