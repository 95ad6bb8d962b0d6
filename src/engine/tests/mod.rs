//! Every kernel, on every instruction set and a GPU, against its plain twin and that twin's finite differences.

mod fine_tuning;
#[cfg(unix)]
mod gpu;
mod networks;
mod twin;

use std::sync::Arc;

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use self::twin::{Tensors, Values};
use super::{Batch, Engine, Images, InLanes, Pick, Setup, initial_weights, open_cpu};
use crate::graph::{Activation, Graph, OPTIMIZER_PREFIX, Role, Weights};
use crate::run::{Optimizer, Settings};

const DROPOUT_SEED: u32 = 77;
/// Of a whole tensor's norm.
const TOLERANCE: f64 = 1e-4;

/// Asked of the processor and not of the engine, so that an engine that does not open fails its tests.
fn instruction_sets() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    let wide = [("avx512", is_x86_feature_detected!("avx512vl")), ("avx2", is_x86_feature_detected!("avx2"))];
    #[cfg(not(target_arch = "x86_64"))]
    let wide = [("neon", cfg!(target_arch = "aarch64"))];
    wide.into_iter().filter(|&(_, is_there)| is_there).map(|(set, _)| set).chain(["scalar"]).collect()
}

/// One engine for each layout of each instruction set that this processor has, on differing numbers of threads, and one
/// on a GPU.
fn engines(setup: &Setup, case: usize) -> Vec<Box<dyn Engine>> {
    let kinds = instruction_sets().into_iter().cartesian_product([InLanes::Samples, InLanes::Channels]);
    let kinds = kinds.filter(|&kind| kind != ("scalar", InLanes::Channels));
    let engines = kinds.enumerate().map(|(nth, (set, in_lanes))| {
        let setup = Setup { threads: Some(1 + (case + nth) % 3), ..setup.clone() };
        open_cpu(&setup, Some(set), Some(in_lanes)).expect(set)
    });
    #[cfg(unix)]
    let engines = engines.chain([gpu::engine(setup, case)]);
    engines.collect()
}

fn sgd(batch: usize) -> Settings {
    Settings { batch, optimizer: Optimizer::Sgd, ..Settings::default() }
}

fn doubles(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

fn norm(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value * value).sum::<f64>().sqrt()
}

#[track_caller]
fn assert_close(got: &[f32], want: &[f64], what: &str) {
    assert_within(TOLERANCE, got, want, what);
}

#[track_caller]
fn assert_within(tolerance: f64, got: &[f32], want: &[f64], what: &str) {
    assert_eq!(got.len(), want.len(), "{what}");
    let error = norm(got.iter().zip(want).map(|(&got, want)| f64::from(got) - want));
    assert!(error <= tolerance * norm(want.iter().copied()) + 1e-6, "{what}: off by {error:e}");
}

/// Random weights, inputs and labels, with the twin's answers for them.
struct Case {
    graph: Arc<Graph>,
    weights: Weights,
    input: Vec<f32>,
    labels: Vec<u32>,
    predicted: Vec<Values>,
    trained: Vec<Values>,
    /// For each trained tensor, a direction and the loss's slope along it.
    slopes: Vec<(String, Vec<f64>, f64)>,
}

impl Case {
    fn new(graph: Graph, batch: usize, seed: u64) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let mut weights = initial_weights(&graph, seed, Weights::new());
        for tensor in weights.values_mut().filter(|tensor| tensor.shape.len() == 1) {
            tensor.values.iter_mut().for_each(|value| *value += random.random_range(-0.4..0.4));
        }
        let [channels, height, width] = graph.input().chw();
        let input = (0..batch * channels * height * width).map(|_| random.random_range(-2.0..2.0)).collect_vec();
        let labels = (0..batch).map(|_| random.random_range(0..3)).collect_vec();

        let values = Values { shape: [batch, channels, height, width], data: doubles(&input) };
        let tensors: Tensors = weights.iter().map(|(name, tensor)| (name.clone(), doubles(&tensor.values))).collect();
        let loss = |all: &[Values]| twin::cross_entropy(&all[graph.outputs[0]], &labels);
        let trained = twin::forward(&graph, &tensors, &values, Some(DROPOUT_SEED));
        let slope = |name: String| {
            const STEP: f64 = 1e-8;
            let direction = tensors[&name].iter().map(|_| random.random_range(-1.0..1.0)).collect_vec();
            let mut moved = tensors.clone();
            moved.insert(
                name.clone(),
                tensors[&name].iter().zip(&direction).map(|(value, along)| value + STEP * along).collect(),
            );
            (
                name,
                direction,
                (loss(&twin::forward(&graph, &moved, &values, Some(DROPOUT_SEED))) - loss(&trained)) / STEP,
            )
        };
        let specs = graph.tensors().into_iter().filter(|spec| matches!(spec.role, Role::Weight | Role::Bias));
        let slopes = specs.map(|spec| spec.name).map(slope).collect();
        let predicted = twin::forward(&graph, &tensors, &values, None);
        Self { graph: Arc::new(graph), weights, input, labels, predicted, trained, slopes }
    }

    fn hold(&self, engine: &mut dyn Engine, name: &str) {
        let what = |part: &str| format!("{part} of {name}");
        let images = Images::Floats(self.input.clone().into());
        let picks = (0..self.labels.len()).map(Pick::plain).collect_vec();
        let output = self.graph.outputs[0];
        engine.load(&self.weights).unwrap();
        assert_close(&engine.infer(&images, &picks).unwrap()[0], &self.predicted[output].data, &what("predictions"));

        // The second pass starts from whatever the first left in the buffers.
        let batch = Batch { images: &images, picks: &picks, labels: &self.labels, seed: DROPOUT_SEED };
        engine.differentiate(&batch, false).unwrap();
        let outcome = engine.differentiate(&batch, true).unwrap();
        assert_close(&outcome.logits, &self.trained[output].data, &what("logits"));
        assert_close(&[outcome.loss], &[twin::cross_entropy(&self.trained[output], &self.labels)], &what("loss"));

        // After one update, SGD's velocity is the gradient.
        engine.update(&sgd(picks.len()), 0.0, 1).unwrap();
        let state = engine.weights(true).unwrap();
        let gradient = |name: &str| doubles(&state[&format!("{OPTIMIZER_PREFIX}moment1.{name}")].values);
        for (name, direction, slope) in &self.slopes {
            let got: f64 = gradient(name).iter().zip(direction).map(|(gradient, along)| gradient * along).sum();
            assert!((got - slope).abs() <= 2e-3 * norm(gradient(name)) + 3e-5, "{}: {got} for {slope}", what(name));
        }
        for (tap, measured) in self.graph.taps().iter().zip(outcome.layers.unwrap()) {
            let spread = twin::mean_and_variance(self.trained[tap.output].data.iter().copied()).1.sqrt();
            let gradient = norm(gradient(&format!("{}.weight", self.graph.nodes[tap.layer].path)));
            assert_close(&[measured.spread, measured.gradient], &[spread, gradient], &what("statistics"));
        }
    }
}

fn hold_all(networks: Vec<(String, Graph)>, batches: &[usize]) {
    for (nth, (name, graph)) in networks.into_iter().enumerate() {
        let batch = batches[nth % batches.len()];
        let case = Case::new(graph, batch, nth as u64);
        let engines = engines(&Setup::training(case.graph.clone(), &sgd(batch)), nth);
        for (number, mut engine) in engines.into_iter().enumerate() {
            let name = format!("{name} at batch {batch} on engine {number}, {}", engine.describe());
            case.hold(engine.as_mut(), &name);
        }
    }
}

#[test]
fn convolutions_match_their_twin() {
    hold_all(networks::convolutions(), &[1, 5, 16, 19, 37]);
}

#[test]
fn wide_convolutions_match_their_twin() {
    hold_all(networks::wide_convolutions(), &[33, 17, 2]);
}

#[test]
fn pools_match_their_twin() {
    hold_all(networks::pools(), &[3, 16, 21]);
}

#[test]
fn fused_and_shared_layers_match_their_twin() {
    hold_all(networks::tangles(), &[7, 16, 35]);
}

#[test]
fn modern_layers_match_their_twin() {
    hold_all(networks::modern_layers(), &[5, 18, 3]);
}

#[test]
fn the_shared_blocks_match_their_twin() {
    hold_all(networks::blocks(), &[18, 9]);
}

fn loaded(layers: &str, keep: Vec<usize>) -> Vec<Box<dyn Engine>> {
    let graph = Arc::new(networks::wrapped([2, 2, 3], layers).unwrap());
    let mut engines = engines(&Setup { keep, ..Setup::training(graph.clone(), &sgd(2)) }, 0);
    engines.iter_mut().for_each(|engine| engine.load(&initial_weights(&graph, 0, Weights::new())).unwrap());
    engines
}

#[test]
fn no_layer_hides_a_nan() {
    let others = ["max_pool: 2", "channel_max", "channel_softmax", "layer_norm", "elu", "power: 0.5", "clamp: 0"];
    for layer in Activation::PLAIN.map(Activation::name).into_iter().chain(others) {
        for mut engine in loaded(layer, vec![2]) {
            let images = Images::Floats(Arc::new((0..24).map(|at| if at == 0 { f32::NAN } else { 1.0 }).collect()));
            let batch = Batch { images: &images, picks: &[0, 1].map(Pick::plain), labels: &[0, 1], seed: 0 };
            assert!(engine.differentiate(&batch, false).unwrap().loss.is_nan(), "{layer} on {}", engine.describe());
        }
    }
}

#[test]
fn bytes_are_scaled_flipped_and_shifted() {
    for mut engine in loaded("relu", vec![0]) {
        let images =
            Images::Bytes { pixels: Arc::new((1..=12).collect()), scale: vec![1.0, 2.0], shift: vec![0.0, -1.0] };
        let picks = [
            Pick { index: 0, flip: true, offset: [0, 1] },
            Pick { index: 0, flip: false, offset: [1, -1] },
            Pick::plain(0),
        ];
        let expected = [
            [2, 1, 0, 5, 4, 0, 15, 13, 0, 21, 19, 0],
            [0, 4, 5, 0, 0, 0, 0, 19, 21, 0, 0, 0],
            [1, 2, 3, 4, 5, 6, 13, 15, 17, 19, 21, 23],
        ];
        assert_eq!(
            engine.infer(&images, &picks).unwrap()[0],
            expected.concat().into_iter().map(|value| value as f32).collect_vec()
        );
    }
}
