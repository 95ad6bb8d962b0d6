//! What the trainer needs from a device besides dfdx's optimizers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dfdx::prelude::{Device, Storage};

use super::plan::{Layout, Map, Plan, Purpose};
use crate::graph::Graph;

/// Floats on a device, in the form that dfdx's optimizers and tensors take.
pub type Buffer<K> = <<K as Kernels>::Device as Storage<f32>>::Vec;

/// A network's values, laid out by [`Parameters`](super::plan::Parameters). The buffers never move.
pub struct Store<K: Kernels> {
    pub parameters: Buffer<K>,
    /// Empty when the network only predicts.
    pub gradients: Buffer<K>,
    pub running: Buffer<K>,
}

/// Images as N×C×H×W, in the network's input shape.
#[derive(Debug, Clone)]
pub enum Images {
    /// A channel's value is `byte * scale + shift`.
    Bytes {
        pixels: Arc<Vec<u8>>,
        scale: Vec<f32>,
        shift: Vec<f32>,
    },
    Floats(Arc<Vec<f32>>),
}

/// One sample of a batch. It is mirrored first, then read `offset` rows and columns further on, with zeros outside.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Pick {
    pub index: u32,
    pub flip: bool,
    pub offset: [i32; 2],
}

impl Pick {
    pub fn plain(index: usize) -> Self {
        Self { index: index as u32, ..Self::default() }
    }
}

/// What varies from one pass over a plan to the next.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pass<'a> {
    /// One for each sample, when training.
    pub labels: &'a [u32],
    /// Seeds the dropout masks.
    pub seed: u32,
    /// Run the probes.
    pub probe: bool,
    /// Measure each step.
    pub is_timed: bool,
}

/// A batch's cross-entropy.
pub struct Loss {
    pub mean: f32,
    /// A row for each sample.
    pub logits: Vec<f32>,
}

pub trait Kernels: Sized {
    type Device: Device<f32>;
    /// A plan with whatever the device worked out for it. Programs share one arena, so a pass ends the one before.
    type Program;

    fn device(&self) -> &Self::Device;
    fn zeros(&self, len: usize) -> Result<Buffer<Self>> {
        super::trainer::zeros(self.device(), len)
    }
    /// For the header: the processor and how much of it is used.
    fn describe(&self) -> String;
    /// With the samples of one pass, which for a prediction may be fewer than `batch`.
    fn layout(&self, graph: &Graph, batch: usize, purpose: Purpose<'_>) -> (Layout, usize);
    /// Bytes that are still free for a run.
    fn free_memory(&self) -> u64;
    fn prepare(&mut self, plan: Plan) -> Result<Self::Program>;
    fn plan(program: &Self::Program) -> &Plan;

    /// Fills the plan's input. Samples past the end of `picks` are zeros.
    fn feed(&mut self, program: &Self::Program, images: &Images, picks: &[Pick], pass: Pass<'_>) -> Result<()>;
    fn forward(&mut self, program: &mut Self::Program, store: &mut Store<Self>, pass: Pass<'_>) -> Result<()>;
    /// Takes the loss of the latest forward pass, and its gradients.
    fn backward(&mut self, program: &mut Self::Program, store: &mut Store<Self>, pass: Pass<'_>) -> Result<Loss>;
    /// Runs the backward pass of a plan for tracing, from this gradient of its first output, as N×C×H×W.
    fn trace(&mut self, program: &mut Self::Program, store: &mut Store<Self>, gradient: &[f32]) -> Result<()>;
    /// Copies a map from the arena to the host as N×C×H×W, for as many samples as `rows` holds.
    fn gather(&mut self, program: &Self::Program, map: Map, rows: &mut [f32]) -> Result<()>;
    /// What the probes wrote in the latest pass that ran them.
    fn probes(&mut self, program: &Self::Program) -> Result<Vec<f32>>;

    /// How long each forward and each backward step took in the latest timed pass, if the device can tell.
    fn step_times(_: &Self::Program) -> Option<&[Vec<Duration>; 2]> {
        None
    }

    /// Runs dfdx's plain loops with the processor's widest instructions, where they run on the host.
    fn accelerated<T>(&self, work: impl FnOnce() -> T) -> T {
        work()
    }

    /// Has `write` set a buffer's values. What it leaves alone is zero, or else as it was.
    fn upload(&mut self, buffer: &mut Buffer<Self>, write: &mut dyn FnMut(&mut [f32]) -> Result<()>) -> Result<()>;
    fn download(&mut self, buffer: &Buffer<Self>) -> Result<Vec<f32>>;
    /// Copies as many floats as the shorter of the two holds.
    fn copy_start(&mut self, from: &Buffer<Self>, to: &mut Buffer<Self>) -> Result<()>;
    /// Swaps each of `values` with what is at its place in the buffer. No place may come twice.
    fn exchange(&mut self, buffer: &mut Buffer<Self>, places: &[usize], values: &mut [f32]) -> Result<()>;
    /// The sum of squares over each range.
    fn squares(&mut self, buffer: &Buffer<Self>, ranges: &[Range<usize>]) -> Result<Vec<f64>>;
    fn scale(&mut self, buffer: &mut Buffer<Self>, factor: f32) -> Result<()>;
}
