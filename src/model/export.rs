//! A network in another program's format.

use std::path::Path;

use anyhow::Result;

use super::{Model, Network, WeightsRecord};
use crate::engine::initial_weights;
use crate::formats::{dot, onnx, pytorch};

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
    pub fn export(&self, network: &Network, format: ExportFormat) -> Result<Vec<u8>> {
        let is_exact = network.space.is_none() || matches!(format, ExportFormat::Yaml | ExportFormat::Dot);
        anyhow::ensure!(
            is_exact,
            "a supernet's softmax weights are not part of its layers; export the cells that `search -o` finds"
        );
        let title = self.title(network);
        Ok(match format {
            ExportFormat::Pytorch => pytorch::source(&network.graph, &title, &self.about().idea)?.into_bytes(),
            ExportFormat::Onnx => {
                onnx::check(&network.graph)?;
                let stored = self.read_weights()?.unwrap_or_default();
                let weights = initial_weights(&network.graph, network.recipe.seed, stored);
                let record = self.record.as_ref().map(WeightsRecord::about_data);
                onnx::export(&network.graph, &title, &weights, record.as_ref().map(serde_json::to_string).transpose()?)?
            }
            ExportFormat::Yaml => self.to_yaml(&network.choices)?.into_bytes(),
            ExportFormat::Dot => dot::drawing(&network.graph, &title).into_bytes(),
        })
    }
}
