//! A run with its data loaded, ready to train.

use std::sync::Arc;

use anyhow::{Result, ensure};
use crc32c::{crc32c, crc32c_append};

use super::DataCache;
use crate::data::{self, Channels, Dataset, FloatRange, Pixels, Preprocessing, Split};
use crate::engine::{self, Images, Setup};
use crate::graph::{INPUT, TensorSpec};
use crate::memory::available_memory;
use crate::model::{DataShape, Model, Network, PixelStatistics, Preparation, Resolved, RunSpec, Use, WeightsRecord};
use crate::progress::Progress;
use crate::run::{DataSource, Fingerprint, Length, Setting, Settings};
use crate::text;

/// A frozen part's features may take one part in this many of the free memory.
const FEATURES_SHARE: u64 = 8;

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
        engine::check(&self.setup()?)?;
        let data = self.spec.load(&data_request(&self.spec, &self.network), cache, progress)?;
        Job::new(&self.spec, self.network.clone(), data)
    }

    pub fn setup(&self) -> Result<Setup> {
        setup(&self.network, &self.settings)
    }
}

fn setup(network: &Network, settings: &Settings) -> Result<Setup> {
    settings.check().map_err(anyhow::Error::msg)?;
    Ok(Setup { frozen: network.frozen(settings)?, ..Setup::training(network.graph.clone(), settings) })
}

/// Loads and checks everything for a sweep, so that no mistake surfaces only after its first runs have trained.
pub fn prepare_all(specs: &[RunSpec], cache: &DataCache, progress: &Progress) -> Result<Vec<(Resolved, Job)>> {
    let mut prepared: Vec<(Resolved, Job)> = Vec::new();
    for spec in specs {
        let named = |error: anyhow::Error| match spec.distinction(specs) {
            Some(words) => error.context(format!("cannot start the run with {words}")),
            None => error,
        };
        prepared.push(prepare(spec, prepared.last(), cache, progress).map_err(named)?);
    }
    Ok(prepared)
}

fn prepare(
    spec: &RunSpec,
    last: Option<&(Resolved, Job)>,
    cache: &DataCache,
    progress: &Progress,
) -> Result<(Resolved, Job)> {
    if let Some((run, job)) = last.filter(|(run, _)| run.spec.has_network_of(spec)) {
        let next = run.with_settings_of(spec);
        let is_another_seed = Settings { seed: run.settings.seed, ..next.settings.clone() } == run.settings;
        if !is_another_seed {
            engine::check(&next.setup()?)?;
        }
        let job = Job { settings: next.settings.clone(), ..job.clone() };
        return Ok((next, job));
    }
    let unfitted = spec.network(None, Use::Training)?;
    spec.check_trainable(&unfitted)?;
    // The data may yet rename the last layer, so names that fit nothing are for the fitted network to refuse.
    let settings = spec.settings_for(&unfitted);
    let frozen = unfitted.frozen(&settings).unwrap_or_default();
    engine::check(&Setup { frozen, ..Setup::training(unfitted.graph.clone(), &settings) })?;
    let job = spec.job(cache, progress)?;
    let mut run = spec.resolve_as(job.network.clone())?;
    run.contents.data = job.fingerprint();
    Ok((run, job))
}

/// What loaded data decides about the network: nothing, for the shapes.
pub fn data_shape(request: &data::Request, data: &Dataset) -> Option<DataShape> {
    (request.source != DataSource::Shapes).then(|| DataShape { channels: data.shape[0], classes: data.classes.len() })
}

impl Job {
    pub fn new(spec: &RunSpec, network: Network, mut data: Arc<Dataset>) -> Result<Self> {
        spec.model.check_weights(&network, true)?;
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

    /// It starts after a frozen part, if each image always gives that the same and there is room to remember it.
    pub fn setup(&self) -> Result<Setup> {
        let Self { settings, data, .. } = self;
        let mut setup = setup(&self.network, settings)?;
        setup.length = settings.length.in_steps(self.epoch_steps());
        let start = setup.graph.last_constant(&setup.frozen);
        let views = data.train.len() * if settings.flip { 2 } else { 1 } + data.validation.len();
        let floats = setup.graph.nodes[start].shape.chw().iter().product::<usize>().saturating_mul(views);
        let has_room = || floats.saturating_mul(size_of::<f32>()) as u64 <= available_memory() / FEATURES_SHARE;
        if start != INPUT && settings.crop == 0 && settings.resized_crop == 0.0 && has_room() {
            setup.start = start;
        }
        Ok(setup)
    }

    /// As many as PyTorch's loader takes, though here the last batch is filled from the next epoch.
    pub fn epoch_steps(&self) -> u64 {
        self.data.train.len().div_ceil(self.settings.batch) as u64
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
        let length = match settings.length {
            Length::Epochs(_) => format!("{} ({})", settings.length, settings.length.in_steps(self.epoch_steps())),
            Length::Steps(_) | Length::Seconds(_) => settings.length.to_string(),
        };
        let graph = &self.network.graph;
        let mut plan = format!(
            "{found}; {}, {preparation}; {optimizer} at rate {}, {schedule}, {length} at batch {}",
            graph.input(),
            settings.lr,
            settings.batch
        );
        if let Ok(frozen) = self.network.frozen(settings)
            && !settings.freeze.is_empty()
        {
            let [trained, all] = [graph.trained_params(&frozen), graph.total().params].map(text::commas);
            plan += &format!("; {trained} of {all} parameters learn");
        }
        plan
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
        let graph = &self.network.graph;
        let frozen = self.network.frozen(&self.settings).unwrap_or_default();
        let stored = self.model.stored_shapes();
        let is_random = |spec: &&TensorSpec| !stored.iter().any(|(name, _)| *name == spec.name);
        if let Some(spec) = graph.tensors().iter().filter(|spec| frozen.contains(spec.node)).find(is_random) {
            notes
                .push(format!("{} has no stored weights, so it is frozen at random ones", graph.nodes[spec.node].path));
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
