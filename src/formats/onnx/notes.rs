//! What a user should know about an import.

use itertools::Itertools;

use super::file::File;
use super::fuse::Changes;
use super::layer::{Layer, Layers};
use super::names;
use crate::graph::{Class, Op, Shape};
use crate::text::counted;

pub fn notes(file: &File, layers: &Layers, changes: &Changes, sharing: usize, missing: Option<&str>) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(kinds) = opaque_kinds(&layers.list, false) {
        notes.push(format!("the totals are incomplete, since the cost of these is unknown: {kinds}"));
    }
    if let Some(kinds) = opaque_kinds(&layers.list, true) {
        notes.push(format!("it cannot train or predict here, since these are only shown and counted: {kinds}"));
    }
    if let Some(reason) = missing {
        notes.push(format!("its weights are missing ({reason}), so training starts from random ones"));
    }
    let marked = file.graph.node.iter().filter(|node| names::has_folded_norm(node)).count();
    let folded = marked.max(names::folded_keras_norms(&file.graph));
    if folded > 0 {
        let has_norm = layers.list.iter().any(|layer| layer.op.class() == Class::Norm);
        let way_back = if has_norm { "" } else { "; the bn toggle puts fresh ones in" };
        let layers = counted(folded, "layer");
        notes.push(format!("the exporter folded batch norm into {layers}, so it is not shown or counted{way_back}"));
    }
    if layers.normalised_weights > 0 {
        let layers = counted(layers.normalised_weights, "layer");
        notes
            .push(format!("weight normalisation is folded into the weights of {layers}, so its gains are not counted"));
    }
    if changes.folded_constants > 0 {
        let constants = counted(changes.folded_constants, "constant");
        notes.push(format!("scaling or shifting by {constants} is folded into the weights before it"));
    }
    if changes.made_norms > 0 {
        let norms = counted(changes.made_norms, "batch norm");
        notes.push(format!("the file's fixed scaling and shifting is shown as {norms}, with the same predictions"));
    }
    if changes.dropped_softmax {
        notes.push("the last softmax is left out, so the outputs are logits".to_owned());
    }
    if sharing > 0 {
        let layers = counted(sharing, "layer");
        notes.push(format!("weights are shared with {layers}; they count once, and the network cannot train here"));
    }
    notes
}

fn opaque_kinds(list: &[Layer], has_known_cost: bool) -> Option<String> {
    // What follows an unknown shape is opaque only for that reason.
    let is_cause = |layer: &&Layer| layer.inputs.iter().all(|&input| list[input].shape != Shape::Unknown);
    let is_wanted = |layer: &&Layer| matches!(&layer.op, Op::Opaque(it) if it.macs.is_some() == has_known_cost);
    some_of(list.iter().filter(is_cause).filter(is_wanted).map(|layer| layer.op.kind()))
}

/// The first few different names, if there are any.
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    const SHOWN: usize = 8;
    let names = names.unique().collect_vec();
    match names.len() {
        0 => None,
        1..=SHOWN => Some(names.join(", ")),
        count => Some(format!("{} and {} more", names[..SHOWN].join(", "), count - SHOWN)),
    }
}
