//! Reads a layer's arguments as the types that it needs, with messages that point at the value.

use minijinja::Value;
use minijinja::value::ValueKind;

use crate::expr::{Env, as_list, as_number, is_word};
use crate::text;
use crate::yaml::{self, Error, Place, Result, Yaml};

/// Larger sizes are refused, so that sums and products of two cannot overflow.
const MAX_WHOLE: f64 = 2_147_483_647.0;

/// The arguments written for one layer or block.
pub(super) struct Args<'a> {
    pub kind: &'a str,
    /// Where the layer's kind is written.
    pub place: &'a Place,
    pub yaml: Yaml,
    pub env: &'a Env,
}

impl Args<'_> {
    /// Checks the keys, and reads a bare value as the first of them: `dropout: 0.2`.
    pub fn expect(&mut self, keys: &[&str]) -> Result<()> {
        let is_map = |yaml: &Yaml| matches!(*yaml.value, yaml::Value::Map(_) | yaml::Value::Null);
        if let Some(first) = keys.first().filter(|_| !is_map(&self.yaml)) {
            self.yaml = self.yaml.replacing(first, Some(self.yaml.clone()));
        }
        if !is_map(&self.yaml) {
            return Err(self.yaml.error(format!("{} takes no value", self.kind)));
        }
        let common = super::expand::COMMON_KEYS;
        if self.yaml.entries().all(|(key, _)| keys.contains(&key) || common.contains(&key)) {
            return Ok(());
        }
        // A comma inside { } cuts an expression short, and leaves its tail as a stray key: report the expression.
        let is_cut =
            |value: &&Yaml| value.as_scalar().is_some_and(|text| text.matches('(').count() > text.matches(')').count());
        if let Some(cut) = keys.iter().filter_map(|key| self.yaml.get(key)).find(is_cut) {
            self.env.eval(cut)?;
        }
        self.yaml.only(self.kind, &[keys, &common].concat()).map(drop)
    }

    pub fn get<'b>(&'b self, key: &'b str) -> Option<Arg<'b>> {
        self.yaml.get(key).map(|yaml| Arg::new(key, yaml, self.env))
    }

    pub fn need<'b>(&'b self, key: &'b str) -> Result<Arg<'b>> {
        self.get(key).ok_or_else(|| self.place.error(format!("{} needs `{key}`", self.kind)))
    }

    /// The argument as `read` gives it, or `default` when it is not written.
    pub fn or<T>(&self, key: &str, default: T, read: impl FnOnce(Arg<'_>) -> Result<T>) -> Result<T> {
        self.get(key).map_or(Ok(default), read)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Arg<'a> {
    key: &'a str,
    pub yaml: &'a Yaml,
    env: &'a Env,
}

impl<'a> Arg<'a> {
    pub fn new(key: &'a str, yaml: &'a Yaml, env: &'a Env) -> Self {
        Self { key, yaml, env }
    }

    pub fn value(self) -> Result<Value> {
        self.env.eval(self.yaml)
    }

    fn wrong(self, value: &Value, wanted: &str) -> Error {
        match value.as_str().filter(|word| is_word(word)) {
            Some(word) => {
                let words = if self.key == "padding" { &["same", "valid"][..] } else { &[] };
                let guess = text::nearest(word, &[&self.env.names(), words].concat());
                let guess = guess.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                self.yaml.error(format!("{} must be {wanted}, and `{word}` is no knob or argument{guess}", self.key))
            }
            None => self.yaml.error(format!("{} must be {wanted}, not {value}", self.key)),
        }
    }

    fn integer_of(self, value: &Value, least: f64) -> Result<isize> {
        match as_number(value) {
            Some(x) if x.abs() > MAX_WHOLE => Err(self.yaml.error(format!("{} is too large: {value}", self.key))),
            Some(x) if x.fract() != 0.0 => Err(self.wrong(value, "a whole number (`//` divides and rounds down)")),
            Some(x) if x < least => Err(self.wrong(value, &format!("at least {least}"))),
            Some(x) => Ok(x as isize),
            None => Err(self.wrong(value, "a whole number")),
        }
    }

    pub fn whole(self, least: usize) -> Result<usize> {
        Ok(self.integer_of(&self.value()?, least as f64)? as usize)
    }

    fn integers(self, least: f64) -> Result<Vec<isize>> {
        let value = self.value()?;
        as_list(&value).unwrap_or_else(|| vec![value]).iter().map(|item| self.integer_of(item, least)).collect()
    }

    pub fn wholes(self, least: usize) -> Result<Vec<usize>> {
        Ok(self.integers(least as f64)?.into_iter().map(isize::unsigned_abs).collect())
    }

    fn two<T: Copy>(self, values: &[T]) -> Result<[T; 2]> {
        match *values {
            [both] => Ok([both; 2]),
            [first, second] => Ok([first, second]),
            _ => Err(self.wrong(&self.value()?, "one number or two")),
        }
    }

    pub fn pair(self, least: usize) -> Result<[usize; 2]> {
        self.two(&self.wholes(least)?)
    }

    pub fn signed_pair(self) -> Result<[isize; 2]> {
        self.two(&self.integers(-MAX_WHOLE)?)
    }

    pub fn real(self, range: std::ops::RangeInclusive<f64>) -> Result<f64> {
        let value = self.value()?;
        let wanted = match range.end() {
            &f64::MAX if *range.start() == f64::MIN => "a number".to_owned(),
            &f64::MAX => format!("a number from {} up", range.start()),
            end => format!("a number from {} to {end}", range.start()),
        };
        as_number(&value).filter(|x| range.contains(x)).ok_or_else(|| self.wrong(&value, &wanted))
    }

    pub fn list(self) -> Result<Vec<Value>> {
        let value = self.value()?;
        as_list(&value).ok_or_else(|| self.wrong(&value, "a list"))
    }

    pub fn flag(self) -> Result<bool> {
        let value = self.value()?;
        match value.kind() {
            ValueKind::Bool | ValueKind::Number => Ok(value.is_true()),
            _ => value.as_str().and_then(text::boolean).ok_or_else(|| self.wrong(&value, "true or false")),
        }
    }

    /// The index of the value among `words`.
    pub fn choice(self, words: &[&str]) -> Result<usize> {
        let word = self.value()?.to_string();
        let index = words.iter().position(|known| known.eq_ignore_ascii_case(&word));
        index.ok_or_else(|| self.yaml.place.unknown(self.key, &word, words))
    }
}
