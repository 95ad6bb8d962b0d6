//! Runs as a list, as JSON and as CSV.

use itertools::Itertools;
use serde_json::{Value, json};

use super::numbers::{Numbers, duration};
use super::table::Table;
use crate::run::{self, Length, Run, Status, Validation};
use crate::text::figure;

/// Seeds of one experiment that have come to the same end: one row of a table, and one curve of a chart.
#[derive(Debug, Clone)]
pub struct Group<'a> {
    /// From 1. It stays the same when others are hidden.
    pub number: usize,
    pub label: String,
    pub seeds: Vec<&'a Run>,
}

pub fn groups<'a>(runs: &[&'a Run]) -> Vec<Group<'a>> {
    let mut groups = Vec::new();
    for (number, row) in (1..).zip(run::rows(runs)) {
        groups.push(Group { number, label: row.label, seeds: row.members.iter().map(|&index| runs[index]).collect() });
    }
    groups
}

/// A figure over several seeds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spread {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    /// The sample standard deviation, which one seed lacks.
    pub deviation: Option<f64>,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values = values.into_iter().collect_vec();
        let (low, high) = values.iter().copied().minmax().into_option()?;
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self { mean, low, high, deviation: (count > 1.0).then(|| (squares / (count - 1.0)).sqrt()) })
    }

    fn as_loss(self, has_deviation: bool) -> String {
        let mean = figure(self.mean);
        let decimals = mean.split_once('.').map_or(0, |(_, decimals)| decimals.len());
        match self.deviation.filter(|_| has_deviation) {
            Some(deviation) if mean.contains('e') => format!("{mean} ± {}", figure(deviation)),
            Some(deviation) => format!("{mean} ± {deviation:.decimals$}"),
            None => mean,
        }
    }

    fn as_accuracy(self, has_deviation: bool) -> String {
        match self.deviation.filter(|_| has_deviation) {
            Some(deviation) => format!("{:.1}% ± {:.1}", 100.0 * self.mean, 100.0 * deviation),
            None => format!("{:.1}%", 100.0 * self.mean),
        }
    }
}

/// `diverged at step N`, with the earliest of the seeds' steps, if they did.
pub fn divergence(seeds: &[&Run]) -> Option<String> {
    let first = seeds.iter().filter(|run| run.has_diverged()).map(|run| run.metrics.steps()).min()?;
    Some(format!("diverged at step {first}"))
}

pub fn loss(seeds: &[&Run]) -> Option<Spread> {
    Spread::of(seeds.iter().filter_map(|run| run.metrics.final_loss()))
}

pub fn accuracy(seeds: &[&Run]) -> Option<Spread> {
    Spread::of(seeds.iter().filter_map(|run| val_accuracy(run)))
}

fn val_accuracy(run: &Run) -> Option<f64> {
    run.metrics.val_accuracy().filter(|_| !run.has_diverged())
}

pub const HEADINGS: [&str; 8] = ["run", ">seeds", ">params", ">MACs", ">steps", ">final loss", ">accuracy", ">time"];

/// One row under [`HEADINGS`]: the mean over the seeds, with their deviation if there is room for that.
pub fn row(Group { label, seeds, .. }: &Group<'_>, numbers: Numbers, has_deviation: bool) -> Vec<String> {
    let none = || "–".to_owned();
    let time = Spread::of(seeds.iter().map(|run| run.metrics.seconds())).map_or_else(none, |time| duration(time.mean));
    vec![
        label.clone(),
        seeds.len().to_string(),
        numbers.count(seeds[0].header.params),
        numbers.count(seeds[0].header.macs),
        numbers.count(seeds.iter().map(|run| run.metrics.steps()).max().unwrap_or(0)),
        divergence(seeds).or_else(|| loss(seeds).map(|loss| loss.as_loss(has_deviation))).unwrap_or_else(none),
        accuracy(seeds).map_or_else(none, |accuracy| accuracy.as_accuracy(has_deviation)),
        time,
    ]
}

/// A last column says which rows are not results, if any is not.
pub fn table(groups: &[Group<'_>], numbers: Numbers) -> Table {
    let has_unfinished = groups.iter().any(|group| !group.seeds[0].status.is_over());
    let mut table = Table::new(HEADINGS.into_iter().chain(has_unfinished.then_some("status")));
    for group in groups {
        let mut cells = row(group, numbers, true);
        if has_unfinished {
            cells.push(standing(group.seeds[0]));
        }
        table.rows.push(cells);
    }
    table
}

fn standing(run: &Run) -> String {
    match run.status {
        Status::Queued | Status::Finished | Status::Diverged => run.status.word().to_owned(),
        Status::Running | Status::Stopped | Status::Failed => {
            format!("{} at {}%", run.status.word(), (100.0 * run.progress()).floor())
        }
    }
}

/// `step 120/400`, or with no planned number of steps, `step 120`.
pub fn step(run: &Run) -> String {
    match run.length() {
        Length::Steps(planned) => format!("step {}/{planned}", run.metrics.steps()),
        Length::Epochs(_) | Length::Seconds(_) => format!("step {}", run.metrics.steps()),
    }
}

/// A line for each row, from its first seed.
pub fn readings(groups: &[Group<'_>]) -> String {
    let mut lines = String::new();
    for group in groups {
        if let Some(reading) = group.seeds[0].reading() {
            lines += &format!("{}: {}\n", group.label, reading.text);
        }
    }
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

/// The shortest decimal that is still the same single-precision number; `null` if it is not finite.
fn number(value: f32) -> Value {
    value.to_string().parse::<f64>().map_or(Value::Null, Value::from)
}

pub fn json(runs: &[&Run]) -> Value {
    let validation = |found: &Validation| json!({"step": found.step, "loss": number(found.loss), "accuracy": number(found.accuracy)});
    let run = |run: &&Run| {
        let Run { label, traits, settings, header, metrics, .. } = run;
        json!({
            "label": label,
            "model": traits.model,
            "seed": settings.seed,
            "status": run.status,
            "reason": run.reason,
            "folder": run.folder.as_ref().map(|folder| folder.to_string_lossy()),
            "params": header.params,
            "macs": header.macs,
            "device": header.device,
            "seconds": metrics.seconds(),
            "losses": metrics.losses.iter().copied().map(number).collect_vec(),
            "val_accuracy": val_accuracy(run).map(|accuracy| number(accuracy as f32)),
            "val_images": header.val_images,
            "diverged_at": run.has_diverged().then(|| metrics.steps()),
            "reading": run.reading().map(|reading| json!({"faults": reading.faults, "text": reading.text, "evidence": reading.evidence})),
            "genotype": run.genotype().as_ref().map(crate::preset::genotype_data),
            "kept": run.best_validation().as_ref().map(validation),
            "validations": metrics.validations.iter().map(validation).collect_vec(),
        })
    };
    json!({ "runs": runs.iter().map(run).collect_vec() })
}

fn cell(value: f32) -> String {
    if value.is_finite() { format!("{value:?}") } else { String::new() }
}

/// A row of plain numbers for each run.
pub fn figures(runs: &[&Run]) -> Table {
    let headings =
        ["run", "seed", "params", "macs", "steps", "diverged_at", "final_loss", "val_accuracy", "seconds", "status"];
    let mut table = Table::new(headings);
    let real = |value: Option<f64>| value.map(|value| cell(value as f32)).unwrap_or_default();
    for run in runs {
        let steps = run.metrics.steps().to_string();
        table.rows.push(vec![
            run.label.clone(),
            run.settings.seed.to_string(),
            run.header.params.to_string(),
            run.header.macs.to_string(),
            steps.clone(),
            if run.has_diverged() { steps } else { String::new() },
            real(run.metrics.final_loss()),
            real(val_accuracy(run)),
            real(Some(run.metrics.seconds())),
            run.status.word().to_owned(),
        ]);
    }
    table
}

/// A row for each step of each run.
pub fn curves(runs: &[&Run]) -> Table {
    let mut table = Table::new(["run", "seed", "step", "seconds", "loss", "accuracy", "val_loss", "val_accuracy"]);
    for Run { label, settings, metrics, .. } in runs {
        for (step, &loss, &accuracy, seconds) in
            itertools::izip!(1.., &*metrics.losses, &*metrics.accuracies, &metrics.times)
        {
            let place = metrics.validations.binary_search_by_key(&step, |found| found.step);
            let found = place.ok().map(|index| metrics.validations[index]);
            table.rows.push(vec![
                label.clone(),
                settings.seed.to_string(),
                step.to_string(),
                format!("{seconds:.6}"),
                cell(loss),
                cell(accuracy),
                found.map(|found| cell(found.loss)).unwrap_or_default(),
                found.map(|found| cell(found.accuracy)).unwrap_or_default(),
            ]);
        }
    }
    table
}

/// A row for each layer at each step that was measured.
pub fn statistics(runs: &[&Run]) -> Table {
    let mut table =
        Table::new(["run", "seed", "step", "depth", "layer", "gradient_norm", "activation_std", "dead_share"]);
    for Run { label, settings, header, metrics, .. } in runs {
        for snapshot in &metrics.snapshots {
            for (depth, name, layer) in itertools::izip!(1_usize.., &header.layers, &snapshot.layers) {
                table.rows.push(vec![
                    label.clone(),
                    settings.seed.to_string(),
                    snapshot.step.to_string(),
                    depth.to_string(),
                    name.clone(),
                    cell(layer.gradient),
                    cell(layer.spread),
                    cell(layer.dead),
                ]);
            }
        }
    }
    table
}
