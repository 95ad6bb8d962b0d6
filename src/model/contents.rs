//! Digests of a network's layers and of its stored weights. Run folders hold them, so what goes into one is fixed.

use anyhow::{Error, Result};

use super::{Model, Network};
use crate::digest::Digest;
use crate::graph::{Channelwise, Conv, Init, Interpolation, LayerScale, Linear, Lrn, Norm, Op, Opaque, Pad, PadMode};
use crate::graph::{Reshape, SampleNorm, Window};
use crate::run::FirstWeights;

/// Layers' names count, because they seed the starting weights.
pub fn layers(network: &Network) -> Digest {
    let mut digest = Digest::default().sizes(&network.graph.outputs).flag(network.space.is_some());
    for node in &network.graph.nodes {
        digest = digest.text(&node.path).text(node.op.kind()).sizes(&node.inputs).sizes(node.shape.dims());
        digest = with_op(digest, &node.op);
    }
    for (key, value) in network.pictures.pairs() {
        digest = digest.text(key).text(&value);
    }
    digest
}

/// Adds whatever the operation's kind and its output's shape leave open.
fn with_op(digest: Digest, op: &Op) -> Digest {
    match op {
        Op::Conv(Conv { out: _, window, groups, bias, init, standardise }) => {
            let digest = with_init(with_window(digest, window), *init).sizes(&[*groups]).flag(bias.present);
            standardise.map_or(digest, |standardise| digest.real(standardise.eps).real(standardise.gain))
        }
        Op::Linear(Linear { out: _, bias, init }) => with_init(digest, *init).flag(bias.present),
        Op::BatchNorm(Norm { eps, momentum, starts_at_zero }) => {
            digest.real(*eps).real(*momentum).flag(*starts_at_zero)
        }
        Op::LocalResponseNorm(Lrn { size, alpha, beta, k }) => digest.sizes(&[*size]).real(*alpha).real(*beta).real(*k),
        Op::SampleNorm(SampleNorm { groups, eps, scale }) => {
            with_scale(digest, scale).sizes(groups.as_slice()).real(*eps)
        }
        Op::LayerScale(scale) => with_scale(digest, scale),
        Op::Activation(activation) => activation
            .settings()
            .into_iter()
            .fold(digest.text(activation.name()), |digest, (_, value)| digest.real(value)),
        Op::Channelwise(Channelwise { kind: _, size, spacing }) => digest.sizes(size.as_slice()).sizes(&[*spacing]),
        Op::Upsample(upsample) => match upsample.mode {
            Interpolation::Nearest => digest,
            Interpolation::Bilinear { align_corners } => digest.flag(align_corners),
        },
        Op::Reshape(Reshape { shape: _, axes, order }) => digest.sizes(axes).sizes(order),
        Op::MaxPool(window) | Op::BlurPool(window) => with_window(digest, window),
        Op::AvgPool { window, count_include_pad } => with_window(digest, window).flag(*count_include_pad),
        Op::Dropout(probability) | Op::StochasticDepth(probability) => digest.real(*probability),
        Op::Slice { start, channels: _ } => digest.sizes(&[*start]),
        Op::Shuffle { groups } => digest.sizes(&[*groups]),
        Op::Pad(Pad { channels, size: [[top, _], [left, _]], mode }) => {
            let digest = digest.sizes(channels).number(*top as u64).number(*left as u64);
            if *mode == PadMode::Zeros { digest } else { digest.text(mode.name()) }
        }
        Op::Opaque(Opaque { params, .. }) => digest.number(*params),
        Op::Input
        | Op::AdaptiveAvgPool(_)
        | Op::AdaptiveMaxPool(_)
        | Op::Flatten
        | Op::Add
        | Op::Concat
        | Op::Scale => digest,
    }
}

fn with_scale(digest: Digest, scale: &LayerScale) -> Digest {
    let LayerScale { has_weight, has_bias, init, is_shared } = *scale;
    digest.flag(has_weight).flag(has_bias).real(init).flag(is_shared)
}

fn with_window(digest: Digest, window: &Window) -> Digest {
    let Window { kernel, stride, dilation, padding, ceil_mode } = window;
    digest.sizes(kernel).sizes(stride).sizes(dilation).sizes(padding.as_flattened()).flag(*ceil_mode)
}

fn with_init(digest: Digest, init: Init) -> Digest {
    digest.text(match init {
        Init::He => "he",
        Init::Uniform => "uniform",
        Init::Zero => "zero",
    })
}

impl Model {
    /// The first call reads the stored weights, so a thread that opens a model for the screen makes that one.
    pub fn first_weights(&self) -> Result<FirstWeights> {
        let known = self.first_weights.get_or_init(|| self.digest_weights().map_err(|error| format!("{error:#}")));
        known.clone().map_err(Error::msg)
    }

    fn digest_weights(&self) -> Result<FirstWeights> {
        let Some(mut weights) = self.stored_weights()? else { return Ok(FirstWeights::Seeded) };
        weights.sort_keys();
        let mut digest = Digest::default();
        for (name, tensor) in &weights {
            digest = digest.text(name).bulk(bytemuck::cast_slice(&tensor.values));
        }
        Ok(FirstWeights::Stored(digest))
    }
}
