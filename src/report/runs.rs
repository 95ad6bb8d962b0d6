//! Runs as a list, as JSON and as CSV.

use itertools::Itertools;
use serde_json::{Value, json};

use super::numbers::{Numbers, duration};
use super::table::Table;
use crate::run::Run;
use crate::text::figure;

/// Runs that differ only in their seed, in the order in which each label first appears.
pub fn by_label<'a>(runs: &[&'a Run]) -> Vec<Vec<&'a Run>> {
    let mut groups = indexmap::IndexMap::<&str, Vec<&Run>>::new();
    runs.iter().for_each(|&run| groups.entry(&run.label).or_default().push(run));
    groups.into_values().collect()
}

/// A figure over several seeds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spread {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values = values.into_iter().collect_vec();
        let (low, high) = values.iter().copied().minmax().into_option()?;
        Some(Self { mean: values.iter().sum::<f64>() / values.len() as f64, low, high })
    }

    fn written(self, number: impl Fn(f64) -> String) -> String {
        let [mean, low, high] = [self.mean, self.low, self.high].map(number);
        if low == high { mean } else { format!("{mean} ({low}–{high})") }
    }
}

/// `diverged at step N`, if any of the seeds did.
pub fn divergence(seeds: &[&Run]) -> Option<String> {
    let steps = seeds.iter().filter_map(|run| run.metrics.diverged_at()).collect_vec();
    let some = if steps.len() < seeds.len() { format!("{} of {} ", steps.len(), seeds.len()) } else { String::new() };
    steps.iter().min().map(|first| format!("{some}diverged at step {first}"))
}

pub fn loss(seeds: &[&Run]) -> Option<Spread> {
    Spread::of(seeds.iter().filter_map(|run| run.metrics.final_loss()))
}

pub fn accuracy(seeds: &[&Run]) -> Option<Spread> {
    Spread::of(seeds.iter().filter_map(|run| run.metrics.val_accuracy()))
}

pub const HEADINGS: [&str; 8] = ["run", ">seeds", ">params", ">MACs", ">steps", ">final loss", ">accuracy", ">time"];

/// One row under [`HEADINGS`]: the mean over `seeds`, with the range.
pub fn row(seeds: &[&Run], numbers: Numbers) -> Vec<String> {
    let (first, none) = (seeds[0], || "–".to_owned());
    let time = Spread::of(seeds.iter().map(|run| run.metrics.seconds())).map_or_else(none, |time| duration(time.mean));
    vec![
        first.label.clone(),
        seeds.iter().map(|run| run.settings.seed).unique().count().to_string(),
        numbers.count(first.header.params),
        numbers.count(first.header.macs),
        numbers.count(seeds.iter().map(|run| run.metrics.steps()).max().unwrap_or(0)),
        divergence(seeds).or_else(|| loss(seeds).map(|loss| loss.written(figure))).unwrap_or_else(none),
        accuracy(seeds).map_or_else(none, |accuracy| accuracy.written(|share| format!("{:.1}%", 100.0 * share))),
        time,
    ]
}

pub fn table(runs: &[&Run], numbers: Numbers) -> Table {
    Table { rows: by_label(runs).iter().map(|seeds| row(seeds, numbers)).collect(), ..Table::new(HEADINGS) }
}

/// A line for each label, from its first seed.
pub fn readings(runs: &[&Run]) -> String {
    let lines = by_label(runs)
        .into_iter()
        .filter_map(|seeds| Some(format!("{}: {}\n", seeds[0].label, seeds[0].reading()?.text)));
    Some(lines.collect::<String>())
        .filter(|lines| !lines.is_empty())
        .map_or_else(String::new, |lines| format!("\n{lines}"))
}

/// The shortest decimal that is still the same single-precision number; `null` if it is not finite.
fn number(value: f32) -> Value {
    value.to_string().parse::<f64>().map_or(Value::Null, Value::from)
}

pub fn json(runs: &[&Run]) -> Value {
    let run = |run: &&Run| {
        let Run { label, traits, settings, header, metrics, .. } = run;
        json!({
            "label": label,
            "model": traits.model,
            "seed": settings.seed,
            "params": header.params,
            "macs": header.macs,
            "device": header.device,
            "seconds": metrics.seconds(),
            "losses": metrics.losses.iter().copied().map(number).collect_vec(),
            "val_accuracy": metrics.val_accuracy().map(|accuracy| number(accuracy as f32)),
            "diverged_at": metrics.diverged_at(),
            "reading": run.reading().map(|reading| json!({"faults": reading.faults, "text": reading.text})),
            "genotype": run.genotype().as_ref().map(crate::preset::genotype_data),
            "validations": metrics.validations.iter().map(|found| json!({"step": found.step, "loss": number(found.loss), "accuracy": number(found.accuracy)})).collect_vec(),
        })
    };
    json!({ "runs": runs.iter().map(run).collect_vec() })
}

fn cell(value: f32) -> String {
    if value.is_finite() { format!("{value:?}") } else { String::new() }
}

/// A row of plain numbers for each run.
pub fn figures(runs: &[&Run]) -> Table {
    let row = |Run { label, settings, header, metrics, .. }: &&Run| {
        let counts =
            [Some(settings.seed), Some(header.params), Some(header.macs), Some(metrics.steps()), metrics.diverged_at()];
        let counts = counts.map(|count| count.map(|count| count.to_string()).unwrap_or_default());
        let reals = [metrics.final_loss(), metrics.val_accuracy(), Some(metrics.seconds())];
        [label.clone()]
            .into_iter()
            .chain(counts)
            .chain(reals.map(|real| cell(real.unwrap_or(f64::NAN) as f32)))
            .collect()
    };
    let headings = ["run", "seed", "params", "macs", "steps", "diverged_at", "final_loss", "val_accuracy", "seconds"];
    Table { rows: runs.iter().map(row).collect(), ..Table::new(headings) }
}

/// A row for each step of each run.
pub fn curves(runs: &[&Run]) -> Table {
    let mut table = Table::new(["run", "seed", "step", "seconds", "loss", "accuracy", "val_loss", "val_accuracy"]);
    for Run { label, settings, metrics, .. } in runs {
        for (step, (&loss, &accuracy, seconds)) in
            (1_u64..).zip(itertools::izip!(&*metrics.losses, &*metrics.accuracies, &metrics.times))
        {
            let found = metrics
                .validations
                .binary_search_by_key(&step, |found| found.step)
                .map(|index| metrics.validations[index]);
            let [val_loss, val_accuracy] =
                found.map(|found| [found.loss, found.accuracy].map(cell)).unwrap_or_default();
            let place = [label.clone(), settings.seed.to_string(), step.to_string(), format!("{seconds:.6}")];
            table.rows.push([place, [cell(loss), cell(accuracy), val_loss, val_accuracy]].concat());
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
            for (depth, (name, layer)) in (1_usize..).zip(header.layers.iter().zip(&snapshot.layers)) {
                let place = [
                    label.clone(),
                    settings.seed.to_string(),
                    snapshot.step.to_string(),
                    depth.to_string(),
                    name.clone(),
                ];
                table
                    .rows
                    .push(place.into_iter().chain([layer.gradient, layer.spread, layer.dead].map(cell)).collect());
            }
        }
    }
    table
}
