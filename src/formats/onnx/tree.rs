//! Lays the layers out as a graph, with scopes that follow both the file's modules and the joins.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Error, Result};
use itertools::Itertools;

use super::constant::Constant;
use super::joins::{self, Join, Unit};
use super::layer::{Layer, Layers};
use crate::graph::{Block, Builder, Graph, INPUT, Item, NodeId, Op, ScopeHead, ScopeKind};

/// A scope's names, from the outermost in.
type Place<'a> = &'a [String];

/// The graph, and its stored tensors by name. `classes` gives a module's class by its dotted name.
pub fn build(mut layers: Layers, classes: &HashMap<String, String>) -> Result<(Graph, Vec<(String, Constant)>)> {
    drop_wrapper(&mut layers.list);
    let units = joins::find(&mut layers);
    let list = &layers.list[..];
    let mut tree = Tree {
        list,
        leaves: leaves(list),
        builder: Builder::new(list[INPUT].shape.clone()),
        nodes: vec![INPUT; list.len()],
        names: vec![Names { taken: HashSet::from(["input".to_owned()]), ..Names::default() }],
    };
    tree.sequence(&tree.untangled(units), &[])?;
    let mut graph = tree.builder.finish(layers.outputs.iter().map(|&output| tree.nodes[output]).collect());
    mark_blocks(&mut graph, classes);
    let specs = |(layer, &id): (&Layer, _)| graph.tensors_of(id).into_iter().zip(layer.tensors.clone());
    let tensors = list.iter().zip(&tree.nodes).flat_map(specs).map(|(spec, it)| (spec.name, it.reshaped(spec.shape)));
    let tensors = tensors.collect();
    Ok((graph, tensors))
}

/// TensorFlow puts every layer under the names of the call and the model.
fn drop_wrapper(list: &mut [Layer]) {
    let is_wrapper = |name: &String| {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
        ["StatefulPartitionedCall", "functional", "sequential"].contains(&stem)
    };
    for module in list.iter_mut().filter_map(|layer| layer.module.as_mut()) {
        module.drain(..module.iter().take_while(|name| is_wrapper(name)).count());
    }
}

/// The modules that are one layer each, perhaps called several times.
fn leaves(list: &[Layer]) -> HashSet<Place<'_>> {
    let named = || list.iter().filter_map(|layer| Some((layer.module.as_deref()?, layer.op.kind())));
    let holders: HashSet<Place<'_>> =
        named().flat_map(|(module, _)| (0..module.len()).map(|len| &module[..len])).collect();
    let kinds = named().into_group_map().into_iter();
    let is_leaf = |(module, kinds): &(Place<'_>, Vec<&str>)| {
        !module.is_empty() && !holders.contains(module) && kinds.iter().all_equal()
    };
    kinds.filter(is_leaf).map(|(module, _)| module).collect()
}

fn shared<'a>(a: Place<'a>, b: Place<'_>) -> Place<'a> {
    &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]
}

/// The names in one scope. Joins are numbered as a preset numbers them, so that a saved preset has the same names.
#[derive(Default)]
struct Names {
    taken: HashSet<String>,
    counts: HashMap<String, usize>,
}

impl Names {
    fn numbered(&mut self, stem: &str) -> String {
        let gap = if stem.ends_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
        let count = self.counts.entry(stem.to_owned()).or_default();
        loop {
            *count += 1;
            let name = format!("{stem}{gap}{count}");
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }

    fn claim(&mut self, name: &str) -> String {
        if self.taken.insert(name.to_owned()) { name.to_owned() } else { self.numbered(&format!("{name}_")) }
    }
}

struct Tree<'a> {
    list: &'a [Layer],
    leaves: HashSet<Place<'a>>,
    builder: Builder,
    /// The node that each layer became.
    nodes: Vec<NodeId>,
    /// One for each open scope that has a name.
    names: Vec<Names>,
}

impl<'a> Tree<'a> {
    /// The scope that a layer is in, and its own name if it has one.
    fn address(&self, layer: usize) -> (Option<Place<'a>>, Option<&'a String>) {
        let module = self.list[layer].module.as_deref();
        match module.filter(|module| self.leaves.contains(module)).and_then(<[_]>::split_last) {
            Some((name, scope)) => (Some(scope), Some(name)),
            None => (module, None),
        }
    }

    /// The innermost scope that holds all of `units`.
    fn common<'u>(&self, units: impl IntoIterator<Item = &'u Unit>) -> Option<Place<'a>> {
        units.into_iter().filter_map(|unit| self.place(unit)).reduce(shared)
    }

    /// A join goes with its lanes, since a dense block joins a layer's result only within the next layer.
    fn place(&self, unit: &Unit) -> Option<Place<'a>> {
        let own = self.address(unit.layer).0;
        match (own, unit.join.as_ref().and_then(|join| self.common(join.lanes.iter().flatten().collect_vec()))) {
            (Some(own), Some(lanes)) if lanes.starts_with(own) => Some(own),
            (own, lanes) => lanes.or(own),
        }
    }

    /// Undoes the concatenations that would cut a module in two, as a U-Net's long skips do.
    fn untangled(&self, units: Vec<Unit>) -> Vec<Unit> {
        let mut sequence = Vec::new();
        for mut unit in units {
            if let Some(join) = &mut unit.join {
                join.lanes = std::mem::take(&mut join.lanes).into_iter().map(|lane| self.untangled(lane)).collect();
            }
            let depth = self.place(&unit).map_or(0, <[_]>::len);
            let own = self.address(unit.layer).0.unwrap_or_default();
            let is_cut = |unit: &Unit| self.place(unit).is_some_and(|place| shared(place, own).len() > depth);
            let cuts = |join: &mut Join| join.kind == ScopeKind::Parallel && join.lanes.iter().flatten().any(is_cut);
            sequence.extend(unit.join.take_if(cuts).into_iter().flat_map(|join| join.lanes).flatten());
            sequence.push(unit);
        }
        sequence.sort_by_key(|unit| unit.layer);
        sequence
    }

    fn names(&mut self) -> &mut Names {
        let innermost = self.names.len() - 1;
        &mut self.names[innermost]
    }

    fn open(&mut self, name: String, kind: ScopeKind) {
        if !name.is_empty() {
            self.names.push(Names::default());
        }
        self.builder.open(ScopeHead::new(name, kind));
    }

    fn close(&mut self, is_named: bool) {
        if is_named {
            self.names.pop();
        }
        self.builder.close();
    }

    /// Adds `units`, all of which lie within `base`, the scope that is open.
    fn sequence(&mut self, units: &[Unit], base: Place<'a>) -> Result<()> {
        let mut upcoming = units.iter().map(|unit| self.place(unit)).collect_vec();
        let is_placed = upcoming.iter().map(Option::is_some).collect_vec();
        for at in (1..units.len()).rev() {
            upcoming[at - 1] = upcoming[at - 1].or(upcoming[at]);
        }
        let mut here = base;
        for (unit, upcoming, is_placed) in itertools::izip!(units, upcoming, is_placed) {
            // A layer with no module goes between its neighbours.
            let upcoming = upcoming.filter(|place| place.starts_with(base)).unwrap_or(base);
            let kept = shared(here, upcoming);
            for _ in kept.len()..here.len() {
                self.close(true);
            }
            here = if is_placed { upcoming } else { kept };
            for name in &here[kept.len()..] {
                let name = self.names().claim(name);
                self.open(name, ScopeKind::Sequence);
            }
            match &unit.join {
                Some(join) => self.join(unit.layer, join, here, is_placed)?,
                None => self.layer(unit.layer)?,
            }
        }
        for _ in base.len()..here.len() {
            self.close(true);
        }
        Ok(())
    }

    fn join(&mut self, layer: usize, join: &Join, here: Place<'a>, is_placed: bool) -> Result<()> {
        let stem = match join.kind {
            ScopeKind::Residual => "residual",
            ScopeKind::Gate => "gate",
            _ => "block",
        };
        let name = if is_placed { String::new() } else { self.names().numbered(stem) };
        self.open(name, join.kind);
        for (index, lane) in join.lanes.iter().enumerate().filter(|(_, lane)| !lane.is_empty()) {
            let is_shortcut = join.kind == ScopeKind::Residual && index == 1;
            let module = self.common(lane).filter(|place| place.starts_with(here)).and_then(|it| it.get(..=here.len()));
            let name = module.map(|module| self.names().claim(&module[here.len()])).unwrap_or_default();
            // A preset keeps this name for the lane, even when the lane has another.
            if is_shortcut {
                self.names().taken.insert("shortcut".to_owned());
            }
            self.open(name, if is_shortcut { ScopeKind::Shortcut } else { ScopeKind::Branch });
            self.sequence(lane, module.unwrap_or(here))?;
            self.close(module.is_some());
        }
        self.layer(layer)?;
        self.close(!is_placed);
        Ok(())
    }

    fn layer(&mut self, id: usize) -> Result<()> {
        let Layer { op, inputs, shared, .. } = &self.list[id];
        let name = match self.address(id).1 {
            Some(name) if !op.is_join() => self.names().claim(name),
            _ => self.names().numbered(&stem(op)),
        };
        let inputs = inputs.iter().map(|&input| self.nodes[input]).collect_vec();
        self.nodes[id] = self.builder.add(&name, op.clone(), &inputs).map_err(Error::msg)?;
        self.builder.share(self.nodes[id], shared);
        Ok(())
    }
}

/// What a layer with no name is numbered after.
fn stem(op: &Op) -> String {
    match op {
        Op::Linear(_) => "fc".to_owned(),
        Op::BatchNorm(_) => "bn".to_owned(),
        Op::SampleNorm(_) => "norm".to_owned(),
        Op::MaxPool(_) | Op::AvgPool { .. } | Op::BlurPool(_) | Op::AdaptiveAvgPool(_) | Op::AdaptiveMaxPool(_) => {
            "pool".to_owned()
        }
        _ => op.kind().replace('.', "_"),
    }
}

/// A module with a join or only layers is a block, and a list of blocks of one class is a repeat.
fn mark_blocks(graph: &mut Graph, classes: &HashMap<String, String>) {
    let scope_of = |item: &Item| if let Item::Scope(id) = *item { Some(id) } else { None };
    let mut has_join = vec![false; graph.scopes.len()];
    for id in (1..graph.scopes.len()).rev() {
        let scope = &graph.scopes[id];
        let inner = scope.children.iter().filter_map(scope_of).map(|id| &graph.scopes[id]).collect_vec();
        has_join[id] = inner.iter().any(|scope| scope.head.kind.is_join());
        let is_block = !scope.head.name.is_empty() && (has_join[id] || inner.is_empty());
        let class = classes.get(&scope.path).filter(|_| is_block);
        let is_copy = |(nth, child): (usize, &Item)| {
            scope_of(child).is_some_and(|id| has_join[id] && graph.scopes[id].head.name == nth.to_string())
        };
        let is_repeat = scope.head.kind == ScopeKind::Sequence
            && scope.children.iter().enumerate().all(is_copy)
            && inner.iter().map(|scope| &scope.head.block).all_equal();
        let head = &mut graph.scopes[id].head;
        head.block = class.map(|class| Arc::new(Block { name: class.clone(), about: String::new() }));
        if is_repeat {
            head.kind = ScopeKind::Repeat;
        }
    }
}
