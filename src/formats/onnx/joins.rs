//! Finds where a network forks into lanes that meet again: shortcuts, gates, concatenations and sums.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::layer::{Layer, Layers};
use crate::graph::{Op, ScopeKind};

const MAX_NESTING: usize = 12;
/// A search that fails may have walked the whole network, so a tangle of them needs a bound.
const MAX_STEPS: usize = 5_000_000;

/// A layer, with the lanes that end in it if it is a join.
pub struct Unit {
    pub layer: usize,
    pub join: Option<Join>,
}

pub struct Join {
    pub kind: ScopeKind,
    /// One for each input of the layer, which may be empty.
    pub lanes: Vec<Vec<Unit>>,
}

struct Finder {
    /// What each unit reads from outside itself.
    sources: Vec<Vec<usize>>,
    readers: Vec<usize>,
    steps: usize,
}

/// The layers after the input as a sequence of units. Puts each sum's branch, and each gate's signal, first.
pub fn find(layers: &mut Layers) -> Vec<Unit> {
    let sources = layers.list.iter().map(|layer| layer.inputs.clone()).collect();
    let mut finder = Finder { sources, readers: layers.readers(), steps: 0 };
    let mut units = (0..layers.list.len()).map(|layer| Some(Unit { layer, join: None })).collect_vec();
    let mut weights = layers.list.iter().map(|layer| usize::from(is_weighted(layer))).collect_vec();
    let mut nesting = vec![0; units.len()];
    for id in 1..units.len() {
        if !layers.list[id].op.is_join() {
            continue;
        }
        let Some((fork, mut lanes)) = finder.lanes(id) else { continue };
        let depth = 1 + lanes.iter().flatten().map(|&unit| nesting[unit]).max().unwrap_or(0);
        let lane_weights = lanes.iter().map(|lane| lane.iter().map(|&unit| weights[unit]).sum::<usize>()).collect_vec();
        let is_one_shape = layers.list[id].inputs.iter().map(|&input| &layers.list[input].shape).all_equal();
        let has_norm = |lane: &[usize]| lane.iter().any(|&unit| matches!(layers.list[unit].op, Op::SampleNorm(_)));
        let (kind, swaps) = match (&layers.list[id].op, &lane_weights[..]) {
            _ if depth > MAX_NESTING => continue,
            (Op::Add, _) if !is_one_shape => (ScopeKind::Parallel, false),
            (Op::Add, &[a, b]) if is_shortcut(a.min(b), a.max(b)) => (ScopeKind::Residual, a < b),
            // A PoolFormer's branch has a norm and a pool, and no weights.
            (Op::Add, [0, 0]) if lanes[0].is_empty() && has_norm(&lanes[1]) => (ScopeKind::Residual, true),
            (Op::Add, [0, 0]) if lanes[1].is_empty() && has_norm(&lanes[0]) => (ScopeKind::Residual, false),
            (Op::Scale, _) if lanes[0].is_empty() => (ScopeKind::Gate, false),
            (Op::Scale, _) if lanes[1].is_empty() && layers.list[fork].shape == layers.list[id].shape => {
                (ScopeKind::Gate, true)
            }
            (Op::Scale, _) => continue,
            _ => (ScopeKind::Parallel, false),
        };
        if swaps {
            lanes.swap(0, 1);
            layers.list[id].inputs.swap(0, 1);
        }
        let reads = lanes.iter().flatten().chain([&id]).flat_map(|&unit| &finder.sources[unit]);
        finder.readers[fork] -= reads.filter(|&&source| source == fork).count() - 1;
        finder.sources[id] = vec![fork];
        weights[id] = lane_weights.iter().sum();
        nesting[id] = depth;
        let lanes = lanes.into_iter().map(|lane| lane.into_iter().filter_map(|unit| units[unit].take()).collect());
        let join = Some(Join { kind, lanes: lanes.collect() });
        units[id] = Some(Unit { layer: id, join });
    }
    units.into_iter().skip(1).flatten().collect()
}

/// A shortcut is at most a projection: one layer with weights, or a separable pair beside a much longer branch.
fn is_shortcut(lighter: usize, heavier: usize) -> bool {
    matches!((lighter, heavier), (0, 1..) | (1, 2..) | (2, 5..))
}

fn is_weighted(layer: &Layer) -> bool {
    layer.op.is_weighted() || matches!(&layer.op, Op::Opaque(opaque) if opaque.macs != Some(0))
}

impl Finder {
    /// Walks back from a join's inputs, latest first, until one unit is left: the fork. Fails if two lanes share a
    /// unit before that, or if anything else reads from inside a lane.
    fn lanes(&mut self, join: usize) -> Option<(usize, Vec<Vec<usize>>)> {
        // For each unit reached, the lane of each read of it.
        let mut reached: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (lane, &unit) in self.sources[join].iter().enumerate() {
            reached.entry(unit).or_default().push(lane);
        }
        let mut lanes = vec![Vec::new(); self.sources[join].len()];
        loop {
            let (unit, reads) = reached.pop_last()?;
            if reached.is_empty() {
                for lane in &mut lanes {
                    lane.reverse();
                }
                return Some((unit, lanes));
            }
            self.steps += self.sources[unit].len();
            let is_private = reads.len() == self.readers[unit] && self.steps <= MAX_STEPS;
            let lane = reads.into_iter().all_equal_value().ok().filter(|_| is_private)?;
            lanes[lane].push(unit);
            for &source in &self.sources[unit] {
                reached.entry(source).or_default().push(lane);
            }
        }
    }
}
