//! What a run will hold in memory, worked out from its plan before anything is allocated.

use anyhow::{Result, bail};

use super::cpu::choose_layout;
use super::plan::{Layout, Parameters, Plan, Purpose};
use super::{Setup, cards_for};
use crate::graph::{Frozen, Graph, INPUT};
use crate::run::{Memory, Optimizer};
use crate::text;

/// For the widest CPU vectors, so that the figure does not depend on the machine that shows it.
pub(super) fn cpu_layout(graph: &Graph, batch: usize) -> Layout {
    choose_layout(graph, batch, PLAIN_TRAINING, 16, 1, None).0
}

const PLAIN_TRAINING: Purpose<'_> = Purpose::Training { start: INPUT, probes: &[], smoothing: 0.0 };

pub fn estimate_memory(graph: &Graph, batch: usize, optimizer: Optimizer) -> Result<Memory> {
    let parameters = Parameters::new(graph, &Frozen::default());
    let plan = Plan::compile(graph, &parameters, cpu_layout(graph, batch), batch, PLAIN_TRAINING)?;
    let stored = memory(&parameters, &plan, Some(optimizer));
    // The kernels' padding counts as workspace, so that the other items are four bytes a number.
    let gradients = graph.total().params.saturating_mul(4);
    let weights = gradients.saturating_add(4 * parameters.running_len as u64);
    let items = Memory {
        weights,
        gradients,
        optimizer: gradients.saturating_mul(optimizer.moments() as u64),
        workspace: 0,
        ..stored
    };
    Ok(Memory { workspace: stored.total().saturating_sub(items.total()), ..items })
}

/// Whether these runs can train at once. Those on a GPU would only take turns on it, and share its faults, so each
/// needs a card to itself. The others are all taken to be as large as the largest.
pub fn fit_together(setups: &[Setup]) -> bool {
    let (on_cards, on_cpu): (Vec<_>, Vec<_>) = setups.iter().partition(|setup| cards_for(setup) > 0);
    let needs = on_cpu.iter().filter_map(|setup| estimate_memory(&setup.graph, setup.batch, setup.optimizer?).ok());
    let largest = needs.map(|memory| memory.total()).max().unwrap_or(0);
    on_cards.iter().all(|setup| cards_for(setup) >= on_cards.len())
        && largest.saturating_mul(on_cpu.len() as u64) <= crate::memory::available_memory()
}

pub(super) fn check(setup: &Setup, layout: impl Fn(usize) -> Layout, free: u64) -> Result<()> {
    let parameters = Parameters::new(&setup.graph, &setup.frozen);
    let compile = |batch| Plan::compile(&setup.graph, &parameters, layout(batch), batch, PLAIN_TRAINING);
    plan_within(free, setup, &parameters, compile).map(drop)
}

fn memory(parameters: &Parameters, plan: &Plan, optimizer: Option<Optimizer>) -> Memory {
    let floats = |count: usize, copies: usize| (count as u64).saturating_mul(4 * copies as u64);
    Memory {
        batch: plan.batch,
        weights: floats(parameters.len.saturating_add(parameters.running_len), 1),
        gradients: floats(parameters.len, usize::from(optimizer.is_some())),
        optimizer: floats(parameters.trained_len, optimizer.map_or(0, Optimizer::moments)),
        activations: plan.arena_bytes(),
        // Two copies of the weights exist while they are loaded or saved; tables and tiles take the rest.
        workspace: floats(parameters.len, 2).saturating_add(plan.arena_bytes() / 16),
    }
}

/// The plan for the setup's batch, or a refusal that names a batch that would fit in `free` bytes.
pub(super) fn plan_within(
    free: u64,
    setup: &Setup,
    parameters: &Parameters,
    compile: impl Fn(usize) -> Result<Plan>,
) -> Result<Plan> {
    let need = |plan: &Plan| memory(parameters, plan, setup.optimizer).total();
    let plan = compile(setup.batch)?;
    if need(&plan) <= free {
        return Ok(plan);
    }
    let mut smaller = (0..setup.batch.next_power_of_two().ilog2()).rev().map(|power| 1 << power);
    let way_out = match smaller.find(|&batch| compile(batch).is_ok_and(|plan| need(&plan) <= free)) {
        Some(batch) => format!("a batch of {batch} would fit (--batch {batch})"),
        None => "no batch would fit, so use a smaller input or network".to_owned(),
    };
    let needed = text::bytes(need(&plan));
    let free = text::bytes(free);
    bail!("a batch of {} needs about {needed} of memory, and {free} is free; {way_out}", setup.batch)
}
