//! Looks inside a network with given weights: its predictions, one layer's maps and filters, and where it looks.

use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::predict::top_classes;
use crate::data::Split;
use crate::engine::{self, Images, Pick, Setup};
use crate::graph::{Graph, INPUT, NodeId, Op, Weights};
use crate::run::{Inspection, Planes, Sample, Survey, Window};

/// A survey looks at as many images as this many MACs buy, so that it stays live.
const SURVEY_MACS: u64 = 4_500_000_000;
const SHOWN: usize = 96;
const TOP: usize = 5;

/// A network ready to be looked into.
pub struct Subject {
    pub graph: Arc<Graph>,
    pub weights: Weights,
    pub source: String,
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

impl Subject {
    pub fn choose(graph: &Graph, split: &Split) -> Vec<(Pick, Option<usize>)> {
        let most = (SURVEY_MACS / graph.total().macs.max(1)).clamp(16, 1024) as usize;
        spread_over(split, most)
            .into_iter()
            .map(|pick| (pick, Some(split.labels[pick.index as usize] as usize)))
            .collect()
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
            top: top_classes(&self.graph, logits, TOP),
        }
    }

    pub fn survey(&self) -> Result<Survey> {
        let picks = self.chosen.iter().filter(|(_, label)| label.is_some()).map(|(pick, _)| *pick).collect_vec();
        if picks.is_empty() {
            return Ok(Survey::default());
        }
        let logits = self.infer(&self.images, &picks, vec![self.graph.outputs[0]])?.concat();
        let rows = logits.chunks_exact(logits.len() / picks.len()).collect_vec();
        let best = rows.iter().map(|row| top_classes(&self.graph, row, 1)[0]).collect_vec();
        let outcomes =
            best.iter().zip(&self.chosen).map(|((class, _), (_, label))| [label.unwrap_or(0), *class]).collect_vec();
        let wrong = (0..rows.len())
            .filter(|&index| outcomes[index][0] != outcomes[index][1])
            .sorted_by(|&a, &b| best[b].1.total_cmp(&best[a].1));
        let sample = |index: usize| self.sample(index, rows[index]);
        let samples = (0..rows.len()).step_by(rows.len().div_ceil(SHOWN)).map(sample).collect();
        Ok(Survey { samples, mistakes: wrong.take(SHOWN).map(sample).collect(), outcomes })
    }

    /// `layers` are names in order of preference, since a mini form lacks some of the full one's.
    pub fn inspect(&self, survey: Arc<Survey>, layers: &[String], image: usize) -> Result<Inspection> {
        let graph = &*self.graph;
        let image = image % self.chosen.len();
        let named = layers.iter().find_map(|path| graph.find(path)).map(|item| graph.last_node(item));
        let layer = named.or_else(|| graph.taps().first().map(|tap| tap.output)).unwrap_or(graph.outputs[0]);
        let head = pooled_head(graph);
        let keep = vec![graph.outputs[0], layer, head.map_or(INPUT, |(features, _)| features)];
        let [logits, maps, kept]: [Vec<f32>; 3] =
            self.infer(&self.images, &[self.chosen[image].0], keep)?.try_into().ok().context("a result is missing")?;
        let sample = self.sample(image, &logits);
        let class = sample.top[0].0;
        let evidence = match head {
            Some((features, linear)) => ("class activation map", self.activation_map(features, &kept, linear, class)),
            None => ("occlusion map", self.occlusion_map(&kept, class, logits[class])?),
        };
        let field =
            graph.fields()[layer].map(|field| Window { start: field.start, size: field.size, stride: field.stride });
        Ok(Inspection {
            source: self.source.clone(),
            classes: self.classes.clone(),
            survey,
            image: sample,
            layer: graph.nodes[layer].path.clone(),
            maps: Planes { shape: graph.nodes[layer].shape.chw(), values: maps },
            filters: self.filters(layer),
            field,
            evidence,
        })
    }

    fn filters(&self, layer: NodeId) -> Option<(String, Vec<Planes>)> {
        let graph = &self.graph;
        let mut upstream = std::iter::successors(Some(layer), |&id| graph.nodes[id].inputs.first().copied());
        let path = &graph.nodes[upstream.find(|&id| graph.nodes[id].op.is_weighted())?].path;
        let tensor = self.weights.get(&format!("{path}.weight"))?;
        let shape = std::array::from_fn(|axis| tensor.shape.get(axis + 1).copied().unwrap_or(1));
        let filters = tensor.values.chunks_exact(shape.iter().product()).take(512);
        Some((path.clone(), filters.map(|values| Planes { shape, values: values.to_vec() }).collect()))
    }

    /// The last feature maps, weighted as the linear layer weights their averages for `class`.
    fn activation_map(&self, features: NodeId, values: &[f32], linear: NodeId, class: usize) -> Planes {
        let [channels, height, width] = self.graph.nodes[features].shape.chw();
        let weights =
            &self.weights[&format!("{}.weight", self.graph.nodes[linear].path)].values[class * channels..][..channels];
        let at = |pixel: usize| {
            weights.iter().enumerate().map(|(channel, weight)| weight * values[channel * height * width + pixel]).sum()
        };
        Planes { shape: [1, height, width], values: (0..height * width).map(at).collect() }
    }

    /// How far the score of `class` falls when each part of the image is blanked.
    fn occlusion_map(&self, input: &[f32], class: usize, score: f32) -> Result<Planes> {
        let [_, height, width] = self.graph.input().chw();
        let most = if self.graph.total().macs > SURVEY_MACS / 64 { 4 } else { 8 };
        let rows = most.min(height);
        let columns = most.min(width);
        let blanked = |cell: usize| {
            let is_hidden =
                move |at: usize| at / width % height * rows / height * columns + at % width * columns / width == cell;
            input.iter().enumerate().map(move |(at, &value)| if is_hidden(at) { 0.0 } else { value })
        };
        let images = Images::Floats(Arc::new((0..rows * columns).flat_map(blanked).collect()));
        let logits = self
            .infer(&images, &(0..rows * columns).map(Pick::plain).collect_vec(), vec![self.graph.outputs[0]])?
            .concat();
        let falls = logits.chunks_exact(logits.len() / (rows * columns)).map(|row| score - row[class]);
        Ok(Planes { shape: [1, rows, columns], values: falls.collect() })
    }
}

/// The last feature map and the linear layer, if only a global average lies between them and the map is large enough to
/// say where anything is.
fn pooled_head(graph: &Graph) -> Option<(NodeId, NodeId)> {
    let linear = Some(graph.outputs[0]).filter(|&id| matches!(graph.nodes[id].op, Op::Linear(_)))?;
    let mut upstream =
        std::iter::successors(Some(graph.nodes[linear].inputs[0]), |&id| graph.nodes[id].inputs.first().copied());
    let pool = upstream.find(|&id| !matches!(graph.nodes[id].op, Op::Flatten | Op::Dropout(_)))?;
    let features = *graph.nodes[pool].inputs.first()?;
    (graph.nodes[pool].op == Op::AdaptiveAvgPool([1, 1]) && graph.nodes[features].shape.size() != [1, 1])
        .then_some((features, linear))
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
            classes: vec![],
            images,
            chosen: vec![(Pick::plain(0), Some(0))],
        }
    }

    #[test]
    fn maps_filters_and_the_activation_map_are_the_values_worked_by_hand() {
        let subject = subject("adaptive_avg_pool, flatten", vec![0.0, 1.0, 0.5, -1.0]);
        let look = |layer: &str| {
            subject.inspect(subject.survey().unwrap().into(), &["absent".into(), layer.into()], 0).unwrap()
        };
        assert_eq!(look("conv1").maps.values, [12.0, 16.0, 24.0, 28.0, 2.0, 0.0, -4.0, -6.0]);
        let found = look("relu1");
        assert_eq!(found.maps.plane(1), [2.0, 0.0, 0.0, 0.0]);
        assert_eq!(found.filters.unwrap().1[1].values, [-3.0, 0.0, 0.0, 1.0]);
        assert_eq!(found.field.unwrap().at([1, 0], [3, 3]), [1..3, 0..2]);
        assert_eq!(found.evidence.1.values, [4.0, 8.0, 12.0, 14.0]);
        assert_eq!((found.survey.outcomes.clone(), found.survey.mistakes.len()), (vec![[0, 1]], 1));
    }

    #[test]
    fn without_a_pooled_head_each_pixel_is_hidden_in_turn() {
        let subject = subject("flatten", [vec![0.0, 0.0, 0.0, 1.0], vec![0.0; 12]].concat());
        let (method, map) = subject.inspect(Arc::default(), &[], 0).unwrap().evidence;
        assert_eq!((method, map.values), ("occlusion map", vec![0.0, 0.0, 0.0, 0.0, 5.0, 6.0, 0.0, 8.0, 9.0]));
    }
}
