//! A network as a Graphviz drawing, with a box around each named block.

use std::fmt::Write;

use crate::graph::{Class, Graph, INPUT, Item, NodeId, Op, ROOT, ScopeId, ScopeKind};
use crate::text;

pub fn drawing(graph: &Graph, title: &str) -> String {
    let total = graph.total();
    let label =
        quoted(&[title, &format!("{} parameters, {} MACs", text::commas(total.params), text::commas(total.macs))]);
    let mut dot =
        format!("digraph network {{\n  graph [label={label}, labelloc=t, fontname=Helvetica, ranksep=0.25];\n");
    dot += "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=10];\n  edge [arrowsize=0.6];\n";
    node(graph, INPUT, 1, &mut dot);
    scope(graph, ROOT, 1, &mut dot);
    for (id, layer) in graph.layers() {
        let is_residual_sum = layer.op == Op::Add && graph.scopes[layer.scope].head.kind == ScopeKind::Residual;
        for (nth, input) in layer.inputs.iter().enumerate() {
            let _ = writeln!(
                dot,
                "  n{input} -> n{id}{};",
                if is_residual_sum && nth > 0 { " [style=dashed]" } else { "" }
            );
        }
    }
    dot + "}\n"
}

fn scope(graph: &Graph, id: ScopeId, depth: usize, dot: &mut String) {
    let indent = "  ".repeat(depth);
    for &child in &graph.scopes[id].children {
        match child {
            Item::Node(id) => node(graph, id, depth, dot),
            Item::Scope(id) if graph.scopes[id].head.name.is_empty() => scope(graph, id, depth, dot),
            Item::Scope(id) => {
                let label = quoted(&[&graph.scopes[id].path]);
                let _ = writeln!(
                    dot,
                    "{indent}subgraph cluster_{id} {{\n{indent}  graph [label={label}, labeljust=l, color=gray70, fontsize=10];"
                );
                scope(graph, id, depth + 1, dot);
                let _ = writeln!(dot, "{indent}}}");
            }
        }
    }
}

fn node(graph: &Graph, id: NodeId, depth: usize, dot: &mut String) {
    let node = &graph.nodes[id];
    let colour = match node.op.class() {
        Class::Weighted => "lightblue",
        Class::Join => "khaki",
        Class::Pool => "palegreen",
        _ => "gray95",
    };
    let kernel =
        node.op.window().map(|window| format!(" {}×{}", window.kernel[0], window.kernel[1])).unwrap_or_default();
    let label = quoted(&[&node.name, &format!("{}{kernel} → {}", node.op.kind(), node.shape)]);
    let _ = writeln!(dot, "{}n{id} [label={label}, fillcolor={colour}];", "  ".repeat(depth));
}

/// Graphviz expands backslashes and HTML entities even in a quoted label.
fn quoted(lines: &[&str]) -> String {
    let escape = |line: &&str| text::plain(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
