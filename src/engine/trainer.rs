//! One training step, written once for every device.
//!
//! The parameters live in one of dfdx's flat buffers rather than in a tensor, because a tensor lends no pointer and
//! would have to be copied out for every step. dfdx's tape therefore starts at the logits.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use dfdx::prelude::{AdamConfig, Device, Momentum, SgdConfig, Storage, WeightDecay};

use super::cpu::FlushDenormals;
use super::kernels::{Buffer, Images, Kernels, Loss, Pass, Pick, Store};
use super::memory::plan_within;
use super::plan::{Parameters, Plan, Purpose};
use super::{Batch, Engine, Fetch, Outcome, Setup};
use crate::graph::{Graph, NodeId, OPTIMIZER_PREFIX, Role, Tap, Tensor, TensorSpec};
use crate::run::{LayerStatistics, Optimizer, Settings};

pub struct Trainer<K: Kernels> {
    graph: Arc<Graph>,
    parameters: Parameters,
    taps: Vec<Tap>,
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
        let graph = setup.graph.clone();
        let parameters = Parameters::new(&graph);
        let taps = graph.taps();
        let probes: Vec<NodeId> = taps.iter().map(|tap| tap.output).collect();
        let to_infer = Purpose::Inference { keep: &setup.keep };
        let largest = if setup.optimizer.is_some() { Purpose::Training { probes: &probes } } else { to_infer };
        let compile = |purpose, batch| Plan::compile(&graph, &parameters, kernels.layout(batch), batch, purpose);

        let plan = plan_within(kernels.free_memory(), setup, &parameters, |batch| compile(largest, batch))?;
        let (training, inference) = if plan.is_training {
            let inference = compile(to_infer, setup.batch)?;
            (Some(kernels.prepare(plan)?), kernels.prepare(inference)?)
        } else {
            (None, kernels.prepare(plan)?)
        };
        let buffer = |len: usize| zeros(kernels.device(), len);
        let gradients = buffer(if training.is_some() { parameters.len } else { 0 })?;
        let store = Store { parameters: buffer(parameters.len)?, gradients, running: buffer(parameters.running_len)? };
        let moments = (0..setup.optimizer.map_or(0, Optimizer::moments))
            .map(|_| buffer(parameters.len))
            .collect::<Result<_>>()?;
        Ok(Self { graph, parameters, taps, training, inference, store, moments, kernels })
    }

    /// Where each element of the tensors is in its buffer, and which of the tensors it belongs to.
    fn places(&self, tensors: &[TensorSpec]) -> (Vec<usize>, Vec<usize>) {
        let mut places = Vec::new();
        let mut owners = Vec::new();
        for (owner, spec) in tensors.iter().enumerate() {
            self.parameters.each_element(spec, |_, ours| places.push(ours));
            owners.resize(places.len(), owner);
        }
        (places, owners)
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
        let plan = K::plan(program);
        let labels = batch.labels;
        let classes = plan.outputs[0].channels * plan.outputs[0].pixels();
        ensure!(batch.picks.len() == plan.batch && labels.len() == plan.batch, "the batch is not the size planned for");
        ensure!(labels.iter().all(|&label| (label as usize) < classes), "a label is past the network's last class");

        let pass = Pass { labels, seed: batch.seed, probe: measure };
        self.kernels.feed(program, batch.images, batch.picks, pass)?;
        self.kernels.forward(program, &mut self.store, pass)?;
        let Loss { mean, logits } = self.kernels.backward(program, &mut self.store, pass)?;

        let mut layers = None;
        if measure {
            let probes = self.kernels.probes(program)?;
            layers = Some(self.statistics(&probes)?);
        }
        Ok(Outcome { loss: mean, logits, layers })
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
        let device = self.kernels.device();
        let moments = &mut self.moments;
        self.kernels.accelerated(
            #[inline(always)]
            || optimize(device, settings, rate, number, parameters, moments, gradients),
        )
    }

    fn infer(&mut self, images: &Images, picks: &[Pick]) -> Result<Vec<Vec<f32>>> {
        let _flush = FlushDenormals::new();
        let batch = K::plan(&self.inference).batch;
        let maps = K::plan(&self.inference).outputs.clone();
        let mut kept = vec![Vec::new(); maps.len()];
        for picks in picks.chunks(batch) {
            self.kernels.feed(&self.inference, images, picks, Pass::default())?;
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
        let (places, owners) = self.places(tensors);
        let mut elements: Vec<f32> = owners.into_iter().map(|owner| values[owner]).collect();
        self.kernels.exchange(&mut self.store.parameters, &places, &mut elements)
    }

    fn take_gradient_sums(&mut self, tensors: &[TensorSpec]) -> Result<Vec<f32>> {
        let (places, owners) = self.places(tensors);
        let mut elements = vec![0.0; places.len()];
        self.kernels.exchange(&mut self.store.gradients, &places, &mut elements)?;
        let mut sums = vec![0.0; tensors.len()];
        for (owner, element) in owners.into_iter().zip(elements) {
            sums[owner] += element;
        }
        Ok(sums)
    }

    fn shapes(&self, with_optimizer: bool) -> Vec<(String, Vec<usize>)> {
        let mut shapes = Vec::new();
        for (prefix, specs) in self.sections(with_optimizer) {
            shapes.extend(specs.into_iter().map(|spec| (format!("{prefix}{}", spec.name), spec.shape)));
        }
        shapes
    }

    fn each_tensor(&mut self, with_optimizer: bool, visit: &mut dyn FnMut(String, Tensor) -> Result<()>) -> Result<()> {
        let buffers = [&self.store.parameters, &self.store.running].into_iter().chain(&self.moments);
        for ((prefix, specs), buffer) in self.sections(with_optimizer).into_iter().zip(buffers) {
            let flat = self.kernels.download(buffer)?;
            for spec in specs {
                let mut values = vec![0.0; spec.shape.iter().product()];
                self.parameters.each_element(&spec, |theirs, ours| values[theirs] = flat[ours]);
                visit(format!("{prefix}{}", spec.name), Tensor { shape: spec.shape, values })?;
            }
        }
        Ok(())
    }

    fn load_each(&mut self, with_optimizer: bool, fetch: Fetch<'_, '_>) -> Result<()> {
        let sections = self.sections(with_optimizer);
        let buffers = [&mut self.store.parameters, &mut self.store.running].into_iter().chain(&mut self.moments);
        for ((prefix, specs), buffer) in sections.into_iter().zip(buffers) {
            let mut flat = vec![0.0; Storage::<f32>::len(self.kernels.device(), buffer)];
            for spec in specs {
                let name = format!("{prefix}{}", spec.name);
                let tensor = fetch(&name)?;
                let fits = tensor.values.len() == spec.shape.iter().product::<usize>();
                ensure!(fits, "the weights have no {name} of shape {:?}", spec.shape);
                self.parameters.each_element(&spec, |theirs, ours| flat[ours] = tensor.values[theirs]);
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
