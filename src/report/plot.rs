//! A chart as numbers: what the screen draws in braille and a figure draws in SVG.

use std::ops::{Range, RangeInclusive};

use itertools::Itertools;

use crate::text;

#[derive(Debug, Clone, PartialEq)]
pub struct Plot {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub curves: Vec<Curve>,
    /// The points stand alone, and are not joined.
    pub is_scatter: bool,
    /// Sentences that a figure needs to be understood on its own.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Curve {
    pub label: String,
    /// Marks it on the chart and in the legend, so that colour is never the only clue.
    pub tag: String,
    /// Chooses its colour.
    pub style: usize,
    pub points: Vec<[f64; 2]>,
    /// The lowest and highest of several seeds, at each point.
    pub band: Vec<[f64; 2]>,
    /// Where it left the chart for good.
    pub diverged_at: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Plain,
    /// Whole numbers, written with K, M and G.
    Count,
    Percent,
    Year,
}

/// Its bounds are always finite and in order, and positive if it is logarithmic.
#[derive(Debug, Clone, PartialEq)]
pub struct Axis {
    pub label: String,
    pub unit: Unit,
    pub is_log: bool,
    low: f64,
    high: f64,
}

impl Axis {
    /// The smallest axis that holds `values`.
    pub fn around(label: &str, unit: Unit, is_log: bool, values: impl IntoIterator<Item = f64>) -> Self {
        let usable = values.into_iter().filter(|&value| value.is_finite() && (!is_log || value > 0.0));
        let (low, high) = usable.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        let (low, high) = match (is_log, high - low > 1e-9 * high.abs()) {
            _ if low > high => (f64::from(is_log), if is_log { 10.0 } else { 1.0 }),
            (_, true) => (low, high),
            (true, false) => (low / 2.0, high * 2.0),
            (false, false) if unit == Unit::Percent => (low - 0.05, high + 0.05),
            (false, false) => (low, low + low.abs().max(1.0)),
        };
        Self { label: label.to_owned(), unit, is_log, low, high }.within_limits()
    }

    /// A share is never below 0 or above 100%.
    fn within_limits(self) -> Self {
        if self.unit != Unit::Percent {
            return self;
        }
        let high = self.high.min(1.0);
        Self { low: if self.low < high { self.low.max(0.0) } else { high / 10.0 }, high, ..self }
    }

    /// Widened to round numbers, so that it does not shift with every new point.
    pub fn rounded(self) -> Self {
        let (low, high) = if self.is_log {
            let marks = |value: f64| [0.5, 1.0, 2.0, 5.0, 10.0].map(|times| times * 10_f64.powf(value.log10().floor()));
            let below = marks(self.low).into_iter().rfind(|&mark| mark <= self.low);
            (
                below.unwrap_or(self.low),
                marks(self.high).into_iter().find(|&mark| mark >= self.high).unwrap_or(self.high),
            )
        } else {
            let step = round_step((self.high - self.low) / 8.0);
            ((self.low / step + 1e-9).floor() * step, (self.high / step - 1e-9).ceil() * step)
        };
        Self { low, high, ..self }.within_limits()
    }

    /// With a margin, so that no point of a scatter sits on the frame.
    pub fn padded(self) -> Self {
        Self { low: self.value_at(-0.06), high: self.value_at(1.06), ..self }.within_limits()
    }

    /// With the ends that are given. One that passes the other end takes that along.
    pub fn between(&self, [low, high]: [Option<f64>; 2]) -> Self {
        let beyond = |end: f64, side: f64| match self.is_log {
            true => end * 10_f64.powf(side),
            false => end + side * (self.high - self.low).max(end.abs()),
        };
        let (low, high) = match (low, high) {
            (Some(low), None) if low >= self.high => (low, beyond(low, 1.0)),
            (None, Some(high)) if high <= self.low => (beyond(high, -1.0), high),
            _ => (low.unwrap_or(self.low), high.unwrap_or(self.high)),
        };
        Self { low, high, ..self.clone() }
    }

    fn holds(&self, value: f64) -> bool {
        (-1e-9..=1.0 + 1e-9).contains(&self.fraction(value))
    }

    fn scale(&self, value: f64) -> f64 {
        if self.is_log { value.max(f64::MIN_POSITIVE).log10() } else { value }
    }

    /// Where `value` lies: 0 at the low end and 1 at the high one.
    pub fn fraction(&self, value: f64) -> f64 {
        (self.scale(value) - self.scale(self.low)) / (self.scale(self.high) - self.scale(self.low))
    }

    pub fn value_at(&self, fraction: f64) -> f64 {
        let scaled = self.scale(self.low) + fraction * (self.scale(self.high) - self.scale(self.low));
        if self.is_log { 10_f64.powf(scaled) } else { scaled }
    }

    /// Round values within the bounds, about `most` of them at the most.
    pub fn ticks(&self, most: usize) -> Vec<f64> {
        let most = most.max(2);
        let inside = |value: &f64| self.holds(*value);
        if self.is_log && self.high / self.low >= 5.0 {
            let decades = self.low.log10().floor() as i32..=self.high.log10().ceil() as i32;
            let marks = |times: &[f64]| {
                decades
                    .clone()
                    .flat_map(|power| times.iter().map(move |times| times * 10_f64.powi(power)))
                    .filter(inside)
                    .collect::<Vec<_>>()
            };
            let fine = marks(&[1.0, 2.0, 5.0]);
            let coarse = marks(&[1.0]);
            let marks = if fine.len() <= most || coarse.len() < 2 { fine } else { coarse };
            return marks.iter().copied().step_by(marks.len().div_ceil(most).max(1)).collect();
        }
        let is_whole = matches!(self.unit, Unit::Count | Unit::Year);
        let step = round_step((self.high - self.low) / (most as f64 - 0.5)).max(f64::from(is_whole));
        let first = (self.low / step - 1e-9).ceil();
        (0..=most).map(|nth| (first + nth as f64) * step).filter(inside).collect()
    }

    /// A value as it is written on this axis.
    pub fn written(&self, value: f64) -> String {
        let trimmed = |number: String| {
            if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.').to_owned() } else { number }
        };
        let is_zoomed = !self.is_log && self.high - self.low < self.high / 20.0;
        match self.unit {
            Unit::Percent => trimmed(format!("{:.1}", 100.0 * value + 0.0)) + "%",
            Unit::Count if value >= 1e4 && !is_zoomed => {
                let (size, letter) = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M")]
                    .into_iter()
                    .find(|(size, _)| value >= size * 0.9995)
                    .unwrap_or((1e3, "K"));
                trimmed(format!("{:.2}", value / size)) + letter
            }
            Unit::Count | Unit::Year => format!("{:.0}", value + 0.0),
            Unit::Plain if value != 0.0 && !(0.000_999..1e5).contains(&value.abs()) => {
                text::figure(value).replace(".0e", "e")
            }
            Unit::Plain => trimmed(format!("{:.4}", value + 0.0)),
        }
    }
}

/// The smallest of 1, 2 and 5 times a power of ten that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|times| times * power)
        .find(|&step| step >= least * (1.0 - 1e-9))
        .unwrap_or(10.0 * power)
}

/// A label at the end of a curve: the stretch that it takes across, and how far down it would like to be.
pub struct EndLabel {
    pub across: Range<f64>,
    pub down: f64,
}

/// How far down each of `labels` goes, so that those which would collide stand `gap` apart and keep their order. They
/// must come from the top down. A label for which there is no `room` gets `None`.
pub fn stacked(labels: &[EndLabel], gap: f64, room: RangeInclusive<f64>) -> Vec<Option<f64>> {
    let mut columns: Vec<(f64, Vec<usize>)> = Vec::new();
    for index in (0..labels.len()).sorted_by(|&a, &b| labels[a].across.start.total_cmp(&labels[b].across.start)) {
        let across = &labels[index].across;
        match columns.last_mut() {
            Some((right, members)) if across.start < *right => {
                *right = right.max(across.end);
                members.push(index);
            }
            _ => columns.push((across.end, vec![index])),
        }
    }
    let mut places = vec![None; labels.len()];
    for (_, mut members) in columns {
        members.sort_unstable();
        members.truncate(((room.end() - room.start()) / gap) as usize + 1);
        let wanted = members.iter().map(|&index| labels[index].down).collect_vec();
        for (index, place) in members.into_iter().zip(spaced(&wanted, gap, &room)) {
            places[index] = Some(place);
        }
    }
    places
}

/// The nearest places to `wanted` that are `gap` apart. Neighbours that collide join in a block around their mean.
fn spaced(wanted: &[f64], gap: f64, room: &RangeInclusive<f64>) -> Vec<f64> {
    let top_of = |block: &Range<usize>| {
        let height = gap * (block.len() - 1) as f64;
        let middle = wanted[block.clone()].iter().sum::<f64>() / block.len() as f64;
        (middle - height / 2.0).min(room.end() - height).max(*room.start())
    };
    let mut blocks: Vec<Range<usize>> = Vec::new();
    for index in 0..wanted.len() {
        let mut block = index..index + 1;
        while let Some(above) = blocks.pop_if(|above| top_of(above) + gap * above.len() as f64 > top_of(&block)) {
            block.start = above.start;
        }
        blocks.push(block);
    }
    let places = |block: &Range<usize>| {
        let top = top_of(block);
        (0..block.len()).map(move |nth| top + gap * nth as f64)
    };
    blocks.iter().flat_map(places).collect()
}

impl Plot {
    /// Where a curve that diverged ends: a loss leaves the top of the chart, but an accuracy only stops.
    pub fn exit_of(&self, curve: &Curve) -> Option<[f64; 2]> {
        let x = curve.diverged_at?;
        Some(if self.y.unit == Unit::Percent {
            [x, curve.points.last().map_or(0.0, |[_, y]| *y)]
        } else {
            [x, f64::NAN]
        })
    }

    pub fn holds(&self, [x, y]: [f64; 2]) -> bool {
        self.x.holds(x) && self.y.holds(y)
    }

    /// Each curve with the point at which it ends on the x axis, the highest first.
    pub fn ends_from_the_top(&self) -> Vec<(&Curve, [f64; 2])> {
        let end =
            |curve: &Curve| curve.points.iter().copied().chain(self.exit_of(curve)).rfind(|[x, _]| self.x.holds(*x));
        let height = |[_, y]: &[f64; 2]| if y.is_nan() { f64::INFINITY } else { *y };
        let ends = self.curves.iter().filter_map(|curve| Some((curve, end(curve)?)));
        ends.sorted_by(|(_, a), (_, b)| height(b).total_cmp(&height(a))).collect()
    }

    /// The value of the curve of this style nearest to `x`, as text; `None` where the curve does not reach.
    pub fn read(&self, style: usize, x: f64) -> Option<String> {
        let points = &self.curves.iter().find(|curve| curve.style == style)?.points;
        let [at, y] = points.iter().min_by(|a, b| (a[0] - x).abs().total_cmp(&(b[0] - x).abs()))?;
        let is_near = (points[0][0]..=points[points.len() - 1][0]).contains(&x)
            || (self.x.fraction(*at) - self.x.fraction(x)).abs() < 0.01;
        is_near.then(|| if self.y.unit == Unit::Percent { format!("{:.1}%", 100.0 * y) } else { text::figure(*y) })
    }

    /// A curve's points as fractions of the axes, cut off at the edges. What is not a number goes to the top.
    pub fn place(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        [self.x.fraction(x), self.y.fraction(y)]
            .map(|fraction| if fraction.is_nan() { 1.0 } else { fraction.clamp(0.0, 1.0) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ticks_are_round() {
        let written =
            |axis: Axis, most| axis.ticks(most).into_iter().map(|tick| axis.written(tick)).collect::<Vec<_>>();
        assert_eq!(written(Axis::around("", Unit::Plain, false, [0.0, 2.3]).rounded(), 4), ["0", "1", "2"]);
        assert_eq!(written(Axis::around("", Unit::Count, false, [0.0, 1e6]), 3), ["0", "500K", "1M"]);
        assert_eq!(written(Axis::around("", Unit::Plain, true, [1e-6, 200.0]), 3), ["1e-6", "0.001", "1"]);
    }

    #[test]
    fn an_accuracy_axis_fits_its_values_and_stops_at_all_of_them() {
        let bounds = |values: &[f64]| {
            let axis = Axis::around("", Unit::Percent, false, values.iter().copied()).rounded().padded();
            [axis.low, axis.high].map(|bound| (100.0 * bound).round())
        };
        assert_eq!(
            [bounds(&[0.9, 0.999]), bounds(&[1.0]), bounds(&[0.0, 0.4])],
            [[89.0, 100.0], [95.0, 100.0], [0.0, 42.0]]
        );
    }

    #[test]
    fn end_labels_that_collide_keep_the_order_of_their_curves() {
        let label = |(left, down): (f64, f64)| EndLabel { across: left..left + 2.0, down };
        let labels = [(9.0, 0.0), (9.0, 4.0), (8.0, 4.2), (0.0, 4.3), (9.0, 4.4), (9.0, 9.0), (9.0, 9.0)].map(label);
        let places = stacked(&labels, 1.0, 0.0..=9.0).into_iter().flatten().map(f64::round).collect_vec();
        assert_eq!(places, [0.0, 3.0, 4.0, 4.0, 5.0, 8.0, 9.0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_values_give_a_usable_axis(values in prop::collection::vec(prop::num::f32::ANY, 0..4), is_log: bool) {
            let axis = Axis::around("", Unit::Plain, is_log, values.into_iter().map(f64::from)).rounded();
            prop_assert!(axis.low.is_finite() && axis.high.is_finite() && axis.low < axis.high, "{axis:?}");
            prop_assert!(axis.ticks(5).len() <= 6);
        }
    }
}
