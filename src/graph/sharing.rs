//! Tensors that several layers of an import share. They count once, and each layer keeps a copy under its own name.

use std::collections::HashMap;

use super::{Graph, Role, TensorSpec};

/// A layer's tensor that others may have too: those with the same `id`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shared {
    pub role: Role,
    pub id: usize,
}

/// A tensor that is the same as an earlier layer's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tie {
    pub copy: TensorSpec,
    pub original: TensorSpec,
}

impl Graph {
    pub fn ties(&self) -> Vec<Tie> {
        let mut originals = HashMap::new();
        let mut ties = Vec::new();
        for (id, node) in self.layers().filter(|(_, node)| !node.shared.is_empty()) {
            for tensor in self.tensors_of(id) {
                let Some(shared) = node.shared.iter().find(|shared| shared.role == tensor.role) else { continue };
                // A layer that was resized no longer has the others' tensor.
                let original = originals.entry((shared.id, tensor.len())).or_insert_with(|| tensor.clone());
                if *original != tensor {
                    ties.push(Tie { copy: tensor, original: original.clone() });
                }
            }
        }
        ties
    }

    /// Two layers that share a tensor, in words.
    pub fn first_tie(&self) -> Option<String> {
        let Tie { copy, original } = self.ties().into_iter().next()?;
        Some(format!("{} and {} share their weights", self.nodes[original.node].path, self.nodes[copy.node].path))
    }

    /// Fails where training would give another network than the file's.
    pub fn check_trainable(&self) -> Result<(), String> {
        match self.first_tie() {
            Some(tie) => Err(format!("this network can predict but not train: {tie}, and here they would drift apart")),
            None => Ok(()),
        }
    }

    /// Takes the copies out of their layers' costs, which must not have been reduced before.
    pub(super) fn count_shared_tensors_once(&mut self) {
        for Tie { copy, .. } in self.ties() {
            let cost = &mut self.nodes[copy.node].cost;
            let count = if copy.role.is_trained() { &mut cost.params } else { &mut cost.statistics };
            *count = count.saturating_sub(copy.len() as u64);
        }
    }
}
