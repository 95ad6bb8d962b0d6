//! What released versions stored still opens whole. Each folder of `tests/released` is as that version wrote it, with
//! what it printed in `expected.json`.

use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use crate::common::{Scratch, losses};
use crate::keeping::{each, files_below};

fn copy_of(version: &str) -> (Scratch, Value) {
    let scratch = Scratch::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(version);
    for file in files_below(&stored) {
        scratch.write(file.strip_prefix(&stored).unwrap().to_str().unwrap(), std::fs::read(&file).unwrap());
    }
    let expected = serde_json::from_str(&scratch.read("expected.json")).unwrap();
    (scratch, expected)
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

/// Another processor sums in another order.
#[track_caller]
fn assert_close(ours: &[f64], stored: &[f64]) {
    assert!(ours.iter().zip_eq(stored).all(|(ours, stored)| (ours - stored).abs() < 2e-3), "{ours:?}, not {stored:?}");
}

#[test]
fn run_folders_open_and_resume() {
    let (scratch, expected) = copy_of("0.1.0");
    let listed = scratch.json("runs sweep");
    for (ours, stored) in listed["runs"].as_array().unwrap().iter().zip_eq(expected["runs"].as_array().unwrap()) {
        for key in ["label", "seed", "losses", "val_accuracy"] {
            assert_eq!(ours[key], stored[key], "{key}");
        }
    }
    for (ours, stored) in
        losses(&scratch.json("train --resume sweep --steps 35")).iter().zip_eq(expected["resumed"].as_array().unwrap())
    {
        assert_close(&ours[30..].iter().flatten().copied().collect_vec(), &numbers(stored));
    }
    // A seed that is trained today joins the row of those from then.
    scratch.run("train net.yaml --steps 35 --seed 3 --out sweep/5");
    let table = scratch.run("runs sweep --format markdown");
    assert_eq!(table.lines().skip(2).map(|row| row.split('|').nth(2).unwrap().trim()).collect_vec(), ["3", "2"]);
}

#[test]
fn their_own_command_reports_them_and_an_edited_preset_is_noticed() {
    let (scratch, _) = copy_of("0.1.0");
    let command = "train net.yaml --steps 30 --vary residual=true,false --seeds 2 --out sweep";
    assert_eq!(each(&scratch, command, "losses"), each(&scratch, "runs sweep", "losses"));
    let preset = "sweep/1-baseline-seed1/preset.yaml";
    scratch.write(preset, scratch.read(preset).replace("  - classifier", "  - tanh\n  - classifier"));
    assert!(scratch.refusal("train --resume sweep --steps 35").contains("has changed since the run began"));
}

#[test]
fn weights_presets_and_lessons_open() {
    let (scratch, expected) = copy_of("0.1.0");
    for (name, stored) in expected["predictions"].as_object().unwrap() {
        let ours = &scratch.json(&format!("predict {name} picture.png"))["predictions"][0];
        assert_close(&numbers(&ours["logits"]), &numbers(&stored["logits"]));
        assert_eq!(ours["top"][0]["label"], stored["top"][0]["label"]);
    }
    for (name, params) in expected["params"].as_object().unwrap() {
        assert_eq!(scratch.json(&format!("summary {name}"))["params"], *params);
    }
    scratch.run("lesson lesson.yaml --check");
}
