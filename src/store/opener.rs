//! From a run's folder back to its network.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{CHECKPOINT, Manifest, PRESET};
use crate::digest::Digest;
use crate::formats::weights::WeightsFile;
use crate::model::{Model, ModelSource, Origin, Resolved, RunSpec, Use, WeightsRecord, WeightsSource, digest_layers};
use crate::run::{FirstWeights, Setting};
use crate::yaml::File;

/// Runs of one sweep share their models and networks, so that each is read and built once.
#[derive(Default)]
pub struct Opener {
    /// By their origin, and by whether their run has a checkpoint.
    models: HashMap<(Origin, bool), Arc<Model>>,
    latest: Option<Resolved>,
}

impl Opener {
    /// The run in `folder`, with `changes` on top of its settings. It fails if that is no longer the run that began.
    pub fn resolve(&mut self, folder: &Path, manifest: &Manifest, changes: &[Setting]) -> Result<Resolved> {
        let mut origin = manifest.model.clone();
        let mut is_as_written = false;
        let mut source = folder.join(PRESET);
        match &origin.layers {
            ModelSource::File(path) if path == Path::new(PRESET) => {
                let text = File::read(&source)?.text.clone();
                is_as_written = manifest.preset == Some(Digest::default().text(&text));
                // As text, so that nothing takes it for a file of the user's, to watch or to edit.
                origin.layers = ModelSource::Text(text);
            }
            ModelSource::File(path) => source.clone_from(path),
            ModelSource::BuiltIn(_) | ModelSource::Text(_) => {}
        }
        let mut spec = RunSpec {
            model: self.model(origin, folder, manifest)?,
            options: manifest.options.clone(),
            settings: manifest.settings.each(),
        };
        for change in changes {
            spec.set(change.clone());
        }
        let network = match &self.latest {
            Some(latest) if latest.spec.has_network_of(&spec) => latest.network.clone(),
            _ => spec.network(None, Use::Training)?,
        };
        ensure!(
            is_as_written || digest_layers(&network) == manifest.contents.layers,
            "{} has changed since the run began; put it back, or start a new run",
            source.display()
        );
        let settings = spec.settings_for(&network);
        let resolved = Resolved {
            threads: settings.threads.or(Some(manifest.threads)),
            contents: manifest.contents,
            traits: manifest.traits.clone(),
            spec,
            network,
            settings,
        };
        Ok(self.latest.insert(resolved).clone())
    }

    fn model(&mut self, origin: Origin, folder: &Path, manifest: &Manifest) -> Result<Arc<Model>> {
        let checkpoint = folder.join(CHECKPOINT);
        let key = (origin, checkpoint.exists());
        if let Some(model) = self.models.get(&key) {
            return Ok(model.clone());
        }
        let (origin, has_checkpoint) = &key;
        let opened = origin.open().and_then(|model| {
            check_first_weights(&model, manifest)?;
            Ok(model)
        });
        let model = match opened {
            Err(_) if *has_checkpoint && origin.weights != WeightsSource::Seed => {
                // The first weights have gone, so the checkpoint says how they numbered and scaled the data.
                let model = Origin { weights: WeightsSource::Seed, ..origin.clone() }.open()?;
                let record = WeightsRecord::read(WeightsFile::open(&checkpoint)?.record(), &checkpoint)?;
                return Ok(Arc::new(model.with_record(record)));
            }
            opened => Arc::new(opened?),
        };
        self.models.insert(key, model.clone());
        Ok(model)
    }
}

fn check_first_weights(model: &Model, manifest: &Manifest) -> Result<()> {
    let Some(path) = manifest.model.weights.path() else { return Ok(()) };
    if let FirstWeights::Unverified(_) = manifest.contents.weights {
        return model.build(&manifest.options, None, Use::Training).map(drop);
    }
    let is_unchanged = model.first_weights()? == manifest.contents.weights;
    ensure!(is_unchanged, "{} no longer holds the weights that the run was to start from", path.display());
    Ok(())
}
