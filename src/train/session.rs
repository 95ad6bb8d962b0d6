//! One run, a step at a time. Everything random follows from the seed and the step, so a run can resume anywhere.

use std::time::Instant;

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::Job;
use super::inspect::spread_over;
use super::search::Search;
use crate::data::{Sampler, Split};
use crate::engine::{self, Batch, Engine, Images, Outcome, Pick};
use crate::graph::{Op, Weights};
use crate::run::{Architecture, Header, Length, Record, Snapshot, Validation};
use crate::text;

/// Images that a validation in mid-run looks at. The last one takes them all.
const QUICK_VALIDATION: usize = 512;

/// Steps between the records of a search's weights.
const ARCHITECTURE_EVERY: u64 = 5;

pub struct Session {
    pub job: Job,
    engine: Box<dyn Engine>,
    search: Option<Search>,
    /// One for the training images, or for a search, one for each half of them.
    samplers: Vec<Sampler>,
    train_images: Images,
    steps: u64,
    /// Spent on steps, so neither pauses nor validation count.
    seconds: f64,
    is_over: bool,
    has_diverged: bool,
}

impl Session {
    pub fn start(job: Job) -> Result<Self> {
        let stored = job.model.read_weights()?.unwrap_or_default();
        Self::with_weights(job, |job| engine::initial_weights(&job.network.graph, job.settings.seed, stored))
    }

    /// Carries on from [`state`](Self::state). A run that was over goes on if the job is now longer.
    pub fn resume(job: Job, state: State) -> Result<Self> {
        let State { steps, seconds, is_over, has_diverged, weights } = state;
        let is_over = has_diverged || is_over && job.settings.progress(steps, seconds) >= 1.0;
        Ok(Self { steps, seconds, is_over, has_diverged, ..Self::with_weights(job, |_| weights)? })
    }

    fn with_weights(job: Job, weights: impl FnOnce(&Job) -> Weights) -> Result<Self> {
        let mut engine = engine::open(&job.setup())?;
        let weights = weights(&job);
        engine.load(&weights)?;
        let search =
            job.network.space.as_ref().map(|space| Search::new(&job, space, &weights, engine.as_mut())).transpose()?;
        let parts = search
            .as_ref()
            .map_or_else(|| vec![job.data.train.len()], |search| search.halves.iter().map(Vec::len).collect());
        let (samplers, train_images) =
            (parts.into_iter().map(|len| Sampler::new(len, job.settings.seed)).collect(), job.images(&job.data.train));
        Ok(Self {
            job,
            engine,
            search,
            samplers,
            train_images,
            steps: 0,
            seconds: 0.0,
            is_over: false,
            has_diverged: false,
        })
    }

    pub fn header(&self) -> Header {
        let graph = &self.job.network.graph;
        Header {
            params: graph.total().params,
            macs: graph.total().macs,
            classes: self.job.data.classes.len(),
            device: self.engine.describe(),
            layers: graph.taps().iter().map(|tap| graph.nodes[tap.layer].path.clone()).collect(),
            search: self.job.network.space.clone().map(|space| (space.nodes, space.operations)),
            has_batch_norm: graph.nodes.iter().any(|node| matches!(node.op, Op::BatchNorm(_))),
        }
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Over, and not by blowing up.
    pub fn has_finished(&self) -> bool {
        self.is_over && !self.has_diverged
    }

    pub fn weights(&mut self) -> Result<Weights> {
        self.engine.weights(false)
    }

    pub fn state(&mut self) -> Result<State> {
        let Self { steps, seconds, is_over, has_diverged, .. } = *self;
        let mut weights = self.engine.weights(true)?;
        weights.extend(self.search.as_ref().map(Search::state));
        Ok(State { steps, seconds, is_over, has_diverged, weights })
    }

    /// Takes one step, with whatever measuring is due, and adds what it found to `records`.
    pub fn advance(&mut self, records: &mut Vec<Record>) -> Result<()> {
        if self.job.settings.progress(self.steps, self.seconds) < 1.0 {
            self.step(records)?;
        } else if self.steps == 0 {
            // A run of no steps still measures its start, but must leave the running statistics as they were.
            let before = self.engine.weights(false)?;
            self.differentiate(0, records)?;
            self.engine.load(&before)?;
        }
        if self.is_over {
            return Ok(());
        }
        self.is_over = self.job.settings.progress(self.steps, self.seconds) >= 1.0;
        let every = self.job.settings.eval_every.unwrap_or(match self.job.settings.length {
            Length::Steps(steps) => (steps / 10).clamp(25, 500),
            Length::Seconds(_) => 100,
        });
        // A search never sees the validation data, so that it can judge what the search finds.
        if self.search.is_none() && (self.is_over || every > 0 && self.steps.is_multiple_of(every)) {
            records.push(Record::Validation(self.validate()?));
        }
        Ok(())
    }

    fn step(&mut self, records: &mut Vec<Record>) -> Result<()> {
        let began = Instant::now();
        let architecture_loss = self.learn_architecture()?;
        let (loss, accuracy) = self.differentiate(0, records)?;
        let rate = self.job.settings.rate(self.steps, self.seconds);
        self.steps += 1;
        self.has_diverged = !loss.is_finite();
        self.is_over = self.has_diverged;
        if !self.is_over {
            self.search.as_ref().map(|search| search.take_gradient(self.engine.as_mut())).transpose()?;
            self.engine.update(&self.job.settings, rate, self.steps)?;
            self.search.iter().try_for_each(|search| search.hold(self.engine.as_mut()))?;
        }
        self.seconds += began.elapsed().as_secs_f64();
        records.push(Record::Step {
            loss: if self.is_over { f32::NAN } else { loss },
            accuracy,
            seconds: self.seconds,
        });
        let is_due =
            self.steps % ARCHITECTURE_EVERY == 1 || self.job.settings.progress(self.steps, self.seconds) >= 1.0;
        if let Some((search, loss)) =
            self.search.as_ref().zip(architecture_loss).filter(|_| is_due && !self.has_diverged)
        {
            records.push(Record::Architecture(Architecture { step: self.steps, loss, weights: search.weights() }));
        }
        Ok(())
    }

    /// In a search, the architecture takes its step first, on the second half of the data. Gives its loss there.
    fn learn_architecture(&mut self) -> Result<Option<f32>> {
        let loss =
            self.search.is_some().then(|| self.differentiate(1, &mut Vec::new())).transpose()?.map(|(loss, _)| loss);
        self.search.as_mut().map(|search| search.learn(self.engine.as_mut(), self.steps + 1)).transpose()?;
        Ok(loss)
    }

    /// The loss and accuracy of the next batch from a part of the training images.
    fn differentiate(&mut self, part: usize, records: &mut Vec<Record>) -> Result<(f32, f32)> {
        let (settings, step) = (&self.job.settings, self.steps);
        let mut random =
            Pcg64Mcg::seed_from_u64(text::seed_from(settings.seed, &format!("step {step} of part {part}")));
        let (seed, reach) = (random.random(), settings.crop as i32);
        let pick = |drawn: u32| Pick {
            index: self.search.as_ref().map_or(drawn, |search| search.halves[part][drawn as usize]),
            flip: settings.flip && random.random(),
            offset: [(); 2].map(|()| random.random_range(-reach..=reach)),
        };
        let picks: Vec<Pick> = self.samplers[part].batch(step, settings.batch).into_iter().map(pick).collect();
        let labels = labels(&self.job.data.train, &picks);

        // Often at first, when things change fastest, and then ever more rarely.
        let is_due = step <= 2 || step == 5 || step.is_multiple_of(10 << (step / 100).max(1).ilog2().min(6));
        let batch = Batch { images: &self.train_images, picks: &picks, labels: &labels, seed };
        let Outcome { loss, logits, layers } = self.engine.differentiate(&batch, is_due && self.search.is_none())?;
        records.extend(layers.map(|layers| Record::Snapshot(Snapshot { step, layers })));
        Ok((loss, score(&logits, &labels).1))
    }

    fn validate(&mut self) -> Result<Validation> {
        let data = self.job.data.clone();
        let most = if self.is_over { usize::MAX } else { QUICK_VALIDATION };
        let (loss, accuracy) = self.evaluate(&data.validation, most)?;
        let (_, train_accuracy) =
            self.evaluate(&data.train, data.validation.len().clamp(64, QUICK_VALIDATION).min(most / 2))?;
        Ok(Validation { step: self.steps, loss, accuracy, train_accuracy })
    }

    /// Loss and accuracy on at most `most` images, spread evenly because data is often sorted by class.
    fn evaluate(&mut self, split: &Split, most: usize) -> Result<(f32, f32)> {
        let picks = spread_over(split, most);
        let logits = self.engine.infer(&self.job.images(split), &picks)?;
        Ok(score(&logits[0], &labels(split, &picks)))
    }
}

/// All that a run needs to carry on: how far it is, and its weights with the optimizer's state.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct State {
    pub steps: u64,
    pub seconds: f64,
    pub is_over: bool,
    pub has_diverged: bool,
    #[serde(skip)]
    pub weights: Weights,
}

fn labels(split: &Split, picks: &[Pick]) -> Vec<u32> {
    picks.iter().map(|pick| split.labels[pick.index as usize]).collect()
}

/// The mean cross-entropy and the accuracy.
fn score(logits: &[f32], labels: &[u32]) -> (f32, f32) {
    let (mut loss, mut right) = (0.0, 0);
    for (row, &label) in logits.chunks_exact((logits.len() / labels.len().max(1)).max(1)).zip(labels) {
        let best = (1..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best });
        right += usize::from(best == label as usize && row[best].is_finite());
        loss += f64::from(
            row.iter().map(|logit| (logit - row[best]).exp()).sum::<f32>().ln() + row[best] - row[label as usize],
        );
    }
    ((loss / labels.len() as f64) as f32, right as f32 / labels.len() as f32)
}
