//! From pictures to top classes, for the command and the explorer alike.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::images;
use crate::data::{self, Fit, Pixels};
use crate::engine::{self, Engine, Images, Setup};
use crate::graph::Graph;
use crate::model::{Model, Network, Preprocessing};
use crate::text;

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
const IMAGENET_CROP: f32 = 0.875;
const MAX_LABEL_BYTES: usize = 64_000_000;

/// What a user asked for in place of a model's own preprocessing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Adjustments {
    /// One value, or one for each channel; empty keeps the model's.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    pub fit: Option<Fit>,
}

/// That of the data that the model was trained on here, or else ImageNet's.
pub fn preprocessing(model: &Model, graph: &Graph, adjustments: &Adjustments) -> Result<Preprocessing> {
    let channels = graph.input().channels();
    let own = match model.record.as_ref().map(|record| record.preprocessing.clone()) {
        Some(Some(own)) => own,
        // It was trained on floats, and how those were made is not known.
        Some(None) => Preprocessing { mean: vec![0.0], std: vec![1.0], crop: None },
        None => {
            let [mean, std] = [IMAGENET_MEAN, IMAGENET_STD]
                .map(|rgb| if channels == 3 { rgb.to_vec() } else { vec![rgb.iter().sum::<f32>() / 3.0] });
            Preprocessing { mean, std, crop: Some(IMAGENET_CROP) }
        }
    };
    let each = |option: &str, asked: &[f32], own: &[f32]| match if asked.is_empty() { own } else { asked } {
        values if values.iter().any(|value| !value.is_finite()) => bail!("--{option} must be finite"),
        &[all] => Ok(vec![all; channels]),
        values if values.len() == channels => Ok(values.to_vec()),
        _ => bail!(
            "the network takes {}, so give --{option} one value, or one for each",
            text::counted(channels, "channel")
        ),
    };
    let mean = each("mean", &adjustments.mean, &own.mean)?;
    let std = each("std", &adjustments.std, &own.std)?;
    ensure!(std.iter().all(|&std| std > 0.0), "--std must be above 0");
    let crop = adjustments.fit.map_or(own.crop, |fit| if let Fit::CentreCrop(crop) = fit { Some(crop) } else { None });
    Ok(Preprocessing { mean, std, crop })
}

/// A name for each of the graph's scores: from `labels`, else from the model's record, else its number.
pub fn class_names(model: &Model, graph: &Graph, labels: Option<&Path>) -> Result<Vec<String>> {
    let scores = graph.output().channels();
    let own = model.record.as_ref().map_or(&[][..], |it| &it.class_names);
    let given = |path: &Path| {
        let names = read_labels(path)?;
        let fits = names.len() == scores || !own.is_empty() && names.len() == own.len();
        ensure!(
            fits,
            "it has {}, and the network scores {}",
            text::counted(names.len(), "name"),
            text::counted(scores, "class")
        );
        Ok(names)
    };
    let names = match labels {
        Some(path) => given(path).with_context(|| format!("cannot use the labels in {}", path.display()))?,
        None => own.to_vec(),
    };
    Ok((0..scores).map(|class| names.get(class).cloned().unwrap_or_else(|| class.to_string())).collect())
}

/// A name on each line or, in a `.json` file, a list or an object keyed by number.
fn read_labels(path: &Path) -> Result<Vec<String>> {
    let bytes = crate::disk::read_file(path).map_err(|error| anyhow::anyhow!("{}", error.root_cause()))?;
    ensure!(bytes.len() <= MAX_LABEL_BYTES, "it is over the limit of {}", text::bytes(MAX_LABEL_BYTES as u64));
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return Ok(text.split(['\n', '\r']).map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect());
    }
    let json: Value = serde_json::from_str(&text)?;
    let table = json.get("id2label").unwrap_or(&json);
    let count = table.as_array().map(Vec::len).or(table.as_object().map(|names| names.len())).unwrap_or(0);
    let name = |class: usize| {
        let entry = table.get(class).or(table.get(class.to_string()));
        // ImageNet's index gives each class as its WordNet id and then its name.
        let name = entry.and_then(|entry| entry.as_array().and_then(|names| names.last()).unwrap_or(entry).as_str());
        name.map(String::from).with_context(|| format!("class {class} has no name; give a list, or names by number"))
    };
    (0..count).map(name).collect()
}

/// Pictures as the graph takes them.
pub fn read_pictures(paths: &[impl AsRef<Path>], graph: &Graph, preprocessing: &Preprocessing) -> Result<Images> {
    let shape = graph.input().chw();
    let fit = preprocessing.crop.map_or(Fit::Stretch, Fit::CentreCrop);
    let pixels = paths.iter().map(|path| data::read_image(path.as_ref(), shape, fit)).flatten_ok().try_collect()?;
    Ok(images(&Pixels::Bytes(Arc::new(pixels)), Some(preprocessing), shape[0]))
}

/// An `.npy` batch and its length. Floats are used as they are, and bytes are standardised.
pub fn read_array(path: &Path, graph: &Graph, preprocessing: &Preprocessing) -> Result<(Images, usize)> {
    let (pixels, count) = data::read_batch(path, graph.input().chw())?;
    Ok((images(&pixels, Some(preprocessing), graph.input().channels()), count))
}

/// An engine that gives the class scores, loaded with the model's weights. Random ones would only mislead.
pub fn classifier(model: &Model, network: &Network, batch: usize, threads: Option<usize>) -> Result<Box<dyn Engine>> {
    let graph = &network.graph;
    let name = &model.name;
    let setup = Setup { threads, ..Setup::inference(graph.clone(), batch, vec![graph.outputs[0]]) };
    engine::check(&setup)?;
    ensure!(graph.output().dims().len() == 1, "{name} gives a {} map, not class scores", graph.output());
    let weights = model.read_weights()?.with_context(|| model.lack_of_weights())?;
    if let Some(layer) = graph.first_without(&weights) {
        bail!("with these options {name} has no weights for {layer}; drop them, or train it and pass --weights");
    }
    let mut engine = engine::open(&setup)?;
    engine.load(&weights)?;
    Ok(engine)
}

/// The `count` likeliest classes, each with its probability.
pub fn top_classes(graph: &Graph, logits: &[f32], count: usize) -> Vec<(usize, f32)> {
    let best = logits.iter().copied().fold(f32::MIN, f32::max);
    let odds = |logit: f32| f64::from(logit - best).exp();
    let total: f64 = logits.iter().copied().map(odds).sum();
    let ranked = (0..logits.len()).sorted_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let probability = |score: f32| match logits.len() {
        _ if graph.ends_in_sigmoid() => score,
        // A lone score is for yes against no.
        1 => 1.0 / (1.0 + (-score).exp()),
        _ => (odds(score) / total) as f32,
    };
    ranked.take(count).map(|class| (class, probability(logits[class]))).collect()
}
