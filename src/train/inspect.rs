//! Looks inside a network with given weights: its predictions, one layer's maps and filters, and where it looks.

use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::predict::{as_logits, top_classes};
use crate::data::{Sampler, Split};
use crate::engine::{self, Images, Pick, Setup};
use crate::graph::{Graph, INPUT, NodeId, Weights};
use crate::run::{Evidence, Inspection, Planes, Sample, SeenLayer, Survey, Window};

/// A survey takes as many images at a time as this many MACs buy, so that it stays live.
const SURVEY_MACS: u64 = 4_500_000_000;
const SHOWN: usize = 96;
const TOP: usize = 5;

/// A network ready to be looked into.
pub struct Subject {
    pub graph: Arc<Graph>,
    pub weights: Weights,
    pub source: String,
    pub is_mini: bool,
    pub classes: Vec<String>,
    pub images: Images,
    /// Which of the images to look at, with their labels if they have any.
    pub chosen: Vec<(Pick, Option<usize>)>,
}

/// Up to `most` of a split's images, spread evenly because data is often sorted by class.
pub fn spread_over(split: &Split, most: usize) -> Vec<Pick> {
    let count = split.len().min(most);
    // The jitter keeps the spacing from falling in step with labels that take turns.
    let spread = |nth: usize| nth * split.len() / count + (nth.wrapping_mul(0x9e37_79b9) >> 16) % (split.len() / count);
    (0..count).map(spread).map(Pick::plain).collect()
}

fn images_at_a_time(graph: &Graph) -> usize {
    (SURVEY_MACS / graph.total().macs.max(1)).clamp(16, 1024) as usize
}

impl Subject {
    /// Every image, starting with an even spread of them, so that the first few stand for all.
    pub fn choose(graph: &Graph, split: &Split) -> Vec<(Pick, Option<usize>)> {
        let first = spread_over(split, images_at_a_time(graph)).into_iter().map(|pick| pick.index);
        let rest = Sampler::new(split.len(), 0).batch(0, split.len());
        let labelled = |index: u32| (Pick::plain(index as usize), Some(split.labels[index as usize] as usize));
        first.chain(rest).unique().map(labelled).collect()
    }

    fn infer(&self, images: &Images, picks: &[Pick], keep: Vec<NodeId>) -> Result<Vec<Vec<f32>>> {
        let mut engine = engine::open(&Setup::inference(self.graph.clone(), picks.len().min(32), keep))?;
        engine.load(&self.weights)?;
        engine.infer(images, picks)
    }

    fn sample(&self, index: usize, logits: &[f32]) -> Sample {
        let (pick, label) = self.chosen[index];
        let shape = self.graph.input().chw();
        let len = shape.iter().product::<usize>();
        let shown = if shape[0] == 3 { 3 } else { 1 };
        let range = pick.index as usize * len..pick.index as usize * len + shown * shape[1] * shape[2];
        let values = match &self.images {
            Images::Bytes { pixels, .. } => pixels[range].iter().map(|&byte| f32::from(byte) / 255.0).collect(),
            Images::Floats(pixels) => {
                let (low, high) = pixels[range.clone()].iter().copied().minmax().into_option().unwrap_or_default();
                pixels[range].iter().map(|value| (value - low) / (high - low).max(f32::MIN_POSITIVE)).collect()
            }
        };
        Sample {
            index,
            picture: Planes { shape: [shown, shape[1], shape[2]], values },
            label,
            top: top_classes(&self.graph, logits, self.classes.len(), TOP),
        }
    }

    /// The survey after some more images than `so_far` has seen.
    pub fn survey(&self, so_far: &Survey) -> Result<Survey> {
        let total = self.chosen.iter().filter(|(_, label)| label.is_some()).count();
        let mut survey = Survey { total, ..so_far.clone() };
        let start = so_far.confusion.images();
        let next = start..total.min(start + images_at_a_time(&self.graph));
        if next.is_empty() {
            return Ok(survey);
        }
        let picks = self.chosen[next.clone()].iter().map(|(pick, _)| *pick).collect_vec();
        let scores = self.infer(&self.images, &picks, vec![self.graph.outputs[0]])?.concat();
        if !scores.iter().all(|score| score.is_finite()) {
            return Ok(Survey { has_blown_up: true, ..Survey::default() });
        }
        let rows = next.zip(scores.chunks_exact(scores.len() / picks.len())).collect_vec();
        let mut wrong = Vec::new();
        for &(index, row) in &rows {
            let (class, probability) = top_classes(&self.graph, row, self.classes.len(), 1)[0];
            let label = self.chosen[index].1.unwrap_or(class);
            survey.confusion.add(label, class);
            if class != label {
                wrong.push((probability, index, row));
            }
        }
        wrong.sort_by(|a, b| b.0.total_cmp(&a.0));
        survey.mistakes.extend(wrong.iter().take(SHOWN).map(|&(_, index, row)| self.sample(index, row)));
        survey.mistakes.sort_by(|a, b| b.top[0].1.total_cmp(&a.top[0].1));
        survey.mistakes.truncate(SHOWN);
        if start == 0 {
            let spread = rows.iter().step_by(rows.len().div_ceil(SHOWN));
            survey.samples = spread.map(|&(index, row)| self.sample(index, row)).collect();
        }
        Ok(survey)
    }

    /// `path` names a layer or a block. The whole network, whose name is empty, stands for its first layer's maps and its
    /// last map's evidence. That is for `class`, or else for the likeliest.
    pub fn inspect(&self, survey: Arc<Survey>, path: &str, image: usize, class: Option<usize>) -> Result<Inspection> {
        let graph = &*self.graph;
        let image = image % self.chosen.len();
        let selected = graph.find(path).map(|item| graph.last_node(item));
        let first_layer = || graph.taps().first().map_or(graph.outputs[0], |tap| tap.output);
        let layer = selected.or_else(|| path.is_empty().then(first_layer));
        let traced = last_map(graph, selected.unwrap_or(graph.outputs[0]));

        let mut setup = Setup::tracing(self.graph.clone(), traced);
        setup.keep.push(layer.unwrap_or(INPUT));
        setup.traces = traced != INPUT;
        let mut engine = engine::open(&setup)?;
        engine.load(&self.weights)?;
        let kept = engine.infer(&self.images, &[self.chosen[image].0])?;
        let [scores, features, maps]: [Vec<f32>; 3] = kept.try_into().ok().context("a result is missing")?;

        let sample = self.sample(image, &scores);
        let ranking = top_classes(graph, &scores, self.classes.len(), usize::MAX);
        let class = class.filter(|&class| ranking.iter().any(|(known, _)| *known == class)).unwrap_or(ranking[0].0);
        let map = if setup.traces {
            let gradient = engine.trace(&slope_of_class(class, scores.len()))?;
            grad_cam(graph.nodes[traced].shape.chw(), &features, &gradient)
        } else {
            self.occlusion_map(&features, class, self.score_of(class, &scores))?
        };
        let evidence = Evidence { class, layer: setup.traces.then_some(traced), map };
        let seen = |id: NodeId| SeenLayer {
            id,
            maps: Planes { shape: graph.nodes[id].shape.chw(), values: maps },
            filters: self.filters(id),
            field: graph.fields()[id].map(|field| Window {
                start: field.start,
                size: field.size,
                stride: field.stride,
            }),
        };
        Ok(Inspection {
            source: self.source.clone(),
            classes: self.classes.clone(),
            survey,
            image: sample,
            graph: self.graph.clone(),
            is_mini: self.is_mini,
            layer: layer.map(seen).ok_or_else(|| path.to_owned()),
            ranking,
            evidence,
        })
    }

    /// A lone score speaks for class 1, and so against class 0.
    fn score_of(&self, class: usize, scores: &[f32]) -> f32 {
        let logits = as_logits(&self.graph, scores);
        if scores.len() == 1 { logits[class] - logits[1 - class] } else { logits[class] }
    }

    fn filters(&self, layer: NodeId) -> Option<(NodeId, Vec<Planes>)> {
        let graph = &self.graph;
        let mut upstream = std::iter::successors(Some(layer), |&id| graph.nodes[id].inputs.first().copied());
        let weighted = upstream.find(|&id| graph.nodes[id].op.is_weighted())?;
        let tensor = self.weights.get(&format!("{}.weight", graph.nodes[weighted].path))?;
        let shape = std::array::from_fn(|axis| tensor.shape.get(axis + 1).copied().unwrap_or(1));
        let filters = tensor.values.chunks_exact(shape.iter().product()).take(512);
        Some((weighted, filters.map(|values| Planes { shape, values: values.to_vec() }).collect()))
    }

    /// How far the score of `class` falls when each part of the image is blanked.
    fn occlusion_map(&self, input: &[f32], class: usize, score: f32) -> Result<Planes> {
        let [_, height, width] = self.graph.input().chw();
        let most = if self.graph.total().macs > SURVEY_MACS / 64 { 4 } else { 8 };
        let rows = most.min(height);
        let columns = most.min(width);
        let blanked = |cell: usize| {
            let is_hidden = move |at: usize| {
                let y = at / width % height;
                let x = at % width;
                [y * rows / height, x * columns / width] == [cell / columns, cell % columns]
            };
            input.iter().enumerate().map(move |(at, &value)| if is_hidden(at) { 0.0 } else { value })
        };
        let images = Images::Floats(Arc::new((0..rows * columns).flat_map(blanked).collect()));
        let logits = self
            .infer(&images, &(0..rows * columns).map(Pick::plain).collect_vec(), vec![self.graph.outputs[0]])?
            .concat();
        let falls = logits.chunks_exact(logits.len() / (rows * columns)).map(|row| score - self.score_of(class, row));
        Ok(Planes { shape: [1, rows, columns], values: falls.collect() })
    }
}

/// The node itself if it has more than one pixel, and otherwise the last before it that has.
fn last_map(graph: &Graph, node: NodeId) -> NodeId {
    let mut upstream = std::iter::successors(Some(node), |&id| graph.nodes[id].inputs.first().copied());
    upstream.find(|&id| graph.nodes[id].shape.size() != [1, 1]).unwrap_or(INPUT)
}

/// The gradient of a class's score in the network's outputs. A lone score speaks for class 1, and so against class 0.
fn slope_of_class(class: usize, scores: usize) -> Vec<f32> {
    match (scores, class) {
        (1, 0) => vec![-1.0],
        (1, _) => vec![1.0],
        _ => (0..scores).map(|score| f32::from(score == class)).collect(),
    }
}

/// Selvaraju and others' Grad-CAM: the positive part of the maps' sum, each weighted by the mean of its gradient.
fn grad_cam([_, height, width]: [usize; 3], maps: &[f32], gradients: &[f32]) -> Planes {
    let pixels = height * width;
    let mut sums = vec![0.0_f32; pixels];
    for (map, gradient) in maps.chunks(pixels).zip(gradients.chunks(pixels)) {
        let weight = gradient.iter().sum::<f32>() / pixels as f32;
        for (sum, value) in sums.iter_mut().zip(map) {
            *sum += weight * value;
        }
    }
    Planes { shape: [1, height, width], values: sums.into_iter().map(|sum| sum.max(0.0)).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Tensor;
    use crate::preset::{Choices, Preset};
    use crate::yaml::File;

    /// A 3×3 image of 1 to 9 under a sum filter and a difference filter, worked out by hand.
    fn subject(head: &str, weights: Vec<f32>) -> Subject {
        let text = format!(
            "input: [1, 3, 3]\nlayers: [conv: {{out: 2, kernel: 2, bias: false}}, relu, {head}, linear: {{out: 2, bias: false}}]"
        );
        let graph =
            Preset::parse(&File::built_in("test.yaml", &text)).unwrap().build(&Choices::default()).unwrap().graph;
        let filters = Tensor { shape: vec![2, 1, 2, 2], values: vec![1.0, 1.0, 1.0, 1.0, -3.0, 0.0, 0.0, 1.0] };
        let linear = Tensor { shape: vec![2, weights.len() / 2], values: weights };
        let images = Images::Floats(Arc::new((1..=9).map(|value| value as f32).collect()));
        let weights = [("conv1.weight".to_owned(), filters), ("fc1.weight".to_owned(), linear)].into();
        Subject {
            graph: graph.into(),
            weights,
            source: String::new(),
            is_mini: false,
            classes: vec!["a".to_owned(), "b".to_owned()],
            images,
            chosen: vec![(Pick::plain(0), Some(0))],
        }
    }

    #[test]
    fn maps_filters_and_grad_cam_are_the_values_worked_by_hand() {
        let subject = subject("adaptive_avg_pool, flatten", vec![0.0, 1.0, 0.5, -1.0]);
        let look =
            |layer: &str| subject.inspect(subject.survey(&Survey::default()).unwrap().into(), layer, 0, None).unwrap();
        assert_eq!(look("conv1").layer.unwrap().maps.values, [12.0, 16.0, 24.0, 28.0, 2.0, 0.0, -4.0, -6.0]);
        assert_eq!(look("absent").layer, Err("absent".to_owned()));
        let found = look("relu1");
        let seen = found.layer.unwrap();
        assert_eq!(seen.maps.plane(1), [2.0, 0.0, 0.0, 0.0]);
        assert_eq!(seen.filters.unwrap().1[1].values, [-3.0, 0.0, 0.0, 1.0]);
        assert_eq!(seen.field.unwrap().at([1, 0], [3, 3]), [1..3, 0..2]);
        assert_eq!((found.evidence.class, found.evidence.map.values), (1, vec![1.0, 2.0, 3.0, 3.5]));
        let other = subject.inspect(Arc::default(), "fc1", 0, Some(0)).unwrap().evidence;
        assert_eq!((other.layer, other.map.values), (Some(2), vec![0.5, 0.0, 0.0, 0.0]));
        assert_eq!((found.survey.confusion.count(0, 1), found.survey.mistakes.len()), (1, 1));
    }

    #[test]
    fn a_survey_goes_on_until_it_has_seen_each_image_once() {
        let mut subject = subject("flatten", vec![0.0; 16]);
        let split = Split {
            pixels: crate::data::Pixels::Floats(vec![0.0; 9 * 2500].into()),
            labels: (0..2500).map(|image| u32::from(image < 700)).collect(),
        };
        subject.images = Images::Floats(vec![0.0; 9 * 2500].into());
        subject.chosen = Subject::choose(&subject.graph, &split);
        let mut survey = subject.survey(&Survey::default()).unwrap();
        assert_eq!((survey.confusion.images(), survey.total), (1024, 2500));
        while !survey.is_complete() {
            survey = subject.survey(&survey).unwrap();
        }
        assert_eq!([survey.confusion.count(0, 0), survey.confusion.count(1, 0)], [1800, 700]);
    }

    #[test]
    fn weights_that_have_blown_up_predict_nothing() {
        let survey = subject("flatten", vec![f32::NAN; 16]).survey(&Survey::default()).unwrap();
        assert_eq!(survey, Survey { has_blown_up: true, ..Survey::default() });
    }

    #[test]
    fn without_a_feature_map_each_pixel_is_hidden_in_turn() {
        let text = "input: [1, 3, 3]\nlayers: [flatten, linear: {out: 2, bias: false}]";
        let graph =
            Preset::parse(&File::built_in("test.yaml", text)).unwrap().build(&Choices::default()).unwrap().graph;
        let values = (0..18).map(|at| f32::from([4, 8].contains(&at))).collect();
        let weights = [("fc1.weight".to_owned(), Tensor { shape: vec![2, 9], values })].into();
        let subject = Subject { graph: graph.into(), weights, ..subject("flatten", vec![0.0; 16]) };
        let evidence = subject.inspect(Arc::default(), "", 0, None).unwrap().evidence;
        assert_eq!((evidence.layer, evidence.map.values), (None, vec![0.0, 0.0, 0.0, 0.0, 5.0, 0.0, 0.0, 0.0, 9.0]));
    }
}
