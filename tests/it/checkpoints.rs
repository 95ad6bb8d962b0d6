//! PyTorch's own files, and Grad-CAM, against what tests/reference/checkpoints.py stored.

use std::path::PathBuf;
use std::sync::Arc;

use cnn_tui::engine::{Images, Pick};
use cnn_tui::formats::weights::{self, WeightsFile};
use cnn_tui::graph::{Tensor, Weights};
use cnn_tui::model::{Model, Options, Use};
use cnn_tui::train::Subject;
use cnn_tui::train::predict::Classifier;
use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::common::Scratch;
use crate::pytorch::{noise, start};

const NET: &str = "input: [3, 8, 8]\nclasses: 10\nlayers:
  - conv: {out: 4, kernel: 3, bias: true}
  - batch_norm
  - relu: {name: first}
  - residual: {name: '', branch: [conv: {name: conv2, out: 4, kernel: 3, padding: 1}, batch_norm: {name: bn2}]}
  - relu: {name: second}
  - max_pool: 2
  - flatten
  - linear: 6
  - tanh
  - linear: {out: classes}\n";

fn stored(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/reference/checkpoints").join(name)
}

fn expected() -> Value {
    serde_json::from_slice(&std::fs::read(stored("expected.json")).unwrap()).unwrap()
}

fn picture(side: usize) -> Images {
    Images::Floats(Arc::new(noise(3 * side * side, 0).map(|value| value as f32).collect()))
}

#[track_caller]
fn assert_close(got: &[f32], want: &Value, what: &str) {
    let want: Vec<f32> = serde_json::from_value(want.clone()).unwrap();
    let scale = want.iter().fold(1e-6, |most: f32, value| most.max(value.abs()));
    assert!(
        got.iter().zip_eq(&want).all(|(got, want)| (got - want).abs() < 2e-4 * scale),
        "{what}: {got:?} for {want:?}"
    );
}

fn logits(model: &Model, side: usize) -> Vec<f32> {
    let options = Options { input: Some([3, side, side]), ..Options::default() };
    let network = model.build(&options, None, Use::Showing).unwrap();
    Classifier::open(model, &network, None).unwrap().scores(&picture(side), &[Pick::plain(0)]).unwrap().remove(0)
}

fn net_with(scratch: &Scratch, checkpoint: &str) -> Model {
    Model::open(scratch.write("net.yaml", NET).path("net.yaml").to_str().unwrap(), Some(&stored(checkpoint))).unwrap()
}

#[test]
fn each_way_of_saving_gives_pytorchs_scores_and_runs_nothing() {
    let scratch = Scratch::new();
    for name in ["plain.pth", "legacy.pth", "module.pt", "training.ckpt"] {
        assert_close(&logits(&net_with(&scratch, name), 8), &expected()["logits"], name);
        assert_eq!(scratch.json(&format!("summary net.yaml --weights {}", stored(name).display()))["output"][0], 3);
    }
    assert!(!scratch.path("ran").exists());
    let refusal = scratch.refusal(&format!("summary net.yaml --weights {}", stored("two.pt").display()));
    assert!(refusal.contains("several sets of weights (first, second)"), "{refusal}");
}

#[test]
fn a_damaged_checkpoint_never_panics() {
    let scratch = Scratch::new();
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(1);
    for name in ["legacy.pth", "module.pt", "training.ckpt"] {
        let whole = std::fs::read(stored(name)).unwrap();
        let read = |bytes: &[u8]| WeightsFile::open(&scratch.write("w.pt", bytes).path("w.pt"))?.read();
        assert!(read(&whole[..whole.len() - 30]).is_err(), "{name}");
        for _ in 0..1000 {
            let mut bytes = whole.clone();
            for _ in 0..random.random_range(1..4) {
                bytes[random.random_range(0..whole.len())] = random.random();
            }
            let _ = read(&bytes);
        }
    }
}

/// Writes a checkpoint with torchvision's names, as safetensors, which keep no order.
fn write_listed(scratch: &Scratch, listing: &Value) -> PathBuf {
    let tensors: Vec<(String, Vec<usize>)> = serde_json::from_value(listing["tensors"].clone()).unwrap();
    let mut all = Weights::new();
    for (key, (name, shape)) in (1..).zip(tensors) {
        let values = start(&name, &shape, key);
        all.insert(name, Tensor { shape, values });
    }
    all.sort_keys();
    let path = scratch.path("w.safetensors");
    weights::write(&path, &all, "").unwrap();
    crate::fine_tuning::drop_record(&path);
    path
}

#[test]
fn torchvisions_checkpoints_fit_their_own_presets_and_no_other() {
    let scratch = Scratch::new();
    for preset in ["shufflenet-v2", "mobilenet-v3-small"] {
        let listing = &expected()[preset];
        let path = write_listed(&scratch, listing);
        assert_close(&logits(&Model::open(preset, Some(&path)).unwrap(), 32), &listing["logits"], preset);
        let refusal = scratch.refusal("train mobilenet-v3-large --weights w.safetensors");
        assert!(
            refusal.contains("do not fit") && refusal.contains(&format!("they fit the preset {preset}")),
            "{refusal}"
        );
        assert!(scratch.refusal("summary w.safetensors").contains(&format!("`{preset} --weights w.safetensors`")));
    }
}

#[test]
fn a_file_that_is_no_model_is_told_what_it_needs() {
    let scratch = Scratch::new();
    std::fs::copy(stored("plain.pth"), scratch.path("best.pt")).unwrap();
    scratch.write("m.keras", "PK").write("mine.py", "class Block(nn.Module): ...\nclass Tiny(nn.Module): ...");
    for (line, way_out) in [
        ("summary best.pt", "`model.py:Net --weights best.pt`"),
        ("summary m.keras", "format=\"onnx\""),
        ("summary mine.py", "mine.py:Tiny"),
        ("summary resnet18 --weights pretrained", "torchvision:resnet18 --weights pretrained"),
        ("summary resnet18 --weights mine.py", "torch.save"),
    ] {
        assert!(scratch.refusal(line).contains(way_out), "{line}");
    }
}

#[test]
fn grad_cam_is_pytorchs_for_each_layer_and_class() {
    let model = net_with(&Scratch::new(), "plain.pth");
    let graph = model.build(&Options::default(), None, Use::Showing).unwrap().graph;
    let subject = Subject {
        weights: model.read_weights(&graph).unwrap().unwrap(),
        graph,
        source: String::new(),
        is_mini: false,
        classes: ["a", "b", "c"].map(String::from).into(),
        images: picture(8),
        chosen: vec![(Pick::plain(0), None)],
    };
    for (layer, class) in itertools::iproduct!(["first", "second"], 0..3) {
        let found = subject.inspect(Arc::default(), layer, 0, Some(class)).unwrap();
        assert_close(&found.evidence.map.values, &expected()["grad_cam"][layer][class], layer);
    }
}
