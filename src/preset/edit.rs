//! Edits: changes to single layers, by name, on top of what `layers` gives. The explorer makes them, and a preset may
//! list them under `edits`.

use std::collections::HashSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::text;
use crate::yaml::{File, Result, Value, Yaml};

/// In a target, it stands for any one name.
pub const ANY: &str = "*";
/// The key of a change that turns a layer into another kind.
pub const KIND: &str = "kind";
/// The stem of the names by which edits know the joins that have none.
pub const JOIN: &str = "join";

/// Each verb, and the keys that go with it.
pub(super) const VERBS: [(&str, &[&str]); 5] = [
    ("change", &["to", "mini"]),
    ("insert", &["after", "name", "mini"]),
    ("remove", &[]),
    ("duplicate", &["after", "name"]),
    ("wrap", &["through", "name"]),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Edit {
    /// The dotted name of the layer or block that it changes, or after which it acts.
    pub target: String,
    pub verb: Verb,
    /// Keys whose values differ in the mini form.
    pub mini: Yaml,
}

/// `name` is the new layer's. It and `original` and `first` are in the target's own group, so they have no dots.
#[derive(Debug, Clone)]
pub enum Verb {
    Change { keys: Yaml },
    Insert { name: String, kind: String, keys: Yaml },
    Remove,
    Duplicate { name: String, original: String },
    Wrap { name: String, first: String },
}

/// The group around a dotted name, and its last part.
pub fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('.').unwrap_or(("", path))
}

/// The dotted name of `name` in the group that holds `path`.
pub fn beside(path: &str, name: &str) -> String {
    match split_path(path) {
        ("", _) => name.to_owned(),
        (group, _) => format!("{group}.{name}"),
    }
}

pub fn matches(pattern: &str, path: &str) -> bool {
    let mut names = path.split('.');
    pattern.split('.').all(|wanted| names.next().is_some_and(|name| wanted == ANY || wanted == name))
        && names.next().is_none()
}

impl Edit {
    pub fn new(target: impl Into<String>, verb: Verb) -> Self {
        Self { target: target.into(), verb, mini: Yaml::made(Value::Null) }
    }

    pub fn change<'a>(target: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let keys = Yaml::pairs(pairs.into_iter().map(|(key, value)| (key, Yaml::word(value))));
        Self::new(target, Verb::Change { keys })
    }

    pub(super) fn read(yaml: &Yaml) -> Result<Self> {
        let Some(&(word, keys)) = VERBS.iter().find(|(word, _)| yaml.get(word).is_some()) else {
            yaml.only("edit", &VERBS.map(|(word, _)| word))?;
            return Err(yaml.error("an edit has one of `change`, `insert`, `remove`, `duplicate` and `wrap`"));
        };
        yaml.only(word, &[&[word], keys].concat())?;
        let what = format!("`{word}`");
        let text = |key: &str| Ok(text::plain(yaml.need(key, &what)?.scalar(&format!("`{key}`"))?).into_owned());
        // The target is the last layer of those that the edit is about.
        let span = |end: &str| {
            let first: String = text(word)?;
            let last = if yaml.get(end).is_some() { beside(&first, split_path(&text(end)?).1) } else { first.clone() };
            Ok((split_path(&first).1.to_owned(), last))
        };
        let (target, verb) = match word {
            "change" => {
                let keys = yaml.need("to", &what)?;
                keys.map("`to`")?;
                (text(word)?, Verb::Change { keys: keys.clone() })
            }
            "insert" => {
                let (kind, keys) = read_layer(yaml.need(word, &what)?)?;
                (text("after")?, Verb::Insert { name: text("name")?, kind, keys })
            }
            "duplicate" => {
                let (original, target) = span("after")?;
                (target, Verb::Duplicate { name: text("name")?, original })
            }
            "wrap" => {
                let (first, target) = span("through")?;
                (target, Verb::Wrap { name: text("name")?, first })
            }
            _ => (text(word)?, Verb::Remove),
        };
        if let (Verb::Insert { keys, .. }, Some(_)) = (&verb, yaml.get("mini")) {
            keys.map("a layer with `mini` values")?;
        }
        let edit = Self { target, verb, mini: yaml.with(Value::Map(yaml.section("mini")?.clone())) };
        if edit.new_name().is_some_and(|name| ["", ANY, split_path(&edit.target).1].contains(&name)) {
            return Err(yaml.need("name", &what)?.error("what an edit adds needs a name of its own"));
        }
        Ok(edit)
    }

    pub(super) fn to_yaml(&self) -> Yaml {
        let target = Yaml::word(&self.target);
        let span = |word, first: &str, end| {
            let mut pairs = vec![(word, Yaml::word(&beside(&self.target, first)))];
            if first != split_path(&self.target).1 {
                pairs.push((end, target.clone()));
            }
            pairs
        };
        let mut pairs = match &self.verb {
            Verb::Change { keys } => vec![("change", target), ("to", keys.clone())],
            Verb::Insert { kind, keys, .. } => vec![("insert", layer_entry(kind, keys)), ("after", target)],
            Verb::Remove => vec![("remove", target)],
            Verb::Duplicate { original, .. } => span("duplicate", original, "after"),
            Verb::Wrap { first, .. } => span("wrap", first, "through"),
        };
        pairs.extend(self.new_name().map(|name| ("name", Yaml::word(name))));
        if self.mini.entries().next().is_some() {
            pairs.push(("mini", self.mini.clone()));
        }
        Yaml::pairs(pairs)
    }

    /// The name of the layer, block or shortcut that it adds.
    pub fn new_name(&self) -> Option<&str> {
        match &self.verb {
            Verb::Insert { name, .. } | Verb::Duplicate { name, .. } | Verb::Wrap { name, .. } => Some(name),
            Verb::Change { .. } | Verb::Remove => None,
        }
    }

    /// The dotted name of what it adds, or else of what it changes.
    pub fn subject(&self) -> String {
        self.new_name().map_or_else(|| self.target.clone(), |name| beside(&self.target, name))
    }

    pub(super) fn in_mini_form(&self) -> Self {
        let mut edit = Self::new(&self.target, self.verb.clone());
        if let Verb::Change { keys } | Verb::Insert { keys, .. } = &mut edit.verb {
            *keys = keys.overlaid(&self.mini);
        }
        edit
    }

    /// One change that does this one and then `next`, if both change the same layer.
    pub fn merged_with(&self, next: &Self) -> Option<Self> {
        let (Verb::Change { keys }, Verb::Change { keys: later }) = (&self.verb, &next.verb) else { return None };
        // Another kind of layer may not take the earlier keys.
        let only_swaps = |keys: &Yaml| keys.entries().all(|(key, _)| key == KIND);
        if self.target != next.target || later.get(KIND).is_some() && !only_swaps(keys) {
            return None;
        }
        let mini = later.entries().fold(self.mini.clone(), |mini, (key, _)| mini.replacing(key, None));
        Some(Self {
            target: self.target.clone(),
            verb: Verb::Change { keys: keys.overlaid(later) },
            mini: mini.overlaid(&next.mini),
        })
    }

    /// A few words for a run's label.
    pub fn label(&self) -> String {
        let target = shown_path(&self.target);
        let label = match &self.verb {
            Verb::Change { keys } => {
                let pairs = keys.entries().map(|(key, value)| format!("{key}={}", typed(value))).join(" ");
                match keys.entries().exactly_one().map(|(key, value)| (key, value.as_scalar())) {
                    Ok(("when", Some("false"))) => format!("no shortcut in {target}"),
                    Ok(("project", Some("true"))) => format!("projection in {target}"),
                    _ => format!("{target} {pairs}"),
                }
            }
            Verb::Insert { .. } => format!("{} added", self.subject()),
            Verb::Remove => format!("{target} removed"),
            Verb::Duplicate { original, .. } => format!("{} twice", beside(&self.target, original)),
            Verb::Wrap { first, .. } if first == split_path(&self.target).1 => format!("shortcut around {target}"),
            Verb::Wrap { first, .. } => {
                format!("shortcut around {} to {}", beside(&self.target, first), split_path(&self.target).1)
            }
        };
        text::plain(&label).into_owned()
    }
}

/// Whether `name` is what edits call a join that has none.
pub fn is_join_name(name: &str) -> bool {
    name.strip_prefix(JOIN).is_some_and(|number| number.parse::<usize>().is_ok())
}

/// A join with no name goes by the block around it, as in the tree.
pub fn shown_path(path: &str) -> &str {
    match split_path(path) {
        ("", name) if is_join_name(name) => "the residual",
        (group, name) if is_join_name(name) => group,
        _ => path,
    }
}

/// A value as it is typed in a command.
fn typed(value: &Yaml) -> String {
    value.as_scalar().map_or_else(|| value.flow(), str::to_owned)
}

/// The kind and the keys of `relu` or of `conv: {…}`.
fn read_layer(layer: &Yaml) -> Result<(String, Yaml)> {
    if let Some(kind) = layer.as_scalar() {
        return Ok((kind.to_owned(), layer.with(Value::Null)));
    }
    let only = layer.entries().exactly_one().ok();
    let (kind, keys) = only.ok_or_else(|| layer.error("`insert` takes one layer; several go in a `group`"))?;
    Ok((kind.to_owned(), keys.clone()))
}

/// A layer as a list of layers holds it.
pub(super) fn layer_entry(kind: &str, keys: &Yaml) -> Yaml {
    if keys.map("").is_ok_and(|keys| keys.is_empty()) { Yaml::word(kind) } else { Yaml::pairs([(kind, keys.clone())]) }
}

impl From<Edit> for String {
    fn from(edit: Edit) -> Self {
        edit.to_yaml().flow()
    }
}

impl TryFrom<String> for Edit {
    type Error = crate::yaml::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::read(&Yaml::parse(&File::built_in("edit", &text))?)
    }
}

impl PartialEq for Edit {
    fn eq(&self, other: &Self) -> bool {
        self.target == other.target && self.to_yaml().flow() == other.to_yaml().flow()
    }
}

impl Eq for Edit {}

impl std::hash::Hash for Edit {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.target.hash(state);
    }
}

/// A list of edits, asked for those that bear on each layer.
#[derive(Default)]
pub(super) struct EditIndex<'a> {
    pub edits: &'a [Edit],
    /// The last names of the layers that any of them could bear on.
    names: HashSet<&'a str>,
}

impl<'a> EditIndex<'a> {
    pub fn new(edits: &'a [Edit]) -> Self {
        let targets = edits.iter().map(|edit| split_path(&edit.target).1);
        Self { edits, names: targets.chain(edits.iter().filter_map(Edit::new_name)).collect() }
    }

    /// The indices of the edits at `path`, the latest first. A copy has those that its original had when it was made.
    pub fn at(&self, path: &str) -> Vec<usize> {
        let mut found = Vec::new();
        if !self.names.contains(split_path(path).1) && !self.names.contains(ANY) {
            return found;
        }
        let mut path = path.to_owned();
        let mut is_copy = false;
        for (index, edit) in self.edits.iter().enumerate().rev() {
            match (edit.part_it_added(&path), &edit.verb) {
                (Some(part), Verb::Duplicate { original, .. }) => {
                    is_copy |= part.end == path.len();
                    path.replace_range(part, original);
                }
                (Some(_), _) => break,
                // What came after the original is not copied with it.
                (None, verb) if is_copy && !matches!(verb, Verb::Change { .. }) => {}
                (None, _) if matches(&edit.target, &path) => found.push(index),
                (None, _) => {}
            }
        }
        found
    }

    /// The indices of the edits that reach into the block at `path`; `None` if an edit made it, or a block around it.
    pub fn inside(&self, path: impl FnOnce() -> String) -> Option<Vec<usize>> {
        let mut found = Vec::new();
        if self.edits.is_empty() {
            return Some(found);
        }
        let path = path();
        for (index, edit) in self.edits.iter().enumerate() {
            if edit.part_it_added(&path).is_some() {
                return None;
            }
            let mut wanted = edit.target.split('.');
            if path.split('.').all(|name| wanted.next().is_some_and(|wanted| wanted == ANY || wanted == name))
                && wanted.next().is_some()
            {
                found.push(index);
            }
        }
        Some(found)
    }

    /// The names that edits give in the group at `path`, which automatic names must leave free.
    pub fn names_in(&self, path: &str) -> Vec<String> {
        let is_here = |edit: &&Edit| match split_path(&edit.target).0 {
            "" => path.is_empty(),
            group => !path.is_empty() && matches(group, path),
        };
        self.edits.iter().filter(is_here).filter_map(Edit::new_name).map(str::to_owned).collect()
    }
}

impl Edit {
    /// Where `path` holds the name that this edit gave, if it is that layer's or leads into it.
    fn part_it_added(&self, path: &str) -> Option<std::ops::Range<usize>> {
        let name = self.new_name()?;
        let mut parts = path.split('.');
        let mut start = 0;
        for wanted in split_path(&self.target).0.split('.').filter(|wanted| !wanted.is_empty()) {
            start += parts.next().filter(|&part| wanted == ANY || wanted == part)?.len() + 1;
        }
        (parts.next() == Some(name)).then_some(start..start + name.len())
    }
}
