//! Names within a scope: the user's where given, and otherwise numbered by kind, as in `conv1` and `bn2`.

use std::collections::HashSet;

use foldhash::fast::FixedState;

use super::edit::JOIN;

const MAX_NAME: usize = 100;
/// What a duplicate's name gains, where a number would not do.
pub const COPY: &str = "_copy";

pub fn numbered_name(stem: &str, number: usize) -> String {
    let gap = if stem.ends_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    format!("{stem}{gap}{number}")
}

/// Whether it is the name of a turn of a repeat, or of a duplicate of one.
pub fn is_turn(name: &str) -> bool {
    name.split_once(COPY).map_or(name, |(original, _)| original).parse::<usize>().is_ok()
}

#[derive(Default)]
pub(super) struct Names {
    taken: HashSet<String, FixedState>,
    /// Names that edits are going to give.
    reserved: Vec<String>,
    counts: Vec<(String, usize)>,
    joins: usize,
    /// In a block or a repeat, which already has a name, a join needs none of its own.
    pub holds_joins: bool,
}

impl Names {
    pub fn new(holds_joins: bool, reserved: Vec<String>) -> Self {
        Self { holds_joins, reserved, ..Self::default() }
    }

    /// What edits call the next join that has no name.
    pub fn next_join(&mut self) -> String {
        loop {
            self.joins += 1;
            let name = format!("{JOIN}{}", self.joins);
            if !self.reserved.contains(&name) {
                return name;
            }
        }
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
        let index = self.counts.iter().position(|(known, _)| known == stem).unwrap_or(self.counts.len());
        if index == self.counts.len() {
            self.counts.push((stem.to_owned(), 0));
        }
        let (_, count) = &mut self.counts[index];
        loop {
            *count += 1;
            let name = numbered_name(stem, *count);
            if !self.reserved.contains(&name) && self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
