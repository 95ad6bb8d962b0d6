//! The charts of a set of runs: curves, cost against accuracy, and each block's statistics by depth.

use std::ops::Range;

use clap::ValueEnum;
use itertools::Itertools;

use super::plot::{Axis, Curve, Plot, Unit};
use super::runs::{Group, Spread};
use crate::run::{LayerStatistics, Length, Run, Snapshot};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum)]
pub enum Metric {
    #[default]
    Loss,
    ValLoss,
    Accuracy,
    ValAccuracy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum)]
pub enum Along {
    #[default]
    Steps,
    Time,
    /// Forward MACs over all the samples seen
    Macs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum)]
pub enum CostAxis {
    #[default]
    Macs,
    Params,
    Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Measure {
    Gradient,
    Spread,
    Dead,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum)]
pub enum Smoothing {
    Off,
    #[default]
    Light,
    Heavy,
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct CurveOptions {
    pub metric: Metric,
    pub along: Along,
    pub is_log: bool,
    pub smoothing: Smoothing,
    /// The part of the x axis to show, as fractions of it.
    pub window: Option<[f64; 2]>,
}

impl Group<'_> {
    /// `samples` gives each point's x and every seed's y.
    fn curve(&self, samples: impl IntoIterator<Item = (f64, Vec<f64>)>) -> Curve {
        let spreads = samples.into_iter().filter_map(|(x, values)| Some((x, Spread::of(values)?))).collect_vec();
        Curve {
            label: self.label.clone(),
            tag: self.number.to_string(),
            style: self.number - 1,
            points: spreads.iter().map(|(x, spread)| [*x, spread.mean]).collect(),
            band: spreads
                .iter()
                .filter(|_| self.seeds.len() > 1)
                .map(|(_, spread)| [spread.low, spread.high])
                .collect(),
            diverged_at: None,
        }
    }

    fn longest(&self) -> &Run {
        self.seeds.iter().copied().max_by_key(|run| run.metrics.steps()).unwrap_or(self.seeds[0])
    }
}

/// What the bands are, if there are any.
fn seed_notes(groups: &[Group<'_>], is_scatter: bool) -> Vec<String> {
    let note = match (groups.iter().map(|group| group.seeds.len()).minmax().into_option(), is_scatter) {
        (None | Some((_, 1)), _) => return Vec::new(),
        (Some((fewest, most)), false) if fewest == most => {
            format!("Each line is the mean of {most} seeds, and its band spans the lowest to the highest.")
        }
        (Some((fewest, most)), true) if fewest == most => {
            format!("Each dot is the mean of {most} seeds, and its bar spans the lowest to the highest.")
        }
        (Some((_, most)), false) => {
            format!("Each line is the mean of up to {most} seeds, and its band spans the lowest to the highest.")
        }
        (Some((_, most)), true) => {
            format!("Each dot is the mean of up to {most} seeds, and its bar spans the lowest to the highest.")
        }
    };
    vec![note]
}

impl Along {
    /// Where a run is after `steps` steps.
    fn x(self, run: &Run, steps: u64) -> f64 {
        match self {
            Self::Steps => steps as f64,
            Self::Time => {
                steps.checked_sub(1).and_then(|last| run.metrics.times.get(last as usize)).copied().unwrap_or(0.0)
            }
            Self::Macs => steps as f64 * run.settings.batch as f64 * run.header.macs as f64,
        }
    }

    /// The steps that a run has taken by `x`.
    fn steps(self, run: &Run, x: f64) -> usize {
        match self {
            Self::Time => run.metrics.times.partition_point(|&time| time <= x),
            _ => (x / self.x(run, 1).max(1.0)).round() as usize,
        }
    }
}

impl CurveOptions {
    pub fn title(&self) -> &'static str {
        ["training loss", "validation loss", "training accuracy", "validation accuracy"][self.metric as usize]
    }

    fn is_loss(&self) -> bool {
        matches!(self.metric, Metric::Loss | Metric::ValLoss)
    }

    /// The whole x axis. A short run's is its planned length, so that the curve grows across a still chart.
    fn whole_axis(&self, groups: &[Group<'_>]) -> Axis {
        let end = |run: &&Run| match (self.along, run.length()) {
            (Along::Steps | Along::Macs, Length::Steps(planned)) if run.metrics.diverged_at().is_none() => {
                self.along.x(run, planned.min((run.metrics.steps() / 1000 + 1).next_power_of_two() * 1000))
            }
            _ => self.along.x(run, run.metrics.steps()),
        };
        let (label, unit) =
            [("step", Unit::Count), ("seconds", Unit::Plain), ("MACs spent", Unit::Count)][self.along as usize];
        let axis = Axis::around(label, unit, false, groups.iter().flat_map(|group| &group.seeds).map(end).chain([0.0]));
        if self.along == Along::Time { axis.rounded() } else { axis }
    }

    /// A run's value around step `step`, where each point of the chart stands for `stride` steps.
    fn value(&self, run: &Run, step: usize, stride: usize, shown_steps: usize) -> Option<f64> {
        let metrics = &run.metrics;
        let finite = metrics.losses.len() - usize::from(metrics.diverged_at().is_some());
        let series = match self.metric {
            Metric::Loss => &metrics.losses,
            Metric::Accuracy => &metrics.accuracies,
            Metric::ValLoss | Metric::ValAccuracy => {
                let found = metrics
                    .validations
                    .binary_search_by_key(&(step as u64), |found| found.step)
                    .ok()
                    .map(|index| metrics.validations[index])?;
                return Some(if self.is_loss() { found.loss } else { found.accuracy }.into());
            }
        };
        let index = step.checked_sub(1).filter(|&index| index < finite)?;
        let smooth = [0, shown_steps.div_ceil(60), shown_steps.div_ceil(15)][self.smoothing as usize];
        // The window is centred, and shrinks at the start, where the loss falls too fast for a lopsided one.
        let reach = smooth.max(stride / 2).min(index);
        series.mean(index - reach..finite.min(index + reach + 1))
    }

    /// At most about `points` points for each curve, however long the runs are.
    pub fn plot(&self, groups: &[Group<'_>], points: usize) -> Plot {
        let whole = self.whole_axis(groups);
        let x = Axis::around(
            &whole.label,
            whole.unit,
            false,
            self.window.unwrap_or([0.0, 1.0]).map(|end| whole.value_at(end)),
        );
        let curve = |group: &Group<'_>| {
            let lead = group.longest();
            let [first, last] = [0.0, 1.0].map(|end| self.along.steps(lead, x.value_at(end)));
            let shown = last.saturating_sub(first);
            let last = last.min(lead.metrics.losses.len());
            let stride = shown.div_ceil(points.max(1)).max(1);
            let steps = match self.metric {
                Metric::Loss | Metric::Accuracy => (first.max(1)..last).step_by(stride).chain([last]).collect_vec(),
                Metric::ValLoss | Metric::ValAccuracy => {
                    let all = &lead.metrics.validations;
                    let inside = &all[all.partition_point(|found| (found.step as usize) < first)..];
                    let inside = &inside[..inside.partition_point(|found| found.step as usize <= last)];
                    inside
                        .iter()
                        .rev()
                        .step_by(inside.len().div_ceil(points.max(1)).max(1))
                        .rev()
                        .map(|found| found.step as usize)
                        .collect()
                }
            };
            let values =
                |step: usize| group.seeds.iter().filter_map(|run| self.value(run, step, stride, shown)).collect();
            let diverged_at = group
                .seeds
                .iter()
                .filter_map(|run| Some(self.along.x(run, run.metrics.diverged_at()?)))
                .reduce(f64::min);
            let diverged_at = diverged_at.filter(|&at| (0.0..=1.0).contains(&x.fraction(at)));
            Curve {
                diverged_at,
                ..group.curve(steps.into_iter().map(|step| (self.along.x(lead, step as u64), values(step))))
            }
        };
        let curves = groups.iter().map(curve).collect_vec();
        let mut notes = seed_notes(groups, false);
        if self.smoothing != Smoothing::Off && matches!(self.metric, Metric::Loss | Metric::Accuracy) {
            notes.push("Curves are smoothed with a moving average.".to_owned());
        }
        Plot { title: self.title().to_owned(), y: self.y_axis(groups, &curves), x, curves, is_scatter: false, notes }
    }

    /// A loss that blows up runs off the top, and leaves the others their room.
    fn y_axis(&self, groups: &[Group<'_>], curves: &[Curve]) -> Axis {
        let values = || {
            curves
                .iter()
                .flat_map(|curve| curve.points.iter().map(|[_, y]| *y).chain(curve.band.iter().flatten().copied()))
        };
        let zero = self.window.is_none().then_some(0.0);
        if !self.is_loss() {
            return Axis::around(self.title(), Unit::Percent, self.is_log, values()).rounded();
        }
        let chance = groups.iter().map(|group| (group.seeds[0].header.classes.max(2) as f64).ln()).fold(0.0, f64::max);
        let ceiling = values().reduce(f64::min).unwrap_or(0.0).max(chance) * if self.is_log { 4.0 } else { 1.2 };
        Axis::around(
            self.title(),
            Unit::Plain,
            self.is_log,
            values().map(|value| value.min(ceiling)).chain(zero).chain(zero.map(|_| chance)),
        )
        .rounded()
    }
}

/// Validation accuracy against what it cost.
pub fn scatter(groups: &[Group<'_>], cost_axis: CostAxis) -> Plot {
    let cost =
        |run: &&Run| [run.header.macs as f64, run.header.params as f64, run.metrics.seconds()][cost_axis as usize];
    let point = |group: &Group<'_>| {
        let x = Spread::of(group.seeds.iter().map(cost)).map_or(0.0, |cost| cost.mean);
        group.curve([(x, group.seeds.iter().filter_map(|run| run.metrics.val_accuracy()).collect())])
    };
    let curves = groups.iter().map(point).collect_vec();
    let along = |axis: usize| curves.iter().flat_map(|curve| &curve.points).map(move |point| point[axis]);
    let (label, unit) =
        [("MACs", Unit::Count), ("parameters", Unit::Count), ("seconds", Unit::Plain)][cost_axis as usize];
    let x = Axis::around(
        label,
        unit,
        cost_axis != CostAxis::Time,
        along(0).chain((cost_axis == CostAxis::Time).then_some(0.0)),
    )
    .rounded()
    .padded();
    let y = Axis::around(
        "validation accuracy",
        Unit::Percent,
        false,
        along(1).chain(curves.iter().flat_map(|curve| curve.band.concat())),
    );
    let notes = seed_notes(groups, true);
    Plot { title: format!("accuracy against {label}"), x, y: y.rounded().padded(), curves, is_scatter: true, notes }
}

impl Measure {
    pub const ALL: [Self; 3] = [Self::Gradient, Self::Spread, Self::Dead];

    pub fn title(self) -> &'static str {
        ["gradient norm", "activation spread", "dead channels"][self as usize]
    }

    /// Of a block: the root mean square of its layers' gradient norms, the spread that it passes on, or its mean share of dead channels.
    fn of(self, layers: &[LayerStatistics]) -> f64 {
        let mean = |value: fn(&LayerStatistics) -> f64| layers.iter().map(value).sum::<f64>() / layers.len() as f64;
        match self {
            Self::Gradient => mean(|layer| f64::from(layer.gradient).powi(2)).sqrt(),
            Self::Spread => layers.last().map_or(f64::NAN, |layer| layer.spread.into()),
            Self::Dead => mean(|layer| layer.dead.into()),
        }
    }
}

/// The last snapshot of a run that is no later than `step`; with no step, its latest.
pub fn snapshot(run: &Run, step: Option<u64>) -> Option<&Snapshot> {
    let all = &run.metrics.snapshots;
    all[..all.partition_point(|snapshot| step.is_none_or(|step| snapshot.step <= step))].last()
}

/// The block that a layer's name puts it in: `layer1.0` for `layer1.0.conv1`, and `stem` for `stem.conv`. It goes by
/// names since they are all that a stored run knows of its layers.
fn block_of(layer: &str) -> &str {
    let is_number = |word: &str| word.parse::<usize>().is_ok();
    let Some((outer, own)) = layer.rsplit_once('.') else { return layer };
    // Each word of the outer name, with the name up to its end.
    let ends = outer.match_indices('.').map(|(dot, _)| dot).chain([outer.len()]);
    let mut words = outer.split('.').zip(ends.map(|end| &outer[..end]));
    let numbers = words.clone().skip_while(|(word, _)| !is_number(word)).take_while(|(word, _)| is_number(word));
    let numbered = numbers.last().or_else(|| words.find(|(word, _)| word.contains(char::is_numeric)));
    match numbered {
        Some((_, block)) => block,
        None if is_number(own) => layer,
        None => outer,
    }
}

/// Ranges of `layers`. Where blocks would be too few to show a trend, each layer is one; and where they would be too
/// many to draw apart, neighbours go together.
fn blocks(layers: &[String]) -> Vec<Range<usize>> {
    const FEWEST: usize = 4;
    const MOST: usize = 300;
    let named = layers.iter().map(|layer| block_of(layer)).enumerate();
    let mut starts = named.dedup_by(|a, b| a.1 == b.1).map(|(index, _)| index).collect_vec();
    if starts.len() < FEWEST {
        starts = (0..layers.len()).collect();
    }
    let kept = starts.iter().copied().step_by(starts.len().div_ceil(MOST).max(1));
    kept.chain([layers.len()]).tuple_windows().map(|(start, end)| start..end).collect()
}

/// One statistic of every block, from the input to the output. Within a block it rises and falls with each layer's
/// part, which would hide the trend.
pub fn by_depth(groups: &[Group<'_>], measure: Measure, step: Option<u64>) -> Plot {
    let is_log = measure != Measure::Dead;
    let curve = |group: &Group<'_>| {
        let snapshots = group.seeds.iter().filter_map(|run| snapshot(run, step)).collect_vec();
        let values = |block: &Range<usize>| {
            let layers = snapshots.iter().filter_map(|snapshot| snapshot.layers.get(block.clone()));
            // A logarithmic axis has no place for a gradient that is exactly zero.
            let is_drawn = |&value: &f64| value.is_finite() && (!is_log || value > 0.0);
            layers.map(|layers| measure.of(layers)).filter(is_drawn).collect()
        };
        let names = &group.seeds[0].header.layers;
        let hidden = snapshots.first().map_or(0, |snapshot| snapshot.hidden().len()).min(names.len());
        group.curve(blocks(&names[..hidden]).iter().map(|block| (block.end as f64, values(block))))
    };
    let curves = groups.iter().map(curve).collect_vec();
    let depth = groups.iter().map(|group| group.seeds[0].header.layers.len()).max().unwrap_or(0);
    let values = curves.iter().flat_map(|curve| curve.points.iter().map(|[_, y]| *y));
    let y = match is_log {
        true => Axis::around(measure.title(), Unit::Plain, true, values.map(|value| value.clamp(1e-12, 1e9))),
        false => Axis::around(measure.title(), Unit::Percent, false, values.chain([0.0, 0.1])),
    };
    let when = step.map_or_else(|| "now".to_owned(), |step| format!("at step {step}"));
    let x = Axis::around("layer", Unit::Count, false, [1.0, depth as f64]);
    let mut notes = seed_notes(groups, false);
    notes.push("Each point is a block, at the depth of its last layer.".to_owned());
    Plot { title: format!("{} {when}", measure.title()), x, y: y.rounded(), curves, is_scatter: false, notes }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::runs::groups;
    use crate::run::Record;

    fn run(losses: impl IntoIterator<Item = f32>) -> Run {
        let mut run = Run::default();
        for loss in losses {
            run.metrics.push(Record::Step { loss, accuracy: 0.0, seconds: 0.0 });
        }
        run.settings.length = Length::Steps(run.metrics.steps());
        run
    }

    #[test]
    fn smoothing_leaves_a_straight_line_where_it_is() {
        let run = run((0..1_000_000).map(|step| 2.0 - step as f32 * 1e-6));
        let plot = CurveOptions { smoothing: Smoothing::Heavy, ..Default::default() }.plot(&groups(&[&run]), 200);
        let points = &plot.curves[0].points;
        assert_eq!((points.len(), points[0]), (201, [1.0, 2.0]));
        assert!(points[..180].iter().all(|[step, loss]| (loss - (2.0 - step * 1e-6)).abs() < 1e-5));
    }

    #[test]
    fn a_layers_name_gives_its_block() {
        for (layer, block) in [
            ("layer2.0.downsample.0", "layer2.0"),
            ("features.2.1.block.0.0", "features.2.1"),
            ("features.denseblock1.denselayer2.conv1", "features.denseblock1"),
            ("inception3a.branch2.reduce", "inception3a"),
            ("stem.conv", "stem"),
            ("features.3", "features.3"),
            ("conv1", "conv1"),
        ] {
            assert_eq!(block_of(layer), block);
        }
    }

    #[test]
    fn seeds_show_as_a_mean_with_its_range() {
        let seeds = [run([1.0, 1.0]), run([3.0, 2.0])];
        let plot =
            CurveOptions { smoothing: Smoothing::Off, ..Default::default() }.plot(&groups(&[&seeds[0], &seeds[1]]), 9);
        assert_eq!(plot.curves[0].points, [[1.0, 2.0], [2.0, 1.5]]);
        assert_eq!(plot.curves[0].band, [[1.0, 3.0], [1.0, 2.0]]);
    }

    #[test]
    fn a_blow_up_leaves_the_other_curves_readable() {
        let good = run([0.7, 0.5, 0.3, 0.2]);
        let bad = Run { label: "bad".into(), ..run([90.0, 1e30, f32::NAN]) };
        let plot = CurveOptions::default().plot(&groups(&[&good, &bad]), 9);
        assert!(plot.y.value_at(1.0) <= 1.0 && plot.curves[1].diverged_at == Some(3.0), "{plot:?}");
    }
}
