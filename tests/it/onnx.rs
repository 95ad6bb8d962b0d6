//! ONNX files, in and out.

use cnn_tui::engine::{Images, Pick};
use cnn_tui::formats::onnx::proto::Entry;
use cnn_tui::graph::{Item, ScopeKind};
use cnn_tui::model::{ExportFormat, Model, Options, Use};
use cnn_tui::train::predict::Classifier;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::{Value, json};

use crate::common::Scratch;
use crate::onnx_files::{Sketch, declared, decoder, floats_npy, keras, npy, tangle, torchscript, zoo};

const FIXED: [i64; 4] = [1, 3, 8, 8];

/// A folder with `m.onnx`, and two samples for it in `x.npy`.
pub fn holding(sketch: &Sketch) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("m.onnx", sketch.bytes()).write("x.npy", floats_npy(&[2, 3, 8, 8]));
    scratch
}

pub fn logits(scratch: &Scratch, model: &str) -> Vec<f64> {
    let result = scratch.json(&format!("predict {model} x.npy"));
    let rows = result["predictions"].as_array().unwrap().iter().map(|row| row["logits"].as_array().unwrap());
    rows.flatten().map(|logit| logit.as_f64().unwrap()).collect()
}

#[track_caller]
pub fn assert_close(got: &[f64], wanted: &[f64]) {
    let is_close = got.len() == wanted.len() && got.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_close, "{got:?} is not {wanted:?}");
}

pub fn column(summary: &Value, key: &str) -> String {
    let cells = summary["layers"].as_array().unwrap().iter().map(|layer| layer[key].as_str().unwrap());
    cells.collect::<Vec<_>>().join(" ")
}

pub fn notes(scratch: &Scratch, line: &str) -> String {
    let output = scratch.output(line);
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{notes}");
    notes
}

/// The expected logits are ONNX Runtime 1.32's for the same files, before any softmax.
#[test]
fn each_style_gives_the_runtimes_logits_and_survives_both_exports() {
    let styles: [(Sketch, [f64; 6]); 4] = [
        (torchscript(&FIXED), [0.733444, 0.66551, 0.295687, 0.732753, 0.666084, 0.296495]),
        (keras(), [0.268435, 0.374332, 0.045395, 0.311275, 0.234466, -0.057039]),
        (zoo(), [-0.578705, -0.900964, 0.228558, -0.581879, -0.890625, 0.233491]),
        (tangle(), [0.247258, -0.705994, 0.11462, 0.073128, 0.132641, -0.527763]),
    ];
    for (sketch, wanted) in styles {
        let scratch = holding(&sketch);
        scratch.run("export m.onnx -o again.onnx");
        scratch.run("export m.onnx -o m.yaml");
        for model in ["m.onnx", "again.onnx", "m.yaml --weights m.onnx"] {
            assert_close(&logits(&scratch, model), &wanted);
            assert_eq!(scratch.json(&format!("summary {model}"))["layers"], scratch.json("summary m.onnx")["layers"]);
        }
    }
}

#[test]
fn the_tree_comes_from_the_names_and_the_joins() {
    let scratch = holding(&torchscript(&FIXED));
    let summary = scratch.json("summary m.onnx");
    let types = "conv silu conv adaptive_avg_pool conv sigmoid scale conv add slice slice relu concat shuffle \
                 adaptive_avg_pool flatten linear";
    assert_eq!(column(&summary, "type"), types);
    assert_eq!(summary["params"], 112 + 222 + 36 + 24 + 21);
    assert_eq!(summary["macs"], 64 * (108 + 216 + 24) + 36 + 18);

    let model = Model::open(scratch.path("m.onnx").to_str().unwrap(), None).unwrap();
    assert!(model.about().differs.contains("folded batch norm into 1 layer"));
    let graph = model.build(&Options::default(), None, Use::Showing).unwrap().graph;
    let is_within = |path: &str, kind| {
        let layer @ Item::Node(_) = graph.find(path).unwrap() else { return false };
        graph.ancestors(layer).any(|scope| graph.scopes[scope].head.kind == kind)
    };
    assert!(is_within("stage.0.downsample.0", ScopeKind::Shortcut) && is_within("stage.0.conv1", ScopeKind::Residual));
    assert!(is_within("stage.0.se.fc", ScopeKind::Gate) && is_within("mix.relu", ScopeKind::Parallel));
}

#[test]
fn toggles_act_on_an_import() {
    let scratch = holding(&torchscript(&FIXED));
    let plain = scratch.json("summary m.onnx --set residual=false");
    assert_eq!(plain["params"], 415 - 24);
    assert!(!column(&plain, "type").contains("add"));
    assert_eq!(column(&scratch.json("summary m.onnx --set bn=true"), "type").matches("batch_norm").count(), 4);
    assert!(scratch.refusal("summary m.onnx --set residul=false").contains("did you mean `residual`"));
    assert!(!column(&holding(&zoo()).json("summary m.onnx --set dropout=off --set bn=off"), "type").contains("drop"));
}

#[test]
fn counts_are_for_one_sample_at_any_batch_and_size() {
    let macs = |input: &[i64], options: &str| {
        holding(&torchscript(input)).json(&format!("summary m.onnx {options}"))["macs"].clone()
    };
    assert_eq!(macs(&[5, 3, 8, 8], ""), macs(&[0, 3, 0, 0], "--input 3x8x8"));
    assert_eq!(macs(&FIXED, "--input 3x16x8"), 128 * (108 + 216 + 24) + 36 + 18);
    assert!(holding(&torchscript(&[0, 3, 0, 0])).refusal("summary m.onnx").contains("--input 3x224x224"));
    // Its sizes are in its constants, so the layers are fitted to the new input instead.
    assert_eq!(holding(&zoo()).json("summary m.onnx --input 3x16x16")["macs"], 256 * 108 + 12);
}

#[test]
fn layers_that_cannot_run_are_shown_and_counted() {
    let scratch = holding(&decoder());
    let summary = scratch.json("summary m.onnx");
    assert_eq!(summary["outputs"], json!([[6, 8, 8], [2, 64, 3]]));
    assert_eq!((&summary["params"], &summary["macs"]), (&json!(48 + 85 + 72), &json!(16 * 48 + 16 * 80 + 64 * 72)));
    assert_eq!(scratch.json("summary m.onnx --input 1x16x16 --set bn=off")["incomplete"], false);
    assert!(notes(&scratch, "summary m.onnx").contains("only shown and counted: conv_transpose"));
    for line in ["train m.onnx", "predict m.onnx x.npy", "export m.onnx -o m.yaml", "export m.onnx -o m.py"] {
        assert!(scratch.refusal(line).contains("conv_transpose"), "{line}");
    }
    assert!(scratch.run("export m.onnx --format dot").contains("upsample"));
}

#[test]
fn an_unknown_operator_is_named_and_never_a_silent_zero() {
    let mut sketch = decoder();
    sketch.graph.node[1].op_type = "Warp\x1b[31m".into();
    let scratch = holding(&sketch);
    let summary = scratch.json("summary m.onnx");
    assert_eq!(
        (&summary["incomplete"], &summary["macs"], &summary["params"]),
        (&json!(true), &json!(768), &json!(205))
    );
    let table = scratch.run("summary m.onnx");
    assert!(table.contains("Warp\u{fffd}[31m (unknown)") && table.contains("incomplete"), "{table}");

    // A shape that the file declares lets the count go on after it.
    sketch.graph.value_info.push(declared("b", &[0, 5, 8, 8]));
    let summary = holding(&sketch).json("summary m.onnx");
    assert_eq!((&summary["incomplete"], &summary["macs"]), (&json!(true), &json!(768 + 64 * 72)));
}

/// The sketch with its float tensors at `location`, and the bytes that belong there.
fn with_external_data(mut sketch: Sketch, location: &str) -> (Sketch, Vec<u8>) {
    let mut data = Vec::new();
    for tensor in sketch.graph.initializer.iter_mut().filter(|tensor| tensor.data_type == 1) {
        let entries = [("location", location.to_owned()), ("offset", data.len().to_string())];
        tensor.external_data = entries.map(|(key, value)| Entry { key: key.into(), value: value.into() }).into();
        data.extend(std::mem::take(&mut tensor.raw_data));
    }
    (sketch, data)
}

#[test]
fn external_weights_are_read_only_from_the_models_folder() {
    let scratch = holding(&torchscript(&FIXED));
    let place = |location: &str| {
        let (sketch, data) = with_external_data(torchscript(&FIXED), location);
        scratch.write("in/m.onnx", sketch.bytes()).write("in/sub/w.data", &data).write("w.data", &data);
        scratch.write("in/short.data", &data[..100]);
    };
    place("sub/w.data");
    assert_close(&logits(&scratch, "in/m.onnx"), &logits(&scratch, "m.onnx"));

    let absolute = scratch.path("w.data").display().to_string();
    let mut faults = vec![
        ("gone.data", "not beside"),
        ("short.data", "cut short"),
        ("../w.data", "outside"),
        (&absolute, "outside"),
    ];
    #[cfg(unix)]
    faults.extend(std::os::unix::fs::symlink(&absolute, scratch.path("in/link")).map(|()| ("link", "outside")));
    for (location, reason) in faults {
        place(location);
        assert!(scratch.refusal("predict in/m.onnx x.npy").contains(reason), "{location}");
        assert!(notes(&scratch, "summary in/m.onnx").contains(reason));
        assert_eq!(scratch.json("summary in/m.onnx")["params"], 415);
    }
}

#[test]
fn a_file_saved_without_weights_shows_and_trains() {
    let mut sketch = zoo();
    sketch.graph.initializer.retain(|tensor| tensor.name == "flat");
    sketch.graph.input.rotate_right(1);
    let scratch = holding(&sketch);
    assert_eq!(scratch.json("summary m.onnx")["layers"], holding(&zoo()).json("summary m.onnx")["layers"]);
    assert!(notes(&scratch, "train m.onnx --steps 2").contains("weights are missing"));
}

#[test]
fn training_starts_from_the_files_weights_and_what_it_saves_opens_alone() {
    let scratch = holding(&torchscript(&[0, 3, 0, 0]));
    scratch.run("train m.onnx --input 3x8x8 --steps 0 --save start.safetensors");
    assert_close(&logits(&scratch, "start.safetensors"), &logits(&scratch, "m.onnx --input 3x8x8"));

    let line = "train m.onnx --input 1x8x8 --set classes=5 --set bn=true --steps 3 --save w.safetensors";
    assert!(notes(&scratch, line).contains("random weights: stem_new, fc_new"));
    scratch.write("x.npy", floats_npy(&[2, 1, 8, 8])).run("export w.safetensors -o w.onnx");
    let wanted = logits(&scratch, "w.safetensors");
    assert_eq!(wanted.len(), 10);
    assert_close(&logits(&scratch, "m.onnx --weights w.safetensors"), &wanted);
    assert_close(&logits(&scratch, "w.onnx"), &wanted);
    assert!(scratch.refusal("predict m.onnx x.npy --input 1x8x8").contains("no weights for stem_new"));
}

#[test]
fn data_decides_the_channels_and_the_classes() {
    let scratch = holding(&torchscript(&FIXED));
    let mut archive = zip::ZipWriter::new(std::fs::File::create(scratch.path("d.npz")).unwrap());
    for (name, bytes) in [("x_train", floats_npy(&[20, 2, 8, 8])), ("y_train", npy(&[20], "|u1", &[0, 1].repeat(10)))] {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, &bytes).unwrap();
    }
    archive.finish().unwrap();
    assert_eq!(scratch.json("train m.onnx --data d.npz --steps 2 --batch 4")["runs"][0]["params"], 415 - 36 - 7);
}

#[test]
fn a_run_resumes_whether_or_not_a_preset_can_hold_it() {
    for sketch in [torchscript(&FIXED), torchscript(&FIXED).outputs(&["y", "i"])] {
        let scratch = holding(&sketch);
        let options = "m.onnx --set classes=4 --set bn=true --batch 8";
        let losses = |line: &str| scratch.json(line)["runs"][0]["losses"].clone();
        let whole = losses(&format!("train {options} --steps 6"));
        scratch.run(&format!("train {options} --steps 3 --out run"));
        assert_eq!(losses("train --resume run --steps 6"), whole);
        // As if it had been killed before its first checkpoint.
        std::fs::remove_file(scratch.path("run/checkpoint.safetensors")).unwrap();
        assert_eq!(losses("train --resume run --steps 6"), whole);
    }
}

#[test]
fn weights_from_an_onnx_file_must_fit() {
    let scratch = holding(&torchscript(&FIXED));
    assert!(scratch.refusal("summary lenet5 --weights m.onnx").contains("do not fit this network"));
}

#[test]
fn presets_come_back_from_an_export_with_their_counts_and_logits() {
    let scratch = Scratch::new();
    scratch.write("x.npy", floats_npy(&[2, 3, 32, 32]));
    for preset in
        ["mini-resnet --set n=1 --set shortcut=pad", "googlenet", "shufflenet-v2", "mobilenet-v3-small", "nasnet-mini"]
    {
        scratch.run(&format!("train {preset} --input 3x32x32 --steps 1 --batch 4 --save w.safetensors"));
        scratch.run("export w.safetensors -o w.onnx");
        scratch.run("export w.onnx -o w.yaml");
        let [ours, imported, saved] =
            ["w.safetensors", "w.onnx", "w.yaml"].map(|model| scratch.json(&format!("summary {model}")));
        assert_eq!((&ours["params"], &ours["macs"]), (&imported["params"], &imported["macs"]), "{preset}");
        assert_eq!(imported["layers"], saved["layers"], "{preset}");
        assert_eq!(logits(&scratch, "w.onnx"), logits(&scratch, "w.safetensors"), "{preset}");
    }
}

#[test]
fn broken_files_are_refused_with_the_cause() {
    let whole = torchscript(&FIXED).bytes();
    let changed = |change: fn(&mut Sketch)| {
        let mut sketch = torchscript(&FIXED);
        change(&mut sketch);
        sketch.bytes()
    };
    // A graph of five million empty nodes.
    let crowded = [&[0x3a, 0x80, 0xad, 0xe2, 0x04][..], &[0x0a, 0].repeat(5_000_000)].concat();
    let cases = [
        (whole[..whole.len() / 2].to_vec(), "truncated"),
        (vec![], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git lfs pull"),
        (crowded, "too large"),
        (changed(|it| it.graph.node[0].input[0] = "c".into()), "has a cycle"),
        (changed(|it| it.graph.node[0].input[0] = "ghost".into()), "nothing gives the value `ghost`"),
        (changed(|it| it.graph.initializer[0].dims = vec![1 << 40, 1 << 40]), "too large"),
        (changed(|it| it.graph.initializer[0].dims[0] = 5), "do not fill its shape"),
        (changed(|it| it.graph.input[0] = declared("x", &[1, 2, 8, 8])), "take 3 channels, and its input has 2"),
        (changed(|it| it.graph.input[0] = declared("x", &[1, 3, 70_000, 8])), "65,536"),
        (changed(|it| it.opset = 3), "too old"),
    ];
    let scratch = Scratch::new();
    for (bytes, cause) in cases {
        let message = scratch.write("m.onnx", bytes).refusal("summary m.onnx");
        assert!(message.contains("m.onnx") && message.contains(cause), "{cause}: {message}");
    }
}

const EXTREMES: [i64; 12] = [0, 1, -1, 2, 3, -4, 7, 65_536, i32::MAX as i64, 1 << 40, i64::MAX, i64::MIN];
const OPERATORS: &str = "Conv ConvTranspose Gemm MatMul BatchNormalization MaxPool AveragePool GlobalAveragePool ReduceMean \
    Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Gather GatherND Pad Resize Expand Tile Range Where Add \
    Mul Div Clip Cast Shape Size Constant ConstantOfShape DequantizeLinear Dropout LRN Softmax TopK DepthToSpace If ArgMax";

/// A change that keeps the file well-formed protobuf, and so reaches past the decoder.
fn mutate(sketch: &mut Sketch, random: &mut Pcg64Mcg) {
    let graph = &mut sketch.graph;
    let extreme = *EXTREMES.choose(random).unwrap();
    let at = random.random_range(0..graph.node.len());
    let tensor = random.random_range(0..graph.initializer.len());
    let earlier =
        graph.node[..at].iter().flat_map(|node| &node.output).chain(graph.initializer.iter().map(|it| &it.name));
    let name = earlier.collect::<Vec<_>>().choose(random).map(|name| name.to_string()).unwrap();
    let other = graph.node.choose(random).unwrap().clone();
    let nth = random.random_range(0..60);
    let node = &mut graph.node[at];
    let tensor = &mut graph.initializer[tensor];
    fn set<T>(list: &mut [T], nth: usize, value: T) {
        list.get_mut(nth % list.len().max(1)).into_iter().zip([value]).for_each(|(slot, value)| *slot = value);
    }
    match random.random_range(0..12) {
        0 | 1 => node.op_type = OPERATORS.split(' ').collect::<Vec<_>>().choose(random).unwrap().to_string(),
        2 | 3 => set(&mut node.input, nth, name),
        4 => node.input.resize(nth % 5, name),
        5 => node.attribute = other.attribute,
        6 => node.attribute.iter_mut().for_each(|it| match it.int {
            Some(_) => it.int = Some(extreme),
            None => set(&mut it.ints, nth, extreme),
        }),
        7 => node.name = other.name,
        8 => {
            set(&mut tensor.dims, nth, extreme);
            tensor.raw_data.clear();
        }
        9 if tensor.data_type == 7 => {
            let mut values: Vec<i64> = tensor.raw_data.as_chunks().0.iter().map(|&it| i64::from_le_bytes(it)).collect();
            set(&mut values, nth, extreme);
            tensor.raw_data = bytemuck::cast_slice(&values).to_vec().into();
        }
        9 => tensor.dims = [&tensor.dims[..], &[1]].concat(),
        10 => graph.output.insert(0, declared(&name, &[])),
        _ => {
            let mut dims = FIXED;
            set(&mut dims, nth, extreme);
            graph.input = vec![declared("x", &dims[..2 + nth % 3])];
        }
    }
}

#[test]
fn no_mutation_makes_the_importer_panic() {
    let scratch = Scratch::new();
    let sketches = [torchscript(&FIXED), keras(), zoo(), tangle(), decoder()];
    let rounds = std::env::var("CNN_TUI_MUTATIONS").map_or(4000, |rounds| rounds.parse().unwrap());
    let mut built = 0;
    for seed in 0..rounds {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let mut sketch = sketches.choose(&mut random).unwrap().clone();
        (0..seed % 4).for_each(|_| mutate(&mut sketch, &mut random));
        let mut bytes = sketch.bytes();
        for _ in (0..3).filter(|_| seed % 4 == 0) {
            let at = random.random_range(0..bytes.len());
            bytes[at] = random.random();
        }
        scratch.write("m.onnx", bytes);
        let Ok(model) = Model::open(scratch.path("m.onnx").to_str().unwrap(), None) else { continue };
        let mut options = Options::default();
        let (key, value) =
            *[("input", "1x9x12"), ("classes", "2"), ("residual", "off"), ("bn", "on")].choose(&mut random).unwrap();
        options.turn(key, value);
        let Ok(network) = model.build(&options, None, Use::Showing) else { continue };
        built += 1;
        assert!(!network.graph.stages().is_empty(), "seed {seed}");
        if network.graph.total().params < 100_000 {
            let _ = [ExportFormat::Onnx, ExportFormat::Pytorch].map(|format| model.export(&network, format));
        }
        let cost = network.graph.total();
        if seed % 8 == 1
            && cost.activations.max(cost.macs) < 100_000
            && let Ok(mut classifier) = Classifier::open(&model, &network, Some(1))
        {
            let images = Images::Floats(vec![0.5; network.graph.input().elements().unwrap()].into());
            assert_eq!(classifier.scores(&images, &[Pick::plain(0)]).unwrap()[0].len(), network.classes, "seed {seed}");
        }
        if let Ok(yaml) = model.to_yaml(&network.choices) {
            let saved = Model::open(scratch.write("m.yaml", &yaml).path("m.yaml").to_str().unwrap(), None).unwrap();
            let saved = saved
                .build(&Options::default(), None, Use::Showing)
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert_eq!(saved.graph.nodes.len(), network.graph.nodes.len(), "seed {seed}\n{yaml}");
            assert_eq!(saved.graph.tensors(), network.graph.tensors(), "seed {seed}\n{yaml}");
        }
    }
    assert!(built > rounds / 10, "only {built} mutants got as far as a network");
}
