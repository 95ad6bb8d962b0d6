//! The layers that are one operation each.

use super::args::Args;
use crate::graph::{
    Activation, Bias, Channelwise, ChannelwiseKind, Conv, Init, Interpolation, LayerScale, Linear, Lrn,
};
use crate::graph::{Norm, Op, Pad, PadMode, Reshape, SampleNorm, Shape, Standardise, Upsample, Upsampled, Window};
use crate::yaml::Result;

const ANY_NUMBER: std::ops::RangeInclusive<f64> = f64::MIN..=f64::MAX;

/// Each layer's name, the stem of its automatic names, and its keys. The first key may be given bare.
const LEAVES: [(&str, &str, &[&str]); 30] = [
    (
        "conv",
        "conv",
        &["out", "kernel", "stride", "padding", "dilation", "groups", "bias", "init", "standardise", "eps"],
    ),
    ("linear", "fc", &["out", "bias", "init"]),
    ("batch_norm", "bn", &["eps", "momentum"]),
    ("group_norm", "norm", &["groups", "eps", "weight", "bias"]),
    ("layer_norm", "norm", &["eps", "weight", "bias"]),
    ("layer_scale", "layer_scale", &["init", "weight", "bias", "shared"]),
    ("local_response_norm", "lrn", &["size", "alpha", "beta", "k"]),
    ("max_pool", "pool", &["kernel", "stride", "padding", "dilation", "ceil_mode"]),
    ("avg_pool", "pool", &["kernel", "stride", "padding", "ceil_mode", "count_include_pad"]),
    ("blur_pool", "pool", &["kernel", "stride", "padding"]),
    ("adaptive_avg_pool", "pool", &["size"]),
    ("adaptive_max_pool", "pool", &["size"]),
    ("upsample", "upsample", &["scale", "size", "mode", "align_corners"]),
    ("channel_mean", "channel_mean", &["size", "spacing"]),
    ("channel_sum", "channel_sum", &["size", "spacing"]),
    ("channel_max", "channel_max", &["size", "spacing"]),
    ("channel_softmax", "channel_softmax", &["size", "spacing"]),
    ("channel_repeat", "channel_repeat", &["size", "spacing"]),
    ("flatten", "flatten", &[]),
    ("dropout", "dropout", &["p"]),
    ("stochastic_depth", "drop", &["p"]),
    ("shuffle", "shuffle", &["groups"]),
    ("slice", "slice", &["channels", "start"]),
    ("pad", "pad", &["channels", "height", "width", "mode"]),
    ("reshape", "reshape", &["shape", "axes", "order"]),
    ("leaky_relu", "leaky_relu", &["slope"]),
    ("elu", "elu", &["alpha"]),
    ("clamp", "clamp", &["min", "max"]),
    ("rescale", "rescale", &["scale", "shift"]),
    ("power", "power", &["exponent"]),
];

/// Every leaf: its name, stem and keys.
pub(super) fn all() -> impl Iterator<Item = (&'static str, &'static str, &'static [&'static str])> {
    LEAVES.into_iter().chain(Activation::PLAIN.map(|activation| (activation.name(), activation.name(), &[][..])))
}

/// The operation that `args` describe, which have been checked against the keys in [`all`].
pub(super) fn op(args: &Args<'_>, input: &Shape) -> Result<Op> {
    let real = |key: &str, default: f64, most: f64| args.or(key, default, |arg| arg.real(0.0..=most));
    let bias = || args.or("bias", Bias::AUTOMATIC, |arg| arg.flag().map(Bias::fixed));
    let init = |default| {
        args.or("init", default, |arg| {
            Ok([Init::He, Init::Uniform, Init::Zero][arg.choice(&["he", "uniform", "zero"])?])
        })
    };
    Ok(match args.kind {
        "conv" => Op::Conv(Conv {
            out: args.need("out")?.whole(1)?,
            window: window(args, input)?,
            groups: args.or("groups", 1, |arg| arg.whole(1))?,
            bias: bias()?,
            init: init(Init::He)?,
            standardise: standardise(args)?,
        }),
        "linear" => Op::Linear(Linear { out: args.need("out")?.whole(1)?, bias: bias()?, init: init(Init::Uniform)? }),
        "batch_norm" => {
            let usual = Norm::default();
            Op::BatchNorm(Norm {
                eps: real("eps", usual.eps, 1.0)?,
                momentum: real("momentum", usual.momentum, 1.0)?,
                ..usual
            })
        }
        "group_norm" | "layer_norm" => {
            let groups = if args.kind == "group_norm" { Some(args.need("groups")?.whole(1)?) } else { None };
            let usual = SampleNorm::new(groups);
            Op::SampleNorm(SampleNorm {
                eps: real("eps", usual.eps, 1.0)?,
                scale: layer_scale(args, usual.scale)?,
                groups,
            })
        }
        "layer_scale" => Op::LayerScale(layer_scale(args, LayerScale::default())?),
        "local_response_norm" => Op::LocalResponseNorm(Lrn {
            size: args.or("size", 5, |arg| arg.whole(1))?,
            alpha: real("alpha", 1e-4, f64::MAX)?,
            beta: real("beta", 0.75, f64::MAX)?,
            k: real("k", 1.0, f64::MAX)?,
        }),
        "max_pool" => Op::MaxPool(window(args, input)?),
        "avg_pool" => Op::AvgPool {
            window: window(args, input)?,
            count_include_pad: args.or("count_include_pad", true, |arg| arg.flag())?,
        },
        "adaptive_avg_pool" => Op::AdaptiveAvgPool(args.or("size", [1, 1], |arg| arg.pair(1))?),
        "adaptive_max_pool" => Op::AdaptiveMaxPool(args.or("size", [1, 1], |arg| arg.pair(1))?),
        "blur_pool" => Op::BlurPool(window(args, input)?),
        "upsample" => Op::Upsample(upsample(args)?),
        "flatten" => Op::Flatten,
        "dropout" => Op::Dropout(real("p", 0.5, 1.0)?),
        "stochastic_depth" => Op::StochasticDepth(args.need("p")?.real(0.0..=1.0)?),
        "shuffle" => Op::Shuffle { groups: args.need("groups")?.whole(1)? },
        "slice" => {
            Op::Slice { start: args.or("start", 0, |arg| arg.whole(0))?, channels: args.need("channels")?.whole(1)? }
        }
        "pad" => {
            let side = |key| args.or(key, [0, 0], |arg| arg.signed_pair());
            Op::Pad(Pad {
                channels: args.or("channels", [0, 0], |arg| arg.pair(0))?,
                size: [side("height")?, side("width")?],
                mode: PadMode::ALL[args.or("mode", 0, |arg| arg.choice(&PadMode::ALL.map(PadMode::name)))?],
            })
        }
        "reshape" => Op::Reshape(Reshape {
            shape: args.need("shape")?.wholes(1)?,
            axes: args.or("axes", vec![], |arg| arg.wholes(1))?,
            order: args.or("order", vec![], |arg| arg.wholes(0))?,
        }),
        name => match ChannelwiseKind::ALL.into_iter().find(|kind| kind.name() == name) {
            Some(kind) => Op::Channelwise(channelwise(args, kind)?),
            None => Op::Activation(activation(args)?),
        },
    })
}

fn activation(args: &Args<'_>) -> Result<Activation> {
    let number = |key: &str, default: f64| args.or(key, default, |arg| arg.real(ANY_NUMBER));
    Ok(match args.kind {
        "leaky_relu" => Activation::LeakyRelu { slope: number("slope", 0.01)? },
        "elu" => Activation::Elu { alpha: number("alpha", 1.0)? },
        "rescale" => Activation::Rescale { scale: number("scale", 1.0)?, shift: number("shift", 0.0)? },
        "power" => Activation::Power { exponent: args.need("exponent")?.real(ANY_NUMBER)? },
        "clamp" => {
            let min = number("min", f64::NEG_INFINITY)?;
            let max = number("max", f64::INFINITY)?;
            if min >= max || (min.is_infinite() && max.is_infinite()) {
                return Err(args.place.error("clamp needs a `min`, a `max` above it, or both"));
            }
            Activation::Clamp { min, max }
        }
        name => {
            let activation = Activation::PLAIN.into_iter().find(|activation| activation.name() == name);
            activation.ok_or_else(|| args.place.error(format!("`{name}` is no layer")))?
        }
    })
}

fn layer_scale(args: &Args<'_>, usual: LayerScale) -> Result<LayerScale> {
    Ok(LayerScale {
        has_weight: args.or("weight", usual.has_weight, |arg| arg.flag())?,
        has_bias: args.or("bias", usual.has_bias, |arg| arg.flag())?,
        init: args.or("init", usual.init, |arg| arg.real(ANY_NUMBER))?,
        is_shared: args.or("shared", usual.is_shared, |arg| arg.flag())?,
    })
}

/// `standardise` is the filters' deviation, or a flag for a deviation of 1.
fn standardise(args: &Args<'_>) -> Result<Option<Standardise>> {
    let gain = args.or("standardise", 0.0, |arg| {
        arg.real(0.0..=f64::MAX).or_else(|error| arg.flag().map(f64::from).or(Err(error)))
    })?;
    match args.get("eps") {
        Some(eps) if gain == 0.0 => Err(eps.yaml.error("a convolution has `eps` only with `standardise`")),
        eps => {
            let eps = eps.map_or(Ok(Norm::default().eps), |eps| eps.real(0.0..=1.0))?;
            Ok((gain > 0.0).then_some(Standardise { eps, gain }))
        }
    }
}

fn channelwise(args: &Args<'_>, kind: ChannelwiseKind) -> Result<Channelwise> {
    let size = if kind == ChannelwiseKind::Repeat { Some(args.need("size")?) } else { args.get("size") };
    let size = size.map(|size| size.whole(1)).transpose()?;
    Ok(Channelwise { kind, size, spacing: args.or("spacing", 1, |arg| arg.whole(1))? })
}

fn upsample(args: &Args<'_>) -> Result<Upsample> {
    let size = match (args.get("scale"), args.get("size")) {
        (Some(_), Some(size)) => return Err(size.yaml.error("upsample takes a `scale` or a `size`, not both")),
        (None, Some(size)) => Upsampled::To(size.pair(1)?),
        (_, None) => Upsampled::Times(args.or("scale", [2, 2], |arg| arg.pair(1))?),
    };
    let is_bilinear = args.or("mode", 0, |arg| arg.choice(&["nearest", "bilinear"]))? == 1;
    let align_corners = args.or("align_corners", false, |arg| arg.flag())?;
    if align_corners && !is_bilinear {
        return Err(args.place.error("`align_corners` needs `mode: bilinear`"));
    }
    Ok(Upsample {
        size,
        mode: if is_bilinear { Interpolation::Bilinear { align_corners } } else { Interpolation::Nearest },
    })
}

fn window(args: &Args<'_>, input: &Shape) -> Result<Window> {
    let kernel = args.need("kernel")?.pair(1)?;
    let usual_stride = match args.kind {
        "conv" => [1, 1],
        "blur_pool" => [2, 2],
        _ => kernel,
    };
    let mut window = Window {
        kernel,
        stride: args.or("stride", usual_stride, |arg| arg.pair(1))?,
        dilation: args.or("dilation", [1, 1], |arg| arg.pair(1))?,
        padding: [[0; 2]; 2],
        ceil_mode: args.or("ceil_mode", false, |arg| arg.flag())?,
    };
    if let Some(padding) = args.get("padding") {
        window.padding = match padding.value()?.as_str().map(str::to_lowercase).as_deref() {
            Some("same") => window.same_padding(input.size()),
            Some("valid") => [[0; 2]; 2],
            _ => match padding.wholes(0)?[..] {
                [top, bottom, left, right] => [[top, bottom], [left, right]],
                _ => padding.pair(0)?.map(|both| [both; 2]),
            },
        };
    }
    Ok(window)
}
