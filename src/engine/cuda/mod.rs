//! Engines on a real GPU. no_cuda.rs stands in for this module in a build without the `cuda` feature.

pub mod card;
pub mod context;
pub mod inventory;
mod library;

use std::cmp::Reverse;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context as _, Result};
use itertools::Itertools;

use self::card::Card;
use self::context::Context;
use self::inventory::Identity;
use super::gpu::tiles::Precision;
use super::gpu::{Gpu, layout};
use super::trainer::Trainer;
use super::{Engine, Setup, memory};

/// `0` keeps every run in single precision, and `1` gives every run TF32.
const TF32_VARIABLE: &str = "CNN_TUI_TF32";
/// The MACs of a batch's forward pass. Below this, TF32 saves a millisecond or two, which is not worth losing digits.
const TF32_FROM: u64 = 10_000_000_000;

pub fn count() -> usize {
    inventory::count().unwrap_or(0)
}

/// Against all of the card's memory, since other runs may end before this one starts.
pub fn check(index: usize, setup: &Setup) -> Result<()> {
    fits(&Identity::of(index)?, setup, None)
}

fn fits(card: &Identity, setup: &Setup, free: Option<u64>) -> Result<()> {
    memory::check(setup, layout, free.unwrap_or(card.total_bytes)).with_context(|| format!("on {}", card.name()))
}

pub fn open(index: usize, setup: &Setup) -> Result<Box<dyn Engine>> {
    let card = Identity::of(index)?;
    fits(&card, setup, card.free_bytes())?;
    let context =
        Context::get(&card).with_context(|| format!("cannot open {} (--device picks another)", card.name()))?;
    let wants_tf32 = match std::env::var(TF32_VARIABLE) {
        Ok(value) => value != "0",
        Err(_) => setup.batch_macs() >= TF32_FROM,
    };
    let has_tf32 = context.abilities.is_ampere_or_later();
    let precision = if wants_tf32 && has_tf32 { Precision::Tf32 } else { Precision::Fp32 };
    let trainer = Trainer::new(Gpu::new(Card::new(context), precision), setup);
    Ok(Box::new(trainer.with_context(|| format!("on {}", card.name()))?))
}

/// On the emptiest card that has room, among those with the fewest of this process's runs. If none takes it, the
/// error is that of the first choice.
pub fn open_anywhere(setup: &Setup) -> Result<Box<dyn Engine>> {
    // Runs that start together must see each other's choices.
    static CHOOSING: Mutex<()> = Mutex::new(());
    let _turn = CHOOSING.lock().unwrap_or_else(PoisonError::into_inner);

    let mut cards: Vec<Identity> = (0..count()).filter_map(|index| Identity::of(index).ok()).collect();
    cards.sort_by_cached_key(|card| (Context::runs_on(card.index), Reverse(free_bytes(card))));
    let attempts = cards.iter().map(|card| open(card.index, setup));
    attempts.find_or_first(Result::is_ok).context("no card answers")?
}

fn free_bytes(card: &Identity) -> Option<u64> {
    card.free_bytes().or_else(|| Context::get(card).ok()?.unused_bytes())
}
