//! A model's stored weights, whichever kind of file they are in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Model;
use crate::formats::onnx::Import;
use crate::graph::{Graph, NodeId, OPTIMIZER_PREFIX, Tensor, Weights};

impl Model {
    pub(super) fn readable_onnx_weights(&self) -> Option<&Import> {
        self.onnx_weights.as_deref().filter(|import| import.absence().is_none())
    }

    /// The file that its stored weights come from.
    pub fn weights_path(&self) -> Option<&Path> {
        let onnx = self.readable_onnx_weights().map(|import| &import.path);
        self.weights.as_ref().map(|weights| &weights.path).or(onnx).map(PathBuf::as_path)
    }

    /// All the stored weights, if it has any.
    pub(super) fn stored_weights(&self) -> Result<Option<Weights>> {
        let Some(file) = &self.weights else { return self.readable_onnx_weights().map(Import::weights).transpose() };
        file.read_named(file.names().filter(|name| !name.starts_with(OPTIMIZER_PREFIX))).map(Some)
    }

    pub fn stored_tensor(&self, name: &str) -> Result<Tensor> {
        match &self.weights {
            Some(file) => file.tensor(name),
            None => self.readable_onnx_weights().with_context(|| self.lack_of_weights())?.tensor(name),
        }
    }

    /// The stored weights for `graph`, if it has any. They lack a new head, and any layer that an import's options added
    /// or resized.
    pub fn read_weights(&self, graph: &Graph) -> Result<Option<Weights>> {
        let Some(mut weights) = self.stored_weights()? else { return Ok(None) };
        if let Some(head) = self.new_head(graph) {
            for spec in graph.tensors_of(head) {
                weights.shift_remove(&spec.name);
            }
        }
        Ok(Some(weights))
    }

    /// The last layer, if the stored weights have it for another number of classes or, being from elsewhere, not at all.
    pub(super) fn new_head(&self, graph: &Graph) -> Option<NodeId> {
        let head = graph.scorer()?;
        let spec = graph.tensors_of(head).into_iter().next()?;
        let stored = match (&self.weights, self.readable_onnx_weights()) {
            (Some(file), _) => file.shape(&spec.name),
            (None, import) => Some(import?.shapes().find(|(name, _)| *name == spec.name)?.1),
        };
        let is_new = match stored {
            Some(shape) => shape != spec.shape && shape.get(1..) == spec.shape.get(1..),
            None => self.record.is_none(),
        };
        is_new.then_some(head)
    }

    /// The name and the shape of each stored tensor.
    pub fn stored_shapes(&self) -> Vec<(&str, &[usize])> {
        match &self.weights {
            Some(file) => file.shapes().collect(),
            None => self.readable_onnx_weights().into_iter().flat_map(Import::shapes).collect(),
        }
    }

    /// Of the weights that its code gave it, the share that was only drawn at random.
    pub fn random_share(&self) -> f64 {
        self.published.as_ref().map_or(0.0, |published| published.random_share)
    }

    pub fn is_mostly_random(&self) -> bool {
        self.random_share() > 0.5
    }

    /// Why [`read_weights`](Self::read_weights) gives none, or random ones.
    pub fn lack_of_weights(&self) -> String {
        let name = &self.name;
        match self.onnx_weights.as_deref().and_then(Import::absence) {
            Some(reason) => format!("the weights of {name} are missing: {reason}"),
            None if self.random_share() > 0.0 => {
                format!(
                    "{name} has random weights; give --weights a checkpoint or, for timm and torchvision, `pretrained`"
                )
            }
            None => format!("{name} has no weights of its own; give --weights, such as those of `train --save`"),
        }
    }
}
