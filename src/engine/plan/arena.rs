//! Gives each buffer a place in one arena, reusing those whose last step is over.

use std::collections::BTreeMap;

use super::Map;

/// The offset of each buffer and the arena's length, in vectors. `uses` lists the maps of each step, in order.
pub(super) fn place(block_lens: &[usize], blocks: usize, uses: &[Vec<Map>]) -> (Vec<usize>, usize) {
    let mut last_use = vec![0; block_lens.len()];
    for (time, maps) in uses.iter().enumerate() {
        for map in maps {
            last_use[map.buffer] = time;
        }
    }
    let mut offsets = vec![0; block_lens.len()];
    let mut end = 0_usize;
    let mut held: Vec<Option<usize>> = vec![None; block_lens.len()];
    // By size, and within a size the latest first: what was just read is still in the cache.
    let mut free: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (time, maps) in uses.iter().enumerate() {
        for map in maps {
            if held[map.buffer].is_some() {
                continue;
            }
            let len = block_lens[map.buffer].saturating_mul(blocks);
            let reused = free.range_mut(len..).find_map(|(&size, places)| Some((places.pop()?, size)));
            let (offset, size) = reused.unwrap_or((end, len));
            end = end.max(offset.saturating_add(size));
            offsets[map.buffer] = offset;
            held[map.buffer] = Some(size);
        }
        for map in maps.iter().filter(|map| last_use[map.buffer] == time) {
            if let Some(size) = held[map.buffer].take() {
                free.entry(size).or_default().push(offsets[map.buffer]);
            }
        }
    }
    (offsets, end)
}
