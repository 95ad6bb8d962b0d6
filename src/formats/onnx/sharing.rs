//! Finds the stored tensors that several layers read.

use std::collections::HashMap;
use std::sync::Arc;

use super::constant::Constant;
use super::layer::{Layer, Layers};
use crate::graph::{Op, Role, Shared};

/// What makes two layers' tensors the same one.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Stored(Arc<str>),
    /// Exporters merge tensors that are merely equal, such as the ones and zeros of fresh batch norms. So a tensor of
    /// one value is shared only in one place of one module.
    Uniform {
        stored: Arc<str>,
        position: usize,
        module: Option<Vec<String>>,
    },
}

fn identity(tensor: &Constant, position: usize, layer: &Layer, is_torchscript: bool) -> Option<Identity> {
    let stored = tensor.origin.clone()?;
    if !tensor.looks_uniform() {
        return Some(Identity::Stored(stored));
    }
    // TorchScript gives each merged tensor its own name back, and numbers each further call of a module.
    let module = if is_torchscript { None } else { Some(layer.module.clone()?) };
    Some(Identity::Uniform { stored, position, module })
}

/// Marks the tensors that our own layers share, and counts those of the other layers once. Gives the number of layers
/// that read an earlier one's tensors.
pub fn mark(layers: &mut Layers, is_torchscript: bool) -> usize {
    let mut readers: HashMap<Identity, Vec<(usize, Role)>> = HashMap::new();
    let mut repeats = vec![false; layers.list.len()];
    for (id, layer) in layers.list.iter().enumerate() {
        for (position, (tensor, role)) in layer.tensors.iter().zip(Role::ALL).enumerate() {
            if let Some(identity) = identity(tensor, position, layer, is_torchscript) {
                readers.entry(identity).or_default().push((id, role));
            }
        }
    }
    for group in readers.values().filter(|group| group.iter().any(|(layer, _)| *layer != group[0].0)) {
        let (first, first_role) = group[0];
        for &(layer, role) in group {
            layers.list[layer].shared.push(Shared { role, id: first * Role::ALL.len() + first_role as usize });
            repeats[layer] |= layer != first;
        }
    }
    for (id, layer) in layers.list.iter_mut().enumerate() {
        layer.shared.sort_by_key(|shared| shared.role as usize);
        let mut counted_before = 0_u64;
        for (position, tensor) in layer.counted.iter().enumerate().filter(|_| layer.is_opaque()) {
            let Some(identity) = identity(tensor, position, layer, is_torchscript) else { continue };
            if readers.insert(identity, Vec::new()).is_some() {
                counted_before = counted_before.saturating_add(tensor.len() as u64);
                repeats[id] = true;
            }
        }
        if let Op::Opaque(opaque) = &mut layer.op {
            opaque.params = opaque.params.saturating_sub(counted_before);
        }
    }
    repeats.into_iter().filter(|&repeats| repeats).count()
}
