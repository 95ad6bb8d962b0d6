//! Names each run by what sets it apart from the others.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Overrides, Run};

/// Everything that makes a run what it is, as text. Two runs with equal traits give equal losses.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits {
    /// With its form, such as `resnet18 mini`.
    pub model: String,
    /// Those that differ from the preset's own, such as `residual off`.
    pub toggles: Vec<String>,
    /// Knobs, sizes and training settings, but not the seed.
    pub values: Overrides,
    pub seed: u64,
}

/// A label for each run. Runs that differ only in their seed get the same one. The model is named when there are
/// several, counting the one that the runs are shown `beside`.
pub fn labels(runs: &[&Traits], beside: Option<&str>) -> Vec<String> {
    let one_model = runs.iter().map(|run| run.model.as_str()).chain(beside).all_equal();
    let by_model = runs.iter().into_group_map_by(|run| &run.model);
    let label = |run: &&Traits| {
        let varies = |key: &&String| !by_model[&run.model].iter().map(|other| other.values.get(*key)).all_equal();
        let values = run.values.keys().filter(varies).map(|key| format!("{key}={}", run.values[key]));
        let model = (!one_model).then(|| run.model.clone());
        let label = model.into_iter().chain(values).chain(run.toggles.iter().cloned()).join(", ");
        if label.is_empty() { "baseline".to_owned() } else { label }
    };
    runs.iter().map(label).collect()
}

/// Gives each run its label among the others, unless it has a name.
pub fn relabel<'a>(runs: impl IntoIterator<Item = &'a mut Run>, beside: Option<&str>) {
    let runs = runs.into_iter().collect_vec();
    let mut labels = labels(&runs.iter().map(|run| &run.traits).collect_vec(), beside);
    let origins = labels
        .iter()
        .cloned()
        .zip(&runs)
        .filter_map(|(label, run)| Some((label, run.origin?)))
        .unique()
        .into_group_map();
    for (label, run) in labels.iter_mut().zip(&runs) {
        let versions = origins.get(label).filter(|origins| origins.len() > 1);
        let version = versions.and_then(|origins| origins.iter().position(|origin| Some(*origin) == run.origin));
        label.extend(version.map(|index| format!(", version {}", index + 1)));
    }
    runs.into_iter()
        .zip(labels)
        .for_each(|(run, label)| run.label = crate::text::plain(run.name.as_ref().unwrap_or(&label)).into_owned());
}
