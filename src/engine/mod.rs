//! Trains and runs a graph. dfdx gives the devices, the CPU's loss and the optimizers; the layers are our own kernels.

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

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use init::initial_weights;
pub use kernels::{Images, Pick};
pub use memory::{estimate_memory, fit_together};
pub use mixing::Mixing;

use self::cpu::{Cpu, InLanes, Isa};
use self::plan::Purpose;
use self::trainer::Trainer;
use crate::graph::{Frozen, Graph, INPUT, NodeId, OPTIMIZER_PREFIX, Tensor, TensorSpec, Weights};
use crate::run::{Device, LayerStatistics, Length, Optimizer, Setting, Settings};

const DEFAULT_THREADS: usize = 4;
const THREADS_VARIABLE: &str = "CNN_TUI_THREADS";
/// Names an instruction set to use in place of the best one: `avx2` or `scalar`.
const SIMD_VARIABLE: &str = "CNN_TUI_SIMD";

/// What an engine is built for.
#[derive(Debug, Clone)]
pub struct Setup {
    pub graph: Arc<Graph>,
    pub batch: usize,
    pub device: Device,
    pub threads: Option<usize>,
    /// Only for choosing a device.
    pub length: Length,
    /// `None` for an engine that only predicts.
    pub optimizer: Option<Optimizer>,
    /// The nodes that [`Engine::infer`] gives.
    pub keep: Vec<NodeId>,
    /// Whether [`Engine::trace`] can follow a gradient from the first node that is kept back to the second.
    pub traces: bool,
    pub frozen: Frozen,
    /// The node whose values stand for the images: the input, or one from [`Graph::last_constant`].
    pub start: NodeId,
    pub label_smoothing: f32,
}

impl Setup {
    pub fn training(graph: Arc<Graph>, settings: &Settings) -> Self {
        let keep = vec![graph.outputs[0]];
        Self {
            device: settings.device,
            threads: settings.threads,
            length: settings.length,
            optimizer: Some(settings.optimizer),
            label_smoothing: settings.label_smoothing as f32,
            ..Self::inference(graph, settings.batch, keep)
        }
    }

    pub fn inference(graph: Arc<Graph>, batch: usize, keep: Vec<NodeId>) -> Self {
        Self {
            graph,
            batch,
            device: Device::Cpu,
            threads: None,
            length: Length::Steps(0),
            optimizer: None,
            keep,
            traces: false,
            frozen: Frozen::default(),
            start: INPUT,
            label_smoothing: 0.0,
        }
    }

    /// For the gradient of the class scores in the values of `node`. It keeps those two.
    pub fn tracing(graph: Arc<Graph>, node: NodeId) -> Self {
        let keep = vec![graph.outputs[0], node];
        Self { traces: true, ..Self::inference(graph, 1, keep) }
    }

    fn inference_purpose(&self) -> Purpose<'_> {
        let keep = &self.keep;
        if self.traces { Purpose::Tracing { keep } } else { Purpose::Inference { start: self.start, keep } }
    }

    /// Of one forward pass.
    fn batch_macs(&self) -> u64 {
        self.graph.total().macs.saturating_mul(self.batch as u64)
    }

    /// Whether the run would keep a usual CPU busy for longer than it takes to open a card.
    fn is_worth_a_card(&self) -> bool {
        const SHORT_SECONDS: f64 = 2.0;
        const CPU_MACS_PER_SECOND: f64 = 100e9;
        // A trial of a few steps should run where the real thing will.
        const FEWEST_STEPS: u64 = 100;
        let step_seconds = 3.0 * self.batch_macs() as f64 / CPU_MACS_PER_SECOND;
        match self.length {
            Length::Steps(steps) => steps.max(FEWEST_STEPS) as f64 * step_seconds > SHORT_SECONDS,
            Length::Epochs(_) => FEWEST_STEPS as f64 * step_seconds > SHORT_SECONDS,
            Length::Seconds(seconds) => seconds > SHORT_SECONDS,
        }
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
    /// For each of [`Graph::trained_taps`], if they were asked for.
    pub layers: Option<Vec<LayerStatistics>>,
}

/// One network on one device.
pub trait Engine {
    /// The processor and how much of it is used.
    fn describe(&self) -> String;
    /// Ends the description.
    fn set_remark(&mut self, remark: String);
    /// Takes the gradients of a batch, and moves the running statistics.
    fn differentiate(&mut self, batch: &Batch<'_>, measure: bool) -> Result<Outcome>;
    /// Does the same, and gives each node's time going forward and going backward.
    fn time_layers(&mut self, batch: &Batch<'_>) -> Result<Vec<[Duration; 2]>>;
    /// Applies the gradients as update `number`, counted from 1.
    fn update(&mut self, settings: &Settings, rate: f64, number: u64) -> Result<()>;
    /// For each node of [`Setup::keep`], its values for `picks` as N×C×H×W, using the running statistics.
    fn infer(&mut self, images: &Images, picks: &[Pick]) -> Result<Vec<Vec<f32>>>;
    /// The values of [`Setup::start`] for real images, which then stand for them in every other call.
    fn features(&mut self, images: &Images, picks: &[Pick]) -> Result<Vec<f32>>;
    /// Takes a gradient in the scores of the image that was inferred last, and gives that in the traced node's values.
    fn trace(&mut self, gradient: &[f32]) -> Result<Vec<f32>>;
    /// Sets every element of each trained tensor to one value.
    fn fill(&mut self, tensors: &[TensorSpec], values: &[f32]) -> Result<()>;
    /// The sum of each tensor's gradient, which is then zeroed, so that neither clipping nor momentum sees it.
    fn take_gradient_sums(&mut self, tensors: &[TensorSpec]) -> Result<Vec<f32>>;
    /// The name and shape of each tensor of the weights, and if asked of the optimizer's state after them.
    fn shapes(&self, with_optimizer: bool) -> Vec<(String, Vec<usize>)>;
    /// Gives those tensors one at a time, so that no copy of them all is needed.
    fn each_tensor(&mut self, with_optimizer: bool, visit: &mut dyn FnMut(String, Tensor) -> Result<()>) -> Result<()>;
    /// Gives only the tensors that training changes.
    fn each_trained(&mut self, visit: &mut dyn FnMut(String, Tensor) -> Result<()>) -> Result<()>;
    /// Asks for the tensors of [`shapes`](Self::shapes) one at a time. Each must be there, in its shape.
    fn load_each(&mut self, with_optimizer: bool, fetch: Fetch<'_, '_>) -> Result<()>;

    fn weights(&mut self, with_optimizer: bool) -> Result<Weights> {
        let mut weights = Weights::new();
        self.each_tensor(with_optimizer, &mut |name, tensor| {
            weights.insert(name, tensor);
            Ok(())
        })?;
        Ok(weights)
    }

    /// Takes what [`weights`](Self::weights) gives.
    fn load(&mut self, weights: &Weights) -> Result<()> {
        let with_optimizer = weights.keys().any(|name| name.starts_with(OPTIMIZER_PREFIX));
        self.load_each(with_optimizer, &|name| {
            weights.get(name).map(Cow::Borrowed).with_context(|| format!("the weights have no {name}"))
        })
    }
}

/// Gives a tensor by its name.
pub type Fetch<'a, 'tensor> = &'a (dyn Fn(&str) -> Result<Cow<'tensor, Tensor>> + Sync);

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The count that the environment gives each run which is not told otherwise.
pub fn chosen_threads() -> Result<Option<usize>> {
    let Some(text) = std::env::var(THREADS_VARIABLE).ok().filter(|text| !text.is_empty()) else { return Ok(None) };
    match Setting::parse("threads", &text) {
        Ok(Setting::Threads(count)) => Ok(Some(count)),
        _ => bail!("{THREADS_VARIABLE} must be a whole number from 1 to 256, not `{text}`"),
    }
}

pub fn default_threads() -> usize {
    chosen_threads().ok().flatten().unwrap_or(cores().min(DEFAULT_THREADS))
}

/// How many runs like this one may be on GPUs at once, which is one to a card. None, if it is for the CPU.
fn cards_for(setup: &Setup) -> usize {
    match setup.device {
        Device::Auto if setup.is_worth_a_card() => cuda::count(),
        Device::Auto | Device::Cpu => 0,
        Device::Cuda(_) => 1,
    }
}

/// Fails if a run could not start, without allocating anything.
pub fn check(setup: &Setup) -> Result<()> {
    match setup.device {
        Device::Cuda(index) => cuda::check(index, setup),
        Device::Auto if (0..cards_for(setup)).any(|index| cuda::check(index, setup).is_ok()) => Ok(()),
        Device::Auto | Device::Cpu => {
            memory::check(setup, |batch| memory::cpu_layout(&setup.graph, batch), crate::memory::available_memory())
        }
    }
}

pub fn open(setup: &Setup) -> Result<Box<dyn Engine>> {
    let on_cpu = || open_cpu(setup, std::env::var(SIMD_VARIABLE).ok().as_deref(), None);
    match setup.device {
        Device::Cuda(index) => cuda::open(index, setup),
        Device::Auto if cards_for(setup) > 0 => cuda::open_anywhere(setup).or_else(|refusal| {
            let mut engine = on_cpu()?;
            engine.set_remark(format!("no GPU took it: {refusal:#}"));
            Ok(engine)
        }),
        Device::Auto | Device::Cpu => on_cpu(),
    }
}

/// Uses the instruction set named, or else the best that the processor has.
fn open_cpu(setup: &Setup, wanted: Option<&str>, in_lanes: Option<InLanes>) -> Result<Box<dyn Engine>> {
    fn with<S: Isa>(
        simd: Option<S>,
        setup: &Setup,
        wanted: Option<&str>,
        in_lanes: Option<InLanes>,
    ) -> Option<Result<Box<dyn Engine>>> {
        let simd = simd.filter(|_| wanted.is_none_or(|name| name == S::NAME))?;
        let kernels = Cpu::new(simd, setup.threads.unwrap_or_else(default_threads), in_lanes);
        Some(kernels.and_then(|kernels| Ok(Box::new(Trainer::new(kernels, setup)?) as Box<dyn Engine>)))
    }
    let best = None;
    #[cfg(target_arch = "x86_64")]
    let best = best.or_else(|| {
        with(pulp::x86::V4::try_new(), setup, wanted, in_lanes)
            .or_else(|| with(pulp::x86::V3::try_new(), setup, wanted, in_lanes))
    });
    #[cfg(target_arch = "aarch64")]
    let best = best.or_else(|| with(pulp::aarch64::Neon::try_new(), setup, wanted, in_lanes));
    best.or_else(|| with(Some(pulp::Scalar), setup, wanted, in_lanes))
        .unwrap_or_else(|| bail!("{SIMD_VARIABLE} names an instruction set that this processor lacks; unset it"))
}
