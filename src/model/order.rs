//! A run as it was asked for: a model, its options and its training settings.

use std::sync::Arc;

use anyhow::{Error, Result};

use super::{DataShape, Form, Model, Network, Options, Use};
use crate::run::{self, Overrides, Settings};

#[derive(Debug, Clone)]
pub struct Order {
    pub model: Arc<Model>,
    pub options: Options,
    /// On top of the model's recipe.
    pub training: Overrides,
}

impl Order {
    pub fn new(model: impl Into<Arc<Model>>) -> Self {
        Self { model: model.into(), options: Options::default(), training: Overrides::new() }
    }

    /// The network, whether or not the stored weights fit it, and its settings.
    pub fn resolve(&self, data: Option<DataShape>, purpose: Use) -> Result<(Network, Settings)> {
        let network = self.model.build_unchecked(&self.options, data, purpose)?;
        self.settings(&network).map(|settings| (network, settings))
    }

    pub fn settings(&self, network: &Network) -> Result<Settings> {
        network.recipe.clone().with(&self.training).map_err(Error::msg)
    }

    /// Sets a knob, a toggle, a size or a training setting. A knob hides a setting of the same name.
    pub fn assign(&mut self, key: &str, value: &str) -> Result<()> {
        if key == "form" && !self.model.has_knob(key) {
            let forms = ["auto", "mini", "full"];
            let index = forms
                .iter()
                .position(|form| *form == value)
                .ok_or_else(|| Error::msg(crate::text::unknown("form", value, &forms)))?;
            self.options.form = [None, Some(Form::Mini), Some(Form::Full)][index];
            return Ok(());
        }
        if self.model.has_knob(key) || !Settings::KEYS.contains(&key) {
            return self.options.assign(key, value).map_err(Error::msg);
        }
        self.set_training(key, value)
    }

    pub fn set_training(&mut self, key: &str, value: &str) -> Result<()> {
        Settings::default().set(key, value).map_err(Error::msg)?;
        // Settings apply in order, so the latest of `steps` and `seconds` must come last.
        self.training.shift_remove(key);
        self.training.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    /// One order for each combination of `varied`, each with `seeds` seeds.
    pub fn sweep(&self, varied: &[(String, String)], seeds: usize) -> Result<Vec<Self>> {
        let first_seed = Settings::default().with(&self.training).map_err(Error::msg)?.seed;
        let order = |values: &Overrides| {
            let mut order = self.clone();
            values.iter().try_for_each(|(key, value)| order.assign(key, value))?;
            Ok(order)
        };
        run::combinations(varied, first_seed, seeds).map_err(Error::msg)?.iter().map(order).collect()
    }
}
