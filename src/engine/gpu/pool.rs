//! Launches for the pools, and the table of links that they follow.

use super::launch::launch;
use super::lower::{Lowering, covering, quads, view};
use crate::engine::plan::{Map, Pool, PoolKind, Target};

/// The quads that a block of `sum_pixels` takes.
const SUMMED_QUADS: usize = 8;

/// The table that `each_link` follows to fill the pool's output or, backward, its input.
fn links(pool: &Pool, is_backward: bool) -> Vec<u32> {
    let to = if is_backward { pool.x } else { pool.y };
    let header = to.size[0] + to.size[1] + 2;
    let mut starts = Vec::new();
    let mut links = Vec::new();
    for axis in 0..2 {
        starts.push(header + links.len());
        for own in pool.links(axis, is_backward) {
            links.extend(own.into_iter().flat_map(|(divisor, source)| [divisor.to_bits(), source as u32]));
            starts.push(header + links.len());
        }
    }
    starts.into_iter().map(|start| start as u32).chain(links).collect()
}

impl Lowering<'_> {
    /// Forward from `pool.x` to `target`, or with `dy`, backward.
    pub(super) fn pool(&mut self, pool: &Pool, dy: Option<Map>, target: Target) {
        if pool.kind == PoolKind::Adaptive && pool.y.pixels() == 1 && dy.is_none() {
            return self.sum_pixels(pool.x, None, target, 1.0 / pool.x.pixels() as f32);
        }
        let plan = self.plan;
        let links = self.table(links(pool, dy.is_some()));
        let grid = covering(plan, target.map);
        let from = view(plan, dy.unwrap_or(pool.x));
        let to = view(plan, target.map);
        self.push(match pool.kind {
            PoolKind::Max { winners, .. } if dy.is_some() => {
                launch!("max_pool_backward", grid, from, to, target.add, view(plan, winners), links)
            }
            PoolKind::Max { winners, .. } => launch!("max_pool", grid, from, to, view(plan, winners), links),
            _ => launch!("average_pool", grid, from, to, target.add, links),
        });
    }

    pub(super) fn sum_pixels(&mut self, x: Map, other: Option<Map>, to: Target, factor: f32) {
        let plan = self.plan;
        let grid = [(x.channels * quads(plan)).div_ceil(SUMMED_QUADS), 1];
        self.push(launch!("sum_pixels", grid, view(plan, x), view(plan, other), view(plan, to.map), to.add, factor));
    }
}
