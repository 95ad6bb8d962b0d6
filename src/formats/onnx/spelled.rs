//! Recognises an activation or a layer norm that a file spells out in arithmetic. Exporters order that arithmetic in
//! many ways, so it is tried on some numbers rather than matched as a pattern.

use super::file::File;
use super::layer::{Layer, Meaning};
use crate::graph::{Activation, Channelwise, ChannelwiseKind, LayerScale, Op, SampleNorm};

/// One pixel's channels. They lie on both sides of every corner that the activations have.
type Probe = [f64; 12];
const PROBE: Probe = [-7.5, -4.1, -2.7, -1.9, -0.8, -0.1, 0.3, 1.1, 2.6, 3.4, 5.2, 9.3];
/// Less than the gap between GELU and its approximation, and more than a file's rounding of a constant.
const TOLERANCE: f64 = 5e-5;
/// The longest spelling.
const MAX_LAYERS: usize = 14;
const SPELLED: [Activation; 6] = [
    Activation::Silu,
    Activation::Hardswish,
    Activation::Hardsigmoid,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Mish,
];

/// The one layer that the arithmetic which ends at `end` amounts to, and its input.
pub fn recognise(file: &File, list: &[Layer], end: usize) -> Option<(Op, usize)> {
    if list[end].op != Op::Scale && !matches!(list[end].meaning, Some(Meaning::Times(_))) {
        return None;
    }
    let mut formula = Formula { file, list, layers: vec![], source: end };
    // Each turn takes in the latest layer that is read, until just one is.
    let mut read = vec![end];
    while let Some(latest) = read.pop().filter(|_| formula.layers.len() < MAX_LAYERS) {
        formula.layers.push(latest);
        read.extend(&list[latest].inputs);
        read.sort_unstable();
        read.dedup();
        let [source] = read[..] else { continue };
        formula.source = source;
        let values = formula.on(PROBE)?;
        let activation = SPELLED.into_iter().find(|it| are_close(values, PROBE.map(|x| it.apply(x))));
        if let Some(op) = activation.map(Op::Activation).or_else(|| formula.as_layer_norm(values)) {
            return (list[source].shape == list[end].shape).then_some((op, source));
        }
    }
    None
}

/// Layers, the latest first, that read only each other and `source`.
struct Formula<'a> {
    file: &'a File,
    list: &'a [Layer],
    layers: Vec<usize>,
    source: usize,
}

impl Formula<'_> {
    /// `None` if one of its layers is more than fixed arithmetic.
    fn on(&self, probe: Probe) -> Option<Probe> {
        let mut known = vec![(self.source, probe)];
        for &id in self.layers.iter().rev() {
            let value_of = |input: &usize| known.iter().find(|(id, _)| id == input).map(|&(_, values)| values);
            let inputs: Vec<Probe> = self.list[id].inputs.iter().map(value_of).collect::<Option<_>>()?;
            known.push((id, self.apply(&self.list[id], &inputs)?));
        }
        known.pop().map(|(_, values)| values)
    }

    fn apply(&self, layer: &Layer, inputs: &[Probe]) -> Option<Probe> {
        let x = *inputs.first()?;
        let across = |at: usize| inputs.iter().map(move |input| input[at]);
        Some(match (&layer.op, &layer.meaning) {
            (_, Some(Meaning::Times(constant) | Meaning::Plus(constant))) if self.file.is_learned(constant) => {
                return None;
            }
            (_, Some(Meaning::Times(scale))) => scale.single().map(|scale| x.map(|x| x * scale))?,
            (_, Some(Meaning::Plus(shift))) => shift.single().map(|shift| x.map(|x| x + shift))?,
            (_, Some(Meaning::Erf)) => x.map(libm::erf),
            (Op::Activation(activation), _) => x.map(|x| activation.apply(x)),
            (Op::Add, _) => std::array::from_fn(|at| across(at).sum()),
            (Op::Scale, _) => std::array::from_fn(|at| across(at).product()),
            (Op::Channelwise(Channelwise { kind: ChannelwiseKind::Mean, size: None, .. }), _) => [mean(x); PROBE.len()],
            _ => return None,
        })
    }

    fn as_layer_norm(&self, values: Probe) -> Option<Op> {
        // Small values show what is added to their variance.
        let small = PROBE.map(|x| x * 1e-3);
        let small_values = self.on(small)?;
        let (centred, variance) = moments(small);
        let eps = (centred[0] / small_values[0]).powi(2) - variance;
        let eps: f64 = format!("{:.4e}", eps.max(0.0)).parse().ok().filter(|eps| (0.0..=1.0).contains(eps))?;
        let is_standardised = |probe: Probe, values: Probe| {
            let (centred, variance) = moments(probe);
            are_close(values, centred.map(|x| x / (variance + eps).sqrt()))
        };
        let scale = LayerScale { has_weight: false, ..LayerScale::default() };
        let norm = SampleNorm { groups: None, eps, scale };
        (is_standardised(PROBE, values) && is_standardised(small, small_values)).then_some(Op::SampleNorm(norm))
    }
}

fn mean(values: Probe) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The values less their mean, and their variance.
fn moments(values: Probe) -> (Probe, f64) {
    let centred = values.map(|x| x - mean(values));
    (centred, mean(centred.map(|x| x * x)))
}

fn are_close(got: Probe, wanted: Probe) -> bool {
    got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() <= TOLERANCE * wanted.abs().max(1.0))
}
