//! Models that are Python code. A shell script stands in for Python: it copies the ONNX file that the source names.

use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use crate::common::{BINARY, Scratch};
use crate::terminal::launch;

const STAND_IN: &str = r#"#!/bin/sh
echo "$2" >> requests
echo '{"stage": "import"}'
name=$(cat mine.py helper.py)
if [ ! -f "$name" ]; then
  echo "{\"error\": \"ModuleNotFoundError: No module named '$name'\"}"
  exit
fi
if [ -f next.py ]; then sleep 0.1; cat next.py > mine.py; rm next.py; fi
cp "$name" "$(echo "$2" | sed 's/.*"output":"\([^"]*\)".*/\1/')"
echo "{\"own\": [\"$PWD/helper.py\"], \"libraries\": []}"
"#;

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("export lenet5 -o a.onnx");
    scratch.run("export lenet5 --set classes=4 -o b.onnx");
    scratch.write("python", STAND_IN).write("mine.py", "a").write("helper.py", ".onnx");
    std::fs::set_permissions(scratch.path("python"), PermissionsExt::from_mode(0o755)).unwrap();
    scratch
}

fn output(scratch: &Scratch, line: &str) -> Output {
    let mut command = scratch.command(line);
    command.env("CNN_TUI_PYTHON", "./python").env("XDG_CACHE_HOME", scratch.path("cache")).output().unwrap()
}

/// All that a command prints.
fn said(scratch: &Scratch, line: &str) -> String {
    let output = output(scratch, line);
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn starts(scratch: &Scratch) -> usize {
    std::fs::read_to_string(scratch.path("requests")).unwrap_or_default().lines().count()
}

#[test]
fn python_runs_again_only_when_something_that_it_read_has_changed() {
    let scratch = scratch();
    let summary = "summary mine.py:Net";
    assert!(said(&scratch, summary).contains("mine.py:Net: importing the model"));
    scratch.write("mine.py", "a");
    assert!(said(&scratch, summary).contains("61,706") && starts(&scratch) == 1);
    scratch.write("mine.py", "b");
    assert!(said(&scratch, summary).contains("61,196") && starts(&scratch) == 2);
    scratch.write("helper.py", ".gone");
    let failure = said(&scratch, summary);
    assert!(failure.contains("No module named 'b.gone'") && failure.contains("-m pip install"), "{failure}");

    scratch.write("helper.py", ".onnx");
    assert!(output(&scratch, "summary timm:lenet --weights pretrained --input 1x32x32").status.success());
    let requests = scratch.read("requests");
    assert!(requests.contains(r#"{"library":"timm","file":null,"name":"lenet","pretrained":true,"input":[1,32,32]"#));
}

#[test]
fn with_no_python_the_way_out_is_given() {
    let scratch = Scratch::new();
    let mut command = scratch.command("summary timm:resnet18");
    let output = command.env("CNN_TUI_PYTHON", "./absent").env("XDG_CACHE_HOME", scratch.dir()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("set CNN_TUI_PYTHON to a Python that has PyTorch"));
}

#[test]
fn code_never_runs_from_a_lesson_a_preset_or_a_run_folder() {
    let scratch = scratch();
    assert!(output(&scratch, "train mine.py:Net --steps 2 --out run --save w.safetensors").status.success());
    std::fs::remove_dir_all(scratch.path("cache")).unwrap();
    for line in ["train --resume run --steps 4", "summary w.safetensors"] {
        assert!(output(&scratch, line).status.success(), "{}", said(&scratch, line));
    }
    scratch.write("run/run.json", scratch.read("run/run.json").replace("preset.yaml", "mine.py:Net"));
    scratch.write("opens.yaml", "title: t\nsteps: [{do: ['open timm:resnet18'], say: a}]");
    scratch.write("quotes.yaml", "title: t\nsteps: [{say: \"{params('mine.py:Net')}\"}]");
    scratch.write("net.yaml", "extends: mine.py:Net");
    for line in
        ["train --resume run --steps 6", "lesson opens.yaml --check", "lesson quotes.yaml --check", "summary net.yaml"]
    {
        assert_eq!(output(&scratch, line).status.code(), Some(1), "{line}");
    }
    assert_eq!(starts(&scratch), 1);
}

#[test]
fn the_explorer_reloads_a_saved_file_and_keeps_the_last_good_network() {
    let scratch = scratch();
    let cache = scratch.path("cache");
    let environment = [("CNN_TUI_PYTHON", "./python"), ("XDG_CACHE_HOME", cache.to_str().unwrap())];
    let mut pty = launch(&scratch, BINARY, "mine.py:Net", &environment);
    pty.expect("61,706");
    scratch.write("mine.py", "b");
    pty.expect("61,196");
    scratch.write("helper.py", ".missing");
    pty.expect("No module named 'b.missing'").expect("61,196");
}

#[test]
fn a_save_while_python_works_is_not_missed() {
    let scratch = scratch();
    scratch.write("next.py", "b");
    let cache = scratch.path("cache");
    let environment = [("CNN_TUI_PYTHON", "./python"), ("XDG_CACHE_HOME", cache.to_str().unwrap())];
    launch(&scratch, BINARY, "mine.py:Net", &environment).expect("61,196");
}
