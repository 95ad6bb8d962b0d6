//! Stands in for cuda.rs in a build without the `cuda` feature.

use anyhow::{Result, bail};

use super::{Engine, Setup};

pub fn has_card() -> bool {
    false
}

pub fn check(index: usize, setup: &Setup) -> Result<()> {
    open(index, setup).map(drop)
}

pub fn open(_: usize, _: &Setup) -> Result<Box<dyn Engine>> {
    bail!("this build has no GPU support; install one with `cargo install --path . --features cuda`")
}
