//! Each reading, on a run that has the fault and on one that does not.

use cnn_tui::run::Fault;
use cnn_tui::train::Session;
use rand::{RngExt, SeedableRng};

use crate::common::{Scratch, job, run_to_end};

fn faults(scratch: &Scratch, options: &str) -> Vec<String> {
    serde_json::from_value(
        scratch.json(&format!("train {options} --threads 1 --eval-every 0"))["runs"][0]["reading"]["faults"].take(),
    )
    .unwrap()
}

#[test]
fn the_six_deep_variants_are_told_apart_at_step_zero() {
    let cases: [(&str, &[&str]); 6] = [
        ("", &[]),
        ("--set zero_init=true", &[]),
        ("--set residual=false", &["gradients-explode"]),
        ("--set bn=false", &["activations-explode"]),
        ("--set bn=false --set zero_init=true", &[]),
        ("--set bn=false --set residual=false", &["activations-vanish"]),
    ];
    for ((set, expected), seed) in itertools::iproduct!(cases, 1..=3) {
        assert_eq!(
            faults(&Scratch::new(), &format!("mini-resnet {set} --steps 0 --seed {seed}")),
            expected,
            "{set} with seed {seed}"
        );
    }
}

#[test]
fn the_reading_comes_from_the_measurements_and_not_from_the_toggles() {
    for set in ["--set residual=false", "--set bn=false", "--set bn=false --set residual=false"] {
        assert_eq!(faults(&Scratch::new(), &format!("mini-resnet --set n=1 {set} --steps 0")), [""; 0], "{set}");
    }
}

#[test]
fn the_cause_comes_before_the_symptom() {
    let scratch = Scratch::new();
    assert_eq!(faults(&scratch, "mini-resnet --set bn=false"), ["activations-explode", "diverged"]);
    assert_eq!(
        faults(&scratch, "mini-resnet --set bn=false --set residual=false --steps 60"),
        ["activations-vanish", "gradients-vanish", "stuck-at-chance"]
    );
    let passing = scratch.json("train mini-resnet --set residual=false --steps 40")["runs"][0]["reading"].take();
    assert!(passing["text"].as_str().unwrap().starts_with("At the start the gradients grow huge"));
    assert!(passing["evidence"].as_str().unwrap().contains("at step 0, gone by step"));
}

#[test]
fn gradients_vanish_through_sigmoids_and_not_through_relus() {
    let scratch = Scratch::new();
    scratch.write("deep.yaml", "input: [3, 8, 8]\nknobs: {act: relu}\nlayers: [repeat: {times: 12, layers: [conv: {out: 8, kernel: 3, padding: 1}, act]}, classifier: 8]");
    assert_eq!(faults(&scratch, "deep.yaml --steps 0 --set act=sigmoid"), ["gradients-vanish"]);
    assert_eq!(faults(&scratch, "deep.yaml --steps 0"), [""; 0]);
}

#[test]
fn a_huge_rate_kills_channels_and_a_sane_one_does_not() {
    let run = |rate: &str| {
        faults(&Scratch::new(), &format!("lenet5 --set act=relu --optimizer adam --lr {rate} --steps 200"))
    };
    assert_eq!(
        (run("0.2"), run("0.003")),
        (vec!["rate-too-high".into(), "dead-channels".into(), "stuck-at-chance".into()], vec![])
    );
}

#[test]
fn slow_running_statistics_are_stale_and_not_overfitting() {
    let scratch = Scratch::new();
    scratch.write("slow.yaml", "input: [3, 16, 16]\nknobs: {m: 0.1}\nlayers: [repeat: {times: 3, layers: [conv_unit: {out: 16, stride: 2, momentum: m}]}, classifier: 8]");
    let run = |momentum: &str| {
        faults(&scratch, &format!("slow.yaml --set m={momentum} --lr 0.02 --schedule cosine --steps 300"))
    };
    assert_eq!((run("0.0001"), run("0.1")), (vec!["stale-statistics".into()], vec![]));
}

#[test]
fn memorising_noise_is_overfitting_unless_the_same_noise_is_validated() {
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(1);
    let mut noise = || {
        let pixels = (0..64 * 1024).map(|_| random.random_range(-1.0..1.0)).collect();
        job(
            "lenet5",
            &[("steps", "80"), ("warmup", "0"), ("threads", "1")],
            [1, 32, 32],
            pixels,
            (0..64).map(|index| index % 10).collect(),
        )
    };
    let same = noise();
    let mut fresh = noise();
    let other = noise();
    std::sync::Arc::get_mut(&mut fresh.data).unwrap().validation.pixels = other.data.train.pixels.clone();
    let faults = [same, fresh].map(|job| run_to_end(&mut Session::start(job).unwrap()).reading().unwrap().faults);
    assert_eq!(faults, [vec![], vec![Fault::Overfitting]]);
}

#[test]
fn the_size_of_the_updates_tells_a_low_rate_from_a_high_one() {
    for (options, expected) in [
        ("sgd --lr 0.00003", "rate-too-low"),
        ("adam --lr 0.000001", "rate-too-low"),
        ("sgd --lr 3", "rate-too-high"),
        ("adam --lr 0.3", "rate-too-high"),
    ] {
        assert_eq!(
            faults(&Scratch::new(), &format!("lenet5 --steps 100 --optimizer {options}"))[0],
            expected,
            "{options}"
        );
    }
}

#[test]
fn a_run_is_healthy_only_once_it_has_clearly_learned() {
    let text = |options: &str| {
        Scratch::new().json(&format!("train lenet5 {options}"))["runs"][0]["reading"]["text"].to_string()
    };
    assert!(text("--steps 200").contains("Healthy"));
    assert!(!text("--steps 5").contains("Healthy"));
    assert!(text("--steps 100 --optimizer adam --lr 0.0001").contains("barely learns"));
}

#[test]
fn predicting_only_the_commonest_class_is_noticed_unless_the_rare_one_is_found() {
    let faults = [0.0, 1.0].map(|brightness| {
        let labels: Vec<u32> = (0..200).map(|image| u32::from(image % 20 == 0)).collect();
        let pixels =
            labels.iter().flat_map(|&label| (0..1024).map(move |at| (at % 7) as f32 / 7.0 - brightness * label as f32));
        let job = job(
            "lenet5",
            &[("steps", "60"), ("classes", "2"), ("threads", "1")],
            [1, 32, 32],
            pixels.collect(),
            labels,
        );
        run_to_end(&mut Session::start(job).unwrap()).reading().unwrap().faults
    });
    assert_eq!(faults.map(|faults| faults.contains(&Fault::MajorityClass)), [true, false]);
}
