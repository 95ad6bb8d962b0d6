//! Keeps data sets on the device, so that a step sends only which samples it picked.

use std::any::Any;
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::block::Block;
use super::driver::Driver;
use super::launch::{Launch, Pointer, launch};
use super::lower::{covering, view};
use crate::engine::kernels::{Images, Pass, Pick};
use crate::engine::plan::Plan;

struct Set<D: Driver> {
    /// Keeps the set's address on the host from being reused, without keeping its pixels.
    owner: Weak<dyn Any>,
    /// `None` if the device has no room for it.
    pixels: Option<Block<D>>,
}

pub struct Feeder<D: Driver> {
    sets: Vec<Set<D>>,
    /// One batch of a set that is not on the device.
    batch: Block<D>,
    /// The dropout seed, the labels, the picks, and then for bytes each channel's scale and shift.
    pub request: Block<D>,
}

impl<D: Driver> Feeder<D> {
    pub const EMPTY: Self = Self { sets: Vec::new(), batch: Block::EMPTY, request: Block::EMPTY };

    /// Sends what the device lacks, and gives the launch that fills the plan's input.
    pub fn send(&mut self, driver: &D, plan: &Plan, images: &Images, picks: &[Pick], pass: Pass<'_>) -> Result<Launch> {
        let input = plan.input;
        let mut scales = Vec::new();
        let (owner, bytes, element): (Arc<dyn Any>, &[u8], usize) = match images {
            Images::Bytes { pixels, scale, shift } => {
                ensure!(scale.len().min(shift.len()) >= input.channels, "the images have too few channels");
                scales.extend(scale.iter().interleave(shift).map(|value| value.to_bits()));
                (pixels.clone(), pixels, 1)
            }
            Images::Floats(pixels) => (pixels.clone(), bytemuck::cast_slice(pixels), 4),
        };
        let size = element * input.channels * input.pixels();
        ensure!(picks.iter().all(|pick| (pick.index as usize) < bytes.len() / size), "a batch picks a missing image");

        let resident = self.resident(driver, &owner, bytes)?;
        let pixels = match resident {
            Some(pixels) => pixels,
            None => {
                let picked = picks.iter().map(|pick| &bytes[pick.index as usize * size..][..size]).collect_vec();
                Pointer::Fixed(self.batch.fill(driver, &picked.concat())?)
            }
        };
        let mut words = vec![pass.seed];
        words.extend(pass.labels);
        let picks_start = words.len();
        for (pick, nth) in picks.iter().zip(0..) {
            let [down, right] = pick.offset.map(i32::cast_unsigned);
            words.extend([if resident.is_some() { pick.index } else { nth }, u32::from(pick.flip), down, right]);
        }
        let scales_start = (!scales.is_empty()).then_some(words.len());
        words.extend(scales);
        // Room for the longest request, so that the recorded passes find it in the same place every time.
        self.request.reserve(driver, 1 + 5 * plan.batch + 2 * input.channels)?;
        let request = self.request.fill(driver, &words)?;
        let at = |start: usize| Pointer::Fixed(request + 4 * start as u64);
        let to = view(plan, input);
        Ok(launch!("feed", covering(plan, input), to, pixels, at(picks_start), picks.len(), scales_start.map(at)))
    }

    /// Where a set is on the device. It goes there on first use, if that leaves half of the free memory.
    fn resident(&mut self, driver: &D, owner: &Arc<dyn Any>, bytes: &[u8]) -> Result<Option<Pointer>> {
        let owner = Arc::downgrade(owner);
        let place = |block: &Block<D>| Pointer::Fixed(block.address());
        self.sets.retain(|set| set.owner.strong_count() > 0);
        if let Some(set) = self.sets.iter().find(|set| set.owner.ptr_eq(&owner)) {
            return Ok(set.pixels.as_ref().map(place));
        }
        let mut pixels = None;
        if bytes.len() as u64 <= driver.free_memory() / 2 {
            pixels.insert(Block::EMPTY).fill(driver, bytes)?;
        }
        let address = pixels.as_ref().map(place);
        self.sets.push(Set { owner, pixels });
        Ok(address)
    }
}
