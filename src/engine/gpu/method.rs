//! Chooses how a convolution's product is done, by an estimate of each way's time.
//!
//! The figures were fitted to each launch of several networks on an H200. Nothing is timed as a run starts, so the
//! choice, and with it the rounding, is the same in every run.

use super::launch::{QUAD, THREADS, WARP, WARPS};
use super::tiles::{RESIDENT_BLOCKS, SLAB, Tile};
use crate::engine::plan::PANEL;

/// A matrix product for each group of each phase.
pub struct Product {
    pub groups: usize,
    pub long: usize,
    pub short: usize,
    /// The length of each phase's sums.
    pub depths: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Method {
    /// `None` for the direct kernels.
    pub tile: Option<&'static Tile>,
    pub blocks: usize,
    /// The parts into which each sum is cut. A direct convolution gives them to the warps of a block. Otherwise they
    /// are slices along the grid, which a second launch adds up.
    pub parts: usize,
    nanoseconds: usize,
}

pub struct Chooser {
    pub tiles: &'static [Tile],
    pub processors: usize,
}

impl Chooser {
    /// Forward or transposed, with the samples of each pixel along the long side.
    pub fn convolution(&self, product: &Product) -> Method {
        let warps = product.groups * product.short.div_ceil(PANEL) * product.long.div_ceil(QUAD * WARP);
        let direct = [1, 2, 4, 8].map(|parts: usize| {
            let blocks = (warps * parts).div_ceil(WARPS);
            let nanoseconds = self.time(product, blocks, |depth| 800 + 370 * depth.div_ceil(QUAD * parts));
            Method { tile: None, blocks: blocks * product.depths.len(), parts, nanoseconds }
        });
        self.quickest(product, direct.into_iter())
    }

    /// With the terms along the long side, and the samples of each pixel as the depth.
    pub fn gradient(&self, product: &Product) -> Method {
        let blocks = product.groups * product.short.div_ceil(PANEL) * product.long.div_ceil(PANEL);
        let direct = self.slicings(product, QUAD * THREADS).map(|parts| {
            let work = self.time(product, blocks * parts, |depth| 1000 + 850 * depth.div_ceil(QUAD * THREADS * parts));
            Method { tile: None, blocks, parts, nanoseconds: work + adding(product, parts) }
        });
        self.quickest(product, direct)
    }

    fn quickest(&self, product: &Product, direct: impl Iterator<Item = Method>) -> Method {
        let tiled = |tile| self.slicings(product, SLAB).map(move |parts| self.tiled(product, tile, parts));
        let methods = direct.chain(self.tiles.iter().flat_map(tiled));
        methods.min_by_key(|method| method.nanoseconds).expect("a direct kernel does any product")
    }

    fn tiled(&self, product: &Product, tile: &'static Tile, parts: usize) -> Method {
        let blocks = product.groups * product.long.div_ceil(tile.long) * product.short.div_ceil(tile.short);
        let ends = 600 + tile.long * tile.short / 12;
        let work = self.time(product, blocks * parts, |depth| ends + tile.nanoseconds * depth.div_ceil(SLAB * parts));
        let blocks = blocks * product.depths.len();
        Method { tile: Some(tile), blocks, parts, nanoseconds: work + adding(product, parts) }
    }

    /// The numbers of slices that are worth trying, when a block sums `unit` at a time.
    fn slicings(&self, product: &Product, unit: usize) -> impl Iterator<Item = usize> + use<> {
        let turns = product.depths.iter().max().map_or(1, |depth| depth.div_ceil(unit));
        1..=turns.clamp(1, RESIDENT_BLOCKS * self.processors)
    }

    /// For so many blocks in each phase, given what one of them takes on a full multiprocessor.
    fn time(&self, product: &Product, blocks: usize, each: impl Fn(usize) -> usize) -> usize {
        let phases = product.depths.len();
        let times = || product.depths.iter().map(|&depth| each(depth));
        let busiest = (blocks * phases).div_ceil(self.processors) * times().sum::<usize>() / phases;
        // A block that has a multiprocessor to itself leaves it idle part of the time.
        busiest.max(times().max().unwrap_or(0) * 7 / 5)
    }
}

/// What it takes to write a result's slices and add them up.
fn adding(product: &Product, slices: usize) -> usize {
    const LAUNCH: usize = 1200;
    const FLOATS_PER_NANOSECOND: usize = 700;
    let floats = product.groups * product.depths.len() * product.long * product.short;
    if slices == 1 { 0 } else { LAUNCH + slices * floats / FLOATS_PER_NANOSECOND }
}
