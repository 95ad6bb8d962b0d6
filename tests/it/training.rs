//! `cnn-tui train`, and the weights that it saves.

use cnn_tui::formats::weights::WeightsFile;
use cnn_tui::graph::Weights;
use itertools::Itertools;

use crate::common::{Scratch, losses};

fn weights(scratch: &Scratch, name: &str) -> Weights {
    WeightsFile::open(&scratch.path(name)).unwrap().read().unwrap()
}

#[test]
fn the_same_seed_and_threads_give_the_same_losses() {
    let run = |options: &str| {
        losses(&Scratch::new().json(&format!("train efficientnet-b0 --steps 4 --batch 24 --flip --crop 2 {options}")))
    };
    assert_eq!(run("--threads 3"), run("--threads 3"));
    assert_ne!(run("--threads 3"), run("--threads 3 --seed 2"));
    let [one, three] = ["--threads 1", "--threads 3"].map(|threads| run(threads)[0][0].unwrap());
    assert!((one - three).abs() < 1e-4);
}

#[test]
fn variants_start_from_the_same_weights_in_the_layers_that_they_share() {
    let scratch = Scratch::new();
    scratch.run("train mini-resnet --set n=1 --steps 0 --vary residual=true,false --save w.safetensors");
    let [residual, plain] = ["w-1.safetensors", "w-2.safetensors"].map(|name| weights(&scratch, name));
    assert!(plain.len() < residual.len() && plain.iter().all(|(name, tensor)| residual[name] == *tensor));
    assert!(plain["stem.bn.running_mean"].values.iter().all(|&mean| mean == 0.0));
}

#[test]
fn a_run_that_blows_up_is_a_result() {
    let result = Scratch::new().json("train mini-resnet --set bn=false");
    let run = &result["runs"][0];
    let losses = &losses(&result)[0];
    assert_eq!((run["diverged_at"].as_u64(), losses.last()), (Some(losses.len() as u64), Some(&None)));
    assert!(run["val_accuracy"].is_null() && run["label"] == "BN off");
}

#[test]
fn a_sweep_labels_each_run_by_what_differs() {
    let scratch = Scratch::new();
    let sweep = "train mini-resnet --steps 2 --vary n=1,2 --vary residual=true,false --seeds 2 --threads 1";
    let result = scratch.json(&format!("{sweep} --figure f.svg --stats s.csv"));
    let runs = result["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| format!("{} #{}", run["label"].as_str().unwrap(), run["seed"]))
        .collect_vec();
    assert_eq!(runs[..5], ["n=1 #1", "n=1 #2", "n=1, residual off #1", "n=1, residual off #2", "n=2 #1"]);
    assert_eq!(
        losses(&result)[5],
        losses(&scratch.json("train mini-resnet --steps 2 --set n=2 --seed 2 --threads 1"))[0]
    );
    assert!(
        scratch.read("f.svg").contains(">4 n=2, residual off<")
            && scratch.read("s.csv").contains("\"n=1, residual off\",2,1,8,head.fc,")
    );
    scratch.run(&format!("{sweep} --figure f.png --chart gradient"));
    assert_eq!(image::image_dimensions(scratch.path("f.png")).unwrap(), (1920, 1080));
}

#[test]
fn saved_weights_open_with_no_further_options() {
    let scratch = Scratch::new();
    let trained =
        scratch.json("train resnet18 --set bn=false --set classes=5 --input 1x20x20 --steps 3 --save w.safetensors");
    for model in ["resnet18 --weights w.safetensors", "w.safetensors"] {
        assert_eq!(scratch.json(&format!("summary {model}"))["params"], trained["runs"][0]["params"]);
        let again = scratch.json(&format!("train {model} --steps 0"));
        assert_eq!(again["runs"][0]["validations"][0]["loss"], trained["runs"][0]["validations"][0]["loss"]);
    }
    let message = scratch.refusal("summary resnet18 --weights w.safetensors --set classes=6");
    assert!(message.contains("fc.weight: the file has 5×64, the network needs 6×64"), "{message}");
}

#[test]
fn a_block_trains_with_a_head_and_says_so() {
    let scratch = Scratch::new();
    let output = scratch.output("train dense-block --steps 2 --save w.safetensors");
    assert!(String::from_utf8_lossy(&output.stderr).contains("a pooled linear head is added"));
    assert_eq!(scratch.json("summary dense-block --weights w.safetensors")["output"], serde_json::json!([10]));
}

#[test]
fn clipping_bounds_the_whole_step() {
    let scratch = Scratch::new();
    scratch.run("train lenet5 --optimizer sgd --lr 1 --clip 0.01 --vary steps=0,1 --save w.safetensors");
    let [before, after] = ["w-1.safetensors", "w-2.safetensors"].map(|name| weights(&scratch, name));
    let moves = before.iter().flat_map(|(name, tensor)| {
        tensor.values.iter().zip(&after[name].values).map(|(old, new)| f64::from(new - old).powi(2))
    });
    assert!((moves.sum::<f64>().sqrt() - 0.01).abs() < 1e-5);
}
