//! A network as PyTorch source: a class for each kind of block, whose arguments are the numbers that vary.

mod layers;
mod modules;
mod render;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::graph::{Graph, Init, Op, Tie};
use crate::text;

const HELPERS: [(&str, &str); 3] = [
    (
        "ChannelShuffle",
        r#"class ChannelShuffle(nn.Module):
    """Deals the channels of each group out to all the groups."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)
"#,
    ),
    (
        "ChannelSlice",
        r#"class ChannelSlice(nn.Module):
    """Keeps the channels from start up to stop."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.start : self.stop]
"#,
    ),
    (
        "StochasticDepth",
        r#"class StochasticDepth(nn.Module):
    """While training, drops each sample's whole branch with probability p."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        mask = x.new_ones(x.shape[0], *[1] * (x.dim() - 1))
        return x * nn.functional.dropout(mask, self.p, self.training)
"#,
    ),
];

pub fn source(graph: &Graph, title: &str, about: &str) -> Result<String> {
    if let Some(node) = graph.nodes.iter().find(|node| !layers::is_supported(&node.op)) {
        bail!("{} is a {}, which has no PyTorch export", node.path, text::plain(node.op.kind()));
    }
    let classes = render::classes(&modules::Library::of(graph), &initialisation(graph));
    let helpers = HELPERS.iter().filter(|(name, _)| classes.contains(&format!("{name}("))).map(|(_, code)| *code);
    let imports = [
        ("OrderedDict(", "from collections import OrderedDict\n\n"),
        ("torch.", "import torch\n"),
        ("", "from torch import Tensor, nn\n"),
    ];
    let imports: String = imports.iter().filter(|(used, _)| classes.contains(used)).map(|(_, line)| *line).collect();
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
    Ok([heading.as_str()].into_iter().chain(helpers).chain([classes.as_str()]).join("\n\n"))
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
        } else if init == Some(Init::Zero) || matches!(node.op, Op::BatchNorm(norm) if norm.starts_at_zero) {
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
