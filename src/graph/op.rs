//! The closed set of operations, and the shape and cost that follow from each.

use itertools::Itertools;

use super::{Activation, Channelwise, Cost, LayerScale, Lrn, Norm, Pad, Reshape, SampleNorm, Shape, Upsample, Window};

#[derive(Debug, Clone, PartialEq)]
pub enum Op {
    Input,
    Conv(Conv),
    Linear(Linear),
    BatchNorm(Norm),
    SampleNorm(SampleNorm),
    LayerScale(LayerScale),
    LocalResponseNorm(Lrn),
    Activation(Activation),
    MaxPool(Window),
    AvgPool {
        window: Window,
        count_include_pad: bool,
    },
    /// Averages with a binomial filter, so that a stride does not alias.
    BlurPool(Window),
    AdaptiveAvgPool([usize; 2]),
    AdaptiveMaxPool([usize; 2]),
    Upsample(Upsample),
    Channelwise(Channelwise),
    Flatten,
    Dropout(f64),
    /// Drops a whole sample's branch with this probability.
    StochasticDepth(f64),
    /// A side of 1 stretches to fit the other inputs, here and in a product.
    Add,
    /// Along the channels.
    Concat,
    /// The first input times the second, its gate.
    Scale,
    Slice {
        start: usize,
        channels: usize,
    },
    Shuffle {
        groups: usize,
    },
    Pad(Pad),
    Reshape(Reshape),
    /// An imported operation that is shown and counted, but cannot run.
    Opaque(Opaque),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Conv {
    pub out: usize,
    pub window: Window,
    pub groups: usize,
    pub bias: Bias,
    pub init: Init,
    pub standardise: Option<Standardise>,
}

/// Each filter is given a mean of 0 and a deviation of `gain` before it is used.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Standardise {
    /// Added to the filter's variance.
    pub eps: f64,
    pub gain: f64,
}

impl Conv {
    pub fn new(out: usize, window: Window, groups: usize, bias: Bias) -> Self {
        Self { out, window, groups, bias, init: Init::He, standardise: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Linear {
    pub out: usize,
    pub bias: Bias,
    pub init: Init,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bias {
    pub present: bool,
    /// The graph decides `present`: no bias before a batch norm, and one elsewhere.
    pub automatic: bool,
}

impl Bias {
    pub const AUTOMATIC: Self = Self { present: true, automatic: true };

    pub const fn fixed(present: bool) -> Self {
        Self { present, automatic: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Init {
    /// He normal by fan-in, with zero bias.
    He,
    /// PyTorch's default: weight and bias uniform within ±1/√fan-in.
    Uniform,
    Zero,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Opaque {
    pub kind: String,
    pub shape: Shape,
    pub params: u64,
    /// `None` for an operation that is not understood.
    pub macs: Option<u64>,
}

/// The families of operations, for code that treats a whole family alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Input,
    /// Convolutions and linear layers.
    Weighted,
    /// What the `bn` toggle switches.
    Norm,
    LayerScale,
    Activation,
    /// Combines or resamples the pixels of each channel.
    Pool,
    /// Combines the channels of each pixel.
    Channelwise,
    Dropout,
    /// Where branches meet.
    Join,
    /// Only moves values about.
    Layout,
    Opaque,
}

/// A blur pool's filter is built tap by tap.
const MAX_BLUR: usize = 64;
pub(super) const TOO_LARGE: &str = "this layer is too large to count: its sizes overflow 64 bits";

impl Op {
    /// The name that presets and the JSON use.
    pub fn kind(&self) -> &str {
        match self {
            Self::Input => "input",
            Self::Conv(_) => "conv",
            Self::Linear(_) => "linear",
            Self::BatchNorm(_) => "batch_norm",
            Self::SampleNorm(SampleNorm { groups: Some(_), .. }) => "group_norm",
            Self::SampleNorm(SampleNorm { groups: None, .. }) => "layer_norm",
            Self::LayerScale(_) => "layer_scale",
            Self::LocalResponseNorm(_) => "local_response_norm",
            Self::Activation(activation) => activation.name(),
            Self::MaxPool(_) => "max_pool",
            Self::AvgPool { .. } => "avg_pool",
            Self::AdaptiveAvgPool(_) => "adaptive_avg_pool",
            Self::AdaptiveMaxPool(_) => "adaptive_max_pool",
            Self::BlurPool(_) => "blur_pool",
            Self::Upsample(_) => "upsample",
            Self::Channelwise(channelwise) => channelwise.kind.name(),
            Self::Flatten => "flatten",
            Self::Dropout(_) => "dropout",
            Self::StochasticDepth(_) => "stochastic_depth",
            Self::Add => "add",
            Self::Concat => "concat",
            Self::Scale => "scale",
            Self::Slice { .. } => "slice",
            Self::Shuffle { .. } => "shuffle",
            Self::Pad(_) => "pad",
            Self::Reshape(_) => "reshape",
            Self::Opaque(opaque) => &opaque.kind,
        }
    }

    pub fn class(&self) -> Class {
        match self {
            Self::Input => Class::Input,
            Self::Conv(_) | Self::Linear(_) => Class::Weighted,
            Self::BatchNorm(_) | Self::SampleNorm(_) => Class::Norm,
            Self::LayerScale(_) => Class::LayerScale,
            Self::Activation(_) => Class::Activation,
            Self::MaxPool(_)
            | Self::AvgPool { .. }
            | Self::BlurPool(_)
            | Self::AdaptiveAvgPool(_)
            | Self::AdaptiveMaxPool(_)
            | Self::Upsample(_) => Class::Pool,
            Self::LocalResponseNorm(_) | Self::Channelwise(_) => Class::Channelwise,
            Self::Dropout(_) | Self::StochasticDepth(_) => Class::Dropout,
            Self::Add | Self::Concat | Self::Scale => Class::Join,
            Self::Flatten | Self::Slice { .. } | Self::Shuffle { .. } | Self::Pad(_) | Self::Reshape(_) => {
                Class::Layout
            }
            Self::Opaque(_) => Class::Opaque,
        }
    }

    pub fn is_weighted(&self) -> bool {
        self.class() == Class::Weighted
    }

    pub fn is_join(&self) -> bool {
        self.class() == Class::Join
    }

    pub fn window(&self) -> Option<&Window> {
        match self {
            Self::Conv(Conv { window, .. })
            | Self::MaxPool(window)
            | Self::AvgPool { window, .. }
            | Self::BlurPool(window) => Some(window),
            _ => None,
        }
    }

    /// A weighted layer as a convolution: a linear layer is a 1×1 one over a single pixel.
    pub fn as_conv(&self) -> Option<Conv> {
        match *self {
            Self::Conv(conv) => Some(conv),
            Self::Linear(Linear { out, bias, init }) => Some(Conv { init, ..Conv::new(out, Window::POINT, 1, bias) }),
            _ => None,
        }
    }

    pub fn bias_mut(&mut self) -> Option<&mut Bias> {
        let (Self::Conv(Conv { bias, .. }) | Self::Linear(Linear { bias, .. })) = self else { return None };
        Some(bias)
    }

    /// The learned scale that it is, or that it ends in. A batch norm's has statistics beside it, and is not one.
    pub fn layer_scale(&self) -> Option<LayerScale> {
        let (Self::LayerScale(scale) | Self::SampleNorm(SampleNorm { scale, .. })) = *self else { return None };
        Some(scale)
    }

    /// Where the factors of a norm or a layer scale start, if it has any.
    pub fn first_scale(&self) -> Option<f64> {
        match self {
            Self::BatchNorm(norm) => Some(if norm.starts_at_zero { 0.0 } else { 1.0 }),
            _ => self.layer_scale().filter(|scale| scale.has_weight).map(|scale| scale.init),
        }
    }

    /// The output's shape, or why the inputs do not fit.
    pub fn output(&self, inputs: &[&Shape]) -> Result<Shape, String> {
        if let Self::Opaque(opaque) = self {
            return Ok(opaque.shape.clone());
        }
        let &[input, ..] = inputs else { return Err(format!("{} has no input", self.kind())) };
        if inputs.contains(&&Shape::Unknown) {
            return Ok(Shape::Unknown);
        }
        let shape = match *self {
            Self::Linear(linear) if input.dims().len() == 1 => Shape::new([linear.out]),
            Self::Linear(_) => {
                return Err(format!("linear needs a flat input, and this one is {input}; put `flatten` before it"));
            }
            Self::Flatten => Shape::new([input.elements().ok_or(TOO_LARGE)?]),
            Self::Add => summed(inputs)?,
            Self::Concat => concatenated(inputs)?,
            Self::Scale => gated(inputs)?,
            Self::Slice { start, channels } if start.saturating_add(channels) <= input.channels() => {
                with_channels(input, channels)
            }
            Self::Slice { start, channels } => {
                return Err(format!("{channels} channels from channel {start} do not fit in {}", input.channels()));
            }
            Self::Conv(conv) => {
                let (channels, size) = self.map(input)?;
                check_groups(conv.groups, channels, "input")?;
                check_groups(conv.groups, conv.out, "output")?;
                map_of(conv.out, conv.window.output(size)?)
            }
            Self::MaxPool(window) | Self::AvgPool { window, .. } => {
                let (channels, size) = self.map(input)?;
                map_of(channels, pooled(&window, size)?)
            }
            Self::BlurPool(window) if window.kernel[0].max(window.kernel[1]) > MAX_BLUR => {
                return Err(format!("a blur pool's kernel is at most {MAX_BLUR} wide"));
            }
            Self::BlurPool(window) => {
                let (channels, size) = self.map(input)?;
                map_of(channels, window.output(size)?)
            }
            Self::AdaptiveAvgPool(size) | Self::AdaptiveMaxPool(size) => map_of(self.map(input)?.0, size),
            Self::Upsample(upsample) => {
                let (channels, size) = self.map(input)?;
                map_of(channels, upsample.output(size))
            }
            Self::Channelwise(channelwise) => with_channels(input, channelwise.outputs(input.channels())?),
            Self::Reshape(ref reshape) => reshape.output(input)?,
            Self::SampleNorm(norm) => {
                check_groups(norm.groups.unwrap_or(1), input.channels(), "input")?;
                input.clone()
            }
            Self::Shuffle { groups } => {
                check_groups(groups, self.map(input)?.0, "input")?;
                input.clone()
            }
            Self::Pad(pad) => {
                let (channels, size) = self.map(input)?;
                pad.output(channels, size)?
            }
            Self::LocalResponseNorm(_) => self.map(input).map(|_| input.clone())?,
            Self::BatchNorm(_)
            | Self::LayerScale(_)
            | Self::Activation(_)
            | Self::Dropout(_)
            | Self::StochasticDepth(_)
            | Self::Input
            | Self::Opaque(_) => input.clone(),
        };
        if shape.dims().contains(&0) {
            return Err(format!("the output would be {shape}; each size must be at least 1"));
        }
        Ok(shape)
    }

    /// The channels and the size of an input that must be a map.
    fn map(&self, input: &Shape) -> Result<(usize, [usize; 2]), String> {
        match *input.dims() {
            [channels, height, width] => Ok((channels, [height, width])),
            _ => Err(format!("{} needs a C×H×W input, and this one is {input}", self.kind())),
        }
    }

    /// The cost for one sample, or a message when it overflows.
    pub fn cost(&self, input: &Shape, output: &Shape) -> Result<Cost, String> {
        let known = *input != Shape::Unknown && *output != Shape::Unknown;
        let elements = if *output == Shape::Unknown { 0 } else { output.elements().ok_or(TOO_LARGE)? as u64 };
        let mut cost = Cost { activations: if *self == Self::Flatten { 0 } else { elements }, ..Cost::default() };
        let times = |a: u64, b: usize| a.checked_mul(b as u64).ok_or(TOO_LARGE);
        let weighted = |kernel: [usize; 2], groups: usize, out: usize, bias: Bias| {
            let fan_in = times(times(kernel[0] as u64, kernel[1])?, input.channels() / groups)?;
            let params = times(fan_in.saturating_add(u64::from(bias.present)), out)?;
            let macs = fan_in.checked_mul(elements).ok_or(TOO_LARGE)?;
            Ok::<_, &str>(Cost { params, macs, activations: elements, ..Cost::default() })
        };
        match self {
            Self::Opaque(opaque) => {
                cost.params = opaque.params;
                cost.macs = opaque.macs.unwrap_or(0);
                cost.unknown = u64::from(opaque.macs.is_none());
            }
            _ if !known && matches!(self.class(), Class::Weighted | Class::Norm | Class::LayerScale) => {
                cost.unknown = 1
            }
            Self::BatchNorm(_) => {
                cost.params = times(2, output.channels())?;
                cost.statistics = cost.params;
            }
            Self::Conv(conv) => cost = weighted(conv.window.kernel, conv.groups, conv.out, conv.bias)?,
            Self::Linear(linear) => cost = weighted([1, 1], 1, linear.out, linear.bias)?,
            Self::LayerScale(scale) | Self::SampleNorm(SampleNorm { scale, .. }) => {
                cost.params = times(scale.tensor_count() as u64, scale.width(output.channels()))?;
            }
            _ => {}
        }
        Ok(cost)
    }
}

fn map_of(channels: usize, [height, width]: [usize; 2]) -> Shape {
    Shape::new([channels, height, width])
}

fn check_groups(groups: usize, channels: usize, which: &str) -> Result<(), String> {
    match channels.checked_rem(groups) {
        Some(0) => Ok(()),
        _ => Err(format!("groups must divide the {which} channels, and {groups} does not divide {channels}")),
    }
}

fn pooled(window: &Window, size: [usize; 2]) -> Result<[usize; 2], String> {
    let size = window.output(size)?;
    for axis in 0..2 {
        let padding = window.padding[axis][0];
        let kernel = window.span(axis);
        if padding > kernel / 2 {
            return Err(format!("a pool's padding is at most half its kernel: {padding} is too much for {kernel}"));
        }
    }
    Ok(size)
}

/// The shape in which inputs meet when each side of 1 stretches to the others' size.
fn broadcast(inputs: &[&Shape]) -> Option<Shape> {
    let rank = inputs[0].dims().len();
    let mut dims = Vec::new();
    for axis in 0..rank {
        let sides = inputs.iter().map(|shape| shape.dims().get(axis)).filter(|&side| side != Some(&1));
        dims.push(*sides.dedup().at_most_one().ok()?.unwrap_or(Some(&1))?);
    }
    Some(Shape::new(dims))
}

fn summed(inputs: &[&Shape]) -> Result<Shape, String> {
    let is_one_rank = inputs.iter().map(|shape| shape.dims().len()).all_equal();
    broadcast(inputs)
        .filter(|_| is_one_rank)
        .ok_or_else(|| format!("add needs equal shapes, and the branches give {}", inputs.iter().join(", ")))
}

fn concatenated(inputs: &[&Shape]) -> Result<Shape, String> {
    if !inputs.iter().map(|shape| shape.dims().get(1..)).all_equal() {
        return Err(format!("concat needs one height and width, and the branches give {}", inputs.iter().join(", ")));
    }
    let total = inputs.iter().try_fold(0, |sum: usize, shape| sum.checked_add(shape.channels()));
    Ok(with_channels(inputs[0], total.ok_or(TOO_LARGE)?))
}

fn gated(inputs: &[&Shape]) -> Result<Shape, String> {
    let product = match *inputs {
        [signal, gate] if gate.chw() == [signal.channels(), 1, 1] => Some(signal.clone()),
        [signal, gate] if signal.dims().len() == gate.dims().len() => broadcast(inputs),
        _ => None,
    };
    product.ok_or_else(|| {
        let shapes = inputs.iter().join(", ");
        format!("a gate gives one value for each channel, each pixel or each element, and these are {shapes}")
    })
}

fn with_channels(shape: &Shape, channels: usize) -> Shape {
    Shape::new(std::iter::once(channels).chain(shape.dims().iter().skip(1).copied()).collect_vec())
}
