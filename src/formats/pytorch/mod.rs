//! A network as PyTorch source: a class for each kind of block, whose arguments are the numbers that vary.

mod layers;
mod modules;
mod render;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::graph::{Graph, Init, Op};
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
    let (params, macs) = (text::commas(graph.total().params), text::commas(graph.total().macs));
    let facts = format!(
        "Takes a batch of {} and gives {}. {params} parameters, {macs} MACs for one sample.",
        graph.input(),
        graph.output()
    );
    let paragraphs = [&format!("{title}, exported by cnn-tui."), about, &facts.replace('×', "x")]
        .map(|paragraph| textwrap::fill(&in_docstring(paragraph), 96));
    let heading = format!(
        "\"\"\"{}\n\"\"\"\n\n{imports}",
        paragraphs.iter().filter(|paragraph| !paragraph.is_empty()).join("\n\n")
    );
    Ok([heading.as_str()].into_iter().chain(helpers).chain([classes.as_str()]).join("\n\n"))
}

fn in_docstring(text: &str) -> String {
    text::plain(text).replace('\\', "\\\\").replace('"', "\\\"")
}

/// A JSON string is a Python string too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The lines that give `Net` the starting weights that it has here.
fn initialisation(graph: &Graph) -> Vec<String> {
    let named = |test: &dyn Fn(&Op) -> bool| {
        graph.layers().filter(|(_, node)| test(&node.op)).map(|(_, node)| string(&node.path)).collect_vec()
    };
    let init = |op: &Op| op.as_conv().map(|conv| conv.init);
    let zeroed = named(&|op| init(op) == Some(Init::Zero) || matches!(op, Op::BatchNorm(norm) if norm.starts_at_zero));
    let is_unusual =
        |op: &Op| matches!((op, init(op)), (Op::Conv(_), Some(Init::Uniform)) | (Op::Linear(_), Some(Init::He)));
    let zero_bias = |module: &str, indent: &str| {
        [format!("{indent}if {module}.bias is not None:"), format!("{indent}    nn.init.zeros_({module}.bias)")]
    };
    let each_named = |names: &[String]| {
        let names = names.iter().map(|name| format!("    {name},"));
        ["for name in [".to_owned()]
            .into_iter()
            .chain(names)
            .chain(["]:", "    module = self.get_submodule(name)"].map(String::from))
            .collect_vec()
    };
    let he = |indent: &str| {
        [format!("{indent}nn.init.kaiming_normal_(module.weight, nonlinearity=\"relu\")")]
            .into_iter()
            .chain(zero_bias("module", indent))
    };

    let mut lines = Vec::new();
    if named(&is_unusual).is_empty() {
        lines.extend(
            ["for module in self.modules():", "    if isinstance(module, nn.Conv2d):"]
                .map(String::from)
                .into_iter()
                .chain(he("        ")),
        );
    } else {
        lines.extend(each_named(&named(&|op| init(op) == Some(Init::He))).into_iter().chain(he("    ")));
    }
    if !zeroed.is_empty() {
        lines.push("# These layers start at zero.".to_owned());
        lines.extend(
            each_named(&zeroed)
                .into_iter()
                .chain(["    nn.init.zeros_(module.weight)".to_owned()])
                .chain(zero_bias("module", "    ")),
        );
    }
    lines
}
