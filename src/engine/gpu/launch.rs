//! One launch of a kernel. Its pointers are offsets into regions, since a plan is lowered before its memory exists.

use anyhow::{Result, ensure};

/// These match kernels/common.cuh.
pub const THREADS: usize = 256;
pub const WARP: usize = 32;
pub const WARPS: usize = THREADS / WARP;
pub const LANES: usize = 32;
/// The vectors that a block, or a warp, covers at once: each thread takes four samples.
pub const BLOCK_VECTORS: usize = 4 * THREADS / LANES;
pub const WARP_VECTORS: usize = BLOCK_VECTORS / WARPS;

/// The kernels count in `int`, and round counts up to whole tiles.
const MAX_COUNT: usize = (1 << 31) - (1 << 20);

/// A place in the device's memory.
pub type Address = u64;

#[derive(Debug, Clone, Copy)]
pub enum Region {
    Arena,
    Scratch,
    Tables,
    Seed,
    Parameters,
    Gradients,
    Running,
    Saved,
    Probes,
}

/// The address of each [`Region`].
pub type Bases = [Address; 9];

#[derive(Debug, Clone, Copy)]
pub enum Pointer {
    Null,
    Fixed(Address),
    /// So many four-byte words into a region.
    Into(Region, usize),
}

/// A kernel's parameter: a pointer, some numbers, or a struct of both in that order.
#[derive(Debug, Clone, Default)]
pub struct Argument {
    pointer: Option<Pointer>,
    counts: Vec<usize>,
    bits: Vec<u32>,
}

impl Argument {
    pub fn new(pointer: Option<Pointer>, counts: &[usize], floats: &[f32]) -> Self {
        Self { pointer, counts: counts.to_vec(), bits: floats.iter().map(|float| float.to_bits()).collect() }
    }

    fn words(&self, bases: &Bases) -> Vec<u32> {
        let address = self.pointer.map(|pointer| match pointer {
            Pointer::Null => 0,
            Pointer::Fixed(address) => address,
            Pointer::Into(region, words) => bases[region as usize] + 4 * words as u64,
        });
        let address = address.into_iter().flat_map(bytemuck::cast::<Address, [u32; 2]>);
        address.chain(self.counts.iter().map(|&count| count as u32)).chain(self.bits.iter().copied()).collect()
    }
}

impl From<Pointer> for Argument {
    fn from(pointer: Pointer) -> Self {
        Self::new(Some(pointer), &[], &[])
    }
}

impl From<Option<Pointer>> for Argument {
    fn from(pointer: Option<Pointer>) -> Self {
        pointer.unwrap_or(Pointer::Null).into()
    }
}

impl From<usize> for Argument {
    fn from(count: usize) -> Self {
        Self::new(None, &[count], &[])
    }
}

impl From<bool> for Argument {
    fn from(flag: bool) -> Self {
        usize::from(flag).into()
    }
}

impl From<u32> for Argument {
    fn from(bits: u32) -> Self {
        Self { bits: vec![bits], ..Self::default() }
    }
}

impl From<f32> for Argument {
    fn from(float: f32) -> Self {
        float.to_bits().into()
    }
}

#[derive(Debug, Clone)]
pub struct Launch {
    pub kernel: &'static str,
    /// In blocks of [`THREADS`].
    pub grid: [usize; 2],
    pub arguments: Vec<Argument>,
}

/// `launch!(kernel, grid, arguments…)`, with the arguments in the kernel's order.
macro_rules! launch {
    ($kernel:expr, $grid:expr, $($argument:expr),*) => {
        $crate::engine::gpu::launch::Launch { kernel: $kernel, grid: $grid, arguments: vec![$($argument.into()),*] }
    };
}
pub(super) use launch;

/// A launch as a driver takes it.
#[derive(Debug, Clone)]
pub struct Call {
    pub kernel: &'static str,
    pub grid: [u32; 2],
    pub arguments: Vec<Vec<u32>>,
}

pub fn check_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_COUNT, "a layer is too large for the GPU's kernels; use a smaller batch or --device cpu");
    Ok(())
}

impl Launch {
    pub fn resolve(&self, bases: &Bases) -> Result<Call> {
        let counts = self.arguments.iter().flat_map(|argument| &argument.counts);
        counts.chain(&self.grid).copied().try_for_each(check_count)?;
        let arguments = self.arguments.iter().map(|argument| argument.words(bases)).collect();
        Ok(Call { kernel: self.kernel, grid: self.grid.map(|blocks| blocks as u32), arguments })
    }
}
