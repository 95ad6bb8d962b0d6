//! A preset's top level, and how `extends` and `use` fold several files into one.

use std::path::Path;
use std::sync::Arc;

use super::catalogue;
use crate::yaml::{Entry, File, Result, Value, Yaml};

pub(super) const KEYS: [&str; 16] = [
    "about", "year", "source", "differs", "extends", "use", "input", "classes", "knobs", "set", "let", "blocks",
    "layers", "edits", "train", "mini",
];
pub(super) const MINI_KEYS: [&str; 7] = ["input", "classes", "set", "let", "blocks", "layers", "train"];
const MAX_FILES: usize = 64;

/// A file's own contents, and those on top of what it extends and uses. Adds each file read to `files`.
pub(super) fn load(file: &Arc<File>, files: &mut Vec<Arc<File>>) -> Result<(Yaml, Yaml)> {
    load_within(file, files, &[])
}

fn load_within(file: &Arc<File>, files: &mut Vec<Arc<File>>, chain: &[String]) -> Result<(Yaml, Yaml)> {
    files.push(file.clone());
    let own = Yaml::parse(file)?;
    if own.get("steps").is_some_and(|steps| matches!(*steps.value, Value::List(_))) {
        return Err(own.error(format!("this is a lesson, not a preset; run `cnn-tui lesson {}`", file.name)));
    }
    own.only("preset", &KEYS)?;
    if let Some(mini) = own.get("mini") {
        mini.only("mini", &MINI_KEYS)?;
    }
    let chain = [chain, &[identity(file)]].concat();
    let mut follow = |reference: &Yaml| {
        let other = resolve(file, reference)?;
        if chain.contains(&identity(&other)) {
            return Err(reference.error(format!("{} leads back to itself through `extends` or `use`", other.name)));
        }
        if files.len() >= MAX_FILES {
            return Err(reference.error(format!("a preset may draw on at most {MAX_FILES} files")));
        }
        Ok(load_within(&other, files, &chain)?.1)
    };
    let mut base = match own.get("extends") {
        Some(parent) => follow(parent)?,
        None => own.with(Value::Null),
    };
    if own.get("layers").is_some() {
        // A mini form and edits belong to the layers that they were written for.
        base = base.replacing("mini", None).replacing("edits", None);
    }
    for reference in own.get("use").map_or(&[][..], Yaml::one_or_more) {
        let blocks = follow(reference)?.get("blocks").cloned();
        base = merge(&base, &own.with(Value::Null).replacing("blocks", blocks));
    }
    let merged = merge(&base, &own).replacing("extends", None).replacing("use", None);
    Ok((own, merged))
}

fn identity(file: &File) -> String {
    let real = file.path.as_ref().and_then(|path| path.canonicalize().ok());
    real.map_or_else(|| file.name.clone(), |path| path.display().to_string())
}

/// A built-in preset's name, or a path from the folder of the file that names it.
fn resolve(from: &File, reference: &Yaml) -> Result<Arc<File>> {
    let name = reference.scalar("a preset's name or path")?;
    if let Some(file) = catalogue::built_in_file(name) {
        return Ok(file);
    }
    let path = from.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(name);
    if !path.is_file() {
        return Err(reference.error(catalogue::unknown(name)));
    }
    File::read(&path).map_err(|error| error.downcast().unwrap_or_else(|error| reference.error(format!("{error:#}"))))
}

/// `top` laid over `base`: named things are merged by name, and the rest is replaced.
pub(super) fn merge(base: &Yaml, top: &Yaml) -> Yaml {
    // A value set below gives way to a default or a class count given above.
    let mut base = base.clone();
    let redefined = top
        .section("knobs")
        .into_iter()
        .flatten()
        .filter(|(_, knob)| knob.value.as_map().is_none_or(|map| map.contains_key("default")));
    for key in redefined.map(|(key, _)| key.as_str()).chain(top.get("classes").map(|_| "classes")) {
        base = base.replacing("set", base.get("set").map(|set| set.replacing(key, None)));
    }
    overlay(&base, top, &|key, base, top| match key {
        "mini" => merge(base, top),
        "edits" => top.with(Value::List([base.one_or_more(), top.one_or_more()].concat())),
        "knobs" => overlay(base, top, &|_, base, top| merge_knob(base, top)),
        "set" | "let" | "blocks" | "train" => overlay(base, top, &|_, _, top| top.clone()),
        _ => top.clone(),
    })
}

fn merge_knob(base: &Yaml, top: &Yaml) -> Yaml {
    let long = |knob: &Yaml| {
        if knob.as_map().is_some() { knob.clone() } else { knob.replacing("default", Some(knob.clone())) }
    };
    overlay(&long(base), &long(top), &|_, base, top| overlay(base, top, &|_, _, top| top.clone()))
}

/// Both maps' keys, with `combine` deciding those that they share. Anything but two maps gives `top`.
fn overlay(base: &Yaml, top: &Yaml, combine: &dyn Fn(&str, &Yaml, &Yaml) -> Yaml) -> Yaml {
    let (Some(below), Some(above)) = (base.as_map(), top.as_map()) else { return top.clone() };
    let mut map = below.clone();
    for (key, entry) in above {
        let value = below.get(key).map_or_else(|| entry.value.clone(), |old| combine(key, &old.value, &entry.value));
        map.insert(key.clone(), Entry { key: entry.key.clone(), value });
    }
    top.with(Value::Map(map))
}

/// The document with its keys in the order that reads best.
pub(super) fn in_order(document: &Yaml) -> Yaml {
    KEYS.iter().fold(document.with(Value::Null), |ordered, key| ordered.replacing(key, document.get(key).cloned()))
}
