//! What our own weights files say about themselves, so that they open with no further options.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Model, Network, Options, Source};
pub use crate::data::Preprocessing;

const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WeightsRecord {
    pub version: u32,
    pub model: String,
    /// The preset in one piece, for when the file is opened on its own. Empty if no preset can hold the network.
    pub preset: String,
    pub options: Options,
    pub has_added_head: bool,
    /// `None` when the data were floats, and used as they were.
    pub preprocessing: Option<Preprocessing>,
    pub class_names: Vec<String>,
}

impl WeightsRecord {
    pub fn new(
        model: &Model,
        network: &Network,
        preprocessing: Option<Preprocessing>,
        class_names: Vec<String>,
    ) -> Self {
        let preset = match &model.source {
            Source::Preset(preset) => preset.to_yaml(&Default::default()),
            // An import's layers, and their names, depend on its input and its classes.
            Source::Onnx(..) => model.to_yaml(&network.choices).unwrap_or_default(),
        };
        let options = network.options();
        let has_added_head = network.has_added_head;
        Self {
            version: VERSION,
            model: model.name.clone(),
            preset,
            options,
            has_added_head,
            preprocessing,
            class_names,
        }
    }

    /// The part that an ONNX file needs, since its graph already is the network as it was chosen.
    pub(super) fn about_data(&self) -> Self {
        Self { preset: String::new(), options: Options::default(), has_added_head: false, ..self.clone() }
    }

    /// `text` is `None` for a file that another program wrote.
    pub fn read(text: Option<&str>, path: &Path) -> Result<Option<Self>> {
        let read = |text: &str| {
            let record: serde_json::Value = serde_json::from_str(text)?;
            ensure!(
                record["version"].as_u64() <= Some(VERSION.into()),
                "it was written by a later cnn-tui; update this one"
            );
            Ok(serde_json::from_value(record)?)
        };
        text.map(read).transpose().with_context(|| format!("cannot read the record in {}", path.display()))
    }
}

impl Model {
    /// A warning, if the stored weights were trained on other classes than those of `data`.
    pub fn class_mismatch(&self, data: &str, classes: &[String]) -> Option<String> {
        let known = self.record.as_ref().map(|record| &record.class_names).filter(|known| *known != classes)?;
        let listed = |names: &[String]| names.iter().take(3).join(", ") + if names.len() > 3 { ", …" } else { "" };
        let known = listed(known);
        let classes = listed(classes);
        Some(format!("the weights were trained on {known}, and {data} has {classes}; --data chooses the images"))
    }
}
