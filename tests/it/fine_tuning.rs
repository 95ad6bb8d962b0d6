//! Freezing, new heads, and the training options that go with them.

use std::path::Path;

use cnn_tui::data::{BalancedSampler, resized_crops};
use cnn_tui::formats::weights::{self, WeightsFile};
use cnn_tui::graph::{BACKBONE, Item, Weights};
use cnn_tui::model::{Model, Use};
use cnn_tui::run::{Setting, Settings};
use itertools::Itertools;
use rand::SeedableRng;
use serde_json::Value;

use crate::common::{BINARY, Scratch, losses};
use crate::terminal::launch;

const NET: &str = "input: [3, 12, 12]\nclasses: 8\nlayers:
  - conv_unit: {name: stem, out: 6}
  - group: {name: body, layers: [conv_unit: {name: a, out: 8, stride: 2}, dropout: 0.2, conv_unit: {name: b, out: 8}]}
  - adaptive_avg_pool
  - flatten
  - dropout: 0.1
  - linear: {name: fc, out: classes}\n";

/// With `net.yaml`, and a folder `d` of 30 dark and 10 bright pictures.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("net.yaml", NET);
    for nth in 0..40_u32 {
        let (class, base) = if nth < 30 { ("dark", 20) } else { ("bright", 90) };
        let pixel =
            |x: u32, y: u32| image::Rgb([0, 1, 2].map(|part| (base + (x * 37 + y * y * nth + part * 51) % 140) as u8));
        let path = scratch.path(&format!("d/{class}/{nth}.png"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        image::RgbImage::from_fn(12, 12, pixel).save(path).unwrap();
    }
    scratch
}

fn tensors(path: &Path) -> Weights {
    WeightsFile::open(path).unwrap().read().unwrap()
}

/// Trains `net.yaml` on the shapes, and saves that as another program would have: with no record.
fn pretrain(scratch: &Scratch) -> Weights {
    scratch.run("train net.yaml --steps 30 --save own.safetensors");
    let trained = tensors(&scratch.path("own.safetensors"));
    std::fs::copy(scratch.path("own.safetensors"), scratch.path("w.safetensors")).unwrap();
    drop_record(&scratch.path("w.safetensors"));
    trained
}

pub fn drop_record(path: &Path) {
    let mut bytes = std::fs::read(path).unwrap();
    let key = bytes.windows(9).position(|window| window == b"\"cnn-tui\"").unwrap();
    bytes[key + 1..key + 8].copy_from_slice(b"another");
    std::fs::write(path, bytes).unwrap();
}

fn said(scratch: &Scratch, line: &str) -> String {
    let output = scratch.output(line);
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said
}

fn settings(pairs: &[(&str, &str)]) -> Settings {
    Settings::default().with(&pairs.iter().map(|(key, value)| Setting::parse(key, value).unwrap()).collect_vec())
}

#[test]
fn weights_from_elsewhere_get_a_new_head_and_a_recipe_of_their_own() {
    let scratch = scratch();
    pretrain(&scratch);
    let tune = "train net.yaml --weights w.safetensors --data d";
    let told = said(&scratch, &format!("{tune} --steps 2 --save tuned.safetensors"));
    assert!(
        told.contains("adamw at rate 0.001, cosine schedule after 10 steps of warm-up, 2 steps at batch 32"),
        "{told}"
    );
    assert!(told.contains("fc starts afresh"), "{told}");
    assert_eq!(tensors(&scratch.path("tuned.safetensors"))["fc.weight"].shape, [2, 8]);
    assert!(said(&scratch, "train tuned.safetensors --steps 1").contains("adamw at rate 0.001"));
    assert!(said(&scratch, &format!("{tune} --steps 1 --freeze backbone")).contains("adamw at rate 0.01,"));
    assert!(said(&scratch, "train own.safetensors --steps 1").contains("adam at rate 0.002"));
    let mut smaller = tensors(&scratch.path("w.safetensors"));
    for value in smaller.values_mut().flat_map(|tensor| &mut tensor.values) {
        *value /= 20.0;
    }
    weights::write(&scratch.path("small.safetensors"), &smaller, "").unwrap();
    drop_record(&scratch.path("small.safetensors"));
    assert!(said(&scratch, "train net.yaml --weights small.safetensors --steps 1").contains("adamw at rate 0.0001,"));
    let refusal = scratch.refusal("predict net.yaml --weights w.safetensors --set classes=2 d");
    assert!(refusal.contains("fc.weight: the file has 8×8, the network needs 2×8"), "{refusal}");

    scratch.write("mine.yaml", "extends: net.yaml\ntrain: {lr: 0.07, freeze: [stem, body.a]}");
    let told = said(&scratch, "train mine.yaml --weights w.safetensors --data d --steps 1");
    assert!(told.contains("adam at rate 0.07") && told.contains("610 of 1,232 parameters learn"), "{told}");
}

#[test]
fn imagenets_folders_are_scored_in_order_whatever_the_model_calls_its_classes() {
    let scratch = scratch();
    scratch.run("train net.yaml --data d --steps 20 --save w.safetensors");
    let by_name = scratch.json("eval w.safetensors --data d");
    for (name, number) in [("bright", "n01440764"), ("dark", "n01443537")] {
        std::fs::rename(scratch.path("d").join(name), scratch.path("d").join(number)).unwrap();
    }
    assert_eq!(scratch.json("eval w.safetensors --data d")["confusion"], by_name["confusion"]);
}

#[test]
fn weights_that_were_never_trained_take_the_usual_recipe() {
    let scratch = scratch();
    scratch.run("export net.yaml -o fresh.onnx");
    assert!(said(&scratch, "train fresh.onnx --data d --steps 1").contains("adam at rate 0.002"));
}

#[test]
fn frozen_parts_keep_their_weights_and_running_statistics() {
    let scratch = scratch();
    let before = pretrain(&scratch);
    let cases = [("backbone", vec!["fc"]), ("stem,body.b", vec!["body.a", "fc"]), ("body", vec!["stem", "fc"])];
    for (frozen, trained) in cases {
        for augmentation in ["", "--resized-crop"] {
            let options = format!("--steps 3 --freeze {frozen} {augmentation} --weight-decay 0.5");
            scratch.run(&format!("train net.yaml --weights w.safetensors {options} --save t.safetensors"));
            for (name, tensor) in tensors(&scratch.path("t.safetensors")) {
                let has_moved = tensor != before[&name];
                assert_eq!(has_moved, trained.iter().any(|part| name.starts_with(part)), "{name} with {options}");
            }
        }
    }
    assert!(scratch.refusal("train net.yaml --freeze stme").contains("did you mean `stem`?"));
    assert!(scratch.refusal("train net.yaml --freeze backbone,fc").contains("nothing to train"));
    assert!(scratch.refusal("train net.yaml --vary freeze=stem,hed").contains("the run with freeze=hed"));
}

#[test]
fn frozen_layers_go_by_their_fewest_names() {
    let network = Model::open("resnet18", None).unwrap().build(&Default::default(), None, Use::Showing).unwrap();
    let graph = &network.graph;
    let mut frozen = graph.frozen(&[BACKBONE.to_owned()]).unwrap();
    assert_eq!(graph.frozen_names(&frozen), [BACKBONE]);
    assert_eq!(graph.trained_params(&frozen), 513_000);
    frozen.set(graph, graph.find("layer4.1").unwrap(), false);
    assert_eq!(graph.frozen_names(&frozen), ["conv1", "bn1", "layer1", "layer2", "layer3", "layer4.0"]);
    assert_eq!(
        Some(Item::Node(graph.last_constant(&frozen))),
        graph.find("layer4.0").map(|item| Item::Node(graph.last_node(item)))
    );
}

#[test]
fn a_run_with_every_option_resumes_exactly() {
    let scratch = scratch();
    pretrain(&scratch);
    let variants = ["--freeze backbone --flip", "--freeze stem --resized-crop 0.4 --crop 1"];
    for (nth, variant) in variants.into_iter().enumerate() {
        let run = format!(
            "train net.yaml --weights w.safetensors --data d --batch 8 --nesterov --lr 0.05 --label-smoothing 0.1 \
             --milestones 1,3 --balance --keep best {variant}"
        );
        let whole = scratch.json(&format!("{run} --epochs 4 --save whole.safetensors"));
        assert_eq!(losses(&whole)[0].len(), 4 * 5);
        scratch.run(&format!("{run} --epochs 2 --out part{nth}"));
        assert!(scratch.refusal(&format!("train --resume part{nth} --steps 20")).contains("with --epochs"));
        let resumed = scratch.json(&format!("train --resume part{nth} --epochs 4"));
        assert_eq!(losses(&resumed), losses(&whole));
        assert_eq!(resumed["runs"][0]["kept"], whole["runs"][0]["kept"]);
        let kept = tensors(&scratch.path(&format!("part{nth}/weights.safetensors")));
        assert_eq!(kept, tensors(&scratch.path("whole.safetensors")));
    }
}

#[test]
fn a_run_goes_on_when_its_first_weights_have_gone() {
    let scratch = scratch();
    pretrain(&scratch);
    let run = "train net.yaml --weights w.safetensors --data d --schedule constant --freeze stem";
    let whole = scratch.json(&format!("{run} --steps 4"));
    scratch.run(&format!("{run} --steps 2 --out part"));
    std::fs::remove_file(scratch.path("w.safetensors")).unwrap();
    assert_eq!(losses(&scratch.json("train --resume part --steps 4")), losses(&whole));
}

#[test]
fn each_option_makes_another_run() {
    let scratch = scratch();
    let options = "freeze=none,stem+body label_smoothing=0,0.1 balance=false,true resized_crop=0,0.5 nesterov=false,true \
                   milestones=1,2 keep=last,best";
    for option in options.split(' ') {
        let runs = scratch.json(&format!("train net.yaml --data d --optimizer sgd --steps 4 --vary {option}"));
        let key = option.split('=').next().unwrap();
        assert!((0..2).all(|nth| runs["runs"][nth]["label"].as_str().unwrap().starts_with(key)), "{option}");
        assert_eq!(losses(&runs)[0] == losses(&runs)[1], key == "keep", "{option}");
    }
    assert!(scratch.refusal("train net.yaml --nesterov --optimizer adam").contains("for sgd"));
    assert!(scratch.refusal("train net.yaml --milestones 3 --schedule cosine").contains("step schedule"));
}

#[test]
fn the_best_weights_are_those_of_the_best_validation() {
    let scratch = scratch();
    let run = "train net.yaml --batch 8 --lr 0.3 --eval-every 3";
    let result = scratch.json(&format!("{run} --steps 45 --keep best --save best.safetensors --out kept"));
    let accuracy = |found: &Value| found["accuracy"].as_f64().unwrap();
    let best = result["runs"][0]["validations"].as_array().unwrap().iter().map(accuracy).fold(0.0, f64::max);
    let kept = &result["runs"][0]["kept"];
    assert!(accuracy(kept) == best && kept["step"] != 45, "{kept}");
    scratch.run(&format!("{run} --steps {} --save then.safetensors", kept["step"]));
    scratch.run("train --resume kept --save again.safetensors");
    for name in ["best.safetensors", "kept/weights.safetensors", "again.safetensors"] {
        assert_eq!(tensors(&scratch.path(name)), tensors(&scratch.path("then.safetensors")), "{name}");
    }
}

#[test]
fn the_step_schedule_takes_a_tenth_after_each_milestone() {
    let rates = |pairs: &[(&str, &str)]| {
        let settings = settings(pairs).in_steps(2);
        (0..8).map(|step| settings.rate(step, 0.0).log10().round() as i32).collect_vec()
    };
    assert_eq!(rates(&[("lr", "1"), ("epochs", "4"), ("milestones", "3, 1")]), [0, 0, -1, -1, -1, -1, -2, -2]);
    assert_eq!(rates(&[("lr", "1"), ("steps", "8"), ("milestones", "1,3")]), [0, -1, -1, -2, -2, -2, -2, -2]);
    assert_eq!(rates(&[("lr", "1"), ("steps", "8"), ("schedule", "step")]), [0, 0, 0, 0, -1, -1, -2, -2]);
}

#[test]
fn balanced_batches_have_each_class_and_each_of_its_images_equally_often() {
    let labels = [0, 0, 0, 0, 0, 0, 3, 3, 5];
    let mut sampler = BalancedSampler::new(&labels, 1);
    let drawn = (0..9).flat_map(|step| sampler.batch(step, 4)).collect_vec();
    let counts = drawn.iter().counts();
    assert_eq!((0..9).map(|image| counts[&image]).collect_vec(), [2, 2, 2, 2, 2, 2, 6, 6, 12]);
    assert_eq!(BalancedSampler::new(&labels, 1).batch(7, 4), drawn[28..32]);
}

#[test]
fn a_resized_crop_keeps_its_share_of_the_area_and_nearly_the_proportions() {
    // Each pixel holds its own row, and in a second channel its column.
    let image = itertools::iproduct!(0..2, 0..40, 0..60).map(|(channel, y, x)| [y, x][channel] as f32).collect_vec();
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(1);
    let crops = resized_crops(&image, [2, 40, 60], &[0; 200], 0.3, &mut random).unwrap();
    let mut areas = Vec::new();
    for crop in crops.chunks(image.len()) {
        let share = |plane: &[f32], side: f32| (plane[2399] - plane[0] + 1.0) / side;
        let height = share(&crop[..2400], 40.0);
        let width = share(&crop[2400..], 60.0);
        assert!((0.72..1.39).contains(&(width / height)), "{width} by {height}");
        areas.push(width * height);
    }
    let (least, most) = areas.into_iter().minmax().into_option().unwrap();
    assert!((0.28..0.33).contains(&least) && (0.9..1.001).contains(&most), "{least} to {most}");
}

#[test]
fn the_environment_gives_the_threads_and_places_for_data() {
    let scratch = scratch();
    std::fs::create_dir(scratch.path("sets")).unwrap();
    std::fs::rename(scratch.path("d"), scratch.path("sets/pets")).unwrap();
    let train = |threads: &str| {
        let mut command = scratch.command("train net.yaml --data pets --steps 1 --seeds 2 --format json");
        command.env("CNN_TUI_DATA", "nowhere:sets").env("CNN_TUI_THREADS", threads).output().unwrap()
    };
    let result: Value = serde_json::from_slice(&train("3").stdout).unwrap();
    assert!(result["runs"][1]["device"].as_str().unwrap().ends_with("3 threads"));
    assert!(String::from_utf8_lossy(&train("many").stderr).contains("CNN_TUI_THREADS must be"));
}

#[test]
fn the_explorer_freezes_the_selected_part_and_saves_grad_cam_for_any_class() {
    let scratch = scratch();
    pretrain(&scratch);
    let mut pty = launch(&scratch, BINARY, "net.yaml --weights w.safetensors --data d --steps 3", &[]);
    pty.expect("1,232").press("H", "18 of 1,232 parameters learn").expect("❄");
    pty.press(":find body\rH", "1,058 of 1,232 parameters learn").press(" ", "step 3/3  in");
    pty.press("4", "Grad-CAM of body.b.")
        .press(":class dark\r", "▸ dark")
        .press(":export dark.csv\r", "wrote dark.csv");
    pty.press(")", "▸ bright").press(":export bright.csv\r", "wrote bright.csv");
    assert_eq!(scratch.read("dark.csv").lines().count(), 1 + 6 * 6);
    assert_ne!(scratch.read("dark.csv"), scratch.read("bright.csv"));
    pty.press("W\r", "wrote grad-cam.png").press(":focus maps\rW\r", "wrote maps.png");
    pty.press(":focus filters\rW\r", "wrote filters.png");
    let size = |name: &str| image::image_dimensions(scratch.path(name)).unwrap();
    assert_eq!([size("grad-cam.png"), size("maps.png")], [(444, 444), (166, 166)]);
    assert!(size("filters.png").0 > 100);
}
