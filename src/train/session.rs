//! One run, a step at a time. Everything random follows from the seed and the step, so a run can resume anywhere.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::Job;
use super::features::Source;
use super::inspect::spread_over;
use super::search::Search;
use super::updates::{self, WeightSample};
use crate::data::{BalancedSampler, Pixels, Sampler, Split, resized_crops};
use crate::digest::seed_from;
use crate::engine::{self, Batch, Engine, Fetch, Images, Outcome, Pick};
use crate::formats::weights::Shapes;
use crate::graph::{Class, Frozen, INPUT, OPTIMIZER_PREFIX, Weights};
use crate::run::{Architecture, Evaluation, Header, Keep, Length, Record, Settings, Snapshot, Validation};
use crate::store::{Checkpoint, Position, StoredCheckpoint, Tensors, best_name};

/// The most training images that a validation looks at, to compare.
const MOST_TRAINING_SCORED: usize = 512;

/// Steps between the records of a search's weights.
const ARCHITECTURE_EVERY: u64 = 5;

pub struct Session {
    pub job: Job,
    engine: Box<dyn Engine>,
    search: Option<Search>,
    /// One for the training images, or for a search, one for each half of them.
    samplers: Vec<Sampler>,
    balanced: Option<BalancedSampler>,
    /// The job's settings, in steps.
    settings: Settings,
    frozen: Frozen,
    training: Source,
    validation: Source,
    /// The tensors that training changes, as they were at the best validation, under the names that a checkpoint has.
    best: Weights,
    position: Position,
}

/// Often at first, when things change fastest, and then ever more rarely: from every 10 steps to every 640.
fn is_time_for_snapshot(step: u64) -> bool {
    let doublings = (step / 100).max(1).ilog2().min(6);
    step <= 2 || step == 5 || step.is_multiple_of(10 << doublings)
}

impl Session {
    pub fn start(job: Job) -> Result<Self> {
        let mut weights = job.first_weights()?;
        job.calibrate_fixed_scalings(&mut weights)?;
        Self::resume(job, Position::default(), &weights)
    }

    /// Carries on from a [`checkpoint`](Self::checkpoint). A run that was over goes on if the job is now longer.
    pub fn resume(job: Job, position: Position, weights: &Weights) -> Result<Self> {
        let has_optimizer = weights.keys().any(|name| name.starts_with(OPTIMIZER_PREFIX));
        Self::open(job, position, has_optimizer, &|name| {
            weights.get(name).map(Cow::Borrowed).with_context(|| format!("the weights have no {name}"))
        })
    }

    pub fn resume_stored(mut job: Job, stored: &StoredCheckpoint) -> Result<Self> {
        // A run keeps the preprocessing that it began with, whatever would be chosen for it today.
        if let Some(own) = stored
            .record
            .preprocessing
            .as_ref()
            .filter(|own| own.mean.len() == job.data.shape[0] && own.std.len() == own.mean.len())
        {
            job.preparation.preprocessing = own.clone();
        }
        Self::open(job, stored.position, true, &|name| stored.file.tensor(name).map(Cow::Owned))
    }

    fn open(job: Job, mut position: Position, has_optimizer: bool, fetch: Fetch<'_, '_>) -> Result<Self> {
        let setup = job.setup()?;
        let mut engine = engine::open(&setup)?;
        engine.load_each(has_optimizer, fetch)?;
        let mut search = None;
        let mut parts = vec![job.data.train.len()];
        if let Some(space) = &job.network.space {
            let state = fetch(&Search::state_name()).ok();
            let begun = Search::new(&job, space, state.as_deref(), engine.as_mut())?;
            parts = begun.halves.iter().map(Vec::len).collect();
            search = Some(begun);
        }
        let mut best = Weights::new();
        if position.best.is_some() {
            for spec in setup.graph.tensors().into_iter().filter(|spec| !setup.frozen.contains(spec.node)) {
                let name = best_name(&spec.name);
                let tensor = fetch(&name)?.into_owned();
                ensure!(tensor.shape == spec.shape, "the best weights have no {} of shape {:?}", spec.name, spec.shape);
                best.insert(name, tensor);
            }
        }
        let settings = job.settings.in_steps(job.epoch_steps());
        ensure!(
            search.is_none() || !settings.balance,
            "a search draws its own halves of the data, so it cannot balance"
        );
        let is_at_end = settings.length.progress(position.steps, position.seconds) >= 1.0;
        position.is_over = position.has_diverged || position.is_over && is_at_end;
        Ok(Self {
            samplers: parts.into_iter().map(|len| Sampler::new(len, job.settings.seed)).collect(),
            balanced: settings.balance.then(|| BalancedSampler::new(&job.data.train.labels, settings.seed)),
            training: Source::new(job.images(&job.data.train), setup.start != INPUT),
            validation: Source::new(job.images(&job.data.validation), setup.start != INPUT),
            frozen: setup.frozen,
            settings,
            best,
            job,
            engine,
            search,
            position,
        })
    }

    pub fn header(&self) -> Header {
        let graph = &self.job.network.graph;
        Header {
            params: graph.total().params,
            macs: graph.total().macs,
            classes: self.job.data.classes.len(),
            chance_loss: Some(self.chance_loss()),
            device: self.engine.describe(),
            val_images: self.search.is_none().then(|| self.job.data.validation.len()),
            is_pretrained: self.job.model.is_pretrained(),
            epoch_steps: Some(self.job.epoch_steps()),
            layers: graph.trained_taps(&self.frozen).iter().map(|tap| graph.nodes[tap.layer].path.clone()).collect(),
            search: self.job.network.space.clone().map(|space| (space.nodes, space.operations)),
            has_batch_norm: graph
                .layers()
                .any(|(id, node)| node.op.class() == Class::Norm && !self.frozen.contains(id)),
        }
    }

    /// The loss of naming each class as often as the batches have it.
    fn chance_loss(&self) -> f64 {
        let mut shares = self.class_shares();
        shares.retain(|&share| share > 0.0);
        if self.settings.balance {
            shares = vec![1.0 / shares.len() as f64; shares.len()];
        }
        let scores = self.job.network.graph.output().channels();
        shares.resize(scores.max(shares.len()), 0.0);
        let smoothing = self.settings.label_smoothing;
        let targets = shares.iter().map(|share| (1.0 - smoothing) * share + smoothing / scores as f64);
        targets.filter(|&share| share > 0.0).map(|share| -share * share.ln()).sum()
    }

    /// Of the training images.
    fn class_shares(&self) -> Vec<f64> {
        let data = &self.job.data;
        let mut counts = vec![0_usize; data.classes.len()];
        for &label in &data.train.labels {
            counts[label as usize] += 1;
        }
        counts.into_iter().map(|count| count as f64 / data.train.len() as f64).collect()
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn is_over(&self) -> bool {
        self.position.is_over
    }

    pub fn checkpoint(&mut self, with_optimizer: bool) -> Result<Checkpoint> {
        let mut weights = self.engine.weights(with_optimizer)?;
        if let (Some(search), true) = (&self.search, with_optimizer) {
            weights.insert(Search::state_name(), search.state());
        }
        weights.extend(self.best.clone());
        let checkpoint = Checkpoint { position: self.position, record: self.job.record(), weights };
        Ok(if with_optimizer { checkpoint } else { checkpoint.result() })
    }

    fn is_at_end(&self) -> bool {
        self.settings.length.progress(self.position.steps, self.position.seconds) >= 1.0
    }

    /// Takes one step, with whatever measuring is due, and adds what it found to `records`.
    pub fn advance(&mut self, records: &mut Vec<Record>) -> Result<()> {
        if !self.is_at_end() {
            self.step(records)?;
        } else if self.position.steps == 0 {
            // A run of no steps still measures its start, but must leave the running statistics as they were.
            let before = self.engine.weights(false)?;
            self.differentiate(0, records)?;
            self.engine.load(&before)?;
        }
        if self.position.has_diverged {
            return Ok(());
        }
        self.position.is_over = self.is_at_end();
        // A search never sees the validation data, so that it can judge what the search finds.
        if self.search.is_none() && (self.is_over() || self.is_time_to_validate()) {
            let began = Instant::now();
            let found = self.validate()?;
            self.keep_if_best(found)?;
            self.position.seconds_validating += began.elapsed().as_secs_f64();
            // No later loss will show that the last update blew up.
            self.position.has_diverged = self.is_over() && self.position.steps > 0 && !found.loss.is_finite();
            records.push(Record::Validation(found));
        }
        Ok(())
    }

    fn keep_if_best(&mut self, found: Validation) -> Result<()> {
        if self.settings.keep == Keep::Last || !found.beats(self.position.best) {
            return Ok(());
        }
        self.position.best = Some(found);
        self.engine.each_trained(&mut |name, tensor| {
            self.best.insert(best_name(&name), tensor);
            Ok(())
        })
    }

    fn is_time_to_validate(&self) -> bool {
        // Each validation scores every image, which should cost less than the steps between two of them.
        let affordable = self.job.data.validation.len().div_ceil(self.job.settings.batch) as u64;
        let usual = match self.job.settings.length {
            Length::Steps(steps) => (steps / 10).clamp(25, 500).max(affordable),
            Length::Epochs(_) => affordable.next_multiple_of(self.job.epoch_steps()),
            Length::Seconds(_) => affordable.max(100),
        };
        let every = self.settings.eval_every.unwrap_or(usual);
        every > 0 && self.position.steps.is_multiple_of(every)
    }

    fn step(&mut self, records: &mut Vec<Record>) -> Result<()> {
        let began = Instant::now();
        let architecture_loss = self.learn_architecture()?;
        let (mut loss, accuracy) = self.differentiate(0, records)?;
        let rate = self.settings.rate(self.position.steps, self.position.seconds);
        self.position.steps += 1;
        let mut measuring = Duration::ZERO;
        if loss.is_finite() {
            match records.last_mut() {
                Some(Record::Snapshot(snapshot)) if updates::is_time_to_measure(snapshot.step) => {
                    measuring = self.measured_update(rate, snapshot)?;
                }
                _ => self.update(rate)?,
            }
        } else {
            loss = f32::NAN;
            self.position.has_diverged = true;
            self.position.is_over = true;
        }
        self.position.seconds += (began.elapsed() - measuring).as_secs_f64();
        let Position { steps, seconds, has_diverged, .. } = self.position;
        records.push(Record::Step { loss, accuracy, seconds });
        if let (Some(search), Some(loss)) = (&self.search, architecture_loss)
            && !has_diverged
            && (steps % ARCHITECTURE_EVERY == 1 || self.is_at_end())
        {
            records.push(Record::Architecture(Architecture { step: steps, loss, weights: search.weights() }));
        }
        Ok(())
    }

    /// Gives the time that the measuring took.
    fn measured_update(&mut self, rate: f64, snapshot: &mut Snapshot) -> Result<Duration> {
        let began = Instant::now();
        let before = WeightSample::take(self.engine.as_mut())?;
        let first_look = began.elapsed();
        self.update(rate)?;
        let updated = Instant::now();
        snapshot.update = before.change_to(&WeightSample::take(self.engine.as_mut())?);
        Ok(first_look + updated.elapsed())
    }

    fn update(&mut self, rate: f64) -> Result<()> {
        if let Some(search) = &self.search {
            search.take_gradient(self.engine.as_mut())?;
        }
        self.engine.update(&self.job.settings, rate, self.position.steps)?;
        if let Some(search) = &self.search {
            search.hold(self.engine.as_mut())?;
        }
        Ok(())
    }

    /// In a search, the architecture takes its step first, on the second half of the data. Gives its loss there.
    fn learn_architecture(&mut self) -> Result<Option<f32>> {
        if self.search.is_none() {
            return Ok(None);
        }
        let (loss, _) = self.differentiate(1, &mut Vec::new())?;
        if let Some(search) = &mut self.search {
            search.learn(self.engine.as_mut(), self.position.steps + 1)?;
        }
        Ok(Some(loss))
    }

    /// The loss and accuracy of the next batch from a part of the training images.
    fn differentiate(&mut self, part: usize, records: &mut Vec<Record>) -> Result<(f32, f32)> {
        let settings = &self.job.settings;
        let step = self.position.steps;
        let mut random = Pcg64Mcg::seed_from_u64(seed_from(settings.seed, &format!("step {step} of part {part}")));
        let seed = random.random();
        let reach = settings.crop as i32;
        let drawn = match &mut self.balanced {
            Some(balanced) => balanced.batch(step, settings.batch),
            None => self.samplers[part].batch(step, settings.batch),
        };
        let pick = |drawn: u32| Pick {
            index: self.search.as_ref().map_or(drawn, |search| search.halves[part][drawn as usize]),
            flip: settings.flip && random.random(),
            offset: [(); 2].map(|()| random.random_range(-reach..=reach)),
        };
        let picks: Vec<Pick> = drawn.into_iter().map(pick).collect();
        let labels = labels(&self.job.data.train, &picks);
        let (images, picks) = if settings.resized_crop > 0.0 {
            self.cropped(picks, &mut random)?
        } else {
            self.training.get(self.engine.as_mut(), picks)?
        };

        let batch = Batch { images: &images, picks: &picks, labels: &labels, seed };
        let measures = self.search.is_none() && is_time_for_snapshot(step);
        let Outcome { loss, logits, layers } = self.engine.differentiate(&batch, measures)?;
        records.extend(layers.map(|layers| Record::Snapshot(Snapshot { step, layers, update: None })));
        Ok((loss, score(&logits, &labels, self.job.data.classes.len()).confusion.accuracy() as f32))
    }

    /// A random resized crop of each pick, which is then mirrored and shifted as the image would have been.
    fn cropped(&self, picks: Vec<Pick>, random: &mut Pcg64Mcg) -> Result<(Images, Vec<Pick>)> {
        let Job { data, preparation, .. } = &self.job;
        let chosen = picks.iter().map(|pick| pick.index).collect_vec();
        let least = self.settings.resized_crop;
        let crops = match &data.train.pixels {
            Pixels::Bytes(all) => Pixels::Bytes(resized_crops(all, data.shape, &chosen, least, random)?.into()),
            Pixels::Floats(all) => Pixels::Floats(resized_crops(all, data.shape, &chosen, least, random)?.into()),
        };
        let picks = picks.into_iter().zip(0..).map(|(pick, index)| Pick { index, ..pick }).collect();
        Ok((super::images(&crops, &preparation.preprocessing), picks))
    }

    fn validate(&mut self) -> Result<Validation> {
        let data = &self.job.data;
        let engine = self.engine.as_mut();
        let validated = evaluate(engine, &mut self.validation, &data.validation, data.classes.len(), usize::MAX)?;
        let most = data.validation.len().clamp(64, MOST_TRAINING_SCORED);
        let trained = evaluate(engine, &mut self.training, &data.train, data.classes.len(), most)?;
        Ok(Validation {
            step: self.position.steps,
            loss: validated.loss() as f32,
            accuracy: validated.confusion.accuracy() as f32,
            train_accuracy: trained.confusion.accuracy() as f32,
            rare_taken_for_commonest: self
                .commonest_class()
                .and_then(|class| validated.confusion.others_taken_for(class))
                .map(|share| share as f32),
        })
    }

    /// The class that has clearly more training images than any other, if one does.
    fn commonest_class(&self) -> Option<usize> {
        let ranked = self.class_shares().into_iter().enumerate().sorted_by(|a, b| b.1.total_cmp(&a.1));
        let ((class, most), (_, next)) = ranked.take(2).collect_tuple()?;
        (most > 1.2 * next).then_some(class)
    }
}

/// Scores at most `most` images, spread evenly because data is often sorted by class.
fn evaluate(
    engine: &mut dyn Engine,
    source: &mut Source,
    split: &Split,
    classes: usize,
    most: usize,
) -> Result<Evaluation> {
    let picks = spread_over(split, most);
    let labels = labels(split, &picks);
    let (images, picks) = source.get(engine, picks)?;
    Ok(score(&engine.infer(&images, &picks)?[0], &labels, classes))
}

impl Tensors for Session {
    fn shapes(&self, with_optimizer: bool) -> Shapes {
        let mut shapes = self.engine.shapes(with_optimizer);
        if with_optimizer {
            shapes.extend(self.best.iter().map(|(name, tensor)| (name.clone(), tensor.shape.clone())));
        }
        if let (Some(search), true) = (&self.search, with_optimizer) {
            shapes.push((Search::state_name(), search.state().shape));
        }
        shapes
    }

    fn each(&mut self, with_optimizer: bool, visit: &mut dyn FnMut(&[f32]) -> Result<()>) -> Result<()> {
        self.engine.each_tensor(with_optimizer, &mut |name, tensor| {
            let best = self.best.get(&best_name(&name)).filter(|_| !with_optimizer);
            visit(&best.unwrap_or(&tensor).values)
        })?;
        for tensor in self.best.values().filter(|_| with_optimizer) {
            visit(&tensor.values)?;
        }
        match &self.search {
            Some(search) if with_optimizer => visit(&search.state().values),
            _ => Ok(()),
        }
    }
}

fn labels(split: &Split, picks: &[Pick]) -> Vec<u32> {
    picks.iter().map(|pick| split.labels[pick.index as usize]).collect()
}

fn score(logits: &[f32], labels: &[u32], classes: usize) -> Evaluation {
    let mut evaluation = Evaluation::among(classes);
    for (row, &label) in logits.chunks_exact((logits.len() / labels.len().max(1)).max(1)).zip(labels) {
        evaluation.add(row, label as usize);
    }
    evaluation
}
