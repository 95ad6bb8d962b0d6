//! A node with the values that it reads. Settings that later opsets moved from attributes to inputs are read here.

use std::fmt;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::constant::Constant;
use super::proto::Node;
use super::view::View;

#[derive(Clone)]
pub enum Value {
    Constant(Constant),
    Signal(Signal),
}

/// A value that depends on the input.
#[derive(Clone)]
pub struct Signal {
    pub layer: usize,
    /// `None` when its shape is unknown.
    pub view: Option<View>,
}

/// No fault of the file's: a shape depends on something that only running the network would tell.
#[derive(Debug)]
pub struct Undecided;

impl fmt::Display for Undecided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its shape cannot be worked out")
    }
}

impl std::error::Error for Undecided {}

pub struct Call<'a> {
    pub node: &'a Node,
    pub opset: i64,
    /// `None` for an optional input that is left out.
    pub inputs: Vec<Option<Value>>,
}

impl Call<'_> {
    pub fn op(&self) -> &str {
        self.node.standard_op()
    }

    fn input(&self, index: usize) -> Option<&Value> {
        self.inputs.get(index)?.as_ref()
    }

    pub fn has(&self, index: usize) -> bool {
        self.input(index).is_some()
    }

    pub fn constant(&self, index: usize) -> Option<&Constant> {
        if let Value::Constant(constant) = self.input(index)? { Some(constant) } else { None }
    }

    pub fn signal(&self, index: usize) -> Option<&Signal> {
        if let Value::Signal(signal) = self.input(index)? { Some(signal) } else { None }
    }

    pub fn constants(&self) -> impl Iterator<Item = &Constant> {
        (0..self.inputs.len()).filter_map(|index| self.constant(index))
    }

    pub fn signals(&self) -> impl Iterator<Item = &Signal> {
        (0..self.inputs.len()).filter_map(|index| self.signal(index))
    }

    pub fn dims(&self, index: usize) -> Result<&[usize]> {
        match self.input(index).with_context(|| format!("input {} is missing", index + 1))? {
            Value::Constant(constant) => Ok(&constant.dims),
            Value::Signal(signal) => Ok(&signal.view.as_ref().ok_or(Undecided)?.dims),
        }
    }

    pub fn all_dims(&self) -> Result<Vec<&[usize]>> {
        (0..self.inputs.len().max(1)).map(|index| self.dims(index)).collect()
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.node.attribute(name).map_or(default, |attribute| attribute.int.unwrap_or(0))
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.node.attribute(name).map_or(default, |attribute| as_written(attribute.float.unwrap_or(0.0).into()))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(&self.node.attribute(name)?.text).ok()
    }

    /// A setting that is the attribute `name` or else input `index`.
    pub fn numbers(&self, name: &str, index: usize) -> Result<Option<Vec<f64>>> {
        if let Some(attribute) = self.node.attribute(name) {
            let ints = attribute.ints.iter().chain(&attribute.int).map(|&int| int as f64);
            return Ok(Some(ints.chain(attribute.floats.iter().chain(&attribute.float).map(|&x| x.into())).collect()));
        }
        let values = self.has(index).then(|| self.constant(index).and_then(Constant::small).ok_or(Undecided));
        Ok(values.transpose()?)
    }

    pub fn number(&self, name: &str, index: usize, default: f64) -> Result<f64> {
        Ok(self.numbers(name, index)?.and_then(|mut values| values.pop()).map_or(default, as_written))
    }

    pub fn ints(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.numbers(name, index)?.map(|values| values.into_iter().map(|value| value as i64).collect()))
    }

    pub fn needed(&self, name: &str, index: usize) -> Result<Vec<i64>> {
        self.ints(name, index)?.with_context(|| format!("it needs `{name}`"))
    }

    /// An attribute of `count` sizes.
    pub fn sizes(&self, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
        let Some(attribute) = self.node.attribute(name) else { return Ok(vec![default; count]) };
        ensure!(attribute.ints.len() == count, "`{name}` needs {count} numbers");
        attribute.ints.iter().map(|&int| size(int)).collect()
    }

    /// The attribute `axis`, as an axis of the first input.
    pub fn axis(&self, default: i64) -> Result<usize> {
        axis(self.int("axis", default), self.dims(0)?.len())
    }

    pub fn axes(&self, index: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(axes) = self.ints("axes", index)? else { return Ok(None) };
        let axes: Vec<usize> = axes.into_iter().map(|int| axis(int, rank)).try_collect()?;
        ensure!(axes.iter().all_unique(), "it lists an axis twice");
        Ok(Some(axes))
    }
}

/// The decimal that a single-precision setting was rounded from: 0.1, not 0.10000000149.
pub fn as_written(value: f64) -> f64 {
    (value as f32).to_string().parse().unwrap_or(value)
}

/// Small enough that the product of two cannot overflow.
pub fn size(int: i64) -> Result<usize> {
    ensure!((0..=i32::MAX.into()).contains(&int), "{int} is out of range for a size");
    Ok(int as usize)
}

/// Counts from the end if it is negative.
pub fn axis(int: i64, rank: usize) -> Result<usize> {
    let axis = if int < 0 { int + rank as i64 } else { int };
    usize::try_from(axis)
        .ok()
        .filter(|&axis| axis < rank)
        .with_context(|| format!("{int} is not an index below {rank}"))
}
