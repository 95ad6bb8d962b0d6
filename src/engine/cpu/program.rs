//! A plan with the tables that its kernels follow, and the memory that they need.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::conv::{Division, Method, Wanted};
use super::elementwise::Stretches;
use super::executor::Tables;
use super::pointwise::COEFFICIENT_ROWS;
use super::pool::Links;
use super::sums;
use crate::engine::plan::{Conv, ConvShape, Map, Plan, Step};

pub struct Program {
    pub plan: Plan,
    /// These two are for the forward pass and then the backward.
    pub tables: [Vec<Tables>; 2],
    pub times: [Vec<Duration>; 2],
    pub saved: Vec<f32>,
    pub probes: Vec<f32>,
    pub needs: Needs,
}

/// In floats.
#[derive(Clone, Copy)]
pub struct Needs {
    /// For each task.
    pub scratch: usize,
    pub sums: usize,
    /// For all tasks together.
    pub shared: usize,
    pub coefficients: usize,
}

impl Needs {
    /// Enough for either.
    pub fn with(self, other: Self) -> Self {
        Self {
            scratch: self.scratch.max(other.scratch),
            sums: self.sums.max(other.sums),
            shared: self.shared.max(other.shared),
            coefficients: self.coefficients.max(other.coefficients),
        }
    }

    /// The shared part, the coefficients, each task's scratch, and each task's sums. No two share a cache line.
    pub fn lengths(self, tasks: usize) -> impl Iterator<Item = usize> {
        let own = [self.scratch, self.sums].into_iter().flat_map(move |len| std::iter::repeat_n(len, tasks));
        [self.shared, self.coefficients].into_iter().chain(own).map(|len| len.next_multiple_of(32))
    }
}

struct Preparer<'a> {
    plan: &'a Plan,
    division: Division,
    needs: Needs,
    /// Layers of one shape share their tables, which then stay in the cache.
    methods: HashMap<(ConvShape, [usize; 2], usize, Wanted), Arc<Method>>,
}

impl Program {
    pub fn new(plan: Plan, division: Division) -> Result<Self> {
        let maps = || plan.forward.iter().chain(&plan.backward).flat_map(Step::maps);
        let fits = maps().all(|map| map.block_len().saturating_mul(plan.blocks()) <= u32::MAX as usize);
        ensure!(fits, "a layer's output is too large for the engine at this batch size");
        let widest = maps().map(|map| map.channels).max().unwrap_or(0).next_multiple_of(plan.layout.grain);
        let needs = Needs {
            // What a response norm needs.
            scratch: widest * plan.layout.lanes,
            sums: sums::scratch_len(widest, plan.layout.lanes),
            shared: 0,
            coefficients: COEFFICIENT_ROWS * widest,
        };
        let mut preparer = Preparer { plan: &plan, division, needs, methods: HashMap::new() };
        let passes = [&plan.forward, &plan.backward];
        let tables = passes
            .map(|steps| (0..steps.len()).map(|index| preparer.tables(&steps[index], steps.get(index + 1))).collect());
        let times = passes.map(|steps| vec![Duration::ZERO; steps.len()]);
        let needs = preparer.needs;
        Ok(Self { tables, times, saved: vec![0.0; plan.saved_len], probes: vec![0.0; plan.probes_len], needs, plan })
    }
}

impl Preparer<'_> {
    fn tables(&mut self, step: &Step, next: Option<&Step>) -> Tables {
        match *step {
            Step::Conv(conv) => {
                let is_fused =
                    matches!(next, Some(Step::Pointwise(next)) if next.x == conv.y && self.are_apart(next.y, conv.x));
                let method = self.method(&conv, Wanted { is_backward: false, map: true, weight_gradient: false });
                Tables::Conv { method, is_fused }
            }
            Step::ConvBackward { conv, dx, .. } => {
                let is_fused =
                    matches!((next, dx), (Some(Step::PointwiseBackward { dy, .. }), Some(dx)) if *dy == dx.map);
                let weight_gradient = conv.weights < self.plan.trained_len;
                let method = self.method(&conv, Wanted { is_backward: true, map: dx.is_some(), weight_gradient });
                Tables::Conv { method, is_fused }
            }
            Step::Pool(pool) => Tables::Pool(Links::new(&pool, false)),
            Step::PoolBackward { pool, .. } => Tables::Pool(Links::new(&pool, true)),
            Step::Copy { from, to, route, reversed } => {
                Tables::Copy(Stretches::new(route.pairs(from, to.map, reversed)))
            }
            _ => Tables::None,
        }
    }

    /// The arena may give a step's result the place of what the step before it read.
    fn are_apart(&self, a: Map, b: Map) -> bool {
        let end = |map: Map| self.plan.offset(map) + self.plan.blocks() * map.block_len();
        end(a) <= self.plan.offset(b) || end(b) <= self.plan.offset(a)
    }

    fn method(&mut self, conv: &Conv, wanted: Wanted) -> Arc<Method> {
        let new = || Arc::new(Method::new(conv, wanted, self.division, self.plan.layout.has_channels_in_lanes()));
        let method = self.methods.entry((conv.shape, conv.x.size, conv.x.pitch, wanted)).or_insert_with(new);
        let scratch = method.scratch(conv);
        self.needs.scratch = self.needs.scratch.max(scratch.own + scratch.partial);
        self.needs.shared = self.needs.shared.max(scratch.shared);
        method.clone()
    }
}
