//! Steps over sets of a sample's channels.

use super::{Map, Target};

/// Sets of `size` channels that lie `spacing` apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sets {
    pub size: usize,
    pub spacing: usize,
    /// A set takes its channels at every pixel, rather than at one. Its spacing is then 1.
    pub spans_pixels: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SetKind {
    /// Times this factor. It and `Repeat` are each other's backward pass, and only they can add to their target.
    Sum(f32),
    Repeat(f32),
    Max,
    Softmax,
    /// `inverses` gets each set's inverse deviation, for the backward pass.
    Standardise {
        eps: f32,
        inverses: Option<Map>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SetStep {
    pub kind: SetKind,
    pub sets: Sets,
    pub x: Map,
    pub y: Target,
}

impl SetStep {
    pub fn inverses(&self) -> Option<Map> {
        if let SetKind::Standardise { inverses, .. } = self.kind { inverses } else { None }
    }

    /// A map that holds the sets' members, and one with a value for each set if the step has such a map.
    pub fn whole_and_each(&self) -> (Map, Map) {
        match self.kind {
            SetKind::Repeat(_) => (self.y.map, self.x),
            _ => (self.x, self.inverses().unwrap_or(self.y.map)),
        }
    }

    /// What the backward pass reads, besides the gradient.
    pub fn kept(&self) -> Vec<Map> {
        let x = (self.kind == SetKind::Max).then_some(self.x);
        [Some(self.y.map), x, self.inverses()].into_iter().flatten().collect()
    }
}
