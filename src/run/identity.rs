//! What makes a run the run that it is. It comes from contents, never from names.

use serde::{Deserialize, Serialize};

use super::{Bearing, Length, Run, Settings};
use crate::digest::Digest;

/// What a run is made of, apart from its settings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Contents {
    pub layers: Digest,
    pub weights: FirstWeights,
    /// `None` for the shapes, and for data that the run has yet to load.
    pub data: Option<Fingerprint>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FirstWeights {
    /// Drawn from the run's seed.
    #[default]
    Seeded,
    Stored(Digest),
    /// From a folder of version 1, whose checksum tells runs apart but cannot be worked out again.
    Unverified(Digest),
}

/// Checksums of a data set's pixels and labels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub train: u32,
    /// Folders of version 1 lack it.
    pub validation: Option<u32>,
}

impl Fingerprint {
    pub fn agrees_with(self, other: Self) -> bool {
        let validations = self.validation.zip(other.validation);
        self.train == other.train && validations.is_none_or(|(own, other)| own == other)
    }
}

/// A change to a run's length after it had begun.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Replan {
    /// The steps that it had taken.
    pub step: u64,
    pub from: Length,
}

/// Two runs with one identity give the same losses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The same for runs that differ only in their seed.
    pub experiment: Digest,
    pub seed: u64,
}

impl Contents {
    fn network(&self) -> Digest {
        match self.weights {
            FirstWeights::Seeded => self.layers,
            FirstWeights::Stored(weights) | FirstWeights::Unverified(weights) => self.layers.digest(weights),
        }
    }

    /// Stands for a run as it is asked for, before its data is read: the network, and every setting as it is given.
    pub fn request(&self, settings: &Settings) -> Digest {
        let all = [Bearing::Losses, Bearing::Seed, Bearing::DataPath, Bearing::Incidental];
        self.network().digest(settings.digest(&all))
    }
}

impl Settings {
    pub(super) fn digest(&self, bearings: &[Bearing]) -> Digest {
        let mut digest = Digest::default();
        for setting in self.each() {
            if bearings.contains(&setting.bearing()) {
                digest = digest.text(setting.key()).text(&setting.value());
            }
        }
        digest
    }
}

impl Run {
    pub fn identity(&self) -> Identity {
        let data = match self.contents.data {
            Some(data) => Digest::default().number(data.train.into()).number(data.validation.unwrap_or(0).into()),
            None => self.settings.digest(&[Bearing::DataPath]),
        };
        let mut experiment = self.contents.network().digest(data).digest(self.settings.digest(&[Bearing::Losses]));
        for replan in self.replans_that_matter() {
            experiment = experiment.text(&replan.from.to_string());
            if let Length::Steps(_) | Length::Epochs(_) = replan.from {
                experiment = experiment.number(replan.step);
            }
        }
        Identity { experiment, seed: self.settings.seed }
    }

    /// A schedule spreads over the length, so past the warm-up its rates are not those of a run planned that long.
    pub(super) fn replans_that_matter(&self) -> impl Iterator<Item = &Replan> {
        let follows_length = self.settings.schedule_follows_length();
        self.replans.iter().filter(move |replan| follows_length && replan.step > self.settings.warmup)
    }
}
