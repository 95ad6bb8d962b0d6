//! The built-in presets side by side.

use std::sync::LazyLock;

use serde::Serialize;

use super::numbers::Numbers;
use super::plot::{Axis, Curve, Plot, Unit};
use super::table::Table;
use crate::graph::Shape;
use crate::preset::{self, Choices, Preset};

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub year: Option<u32>,
    pub input: [usize; 3],
    pub params: u64,
    pub macs: u64,
    pub about: String,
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
    })
}

pub fn table<'a>(entries: impl IntoIterator<Item = &'a Entry>, numbers: Numbers) -> Table {
    let row = |entry: &Entry| {
        let year = entry.year.map(|year| year.to_string()).unwrap_or_default();
        vec![
            entry.name.to_owned(),
            year,
            Shape::new(entry.input).to_string(),
            numbers.count(entry.params),
            numbers.count(entry.macs),
        ]
    };
    Table {
        rows: entries.into_iter().map(row).collect(),
        ..Table::new(["preset", ">year", ">input", ">params", ">MACs"])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Figure {
    Year,
    Params,
    Macs,
}

impl Figure {
    pub fn label(self) -> &'static str {
        ["year", "parameters", "MACs"][self as usize]
    }

    fn of(self, entry: &Entry) -> u64 {
        [entry.year.unwrap_or(0).into(), entry.params, entry.macs][self as usize]
    }
}

pub fn sorted(by: Figure) -> Vec<&'static Entry> {
    let mut sorted: Vec<_> = entries().iter().collect();
    sorted.sort_by_key(|entry| by.of(entry));
    sorted
}

/// A point for each preset, tagged with its name.
pub fn plot(entries: &[&Entry], x: Figure, y: Figure) -> Plot {
    let axis = |figure: Figure| {
        let unit = if figure == Figure::Year { Unit::Year } else { Unit::Count };
        let values = entries.iter().map(|entry| figure.of(entry) as f64);
        Axis::around(figure.label(), unit, figure != Figure::Year, values).padded()
    };
    let point = |(style, entry): (usize, &&Entry)| Curve {
        tag: entry.name.to_owned(),
        style,
        points: vec![[x, y].map(|figure| figure.of(entry) as f64)],
        ..Curve::default()
    };
    let curves = entries.iter().enumerate().map(point).collect();
    Plot { title: format!("{} against {}", y.label(), x.label()), x: axis(x), y: axis(y), curves, is_scatter: true }
}
