//! No run is lost, and none is taken for another.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::common::{BINARY, Scratch, eventually, losses};

pub const NET: &str =
    "input: [1, 8, 8]\nclasses: 4\nlayers: [conv: {out: 4, kernel: 3}, batch_norm, relu, flatten, linear: classes]\n";
const ENDLESS: &str = "train net.yaml --threads 1 --steps 100000000";

fn with_net() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("net.yaml", NET);
    scratch
}

fn spawn(scratch: &Scratch, line: &str) -> Child {
    scratch.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// One field of each run in a command's JSON, as text.
pub fn each(scratch: &Scratch, line: &str, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    scratch.json(line)["runs"].as_array().unwrap().iter().map(|run| text(&run[field])).collect()
}

/// The label and the count of each row.
fn rows(scratch: &Scratch, folder: &str) -> Vec<String> {
    let table = scratch.run(&format!("runs {folder} --format markdown"));
    table.lines().skip(2).map(|line| line.split('|').skip(1).take(2).map(str::trim).join(" ×")).collect()
}

pub fn files_below(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

fn survives(scratch: &Scratch, contents: &[u8]) -> bool {
    files_below(scratch.dir()).iter().any(|file| std::fs::read(file).unwrap() == contents)
}

fn bytes(scratch: &Scratch, name: &str) -> Vec<u8> {
    std::fs::read(scratch.path(name)).unwrap()
}

#[test]
fn set_and_vary_take_the_same_keys() {
    let scratch = with_net();
    let by_option = losses(&scratch.json("train net.yaml --steps 3 --lr 0.1 --input 1x6x6"));
    assert_eq!(by_option, losses(&scratch.json("train net.yaml --set steps=3 --set lr=0.1 --set input=1x6x6")));
    assert_eq!(by_option, losses(&scratch.json("train net.yaml --vary steps=3 --vary lr=0.1 --vary input=1x6x6")));
    assert_eq!(each(&scratch, "train net.yaml --steps 1 --seed 4 --vary seeds=2", "seed"), ["4", "5"]);
}

#[test]
fn a_knob_named_like_a_setting_is_told_from_it() {
    let scratch = Scratch::new();
    scratch.write(
        "net.yaml",
        NET.replace("batch_norm", "batch_norm: {momentum: momentum}") + "knobs: {momentum: 0.1, seed: 1}",
    );
    let labels =
        each(&scratch, "train net.yaml --steps 2 --vary momentum=0.1,0.5 --vary train.momentum=0,0.9", "label");
    assert_eq!(labels[..2], ["momentum=0.1, train.momentum=0", "momentum=0.1, train.momentum=0.9"]);
    assert!(labels.iter().all_unique());
    assert_eq!(each(&scratch, "train net.yaml --steps 1 --seeds 2", "seed"), ["1", "2"]);
}

#[test]
fn only_like_runs_share_a_row() {
    let scratch = with_net();
    scratch.run("train net.yaml --steps 10 --seeds 4 --out r/a");
    assert_eq!(rows(&scratch, "r"), ["baseline ×4"]);
    scratch.run("train --resume r/a/4-baseline-seed4 --steps 20");
    scratch.run("train net.yaml --steps 20 --seed 9 --threads 1 --out r/b");
    scratch.run("train net.yaml --steps 10 --out r/c");
    assert_eq!(rows(&scratch, "r"), ["steps=10 ×3", "steps=20 ×2", "steps=10, repeat 2 ×1"]);

    let manifest = "r/a/3-baseline-seed3/run.json";
    scratch.write(manifest, scratch.read(manifest).replace("finished", "stopped"));
    let manifest = "r/a/2-baseline-seed2/run.json";
    scratch.write(manifest, scratch.read(manifest).replace("finished", "diverged"));
    assert_eq!(rows(&scratch, "r/a")[..3], ["steps=10 ×1", "steps=10, seed 2 ×1", "steps=10, seed 3 ×1"]);
}

#[test]
fn a_lengthened_cosine_run_is_not_a_longer_one() {
    let scratch = with_net();
    scratch.run("train net.yaml --schedule cosine --steps 10 --out r/a");
    scratch.run("train --resume r/a --steps 20");
    scratch.run("train net.yaml --schedule cosine --steps 20 --seed 2 --out r/b");
    assert_eq!(rows(&scratch, "r"), ["lengthened from 10 steps ×1", "baseline ×1"]);
}

#[test]
fn a_resume_refuses_what_has_changed_or_gone_and_wipes_nothing() {
    type Damage = fn(&Path);
    let flip_a_bit = |path: &Path| {
        let mut contents = std::fs::read(path).unwrap();
        let at = contents.len() - 100;
        contents[at] ^= 1;
        std::fs::write(path, contents).unwrap();
    };
    let edit =
        |path: &Path| std::fs::write(path, std::fs::read_to_string(path).unwrap().replace("relu", "tanh")).unwrap();
    let cut = |path: &Path| std::fs::File::options().write(true).open(path).unwrap().set_len(900).unwrap();
    let remove = |path: &Path| std::fs::remove_file(path).unwrap();
    let cases: [(&str, Damage, &str); 4] = [
        ("r/preset.yaml", edit, "has changed since the run began"),
        ("r/checkpoint.safetensors", flip_a_bit, "is damaged"),
        ("r/checkpoint.safetensors", cut, "is damaged"),
        ("r/checkpoint.safetensors", remove, "no longer has its checkpoint"),
    ];
    for (file, damage, message) in cases {
        let scratch = with_net();
        let before = losses(&scratch.json("train net.yaml --steps 10 --out r"));
        let weights = bytes(&scratch, "r/weights.safetensors");
        damage(&scratch.path(file));
        let said = scratch.refusal("train --resume r --steps 20");
        assert!(said.contains(message), "{said}");
        assert_eq!(losses(&scratch.json("runs r")), before);
        assert_eq!(each(&scratch, "runs r", "status"), ["finished"]);
        assert_eq!(bytes(&scratch, "r/weights.safetensors"), weights);
    }
}

#[test]
fn the_same_command_carries_its_runs_on_and_no_other_does() {
    let scratch = with_net();
    let command = "train net.yaml --threads 1 --steps 3000 --seeds 3 --schedule cosine";
    let mut child = spawn(&scratch, &format!("{command} --out r"));
    eventually(|| "a start".into(), || scratch.path("r/1-baseline-seed1/metrics.jsonl").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(each(&scratch, "runs r", "status").iter().all(|status| status == "stopped" || status == "finished"));
    let whole = losses(&scratch.json(command));
    for _ in 0..2 {
        assert_eq!(losses(&scratch.json(&format!("{command} --out r"))), whole);
    }
    assert!(scratch.refusal(&format!("{command} --lr 0.5 --out r")).contains("it has lr=0.002, and this has lr=0.5"));
    assert!(scratch.refusal(&format!("{command} --out r").replace("--seeds 3", "--seeds 2")).contains("it has 3"));
    scratch.write("net.yaml", NET.replace("relu", "tanh"));
    assert!(scratch.refusal(&format!("{command} --out r")).contains("the network is not the same"));
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_sweep_and_no_other_files() {
    for folders in [0, 1, 20] {
        let scratch = with_net();
        let mut child = spawn(&scratch, "train net.yaml --threads 1 --steps 1 --seeds 40 --out r");
        let names = || std::fs::read_dir(scratch.path("r")).into_iter().flatten().count();
        while names() < folders + 2 && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(each(&scratch, "train --resume r", "status"), ["finished"; 40]);
        let files = files_below(&scratch.path("r"));
        assert_eq!(files.iter().map(|file| file.file_name()).unique().count(), 7, "{files:?}");
    }
}

#[test]
fn a_long_run_is_kept_unasked_and_a_signal_costs_nothing() {
    let scratch = with_net();
    scratch.run("train net.yaml --steps 5");
    assert!(each(&scratch, "runs", "status").is_empty());
    let start = std::time::Instant::now();
    let mut child =
        spawn(&scratch, "train lenet5 --threads 1 --steps 100000000 --schedule constant --save w.safetensors");
    eventually(|| "a kept run".into(), || each(&scratch, "runs", "status") == ["running"]);
    // The ten seconds include validation, which a run's own `seconds` leave out.
    assert!(start.elapsed().as_secs() >= 10);
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(129));
    let kept = &scratch.json("runs")["runs"][0];
    assert_eq!(kept["status"], "stopped");
    let steps = kept["losses"].as_array().unwrap().len() + 5;
    scratch.run(&format!("train --resume {} --steps {steps}", kept["folder"]));
    assert_eq!(each(&scratch, "runs", "status"), ["finished"]);
    assert_eq!(scratch.json("summary w.safetensors")["params"], 61_706);
}

#[test]
fn nohup_still_shields_a_run() {
    let scratch = with_net();
    let script = format!("trap '' HUP; exec \"$0\" {ENDLESS} --out r");
    let mut shell = Command::new("sh");
    let mut child = shell
        .args(["-c", &script, BINARY])
        .current_dir(scratch.dir())
        .env("XDG_STATE_HOME", scratch.state_home())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| "a start".into(), || scratch.path("r/metrics.jsonl").exists());
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    eventually(|| "a checkpoint".into(), || scratch.path("r/checkpoint.safetensors").exists());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn detached_runs_end_by_themselves() {
    let scratch = with_net();
    let command = "train net.yaml --threads 1 --steps 200 --seeds 3";
    scratch.run(&format!("{command} --out r --save w.safetensors --detach"));
    eventually(
        || "the end".into(),
        || {
            let statuses = each(&scratch, "runs r", "status");
            assert!(statuses.iter().all(|status| status != "stopped"), "{statuses:?}");
            statuses == ["finished"; 3] && scratch.path("w-3.safetensors").exists()
        },
    );
    assert_eq!(losses(&scratch.json("runs r")), losses(&scratch.json(command)));
}

#[test]
fn divergence_leaves_the_good_weights() {
    let scratch = Scratch::new();
    scratch
        .write("net.yaml", "input: [1, 8, 8]\nclasses: 8\nlayers: [flatten, linear: 32, linear: 32, linear: classes]");
    scratch.run("train net.yaml --optimizer sgd --lr 30 --warmup 30000 --steps 50 --out r");
    let good = bytes(&scratch, "r/weights.safetensors");
    assert_eq!(each(&scratch, "train --resume r --steps 3000", "status"), ["diverged"]);
    assert_eq!(bytes(&scratch, "r/weights.safetensors"), good);
    assert_eq!(each(&scratch, "train r/checkpoint.safetensors --data shapes --steps 1", "status"), ["finished"]);
}

#[test]
fn one_damaged_folder_does_not_hold_up_the_others() {
    let scratch = with_net();
    scratch.run("train net.yaml --steps 2 --seeds 3 --out r");
    scratch.write("r/2-baseline-seed2/run.json", "");
    assert!(scratch.refusal("train --resume r --steps 4").contains("r/2-baseline-seed2/run.json"));
    let listed = scratch.output("runs r --format json");
    assert!(String::from_utf8_lossy(&listed.stderr).contains("r/2-baseline-seed2/run.json"));
    assert_eq!(losses(&serde_json::from_slice(&listed.stdout).unwrap()).iter().map(Vec::len).collect_vec(), [4, 4]);
}

#[test]
fn an_open_tensorboard_file_only_grows() {
    let scratch = with_net();
    let events = "r/events.out.tfevents.cnn-tui";
    scratch.run("train net.yaml --steps 3 --out r");
    let before = bytes(&scratch, events);
    let inode = scratch.path(events).metadata().unwrap().ino();
    // A kill may leave part of a record.
    scratch.write(events, [&before[..], &before[..20]].concat());
    scratch.run("train --resume r --steps 5");
    let after = bytes(&scratch, events);
    assert!(after.starts_with(&before) && scratch.path(events).metadata().unwrap().ino() == inode);
    assert_eq!(cnn_tui::formats::tensorboard::whole_len(&after), after.len());
    assert_eq!(after.windows(10).filter(|window| window == b"loss/train").count(), 5);
}

#[test]
fn no_output_replaces_an_input_or_takes_another_kinds_name() {
    let scratch = with_net();
    scratch.write("more.yaml", "extends: net.yaml").write("notes.py", "mine").run("train net.yaml --steps 1 --out r");
    std::os::unix::fs::symlink("net.yaml", scratch.path("link.yaml")).unwrap();
    for (command, message) in [
        ("export net.yaml -o net.yaml", "what the network is read from"),
        ("export more.yaml -o ./link.yaml", "what the network is read from"),
        ("export net.yaml --format onnx -o notes.py", "end the name with .onnx"),
        ("train net.yaml --curves notes.py", "end the name with .csv"),
        ("train net.yaml --save d.npz", ".safetensors or .onnx"),
        ("train net.yaml --curves a.csv --stats ./a.csv", "asked for twice"),
        ("train net.yaml --save r/checkpoint.safetensors", "a run's own files"),
        ("search -o notes.py", "end the name with .yaml"),
    ] {
        let said = scratch.refusal(command);
        assert!(said.contains(message), "`{command}` said: {said}");
    }
    assert!(scratch.read("net.yaml") == NET && scratch.read("notes.py") == "mine");
}

#[test]
fn replaced_weights_and_source_can_be_had_back() {
    for has_state_folder in [true, false] {
        let scratch = with_net();
        if !has_state_folder {
            scratch.write(".state", "");
        }
        scratch.write("net.py", "# mine").run("export net.yaml -o net.py");
        let mut saved = Vec::new();
        for steps in 1..=3 {
            scratch.run(&format!("train net.yaml --steps {steps} --save w.safetensors"));
            saved.push(bytes(&scratch, "w.safetensors"));
        }
        assert!(survives(&scratch, b"# mine") && saved.iter().all(|weights| survives(&scratch, weights)));
        assert_eq!(scratch.path("w.safetensors.~2~").exists(), !has_state_folder);
    }
}

#[test]
fn the_state_folder_gives_up_optimizers_then_weights_then_curves() {
    let scratch = with_net();
    let state = scratch.state_home().join("cnn-tui");
    for run in ["old", "new"] {
        scratch.run(&format!("train net.yaml --steps 2 --out .state/cnn-tui/runs/{run}"));
    }
    let size = || files_below(&state).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    for gone in ["checkpoint.safetensors", "weights.safetensors", "metrics.jsonl"] {
        assert!(state.join("runs/old").join(gone).exists());
        cnn_tui::store::StateFolder { path: state.clone(), limit: size() - 1 }.prune();
        assert!(!state.join("runs/old").join(gone).exists());
    }
    cnn_tui::store::StateFolder { path: state.clone(), limit: 0 }.prune();
    assert!(state.join("runs/new/checkpoint.safetensors").exists());
}

#[test]
fn a_state_folder_with_little_room_keeps_the_weights_and_the_curves() {
    let scratch = Scratch::new();
    let script = "ulimit -f 600; exec \"$0\" train lenet5 --steps 3 --out \"$XDG_STATE_HOME/cnn-tui/runs/r\"";
    let mut shell = Command::new("sh");
    assert!(
        shell
            .args(["-c", script, BINARY])
            .env("XDG_STATE_HOME", scratch.state_home())
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(each(&scratch, "runs", "status"), ["finished"]);
    assert!(!scratch.path(".state/cnn-tui/runs/r/checkpoint.safetensors").exists());
    assert_eq!(scratch.json("summary .state/cnn-tui/runs/r/weights.safetensors")["params"], 61_706);
}

#[test]
fn weights_rewritten_while_open_give_a_message() {
    let scratch = with_net();
    scratch.run("train lenet5 --steps 0 --save w.safetensors");
    let open = cnn_tui::formats::weights::WeightsFile::open(&scratch.path("w.safetensors")).unwrap();
    scratch.write("w.safetensors", "short");
    assert!(open.read().unwrap_err().to_string().contains("rewritten while it was open"));
}

#[test]
fn data_past_the_limit_on_addresses_is_refused() {
    let scratch = with_net();
    for index in 0..200 {
        let path = scratch.path(&format!("photos/{}/{index}.png", index % 2));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        image::RgbImage::from_pixel(2, 2, [index, 0, 0].into()).save(path).unwrap();
    }
    scratch.write("net.yaml", "input: [3, 2000, 2000]\nlayers: [adaptive_avg_pool, flatten, linear: 2]");
    let script = "ulimit -v 2000000; exec \"$0\" summary net.yaml --data photos";
    let output = Command::new("sh").args(["-c", script, BINARY]).current_dir(scratch.dir()).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains("of memory"), "{message}");
}
