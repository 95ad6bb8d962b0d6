//! Frozen layers, label smoothing and traced gradients, against the twin's finite differences.

use std::sync::Arc;

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::twin::{self, Tensors, Values};
use super::{Case, DROPOUT_SEED, assert_close, doubles, engines, networks, norm, sgd};
use crate::engine::{Batch, Images, Pick, Setup};
use crate::graph::{BACKBONE, Frozen, Graph, INPUT, Item, OPTIMIZER_PREFIX, Op};
use crate::run::Settings;

const STEP: f64 = 1e-7;
const SMOOTHING: f64 = 0.2;

fn tensors(case: &Case) -> Tensors {
    case.weights.iter().map(|(name, tensor)| (name.clone(), doubles(&tensor.values))).collect()
}

/// The scores that follow from the values of the first few nodes.
fn finish(graph: &Graph, tensors: &Tensors, frozen: &Frozen, mut values: Vec<Values>) -> Values {
    for id in values.len()..graph.nodes.len() {
        values.push(twin::layer(graph, id, tensors, &values, Some(DROPOUT_SEED).filter(|_| !frozen.contains(id))));
    }
    values.swap_remove(graph.outputs[0])
}

fn smoothed_loss(logits: &Values, labels: &[u32]) -> f64 {
    let classes = logits.shape[1] as u32;
    let even: f64 = (0..classes).map(|class| twin::cross_entropy(logits, &vec![class; labels.len()])).sum();
    (1.0 - SMOOTHING) * twin::cross_entropy(logits, labels) + SMOOTHING * even / f64::from(classes)
}

/// Moves `values` a little in a random direction, and gives that.
fn nudge(values: &mut [f64], random: &mut Pcg64Mcg) -> Vec<f64> {
    let direction = values.iter().map(|_| random.random_range(-1.0..1.0)).collect_vec();
    for (value, along) in values.iter_mut().zip(&direction) {
        *value += STEP * along;
    }
    direction
}

#[track_caller]
fn assert_slope(gradient: &[f32], direction: &[f64], slope: f64, what: &str) {
    let got: f64 = doubles(gradient).iter().zip_eq(direction).map(|(gradient, along)| gradient * along).sum();
    assert!((got - slope).abs() <= 2e-3 * norm(doubles(gradient)) + 3e-5, "{what}: {got} for {slope}");
}

#[test]
fn frozen_layers_stay_as_they_are_and_pass_gradients_on() {
    for (nth, (name, graph)) in networks::tangles().into_iter().take(30).enumerate() {
        let mut random = Pcg64Mcg::seed_from_u64(nth as u64);
        let mut frozen = Frozen::default();
        for id in 1..graph.nodes.len() - 1 {
            frozen.set(&graph, Item::Node(id), random.random());
        }
        let case = Case::new(graph, 7, nth as u64);
        let graph = &case.graph;
        let loss = |tensors: &Tensors| {
            smoothed_loss(&finish(graph, tensors, &frozen, case.trained[..1].to_vec()), &case.labels)
        };
        let settings = Settings { label_smoothing: SMOOTHING, weight_decay: 0.0, ..sgd(7) };
        let images = Images::Floats(case.input.clone().into());
        let picks = (0..7).map(Pick::plain).collect_vec();
        for mut engine in engines(&Setup { frozen: frozen.clone(), ..Setup::training(graph.clone(), &settings) }, nth) {
            let what = format!("{name} with {frozen:?} on {}", engine.describe());
            engine.load(&case.weights).unwrap();
            let batch = Batch { images: &images, picks: &picks, labels: &case.labels, seed: DROPOUT_SEED };
            assert_close(&[engine.differentiate(&batch, true).unwrap().loss], &[loss(&tensors(&case))], &what);
            engine.update(&settings, 0.1, 1).unwrap();
            let state = engine.weights(true).unwrap();
            for spec in graph.tensors() {
                let velocity = state.get(&format!("{OPTIMIZER_PREFIX}moment1.{}", spec.name));
                if frozen.contains(spec.node) {
                    assert_eq!((&state[&spec.name], velocity), (&case.weights[&spec.name], None), "{what}");
                } else if spec.role.is_trained() {
                    let gradient = &velocity.unwrap().values;
                    let mut moved = tensors(&case);
                    let direction = nudge(moved.get_mut(&spec.name).unwrap(), &mut random);
                    assert_slope(gradient, &direction, (loss(&moved) - loss(&tensors(&case))) / STEP, &what);
                    let before = doubles(&case.weights[&spec.name].values);
                    let after = before.iter().zip(doubles(gradient)).map(|(value, slope)| value - 0.1 * slope);
                    assert_close(&state[&spec.name].values, &after.collect_vec(), &what);
                }
            }
        }
    }
}

#[test]
fn training_from_a_frozen_parts_features_is_training_from_the_images() {
    let case = Case::new(networks::every_layer(), 9, 1);
    let graph = &case.graph;
    let frozen = graph.frozen(&[BACKBONE.to_owned()]).unwrap();
    let start = graph.last_constant(&frozen);
    assert!(matches!(graph.nodes[start + 1].op, Op::Dropout(_)), "the head's dropout stays on");
    assert_eq!(graph.last_constant(&Frozen::default()), INPUT);
    let whole = Setup { frozen, ..Setup::training(graph.clone(), &sgd(9)) };
    let images = Images::Floats(case.input.clone().into());
    let picks = (0..9).map(Pick::plain).collect_vec();
    for (mut whole, mut head) in engines(&whole, 0).into_iter().zip(engines(&Setup { start, ..whole.clone() }, 0)) {
        whole.load(&case.weights).unwrap();
        head.load(&case.weights).unwrap();
        let features = Images::Floats(Arc::new(head.features(&images, &picks).unwrap()));
        let [from_images, from_features] = [(&mut whole, &images), (&mut head, &features)].map(|(engine, images)| {
            let batch = Batch { images, picks: &picks, labels: &case.labels, seed: DROPOUT_SEED };
            let loss = engine.differentiate(&batch, true).unwrap().loss;
            engine.update(&sgd(9), 0.1, 1).unwrap();
            (loss, engine.infer(images, &picks).unwrap(), engine.weights(true).unwrap())
        });
        assert_eq!(from_images, from_features);
    }
}

#[test]
fn a_traced_gradient_is_the_slope_of_the_scores_in_any_layer() {
    let case = Case::new(networks::every_layer(), 1, 2);
    let graph = &case.graph;
    let weighing = [0.5, -1.0, 2.0];
    let score = |values: Vec<Values>| {
        let scores = finish(graph, &tensors(&case), &Frozen::all(graph), values).data;
        scores.iter().zip(weighing).map(|(score, weight)| score * f64::from(weight)).sum::<f64>()
    };
    let mut random = Pcg64Mcg::seed_from_u64(3);
    for id in 0..graph.nodes.len() {
        let mut moved = case.predicted[..=id].to_vec();
        let direction = nudge(&mut moved[id].data, &mut random);
        let slope = (score(moved) - score(case.predicted[..=id].to_vec())) / STEP;
        for mut engine in engines(&Setup::tracing(graph.clone(), id), id) {
            let what = format!("{} on {}", graph.nodes[id].path, engine.describe());
            engine.load(&case.weights).unwrap();
            let kept = engine.infer(&Images::Floats(case.input.clone().into()), &[Pick::plain(0)]).unwrap();
            assert_close(&kept[1], &case.predicted[id].data, &what);
            assert_slope(&engine.trace(&weighing).unwrap(), &direction, slope, &what);
        }
    }
}
