//! One line on why a run learns or fails. It comes from the measurements alone, never from the settings.

use super::{Run, Snapshot};
use crate::text::figure;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    ActivationsExplode,
    ActivationsVanish,
    GradientsExplode,
    GradientsVanish,
    DeadChannels,
    Diverged,
    StuckAtChance,
    StaleStatistics,
    Overfitting,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    /// Causes first, then symptoms. Empty for a healthy run.
    pub faults: Vec<Fault>,
    pub text: String,
}

/// Too few steps say nothing about learning.
const STEPS_TO_JUDGE: u64 = 50;

/// The two ends of the network in one snapshot.
struct Ends {
    step: u64,
    spread: [f64; 2],
    /// Of the first and last layers that have one: zero-init leaves most without, by construction.
    gradient: [f64; 2],
    dead: f64,
}

impl Ends {
    fn of(snapshot: &Snapshot) -> Option<Self> {
        let hidden = snapshot.hidden();
        let size = |value: f32| if value.is_nan() { f64::INFINITY } else { value.into() };
        let mut gradients = hidden.iter().map(|layer| size(layer.gradient)).filter(|&gradient| gradient != 0.0);
        let first = gradients.next().unwrap_or(0.0);
        Some(Self {
            step: snapshot.step,
            spread: [size(hidden.first()?.spread), size(hidden.last()?.spread)],
            gradient: [first, gradients.next_back().unwrap_or(first)],
            dead: hidden.iter().map(|layer| f64::from(layer.dead)).sum::<f64>() / hidden.len() as f64,
        })
    }

    /// What is wrong with the signal, in the order in which one thing causes the next.
    fn cause(&self) -> Option<(Fault, String)> {
        let [first, last] = self.spread;
        let [input, output] = self.gradient;
        let spreads = || format!("spread {} at the first layer, {} at the last", figure(first), figure(last));
        let norms = || format!("norm {} at the first layer, {} at the last", figure(input), figure(output));
        Some(if last > 20.0 && (last > 25.0 * first || last > 1e3) {
            (Fault::ActivationsExplode, format!("activations explode ({})", spreads()))
        } else if last < 1e-3 * first && last > 0.0 {
            (Fault::ActivationsVanish, format!("activations vanish ({})", spreads()))
        } else if self.dead >= 0.4 || last == 0.0 {
            (Fault::DeadChannels, format!("{:.0}% of channels are dead", 100.0 * self.dead))
        } else if input > 20.0 && input > 60.0 * output {
            (Fault::GradientsExplode, format!("gradients explode toward the input ({})", norms()))
        } else if input < 1e-3 && input < output / 200.0 {
            (Fault::GradientsVanish, format!("gradients vanish toward the input ({})", norms()))
        } else {
            return None;
        })
    }
}

impl Run {
    /// `None` until the run has measured something.
    pub fn reading(&self) -> Option<Reading> {
        let history: Vec<Ends> = self.metrics.snapshots.iter().filter_map(Ends::of).collect();
        let start = history.first()?;
        let latest = history.last()?;
        let symptom = self.symptom();
        let mut found = Vec::new();
        let at_start = start.cause();
        if let Some((fault, text)) = &at_start {
            // A fault that has only changed its form is not gone.
            let gone = history
                .iter()
                .rev()
                .take_while(|ends| ends.cause().is_none())
                .last()
                .filter(|_| self.metrics.diverged_at().is_none());
            let until = gone.map(|ends| format!(", gone by step {}", ends.step)).unwrap_or_default();
            found.push((*fault, format!("{text} at step 0{until}")));
        }
        // After a blow-up everything is infinite, so the first sign of it is the one that tells.
        let later = match self.metrics.diverged_at() {
            Some(_) => history.iter().find(|ends| ends.cause().is_some()).filter(|_| at_start.is_none()),
            None => Some(latest),
        };
        let is_new = |fault: &Fault| at_start.as_ref().is_none_or(|(first, _)| first != fault);
        found.extend(later.and_then(|ends| {
            let (fault, text) = ends.cause().filter(|(fault, _)| is_new(fault))?;
            Some((fault, format!("{text} at step {}", ends.step)))
        }));
        found.extend(symptom);
        let (faults, texts): (Vec<Fault>, Vec<String>) = found.into_iter().unzip();
        let text = if faults.is_empty() { self.healthy(start) } else { texts.join("; ") };
        Some(Reading { faults, text })
    }

    fn healthy(&self, start: &Ends) -> String {
        let layers = &self.metrics.snapshots[0].layers;
        let zeros = layers.iter().filter(|layer| layer.gradient == 0.0).count();
        let gradients = match start.gradient.map(figure) {
            _ if zeros > 0 => format!("{zeros} of {} gradients start at exactly zero", layers.len()),
            [first, last] => format!("gradient norm {first} to {last}"),
        };
        let [first, last] = start.spread.map(figure);
        format!("healthy: from the first layer to the last at step 0, spread {first} to {last}, {gradients}")
    }

    fn symptom(&self) -> Option<(Fault, String)> {
        let metrics = &self.metrics;
        if let Some(step) = metrics.diverged_at() {
            return Some((Fault::Diverged, format!("diverged at step {step}")));
        }
        let loss = metrics.final_loss()?;
        let chance = (self.header.classes as f64).ln();
        // A loss far above guessing tells sooner.
        if metrics.steps() < if loss > 5.0 * chance { STEPS_TO_JUDGE / 5 } else { STEPS_TO_JUDGE } {
            return None;
        }
        if loss >= 0.98 * chance && chance > 0.0 {
            return Some((
                Fault::StuckAtChance,
                format!(
                    "{} (loss {}, guessing gives {})",
                    if loss > 2.0 * chance { "worse than chance" } else { "stuck at chance" },
                    figure(loss),
                    figure(chance)
                ),
            ));
        }
        let found = metrics.validations.last().filter(|found| found.step >= STEPS_TO_JUDGE)?;
        let percent = |share: f64| format!("{:.0}%", 100.0 * share);
        let in_training = metrics.accuracy_before(found.step)?;
        let evaluated = f64::from(found.train_accuracy);
        let validated = f64::from(found.accuracy);
        if self.header.has_batch_norm && evaluated < 0.75 * in_training && evaluated < in_training - 0.1 {
            let batches = percent(in_training);
            let running = percent(evaluated);
            let text = format!(
                "stale batch-norm statistics (training images score {batches} in training, {running} in evaluation mode)"
            );
            return Some((Fault::StaleStatistics, text));
        }
        let text =
            format!("overfitting ({} on training images, {} on validation)", percent(evaluated), percent(validated));
        (validated < evaluated - 0.15).then_some((Fault::Overfitting, text))
    }
}
