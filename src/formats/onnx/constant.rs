//! Tensors that do not depend on the input. Their shapes are always known; large ones are read only on demand.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use half::{bf16, f16};
use itertools::Itertools;
use prost::bytes::Bytes;

use super::file::shown;
use super::proto::{Tensor, element};
use super::view::{broadcast, checked, spread};
use crate::disk::OpenFile;

/// Shapes, axes and settings are no longer than this, and are worked out at once.
const SMALL: usize = 64;
/// Bounds on a value that is worked out later: the values touched, and the operations in a row.
const MAX_WORK: u64 = 1 << 29;
const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub struct Constant {
    pub dims: Vec<usize>,
    pub is_whole: bool,
    /// The initializer that it comes from.
    pub name: Option<Arc<str>>,
    /// The initializer that it stands for as a whole, though perhaps rearranged or scaled.
    pub origin: Option<Arc<str>>,
    /// Whether all values of that initializer seem to be the same.
    is_origin_uniform: bool,
    /// How it was made from a parameter, where training should follow that.
    pub derivation: Option<Arc<Derivation>>,
    source: Source,
}

pub enum Derivation {
    /// A parameter times a fixed number.
    Scaled(Constant, f64),
    /// Each of `filters` standardised, and then multiplied by its gain.
    Standardised { filters: Constant, eps: f64, gains: Constant },
}

/// Where a tensor's bytes are.
#[derive(Clone)]
pub struct FileRange {
    pub file: Arc<OpenFile>,
    pub start: u64,
    pub len: u64,
}

impl FileRange {
    fn read(&self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.len as usize)];
        self.file.read_at(self.start, &mut bytes)?;
        Ok(bytes)
    }
}

type Compute = dyn Fn() -> Result<Vec<f64>> + Send + Sync;

#[derive(Clone)]
enum Source {
    /// With the reason.
    Absent(Arc<str>),
    Values(Arc<[f64]>),
    Raw(i32, Bytes),
    InFile(i32, FileRange),
    Varints(i32, Bytes),
    Deferred {
        compute: Arc<Compute>,
        work: u64,
        depth: usize,
    },
}

impl Constant {
    pub fn new(dims: Vec<usize>, is_whole: bool, values: impl IntoIterator<Item = f64>) -> Self {
        Self::unnamed(dims, is_whole, Source::Values(values.into_iter().collect()))
    }

    fn unnamed(dims: Vec<usize>, is_whole: bool, source: Source) -> Self {
        Self { dims, is_whole, name: None, origin: None, is_origin_uniform: false, derivation: None, source }
    }

    /// As the initializer called `name`.
    pub fn named(self, name: &str) -> Self {
        let is_origin_uniform = match &self.source {
            // Weights that were drawn or trained differ within the first few.
            Source::Raw(kind, bytes) => bytes.chunks(width(*kind).unwrap_or(1)).take(SMALL).all_equal(),
            Source::InFile(kind, range) => {
                let width = width(*kind).unwrap_or(1);
                range.read(SMALL * width).is_ok_and(|start| start.chunks(width).all_equal())
            }
            Source::Absent(_) => self.dims.len() < 2,
            Source::Values(_) | Source::Varints(..) | Source::Deferred { .. } => {
                self.small().is_some_and(|values| values.iter().all_equal())
            }
        };
        Self { name: Some(name.into()), origin: Some(name.into()), is_origin_uniform, ..self }
    }

    pub fn derived_as(self, derivation: Derivation) -> Self {
        Self { derivation: Some(Arc::new(derivation)), ..self }
    }

    pub fn looks_uniform(&self) -> bool {
        self.is_origin_uniform
    }

    pub fn scalar(value: f64) -> Self {
        Self::new(vec![], false, [value])
    }

    pub fn absent(dims: Vec<usize>, reason: &str) -> Self {
        Self::unnamed(dims, false, Source::Absent(reason.into()))
    }

    /// `external` is for a tensor whose values are still in a file, with the reason if that cannot be read.
    pub fn stored(tensor: &Tensor, external: Option<Result<FileRange, String>>) -> Result<Self> {
        let dims = checked(tensor.dims.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect())?;
        let kind = tensor.data_type;
        let len = dims.iter().product::<usize>();
        let first = |fields: &[&Bytes]| fields.iter().find(|bytes| !bytes.is_empty()).map(|&bytes| bytes.clone());
        let raw = first(&[&tensor.raw_data, &tensor.float_data, &tensor.double_data]);
        let source = match (width(kind), external, raw, first(&[&tensor.int32_data, &tensor.int64_data])) {
            _ if len == 0 => Source::Values([].into()),
            (None, ..) => Source::Absent(format!("they are of ONNX's type {kind}, which is not read").into()),
            (Some(width), Some(Ok(range)), ..) if range.len >= (len * width) as u64 => {
                Source::InFile(kind, FileRange { len: (len * width) as u64, ..range })
            }
            (_, Some(Ok(range)), ..) => {
                let name = shown(&range.file.path.file_name().unwrap_or_default().to_string_lossy());
                Source::Absent(format!("{name} is cut short").into())
            }
            (_, Some(Err(reason)), ..) => Source::Absent(reason.into()),
            (Some(width), _, Some(bytes), _) if bytes.len() == len * width => Source::Raw(kind, bytes),
            (_, _, None, Some(bytes)) if bytes.len() >= len => Source::Varints(kind, bytes),
            (_, _, None, None) => Source::Absent(LEFT_OUT.into()),
            _ => bail!("its values do not fill its shape"),
        };
        Ok(Self::unnamed(dims, !element::is_float(kind), source))
    }

    /// What `compute` makes of the values of `inputs`: now if that is little work, and otherwise when it is asked for.
    pub fn derived(
        dims: Vec<usize>,
        inputs: &[&Self],
        compute: impl Fn(&[Vec<f64>]) -> Result<Vec<f64>> + Send + Sync + 'static,
    ) -> Self {
        let len = dims.iter().product::<usize>();
        let work = inputs.iter().fold(len as u64, |work, input| work.saturating_add(input.effort().0));
        let depth = 1 + inputs.iter().map(|input| input.effort().1).max().unwrap_or(0);
        let operands: Vec<Self> = inputs.iter().map(|&input| input.clone()).collect();
        let compute = move || {
            let values = compute(&operands.iter().map(Self::values).collect::<Result<Vec<_>>>()?)?;
            ensure!(values.len() == len, "a constant does not fill its shape");
            Ok(values)
        };
        let source = match inputs.iter().find_map(|input| input.absence()) {
            Some(reason) => Source::Absent(reason.into()),
            None if work > MAX_WORK || depth > MAX_DEPTH => Source::Absent("they take too much work to compute".into()),
            None if len <= SMALL && work <= 16 * SMALL as u64 => compute()
                .map_or_else(|error| Source::Absent(error.to_string().into()), |values| Source::Values(values.into())),
            None => Source::Deferred { compute: Arc::new(compute), work, depth },
        };
        let name = inputs.iter().find_map(|input| input.name.clone());
        let whole = inputs.iter().find(|input| input.origin.is_some() && input.len() == len);
        Self {
            dims,
            is_whole: inputs.iter().all(|input| input.is_whole),
            name,
            origin: whole.and_then(|input| input.origin.clone()),
            is_origin_uniform: whole.is_some_and(|input| input.is_origin_uniform),
            derivation: None,
            source,
        }
    }

    fn effort(&self) -> (u64, usize) {
        match self.source {
            Source::Deferred { work, depth, .. } => (work, depth),
            _ => (self.len() as u64, 0),
        }
    }

    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    /// Why its values cannot be had.
    pub fn absence(&self) -> Option<&str> {
        if let Source::Absent(reason) = &self.source { Some(reason) } else { None }
    }

    /// The values of a constant that is short and cheap to read.
    pub fn small(&self) -> Option<Vec<f64>> {
        (self.len() <= SMALL && !matches!(self.source, Source::Deferred { .. })).then(|| self.values().ok()).flatten()
    }

    /// The one value that fills it, if the exporter made it rather than a model's author.
    pub fn made_up_value(&self) -> Option<f64> {
        let is_cheap = self.name.as_deref().is_none_or(super::names::is_made_up) && self.effort().0 <= 1 << 15;
        is_cheap.then(|| self.values().ok()?.into_iter().all_equal_value().ok())?
    }

    pub fn is_made_of(&self, value: f64) -> bool {
        self.made_up_value() == Some(value)
    }

    pub fn single(&self) -> Option<f64> {
        (self.len() == 1).then(|| self.small()?.pop()).flatten()
    }

    pub fn floats(&self) -> Result<Vec<f32>> {
        match &self.source {
            Source::Raw(element::F32, bytes) => {
                Ok(bytes.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect())
            }
            Source::InFile(element::F32, range) if cfg!(target_endian = "little") => {
                let mut floats = vec![0.0; self.len()];
                range.file.read_at(range.start, bytemuck::cast_slice_mut(&mut floats))?;
                Ok(floats)
            }
            _ => Ok(self.values()?.into_iter().map(|value| value as f32).collect()),
        }
    }

    fn values(&self) -> Result<Vec<f64>> {
        Ok(match &self.source {
            Source::Absent(reason) => bail!("{reason}"),
            Source::Values(values) => values.to_vec(),
            Source::Deferred { compute, .. } => compute()?,
            Source::Raw(kind, bytes) => little_endian(*kind, bytes),
            Source::InFile(kind, range) => little_endian(*kind, &range.read(usize::MAX)?),
            Source::Varints(kind, bytes) => {
                let mut rest = &bytes[..];
                let next = |_| Ok(number(*kind, prost::encoding::decode_varint(&mut rest)?));
                (0..self.len()).map(next).collect::<Result<_>>()?
            }
        })
    }

    /// The same values under other `dims`, which hold as many.
    pub fn reshaped(&self, dims: Vec<usize>) -> Self {
        Self { dims, ..self.clone() }
    }

    pub fn map(&self, change: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Self {
        Self::derived(self.dims.clone(), &[self], move |inputs| Ok(inputs[0].iter().map(|&x| change(x)).collect()))
    }

    /// Combines two constants element by element, with broadcasting.
    pub fn zip(&self, other: &Self, combine: fn(f64, f64) -> f64) -> Result<Self> {
        let left = self.dims.clone();
        let right = other.dims.clone();
        let dims = broadcast([&self.dims[..], &other.dims])?;
        Ok(Self::derived(dims.clone(), &[self, other], move |inputs| {
            let pairs = spread(&left, &dims).zip(spread(&right, &dims));
            Ok(pairs.map(|(a, b)| combine(inputs[0][a], inputs[1][b])).collect())
        }))
    }

    /// The values at the positions that `positions` lists.
    pub fn picked<I: Iterator<Item = usize>>(
        &self,
        dims: Vec<usize>,
        positions: impl Fn() -> I + Send + Sync + 'static,
    ) -> Self {
        Self::derived(dims, &[self], move |inputs| Ok(positions().map_while(|at| inputs[0].get(at).copied()).collect()))
    }

    pub fn expanded(&self, dims: Vec<usize>) -> Self {
        if dims == self.dims {
            return self.clone();
        }
        let own = self.dims.clone();
        self.picked(dims.clone(), move || spread(&own, &dims))
    }
}

pub const LEFT_OUT: &str = "the file was saved without them";

fn width(kind: i32) -> Option<usize> {
    match kind {
        element::U8 | element::I8 | element::BOOL => Some(1),
        element::F16 | element::BF16 => Some(2),
        element::F32 | element::I32 => Some(4),
        element::F64 | element::I64 => Some(8),
        _ => None,
    }
}

fn little_endian(kind: i32, bytes: &[u8]) -> Vec<f64> {
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(width(kind).unwrap_or(1)).map(|bytes| number(kind, bits(bytes))).collect()
}

fn number(kind: i32, bits: u64) -> f64 {
    match kind {
        element::F32 => f32::from_bits(bits as u32).into(),
        element::F64 => f64::from_bits(bits),
        element::F16 => f16::from_bits(bits as u16).into(),
        element::BF16 => bf16::from_bits(bits as u16).into(),
        element::I8 => (bits as i8).into(),
        element::I32 => (bits as i32).into(),
        _ => bits as i64 as f64,
    }
}
