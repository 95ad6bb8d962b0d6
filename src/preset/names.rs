//! Names within a scope: the user's where given, and otherwise numbered by kind, as in `conv1` and `bn2`.

use std::collections::{HashMap, HashSet};

const MAX_NAME: usize = 100;

#[derive(Default)]
pub(super) struct Names {
    taken: HashSet<String>,
    counts: HashMap<String, usize>,
    /// In a block or a repeat, which already has a name, a join needs none of its own.
    pub holds_joins: bool,
}

impl Names {
    pub fn new(holds_joins: bool) -> Self {
        Self { holds_joins, ..Self::default() }
    }

    pub fn claim(&mut self, name: String) -> Result<String, String> {
        if name.contains('.') {
            return Err(
                "a name cannot hold a dot, which separates a group from its layers; use `_`, or a `group`".to_owned()
            );
        }
        if name.chars().count() > MAX_NAME {
            return Err(format!("a name is at most {MAX_NAME} characters"));
        }
        if !name.is_empty() && !self.taken.insert(name.clone()) {
            return Err(format!("`{name}` is already the name of a layer here; choose another"));
        }
        Ok(name)
    }

    pub fn numbered(&mut self, stem: &str) -> String {
        let count = self.counts.entry(stem.to_owned()).or_default();
        let gap = if stem.ends_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
        loop {
            *count += 1;
            let name = format!("{stem}{gap}{count}");
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
