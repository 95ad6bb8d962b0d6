//! An imported graph with another input or another number of classes.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, ensure};

use crate::graph::{Builder, Conv, Graph, INPUT, Item, Linear, NodeId, Op, ROOT, ScopeId, Shape, Tensor, Weights};

/// Ends the name of a layer whose tensors changed shape, so that the stored ones are never taken for its own.
pub const FRESH: &str = "_new";

/// Also gives the paths of the layers that start afresh. Scores for `classes` that were asked for are logits, so a last
/// sigmoid goes.
pub fn refit(old: &Graph, input: Shape, classes: Option<usize>) -> Result<(Graph, Vec<String>)> {
    let scores = if let &[scores] = old.output().dims() { Some(scores) } else { None };
    let classes = classes.filter(|_| scores.is_some());
    let mut head = None;
    if let Some(classes) = classes.filter(|_| classes != scores) {
        let scorer = old.scorer().context("its number of classes cannot change: no one layer gives the scores")?;
        head = Some((scorer, classes));
    }
    let paths = old.nodes.iter().map(|node| &node.path).chain(old.scopes.iter().map(|scope| &scope.path));
    let mut refit = Refit {
        old,
        builder: Builder::new(input),
        moved: vec![INPUT; old.nodes.len()],
        head,
        dropped: classes.and(old.last_sigmoid()).filter(|&id| old.nodes[id].inputs != [INPUT]),
        paths: paths.collect(),
        fresh: Vec::new(),
    };
    refit.copy(ROOT)?;
    let outputs = old.outputs.iter().map(|&output| refit.moved[output]).collect();
    Ok((refit.builder.finish(outputs), refit.fresh))
}

/// The last layer with weights, if it gave one score and now gives two from the same inputs.
pub fn widened_scorer<'a>(old: &Graph, new: &'a Graph) -> Option<&'a String> {
    let before = old.scorer().filter(|_| old.output().dims() == [1])?;
    let after = new.scorer().filter(|_| new.output().dims() == [2])?;
    (old.input_of(before).channels() == new.input_of(after).channels()).then_some(&new.nodes[after].path)
}

/// Gives such a layer its weights. Half of the old score against class 0, and half for class 1, leave the odds as
/// they were.
pub fn widen_lone_score(graph: &Graph, weights: &mut Weights) {
    let Some(scorer) = graph.scorer() else { return };
    let old_path = graph.nodes[scorer].path.trim_end_matches(FRESH);
    for spec in graph.tensors_of(scorer) {
        if let Some(old) = weights.get(&format!("{old_path}.{}", spec.role.name()))
            && let ([1, old_inputs @ ..], [2, inputs @ ..]) = (&old.shape[..], &spec.shape[..])
            && old_inputs == inputs
            && !weights.contains_key(&spec.name)
        {
            let values = [-0.5, 0.5].iter().flat_map(|half| old.values.iter().map(move |value| half * value)).collect();
            weights.insert(spec.name, Tensor { shape: spec.shape, values });
        }
    }
}

struct Refit<'a> {
    old: &'a Graph,
    builder: Builder,
    /// The new node that gives each old node's value.
    moved: Vec<NodeId>,
    head: Option<(NodeId, usize)>,
    dropped: Option<NodeId>,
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
        let inputs: Vec<NodeId> = node.inputs.iter().map(|&input| self.moved[input]).collect();
        if self.dropped == Some(id) {
            self.moved[id] = inputs[0];
            return Ok(());
        }
        let mut op = node.op.clone();
        let mut name = node.name.clone();
        let before = self.old.input_of(id);
        let after = self.builder.shape(inputs[0]);
        if let Some((_, classes)) = self.head.filter(|(head, _)| *head == id)
            && let Op::Conv(Conv { out, .. }) | Op::Linear(Linear { out, .. }) = &mut op
        {
            *out = classes;
        }
        if let Op::Opaque(opaque) = &mut op {
            let is_same = |&input: &NodeId| *self.builder.shape(self.moved[input]) == self.old.nodes[input].shape;
            // With no parameters and no MACs, a layer that keeps its input's shape can take any.
            if opaque.shape == *before && opaque.params == 0 && opaque.macs == Some(0) && inputs.len() == 1 {
                opaque.shape = after.clone();
            } else {
                ensure!(node.inputs.iter().all(is_same), "{} is a {} that cannot take {after}", node.path, opaque.kind);
            }
        }
        let has_tensors = !self.old.tensors_of(id).is_empty();
        if has_tensors && (op != node.op || before.channels() != after.channels()) {
            name += FRESH;
            while self.paths.contains(&self.builder.path_for(&name)) {
                name += FRESH;
            }
            self.fresh.push(self.builder.path_for(&name));
        }
        self.moved[id] = self.builder.add(&name, op, &inputs).map_err(|message| anyhow!("{}: {message}", node.path))?;
        self.builder.share(self.moved[id], &node.shared);
        Ok(())
    }
}
