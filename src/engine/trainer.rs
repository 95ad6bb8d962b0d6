//! One training step, written once for every device.
//!
//! The parameters live in one of dfdx's flat buffers rather than in a tensor, because a tensor lends no pointer and
//! would have to be copied out for every step. dfdx's tape therefore starts at the logits.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use dfdx::prelude::{AdamConfig, Device, Momentum, SgdConfig, Storage, WeightDecay};

use super::cpu::FlushDenormals;
use super::kernels::{Buffer, Images, Kernels, Loss, Pass, Pick, Store};
use super::memory::plan_within;
use super::plan::{Parameters, Plan, Purpose};
use super::{Batch, Engine, Fetch, Outcome, Setup};
use crate::graph::{Graph, INPUT, NodeId, OPTIMIZER_PREFIX, Tap, Tensor, TensorSpec};
use crate::parallel::in_parallel;
use crate::run::{LayerStatistics, Optimizer, Settings};

pub struct Trainer<K: Kernels> {
    graph: Arc<Graph>,
    parameters: Parameters,
    taps: Vec<Tap>,
    training: Option<K::Program>,
    /// Programs that predict, by the samples that they were asked for. Each is prepared when it is first needed.
    inference: HashMap<usize, K::Program>,
    /// The samples of the largest.
    inference_batch: usize,
    setup: Setup,
    /// From the images to the node at which the other two start.
    extraction: Option<K::Program>,
    store: Store<K>,
    /// The optimizer's state: SGD's velocity, or Adam's two moments.
    moments: Vec<Buffer<K>>,
    /// Copies of the trained parameters and their gradients, if others are frozen. dfdx updates only whole buffers.
    trained: Option<[Buffer<K>; 2]>,
    is_timed: bool,
    remark: Option<String>,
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

fn compile<K: Kernels>(
    kernels: &K,
    graph: &Graph,
    parameters: &Parameters,
    purpose: Purpose<'_>,
    batch: usize,
) -> Result<Plan> {
    let (layout, batch) = kernels.layout(graph, batch, purpose);
    Plan::compile(graph, parameters, layout, batch, purpose)
}

impl<K: Kernels> Trainer<K> {
    pub fn new(mut kernels: K, setup: &Setup) -> Result<Self> {
        let graph = setup.graph.clone();
        let parameters = Parameters::new(&graph, &setup.frozen);
        let taps = graph.trained_taps(&setup.frozen);
        let probes: Vec<NodeId> = taps.iter().map(|tap| tap.output).collect();
        let start = setup.start;

        let features = [start];
        let to_extract = (start != INPUT).then_some(Purpose::Inference { start: INPUT, keep: &features });
        let to_train =
            setup.optimizer.map(|_| Purpose::Training { start, probes: &probes, smoothing: setup.label_smoothing });
        let compile = |purpose, batch| compile(&kernels, &graph, &parameters, purpose, batch);
        let free = kernels.free_memory();
        let plan = |purpose| plan_within(free, setup, &parameters, |batch| compile(purpose, batch));
        let training = to_train.map(plan).transpose()?;
        let extraction = to_extract.map(plan).transpose()?;
        let inference_batch = plan(setup.inference_purpose())?.batch;

        let training = training.map(|plan| kernels.prepare(plan)).transpose()?;
        let extraction = extraction.map(|plan| kernels.prepare(plan)).transpose()?;
        let buffer = |len: usize| kernels.zeros(len);
        let gradients = buffer(if training.is_some() || setup.traces { parameters.len } else { 0 })?;
        let store = Store { parameters: buffer(parameters.len)?, gradients, running: buffer(parameters.running_len)? };
        let moments = (0..setup.optimizer.map_or(0, Optimizer::moments))
            .map(|_| buffer(parameters.trained_len))
            .collect::<Result<_>>()?;
        let mut trained = None;
        if parameters.trained_len < parameters.len {
            trained = Some([buffer(parameters.trained_len)?, buffer(parameters.trained_len)?]);
        }
        Ok(Self {
            graph,
            parameters,
            taps,
            training,
            inference: HashMap::new(),
            inference_batch,
            setup: setup.clone(),
            extraction,
            store,
            moments,
            trained,
            is_timed: false,
            remark: None,
            kernels,
        })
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
        let (weights, running): (Vec<_>, Vec<_>) =
            self.graph.tensors().into_iter().partition(|spec| spec.role.is_trained());
        let trained: Vec<_> = weights.iter().filter(|spec| !self.parameters.is_frozen(spec.node)).cloned().collect();
        let moments = (1..=self.moments.len())
            .filter(|_| with_optimizer)
            .map(|nth| (format!("{OPTIMIZER_PREFIX}moment{nth}."), trained.clone()));
        [(String::new(), weights), (String::new(), running)].into_iter().chain(moments).collect()
    }

    /// A tensor in PyTorch's layout, from a copy of its buffer.
    fn unpack(&self, spec: TensorSpec, flat: &[f32]) -> Tensor {
        let mut values = vec![0.0; spec.shape.iter().product()];
        self.parameters.each_element(&spec, |theirs, ours| values[theirs] = flat[ours]);
        Tensor { shape: spec.shape, values }
    }
}

impl<K: Kernels> Engine for Trainer<K> {
    fn describe(&self) -> String {
        match &self.remark {
            Some(remark) => format!("{}; {remark}", self.kernels.describe()),
            None => self.kernels.describe(),
        }
    }

    fn set_remark(&mut self, remark: String) {
        self.remark = Some(remark);
    }

    fn differentiate(&mut self, batch: &Batch<'_>, measure: bool) -> Result<Outcome> {
        let _flush = FlushDenormals::new();
        let program = self.training.as_mut().context("this engine only predicts")?;
        let plan = K::plan(program);
        let labels = batch.labels;
        let classes = plan.outputs[0].channels * plan.outputs[0].pixels();
        ensure!(batch.picks.len() == plan.batch && labels.len() == plan.batch, "the batch is not the size planned for");
        ensure!(labels.iter().all(|&label| (label as usize) < classes), "a label is past the network's last class");

        let pass = Pass { labels, seed: batch.seed, probe: measure, is_timed: self.is_timed };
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

    fn time_layers(&mut self, batch: &Batch<'_>) -> Result<Vec<[Duration; 2]>> {
        self.is_timed = true;
        let outcome = self.differentiate(batch, false);
        self.is_timed = false;
        outcome?;
        let program = self.training.as_ref().context("this engine only predicts")?;
        let step_times = K::step_times(program).context("layers are timed only on the CPU")?;
        let mut times = vec![[Duration::ZERO; 2]; self.graph.nodes.len()];
        for (pass, (owners, step_times)) in K::plan(program).owners.iter().zip(step_times).enumerate() {
            for (&owner, &time) in owners.iter().zip(step_times) {
                times[owner][pass] += time;
            }
        }
        Ok(times)
    }

    fn update(&mut self, settings: &Settings, rate: f64, number: u64) -> Result<()> {
        let _flush = FlushDenormals::new();
        let Self { store, moments, kernels, .. } = self;
        let (parameters, gradients) = match &mut self.trained {
            Some([parameters, gradients]) => {
                kernels.copy_start(&store.parameters, parameters)?;
                kernels.copy_start(&store.gradients, gradients)?;
                (parameters, gradients)
            }
            None => (&mut store.parameters, &mut store.gradients),
        };
        if settings.clip > 0.0 {
            let norm = kernels.squares(gradients, std::slice::from_ref(&(0..self.parameters.trained_len)))?[0].sqrt();
            if norm + 1e-6 > settings.clip {
                kernels.scale(gradients, (settings.clip / (norm + 1e-6)) as f32)?;
            }
        }
        let device = kernels.device();
        kernels.accelerated(
            #[inline(always)]
            || optimize(device, settings, rate, number, parameters, moments, gradients),
        )?;
        match &self.trained {
            Some([parameters, _]) => kernels.copy_start(parameters, &mut store.parameters),
            None => Ok(()),
        }
    }

    fn infer(&mut self, images: &Images, picks: &[Pick]) -> Result<Vec<Vec<f32>>> {
        let mut kept = vec![Vec::new(); self.setup.keep.len()];
        for picks in picks.chunks(self.inference_batch) {
            // A pass costs as much when it is not full, so a few samples get a program of their own.
            let batch = picks.len().next_power_of_two().min(self.inference_batch);
            if !self.inference.contains_key(&batch) {
                let plan =
                    compile(&self.kernels, &self.graph, &self.parameters, self.setup.inference_purpose(), batch)?;
                self.inference.insert(batch, self.kernels.prepare(plan)?);
            }
            let program = self.inference.get_mut(&batch).expect("it was just prepared");
            run_forward(&mut self.kernels, program, &mut self.store, images, picks, &mut kept)?;
        }
        Ok(kept)
    }

    fn features(&mut self, images: &Images, picks: &[Pick]) -> Result<Vec<f32>> {
        let program = self.extraction.as_mut().context("this engine starts at the images")?;
        let mut features = Vec::new();
        run_forward(&mut self.kernels, program, &mut self.store, images, picks, std::slice::from_mut(&mut features))?;
        Ok(features)
    }

    fn trace(&mut self, gradient: &[f32]) -> Result<Vec<f32>> {
        let _flush = FlushDenormals::new();
        let program = self.inference.get_mut(&1).context("a trace follows a prediction of one sample")?;
        self.kernels.trace(program, &mut self.store, gradient)?;
        let plan = K::plan(program);
        let mut values = vec![0.0; plan.outputs[1].channels * plan.outputs[1].pixels()];
        if let Some(map) = plan.traced_gradient {
            self.kernels.gather(program, map, &mut values)?;
        }
        Ok(values)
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
                visit(format!("{prefix}{}", spec.name), self.unpack(spec, &flat))?;
            }
        }
        Ok(())
    }

    fn each_trained(&mut self, visit: &mut dyn FnMut(String, Tensor) -> Result<()>) -> Result<()> {
        let parameters = match &mut self.trained {
            Some([parameters, _]) => {
                self.kernels.copy_start(&self.store.parameters, parameters)?;
                self.kernels.download(parameters)?
            }
            None => self.kernels.download(&self.store.parameters)?,
        };
        let running = self.kernels.download(&self.store.running)?;
        for spec in self.graph.tensors().into_iter().filter(|spec| !self.parameters.is_frozen(spec.node)) {
            let flat = if spec.role.is_trained() { &parameters } else { &running };
            visit(spec.name.clone(), self.unpack(spec, flat))?;
        }
        Ok(())
    }

    fn load_each(&mut self, with_optimizer: bool, fetch: Fetch<'_, '_>) -> Result<()> {
        let sections = self.sections(with_optimizer);
        let parameters = &self.parameters;
        let buffers = [&mut self.store.parameters, &mut self.store.running].into_iter().chain(&mut self.moments);
        for ((prefix, specs), buffer) in sections.into_iter().zip(buffers) {
            self.kernels.upload(buffer, &mut |flat| {
                let parts = parameters.split(&specs, flat);
                let loaded = in_parallel(parts.into_iter(), |(spec, part)| {
                    let name = format!("{prefix}{}", spec.name);
                    let tensor = fetch(&name)?;
                    let fits = tensor.values.len() == spec.shape.iter().product::<usize>();
                    ensure!(fits, "the weights have no {name} of shape {:?}", spec.shape);
                    parameters.place(spec, &tensor.values, part);
                    Ok(())
                });
                loaded.map(drop)
            })?;
        }
        Ok(())
    }
}

/// Adds the values of each of the program's outputs to `kept`, a batch at a time.
fn run_forward<K: Kernels>(
    kernels: &mut K,
    program: &mut K::Program,
    store: &mut Store<K>,
    images: &Images,
    picks: &[Pick],
    kept: &mut [Vec<f32>],
) -> Result<()> {
    let _flush = FlushDenormals::new();
    let batch = K::plan(program).batch;
    let maps = K::plan(program).outputs.clone();
    for picks in picks.chunks(batch) {
        kernels.feed(program, images, picks, Pass::default())?;
        kernels.forward(program, store, Pass::default())?;
        for (&map, values) in maps.iter().zip(&mut *kept) {
            let done = values.len();
            values.resize(done + picks.len() * map.channels * map.pixels(), 0.0);
            kernels.gather(program, map, &mut values[done..])?;
        }
    }
    Ok(())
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
            let momentum = if settings.nesterov { Momentum::Nesterov } else { Momentum::Classic };
            let config = SgdConfig { lr, momentum: Some(momentum(settings.momentum)), weight_decay };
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
