//! Each layer as its plainest definition, in double precision: the twin that the kernels are held against.

use itertools::iproduct;

use crate::digest::seed_from;
use crate::graph::{Channelwise, ChannelwiseKind, Graph, NodeId, Op, Window, adaptive_range, binomial_filter};

pub type Tensors = std::collections::HashMap<String, Vec<f64>>;

/// N×C×H×W.
#[derive(Clone)]
pub struct Values {
    pub shape: [usize; 4],
    pub data: Vec<f64>,
}

impl Values {
    fn from_fn(shape: [usize; 4], value: impl Fn([usize; 4]) -> f64) -> Self {
        let [n, c, h, w] = shape;
        Self { shape, data: iproduct!(0..n, 0..c, 0..h, 0..w).map(|at| value(at.into())).collect() }
    }

    fn at(&self, [n, c, y, x]: [usize; 4]) -> f64 {
        self.data[((n * self.shape[1] + c) * self.shape[2] + y) * self.shape[3] + x]
    }

    /// With each side of 1 stretched.
    fn broadcast(&self, at: [usize; 4]) -> f64 {
        self.at(std::array::from_fn(|axis| at[axis] % self.shape[axis]))
    }

    /// `None` off the map.
    fn get(&self, n: usize, c: usize, y: isize, x: isize) -> Option<f64> {
        let inside = (0..self.shape[2] as isize).contains(&y) && (0..self.shape[3] as isize).contains(&x);
        inside.then(|| self.at([n, c, y as usize, x as usize]))
    }

    pub fn channel(&self, c: usize) -> impl Iterator<Item = f64> + Clone {
        iproduct!(0..self.shape[0], 0..self.shape[2], 0..self.shape[3]).map(move |(n, y, x)| self.at([n, c, y, x]))
    }
}

pub fn mean_and_variance(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}

fn window_at(window: Window, y: usize, x: usize) -> impl Iterator<Item = (isize, isize)> + Clone {
    let along = move |axis: usize, out: usize| {
        (0..window.kernel[axis]).map(move |tap| {
            (out * window.stride[axis] + tap * window.dilation[axis]) as isize - window.padding[axis][0] as isize
        })
    };
    iproduct!(along(0, y), along(1, x))
}

fn is_kept(seed: u32, sample: usize, element: usize, p: f64) -> bool {
    let scramble = |bits: u32| {
        let bits = (bits ^ (bits >> 16)).wrapping_mul(0x7feb_352d);
        let bits = (bits ^ (bits >> 15)).wrapping_mul(0x846c_a68b);
        bits ^ (bits >> 16)
    };
    let sample = scramble((sample as u32).wrapping_mul(0x9e37_79b9).wrapping_add(seed));
    f64::from(scramble(sample.wrapping_add(element as u32)) >> 8) < (1.0 - p) * f64::from(1 << 24)
}

/// Every node's values. `training` holds the dropout seed.
pub fn forward(graph: &Graph, tensors: &Tensors, input: &Values, training: Option<u32>) -> Vec<Values> {
    let mut values = vec![input.clone()];
    for (id, _) in graph.layers() {
        values.push(layer(graph, id, tensors, &values, training));
    }
    values
}

pub fn layer(graph: &Graph, id: NodeId, tensors: &Tensors, values: &[Values], training: Option<u32>) -> Values {
    let node = &graph.nodes[id];
    let input = &values[node.inputs[0]];
    let [channels, height, width] = node.shape.chw();
    let tensor = |suffix: &str| tensors.get(&format!("{}.{suffix}", node.path)).map_or(&[][..], Vec::as_slice);
    let weight = tensor("weight");
    let bias = tensor("bias");
    let statistics = |c: usize| match training {
        Some(_) => mean_and_variance(input.channel(c)),
        None => (tensor("running_mean")[c], tensor("running_var")[c]),
    };
    let statistics: Vec<_> = (0..channels).filter(|_| matches!(node.op, Op::BatchNorm(_))).map(statistics).collect();
    let scaled = |c: usize, value: f64| {
        let of_channel = |tensor: &[f64]| tensor.get(c).or(tensor.first()).copied();
        value * of_channel(weight).unwrap_or(1.0) + of_channel(bias).unwrap_or(0.0)
    };
    let others = || node.inputs.iter().map(|&input| &values[input]);
    Values::from_fn([input.shape[0], channels, height, width], |at @ [n, c, y, x]| match node.op {
        Op::Conv(_) | Op::Linear(_) => {
            let conv = node.op.as_conv().unwrap();
            let inputs = input.shape[1] / conv.groups;
            let first = c / (channels / conv.groups) * inputs;
            let seen = iproduct!(first..first + inputs, window_at(conv.window, y, x))
                .map(|(c, (y, x))| input.get(n, c, y, x).unwrap_or(0.0));
            let filter = &weight[c * inputs * conv.window.taps()..][..inputs * conv.window.taps()];
            let (mean, factor) = conv.standardise.map_or((0.0, 1.0), |standardise| {
                let (mean, variance) = mean_and_variance(filter.iter().copied());
                (mean, standardise.gain / (variance + standardise.eps).sqrt())
            });
            seen.zip(filter).map(|(x, w)| x * (w - mean) * factor).sum::<f64>() + bias.get(c).unwrap_or(&0.0)
        }
        Op::LayerScale(_) => scaled(c, input.at(at)),
        Op::SampleNorm(norm) => {
            let size = channels / norm.groups.unwrap_or(1);
            let (rows, columns) = if norm.groups.is_some() { (0..height, 0..width) } else { (y..y + 1, x..x + 1) };
            let members = iproduct!(c / size * size..(c / size + 1) * size, rows, columns);
            let (mean, variance) = mean_and_variance(members.map(|(c, y, x)| input.at([n, c, y, x])));
            scaled(c, (input.at(at) - mean) / (variance + norm.eps).sqrt())
        }
        Op::Channelwise(channelwise) => across_channels(channelwise, input, at),
        Op::BlurPool(window) => {
            let [rows, columns] = window.kernel.map(binomial_filter);
            let taps = window_at(window, y, x).zip(iproduct!(rows, columns));
            taps.map(|((y, x), (row, column))| row * column * input.get(n, c, y, x).unwrap_or(0.0)).sum()
        }
        Op::Upsample(upsample) => {
            let rows = upsample.mode.sources(y, height, input.shape[2]);
            let columns = upsample.mode.sources(x, width, input.shape[3]);
            iproduct!(rows, columns).map(|((y, row), (x, column))| row * column * input.at([n, c, y, x])).sum()
        }
        Op::AdaptiveMaxPool(_) => {
            let region = iproduct!(adaptive_range(y, height, input.shape[2]), adaptive_range(x, width, input.shape[3]));
            region.map(|(y, x)| input.at([n, c, y, x])).fold(f64::MIN, f64::max)
        }
        Op::Reshape(ref reshape) => {
            let mut rest = (c * height + y) * width + x;
            let mut source = n * channels * height * width;
            for (count, stride) in reshape.loops().into_iter().rev() {
                source += rest % count * stride;
                rest /= count;
            }
            input.data[source]
        }
        Op::BatchNorm(norm) => {
            (input.at(at) - statistics[c].0) / (statistics[c].1 + norm.eps).sqrt() * weight[c] + bias[c]
        }
        Op::LocalResponseNorm(lrn) => {
            let near = (0..channels).filter(|&other| other + lrn.size / 2 >= c && other <= c + (lrn.size - 1) / 2);
            let squares: f64 = near.map(|other| input.at([n, other, y, x]).powi(2)).sum();
            input.at(at) / (lrn.k + lrn.alpha * squares / lrn.size as f64).powf(lrn.beta)
        }
        Op::Activation(activation) => activation.apply(input.at(at)),
        Op::MaxPool(window) => {
            window_at(window, y, x).filter_map(|(y, x)| input.get(n, c, y, x)).fold(f64::MIN, f64::max)
        }
        Op::AvgPool { window, count_include_pad } => {
            let end = |axis: usize| (input.shape[2 + axis] + window.padding[axis][1]) as isize;
            let counted = |&(y, x): &(isize, isize)| {
                if count_include_pad { y < end(0) && x < end(1) } else { input.get(n, c, y, x).is_some() }
            };
            mean_and_variance(
                window_at(window, y, x).filter(counted).map(|(y, x)| input.get(n, c, y, x).unwrap_or(0.0)),
            )
            .0
        }
        Op::AdaptiveAvgPool(_) => {
            let region = iproduct!(adaptive_range(y, height, input.shape[2]), adaptive_range(x, width, input.shape[3]));
            mean_and_variance(region.map(|(y, x)| input.at([n, c, y, x]))).0
        }
        Op::Flatten => input.data[n * channels + c],
        Op::Dropout(p) | Op::StochasticDepth(p) => training.map_or(input.at(at), |seed| {
            let element = if matches!(node.op, Op::Dropout(_)) { (y * width + x) * channels + c } else { 0 };
            f64::from(is_kept(seed ^ seed_from(0, &node.path) as u32, n, element, p)) * input.at(at) / (1.0 - p)
        }),
        Op::Add => others().map(|values| values.broadcast(at)).sum(),
        Op::Concat => others()
            .flat_map(|values| (0..values.shape[1]).map(move |c| (values, c)))
            .nth(c)
            .map(|(values, c)| values.at([n, c, y, x]))
            .unwrap(),
        Op::Scale => others().map(|values| values.broadcast(at)).product(),
        Op::Slice { start, .. } => input.at([n, start + c, y, x]),
        Op::Shuffle { groups } => input.at([n, c % groups * (channels / groups) + c / groups, y, x]),
        Op::Pad(pad) => {
            let source = c.checked_sub(pad.channels[0]).filter(|&c| c < input.shape[1]);
            let place = pad.source(0, y, input.shape[2]).zip(pad.source(1, x, input.shape[3]));
            source.zip(place).map_or(0.0, |(c, (y, x))| input.at([n, c, y, x]))
        }
        Op::Input | Op::Opaque(_) => unreachable!(),
    })
}

fn across_channels(channelwise: Channelwise, input: &Values, [n, c, y, x]: [usize; 4]) -> f64 {
    let size = channelwise.set_size(input.shape[1]);
    let spacing = channelwise.spacing;
    let set_of_member = c / (size * spacing) * spacing + c % spacing;
    let members = |set: usize| {
        (0..size).map(move |member| input.at([n, (set / spacing * size + member) * spacing + set % spacing, y, x]))
    };
    match channelwise.kind {
        ChannelwiseKind::Mean => mean_and_variance(members(c)).0,
        ChannelwiseKind::Sum => members(c).sum(),
        ChannelwiseKind::Max => members(c).fold(f64::MIN, f64::max),
        ChannelwiseKind::Softmax => input.at([n, c, y, x]).exp() / members(set_of_member).map(f64::exp).sum::<f64>(),
        ChannelwiseKind::Repeat => input.at([n, set_of_member, y, x]),
    }
}

pub fn cross_entropy(logits: &Values, labels: &[u32]) -> f64 {
    let rows = logits.data.chunks(logits.shape[1]).zip(labels);
    rows.map(|(row, &label)| row.iter().map(|logit| logit.exp()).sum::<f64>().ln() - row[label as usize]).sum::<f64>()
        / labels.len() as f64
}
