//! The memory that the kernels work in, and their pointers into it.
//!
//! A debug build checks every access against the map or the buffer that its pointer came from. A release build does
//! not, since that would cost more than the arithmetic.

use anyhow::{Context, Result};
use memmap2::MmapMut;
use pulp::Simd;

use super::lanes::Lanes;
use crate::text;

const HUGE_PAGE: usize = 2 << 20;

/// Floats aligned for any vector, in huge pages where the system has them.
#[derive(Default)]
pub struct Pages {
    pages: Option<MmapMut>,
    len: usize,
}

impl Pages {
    /// Makes room for so many floats. If it has to grow, it loses what it held.
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        if self.pages.as_ref().is_none_or(|pages| pages.len() < len * 4) {
            *self = Self::default();
            let bytes = (len * 4).next_multiple_of(HUGE_PAGE).max(HUGE_PAGE);
            let pages =
                MmapMut::map_anon(bytes).with_context(|| format!("cannot allocate {}", text::bytes(bytes as u64)))?;
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            self.pages = Some(pages);
        }
        self.len = self.len.max(len);
        Ok(())
    }

    pub fn floats(&mut self) -> Floats {
        match &mut self.pages {
            Some(pages) => Floats::new(bytemuck::cast_slice_mut(&mut pages[..self.len * 4])),
            None => Floats::none(),
        }
    }
}

/// Zeros that the system supplies when they are first used, in huge pages where it has them.
pub fn untouched_zeros(len: usize) -> Result<Vec<f32>> {
    let zeros = bytemuck::try_zeroed_vec::<f32>(len).ok();
    let zeros = zeros.with_context(|| format!("cannot allocate {}", text::bytes(4 * len as u64)))?;
    #[cfg(target_os = "linux")]
    if let Some(whole_pages) = zeros.get(zeros.as_ptr().align_offset(HUGE_PAGE)..) {
        // SAFETY: the advice changes no value.
        unsafe { libc::madvise(whole_pages.as_ptr().cast_mut().cast(), size_of_val(whole_pages), libc::MADV_HUGEPAGE) };
    }
    Ok(zeros)
}

/// A pointer to floats, which tasks may share.
///
/// Its unsafe methods have one condition: what they reach lies within its bounds, and no other task is writing it.
#[derive(Clone, Copy)]
pub struct Floats {
    address: *mut f32,
    /// The first address that it may reach, and the one after the last.
    #[cfg(debug_assertions)]
    bounds: [usize; 2],
}

// SAFETY: it is only an address. Every access is `unsafe`, and its caller keeps the tasks apart.
unsafe impl Sync for Floats {}
unsafe impl Send for Floats {}

impl Floats {
    pub fn new(values: &mut [f32]) -> Self {
        Self {
            address: values.as_mut_ptr(),
            #[cfg(debug_assertions)]
            bounds: [values.as_ptr().addr(), values.as_ptr_range().end.addr()],
        }
    }

    pub fn none() -> Self {
        Self::new(&mut [])
    }

    /// It may leave the bounds, and wraps around, as long as it is back by the time that it is used.
    #[inline(always)]
    pub fn at(mut self, index: usize) -> Self {
        self.address = self.address.wrapping_add(index);
        self
    }

    /// So many floats from `start`, as all that the result may reach.
    #[inline(always)]
    pub fn part(self, start: usize, len: usize) -> Self {
        let address = self.at(start).checked(len);
        Self {
            address,
            #[cfg(debug_assertions)]
            bounds: [address.addr(), address.wrapping_add(len).addr()],
        }
    }

    #[inline(always)]
    fn checked(self, _len: usize) -> *mut f32 {
        #[cfg(debug_assertions)]
        if self.address.addr() < self.bounds[0] || self.address.addr().saturating_add(4 * _len) > self.bounds[1] {
            out_of_bounds();
        }
        self.address
    }

    #[inline(always)]
    pub unsafe fn get(self, index: usize) -> f32 {
        unsafe { *self.at(index).checked(1) }
    }

    #[inline(always)]
    pub unsafe fn slice<'a>(self, len: usize) -> &'a mut [f32] {
        unsafe { std::slice::from_raw_parts_mut(self.checked(len), len) }
    }
}

#[cfg(debug_assertions)]
#[cold]
#[inline(never)]
fn out_of_bounds() -> ! {
    panic!("a kernel reached outside its buffer");
}

/// The same for vectors, under the same condition.
#[derive(Clone, Copy)]
pub struct Vectors<S: Simd> {
    floats: Floats,
    pub simd: S,
}

impl<S: Simd> Vectors<S> {
    #[inline(always)]
    pub fn new(simd: S, floats: Floats) -> Self {
        Self { floats, simd }
    }

    #[inline(always)]
    pub fn at(mut self, index: usize) -> Self {
        self.floats.address = self.floats.address.cast::<S::f32s>().wrapping_add(index).cast();
        self
    }

    #[inline(always)]
    pub fn part(self, start: usize, len: usize) -> Self {
        Self::new(self.simd, self.at(start).floats.part(0, len * S::F32_LANES))
    }

    #[inline(always)]
    pub fn floats(self) -> Floats {
        self.floats
    }

    #[inline(always)]
    fn checked(self, index: usize) -> *mut S::f32s {
        self.at(index).floats.checked(S::F32_LANES).cast()
    }

    #[inline(always)]
    pub unsafe fn get(self, index: usize) -> Lanes<S> {
        Lanes(unsafe { self.checked(index).read_unaligned() }, self.simd)
    }

    #[inline(always)]
    pub unsafe fn set(self, index: usize, value: Lanes<S>) {
        unsafe { self.checked(index).write_unaligned(value.0) }
    }

    /// Starts to fetch so many vectors. They need not be within the bounds.
    #[inline(always)]
    pub fn prefetch(self, _count: usize) {
        #[cfg(target_arch = "x86_64")]
        for line in 0..(_count * S::F32_LANES).div_ceil(16) {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(self.floats.at(16 * line).address.cast()) };
        }
    }

    /// Sets, or adds to what is there.
    #[inline(always)]
    pub unsafe fn put(self, index: usize, value: Lanes<S>, add: bool) {
        unsafe { self.set(index, if add { value + self.get(index) } else { value }) }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "outside its buffer"]
    fn a_debug_build_stops_a_read_past_a_part() {
        let mut values = [0.0; 8];
        // SAFETY: the float is within the array, though not within the part.
        unsafe { Floats::new(&mut values).part(2, 3).get(3) };
    }
}
