//! The sizes of tile in kernels/conv_tiled.cuh, and an estimate of time that chooses among them.

use super::driver::Abilities;

/// The side of a square of floats in shared memory.
pub const SLAB: usize = 32;
const SLAB_BYTES: usize = 4 * SLAB * SLAB;
/// The most that a grid's second dimension takes.
pub const MAX_SLICES: usize = 65_535;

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
    /// The blocks whose registers fit on a multiprocessor.
    resident: usize,
    /// What a full multiprocessor of an H100 takes for each block's slab of depth.
    nanoseconds: f64,
}

macro_rules! tile {
    ($name:literal, $long:literal x $short:literal, $resident:literal, $nanoseconds:literal) => {
        Tile {
            forward: concat!("conv_", $name, "_", $long, "x", $short),
            transposed: concat!("transposed_", $name, "_", $long, "x", $short),
            gradient: concat!("gradient_", $name, "_", $long, "x", $short),
            long: $long,
            short: $short,
            resident: $resident,
            nanoseconds: $nanoseconds,
        }
    };
}

const FP32_TILES: &[Tile] =
    &[tile!("fp32", 128 x 128, 2, 3100.0), tile!("fp32", 128 x 64, 2, 1750.0), tile!("fp32", 256 x 32, 2, 1850.0)];

const TF32_TILES: &[Tile] = &[
    tile!("tf32", 256 x 128, 1, 1450.0),
    tile!("tf32", 128 x 128, 2, 800.0),
    tile!("tf32", 256 x 64, 2, 950.0),
    tile!("tf32", 128 x 64, 2, 560.0),
    tile!("tf32", 256 x 32, 2, 750.0),
];

/// A matrix product, or several of one size.
pub struct Product {
    pub count: usize,
    pub long: usize,
    pub short: usize,
    /// The terms of each sum, on average.
    pub depth: usize,
}

/// A way to do a product: in which tiles, and with its sums cut into how many slices.
pub struct Tiling {
    pub tile: &'static Tile,
    pub blocks: usize,
    pub slices: usize,
    pub nanoseconds: f64,
}

impl Tile {
    fn stage_bytes(&self) -> usize {
        (self.long + self.short) / SLAB * SLAB_BYTES
    }

    /// The stages of shared memory that a block cycles through, and their bytes.
    pub fn stages(&self, card: Abilities) -> (usize, usize) {
        let Some(bytes) = card.shared_bytes else { return (1, 0) };
        let stages = (bytes / self.resident / self.stage_bytes()).clamp(2, 4);
        (stages, stages * self.stage_bytes())
    }

    fn tiling(&'static self, product: &Product, slices: usize, processors: usize) -> Tiling {
        /// A block's start and its writing, in slabs of depth.
        const OVERHEAD: f64 = 2.0;
        let blocks = product.count * product.long.div_ceil(self.long) * product.short.div_ceil(self.short);
        let each = product.depth.div_ceil(SLAB).div_ceil(slices) as f64 + OVERHEAD;
        // A block that has a multiprocessor to itself leaves it idle part of the time.
        let load = ((blocks * slices).div_ceil(processors) as f64).max(0.65 * self.resident as f64);
        let adding = adding_nanoseconds(slices, product.count * product.long * product.short);
        Tiling { tile: self, blocks, slices, nanoseconds: load * each * self.nanoseconds + adding }
    }
}

/// What it takes to write slices of a result and add them up.
pub fn adding_nanoseconds(slices: usize, floats: usize) -> f64 {
    const LAUNCH: f64 = 2500.0;
    const FLOATS_PER_NANOSECOND: f64 = 400.0;
    if slices == 1 { 0.0 } else { LAUNCH + (slices * floats) as f64 / FLOATS_PER_NANOSECOND }
}

pub fn quickest(product: &Product, tiles: &'static [Tile], processors: usize) -> Option<Tiling> {
    let most_slices = product.depth.div_ceil(SLAB).clamp(1, 2 * processors);
    let tilings =
        tiles.iter().flat_map(|tile| (1..=most_slices).map(|slices| tile.tiling(product, slices, processors)));
    tilings.min_by(|first, second| first.nanoseconds.total_cmp(&second.nanoseconds))
}
