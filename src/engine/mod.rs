//! Trains and runs a graph. dfdx gives the loss, its gradient and the optimizers; the layers are our own kernels.

mod cpu;
#[cfg_attr(not(feature = "cuda"), path = "no_cuda.rs")]
mod cuda;
#[cfg(any(feature = "cuda", all(test, unix)))]
mod gpu;
mod init;
mod kernels;
mod memory;
mod mixing;
mod plan;
#[cfg(test)]
mod tests;
mod trainer;

use std::sync::Arc;

use anyhow::{Result, bail};
pub use init::initial_weights;
pub use kernels::{Images, Pick};
pub use memory::{estimate_memory, runs_that_fit};
pub use mixing::Mixing;

use self::cpu::{Cpu, Isa};
use self::trainer::Trainer;
use crate::graph::{Graph, NodeId, TensorSpec, Weights};
use crate::run::{Device, LayerStatistics, Optimizer, Settings};

const DEFAULT_THREADS: usize = 4;
/// Names an instruction set to use in place of the best one: `avx2` or `scalar`.
const SIMD_VARIABLE: &str = "CNN_TUI_SIMD";

/// What an engine is built for.
#[derive(Debug, Clone)]
pub struct Setup {
    pub graph: Arc<Graph>,
    pub batch: usize,
    pub device: Device,
    pub threads: Option<usize>,
    /// `None` for an engine that only predicts.
    pub optimizer: Option<Optimizer>,
    /// The nodes that [`Engine::infer`] gives.
    pub keep: Vec<NodeId>,
}

impl Setup {
    pub fn training(graph: Arc<Graph>, settings: &Settings) -> Self {
        let (device, threads, optimizer) = (settings.device, settings.threads, Some(settings.optimizer));
        Self { keep: vec![graph.outputs[0]], graph, batch: settings.batch, device, threads, optimizer }
    }

    pub fn inference(graph: Arc<Graph>, batch: usize, keep: Vec<NodeId>) -> Self {
        Self { graph, batch, device: Device::Cpu, threads: None, optimizer: None, keep }
    }
}

pub struct Batch<'a> {
    pub images: &'a Images,
    pub picks: &'a [Pick],
    pub labels: &'a [u32],
    /// Seeds the dropout masks.
    pub seed: u32,
}

/// What a forward and backward pass found.
pub struct Outcome {
    pub loss: f32,
    pub logits: Vec<f32>,
    /// For each of [`Graph::taps`], if they were asked for.
    pub layers: Option<Vec<LayerStatistics>>,
}

/// One network on one device.
pub trait Engine {
    /// The processor and how much of it is used.
    fn describe(&self) -> String;
    /// Takes the gradients of a batch, and moves the running statistics.
    fn differentiate(&mut self, batch: &Batch<'_>, measure: bool) -> Result<Outcome>;
    /// Applies the gradients as update `number`, counted from 1.
    fn update(&mut self, settings: &Settings, rate: f64, number: u64) -> Result<()>;
    /// For each node of [`Setup::keep`], its values for `picks` as N×C×H×W, using the running statistics.
    fn infer(&mut self, images: &Images, picks: &[Pick]) -> Result<Vec<Vec<f32>>>;
    /// Sets every element of each trained tensor to one value.
    fn fill(&mut self, tensors: &[TensorSpec], values: &[f32]) -> Result<()>;
    /// The sum of each tensor's gradient, which is then zeroed, so that neither clipping nor momentum sees it.
    fn take_gradient_sums(&mut self, tensors: &[TensorSpec]) -> Result<Vec<f32>>;
    /// The weights, and if asked the optimizer's state beside them.
    fn weights(&mut self, with_optimizer: bool) -> Result<Weights>;
    /// Takes what [`weights`](Self::weights) gives. Every tensor of the graph must be there, in its shape.
    fn load(&mut self, weights: &Weights) -> Result<()>;
}

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn default_threads() -> usize {
    cores().min(DEFAULT_THREADS)
}

/// The index of the GPU that a setup runs on, if it does.
fn card_of(setup: &Setup) -> Option<usize> {
    match setup.device {
        Device::Cpu => None,
        Device::Auto => cuda::has_card().then_some(0),
        Device::Cuda(index) => Some(index),
    }
}

/// Fails if a run could not start, without allocating anything.
pub fn check(setup: &Setup) -> Result<()> {
    match card_of(setup) {
        Some(index) => cuda::check(index, setup),
        None => memory::check(setup, memory::CPU_LAYOUT, crate::memory::available_memory()),
    }
}

pub fn open(setup: &Setup) -> Result<Box<dyn Engine>> {
    match card_of(setup) {
        Some(index) => cuda::open(index, setup),
        None => open_cpu(setup, std::env::var(SIMD_VARIABLE).ok().as_deref()),
    }
}

/// Uses the instruction set named, or else the best that the processor has.
fn open_cpu(setup: &Setup, wanted: Option<&str>) -> Result<Box<dyn Engine>> {
    fn with<S: Isa>(simd: Option<S>, setup: &Setup, wanted: Option<&str>) -> Option<Result<Box<dyn Engine>>> {
        let simd = simd.filter(|_| wanted.is_none_or(|name| name == S::NAME))?;
        let kernels = Cpu::new(simd, setup.threads.unwrap_or_else(default_threads));
        Some(kernels.and_then(|kernels| Ok(Box::new(Trainer::new(kernels, setup)?) as Box<dyn Engine>)))
    }
    let best = None;
    #[cfg(target_arch = "x86_64")]
    let best = best.or_else(|| {
        with(pulp::x86::V4::try_new(), setup, wanted).or_else(|| with(pulp::x86::V3::try_new(), setup, wanted))
    });
    #[cfg(target_arch = "aarch64")]
    let best = best.or_else(|| with(pulp::aarch64::Neon::try_new(), setup, wanted));
    best.or_else(|| with(Some(pulp::Scalar), setup, wanted))
        .unwrap_or_else(|| bail!("{SIMD_VARIABLE} names an instruction set that this processor lacks; unset it"))
}
