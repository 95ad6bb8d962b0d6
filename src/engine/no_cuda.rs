//! Stands in for the cuda module in a build without the `cuda` feature.

use anyhow::{Result, bail};

use super::{Engine, Setup};

pub fn count() -> usize {
    0
}

pub fn check(index: usize, setup: &Setup) -> Result<()> {
    open(index, setup).map(drop)
}

pub fn open(_: usize, _: &Setup) -> Result<Box<dyn Engine>> {
    bail!(
        "this build has no GPU support; build one with scripts/build-cuda, or `cargo install --path . --features cuda`"
    )
}

pub fn open_anywhere(setup: &Setup) -> Result<Box<dyn Engine>> {
    open(0, setup)
}
