//! Building from the keyboard: the counts that edits give, their fixes, their labels, and the presets that they save.

use std::path::Path;

use cnn_tui::app::{Event, State};
use cnn_tui::graph::{Graph, NodeId, Op};
use cnn_tui::model::{ExportFormat, Form, Model, Options, RunSpec, Use};
use cnn_tui::preset;
use cnn_tui::train::Session;
use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::common::{Scratch, run_to_end};
use crate::screens::{ASCII, UNICODE, opened, press, screen};

/// Types commands, which are separated by `; `. Each must be taken.
#[track_caller]
fn type_commands(state: &mut State, commands: &str) {
    for command in commands.split("; ") {
        press(state, &format!(":{command}\r"));
        assert!(!matches!(state.footer.message, Some(Err(_))), "{command}: {:?}", state.footer.message);
    }
}

#[track_caller]
fn edited(model: &str, commands: &str) -> State {
    let mut state = opened(model);
    type_commands(&mut state, commands);
    assert!(state.draft.refusal.is_none(), "{commands}: {}", screen(&state, 100, 24, UNICODE));
    state
}

fn message(state: &State) -> String {
    state.footer.message.clone().unwrap().unwrap_or_else(|error| error)
}

fn layers(graph: &Graph) -> Vec<(String, Op, Vec<NodeId>)> {
    graph.nodes.iter().map(|node| (node.path.clone(), node.op.clone(), node.inputs.clone())).collect()
}

fn saved(state: &State, path: &Path) -> String {
    let shown = &state.bench.shown;
    shown.spec.model.to_saved_text(&shown.network.choices, path).unwrap()
}

#[test]
fn edits_give_the_counts_that_arithmetic_does() {
    let block = 2 * (8 * 8 * 9 + 16);
    let cases = [
        ("lenet5", "find conv1; change out=12", 64_262),
        ("lenet5", "find tanh2; insert conv out=16 kernel=3 padding=1", 61_706 + 16 * 16 * 9 + 16),
        ("lenet5", "find tanh2; insert conv", 61_706 + 16 * 16 * 9 + 16),
        ("lenet5", "find fc2; remove", 51_902),
        ("lenet5", "find fc2; duplicate", 61_706 + 84 * 84 + 84),
        ("lenet5", "find fc2; mark; find tanh4; duplicate; find fc4; change out=10", 61_706 + 850 - 740),
        ("lenet5", "find fc2; wrap; fix", 61_706 + 120 * 84 + 84),
        ("lenet5", "find conv1; change out=12; find fc2; remove; undo; undo; redo", 64_262),
        ("lenet5", "find conv1; change out=12; baseline; undo", 64_262),
        ("lenet5", "find conv1; change out=12; open vgg11; undo", 64_262),
        ("lenet5", "new", 3 * 8 + 8),
        ("lenet5", "new; insert conv_unit; insert basic_block", 3 * 16 * 9 + 32 + 2 * (16 * 16 * 9 + 32) + 16 * 8 + 8),
        ("mini-resnet", "find stage1.4.conv1; change kernel=5 padding=2", 215_216 + 1024),
        ("mini-resnet", "find stage1.4.conv1; change kernel=5; fix; set n=5", 117_552 + 1024),
        ("mini-resnet", "find stage1.4.conv1; change kernel=5 padding=2; everywhere", 215_216 + 9 * 1024),
        ("mini-resnet", "find stage1.4; change kernel=5", 215_216 + 2 * 1024),
        ("mini-resnet", "find stage1; change kernel=5", 215_216 + 18 * 1024),
        ("mini-resnet", "find stage1; change times=2", 215_216 - 7 * block),
        ("mini-resnet", "find stage1.4; remove", 215_216 - block),
        ("mini-resnet", "find stage1.4.conv1; change kernel=5 padding=2; find stage1.4; duplicate", 217_264 + block),
        ("mini-resnet", "find stage1.4; duplicate; find stage1.4.conv1; change kernel=5 padding=2", 216_240 + block),
        ("mini-resnet", "find stage2.0.add1; remove", 215_216 - 8 * 16 - 32),
        ("mini-resnet", "find stage1.4.add1; duplicate", 215_216 + block),
        ("mini-resnet", "find stage1.4.add1; insert batch_norm", 215_216 + 16),
    ];
    for (model, commands, params) in cases {
        assert_eq!(edited(model, commands).graph().total().params, params, "{model}: {commands}");
    }
}

#[test]
fn keys_step_a_width_and_a_kernel_and_stepping_back_leaves_no_edit() {
    let mut state = edited("mini-resnet", "find stage1.4.conv1");
    let conv = |state: &State| {
        let node = state.graph().nodes.iter().find(|node| node.path == "stage1.4.conv1").unwrap();
        let conv = node.op.as_conv().unwrap();
        (conv.out, conv.window.kernel[0], conv.window.padding[0][0])
    };
    for (keys, expected) in
        [(">", (12, 3, 1)), ("}}", (12, 7, 3)), ("Cljh\x1b", (16, 5, 2)), (":focus table\rh", (12, 5, 2))]
    {
        press(&mut state, keys);
        assert_eq!(conv(&state), expected, "{keys}");
    }
    // The values that were only passed through leave no runs.
    let labels = state.runs.entries().iter().map(|entry| entry.run.label.as_str()).collect_vec();
    assert_eq!(labels, ["baseline", "stage1.4.conv1 out=12 kernel=5 padding=2"]);
    press(&mut state, "<{");
    assert!(state.bench.shown.spec.model.edits().is_empty());
}

#[test]
fn a_misfit_leaves_the_network_up_and_offers_a_fix_that_fits() {
    let scratch = Scratch::new();
    scratch.run("export mobilenet-v1 --mini -o mobile.onnx");
    scratch.run("export resnet18 --mini -o resnet.onnx");
    let [mobile, resnet] = ["mobile.onnx", "resnet.onnx"].map(|name| scratch.path(name).display().to_string());
    let cases = [
        ("mini-resnet", "find stage1.4.conv2; change out=12", "projection on the shortcut of stage1.4"),
        ("mini-resnet", "find stage1.4.conv1; change stride=2", "projection"),
        ("mini-resnet", "find stage1.4.conv1; change kernel=5", "pad stage1.4.conv1"),
        ("lenet5", "find pool2; insert linear", "flatten"),
        ("lenet5", "find conv2; change kernel=15", "pad conv2"),
        ("lenet5", "find pool2; insert max_pool kernel=4; find pool1; insert max_pool", "remove pool3"),
        ("squeeze_excite", "find fc2; change out=3", "1×1 convolution"),
        (&mobile, "find stem.conv; change out=12", "depthwise"),
        (&resnet, "find layer1.0; change out=12", "projection on the shortcut of layer1.1"),
    ];
    for (model, commands, fix) in cases {
        let (fitting, misfit) = commands.rsplit_once("; ").unwrap();
        let mut state = edited(model, fitting);
        let before = state.graph().clone();
        type_commands(&mut state, misfit);
        assert_eq!(*state.graph(), before);
        let offered = state.draft.refusal.as_ref().and_then(|refusal| refusal.fix.as_ref()).map(|fix| &fix.about);
        assert!(offered.is_some_and(|about| about.contains(fix)), "{commands}: {offered:?}");
        press(&mut state, "\r");
        assert!(state.draft.refusal.is_none() && *state.graph() != before, "{commands}");
        press(&mut state, "U");
        assert_eq!(*state.graph(), before);
    }
}

#[test]
fn it_is_plain_whether_an_edit_reaches_the_mini_form() {
    let state = edited("resnet18", "find layer2.0.conv1; change out=192");
    assert!(message(&state).contains("to scale: out=24"), "{}", message(&state));
    let trained = state.bench.shown.trained.clone().unwrap();
    assert_eq!(trained.traits.edits, ["layer2.0.conv1 out=192"]);
    assert!(
        trained.network.graph.nodes.iter().any(|node| node.path == "layer2.0.conv1" && node.shape.channels() == 24)
    );

    let state = edited("resnet18", "find layer4.1; insert max_pool kernel=4");
    assert!(message(&state).contains("the edits do not fit the mini form"), "{}", message(&state));

    let state = edited("resnet18", "find maxpool; change kind=avg_pool");
    assert!(message(&state).contains("the mini form has no such layer"), "{}", message(&state));
    let trained = state.bench.shown.trained.clone().unwrap();
    assert!(trained.traits.edits.is_empty());
    assert_eq!(trained.contents, opened("resnet18").bench.shown.trained.unwrap().contents);
}

#[test]
fn the_layers_that_an_edit_leaves_alone_start_from_the_same_weights() {
    let scratch = Scratch::new();
    scratch.run("train lenet5 --steps 2 --save lenet.onnx");
    for model in ["lenet5".to_owned(), scratch.path("lenet.onnx").display().to_string()] {
        let weights =
            |state: State| cnn_tui::train::first_weights(&state.bench.shown.spec.model, state.graph(), 7).unwrap();
        let before = weights(opened(&model));
        let after = weights(edited(&model, "find conv1; insert conv out=6; wrap; find fc2; change out=32"));
        for name in ["conv1.weight", "conv2.weight", "fc1.weight"] {
            assert_eq!(after[name].values, before[name].values, "{model}: {name}");
        }
        assert_eq!(after["fc2.weight"].values.len(), 32 * 120);
    }
}

#[test]
fn every_offer_inserts_as_it_is_offered_and_every_block_opens_by_name() {
    for offer in Model::open("tiny-cnn", None).unwrap().offers() {
        let kind = offer.kind.name();
        assert!(offer.about.len() > 10, "{kind} has no line");
        let anchor = match kind {
            "linear" | "flatten" => "head.flatten",
            "classifier" => continue,
            _ => "stage1.0",
        };
        let mut state = edited("tiny-cnn", &format!("find {anchor}"));
        press(&mut state, &format!("O{kind}\r"));
        assert!(state.draft.refusal.is_none(), "{kind}: {}", screen(&state, 100, 24, UNICODE));
        // It does nothing in a network with no shortcuts.
        assert!(kind == "stochastic_depth" || message(&state).contains(" added: "), "{kind}");
    }
    for name in preset::block_names() {
        Model::open(name, None).unwrap().build(&Options::default(), None, Use::Training).unwrap();
    }
    let summary = Scratch::new().json("summary basic_block --set out=128 --set stride=2");
    assert_eq!(summary["params"], 230_144);
}

#[test]
fn saved_presets_read_as_a_person_would_write_them() {
    let cases = [
        (
            "lenet5",
            "find conv1; change out=12; find tanh2; insert conv; insert relu; mark; find conv3; wrap; find fc2; remove",
        ),
        (
            "lenet5",
            "new; insert conv_unit; insert basic_block; duplicate; insert max_pool; find conv_unit1; change out=24",
        ),
        ("mini-resnet", "set n=3; find stage1.1.relu1; change kind=silu; everywhere; find stage2.1; duplicate"),
        ("resnet18", "find layer2.0.conv2; change out=192; fix"),
    ];
    let text = |(model, commands)| format!("# {commands}\n{}", saved(&edited(model, commands), "net.yaml".as_ref()));
    insta::assert_snapshot!(cases.map(text).join("\n"));
}

const OWN: &str = "\
# My network.
input: [3, 16, 16]  # small
knobs:
  width: {default: 8, about: Channels}  # turn me

layers:
  # The stem
  - conv: {out: width, kernel: 3, padding: 1}  # first
  - relu  # plain
  - conv:
      out: 2 * width  # twice
      kernel: 3
  - max_pool: 2
  - repeat: {times: 2, layers: [basic_block: {out: in_channels}]}
  - classifier: classes
# The end
";

#[test]
fn saving_over_a_file_keeps_its_comments_knobs_and_layout() {
    let flow = "{input: [3, 16, 16], knobs: {width: 8}, # one\n layers: [conv: {out: width, kernel: 3, padding: 1}, relu, \
        {conv: {out: 2 * width, kernel: 3}}, max_pool: 2, # two\n \
        repeat: {times: 2, layers: [basic_block: {out: in_channels}]}, classifier: classes]}";
    let forms = [
        OWN.to_owned(),
        OWN.replace('\n', "\r\n"),
        format!("\u{feff}{}", OWN.replace("My network", "网络")),
        OWN.replace(": ", ":\t").replace("  #", "\t#").replace("\n\t#", "\n  #"),
        OWN.replace("\n  ", "\n").replace("\nwidth", "\n  width").trim_end().to_owned(),
        format!("---\n{OWN}...\n"),
        OWN.replace('\n', "\r"),
        flow.to_owned(),
    ];
    let commands = "set width=4; find conv1; change stride=2; find conv2; change kernel=1 bias=false; find relu1; remove; \
        find pool1; change stride=1; insert relu; wrap; find stage1.1.conv1; change out=3";
    for (nth, text) in forms.iter().enumerate() {
        let scratch = Scratch::new();
        let path = scratch.write("net.yaml", text).path("net.yaml");
        let state = edited(path.to_str().unwrap(), commands);
        let written = saved(&state, &path);
        if nth == 0 {
            insta::assert_snapshot!(written);
        }
        for comment in text.split(['\r', '\n']).filter_map(|line| line.find('#').map(|at| &line[at..])) {
            assert!(written.contains(comment), "{written}");
        }
        assert!(written.contains("2 * width") && written.matches("change").count() == 1, "{written}");
        assert!(!written.contains("remove") && !written.contains("wrap") && !written.contains("insert"), "{written}");
        assert_eq!(written.matches("\r\n").count(), if nth == 1 { written.lines().count() } else { 0 });
        scratch.write("net.yaml", &written);
        assert_eq!(layers(opened(path.to_str().unwrap()).graph()), layers(state.graph()));
    }
}

#[test]
fn unsaved_edits_outlive_a_change_to_their_file_and_saved_ones_are_not_made_twice() {
    let scratch = Scratch::new();
    let path = scratch.write("net.yaml", OWN).path("net.yaml");
    let reload = |state: &mut State, text: &str| {
        scratch.write("net.yaml", text);
        let model = Model::open(path.to_str().unwrap(), None).unwrap();
        state.update(Event::Opened(cnn_tui::app::Opening::Reload, Ok(model.into())));
    };
    let convs = |state: &State| {
        let own = state.graph().nodes.iter().filter(|node| node.path.starts_with("conv"));
        own.map(|node| node.shape.channels()).collect_vec()
    };
    let mut state = edited(path.to_str().unwrap(), "find conv1; duplicate");
    reload(&mut state, &OWN.replace("default: 8", "default: 6"));
    assert_eq!(convs(&state), [6, 6, 12]);
    let text = saved(&state, &path);
    state.update(Event::Saving(state.bench.shown.spec.model.clone(), text.clone()));
    reload(&mut state, &text);
    assert_eq!(convs(&state), [6, 6, 12]);
    assert!(!state.has_unsaved_edits());
    press(&mut state, "U");
    assert_eq!(convs(&state), [6, 12]);
    // What `--continue` would bring back no longer depends on the file.
    let stored = State::new(state.memento().shown.open().unwrap()).unwrap();
    assert_eq!(convs(&stored), [6, 12]);
}

#[test]
fn mistakes_in_a_list_of_edits_are_pointed_at() {
    let scratch = Scratch::new();
    let cases = [
        ("{chnage: conv1}", "2:10: unknown edit key `chnage`; did you mean `change`?"),
        ("{change: conv1}", "`change` needs `to`"),
        ("{change: conv1, to: {otu: 3}}", "did you mean `out`?"),
        ("{insert: relu, after: conv1, name: conv1}", "a name of its own"),
        ("{insert: [relu, relu], after: conv1, name: two}", "one layer"),
    ];
    for (edit, expected) in cases {
        let refusal =
            scratch.write("net.yaml", format!("extends: lenet5\nedits: [{edit}]\n")).refusal("summary net.yaml");
        assert!(refusal.contains(expected), "{refusal}");
    }
    let output = scratch.write("net.yaml", "extends: lenet5\nedits: [remove: conv9]\n").output("summary net.yaml");
    assert!(String::from_utf8_lossy(&output.stderr).contains("left out: conv9 removed"));
}

#[test]
fn the_menus_and_the_misfit() {
    let mut screens = Vec::new();
    let mut state = opened("mini-resnet");
    for keys in ["/stage1.0.conv2\rC", "l", "\r\x1bO", "pool\rUVkk"] {
        press(&mut state, keys);
        screens.push(screen(&state, 80, 24, UNICODE));
    }
    insta::assert_snapshot!(screens.join("\n\n"));
}

#[test]
fn random_edits_never_panic_always_save_and_all_undo() {
    const KEYS: [&str; 24] = [
        ">",
        "<",
        "}",
        "{",
        "Z",
        "Y",
        "Y",
        "J",
        "J",
        "V",
        "*",
        "U",
        ":redo\r",
        "Cjl\x1b",
        "Cjjh\x1b",
        "Cl\x1b",
        ":insert conv\r",
        ":insert relu\r",
        ":insert max_pool\r",
        ":insert basic_block\r",
        ":insert linear\r",
        ":insert inception\r",
        ":insert batch_norm\r",
        ":change stride=2\r",
    ];
    let scratch = Scratch::new();
    scratch.write("own.yaml", OWN).run("export shufflenet-v2 --mini -o import.onnx");
    let files = ["own.yaml", "import.onnx"].map(|name| scratch.path(name).display().to_string());
    let built_in = [
        "lenet5",
        "cifar-resnet",
        "tiny-cnn",
        "nasnet-mini",
        "inception-module",
        "dense-block",
        "vgg11",
        "mobilenet-v3-small",
    ];
    let seed = std::env::var("CNN_TUI_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
    for model in built_in.into_iter().chain(files.iter().map(String::as_str)) {
        let mut state = opened(model);
        let first = state.graph().clone();
        let mut typed = String::from("+");
        press(&mut state, &typed);
        for _ in 0..40 {
            // Mostly near the last edit, so that edits pile up on each other.
            let moves = if random.random_ratio(1, 4) { random.random_range(0..40) } else { random.random_range(0..3) };
            let fix = if state.draft.refusal.as_ref().is_some_and(|refusal| refusal.fix.is_some()) { "\r" } else { "" };
            let keys = format!(
                "{fix}{}{}",
                ["j", "k"].choose(&mut random).unwrap().repeat(moves),
                KEYS.choose(&mut random).unwrap()
            );
            typed += &keys;
            press(&mut state, &keys);
            state.popup = None;
            screen(&state, 80, 24, ASCII);
            screen(&state, 160, 48, UNICODE);
        }
        let context = format!("{model}: {typed:?}");
        let shown = &state.bench.shown;
        assert!(!shown.spec.model.edits().is_empty(), "{context}");
        shown.spec.model.export(&shown.network, ExportFormat::Pytorch).unwrap();

        let stored = serde_json::to_string(&shown.spec.stored()).unwrap();
        let reopened = serde_json::from_str::<RunSpec<cnn_tui::model::Origin>>(&stored).unwrap().open().unwrap();
        assert_eq!(*reopened.network(None, Use::Showing).unwrap().graph, *state.graph(), "{context}");

        let path = scratch.path(if model == files[0] { "own.yaml" } else { "saved.yaml" });
        let copy = scratch.write("copy.yaml", saved(&state, &path)).path("copy.yaml");
        let copy = Model::open(copy.to_str().unwrap(), None).unwrap();
        for form in [Form::Full, Form::Mini] {
            let options = Options { form: Some(form), ..Options::default() };
            let built =
                |model: &Model| model.build(&options, None, Use::Showing).ok().map(|network| layers(&network.graph));
            assert!(built(&copy) == built(&shown.spec.model), "{context}");
        }

        if let Some(trained) =
            shown.trained.as_ref().ok().filter(|trained| trained.network.graph.total().macs < 20_000_000)
        {
            let mut spec = trained.spec.clone();
            for (key, value) in [("steps", "1"), ("batch", "2"), ("threads", "1")] {
                spec.assign(key, value).unwrap();
            }
            let job = spec.job(&Default::default(), &Default::default()).unwrap();
            assert_eq!(run_to_end(&mut Session::start(job).unwrap()).metrics.steps(), 1, "{context}");
        }

        let last = state.graph().clone();
        state.draft.refusal = None;
        let mut undone = 0;
        while {
            press(&mut state, "U");
            message(&state).starts_with("undone")
        } {
            undone += 1;
        }
        assert!(*state.graph() == first && state.bench.shown.spec.model.edits().is_empty(), "{context}");
        press(&mut state, &":redo\r".repeat(undone));
        assert!(*state.graph() == last, "{context}");
    }
}

#[test]
fn a_block_that_is_copied_is_the_block_that_would_be_expanded() {
    // Each turn's own value of an unused argument keeps it from being copied.
    let text = |unused: &str| {
        format!(
            "input: [8, 8, 8]\nblocks:\n  pair: {{args: [unused], layers: [basic_block: 8, inverted_residual: {{out: 8, hidden: 16}}, squeeze_excite: 2, conv_unit: 8]}}\n\
             layers:\n  - repeat: {{times: 4, layers: [pair: {unused}]}}\n  - relu: {{from: stage1.2.basic_block1}}\n\
             edits: [{{wrap: stage1.*.conv_unit1.bn, name: join1}}, {{remove: stage1.1.basic_block1.relu1}}]\n"
        )
    };
    let scratch = Scratch::new();
    let graph =
        |unused| opened(scratch.write("net.yaml", text(unused)).path("net.yaml").to_str().unwrap()).graph().clone();
    assert_eq!(graph("0"), graph("i"));

    let turns = |kernel: &str| {
        let body =
            format!("[conv: {{out: wide, kernel: {kernel}}}, residual: [repeat: {{times: 2, layers: [relu, tanh]}}]]");
        let repeat = format!("repeat: {{times: 5, let: {{wide: out if i != 3 else 5}}, layers: {body}}}");
        let text =
            format!("input: [8, 8, 8]\nlayers: [table: {{columns: [out], rows: [8, 8, 4], layers: [{repeat}]}}]");
        opened(scratch.write("net.yaml", text).path("net.yaml").to_str().unwrap()).graph().clone()
    };
    assert_eq!(turns("1"), turns("1 + 0 * i"));
}
