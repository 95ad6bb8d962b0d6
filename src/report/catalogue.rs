//! The built-in presets side by side.

use std::sync::LazyLock;

use serde::Serialize;

use super::numbers::Numbers;
use super::plot::{Axis, Curve, Plot, Unit};
use super::published::{self, IMAGENET, Published};
use super::table::Table;
use crate::graph::{Graph, Shape};
use crate::preset::{self, Choices, Preset};

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub year: Option<u32>,
    pub input: [usize; 3],
    pub params: u64,
    pub macs: u64,
    pub about: String,
    pub published: Option<Published>,
}

/// Every preset, built once. They are in the order of their names.
pub fn entries() -> &'static [Entry] {
    static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| preset::names().into_iter().filter_map(entry).collect());
    &ENTRIES
}

fn entry(name: &'static str) -> Option<Entry> {
    let preset = Preset::built_in(name).ok()?;
    let graph = preset.build(&Choices::default()).ok()?.graph;
    let about = preset.about;
    let total = graph.total();
    Some(Entry {
        name,
        year: about.year,
        input: graph.input().chw(),
        params: total.params,
        macs: total.macs,
        about: about.idea,
        published: published::of(name),
    })
}

/// The last two columns say what the accuracy was measured on, and by whom.
pub fn table<'a>(entries: impl IntoIterator<Item = &'a Entry>, numbers: Numbers) -> Table {
    let mut table = Table::new(["preset", ">year", ">input", ">params", ">MACs", ">top-1", "on", "source"]);
    for entry in entries {
        let mut row = vec![
            entry.name.to_owned(),
            entry.year.map(|year| year.to_string()).unwrap_or_default(),
            Shape::new(entry.input).to_string(),
            numbers.count(entry.params),
            numbers.count(entry.macs),
        ];
        if let Some(Published { top1, data, source }) = entry.published {
            let top1 = if numbers == Numbers::Bare { top1.to_string() } else { format!("{top1:.1}%") };
            row.extend([top1, data.to_owned(), source.to_owned()]);
        }
        row.resize(table.columns.len(), String::new());
        table.rows.push(row);
    }
    table
}

/// The preset that a network is best set beside: one for the same input, of its family, no newer, and near it in cost.
pub fn rival(name: &str, graph: &Graph) -> Option<&'static Entry> {
    let family = |name: &str| name.to_lowercase().chars().take_while(char::is_ascii_alphabetic).collect::<String>();
    let ratio = |a: u64, b: u64| (a.max(1) as f64 / b.max(1) as f64).ln().abs();
    let total = graph.total();
    let year = entries().iter().find(|entry| entry.name == name).and_then(|entry| entry.year);
    let distance = |entry: &Entry| {
        let of_input = 8.0 * ratio(entry.input[1] as u64, graph.input().size()[0] as u64);
        let of_family = if family(entry.name) == family(name) { 0.0 } else { 2.0 };
        let of_year = if year.is_some() && entry.year > year { 1.0 } else { 0.0 };
        of_input + of_family + of_year + ratio(entry.macs, total.macs)
    };
    let others = entries().iter().filter(|entry| entry.params != total.params && entry.name != name);
    others.min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Figure {
    Year,
    Accuracy,
    Params,
    Macs,
}

impl Figure {
    pub fn label(self) -> &'static str {
        ["year", "ImageNet accuracy", "parameters", "MACs"][self as usize]
    }

    fn of(self, entry: &Entry) -> Option<f64> {
        match self {
            Self::Year => entry.year.map(f64::from),
            // Accuracy on other data is no match for it.
            Self::Accuracy => entry.published.filter(|found| found.data == IMAGENET).map(|found| found.top1 / 100.0),
            Self::Params => Some(entry.params as f64),
            Self::Macs => Some(entry.macs as f64),
        }
    }
}

/// From the least, but for accuracy, which has the best first.
pub fn sorted(by: Figure) -> Vec<&'static Entry> {
    let sign = if by == Figure::Accuracy { -1.0 } else { 1.0 };
    let key = |entry: &Entry| sign * by.of(entry).unwrap_or(0.0);
    let mut sorted: Vec<_> = entries().iter().collect();
    sorted.sort_by(|a, b| key(a).total_cmp(&key(b)));
    sorted
}

/// A point for each preset that has both figures, tagged with its name.
pub fn plot(entries: &[&Entry], x: Figure, y: Figure) -> Plot {
    let mut curves = Vec::new();
    for (style, entry) in entries.iter().enumerate() {
        if let (Some(x), Some(y)) = (x.of(entry), y.of(entry)) {
            curves.push(Curve { tag: entry.name.to_owned(), style, points: vec![[x, y]], ..Curve::default() });
        }
    }
    let axis = |figure: Figure, index: usize| {
        let unit = [Unit::Year, Unit::Percent, Unit::Count, Unit::Count][figure as usize];
        Axis::around(figure.label(), unit, unit == Unit::Count, curves.iter().map(|curve| curve.points[0][index]))
            .padded()
    };
    let note = "Published top-1 accuracy; training recipes differ. The command cnn-tui list gives each source.";
    Plot {
        title: format!("{} against {}", y.label(), x.label()),
        x: axis(x, 0),
        y: axis(y, 1),
        is_scatter: true,
        notes: [x, y].contains(&Figure::Accuracy).then(|| note.to_owned()).into_iter().collect(),
        curves,
    }
}
