//! The one place that decides how pictures become a network's input, for training, scoring and looking alike.

use std::fmt;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Model, Network};
use crate::data::{Fit, FloatRange, Preprocessing, Standardise};
use crate::text;

/// What a user asked for in place of a model's own preprocessing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PictureChoices {
    /// One value, or one for each channel; empty keeps the model's.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    pub fit: Option<Fit>,
}

impl PictureChoices {
    pub const KEYS: [&str; 3] = ["mean", "std", "fit"];

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Sets one of the [`KEYS`](Self::KEYS) from its text.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        if key == "fit" {
            self.fit = Some(value.parse().map_err(anyhow::Error::msg)?);
            return Ok(());
        }
        let numbers = value.split(',').map(|number| number.trim().parse()).collect();
        let Ok(numbers) = numbers else { bail!("{key} is one number, or one for each channel, not `{value}`") };
        if key == "mean" {
            self.mean = numbers;
        } else {
            self.std = numbers;
        }
        Ok(())
    }

    /// Each that was given, as [`set`](Self::set) takes it.
    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let values = [self.mean.iter().join(","), self.std.iter().join(","), self.fit.iter().join("")];
        Self::KEYS.into_iter().zip(values).filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// What the images at hand say about their own scale.
#[derive(Clone, Copy)]
pub enum PixelStatistics<'a> {
    Bytes(&'a Standardise),
    Floats(&'a FloatRange),
    /// There are no training images, only pictures to classify.
    Unknown,
}

/// Why a preprocessing was chosen.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Basis {
    Asked,
    /// The weights' record has it.
    Recorded,
    /// The model's file tells, in the way named.
    File(&'static str),
    /// From the images that it trains on.
    Measured,
    /// The weights say nothing.
    Unstated,
    /// It was trained on floats whose range, if that is known, is none of the usual ones.
    UnusualFloats(Option<[f32; 2]>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Preparation {
    pub preprocessing: Preprocessing,
    pub basis: Basis,
    /// For float images, their least and greatest value.
    pub float_bounds: Option<[f32; 2]>,
    /// The value of white in float images that are plain pixels on another scale than the network takes. They are then
    /// preprocessed as pictures are. Any other floats are used as they are.
    pub float_white: Option<f32>,
}

impl Preparation {
    pub fn new(preprocessing: Preprocessing, basis: Basis) -> Self {
        Self { preprocessing, basis, float_bounds: None, float_white: None }
    }

    fn is_assumed(&self) -> bool {
        matches!(self.basis, Basis::Unstated | Basis::UnusualFloats(_))
    }

    /// A note for pictures that are prepared on an assumption.
    pub fn assumption(&self) -> Option<String> {
        let cause = match self.basis {
            Basis::Unstated => "the weights do not say how they want their pictures".to_owned(),
            Basis::UnusualFloats(None) => "it was trained on floats of an unknown range".to_owned(),
            Basis::UnusualFloats(Some(bounds)) => format!("it was trained on {}", floats_between(bounds)),
            Basis::Asked | Basis::Recorded | Basis::File(_) | Basis::Measured => return None,
        };
        Some(format!("{cause}, so this is assumed: {}; --mean, --std and --fit change it", self.preprocessing))
    }

    fn with_choices(mut self, choices: &PictureChoices, channels: usize) -> Result<Self> {
        let for_each_channel = |option: &str, asked: &[f32], own: &[f32]| {
            let values = if asked.is_empty() { own } else { asked };
            ensure!(values.iter().all(|value| value.is_finite()), "--{option} must be finite");
            ensure!(
                values.len() == 1 || values.len() == channels,
                "the network takes {}, so give --{option} one value, or one for each",
                text::counted(channels, "channel")
            );
            Ok(values.iter().copied().cycle().take(channels).collect_vec())
        };
        self.preprocessing.mean = for_each_channel("mean", &choices.mean, &self.preprocessing.mean)?;
        self.preprocessing.std = for_each_channel("std", &choices.std, &self.preprocessing.std)?;
        ensure!(self.preprocessing.std.iter().all(|&std| std > 0.0), "--std must be above 0");
        if let Some(fit) = choices.fit {
            self.preprocessing = self.preprocessing.with_fit(fit);
        }
        let replaces_assumption = !choices.mean.is_empty() && !choices.std.is_empty();
        if replaces_assumption || (!self.is_assumed() && !choices.is_empty()) {
            self.basis = Basis::Asked;
        }
        Ok(self)
    }

    /// The preparation that goes with using these floats as they are.
    fn of_floats(range: &FloatRange) -> Self {
        let (preprocessing, is_guess) = range.preprocessing();
        Self::new(preprocessing, if is_guess { Basis::UnusualFloats(Some(range.bounds())) } else { Basis::Measured })
    }
}

fn floats_between([least, most]: [f32; 2]) -> String {
    format!("floats from {} to {}", text::figure(least.into()), text::figure(most.into()))
}

impl fmt::Display for Preparation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let basis = match self.basis {
            Basis::Asked => "as asked",
            Basis::Recorded => "as the weights were trained",
            Basis::File(how) => how,
            Basis::Measured => "measured on the training images",
            Basis::Unstated | Basis::UnusualFloats(_) => "assumed",
        };
        match (self.float_bounds, self.float_white) {
            (None, _) => write!(f, "{} ({basis})", self.preprocessing),
            (Some(bounds), None) => write!(f, "{}, used as they are", floats_between(bounds)),
            (Some(bounds), Some(_)) => {
                write!(f, "{}, taken as pixels and {} ({basis})", floats_between(bounds), self.preprocessing)
            }
        }
    }
}

impl Model {
    /// What the stored weights expect, if there are any and they still read the input.
    fn preparation_of_weights(&self, channels: usize) -> Option<Preparation> {
        // A run whose first weights have gone still has its checkpoint's record.
        if self.record.is_none() && (self.weights_path().is_none() || self.is_mostly_random()) {
            return None;
        }
        let import = self.readable_onnx_weights();
        if import.and_then(|import| import.own_graph()).is_some_and(|own| own.input().channels() != channels) {
            return None;
        }
        Some(if let Some(record) = &self.record {
            match &record.preprocessing {
                Some(own) if record.is_preprocessing_assumed => {
                    let basis =
                        record.float_bounds.map_or(Basis::Unstated, |bounds| Basis::UnusualFloats(Some(bounds)));
                    Preparation::new(own.clone(), basis)
                }
                Some(own) => Preparation::new(own.clone(), Basis::Recorded),
                None => Preparation::new(Preprocessing::spanning(0.0, 1.0, channels), Basis::UnusualFloats(None)),
            }
        } else if let Some(own) = self.published.as_ref().and_then(|published| published.preprocessing.clone()) {
            Preparation::new(own, Basis::File("as its library does"))
        } else if let Some((preprocessing, how)) = import.and_then(|import| import.preprocessing(channels)) {
            Preparation::new(preprocessing, Basis::File(how))
        } else {
            Preparation::new(Preprocessing::imagenet(channels), Basis::Unstated)
        })
    }

    /// How picture files are brought to the input's size. Unlike the rest, it is needed before the data is read.
    pub fn fit(&self, network: &Network) -> Fit {
        let own = self.preparation_of_weights(network.graph.input().channels());
        network.pictures.fit.or(own.map(|own| own.preprocessing.fit())).unwrap_or(Fit::Stretch)
    }

    /// Each of these overrides the one before: the images' own statistics, the stored weights, the user's choices.
    pub fn preparation(&self, network: &Network, statistics: PixelStatistics<'_>) -> Result<Preparation> {
        let channels = network.graph.input().channels();
        let choices = &network.pictures;
        let own = match (self.preparation_of_weights(channels), statistics) {
            (Some(own), PixelStatistics::Floats(range)) if own.is_assumed() => Preparation::of_floats(range),
            (Some(own), _) => own,
            (None, PixelStatistics::Floats(range)) => Preparation::of_floats(range),
            (None, PixelStatistics::Bytes(Standardise { mean, std })) => {
                Preparation::new(Preprocessing { mean: mean.clone(), std: std.clone(), crop: None }, Basis::Measured)
            }
            (None, PixelStatistics::Unknown) => Preparation::new(Preprocessing::imagenet(channels), Basis::Unstated),
        };
        let mut preparation = own.with_choices(choices, channels)?;
        if let PixelStatistics::Floats(range) = statistics {
            ensure!(
                range.white().is_some() || (choices.mean.is_empty() && choices.std.is_empty()),
                "--mean and --std are for pixels, and the data holds {}, which are used as they are",
                floats_between(range.bounds())
            );
            preparation.float_bounds = Some(range.bounds());
            preparation.float_white = range.white().filter(|&white| !preparation.preprocessing.keeps(white));
        }
        Ok(preparation)
    }
}
