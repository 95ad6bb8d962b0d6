//! From what a user asked for to a network and its data, ready to train.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};

use crate::data::{self, Dataset, Pixels, Source, Split};
use crate::engine::{self, Images, Setup};
use crate::formats::weights;
use crate::graph::{OPTIMIZER_PREFIX, Weights};
use crate::model::{DataShape, Model, Network, Order, Preprocessing, Use, WeightsRecord};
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
        let channels = (fits_itself || self.options.input.is_some()).then(|| input.channels());
        let scores = if let &[scores] = network.graph.output().dims() { scores } else { network.classes };
        Ok((
            settings,
            data::Request {
                source,
                channels,
                size: input.size(),
                classes: if fits_itself { scores.min(8) } else { 0 },
            },
        ))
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
        let data = cache.get(&request, progress)?;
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
        mini.into_iter().chain(head).chain(self.network.notes.iter().chain(&self.data.notes).cloned()).collect()
    }

    pub fn preprocessing(&self) -> Option<Preprocessing> {
        self.data.standardise.as_ref().map(|by| Preprocessing {
            mean: by.mean.clone(),
            std: by.std.clone(),
            crop: None,
        })
    }

    pub fn images(&self, split: &Split) -> Images {
        images(&split.pixels, self.preprocessing().as_ref(), self.data.shape[0])
    }

    pub fn record(&self) -> WeightsRecord {
        WeightsRecord::new(&self.model, &self.network, self.preprocessing(), self.data.classes.clone())
    }

    pub fn save(&self, path: &Path, weights: &Weights) -> Result<()> {
        let weights = weights.iter().filter(|(name, _)| !name.starts_with(OPTIMIZER_PREFIX));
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
