//! What a user should know about an import.

use itertools::Itertools;

use super::file::File;
use super::fuse::Changes;
use super::layer::{Layer, Layers};
use super::names;
use crate::graph::{Op, Shape};
use crate::text::counted;

pub fn notes(file: &File, layers: &Layers, changes: &Changes, missing: Option<&str>) -> Vec<String> {
    let list = &layers.list;
    let folded = file.graph.node.iter().filter(|node| names::has_folded_norm(node)).count();
    // What follows an unknown shape is opaque only for that reason.
    let is_cause = |layer: &&Layer| layer.inputs.iter().all(|&input| list[input].shape != Shape::Unknown);
    let kinds = |is_known: bool| {
        let is_wanted = |layer: &&Layer| matches!(&layer.op, Op::Opaque(it) if it.macs.is_some() == is_known);
        some_of(list.iter().filter(is_cause).filter(is_wanted).map(|layer| layer.op.kind()))
    };
    let weights = file.graph.node.iter().filter(|node| matches!(node.standard_op(), "Conv" | "Gemm" | "ConvTranspose"));
    let repeats = weights.filter_map(|node| node.input.get(1)).counts().into_values().map(|uses| uses - 1).sum();
    let if_any = |count: usize, noun: &str| (count > 0).then(|| counted(count, noun));
    let notes = [
        kinds(false).map(|kinds| format!("the totals are incomplete, since the cost of these is unknown: {kinds}")),
        kinds(true)
            .map(|kinds| format!("it cannot train or predict here, since these are only shown and counted: {kinds}")),
        missing.map(|reason| format!("its weights are missing ({reason}), so training starts from random ones")),
        if_any(folded, "layer").map(|layers| {
            let has_norm = list.iter().any(|layer| matches!(layer.op, Op::BatchNorm(_)));
            let way_back = if has_norm { "" } else { "; the bn toggle puts fresh ones in" };
            format!("the exporter folded batch norm into {layers}, so it is not shown or counted{way_back}")
        }),
        if_any(changes.folded_constants, "constant")
            .map(|constants| format!("scaling or shifting by {constants} is folded into the weights before it")),
        if_any(changes.made_norms, "batch norm").map(|norms| {
            format!("the file's fixed scaling and shifting is shown as {norms}, with the same predictions")
        }),
        changes.dropped_softmax.then(|| "the last softmax is left out, so the outputs are logits".to_owned()),
        if_any(repeats, "layer").map(|layers| {
            format!("the file shares weights between layers; here each has its own, which adds those of {layers}")
        }),
    ];
    notes.into_iter().flatten().collect()
}

/// The first few different names, if there are any.
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    const SHOWN: usize = 8;
    let names = names.unique().collect_vec();
    let more = (names.len() > SHOWN).then(|| format!(" and {} more", names.len() - SHOWN));
    (!names.is_empty()).then(|| names.iter().take(SHOWN).join(", ") + &more.unwrap_or_default())
}
