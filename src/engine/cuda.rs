//! Engines on a real GPU. no_cuda.rs stands in for this file in a build without the `cuda` feature.

use anyhow::{Context, Result};

use super::gpu::card::{self, Card};
use super::gpu::{Gpu, LAYOUT};
use super::trainer::Trainer;
use super::{Engine, Setup, memory};

pub fn has_card() -> bool {
    card::count().is_ok_and(|count| count > 0)
}

/// Against all of the card's memory: what is free is known only once the card is open, which takes a while.
pub fn check(index: usize, setup: &Setup) -> Result<()> {
    let (description, bytes) = card::identify(index)?;
    memory::check(setup, LAYOUT, bytes).with_context(|| format!("on {description}"))
}

pub fn open(index: usize, setup: &Setup) -> Result<Box<dyn Engine>> {
    let (description, _) = card::identify(index)?;
    let card = Card::open(index).with_context(|| format!("cannot open {description} (--device picks another)"))?;
    Ok(Box::new(Trainer::new(Gpu::new(card), setup).with_context(|| format!("on {description}"))?))
}
