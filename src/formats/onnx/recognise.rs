//! The nodes that are layers of our own. Each function gives `None` for a form that we cannot run.

use itertools::Itertools;

use super::call::{self, Call, Signal};
use super::constant::Constant;
use super::geometry::{self, Span};
use super::layer::Meaning;
use super::lower::Lowering;
use super::proto::element;
use super::rules::Family;
use super::view::View;
use super::{fold, names};
use crate::graph::{Activation, Bias, Conv, Init, Linear, Lrn, Norm, Op, Pad, Window};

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
            (_, "Expand" | "Tile" | "Resize") => x.filter(|_| call.dims(0).is_ok_and(|own| own == dims)).cloned(),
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
    fn map_behind(&mut self, x: &Signal) -> Option<(usize, usize)> {
        let x = self.settled(x);
        let axis = self.channel_axis(&x)?;
        let layer = &self.layers[x.layer];
        let is_map_flattened = layer.op == Op::Flatten && self.map(layer.inputs[0]) == self.map(x.layer);
        Some((if is_map_flattened { layer.inputs[0] } else { x.layer }, axis))
    }

    fn channels_first(&mut self, x: &Signal) -> Option<usize> {
        match self.map_behind(x)? {
            (layer, 1) => Some(layer),
            _ => Some(self.laid_out(x)),
        }
    }

    /// A new layer as the file sees it, if that is the shape that the file expects.
    fn seen(&self, layer: usize, axis: usize, dims: &[usize]) -> Option<Signal> {
        let view = View::of_map(self.map(layer)?, axis);
        let long = |dims: &[usize]| dims.iter().copied().filter(|&size| size != 1).collect_vec();
        (long(&view.dims) == long(dims)).then(|| Signal { layer, view: Some(view.reshaped(dims.to_vec())) })
    }

    fn elementwise(&mut self, op: Op, x: &Signal) -> Option<Signal> {
        Some(Signal { layer: self.add(op, &[x.layer])?, view: x.view.clone() })
    }

    fn with_tensors(&mut self, op: Op, input: usize, tensors: Vec<Constant>) -> Option<usize> {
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
        match map.and_then(|map| view.as_shuffle(map)) {
            Some((groups, axis)) => self.add(Op::Shuffle { groups }, &[layer]).and_then(|it| self.seen(it, axis, dims)),
            None => Some(signal),
        }
    }

    fn transpose(&mut self, x: &Signal, order: &[usize]) -> Option<Signal> {
        let view = x.view.as_ref()?;
        Some(match view.transposed(order) {
            None => Signal { layer: self.laid_out(x), view: View::plain(view.dims.clone()).transposed(order) },
            view => Signal { layer: x.layer, view },
        })
    }

    fn unary(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        let activation = match call.op() {
            "Identity" | "CastLike" => return Some(x.clone()),
            "Cast" => return element::is_float(call.int("to", 1) as i32).then(|| x.clone()),
            "Dropout" => {
                let p = call.number("ratio", 1, 0.5).ok().filter(|p| (0.0..=1.0).contains(p))?;
                return self.elementwise(Op::Dropout(p), x);
            }
            "LRN" => return self.local_response_norm(call, x),
            "HardSigmoid" => return self.hard_sigmoid(call, x),
            "Relu" => Activation::Relu,
            "Tanh" => Activation::Tanh,
            "Sigmoid" => Activation::Sigmoid,
            "HardSwish" => Activation::Hardswish,
            "Swish" if call.float("alpha", 1.0) == 1.0 => Activation::Silu,
            "Clip" => match (call.number("min", 1, f64::MIN).ok()?, call.number("max", 2, f64::MAX).ok()?) {
                (0.0, 6.0) => Activation::Relu6,
                (0.0, 1e38..) => Activation::Relu,
                _ => return None,
            },
            _ => return None,
        };
        self.elementwise(Op::Activation(activation), x)
    }

    /// Ours has a slope of a sixth, so another slope, such as Keras's fifth, is a scale before it.
    fn hard_sigmoid(&mut self, call: &Call<'_>, x: &Signal) -> Option<Signal> {
        if call.float("beta", 0.5) != 0.5 {
            return None;
        }
        let scale = 6.0 * call.float("alpha", 0.2);
        let mut x = x.clone();
        if (scale - 1.0).abs() > 1e-5 {
            let shape = self.layers[x.layer].shape.clone();
            let scaled = Meaning::Times(Constant::scalar(scale));
            let op = Op::Opaque(crate::graph::Opaque { kind: "mul".to_owned(), shape, params: 0, macs: Some(0) });
            x = self.unnamed(|this| this.elementwise(op, &x))?;
            self.layers[x.layer].meaning = Some(scaled);
        }
        self.elementwise(Op::Activation(Activation::Hardsigmoid), &x)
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
        let window = geometry::planar(&geometry::windows(call, Some(&weights.dims[2..])).ok()?)?;
        let out = dims[1];
        let groups = call.int("group", 1) as usize;
        let (tensors, bias) = weight_and_bias(call, weights.clone(), out, 1.0)?;
        let input = self.channels_first(x)?;
        let op = match self.layers[input].shape.dims() {
            [_] if window == Window::POINT && groups == 1 => Op::Linear(Linear { out, bias, init: Init::Uniform }),
            _ => Op::Conv(Conv { out, window: Window { ceil_mode: false, ..window }, groups, bias, init: Init::He }),
        };
        self.with_tensors(op, input, tensors).and_then(|layer| self.seen(layer, 1, dims))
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
            let conv = Conv { out, window: Window::POINT, groups: 1, bias, init: Init::He };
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

    fn reduce(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let axes = geometry::reduced_axes(call).ok()?;
        let view = x.view.as_ref()?;
        let takes_all_pixels = |&[batch, channels, height, width]: &[usize; 4]| {
            let is_row = view.dims == [batch, channels, height * width] && axes == [2];
            let is_unbatched = batch == 1 && view.dims == [channels, height, width] && axes.iter().sorted().eq(&[1, 2]);
            view.is_plain() && (is_row || is_unbatched)
        };
        let (input, axis, reduced) = if self.map(x.layer).as_ref().is_some_and(takes_all_pixels) {
            (x.layer, 1, [true, true])
        } else {
            let (input, axis) = self.map_behind(x).filter(|_| view.dims.len() == 4)?;
            let spatial = if axis == 1 { [2, 3] } else { [1, 2] };
            if !axes.iter().all(|axis| spatial.contains(axis)) {
                return None;
            }
            (input, axis, spatial.map(|it| axes.contains(&it)))
        };
        let size = self.layers[input].shape.size();
        let kernel = [0, 1].map(|axis| if reduced[axis] { size[axis] } else { 1 });
        let op = match call.op() {
            "GlobalAveragePool" | "ReduceMean" => Op::AdaptiveAvgPool([size[0] / kernel[0], size[1] / kernel[1]]),
            "GlobalMaxPool" | "ReduceMax" => Op::MaxPool(Window { kernel, stride: kernel, ..Window::POINT }),
            _ => return None,
        };
        self.add(op, &[input]).and_then(|layer| self.seen(layer, axis, dims))
    }

    /// The layers of a join's inputs, and the axis on which all of them have their channels.
    fn side_by_side(&mut self, call: &Call<'_>) -> Option<(Vec<usize>, usize)> {
        let signals = (0..call.inputs.len()).map(|index| call.signal(index)).collect::<Option<Vec<_>>>()?;
        let signals = signals.into_iter().map(|signal| self.settled(signal)).collect_vec();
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
        let (inputs, axis) = self.side_by_side(call).filter(|&(_, axis)| call.axis(1).is_ok_and(|own| own == axis))?;
        self.add(Op::Concat, &inputs).and_then(|layer| self.seen(layer, axis, dims))
    }

    fn arithmetic(&mut self, call: &Call<'_>, dims: &[usize]) -> Option<Signal> {
        let x = call.signals().find(|signal| signal.view.as_ref().is_some_and(|view| view.dims == dims))?;
        let (op, neutral) = match (call.op(), call.inputs.len()) {
            ("Add", 2) | ("Sum", 2..) => (Op::Add, 0.0),
            ("Mul", 2) => (Op::Scale, 1.0),
            _ => return None,
        };
        if let Some(constant) = call.constants().next() {
            let changes_nothing =
                call.inputs.len() == 2 && constant.name.is_none() && constant.single() == Some(neutral);
            return changes_nothing.then(|| x.clone());
        }
        if call.signals().map(|signal| (&signal.view, &self.layers[signal.layer].shape)).all_equal() {
            let layer = self.add(op, &call.signals().map(|signal| signal.layer).collect_vec())?;
            return Some(Signal { layer, view: x.view.clone() });
        }
        let is_same_rank = call.all_dims().ok()?.iter().all(|own| own.len() == dims.len());
        let (mut inputs, axis) = self.side_by_side(call).filter(|_| is_same_rank)?;
        // The gate goes second.
        inputs.sort_by_key(|&input| self.layers[input].shape.size() == [1, 1]);
        self.add(op, &inputs).and_then(|layer| self.seen(layer, axis, dims))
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
        let pad = Pad { channels: [0, 0], size: [crop(rows, height), crop(columns, width)] };
        if pad != Pad::default() {
            layer = self.add(Op::Pad(pad), &[layer])?;
        }
        let window = Window { stride: [rows.step as usize, columns.step as usize], ..Window::POINT };
        if window != Window::POINT {
            layer = self.add(Op::AvgPool { window, count_include_pad: true }, &[layer])?;
        }
        self.seen(layer, axis, dims)
    }

    fn pad(&mut self, call: &Call<'_>, x: &Signal, dims: &[usize]) -> Option<Signal> {
        let padding = geometry::padding(call).ok()?;
        if padding.iter().all(|sides| *sides == [0, 0]) {
            return Some(x.clone());
        }
        let is_zeros =
            call.text("mode").is_none_or(|mode| mode == "constant") && call.number("value", 2, 0.0).ok()? == 0.0;
        let (input, axis) = self.map_behind(x).filter(|_| is_zeros)?;
        let [[0, 0], [before @ (0..), after @ (0..)], rows, columns] = in_map_order(&padding, axis, [0, 0]) else {
            return None;
        };
        let pad = Pad { channels: [before as usize, after as usize], size: [rows, columns] };
        self.add(Op::Pad(pad), &[input]).and_then(|layer| self.seen(layer, axis, dims))
    }
}

/// A setting for each axis, as N, C, H and W.
fn in_map_order<T: Copy>(settings: &[T], channel_axis: usize, missing: T) -> [T; 4] {
    let order = if channel_axis == 1 { [0, 1, 2, 3] } else { [0, 3, 1, 2] };
    order.map(|axis| settings.get(axis).copied().unwrap_or(missing))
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
        if !bias.is_made_of_zeros() {
            tensors.push(scaled(bias.reshaped(vec![bias.len()]).expanded(vec![out]), beta));
        }
    }
    let bias = Bias::fixed(tensors.len() == 2);
    Some((tensors, bias))
}
