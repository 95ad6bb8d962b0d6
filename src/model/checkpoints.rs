//! Weights from elsewhere: torchvision's under the presets' names, their classes, and files that are no model.

use std::path::Path;

use anyhow::{Error, Result, anyhow, bail};
use itertools::Itertools;

use super::{Model, Use};
use crate::formats::weights::WeightsFile;
use crate::graph::{Graph, NodeId};
use crate::preset::{Choices, Preset};

/// The presets whose architecture torchvision has too, each with a layer that only torchvision's checkpoint of it
/// names so. The ResNets need no such row, since their names are torchvision's.
const TORCHVISION: [(&str, &str); 11] = [
    ("vgg11", "features.18.bias"),
    ("vgg16", "features.28.bias"),
    ("vgg19", "features.34.bias"),
    ("densenet121", "features.denseblock4.denselayer16."),
    ("mobilenet-v2", "features.17.conv.3."),
    ("mobilenet-v3-large", "features.15.block.2.fc1."),
    ("mobilenet-v3-small", "features.11.block.2.fc1."),
    ("efficientnet-b0", "features.7.0.block.2.fc1."),
    ("efficientnet-v2-s", "features.6.14.block.2.fc1."),
    ("shufflenet-v2", "stage4.3.branch2.5."),
    ("convnext-tiny", "features.5.8.layer_scale"),
];
const RESNETS: [&str; 6] = ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Weighted,
    Norm,
    LayerScale,
}

/// Among torchvision's layers of one kind, this sorts the names into the order in which the layers run.
fn running_order(layer: &str) -> Vec<(bool, u32, String)> {
    let place = |part: &str| {
        let word = part.trim_end_matches(|letter: char| letter.is_ascii_digit());
        (part == "classifier", part[word.len()..].parse().unwrap_or(u32::MAX), word.to_owned())
    };
    layer.split('.').map(place).collect()
}

fn stored_layers(file: &WeightsFile) -> Vec<(Kind, String)> {
    let mut layers = Vec::new();
    for name in file.names() {
        match name.strip_suffix(".weight") {
            Some(layer) if file.shape(&name).is_some_and(|shape| shape.len() > 1) => {
                layers.push((Kind::Weighted, layer.to_owned()))
            }
            Some(layer) => layers.push((Kind::Norm, layer.to_owned())),
            None if name.ends_with(".layer_scale") => layers.push((Kind::LayerScale, name)),
            None => {}
        }
    }
    layers.sort_by_cached_key(|(kind, layer)| (*kind, running_order(layer)));
    layers
}

fn own_layers(graph: &Graph) -> Vec<(Kind, NodeId)> {
    let mut layers = Vec::new();
    for (id, node) in graph.layers().filter(|&(id, _)| !graph.tensors_of(id).is_empty()) {
        let kind = match node.op.kind() {
            _ if node.op.is_weighted() => Kind::Weighted,
            "layer_scale" => Kind::LayerScale,
            _ => Kind::Norm,
        };
        layers.push((kind, id));
    }
    layers.sort();
    layers
}

/// Gives a checkpoint of torchvision's the names of the preset with its architecture, if there is one.
fn translate(file: &mut WeightsFile) {
    let stored = stored_layers(file);
    let signed = TORCHVISION.iter().filter(|(_, mark)| file.names().any(|name| name.starts_with(mark))).collect_vec();
    for (preset, _) in signed {
        let Ok(built) = Preset::built_in(preset).and_then(|preset| preset.build(&Choices::default())) else { continue };
        let own = own_layers(&built.graph);
        if !own.iter().map(|(kind, _)| kind).eq(stored.iter().map(|(kind, _)| kind)) {
            continue;
        }
        let mut names = Vec::new();
        for ((kind, id), (_, layer)) in own.into_iter().zip(&stored) {
            for spec in built.graph.tensors_of(id) {
                let theirs =
                    if kind == Kind::LayerScale { layer.clone() } else { format!("{layer}.{}", spec.role.name()) };
                names.push((theirs, spec));
            }
        }
        return file.rename(names);
    }
}

/// Makes weights from elsewhere ready for a preset whose usual network is `graph`. Gives their number of classes, if that
/// is another.
pub(super) fn adapt(file: &mut WeightsFile, graph: &Graph) -> Option<usize> {
    if graph.tensors().iter().any(|spec| file.shape(&spec.name).is_none()) {
        translate(file);
    }
    let scores = graph.tensors_of(graph.scorer()?).into_iter().next()?;
    file.shape(&scores.name)?.first().copied().filter(|&classes| classes != scores.shape[0] && classes > 0)
}

/// Adds to a refusal of weights from elsewhere what would take them.
pub(super) fn with_way_out(misfit: Error, weights: &WeightsFile) -> Error {
    if weights.record().is_some() {
        return misfit;
    }
    match fitting_preset(&weights.path) {
        Some(preset) => anyhow!("{misfit}\nthey fit the preset {preset}, as it is"),
        None => {
            anyhow!("{misfit}\nname the model that they were saved from: timm:NAME, torchvision:NAME or FILE.py:NAME")
        }
    }
}

/// A preset that takes these weights as they are.
fn fitting_preset(weights: &Path) -> Option<&'static str> {
    let fits = |preset: &&str| {
        let Ok(model) = Model::open(preset, Some(weights)) else { return false };
        let network = model.build_unchecked(&Default::default(), None, Use::Showing);
        network.is_ok_and(|network| model.weights.is_some_and(|file| file.check(&network.graph, |_| false).is_ok()))
    };
    RESNETS.into_iter().chain(TORCHVISION.map(|(preset, _)| preset)).find(fits)
}

/// The refusal for weights that were given as the model.
pub(super) fn needs_model(path: &Path) -> Error {
    let shown = path.to_string_lossy();
    let quoted = shlex::try_quote(&shown).unwrap_or_default();
    match fitting_preset(path) {
        Some(preset) => {
            anyhow!("{shown} holds only weights, and they fit the preset {preset}; write `{preset} --weights {quoted}`")
        }
        None => anyhow!(
            "{shown} does not say which network it is for; name a preset, timm:NAME, torchvision:NAME or your own class, \
             as in `model.py:Net --weights {quoted}`"
        ),
    }
}

/// Fails for other programs' files that people take for a model.
pub(super) fn check_is_model(path: &Path) -> Result<()> {
    let shown = path.display();
    match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        _ if !path.is_file() => Ok(()),
        "pt" | "pth" | "ckpt" | "bin" | "tar" => Err(needs_model(path)),
        "keras" | "h5" | "hdf5" => bail!(
            "{shown} is a Keras model, which opens as ONNX; in Python, run \
             `keras.saving.load_model({:?}).export(\"model.onnx\", format=\"onnx\")`, and open model.onnx",
            path.to_string_lossy()
        ),
        "pb" | "tflite" => bail!("{shown} is a TensorFlow model, which opens as ONNX; convert it with tf2onnx"),
        _ => Ok(()),
    }
}
