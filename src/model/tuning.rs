//! Fine-tuning: which weights count as pretrained, the recipe that suits them, and what stays frozen.

use anyhow::{Error, Result, ensure};
use itertools::Itertools;

use super::{Model, Network, RunSpec};
use crate::graph::{Frozen, OPTIMIZER_PREFIX, Role};
use crate::run::{Length, Optimizer, Schedule, Settings};

/// A few small layers tell the size of the weights, with no need to read the whole file.
const SAMPLED_LAYERS: usize = 9;
const SMALL_LAYER: usize = 600_000;
/// Adam moves each weight by about its rate, which should be this share of a typical one.
const STEP_SHARE: f64 = 0.01;
const RATES: [f64; 6] = [0.00002, 0.00005, 0.0001, 0.0002, 0.0005, 0.001];

impl Model {
    fn stored_values(&self, name: &str) -> Option<Vec<f32>> {
        self.stored_tensor(name).ok().map(|tensor| tensor.values)
    }

    /// Running means start at zero, and so do most libraries' biases.
    fn weights_look_trained(&self) -> bool {
        let stored = self.stored_shapes();
        let with_role =
            |role: Role| stored.iter().map(|&(name, _)| name).filter(move |name| name.ends_with(role.name()));
        let mut telling = with_role(Role::RunningMean).collect_vec();
        // A lone norm may be no more than the input's scaling.
        if telling.len() < 2 {
            telling = with_role(Role::Bias).collect();
            telling.pop();
        }
        let has_moved =
            |name: &&str| self.stored_values(name).is_none_or(|values| values.iter().any(|&value| value != 0.0));
        !stored.is_empty() && (telling.is_empty() || telling.iter().any(has_moved))
    }

    /// The root mean square of a typical layer's weights. Training recipes leave it anywhere from 0.01 to 0.3.
    fn size_of_weights(&self) -> Option<f64> {
        let mut layers = self.stored_shapes();
        layers.retain(|(name, shape)| {
            shape.len() > 1 && shape.iter().product::<usize>() <= SMALL_LAYER && !name.starts_with(OPTIMIZER_PREFIX)
        });
        let mut sizes = Vec::new();
        for (name, _) in layers.iter().sorted().step_by(layers.len().div_ceil(SAMPLED_LAYERS).max(1)) {
            let values = self.stored_values(name)?;
            let squares: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
            sizes.push((squares / values.len() as f64).sqrt());
        }
        sizes.sort_by(f64::total_cmp);
        sizes.get(sizes.len() / 2).copied()
    }

    /// Adam's rate for its weights, if they were trained elsewhere or began as such.
    pub(super) fn find_fine_tuning_rate(&self) -> Option<f64> {
        let is_pretrained = match &self.record {
            Some(record) => record.is_fine_tuned,
            None => !self.is_mostly_random() && self.weights_look_trained(),
        };
        if !is_pretrained {
            return None;
        }
        let wanted = STEP_SHARE * self.size_of_weights().unwrap_or(0.01);
        let distance = |rate: &f64| (rate / wanted).ln().abs();
        RATES.into_iter().min_by(|first, second| distance(first).total_cmp(&distance(second)))
    }

    pub fn is_pretrained(&self) -> bool {
        self.fine_tuning_rate.is_some()
    }
}

/// Small steps, so that the features survive, unless only the last layer is `asked` to learn.
fn recipe(network: &Network, adam_rate: f64, asked: &Settings) -> Settings {
    let graph = &network.graph;
    let is_head_alone = graph.frozen(&asked.freeze).is_ok_and(|frozen| graph.trained_taps(&frozen).len() == 1);
    let is_sgd = asked.optimizer == Optimizer::Sgd;
    let lr = match (is_head_alone, is_sgd) {
        (true, _) => 0.01,
        (false, true) => 0.003,
        (false, false) => adam_rate,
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
    /// Pretrained weights bring a recipe in place of the preset's, unless the user wrote that.
    pub fn settings_for(&self, network: &Network) -> Settings {
        let has_users_recipe = self.model.preset().is_some_and(|preset| preset.has_users_recipe());
        let recipe = match self.model.fine_tuning_rate.filter(|_| !has_users_recipe) {
            Some(rate) => recipe(network, rate, &Settings::default().with(&self.settings)),
            None => network.recipe.clone(),
        };
        recipe.with(&self.settings)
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
