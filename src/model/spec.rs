//! A run as it was asked for, and the same run resolved to its network, its settings and its identity.

use std::sync::Arc;

use anyhow::{Error, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{DataShape, Form, Model, Network, Options, Origin, PictureChoices, Use, contents};
use crate::digest::Digest;
use crate::graph::Shape;
use crate::run::{self, Contents, DataSource, Header, Run, Setting, Settings, Traits};
use crate::text;

/// The one description of a run. With an [`Origin`] in the model's place, it can be stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunSpec<M = Arc<Model>> {
    pub model: M,
    pub options: Options,
    /// On top of the model's recipe.
    pub settings: Vec<Setting>,
}

/// All that follows from a [`RunSpec`] and the shape of its data.
#[derive(Debug, Clone)]
pub struct Resolved {
    pub spec: RunSpec,
    pub network: Network,
    pub settings: Settings,
    pub contents: Contents,
    pub traits: Traits,
    /// The count decides the order of the sums, so a run that is carried on keeps the one that it had.
    pub threads: Option<usize>,
}

impl RunSpec<Origin> {
    pub fn open(self) -> Result<RunSpec> {
        Ok(RunSpec { model: Arc::new(self.model.open()?), options: self.options, settings: self.settings })
    }
}

impl RunSpec {
    pub fn new(model: impl Into<Arc<Model>>) -> Self {
        Self { model: model.into(), options: Options::default(), settings: Vec::new() }
    }

    /// With its files named so that they are found from any folder.
    pub fn stored(&self) -> RunSpec<Origin> {
        let mut spec = self.clone();
        if let Some(data) = self.data() {
            spec.set(Setting::Data(data.absolute()));
        }
        RunSpec { model: self.model.origin(), options: spec.options, settings: spec.settings }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.has_network_of(other) && self.settings == other.settings
    }

    /// Whether the two build one network from one data set.
    pub fn has_network_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.model, &other.model) && self.options == other.options && self.data() == other.data()
    }

    /// The data that was asked for, in place of the recipe's.
    pub fn data(&self) -> Option<&DataSource> {
        self.settings.iter().find_map(|setting| if let Setting::Data(data) = setting { Some(data) } else { None })
    }

    pub fn set(&mut self, setting: Setting) {
        self.settings.retain(|old| !setting.replaces(old));
        self.settings.push(setting);
    }

    /// Takes any key of `--set`, `--vary`, `:set` and `:vary`. A knob hides whatever else has its name.
    pub fn assign(&mut self, key: &str, value: &str) -> Result<()> {
        let setting = key.strip_prefix(Setting::PREFIX).or(Setting::KEYS.contains(&key).then_some(key));
        match (key, setting) {
            _ if self.model.has_knob(key) => self.options.turn(key, value),
            (_, Some(key)) => self.set(Setting::parse(key, value).map_err(Error::msg)?),
            ("input", None) => self.options.input = Some(Shape::parse_input(value).map_err(Error::msg)?),
            (_, None) if PictureChoices::KEYS.contains(&key) => self.options.pictures.set(key, value)?,
            ("form", None) => {
                self.options.form = match value {
                    "auto" => None,
                    "mini" => Some(Form::Mini),
                    "full" => Some(Form::Full),
                    _ => bail!(text::unknown("form", value, &["auto", "mini", "full"])),
                }
            }
            // The preset knows its toggles, and has the message for a key that is none of these.
            (_, None) => self.options.turn(key, value),
        }
        Ok(())
    }

    /// The network, whether or not the stored weights fit it.
    pub fn network(&self, data: Option<DataShape>, purpose: Use) -> Result<Network> {
        self.model.build_unchecked(&self.options, data, purpose)
    }

    pub fn resolve(&self, data: Option<DataShape>) -> Result<Resolved> {
        self.resolve_as(self.network(data, Use::Training)?)
    }

    pub fn check_trainable(&self, network: &Network) -> Result<()> {
        network.graph.check_runnable().map_err(Error::msg)?;
        network.graph.check_trainable().map_err(Error::msg)?;
        if self.data().is_none() {
            self.model.check_default_data(&network.recipe.data)?;
        }
        Ok(())
    }

    /// [`resolve`](Self::resolve), for a network that is built already.
    pub fn resolve_as(&self, network: Network) -> Result<Resolved> {
        self.check_trainable(&network)?;
        let settings = self.settings_for(&network);
        settings.check().map_err(Error::msg)?;
        network.frozen(&settings)?;
        Ok(Resolved {
            spec: self.clone(),
            contents: Contents { layers: contents::layers(&network), weights: self.model.first_weights()?, data: None },
            traits: self.model.traits(&network, &settings),
            threads: settings.threads,
            network,
            settings,
        })
    }

    /// All that was asked for but the seed, as `key=value`.
    fn words(&self) -> Vec<String> {
        let Options { form, input, set, pictures } = &self.options;
        let mut words = set.iter().map(|(key, value)| format!("{key}={value}")).collect_vec();
        words.extend(form.map(|form| format!("form={}", if form == Form::Mini { "mini" } else { "full" })));
        words.extend(input.map(|input| format!("input={}", input.iter().join("x"))));
        words.extend(pictures.pairs().into_iter().map(|(key, value)| format!("{key}={value}")));
        let settings = self.settings.iter().filter(|setting| !matches!(setting, Setting::Seed(_)));
        words.extend(settings.map(|setting| format!("{}={}", setting.key(), setting.value())));
        words
    }

    /// What sets it apart in its sweep, for a run that has not come far enough to have a label.
    pub fn distinction(&self, sweep: &[Self]) -> Option<String> {
        let others = sweep.iter().map(Self::words).collect_vec();
        let mut own = self.words();
        own.retain(|word| others.iter().any(|words| !words.contains(word)));
        (!own.is_empty()).then(|| own.join(", "))
    }

    /// One run for each combination of `varied`, each with `seeds` seeds. `seeds` may also be among the varied keys.
    pub fn sweep(&self, varied: &[(String, String)], mut seeds: usize) -> Result<Vec<Self>> {
        let mut varied = varied.to_vec();
        for (_, count) in varied.extract_if(.., |(key, _)| key == "seeds" && !self.model.has_knob(key)) {
            seeds = count.parse().unwrap_or(0);
        }
        ensure!(seeds > 0, "seeds is a count, from 1 to 1,000");
        let varies_seed = varied.iter().any(|(key, _)| key == "seed" && !self.model.has_knob(key));
        ensure!(seeds == 1 || !varies_seed, "seed is varied twice; list its values once");

        let mut specs = Vec::new();
        for values in run::combinations(&varied, seeds).map_err(Error::msg)? {
            let mut spec = self.clone();
            for (key, value) in &values {
                spec.assign(key, value)?;
            }
            if seeds == 1 {
                specs.push(spec);
                continue;
            }
            let first = spec.settings_for(&spec.network(None, Use::Training)?).seed;
            for nth in 0..seeds as u64 {
                spec.set(Setting::Seed(first.wrapping_add(nth)));
                specs.push(spec.clone());
            }
        }
        Ok(specs)
    }
}

impl Resolved {
    /// For a spec that [has this network](RunSpec::has_network_of), which then need not be built again.
    pub fn with_settings_of(&self, spec: &RunSpec) -> Self {
        let settings = spec.settings_for(&self.network);
        Self { spec: spec.clone(), threads: settings.threads.or(self.threads), settings, ..self.clone() }
    }

    pub fn request(&self) -> Digest {
        self.contents.request(&self.settings)
    }

    /// The run before its first step.
    pub fn run(&self) -> Run {
        let total = self.network.graph.total();
        Run {
            traits: self.traits.clone(),
            contents: self.contents,
            settings: self.settings.clone(),
            header: Header { params: total.params, macs: total.macs, ..Header::default() },
            ..Run::default()
        }
    }
}
