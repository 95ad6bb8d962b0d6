//! Run folders: what they hold, and that no way of stopping spoils them.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{BINARY, Scratch, eventually, losses};

const RUN: &str = "train shufflenet-v2 --batch 8 --threads 1 --flip --schedule constant";

fn steps_written(scratch: &Scratch) -> usize {
    std::fs::read_to_string(scratch.path("out/metrics.jsonl")).unwrap_or_default().matches("{\"step\":{").count()
}

fn endless(scratch: &Scratch) -> Child {
    scratch.command(&format!("{RUN} --steps 1000000 --out out")).stderr(Stdio::null()).spawn().unwrap()
}

fn assert_resumes_as_if_unbroken(scratch: &Scratch) {
    let steps = steps_written(scratch) + 20;
    let resumed = losses(&scratch.json(&format!("train --resume out --steps {steps}")));
    assert_eq!((resumed[0].len(), steps_written(scratch)), (steps, steps));
    assert_eq!(resumed, losses(&scratch.json(&format!("{RUN} --steps {steps}"))));
    assert_eq!(resumed, losses(&scratch.json("runs out")));
}

#[test]
fn a_killed_run_resumes_from_its_checkpoint() {
    let scratch = Scratch::new();
    let mut child = endless(&scratch);
    eventually(|| "a checkpoint".into(), || scratch.path("out/checkpoint.safetensors").exists());
    assert!(scratch.refusal("train --resume out").contains("another cnn-tui is training"));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_resumes_as_if_unbroken(&scratch);
}

#[test]
fn ctrl_c_stops_at_a_checkpoint() {
    let scratch = Scratch::new();
    let mut child = endless(&scratch);
    eventually(|| "some steps".into(), || steps_written(&scratch) > 0);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(scratch.read("out/run.json").contains("\"stopped\""));
    assert_resumes_as_if_unbroken(&scratch);
}

#[test]
fn a_full_disk_is_reported_and_spoils_nothing() {
    let scratch = Scratch::new();
    scratch.run(&format!("{RUN} --steps 10 --out out"));
    let checkpoint = std::fs::read(scratch.path("out/checkpoint.safetensors")).unwrap();
    // A limit on the size of files stands in for the disk: the next checkpoint does not fit.
    let script = "ulimit -f 400; exec \"$0\" train --resume out --steps 20";
    let output = Command::new("sh")
        .args(["-c", script, BINARY])
        .current_dir(scratch.dir())
        .env("XDG_STATE_HOME", scratch.state_home())
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.contains("cannot write out/checkpoint.safetensors"),
        "{message}"
    );
    assert_eq!(std::fs::read(scratch.path("out/checkpoint.safetensors")).unwrap(), checkpoint);
    assert_resumes_as_if_unbroken(&scratch);
}

#[test]
fn a_run_is_never_overwritten_or_changed() {
    let scratch = Scratch::new();
    scratch.write("net.yaml", "extends: lenet5\nknobs: {act: relu}");
    let first = scratch.json("train net.yaml --steps 3 --vary lr=0.01,0.1 --out out");
    assert!(scratch.refusal("train lenet5 --steps 1 --out out").contains("--resume out"));
    assert!(scratch.refusal("train --resume out --lr 1").contains("may change"));
    // The folder holds its own preset, so the user's may go, and so may the folder.
    std::fs::remove_file(scratch.path("net.yaml")).unwrap();
    std::fs::rename(scratch.path("out"), scratch.path("moved")).unwrap();
    assert_eq!(losses(&scratch.json("train --resume moved")), losses(&first));
    assert_eq!(scratch.json("summary moved/2-lr=0.1-seed1/weights.safetensors")["params"], 61_706);

    let manifest = "moved/1-lr=0.01-seed1/run.json";
    scratch.write(manifest, scratch.read(manifest).replace("\"version\": 2", "\"version\": 3"));
    assert!(scratch.refusal("runs moved/1-lr=0.01-seed1").contains("a later cnn-tui"));
}

#[test]
fn tensorboard_events_are_framed_with_their_checksums() {
    let scratch = Scratch::new();
    scratch.run("train lenet5 --steps 3 --out out");
    let bytes = std::fs::read(scratch.path("out/events.out.tfevents.cnn-tui")).unwrap();
    // Every TensorBoard file starts with an event of this length, and so with these checksum bytes.
    assert_eq!(bytes[..12], [0x18, 0, 0, 0, 0, 0, 0, 0, 0xa3, 0x7f, 0x4b, 0x22]);
    assert_eq!(bytes.windows(10).filter(|window| window == b"loss/train").count(), 3);
}

#[test]
fn different_experiments_under_one_name_are_not_seeds_of_one() {
    let scratch = Scratch::new();
    for (activation, folder, more) in [
        ("relu", "a", ""),
        ("relu", "b", "--seed 2"),
        ("tanh", "c", ""),
        ("tanh", "d", "--weights all/c/weights.safetensors"),
    ] {
        scratch.write("net.yaml", format!("input: [1, 8, 8]\nlayers: [flatten, {activation}, linear: 8]"));
        scratch.run(&format!("train net.yaml --steps 3 --out all/{folder} {more}"));
    }
    let listed = scratch.json("runs all");
    let labels: Vec<_> = (0..4).map(|index| listed["runs"][index]["label"].as_str().unwrap()).collect();
    let versions = ["baseline, version 1", "baseline, version 1", "baseline, version 2"];
    assert_eq!(labels, [&versions[..], &["weights=weights.safetensors"]].concat());
    assert!(scratch.refusal("train --resume all/a --steps 2").contains("already trained for 3 steps"));
    assert!(scratch.run("runs all/a --format csv").contains("baseline,1,520,512,3,,"));
}

#[test]
fn no_file_is_replaced_by_weights_that_are_of_no_use() {
    let scratch = Scratch::new();
    scratch.write("good.safetensors", "mine").run("train mini-resnet --set bn=false --save good.safetensors");
    assert_eq!(scratch.read("good.safetensors"), "mine");
    for name in ["net.yaml", "net.pt"] {
        assert!(scratch.refusal(&format!("train lenet5 --save {name}")).contains(".safetensors or .onnx"));
    }
}
