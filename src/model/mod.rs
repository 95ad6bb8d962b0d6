//! From a name or a file, with its options, to a network.

mod export;
mod order;
mod record;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
pub use export::ExportFormat;
pub use order::Order;
pub use record::{Preprocessing, WeightsRecord};
use serde::{Deserialize, Serialize};

use crate::formats::weights::WeightsFile;
use crate::graph::{Graph, Shape, Toggle, ToggleState, Weights};
use crate::preset::{self, About, Choices, Knob, Preset};
use crate::run::{Overrides, Settings, Traits};
use crate::text;
use crate::yaml::File;

pub const DEFAULT_MODEL: &str = "mini-resnet";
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
#[derive(Debug)]
pub struct Model {
    /// As the user gave it.
    pub location: String,
    /// Short, for titles and labels.
    pub name: String,
    preset: Preset,
    pub weights: Option<WeightsFile>,
    pub record: Option<WeightsRecord>,
}

#[derive(Debug, Clone)]
pub struct Network {
    pub graph: Arc<Graph>,
    pub knobs: Vec<Knob>,
    pub toggles: [ToggleState; 4],
    pub classes: usize,
    pub recipe: Settings,
    pub choices: Choices,
    /// The preset is only a block, and a pooled linear head has been put after it.
    pub has_added_head: bool,
}

impl Model {
    /// `location` is a preset's name, a YAML file, or weights that this program saved.
    pub fn open(location: &str, weights: Option<&Path>) -> Result<Self> {
        let path = Path::new(location);
        let is_weights = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"));
        let weights = weights.or(is_weights.then_some(path)).map(WeightsFile::open).transpose()?;
        let record = weights.as_ref().map(WeightsRecord::of).transpose()?.flatten();
        let stem = text::plain(&path.file_stem().unwrap_or_default().to_string_lossy()).into_owned();
        let (name, preset) = match &record {
            Some(record) if is_weights => {
                (text::plain(&record.model).into_owned(), Preset::parse(&File::built_in(location, &record.preset))?)
            }
            None if is_weights => {
                bail!("{location} does not say which network it is for; name one: cnn-tui MODEL --weights {location}")
            }
            // A folder of results may well be named after its preset.
            _ if preset::built_in_file(location).is_some() => (location.to_lowercase(), Preset::built_in(location)?),
            _ if path.exists() || path.extension().is_some() => (stem, Preset::read(path)?),
            _ => (stem, Preset::built_in(location)?),
        };
        Ok(Self { location: location.to_owned(), name, preset, weights, record })
    }

    pub fn from_preset(name: &str, preset: Preset) -> Self {
        Self { location: name.to_owned(), name: name.to_owned(), preset, weights: None, record: None }
    }

    pub fn about(&self) -> &About {
        &self.preset.about
    }

    pub fn has_mini(&self) -> bool {
        self.preset.has_mini()
    }

    pub fn has_knob(&self, name: &str) -> bool {
        self.preset.has_knob(name)
    }

    /// The user's files that it was read from.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.preset.paths()
    }

    /// One preset that gives this model with `choices` as its defaults.
    pub fn to_yaml(&self, choices: &Choices) -> Result<String> {
        Ok(self.preset.to_yaml(choices))
    }

    /// The file that its stored weights come from.
    pub fn weights_path(&self) -> Option<&Path> {
        self.weights.as_ref().map(|weights| weights.path.as_path())
    }

    /// The stored weights, if it has any.
    pub fn read_weights(&self) -> Result<Option<Weights>> {
        self.weights.as_ref().map(WeightsFile::read).transpose()
    }

    /// Each of these overrides the one before: the preset, its mini form, the weights' record, the data, the options.
    pub fn build(&self, options: &Options, data: Option<DataShape>, purpose: Use) -> Result<Network> {
        let network = self.build_unchecked(options, data, purpose)?;
        if let Some(weights) = &self.weights {
            weights.check(&network.graph, |name| network.has_added_head && name.contains("added_head."))?;
        }
        Ok(network)
    }

    /// [`build`](Self::build), whether or not the weights fit.
    pub fn build_unchecked(&self, options: &Options, data: Option<DataShape>, purpose: Use) -> Result<Network> {
        let recorded = self.record.as_ref().map(|record| &record.options);
        let usual = if purpose == Use::Training && self.weights.is_none() { Form::Mini } else { Form::Full };
        let form = options.form.or(recorded.and_then(|recorded| recorded.form)).unwrap_or(usual);
        let mut choices = Choices { mini: form == Form::Mini && self.preset.has_mini(), ..Choices::default() };
        if let Some(recorded) = recorded {
            (choices.input, choices.set) = (recorded.input, recorded.set.clone());
        }
        choices.set.extend(data.map(|data| ("classes".to_owned(), data.classes.to_string())));
        choices.set.extend(options.set.clone());
        choices.input = options.input.or(choices.input);
        if let Some(data) = data.filter(|_| options.input.is_none()) {
            let [_, height, width] = self.preset.input(&choices)?;
            choices.input = Some([data.channels, height, width]);
        }

        let preset::Network { graph, knobs, toggles, classes, recipe } = self.preset.build(&choices)?;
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
            has_added_head,
        })
    }

    /// The name with its form.
    pub fn title(&self, network: &Network) -> String {
        if network.choices.mini { format!("{} mini", self.name) } else { self.name.clone() }
    }

    /// What tells a run of `network` from other runs.
    pub fn traits(&self, network: &Network, settings: &Settings) -> Traits {
        let changed = Toggle::ALL.into_iter().zip(network.toggles).filter(|(_, state)| state.is_changed);
        let toggles =
            changed.map(|(toggle, state)| format!("{} {}", toggle.label(), if state.on { "on" } else { "off" }));
        let mut values: Overrides = network.knobs.iter().map(|knob| (knob.name.clone(), knob.value())).collect();
        values.insert("input".to_owned(), network.graph.input().to_string());
        values.insert("classes".to_owned(), network.classes.to_string());
        let described = settings.pairs().into_iter().filter(|(key, _)| *key != "seed");
        values.extend(described.map(|(key, value)| (key.to_owned(), text::plain(&value).into_owned())));
        Traits { model: self.title(network), toggles: toggles.collect(), values, seed: settings.seed }
    }
}

impl Options {
    /// Sets a knob, a toggle, `classes` or `input`.
    pub fn assign(&mut self, key: &str, value: &str) -> Result<(), String> {
        if key == "input" {
            self.input = Some(Shape::parse_input(value)?);
        } else {
            self.set.insert(key.to_owned(), value.to_owned());
        }
        Ok(())
    }
}

impl Network {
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
        }
    }
}
