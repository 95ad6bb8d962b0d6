//! How a classifier does on labelled images.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

/// The first of the highest scores.
fn best_class(logits: &[f32]) -> usize {
    (1..logits.len()).fold(0, |best, class| if logits[class] > logits[best] { class } else { best })
}

/// How often each class was taken for each other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Confusion {
    /// By the label, and then the prediction.
    counts: BTreeMap<[usize; 2], usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ClassCounts {
    pub images: usize,
    pub predictions: usize,
    pub right: usize,
}

impl ClassCounts {
    /// The share of its images that were recognised.
    pub fn recall(&self) -> Option<f64> {
        (self.images > 0).then(|| self.right as f64 / self.images as f64)
    }

    /// The share of its predictions that were right.
    pub fn precision(&self) -> Option<f64> {
        (self.predictions > 0).then(|| self.right as f64 / self.predictions as f64)
    }
}

impl Confusion {
    pub fn add(&mut self, label: usize, prediction: usize) {
        *self.counts.entry([label, prediction]).or_default() += 1;
    }

    pub fn count(&self, label: usize, prediction: usize) -> usize {
        self.counts.get(&[label, prediction]).copied().unwrap_or(0)
    }

    pub fn images(&self) -> usize {
        self.counts.values().sum()
    }

    pub fn right(&self) -> usize {
        self.counts.iter().filter(|([label, prediction], _)| label == prediction).map(|(_, count)| count).sum()
    }

    pub fn accuracy(&self) -> f64 {
        self.right() as f64 / self.images().max(1) as f64
    }

    /// The mean recall of the classes that have images.
    pub fn balanced_accuracy(&self) -> f64 {
        let recalls = self.by_class().values().filter_map(ClassCounts::recall).collect_vec();
        recalls.iter().sum::<f64>() / recalls.len().max(1) as f64
    }

    /// The share of the other classes' images that were taken for `class`, if there are any.
    pub fn others_taken_for(&self, class: usize) -> Option<f64> {
        let own = self.by_class().get(&class).copied().unwrap_or_default();
        let others = self.images() - own.images;
        (others > 0).then(|| (own.predictions - own.right) as f64 / others as f64)
    }

    /// The classes that have an image or a prediction.
    pub fn by_class(&self) -> BTreeMap<usize, ClassCounts> {
        let mut classes: BTreeMap<usize, ClassCounts> = BTreeMap::new();
        for (&[label, prediction], &count) in &self.counts {
            classes.entry(prediction).or_default().predictions += count;
            let class = classes.entry(label).or_default();
            class.images += count;
            if label == prediction {
                class.right += count;
            }
        }
        classes
    }

    /// Each label and the other class that it was taken for, the most frequent first.
    pub fn mistakes(&self) -> Vec<([usize; 2], usize)> {
        let wrong = self.counts.iter().filter(|([label, prediction], _)| label != prediction);
        wrong.map(|(&pair, &count)| (pair, count)).sorted_by_key(|&(_, count)| Reverse(count)).collect()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Evaluation {
    pub confusion: Confusion,
    classes: usize,
    total_loss: f64,
}

impl Evaluation {
    /// Outputs past the first `classes` count in the loss, as they do in training, but are never the prediction.
    pub fn among(classes: usize) -> Self {
        Self { confusion: Confusion::default(), classes: classes.max(1), total_loss: 0.0 }
    }

    pub fn add(&mut self, logits: &[f32], label: usize) {
        let best = best_class(logits);
        let odds: f32 = logits.iter().map(|logit| (logit - logits[best]).exp()).sum();
        self.total_loss += f64::from(odds.ln() + logits[best] - logits[label]);
        let prediction = best_class(&logits[..self.classes.min(logits.len())]);
        // Scores that have blown up are never right.
        self.confusion.add(label, if logits[best].is_finite() { prediction } else { usize::from(label == 0) });
    }

    /// The mean cross-entropy.
    pub fn loss(&self) -> f64 {
        self.total_loss / self.confusion.images() as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_are_those_worked_by_hand() {
        let mut evaluation = Evaluation::among(3);
        for (logits, label) in [([2.0, 0.0, 0.0], 0), ([2.0, 0.0, 0.0], 0), ([0.0, 0.0, 2.0], 0), ([0.0, 2.0, 0.0], 1)]
        {
            evaluation.add(&logits, label);
        }
        let confusion = &evaluation.confusion;
        assert_eq!(confusion.accuracy(), 0.75);
        assert!((confusion.balanced_accuracy() - 5.0 / 6.0).abs() < 1e-12);
        assert_eq!(confusion.by_class()[&2], ClassCounts { images: 0, predictions: 1, right: 0 });
        assert_eq!(confusion.mistakes(), [([0, 2], 1)]);
        // ln(1 + 2/e²) for each image, and 2 more for the one that is wrong.
        assert!((evaluation.loss() - 0.739_545).abs() < 1e-6);
    }
}
