//! Changes a file's text in place, so that its comments and its layout stay. YAML has more forms than these rules
//! know, so the caller reads the result again to check it.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::{Place, Value, Yaml, quoted};

const BREAKS: [char; 2] = ['\r', '\n'];

pub struct Patch<'a> {
    document: &'a Yaml,
    text: &'a str,
    /// Runs of bytes, and what replaces each.
    changes: Vec<(Range<usize>, String)>,
}

impl<'a> Patch<'a> {
    pub fn new(document: &'a Yaml) -> Self {
        Self { document, text: &document.place.file.text, changes: Vec::new() }
    }

    /// The new text, unless changes overlap or would lose a comment.
    pub fn finish(mut self) -> Option<String> {
        let newline = self.line_break(self.line_end(0)).unwrap_or("\n");
        self.changes.sort_by_key(|(bytes, _)| bytes.start);
        let mut text = String::new();
        let mut done = 0;
        for (bytes, new) in &self.changes {
            text += self.text.get(done..bytes.start)?;
            text += &new.replace('\n', newline);
            done = bytes.end;
        }
        text += &self.text[done..];
        let mut comments = self.text.split(BREAKS).filter_map(|line| line.rfind('#').map(|at| &line[at..]));
        comments.all(|comment| text.contains(comment)).then_some(text)
    }

    /// `None` for a value from another file.
    fn bytes(&self, place: &Place) -> Option<Range<usize>> {
        let byte = |index: usize| self.text.char_indices().nth(index).map_or(self.text.len(), |(byte, _)| byte);
        let start = byte(place.chars.start);
        let written = self.text.get(start..byte(place.chars.end))?;
        Arc::ptr_eq(&place.file, &self.document.place.file).then_some(start..start + written.trim_end().len())
    }

    fn line_start(&self, byte: usize) -> usize {
        self.text[..byte].rfind(BREAKS).map_or(0, |at| at + 1)
    }

    fn line_end(&self, byte: usize) -> usize {
        self.text[byte..].find(BREAKS).map_or(self.text.len(), |at| byte + at)
    }

    fn line_break(&self, byte: usize) -> Option<&'static str> {
        ["\r\n", "\n", "\r"].into_iter().find(|ending| self.text[byte..].starts_with(ending))
    }

    fn column(&self, byte: usize) -> usize {
        self.text[self.line_start(byte)..byte].chars().count()
    }

    fn add(&mut self, byte: usize, text: String) {
        self.changes.push((byte..byte, text));
    }

    /// Adds lines below the one that holds `byte`.
    fn add_lines(&mut self, byte: usize, column: usize, lines: &str) {
        self.add(self.line_end(byte), lines.lines().map(|line| format!("\n{:column$}{line}", "")).join(""));
    }

    pub fn replace(&mut self, place: &Place, text: String) -> Option<()> {
        self.changes.push((self.bytes(place)?, text));
        Some(())
    }

    /// Gives keys of a map their values.
    pub fn set(&mut self, map: &Yaml, keys: &Yaml) -> Option<()> {
        let whole = self.bytes(&map.place)?;
        let is_within = |bytes: &Range<usize>| whole.start <= bytes.start && bytes.end <= whole.end;
        let mut new = Vec::new();
        for (key, value) in keys.entries() {
            // A key that `<<` brought in is written elsewhere, and others may share it.
            let old = map.as_map()?.get(key).filter(|old| self.bytes(&old.key).is_some_and(|key| is_within(&key)));
            match old {
                Some(old) if matches!(*old.value.value, Value::Null) => {
                    let start = self.bytes(&old.key)?.start;
                    let colon = start + self.text[start..].find(':')?;
                    let end = self.bytes(&old.value.place).filter(|null| !null.is_empty()).map_or(0, |null| null.end);
                    self.changes.push((colon..end.max(colon + 1), format!(": {}", value.flow())));
                }
                Some(old) => self.replace(&old.value.place, value.flow())?,
                None => new.push((key, value.clone())),
            }
        }
        if new.is_empty() {
            return Some(());
        }
        if !self.text[whole.clone()].starts_with('{') {
            let first_key = self.bytes(&map.as_map()?.first()?.1.key)?.start;
            self.add_lines(whole.end, self.column(first_key), &Yaml::pairs(new).to_text());
            return Some(());
        }
        let pairs = new.iter().map(|(key, value)| format!("{}: {}", quoted(key), value.flow())).join(", ");
        let ends = map.entries().filter_map(|(_, value)| self.bytes(&value.place)).filter(is_within);
        match ends.map(|bytes| bytes.end).max() {
            Some(end) => self.add(end, format!(", {pairs}")),
            None if map.entries().next().is_some() => self.add(whole.start + 1, format!("{pairs}, ")),
            None => self.add(whole.start + 1, pairs),
        }
        Some(())
    }

    /// An item's bytes, and where its dash is unless its list is in brackets.
    fn item(&self, item: &Yaml) -> Option<(Range<usize>, Option<usize>)> {
        let bytes = self.bytes(&item.place)?;
        let list = self.bytes(&self.document.list_holding(item)?.place)?;
        let is_flow = self.text[list].starts_with('[');
        let dash = if is_flow { None } else { Some(self.text[..bytes.start].rfind('-')?) };
        Some((bytes, dash))
    }

    pub fn insert_after(&mut self, item: &Yaml, new: &[Yaml]) -> Option<()> {
        match self.item(item)? {
            (bytes, None) => self.add(bytes.end, new.iter().map(|new| format!(", {}", new.flow())).join("")),
            (bytes, Some(dash)) => self.add_lines(bytes.end, self.column(dash), &as_items(new)),
        }
        Some(())
    }

    pub fn insert_before(&mut self, item: &Yaml, new: &Yaml) -> Option<()> {
        match self.item(item)? {
            (bytes, None) => self.add(bytes.start, format!("{}, ", new.flow())),
            (_, Some(dash)) => {
                let column = self.column(dash);
                let lines = as_items(std::slice::from_ref(new));
                self.add(dash, lines.lines().map(|line| format!("{line}\n{:column$}", "")).join(""));
            }
        }
        Some(())
    }

    /// Takes an item out. One that has a comment becomes a comment itself.
    pub fn remove(&mut self, item: &Yaml) -> Option<()> {
        let (bytes, dash) = self.item(item)?;
        let Some(dash) = dash else {
            let after = self.text[bytes.end..].trim_start();
            let cut = match after.strip_prefix(',') {
                Some(rest) => bytes.start..self.text.len() - rest.trim_start().len(),
                None => self.text[..bytes.start].trim_end().trim_end_matches(',').len()..bytes.end,
            };
            self.changes.push((cut, String::new()));
            return Some(());
        };
        let start = self.line_start(dash);
        let end = self.line_end(bytes.end);
        if self.text[start..end].contains('#') {
            let column = self.column(dash);
            for line in self.line_starts(start..end) {
                let indent = self.text[line..].bytes().take(column).take_while(|&byte| byte == b' ').count();
                self.add(line + indent, "# ".to_owned());
            }
        } else {
            let next_line = end + self.line_break(end).map_or(0, str::len);
            self.changes.push((start..next_line, String::new()));
        }
        Some(())
    }

    /// Makes the items from `first` to `last` the list under `key` of one new item, `kind: {pair, key: […]}`.
    pub fn enclose(&mut self, [first, last]: [&Yaml; 2], kind: &str, pair: &str, key: &str) -> Option<()> {
        let (first, dash) = self.item(first)?;
        let (last, _) = self.item(last)?;
        let Some(dash) = dash else {
            self.add(first.start, format!("{{{kind}: {{{pair}, {key}: ["));
            self.add(last.end, "]}}".to_owned());
            return Some(());
        };
        let indent = " ".repeat(self.column(dash));
        self.add(dash, format!("- {kind}:\n{indent}    {pair}\n{indent}    {key}:\n{indent}      "));
        for line in self.line_starts(self.line_start(dash)..last.end.max(dash)).into_iter().skip(1) {
            self.add(line, " ".repeat(6));
        }
        Some(())
    }

    /// Where each line among `bytes` starts, unless it is blank.
    fn line_starts(&self, bytes: Range<usize>) -> Vec<usize> {
        let later = self.text[bytes.clone()].match_indices(BREAKS).map(|(at, _)| bytes.start + at + 1);
        std::iter::once(bytes.start).chain(later).filter(|&start| self.line_end(start) > start).collect()
    }
}

fn as_items(items: &[Yaml]) -> String {
    Yaml::made(Value::List(items.to_vec())).to_text()
}

impl Yaml {
    fn list_holding(&self, item: &Self) -> Option<&Self> {
        match &*self.value {
            Value::List(items) if items.iter().any(|own| own.place.chars == item.place.chars) => Some(self),
            Value::List(items) => items.iter().find_map(|own| own.list_holding(item)),
            Value::Map(_) => self.entries().find_map(|(_, value)| value.list_holding(item)),
            Value::Null | Value::Scalar(_) => None,
        }
    }
}
