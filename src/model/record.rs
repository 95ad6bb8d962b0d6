//! What our own weights files say about themselves, so that they open with no further options.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Basis, Model, Network, Options, PictureChoices, PixelStatistics, Preparation, Source};
use crate::data::{Preprocessing, SHAPE_CLASSES, some_of};
use crate::graph::Graph;
use crate::run::DataSource;

const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WeightsRecord {
    pub version: u32,
    pub model: String,
    /// The preset in one piece, for when the file is opened on its own. Empty if no preset can hold the network.
    pub preset: String,
    pub options: Options,
    pub has_added_head: bool,
    /// What gives a picture the values that it was trained on. Older files have none for floats.
    pub preprocessing: Option<Preprocessing>,
    #[serde(default)]
    pub is_preprocessing_assumed: bool,
    /// The least and the greatest value, if it was trained on floats.
    #[serde(default)]
    pub float_bounds: Option<[f32; 2]>,
    pub class_names: Vec<String>,
    /// Where its data was. Older files do not say.
    #[serde(default)]
    pub data: Option<DataSource>,
    /// It began as weights from elsewhere, so further training takes the recipe for those.
    #[serde(default)]
    pub is_fine_tuned: bool,
}

impl WeightsRecord {
    pub fn new(
        model: &Model,
        network: &Network,
        preparation: &Preparation,
        class_names: Vec<String>,
        data: Option<DataSource>,
    ) -> Self {
        let preset = match &model.source {
            Source::Preset(preset) => preset.to_yaml(&Default::default()),
            // An import's layers, and their names, depend on its input and its classes.
            Source::Onnx(..) => model.to_yaml(&network.choices).unwrap_or_default(),
        };
        Self {
            version: VERSION,
            model: model.name.clone(),
            preset,
            options: Options { pictures: PictureChoices::default(), ..network.options() },
            has_added_head: network.has_added_head,
            preprocessing: Some(preparation.preprocessing.clone()),
            // Whatever was assumed for pictures, it is what the weights have now been trained with.
            is_preprocessing_assumed: matches!(preparation.basis, Basis::UnusualFloats(_))
                && preparation.float_bounds.is_some(),
            float_bounds: preparation.float_bounds,
            class_names,
            data: data.map(|data| data.absolute()),
            is_fine_tuned: model.is_pretrained(),
        }
    }

    /// Its data, if that is still there.
    pub(super) fn existing_data(&self) -> Option<DataSource> {
        let has_shapes = self
            .class_names
            .iter()
            .map(String::as_str)
            .eq(SHAPE_CLASSES.into_iter().take(self.class_names.len().max(1)));
        let data = self.data.clone().or(has_shapes.then_some(DataSource::Shapes));
        data.filter(|data| data.path().is_none_or(Path::exists))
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
    /// The classes that the stored weights were trained on, if they say.
    pub fn trained_classes(&self) -> &[String] {
        match (&self.record, &self.onnx_weights) {
            (Some(record), _) => &record.class_names,
            (None, Some(import)) => self
                .published
                .as_ref()
                .and_then(|published| published.classes.as_deref())
                .unwrap_or(import.class_names()),
            (None, None) => &[],
        }
    }

    /// [`trained_classes`](Self::trained_classes), if there are any and `graph` has scores for them.
    pub fn class_names(&self, graph: &Graph) -> Option<&[String]> {
        Some(self.trained_classes()).filter(|names| (1..=graph.class_count()).contains(&names.len()))
    }

    /// The data that the stored weights were trained on, if it is still there.
    pub fn own_data(&self) -> Option<&DataSource> {
        self.own_data.as_ref()
    }

    pub fn was_trained_on(&self, data: &DataSource) -> bool {
        let paths = self.own_data().and_then(DataSource::path).zip(data.path());
        paths.is_some_and(|(own, other)| crate::disk::is_same_file(own, other))
    }

    /// Fails if weights that were trained here would go on to the shapes only for want of their own data.
    pub(super) fn check_default_data(&self, default: &DataSource) -> Result<()> {
        let Some(record) = self.record.as_ref().filter(|record| !record.class_names.is_empty()) else { return Ok(()) };
        if self.own_data.is_some() || *default != DataSource::Shapes {
            return Ok(());
        }
        let classes = some_of(&record.class_names);
        match &record.data {
            Some(data) => bail!("the weights were trained on {classes}, and {data} is no longer there; give --data"),
            None => {
                bail!("the weights were trained on {classes}; give --data, or `--data shapes` for the built-in images")
            }
        }
    }

    /// A warning, if the stored weights were trained on other classes than those of `data`. Published weights are there
    /// to learn others.
    pub fn class_mismatch(&self, data: &str, classes: &[String]) -> Option<String> {
        if self.published.is_some() {
            return None;
        }
        let known = Some(self.trained_classes()).filter(|known| !known.is_empty() && *known != classes)?;
        let listed =
            |names: &[String]| names[..names.len().min(3)].join(", ") + if names.len() > 3 { ", …" } else { "" };
        Some(format!(
            "the weights were trained on {}, and {data} has {}; --data chooses the images",
            listed(known),
            listed(classes)
        ))
    }

    /// What an export must carry along: the weights' record, or what another program's file said in its own way.
    pub(super) fn record_for_export(&self, network: &Network) -> Result<Option<WeightsRecord>> {
        if self.record.is_some() {
            return Ok(self.record.clone());
        }
        let preparation = self.preparation(network, PixelStatistics::Unknown)?;
        let names = self.class_names(&network.graph).unwrap_or_default().to_vec();
        let says_something = preparation.assumption().is_none();
        Ok(says_something.then(|| WeightsRecord::new(self, network, &preparation, names, None)))
    }
}
