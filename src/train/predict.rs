//! From pictures to top classes, for the command and the explorer alike.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::images;
use crate::data::{self, Pixels, Preprocessing};
use crate::engine::{self, Engine, Images, Pick, Setup};
use crate::graph::{Graph, Weights};
use crate::model::{Model, Network};
use crate::text;

/// Pictures that are read and scored together: enough to fill the lanes of two threads.
pub const BATCH: usize = 32;
const MAX_LABEL_BYTES: usize = 64_000_000;

/// A name for each of the graph's classes: from `labels`, else from the model's file, else its number.
pub fn class_names(model: &Model, graph: &Graph, labels: Option<&Path>) -> Result<Vec<String>> {
    let count = graph.class_count();
    let own = model.class_names(graph).unwrap_or_default();
    let given = |path: &Path| {
        let names = read_labels(path)?;
        if let ([name], [1]) = (&names[..], graph.output().dims()) {
            return Ok(vec![format!("not {name}"), name.clone()]);
        }
        let fits = names.len() == count || (!own.is_empty() && names.len() == own.len());
        ensure!(
            fits,
            "it has {}, and the network scores {}",
            text::counted(names.len(), "name"),
            text::counted(count, "class")
        );
        Ok(names)
    };
    let names = match labels {
        Some(path) => given(path).with_context(|| format!("cannot use the labels in {}", path.display()))?,
        None => own.to_vec(),
    };
    // A network may have more outputs than its data had classes.
    let count = if names.len() > 1 { names.len() } else { count };
    Ok((0..count).map(|class| names.get(class).cloned().unwrap_or_else(|| class.to_string())).collect())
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

/// A picture as the graph takes it.
pub fn read_picture(path: &Path, graph: &Graph, preprocessing: &Preprocessing) -> Result<Images> {
    let pixels = data::read_image(path, graph.input().chw(), preprocessing.fit())?;
    Ok(images(&Pixels::Bytes(Arc::new(pixels)), preprocessing))
}

/// A network with the model's own weights. Random ones would only mislead.
pub struct Classifier {
    pub graph: Arc<Graph>,
    engine: Box<dyn Engine>,
}

impl Classifier {
    pub fn open(model: &Model, network: &Network, threads: Option<usize>) -> Result<Self> {
        let graph = network.graph.clone();
        let name = &model.name;
        let setup = Setup { threads, ..Setup::inference(graph.clone(), BATCH, vec![graph.outputs[0]]) };
        engine::check(&setup)?;
        ensure!(graph.output().dims().len() == 1, "{name} gives a {} map, not class scores", graph.output());
        ensure!(model.weights_path().is_some() && model.random_share() == 0.0, model.lack_of_weights());

        // A lone score's tensors may be widened. The others go straight from the file to the engine.
        let stored: HashMap<&str, &[usize]> = model.stored_shapes().into_iter().collect();
        let mut widened = Weights::new();
        for (&name, _) in stored.iter().filter(|(_, shape)| shape.first() == Some(&1)) {
            widened.insert(name.to_owned(), model.stored_tensor(name)?);
        }
        crate::formats::onnx::widen_lone_score(&graph, &mut widened);
        let shape_of = |name: &str| widened.get(name).map(|tensor| &tensor.shape[..]).or(stored.get(name).copied());
        if let Some(layer) = graph.first_without(shape_of) {
            bail!("with these options {name} has no weights for {layer}; drop them, or train it and pass --weights");
        }
        let mut engine = engine::open(&setup)?;
        engine.load_each(false, &|name| match widened.get(name) {
            Some(tensor) => Ok(Cow::Borrowed(tensor)),
            None => model.stored_tensor(name).map(Cow::Owned),
        })?;
        Ok(Self { graph, engine })
    }

    /// The network's outputs for each of `picks`.
    pub fn scores(&mut self, images: &Images, picks: &[Pick]) -> Result<Vec<Vec<f32>>> {
        let scores = self.engine.infer(images, picks)?.swap_remove(0);
        Ok(scores.chunks(self.graph.output().channels()).map(<[f32]>::to_vec).collect())
    }
}

/// A logit for each class. A lone score is for class 1 against class 0, before or after a sigmoid.
pub fn as_logits(graph: &Graph, scores: &[f32]) -> Vec<f32> {
    match *scores {
        [probability] if graph.ends_in_sigmoid() => {
            [1.0 - probability, probability].map(|share| share.max(f32::MIN_POSITIVE).ln()).into()
        }
        [logit] => vec![0.0, logit],
        _ => scores.to_vec(),
    }
}

/// The `count` likeliest of the first `classes`, each with its probability. Any further outputs stand for no class.
pub fn top_classes(graph: &Graph, scores: &[f32], classes: usize, count: usize) -> Vec<(usize, f32)> {
    let logits = as_logits(graph, scores);
    let best = logits.iter().copied().fold(f32::MIN, f32::max);
    let odds = |logit: f32| f64::from(logit - best).exp();
    let total: f64 = logits.iter().copied().map(odds).sum();
    // Several sigmoids are probabilities already, each on its own.
    let are_probabilities = graph.ends_in_sigmoid() && scores.len() > 1;
    let probability = |score: f32| if are_probabilities { score } else { (odds(score) / total) as f32 };
    let ranked = (0..logits.len().min(classes)).sorted_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    ranked.take(count).map(|class| (class, probability(logits[class]))).collect()
}
