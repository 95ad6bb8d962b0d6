//! The `genotype` knob: reading the one that is chosen, and writing new ones into a preset.

use itertools::Itertools;

use super::cell::read_cell;
use super::{Knob, Preset, document};
use crate::graph::{CELL_KINDS, Cell, Genotype};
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

/// YAML that adds genotypes to the knob, and makes the first its default.
pub fn genotypes_text(genotypes: &[(String, Genotype)]) -> String {
    let cell = |(kind, cell): (&str, &Cell)| {
        let row = |node: &crate::graph::CellNode| {
            let (states, operations): (Vec<_>, Vec<_>) =
                node.edges.iter().map(|(state, name)| (state.to_string(), yaml::quoted(name))).unzip();
            format!(
                "            - [{}, {}, {}]\n",
                states.join(", "),
                operations.join(", "),
                if node.concatenates { "concat" } else { "add" }
            )
        };
        format!(
            "        {kind}:\n          concat: {:?}\n          nodes:\n{}",
            cell.concat,
            cell.nodes.iter().map(row).join("")
        )
    };
    let options = genotypes
        .iter()
        .map(|(name, cells)| format!("      {name}:\n{}", CELL_KINDS.into_iter().zip(cells).map(cell).join("")));
    format!("knobs:\n  {GENOTYPE}:\n    default: {}\n    options:\n{}", genotypes[0].0, options.format(""))
}

impl Preset {
    /// This preset with some more YAML laid over it, as a file that extends it would.
    pub fn with(&self, text: &str) -> yaml::Result<Self> {
        let top = Yaml::parse(&File::built_in(&self.files[0].name, text))?;
        Self::from_document(self.own.clone(), document::merge(&self.full, &top), self.files.clone())
    }
}
