//! Chooses what a wiring shows: a block, a dense block's layers, or plain layers in a row.

use std::ops::Range;

use itertools::Itertools;

use super::Diagram;
use super::parts::{Motif, Part, is_note};
use crate::graph::{Item, NodeId};

#[derive(Debug, Clone, PartialEq)]
pub struct Subject {
    pub name: String,
    pub kind: String,
    /// The named block's own description.
    pub about: String,
    pub nodes: Range<NodeId>,
    /// `None` for layers that only stand in a row.
    pub motif: Option<Motif>,
    pub(super) items: Vec<Item>,
}

impl Diagram<'_> {
    /// What to draw while `item` is selected: the block around it or, for a stage, its typical block.
    pub fn subject(&self, item: Item) -> Option<Subject> {
        let nodes = self.graph.nodes_of(item);
        let run = self.part_index(nodes.start)..self.part_index(nodes.end - 1) + 1;
        (!self.parts.is_empty()).then(|| self.subject_of_part(self.typical(&run)))
    }

    /// [`subject`](Self::subject), but a block within a block is drawn on its own.
    pub fn subject_alone(&self, item: Item) -> Option<Subject> {
        let nodes = self.graph.nodes_of(item);
        let around = self.graph.nodes_of(self.parts.get(self.part_index(nodes.start))?.item);
        if matches!(item, Item::Node(_)) || nodes.len() >= around.len() || nodes.end > around.end {
            return self.subject(item);
        }
        Some(self.subject_of_block(&Part { item, nodes, motif: Motif::of(self.graph, item) }))
    }

    pub(super) fn subject_of_part(&self, index: usize) -> Subject {
        let part = &self.parts[index];
        let is_dense = part.motif == Motif::Dense;
        let is_layer = |part: &Part| part.motif != Motif::Dense && self.main_layers(part) <= 1;
        if !is_dense && !is_layer(part) {
            return self.subject_of_block(part);
        }
        // A single layer is shown among its neighbours.
        let container = self.containers(part).next();
        let belongs = |other: &&Part| {
            let is_alike = if is_dense { other.motif == Motif::Dense } else { is_layer(other) };
            is_alike && self.containers(other).next() == container
        };
        let before = self.parts[..index].iter().rev().take_while(belongs).count();
        let after = self.parts[index..].iter().take_while(belongs).count();
        let run = self.parts[index - before..index + after].iter().collect_vec();
        let mut subject = self.subject_of_block(part);
        subject.nodes = run[0].nodes.start..run[run.len() - 1].nodes.end;
        subject.name = self.name(&run);
        subject.motif = is_dense.then_some(Motif::Dense);
        if is_dense {
            subject.kind = format!("{} ×{}", subject.kind, run.len());
            subject.items = run.iter().map(|part| part.item).collect();
        } else if run.len() > 1 {
            subject.kind.clear();
            subject.about.clear();
            subject.items = run.iter().flat_map(|part| self.items(part)).collect();
        }
        subject
    }

    fn subject_of_block(&self, part: &Part) -> Subject {
        let block = match part.item {
            Item::Scope(id) => self.graph.scopes[id].head.block.as_ref(),
            Item::Node(_) => None,
        };
        Subject {
            name: self.graph.path_of(part.item).to_owned(),
            kind: self.kind(part),
            about: block.map(|block| block.about.clone()).unwrap_or_default(),
            nodes: part.nodes.clone(),
            motif: Some(part.motif),
            items: self.items(part).collect(),
        }
    }

    fn main_layers(&self, part: &Part) -> usize {
        self.graph.nodes[part.nodes.clone()].iter().filter(|node| !is_note(&node.op)).count()
    }

    fn items(&self, part: &Part) -> impl Iterator<Item = Item> + use<> {
        let notes = self.graph.nodes_of(part.item).end..part.nodes.end;
        [part.item].into_iter().chain(notes.map(Item::Node))
    }
}
