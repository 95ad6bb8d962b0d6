//! ONNX files whose inputs, weights or layout are easily taken for something else.

use cnn_tui::formats::onnx::proto::element;
use serde_json::json;

use crate::common::Scratch;
use crate::onnx::{assert_close, holding, logits, notes};
use crate::onnx_files::{Sketch, declared, int, ints, wave};

/// The parameters and the MACs.
fn counts(sketch: &Sketch) -> [u64; 2] {
    let summary = holding(sketch).json("summary m.onnx");
    ["params", "macs"].map(|key| summary[key].as_u64().unwrap())
}

/// A convolution of 12 parameters and 768 MACs on `input`, pooled into `output`.
fn tower<'a>(sketch: &'a mut Sketch, input: &str, weights: &str, output: &str) -> &'a mut Sketch {
    if sketch.graph.initializer.iter().all(|tensor| tensor.name != weights) {
        sketch.weights(weights, &[4, 3, 1, 1]);
    }
    sketch
        .node(&format!("{output}_map = Conv {input} {weights}"), &[])
        .node(&format!("{output} = ReduceMean {output}_map"), &[ints("axes", &[2, 3]), int("keepdims", 0)])
}

#[test]
fn a_second_image_is_data_with_or_without_the_weights() {
    let mut sketch = Sketch::new(13, &[1, 3, 8, 8]);
    sketch.graph.input.push(declared("other", &[1, 3, 8, 8]));
    sketch.floats("white", &[], &[255.0]).node("scaled = Div other white", &[]);
    tower(&mut sketch, "x", "w1", "a");
    let mut sketch = tower(&mut sketch, "scaled", "w2", "b").node("y = Add a b", &[]).outputs(&["y"]);
    assert_eq!(counts(&sketch), [24, 1536]);
    assert!(holding(&sketch).refusal("predict m.onnx x.npy").contains("second_input"));

    sketch.graph.initializer.truncate(1);
    sketch.graph.input.extend(["w1", "w2"].map(|name| declared(name, &[4, 3, 1, 1])));
    assert_eq!(counts(&sketch), [24, 1536]);
}

#[test]
fn an_embedding_is_data_and_its_table_counts() {
    let mut sketch = Sketch::new(13, &[1, 3, 8, 8]);
    let mut ids = declared("ids", &[1]);
    ids.kind.as_mut().unwrap().tensor.as_mut().unwrap().element = element::I64;
    sketch.graph.input.splice(..0, [declared("text", &[1, 5]), ids]);
    let sketch = tower(&mut sketch, "x", "w", "a")
        .weights("table", &[10, 4])
        .node("b = Gather table ids", &[])
        .node("unit = Tanh text", &[])
        .weights("project", &[5, 4])
        .node("c = MatMul unit project", &[])
        .node("y = Sum a b c", &[])
        .outputs(&["y"]);
    assert_eq!(counts(&sketch), [12 + 40 + 20, 768 + 20]);
}

#[test]
fn an_input_with_no_batch_axis_is_one_image() {
    let finish = |sketch: &mut Sketch| {
        sketch.ints("front", &[0]).node("batch = Unsqueeze planes front", &[]);
        tower(sketch, "batch", "w", "y").outputs(&["y"])
    };
    let first = finish(Sketch::new(13, &[3, 8, 8]).node("planes = Identity x", &[]));
    let last = finish(Sketch::new(13, &[8, 8, 3]).node("planes = Transpose x", &[ints("perm", &[2, 0, 1])]));
    let batched = tower(Sketch::new(13, &[1, 3, 8, 8]).ints("front", &[0]), "x", "w", "y").outputs(&["y"]);
    for sketch in [first, last] {
        assert_eq!(counts(&sketch), [12, 768]);
        assert_close(&logits(&holding(&sketch), "m.onnx"), &logits(&holding(&batched), "m.onnx"));
    }
    // Three grey images, as Keras takes them.
    let mut grey = Sketch::new(13, &[3, 8, 8]);
    grey.ints("channel", &[1]).node("a = Unsqueeze x channel", &[]).weights("w", &[4, 1, 1, 1]);
    assert_eq!(counts(&grey.node("y = Conv a w", &[]).outputs(&["y"])), [4, 256]);
}

#[test]
fn shared_weights_count_once_and_never_train_apart() {
    let mut sketch = Sketch::new(13, &[1, 3, 8, 8]);
    tower(&mut sketch, "x", "w", "a").node("bent = Tanh x", &[]);
    let sketch = tower(&mut sketch, "bent", "w", "b").node("y = Add a b", &[]).outputs(&["y"]);
    assert_eq!(counts(&sketch), [12, 1536]);
    let scratch = holding(&sketch);
    assert_eq!(scratch.json("summary m.onnx --set bn=true")["params"], 12 + 16);
    for line in ["train m.onnx", "export m.onnx -o m.yaml"] {
        assert!(scratch.refusal(line).contains("share their weights"), "{line}");
    }
    assert!(scratch.run("export m.onnx --format pytorch").contains("].weight = layers["));
    scratch.run("export m.onnx -o again.onnx");
    assert_eq!(scratch.json("summary again.onnx")["params"], 12);
    assert_close(&logits(&scratch, "again.onnx"), &logits(&scratch, "m.onnx"));
}

#[test]
fn fresh_batch_norms_that_an_exporter_merged_are_not_shared() {
    let sketch = (Sketch::new(13, &[1, 3, 8, 8]).floats("ones", &[3], &[1.0; 3]).floats("zeros", &[3], &[0.0; 3]))
        .node("a = BatchNormalization x ones zeros zeros ones @ /bn1/BatchNormalization", &[])
        .node("y = BatchNormalization a ones zeros zeros ones @ /bn2/BatchNormalization", &[])
        .outputs(&["y"]);
    assert_eq!(counts(&sketch), [12, 0]);
}

#[test]
fn batch_norm_after_a_keras_flatten_keeps_each_features_own_numbers() {
    let scale = wave(192, 5);
    let image = wave(2 * 192, 0);
    // Keras counts the channels fastest.
    let scaled = |sample: usize, at: usize| image[sample * 192 + at % 3 * 64 + at / 3] * scale[at];
    let sum = |sample: usize| (0..192).map(|at| f64::from(scaled(sample, at) + 0.5)).sum::<f64>();
    let spelled_out = ["b = Mul a scale @ model/bn/batchnorm/mul_1", "c = Add b shift @ model/bn/batchnorm/add_1"];
    for lines in [&spelled_out[..], &["c = BatchNormalization a scale shift zeros ones"]] {
        let mut sketch = Sketch::new(13, &[0, 8, 8, 3]);
        sketch.floats("scale", &[192], &scale).floats("shift", &[192], &[0.5; 192]).floats(
            "zeros",
            &[192],
            &[0.0; 192],
        );
        sketch
            .floats("ones", &[192], &[0.99999; 192])
            .floats("kernel", &[192, 1], &[1.0; 192])
            .node("a = Flatten x", &[]);
        for line in lines {
            sketch.node(line, &[]);
        }
        let scratch = holding(&sketch.node("y = MatMul c kernel", &[]).outputs(&["y"]));
        assert_close(&logits(&scratch, "m.onnx"), &[sum(0), sum(1)]);
        assert_eq!(notes(&scratch, "summary m.onnx").contains("folded batch norm into 1 layer"), lines.len() == 2);
    }
}

#[test]
fn normalised_weights_are_worked_out() {
    let mut plain = Sketch::new(13, &[1, 3, 8, 8]);
    plain.floats("w", &[2, 3, 1, 1], &[1.2, 0.0, 1.6, 1.0, -2.0, 2.0]);
    let mut normalised = Sketch::new(13, &[1, 3, 8, 8]);
    normalised
        .floats("direction", &[2, 3, 1, 1], &[3.0, 0.0, 4.0, 2.0, -4.0, 4.0])
        .floats("gain", &[2, 1, 1, 1], &[2.0, 3.0])
        .node("length = ReduceL2 direction", &[ints("axes", &[1, 2, 3])])
        .node("unit = Div direction length", &[])
        .node("w = Mul unit gain", &[]);
    let [plain, normalised] = [plain, normalised].map(|mut sketch| {
        holding(&sketch.node("a = Conv x w", &[]).node("y = GlobalAveragePool a", &[]).outputs(&["y"]))
    });
    assert_close(&logits(&normalised, "m.onnx"), &logits(&plain, "m.onnx"));
}

#[test]
fn new_classes_leave_the_last_sigmoid_behind() {
    let mut sketch = Sketch::new(13, &[1, 3, 8, 8]);
    tower(&mut sketch, "x", "w", "a").weights("fc", &[4, 1]).node("b = MatMul a fc", &[]).node("y = Sigmoid b", &[]);
    let scratch: Scratch = holding(&sketch.outputs(&["y"]));
    let last = |options: &str| {
        let summary = scratch.json(&format!("summary m.onnx {options}"));
        summary["layers"].as_array().unwrap().last().unwrap()["type"].clone()
    };
    assert_eq!([last(""), last("--set classes=3")], [json!("sigmoid"), json!("linear")]);
}
