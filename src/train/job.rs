//! From what a user asked for to a network and its data, ready to train.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::State;

use crate::data::{self, Dataset, Pixels, Source, Split};
use crate::engine::{self, Images, Setup};
use crate::formats::{weights, write_bytes};
use crate::graph::OPTIMIZER_PREFIX;
use crate::model::{DataShape, ExportFormat, Model, Network, Order, Preprocessing, Use, WeightsRecord};
use crate::progress::Progress;
use crate::run::{Settings, Traits};

#[derive(Clone)]
pub struct Job {
    pub model: Arc<Model>,
    pub network: Network,
    pub settings: Settings,
    pub data: Arc<Dataset>,
}

/// Data sets in use, so that runs share them.
#[derive(Default)]
pub struct DataCache(Mutex<Vec<(data::Request, Arc<Dataset>)>>);

impl DataCache {
    /// Holds its lock while loading, so that two runs never load the same set twice.
    pub fn get(&self, request: &data::Request, progress: &Progress) -> Result<Arc<Dataset>> {
        let mut sets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, set)) = sets.iter().find(|(known, _)| known == request) {
            return Ok(set.clone());
        }
        sets.retain(|(_, set)| Arc::strong_count(set) > 1);
        let set = Arc::new(data::load(request, progress)?);
        sets.push((request.clone(), set.clone()));
        Ok(set)
    }
}

impl Order {
    /// The settings, and the data to load: at the network's input size, which the data does not change.
    pub fn data_request(&self, purpose: Use) -> Result<(Settings, data::Request)> {
        let (network, settings) = self.resolve(None, purpose)?;
        let (source, input) = (Source::parse(&settings.data), network.graph.input());
        let fits_itself = source == Source::Shapes;
        let is_fixed = fits_itself || self.options.input.is_some();
        let channels = if is_fixed { data::Channels::Required(input.channels()) } else { data::Channels::Own };
        let scores = if let &[scores] = network.graph.output().dims() { scores } else { network.classes };
        Ok((
            settings,
            data::Request {
                source,
                channels,
                size: input.size(),
                fit: data::Fit::Stretch,
                classes: if fits_itself { scores.min(8) } else { 0 },
            },
        ))
    }

    /// The data. Where it has only some of the classes that the stored weights name, it takes their numbering.
    pub fn load(&self, request: &data::Request, cache: &DataCache, progress: &Progress) -> Result<Arc<Dataset>> {
        let data = cache.get(request, progress)?;
        let known = self.model.record.as_ref().map_or(&[][..], |record| &record.class_names);
        let place =
            |name: &String| known.iter().position(|known| known == name).filter(|_| name.parse::<u64>().is_err());
        let places: Option<Vec<usize>> = data.classes.iter().map(place).collect();
        let Some(places) = places.filter(|_| data.classes != known && request.source != Source::Shapes) else {
            return Ok(data);
        };
        let [train, validation] = [&data.train, &data.validation].map(|split| Split {
            pixels: split.pixels.clone(),
            labels: split.labels.iter().map(|&label| places[label as usize] as u32).collect_vec(),
        });
        Ok(Arc::new(Dataset { classes: known.to_vec(), train, validation, ..Dataset::clone(&data) }))
    }

    pub fn prepare(&self, cache: &DataCache, progress: &Progress) -> Result<Job> {
        // Loading data for a run that can never start would only delay the refusal.
        let (network, settings) = self.resolve(None, Use::Training)?;
        engine::check(&Setup::training(network.graph, &settings))?;
        self.prepare_to_look(cache, progress)
    }

    /// [`prepare`](Self::prepare), whether or not there is the memory to train.
    pub fn prepare_to_look(&self, cache: &DataCache, progress: &Progress) -> Result<Job> {
        let (settings, request) = self.data_request(Use::Training)?;
        let data = self.load(&request, cache, progress)?;
        let network = self.model.build(&self.options, data_shape(&request, &data), Use::Training)?;
        let (scores, classes) = (network.graph.output().channels(), data.classes.len());
        ensure!(
            scores >= classes,
            "{} has {classes} classes and the network scores only {scores}; end it with `linear: {{out: classes}}`, and do not set fewer",
            data.name
        );
        Ok(Job { model: self.model.clone(), network, settings, data })
    }
}

/// What loaded data decides about the network: nothing, for the shapes.
pub fn data_shape(request: &data::Request, data: &Dataset) -> Option<DataShape> {
    (request.source != Source::Shapes).then(|| DataShape { channels: data.shape[0], classes: data.classes.len() })
}

impl Job {
    pub fn setup(&self) -> Setup {
        Setup::training(self.network.graph.clone(), &self.settings)
    }

    pub fn traits(&self) -> Traits {
        self.model.traits(&self.network, &self.settings)
    }

    /// What the user should know before reading the curve.
    pub fn notes(&self) -> Vec<String> {
        let mini = self
            .network
            .choices
            .mini
            .then(|| format!("training the mini form of {}; --full trains the real one", self.model.name));
        let head = self
            .network
            .has_added_head
            .then(|| format!("{} is only a block, so a pooled linear head is added", self.model.name));
        let squashed = self.network.graph.ends_in_sigmoid().then(|| {
            "the network ends in a sigmoid, which squashes the scores that the loss compares; it learns better without".to_owned()
        });
        let own = [mini, head, squashed, self.model.class_mismatch(&self.data.name, &self.data.classes)]
            .into_iter()
            .flatten();
        own.chain(self.network.notes.iter().chain(&self.data.notes).cloned()).collect()
    }

    /// The data's own, unless stored weights for these very classes expect another.
    pub fn preprocessing(&self) -> Option<Preprocessing> {
        let by = self.data.standardise.as_ref()?;
        let record = self.model.record.as_ref().filter(|record| record.class_names == self.data.classes);
        let stored =
            record.and_then(|record| record.preprocessing.clone()).filter(|stored| stored.mean.len() == by.mean.len());
        Some(stored.unwrap_or_else(|| Preprocessing { mean: by.mean.clone(), std: by.std.clone(), crop: None }))
    }

    pub fn images(&self, split: &Split) -> Images {
        images(&split.pixels, self.preprocessing().as_ref(), self.data.shape[0])
    }

    pub fn record(&self) -> WeightsRecord {
        WeightsRecord::new(&self.model, &self.network, self.preprocessing(), self.data.classes.clone())
    }

    /// Fails before training, rather than after, if the weights could not go in a file of this name.
    pub fn check_save(&self, path: &Path) -> Result<()> {
        let is_pickle = path.extension().is_some_and(|extension| extension == "pt" || extension == "pth");
        match ExportFormat::of(path) {
            Some(ExportFormat::Onnx) => self.network.check_export(ExportFormat::Onnx),
            None if !is_pickle => Ok(()),
            _ => bail!("weights cannot be saved as {}; end the name with .safetensors or .onnx", path.display()),
        }
    }

    pub fn save(&self, path: &Path, state: &State) -> Result<()> {
        self.check_save(path)?;
        ensure!(!state.has_diverged, "the run diverged, so it has no weights worth saving");
        if ExportFormat::of(path).is_some() {
            return write_bytes(path, self.model.to_onnx(&self.network, &state.weights, Some(&self.record()))?);
        }
        let weights = state.weights.iter().filter(|(name, _)| !name.starts_with(OPTIMIZER_PREFIX));
        weights::write(path, weights, &serde_json::to_string(&self.record())?)
    }
}

/// Pixels as the engine takes them. Bytes with no preprocessing are scaled to run from 0 to 1.
pub fn images(pixels: &Pixels, preprocessing: Option<&Preprocessing>, channels: usize) -> Images {
    match pixels {
        Pixels::Floats(pixels) => Images::Floats(pixels.clone()),
        Pixels::Bytes(pixels) => {
            let of = |channel: usize| {
                preprocessing.and_then(|by| by.mean.get(channel).zip(by.std.get(channel))).unwrap_or((&0.0, &1.0))
            };
            let (scale, shift) = (0..channels).map(of).map(|(mean, std)| (1.0 / (255.0 * std), -mean / std)).unzip();
            Images::Bytes { pixels: pixels.clone(), scale, shift }
        }
    }
}
