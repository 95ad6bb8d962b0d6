//! A run with its data loaded, ready to train.

use std::sync::Arc;

use anyhow::{Result, ensure};
use crc32c::{crc32c, crc32c_append};
use itertools::Itertools;

use super::DataCache;
use crate::data::{self, Dataset, Pixels, Split};
use crate::engine::{self, Images, Setup};
use crate::model::{DataShape, Model, Network, Preprocessing, Resolved, RunSpec, Use, WeightsRecord};
use crate::progress::Progress;
use crate::run::{DataSource, Fingerprint, Settings};

#[derive(Clone)]
pub struct Job {
    pub model: Arc<Model>,
    pub network: Network,
    pub settings: Settings,
    pub data: Arc<Dataset>,
}

/// The data to load for a network of `spec`: at its input's size, which the data does not change.
pub fn data_request(spec: &RunSpec, network: &Network) -> data::Request {
    let source = spec.settings_for(network).data;
    let input = network.graph.input();
    let fits_itself = source == DataSource::Shapes;
    let is_fixed = fits_itself || spec.options.input.is_some();
    let channels = if is_fixed { data::Channels::Required(input.channels()) } else { data::Channels::Own };
    let scores = if let &[scores] = network.graph.output().dims() { scores } else { network.classes };
    data::Request {
        source,
        channels,
        size: input.size(),
        fit: data::Fit::Stretch,
        classes: if fits_itself { scores.min(8) } else { 0 },
    }
}

impl RunSpec {
    /// The data. Where it has only some of the classes that the stored weights name, it takes their numbering.
    pub fn load(&self, request: &data::Request, cache: &DataCache, progress: &Progress) -> Result<Arc<Dataset>> {
        let data = cache.get(request, progress)?;
        let known = self.model.record.as_ref().map_or(&[][..], |record| &record.class_names);
        let place =
            |name: &String| known.iter().position(|known| known == name).filter(|_| name.parse::<u64>().is_err());
        let places: Option<Vec<usize>> = data.classes.iter().map(place).collect();
        let Some(places) = places.filter(|_| data.classes != known && request.source != DataSource::Shapes) else {
            return Ok(data);
        };
        let [train, validation] = [&data.train, &data.validation].map(|split| Split {
            pixels: split.pixels.clone(),
            labels: split.labels.iter().map(|&label| places[label as usize] as u32).collect_vec(),
        });
        Ok(Arc::new(Dataset { classes: known.to_vec(), train, validation, ..Dataset::clone(&data) }))
    }

    /// Loads the data, and builds the network that fits it, whether or not there is the memory to train that.
    pub fn job(&self, cache: &DataCache, progress: &Progress) -> Result<Job> {
        let request = data_request(self, &self.network(None, Use::Training)?);
        let data = self.load(&request, cache, progress)?;
        let network = self.network(data_shape(&request, &data), Use::Training)?;
        Job::new(self, network, data)
    }
}

impl Resolved {
    pub fn job(&self, cache: &DataCache, progress: &Progress) -> Result<Job> {
        // Loading data for a run that can never start would only delay the refusal.
        engine::check(&self.setup())?;
        let data = self.spec.load(&data_request(&self.spec, &self.network), cache, progress)?;
        Job::new(&self.spec, self.network.clone(), data)
    }

    pub fn setup(&self) -> Setup {
        Setup::training(self.network.graph.clone(), &self.settings)
    }
}

/// Loads and checks everything for a sweep, so that no mistake surfaces only after its first runs have trained.
pub fn prepare_all(specs: &[RunSpec], cache: &DataCache, progress: &Progress) -> Result<Vec<(Resolved, Job)>> {
    let mut prepared: Vec<(Resolved, Job)> = Vec::new();
    for spec in specs {
        let next = match prepared.last() {
            Some((run, job)) if run.spec.has_network_of(spec) => {
                let next = run.with_settings_of(spec);
                let is_another_seed = Settings { seed: run.settings.seed, ..next.settings.clone() } == run.settings;
                if !is_another_seed {
                    engine::check(&next.setup())?;
                }
                let job = Job { settings: next.settings.clone(), ..job.clone() };
                (next, job)
            }
            _ => {
                let unfitted = spec.network(None, Use::Training)?;
                engine::check(&Setup::training(unfitted.graph.clone(), &spec.settings_for(&unfitted)))?;
                let job = spec.job(cache, progress)?;
                let mut run = spec.resolve_as(job.network.clone())?;
                run.contents.data = job.fingerprint();
                (run, job)
            }
        };
        prepared.push(next);
    }
    Ok(prepared)
}

/// What loaded data decides about the network: nothing, for the shapes.
pub fn data_shape(request: &data::Request, data: &Dataset) -> Option<DataShape> {
    (request.source != DataSource::Shapes).then(|| DataShape { channels: data.shape[0], classes: data.classes.len() })
}

impl Job {
    fn new(spec: &RunSpec, network: Network, data: Arc<Dataset>) -> Result<Self> {
        spec.model.check_weights(&network)?;
        let name = &data.name;
        let scores = network.graph.output().channels();
        let classes = data.classes.len();
        ensure!(
            scores >= classes,
            "{name} has {classes} classes and the network scores only {scores}; end it with `linear: {{out: classes}}`, and do not set fewer"
        );
        ensure!(data.shape == network.graph.input().chw(), "{name} has changed since it was first read; open it again");
        Ok(Self { model: spec.model.clone(), settings: spec.settings_for(&network), network, data })
    }

    pub fn setup(&self) -> Setup {
        Setup::training(self.network.graph.clone(), &self.settings)
    }

    /// `None` for the shapes, which follow from the network, and whose last bits may differ between machines.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        let checksum = |split: &Split| {
            let pixels: &[u8] = match &split.pixels {
                Pixels::Bytes(pixels) => pixels,
                Pixels::Floats(pixels) => bytemuck::cast_slice(pixels),
            };
            crc32c_append(crc32c(bytemuck::cast_slice(&split.labels)), pixels)
        };
        self.settings.data.path()?;
        Some(Fingerprint { train: checksum(&self.data.train), validation: Some(checksum(&self.data.validation)) })
    }

    /// What the user should know before reading the curve.
    pub fn notes(&self) -> Vec<String> {
        let name = &self.model.name;
        let mut notes = Vec::new();
        if self.network.choices.mini {
            notes.push(format!("training the mini form of {name}; --full trains the real one"));
        }
        if self.network.has_added_head {
            notes.push(format!("{name} is only a block, so a pooled linear head is added"));
        }
        if self.network.graph.ends_in_sigmoid() {
            notes.push(
                "the network ends in a sigmoid, which squashes the scores that the loss compares; it learns better without".to_owned(),
            );
        }
        notes.extend(self.model.class_mismatch(&self.data.name, &self.data.classes));
        notes.extend(self.network.notes.iter().chain(&self.data.notes).cloned());
        notes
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
