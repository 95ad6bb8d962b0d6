//! Why a run learns or fails, and what to try next. It comes from the measurements alone, never from the settings.

use itertools::Itertools;

use super::{Run, Snapshot};
use crate::text::{self, figure};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    RateTooLow,
    RateTooHigh,
    ActivationsExplode,
    ActivationsVanish,
    GradientsExplode,
    GradientsVanish,
    DeadChannels,
    Diverged,
    StuckAtChance,
    BarelyLearning,
    MajorityClass,
    StaleStatistics,
    Overfitting,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    /// Causes first, then symptoms. Empty if nothing is wrong.
    pub faults: Vec<Fault>,
    /// For a student: what happens, and what to try.
    pub text: String,
    /// The measurements behind it.
    pub evidence: String,
}

/// Too few steps say nothing about learning.
const STEPS_TO_JUDGE: u64 = 50;
/// A run that is still going gets this long to leave a slow start behind.
const STEPS_TO_CALL_SLOW: u64 = 200;
/// Shares of the loss of guessing.
const AT_CHANCE: f64 = 0.98;
const BARELY_BETTER: f64 = 0.85;
/// A step's change to a typical layer's weights, as a share of them.
const TINY_UPDATE: f64 = 1e-3;
const HUGE_UPDATE: f64 = 0.15;

impl Fault {
    /// What a student would notice, or what lies behind it.
    fn description(self) -> &'static str {
        match self {
            Self::RateTooLow => "each step hardly moves the weights",
            Self::RateTooHigh => "each step throws the weights too far",
            Self::ActivationsExplode => "the signal grows out of control from layer to layer",
            Self::ActivationsVanish => "the signal fades away from layer to layer",
            Self::GradientsExplode => "the gradients grow huge on their way back to the first layers",
            Self::GradientsVanish => "the gradients fade before they reach the first layers",
            Self::DeadChannels => "many channels no longer react to the image",
            Self::Diverged => "training blew up",
            Self::StuckAtChance => "it does no better than guessing",
            Self::BarelyLearning => "it barely learns",
            Self::MajorityClass => "it only predicts the commonest class, so its accuracy means little",
            Self::StaleStatistics => {
                "it scores well while it trains, but batch norm's averages lag behind and spoil its predictions"
            }
            Self::Overfitting => "it has memorised the training images, and does worse on new ones",
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::RateTooLow => "Try a learning rate ten times higher.",
            Self::RateTooHigh | Self::Diverged => "Try a learning rate ten times lower.",
            Self::ActivationsExplode => "Try batch norm, or zero-init if there are shortcuts.",
            Self::ActivationsVanish => "Try batch norm, shortcuts or fewer layers.",
            Self::GradientsExplode => "Try shortcuts, zero-init or fewer layers.",
            Self::GradientsVanish => "Try ReLU, batch norm or shortcuts.",
            Self::DeadChannels => "Try a lower learning rate, or batch norm.",
            Self::StuckAtChance => "Check the labels, then try another learning rate or more steps.",
            Self::BarelyLearning => "Try more steps, another learning rate or a larger network.",
            Self::MajorityClass => "Try balance, more steps, or more images of the rare classes.",
            Self::StaleStatistics => "Try more steps, or a schedule that lowers the rate.",
            Self::Overfitting => "Try more images, flips and crops, or weight decay.",
        }
    }
}

struct Finding {
    fault: Fault,
    evidence: String,
    /// It was there at the start, and is no longer.
    has_passed: bool,
}

impl Finding {
    fn new(fault: Fault, evidence: String) -> Self {
        Self { fault, evidence, has_passed: false }
    }
}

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
    fn cause(&self) -> Option<Finding> {
        let [first, last] = self.spread;
        let [input, output] = self.gradient;
        let spreads = || format!("spread {} at the first layer, {} at the last", figure(first), figure(last));
        let norms = || format!("norm {} at the first layer, {} at the last", figure(input), figure(output));
        let (fault, evidence) = if last > 20.0 && (last > 25.0 * first || last > 1e3) {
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
        };
        Some(Finding::new(fault, format!("{evidence} at step {}", self.step)))
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

impl Run {
    /// `None` until the run has measured something.
    pub fn reading(&self) -> Option<Reading> {
        let history: Vec<Ends> = self.metrics.snapshots.iter().filter_map(Ends::of).collect();
        let start = history.first()?;
        let symptom = self.symptom();
        let mut causes = self.signal_faults(&history);
        // Long training leaves each layer at a scale of its own, which is no fault unless the run fails.
        if self.header.is_pretrained && !symptom.as_ref().is_some_and(|symptom| is_failure_to_learn(symptom.fault)) {
            causes.clear();
        }
        // A network that starts with a broken signal fails at any rate, and its updates are large or small for that.
        if let Some(symptom) = symptom.as_ref().filter(|_| start.cause().is_none()) {
            causes.splice(..0, self.rate_fault(symptom.fault));
        }
        let text = match (causes.iter().find(|cause| !cause.has_passed).or(causes.first()), &symptom) {
            (None, None) => self.verdict_without_faults().to_owned(),
            (Some(cause), None) if cause.has_passed => {
                format!("At the start {}, but that has passed. {}", cause.fault.description(), cause.fault.advice())
            }
            (Some(only), None) | (None, Some(only)) => sentence(only.fault.description(), only.fault),
            (Some(cause), Some(symptom)) => {
                let advised = if is_failure_to_learn(symptom.fault) { cause } else { symptom };
                let when = if cause.has_passed { "at the start " } else { "" };
                let link = if advised.fault == cause.fault { ":" } else { "; also," };
                sentence(
                    &format!("{}{link} {when}{}", symptom.fault.description(), cause.fault.description()),
                    advised.fault,
                )
            }
        };
        let findings = causes.into_iter().chain(symptom).collect_vec();
        let evidence = match &findings[..] {
            [] => self.sound_start(start),
            _ => findings.iter().map(|finding| &finding.evidence).join("; "),
        };
        Some(Reading { faults: findings.iter().map(|finding| finding.fault).collect(), text, evidence })
    }

    /// What was wrong at the start, and what went wrong later.
    fn signal_faults(&self, history: &[Ends]) -> Vec<Finding> {
        let mut at_start = history.first().and_then(Ends::cause);
        // A fault that has only changed its form is not gone.
        let first_sound = history.iter().rev().take_while(|ends| ends.cause().is_none()).last();
        if let (Some(finding), Some(sound)) = (&mut at_start, first_sound)
            && !self.has_diverged()
        {
            finding.evidence += &format!(", gone by step {}", sound.step);
            finding.has_passed = true;
        }
        // After a blow-up everything is infinite, so the first sign of it is the one that tells.
        let later = if self.has_diverged() {
            history.iter().find_map(Ends::cause)
        } else {
            history.last().and_then(Ends::cause)
        };
        let later = later.filter(|later| at_start.as_ref().is_none_or(|first| first.fault != later.fault));
        at_start.into_iter().chain(later).collect()
    }

    fn largest_update(&self) -> Option<f64> {
        self.metrics.snapshots.iter().filter_map(|snapshot| snapshot.update).map(f64::from).reduce(f64::max)
    }

    /// Whether the size of the updates explains the symptom.
    fn rate_fault(&self, symptom: Fault) -> Option<Finding> {
        let update = self.largest_update().filter(|_| is_failure_to_learn(symptom))?;
        let fault = if update > HUGE_UPDATE || symptom == Fault::Diverged {
            Fault::RateTooHigh
        } else if update < TINY_UPDATE {
            Fault::RateTooLow
        } else {
            return None;
        };
        Some(Finding::new(
            fault,
            format!("a step changes a typical layer's weights by up to {}%", figure(100.0 * update)),
        ))
    }

    /// The loss of guessing each class as often as it occurs.
    fn chance_loss(&self) -> f64 {
        self.header.chance_loss.unwrap_or((self.header.classes as f64).ln())
    }

    fn verdict_without_faults(&self) -> &'static str {
        match self.metrics.final_loss() {
            Some(loss) if loss < BARELY_BETTER * self.chance_loss() => {
                "Healthy: it learns, and the signal passes well through every layer."
            }
            _ => "The signal passes well through every layer. Train for longer to see whether it learns.",
        }
    }

    fn sound_start(&self, start: &Ends) -> String {
        let layers = &self.metrics.snapshots[0].layers;
        let zeros = layers.iter().filter(|layer| layer.gradient == 0.0).count();
        let gradients = match start.gradient.map(figure) {
            _ if zeros > 0 => format!("{zeros} of {} gradients start at exactly zero", layers.len()),
            [first, last] => format!("gradient norm {first} to {last}"),
        };
        let [first, last] = start.spread.map(figure);
        let mut evidence = format!("from the first layer to the last at step 0, spread {first} to {last}, {gradients}");
        if let Some(update) = self.largest_update() {
            evidence += &format!("; updates up to {}%", figure(100.0 * update));
        }
        evidence
    }

    fn symptom(&self) -> Option<Finding> {
        let metrics = &self.metrics;
        if self.has_diverged() {
            return Some(Finding::new(Fault::Diverged, format!("diverged at step {}", metrics.steps())));
        }
        let loss = metrics.final_loss()?;
        let chance = self.chance_loss();
        // A loss far above guessing tells sooner.
        let is_far_off = loss > 5.0 * (self.header.classes as f64).ln();
        if metrics.steps() < if is_far_off { STEPS_TO_JUDGE / 5 } else { STEPS_TO_JUDGE } {
            return None;
        }
        let validation = metrics.validations.last().filter(|found| found.step >= STEPS_TO_JUDGE);
        let stale = self.stale_statistics();
        if let Some(missed) = validation.and_then(|found| found.rare_taken_for_commonest)
            && missed >= 0.9
            && stale.is_none()
        {
            let missed = percent(missed.into());
            let evidence = format!("{missed} of the other classes' validation images are taken for the commonest");
            return Some(Finding::new(Fault::MajorityClass, evidence));
        }
        let losses = format!("loss {}, guessing gives {}", figure(loss), figure(chance));
        if chance > 0.0 && loss >= AT_CHANCE * chance {
            let verdict = if loss > 2.0 * chance { "worse than chance" } else { "stuck at chance" };
            return Some(Finding::new(Fault::StuckAtChance, format!("{verdict} ({losses})")));
        }
        let has_had_time = self.progress() >= 1.0 || metrics.steps() >= STEPS_TO_CALL_SLOW;
        if chance > 0.0 && loss >= BARELY_BETTER * chance && has_had_time {
            return Some(Finding::new(Fault::BarelyLearning, format!("barely learning ({losses})")));
        }
        stale.or_else(|| {
            let trained = f64::from(validation?.train_accuracy);
            let validated = f64::from(validation?.accuracy);
            let evidence =
                format!("overfitting ({} on training images, {} on validation)", percent(trained), percent(validated));
            (validated < trained - 0.15).then(|| Finding::new(Fault::Overfitting, evidence))
        })
    }

    fn stale_statistics(&self) -> Option<Finding> {
        let found = self.metrics.validations.last().filter(|found| found.step >= STEPS_TO_JUDGE)?;
        let in_training = self.metrics.accuracy_before(found.step)?;
        let evaluated = f64::from(found.train_accuracy);
        if !self.header.has_batch_norm || evaluated >= (0.75 * in_training).min(in_training - 0.1) {
            return None;
        }
        let evidence = format!(
            "stale batch-norm statistics (training images score {} in training, {} in evaluation mode)",
            percent(in_training),
            percent(evaluated)
        );
        Some(Finding::new(Fault::StaleStatistics, evidence))
    }
}

fn is_failure_to_learn(symptom: Fault) -> bool {
    matches!(symptom, Fault::Diverged | Fault::StuckAtChance | Fault::BarelyLearning | Fault::MajorityClass)
}

fn sentence(description: &str, advised: Fault) -> String {
    format!("{}. {}", text::capitalised(description), advised.advice())
}
