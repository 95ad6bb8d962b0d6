//! Scores stored weights on held-out images.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::job::{images, rescaled};
use super::predict::{self, Classifier};
use crate::data::{self, Channels, FloatRange, Pixels, Request};
use crate::engine::Pick;
use crate::model::{Model, Network, PixelStatistics};
use crate::progress::Progress;
use crate::run::{DataSource, Evaluation};
use crate::text;

/// Held-out images, in the form that one model takes.
pub struct Trial {
    set: data::TestSet,
    images: crate::engine::Images,
    /// One line on what is scored, and how.
    pub plan: String,
    pub notes: Vec<String>,
    /// The images include those that the weights were trained on.
    pub is_seen: bool,
}

impl Trial {
    pub fn load(
        model: &Model,
        network: &Network,
        source: DataSource,
        labels: Option<&Path>,
        progress: &Progress,
    ) -> Result<Self> {
        let graph = &network.graph;
        let names = predict::class_names(model, graph, labels)?;
        let are_named = labels.is_some() || model.class_names(graph).is_some();
        let classes = match &source {
            DataSource::Shapes => names.iter().zip(data::SHAPE_CLASSES).take_while(|(a, b)| a == b).count(),
            DataSource::Path(_) => 0,
        };
        if source == DataSource::Shapes && classes == 0 && are_named {
            bail!("{} was not trained on the shapes; give --data", model.name);
        }
        let request = Request {
            source: source.clone(),
            channels: Channels::Required(graph.input().channels()),
            size: graph.input().size(),
            fit: model.fit(network),
            classes: if classes > 0 { classes } else { graph.class_count() },
        };
        let set = data::load_test_set(&request, progress)?;
        let mut notes = set.notes.clone();
        let own_classes = set.classes.clone();
        // ImageNet's own folders go by WordNet's numbers, which sort into the order of its classes.
        let is_wordnet = |name: &String| {
            name.strip_prefix('n').is_some_and(|digits| digits.len() == 8 && digits.parse::<u32>().is_ok())
        };
        let is_imagenet =
            own_classes.len() == names.len() && own_classes.iter().all(is_wordnet) && !names.iter().any(is_wordnet);
        let are_named = are_named && !is_imagenet;
        let set = set.numbered_for(are_named.then_some(&names), graph.class_count())?;
        if !are_named && !is_imagenet && set.classes == own_classes && set.classes != names {
            let order = data::some_of(&set.classes);
            notes
                .push(format!("the model does not name its classes, so they are assumed to be in this order: {order}"));
        }
        let is_seen = set.part.is_none() && model.was_trained_on(&source);
        if is_seen {
            notes.push("the weights were trained on most of these images, so the score flatters them".to_owned());
        }

        let range = match &set.images.pixels {
            Pixels::Floats(floats) => Some(FloatRange::measure(floats, set.shape)),
            Pixels::Bytes(_) => None,
        };
        let mut preparation =
            model.preparation(network, range.as_ref().map_or(PixelStatistics::Unknown, PixelStatistics::Floats))?;
        preparation.preprocessing = preparation.preprocessing.with_fit(set.fit);
        if range.is_none() {
            notes.extend(preparation.assumption());
        }
        let part = set.part.as_deref().map_or("all".to_owned(), |part| format!("the part {part}"));
        let count = text::counted(set.images.len(), "image");
        let plan = format!("{}: {count} ({part}); {}, {preparation}", set.name, graph.input());
        let images = images(&rescaled(&set.images.pixels, set.shape, &preparation), &preparation.preprocessing);
        Ok(Self { set, images, plan, notes, is_seen })
    }

    /// The model's classes, in its order.
    pub fn classes(&self) -> &[String] {
        &self.set.classes
    }

    pub fn score(&self, classifier: &mut Classifier, progress: &Progress) -> Result<Evaluation> {
        let labels = &self.set.images.labels;
        let mut evaluation = Evaluation::among(self.classes().len());
        progress.start(labels.len() as u64);
        for picks in (0..labels.len()).map(Pick::plain).collect_vec().chunks(predict::BATCH) {
            for (scores, pick) in classifier.scores(&self.images, picks)?.into_iter().zip(picks) {
                ensure!(
                    scores.iter().all(|score| score.is_finite()),
                    "the scores are not finite; did the weights diverge?"
                );
                evaluation.add(&predict::as_logits(&classifier.graph, &scores), labels[pick.index as usize] as usize);
            }
            progress.advance(picks.len() as u64)?;
        }
        Ok(evaluation)
    }
}
