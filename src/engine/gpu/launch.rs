//! One launch of a kernel. Its pointers are offsets into regions, since a plan is lowered before its memory exists.

use anyhow::{Result, ensure};

/// These match kernels/common.cuh.
pub const THREADS: usize = 256;
pub const WARP: usize = 32;
pub const WARPS: usize = THREADS / WARP;
/// The samples that a thread takes at once.
pub const QUAD: usize = 4;

/// The kernels count in `int`, and round counts up to whole tiles.
const MAX_COUNT: usize = (1 << 31) - (1 << 20);

/// A place in the device's memory.
pub type Address = u64;

#[derive(Debug, Clone, Copy)]
pub enum Region {
    Arena,
    Scratch,
    /// For the launches that run beside the others.
    SideScratch,
    Tables,
    /// The dropout seed, and then the labels.
    Request,
    /// Each sample's loss, and then the logits.
    Report,
    Parameters,
    Gradients,
    Running,
    Saved,
    Probes,
}

/// The address of each [`Region`].
pub type Bases = [Address; 11];

#[derive(Debug, Clone, Copy)]
pub enum Pointer {
    Null,
    Fixed(Address),
    /// So many four-byte words into a region.
    Into(Region, usize),
}

impl Pointer {
    fn address(self, bases: &Bases) -> Address {
        match self {
            Self::Null => 0,
            Self::Fixed(address) => address,
            Self::Into(region, words) => bases[region as usize] + 4 * words as u64,
        }
    }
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
        let mut words = Vec::new();
        if let Some(pointer) = self.pointer {
            words.extend(bytemuck::cast::<Address, [u32; 2]>(pointer.address(bases)));
        }
        words.extend(self.counts.iter().map(|&count| count as u32));
        words.extend(&self.bits);
        words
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
    pub shared_bytes: usize,
    pub arguments: Vec<Argument>,
    /// The launches of the same pass that must end first.
    pub after: Vec<usize>,
}

/// `launch!(kernel, grid, arguments…)`, with the arguments in the kernel's order.
macro_rules! launch {
    ($kernel:expr, $grid:expr, $($argument:expr),*) => {
        $crate::engine::gpu::launch::Launch {
            kernel: $kernel,
            grid: $grid,
            shared_bytes: 0,
            arguments: vec![$($argument.into()),*],
            after: Vec::new(),
        }
    };
}
pub(super) use launch;

/// A launch as a driver takes it.
#[derive(Debug, Clone)]
pub struct Call {
    pub kernel: &'static str,
    pub grid: [u32; 2],
    pub shared_bytes: usize,
    pub arguments: Vec<Vec<u32>>,
    pub after: Vec<usize>,
}

pub const TOO_LARGE: &str = "a layer is too large for the GPU's kernels; use a smaller batch or --device cpu";

pub fn check_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_COUNT, TOO_LARGE);
    Ok(())
}

impl Launch {
    pub fn resolve(&self, bases: &Bases) -> Result<Call> {
        let counts = self.arguments.iter().flat_map(|argument| &argument.counts);
        for &count in counts.chain(&self.grid) {
            check_count(count)?;
        }
        Ok(Call {
            kernel: self.kernel,
            grid: self.grid.map(|blocks| blocks as u32),
            shared_bytes: self.shared_bytes,
            arguments: self.arguments.iter().map(|argument| argument.words(bases)).collect(),
            after: self.after.clone(),
        })
    }
}
