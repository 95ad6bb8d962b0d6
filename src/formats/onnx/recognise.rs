//! The nodes that are layers of our own. Each function gives `None` for a form that we cannot run.

use itertools::Itertools;

use super::arithmetic::{NEGATION, RECIPROCAL, clamp};
use super::call::{self, Call, Signal};
use super::constant::{Constant, Derivation};
use super::geometry::{self, Span, in_map_order};
use super::layer::Meaning;
use super::lower::Lowering;
use super::proto::element;
use super::resample::is_blur;
use super::rules::Family;
use super::view::View;
use super::{fold, names};
use crate::graph::{Activation, Bias, Conv, Init, LayerScale, Linear, Lrn, Norm, Op, Pad, Shape, Standardise, Window};

impl Lowering<'_> {
    pub fn recognise(&mut self, call: &Call<'_>, family: Family, shapes: &[Vec<usize>]) -> Option<Vec<Signal>> {
        let dims = &shapes[0][..];
        let x = call.signal(0);
        let signal = match (family, call.op()) {
            (_, "Slice" | "Split") => {
                let parts = geometry::spans(call).ok()?;
                return parts.iter().zip(shapes).map(|(spans, dims)| self.slice(x?, spans, dims)).collect();
            }
            (Family::Reshape, _) => self.reshape(x?, dims),
            (Family::Unary, _) => self.unary(call, x?),
            (_, "Where") => self.guarded_softplus(call),
            (Family::Broadcast, _) => self.arithmetic(call, dims),
            (Family::Reduce, _) => self.reduce(call, x?, dims),
            (_, "Conv") => self.conv(call, x?, dims),
            (_, "Gemm" | "MatMul") => self.linear(call, x?, dims),
            (_, "BatchNormalization") => self.batch_norm(call, x?),
            (_, "MaxPool" | "AveragePool") => self.pool(call, x?, dims),
            (_, "Concat") => self.concat(call, dims),
            (_, "Gather") => self.gather(call, x?, dims),
            (_, "Pad") => self.pad(call, x?, dims),
            (_, "Transpose") => self.transpose(x?, &geometry::permutation(call).ok()?),
            (_, "LayerNormalization" | "InstanceNormalization" | "GroupNormalization") => self.sample_norm(call, x?),
            (_, "PRelu") => self.parametric_relu(call, x?),
            (_, "Expand") => self.stretched(x?, dims),
            (_, "Resize" | "Upsample") => self.resize(call, x?, dims),
            (_, "DepthToSpace" | "SpaceToDepth") => self.regroup(call, x?, dims),
            (_, "Tile") => x.filter(|_| call.dims(0).is_ok_and(|own| own == dims)).cloned(),
            _ => None,
        };
        Some(vec![signal?])
    }

    /// PyTorch spells an uneven adaptive pool as a dozen gathers and sums, so each of its nodes that gives a map is
    /// taken for the whole pool. Only the last of them is read from outside.
    pub fn adaptive_pool(&mut self, call: &Call<'_>, dims: &[usize]) -> Option<Vec<Signal>> {
        let first = call.signals().next().filter(|_| names::is_in_adaptive_pool(call.node))?;
        let x = call.node.input.iter().find_map(|name| self.pooled.get(name)).unwrap_or(first).clone();
        self.pooled.insert(call.node.output.first()?.clone(), x.clone());
        let &[_, _, height, width] = dims else { return None };
        let is_map = x.view.as_ref()?.dims.get(..2) == Some(&dims[..2]) && call.op() != "Transpose";
        if !is_map {
            return None;
        }
        let input = self.channels_first(&x)?;
        let layer = self.add(Op::AdaptiveAvgPool([height, width]), &[input])?;
        Some(vec![self.seen(layer, 1, dims)?])
    }

    /// The layer behind a signal that the file sees as a map, and the axis of its channels.
    pub fn map_behind(&mut self, x: &Signal) -> Option<(usize, usize)> {
        let x = self.settled(x);
        let axis = self.channel_axis(&x)?;
        Some((self.unflattened(x.layer), axis))
    }

    fn channels_first(&mut self, x: &Signal) -> Option<usize> {
        match self.map_behind(x)? {
            (layer, 1) => Some(layer),
            _ => Some(self.laid_out(x)),
        }
    }

    /// A new layer as the file sees it, if that is the shape that the file expects.
    pub fn seen(&self, layer: usize, axis: usize, dims: &[usize]) -> Option<Signal> {
        let view = View::of_map(self.map(layer)?, axis);
        let long = |dims: &[usize]| dims.iter().copied().filter(|&size| size != 1).collect_vec();
        (long(&view.dims) == long(dims)).then(|| Signal { layer, view: Some(view.reshaped(dims.to_vec())) })
    }

    pub fn elementwise(&mut self, op: Op, x: &Signal) -> Option<Signal> {
        Some(Signal { layer: self.add(op, &[x.layer])?, view: x.view.clone() })
    }

    pub fn activated(&mut self, activation: Activation, x: &Signal) -> Option<Signal> {
        let is_finite = matches!(activation, Activation::Clamp { .. })
            || activation.settings().iter().all(|(_, value)| value.is_finite());
        is_finite.then(|| self.elementwise(Op::Activation(activation), x))?
    }

    pub fn with_tensors(&mut self, op: Op, input: usize, tensors: Vec<Constant>) -> Option<usize> {
        let layer = self.add(op, &[input])?;
        self.layers[layer].tensors = tensors;
        Some(layer)
    }

    fn reshape(&mut self, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let view = x.view.as_ref()?.reshaped(dims.to_vec());
        let elements = self.layers[x.layer].shape.elements()?;
        let layer = if dims == [self.batch, elements] { self.flattened(x.layer)? } else { x.layer };
        let signal = Signal { layer, view: Some(view.clone()) };
        let map = self.map(layer).filter(|_| self.channel_axis(&signal).is_none());
        let Some((groups, axis)) = map.and_then(|map| view.as_shuffle(map)) else { return Some(signal) };
        let shuffled = self.add(Op::Shuffle { groups }, &[self.unflattened(layer)]);
        shuffled.and_then(|layer| self.seen(layer, axis, dims)).or(Some(signal))
    }

    fn transpose(&mut self, x: &Signal, order: &[usize]) -> Option<Signal> {
        let view = x.view.as_ref()?;
        Some(match view.transposed(order) {
            None => Signal { layer: self.laid_out(x), view: View::plain(view.dims.clone()).transposed(order) },
            view => Signal { layer: x.layer, view },
        })
    }

    fn unary(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        let setting = |name: &str, usual: f64| Some(call.float(name, usual)).filter(|value| value.is_finite());
        let activation = match call.op() {
            "Identity" | "CastLike" => return Some(x.clone()),
            "Cast" => return element::is_float(call.int("to", 1) as i32).then(|| x.clone()),
            "Dropout" => {
                let p = call.number("ratio", 1, 0.5).ok().filter(|p| (0.0..=1.0).contains(p))?;
                return self.elementwise(Op::Dropout(p), x);
            }
            "LRN" => return self.local_response_norm(call, x),
            "HardSigmoid" => return self.hard_sigmoid(call, x),
            "Softmax" => return self.softmax(call, x),
            "Selu" => {
                let elu = self.activated(Activation::Elu { alpha: setting("alpha", 1.673_263_2)? }, x)?;
                return self.activated(Activation::Rescale { scale: setting("gamma", 1.050_701)?, shift: 0.0 }, &elu);
            }
            "Relu" => Activation::Relu,
            "Tanh" => Activation::Tanh,
            "Sigmoid" => Activation::Sigmoid,
            "HardSwish" => Activation::Hardswish,
            "Mish" => Activation::Mish,
            "Softplus" => Activation::Softplus,
            "Swish" if call.float("alpha", 1.0) == 1.0 => Activation::Silu,
            "Gelu" if call.text("approximate") == Some("tanh") => Activation::GeluTanh,
            "Gelu" => Activation::Gelu,
            "LeakyRelu" => Activation::LeakyRelu { slope: setting("alpha", 0.01)? },
            "Abs" => Activation::LeakyRelu { slope: -1.0 },
            "Elu" => Activation::Elu { alpha: setting("alpha", 1.0)? },
            "Celu" if call.float("alpha", 1.0) == 1.0 => Activation::Elu { alpha: 1.0 },
            "Neg" => NEGATION,
            "Reciprocal" => RECIPROCAL,
            "Sqrt" => Activation::Power { exponent: 0.5 },
            "Clip" => clamp(call.number("min", 1, f64::MIN).ok()?, call.number("max", 2, f64::MAX).ok()?)?,
            _ => return None,
        };
        self.activated(activation, x)
    }

    /// Ours has a slope of a sixth, so another slope, such as Keras's fifth, is a scale before it.
    fn hard_sigmoid(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        if call.float("beta", 0.5) != 0.5 {
            return None;
        }
        let scale = 6.0 * call.float("alpha", 0.2);
        let mut x = x.clone();
        if (scale - 1.0).abs() > 1e-5 {
            x = self.unnamed(|this| this.pending("mul", &x, Meaning::Times(Constant::scalar(scale)), vec![]))?;
        }
        self.activated(Activation::Hardsigmoid, &x)
    }

    fn local_response_norm(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        // An even window leans the other way in ONNX.
        let size = call::size(call.int("size", 0)).ok().filter(|size| size % 2 == 1)?;
        let [alpha, beta, k] = [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)].map(|(name, or)| call.float(name, or));
        let input = self.channels_first(x)?;
        let layer = self.add(Op::LocalResponseNorm(Lrn { size, alpha, beta, k }), &[input])?;
        self.seen(layer, 1, call.dims(0).ok()?)
    }

    fn conv(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let weights = call.constant(1)?;
        let mut windows = geometry::windows(call, Some(&weights.dims[2..])).ok()?;
        let mut x = x.clone();
        // Channel attention slides a 1-D convolution down a map's channels, which here become a column.
        if windows.len() == 1 && self.map(x.layer).is_some() {
            windows.push(Window::POINT);
            x.view = x.view.map(|view| view.reshaped([&view.dims[..], &[1]].concat()));
        }
        let window = Window { ceil_mode: false, ..geometry::planar(&windows)? };
        let out = dims[1];
        let groups = call.int("group", 1) as usize;
        let (tensors, bias) = weight_and_bias(call, weights.clone(), out, 1.0)?;
        let input = self.channels_first(&x)?;
        let conv = Conv::new(out, window, groups, bias);
        let is_depthwise = groups == out && weights.dims[1] == 1;
        let layer = match (self.layers[input].shape.dims(), weights.derivation.as_deref()) {
            ([_], _) if window == Window::POINT && groups == 1 => {
                self.with_tensors(Op::Linear(Linear { out, bias, init: Init::Uniform }), input, tensors)
            }
            (_, Some(Derivation::Standardised { filters, eps, gains })) if gains.len() == out => {
                self.standardised_conv(conv, input, [filters, gains], *eps, tensors.get(1))
            }
            _ if is_depthwise && !bias.present && is_blur(weights, &window) => self.add(Op::BlurPool(window), &[input]),
            _ => self.with_tensors(Op::Conv(conv), input, tensors),
        };
        self.seen(layer?, 1, dims)
    }

    /// Learned gains become a layer scale after the convolution, which then has the bias too.
    fn standardised_conv(
        &mut self,
        conv: Conv,
        input: usize,
        [filters, gains]: [&Constant; 2],
        eps: f64,
        bias: Option<&Constant>,
    ) -> Option<usize> {
        let (gains, gain) = match gains.derivation.as_deref() {
            Some(Derivation::Scaled(gains, by)) if gains.len() == conv.out => (Some(gains), *by),
            _ => gains.made_up_value().map_or((Some(gains), 1.0), |gain| (None, call::as_written(gain))),
        };
        let conv = Conv { standardise: Some(Standardise { eps, gain }), ..conv };
        let with_bias = |first: &Constant| [first].into_iter().chain(bias).cloned().collect_vec();
        let Some(gains) = gains else { return self.with_tensors(Op::Conv(conv), input, with_bias(filters)) };
        let conv =
            self.with_tensors(Op::Conv(Conv { bias: Bias::fixed(false), ..conv }), input, vec![filters.clone()])?;
        let scale = LayerScale { has_bias: bias.is_some(), ..LayerScale::default() };
        let layer = self.with_tensors(Op::LayerScale(scale), conv, with_bias(gains))?;
        if let Some(name) = self.layers[layer].module.as_mut().and_then(|module| module.last_mut()) {
            name.push_str("_gain");
        }
        Some(layer)
    }

    fn linear(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let matrix = call.constant(1).filter(|matrix| matrix.dims.len() == 2 && call.int("transA", 0) == 0)?;
        let rows = if call.int("transB", 0) == 0 { fold::transposed(matrix, &[1, 0]) } else { matrix.clone() };
        let rows = scaled(rows, call.float("alpha", 1.0));
        let view = x.view.as_ref()?;
        let out = rows.dims[0];
        let beta = call.float("beta", 1.0);
        if view.dims.len() == 4 && self.channel_axis(x) == Some(3) && self.layers[x.layer].shape.dims().len() == 3 {
            // With the channels last, a product mixes them at each pixel.
            let (tensors, bias) = weight_and_bias(call, rows, out, beta)?;
            let conv = Conv::new(out, Window::POINT, 1, bias);
            return self.with_tensors(Op::Conv(conv), x.layer, tensors).and_then(|layer| self.seen(layer, 3, dims));
        }
        let is_whole_sample = self.layers[x.layer].shape.elements() == Some(rows.dims[1]);
        if !is_whole_sample {
            return None;
        }
        let rows = fold::in_stored_order(&rows, view);
        let (tensors, bias) = weight_and_bias(call, rows, out, beta)?;
        let input = self.unnamed(|this| this.flattened(x.layer))?;
        let layer = self.with_tensors(Op::Linear(Linear { out, bias, init: Init::Uniform }), input, tensors)?;
        self.seen(layer, 1, dims)
    }

    fn batch_norm(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        let dims = call.dims(0).ok()?;
        let tensor = |index| call.constant(index).filter(|tensor| Some(&tensor.len()) == dims.get(1)).cloned();
        let tensors: Vec<Constant> = (1..=4).map(tensor).collect::<Option<_>>()?;
        let eps = Some(call.float("epsilon", 1e-5)).filter(|eps| (0.0..=1.0).contains(eps))?;
        // ONNX's momentum is the share that is kept, and PyTorch's the share that is new.
        let momentum = ((1.0 - call.float("momentum", 0.9)).clamp(0.0, 1.0) * 1e6).round() / 1e6;
        // PyTorch writes a plain average as a momentum that would never move the statistics.
        let momentum = if momentum > 0.0 { momentum } else { Norm::default().momentum };
        let op = Op::BatchNorm(Norm { eps, momentum, ..Norm::default() });
        // Keras gives a flat layer's batch norm two more axes of one pixel.
        let view = x.view.as_ref()?;
        let flat = Signal { layer: x.layer, view: Some(view.reshaped(dims[..2].to_vec())) };
        if dims[2..].iter().all(|&size| size == 1) && self.is_reordered_vector(&flat) {
            let tensors = tensors.iter().map(|tensor| fold::vector_in_stored_order(tensor, view)).collect();
            return Some(Signal { layer: self.with_tensors(op, x.layer, tensors)?, view: x.view.clone() });
        }
        let x = self.settled(x);
        let input = if self.channel_axis(&x)? == 1 { x.layer } else { self.laid_out(&x) };
        let layer = self.with_tensors(op, input, tensors)?;
        self.seen(layer, 1, dims)
    }

    fn pool(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let window = geometry::planar(&geometry::windows(call, None).ok()?)?;
        let input = self.channels_first(x)?;
        let is_global = window.kernel == self.layers[input].shape.size() && window.padding == [[0; 2]; 2];
        let op = match call.op() {
            _ if (0..2).any(|axis| window.padding[axis][1] >= window.span(axis)) => return None,
            "MaxPool" => Op::MaxPool(window),
            _ if window.dilation != [1, 1] => return None,
            // Old files spell a global pool so, and this way it stays one at another input size.
            _ if is_global => Op::AdaptiveAvgPool([1, 1]),
            _ => {
                let is_padded = window.padding != [[0; 2]; 2];
                Op::AvgPool { window, count_include_pad: !is_padded || call.int("count_include_pad", 0) != 0 }
            }
        };
        self.add(op, &[input]).and_then(|layer| self.seen(layer, 1, dims))
    }

    /// The layers of a join's inputs, and the axis on which all of them have their channels.
    pub fn side_by_side(&mut self, signals: &[Signal]) -> Option<(Vec<usize>, usize)> {
        let signals = signals.iter().map(|signal| self.settled(signal)).collect_vec();
        let axis = signals.iter().map(|signal| self.channel_axis(signal)).all_equal_value().ok()??;
        let is_flat = signals.iter().any(|signal| self.layers[signal.layer].shape.dims().len() == 1)
            && signals.iter().all(|signal| self.layers[signal.layer].shape.size() == [1, 1]);
        let layer =
            |signal: &Signal| if is_flat { self.unnamed(|it| it.flattened(signal.layer)) } else { Some(signal.layer) };
        Some((signals.iter().map(layer).collect::<Option<_>>()?, axis))
    }

    fn concat(&mut self, call: &Call<'_>, dims: &[usize]) -> Option<Signal> {
        if call.inputs.len() == 1 {
            return call.signal(0).cloned();
        }
        let signals: Vec<Signal> =
            (0..call.inputs.len()).map(|index| call.signal(index).cloned()).collect::<Option<_>>()?;
        let own_axis = call.axis(1).ok()?;
        if dims.len() > 4 && dims[..own_axis].iter().product::<usize>() == self.batch {
            return self.stack(&signals, dims);
        }
        match self.side_by_side(&signals)? {
            (inputs, axis) if axis == own_axis => {
                self.add(Op::Concat, &inputs).and_then(|it| self.seen(it, axis, dims))
            }
            _ if dims.len() == 4 && own_axis > 0 => self.concat_as_channels(&signals, own_axis),
            _ => None,
        }
    }

    /// Joins maps along their rows or columns, by swapping those with the channels.
    fn concat_as_channels(&mut self, signals: &[Signal], axis: usize) -> Option<Signal> {
        let mut order = [0, 1, 2, 3];
        order.swap(1, axis);
        let mut inputs = Vec::new();
        for signal in signals {
            let swapped = self.transpose(signal, &order)?;
            inputs.push(self.laid_out_exactly(&swapped)?);
        }
        let layer = self.add(Op::Concat, &inputs)?;
        Some(Signal { layer, view: Some(View::plain(self.map(layer)?.into()).transposed(&order)?) })
    }

    /// Trades channels for pixels, or the other way.
    fn regroup(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let side = call::size(call.int("blocksize", 1)).ok()?.max(1);
        let &[batch, channels, height, width] = call.dims(0).ok()? else { return None };
        let (split, order) = match (call.op(), call.text("mode")) {
            ("SpaceToDepth", _) => ([batch, channels, height / side, side, width / side, side], [0, 3, 5, 1, 2, 4]),
            (_, Some("CRD")) => ([batch, dims[1], side, side, height, width], [0, 1, 4, 2, 5, 3]),
            _ => ([batch, side, side, dims[1], height, width], [0, 3, 4, 1, 5, 2]),
        };
        if Shape::new(split).elements() != Some(batch * channels * height * width) {
            return None;
        }
        let layer = self.laid_out_exactly(x)?;
        let view = View::plain(split.into()).transposed(&order)?.reshaped(dims.to_vec());
        Some(Signal { layer, view: Some(view) })
    }

    /// PyTorch guards a softplus against overflow by passing large values on, which is what ours does anyway.
    fn guarded_softplus(&self, call: &Call<'_>) -> Option<Signal> {
        let [test, x, softplus] = [call.signal(0)?, call.signal(1)?, call.signal(2)?];
        let [test_layer, softplus_layer] = [test, softplus].map(|signal| &self.layers[signal.layer]);
        let is_guard = matches!(test_layer.meaning, Some(Meaning::IsLarge))
            && softplus_layer.op == Op::Activation(Activation::Softplus)
            && [test_layer, softplus_layer].iter().all(|layer| layer.inputs == [x.layer])
            && [test, softplus].iter().all(|signal| signal.view == x.view);
        is_guard.then(|| softplus.clone())
    }

    /// Whole maps, one after another along a new axis, are stored as their concatenation is.
    fn stack(&mut self, signals: &[Signal], dims: &[usize]) -> Option<Signal> {
        let whole = |signal: &Signal| signal.view.as_ref()?.is_plain().then_some(signal.layer);
        let inputs: Vec<usize> = signals.iter().map(whole).collect::<Option<_>>()?;
        Some(Signal { layer: self.add(Op::Concat, &inputs)?, view: Some(View::plain(dims.to_vec())) })
    }

    fn gather(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let axis = call.axis(0).ok()?;
        let own = call.dims(0).ok()?;
        let mut spans = own.iter().copied().map(Span::whole).collect_vec();
        spans[axis] =
            Span { start: call::axis(call.constant(1)?.single()? as i64, own[axis]).ok()?, count: 1, step: 1 };
        self.slice(x, &spans, dims)
    }

    /// A slice of the channels, a crop, and a pool that only steps, as far as each is needed.
    fn slice(&mut self, x: &Signal, spans: &[Span], dims: &[usize]) -> Option<Signal> {
        let view = x.view.as_ref()?;
        if spans.iter().zip(&view.dims).all(|(span, &size)| span.count == size && (span.step == 1 || size == 1)) {
            return Some(Signal { layer: x.layer, view: Some(view.reshaped(dims.to_vec())) });
        }
        let x = self.settled(x);
        let mut layer = x.layer;
        let axis = self.channel_axis(&x)?;
        let [batch, channels, rows, columns] = in_map_order(spans, axis, Span::whole(1));
        let [_, all_channels, height, width] = self.map(layer)?;
        if batch != Span::whole(self.batch) || channels.step != 1 || rows.step < 1 || columns.step < 1 {
            return None;
        }
        if channels.count < all_channels {
            layer = self.add(Op::Slice { start: channels.start, channels: channels.count }, &[layer])?;
        }
        let crop = |span: Span, size: usize| {
            let end = (span.start + span.count * span.step as usize).min(size);
            [-(span.start as isize), end as isize - size as isize]
        };
        let pad = Pad { size: [crop(rows, height), crop(columns, width)], ..Pad::default() };
        if pad != Pad::default() {
            layer = self.add(Op::Pad(pad), &[layer])?;
        }
        let window = Window { stride: [rows.step as usize, columns.step as usize], ..Window::POINT };
        if window != Window::POINT {
            layer = self.add(Op::AvgPool { window, count_include_pad: true }, &[layer])?;
        }
        self.seen(layer, axis, dims)
    }
}

fn scaled(constant: Constant, by: f64) -> Constant {
    if by == 1.0 { constant } else { constant.map(move |x| x * by) }
}

fn weight_and_bias(call: &Call<'_>, weight: Constant, out: usize, beta: f64) -> Option<(Vec<Constant>, Bias)> {
    let mut tensors = vec![weight];
    if call.has(2) {
        let bias =
            call.constant(2).filter(|bias| bias.len() == 1 || bias.len() == out && bias.dims.last() == Some(&out))?;
        // An exporter may make up zeros for a layer that has no bias.
        if bias.name.is_some() || !bias.is_made_of(0.0) {
            tensors.push(scaled(bias.reshaped(vec![bias.len()]).expanded(vec![out]), beta));
        }
    }
    let bias = Bias::fixed(tensors.len() == 2);
    Some((tensors, bias))
}
