//! Between samples one after another, as data and dfdx have them, and a plan's layout.

use super::executor::Executor;
use super::lanes::Isa;
use crate::engine::kernels::{Images, Pick};
use crate::engine::plan::Map;

impl<S: Isa> Executor<'_, S> {
    pub(super) fn feed(&self, images: &Images, picks: &[Pick]) {
        match images {
            Images::Bytes { pixels, scale, shift } => {
                self.feed_from(pixels, picks, |byte, channel| f32::from(byte) * scale[channel] + shift[channel]);
            }
            Images::Floats(pixels) => self.feed_from(pixels, picks, |value, _| value),
        }
    }

    fn feed_from<T: Copy + Sync>(&self, pixels: &[T], picks: &[Pick], value: impl Fn(T, usize) -> f32 + Sync) {
        let map = self.plan.input;
        let lanes = self.plan.layout.lanes;
        let [height, width] = map.size;
        let step = map.pitch * lanes;
        self.each(
            self.plan.blocks() * height,
            #[inline(always)]
            |_, line| {
                // SAFETY: this is one line of one block of the input, and no other task has it.
                let line_out = unsafe { self.floats(map).at(line * width * step).slice(width * step) };
                let picks = picks.get(line / height * lanes..).unwrap_or_default();
                if picks.len() < lanes || picks[..lanes].iter().any(|pick| pick.offset != [0, 0]) {
                    line_out.fill(0.0);
                }
                for (lane, pick) in picks.iter().take(lanes).enumerate() {
                    let [down, right] = pick.offset.map(|offset| offset as isize);
                    let Some(y) = (line % height).checked_add_signed(down).filter(|&y| y < height) else { continue };
                    let skipped = right.max(0).unsigned_abs();
                    let written = right.min(0).unsigned_abs().min(width);
                    for channel in 0..map.channels {
                        let source =
                            &pixels[((pick.index as usize * map.channels + channel) * height + y) * width..][..width];
                        let out = line_out[written * step..].chunks_exact_mut(step);
                        let put = |(pixel, &element): (&mut [f32], &T)| {
                            pixel[channel * lanes + lane] = value(element, channel)
                        };
                        if pick.flip {
                            out.zip(source.iter().rev().skip(skipped)).for_each(put);
                        } else {
                            out.zip(&source[skipped.min(width)..]).for_each(put);
                        }
                    }
                }
            },
        );
    }

    /// Calls `visit` with each element of a map in the arena, and its index in N×C×H×W.
    pub(super) fn each_element(&self, map: Map, mut visit: impl FnMut(&mut f32, usize)) {
        let lanes = self.plan.layout.lanes;
        // SAFETY: the map lies in the arena, and no task is running.
        let floats = unsafe { self.floats(map).slice(self.plan.blocks() * map.block_len() * lanes) };
        for (row, vectors) in floats.chunks_exact_mut(map.pitch * lanes).enumerate() {
            let block = row / map.pixels();
            let pixel = row % map.pixels();
            for (channel, vector) in vectors.chunks_exact_mut(lanes).take(map.channels).enumerate() {
                for (lane, element) in vector.iter_mut().enumerate() {
                    visit(element, ((block * lanes + lane) * map.channels + channel) * map.pixels() + pixel);
                }
            }
        }
    }
}
