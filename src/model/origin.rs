//! Where a model and its first weights come from, in a form that can be stored and opened again.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Model;
use crate::preset::{Edit, Preset};
use crate::text;
use crate::yaml::File;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub name: String,
    pub layers: ModelSource,
    pub weights: WeightsSource,
    /// Unsaved changes to the layers. [`ModelSource::Text`] lists them too, last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelSource {
    BuiltIn(String),
    /// A preset, an ONNX file, or weights that this program saved.
    File(PathBuf),
    /// A preset that is in no file of the user's, such as a search's result.
    Text(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WeightsSource {
    Seed,
    File(PathBuf),
}

impl WeightsSource {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Seed => None,
            Self::File(path) => Some(path),
        }
    }
}

impl Origin {
    pub fn open(&self) -> Result<Model> {
        let weights = self.weights.path();
        let mut model = match &self.layers {
            ModelSource::BuiltIn(name) => Model::open(name, weights)?,
            ModelSource::File(path) => Model::open(&path.to_string_lossy(), weights)?,
            ModelSource::Text(preset) => {
                let preset = Preset::parse(&File::built_in(&format!("the preset of {}", self.name), preset))?;
                Model::from_preset(&self.name, preset.with_last_edits_unsaved(self.edits.len()))
                    .with_weights(weights)?
            }
        };
        model.name = text::plain(&self.name).into_owned();
        Ok(model.with_edits(self.edits.clone()))
    }
}

impl Model {
    pub fn origin(&self) -> Origin {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let layers = match (&self.file, self.preset()) {
            (Some(path), _) => ModelSource::File(absolute(path)),
            (None, Some(preset)) if !self.is_built_in => ModelSource::Text(preset.to_yaml(&Default::default())),
            (None, _) => ModelSource::BuiltIn(self.location.clone()),
        };
        let weights = self.weights_path().map_or(WeightsSource::Seed, |path| WeightsSource::File(absolute(path)));
        Origin { name: self.name.clone(), layers, weights, edits: self.edits.clone() }
    }
}
