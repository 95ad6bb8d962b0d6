//! A network in another program's format.

use std::path::Path;

use anyhow::Result;

use super::{Model, Network, WeightsRecord};
use crate::engine::initial_weights;
use crate::formats::{dot, onnx, pytorch};
use crate::graph::Weights;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    /// A Python module that defines `Net`
    Pytorch,
    /// The network and its weights, for inference at any batch size
    Onnx,
    /// A preset that needs no other file
    Yaml,
    /// A drawing for Graphviz
    Dot,
}

impl ExportFormat {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "py" => Some(Self::Pytorch),
            "onnx" => Some(Self::Onnx),
            "yaml" | "yml" => Some(Self::Yaml),
            "dot" | "gv" => Some(Self::Dot),
            _ => None,
        }
    }
}

impl Model {
    /// The file, and a note if any weights in it are random.
    pub fn export(&self, network: &Network, format: ExportFormat) -> Result<(Vec<u8>, Option<String>)> {
        network.check_export(format)?;
        let graph = &network.graph;
        let title = self.title(network);
        let source = match format {
            ExportFormat::Pytorch => pytorch::source(graph, &title, &self.about().idea)?,
            ExportFormat::Yaml => self.to_yaml(&network.choices)?,
            ExportFormat::Dot => dot::drawing(graph, &title),
            ExportFormat::Onnx => {
                let stored = self.read_weights(graph)?;
                let note = match &stored {
                    Some(_) if self.random_share() > 0.0 => Some(self.lack_of_weights()),
                    None => Some(format!("the export has random weights: {}", self.lack_of_weights())),
                    Some(stored) => graph.first_without(|name| Some(&stored.get(name)?.shape)).map(|layer| {
                        format!(
                            "the export has random weights in {layer}, and any other layer that the options changed"
                        )
                    }),
                };
                let weights = initial_weights(graph, network.recipe.seed, stored.unwrap_or_default());
                return Ok((self.to_onnx(network, &weights, self.record_for_export(network)?.as_ref())?, note));
            }
        };
        Ok((source.into_bytes(), None))
    }

    pub fn to_onnx(&self, network: &Network, weights: &Weights, record: Option<&WeightsRecord>) -> Result<Vec<u8>> {
        network.check_export(ExportFormat::Onnx)?;
        let record = record.map(|record| serde_json::to_string(&record.about_data())).transpose()?;
        onnx::export(&network.graph, &self.title(network), weights, record)
    }
}

impl Network {
    pub fn check_export(&self, format: ExportFormat) -> Result<()> {
        anyhow::ensure!(
            self.space.is_none() || matches!(format, ExportFormat::Yaml | ExportFormat::Dot),
            "a supernet's softmax weights are not part of its layers; export the cells that `search -o` finds"
        );
        if format == ExportFormat::Onnx { onnx::check(&self.graph) } else { Ok(()) }
    }
}
