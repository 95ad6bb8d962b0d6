//! A preset as its author would have written it with the edits: their own text, with each edit made where the layer is
//! written. One that cannot be made there, such as to one copy of a repeated block, goes under `edits`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::edit::{Edit, KIND, Verb, beside, layer_entry, matches, split_path};
use super::expand::COMMON_KEYS;
use super::site::Site;
use super::{Choices, Preset};
use crate::graph::{NodeId, Op};
use crate::yaml::{File, Patch, Value, Yaml};

/// The layers of the full form and of the mini form, where they can be built.
type Outcome = [Option<Vec<(String, Op, Vec<NodeId>)>>; 2];

/// Tries texts for one destination, and accepts those that give the network.
struct Saver<'a> {
    path: &'a Path,
    wanted: Outcome,
}

impl Preset {
    /// Whether `path` is the file that it was read from.
    pub fn is_from(&self, path: &Path) -> bool {
        self.files[0].path.as_ref().is_some_and(|own| crate::disk::is_same_file(own, path))
    }

    /// The text to save at `path`, with `choices` as its defaults. `name` is the preset's if it is built in.
    pub fn to_saved_text(&self, choices: &Choices, path: &Path, built_in: Option<&str>) -> Result<String> {
        let is_own_file = self.is_from(path);
        // A user's file keeps both of its forms, and the mini form's input is not the file's.
        let choices = match choices.mini && is_own_file {
            true => Choices { set: choices.set.clone(), ..Choices::default() },
            false => choices.clone(),
        };
        let whole = self.to_yaml(&choices);
        let saver = Saver { path, wanted: outcome(&Self::parse(&File::built_in("preset", &whole))?) };
        let edits = self.unsaved_edits().iter();
        let edits = edits.map(|edit| if choices.mini { edit.in_mini_form() } else { edit.clone() }).collect_vec();

        let stands_alone = self.files[1..].iter().all(|file| file.path.is_none());
        if !choices.mini && (is_own_file || stands_alone) {
            let in_place = saver.save(self, &self.files[0].text, &choices, &edits);
            match (in_place, built_in) {
                (Some((text, _)), None) => return Ok(text),
                // Its description is of the original, so the file says how it differs.
                (Some((text, 0)), Some(name)) => {
                    let heading = format!("Based on {name}: {}.", edits.iter().map(Edit::label).join(", "));
                    return Ok(textwrap::indent(&textwrap::fill(&heading, 110), "# ") + "\n" + &text);
                }
                (_, Some(name)) => {
                    if let Some((text, _)) = saver.save(self, &format!("extends: {name}\n"), &choices, &edits) {
                        return Ok(text);
                    }
                }
                _ => {}
            }
        }
        if is_own_file {
            bail!("{} cannot take these changes and keep its layout; save under another name", path.display());
        }
        let unedited = self.with_edits(&[]).to_yaml(&choices);
        Ok(saver.save(self, &unedited, &Choices::default(), &edits).map_or(whole, |(text, _)| text))
    }
}

fn outcome(preset: &Preset) -> Outcome {
    [false, true].map(|mini| {
        if mini && !preset.has_mini() {
            return None;
        }
        let graph = preset.build(&Choices { mini, ..Choices::default() }).ok()?.graph;
        Some(graph.nodes.into_iter().map(|node| (node.path, node.op, node.inputs)).collect())
    })
}

impl Saver<'_> {
    fn parse(&self, text: &str) -> Option<Preset> {
        let file = File { name: String::new(), path: Some(self.path.to_owned()), text: text.to_owned() };
        Preset::parse(&Arc::new(file)).ok()
    }

    /// `text` read as a preset, if with `edits` it gives the network.
    fn accept(&self, text: &str, edits: &[Edit]) -> Option<Preset> {
        self.parse(text).map(|preset| preset.with_edits(edits)).filter(|preset| outcome(preset) == self.wanted)
    }

    /// `text` with the choices and the edits in it, and how many of those are left as a list.
    fn save(&self, original: &Preset, text: &str, choices: &Choices, edits: &[Edit]) -> Option<(String, usize)> {
        let mut text = text.to_owned();
        for (path, value) in chosen_values(original, choices) {
            text = with_value(&self.parse(&text)?.own, &path, value)?;
        }
        let mut left = edits.to_vec();
        let mut preset = self.accept(&text, &left)?;
        let mut sites = preset.build(&Choices::default()).map(|built| built.sites).unwrap_or_default();
        let mut index = 0;
        while index < left.len() {
            let others = [&left[..index], &left[index + 1..]].concat();
            let mut texts =
                [false, true].into_iter().filter_map(|names| fold(&preset.own, &sites, &left[index], names));
            match texts.find_map(|text| self.accept(&text, &others)) {
                Some(folded) => {
                    sites = folded.build(&Choices::default()).ok()?.sites;
                    preset = folded;
                    left = others;
                }
                None => index += 1,
            }
        }
        let text = with_list(&preset.own, &left)?;
        self.accept(&text, &[]).map(|_| (text, left.len()))
    }
}

/// Where each choice goes in the file, as the keys that lead there.
fn chosen_values<'a>(preset: &Preset, choices: &'a Choices) -> Vec<(Vec<&'a str>, Yaml)> {
    let mut values = Vec::new();
    if let Some(input) = choices.input.filter(|&input| preset.input(&Choices::default()).ok() != Some(input)) {
        let sides = input.map(|side| Yaml::word(&side.to_string()));
        values.push((vec!["input"], Yaml::made(Value::List(sides.into()))));
    }
    for (key, value) in &choices.set {
        values.push((vec!["set", key], Yaml::word(value)));
        // What the user chose also beats the mini form, as it did before saving.
        if preset.full.get("mini").and_then(|mini| mini.get("set")?.get(key)).is_some() {
            values.push((vec!["mini", "set", key], Yaml::word(value)));
        }
    }
    values
}

fn with_value(document: &Yaml, path: &[&str], value: Yaml) -> Option<String> {
    let mut map = document;
    let mut rest = path;
    while let [key, deeper @ ..] = rest
        && let Some(inner) = map.get(key).filter(|_| !deeper.is_empty())
    {
        map = inner;
        rest = deeper;
    }
    let mut patch = Patch::new(document);
    patch.set(map, &rest.iter().rev().fold(value, |value, key| Yaml::pairs([(*key, value)])))?;
    patch.finish()
}

/// The document with `edits` added to its list of them.
fn with_list(document: &Yaml, edits: &[Edit]) -> Option<String> {
    let edits = edits.iter().map(Edit::to_yaml).collect_vec();
    let mut patch = Patch::new(document);
    match document.get("edits").and_then(|list| list.one_or_more().last()) {
        _ if edits.is_empty() => {}
        Some(last) => patch.insert_after(last, &edits)?,
        None => patch.set(document, &Yaml::pairs([("edits", Yaml::made(Value::List(edits)))]))?,
    }
    patch.finish()
}

/// The document with one edit made in its layers. Automatic names count the layers before, and names seed the weights,
/// so `with_names` writes down those that would otherwise change.
fn fold(document: &Yaml, sites: &[Site], edit: &Edit, with_names: bool) -> Option<String> {
    let site_at = |path: &str| sites.iter().find(|site| site.path == path && !site.is_generated);
    let named = |kind: &str, keys: Yaml, name: &str| {
        let name = Yaml::pairs(with_names.then(|| ("name", Yaml::word(name))));
        layer_entry(kind, &name.overlaid(&keys.replacing("name", None)))
    };
    let mut patch = Patch::new(document);
    match &edit.verb {
        // With no layer to make it in, it must stay for the knobs or the form that have one.
        Verb::Change { .. } if !sites.iter().any(|site| matches(&edit.target, &site.path)) => return None,
        Verb::Insert { name, kind, keys } if edit.target == "input" => {
            patch.insert_before(document.get("layers")?.one_or_more().first()?, &named(kind, keys.clone(), name))?;
        }
        Verb::Insert { name, kind, keys } => {
            patch.insert_after(&site_at(&edit.target)?.written.entry, &[named(kind, keys.clone(), name)])?;
        }
        Verb::Duplicate { name, original } => {
            let original = &site_at(&beside(&edit.target, original))?.written;
            let (kind, _) = kind_as_written(&original.entry)?;
            let copy = named(kind, original.kind.named(&original.args).replacing("from", None), name);
            patch.insert_after(&site_at(&edit.target)?.written.entry, &[copy])?;
        }
        Verb::Change { keys } if keys.get(KIND).is_some() => {
            let site = site_at(&edit.target)?;
            let changed = site.written.with_keys(keys).ok()?;
            let entry = named(changed.kind.name(), changed.args, split_path(&site.path).1);
            patch.replace(&site.written.entry.place, unbraced(&entry))?;
            if with_names {
                name_later_layers(&mut patch, sites, site)?;
            }
        }
        Verb::Change { keys } => {
            for site in sites.iter().filter(|site| matches(&edit.target, &site.path)) {
                set_keys(&mut patch, Some(site).filter(|site| !site.is_generated)?, keys)?;
            }
        }
        Verb::Remove => {
            let site = site_at(&edit.target)?;
            patch.remove(&site.written.entry)?;
            if with_names {
                name_later_layers(&mut patch, sites, site)?;
            }
        }
        Verb::Wrap { first, .. } => {
            let ends = [site_at(&beside(&edit.target, first))?, site_at(&edit.target)?];
            patch.enclose(ends.map(|site| &site.written.entry), "residual", "name: \"\"", "branch")?;
        }
    }
    patch.finish()
}

/// The word that an entry gives for its kind, which may be a knob's name, and its arguments if it has any.
fn kind_as_written(entry: &Yaml) -> Option<(&str, Option<&Yaml>)> {
    let pair = || entry.entries().find(|(key, _)| !COMMON_KEYS.contains(key)).map(|(key, args)| (key, Some(args)));
    entry.as_scalar().map(|kind| (kind, None)).or_else(pair)
}

/// An entry on one line, which suits both a list of dashes and one in brackets.
fn unbraced(entry: &Yaml) -> String {
    let flow = entry.flow();
    flow.strip_prefix('{').and_then(|flow| flow.strip_suffix('}')).unwrap_or(&flow).to_owned()
}

fn set_keys(patch: &mut Patch<'_>, site: &Site, keys: &Yaml) -> Option<()> {
    let written = &site.written;
    let all = || written.kind.named(&written.args).overlaid(keys);
    match kind_as_written(&written.entry)? {
        (_, Some(args)) if args.as_map().is_some() => patch.set(args, keys),
        (kind, Some(_)) => patch.set(&written.entry, &Yaml::pairs([(kind, all())])),
        (kind, None) => patch.replace(&written.entry.place, unbraced(&layer_entry(kind, &all()))),
    }
}

/// Writes down the names of the layers that were counted after `site`.
fn name_later_layers(patch: &mut Patch<'_>, sites: &[Site], site: &Site) -> Option<()> {
    let group = split_path(&site.path).0;
    let later = sites.iter().skip_while(|other| other.path != site.path).skip(1);
    for other in later.filter(|other| other.written.kind.stem() == site.written.kind.stem()) {
        let (own_group, name) = split_path(&other.path);
        let written = &other.written;
        let has_name = written.entry.get("name").or(written.args.get("name")).is_some();
        let is_in_file = Arc::ptr_eq(&written.entry.place.file, &site.written.entry.place.file);
        if own_group == group && !has_name && is_in_file {
            set_keys(patch, other, &Yaml::pairs([("name", Yaml::word(name))]))?;
        }
    }
    Some(())
}
