//! The memory that loading takes.

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::memory::available_memory;
use crate::text;

/// How many images of `bytes` each make a job: enough to outweigh handing it out, few enough to stay in the cache.
pub fn images_per_job(bytes: usize) -> usize {
    ((128 << 10) / bytes).max(1)
}

/// Refuses `count` images of `shape` beforehand when they would not fit.
pub fn ensure_room_for_images(count: usize, shape: [usize; 3], value_bytes: usize) -> Result<()> {
    let what = format!("{} of {}", text::counted(count, "image"), shape.iter().join("×"));
    // Holding out a tenth copies it.
    let factors = [count.saturating_add(count / 10), shape[0], shape[1], shape[2], value_bytes];
    ensure_room(&factors, &what, "choose a smaller size with --input, or use fewer images")
}

/// Refuses `what`, which takes the product of `factors` in bytes, when it would not fit.
pub fn ensure_room(factors: &[usize], what: &str, way_out: &str) -> Result<()> {
    let needed = factors.iter().fold(1u64, |product, &factor| product.saturating_mul(factor as u64));
    // Small amounts are not worth asking the system about.
    if needed > 32 << 20 {
        let available = available_memory().min(isize::MAX as u64);
        let needs = text::bytes(needed);
        let has = text::bytes(available);
        ensure!(needed <= available, "{what} would take {needs} of memory, and {has} is available; {way_out}");
    }
    Ok(())
}
