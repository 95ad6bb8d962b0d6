//! From a name or a file, with its options, to a network.

mod cache;
mod checkpoints;
mod contents;
mod edits;
mod export;
mod imported;
mod opening;
mod origin;
mod preprocessing;
mod python;
mod record;
mod search;
mod spec;
mod stored;
mod tuning;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result};
pub use contents::layers as digest_layers;
pub use export::ExportFormat;
pub use opening::Named;
pub use origin::{ModelSource, Origin, WeightsSource};
pub use preprocessing::{Basis, PictureChoices, PixelStatistics, Preparation};
pub use record::WeightsRecord;
use serde::{Deserialize, Serialize};
pub use spec::{Resolved, RunSpec};

use self::opening::Provenance;
use self::python::Published;
use crate::formats::onnx::Import;
use crate::formats::weights::WeightsFile;
use crate::graph::{Graph, Space, TensorSpec, Toggle, ToggleState};
use crate::preset::{self, About, Choices, Edit, Knob, Preset, Site};
use crate::run::{DataSource, FirstWeights, Overrides, Settings, Traits};

pub const DEFAULT_MODEL: &str = "mini-resnet";
/// The skeleton that a search uses unless it is given another.
pub const SEARCH_MODEL: &str = "nasnet-mini";
/// Above this, a network is too large to train live on a CPU.
pub const LIVE_MACS: u64 = 50_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Full,
    Mini,
}

/// What a user asked for on top of the model's own defaults.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub form: Option<Form>,
    pub input: Option<[usize; 3]>,
    /// Knobs, toggles and `classes`.
    pub set: Overrides,
    #[serde(default, skip_serializing_if = "PictureChoices::is_empty")]
    pub pictures: PictureChoices,
}

/// What a data set decides about the network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DataShape {
    pub channels: usize,
    pub classes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Showing,
    /// Takes the mini form unless told otherwise, and ends in class scores.
    Training,
}

/// Everything that was read from the disk, so that building a network does no I/O.
#[derive(Debug, Clone)]
pub struct Model {
    /// As the user gave it.
    pub location: String,
    /// Short, for titles and labels.
    pub name: String,
    source: Source,
    /// The file that gives its layers, if the user named one.
    file: Option<PathBuf>,
    is_built_in: bool,
    /// When its files began to be read, if the user named it.
    pub read_at: Option<SystemTime>,
    /// Changes to its layers that are in none of its files.
    edits: Vec<Edit>,
    described: edits::Described,
    pub weights: Option<Arc<WeightsFile>>,
    /// The ONNX file that gives the weights when there are no safetensors: most often the model's own.
    onnx_weights: Option<Arc<Import>>,
    pub record: Option<WeightsRecord>,
    own_data: Option<DataSource>,
    /// `None` unless its weights are pretrained.
    fine_tuning_rate: Option<f64>,
    /// What weights from elsewhere score, where that is not what the preset does.
    classes_of_weights: Option<usize>,
    provenance: Option<Provenance>,
    published: Option<Published>,
    first_weights: OnceLock<Result<FirstWeights, String>>,
}

#[derive(Debug, Clone)]
enum Source {
    Preset(Preset),
    Onnx(About, Arc<Import>),
}

#[derive(Debug, Clone)]
pub struct Network {
    pub graph: Arc<Graph>,
    pub knobs: Vec<Knob>,
    pub toggles: [ToggleState; 4],
    pub classes: usize,
    pub recipe: Settings,
    pub choices: Choices,
    pub pictures: PictureChoices,
    /// What its cells mix, if it is a supernet.
    pub space: Option<Space>,
    /// The preset is only a block, and a pooled linear head has been put after it.
    pub has_added_head: bool,
    /// What a user should know about an import at this input, with these classes.
    pub notes: Vec<String>,
    /// What edits can name. An import has none until it has been edited.
    pub sites: Arc<Vec<Site>>,
    /// The edits that name a layer which it does not have.
    pub idle_edits: Vec<Edit>,
}

impl Model {
    fn new(name: &str, source: Source) -> Self {
        Self {
            location: name.to_owned(),
            name: name.to_owned(),
            source,
            file: None,
            is_built_in: false,
            read_at: None,
            edits: Vec::new(),
            described: Default::default(),
            weights: None,
            onnx_weights: None,
            record: None,
            own_data: None,
            fine_tuning_rate: None,
            classes_of_weights: None,
            provenance: None,
            published: None,
            first_weights: OnceLock::new(),
        }
    }

    pub fn from_preset(name: &str, preset: Preset) -> Self {
        Self::new(name, Source::Preset(preset))
    }

    pub fn about(&self) -> &About {
        match &self.source {
            Source::Preset(preset) => &preset.about,
            Source::Onnx(about, _) => about,
        }
    }

    fn preset(&self) -> Option<&Preset> {
        if let Source::Preset(preset) = &self.source { Some(preset) } else { None }
    }

    pub fn has_mini(&self) -> bool {
        self.preset().is_some_and(Preset::has_mini)
    }

    pub fn has_knob(&self, name: &str) -> bool {
        self.preset().is_some_and(|preset| preset.has_knob(name))
    }

    /// The user's files that it was read from.
    pub fn paths(&self) -> Vec<PathBuf> {
        match (&self.provenance, &self.source) {
            (Some(provenance), _) => provenance.sources.clone(),
            (None, Source::Preset(preset)) => preset.paths(),
            (None, Source::Onnx(_, import)) => vec![import.path.clone()],
        }
    }

    /// One preset that gives this model with `choices` as its defaults.
    pub fn to_yaml(&self, choices: &Choices) -> Result<String> {
        match &self.source {
            Source::Preset(preset) => Ok(preset.to_yaml(choices)),
            Source::Onnx(about, import) => imported::to_yaml(import, about, choices, &self.edits)
                .with_context(|| format!("cannot save {} as a preset", self.name)),
        }
    }

    /// Each of these overrides the one before: the preset, its mini form, the weights' record, the data, the options.
    pub fn build(&self, options: &Options, data: Option<DataShape>, purpose: Use) -> Result<Network> {
        let network = self.build_unchecked(options, data, purpose)?;
        self.check_weights(&network, purpose == Use::Training || data.is_some())?;
        Ok(network)
    }

    /// Fails unless the stored weights, if there are any, fit `network`. Its last layer need not, if that `will_learn`.
    pub fn check_weights(&self, network: &Network, will_learn: bool) -> Result<()> {
        let new_head = self.new_head(&network.graph).filter(|_| will_learn);
        let is_new = |spec: &TensorSpec| Some(spec.node) == new_head;
        match (&self.weights, &self.onnx_weights, &self.source) {
            // An edit is meant to add and resize layers, and those start afresh.
            _ if !self.edits.is_empty() => Ok(()),
            (Some(weights), ..) => {
                let is_added = |name: &str| network.is_in_added_head(name) && weights.shape(name).is_none();
                let checked = weights.check(&network.graph, |spec| is_new(spec) || is_added(&spec.name));
                checked.map_err(|misfit| checkpoints::with_way_out(misfit, weights))
            }
            (None, Some(import), Source::Onnx(_, own)) if Arc::ptr_eq(import, own) => Ok(()),
            (None, Some(import), _) => imported::check_weights(import, network, is_new),
            (None, None, _) => Ok(()),
        }
    }

    /// [`build`](Self::build), whether or not the weights fit.
    pub fn build_unchecked(&self, options: &Options, data: Option<DataShape>, purpose: Use) -> Result<Network> {
        let recorded = self.record.as_ref().map(|record| &record.options);
        let has_weights = self.weights.is_some() || self.onnx_weights.is_some();
        let usual = if purpose == Use::Training && !has_weights { Form::Mini } else { Form::Full };
        let form = options.form.or(recorded.and_then(|recorded| recorded.form)).unwrap_or(usual);
        let mut choices = Choices { mini: form == Form::Mini && self.has_mini(), ..Choices::default() };
        if let Some(recorded) = recorded {
            choices.input = recorded.input;
            choices.set = recorded.set.clone();
        }
        choices.set.extend(self.variant_of_weights(&choices));
        choices.set.extend(self.classes_of_weights.map(|classes| ("classes".to_owned(), classes.to_string())));
        choices.set.extend(data.map(|data| ("classes".to_owned(), data.classes.to_string())));
        choices.set.extend(options.set.clone());
        choices.input = options.input.or(choices.input);
        if let Some(data) = data.filter(|_| options.input.is_none()) {
            let [_, height, width] = match &self.source {
                Source::Preset(preset) => preset.input(&choices)?,
                Source::Onnx(_, import) => choices.input.map_or_else(|| import.input(), Ok)?,
            };
            choices.input = Some([data.channels, height, width]);
        }

        let (built, mut notes) = match &self.source {
            Source::Preset(preset) => (preset.build(&choices)?, vec![]),
            Source::Onnx(_, import) => imported::build(import, self, &mut choices, purpose)?,
        };
        notes.extend(self.edit_notes(&built, &choices));
        let preset::Expansion { graph, knobs, toggles, classes, mut recipe, space, sites, idle_edits } = built;
        notes.extend(self.variant_note(options, &choices));
        if let Some(head) = self.new_head(&graph) {
            notes.push(format!(
                "{} starts afresh, as the weights have none for {classes} classes",
                graph.nodes[head].path
            ));
        }
        if self.published.as_ref().is_some_and(|published| published.is_input_guessed) && options.input.is_none() {
            notes.push(format!(
                "its code does not say what size it takes, so {} is assumed; --input changes it",
                graph.input()
            ));
        }
        if let Some(data) = &self.own_data {
            recipe.data = data.clone();
        }
        let wants_head = purpose == Use::Training || self.record.as_ref().is_some_and(|record| record.has_added_head);
        let headed = if wants_head {
            graph.with_head(classes).map_err(anyhow::Error::msg).context("cannot add a head")?
        } else {
            None
        };
        let has_added_head = headed.is_some();
        Ok(Network {
            graph: Arc::new(headed.unwrap_or(graph)),
            knobs,
            toggles,
            classes,
            recipe,
            choices,
            pictures: options.pictures.clone(),
            space,
            has_added_head,
            notes,
            sites: Arc::new(sites),
            idle_edits,
        })
    }

    /// The knobs that weights with no record of them were trained with. An ONNX file shows which variant it is.
    fn variant_of_weights(&self, choices: &Choices) -> Overrides {
        let Some(preset) = self.preset().filter(|_| !choices.mini) else { return Overrides::new() };
        let is_published = match (&self.weights, &self.onnx_weights) {
            (Some(_), _) => self.record.is_none(),
            (None, Some(import)) => {
                preset.build(choices).is_ok_and(|own| imported::first_with_another_stride(import, &own.graph).is_some())
            }
            (None, None) => false,
        };
        if is_published { preset.published_variant() } else { Overrides::new() }
    }

    /// Says which variant was assumed for weights from elsewhere, unless the user chose.
    pub fn variant_note(&self, options: &Options, choices: &Choices) -> Option<String> {
        self.weights.as_ref()?;
        let (key, value) =
            self.variant_of_weights(choices).into_iter().find(|(key, _)| !options.set.contains_key(key))?;
        Some(format!("weights from elsewhere are taken to have {key}={value}, as published ones do; --set changes it"))
    }

    /// Whether training would take neither a mini form of `network` nor an added head.
    pub fn trains_as_shown(&self, network: &Network) -> bool {
        (network.choices.mini || !self.has_mini()) && !network.graph.ends_in_map()
    }

    /// The name with its form.
    pub fn title(&self, network: &Network) -> String {
        if network.choices.mini { format!("{} mini", self.name) } else { self.name.clone() }
    }

    /// The words that a run of `network` is labelled with.
    fn traits(&self, network: &Network, settings: &Settings) -> Traits {
        let changed = Toggle::ALL.into_iter().zip(network.toggles).filter(|(_, state)| state.is_changed);
        let toggles = changed.map(|(toggle, state)| (toggle.key().to_owned(), state.on)).collect();
        let mut values: Overrides = network.knobs.iter().map(|knob| (knob.name.clone(), knob.value())).collect();
        values.entry("input".to_owned()).or_insert_with(|| network.graph.input().to_string());
        values.insert("classes".to_owned(), network.classes.to_string());
        if let Some(name) = self.named().weights.as_deref().and_then(Path::file_name) {
            values.entry("weights".to_owned()).or_insert_with(|| name.to_string_lossy().into_owned());
        }
        for (key, value) in network.pictures.pairs() {
            values.entry(key.to_owned()).or_insert(value);
        }
        let data = settings.data.to_string();
        let edits = self.edits.iter().filter(|edit| !network.idle_edits.contains(edit)).map(Edit::label).collect();
        Traits { model: self.title(network), is_mini: network.choices.mini, toggles, values, data, edits }
    }
}

impl Options {
    /// Sets a knob, a toggle or `classes`.
    pub fn turn(&mut self, key: &str, value: &str) {
        self.set.insert(key.to_owned(), value.to_owned());
    }
}

impl Network {
    fn is_in_added_head(&self, path: &str) -> bool {
        self.has_added_head && path.contains("added_head.")
    }

    /// Options that give this network again, whatever the data and the purpose.
    pub fn options(&self) -> Options {
        let mut set: Overrides = self.knobs.iter().map(|knob| (knob.name.clone(), knob.value())).collect();
        set.insert("classes".to_owned(), self.classes.to_string());
        let usable = Toggle::ALL.into_iter().zip(self.toggles).filter(|(_, state)| state.unavailable.is_none());
        set.extend(usable.map(|(toggle, state)| (toggle.key().to_owned(), state.on.to_string())));
        Options {
            form: Some(if self.choices.mini { Form::Mini } else { Form::Full }),
            input: Some(self.graph.input().chw()),
            set,
            pictures: self.pictures.clone(),
        }
    }
}
