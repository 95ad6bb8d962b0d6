//! What exporters leave of a model's own names.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::call::Call;
use super::proto::{Graph, Node, lookup};

const MAX_DEPTH: usize = 12;
const MAX_LENGTH: usize = 64;

/// The module that a node came from, from the outermost in.
pub fn module(call: &Call<'_>) -> Option<Vec<String>> {
    let node = call.node;
    let is_weighted = matches!(call.op(), "Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "BatchNormalization");
    let weight = call.constant(1).and_then(|weight| weight.name.as_deref()).filter(|_| is_weighted);
    let owner = weight.and_then(|name| {
        [".weight", "_weight", "_w_0", "_w", "_W", "_gamma", "_s_0"].iter().find_map(|end| name.strip_suffix(end))
    });
    if let Some(scopes) = dynamo_scopes(node) {
        let scope = scopes.iter().rev().nth(1).copied().unwrap_or_default();
        // A convolution with a batch norm folded in carries the norm's scope, and only its weight has its own name.
        return Some(parts(owner.filter(|_| has_folded_norm(node)).unwrap_or(scope)));
    }
    if let Some((scopes, _)) = node.name.rsplit_once('/').filter(|(_, last)| last.starts_with(char::is_uppercase)) {
        // TorchScript repeats a numbered module's parent: /layer1/layer1.0/conv1/Conv.
        let scopes = [""].into_iter().chain(scopes.split('/')).tuple_windows();
        let own = |(outer, scope): (&str, &'_ str)| {
            parts(scope.strip_prefix(outer).and_then(|rest| rest.strip_prefix('.')).unwrap_or(scope))
        };
        return Some(scopes.flat_map(own).take(MAX_DEPTH).collect());
    }
    let stem = node.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let is_made_up = ["", "n", &node.op_type].contains(&stem) || stem.starts_with("node_");
    owner.or((!is_made_up).then(|| node.name.trim_end_matches("_fwd"))).map(parts)
}

/// The newer PyTorch exporter lists each enclosing module's dotted name, from the root's empty one to the operation's.
fn dynamo_scopes(node: &Node) -> Option<Vec<&str>> {
    let list = lookup(&node.metadata, "pkg.torch.onnx.name_scopes")?;
    Some(list.split('\'').skip(1).step_by(2).collect_vec()).filter(|scopes| scopes.first() == Some(&""))
}

/// The names in a dotted or slashed path, in the letters that every export can carry.
fn parts(path: &str) -> Vec<String> {
    let safe = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
    let parts = path.split(['.', '/']).filter(|part| !part.is_empty()).take(MAX_DEPTH);
    parts.map(|part| part.chars().take(MAX_LENGTH).map(safe).collect()).collect()
}

/// The class of each module that is more than a container, by its dotted name.
pub fn classes(graph: &Graph) -> HashMap<String, String> {
    let scopes = graph.node.iter().filter_map(|node| lookup(&node.metadata, "namespace")).flat_map(|it| it.split('/'));
    let modules = scopes.unique().filter_map(|scope| scope.split_once(": "));
    let own = modules.filter(|(_, class)| !class.starts_with("torch.nn.") && !class.starts_with("aten."));
    own.filter_map(|(path, class)| Some((parts(path).join("."), parts(class.rsplit('.').next()?).pop()?))).collect()
}

/// Whether an exporter, and not a model's author, named a tensor.
pub fn is_made_up(name: &str) -> bool {
    let marks = ["onnx::", "/", "val_", "scalar_tensor", "const", "convert_element_type", "_to_copy", "lifted_tensor"];
    let is_numbered = name.starts_with(|c: char| c.is_ascii_digit() || c == '_') && !name.contains('.');
    is_numbered || marks.iter().any(|mark| name.starts_with(mark) && (*mark == "/" || !name.contains('.')))
}

pub fn is_in_adaptive_pool(node: &Node) -> bool {
    let module = lookup(&node.metadata, "namespace").and_then(|scopes| scopes.rsplit('/').nth(1));
    module.is_some_and(|module| module.ends_with(": torch.nn.modules.pooling.AdaptiveAvgPool2d"))
}

/// Whether a node bears an exporter's mark of a batch norm folded into it.
pub fn has_folded_norm(node: &Node) -> bool {
    let weight = node.input.get(1).map_or("", String::as_str);
    let has_made_up_weight = weight.starts_with("onnx::Conv_") || weight.parse::<u32>().is_ok();
    let was_norm = dynamo_scopes(node).is_some_and(|scopes| scopes.last().is_some_and(|op| op.contains("batch_norm")));
    match node.standard_op() {
        "Conv" if has_made_up_weight && node.input.len() == 3 => true,
        "Conv" | "ConvTranspose" | "Gemm" => was_norm || weight.contains("fused_bn") || weight.contains("ConvBnFusion"),
        _ => false,
    }
}

/// How many of Keras's batch norms tf2onnx has left only the names of, on plain arithmetic or on weights.
pub fn folded_keras_norms(graph: &Graph) -> usize {
    let mut named = HashSet::new();
    let mut kept = HashSet::new();
    for node in &graph.node {
        let norms = [&node.name].into_iter().chain(&node.input).chain(&node.output).filter_map(|name| {
            ["/batchnorm/", "/FusedBatchNorm"].iter().find_map(|mark| name.split_once(mark)).map(|(layer, _)| layer)
        });
        if node.standard_op() == "BatchNormalization" {
            kept.extend(norms);
        } else {
            named.extend(norms);
        }
    }
    named.difference(&kept).count()
}

/// A standard operator's name in the style of our own: `conv_transpose`.
pub fn kind(call: &Call<'_>) -> String {
    let letters = [' '].into_iter().chain(call.op().chars()).tuple_windows();
    let spelled =
        letters.flat_map(|(last, c)| (last.is_lowercase() && c.is_uppercase()).then_some('_').into_iter().chain([c]));
    let kind = spelled.collect::<String>().to_lowercase().replace("normalization", "norm").replace("mat_mul", "matmul");
    match (call.op(), call.dims(0).map(<[_]>::len)) {
        ("Conv", Ok(rank @ (3 | 5))) => format!("conv{}d", rank - 2),
        _ => kind,
    }
}
