//! Fine-tuning: which weights count as pretrained, the recipe that suits them, and what stays frozen.

use anyhow::{Error, Result, ensure};

use super::{Network, RunSpec};
use crate::graph::{Frozen, Role};
use crate::run::{Length, Optimizer, Schedule, Settings};

/// Whether stored tensors look trained. Running means start at zero, and so do most libraries' biases.
pub(super) fn look_trained(names: &[String], values: impl Fn(&str) -> Option<Vec<f32>>) -> bool {
    let with_role = |role: Role| names.iter().filter(|name| name.ends_with(role.name())).collect::<Vec<_>>();
    let mut telling = with_role(Role::RunningMean);
    // A lone norm may be no more than the input's scaling.
    if telling.len() < 2 {
        telling = with_role(Role::Bias);
        telling.pop();
    }
    let has_moved = |name: &&String| values(name).is_none_or(|values| values.iter().any(|&value| value != 0.0));
    telling.is_empty() || telling.iter().any(has_moved)
}

/// Adam moves every weight by about the rate, and larger networks have smaller weights.
fn adam_rate(params: u64) -> f64 {
    match params {
        ..1_000_000 => 0.001,
        1_000_000..20_000_000 => 0.0003,
        _ => 0.0001,
    }
}

/// Small steps, so that the features survive, unless only the last layer is `asked` to learn.
fn recipe(network: &Network, asked: &Settings) -> Settings {
    let graph = &network.graph;
    let is_head_alone = graph.frozen(&asked.freeze).is_ok_and(|frozen| graph.trained_taps(&frozen).len() == 1);
    let is_sgd = asked.optimizer == Optimizer::Sgd;
    let lr = match (is_head_alone, is_sgd) {
        (true, _) => 0.01,
        (false, true) => 0.003,
        (false, false) => adam_rate(graph.total().params),
    };
    Settings {
        data: network.recipe.data.clone(),
        length: Length::Steps(200),
        batch: 32,
        optimizer: if is_sgd { Optimizer::Sgd } else { Optimizer::AdamW },
        lr,
        weight_decay: 0.01,
        schedule: Schedule::Cosine,
        warmup: 10,
        ..Settings::default()
    }
}

impl RunSpec {
    /// Whether the recipe for pretrained weights takes the place of the preset's. One that the user wrote stays.
    pub fn fine_tunes(&self) -> bool {
        self.model.is_pretrained && !self.model.preset().is_some_and(|preset| preset.has_users_recipe())
    }

    pub fn settings_for(&self, network: &Network) -> Settings {
        if !self.fine_tunes() {
            return network.recipe.clone().with(&self.settings);
        }
        let asked = Settings::default().with(&self.settings);
        recipe(network, &asked).with(&self.settings)
    }
}

impl Network {
    /// The layers that `settings` freeze. It fails if that leaves a run nothing to do.
    pub fn frozen(&self, settings: &Settings) -> Result<Frozen> {
        let frozen = self.graph.frozen(&settings.freeze).map_err(Error::msg)?;
        if !settings.freeze.is_empty() {
            ensure!(self.space.is_none(), "a search trains every layer, so nothing can be frozen");
            ensure!(self.graph.trained_params(&frozen) > 0, "every layer is frozen, which leaves nothing to train");
        }
        Ok(frozen)
    }
}
