//! The keys of the selected layer or block, and the values that ← and → give them.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::editor::Editor;
use crate::app::options::rungs;
use crate::app::{Dimension, OptionRow};
use crate::expr::{as_list, as_number};
use crate::preset::edit::{KIND, shown_path};
use crate::preset::{Edit, Kind, Site};

/// Keys that hold layers or whole tables, which are for a text editor.
const LONG_KEYS: [&str; 12] = [
    "layers", "let", "columns", "rows", "branch", "branches", "shortcut", "genotype", "input0", "input1", "edge",
    "project",
];

const ABOUT: [(&str, &str); 19] = [
    (KIND, "Another layer that does the same job"),
    ("out", "Channels or features that it makes. Later layers follow"),
    ("kernel", "The side of its window. Padding that keeps the map's size follows it"),
    ("stride", "How far the window moves. 2 halves the map"),
    ("padding", "Rings of zeros around the map. `same` keeps its size"),
    ("dilation", "How far apart the kernel's taps are"),
    ("groups", "Splits the channels into groups that do not mix"),
    ("bias", "A learned offset for each channel"),
    ("init", "What its weights start as"),
    ("standardise", "Gives each filter a mean of 0 and this deviation before it is used"),
    ("eps", "Added to a variance before it divides"),
    ("weight", "A learned factor for each channel"),
    ("spacing", "How far apart the channels of a set lie"),
    ("p", "The chance of dropping"),
    ("times", "How many copies there are"),
    ("when", "Whether it has its shortcut"),
    ("act", "The activation"),
    ("hidden", "Channels in its middle"),
    ("mid", "Channels in its middle"),
];

/// 1, 2, 3, 4, 6, 8, 12, 16 and so on: the widths that networks have.
fn widths() -> impl Iterator<Item = usize> {
    (0..20).flat_map(|power| [1 << power, 3 << power]).sorted()
}

fn shown(value: &Value) -> String {
    match (value.kind(), as_list(value)) {
        (_, Some(items)) => items.iter().map(shown).join(","),
        (ValueKind::Bool, _) => value.is_true().to_string(),
        _ => value.to_string(),
    }
}

/// The value of a key, with the defaults that are worth showing filled in.
fn value_of(site: &Site, key: &str) -> String {
    if let Some(value) = site.value(key) {
        return shown(&value);
    }
    match (site.kind().name(), key) {
        (kind, KIND) => kind.to_owned(),
        ("max_pool" | "avg_pool", "stride") => value_of(site, "kernel"),
        ("conv", "stride" | "groups") | ("adaptive_avg_pool" | "adaptive_max_pool", "size") | (_, "dilation") => {
            "1".to_owned()
        }
        ("blur_pool", "stride") => "2".to_owned(),
        ("conv" | "max_pool" | "avg_pool", "padding")
        | ("slice", "start")
        | ("pad", "height" | "width" | "channels") => "0".to_owned(),
        ("dropout", "p") => "0.5".to_owned(),
        (_, "ceil_mode") => "false".to_owned(),
        (_, "when" | "count_include_pad") => "true".to_owned(),
        _ => "default".to_owned(),
    }
}

fn around(words: &[&str], value: &str) -> Option<[String; 2]> {
    let index = words.iter().position(|&word| word == value).unwrap_or(0);
    (words.len() > 1).then(|| [words.len() - 1, 1].map(|by| words[(index + by) % words.len()].to_owned()))
}

/// The values below and above `value`.
fn neighbours(site: &Site, key: &str, value: &str) -> Option<[String; 2]> {
    let number = match (key, value) {
        (KIND, _) => return around(&site.kind().family(), value),
        ("init", _) if site.kind().takes("out") => return around(&["he", "uniform", "zero"], value),
        ("bias", "default") => return Some(["false", "true"].map(String::from)),
        (_, "true" | "false") => return around(&["false", "true"], value),
        _ => match site.value(key).as_ref().and_then(as_number).or(value.parse().ok()) {
            Some(number) => number,
            None => return around(&Kind::built_in(value)?.family(), value),
        },
    };
    let among = |ladder: Vec<usize>| rungs(ladder.into_iter().map(|rung| rung as f64), number);
    let steps = match key {
        _ if site.kind().is_width(key) => {
            let groups = site.whole("groups").unwrap_or(1).max(1);
            among(widths().map(|width| width.next_multiple_of(groups)).collect())
        }
        "kernel" if site.kind().takes("out") => among((1..64).step_by(2).collect()),
        "groups" => {
            let divides = |groups: &usize| site.channels.iter().all(|channels| channels.is_multiple_of(*groups));
            among((1..=site.channels[0].min(1 << 16)).filter(divides).collect())
        }
        "p" | "drop" => rungs([0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9], number),
        _ if number.fract() != 0.0 || number < 0.0 => [number / 2.0, number * 2.0],
        "kernel" | "stride" | "dilation" | "size" | "scale" | "times" => [(number - 1.0).max(1.0), number + 1.0],
        _ => [(number - 1.0).max(0.0), number + 1.0],
    };
    Some(steps.map(|step| step.to_string()))
}

impl Editor<'_> {
    /// The site's own keys, and the width and the kernel of its parts if it has none itself.
    pub fn keys(&self, site: &Site) -> Vec<String> {
        let kind = site.kind();
        let is_long =
            |key: &str| matches!(kind, Kind::Structure { .. }) && LONG_KEYS.contains(&key) || key == "genotype";
        let mut keys = kind.keys().into_iter().filter(|key| !is_long(key)).collect_vec();
        keys.extend(["out", "kernel"].into_iter().filter(|key| !self.takers(site, key, None).is_empty()));
        if kind.family().len() > 1 {
            keys.insert(if kind.takes("kernel") { keys.len() } else { 0 }, KIND);
        }
        keys.into_iter().unique().map(str::to_owned).collect()
    }

    pub fn rows(&self) -> Result<Vec<OptionRow>> {
        let site = self.site()?;
        let row = |key: String| {
            let taker = *self.takers(site, &key, None).first()?;
            let value = value_of(taker, &key);
            let about = ABOUT.iter().find(|(known, _)| *known == key).map_or("", |(_, about)| about).to_owned();
            Some(OptionRow { steps: neighbours(taker, &key, &value), key, value, about, section: "" })
        };
        let rows = self.keys(site).into_iter().filter_map(row).collect_vec();
        ensure!(!rows.is_empty(), "{} has nothing to change; Z removes it", shown_path(&site.path));
        Ok(rows)
    }

    pub fn step(&self, row: &OptionRow, is_up: bool) -> Result<Vec<Edit>> {
        let steps = row.steps.as_ref().with_context(|| format!("type this one, as in `:change {}=…`", row.key))?;
        let value = &steps[usize::from(is_up)];
        ensure!(*value != row.value, "{} goes no further than {value}", row.key);
        self.change_keys(&[(row.key.clone(), value.clone())], true)
    }

    pub fn nudge(&self, dimension: Dimension, is_up: bool) -> Result<Vec<Edit>> {
        let site = self.site()?;
        let rows = self.rows().unwrap_or_default();
        let width = || rows.iter().find(|row| row.key == "out" || site.kind().is_width(&row.key));
        let kernel = || rows.iter().find(|row| row.key == "kernel");
        let path = shown_path(&site.path);
        let row = match dimension {
            Dimension::Width => width().with_context(|| format!("{path} has no width of its own"))?,
            Dimension::Kernel => kernel().with_context(|| format!("{path} has no kernel"))?,
        };
        self.step(row, is_up)
    }
}
