//! A network in another program's format.

use std::path::Path;

use anyhow::Result;

use super::{Model, Network};
use crate::formats::{dot, pytorch};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    /// A Python module that defines `Net`
    Pytorch,
    /// A preset that needs no other file
    Yaml,
    /// A drawing for Graphviz
    Dot,
}

impl ExportFormat {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "py" => Some(Self::Pytorch),
            "yaml" | "yml" => Some(Self::Yaml),
            "dot" | "gv" => Some(Self::Dot),
            _ => None,
        }
    }
}

impl Model {
    pub fn export(&self, network: &Network, format: ExportFormat) -> Result<Vec<u8>> {
        let title = self.title(network);
        Ok(match format {
            ExportFormat::Pytorch => pytorch::source(&network.graph, &title, &self.about().idea)?.into_bytes(),
            ExportFormat::Yaml => self.to_yaml(&network.choices)?.into_bytes(),
            ExportFormat::Dot => dot::drawing(&network.graph, &title).into_bytes(),
        })
    }
}
