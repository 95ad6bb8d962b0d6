//! One training step, written once for every device.
//!
//! The parameters live in one of dfdx's flat buffers rather than in a tensor, because a tensor lends no pointer and
//! would have to be copied out for every step. dfdx's tape therefore starts at the logits.
//!
//! The loss is taken on the host for every device. dfdx's CUDA sums add with floating-point atomics, so a run would not
//! repeat, and the logits have to come back for the accuracy anyway.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use dfdx::prelude::{AdamConfig, Backward, Device, Momentum, SgdConfig, Storage, TensorFromVec, Trace, WeightDecay};

use super::cpu::FlushDenormals;
use super::kernels::{Buffer, Images, Kernels, Pass, Pick, Store};
use super::memory::plan_within;
use super::plan::{Parameters, Plan, Purpose};
use super::{Batch, Engine, Outcome, Setup};
use crate::graph::{Graph, NodeId, OPTIMIZER_PREFIX, Role, Tap, Tensor, TensorSpec, Weights};
use crate::run::{LayerStatistics, Optimizer, Settings};

pub struct Trainer<K: Kernels> {
    graph: Arc<Graph>,
    parameters: Parameters,
    taps: Vec<Tap>,
    host: dfdx::tensor::Cpu,
    training: Option<K::Program>,
    inference: K::Program,
    store: Store<K>,
    /// The optimizer's state: SGD's velocity, or Adam's two moments.
    moments: Vec<Buffer<K>>,
    // Last, so that the device outlives what was allocated on it.
    kernels: K,
}

pub(super) fn failed(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("the device failed: {error}")
}

pub(super) fn zeros<D: Device<f32>>(device: &D, len: usize) -> Result<<D as Storage<f32>>::Vec> {
    // Some devices cannot allocate nothing.
    Storage::<f32>::try_alloc_len(device, len.max(1)).map_err(failed)
}

impl<K: Kernels> Trainer<K> {
    pub fn new(mut kernels: K, setup: &Setup) -> Result<Self> {
        let (graph, layout) = (setup.graph.clone(), kernels.layout());
        let (parameters, taps) = (Parameters::new(&graph), graph.taps());
        let probes: Vec<NodeId> = taps.iter().map(|tap| tap.output).collect();
        let (to_train, to_infer) = (Purpose::Training { probes: &probes }, Purpose::Inference { keep: &setup.keep });
        let compile = |purpose, batch| Plan::compile(&graph, &parameters, layout, batch, purpose);

        let largest = if setup.optimizer.is_some() { to_train } else { to_infer };
        let plan = plan_within(kernels.free_memory(), setup, &parameters, |batch| compile(largest, batch))?;
        let (training, inference) = match setup.optimizer {
            Some(_) => (Some(kernels.prepare(plan)?), kernels.prepare(compile(to_infer, setup.batch)?)?),
            None => (None, kernels.prepare(plan)?),
        };
        let buffer = |len: usize| zeros(kernels.device(), len);
        let gradients = buffer(if training.is_some() { parameters.len } else { 0 })?;
        let store = Store { parameters: buffer(parameters.len)?, gradients, running: buffer(parameters.running_len)? };
        let moments = (0..setup.optimizer.map_or(0, Optimizer::moments))
            .map(|_| buffer(parameters.len))
            .collect::<Result<_>>()?;
        Ok(Self { graph, parameters, taps, host: Default::default(), training, inference, store, moments, kernels })
    }

    fn statistics(&mut self, probes: &[f32]) -> Result<Vec<LayerStatistics>> {
        let ranges: Vec<Range<usize>> = self.taps.iter().map(|tap| self.parameters.weight_range(tap.layer)).collect();
        let squares = self.kernels.squares(&self.store.gradients, &ranges)?;
        let mut rest = probes;
        let layer = |(tap, squares): (&Tap, f64)| {
            let channels = self.graph.nodes[tap.output].shape.channels();
            let moments;
            (moments, rest) = rest.split_at(2 * channels);
            LayerStatistics::new(squares.sqrt(), &moments[..channels], &moments[channels..])
        };
        Ok(self.taps.iter().zip(squares).map(layer).collect())
    }

    /// Each buffer that is saved, with the tensors in it and the prefix of their names.
    fn sections(&self, with_optimizer: bool) -> Vec<(String, Vec<TensorSpec>)> {
        let is_trained = |spec: &TensorSpec| matches!(spec.role, Role::Weight | Role::Bias);
        let (trained, running): (Vec<_>, Vec<_>) = self.graph.tensors().into_iter().partition(is_trained);
        let moments = (1..=self.moments.len())
            .filter(|_| with_optimizer)
            .map(|nth| (format!("{OPTIMIZER_PREFIX}moment{nth}."), trained.clone()));
        [(String::new(), trained.clone()), (String::new(), running)].into_iter().chain(moments).collect()
    }
}

impl<K: Kernels> Engine for Trainer<K> {
    fn describe(&self) -> String {
        self.kernels.describe()
    }

    fn differentiate(&mut self, batch: &Batch<'_>, measure: bool) -> Result<Outcome> {
        let _flush = FlushDenormals::new();
        let program = self.training.as_mut().context("this engine only predicts")?;
        let (plan, pass) = (K::plan(program), Pass { seed: batch.seed, probe: measure });
        let (output, output_gradient) =
            (plan.outputs[0], plan.output_gradient.context("the plan has no backward pass")?);
        let (samples, classes) = (plan.batch, output.channels * output.pixels());
        ensure!(batch.picks.len() == samples && batch.labels.len() == samples, "the batch is not the size planned for");
        self.kernels.feed(program, batch.images, batch.picks)?;
        self.kernels.forward(program, &mut self.store, pass)?;

        let mut one_hot = vec![0.0; samples * classes];
        for (row, &label) in one_hot.chunks_exact_mut(classes).zip(batch.labels) {
            *row.get_mut(label as usize).context("a label is past the network's last class")? = 1.0;
        }
        let mut rows = vec![0.0; samples * classes];
        self.kernels.gather(program, output, &mut rows)?;
        let tensor = |values| self.host.try_tensor_from_vec(values, (samples, classes)).map_err(failed);
        let (logits, targets) = (tensor(rows.clone())?, tensor(one_hot)?);
        let loss = dfdx::losses::cross_entropy_with_logits_loss(logits.leaky_trace(), targets);
        let value = loss.as_vec()[0];
        let mut gradients = loss.try_backward().map_err(failed)?;
        self.kernels.scatter(program, gradients.get_or_alloc_mut(&logits).map_err(failed)?, output_gradient)?;
        self.kernels.backward(program, &mut self.store, pass)?;

        let probes = measure.then(|| self.kernels.probes(program)).transpose()?;
        Ok(Outcome { loss: value, logits: rows, layers: probes.map(|probes| self.statistics(&probes)).transpose()? })
    }

    fn update(&mut self, settings: &Settings, rate: f64, number: u64) -> Result<()> {
        let _flush = FlushDenormals::new();
        if settings.clip > 0.0 {
            let norm =
                self.kernels.squares(&self.store.gradients, std::slice::from_ref(&(0..self.parameters.len)))?[0].sqrt();
            if norm + 1e-6 > settings.clip {
                self.kernels.scale(&mut self.store.gradients, (settings.clip / (norm + 1e-6)) as f32)?;
            }
        }
        let Store { parameters, gradients, .. } = &mut self.store;
        let (device, moments) = (self.kernels.device(), &mut self.moments);
        self.kernels.accelerated(
            #[inline(always)]
            || optimize(device, settings, rate, number, parameters, moments, gradients),
        )
    }

    fn infer(&mut self, images: &Images, picks: &[Pick]) -> Result<Vec<Vec<f32>>> {
        let _flush = FlushDenormals::new();
        let (batch, maps) = (K::plan(&self.inference).batch, K::plan(&self.inference).outputs.clone());
        let mut kept = vec![Vec::new(); maps.len()];
        for picks in picks.chunks(batch) {
            self.kernels.feed(&self.inference, images, picks)?;
            self.kernels.forward(&mut self.inference, &mut self.store, Pass::default())?;
            for (&map, values) in maps.iter().zip(&mut kept) {
                let done = values.len();
                values.resize(done + picks.len() * map.channels * map.pixels(), 0.0);
                self.kernels.gather(&self.inference, map, &mut values[done..])?;
            }
        }
        Ok(kept)
    }

    fn fill(&mut self, tensors: &[TensorSpec], values: &[f32]) -> Result<()> {
        let mut flat = self.kernels.download(&self.store.parameters)?;
        tensors
            .iter()
            .zip(values)
            .for_each(|(spec, &value)| self.parameters.each_element(spec, |_, ours| flat[ours] = value));
        self.kernels.upload(&flat, &mut self.store.parameters)
    }

    fn take_gradient_sums(&mut self, tensors: &[TensorSpec]) -> Result<Vec<f32>> {
        let (mut flat, mut sums) = (self.kernels.download(&self.store.gradients)?, vec![0.0; tensors.len()]);
        tensors.iter().zip(&mut sums).for_each(|(spec, sum)| {
            self.parameters.each_element(spec, |_, ours| *sum += std::mem::take(&mut flat[ours]))
        });
        self.kernels.upload(&flat, &mut self.store.gradients).map(|()| sums)
    }

    fn weights(&mut self, with_optimizer: bool) -> Result<Weights> {
        let mut weights = Weights::new();
        let buffers = [&self.store.parameters, &self.store.running].into_iter().chain(&self.moments);
        for ((prefix, specs), buffer) in self.sections(with_optimizer).into_iter().zip(buffers) {
            let flat = self.kernels.download(buffer)?;
            for spec in specs {
                let mut values = vec![0.0; spec.shape.iter().product()];
                self.parameters.each_element(&spec, |theirs, ours| values[theirs] = flat[ours]);
                weights.insert(format!("{prefix}{}", spec.name), Tensor { shape: spec.shape, values });
            }
        }
        Ok(weights)
    }

    fn load(&mut self, weights: &Weights) -> Result<()> {
        let sections = self.sections(weights.keys().any(|name| name.starts_with(OPTIMIZER_PREFIX)));
        let buffers = [&mut self.store.parameters, &mut self.store.running].into_iter().chain(&mut self.moments);
        for ((prefix, specs), buffer) in sections.into_iter().zip(buffers) {
            let mut flat = vec![0.0; Storage::<f32>::len(self.kernels.device(), buffer)];
            for spec in specs {
                let name = format!("{prefix}{}", spec.name);
                let tensor =
                    weights.get(&name).filter(|tensor| tensor.values.len() == spec.shape.iter().product::<usize>());
                let values =
                    &tensor.with_context(|| format!("the weights have no {name} of shape {:?}", spec.shape))?.values;
                self.parameters.each_element(&spec, |theirs, ours| flat[ours] = values[theirs]);
            }
            self.kernels.upload(&flat, buffer)?;
        }
        Ok(())
    }
}

/// dfdx's optimizers, on buffers of our own so that a checkpoint can hold their state.
#[inline(always)]
fn optimize<D: Device<f32>>(
    device: &D,
    settings: &Settings,
    lr: f64,
    number: u64,
    parameters: &mut <D as Storage<f32>>::Vec,
    moments: &mut [<D as Storage<f32>>::Vec],
    gradients: &<D as Storage<f32>>::Vec,
) -> Result<()> {
    let decay = if settings.optimizer == Optimizer::AdamW { WeightDecay::Decoupled } else { WeightDecay::L2 };
    let weight_decay = (settings.weight_decay > 0.0).then(|| decay(settings.weight_decay));
    match moments {
        [velocity] => {
            let config = SgdConfig { lr, momentum: Some(Momentum::Classic(settings.momentum)), weight_decay };
            device.sgd_kernel(&config, parameters, velocity, gradients).map_err(failed)
        }
        [first, second] => {
            let config = AdamConfig { lr, betas: [settings.momentum, 0.999], eps: 1e-8, weight_decay };
            device
                .adam_kernel(number.min(i32::MAX as u64) as i32, &config, parameters, first, second, gradients)
                .map_err(failed)
        }
        _ => Err(anyhow!("this engine only predicts")),
    }
}
