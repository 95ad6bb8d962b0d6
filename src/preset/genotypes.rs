//! The `genotype` knob: reading the one that is chosen, and writing new ones into a preset.

use itertools::Itertools;
use serde_json::{Value, json};

use super::cell::read_cell;
use super::{Knob, Preset, document};
use crate::graph::{CELL_KINDS, Cell, CellNode, Genotype};
use crate::yaml::{self, File, Yaml};

pub const GENOTYPE: &str = "genotype";
/// The value of that knob which makes the network a supernet.
pub const SEARCH: &str = "search";

impl Knob {
    /// The cells that the knob's value stands for, if it stands for any.
    pub fn genotype(&self) -> Option<Genotype> {
        let value = self.variable().ok()?;
        let [normal, reduce] = CELL_KINDS.map(|kind| read_cell(&value.get_attr(kind).ok()?).ok());
        Some([normal?, reduce?])
    }
}

/// A genotype as presets and results write it.
pub fn genotype_data(genotype: &Genotype) -> Value {
    let row = |node: &CellNode| {
        let states = node.edges.iter().map(|(state, _)| json!(state));
        let operations = node.edges.iter().map(|(_, name)| json!(name));
        states.chain(operations).chain([json!(if node.concatenates { "concat" } else { "add" })]).collect_vec()
    };
    let cell = |cell: &Cell| json!({ "concat": cell.concat, "nodes": cell.nodes.iter().map(row).collect_vec() });
    CELL_KINDS.into_iter().zip(genotype.iter().map(cell)).collect()
}

/// YAML that adds genotypes to the knob, and makes the first its default.
pub fn genotypes_text(genotypes: &[(String, Genotype)]) -> anyhow::Result<String> {
    let options: Value = genotypes.iter().map(|(name, genotype)| (name, genotype_data(genotype))).collect();
    let knob = json!({ "default": genotypes[0].0, "options": options });
    // JSON is YAML, and our own writer keeps each node on one line.
    let text = json!({ "knobs": { GENOTYPE: knob } }).to_string();
    Ok(Yaml::parse(&File::built_in(GENOTYPE, &text))?.to_text())
}

impl Preset {
    /// This preset with some more YAML laid over it, as a file that extends it would.
    pub fn with(&self, text: &str) -> yaml::Result<Self> {
        let top = Yaml::parse(&File::built_in(&self.files[0].name, text))?;
        let merged = Self::from_document(self.own.clone(), document::merge(&self.full, &top), self.files.clone())?;
        Ok(Self { edits: self.edits.clone(), saved_edits: self.edits.len(), ..merged })
    }
}
