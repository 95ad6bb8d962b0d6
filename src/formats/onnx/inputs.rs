//! Tells the data among a file's inputs from weights that were left out, and finds how the image is laid out.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::constant::{Constant, LEFT_OUT};
use super::file::{File, shown};
use super::lower;
use super::proto::{Graph, Tensor, ValueInfo, element};
use super::view::{View, checked};
use crate::graph::Shape;

/// Stands in for the sizes that a file leaves open, while its layout is found.
const TRIAL_SIZE: usize = 224;

pub struct Inputs {
    pub image: Image,
    /// Further inputs that carry data.
    pub others: Vec<ValueInfo>,
    /// The initializers, and the inputs that stand for them.
    pub constants: HashMap<String, Constant>,
}

pub struct Image {
    pub name: String,
    /// What the file was traced with, or 1 if it is dynamic or absent.
    pub batch: usize,
    has_batch_axis: bool,
    /// Without the batch.
    dims: Vec<Option<usize>>,
    has_channels_last: bool,
    pub holds_bytes: bool,
}

impl Inputs {
    pub fn of(file: &File) -> Result<Self> {
        let graph = &file.graph;
        let mut constants: HashMap<_, _> = initializers(file, graph)?.into_iter().collect();
        let free = graph.input.iter().filter(|input| !constants.contains_key(&input.name)).collect_vec();
        let uses = Uses::of(graph, &free);
        let (mut data, mut weights): (Vec<&ValueInfo>, Vec<_>) = free.iter().partition(|input| uses.is_data(input));
        if data.is_empty() && !weights.is_empty() {
            data.push(weights.remove(0));
        }
        let unlikeness_to_an_image = |input: &&&ValueInfo| match input.dims().map_or(0, |dims| dims.len()) {
            0 | 4 => 0,
            3 | 5 => 1,
            _ => 2,
        };
        let image = data.iter().position_min_by_key(unlikeness_to_an_image).context("it has no input")?;
        let image = Image::new(graph, data.remove(image))?;
        for input in weights {
            let dims = checked(input.dims().into_iter().flatten().flatten().collect())?;
            constants.insert(input.name.clone(), Constant::absent(dims, LEFT_OUT).named(&input.name));
        }
        let mut inputs = Self { image, others: data.into_iter().cloned().collect(), constants };
        inputs.find_batch_axis(file);
        Ok(inputs)
    }

    /// An input of two or three axes may be one image. Then the first layer with weights sees a batch of one.
    fn find_batch_axis(&mut self, file: &File) {
        let declared = file.graph.input.iter().find(|input| input.name == self.image.name).and_then(ValueInfo::dims);
        let Some(dims) = declared.filter(|dims| matches!(dims.len(), 2 | 3) && dims[0] != Some(1)) else { return };
        let trial = dims.iter().map(|size| size.unwrap_or(TRIAL_SIZE)).collect_vec();
        let channels = match lower::first_weighted_input(file, self, trial).as_deref() {
            Some(&[1, channels, _, _]) => Some(channels),
            Some([1, _] | [_]) => None,
            _ => return,
        };
        let is_channels = |size: Option<usize>| if channels.is_some() { size == channels } else { is_few(size) };
        self.image.has_channels_last = dims.len() == 3 && is_channels(dims[2]) && !is_channels(dims[0]);
        self.image.has_batch_axis = false;
        self.image.batch = 1;
        self.image.dims = dims;
    }
}

fn is_few(channels: Option<usize>) -> bool {
    matches!(channels, Some(1..=4))
}

/// Which inputs reach which operands, alone or through arithmetic with constants.
#[derive(Default)]
struct Uses<'a> {
    as_data: HashSet<&'a str>,
    as_weights: HashSet<&'a str>,
    /// As the second factor of a product, which may be weights or data.
    as_factor: HashSet<&'a str>,
    has_stored_weights: bool,
}

impl<'a> Uses<'a> {
    fn of(graph: &'a Graph, free: &[&'a ValueInfo]) -> Self {
        let mut uses = Self::default();
        let mut sources: HashMap<&str, &str> = free.iter().map(|input| (&*input.name, &*input.name)).collect();
        let mut constants: HashSet<&str> = graph.initializer.iter().map(|tensor| &*tensor.name).collect();
        for node in &graph.node {
            let op = node.standard_op();
            let has_weights =
                matches!(op, "Conv" | "ConvTranspose" | "Gemm" | "PRelu") || op.ends_with("Normalization");
            for (position, name) in node.input.iter().enumerate() {
                let is_weight = position > 0 && (has_weights || op == "MatMul");
                uses.has_stored_weights |= is_weight && constants.contains(&**name);
                let Some(&source) = sources.get(&**name) else { continue };
                if is_weight && has_weights {
                    uses.as_weights.insert(source);
                } else if is_weight {
                    uses.as_factor.insert(source);
                } else if has_weights || op.ends_with("Pool") || matches!(op, "MatMul" | "Concat") {
                    uses.as_data.insert(source);
                }
            }
            let variable = node.reads().into_iter().filter(|name| !constants.contains(name)).unique().collect_vec();
            let outputs = node.output.iter().map(String::as_str);
            if variable.is_empty() || op == "Shape" {
                constants.extend(outputs);
            } else if let [only] = variable[..]
                && let Some(&source) = sources.get(only)
                // A stored token is repeated for each sample, and then joins the data.
                && !matches!(op, "Expand" | "Tile")
            {
                sources.extend(outputs.map(|output| (output, source)));
            }
        }
        uses
    }

    fn is_data(&self, input: &ValueInfo) -> bool {
        let name = input.name.as_str();
        let lacks_weights = !self.as_weights.is_empty() || (!self.as_factor.is_empty() && !self.has_stored_weights);
        let has_fixed_size = input.dims().is_some_and(|dims| dims.iter().all(Option::is_some));
        let could_be_weights = lacks_weights && has_fixed_size && input.element().is_some_and(element::is_float);
        !could_be_weights || self.as_data.contains(name)
    }
}

pub fn initializers(file: &File, graph: &Graph) -> Result<Vec<(String, Constant)>> {
    let named = |tensor: &Tensor| Ok((tensor.name.clone(), file.constant(tensor)?.named(&tensor.name)));
    graph.initializer.iter().map(named).collect()
}

/// Declared sizes, if only the batch is left open.
pub fn for_batch(dims: &[Option<usize>], batch: usize) -> Option<Vec<usize>> {
    let sizes = dims.iter().enumerate().map(|(axis, size)| size.or((axis == 0).then_some(batch)));
    checked(sizes.collect::<Option<_>>()?).ok()
}

/// The sizes of a further input. One with as many axes as the image has the image's sizes where it leaves its own open.
pub fn beside_image(input: &ValueInfo, image: &[usize], batch: usize) -> Option<Vec<usize>> {
    let mut dims = input.dims()?;
    if dims.len() == image.len() {
        dims = dims.iter().zip(image).map(|(own, &size)| own.or(Some(size))).collect();
    }
    for_batch(&dims, batch)
}

impl Image {
    fn new(graph: &Graph, input: &ValueInfo) -> Result<Self> {
        let name = &input.name;
        let dims = input.dims().filter(|dims| !dims.is_empty()).unwrap_or(vec![None; 4]);
        ensure!((2..=5).contains(&dims.len()), "its input `{}` is not a batch of images", shown(name));
        let has_channels_last =
            dims.len() == 4 && is_transposed_first(graph, name).unwrap_or(is_few(dims[3]) && !is_few(dims[1]));
        Ok(Self {
            name: name.clone(),
            batch: dims[0].unwrap_or(1),
            has_batch_axis: true,
            dims: dims[1..].to_vec(),
            has_channels_last,
            holds_bytes: input.element() == Some(element::U8),
        })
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
        let shape = Shape::input(input).map_err(anyhow::Error::msg)?;
        let [channels, height, width] = input;
        let dims = match self.dims[..] {
            [_] => vec![self.batch, channels * height * width],
            [_, _] => vec![self.batch, height, width],
            [_, Some(depth), _, _] => vec![self.batch, channels, depth, height, width],
            [_, None, _, _] => bail!("its input is a volume of no fixed depth; export it with one"),
            _ => vec![self.batch, channels, height, width],
        };
        let dims = checked(dims)?;
        let (shape, view) = match dims.len() {
            4 if self.has_channels_last => (shape, View::of_map([self.batch, channels, height, width], 3)),
            5 => (Shape::new(&dims[1..]), View::plain(dims)),
            _ => (shape, View::plain(dims)),
        };
        Ok((shape, if self.has_batch_axis { view } else { view.reshaped(view.dims[1..].to_vec()) }))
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
