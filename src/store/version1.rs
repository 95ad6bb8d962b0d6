//! Reads the `run.json` of version 1, which told runs apart by their words and by one checksum.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::Deserialize;

use super::manifest::VERSION;
use super::{CHECKPOINT, Manifest, PRESET, WEIGHTS};
use crate::digest::Digest;
use crate::graph::Toggle;
use crate::model::{Model, ModelSource, Options, Origin, Use, WeightsSource, digest_layers};
use crate::run::{Contents, Fingerprint, FirstWeights, Header, Length, Overrides, Replan, Settings, Status, Traits};

#[derive(Deserialize)]
struct Written {
    status: WrittenStatus,
    attempt: u32,
    name: Option<String>,
    model: String,
    model_file: Option<PathBuf>,
    initial_weights: Option<PathBuf>,
    options: Options,
    settings: Settings,
    data_fingerprint: u32,
    traits: WrittenTraits,
    origin: u32,
    header: Option<Header>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum WrittenStatus {
    Waiting,
    Running,
    Stopped,
    Finished,
}

#[derive(Deserialize)]
struct WrittenTraits {
    model: String,
    /// Such as `residual off`.
    toggles: Vec<String>,
    /// Knobs and settings together, as they were when the run began.
    values: Overrides,
}

pub(super) fn migrate(json: serde_json::Value, folder: &Path) -> Result<Manifest> {
    let mut written: Written = serde_json::from_value(json)?;
    // Its pictures were stretched, whatever its first weights expect.
    if written.initial_weights.is_some() {
        written.options.pictures.fit = Some(crate::data::Fit::Stretch);
    }
    let status = match written.status {
        WrittenStatus::Waiting => Status::Queued,
        WrittenStatus::Running => Status::Running,
        WrittenStatus::Stopped => Status::Stopped,
        WrittenStatus::Finished => Status::Finished,
    };
    Ok(Manifest {
        version: VERSION,
        status,
        reason: None,
        owner: None,
        attempt: written.attempt,
        has_checkpoint: !status.is_active(),
        preset: None,
        threads: written.settings.threads.unwrap_or(1),
        replans: written.replan().into_iter().collect(),
        save: None,
        traits: written.traits(),
        contents: written.contents(folder),
        model: Origin {
            edits: Vec::new(),
            name: written.model,
            layers: ModelSource::File(written.model_file.unwrap_or_else(|| PRESET.into())),
            weights: written.initial_weights.map_or(WeightsSource::Seed, WeightsSource::File),
        },
        name: written.name,
        options: written.options,
        settings: written.settings,
        header: written.header.unwrap_or_default(),
    })
}

impl Written {
    fn traits(&self) -> Traits {
        let mut toggles = IndexMap::new();
        for toggle in Toggle::ALL {
            if let Some(state) = self.traits.toggles.iter().find_map(|text| text.strip_prefix(toggle.label())) {
                toggles.insert(toggle.key().to_owned(), state.trim() == "on");
            }
        }
        let mut values = Overrides::new();
        for (key, value) in &self.traits.values {
            // A setting hid the knob of its name here, but not among the options.
            let knob = self.options.set.get(key);
            if knob.is_some() || key == "input" || key == "weights" {
                values.insert(key.clone(), knob.unwrap_or(value).clone());
            }
        }
        Traits {
            edits: Vec::new(),
            model: self.traits.model.clone(),
            is_mini: self.traits.model != self.model,
            toggles,
            values,
            data: self.traits.values.get("data").cloned().unwrap_or_default(),
        }
    }

    /// The step at which its length changed was not written. Most often that was the end.
    fn replan(&self) -> Option<Replan> {
        let first = |key: &str| self.traits.values.get(key);
        let (from, step) = match (first("steps"), first("seconds")) {
            (_, Some(seconds)) => (Length::Seconds(seconds.parse().ok()?), u64::MAX),
            (steps, None) => {
                let steps = steps?.parse().ok()?;
                (Length::Steps(steps), steps)
            }
        };
        (from != self.settings.length).then_some(Replan { step, from })
    }

    fn contents(&self, folder: &Path) -> Contents {
        let checksum = Digest::default().number(self.origin.into());
        // The weights' own copy of the preset comes first, so that an edited `preset.yaml` is noticed.
        let own = self.model_file.clone().unwrap_or_else(|| folder.join(PRESET));
        let layers = [folder.join(CHECKPOINT), folder.join(WEIGHTS), own].iter().find_map(|path| {
            let model = Model::open(path.to_str()?, None).ok()?;
            Some(digest_layers(&model.build_unchecked(&self.options, None, Use::Training).ok()?))
        });
        Contents {
            layers: layers.unwrap_or(checksum),
            weights: match self.initial_weights {
                Some(_) => FirstWeights::Unverified(checksum),
                None => FirstWeights::Seeded,
            },
            data: self.settings.data.path().map(|_| Fingerprint { train: self.data_fingerprint, validation: None }),
        }
    }
}
