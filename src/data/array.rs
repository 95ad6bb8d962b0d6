//! An array of numbers in a file, read as a stream: what NumPy's format and IDX have in common.

use std::io::{self, Cursor, ErrorKind, Read};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;

use super::work::ensure_room;
use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
}

/// How one number is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    pub kind: Kind,
    /// In bytes: 1, 2, 4 or 8.
    pub width: usize,
    pub big_endian: bool,
}

impl Number {
    pub fn decode(self, bytes: &[u8]) -> Vec<f64> {
        fn each<const N: usize>(bytes: &[u8], swap: bool, value: impl Fn([u8; N]) -> f64) -> Vec<f64> {
            let in_order = |mut number: [u8; N]| {
                if swap {
                    number.reverse();
                }
                number
            };
            bytes.as_chunks().0.iter().map(|&number| value(in_order(number))).collect()
        }
        let swap = self.big_endian;
        match (self.kind, self.width) {
            (Kind::Unsigned, 1) => each(bytes, swap, |b| u8::from_le_bytes(b).into()),
            (Kind::Unsigned, 2) => each(bytes, swap, |b| u16::from_le_bytes(b).into()),
            (Kind::Unsigned, 4) => each(bytes, swap, |b| u32::from_le_bytes(b).into()),
            (Kind::Unsigned, _) => each(bytes, swap, |b| u64::from_le_bytes(b) as f64),
            (Kind::Signed, 1) => each(bytes, swap, |b| i8::from_le_bytes(b).into()),
            (Kind::Signed, 2) => each(bytes, swap, |b| i16::from_le_bytes(b).into()),
            (Kind::Signed, 4) => each(bytes, swap, |b| i32::from_le_bytes(b).into()),
            (Kind::Signed, _) => each(bytes, swap, |b| i64::from_le_bytes(b) as f64),
            (Kind::Float, 2) => each(bytes, swap, |b| half::f16::from_le_bytes(b).into()),
            (Kind::Float, 4) => each(bytes, swap, |b| f32::from_le_bytes(b).into()),
            (Kind::Float, _) => each(bytes, swap, f64::from_le_bytes),
        }
    }
}

/// An array whose header has been read. Its values follow in row-major order.
pub struct Array<'a> {
    /// What messages call it.
    pub name: String,
    pub dims: Vec<usize>,
    pub number: Number,
    stream: Box<dyn Read + Send + 'a>,
    total_bytes: usize,
}

impl<'a> Array<'a> {
    pub fn new(name: String, dims: Vec<usize>, number: Number, stream: impl Read + Send + 'a) -> Result<Self> {
        // Counting an empty axis as 1 keeps every partial product in range too.
        let bound = dims.iter().try_fold(number.width, |bytes, &side| bytes.checked_mul(side.max(1)));
        bound.with_context(|| format!("{name} is damaged: its header gives an impossible size"))?;
        let total_bytes = dims.iter().product::<usize>() * number.width;
        Ok(Self { name, dims, number, stream: Box::new(stream), total_bytes })
    }

    pub fn dims_text(&self) -> String {
        if self.dims.is_empty() { "a single number".to_owned() } else { self.dims.iter().join("×") }
    }

    /// The bytes of the next `count` numbers.
    pub fn read(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count * self.number.width];
        self.stream.read_exact(&mut bytes).map_err(|error| self.explain(error))?;
        Ok(bytes)
    }

    /// Reads to the end, where a compressed stream verifies its checksum.
    pub fn finish(&mut self) -> Result<()> {
        let extra = self.stream.read(&mut [0]).map_err(|error| self.explain(error))?;
        anyhow::ensure!(
            extra == 0,
            "{} is damaged: it is longer than the {} in its header",
            self.name,
            self.dims_text()
        );
        Ok(())
    }

    pub fn read_all(&mut self) -> Result<Vec<u8>> {
        let count = self.total_bytes / self.number.width;
        // Room for the numbers as stored and as decoded.
        ensure_room(&[count, self.number.width + self.number.width.max(8)], &self.name, "use fewer images")?;
        let bytes = self.read(count)?;
        self.finish()?;
        Ok(bytes)
    }

    /// Rearranges values that were stored in column-major order, which takes reading all of them.
    pub fn undo_fortran_order(&mut self) -> Result<()> {
        let stored = self.read_all()?;
        let width = self.number.width;
        let mut offsets = vec![0];
        let mut stride = self.dims.first().map_or(width, |rows| rows * width);
        for &side in self.dims.iter().skip(1).take_while(|_| !stored.is_empty()) {
            offsets = offsets.iter().flat_map(|offset| (0..side).map(move |index| offset + index * stride)).collect();
            stride *= side;
        }
        let mut ordered = Vec::with_capacity(stored.len());
        for row in 0..stored.len() / (offsets.len() * width) {
            for offset in &offsets {
                ordered.extend_from_slice(&stored[row * width + offset..][..width]);
            }
        }
        self.stream = Box::new(Cursor::new(ordered));
        Ok(())
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        let name = &self.name;
        let size = text::bytes(self.total_bytes as u64);
        match error.kind() {
            ErrorKind::UnexpectedEof => {
                anyhow!(
                    "{name} is truncated: its header promises {} ({size}); copy or download it again",
                    self.dims_text()
                )
            }
            _ => anyhow!("{name} is damaged ({error}); copy or download it again"),
        }
    }
}
