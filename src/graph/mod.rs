//! A network as shapes and operations, with no tensors: what every other module talks about.

mod activation;
mod builder;
mod channels;
mod field;
mod frozen;
mod genotype;
mod layout;
mod norm;
mod op;
mod shape;
mod sharing;
mod stages;
mod taps;
mod tensors;
mod toggles;

use std::ops::Range;
use std::sync::Arc;

pub use activation::Activation;
pub use builder::{Builder, MAX_LAYERS};
pub use channels::{Channelwise, ChannelwiseKind};
pub use field::Field;
pub use frozen::{BACKBONE, Frozen};
pub use genotype::{CELL_KINDS, Cell, CellNode, Genotype, Space};
pub use layout::{Interpolation, Pad, PadMode, Reshape, Upsample, Upsampled, binomial_filter};
pub use norm::{LayerScale, Lrn, Norm, SampleNorm};
pub use op::{Bias, Class, Conv, Init, Linear, Op, Opaque, Standardise};
pub use shape::{MAX_INPUT_SIDE, Shape, Window, adaptive_range};
pub use sharing::{Shared, Tie};
pub use stages::Stage;
pub use taps::Tap;
pub use tensors::{OPTIMIZER_PREFIX, Role, Tensor, TensorSpec, Weights};
pub use toggles::{Toggle, ToggleState, Toggles};

pub type NodeId = usize;
pub type ScopeId = usize;

/// The node that stands for the network's input.
pub const INPUT: NodeId = 0;
/// The scope that holds the whole network.
pub const ROOT: ScopeId = 0;

/// Nodes in the order of execution, and a tree of scopes, each over a run of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub scopes: Vec<Scope>,
    pub outputs: Vec<NodeId>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    /// The name within its scope.
    pub name: String,
    /// The dotted name that weights are stored under.
    pub path: String,
    pub op: Op,
    pub inputs: Vec<NodeId>,
    pub shape: Shape,
    pub scope: ScopeId,
    pub cost: Cost,
    pub shared: Vec<Shared>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Scope {
    pub head: ScopeHead,
    pub path: String,
    pub parent: Option<ScopeId>,
    pub children: Vec<Item>,
    pub nodes: Range<NodeId>,
    pub cost: Cost,
}

/// What a scope is, apart from its contents.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct ScopeHead {
    /// Empty for a scope that adds nothing to its layers' names.
    pub name: String,
    pub kind: ScopeKind,
    /// The named block that this scope is an instance of.
    pub block: Option<Arc<Block>>,
}

impl ScopeHead {
    pub fn new(name: impl Into<String>, kind: ScopeKind) -> Self {
        Self { name: name.into(), kind, block: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Block {
    pub name: String,
    pub about: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum ScopeKind {
    #[default]
    Sequence,
    /// A sequence whose children are the copies of one body.
    Repeat,
    /// A [`Branch`](Self::Branch), maybe a [`Shortcut`](Self::Shortcut), and last the addition, whose first input is
    /// the branch's.
    Residual,
    /// Branches, and last the concatenation or sum that joins them.
    Parallel,
    /// A branch, and last the product of the scope's input and that branch.
    Gate,
    /// Two prepared inputs, the nodes of a genotype, and last their concatenation.
    Cell,
    Branch,
    Shortcut,
}

impl ScopeKind {
    /// Whether the scope's children run side by side and meet in its last node.
    pub fn is_join(self) -> bool {
        matches!(self, Self::Residual | Self::Parallel | Self::Gate)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Item {
    Node(NodeId),
    Scope(ScopeId),
}

/// Counts for one sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Cost {
    pub params: u64,
    pub macs: u64,
    /// Batch norm's running statistics, which are stored but not trained.
    pub statistics: u64,
    /// Values that the layers write out.
    pub activations: u64,
    /// Layers whose cost is not known, and so missing from the other figures.
    pub unknown: u64,
}

impl Cost {
    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self {
            params: self.params.checked_add(other.params)?,
            macs: self.macs.checked_add(other.macs)?,
            statistics: self.statistics.checked_add(other.statistics)?,
            activations: self.activations.checked_add(other.activations)?,
            unknown: self.unknown + other.unknown,
        })
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        // The builder has checked that the whole graph fits, so any part of it does.
        costs.fold(Self::default(), |total, cost| total.checked_add(cost).unwrap_or(total))
    }
}

impl Graph {
    pub fn input(&self) -> &Shape {
        &self.nodes[INPUT].shape
    }

    /// The shape of the first output.
    pub fn output(&self) -> &Shape {
        &self.nodes[self.outputs[0]].shape
    }

    pub fn total(&self) -> Cost {
        self.scopes[ROOT].cost
    }

    /// Every node but the input.
    pub fn layers(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + Clone {
        self.nodes.iter().enumerate().skip(1)
    }

    pub fn find(&self, path: &str) -> Option<Item> {
        let node = self.layers().find(|(_, node)| node.path == path).map(|(id, _)| Item::Node(id));
        let named = |scope: &Scope| !scope.head.name.is_empty() && scope.path == path;
        node.or_else(|| self.scopes.iter().position(named).map(Item::Scope))
    }

    /// Whether `other` has this layer too: under the same name, with the same shapes and the same window.
    pub fn shares_layer(&self, id: NodeId, other: &Self, other_id: NodeId) -> bool {
        let own = &self.nodes[id];
        let theirs = &other.nodes[other_id];
        own.path == theirs.path
            && own.op.kind() == theirs.op.kind()
            && own.op.window() == theirs.op.window()
            && own.shape == theirs.shape
            && self.input_of(id) == other.input_of(other_id)
    }

    /// The shape of a node's first input.
    pub fn input_of(&self, id: NodeId) -> &Shape {
        &self.nodes[self.nodes[id].inputs.first().copied().unwrap_or(id)].shape
    }

    /// For each node, the nodes that read it.
    pub fn consumers(&self) -> Vec<Vec<NodeId>> {
        let mut consumers = vec![Vec::new(); self.nodes.len()];
        for (id, node) in self.layers() {
            for &input in &node.inputs {
                consumers[input].push(id);
            }
        }
        consumers
    }

    /// The scopes around an item, innermost first.
    pub fn ancestors(&self, item: Item) -> impl Iterator<Item = ScopeId> {
        let parent = match item {
            Item::Node(id) => Some(self.nodes[id].scope),
            Item::Scope(id) => self.scopes[id].parent,
        };
        std::iter::successors(parent, |&scope| self.scopes[scope].parent)
    }

    pub fn nodes_of(&self, item: Item) -> Range<NodeId> {
        match item {
            Item::Node(id) => id..id + 1,
            Item::Scope(id) => self.scopes[id].nodes.clone(),
        }
    }

    /// The node whose value is the item's result.
    pub fn last_node(&self, item: Item) -> NodeId {
        self.nodes_of(item).end - 1
    }

    pub fn cost_of(&self, item: Item) -> Cost {
        match item {
            Item::Node(id) => self.nodes[id].cost,
            Item::Scope(id) => self.scopes[id].cost,
        }
    }

    pub fn path_of(&self, item: Item) -> &str {
        match item {
            Item::Node(id) => &self.nodes[id].path,
            Item::Scope(id) => &self.scopes[id].path,
        }
    }

    /// The number of weighted layers on the longest path: the "56" of a 56-layer network.
    pub fn depth(&self) -> usize {
        let mut depths = vec![0; self.nodes.len()];
        for (id, node) in self.layers() {
            let deepest = node.data_inputs().iter().map(|&input| depths[input]).max().unwrap_or(0);
            depths[id] = deepest + usize::from(node.op.is_weighted());
        }
        self.outputs.iter().map(|&output| depths[output]).max().unwrap_or(0)
    }

    /// The first layer that has a tensor which is not stored in its shape.
    pub fn first_without<'a>(&self, stored_shape: impl Fn(&str) -> Option<&'a [usize]>) -> Option<&str> {
        let is_lacking = |spec: &&TensorSpec| stored_shape(&spec.name) != Some(&spec.shape);
        self.tensors().iter().find(is_lacking).map(|spec| &*self.nodes[spec.node].path)
    }

    /// Whether its outputs are probabilities already, each on its own.
    pub fn ends_in_sigmoid(&self) -> bool {
        self.last_sigmoid().is_some()
    }

    pub fn last_sigmoid(&self) -> Option<NodeId> {
        let last = self.last_computed();
        (self.nodes[last].op == Op::Activation(Activation::Sigmoid)).then_some(last)
    }

    /// The node that gives the first output its values, which a flatten only lays out.
    fn last_computed(&self) -> NodeId {
        let mut last = self.outputs[0];
        while self.nodes[last].op == Op::Flatten {
            last = self.nodes[last].inputs[0];
        }
        last
    }

    /// How many classes its scores choose among. A lone score is for class 1 against class 0.
    pub fn class_count(&self) -> usize {
        self.output().channels().max(2)
    }

    /// Fails for an import that has a layer with no kernel, and for scores that would go through a softmax twice.
    pub fn check_runnable(&self) -> Result<(), String> {
        for (id, node) in self.nodes.iter().enumerate() {
            let is_second_input = node.op == Op::Input && id != INPUT;
            if is_second_input || matches!(node.op, Op::Opaque(_)) || !matches!(node.shape.dims().len(), 1 | 3) {
                let kind = node.op.kind();
                return Err(format!("this network can be shown but not run: the engine has no {kind} ({})", node.path));
            }
        }
        let last = &self.nodes[self.last_computed()];
        let is_softmax = matches!(last.op, Op::Channelwise(Channelwise { kind: ChannelwiseKind::Softmax, .. }));
        if is_softmax && !self.ends_in_map() {
            return Err(format!(
                "the scores get their softmax from the loss and from predict, so remove {}",
                last.path
            ));
        }
        Ok(())
    }

    /// The layer whose outputs are the classes, if there is just one.
    pub fn scorer(&self) -> Option<NodeId> {
        let mut id = self.outputs[0];
        while !self.nodes[id].op.is_weighted() {
            let [input] = self.nodes[id].inputs[..] else { return None };
            if self.nodes[input].shape.channels() != self.nodes[id].shape.channels() {
                return None;
            }
            id = input;
        }
        Some(id)
    }

    pub fn ends_in_map(&self) -> bool {
        self.output().dims().len() == 3
    }

    /// The same network ending in class scores, if it ends in a feature map: pooled, then through a linear layer.
    pub fn with_head(&self, classes: usize) -> Result<Option<Self>, String> {
        if !self.ends_in_map() {
            return Ok(None);
        }
        let mut builder = Builder::resume(self);
        let mut name = "added_head".to_owned();
        while self.find(&name).is_some() {
            name.insert_str(0, "added_");
        }
        builder.open(ScopeHead::new(name, ScopeKind::Sequence));
        let mut last = self.outputs[0];
        let linear = Op::Linear(Linear { out: classes, bias: Bias::fixed(true), init: Init::Uniform });
        for (name, op) in [("pool", Op::AdaptiveAvgPool([1, 1])), ("flatten", Op::Flatten), ("fc", linear)] {
            last = builder.add(name, op, &[last])?;
        }
        builder.close();
        Ok(Some(builder.finish(vec![last])))
    }
}

impl Node {
    /// The inputs that carry the signal, leaving out a gate's.
    pub fn data_inputs(&self) -> &[NodeId] {
        if self.op == Op::Scale { &self.inputs[..1] } else { &self.inputs }
    }
}
