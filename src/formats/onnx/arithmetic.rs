//! Sums, differences, products and quotients, with broadcasting, and the activations that are such arithmetic.

use itertools::Itertools;

use super::call::{Call, Signal, as_written};
use super::constant::Constant;
use super::layer::Meaning;
use super::lower::Lowering;
use super::rules::{self, Family};
use super::view::View;
use super::{fold, names};
use crate::graph::{Activation, ChannelwiseKind, Interpolation, LayerScale, Op, Opaque, Upsample, Upsampled};

pub const NEGATION: Activation = Activation::Rescale { scale: -1.0, shift: 0.0 };
pub const RECIPROCAL: Activation = Activation::Power { exponent: -1.0 };
/// Where PyTorch starts a PReLU's slope.
const FIRST_SLOPE: f64 = 0.25;

impl Lowering<'_> {
    pub fn arithmetic(&mut self, call: &Call<'_>, dims: &[usize]) -> Option<Signal> {
        if let Some(constant) = call.constants().next() {
            let x = call.signals().next().filter(|_| call.inputs.len() == 2)?;
            let x = self.stretched(x, dims)?;
            return self.with_constant(call, &x, constant);
        }
        let mut signals = call.signals().cloned().collect_vec();
        let (op, change) = match (call.op(), &signals[..]) {
            ("Mul", [a, b]) if a.layer == b.layer && a.view == b.view => {
                return self.activated(Activation::Power { exponent: 2.0 }, a);
            }
            // max(a, b) = b + relu(a − b)
            ("Max", [a, b]) => {
                let negated = self.activated(NEGATION, b)?;
                let difference = self.joined(Op::Add, vec![a.clone(), negated], dims)?;
                let excess = self.activated(Activation::Relu, &difference)?;
                return self.joined(Op::Add, vec![excess, b.clone()], dims);
            }
            ("Add", [_, _]) | ("Sum", [_, _, ..]) => (Op::Add, None),
            ("Sub", [_, _]) => (Op::Add, Some(NEGATION)),
            ("Mul", [_, _]) => (Op::Scale, None),
            ("Div", [_, _]) => (Op::Scale, Some(RECIPROCAL)),
            _ => return None,
        };
        if let Some(change) = change {
            signals[1] = self.activated(change, &signals[1])?;
        }
        self.joined(op, signals, dims)
    }

    fn joined(&mut self, op: Op, mut signals: Vec<Signal>, dims: &[usize]) -> Option<Signal> {
        if signals.iter().map(|signal| (&signal.view, &self.layers[signal.layer].shape)).all_equal() {
            let layer = self.add(op, &signals.iter().map(|signal| signal.layer).collect_vec())?;
            return Some(Signal { layer, view: signals[0].view.clone() });
        }
        for signal in &mut signals {
            signal.view = Some(signal.view.as_ref()?.with_rank(dims.len()));
        }
        // The gate goes second.
        signals.sort_by_key(|signal| std::cmp::Reverse(self.layers[signal.layer].shape.elements()));
        let as_maps = |this: &mut Self| {
            let (inputs, axis) = this.side_by_side(&signals)?;
            this.add(op.clone(), &inputs).and_then(|layer| this.seen(layer, axis, dims))
        };
        as_maps(self).or_else(|| {
            let whole = signals.first().filter(|whole| whole.view.as_ref().is_some_and(|view| view.dims == dims))?;
            let [_, other] = &signals[..] else { return None };
            self.broadcast(op, whole, other)
        })
    }

    /// Joins `whole` with a signal that the file stretches to its size.
    fn broadcast(&mut self, op: Op, whole: &Signal, other: &Signal) -> Option<Signal> {
        let view = other.view.as_ref()?;
        let stretched = view.dims.iter().positions(|&size| size == 1).collect_vec();
        let (whole, extent) = self.extent(whole, &stretched)?;
        let is_flat = self.layers[whole.layer].shape.dims().len() == 1;
        let dims = extent.rest[..if is_flat { 2 } else { 4 }].to_vec();
        let other = Signal { layer: other.layer, view: Some(view.stored_like(&extent.rest_view, dims)?) };
        let mut layer = self.laid_out_exactly(&other)?;
        if let Some(sets) = extent.channels.filter(|_| extent.rest[1] > 1) {
            layer = self.channelwise(ChannelwiseKind::Repeat, layer, sets)?;
        }
        Some(Signal { layer: self.add(op, &[whole.layer, layer])?, ..whole })
    }

    /// `x` with its axes of 1 stretched to `dims`.
    pub fn stretched(&mut self, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let view = x.view.as_ref()?.with_rank(dims.len());
        let own = view.dims.clone();
        let x = Signal { layer: x.layer, view: Some(view) };
        if own == dims {
            return Some(x);
        }
        let last = dims.len().checked_sub(1).filter(|&last| last >= 3 && dims[0] == own[0])?;
        // Every axis between the batch and the pixels counts as channels.
        let is_column = own[1] > 1 && own[2..] == [1, 1];
        let is_channels_last = last == 3 && !is_column && self.channel_axis(&x) == Some(3);
        let (channel_axes, rows) = if is_channels_last { (3..4, 1) } else { (1..last - 1, last - 1) };
        let mut layer = if is_channels_last { self.unflattened(x.layer) } else { self.with_channels_merged(&x)?.layer };
        for axis in channel_axes.clone().filter(|&axis| own[axis] != dims[axis]) {
            let spacing = own[axis + 1..channel_axes.end].iter().product();
            layer = self.channelwise(ChannelwiseKind::Repeat, layer, (dims[axis], spacing))?;
        }
        let size = [dims[rows], dims[rows + 1]];
        if size != self.layers[layer].shape.size() {
            let upsample = Upsample { size: Upsampled::To(size), mode: Interpolation::Nearest };
            layer = self.add(Op::Upsample(upsample), &[layer])?;
        }
        let view = if is_channels_last { View::of_map(self.map(layer)?, 3) } else { View::plain(dims.to_vec()) };
        Some(Signal { layer, view: Some(view) })
    }

    fn with_constant(&mut self, call: &Call<'_>, x: &Signal, constant: &Constant) -> Option<Signal> {
        let fixed = constant.single().filter(|_| !self.file.is_learned(constant)).map(as_written);
        let activation = match (call.op(), call.signal(0).is_some(), fixed) {
            ("Add" | "Sum", _, Some(0.0)) | ("Mul", _, Some(1.0)) => return Some(x.clone()),
            ("Pow", true, Some(exponent)) => Activation::Power { exponent },
            ("Div", false, Some(1.0)) => RECIPROCAL,
            ("Max", _, Some(min)) => clamp(min, f64::INFINITY)?,
            ("Min", _, Some(max)) => clamp(f64::NEG_INFINITY, max)?,
            _ => return self.scaled_or_shifted(call, x, constant),
        };
        self.activated(activation, x)
    }

    fn scaled_or_shifted(&mut self, call: &Call<'_>, x: &Signal, constant: &Constant) -> Option<Signal> {
        let constant = self.for_each_channel(constant, x)?;
        let (before, meaning) = match (call.op(), call.signal(0).is_some()) {
            ("Mul", _) => (None, Meaning::Times(constant)),
            ("Add" | "Sum", _) => (None, Meaning::Plus(constant)),
            ("Div", true) => (None, Meaning::Times(constant.map(f64::recip))),
            ("Div", false) => (Some(RECIPROCAL), Meaning::Times(constant)),
            ("Sub", true) => (None, Meaning::Plus(constant.map(|x| -x))),
            ("Sub", false) | ("Max", _) => (Some(NEGATION), Meaning::Plus(constant)),
            _ => return None,
        };
        let input = before.map_or(Some(x.clone()), |before| self.activated(before, x))?;
        let result =
            self.pending(&names::kind(call), &input, meaning, rules::trained(call, Some(Family::Broadcast)))?;
        if call.op() != "Max" {
            return Some(result);
        }
        // max(x, t) = x + relu(t − x)
        let excess = self.activated(Activation::Relu, &result)?;
        Some(Signal { layer: self.add(Op::Add, &[x.layer, excess.layer])?, ..excess })
    }

    /// Arithmetic with a constant. What it becomes depends on its neighbours, so for now it is opaque.
    pub fn pending(&mut self, kind: &str, x: &Signal, meaning: Meaning, counted: Vec<Constant>) -> Option<Signal> {
        let shape = self.layers[x.layer].shape.clone();
        let params = counted.iter().map(|constant| constant.len() as u64).sum();
        let signal = self.elementwise(Op::Opaque(Opaque { kind: kind.to_owned(), shape, params, macs: Some(0) }), x)?;
        self.layers[signal.layer].meaning = Some(meaning);
        self.layers[signal.layer].counted = counted;
        Some(signal)
    }

    /// relu(x) + slope · min(x, 0), with a learned slope.
    pub fn parametric_relu(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        let slope = self.for_each_channel(call.constant(1)?, x)?;
        let scale = LayerScale { init: FIRST_SLOPE, is_shared: slope.len() == 1, ..LayerScale::default() };
        let positive = self.activated(Activation::Relu, x)?;
        let negative = self.activated(clamp(f64::NEG_INFINITY, 0.0)?, x)?;
        let negative = self.with_tensors(Op::LayerScale(scale), negative.layer, vec![slope])?;
        Some(Signal { layer: self.add(Op::Add, &[positive.layer, negative])?, ..positive })
    }

    /// A constant that is broadcast over `signal`, as one number or one for each of the layer's channels.
    fn for_each_channel(&self, constant: &Constant, signal: &Signal) -> Option<Constant> {
        let flat = constant.reshaped(vec![constant.len()]);
        if constant.len() == 1 {
            return Some(flat);
        }
        let mut view = signal.view.clone()?;
        if self.is_reordered_vector(signal) {
            return (constant.dims.last() == Some(&constant.len())).then(|| fold::vector_in_stored_order(&flat, &view));
        }
        // One sample may go without its batch axis.
        if matches!(view.dims.len(), 1 | 3) && self.batch == 1 {
            view = view.with_rank(view.dims.len() + 1);
        }
        let rank = view.dims.len();
        let axis = self.channel_axis(&Signal { layer: signal.layer, view: Some(view) })?;
        (constant.dims.iter().rev().nth(rank.checked_sub(1 + axis)?) == Some(&constant.len())).then_some(flat)
    }
}

/// Files write a missing bound as the largest float.
pub fn clamp(min: f64, max: f64) -> Option<Activation> {
    let bound = |value: f64| if value.abs() >= 1e38 { f64::INFINITY.copysign(value) } else { value };
    match (bound(min), bound(max)) {
        (0.0, 6.0) => Some(Activation::Relu6),
        (0.0, f64::INFINITY) => Some(Activation::Relu),
        (min, max) => (min < max).then_some(Activation::Clamp { min, max }),
    }
}
