//! `cnn-tui predict`

use image::{Rgb, RgbImage};
use serde_json::Value;

use crate::common::Scratch;
use crate::onnx_files::{Sketch, floats_npy, npy};

/// A network whose three scores are the means of its input's channels, and an orange picture with a blue frame.
fn meter() -> Scratch {
    let scratch = Scratch::new();
    let sketch = Sketch::new(13, &[1, 3, 8, 8]).node("y = GlobalAveragePool x", &[]).outputs(&["y"]);
    let is_inside = |at: u32| (2..62).contains(&at);
    let picture =
        RgbImage::from_fn(64, 64, |x, y| Rgb(if is_inside(x) && is_inside(y) { [255, 102, 0] } else { [0, 0, 255] }));
    picture.save(scratch.path("framed.png")).unwrap();
    RgbImage::from_pixel(20, 30, Rgb([255, 102, 0])).save(scratch.path("orange.png")).unwrap();
    scratch.write("m.onnx", sketch.bytes());
    scratch
}

fn first(scratch: &Scratch, arguments: &str) -> Value {
    scratch.json(&format!("predict {arguments}"))["predictions"][0].clone()
}

#[track_caller]
fn assert_logits(prediction: &Value, wanted: [f64; 3]) {
    let is_close = (0..3).all(|class| (prediction["logits"][class].as_f64().unwrap() - wanted[class]).abs() < 1e-4);
    assert!(is_close, "{} is not {wanted:?}", prediction["logits"]);
}

#[test]
fn pictures_get_imagenets_preprocessing_unless_told_otherwise() {
    let scratch = meter();
    assert_logits(&first(&scratch, "m.onnx orange.png"), [0.515 / 0.229, -0.056 / 0.224, -0.406 / 0.225]);
    assert_logits(&first(&scratch, "m.onnx orange.png --mean 0.5 --std 1,0.5,0.25"), [0.5, -0.2, -2.0]);
    let blue =
        |fit: &str| first(&scratch, &format!("m.onnx framed.png --mean 0 --std 1 --fit {fit}"))["logits"][2].as_f64();
    assert_eq!(blue("0.5"), Some(0.0));
    // As Pillow's bilinear resize gives.
    assert!((blue("stretch").unwrap() - 0.088).abs() < 2e-3);
    assert!(scratch.refusal("predict m.onnx orange.png --mean 0,0").contains("3 channels"));
    assert!(scratch.refusal("predict m.onnx orange.png --std 0").contains("above 0"));
}

#[test]
fn floats_are_used_as_they_are_and_bytes_are_standardised() {
    let scratch = meter();
    let planes: Vec<f32> = [300.0, -2.0, 0.5].iter().flat_map(|&value| [value; 64]).collect();
    scratch.write("floats.npy", npy(&[1, 3, 8, 8], "<f4", bytemuck::cast_slice(&planes)));
    scratch.write("bytes.npy", npy(&[1, 8, 8, 3], "|u1", &[255, 102, 0].repeat(64)));
    assert_logits(&first(&scratch, "m.onnx floats.npy"), [300.0, -2.0, 0.5]);
    assert_eq!(first(&scratch, "m.onnx bytes.npy")["logits"], first(&scratch, "m.onnx orange.png")["logits"]);
}

#[test]
fn inputs_keep_their_order_across_batches() {
    let scratch = meter();
    scratch.write("x.npy", floats_npy(&[18, 3, 8, 8]));
    let all = scratch.json(&format!("predict m.onnx {} x.npy framed.png", "orange.png ".repeat(17)));
    let all = all["predictions"].as_array().unwrap();
    assert_eq!((all.len(), &all[34]["input"]), (36, &"x.npy[17]".into()));
    assert_eq!((&all[16], &all[35]), (&first(&scratch, "m.onnx orange.png"), &first(&scratch, "m.onnx framed.png")));
}

#[test]
fn labels_name_the_classes_however_they_were_saved() {
    let scratch = meter();
    let files = [
        ("a.txt", "red\ngreen, leafy\nblue\n"),
        ("b.txt", "\u{feff}red \r\ngreen, leafy\r\nblue\r\n\r\n"),
        ("c.json", r#"["red", "green, leafy", "blue"]"#),
        ("d.json", r#"{"id2label": {"2": "blue", "0": "red", "1": "green, leafy"}}"#),
        ("e.json", r#"{"0": ["n1", "red"], "1": ["n2", "green, leafy"], "2": ["n3", "blue"]}"#),
    ];
    for (name, contents) in files {
        let line = format!("predict m.onnx orange.png --mean 0 --std 1 --top 2 --labels {name}");
        // The softmax of 1, 0.4 and 0.
        assert_eq!(scratch.write(name, contents).run(&line), "orange.png\n   52.2%  red\n   28.6%  green, leafy\n");
    }
    let message = scratch.write("f.txt", "red\ngreen").refusal("predict m.onnx orange.png --labels f.txt");
    assert!(message.contains("2 names") && message.contains("3 classes"), "{message}");
}

#[test]
fn a_model_trained_here_remembers_its_classes_and_preprocessing() {
    let scratch = Scratch::new();
    for (class, base) in [("dark", 20), ("dim", 60)] {
        std::fs::create_dir_all(scratch.path(&format!("data/{class}"))).unwrap();
        for nth in 0..12 {
            let path = scratch.path(&format!("data/{class}/{nth}.png"));
            RgbImage::from_pixel(8, 8, Rgb([base + nth, base, base - nth])).save(path).unwrap();
        }
    }
    scratch.write("net.yaml", "input: [3, 4, 4]\nlayers: [flatten, linear: classes]");
    scratch.run("train net.yaml --data data --steps 60 --batch 8 --lr 0.05 --save w.safetensors");
    scratch.run("export w.safetensors -o w.onnx");
    scratch.run("train net.yaml --data data --steps 60 --batch 8 --lr 0.05 --save direct.onnx --out out");
    for class in ["dark", "dim"] {
        let wanted = first(&scratch, &format!("w.safetensors data/{class}/3.png"));
        assert_eq!(wanted["top"][0]["label"], class);
        for model in ["w.onnx", "net.yaml --weights w.safetensors", "direct.onnx", "out/checkpoint.safetensors"] {
            assert_eq!(first(&scratch, &format!("{model} data/{class}/3.png")), wanted);
        }
    }

    std::fs::create_dir(scratch.path("part")).unwrap();
    std::fs::rename(scratch.path("data/dim"), scratch.path("part/dim")).unwrap();
    std::fs::rename(scratch.path("data/dark"), scratch.path("part/other")).unwrap();
    let warning = scratch.output("train w.safetensors --data part --steps 0").stderr;
    assert!(String::from_utf8_lossy(&warning).contains("trained on dark, dim, and part has dim, other"));
}

#[test]
fn data_with_some_of_the_stored_classes_keeps_their_numbers() {
    let scratch = Scratch::new();
    for (folder, class, colour) in
        [("all", "a", 0), ("all", "b", 1), ("all", "c", 2), ("some", "b", 1), ("some", "c", 2)]
    {
        std::fs::create_dir_all(scratch.path(&format!("{folder}/{class}"))).unwrap();
        for nth in 0..12 {
            let pixel = Rgb([0, 1, 2].map(|channel| nth + if channel == colour { 200 } else { 0 }));
            RgbImage::from_pixel(4, 4, pixel).save(scratch.path(&format!("{folder}/{class}/{nth}.png"))).unwrap();
        }
    }
    scratch.write("net.yaml", "input: [3, 4, 4]\nlayers: [flatten, linear: classes]");
    scratch.run("train net.yaml --data all --steps 60 --batch 8 --lr 0.05 --save w.safetensors");
    assert_eq!(scratch.json("train w.safetensors --data some --steps 0")["runs"][0]["val_accuracy"], 1.0);

    let tune = "train w.safetensors --data some --batch 8 --schedule constant";
    let whole = crate::common::losses(&scratch.json(&format!("{tune} --steps 6")));
    scratch.run(&format!("{tune} --steps 3 --out out"));
    std::fs::remove_file(scratch.path("w.safetensors")).unwrap();
    assert_eq!(crate::common::losses(&scratch.json("train --resume out --steps 6")), whole);
}

#[test]
fn a_lone_score_is_not_always_certain() {
    let scratch = meter();
    for ending in ["", ", sigmoid"] {
        scratch
            .write("one.yaml", format!("input: [3, 4, 4]\nlayers: [flatten, linear: {{out: 1, init: zero}}{ending}]"));
        scratch.run("export one.yaml -o one.onnx");
        assert_eq!(first(&scratch, "one.onnx orange.png")["top"][0]["probability"], 0.5);
    }
}

#[test]
fn it_never_guesses_with_random_weights_or_unreadable_inputs() {
    let scratch = meter();
    assert!(scratch.refusal("predict lenet5 orange.png").contains("--weights"));
    assert!(scratch.refusal("predict conv-types orange.png").contains("not class scores"));
    assert!(scratch.write("notes.png", "text").refusal("predict m.onnx orange.png notes.png").contains("notes.png"));
}
