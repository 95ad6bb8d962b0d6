//! The four toggles, as transformations that work on any graph.

use std::collections::HashSet;

use super::{
    Builder, Class, Graph, INPUT, Init, Item, NodeId, Norm, Op, ROOT, SampleNorm, ScopeHead, ScopeId, ScopeKind,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Toggle {
    Residual,
    BatchNorm,
    ZeroInit,
    Dropout,
}

impl Toggle {
    pub const ALL: [Self; 4] = [Self::Residual, Self::BatchNorm, Self::ZeroInit, Self::Dropout];

    /// The name that `--set` takes.
    pub fn key(self) -> &'static str {
        match self {
            Self::Residual => "residual",
            Self::BatchNorm => "bn",
            Self::ZeroInit => "zero_init",
            Self::Dropout => "dropout",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Residual => "residual",
            Self::BatchNorm => "BN",
            Self::ZeroInit => "zero-init",
            Self::Dropout => "dropout",
        }
    }

    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|toggle| toggle.key() == key)
    }
}

/// What was asked of each toggle, indexed by [`Toggle`]; `None` leaves the network as it is written.
pub type Toggles = [Option<bool>; 4];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ToggleState {
    pub on: bool,
    /// Whether that differs from the network as it is written.
    pub is_changed: bool,
    /// Why the toggle has nothing to act on.
    pub unavailable: Option<&'static str>,
}

impl Graph {
    /// The graph with the toggles applied, and the state of each, indexed by [`Toggle`].
    pub fn toggled(self, asked: Toggles) -> Result<(Self, [ToggleState; 4]), String> {
        let has = |test: fn(&Op) -> bool| self.nodes.iter().any(|node| test(&node.op));
        let state = |toggle: Toggle, default: bool, unavailable: Option<&'static str>| ToggleState {
            on: unavailable.is_none() && asked[toggle as usize].unwrap_or(default),
            is_changed: unavailable.is_none() && asked[toggle as usize] == Some(!default),
            unavailable,
        };
        let lacking = |present: bool, reason| (!present).then_some(reason);

        let has_shortcuts = self.scopes.iter().any(|scope| scope.head.kind == ScopeKind::Residual);
        let residual = state(Toggle::Residual, true, lacking(has_shortcuts, "this network has no shortcuts"));
        let has_norm = has(|op| op.class() == Class::Norm);
        let can_norm = has_norm || has(|op| matches!(op, Op::Conv(_)));
        let norm = state(Toggle::BatchNorm, has_norm, lacking(can_norm, "this network has no convolutions"));
        let zero = state(
            Toggle::ZeroInit,
            false,
            lacking(residual.on, "it needs the shortcuts on, or it would kill the network"),
        );
        let drops =
            has(|op| matches!(op, Op::Dropout(_))) || residual.on && has(|op| matches!(op, Op::StochasticDepth(_)));
        let dropout = state(Toggle::Dropout, true, lacking(drops, "this network has no dropout"));

        let states = [residual, norm, zero, dropout];
        if !states.iter().any(|state| state.is_changed) && !self.has_unused_depth(residual.on) {
            return Ok((self, states));
        }

        let mut rewrite = Rewrite {
            old: &self,
            builder: Builder::new(self.input().clone()),
            moved: vec![INPUT; self.nodes.len()],
            bypassed: vec![false; self.nodes.len()],
            keep_shortcuts: residual.on,
            add_norm: norm.on && !has_norm,
        };
        for (id, node) in self.layers() {
            rewrite.bypassed[id] = match node.op {
                Op::BatchNorm(_) | Op::SampleNorm(_) => !norm.on,
                Op::Dropout(_) => !dropout.on,
                // Without its shortcut, a dropped branch would leave nothing at all.
                Op::StochasticDepth(_) => !dropout.on || !residual.on,
                _ => false,
            };
        }
        if !residual.on {
            rewrite.bypass_shortcuts();
        }
        rewrite.copy_children(ROOT)?;
        let mut graph = rewrite.builder.finish(self.outputs.iter().map(|&output| rewrite.moved[output]).collect());
        if zero.on {
            graph.zero_branches();
        }
        Ok((graph, states))
    }

    /// Stochastic depth is left out of a network that has no shortcuts, whatever the toggles say.
    fn has_unused_depth(&self, has_shortcuts: bool) -> bool {
        !has_shortcuts && self.nodes.iter().any(|node| matches!(node.op, Op::StochasticDepth(_)))
    }

    /// Zeroes the last layer with parameters on each path through a residual branch. In a pre-activation block that is
    /// the convolution, since a zero γ before a ReLU would never get a gradient.
    fn zero_branches(&mut self) {
        let residuals = self.scopes.iter().filter(|scope| scope.head.kind == ScopeKind::Residual);
        for nodes in residuals.map(|scope| scope.nodes.clone()).collect::<Vec<_>>() {
            let mut pending = vec![self.nodes[nodes.end - 1].inputs[0]];
            let mut seen = HashSet::new();
            while let Some(id) = pending.pop() {
                if !nodes.contains(&id) || !seen.insert(id) {
                    continue;
                }
                match &mut self.nodes[id].op {
                    Op::BatchNorm(norm) => norm.starts_at_zero = true,
                    Op::LayerScale(scale) | Op::SampleNorm(SampleNorm { scale, .. }) if scale.has_weight => {
                        scale.init = 0.0
                    }
                    // Standardising zeros would divide their gradient by nearly nothing.
                    Op::Conv(conv) if conv.standardise.is_some() => {}
                    Op::Conv(conv) => conv.init = Init::Zero,
                    Op::Linear(linear) => linear.init = Init::Zero,
                    _ => pending.extend(self.nodes[id].data_inputs()),
                }
            }
        }
    }
}

struct Rewrite<'a> {
    old: &'a Graph,
    builder: Builder,
    /// The new node that gives each old node's value.
    moved: Vec<NodeId>,
    /// Nodes to leave out, whose readers get their first input instead.
    bypassed: Vec<bool>,
    keep_shortcuts: bool,
    add_norm: bool,
}

impl Rewrite<'_> {
    fn bypass_shortcuts(&mut self) {
        let consumers = self.old.consumers();
        for scope in &self.old.scopes {
            match scope.head.kind {
                ScopeKind::Residual => self.bypassed[scope.nodes.end - 1] = true,
                ScopeKind::Shortcut => {
                    // A projection that something else reads must stay.
                    let is_private = |id: NodeId| consumers[id].iter().all(|&reader| reader <= scope.nodes.end);
                    if scope.nodes.clone().all(is_private) {
                        self.bypassed[scope.nodes.clone()].fill(true);
                    }
                }
                _ => {}
            }
        }
    }

    fn copy_children(&mut self, scope: ScopeId) -> Result<(), String> {
        for &child in &self.old.scopes[scope].children {
            match child {
                Item::Node(id) => self.copy_node(id)?,
                Item::Scope(id) => {
                    let head = &self.old.scopes[id].head;
                    let parent = self.old.scopes[scope].head.kind;
                    let undone = !self.keep_shortcuts && [head.kind, parent].contains(&ScopeKind::Residual);
                    let kind = if undone { ScopeKind::Sequence } else { head.kind };
                    self.builder.open(ScopeHead { kind, ..head.clone() });
                    self.copy_children(id)?;
                    self.builder.close();
                }
            }
        }
        Ok(())
    }

    fn copy_node(&mut self, id: NodeId) -> Result<(), String> {
        let node = &self.old.nodes[id];
        let inputs: Vec<NodeId> = node.inputs.iter().map(|&input| self.moved[input]).collect();
        if self.bypassed[id] {
            self.moved[id] = inputs[0];
            return Ok(());
        }
        self.moved[id] = self.builder.add(&node.name, node.op.clone(), &inputs)?;
        self.builder.share(self.moved[id], &node.shared);
        if self.add_norm && matches!(node.op, Op::Conv(_)) {
            let name = format!("{}_bn", node.name);
            self.moved[id] = self.builder.add(&name, Op::BatchNorm(Norm::default()), &[self.moved[id]])?;
        }
        Ok(())
    }
}
