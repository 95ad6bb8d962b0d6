//! The nodes that work over some axes: means, sums, maxima, a softmax, and the norms that need no batch.

use itertools::Itertools;

use super::call::{Call, Signal};
use super::constant::Constant;
use super::extent::Extent;
use super::geometry;
use super::layer::Meaning;
use super::lower::Lowering;
use super::view::View;
use crate::graph::{Activation, Channelwise, ChannelwiseKind, LayerScale, Op, SampleNorm};

impl Lowering<'_> {
    /// What `axes` cover of `x`, which is first laid out afresh if they cut across it.
    pub fn extent(&mut self, x: &Signal, axes: &[usize]) -> Option<(Signal, Extent)> {
        let of = |this: &Self, x: Signal| {
            let layer = this.unflattened(x.layer);
            let extent = Extent::of(x.view.as_ref()?, this.map(layer)?, axes)?;
            Some((Signal { layer, ..x }, extent))
        };
        of(self, x.clone()).or_else(|| {
            let settled = if x.view.as_ref()?.dims.len() > 4 { self.with_channels_merged(x)? } else { self.settled(x) };
            of(self, settled)
        })
    }

    /// `x` laid out as a map whose channels are all the axes between its batch and its last two.
    pub fn with_channels_merged(&mut self, x: &Signal) -> Option<Signal> {
        let view = x.view.as_ref()?;
        let &[batch, ref channels @ .., height, width] = &view.dims[..] else { return None };
        let map = view.reshaped(vec![batch, channels.iter().product(), height, width]);
        let layer = self.laid_out_exactly(&Signal { layer: x.layer, view: Some(map) })?;
        Some(Signal { layer, view: Some(View::plain(view.dims.clone())) })
    }

    /// Does `kind` to each set of channels.
    pub fn channelwise(&mut self, kind: ChannelwiseKind, layer: usize, sets: (usize, usize)) -> Option<usize> {
        let (size, spacing) = sets;
        let is_whole = kind != ChannelwiseKind::Repeat && size == self.layers[layer].shape.channels();
        self.add(Op::Channelwise(Channelwise { kind, size: (!is_whole).then_some(size), spacing }), &[layer])
    }

    pub fn reduce(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let power = |exponent| Some(Activation::Power { exponent });
        let (before, kind, after) = match call.op() {
            "GlobalAveragePool" | "ReduceMean" => (None, ChannelwiseKind::Mean, None),
            "GlobalMaxPool" | "ReduceMax" => (None, ChannelwiseKind::Max, None),
            "ReduceSum" => (None, ChannelwiseKind::Sum, None),
            "ReduceSumSquare" => (power(2.0), ChannelwiseKind::Sum, None),
            "ReduceL2" => (power(2.0), ChannelwiseKind::Sum, power(0.5)),
            _ => return None,
        };
        let (x, extent) = self.extent(x, &geometry::reduced_axes(call).ok()?)?;
        let map = self.map(x.layer)?;
        let mut layer = self.maybe_activated(before, x.layer)?;
        // A pool of a map that has shrunk to one pixel stays, for the sake of other input sizes.
        let is_idle_pool = extent.channels.is_none() && self.layers[layer].shape.dims().len() == 3;
        if extent.spans_pixels(map) || is_idle_pool {
            let size = [extent.rest[2], extent.rest[3]];
            let pool = if kind == ChannelwiseKind::Max { Op::AdaptiveMaxPool(size) } else { Op::AdaptiveAvgPool(size) };
            layer = self.add(pool, &[layer])?;
            let pixels = (map[2] * map[3] / (size[0] * size[1])) as f64;
            let total = (kind == ChannelwiseKind::Sum).then_some(Activation::Rescale { scale: pixels, shift: 0.0 });
            layer = self.maybe_activated(total, layer)?;
        }
        if let Some(sets) = extent.channels {
            layer = self.channelwise(kind, layer, sets)?;
        }
        layer = self.maybe_activated(after, layer)?;
        Some(Signal { layer, view: Some(extent.rest_view.reshaped(dims.to_vec())) })
    }

    fn maybe_activated(&mut self, activation: Option<Activation>, layer: usize) -> Option<usize> {
        activation.map_or(Some(layer), |activation| self.add(Op::Activation(activation), &[layer]))
    }

    /// A softmax over pixels is attention, which is only shown.
    pub fn softmax(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        let (x, extent) = self.extent(x, &softmax_axes(call)?)?;
        let sets = extent.channels.filter(|_| self.map(x.layer).is_some_and(|map| !extent.spans_pixels(map)))?;
        let layer = self.channelwise(ChannelwiseKind::Softmax, x.layer, sets)?;
        self.layers[layer].meaning = (extent.rest[1..] == [1; 3]).then_some(Meaning::Softmax);
        Some(Signal { layer, ..x })
    }

    pub fn sample_norm(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        let dims = call.dims(0).ok()?;
        let (x, groups) = match call.op() {
            "GroupNormalization" => {
                let groups = usize::try_from(call.int("num_groups", 0)).ok()?;
                let x = self.settled(x);
                (self.channel_axis(&x)? == 1).then_some((x, Some(groups)))?
            }
            _ => self.normalised(call, x)?,
        };
        let channels = self.layers[x.layer].shape.channels();
        // An exporter makes up ones and zeros for a norm that learns no scale or no shift.
        let stored = |index: usize, neutral: f64| call.constant(index).filter(|tensor| !tensor.is_made_of(neutral));
        let [weight, bias] = [stored(1, 1.0), stored(2, 0.0)];
        let tensors: Vec<Constant> = weight.into_iter().chain(bias).cloned().collect();
        let is_by_channel = match call.op() {
            "LayerNormalization" => groups.is_none() && x.view.as_ref()?.ends_in_channels(self.map(x.layer)?),
            _ => dims.get(1) == Some(&channels) && x.view.as_ref()?.is_plain(),
        };
        if tensors.iter().any(|tensor| tensor.len() != channels || !is_by_channel) {
            return None;
        }
        let eps = Some(call.float("epsilon", 1e-5)).filter(|eps| (0.0..=1.0).contains(eps))?;
        let scale = LayerScale { has_weight: weight.is_some(), has_bias: bias.is_some(), ..LayerScale::default() };
        let layer = self.with_tensors(Op::SampleNorm(SampleNorm { groups, eps, scale }), x.layer, tensors)?;
        Some(Signal { layer, ..x })
    }

    /// The groups that a layer norm's or an instance norm's axes amount to; none for each pixel's channels.
    fn normalised(&mut self, call: &Call<'_>, x: &Signal) -> Option<(Signal, Option<usize>)> {
        let is_layer_norm = call.op() == "LayerNormalization";
        let first = if is_layer_norm { call.axis(-1).ok()? } else { 2 };
        let (x, extent) = self.extent(x, &(first..call.dims(0).ok()?.len()).collect_vec())?;
        let map = self.map(x.layer)?;
        let (size, spacing) = extent.channels.unwrap_or((1, 1));
        if is_layer_norm && size == map[1] && !extent.spans_pixels(map) {
            return Some((x, None));
        }
        (extent.sides == [true; 2] && spacing == 1).then_some((x, Some(map[1] / size)))
    }
}

/// Before opset 13, a softmax ran over every axis from `axis` on.
pub fn softmax_axes(call: &Call<'_>) -> Option<Vec<usize>> {
    if call.opset < 13 {
        return Some((call.axis(1).ok()?..call.dims(0).ok()?.len()).collect());
    }
    Some(vec![call.axis(-1).ok()?])
}
