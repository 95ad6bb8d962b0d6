//! From a tree to text, laid out as people write presets: short values on one line.

use itertools::Itertools;

use super::{Value, Yaml};

const LINE: usize = 100;

impl Yaml {
    pub fn to_text(&self) -> String {
        self.lines(0, true).into_iter().map(|line| line + "\n").collect()
    }

    /// The value on one line.
    pub fn flow(&self) -> String {
        match &*self.value {
            Value::Null => "null".to_owned(),
            Value::Scalar(text) => quoted(text),
            Value::List(items) => format!("[{}]", items.iter().map(Self::flow).join(", ")),
            Value::Map(map) => {
                format!(
                    "{{{}}}",
                    map.iter().map(|(key, entry)| format!("{}: {}", quoted(key), entry.value.flow())).join(", ")
                )
            }
        }
    }

    fn short(&self, indent: usize) -> Option<String> {
        Some(self.flow()).filter(|flow| flow.len() <= 2 || indent + flow.len() <= LINE || self.as_scalar().is_some())
    }

    fn lines(&self, indent: usize, top: bool) -> Vec<String> {
        let nested = |value: &Self| value.lines(indent + 2, false).into_iter().map(|line| format!("  {line}"));
        match &*self.value {
            Value::Map(map) if !map.is_empty() => {
                let entry = |(key, value): (&String, &Self)| match value.short(indent + key.len()) {
                    Some(flow) if !(top && matches!(key.as_str(), "layers" | "edits")) => {
                        vec![format!("{}: {flow}", quoted(key))]
                    }
                    _ => std::iter::once(format!("{}:", quoted(key))).chain(nested(value)).collect(),
                };
                map.iter().map(|(key, entry)| (key, &entry.value)).flat_map(entry).collect()
            }
            Value::List(items) if !items.is_empty() => {
                let item =
                    |item: &Self| match item.short(indent).filter(|_| item.as_map().is_none_or(|map| map.len() > 1)) {
                        Some(flow) => vec![format!("- {flow}")],
                        None => {
                            let mut lines = nested(item).collect_vec();
                            lines[0].replace_range(..1, "-");
                            lines
                        }
                    };
                items.iter().flat_map(item).collect()
            }
            _ => vec![self.flow()],
        }
    }
}

/// A scalar as it must be written inside brackets or braces.
pub fn quoted(text: &str) -> String {
    let is_simple = |c: char| c.is_alphanumeric() || " _.+-*/()=<".contains(c);
    let starts_well = text.starts_with(|c: char| c.is_alphanumeric() || c == '_') && !text.ends_with(' ');
    if starts_well && text.chars().all(is_simple) && !text.eq_ignore_ascii_case("null") {
        return text.to_owned();
    }
    // A JSON string is a YAML string too.
    serde_json::Value::from(text).to_string()
}
