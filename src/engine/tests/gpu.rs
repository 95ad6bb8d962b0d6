//! The GPU against the CPU over whole training steps. It is emulated, unless `CNN_TUI_TEST_CARD` names a real one.

use std::sync::Arc;

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{TOLERANCE, assert_within, doubles, networks, sgd};
#[cfg(feature = "cuda")]
use crate::engine::cuda::{card::Card, context::Context, inventory::Identity};
use crate::engine::gpu::Gpu;
use crate::engine::gpu::driver::Driver;
use crate::engine::gpu::emulator::{Emulator, kernel_count};
use crate::engine::gpu::tiles::{Precision, Tile};
use crate::engine::trainer::Trainer;
use crate::engine::{Batch, Engine, Images, Pick, Setup, initial_weights, open_cpu};
use crate::graph::{Graph, Role, TensorSpec, Weights};
use crate::run::{Optimizer, Settings};

const SAMPLES: usize = 50;

fn card() -> Option<usize> {
    std::env::var("CNN_TUI_TEST_CARD").ok().map(|index| index.parse().expect("a GPU's index"))
}

#[cfg(feature = "cuda")]
fn open_card(index: usize) -> Card {
    Card::new(Context::get(&Identity::of(index).unwrap()).unwrap())
}

/// A real card is given the emulator's size, so that these small networks reach every kernel there too.
fn engine_with(emulator: Emulator, precision: Precision, tiles: &'static [Tile], setup: &Setup) -> Box<dyn Engine> {
    fn on<D: Driver + 'static>(mut gpu: Gpu<D>, tiles: &'static [Tile], setup: &Setup) -> Box<dyn Engine> {
        gpu.tiles = tiles;
        Box::new(Trainer::new(gpu, setup).unwrap())
    }
    match card() {
        #[cfg(feature = "cuda")]
        Some(index) => {
            let mut card = open_card(index);
            card.abilities.processors = emulator.abilities.processors;
            let tiles = if card.abilities.is_ampere_or_later() { tiles } else { Precision::Fp32.tiles() };
            on(Gpu::new(card, precision), tiles, setup)
        }
        #[cfg(not(feature = "cuda"))]
        Some(_) => panic!("a real card needs the `cuda` feature"),
        None => on(Gpu::new(emulator, precision), tiles, setup),
    }
}

fn engine_on(emulator: Emulator, setup: &Setup) -> Box<dyn Engine> {
    engine_with(emulator, Precision::Fp32, Precision::Fp32.tiles(), setup)
}

/// The number of multiprocessors decides which kernels a layer gets, and how its sums are cut.
pub fn engine(setup: &Setup, case: usize) -> Box<dyn Engine> {
    engine_on(Emulator::new([132, 1, 6, 2][case % 4]), setup)
}

fn random_bytes(graph: &Graph, samples: usize) -> Images {
    let mut random = Pcg64Mcg::seed_from_u64(5);
    let pixels = (0..samples * graph.input().elements().unwrap()).map(|_| random.random()).collect();
    Images::Bytes { pixels: Arc::new(pixels), scale: vec![0.01, 0.02], shift: vec![-1.0, -2.5] }
}

/// Trains for two steps and then predicts, and names every figure that came of it.
fn figures(engine: &mut dyn Engine, graph: &Graph, settings: &Settings, images: &Images) -> Vec<(String, Vec<f32>)> {
    let mut random = Pcg64Mcg::seed_from_u64(6);
    let mut found = Vec::new();
    engine.load(&initial_weights(graph, 0, Weights::new())).unwrap();
    for step in 1..=2 {
        let pick = |_| Pick {
            index: random.random_range(0..SAMPLES as u32),
            flip: random.random(),
            offset: [(); 2].map(|()| random.random_range(-1..=1)),
        };
        let picks = (0..settings.batch).map(pick).collect_vec();
        let labels = picks.iter().map(|pick| pick.index % 3).collect_vec();
        let batch = Batch { images, picks: &picks, labels: &labels, seed: random.random() };
        let outcome = engine.differentiate(&batch, step == 2).unwrap();
        engine.update(settings, 0.01, step).unwrap();
        let layers = outcome.layers.iter().flatten().flat_map(|layer| [layer.spread, layer.gradient]).collect();
        let named = [("loss", vec![outcome.loss]), ("logits", outcome.logits), ("statistics", layers)];
        found.extend(named.map(|(name, values)| (format!("{name} at step {step}"), values)));
    }
    let picks = (0..SAMPLES).map(Pick::plain).collect_vec();
    found.push(("predictions".to_owned(), engine.infer(images, &picks).unwrap().concat()));
    found.extend(engine.weights(true).unwrap().into_iter().map(|(name, tensor)| (name, tensor.values)));
    found
}

fn hold_against_cpu(mut engine: Box<dyn Engine>, setup: &Setup, settings: &Settings, tolerance: f64, name: &str) {
    let images = random_bytes(&setup.graph, SAMPLES);
    let ours = figures(engine.as_mut(), &setup.graph, settings, &images);
    let theirs = figures(open_cpu(setup, None, None).unwrap().as_mut(), &setup.graph, settings, &images);
    for ((what, got), (_, want)) in ours.iter().zip_eq(&theirs) {
        assert_within(tolerance, got, &doubles(want), &format!("{what} of {name}"));
    }
}

#[test]
fn every_kernel_trains_as_the_cpu_does() {
    let small = Emulator::new(2);
    let large = Emulator::new(132);
    for (precision, tolerance) in [(Precision::Fp32, TOLERANCE), (Precision::Tf32, 4e-3)] {
        let hold = |tiles: &'static [Tile], name: &str, graph: Graph| {
            let setup = Setup::training(Arc::new(graph), &sgd(35));
            let engine = engine_with(small.clone(), precision, tiles, &setup);
            hold_against_cpu(engine, &setup, &sgd(35), tolerance, name);
        };
        for tile in precision.tiles() {
            let graph = networks::wrapped([123, 7, 2], "conv: {out: 118, kernel: [3, 1], padding: [1, 0]}").unwrap();
            hold(std::slice::from_ref(tile), tile.forward, graph);
        }
        for (name, graph) in networks::tiled_convolutions() {
            hold(precision.tiles(), &format!("{name} in {precision:?}"), graph);
        }
    }
    let clipped = Settings { clip: 0.1, weight_decay: 0.1, nesterov: true, label_smoothing: 0.2, ..sgd(37) };
    let mut setup = Setup::training(Arc::new(networks::every_layer()), &clipped);
    for emulator in [&small, &large] {
        hold_against_cpu(engine_on(emulator.clone(), &setup), &setup, &clipped, TOLERANCE, "every layer");
    }
    setup.frozen = setup.graph.frozen(&["bn1".to_owned(), "conv2".to_owned()]).unwrap();
    hold_against_cpu(engine_on(small.clone(), &setup), &setup, &clipped, TOLERANCE, "every layer, some frozen");
    hold_scales_against_cpu(&large);
    if card().is_none() {
        let launched = &*small.launched.borrow() | &*large.launched.borrow();
        assert_eq!(launched.len(), kernel_count(), "some kernel is missing from {launched:?}");
    }
}

/// What the architecture search does to its mixing weights.
fn hold_scales_against_cpu(emulator: &Emulator) {
    let setup = Setup::training(Arc::new(networks::wrapped([5, 3, 3], "batch_norm, tanh").unwrap()), &sgd(8));
    let images = random_bytes(&setup.graph, SAMPLES);
    let is_scale = |spec: &TensorSpec| spec.role == Role::Weight && spec.shape.len() == 1;
    let scales = setup.graph.tensors().into_iter().filter(is_scale).collect_vec();
    let [ours, theirs] =
        [engine_on(emulator.clone(), &setup), open_cpu(&setup, None, None).unwrap()].map(|mut engine| {
            engine.load(&initial_weights(&setup.graph, 0, Weights::new())).unwrap();
            engine.fill(&scales, &[0.25]).unwrap();
            assert_eq!(engine.weights(false).unwrap()[&scales[0].name].values, [0.25; 5]);
            let picks = (0..8).map(Pick::plain).collect_vec();
            engine.differentiate(&Batch { images: &images, picks: &picks, labels: &[1; 8], seed: 0 }, false).unwrap();
            let sums = engine.take_gradient_sums(&scales).unwrap();
            assert_eq!(engine.take_gradient_sums(&scales).unwrap(), [0.0]);
            sums
        });
    assert_ne!(ours, [0.0]);
    assert_within(TOLERANCE, &ours, &doubles(&theirs), "the sum");
}

#[test]
fn adam_moves_as_on_the_cpu() {
    for optimizer in [Optimizer::Adam, Optimizer::AdamW] {
        let graph = networks::wrapped([5, 3, 3], "tanh").unwrap();
        let settings = Settings { optimizer, weight_decay: 0.5, ..sgd(8) };
        let setup = Setup::training(Arc::new(graph), &settings);
        hold_against_cpu(engine(&setup, 0), &setup, &settings, TOLERANCE, &format!("{optimizer:?}"));
    }
}

#[test]
fn runs_repeat_bit_for_bit_even_side_by_side() {
    let setup = Setup::training(Arc::new(networks::every_layer()), &sgd(9));
    let images = random_bytes(&setup.graph, SAMPLES);
    let run = || figures(engine(&setup, 2).as_mut(), &setup.graph, &sgd(9), &images);
    let [first, second] = std::thread::scope(|scope| [(); 2].map(|()| scope.spawn(run)).map(|run| run.join().unwrap()));
    assert_eq!(first, second);
}

#[test]
fn data_that_does_not_fit_is_sent_a_batch_at_a_time() {
    let setup = Setup::training(Arc::new(networks::wrapped([2, 4, 4], "relu").unwrap()), &sgd(8));
    let mut cramped = Emulator::new(2);
    let images = random_bytes(&setup.graph, 4000);
    cramped.free_memory = 100_000;
    let [sent, resident] = [cramped, Emulator::new(2)]
        .map(|emulator| figures(engine_on(emulator, &setup).as_mut(), &setup.graph, &sgd(8), &images));
    assert_eq!(sent, resident);
}

#[test]
fn new_images_replace_those_that_were_dropped() {
    let graph = Arc::new(networks::wrapped([2, 1, 1], "relu").unwrap());
    let mut engine = engine(&Setup { keep: vec![0], ..Setup::training(graph, &sgd(2)) }, 0);
    for value in [1.0, 2.0, 3.0] {
        let images = Images::Floats(Arc::new(vec![value; 2]));
        assert_eq!(engine.infer(&images, &[Pick::plain(0)]).unwrap(), [[value; 2]]);
        assert!(engine.infer(&images, &[Pick::plain(1)]).unwrap_err().to_string().contains("missing image"));
    }
}

#[test]
fn too_little_memory_names_a_batch_that_fits() {
    let graph = Arc::new(networks::wrapped([8, 16, 16], "relu").unwrap());
    let mut cramped = Emulator::new(2);
    cramped.free_memory = 4 << 20;
    let start = |batch| {
        Trainer::new(Gpu::new(cramped.clone(), Precision::Fp32), &Setup::training(graph.clone(), &sgd(batch))).map(drop)
    };
    let refusal = start(4096).unwrap_err().to_string();
    let named: usize = refusal.split_once("(--batch ").expect(&refusal).1.trim_end_matches(')').parse().unwrap();
    assert!(start(named).is_ok() && start(2 * named).is_err(), "{refusal}");
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU to itself; benches/gpu.sh runs it"]
fn a_run_gives_its_memory_back() {
    use crate::engine::kernels::Kernels;

    let witness = Gpu::new(open_card(card().expect("CNN_TUI_TEST_CARD names the GPU")), Precision::Fp32);
    let graph = networks::wrapped([64, 64, 64], "batch_norm, relu, adaptive_avg_pool: 1").unwrap();
    let images = random_bytes(&graph, SAMPLES);
    let setup = Setup::training(Arc::new(graph), &sgd(128));
    let free_during_a_run = || {
        let mut engine = engine(&setup, 0);
        figures(engine.as_mut(), &setup.graph, &sgd(128), &images);
        witness.free_memory()
    };
    // The first run makes the driver load what it then keeps.
    free_during_a_run();
    let before = witness.free_memory();
    for _ in 0..5 {
        assert!(free_during_a_run() + (256 << 20) < before, "the run took no memory");
    }
    let lost = before.saturating_sub(witness.free_memory());
    assert!(lost < 32 << 20, "{lost} bytes did not come back");
}
