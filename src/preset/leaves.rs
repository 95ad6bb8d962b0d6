//! The layers that are one operation each.

use super::args::Args;
use crate::graph::{Activation, Bias, Conv, Init, Linear, Lrn, Norm, Op, Pad, Shape, Window};
use crate::yaml::Result;

/// Each layer's name, the stem of its automatic names, and its keys. The first key may be given bare.
const LEAVES: [(&str, &str, &[&str]); 13] = [
    ("conv", "conv", &["out", "kernel", "stride", "padding", "dilation", "groups", "bias", "init"]),
    ("linear", "fc", &["out", "bias", "init"]),
    ("batch_norm", "bn", &["eps", "momentum"]),
    ("local_response_norm", "lrn", &["size", "alpha", "beta", "k"]),
    ("max_pool", "pool", &["kernel", "stride", "padding", "dilation", "ceil_mode"]),
    ("avg_pool", "pool", &["kernel", "stride", "padding", "ceil_mode", "count_include_pad"]),
    ("adaptive_avg_pool", "pool", &["size"]),
    ("flatten", "flatten", &[]),
    ("dropout", "dropout", &["p"]),
    ("stochastic_depth", "drop", &["p"]),
    ("shuffle", "shuffle", &["groups"]),
    ("slice", "slice", &["channels", "start"]),
    ("pad", "pad", &["channels", "height", "width"]),
];

/// Every leaf: its name, stem and keys.
pub(super) fn all() -> impl Iterator<Item = (&'static str, &'static str, &'static [&'static str])> {
    LEAVES.into_iter().chain(Activation::ALL.map(|activation| (activation.name(), activation.name(), &[][..])))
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
            })
        }
        name => {
            let activation = Activation::ALL.into_iter().find(|activation| activation.name() == name);
            Op::Activation(activation.ok_or_else(|| args.place.error(format!("`{name}` is no layer")))?)
        }
    })
}

fn window(args: &Args<'_>, input: &Shape) -> Result<Window> {
    let kernel = args.need("kernel")?.pair(1)?;
    let mut window = Window {
        kernel,
        stride: args.or("stride", if args.kind == "conv" { [1, 1] } else { kernel }, |arg| arg.pair(1))?,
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
