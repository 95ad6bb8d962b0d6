//! An imported graph with another input or another number of classes.

use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};

use crate::graph::{Builder, Conv, Graph, Item, Linear, NodeId, Op, ROOT, ScopeId, Shape};

/// Ends the name of a layer whose tensors changed shape, so that the stored ones are never taken for its own.
pub const FRESH: &str = "_new";

/// Also gives the paths of the layers that start afresh.
pub fn refit(old: &Graph, input: Shape, classes: Option<usize>) -> Result<(Graph, Vec<String>)> {
    let head = old.scorer().zip(classes);
    ensure!(head.is_some() || classes.is_none(), "its number of classes cannot change: no one layer gives the scores");
    let paths = old.nodes.iter().map(|node| &node.path).chain(old.scopes.iter().map(|scope| &scope.path));
    let mut refit = Refit { old, builder: Builder::new(input), head, paths: paths.collect(), fresh: Vec::new() };
    refit.copy(ROOT)?;
    Ok((refit.builder.finish(old.outputs.clone()), refit.fresh))
}

struct Refit<'a> {
    old: &'a Graph,
    builder: Builder,
    head: Option<(NodeId, usize)>,
    paths: HashSet<&'a String>,
    fresh: Vec<String>,
}

impl Refit<'_> {
    fn copy(&mut self, scope: ScopeId) -> Result<()> {
        for &child in &self.old.scopes[scope].children {
            match child {
                Item::Node(id) => self.copy_node(id)?,
                Item::Scope(id) => {
                    self.builder.open(self.old.scopes[id].head.clone());
                    self.copy(id)?;
                    self.builder.close();
                }
            }
        }
        Ok(())
    }

    fn copy_node(&mut self, id: NodeId) -> Result<()> {
        let node = &self.old.nodes[id];
        let (mut op, mut name) = (node.op.clone(), node.name.clone());
        let (before, after) = (self.old.input_of(id), self.builder.shape(node.inputs[0]));
        match (&mut op, self.head) {
            (Op::Conv(Conv { out, .. }) | Op::Linear(Linear { out, .. }), Some((head, classes))) if head == id => {
                *out = classes;
            }
            (Op::Opaque(opaque), _) => {
                let is_same = |&input: &NodeId| *self.builder.shape(input) == self.old.nodes[input].shape;
                // With no parameters and no MACs, a layer that keeps its input's shape can take any.
                if opaque.shape == *before && (opaque.params, opaque.macs, node.inputs.len()) == (0, Some(0), 1) {
                    opaque.shape = after.clone();
                } else {
                    ensure!(
                        node.inputs.iter().all(is_same),
                        "{} is a {} that cannot take {after}",
                        node.path,
                        opaque.kind
                    );
                }
            }
            _ => {}
        }
        let has_tensors = op.is_weighted() || matches!(op, Op::BatchNorm(_));
        if has_tensors && (op != node.op || before.channels() != after.channels()) {
            name += FRESH;
            while self.paths.contains(&self.builder.path_for(&name)) {
                name += FRESH;
            }
            self.fresh.push(self.builder.path_for(&name));
        }
        self.builder.add(&name, op, &node.inputs).map(drop).map_err(|message| anyhow!("{}: {message}", node.path))
    }
}
