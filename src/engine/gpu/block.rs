//! A piece of device memory that grows on demand, with checked copies to and from it.

use anyhow::{Result, anyhow, ensure};
use bytemuck::Pod;
use dfdx::prelude::Storage;

use super::driver::{Driver, Memory};
use super::launch::Address;
use crate::text;

pub struct Block<D: Driver>(Option<Memory<D>>);

impl<D: Driver> Block<D> {
    pub const EMPTY: Self = Self(None);

    pub fn address(&self) -> Address {
        self.0.as_ref().map_or(0, D::address)
    }

    /// Makes room for `words`. If it has to grow, it moves and loses what it held.
    pub fn reserve(&mut self, driver: &D, words: usize) -> Result<&mut Memory<D>> {
        let device = driver.device();
        let memory = match self.0.take().filter(|memory| Storage::<f32>::len(device, memory) >= words) {
            Some(memory) => memory,
            None => Storage::<f32>::try_alloc_len(device, words.max(1)).map_err(|error| {
                anyhow!("cannot allocate {} on {}: {error}", text::bytes(4 * words as u64), driver.describe())
            })?,
        };
        Ok(self.0.insert(memory))
    }

    pub fn fill<T: Pod>(&mut self, driver: &D, values: &[T]) -> Result<Address> {
        write(driver, self.reserve(driver, size_of_val(values).div_ceil(4))?, 0, values)?;
        Ok(self.address())
    }

    pub fn read<T: Pod>(&self, driver: &D, start: usize, count: usize) -> Result<Vec<T>> {
        read(driver, self.0.as_ref().ok_or_else(|| anyhow!("nothing has been written on the GPU"))?, start, count)
    }
}

/// The address of `bytes` that start `start` words into `memory`.
fn span<D: Driver>(driver: &D, memory: &Memory<D>, start: usize, bytes: usize) -> Result<Address> {
    ensure!(4 * start + bytes <= 4 * Storage::<f32>::len(driver.device(), memory), "a copy overruns the GPU's buffer");
    Ok(D::address(memory) + 4 * start as u64)
}

pub fn write<D: Driver, T: Pod>(driver: &D, memory: &mut Memory<D>, start: usize, values: &[T]) -> Result<()> {
    let to = span(driver, memory, start, size_of_val(values))?;
    // SAFETY: the span was just checked.
    if values.is_empty() { Ok(()) } else { unsafe { driver.write(to, bytemuck::cast_slice(values)) } }
}

pub fn read<D: Driver, T: Pod>(driver: &D, memory: &Memory<D>, start: usize, count: usize) -> Result<Vec<T>> {
    let from = span(driver, memory, start, count * size_of::<T>())?;
    let mut values = vec![T::zeroed(); count];
    if count > 0 {
        // SAFETY: the span was just checked.
        unsafe { driver.read(from, bytemuck::cast_slice_mut(&mut values)) }?;
    }
    Ok(values)
}
