//! The closed set of operations, and the shape and cost that follow from each.

use itertools::Itertools;

use super::{Cost, Shape, Window};

#[derive(Debug, Clone, PartialEq)]
pub enum Op {
    Input,
    Conv(Conv),
    Linear(Linear),
    BatchNorm(Norm),
    LocalResponseNorm(Lrn),
    Activation(Activation),
    MaxPool(Window),
    AvgPool {
        window: Window,
        count_include_pad: bool,
    },
    AdaptiveAvgPool([usize; 2]),
    Flatten,
    Dropout(f64),
    /// Drops a whole sample's branch with this probability.
    StochasticDepth(f64),
    Add,
    /// Along the channels.
    Concat,
    /// The first input times the second, which has the same shape or one value for each channel.
    Scale,
    Slice {
        start: usize,
        channels: usize,
    },
    Shuffle {
        groups: usize,
    },
    Pad(Pad),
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

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Norm {
    pub eps: f64,
    pub momentum: f64,
    /// γ starts at 0 rather than 1.
    pub starts_at_zero: bool,
}

impl Default for Norm {
    fn default() -> Self {
        Self { eps: 1e-5, momentum: 0.1, starts_at_zero: false }
    }
}

impl Norm {
    /// The running mean and variance with which it only scales and shifts, as an import's fixed arithmetic does.
    pub fn neutral_statistics(&self) -> [f64; 2] {
        [0.0, 1.0 - self.eps]
    }

    pub fn is_fixed_scaling(&self, mean: f32, variance: f32) -> bool {
        [mean, variance] == self.neutral_statistics().map(|value| value as f32)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lrn {
    pub size: usize,
    pub alpha: f64,
    pub beta: f64,
    pub k: f64,
}

/// Zeros added before and after each axis. Negative rows or columns crop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Pad {
    pub channels: [usize; 2],
    pub size: [[isize; 2]; 2],
}

#[derive(Debug, Clone, PartialEq)]
pub struct Opaque {
    pub kind: String,
    pub shape: Shape,
    pub params: u64,
    /// `None` for an operation that is not understood.
    pub macs: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activation {
    Relu,
    Relu6,
    Tanh,
    Sigmoid,
    Silu,
    Hardswish,
    Hardsigmoid,
}

impl Activation {
    pub const ALL: [Self; 7] =
        [Self::Relu, Self::Relu6, Self::Tanh, Self::Sigmoid, Self::Silu, Self::Hardswish, Self::Hardsigmoid];

    pub fn name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Relu6 => "relu6",
            Self::Tanh => "tanh",
            Self::Sigmoid => "sigmoid",
            Self::Silu => "silu",
            Self::Hardswish => "hardswish",
            Self::Hardsigmoid => "hardsigmoid",
        }
    }
}

const TOO_LARGE: &str = "this layer is too large to count: its sizes overflow 64 bits";

impl Op {
    /// The name that presets and the JSON use.
    pub fn kind(&self) -> &str {
        match self {
            Self::Input => "input",
            Self::Conv(_) => "conv",
            Self::Linear(_) => "linear",
            Self::BatchNorm(_) => "batch_norm",
            Self::LocalResponseNorm(_) => "local_response_norm",
            Self::Activation(activation) => activation.name(),
            Self::MaxPool(_) => "max_pool",
            Self::AvgPool { .. } => "avg_pool",
            Self::AdaptiveAvgPool(_) => "adaptive_avg_pool",
            Self::Flatten => "flatten",
            Self::Dropout(_) => "dropout",
            Self::StochasticDepth(_) => "stochastic_depth",
            Self::Add => "add",
            Self::Concat => "concat",
            Self::Scale => "scale",
            Self::Slice { .. } => "slice",
            Self::Shuffle { .. } => "shuffle",
            Self::Pad(_) => "pad",
            Self::Opaque(opaque) => &opaque.kind,
        }
    }

    pub fn is_weighted(&self) -> bool {
        self.as_conv().is_some()
    }

    /// Whether it is where branches meet.
    pub fn is_join(&self) -> bool {
        match self {
            Self::Add | Self::Concat | Self::Scale => true,
            Self::Input
            | Self::Conv(_)
            | Self::Linear(_)
            | Self::BatchNorm(_)
            | Self::LocalResponseNorm(_)
            | Self::Activation(_)
            | Self::MaxPool(_)
            | Self::AvgPool { .. }
            | Self::AdaptiveAvgPool(_)
            | Self::Flatten
            | Self::Dropout(_)
            | Self::StochasticDepth(_)
            | Self::Slice { .. }
            | Self::Shuffle { .. }
            | Self::Pad(_)
            | Self::Opaque(_) => false,
        }
    }

    pub fn window(&self) -> Option<&Window> {
        match self {
            Self::Conv(Conv { window, .. }) | Self::MaxPool(window) | Self::AvgPool { window, .. } => Some(window),
            Self::Input
            | Self::Linear(_)
            | Self::BatchNorm(_)
            | Self::LocalResponseNorm(_)
            | Self::Activation(_)
            | Self::AdaptiveAvgPool(_)
            | Self::Flatten
            | Self::Dropout(_)
            | Self::StochasticDepth(_)
            | Self::Add
            | Self::Concat
            | Self::Scale
            | Self::Slice { .. }
            | Self::Shuffle { .. }
            | Self::Pad(_)
            | Self::Opaque(_) => None,
        }
    }

    /// A weighted layer as a convolution: a linear layer is a 1×1 one over a single pixel.
    pub fn as_conv(&self) -> Option<Conv> {
        match *self {
            Self::Conv(conv) => Some(conv),
            Self::Linear(Linear { out, bias, init }) => {
                Some(Conv { out, window: Window::POINT, groups: 1, bias, init })
            }
            Self::Input
            | Self::BatchNorm(_)
            | Self::LocalResponseNorm(_)
            | Self::Activation(_)
            | Self::MaxPool(_)
            | Self::AvgPool { .. }
            | Self::AdaptiveAvgPool(_)
            | Self::Flatten
            | Self::Dropout(_)
            | Self::StochasticDepth(_)
            | Self::Add
            | Self::Concat
            | Self::Scale
            | Self::Slice { .. }
            | Self::Shuffle { .. }
            | Self::Pad(_)
            | Self::Opaque(_) => None,
        }
    }

    pub(super) fn bias_mut(&mut self) -> Option<&mut Bias> {
        match self {
            Self::Conv(Conv { bias, .. }) | Self::Linear(Linear { bias, .. }) => Some(bias),
            Self::Input
            | Self::BatchNorm(_)
            | Self::LocalResponseNorm(_)
            | Self::Activation(_)
            | Self::MaxPool(_)
            | Self::AvgPool { .. }
            | Self::AdaptiveAvgPool(_)
            | Self::Flatten
            | Self::Dropout(_)
            | Self::StochasticDepth(_)
            | Self::Add
            | Self::Concat
            | Self::Scale
            | Self::Slice { .. }
            | Self::Shuffle { .. }
            | Self::Pad(_)
            | Self::Opaque(_) => None,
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
            Self::AdaptiveAvgPool(size) => map_of(self.map(input)?.0, size),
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
            Self::BatchNorm(_) | Self::Conv(_) | Self::Linear(_) if !known => cost.unknown = 1,
            Self::BatchNorm(_) => {
                cost.params = times(2, output.channels())?;
                cost.statistics = cost.params;
            }
            Self::Conv(conv) => cost = weighted(conv.window.kernel, conv.groups, conv.out, conv.bias)?,
            Self::Linear(linear) => cost = weighted([1, 1], 1, linear.out, linear.bias)?,
            Self::Input
            | Self::LocalResponseNorm(_)
            | Self::Activation(_)
            | Self::MaxPool(_)
            | Self::AvgPool { .. }
            | Self::AdaptiveAvgPool(_)
            | Self::Flatten
            | Self::Dropout(_)
            | Self::StochasticDepth(_)
            | Self::Add
            | Self::Concat
            | Self::Scale
            | Self::Slice { .. }
            | Self::Shuffle { .. }
            | Self::Pad(_) => {}
        }
        Ok(cost)
    }
}

impl Pad {
    fn output(&self, channels: usize, size: [usize; 2]) -> Result<Shape, String> {
        let channels = self.channels.iter().try_fold(channels, |sum, &more| sum.checked_add(more)).ok_or(TOO_LARGE)?;
        let side = |axis: usize| {
            let [before, after] = self.size[axis];
            size[axis].checked_add_signed(before.saturating_add(after)).unwrap_or(0)
        };
        Ok(map_of(channels, [side(0), side(1)]))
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

fn summed(inputs: &[&Shape]) -> Result<Shape, String> {
    if !inputs.iter().all_equal() {
        return Err(format!("add needs equal shapes, and the branches give {}", inputs.iter().join(", ")));
    }
    Ok(inputs[0].clone())
}

fn concatenated(inputs: &[&Shape]) -> Result<Shape, String> {
    if !inputs.iter().map(|shape| shape.dims().get(1..)).all_equal() {
        return Err(format!("concat needs one height and width, and the branches give {}", inputs.iter().join(", ")));
    }
    let total = inputs.iter().try_fold(0, |sum: usize, shape| sum.checked_add(shape.channels()));
    Ok(with_channels(inputs[0], total.ok_or(TOO_LARGE)?))
}

fn gated(inputs: &[&Shape]) -> Result<Shape, String> {
    match *inputs {
        [signal, gate] if gate == signal || gate.chw() == [signal.channels(), 1, 1] => Ok(signal.clone()),
        _ => Err(format!(
            "a gate gives one value for each channel or each element, and these are {}",
            inputs.iter().join(", ")
        )),
    }
}

fn with_channels(shape: &Shape, channels: usize) -> Shape {
    Shape::new(std::iter::once(channels).chain(shape.dims().iter().skip(1).copied()).collect_vec())
}
