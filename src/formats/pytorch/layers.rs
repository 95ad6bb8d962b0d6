//! Each operation in PyTorch's terms.

use itertools::Itertools;

use crate::graph::{Activation, Channelwise, ChannelwiseKind, Graph, Interpolation, LayerScale, NodeId, Op, PadMode};
use crate::graph::{Reshape, Standardise, Upsampled, Window};

/// One argument of a layer's constructor. It becomes an argument of its block too, if instances differ in it.
#[derive(Debug, Clone)]
pub struct Argument {
    /// Arguments of one role that always agree are one argument of the block.
    pub role: &'static str,
    /// `None` for a positional one.
    pub keyword: Option<(&'static str, String)>,
    pub value: String,
}

pub const CHANNELS: &str = "channels";
/// The role of an argument that is the layer's class itself.
pub const ACTIVATION: &str = "activation";

const NONE: &str = "None";

pub fn is_supported(op: &Op) -> bool {
    !matches!(op, Op::Opaque(_))
}

fn positional(role: &'static str, value: impl ToString) -> Argument {
    Argument { role, keyword: None, value: value.to_string() }
}

/// Left out where it always has its `default`.
fn keyword(name: &'static str, value: impl ToString, default: impl ToString) -> Argument {
    Argument { role: name, keyword: Some((name, default.to_string())), value: value.to_string() }
}

fn pair([height, width]: [usize; 2]) -> String {
    if height == width { height.to_string() } else { format!("({height}, {width})") }
}

fn boolean(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

fn float(value: f64) -> String {
    format!("{value:?}")
}

/// The window of a layer whose padding PyTorch cannot take as an argument, so that [`call`] adds it before the layer.
fn padded_by_hand(op: &Op) -> Option<&Window> {
    let window = op.window()?;
    let is_over_half = (0..2).any(|axis| window.padding[axis][0] > window.kernel[axis] / 2);
    (!window.is_symmetric() || (is_over_half && !op.is_weighted())).then_some(window)
}

fn sliding(op: &Op, window: &Window, usual_stride: [usize; 2]) -> Vec<Argument> {
    let padding = if padded_by_hand(op).is_some() { [0, 0] } else { window.padding.map(|[before, _]| before) };
    let default_stride = if usual_stride == [1, 1] { "1" } else { "" };
    vec![
        positional("kernel_size", pair(window.kernel)),
        keyword("stride", pair(window.stride), default_stride),
        keyword("padding", pair(padding), 0),
    ]
}

/// The class and its arguments; `None` for an operation that is written in `forward`.
pub fn constructor(graph: &Graph, id: NodeId) -> Option<(&'static str, Vec<Argument>)> {
    let node = &graph.nodes[id];
    let inputs = positional(CHANNELS, graph.input_of(id).channels());
    let outputs = positional(CHANNELS, node.shape.channels());
    let dilation = |window: &Window| keyword("dilation", pair(window.dilation), 1);
    let ceil_mode = |window: &Window| keyword("ceil_mode", boolean(window.ceil_mode), "False");
    Some(match &node.op {
        Op::Conv(conv) => {
            let groups = Argument {
                role: if conv.groups == graph.input_of(id).channels() && conv.groups > 1 { CHANNELS } else { "groups" },
                ..keyword("groups", conv.groups, 1)
            };
            let rest = vec![dilation(&conv.window), groups, keyword("bias", boolean(conv.bias.present), "True")];
            let mut arguments = [vec![inputs, outputs], sliding(&node.op, &conv.window, [1, 1]), rest].concat();
            let Some(Standardise { eps, gain }) = conv.standardise else { return Some(("nn.Conv2d", arguments)) };
            arguments.extend([keyword("gain", float(gain), float(1.0)), keyword("eps", float(eps), float(1e-5))]);
            ("StandardisedConv2d", arguments)
        }
        Op::Linear(linear) => {
            ("nn.Linear", vec![inputs, outputs, keyword("bias", boolean(linear.bias.present), "True")])
        }
        Op::BatchNorm(norm) => (
            if node.shape.dims().len() == 1 { "nn.BatchNorm1d" } else { "nn.BatchNorm2d" },
            vec![outputs, keyword("eps", float(norm.eps), float(1e-5)), keyword("momentum", float(norm.momentum), 0.1)],
        ),
        Op::LocalResponseNorm(lrn) => {
            let settings = [("alpha", lrn.alpha, 1e-4), ("beta", lrn.beta, 0.75), ("k", lrn.k, 1.0)];
            let settings = settings.map(|(name, value, default)| keyword(name, float(value), float(default)));
            ("nn.LocalResponseNorm", [positional("size", lrn.size)].into_iter().chain(settings).collect())
        }
        Op::SampleNorm(norm) => {
            let LayerScale { has_weight, has_bias, .. } = norm.scale;
            let eps = keyword("eps", float(norm.eps), float(1e-5));
            let weight = keyword("weight", boolean(has_weight), "True");
            let bias = keyword("bias", boolean(has_bias), "True");
            match norm.groups.map(|groups| positional("groups", groups)) {
                Some(groups) if has_weight && has_bias => ("nn.GroupNorm", vec![groups, outputs, eps]),
                Some(groups) => ("PartialGroupNorm", vec![groups, outputs, eps, weight, bias]),
                None => ("LayerNorm2d", vec![outputs, eps, weight, bias]),
            }
        }
        Op::LayerScale(scale) => {
            let width = if scale.is_shared { positional("width", 1) } else { outputs };
            let weight = keyword("weight", boolean(scale.has_weight), "True");
            let bias = keyword("bias", boolean(scale.has_bias), "False");
            ("LayerScale", vec![width, keyword("init", float(scale.init), float(1.0)), weight, bias])
        }
        Op::Activation(own) => activation(*own),
        Op::Channelwise(Channelwise { kind, size, spacing }) => {
            let kind = if *kind == ChannelwiseKind::Max { "amax" } else { kind.name().trim_start_matches("channel_") };
            let kind = positional("kind", super::string(kind));
            ("Channelwise", vec![kind, keyword("size", size.unwrap_or(0), 0), keyword("spacing", spacing, 1)])
        }
        Op::BlurPool(window) => ("BlurPool", sliding(&node.op, window, [0, 0])),
        Op::AdaptiveMaxPool(size) => ("nn.AdaptiveMaxPool2d", vec![positional("size", pair(*size))]),
        Op::Upsample(upsample) => {
            let (size, scale) = match upsample.size {
                Upsampled::Times(scale) => (NONE.to_owned(), pair(scale)),
                Upsampled::To(size) => (pair(size), NONE.to_owned()),
            };
            let (mode, corners) = match upsample.mode {
                Interpolation::Nearest => (r#""nearest""#, NONE),
                Interpolation::Bilinear { align_corners } => (r#""bilinear""#, boolean(align_corners)),
            };
            let sizes = [keyword("size", size, NONE), keyword("scale_factor", scale, NONE)];
            let method = [keyword("mode", mode, r#""nearest""#), keyword("align_corners", corners, NONE)];
            ("nn.Upsample", [sizes, method].concat())
        }
        Op::Reshape(Reshape { shape, axes, order }) => {
            let list = |name, values: &[usize]| keyword(name, format!("{values:?}"), "[]");
            ("Reshape", vec![positional("shape", format!("{shape:?}")), list("axes", axes), list("order", order)])
        }
        Op::MaxPool(window) => {
            ("nn.MaxPool2d", [sliding(&node.op, window, [0, 0]), vec![dilation(window), ceil_mode(window)]].concat())
        }
        Op::AvgPool { window, count_include_pad } => {
            let rest = vec![ceil_mode(window), keyword("count_include_pad", boolean(*count_include_pad), "True")];
            ("nn.AvgPool2d", [sliding(&node.op, window, [0, 0]), rest].concat())
        }
        Op::AdaptiveAvgPool(size) => ("nn.AdaptiveAvgPool2d", vec![positional("size", pair(*size))]),
        Op::Flatten => ("nn.Flatten", vec![]),
        Op::Dropout(p) => ("nn.Dropout", vec![positional("dropout", float(*p))]),
        Op::StochasticDepth(p) => ("StochasticDepth", vec![positional("drop", float(*p))]),
        Op::Shuffle { groups } => ("ChannelShuffle", vec![positional("groups", groups)]),
        Op::Slice { start, channels } => {
            ("ChannelSlice", vec![positional(CHANNELS, start), positional(CHANNELS, start + channels)])
        }
        Op::Pad(pad) => {
            let sides = pad.size.iter().rev().flatten().join(", ");
            let class = match pad.mode {
                PadMode::Zeros => "nn.ZeroPad2d",
                PadMode::Reflect => "nn.ReflectionPad2d",
                PadMode::Replicate => "nn.ReplicationPad2d",
                PadMode::Circular => "nn.CircularPad2d",
            };
            match pad.channels {
                [0, 0] => (class, vec![positional("padding", format!("({sides})"))]),
                [before, after] => {
                    ("nn.ZeroPad3d", vec![positional("padding", format!("({sides}, {before}, {after})"))])
                }
            }
        }
        Op::Input | Op::Add | Op::Concat | Op::Scale | Op::Opaque(_) => return None,
    })
}

fn activation(activation: Activation) -> (&'static str, Vec<Argument>) {
    let plain = |class: &str| ("", vec![positional(ACTIVATION, format!("nn.{class}"))]);
    let bound = |name, value: f64| keyword(name, if value.is_finite() { float(value) } else { NONE.to_owned() }, NONE);
    match activation {
        Activation::Relu => plain("ReLU"),
        Activation::Relu6 => plain("ReLU6"),
        Activation::Tanh => plain("Tanh"),
        Activation::Sigmoid => plain("Sigmoid"),
        Activation::Silu => plain("SiLU"),
        Activation::Hardswish => plain("Hardswish"),
        Activation::Hardsigmoid => plain("Hardsigmoid"),
        Activation::Gelu => plain("GELU"),
        Activation::Mish => plain("Mish"),
        Activation::Softplus => plain("Softplus"),
        Activation::GeluTanh => ("nn.GELU", vec![keyword("approximate", r#""tanh""#, "")]),
        Activation::LeakyRelu { slope } => ("nn.LeakyReLU", vec![positional("slope", float(slope))]),
        Activation::Elu { alpha } => ("nn.ELU", vec![keyword("alpha", float(alpha), float(1.0))]),
        Activation::Clamp { min, max } => ("Clamp", vec![bound("min", min), bound("max", max)]),
        Activation::Rescale { scale, shift } => {
            ("Rescale", vec![keyword("scale", float(scale), float(1.0)), keyword("shift", float(shift), float(0.0))])
        }
        Activation::Power { exponent } => ("Power", vec![positional("exponent", float(exponent))]),
    }
}

/// Whether a node is more than a call of its module on its one input.
pub fn is_special(op: &Op) -> bool {
    op.is_join() || padded_by_hand(op).is_some()
}

/// The expression that applies a node to `inputs`.
pub fn call(graph: &Graph, id: NodeId, module: &str, inputs: &[String]) -> String {
    let node = &graph.nodes[id];
    let x = &inputs[0];
    let apply = |input: &str, fill: &str| {
        let Some(window) = padded_by_hand(&node.op) else { return format!("{module}({input})") };
        let sides = window.padding.iter().rev().flatten().join(", ");
        // PyTorch takes this padding for input, and so keeps a last window that starts in it.
        let [height, width] = node.shape.size();
        let crop = if window.ceil_mode { format!("[:, :, :{height}, :{width}]") } else { String::new() };
        format!("{module}(nn.functional.pad({input}, ({sides}){fill})){crop}")
    };
    match &node.op {
        Op::Add => inputs.join(" + "),
        Op::Scale => match (node.shape.dims().len(), graph.nodes[node.inputs[1]].shape.dims().len()) {
            (3, 1) => format!("{x} * {}[:, :, None, None]", inputs[1]),
            (1, 3) => format!("{x} * {}.flatten(1)", inputs[1]),
            _ => inputs.join(" * "),
        },
        Op::Concat => format!("torch.cat([{}], dim=1)", inputs.join(", ")),
        Op::MaxPool(_) => apply(x, ", value=-torch.inf"),
        Op::AvgPool { count_include_pad: false, .. } if padded_by_hand(&node.op).is_some() => {
            format!("{} / {}", apply(x, ""), apply(&format!("torch.ones_like({x})"), ""))
        }
        _ => apply(x, ""),
    }
}
