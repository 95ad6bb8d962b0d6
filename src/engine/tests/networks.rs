//! Small networks that between them use every kernel, on awkward geometry.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::graph::{Activation, Graph};
use crate::preset::{Choices, Preset};
use crate::yaml::File;

/// `layers` after a 1×1 convolution, so that their input gradients matter, and before a linear layer.
pub fn wrapped(input: [usize; 3], layers: &str) -> Option<Graph> {
    let [channels, height, width] = input;
    let text = format!(
        "input: [2, {height}, {width}]\nlayers: [conv: {{out: {channels}, kernel: 1}}, {layers}, flatten, linear: 3]"
    );
    Preset::parse(&File::built_in("test.yaml", &text))
        .unwrap()
        .build(&Choices::default())
        .ok()
        .map(|network| network.graph)
}

fn drawn(count: usize, seed: u64, draw: impl Fn(&mut Pcg64Mcg) -> ([usize; 3], String)) -> Vec<(String, Graph)> {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let attempts = std::iter::repeat_with(|| draw(&mut random)).take(20 * count);
    let built: Vec<_> = attempts
        .filter_map(|(input, layers)| Some((format!("{input:?} {layers}"), wrapped(input, &layers)?)))
        .take(count)
        .collect();
    assert_eq!(built.len(), count);
    built
}

fn pair(random: &mut Pcg64Mcg, low: usize, high: usize) -> [usize; 2] {
    [(); 2].map(|()| random.random_range(low..=high))
}

pub fn convolutions() -> Vec<(String, Graph)> {
    drawn(40, 1, |random| {
        let (groups, [inputs, outputs]) = match random.random_range(0..4) {
            0 => (random.random_range(2..20), [1, 1]),
            1 => (random.random_range(2..4), pair(random, 1, 9)),
            _ => (1, pair(random, 1, 19)),
        };
        let [size, kernel, stride, dilation, padding] =
            [(1, 7), (1, 4), (1, 3), (1, 2), (0, 3)].map(|(low, high)| pair(random, low, high));
        let padding = if random.random_ratio(1, 4) { "same".to_owned() } else { format!("{padding:?}") };
        let geometry = format!("kernel: {kernel:?}, stride: {stride:?}, dilation: {dilation:?}, padding: {padding}");
        (
            [groups * inputs, size[0], size[1]],
            format!("conv: {{out: {}, groups: {groups}, {geometry}}}", groups * outputs),
        )
    })
}

/// Wide enough for Winograd's method, for summing in several goes, and for tasks to split by channels.
pub fn wide_convolutions() -> Vec<(String, Graph)> {
    listed(&[
        ([16, 8, 8], "conv: {out: 16, kernel: 3, padding: 1}"),
        ([18, 6, 6], "residual: [conv: {out: 18, kernel: 3, padding: 1}]"),
        ([12, 10, 9], "conv: {out: 21, kernel: 3, padding: [0, 2]}"),
        ([64, 4, 4], "conv: {out: 48, kernel: 3, padding: 1}"),
        ([70, 9, 7], "conv: {out: 83, kernel: 3, padding: 1}, batch_norm, relu, conv: {out: 32, kernel: 3}"),
        ([96, 3, 2], "conv: {out: 72, kernel: 3, stride: 2, padding: 1, groups: 3}"),
        ([40, 3, 3], "conv: {out: 80, kernel: 3, padding: 1, groups: 10}"),
        ([3, 2, 2], "rescale: {shift: 30}, batch_norm"),
        ([137, 2, 1], "conv: {out: 141, kernel: [2, 1]}"),
        ([32, 3, 3], "conv: {out: 32, kernel: 3, padding: 1, groups: 32}"),
    ])
}

/// Wide enough for a GPU's tiles in shared memory, with ragged edges.
#[cfg(unix)]
pub fn tiled_convolutions() -> Vec<(String, Graph)> {
    listed(&[
        ([45, 4, 3], "residual: [conv: {out: 45, kernel: 3, padding: 1}]"),
        ([43, 5, 6], "conv: {out: 91, kernel: [3, 2], stride: [2, 1], dilation: [1, 2], padding: [2, 0]}"),
        ([88, 3, 5], "conv: {out: 94, kernel: [1, 2], dilation: 2, padding: [1, 3], groups: 2}"),
        ([93, 2, 2], "conv: {out: 50, kernel: 1}"),
        ([29, 8, 7], "conv: {out: 30, kernel: 3, stride: 2, padding: 1}"),
    ])
}

/// Every kind of step, on maps large enough that a GPU cuts their sums into slices.
#[cfg(unix)]
pub fn every_layer() -> Graph {
    let layers = "batch_norm, silu, conv: {out: 6, kernel: 3, padding: 1}, tanh, local_response_norm: 3, \
        max_pool: {kernel: 2, stride: 1}, inverted_residual: {out: 6, hidden: 10, act: silu, se: 2, drop: 0.25}, \
        basic_block: {out: 9, stride: 2, shortcut: pad}, group_norm: 3, gelu, \
        conv: {out: 6, kernel: 1, standardise: 0.3}, layer_scale: {init: 2, shared: true}, avg_pool: 2, dropout: 0.25";
    wrapped([5, 10, 10], layers).expect(layers)
}

pub fn pools() -> Vec<(String, Graph)> {
    drawn(24, 2, |random| {
        let [size, kernel, stride, padding] =
            [(1, 9), (1, 4), (1, 3), (0, 2)].map(|(low, high)| pair(random, low, high));
        let geometry = format!(
            "kernel: {kernel:?}, stride: {stride:?}, padding: {padding:?}, ceil_mode: {}",
            random.random::<bool>()
        );
        let layer = match random.random_range(0..5) {
            0 => format!("adaptive_avg_pool: {kernel:?}"),
            1 | 2 => format!("max_pool: {{{geometry}}}"),
            _ => format!("avg_pool: {{{geometry}, count_include_pad: {}}}", random.random::<bool>()),
        };
        ([random.random_range(1..10), size[0], size[1]], layer)
    })
}

const SCALINGS: [&str; 8] = [
    "batch_norm",
    "layer_norm",
    "group_norm: {groups: 1, weight: false}",
    "layer_scale: 0.7",
    "layer_scale: {init: 0.7, bias: true, shared: true}",
    "layer_scale: {weight: false, bias: true}",
    "leaky_relu: 0.2",
    "rescale: {scale: -1.5, shift: 0.2}",
];

/// The layers from after 2019, and the general ones that the rarer of those are made of.
pub fn modern_layers() -> Vec<(String, Graph)> {
    listed(&[
        ([6, 3, 2], "gelu, gelu_tanh, mish, softplus"),
        ([6, 3, 2], "elu: 0.7, leaky_relu: -0.5, clamp: {min: 0.1, max: 0.8}"),
        ([4, 2, 2], "power: 3, tanh, power: 2, rescale: {shift: 0.5}, power: 0.5, power: -1, power: -1.5"),
        ([32, 5, 4], "group_norm: 2, relu, group_norm: {groups: 32, bias: false}, conv: {out: 5, kernel: 1}"),
        ([40, 2, 3], "layer_norm, gelu, flatten, layer_norm"),
        ([12, 2, 3], "channel_softmax: {size: 3, spacing: 2}, channel_sum: {size: 2, spacing: 3}, relu"),
        ([12, 3, 2], "channel_max: 2, channel_repeat: {size: 3, spacing: 2}, channel_mean: {size: 2, spacing: 9}"),
        ([5, 3, 4], "gate: [concat: [[channel_mean], [channel_max]], conv: {out: 1, kernel: 1}, sigmoid]"),
        ([5, 3, 4], "add: [[adaptive_max_pool: [3, 1]], [channel_sum], [adaptive_avg_pool: 1]], relu"),
        ([5, 3, 4], "gate: [adaptive_avg_pool: [1, 4], tanh], gate: [channel_mean, adaptive_avg_pool: 1]"),
        ([3, 2, 3], "upsample: [2, 3], adaptive_max_pool: [3, 4]"),
        (
            [3, 4, 3],
            "upsample: {size: [7, 2], mode: bilinear}, upsample: {scale: 2, mode: bilinear, align_corners: true}",
        ),
        ([3, 4, 5], "pad: {height: [1, 3], width: 2, mode: reflect}, blur_pool: {kernel: 3, stride: 2}"),
        (
            [3, 2, 3],
            "pad: {height: 3, mode: replicate}, pad: {width: [3, 1], mode: circular}, blur_pool: {kernel: 4, padding: 1}",
        ),
        ([32, 2, 4], "reshape: {shape: [128, 1, 2], axes: [32, 2, 2, 2], order: [1, 3, 0, 2]}, reshape: [8, 4, 8]"),
        (
            [6, 3, 3],
            "conv: {out: 10, kernel: 3, groups: 2, standardise: 0.4}, conv: {out: 10, kernel: [1, 1], standardise: 1}",
        ),
        (
            [9, 3, 3],
            "conv: {out: 9, kernel: 3, padding: 1, groups: 9, standardise: 1}, layer_scale: {init: 2, shared: true}",
        ),
    ])
}

/// Random nests of the layers that fuse, alias or share a gradient.
pub fn tangles() -> Vec<(String, Graph)> {
    fn list(random: &mut Pcg64Mcg, depth: usize) -> String {
        let layer = |random: &mut Pcg64Mcg| match random.random_range(0..if depth == 0 { 7 } else { 11 }) {
            0 => "batch_norm".to_owned(),
            1 => SCALINGS.choose(random).unwrap().to_string(),
            2 | 3 => Activation::PLAIN.choose(random).unwrap().name().to_owned(),
            4 | 5 => "conv: {out: in_channels, kernel: 1}".to_owned(),
            6 => ["dropout: 0.25", "stochastic_depth: 0.5", "dropout: 0"].choose(random).unwrap().to_string(),
            7 => format!("residual: [{}]", list(random, depth - 1)),
            8 => {
                format!("residual: {{branch: [{}], shortcut: [{}]}}", list(random, depth - 1), list(random, depth - 1))
            }
            9 => format!("add: [[{}], [{}], []]", list(random, depth - 1), list(random, depth - 1)),
            _ => format!("gate: [{}, sigmoid]", list(random, depth - 1)),
        };
        (0..random.random_range(1..4)).map(|_| layer(random)).collect::<Vec<_>>().join(", ")
    }
    drawn(90, 3, |random| ([3, 2, 2], list(random, 2)))
}

pub fn blocks() -> Vec<(String, Graph)> {
    listed(&[
        ([7, 3, 2], "local_response_norm: {size: 5, alpha: 2}"),
        ([6, 2, 2], "local_response_norm: {size: 4, alpha: 1, beta: 0.6, k: 2}"),
        ([4, 5, 4], "basic_block: {out: 7, stride: 2, shortcut: pad}"),
        ([32, 3, 3], "bottleneck_block: {out: 32, mid: 4, groups: 2}"),
        (
            [4, 4, 3],
            "inverted_residual: {out: 4, hidden: 8, act: hardswish, se: 2, se_squash: hardsigmoid, drop: 0.25}",
        ),
        ([6, 5, 5], "shuffle_unit: {out: 24, groups: 3, stride: 2}, shuffle_v2_unit: 24"),
        (
            [3, 3, 4],
            "dense_layer: {growth: 2, bottleneck: 2}, dense_layer: 3, inception: {c1: 1, c3r: 2, c3: 2, c5r: 1, c5: 1, pool_proj: 2}",
        ),
        ([4, 5, 4], "factorized_reduce: 4, concat: [[relu], [relu], []], slice: {start: 3, channels: 7}"),
        ([3, 2, 3], "flatten, batch_norm, silu, linear: 5, batch_norm, tanh"),
    ])
}

fn listed(cases: &[([usize; 3], &str)]) -> Vec<(String, Graph)> {
    cases
        .iter()
        .map(|&(input, layers)| (format!("{input:?} {layers}"), wrapped(input, layers).expect(layers)))
        .collect()
}
