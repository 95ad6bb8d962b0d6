//! Presets as users write them: awkward geometry, untidy files, and mistakes.

use std::path::Path;

use cnn_tui::graph::{Graph, Init, Item, Op};
use cnn_tui::preset::{self, Choices, Preset};
use cnn_tui::yaml::File;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::common::{BINARY, Scratch};

fn build(text: &str) -> anyhow::Result<Graph> {
    Ok(Preset::parse(&File::built_in("test.yaml", text))?.build(&Choices::default())?.graph)
}

/// The outputs are those that PyTorch gives.
#[test]
fn geometry_rounds_as_in_pytorch() {
    let cases = [
        ("1, 5, 5", "max_pool: {kernel: 2, padding: 1, ceil_mode: true}", "1×3×3", 0, 0),
        ("1, 6, 6", "avg_pool: {kernel: 3, stride: 2, ceil_mode: true}", "1×3×3", 0, 0),
        ("2, 9, 10", "conv: {out: 2, kernel: 2, stride: 4, padding: same}", "2×3×3", 18, 144),
        ("4, 11, 11", "conv: {out: 6, kernel: 3x5, dilation: [3, 1], groups: 2}", "6×5×7", 186, 6300),
        ("3, 4, 4", "adaptive_avg_pool: [5, 3]", "3×5×3", 0, 0),
        ("3, 2, 2", "flatten, linear: 5, batch_norm", "5", 70, 60),
        ("64, 8192, 8192", "conv: {out: 64, kernel: 1, bias: false}", "64×8192×8192", 4096, 1 << 38),
    ];
    for (input, layers, output, params, macs) in cases {
        let graph = build(&format!("input: [{input}]\nlayers: [{layers}]")).unwrap();
        assert_eq!(
            (graph.output().to_string(), graph.total().params, graph.total().macs),
            (output.to_owned(), params, macs),
            "{layers}"
        );
    }
}

#[test]
fn zero_init_silences_each_branch_without_killing_it() {
    let zeroed = |branch: &str, set: &str| {
        let graph = build(&format!(
            "input: [4, 4, 4]\nset: {{zero_init: true, {set}}}\nlayers: [residual: {{name: r, branch: [{branch}]}}]"
        ))
        .unwrap();
        let is_zero = |op: &Op| {
            matches!(op, Op::BatchNorm(norm) if norm.starts_at_zero)
                || op.as_conv().is_some_and(|conv| conv.init == Init::Zero)
        };
        graph.nodes.iter().filter(|node| is_zero(&node.op)).map(|node| &node.path).join(" ")
    };
    let conv = "conv: {out: 4, kernel: 1}";
    assert_eq!(zeroed(&format!("{conv}, batch_norm, squeeze_excite: 2"), ""), "r.bn1");
    assert_eq!(zeroed(&format!("{conv}, batch_norm"), "bn: false"), "r.conv1");
    assert_eq!(zeroed(&format!("batch_norm, relu, {conv}"), ""), "r.conv1");
    assert_eq!(zeroed(&format!("{conv}, batch_norm"), "residual: false"), "");
}

#[test]
fn an_untidy_file_is_the_same_network() {
    let clean = "input: [3, 8, 8]\nlayers:\n  - conv: {out: 4, kernel: 3, bias: true}\n  - batch_norm: {eps: 0.001}\n  - conv: {out: 4, kernel: 3, bias: true}\n";
    let untidy = "\u{feff}---\n# 一个小网络\nabout: 卷积 \ninput: 3x8x8  \nx-usual: &usual {out: \"4\", kernel: [3, 3]}\nlayers:\n- conv:\n    <<: *usual\n    bias: True # 偏置\n\n- batch_norm: {eps: 1e-3}\n- conv: {<<: *usual, bias: yes}\n...";
    let scratch = Scratch::new();
    let utf16: Vec<u8> = untidy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in
        [untidy.into(), untidy.replace('\n', "\r\n").into_bytes(), untidy.replace(' ', "\u{a0}").into_bytes(), utf16]
    {
        let preset = Preset::read(&scratch.write("网络.yaml", bytes).path("网络.yaml")).unwrap();
        assert_eq!(preset.build(&Choices::default()).unwrap().graph, build(clean).unwrap());
    }
}

#[test]
fn blocks_are_shared_between_files_named_from_their_own_folder() {
    let scratch = Scratch::new();
    scratch
        .write("lab/parts.yaml", "blocks: {wide: {args: [by: 2], layers: [conv: {out: by * in_channels, kernel: 1}]}}");
    scratch.write(
        "lab/base.yaml",
        "use: parts.yaml\ninput: [3, 4, 4]\nknobs: {by: {default: 2, max: 5}}\nlayers: [wide: by]",
    );
    scratch.write("lab/child.yaml", "extends: base.yaml\nknobs: {by: 4}");
    assert_eq!(scratch.json("summary lab/child.yaml")["output"][0], 12);
    assert!(scratch.refusal("summary lab/child.yaml --set by=6").contains("up to 5"));
}

#[test]
fn each_mistake_gets_its_message() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mistakes");
    let messages = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).sorted().map(|name| {
        let output =
            std::process::Command::new(BINARY).arg("summary").arg(&name).current_dir(&folder).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.starts_with(&format!("{}:", name.display())), "{message}");
        message
    });
    insta::assert_snapshot!(messages.format("\n"));
}

#[test]
fn files_past_the_limits_are_refused() {
    let scratch = Scratch::new();
    let doubling: String = (0..60).map(|n| format!("  - &a{} [*a{n}, *a{n}]\n", n + 1)).collect();
    let cases = [
        (format!("input: [1, 1, 1]\nlayers:\n  - &a0 relu\n{doubling}").into_bytes(), "100,000 layers"),
        ("# padding\n".repeat(120_000).into(), "over 1 MB"),
        (format!("layers: {}{}", "[".repeat(200), "]".repeat(200)).into(), "nested"),
        (b"about: caf\xe9\ninput: [1, 1, 1]\nlayers: [relu]".into(), "UTF-8"),
    ];
    for (bytes, reason) in cases {
        let message = scratch.write("big.yaml", bytes).refusal("summary big.yaml");
        assert!(message.contains("big.yaml:") && message.contains(reason), "{message}");
    }
}

fn assert_adds_up(graph: &Graph) {
    for scope in &graph.scopes {
        let of_children = scope.children.iter().map(|&child| graph.cost_of(child)).sum();
        let of_layers = scope.nodes.clone().map(|id| graph.cost_of(Item::Node(id))).sum();
        assert!(scope.cost == of_children && scope.cost == of_layers, "{}", scope.path);
    }
    let stored: usize = graph.tensors().iter().map(|spec| spec.shape.iter().product::<usize>()).sum();
    assert_eq!(stored as u64, graph.total().params + graph.total().statistics);
    assert_eq!(graph.stages().iter().map(|stage| stage.cost.macs).sum::<u64>(), graph.total().macs);
}

const SPLINTERS: [&str; 24] = [
    "0",
    "1",
    "2",
    "7",
    "-1",
    "0.5",
    "1e308",
    "2147483647",
    "65536",
    "true",
    "null",
    "[]",
    "{}",
    "[1, 2, 3]",
    "same",
    "i",
    "in_channels",
    "'x' * 9",
    "*a",
    "&a",
    ":",
    "\n",
    "网",
    "relu",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_preset_loads_or_is_refused_and_always_adds_up(
        name in prop::sample::select(preset::names()),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&SPLINTERS[..])), 0..3),
        toggles in prop::array::uniform4(any::<bool>()),
    ) {
        let set = ["residual", "bn", "zero_init", "dropout"].into_iter().zip(toggles).map(|(key, on)| (key.to_owned(), on.to_string()));
        let text = Preset::built_in(name).unwrap().to_yaml(&Choices { mini: true, input: None, set: set.collect() });
        let start = text.find("\ninput:").unwrap();
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut pieces = text[start..].chars().chunk_by(|&c| is_word(c)).into_iter().map(|(_, piece)| piece.collect::<String>()).collect_vec();
        for (place, splinter) in damage {
            *place.get_mut(&mut pieces) = splinter.to_owned();
        }
        match build(&pieces.concat()) {
            Ok(graph) => {
                assert_adds_up(&graph);
                prop_assert_eq!(graph.fields().len(), graph.nodes.len());
            }
            Err(error) => prop_assert!(error.to_string().contains(".yaml:"), "{error}"),
        }
    }
}

#[test]
fn a_lane_may_be_given_the_name_that_it_would_get() {
    let scratch = Scratch::new();
    let layer = "residual: {name: r, branch: [relu], shortcut: {name: shortcut, layers: [tanh]}}";
    scratch.write("net.yaml", format!("input: [1, 4, 4]\nlayers: [{layer}]"));
    assert!(scratch.run("summary net.yaml").contains("r.shortcut.tanh1"));
}
