//! Names each run by what sets it apart from the others. Labels are only ever shown: identities say which runs are alike.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Bearing, Overrides, Run, Setting};
use crate::digest::Digest;
use crate::graph::Toggle;
use crate::text;

/// A run's network and data, in the words that its user chose them by.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits {
    /// With its form, such as `resnet18 mini`.
    pub model: String,
    pub is_mini: bool,
    /// Those that differ from the preset's own, by key.
    pub toggles: IndexMap<String, bool>,
    /// The knobs, the input, the classes and the file of first weights.
    pub values: Overrides,
    pub data: String,
    /// A few words for each unsaved edit to its layers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<String>,
}

/// The latest comes first, since it is what sets a run apart from the one before.
fn edits_label(edits: &[String]) -> String {
    match edits {
        [earlier @ .., last] if earlier.len() > 2 => format!("{last}, {} earlier edits", earlier.len()),
        _ => edits.iter().rev().join(", "),
    }
}

/// Which row a run may share, as far as what was asked for decides it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RowKey {
    pub experiment: Digest,
    /// How many runs before it have the same seed too. Averaging one seed in twice would give it double weight.
    pub repeat: usize,
}

/// Gives each run its row's key, and its label among the others. The model is named when there are several, counting the
/// one that the runs are shown `beside`.
pub fn relabel<'a>(runs: impl IntoIterator<Item = &'a mut Run>, beside: Option<&str>) {
    let mut runs = runs.into_iter().collect_vec();
    let compares_incidentals = regroup(&mut runs);
    let values = runs.iter().map(|run| values(run, compares_incidentals)).collect_vec();
    let varied = varied_keys(&runs, &values);
    let names_model = !runs.iter().map(|run| run.traits.model.as_str()).chain(beside).all_equal();

    let mut labels = Vec::new();
    for (run, values) in runs.iter().zip(&values) {
        let mut parts = Vec::new();
        if names_model {
            parts.push(run.traits.model.clone());
        }
        if !run.traits.edits.is_empty() {
            parts.push(edits_label(&run.traits.edits));
        }
        for (key, value) in values {
            if varied.contains(&(run.traits.model.as_str(), key.as_str())) {
                parts.push(format!("{key}={value}"));
            }
        }
        for (key, &is_on) in &run.traits.toggles {
            let name = Toggle::from_key(key).map_or(key.as_str(), |toggle| toggle.label());
            parts.push(format!("{name} {}", if is_on { "on" } else { "off" }));
        }
        parts.extend(replanned(run));
        let label = if parts.is_empty() { "baseline".to_owned() } else { parts.join(", ") };
        labels.push(run.name.clone().unwrap_or(label));
    }
    number_versions(&runs, &mut labels);
    for (run, label) in runs.iter_mut().zip(labels) {
        run.label = text::plain(&label).into_owned();
    }
}

/// Says whether threads, devices and the like are being compared. They are when some run is there twice, with two of
/// them; otherwise seeds that happened to train on different machines belong together.
fn regroup(runs: &mut [&mut Run]) -> bool {
    let identities = runs.iter().map(|run| run.identity()).collect_vec();
    let incidentals = runs.iter().map(|run| run.settings.digest(&[Bearing::Incidental])).collect_vec();
    let compares_incidentals =
        identities.iter().zip(&incidentals).unique().count() > identities.iter().unique().count();

    let mut counts = HashMap::new();
    for (run, identity, incidental) in itertools::izip!(runs, identities, incidentals) {
        let experiment =
            if compares_incidentals { identity.experiment.digest(incidental) } else { identity.experiment };
        let count = counts.entry((experiment, identity.seed)).or_insert(0);
        run.row_key = RowKey { experiment, repeat: *count };
        *count += 1;
    }
    compares_incidentals
}

/// All that a label could say of a run, by the keys that would set it.
fn values(run: &Run, with_incidentals: bool) -> Overrides {
    let mut values = run.traits.values.clone();
    for setting in run.settings.each() {
        let value = match setting.bearing() {
            Bearing::Losses => setting.value(),
            Bearing::Incidental if with_incidentals => setting.value(),
            Bearing::DataPath => run.traits.data.clone(),
            Bearing::Seed | Bearing::Incidental => continue,
        };
        let is_hidden_by_knob = run.traits.values.contains_key(setting.key());
        let prefix = if is_hidden_by_knob { Setting::PREFIX } else { "" };
        values.insert(format!("{prefix}{}", setting.key()), value);
    }
    values
}

/// For each model, the keys on which its runs do not all agree.
fn varied_keys<'a>(runs: &'a [&mut Run], values: &'a [Overrides]) -> HashSet<(&'a str, &'a str)> {
    let mut firsts = HashMap::new();
    let mut varied = HashSet::new();
    for (run, own) in runs.iter().zip(values) {
        let model = run.traits.model.as_str();
        let first: &Overrides = firsts.entry(model).or_insert(own);
        for key in own.keys().chain(first.keys()) {
            if own.get(key) != first.get(key) {
                varied.insert((model, key.as_str()));
            }
        }
    }
    varied
}

fn replanned(run: &Run) -> Option<String> {
    let from = run.replans_that_matter().next()?.from;
    let now = run.settings.length;
    let is_shorter = discriminant(&now) == discriminant(&from) && now.amount() < from.amount();
    Some(if is_shorter { format!("shortened from {from}") } else { format!("lengthened from {from}") })
}

/// Files change under one name, so different experiments may have come to the same words.
fn number_versions(runs: &[&mut Run], labels: &mut [String]) {
    let has_its_data = |run: &Run| run.contents.data.is_some() || run.settings.data.path().is_none();
    let mut experiments = HashMap::<String, IndexSet<Digest>>::new();
    for (run, label) in runs.iter().zip(&*labels) {
        if has_its_data(run) {
            experiments.entry(label.clone()).or_default().insert(run.row_key.experiment);
        }
    }
    for (run, label) in runs.iter().zip(labels) {
        let versions = experiments.get(label).filter(|versions| versions.len() > 1);
        if let Some(index) = versions.and_then(|versions| versions.get_index_of(&run.row_key.experiment)) {
            *label = format!("{label}, version {}", index + 1);
        }
    }
}
