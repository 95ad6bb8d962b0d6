//! Derives the backward steps from the forward ones, deciding which gradients overwrite and which accumulate.

use std::collections::HashMap;

use super::forward::{Recording, output_tells_slope};
use super::{Affine, Dropout, Map, Pointwise, Route, SetKind, SetStep, Slope, Step, Target};
use crate::graph::NodeId;

struct Deriver<'a> {
    recording: &'a mut Recording,
    steps: Vec<Step>,
    /// The gradient gathered so far for each map. No two maps share a gradient's buffer.
    gradients: HashMap<Map, Map>,
    /// For each buffer, whether a trained parameter or the traced map lies upstream of it.
    learns: Vec<bool>,
}

#[derive(Default)]
pub(super) struct Backward {
    pub steps: Vec<Step>,
    pub owners: Vec<NodeId>,
    /// The map from which they take the output's gradient.
    pub output_gradient: Option<Map>,
    /// The map in which they leave the traced map's gradient, if the output depends on it.
    pub traced_gradient: Option<Map>,
}

/// The steps reach back to the parameters before `trained_len` and to the `traced` map, and no further.
pub(super) fn derive(recording: &mut Recording, trained_len: usize, traced: Option<Map>) -> Backward {
    let forward = std::mem::take(&mut recording.steps);
    let mut learns = vec![false; recording.buffers.len()];
    if let Some(traced) = traced {
        learns[traced.buffer] = true;
    }
    for step in &forward {
        let Some(&y) = step.written().first() else { continue };
        let is_trained = step.first_parameter().is_some_and(|start| start < trained_len);
        learns[y.buffer] = is_trained || step.maps().iter().any(|map| learns[map.buffer]);
    }
    let output = recording.outputs[0];
    let seed = recording.fresh(output);
    let mut deriver = Deriver { recording, steps: vec![], gradients: HashMap::from([(output, seed)]), learns };
    let mut owners = Vec::new();
    for (index, step) in forward.iter().enumerate().rev() {
        if let Some(y) = step.written().first()
            && deriver.learns[y.buffer]
            && traced != Some(*y)
            && let Some(&dy) = deriver.gradients.get(y)
        {
            deriver.step(step, dy);
            owners.resize(deriver.steps.len(), deriver.recording.owners[index]);
        }
    }
    for step in &forward {
        if let &Step::Derive(derived) = step
            && derived.stored < trained_len
        {
            deriver.steps.push(Step::DeriveBackward(derived));
            owners.push(derived.node);
        }
    }
    deriver.recording.steps = forward;
    let traced_gradient = traced.and_then(|traced| deriver.gradients.get(&traced).copied());
    Backward { steps: deriver.steps, owners, output_gradient: Some(seed), traced_gradient }
}

impl Deriver<'_> {
    /// Where the next contribution to `x`'s gradient goes, if `x` needs one.
    fn target(&mut self, x: Map) -> Option<Target> {
        self.learns[x.buffer].then(|| {
            let add = self.gradients.contains_key(&x);
            Target { map: *self.gradients.entry(x).or_insert_with(|| self.recording.fresh(x)), add }
        })
    }

    fn contribute(&mut self, x: Map, step: impl FnOnce(Target) -> Step) {
        let step = self.target(x).map(step);
        self.steps.extend(step);
    }

    fn copy(&mut self, gradient: Map, x: Map) {
        self.contribute(x, |to| Step::Copy { from: gradient, to, route: Route::whole(x), reversed: false });
    }

    /// Like [`copy`](Self::copy), but gives the buffer itself away when it is the first contribution.
    fn hand_over(&mut self, gradient: Map, x: Map) {
        if *self.gradients.entry(x).or_insert(gradient) != gradient {
            self.copy(gradient, x);
        }
    }

    fn step(&mut self, step: &Step, dy: Map) {
        match *step {
            Step::Conv(conv) => {
                let dx = self.target(conv.x);
                self.steps.push(Step::ConvBackward { conv, dy, dx });
            }
            Step::Pointwise(step) => self.pointwise(step, dy),
            Step::Pool(pool) => self.contribute(pool.x, |dx| Step::PoolBackward { pool, dy, dx }),
            Step::Copy { from, route, .. } => {
                let Some(to) = self.target(from) else { return };
                let leaves_gaps = matches!(route, Route::Pad(_))
                    || matches!(route, Route::Channels { count, .. } if count < from.channels);
                if leaves_gaps && !to.add {
                    self.steps.push(Step::Clear(to.map));
                }
                self.steps.push(Step::Copy { from: dy, to, route, reversed: true });
            }
            Step::Scale { x, gate, .. } => {
                self.contribute(gate, |dgate| Step::GateBackward { x, dy, dgate });
                self.contribute(x, |y| Step::Scale { x: dy, gate, y });
            }
            Step::Dropout(dropout) => self.contribute(dropout.x, |y| Step::Dropout(Dropout { x: dy, y, ..dropout })),
            Step::Lrn { lrn, x, .. } => self.contribute(x, |dx| Step::LrnBackward { lrn, x, dy, dx }),
            Step::Sets(step) => self.contribute(step.x, |dx| match step.kind {
                SetKind::Sum(factor) => Step::Sets(SetStep { kind: SetKind::Repeat(factor), x: dy, y: dx, ..step }),
                SetKind::Repeat(factor) => Step::Sets(SetStep { kind: SetKind::Sum(factor), x: dy, y: dx, ..step }),
                SetKind::Max | SetKind::Softmax | SetKind::Standardise { .. } => Step::SetsBackward { step, dy, dx },
            }),
            Step::Clear(_) | Step::Probe { .. } | Step::Derive(_) => {}
            Step::ConvBackward { .. }
            | Step::PointwiseBackward { .. }
            | Step::PoolBackward { .. }
            | Step::GateBackward { .. }
            | Step::SetsBackward { .. }
            | Step::DeriveBackward(_)
            | Step::LrnBackward { .. } => unreachable!("the forward pass has no backward steps"),
        }
    }

    fn pointwise(&mut self, Pointwise { x, affine, addend, activation, y }: Pointwise, dy: Map) {
        // When the step worked in place, the same map stands for its input from here on.
        self.gradients.remove(&y);
        let scales = affine.gamma().is_some();
        let slope = match activation {
            None => Slope::One,
            // The gradient of a scale reads `x` anyway, so working the slope out again saves reading `y`.
            Some(activation) if scales && addend.is_none() || !output_tells_slope(activation) => {
                Slope::OfInput(activation)
            }
            Some(activation) => Slope::OfOutput(activation, y),
        };
        let in_place = scales && addend.is_none() && !self.gradients.contains_key(&x);
        let dx = match scales {
            true if in_place => self.learns[x.buffer].then_some(Target::over(dy)),
            true => self.target(x),
            false => None,
        };
        if affine != Affine::None || slope != Slope::One {
            self.steps.push(Step::PointwiseBackward { x, affine, slope, dy, dx });
        }
        match addend {
            Some(addend) if scales => self.hand_over(dy, addend),
            Some(addend) => self.copy(dy, addend),
            None => {}
        }
        if in_place || !scales {
            self.hand_over(dy, x);
        }
    }
}
