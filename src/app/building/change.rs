//! Changing keys: which layers a change goes to, and what goes with it.

use anyhow::{Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;

use super::editor::{Editor, scaled, typed_value, whole};
use crate::preset::edit::{self, ANY, KIND, shown_path};
use crate::preset::{Edit, Kind, Site, Verb, is_turn};
use crate::text;
use crate::yaml::Yaml;

impl<'a> Editor<'a> {
    /// What takes `key` for `site`: the site itself, or else the outermost of its parts that should.
    pub fn takers(&'a self, site: &'a Site, key: &str, value: Option<&str>) -> Vec<&'a Site> {
        let is_leaf = |site: &Site| matches!(site.kind(), Kind::Leaf { .. });
        if site.kind().takes(key) || key == KIND && is_leaf(site) {
            return vec![site];
        }
        let should_take = |part: &Site| match key {
            KIND => value.is_some_and(|kind| part.kind().family().contains(&kind)),
            "out" => part.whole(key) == Some(site.channels[1]),
            "kernel" => {
                let is_pool = is_leaf(part) && !part.kind().takes("out");
                !is_pool && part.whole_as_written(key).or(part.whole(key)).is_some_and(|kernel| kernel > 1)
            }
            _ => part.kind().takes(key),
        };
        let earlier = self.sites.iter().rev().skip_while(|other| other.path != site.path).skip(1);
        let mut takers: Vec<&Site> = Vec::new();
        for part in earlier.filter(|part| site.holds(part)) {
            if !takers.last().is_some_and(|outer| outer.holds(part)) && should_take(part) {
                takers.push(part);
            }
        }
        takers.reverse();
        // One stride shrinks the map for the whole block.
        takers.truncate(if key == "stride" { 1 } else { usize::MAX });
        takers
    }

    pub fn change(&self, pairs: &[(String, String)]) -> Result<Vec<Edit>> {
        self.change_keys(pairs, false)
    }

    /// With `keeps_size`, a new kernel brings the padding that goes with it. It always does inside a block.
    pub fn change_keys(&self, pairs: &[(String, String)], keeps_size: bool) -> Result<Vec<Edit>> {
        let site = self.site()?;
        let swap = pairs.iter().find(|(key, _)| key == KIND).and_then(|(_, kind)| Kind::built_in(kind));
        let mut changes: Vec<(&Site, Yaml)> = Vec::new();
        for (key, text) in pairs {
            let value = typed_value(key, text)?;
            let takers = match &swap {
                Some(kind) if kind.takes(key) => self.takers(site, KIND, Some(kind.name())),
                _ => self.takers(site, key, Some(text)),
            };
            if takers.is_empty() {
                bail!("{}: {}", shown_path(&site.path), text::unknown("key", key, &self.keys(site)));
            }
            for taker in takers {
                let keys = Yaml::pairs([(key.as_str(), value.clone())]);
                match changes.iter_mut().rfind(|(known, _)| std::ptr::eq(*known, taker)) {
                    Some((_, earlier)) => *earlier = earlier.overlaid(&keys),
                    None => changes.push((taker, keys)),
                }
            }
        }
        let edit = |(taker, mut keys): (&'_ Site, Yaml)| {
            if let Some(kind) = &swap {
                let needed = kind.sensible_keys(taker.channels[0]);
                let lacking = needed.entries().filter(|(key, _)| !taker.kind().takes(key) && keys.get(key).is_none());
                keys = keys.overlaid(&Yaml::pairs(lacking.map(|(key, value)| (key, value.clone())).collect_vec()));
            }
            if keeps_size || taker.path != site.path {
                keys = with_matching_padding(taker, keys);
            }
            let mini = self.widths_in_mini(taker, &keys);
            Edit { mini, ..Edit::new(&taker.path, Verb::Change { keys }) }
        };
        Ok(self.for_every_turn(site, changes.into_iter().map(edit).collect()))
    }

    /// The widths among `keys`, changed in the same proportion in the mini form.
    fn widths_in_mini(&self, site: &Site, keys: &Yaml) -> Yaml {
        let scale = |(key, value): (&'_ str, &Yaml)| {
            let value = whole(value).filter(|_| site.kind().is_width(key))?;
            let ratio = [self.mini_site(&site.path)?.whole_as_written(key)?, site.whole_as_written(key)?];
            (ratio[0] != ratio[1]).then(|| scaled(value, ratio))
        };
        Yaml::pairs(keys.entries().filter_map(|entry| Some((entry.0, scale(entry)?))))
    }

    /// One edit with a `*` in place of those that do the same in every turn of a repeat.
    fn for_every_turn(&self, repeat: &Site, edits: Vec<Edit>) -> Vec<Edit> {
        let pattern = |edit: &Edit| {
            let inside = edit.target.strip_prefix(&repeat.path)?.strip_prefix('.')?;
            let turn = inside.split('.').next().filter(|turn| is_turn(turn))?;
            Some(format!("{}.{ANY}{}", repeat.path, &inside[turn.len()..]))
        };
        let mut groups: IndexMap<Option<String>, Vec<Edit>> = IndexMap::new();
        for edit in edits {
            groups.entry(pattern(&edit)).or_default().push(edit);
        }
        let mut folded = Vec::new();
        for (pattern, group) in groups {
            let count = |pattern: &String| self.sites.iter().filter(|site| edit::matches(pattern, &site.path)).count();
            let pattern = pattern.filter(|pattern| group.len() > 1 && count(pattern) == group.len());
            let widened =
                pattern.map(|target| group.iter().map(move |edit| Edit { target: target.clone(), ..edit.clone() }));
            match widened.and_then(|mut edits| edits.all_equal_value().ok()) {
                Some(edit) => folded.push(edit),
                None => folded.extend(group),
            }
        }
        folded
    }
}

/// If the site's padding keeps the map's size, `keys` with the padding that does so for their kernel.
fn with_matching_padding(site: &Site, keys: Yaml) -> Yaml {
    let padding = || {
        let kernel = keys.get("kernel").and_then(whole).filter(|kernel| kernel % 2 == 1 && *kernel < 1 << 20)?;
        let dilation = site.whole("dilation").unwrap_or(1);
        let reach = |kernel: usize| dilation * kernel.saturating_sub(1);
        let old = site.value("padding").map_or(Some(0), |padding| padding.as_usize())?;
        let is_due = site.kind().takes("padding") && keys.get("padding").is_none();
        (is_due && 2 * old == reach(site.whole("kernel")?)).then(|| reach(kernel) / 2)
    };
    match padding() {
        Some(padding) => keys.replacing("padding", Some(Yaml::word(&padding.to_string()))),
        None => keys,
    }
}
