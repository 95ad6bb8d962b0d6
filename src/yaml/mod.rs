//! YAML that remembers where each value was written, for the files that users type: presets and lessons.

mod error;
mod parse;
mod patch;
mod write;

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::Context;
pub use error::{Error, Result};
use indexmap::IndexMap;
pub use patch::Patch;
pub use write::quoted;

use crate::text;

pub const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct File {
    /// What messages call it.
    pub name: String,
    /// `None` for a file that is built in.
    pub path: Option<PathBuf>,
    pub text: String,
}

impl File {
    pub fn built_in(name: &str, text: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), path: None, text: text.to_owned() })
    }

    pub fn read(path: &Path) -> anyhow::Result<Arc<Self>> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        anyhow::ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name}:1:1: the file is over 1 MB, which is the limit");
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        let file = Arc::new(Self { name, path: Some(path.to_owned()), text: text.into_owned() });
        if let Some(at) = file.text.chars().position(|c| c == '\0' || malformed && c == '\u{fffd}') {
            let place = Place { file, chars: at..at + 1 };
            return Err(place.error("this is not UTF-8 text; save the file as UTF-8").into());
        }
        Ok(file)
    }
}

/// A run of characters in a file.
#[derive(Debug, Clone)]
pub struct Place {
    pub file: Arc<File>,
    chars: Range<usize>,
}

#[derive(Debug, Clone)]
pub struct Yaml {
    pub place: Place,
    pub value: Arc<Value>,
}

#[derive(Debug)]
pub enum Value {
    Null,
    /// Uninterpreted: the reader knows whether it wants a number or a word.
    Scalar(String),
    List(Vec<Yaml>),
    Map(Map),
}

pub type Map = IndexMap<String, Entry>;

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Place,
    pub value: Yaml,
}

static EMPTY: LazyLock<Map> = LazyLock::new(Map::new);
static NO_FILE: LazyLock<Arc<File>> = LazyLock::new(|| File::built_in("edit", ""));

impl Yaml {
    /// A value that is in no file.
    pub fn made(value: Value) -> Self {
        Self { place: Place { file: NO_FILE.clone(), chars: 0..0 }, value: Arc::new(value) }
    }

    pub fn word(text: &str) -> Self {
        Self::made(Value::Scalar(text.to_owned()))
    }

    pub fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let entry = |(key, value): (&str, Self)| (key.to_owned(), Entry { key: value.place.clone(), value });
        Self::made(Value::Map(pairs.into_iter().map(entry).collect()))
    }

    /// A value that no one wrote, standing at this one's place.
    pub fn with(&self, value: Value) -> Self {
        Self { place: self.place.clone(), value: Arc::new(value) }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        self.place.error(message)
    }

    pub fn as_scalar(&self) -> Option<&str> {
        if let Value::Scalar(text) = &*self.value { Some(text) } else { None }
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Value::Map(map) = &*self.value { Some(map) } else { None }
    }

    /// A map's keys and values; none for anything else.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.as_map().into_iter().flatten().map(|(key, entry)| (key.as_str(), &entry.value))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let map = self.as_map()?;
        // A layer has a few keys and is asked for many, which is quicker done without hashing.
        let entry = if map.len() <= 16 { map.iter().find(|(own, _)| *own == key)?.1 } else { map.get(key)? };
        let value = &entry.value;
        (!matches!(*value.value, Value::Null)).then_some(value)
    }

    pub fn need(&self, key: &str, what: &str) -> Result<&Self> {
        self.get(key).ok_or_else(|| self.error(format!("{what} needs `{key}`")))
    }

    pub fn scalar(&self, what: &str) -> Result<&str> {
        self.as_scalar().ok_or_else(|| self.error(format!("{what} must be a single value")))
    }

    /// Prose under `key`, made safe to show; empty if there is none.
    pub fn prose(&self, key: &str) -> Result<String> {
        let prose = self.get(key).map(|value| value.scalar(&format!("`{key}`"))).transpose()?;
        Ok(text::plain(prose.unwrap_or_default().trim()).into_owned())
    }

    pub fn list(&self, what: &str) -> Result<&[Self]> {
        match &*self.value {
            Value::List(items) => Ok(items),
            Value::Null => Ok(&[]),
            _ => Err(self.error(format!("{what} must be a list: `[a, b]`, or lines that start with `- `"))),
        }
    }

    /// The items of a list, or the value itself as a list of one.
    pub fn one_or_more(&self) -> &[Self] {
        self.list("").unwrap_or(std::slice::from_ref(self))
    }

    pub fn map(&self, what: &str) -> Result<&Map> {
        match &*self.value {
            Value::Map(map) => Ok(map),
            Value::Null => Ok(&EMPTY),
            _ => Err(self.error(format!("{what} must be `key: value` pairs, with a space after each colon"))),
        }
    }

    /// The pairs under `key`; none if it is absent.
    pub fn section(&self, key: &str) -> Result<&Map> {
        let Some(value) = self.get(key) else { return Ok(&EMPTY) };
        value.as_map().map_or_else(|| value.map(&format!("`{key}`")), Ok)
    }

    /// Refuses any key that is not `known`. Keys that start with `x-` are the user's own, to hold anchors.
    pub fn only(&self, what: &str, known: &[&str]) -> Result<&Self> {
        let is_stray = |key: &str| !known.contains(&key) && !key.starts_with("x-");
        match self.map(what)?.iter().find(|(key, _)| is_stray(key)) {
            Some((key, entry)) => Err(entry.key.unknown(&format!("{what} key"), key, known)),
            None => Ok(self),
        }
    }

    /// The first scalar, depth first, that is `word`.
    pub fn find(&self, word: &str) -> Option<&Self> {
        match &*self.value {
            Value::Null => None,
            Value::Scalar(text) => (text == word).then_some(self),
            Value::List(items) => items.iter().find_map(|item| item.find(word)),
            Value::Map(map) => map.values().find_map(|entry| entry.value.find(word)),
        }
    }

    /// This map with the keys of `top` set as they are there.
    pub fn overlaid(&self, top: &Self) -> Self {
        top.entries().fold(self.clone(), |map, (key, value)| map.replacing(key, Some(value.clone())))
    }

    /// This map with `key` set to `value`, or taken out.
    pub fn replacing(&self, key: &str, value: Option<Self>) -> Self {
        let mut map = self.as_map().cloned().unwrap_or_default();
        match value {
            Some(value) => map.insert(key.to_owned(), Entry { key: value.place.clone(), value }),
            None => map.shift_remove(key),
        };
        self.with(Value::Map(map))
    }
}
