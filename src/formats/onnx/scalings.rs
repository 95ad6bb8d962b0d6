//! Decides what each scaling or shifting by a constant is: a bias, a layer scale, fixed arithmetic, or the remains of a
//! batch norm. PyTorch's files tell learned constants from fixed ones, so theirs train as they do there.

use anyhow::Result;

use super::call::as_written;
use super::constant::Constant;
use super::file::File;
use super::fuse::Changes;
use super::layer::{Layer, Layers, Meaning, renumber};
use crate::graph::{Activation, Class, LayerScale, Norm, Op, SampleNorm};

/// In a network that cannot run anyway, only biases go, so that it is shown as it is written.
pub fn settle(file: &File, layers: &mut Layers, can_run: bool, changes: &mut Changes) -> Result<()> {
    let mut readers = layers.readers();
    let list = &mut layers.list;
    let mut moved: Vec<usize> = (0..list.len()).collect();
    let mut is_made = vec![false; list.len()];
    let mut follows_weights = vec![false; list.len()];
    for id in 1..list.len() {
        renumber(&mut list[id].inputs, &moved);
        follows_weights[id] = list[id].op.is_weighted() || list[id].inputs.iter().any(|&input| follows_weights[input]);
        let (constant, is_shift) = match &list[id].meaning {
            Some(Meaning::Times(scale)) => (scale.clone(), false),
            Some(Meaning::Plus(shift)) => (shift.clone(), true),
            _ => continue,
        };
        let scaling = Scaling { constant, is_shift };
        let before = list[id].inputs[0];
        let is_private = readers[before] == 1;
        let is_bias = is_private && scaling.is_bias_of(&list[before]);
        let is_preprocessing = !follows_weights[id] && !file.is_ours();
        let is_as_written = file.tells_what_is_learned() && !is_preprocessing;
        let is_fixed = !file.is_learned(&scaling.constant);
        let can_fold = is_private && !is_as_written && can_take_constants(&list[before].op);

        let is_absorbed = if is_bias {
            scaling.fold_into(&mut list[before])?;
            true
        } else if !can_run {
            false
        } else if is_private && scaling.extend(&mut list[before], is_fixed) {
            true
        } else if can_fold {
            scaling.fold_into(&mut list[before])?;
            changes.folded_constants += usize::from(!is_made[before]);
            true
        } else {
            match scaling.constant.single().filter(|_| is_fixed && !is_preprocessing) {
                Some(value) => list[id].op = Op::Activation(scaling.rescale(value, 1.0, 0.0)),
                None if is_as_written => scaling.make_layer_scale(&mut list[id]),
                None => {
                    scaling.make_batch_norm(&mut list[id])?;
                    is_made[id] = true;
                    changes.made_norms += 1;
                }
            }
            false
        };
        if is_absorbed {
            moved[id] = before;
            readers[before] = readers[id];
        }
    }
    renumber(&mut layers.outputs, &moved);
    Ok(())
}

fn can_take_constants(op: &Op) -> bool {
    matches!(op, Op::BatchNorm(_)) || op.as_conv().is_some_and(|conv| conv.standardise.is_none())
}

/// A product with, or a sum with, one number or one for each channel.
struct Scaling {
    constant: Constant,
    is_shift: bool,
}

impl Scaling {
    fn is_bias_of(&self, layer: &Layer) -> bool {
        let lacks_bias = layer.op.class() == Class::Weighted && layer.tensors.len() == 1;
        self.is_shift && lacks_bias && self.constant.len() == layer.shape.channels()
    }

    /// This, with its one `value`, after `x · scale + shift`.
    fn rescale(&self, value: f64, scale: f64, shift: f64) -> Activation {
        let value = as_written(value);
        if self.is_shift {
            Activation::Rescale { scale, shift: shift + value }
        } else {
            Activation::Rescale { scale: scale * value, shift: shift * value }
        }
    }

    /// Makes it part of `layer`, if that is fixed arithmetic as it is, or a learned scale that still lacks it.
    fn extend(&self, layer: &mut Layer, is_fixed: bool) -> bool {
        let channels = layer.shape.channels();
        let fixed = self.constant.single().filter(|_| is_fixed);
        match (&mut layer.op, fixed) {
            (Op::Activation(own), Some(value)) => {
                let Activation::Rescale { scale, shift } = *own else { return false };
                *own = self.rescale(value, scale, shift);
            }
            (Op::LayerScale(own) | Op::SampleNorm(SampleNorm { scale: own, .. }), None) => {
                if own.has_bias || (own.has_weight && !self.is_shift) || own.width(channels) != self.constant.len() {
                    return false;
                }
                own.has_bias = self.is_shift;
                own.has_weight |= !self.is_shift;
                layer.tensors.push(self.constant.clone());
            }
            _ => return false,
        }
        true
    }

    fn make_layer_scale(&self, layer: &mut Layer) {
        let is_shared = self.constant.len() != layer.shape.channels();
        let scale = LayerScale { has_weight: !self.is_shift, has_bias: self.is_shift, is_shared, init: 1.0 };
        layer.op = Op::LayerScale(scale);
        layer.tensors = vec![self.constant.clone()];
    }

    fn make_batch_norm(&self, layer: &mut Layer) -> Result<()> {
        let norm = Norm::default();
        let [mean, variance] = norm.neutral_statistics();
        let filled = |value| Constant::scalar(value).expanded(vec![layer.shape.channels()]);
        layer.tensors = [1.0, 0.0, mean, variance].map(filled).into();
        layer.op = Op::BatchNorm(norm);
        self.fold_into(layer)
    }

    /// The first tensor of a weighted layer or a batch norm scales its result, and the second shifts it.
    fn fold_into(&self, layer: &mut Layer) -> Result<()> {
        let tensors = &mut layer.tensors;
        if !self.is_shift {
            for tensor in tensors.iter_mut().take(2) {
                let by_row = [vec![self.constant.len()], vec![1; tensor.dims.len().saturating_sub(1)]].concat();
                *tensor = tensor.zip(&self.constant.reshaped(by_row), |x, scale| x * scale)?;
            }
        } else if let Some(bias) = tensors.get_mut(1) {
            *bias = bias.zip(&self.constant, |x, shift| x + shift)?;
        } else {
            tensors.push(self.constant.expanded(vec![layer.shape.channels()]));
        }
        Ok(())
    }
}
