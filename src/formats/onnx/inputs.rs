//! Tells the image among a file's inputs from weights that were left out, and finds how it is laid out.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::constant::{Constant, LEFT_OUT};
use super::file::{File, shown};
use super::proto::{Graph, Node};
use super::view::{View, checked};
use crate::graph::Shape;

pub struct Inputs {
    pub image: Image,
    /// Further inputs that carry data, with their shapes for the image's batch.
    pub others: Vec<(String, Option<Vec<usize>>)>,
    /// The initializers, and the inputs that stand for them.
    pub constants: HashMap<String, Constant>,
}

pub struct Image {
    pub name: String,
    /// What the file was traced with, or 1 if it is dynamic.
    pub batch: usize,
    /// Without the batch.
    dims: Vec<Option<usize>>,
    pub has_channels_last: bool,
}

impl Inputs {
    pub fn of(file: &File) -> Result<Self> {
        let graph = &file.graph;
        let mut constants: HashMap<_, _> = initializers(file, graph)?.into_iter().collect();
        let operands = |node: &'_ Node| match node.standard_op() {
            "Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "MaxPool" | "AveragePool" => 1,
            "Concat" => usize::MAX,
            _ => 0,
        };
        let data: HashSet<&String> =
            graph.node.iter().flat_map(|node| node.input.iter().take(operands(node))).collect();
        let free = graph.input.iter().filter(|input| !constants.contains_key(&input.name));
        let free = free.map(|input| (&input.name, input.dims())).collect_vec();
        let is_map = |(_, dims): &(_, Option<Vec<_>>)| dims.as_ref().is_some_and(|dims| dims.len() == 4);
        // Exporters list the data first, so a later map is the image only if the first is no tensor of samples.
        let has_samples = |(_, dims): &(_, Option<Vec<_>>)| dims.as_ref().is_none_or(|dims| dims.len() > 2);
        let first = free.first().context("it has no input")?;
        let is_read = data.contains(first.0) || has_samples(first);
        let (name, dims) = if is_read { first } else { free.iter().find(|it| is_map(it)).unwrap_or(first) };
        let image = Image::new(graph, name, dims.clone().filter(|dims| !dims.is_empty()).unwrap_or(vec![None; 4]))?;

        let mut others = Vec::new();
        for (name, dims) in free.iter().filter(|(name, _)| **name != image.name) {
            let fixed = dims.as_ref().and_then(|dims| dims.iter().copied().collect::<Option<Vec<_>>>());
            match fixed.filter(|_| !data.contains(name)) {
                Some(dims) => {
                    let mut constant = Constant::absent(checked(dims)?, LEFT_OUT);
                    constant.name = Some(name.as_str().into());
                    constants.insert((*name).clone(), constant);
                }
                None => others.push(((*name).clone(), dims.as_deref().and_then(|dims| for_batch(dims, image.batch)))),
            }
        }
        Ok(Self { image, others, constants })
    }
}

pub fn initializers(file: &File, graph: &Graph) -> Result<Vec<(String, Constant)>> {
    let named = |tensor: &super::proto::Tensor| {
        let mut constant = file.constant(tensor)?;
        constant.name = Some(tensor.name.as_str().into());
        Ok((tensor.name.clone(), constant))
    };
    graph.initializer.iter().map(named).collect()
}

/// Declared sizes, if only the batch is left open.
pub fn for_batch(dims: &[Option<usize>], batch: usize) -> Option<Vec<usize>> {
    let sizes = dims.iter().enumerate().map(|(axis, size)| size.or((axis == 0).then_some(batch)));
    checked(sizes.collect::<Option<_>>()?).ok()
}

impl Image {
    fn new(graph: &Graph, name: &str, dims: Vec<Option<usize>>) -> Result<Self> {
        ensure!((2..=5).contains(&dims.len()), "its input `{}` is not a batch of images", shown(name));
        let is_channels = |axis: usize| matches!(dims[axis], Some(1..=4));
        let has_channels_last =
            dims.len() == 4 && is_transposed_first(graph, name).unwrap_or(is_channels(3) && !is_channels(1));
        Ok(Self { name: name.to_owned(), batch: dims[0].unwrap_or(1), dims: dims[1..].to_vec(), has_channels_last })
    }

    /// Channels, height and width, as far as the file fixes them. A volume's depth is not among them.
    pub fn declared(&self) -> [Option<usize>; 3] {
        match self.dims[..] {
            [height, width, channels] if self.has_channels_last => [channels, height, width],
            [height, width] => [Some(1), height, width],
            [channels, .., height, width] => [channels, height, width],
            _ => [self.dims[0], Some(1), Some(1)],
        }
    }

    /// The input layer's shape, and the file's view of it.
    pub fn at(&self, input: [usize; 3]) -> Result<(Shape, View)> {
        let (shape, [channels, height, width]) = (Shape::input(input).map_err(anyhow::Error::msg)?, input);
        let dims = match self.dims[..] {
            [_] => vec![self.batch, channels * height * width],
            [_, _] => vec![self.batch, height, width],
            [_, Some(depth), _, _] => vec![self.batch, channels, depth, height, width],
            [_, None, _, _] => bail!("its input is a volume of no fixed depth; export it with one"),
            _ => vec![self.batch, channels, height, width],
        };
        let dims = checked(dims)?;
        Ok(match dims.len() {
            4 if self.has_channels_last => (shape, View::of_map([self.batch, channels, height, width], 3)),
            5 => (Shape::new(&dims[1..]), View::plain(dims)),
            _ => (shape, View::plain(dims)),
        })
    }
}

/// Whether the input has its last axis moved forward before a convolution, if the nodes tell.
fn is_transposed_first<'a>(graph: &'a Graph, mut name: &'a str) -> Option<bool> {
    for node in &graph.node {
        if !node.input.iter().any(|input| input == name) {
            continue;
        }
        match node.standard_op() {
            "Conv" => return Some(false),
            "Transpose" => return Some(node.attribute("perm")?.ints == [0, 3, 1, 2]),
            "Add" | "Sub" | "Mul" | "Div" | "Cast" | "Identity" | "Pad" => name = node.output.first()?,
            "Shape" => {}
            _ => return None,
        }
    }
    None
}
