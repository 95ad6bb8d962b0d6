//! Today's layers as exporters spell them. The expected logits are ONNX Runtime 1.32's for the same files.

use cnn_tui::formats::onnx::proto::Attribute;

use crate::common::Scratch;
use crate::onnx::{assert_close, column, holding, logits};
use crate::onnx_files::{Sketch, floats_npy, int, ints};

/// PyTorch's file of a convolution to `a`, whatever `middle` makes of that as `z`, and a classifier.
fn around(opset: i64, middle: impl FnOnce(&mut Sketch) -> &mut Sketch) -> Sketch {
    let mut sketch = Sketch { producer: "pytorch", ..Sketch::new(opset, &[1, 3, 8, 8]) };
    sketch.weights("stem.weight", &[6, 3, 3, 3]).node("a = Conv x stem.weight @ /stem/Conv", &[]);
    middle(&mut sketch);
    sketch.node("flat = Flatten z", &[]).weights("fc.weight", &[2, 216]);
    sketch.node("y = Gemm flat fc.weight @ /fc/Gemm", &[int("transB", 1)]).outputs(&["y"])
}

#[track_caller]
fn assert_reads_as(sketch: &Sketch, middle: &str, added_params: u64, wanted: [f64; 4]) {
    let scratch = holding(sketch);
    let summary = scratch.json("summary m.onnx");
    assert_eq!(column(&summary, "type"), format!("conv {middle} flatten linear"));
    assert_eq!(summary["params"], 162 + 432 + added_params);
    scratch.run("export m.onnx -o again.onnx");
    scratch.run("export m.onnx -o m.yaml");
    for model in ["m.onnx", "again.onnx", "m.yaml --weights m.onnx"] {
        assert_close(&logits(&scratch, model), &wanted);
    }
}

fn convnext_block() -> Sketch {
    around(11, |sketch| {
        for (name, value) in [("two", 2.0), ("eps", 1e-6), ("root", 2_f32.sqrt()), ("one", 1.0), ("half", 0.5)] {
            sketch.floats(&format!("onnx::{name}"), &[], &[value]);
        }
        (sketch.node("b = Transpose a", &[ints("perm", &[0, 2, 3, 1])]))
            .node("mean = ReduceMean b", &[ints("axes", &[3])])
            .node("centred = Sub b mean", &[])
            .node("squares = Pow centred onnx::two", &[])
            .node("variance = ReduceMean squares", &[ints("axes", &[3])])
            .node("padded = Add variance onnx::eps", &[])
            .node("deviation = Sqrt padded", &[])
            .node("c = Div centred deviation", &[])
            .weights("norm.weight", &[6])
            .weights("norm.bias", &[6])
            .node("d = Mul c norm.weight", &[])
            .node("e = Add d norm.bias", &[])
            .weights("mix", &[6, 6])
            .node("f = MatMul e mix", &[])
            .node("g = Div f onnx::root", &[])
            .node("h = Erf g", &[])
            .node("i = Add h onnx::one", &[])
            .node("j = Mul f onnx::half", &[])
            .node("k = Mul i j", &[])
            .weights("gamma", &[6])
            .node("l = Mul gamma k", &[])
            .node("m = Transpose l", &[ints("perm", &[0, 3, 1, 2])])
            .node("z = Add m a", &[])
    })
}

#[test]
fn a_spelled_out_block_with_its_channels_last_is_five_layers() {
    assert_reads_as(
        &convnext_block(),
        "layer_norm conv gelu layer_scale add",
        12 + 36 + 6,
        [-0.145613, -0.071906, 0.346594, 0.122196],
    );
    let scratch = holding(&convnext_block());
    scratch.run("export m.onnx -o m.yaml");
    assert!(std::fs::read_to_string(scratch.path("m.yaml")).unwrap().contains("eps: 1e-6"));
    assert!(!column(&scratch.json("summary m.onnx --set bn=false"), "type").contains("norm"));
}

#[test]
fn a_learned_factor_of_one_is_still_a_parameter_and_a_fixed_one_is_not() {
    let sketch = around(17, |sketch| {
        (sketch.floats("act.scale", &[1], &[1.0]).floats("onnx::gain", &[], &[1.7]))
            .node("b = HardSwish a", &[])
            .node("c = Mul act.scale b", &[])
            .node("z = Mul c onnx::gain", &[])
    });
    assert_reads_as(&sketch, "hardswish layer_scale rescale", 1, [-0.066291, -0.201459, 0.127962, 0.145045]);
}

#[test]
fn split_attention_needs_no_copies() {
    let sketch = around(17, |sketch| {
        (sketch.ints("maps", &[1, 2, 3, 6, 6]).ints("gates", &[1, 2, 3, 1, 1]).ints("second", &[1]))
            .node("pooled = GlobalAveragePool a", &[])
            .node("scores = Reshape pooled gates", &[])
            .node("shares = Softmax scores", &[int("axis", 1)])
            .node("halves = Reshape a maps", &[])
            .node("weighted = Mul halves shares", &[])
            .node("mixed = ReduceSum weighted second", &[int("keepdims", 0)])
            .node("z = Concat mixed mixed", &[int("axis", 1)])
    });
    assert_reads_as(
        &sketch,
        "adaptive_avg_pool channel_softmax scale channel_sum concat",
        0,
        [-0.188165, 0.026022, -0.056268, 0.057835],
    );
}

#[test]
fn channel_attention_slides_down_the_channels() {
    let sketch = around(17, |sketch| {
        (sketch.ints("row", &[1, 1, 6]).ints("gates", &[1, 6, 1, 1]).ints("map", &[1, 6, 6, 6]))
            .node("pooled = GlobalAveragePool a", &[])
            .node("b = Reshape pooled row", &[])
            .weights("eca.weight", &[1, 1, 3])
            .node("c = Conv b eca.weight", &[ints("pads", &[1, 1])])
            .node("d = Reshape c gates", &[])
            .node("e = Expand d map", &[])
            .node("z = Mul a e", &[])
    });
    assert_reads_as(
        &sketch,
        "adaptive_avg_pool reshape conv reshape scale",
        3,
        [0.004131, 0.015753, 0.003877, -0.00723],
    );
}

#[test]
fn a_blur_has_no_parameters_and_a_group_norm_has_its_own() {
    let filter = [1.0, 2.0, 1.0, 2.0, 4.0, 2.0, 1.0, 2.0, 1.0].map(|tap: f32| tap / 16.0);
    let sketch = around(17, |sketch| {
        (sketch.ints("pads", &[0, 0, 1, 1, 0, 0, 1, 1]).floats("blur.filt", &[6, 1, 3, 3], &filter.repeat(6)))
            .node("b = Pad a pads", &[Attribute::of_text("mode", "reflect")])
            .node("c = Conv b blur.filt", &[int("group", 6)])
            .ints("groups", &[0, 2, -1])
            .floats("onnx::ones", &[2], &[1.0; 2])
            .floats("onnx::zeros", &[2], &[0.0; 2])
            .node("d = Reshape c groups", &[])
            .node("e = InstanceNormalization d onnx::ones onnx::zeros", &[])
            .node("shape = Shape c", &[])
            .node("f = Reshape e shape", &[])
            .weights("norm.weight", &[6, 1, 1])
            .node("z = Mul f norm.weight", &[])
    });
    assert_reads_as(&sketch, "pad blur_pool group_norm", 6, [-0.186921, -0.224484, -0.318941, 0.155784]);
}

#[test]
fn a_preset_that_lacks_the_files_layer_scale_is_refused() {
    let scratch = holding(&convnext_block());
    scratch.run("export m.onnx -o m.yaml");
    let preset = std::fs::read_to_string(scratch.path("m.yaml")).unwrap();
    scratch.write("m.yaml", preset.replace("layer_scale:", "identity:"));
    assert!(
        scratch.refusal("predict m.yaml --weights m.onnx x.npy").contains("export the preset from this file again")
    );
}

#[test]
fn the_rare_layers_come_back_from_an_export() {
    let scratch = Scratch::new();
    scratch
        .write("net.yaml", include_str!("../reference/rare-layers.yaml"))
        .write("x.npy", floats_npy(&[2, 3, 10, 12]));
    scratch.run("train net.yaml --steps 2 --batch 4 --save w.safetensors");
    scratch.run("export w.safetensors -o w.onnx");
    scratch.run("export w.onnx -o w.yaml");
    let [ours, imported, saved] =
        ["w.safetensors", "w.onnx", "w.yaml"].map(|it| scratch.json(&format!("summary {it}")));
    assert_eq!(column(&imported, "type"), column(&ours, "type").replace("adaptive_max_pool", "max_pool"));
    assert_eq!(imported["params"], ours["params"]);
    assert_eq!(imported["layers"], saved["layers"]);
    assert_close(&logits(&scratch, "w.yaml --weights w.onnx"), &logits(&scratch, "w.safetensors"));
}
