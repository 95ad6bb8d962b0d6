//! The sizes of tile in kernels/conv_tiled.cuh.

use super::driver::Abilities;

/// The side of a square of floats in shared memory.
pub const SLAB: usize = 32;
/// The blocks of a convolution's kernel whose registers fit on one multiprocessor.
pub const RESIDENT_BLOCKS: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Fp32,
    /// Wide layers multiply on the tensor cores, with 11 bits in each factor.
    Tf32,
}

impl Precision {
    pub fn tiles(self) -> &'static [Tile] {
        match self {
            Self::Fp32 => FP32_TILES,
            Self::Tf32 => TF32_TILES,
        }
    }
}

pub struct Tile {
    pub forward: &'static str,
    pub transposed: &'static str,
    pub gradient: &'static str,
    /// Floats along the columns or the terms, and along the channels.
    pub long: usize,
    pub short: usize,
    /// What a full multiprocessor of an H200 takes for each block's slab of depth.
    pub nanoseconds: usize,
}

macro_rules! tile {
    ($name:literal, $long:literal x $short:literal, $nanoseconds:literal) => {
        Tile {
            forward: concat!("conv_", $name, "_", $long, "x", $short),
            transposed: concat!("transposed_", $name, "_", $long, "x", $short),
            gradient: concat!("gradient_", $name, "_", $long, "x", $short),
            long: $long,
            short: $short,
            nanoseconds: $nanoseconds,
        }
    };
}

const FP32_TILES: &[Tile] =
    &[tile!("fp32", 128 x 128, 3100), tile!("fp32", 128 x 64, 1700), tile!("fp32", 256 x 32, 1800)];

const TF32_TILES: &[Tile] = &[
    tile!("tf32", 128 x 128, 950),
    tile!("tf32", 256 x 64, 980),
    tile!("tf32", 128 x 64, 600),
    tile!("tf32", 256 x 32, 750),
];

impl Tile {
    /// The stages of shared memory that a block cycles through, and their bytes.
    pub fn stages(&self, card: Abilities) -> (usize, usize) {
        let Some(bytes) = card.shared_bytes else { return (1, 0) };
        let stage_bytes = 4 * SLAB * (self.long + self.short);
        let stages = (bytes / RESIDENT_BLOCKS / stage_bytes).clamp(2, 3);
        (stages, stages * stage_bytes)
    }
}
