//! A run with its data loaded, ready to train.

use std::sync::Arc;

use anyhow::{Result, ensure};
use crc32c::{crc32c, crc32c_append};

use super::DataCache;
use crate::data::{self, Channels, Dataset, FloatRange, Pixels, Preprocessing, Split};
use crate::engine::{self, Images, Setup};
use crate::model::{DataShape, Model, Network, PixelStatistics, Preparation, Resolved, RunSpec, Use, WeightsRecord};
use crate::progress::Progress;
use crate::run::{DataSource, Fingerprint, Setting, Settings};
use crate::text;

#[derive(Clone)]
pub struct Job {
    pub model: Arc<Model>,
    pub network: Network,
    pub settings: Settings,
    pub data: Arc<Dataset>,
    pub preparation: Preparation,
}

/// The data to load for a network of `spec`: at its input's size, which the data does not change.
pub fn data_request(spec: &RunSpec, network: &Network) -> data::Request {
    let source = spec.settings_for(network).data;
    let input = network.graph.input();
    let fits_itself = source == DataSource::Shapes;
    let channels = if fits_itself || spec.options.input.is_some() {
        Channels::Required(input.channels())
    } else if spec.model.weights_path().is_some() {
        Channels::Preferred(input.channels())
    } else {
        Channels::Own
    };
    let scores = if let &[scores] = network.graph.output().dims() { scores } else { network.classes };
    let classes = if fits_itself { scores.min(data::SHAPE_CLASSES.len()) } else { 0 };
    data::Request { source, channels, size: input.size(), fit: spec.model.fit(network), classes }
}

impl RunSpec {
    /// The data. Where it has only some of the classes that the stored weights name, it takes their numbering.
    pub fn load(&self, request: &data::Request, cache: &DataCache, progress: &Progress) -> Result<Arc<Dataset>> {
        let data = cache.get(request, progress)?;
        let renumbered = request.source.path().and_then(|_| data.numbered_as(self.model.trained_classes()));
        Ok(renumbered.map_or(data, Arc::new))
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
                spec.check_trainable(&unfitted)?;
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
    pub fn new(spec: &RunSpec, network: Network, mut data: Arc<Dataset>) -> Result<Self> {
        spec.model.check_weights(&network)?;
        let name = &data.name;
        let scores = network.graph.output().channels();
        let classes = data.classes.len();
        ensure!(
            scores >= classes,
            "{name} has {classes} classes and the network scores only {scores}; end it with `linear: {{out: classes}}`, and do not set fewer"
        );
        ensure!(data.shape == network.graph.input().chw(), "{name} has changed since it was first read; open it again");
        let mut preparation = match (&data.train.pixels, &data.standardise) {
            (Pixels::Floats(floats), _) => {
                spec.model.preparation(&network, PixelStatistics::Floats(&FloatRange::measure(floats, data.shape)))?
            }
            (Pixels::Bytes(_), own) => spec
                .model
                .preparation(&network, own.as_ref().map_or(PixelStatistics::Unknown, PixelStatistics::Bytes))?,
        };
        preparation.preprocessing = preparation.preprocessing.with_fit(data.fit);
        if preparation.float_white.is_some() {
            let own = Arc::make_mut(&mut data);
            for split in [&mut own.train, &mut own.validation] {
                split.pixels = rescaled(&split.pixels, own.shape, &preparation);
            }
        }
        Ok(Self { model: spec.model.clone(), settings: spec.settings_for(&network), network, data, preparation })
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

    /// One line on what was found, and what will be done with it.
    pub fn plan(&self) -> String {
        let Self { data, settings, preparation, .. } = self;
        let found = format!(
            "{}: {} training and {} ({}), {}",
            data.name,
            text::commas(data.train.len() as u64),
            text::counted(data.validation.len(), "validation image"),
            data.validation_part.as_ref().map_or("a held-out tenth".to_owned(), |part| format!("from {part}")),
            text::counted(data.classes.len(), "class")
        );
        let optimizer = Setting::Optimizer(settings.optimizer).value();
        let mut schedule = Setting::Schedule(settings.schedule).value() + " schedule";
        if settings.warmup > 0 {
            schedule += &format!(" after {} of warm-up", text::counted(settings.warmup as usize, "step"));
        }
        format!(
            "{found}; {}, {preparation}; {optimizer} at rate {}, {schedule}, {} at batch {}",
            self.network.graph.input(),
            settings.lr,
            settings.length,
            settings.batch
        )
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
        if self.preparation.float_bounds.is_none() {
            notes.extend(self.preparation.assumption());
        }
        notes.extend(self.model.class_mismatch(&self.data.name, &self.data.classes));
        notes.extend(self.network.notes.iter().chain(&self.data.notes).cloned());
        notes
    }

    pub fn images(&self, split: &Split) -> Images {
        images(&split.pixels, &self.preparation.preprocessing)
    }

    pub fn record(&self) -> WeightsRecord {
        let data = Some(self.settings.data.clone());
        WeightsRecord::new(&self.model, &self.network, &self.preparation, self.data.classes.clone(), data)
    }
}

/// Pixels as the engine takes them. Floats are ready as they are.
pub fn images(pixels: &Pixels, preprocessing: &Preprocessing) -> Images {
    match pixels {
        Pixels::Floats(pixels) => Images::Floats(pixels.clone()),
        Pixels::Bytes(pixels) => {
            let (scale, shift) = preprocessing.scale_and_shift(255.0);
            Images::Bytes { pixels: pixels.clone(), scale, shift }
        }
    }
}

/// Preprocesses floats that are plain pixels on another scale than the network takes.
pub(super) fn rescaled(pixels: &Pixels, [channels, height, width]: [usize; 3], preparation: &Preparation) -> Pixels {
    let (Pixels::Floats(floats), Some(white)) = (pixels, preparation.float_white) else { return pixels.clone() };
    let (scale, shift) = preparation.preprocessing.scale_and_shift(white);
    let mut floats = floats.to_vec();
    for (index, plane) in floats.chunks_mut(height * width).enumerate() {
        let channel = index % channels;
        for value in plane {
            *value = *value * scale[channel] + shift[channel];
        }
    }
    Pixels::Floats(floats.into())
}
