//! Losses, gradients, running statistics and optimizers against stored PyTorch results: see tests/reference/make.py.

use cnn_tui::data::Sampler;
use cnn_tui::engine::initial_weights;
use cnn_tui::graph::{OPTIMIZER_PREFIX, Role, Tensor, TensorSpec, Weights};
use cnn_tui::run::Overrides;
use cnn_tui::store::Position;
use cnn_tui::train::{Job, Session};
use itertools::Itertools;
use serde::Deserialize;

use crate::common::{job, run_to_end};

const BATCH: usize = 19;
const COMMON: [(&str, &str); 3] = [("classes", "5"), ("dropout", "false"), ("batch", "19")];

#[derive(Deserialize)]
struct Stored {
    cases: Vec<Case>,
    search: Search,
}

#[derive(Deserialize)]
struct Case {
    model: String,
    input: [usize; 3],
    set: Overrides,
    losses: Vec<f64>,
    moves: Vec<[f64; 2]>,
}

#[derive(Deserialize)]
struct Search {
    loss: f64,
    gradient: Vec<f64>,
}

fn stored() -> Stored {
    serde_json::from_str(include_str!("../reference/pytorch.json")).unwrap()
}

pub fn noise(len: usize, key: usize) -> impl Iterator<Item = f64> {
    (0..len).map(move |index| {
        ((index * index * 7919 + index * 104_729 + key * 1_299_709) % 1_000_003) as f64 / 500_001.0 - 1.0
    })
}

/// The values that the formula gives a tensor.
pub fn start(name: &str, shape: &[usize], key: usize) -> Vec<f32> {
    let len = shape.iter().product();
    let value = |noise: f64| match shape {
        [outputs, _, ..] => noise * (6.0 / (len / outputs) as f64).sqrt(),
        _ => 0.2 * noise + f64::from(name.ends_with("weight") || name.ends_with("_var")),
    };
    noise(len, key).map(|noise| value(noise) as f32).collect()
}

/// A session whose `chosen` tensors follow the formula, numbered in their order.
fn session(job: Job, chosen: impl Fn(&TensorSpec) -> bool, more: Weights) -> (Session, Weights) {
    let mut weights = initial_weights(&job.network.graph, 0, Weights::new());
    for (key, spec) in (1..).zip(job.network.graph.tensors().into_iter().filter(chosen)) {
        weights[&spec.name].values = start(&spec.name, &spec.shape, key);
    }
    weights.extend(more);
    (Session::resume(job, Position::default(), &weights).unwrap(), weights)
}

fn batch(shape: [usize; 3]) -> (Vec<f32>, Vec<u32>) {
    (
        noise(BATCH * shape.iter().product::<usize>(), 0).map(|value| value as f32).collect(),
        (0..BATCH as u32).map(|index| index % 5).collect(),
    )
}

#[test]
fn training_moves_every_tensor_as_pytorch_does() {
    for Case { model, input, set, losses, moves } in stored().cases {
        let set = set.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain(COMMON).collect_vec();
        let (pixels, labels) = batch(input);
        let job = job(&model, &set, input, pixels, labels);
        let (mut session, before) = session(job, |spec| matches!(spec.role, Role::Weight | Role::Bias), Weights::new());
        let ours = run_to_end(&mut session).metrics.losses;
        assert!(
            ours.iter().zip_eq(&losses).all(|(&ours, theirs)| (f64::from(ours) / theirs - 1.0).abs() < 1e-4),
            "{model}: {ours:?}, not {losses:?}"
        );
        let after = session.checkpoint(false).unwrap().weights;
        for ((name, old), [length, along]) in before.iter().zip_eq(moves) {
            let moved = old.values.iter().zip(&after[name].values).map(|(old, new)| f64::from(new - old)).collect_vec();
            let ours = [
                moved.iter().map(|x| x * x).sum::<f64>().sqrt(),
                moved.iter().zip(noise(moved.len(), 7)).map(|(x, y)| x * y).sum(),
            ];
            // Rounding flips the odd ReLU.
            let is_close = (ours[0] - length).abs().max((ours[1] - along).abs()) <= 0.02 * length + 2e-6;
            assert!(is_close, "{model} {set:?}: {name} moved by {ours:?}, not {:?}", [length, along]);
        }
    }
}

#[test]
fn the_architecture_gradient_is_pytorchs() {
    let (Search { loss, gradient }, shape) = (stored().search, [1, 9, 9]);
    // The architecture's half of the data is the stored batch; the network's half is blank.
    let ((images, classes), mut pixels, mut labels) = (batch(shape), vec![0.0; 2 * BATCH * 81], vec![0; 2 * BATCH]);
    for (nth, &place) in Sampler::new(2 * BATCH, 0).batch(0, 2 * BATCH)[BATCH..].iter().enumerate() {
        pixels[place as usize * 81..][..81].copy_from_slice(&images[nth * 81..][..81]);
        labels[place as usize] = classes[nth];
    }
    let set = [
        [("genotype", "search"), ("channels", "2"), ("cells", "2"), ("nodes", "2"), ("steps", "1")].as_slice(),
        &COMMON,
    ]
    .concat();
    let (name, len, logits) =
        (format!("{OPTIMIZER_PREFIX}architecture"), gradient.len(), noise(gradient.len(), 99).collect_vec());
    let state = Tensor {
        shape: vec![3 * len],
        values: logits.iter().map(|&logit| logit as f32).chain(vec![0.0; 2 * len]).collect(),
    };
    let search = || job("nasnet-mini", &set, shape, pixels.clone(), labels.clone());
    let mut more = Session::start(search()).unwrap().checkpoint(true).unwrap().weights;
    more.retain(|name, _| name.starts_with(OPTIMIZER_PREFIX));
    more.extend([(name.clone(), state), ("head.fc.bias".to_owned(), Tensor { shape: vec![5], values: vec![0.0; 5] })]);
    let (mut session, _) = session(search(), |spec| spec.shape.len() > 1 && !spec.name.contains("_scale"), more);

    let run = run_to_end(&mut session);
    assert!((f64::from(run.metrics.architectures[0].loss) / loss - 1.0).abs() < 1e-5);
    // After one step, Adam's first moment is half of the gradient with its decay.
    let moment = session.checkpoint(true).unwrap().weights[&name].values[len..2 * len].to_vec();
    let largest = gradient.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    for (moment, logit, expected) in itertools::izip!(moment, logits, gradient) {
        assert!((2.0 * f64::from(moment) - 1e-3 * logit - expected).abs() < 2e-3 * largest, "{moment} for {expected}");
    }
}
