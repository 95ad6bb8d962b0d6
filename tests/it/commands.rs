//! What the commands print.

use std::process::Stdio;

use crate::common::Scratch;

#[test]
fn summary_in_each_format() {
    let scratch = Scratch::new();
    scratch.write("net.yaml", "input: [3, 8, 8]\nlayers: [conv: {name: 卷积, out: 4, kernel: 3}, batch_norm, relu: {name: '=1+<b>_|'}, classifier: 2]");
    let formats = ["table", "csv", "markdown", "latex", "json"]
        .map(|format| scratch.run(&format!("summary net.yaml --format {format}")));
    insta::assert_snapshot!(formats.join("\n"));
    insta::assert_snapshot!("dot", scratch.run("export net.yaml --format dot"));
}

#[test]
fn summary_sorts_filters_and_writes_chinese_units() {
    let table = Scratch::new()
        .run("summary vgg16 --columns layer,params,stride,memory --sort params --filter linear --numbers chinese");
    insta::assert_snapshot!(table);
}

#[test]
fn diff_aligns_stages() {
    insta::assert_snapshot!(Scratch::new().run("diff resnet18 mobilenet-v2 --set width=0.5 --numbers short"));
}

#[test]
fn the_pytorch_export_has_a_class_for_each_block() {
    insta::assert_snapshot!(
        Scratch::new().run("export tiny-cnn --set mode=inverted --set zero_init=true --format pytorch")
    );
}

#[test]
fn bad_input_names_the_cause_and_the_way_out() {
    let scratch = Scratch::new();
    let cases = [
        ("summary resnet51", "did you mean `resnet50`?"),
        ("summary missing.yaml", "cannot read missing.yaml"),
        ("summary mini-resnet --set widht=3", "did you mean `widths`?"),
        ("summary tiny-cnn --set mode=dense", "one of standard, separable, inverted"),
        ("summary lenet5 --input 1x8x8", "5×5 kernel is larger than its 2×2 input"),
        ("summary lenet5 --input 32x32", "CxHxW"),
        ("train lenet5 --data nowhere", "no such file or folder"),
        ("train lenet5 --save nowhere/w.safetensors", "cannot write nowhere/w.safetensors"),
        ("train vgg16 --full --batch 1000000", "would fit"),
        ("search lenet5", "no cells to search"),
        ("lesson shortcut", "did you mean `shortcuts`?"),
        ("lenet5", "needs a terminal"),
    ];
    for (line, expected) in cases {
        let message = scratch.refusal(line);
        assert!(message.contains(expected), "{line}: {message}");
    }
    #[cfg(not(feature = "cuda"))]
    assert!(scratch.refusal("train lenet5 --device cuda").contains("--features cuda"));
}

#[test]
fn bad_usage_exits_with_two() {
    for line in [
        "summary",
        "train lenet5 --steps many",
        "train lenet5 --steps 1 --seconds 1",
        "list --format xml",
        "--frobnicate",
    ] {
        assert_eq!(Scratch::new().output(line).status.code(), Some(2), "{line}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scratch = Scratch::new();
    for line in ["summary nasnet-a", "train lenet5 --steps 30 --curves curves.csv"] {
        let mut child = scratch.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop((child.stdout.take(), child.stderr.take()));
        assert!(child.wait().unwrap().success(), "{line}");
    }
    assert_eq!(scratch.read("curves.csv").lines().count(), 31);
}

#[test]
fn shells_complete_the_presets_and_the_manual_has_every_command() {
    let scratch = Scratch::new();
    assert!(
        ["bash", "zsh"].iter().all(|shell| scratch.run(&format!("completions {shell}")).contains("mobilenet-v3-small"))
    );
    let manual = scratch.run("man");
    assert!(
        cnn_tui::cli::command()
            .get_subcommands()
            .all(|command| manual.contains(&format!("CNN-TUI {}", command.get_name().to_uppercase())))
    );
}
