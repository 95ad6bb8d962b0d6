//! From a name or a file, with its options, to a network.

mod export;
mod imported;
mod order;
mod record;
mod search;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
pub use export::ExportFormat;
pub use order::Order;
pub use record::{Preprocessing, WeightsRecord};
use serde::{Deserialize, Serialize};

use crate::formats::onnx::{Import, is_onnx};
use crate::formats::weights::WeightsFile;
use crate::graph::{Graph, OPTIMIZER_PREFIX, Shape, Space, Toggle, ToggleState, Weights};
use crate::preset::{self, About, Choices, Knob, Preset};
use crate::run::{Overrides, Settings, Traits};
use crate::text;
use crate::yaml::File;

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
    source: Source,
    pub weights: Option<WeightsFile>,
    /// The ONNX file that gives the weights when there are no safetensors: most often the model's own.
    onnx_weights: Option<Arc<Import>>,
    pub record: Option<WeightsRecord>,
}

#[derive(Debug)]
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
    /// What its cells mix, if it is a supernet.
    pub space: Option<Space>,
    /// The preset is only a block, and a pooled linear head has been put after it.
    pub has_added_head: bool,
    /// What a user should know about an import at this input, with these classes.
    pub notes: Vec<String>,
}

impl Model {
    /// `location` is a preset's name, a YAML file, an ONNX file, or weights that this program saved. `weights` is a
    /// safetensors file or an ONNX file.
    pub fn open(location: &str, weights: Option<&Path>) -> Result<Self> {
        let path = Path::new(location);
        let is_weights = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"));
        let own = is_onnx(path).then(|| Import::open(path).map(Arc::new)).transpose()?;
        let (weights, onnx_weights) = match weights.or(is_weights.then_some(path)) {
            None => (None, own.clone()),
            Some(weights) if own.is_some() && weights == path => (None, own.clone()),
            Some(weights) if is_onnx(weights) => (None, Some(Arc::new(Import::open(weights)?))),
            Some(weights) => (Some(WeightsFile::open(weights)?), None),
        };
        let record = match (&weights, &onnx_weights) {
            (Some(file), _) => WeightsRecord::read(file.record(), &file.path)?,
            (_, Some(import)) => WeightsRecord::read(import.record(), &import.path)?,
            _ => None,
        };
        let stem = text::plain(&path.file_stem().unwrap_or_default().to_string_lossy()).into_owned();
        if let Some(import) = own {
            let source = Source::Onnx(imported::about(&import), import);
            return Ok(Self { location: location.to_owned(), name: stem, source, weights, onnx_weights, record });
        }
        let (name, preset) = match &record {
            Some(record) if is_weights && !record.preset.is_empty() => {
                (text::plain(&record.model).into_owned(), Preset::parse(&File::built_in(location, &record.preset))?)
            }
            _ if is_weights => {
                bail!("{location} does not say which network it is for; name one: cnn-tui MODEL --weights {location}")
            }
            // A folder of results may well be named after its preset.
            _ if preset::built_in_file(location).is_some() => (location.to_lowercase(), Preset::built_in(location)?),
            _ if path.exists() || path.extension().is_some() => (stem, Preset::read(path)?),
            _ => (stem, Preset::built_in(location)?),
        };
        Ok(Self { location: location.to_owned(), weights, onnx_weights, record, ..Self::from_preset(&name, preset) })
    }

    pub fn from_preset(name: &str, preset: Preset) -> Self {
        let (location, name, source) = (name.to_owned(), name.to_owned(), Source::Preset(preset));
        Self { location, name, source, weights: None, onnx_weights: None, record: None }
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
        match &self.source {
            Source::Preset(preset) => preset.paths(),
            Source::Onnx(_, import) => vec![import.path.clone()],
        }
    }

    /// One preset that gives this model with `choices` as its defaults.
    pub fn to_yaml(&self, choices: &Choices) -> Result<String> {
        match &self.source {
            Source::Preset(preset) => Ok(preset.to_yaml(choices)),
            Source::Onnx(about, import) => imported::to_yaml(import, about, choices)
                .with_context(|| format!("cannot save {} as a preset", self.name)),
        }
    }

    fn readable_onnx_weights(&self) -> Option<&Import> {
        self.onnx_weights.as_deref().filter(|import| import.absence().is_none())
    }

    /// The file that its stored weights come from.
    pub fn weights_path(&self) -> Option<&Path> {
        let onnx = self.readable_onnx_weights().map(|import| &import.path);
        self.weights.as_ref().map(|weights| &weights.path).or(onnx).map(PathBuf::as_path)
    }

    /// The stored weights, if it has any. An import's lack those of any layer that its options added or resized.
    pub fn read_weights(&self) -> Result<Option<Weights>> {
        let onnx = || self.readable_onnx_weights().map(Import::weights);
        let mut weights = self.weights.as_ref().map(WeightsFile::read).or_else(onnx).transpose()?;
        weights.iter_mut().for_each(|weights| weights.retain(|name, _| !name.starts_with(OPTIMIZER_PREFIX)));
        Ok(weights)
    }

    /// Why [`read_weights`](Self::read_weights) gives none.
    pub fn lack_of_weights(&self) -> String {
        match self.onnx_weights.as_deref().and_then(Import::absence) {
            Some(reason) => format!("the weights of {} are missing: {reason}", self.name),
            None => format!("{} has no weights of its own; give --weights, such as those of `train --save`", self.name),
        }
    }

    /// Each of these overrides the one before: the preset, its mini form, the weights' record, the data, the options.
    pub fn build(&self, options: &Options, data: Option<DataShape>, purpose: Use) -> Result<Network> {
        let network = self.build_unchecked(options, data, purpose)?;
        match (&self.weights, &self.onnx_weights, &self.source) {
            (Some(weights), ..) => weights.check(&network.graph, |name| network.is_in_added_head(name))?,
            (_, Some(import), Source::Onnx(_, own)) if Arc::ptr_eq(import, own) => {}
            (_, Some(import), _) => imported::check_weights(import, &network)?,
            _ => {}
        }
        Ok(network)
    }

    /// [`build`](Self::build), whether or not the weights fit.
    pub fn build_unchecked(&self, options: &Options, data: Option<DataShape>, purpose: Use) -> Result<Network> {
        let recorded = self.record.as_ref().map(|record| &record.options);
        let has_weights = self.weights.is_some() || self.onnx_weights.is_some();
        let usual = if purpose == Use::Training && !has_weights { Form::Mini } else { Form::Full };
        let form = options.form.or(recorded.and_then(|recorded| recorded.form)).unwrap_or(usual);
        let mut choices = Choices { mini: form == Form::Mini && self.has_mini(), ..Choices::default() };
        if let Some(recorded) = recorded {
            (choices.input, choices.set) = (recorded.input, recorded.set.clone());
        }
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

        let (preset::Network { graph, knobs, toggles, classes, recipe, space }, notes) = match &self.source {
            Source::Preset(preset) => (preset.build(&choices)?, vec![]),
            Source::Onnx(_, import) => imported::build(import, &choices)?,
        };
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
            space,
            has_added_head,
            notes,
        })
    }

    /// Whether training would take neither a mini form of `network` nor an added head.
    pub fn trains_as_shown(&self, network: &Network) -> bool {
        (network.choices.mini || !self.has_mini()) && !network.graph.ends_in_map()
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
        values.extend(
            self.weights_path()
                .and_then(Path::file_name)
                .map(|name| ("weights".to_owned(), text::plain(&name.to_string_lossy()).into_owned())),
        );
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
        }
    }
}
