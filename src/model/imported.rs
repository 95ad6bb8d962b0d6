//! An ONNX file in a preset's place, or as a preset's weights.

use std::collections::{HashMap, HashSet};

use anyhow::{Error, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::{Model, Network, Use};
use crate::formats::onnx::{FRESH, Import, Imported};
use crate::formats::preset::source;
use crate::graph::{Activation, Graph, Node, Op, Shape, TensorSpec, Toggle, Toggles};
use crate::preset::{self, About, Choices, Edit, Preset};
use crate::run::Settings;
use crate::text;
use crate::yaml::{File, MAX_FILE_BYTES};

/// For the head that training adds to a network that ends in a map.
const DEFAULT_CLASSES: usize = 10;

pub(super) fn about(import: &Import) -> About {
    let producer = Some(import.producer()).filter(|name| !name.is_empty()).map(|name| format!(", written by {name}"));
    About {
        idea: "Imported from an ONNX file.".to_owned(),
        year: None,
        source: format!("ONNX opset {}{}", import.opset(), producer.unwrap_or_default()),
        differs: as_prose(import.notes()),
    }
}

fn as_prose(notes: &[String]) -> String {
    notes.iter().map(|note| text::capitalised(note) + ".").join(" ")
}

/// The graph before any toggle, the toggles asked for, and the number of classes.
fn chosen(import: &Import, choices: &Choices) -> Result<(Imported, Toggles, usize)> {
    let mut toggles = [None; 4];
    let mut classes = None;
    for (key, value) in &choices.set {
        if key == "classes" {
            let count = value.trim().parse().ok().filter(|count| (1..=1_000_000).contains(count));
            ensure!(count.is_some(), "classes must be a whole number from 1 to 1,000,000, not `{value}`");
            classes = count;
        } else if !preset::set_toggle(&mut toggles, key, value).map_err(Error::msg)? {
            bail!(text::unknown("knob", key, &[&["classes"][..], &Toggle::ALL.map(Toggle::key)].concat()));
        }
    }
    let imported = import.graph(choices.input.map_or_else(|| import.input(), Ok)?, classes)?;
    let own = if let &[scores] = imported.graph.output().dims() { scores } else { DEFAULT_CLASSES };
    Ok((imported, toggles, classes.unwrap_or(own)))
}

/// The network, and what the user should know about it.
pub(super) fn build(
    import: &Import,
    model: &Model,
    choices: &mut Choices,
    purpose: Use,
) -> Result<(preset::Expansion, Vec<String>)> {
    // The loss takes a logit for each class, which is what asking for the classes gives.
    if let Some(own) = import.own_graph().filter(|_| purpose == Use::Training)
        && (own.output().dims() == [1] || (own.ends_in_sigmoid() && !own.ends_in_map()))
    {
        choices.set.entry("classes".to_owned()).or_insert(own.class_count().to_string());
    }
    let (Imported { graph, notes }, toggles, classes) = chosen(import, choices)?;
    if !model.edits.is_empty() {
        return Ok((model.described.build(graph, classes, &model.edits, choices)?, notes));
    }
    let (graph, toggles) = graph.toggled(toggles).map_err(Error::msg)?;
    let recipe = Settings::default();
    let built = preset::Expansion {
        graph,
        knobs: vec![],
        toggles,
        classes,
        recipe,
        space: None,
        sites: vec![],
        idle_edits: vec![],
    };
    Ok((built, notes))
}

/// The graph before any toggle, and the number of classes.
pub(super) fn untoggled(import: &Import, choices: &Choices) -> Result<(Graph, usize)> {
    let (Imported { graph, .. }, _, classes) = chosen(import, choices)?;
    Ok((graph, classes))
}

pub(super) fn to_yaml(import: &Import, about: &About, choices: &Choices, edits: &[Edit]) -> Result<String> {
    let (Imported { graph, .. }, _, classes) = chosen(import, choices)?;
    let set = choices.set.iter().filter(|(key, _)| *key != "classes").map(|(key, value)| (&key[..], &value[..]));
    let prose = [("about", &about.idea[..]), ("source", &about.source), ("differs", &about.differs)];
    let yaml = source(&graph, &prose, classes, &set.collect_vec())?;
    // Presets have limits that ONNX lacks, and a file that would not open again must not be written.
    ensure!(yaml.len() as u64 <= MAX_FILE_BYTES, "it would be over a preset's limit of 1 MB");
    let rebuild = || {
        let preset = Preset::parse(&File::built_in("preset", &yaml))?.with_edits(edits);
        preset.build(&Choices::default())?;
        anyhow::Ok(preset.to_yaml(&Choices::default()))
    };
    rebuild().map_err(|error| anyhow!("{error}"))
}

/// Fails unless the file has the weights of `network`, but for the layers that are known to be new.
pub(super) fn check_weights(import: &Import, network: &Network, is_new: impl Fn(&TensorSpec) -> bool) -> Result<()> {
    let path = import.path.display();
    if import.absence().is_some() {
        // A file with a dynamic size may only now be readable.
        import.graph(network.graph.input().chw(), None)?;
        if let Some(reason) = import.absence() {
            bail!("the weights of {path} are missing: {reason}");
        }
    }
    let graph = &network.graph;
    let mut stored: HashMap<_, _> = import.shapes().collect();
    let is_toggled = network.toggles.iter().any(|toggle| toggle.is_changed);
    let misfit = |name: &str, fault: String| bail!("the weights in {path} do not fit this network: {name}: {fault}");
    for spec in graph.tensors() {
        let layer = &graph.nodes[spec.node].path;
        let wanted = Shape::new(spec.shape.clone());
        match stored.remove(spec.name.as_str()) {
            Some(shape) if shape == spec.shape => {}
            _ if is_new(&spec) => {}
            Some(shape) => {
                return misfit(&spec.name, format!("the file has {}, the network needs {wanted}", Shape::new(shape)));
            }
            None if is_toggled || layer.ends_with(FRESH) || network.is_in_added_head(layer) => {}
            None => return misfit(&spec.name, format!("not in the file, the network needs {wanted}")),
        }
    }
    for (_, node) in graph.layers() {
        let bias = format!("{}.bias", node.path);
        if !is_toggled && stored.contains_key(bias.as_str()) {
            return misfit(&bias, "in the file, but not in the network".to_owned());
        }
    }
    if let Some(layer) = first_missing_scaling(import, graph).filter(|_| !is_toggled) {
        return misfit(layer, "in the file, but not in the network; export the preset from this file again".to_owned());
    }
    match first_with_another_stride(import, graph) {
        Some(layer) => misfit(layer, "it has another stride in the file".to_owned()),
        None => Ok(()),
    }
}

/// All the other tensors would fit without such a layer, and give other results.
fn first_missing_scaling<'a>(import: &'a Import, graph: &Graph) -> Option<&'a str> {
    let is_scaling = |node: &&Node| matches!(node.op, Op::LayerScale(_) | Op::Activation(Activation::Rescale { .. }));
    let own: HashSet<&str> = graph.nodes.iter().filter(is_scaling).map(|node| &*node.path).collect();
    import.own_graph()?.nodes.iter().filter(is_scaling).map(|node| &*node.path).find(|path| !own.contains(path))
}

/// Tensors fit whatever the strides are, so those are compared too.
pub(super) fn first_with_another_stride<'a>(import: &Import, graph: &'a Graph) -> Option<&'a str> {
    let stride = |node: &Node| node.op.as_conv().map(|conv| conv.window.stride);
    let own: HashMap<&str, _> = import.own_graph()?.layers().map(|(_, node)| (&*node.path, stride(node))).collect();
    let differs = |node: &&Node| own.get(&*node.path).is_some_and(|own| own.is_some() && *own != stride(node));
    graph.nodes.iter().find(differs).map(|node| &*node.path)
}
