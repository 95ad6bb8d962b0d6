//! Users' own data and weights, through `train`, `eval` and `predict`.

use std::io::Write;

use cnn_tui::formats::onnx::proto::{Entry, Model};
use cnn_tui::formats::weights;
use image::{GrayImage, Luma, Rgb, RgbImage};
use prost::Message;
use serde_json::{Value, json};

use crate::common::Scratch;
use crate::onnx::{assert_close, logits, notes};
use crate::onnx_files::{Sketch, floats_npy, int, ints, npy};

const COLOURS: [&str; 3] = ["red", "green", "blue"];
const LINEAR: &str = "input: [3, 4, 4]\nlayers: [flatten, linear: classes]";

/// A dim picture in which one channel is a little brighter.
fn tinted(channel: usize, nth: u8) -> [u8; 3] {
    [0, 1, 2].map(|own| 40 + 3 * nth + if own == channel { 60 } else { 0 })
}

fn write_class(scratch: &Scratch, folder: &str, channel: usize, count: u8) {
    for nth in 0..count {
        let name = format!("{folder}/{nth}.png");
        scratch.write(&name, "");
        RgbImage::from_pixel(8, 8, Rgb(tinted(channel, nth))).save(scratch.path(&name)).unwrap();
    }
}

/// `net.yaml`, and 20 pictures of each colour in `data`.
fn colours() -> Scratch {
    let scratch = Scratch::new();
    for (channel, name) in COLOURS.iter().enumerate() {
        write_class(&scratch, &format!("data/{name}"), channel, 20);
    }
    scratch.write("net.yaml", LINEAR);
    scratch
}

/// The same pictures as floats.
fn write_floats(scratch: &Scratch, convert: fn(f32) -> f32) {
    let pixels =
        (0..60).flat_map(|image| tinted(image % 3, image as u8 / 3)).flat_map(|value| [convert(value.into()); 16]);
    let images = npy(&[60, 3, 4, 4], "<f4", bytemuck::cast_slice(&pixels.collect::<Vec<f32>>()));
    let mut archive = zip::ZipWriter::new(std::fs::File::create(scratch.path("floats.npz")).unwrap());
    for (name, bytes) in [("x_train.npy", images), ("y_train.npy", npy(&[60], "|u1", &[0, 1, 2].repeat(20)))] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    archive.finish().unwrap();
}

fn first(scratch: &Scratch, arguments: &str) -> Value {
    scratch.json(&format!("predict {arguments}"))["predictions"][0].clone()
}

fn first_logits(scratch: &Scratch, arguments: &str) -> Vec<f64> {
    serde_json::from_value(first(scratch, arguments)["logits"].take()).unwrap()
}

/// Scores that are the means of the channels of `input`.
fn meter(sketch: &mut Sketch, input: &str) -> Sketch {
    (sketch.floats("w", &[3, 3], &[1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]))
        .node(&format!("means = ReduceMean {input}"), &[ints("axes", &[2, 3]), int("keepdims", 0)])
        .node("y = Gemm means w", &[])
        .outputs(&["y"])
}

#[test]
fn training_starts_with_what_it_found_and_will_do() {
    let said = notes(&colours(), "train net.yaml --data data --steps 2 --optimizer sgd --lr 0.5 --schedule cosine");
    let expected = "data: 54 training and 6 validation images (a held-out tenth), 3 classes; 3×4×4, stretched, \
                    mean 0.35 and std 0.13 (measured on the training images); sgd at rate 0.5, cosine schedule, \
                    2 steps at batch 64";
    assert_eq!(said.lines().next(), Some(expected));
}

#[test]
fn a_model_that_scales_its_input_gets_plain_pixels_and_keeps_them_when_tuned() {
    let scratch = colours();
    let mut sketch = Sketch::new(13, &[0, 3, 4, 4]);
    sketch.floats("white", &[], &[255.0]).node("scaled = Div x white", &[]);
    scratch.write("m.onnx", meter(&mut sketch, "scaled").bytes());
    let plain = [100.0 / 255.0, 40.0 / 255.0, 40.0 / 255.0];
    assert_close(&first_logits(&scratch, "m.onnx data/red/0.png"), &plain);
    assert_eq!(notes(&scratch, "predict m.onnx data/red/0.png"), "");
    // Steps that change nothing but the running statistics.
    scratch.run("train m.onnx --data data --steps 60 --batch 54 --lr 0 --save tuned.onnx");
    let tuned = first_logits(&scratch, "tuned.onnx data/red/0.png");
    assert!(tuned.iter().zip(plain).all(|(tuned, plain)| (tuned - plain).abs() < 1e-3), "{tuned:?}");
}

#[test]
fn ultralytics_names_and_conventions_are_read_and_survive_an_export() {
    let scratch = colours();
    let mut model = Model::decode(&meter(&mut Sketch::new(13, &[1, 3, 0, 0]), "x").bytes()[..]).unwrap();
    let names = "{0: 'red', 1: 'green', 2: 'blue'}";
    let metadata = [("author", "Ultralytics"), ("imgsz", "[4, 4]"), ("names", names)];
    model.metadata = metadata.map(|(key, value)| Entry { key: key.into(), value: value.into() }).into();
    scratch.write("m.onnx", model.encode_to_vec()).run("export m.onnx -o again.onnx");
    for model in ["m.onnx", "again.onnx"] {
        assert_close(&first_logits(&scratch, &format!("{model} data/red/0.png")), &[0.39216, 0.15686, 0.15686]);
        assert_eq!(first(&scratch, &format!("{model} data/green/0.png"))["top"][0]["label"], "green");
        // The folders are in another order than the model's classes.
        assert_eq!(scratch.json(&format!("train {model} --data data --steps 0"))["runs"][0]["val_accuracy"], 1.0);
    }
}

#[test]
fn an_assumption_is_named_and_fine_tuning_keeps_it_and_expands_grey() {
    let scratch = Scratch::new();
    for level in 0..20 {
        let name = format!("grey/{}/{level}.png", level % 3);
        scratch.write(&name, "");
        GrayImage::from_pixel(8, 8, Luma([10 * level])).save(scratch.path(&name)).unwrap();
    }
    scratch.write("m.onnx", meter(&mut Sketch::new(13, &[1, 3, 4, 4]), "x").bytes());
    assert!(
        notes(&scratch, "predict m.onnx grey/0/9.png").contains("assumed: cropped to the central 0.875, ImageNet's")
    );
    assert_eq!(notes(&scratch, "predict m.onnx grey/0/9.png --mean 0 --std 1"), "");
    for options in ["", "--mean 0.5 --std 2 --fit stretch"] {
        scratch.run(&format!("train m.onnx --data grey --steps 0 --save w.safetensors {options}"));
        let before = first_logits(&scratch, &format!("m.onnx grey/0/9.png {options}"));
        assert_close(&first_logits(&scratch, "w.safetensors grey/0/9.png"), &before);
    }
}

#[test]
fn pictures_are_scaled_as_the_floats_that_trained_the_model_were() {
    let scales: [fn(f32) -> f32; 3] = [|x| x, |x| x / 255.0, |x| x / 50.0 - 1.0];
    for (convert, is_usual) in scales.into_iter().zip([true, true, false]) {
        let scratch = colours();
        write_floats(&scratch, convert);
        scratch.run("train net.yaml --data floats.npz --steps 1 --save w.safetensors");
        assert_eq!(notes(&scratch, "predict w.safetensors data/red/0.png").contains("assumed"), !is_usual);
        if is_usual {
            let floats: Vec<f32> = tinted(0, 0).into_iter().flat_map(|value| [convert(value.into()); 16]).collect();
            scratch.write("x.npy", npy(&[1, 3, 4, 4], "<f4", bytemuck::cast_slice(&floats)));
            assert_close(&first_logits(&scratch, "w.safetensors data/red/0.png"), &logits(&scratch, "w.safetensors"));
        }
    }
}

#[test]
fn pixels_saved_as_floats_score_as_the_pictures_do() {
    let scratch = colours();
    for channel in 0..COLOURS.len() {
        write_class(&scratch, &format!("numbered/{channel}"), channel, 20);
    }
    write_floats(&scratch, |x| x);
    scratch.run("train net.yaml --data numbered --steps 5 --save w.safetensors");
    let loss = |data: &str| scratch.json(&format!("eval w.safetensors --data {data}"))["loss"].as_f64().unwrap();
    assert_close(&[loss("floats.npz")], &[loss("numbered")]);
}

#[test]
fn weights_carry_on_with_their_data_or_ask_for_it() {
    let scratch = colours();
    scratch.run("train net.yaml --data data --steps 2 --save w.safetensors");
    assert!(notes(&scratch, "train w.safetensors --steps 2").starts_with("data: 54 training"));
    assert!(scratch.refusal("eval w.safetensors").contains("no test or validation part"));
    assert!(notes(&scratch, "eval w.safetensors --data data").contains("trained on most of these images"));
    std::fs::rename(scratch.path("data"), scratch.path("moved")).unwrap();
    let message = scratch.refusal("train w.safetensors --steps 2");
    assert!(message.contains("blue, green, red") && message.contains("--data"), "{message}");
    scratch.run("summary w.safetensors");

    scratch.run("train net.yaml --steps 2 --save shapes.safetensors");
    assert!(notes(&scratch, "train shapes.safetensors --steps 2").starts_with("shapes:"));
    assert_eq!(scratch.json("eval shapes.safetensors")["images"], 1024);
}

#[test]
fn a_lone_sigmoid_names_both_classes_and_becomes_two_scores_when_tuned() {
    let scratch = Scratch::new();
    write_class(&scratch, "data/a", 0, 10);
    write_class(&scratch, "data/b", 2, 10);
    let sketch = (Sketch::new(13, &[1, 3, 4, 4]).floats("w", &[3, 1], &[-9.0, 0.0, 9.0]))
        .node("means = ReduceMean x", &[ints("axes", &[2, 3]), int("keepdims", 0)])
        .node("score = Gemm means w", &[])
        .node("y = Sigmoid score", &[])
        .outputs(&["y"]);
    scratch.write("m.onnx", sketch.bytes());
    let plain = "--mean 0 --std 1";
    scratch.run(&format!("train m.onnx --data data --steps 0 --save w.safetensors {plain}"));
    for model in [&format!("m.onnx {plain}"), "w.safetensors"] {
        for (class, name) in ["a", "b"].iter().enumerate() {
            let top = &first(&scratch, &format!("{model} data/{name}/0.png"))["top"][0];
            assert_eq!(top["class"], class);
            // The sigmoid of 9 × 60 / 255.
            assert_close(&[top["probability"].as_f64().unwrap()], &[0.892_606]);
        }
        let scored = scratch.json(&format!("eval {model} --data data"));
        assert_eq!(scored["confusion"], json!([[10, 0], [0, 10]]));
        assert_close(&[scored["loss"].as_f64().unwrap()], &[0.113_609]);
    }
}

#[test]
fn eval_scores_every_image_by_class_in_the_models_order() {
    let scratch = Scratch::new();
    scratch
        .write("m.onnx", meter(&mut Sketch::new(13, &[1, 3, 4, 4]), "x").bytes())
        .write("names.txt", COLOURS.join("\n"));
    write_class(&scratch, "held/blue", 2, 3);
    write_class(&scratch, "held/blue/misfiled", 0, 1);
    write_class(&scratch, "held/red", 0, 16);
    let line = "eval m.onnx --data held --mean 0 --std 1 --labels names.txt";
    let scored = scratch.json(&format!("{line} --figure m.svg"));
    assert_eq!(scored["confusion"], json!([[16, 0, 0], [0, 0, 0], [1, 0, 3]]));
    assert_eq!(
        [&scored["images"], &scored["accuracy"], &scored["balanced_accuracy"]],
        [&json!(20), &json!(0.95), &json!(0.875)]
    );
    assert_eq!(scored["classes"][1], json!({"name": "green", "images": 0, "recall": null, "precision": null}));
    assert!(scratch.read("m.svg").contains(">16</text>"));
    let formats = ["text", "csv", "markdown", "latex"].map(|format| scratch.run(&format!("{line} --format {format}")));
    insta::assert_snapshot!(formats.join("\n"));
    assert!(scratch.refusal("eval m.onnx --data held").contains("--labels"));
}

#[test]
fn predict_takes_a_folder_and_carries_on_past_a_damaged_file() {
    let scratch = colours();
    scratch.run("train net.yaml --data data --steps 60 --lr 0.05 --save w.safetensors");
    scratch.write("data/green/broken.jpg", "text");
    let output = scratch.output("predict w.safetensors data --format csv --top 2");
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(table.starts_with("input,class,label,probability,class_2,label_2,probability_2\ndata/blue/0.png,0,blue,"));
    assert_eq!((table.lines().count(), output.status.code()), (61, Some(1)));
    assert!(String::from_utf8(output.stderr).unwrap().contains("skipped data/green/broken.jpg"));
}

#[test]
fn each_point_of_a_validation_curve_has_the_same_images() {
    let scratch = Scratch::new();
    let at_ten = |steps: u32| {
        let result = scratch.json(&format!("train lenet5 --schedule constant --eval-every 10 --steps {steps}"));
        result["runs"][0]["validations"][0].clone()
    };
    assert_eq!(at_ten(10), at_ten(11));
}

#[test]
fn published_weights_bring_their_variant_and_lose_their_prefix() {
    let scratch = Scratch::new();
    let preset = "input: [3, 8, 8]\nknobs: {late: {default: false, published: true}}\nlayers: [\
                  conv: {out: 2, kernel: 1, stride: 1 if late else 2}, conv: {out: 2, kernel: 3, stride: 2 if late else 1}, \
                  classifier: 3]";
    scratch.write("net.yaml", preset).write("x.npy", floats_npy(&[2, 3, 8, 8]));
    scratch.run("train net.yaml --set late=true --steps 1 --save own.safetensors");
    scratch.run("export own.safetensors -o own.onnx");
    let own = weights::WeightsFile::open(&scratch.path("own.safetensors")).unwrap().read().unwrap();
    let views = own.iter().map(|(name, tensor)| {
        let values = bytemuck::cast_slice(&tensor.values);
        (
            format!("module.{name}"),
            safetensors::tensor::TensorView::new(safetensors::Dtype::F32, tensor.shape.clone(), values).unwrap(),
        )
    });
    scratch.write("published.safetensors", safetensors::serialize(views, None).unwrap());
    let wanted = logits(&scratch, "own.safetensors");
    for file in ["published.safetensors", "own.onnx"] {
        assert_close(&logits(&scratch, &format!("net.yaml --weights {file}")), &wanted);
    }
    assert_ne!(logits(&scratch, "net.yaml --weights published.safetensors --set late=false"), wanted);
    assert!(scratch.refusal("predict net.yaml x.npy --weights own.onnx --set late=false").contains("stride"));
}
