//! Knobs: the values that a preset lets its users turn.

use itertools::Itertools;
use minijinja::Value;
use minijinja::value::ValueKind;

use crate::expr::{as_list, as_number, constant, is_word, literal, number};
use crate::graph::Toggle;
use crate::text;
use crate::yaml::{self, Entry, Yaml};

pub(super) const KEYS: [&str; 7] = ["default", "min", "max", "step", "options", "about", "published"];

#[derive(Debug, Clone)]
pub struct Knob {
    pub name: String,
    pub about: String,
    value: Value,
    default: Value,
    options: Vec<Value>,
    /// What each option stands for, when they are written as a map.
    meanings: Option<Yaml>,
    min: Option<f64>,
    max: Option<f64>,
    step: Option<f64>,
    /// Its value for weights that were published elsewhere, where that is not the default.
    pub published: Option<String>,
}

pub(super) fn switch(key: &str, text: &str) -> Result<bool, String> {
    match text {
        "0" => Ok(false),
        "1" => Ok(true),
        _ => text::boolean(text.trim()).ok_or_else(|| format!("{key} is true or false, not `{text}`")),
    }
}

impl Knob {
    pub(super) fn new(name: &str, entry: &Entry) -> yaml::Result<Self> {
        if !is_word(name) || name == "classes" || Toggle::from_key(name).is_some() {
            return Err(entry
                .key
                .error("a knob's name is letters, digits and `_`, and is not `classes` or a toggle's"));
        }
        let written = &entry.value;
        let default = match written.as_map() {
            Some(_) => written.only("knob", &KEYS)?.need("default", "a knob")?,
            None => written,
        };
        let bound = |key: &str| {
            let read =
                |yaml: &Yaml| as_number(&literal(yaml)?).ok_or_else(|| yaml.error(format!("`{key}` must be a number")));
            written.get(key).map(read).transpose()
        };
        let meanings = written.get("options").filter(|options| options.as_map().is_some()).cloned();
        let options = match written.get("options") {
            Some(options) => match options.as_map() {
                Some(map) => map.keys().map(|key| constant(key).unwrap_or_else(|| key.as_str().into())).collect(),
                None => options.list("`options`")?.iter().map(literal).collect::<yaml::Result<_>>()?,
            },
            None => Vec::new(),
        };
        let value = literal(default)?;
        let min = bound("min")?;
        let max = bound("max")?;
        let step = bound("step")?;
        let about = written.prose("about")?;
        let mut knob = Self {
            name: name.to_owned(),
            about,
            default: value.clone(),
            value,
            options,
            meanings,
            min,
            max,
            step,
            published: None,
        };
        knob.set(&knob.value()).map_err(|message| default.error(message))?;
        if let Some(published) = written.get("published") {
            let mut variant = knob.clone();
            variant.set(&shown(&literal(published)?)).map_err(|message| published.error(message))?;
            knob.published = Some(variant.value());
        }
        Ok(knob)
    }

    /// The current value, as [`set`](Self::set) takes it.
    pub fn value(&self) -> String {
        shown(&self.value)
    }

    /// What the chosen option stands for, when the options are written as a map.
    pub(super) fn meaning(&self) -> Option<&Yaml> {
        let index = self.options.iter().position(|option| *option == self.value)?;
        Some(&self.meanings.as_ref()?.as_map()?.get_index(index)?.1.value)
    }

    /// What expressions see under the knob's name.
    pub(super) fn variable(&self) -> yaml::Result<Value> {
        self.meaning().map_or(Ok(self.value.clone()), literal)
    }

    /// The values that it takes, if it takes only some.
    pub fn options(&self) -> Vec<String> {
        match self.default.kind() {
            ValueKind::Bool => vec!["false".to_owned(), "true".to_owned()],
            _ => self.options.iter().map(shown).collect(),
        }
    }

    /// Its range or options, in words.
    pub fn allowed(&self) -> String {
        match (self.min, self.max) {
            _ if !self.options().is_empty() => self.options().join(", "),
            (Some(min), Some(max)) => format!("{min} to {max}"),
            (Some(min), None) => format!("{min} or more"),
            (None, Some(max)) => format!("up to {max}"),
            (None, None) => String::new(),
        }
    }

    pub(super) fn set(&mut self, text: &str) -> Result<(), String> {
        let name = &self.name;
        let text = text.trim();
        self.value = if self.default.kind() == ValueKind::Bool {
            switch(name, text)?.into()
        } else if !self.options.is_empty() {
            let as_typed = constant(text);
            let is_it =
                |option: &&Value| Some(*option) == as_typed.as_ref() || shown(option).eq_ignore_ascii_case(text);
            let refusal = || format!("{name} is one of {}, not `{text}`", self.allowed());
            self.options.iter().find(is_it).cloned().ok_or_else(refusal)?
        } else if let Some(defaults) = as_list(&self.default) {
            let items = text.trim_matches(['[', ']', '(', ')']).split([',', ' ']).filter(|item| !item.is_empty());
            let like = defaults.iter().find(|item| !item.is_integer()).or(defaults.first()).unwrap_or(&self.default);
            let items: Vec<Value> = items.map(|item| self.read(item, like)).try_collect()?;
            if items.is_empty() {
                return Err(format!("{name} is a list, such as {}", shown(&self.default)));
            }
            items.into()
        } else {
            self.read(text, &self.default)?
        };
        Ok(())
    }

    /// One number or word of the same kind as `like`.
    fn read(&self, text: &str, like: &Value) -> Result<Value, String> {
        let name = &self.name;
        let value = constant(text);
        if !like.is_number() {
            return Ok(value.unwrap_or_else(|| text.into()));
        }
        let kind = if like.is_integer() { "a whole number" } else { "a number" };
        let x = value.as_ref().and_then(as_number).filter(|x| !like.is_integer() || x.fract() == 0.0);
        let x = x.ok_or_else(|| format!("{name} must be {kind}, not `{text}`"))?;
        if self.min.is_some_and(|min| x < min) || self.max.is_some_and(|max| x > max) {
            return Err(format!("{name} must be {}, not {text}", self.allowed()));
        }
        Ok(if like.is_integer() { number(x) } else { x.into() })
    }

    /// The next value up or down: a list is doubled or halved, and options go round.
    pub fn stepped(&self, up: bool) -> String {
        let options = self.options();
        if let Some(index) = options.iter().position(|option| *option == self.value()) {
            return options[(index + if up { 1 } else { options.len() - 1 }) % options.len()].clone();
        }
        let within = |x: f64| x.max(self.min.unwrap_or(f64::MIN)).min(self.max.unwrap_or(f64::MAX));
        if let Some(items) = as_list(&self.value) {
            let scale = |x: f64| number(within(if up { x * 2.0 } else { (x / 2.0).ceil() }));
            return items.iter().map(|item| as_number(item).map_or_else(|| item.clone(), scale)).join(",");
        }
        let step = self.step.unwrap_or(if self.default.is_integer() { 1.0 } else { 0.1 });
        let moved = |x: f64| without_rounding_error(within(if up { x + step } else { x - step })).to_string();
        as_number(&self.value).map_or_else(|| self.value(), moved)
    }
}

/// So that three steps of 0.1 give 0.3.
fn without_rounding_error(x: f64) -> f64 {
    (x * 1e6).round() / 1e6
}

fn shown(value: &Value) -> String {
    match (value.kind(), as_list(value)) {
        (_, Some(items)) => items.iter().map(shown).join(","),
        (ValueKind::Bool, _) => value.is_true().to_string(),
        _ => text::plain(&value.to_string()).into_owned(),
    }
}
