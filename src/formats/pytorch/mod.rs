//! A network as PyTorch source: a class for each kind of block, whose arguments are the numbers that vary.

mod layers;
mod modules;
mod render;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::graph::{Class, Graph, Init, Op, Tie};
use crate::text;

const HELPERS: &str = include_str!("helpers.py");

/// The source of the helper classes that `code` uses, each after the one that it extends.
fn helpers_for(code: &str) -> Vec<String> {
    let mut used: Vec<String> = Vec::new();
    for class in HELPERS.split("\n\n\nclass ").skip(1).collect_vec().into_iter().rev() {
        let name = class.split('(').next().unwrap_or_default();
        let is_called = code.match_indices(&format!("{name}(")).any(|(at, _)| code[..at].ends_with([' ', '(', '=']));
        if is_called || used.iter().any(|other| other.contains(&format!("({name}):"))) {
            used.insert(0, format!("class {}\n", class.trim_end()));
        }
    }
    used
}

pub fn source(graph: &Graph, title: &str, about: &str) -> Result<String> {
    if let Some(node) = graph.nodes.iter().find(|node| !layers::is_supported(&node.op)) {
        bail!("{} is a {}, which has no PyTorch export", node.path, text::plain(node.op.kind()));
    }
    let classes = render::classes(&modules::Library::of(graph), &initialisation(graph));
    let code = helpers_for(&classes).into_iter().chain([classes]).join("\n\n");
    let imports = [
        ("math.", "import math\n"),
        ("OrderedDict(", "from collections import OrderedDict\n\n"),
        ("torch.", "import torch\n"),
        ("", "from torch import Tensor, nn\n"),
    ];
    let imports: String = imports.iter().filter(|(used, _)| code.contains(used)).map(|(_, line)| *line).collect();
    let params = text::commas(graph.total().params);
    let macs = text::commas(graph.total().macs);
    let facts = format!(
        "Takes a batch of {} and gives {}. {params} parameters, {macs} MACs for one sample.",
        graph.input(),
        graph.output()
    );
    let paragraphs = [&format!("{title}, exported by cnn-tui."), about, &facts.replace('×', "x")]
        .map(|paragraph| in_docstring(paragraph, 96));
    let heading = format!(
        "\"\"\"{}\n\"\"\"\n\n{imports}",
        paragraphs.iter().filter(|paragraph| !paragraph.is_empty()).join("\n\n")
    );
    Ok(format!("{heading}\n\n{code}"))
}

/// Wrapped first, since a line must not end inside an escape.
fn in_docstring(text: &str, width: usize) -> String {
    textwrap::fill(&text::plain(text), width).replace('\\', "\\\\").replace('"', "\\\"")
}

/// A JSON string is a Python string too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

const HE_NORMAL: &str = "nn.init.kaiming_normal_(module.weight, nonlinearity=\"relu\")";

/// The lines that give `Net` the starting weights that it has here.
fn initialisation(graph: &Graph) -> Vec<String> {
    let mut he = Vec::new();
    let mut zeroed = Vec::new();
    // Whether just the convolutions start He-normal.
    let mut is_usual = true;
    for (_, node) in graph.layers() {
        let init = node.op.as_conv().map(|conv| conv.init);
        if init == Some(Init::He) {
            he.push(node.path.as_str());
        } else if init == Some(Init::Zero) || (node.op.class() == Class::Norm && node.op.first_scale() == Some(0.0)) {
            zeroed.push(node.path.as_str());
        }
        is_usual &= !matches!((&node.op, init), (Op::Conv(_), Some(Init::Uniform)) | (Op::Linear(_), Some(Init::He)));
    }
    let ties = graph.ties();

    let mut lines = Vec::new();
    if !is_usual || !zeroed.is_empty() || !ties.is_empty() {
        // Unlike `get_submodule`, this also finds a layer that is named like a method.
        lines.push("layers = dict(self.named_modules())".to_owned());
    }
    if is_usual {
        lines.push("for module in self.modules():".to_owned());
        lines.push("    if isinstance(module, nn.Conv2d):".to_owned());
        lines.extend(with_zero_bias(HE_NORMAL, "        "));
    } else {
        lines.extend(for_each_named(&he, HE_NORMAL));
    }
    if !zeroed.is_empty() {
        lines.push("# These layers start at zero.".to_owned());
        lines.extend(for_each_named(&zeroed, "nn.init.zeros_(module.weight)"));
    }
    for Tie { copy, original } in ties.iter().filter(|tie| tie.copy.shape == tie.original.shape) {
        let [copy, original] = [copy, original]
            .map(|tensor| format!("layers[{}].{}", string(&graph.nodes[tensor.node].path), tensor.role.name()));
        lines.push(format!("{copy} = {original}"));
    }
    lines
}

fn with_zero_bias(statement: &str, indent: &str) -> [String; 3] {
    [statement, "if module.bias is not None:", "    nn.init.zeros_(module.bias)"].map(|line| format!("{indent}{line}"))
}

fn for_each_named(names: &[&str], statement: &str) -> Vec<String> {
    let mut lines = vec!["for name in [".to_owned()];
    lines.extend(names.iter().map(|name| format!("    {},", string(name))));
    lines.push("]:".to_owned());
    lines.push("    module = layers[name]".to_owned());
    lines.extend(with_zero_bias(statement, "    "));
    lines
}
