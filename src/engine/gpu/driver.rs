//! The little that differs between a card and its emulation on the host.

use anyhow::Result;
use dfdx::prelude::{Device, Storage};

use super::launch::{Address, Call};

/// Four-byte words on the device, aligned to 16 bytes.
pub type Memory<D> = <<D as Driver>::Device as Storage<f32>>::Vec;

/// What decides how work is cut up for a card.
#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    /// How many multiprocessors a launch should fill.
    pub processors: usize,
    /// The shared memory that a block may ask for. `None` before Ampere, where the kernels declare their own.
    pub shared_bytes: Option<usize>,
}

impl Abilities {
    /// Whether the card has TF32 tensor cores, and copies to shared memory in the background.
    pub fn is_ampere_or_later(self) -> bool {
        self.shared_bytes.is_some()
    }
}

/// Everything happens in the order asked, dfdx's own work included, and only reading waits for it.
///
/// The unsafe methods have one condition: the memory that they, or their kernels, reach is allocated.
pub trait Driver {
    type Device: Device<f32>;
    /// Launches that are made ready once and then started together.
    type Graph;

    fn device(&self) -> &Self::Device;
    fn describe(&self) -> String;
    fn abilities(&self) -> Abilities;
    fn free_memory(&self) -> u64;
    fn address(memory: &Memory<Self>) -> Address;
    fn record(&mut self, calls: Vec<Call>) -> Result<Self::Graph>;
    /// Notes how far the work has been asked for, for [`read_marked`](Self::read_marked).
    fn mark(&mut self) -> Result<()> {
        Ok(())
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()>;
    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()>;
    /// Need wait only for the work before the mark. The work after it must not write what is read.
    unsafe fn read_marked(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        unsafe { self.read(from, bytes) }
    }
    unsafe fn launch(&mut self, call: &Call) -> Result<()>;
    unsafe fn replay(&mut self, graph: &Self::Graph) -> Result<()>;
}
