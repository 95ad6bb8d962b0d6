//! Launches for the kernels that give each channel its own blocks: bias, batch norm, activations and probes.

use super::launch::{Argument, Launch, Pointer, Region, THREADS, launch};
use super::lower::{Lowering, quads, view};
use crate::engine::plan::{Affine, Map, Pointwise, Slope, Target};
use crate::graph::Activation;

/// These match kernels/pointwise.cuh.
const WHOLE: usize = 0;
const START: usize = 1;
const FINISH: usize = 2;
/// Up to here, one block walks a channel in less time than a second launch would take.
const FEW_COLUMNS: usize = 6 * THREADS;
/// The blocks of these kernels that fit on one multiprocessor.
const RESIDENT_BLOCKS: usize = 3;

/// As in kernels/activation.cuh.
fn code(activation: Option<Activation>) -> Argument {
    use Activation::*;
    let (function, settings) = match activation {
        None => (0, [0.0; 2]),
        Some(Relu) => (1, [0.0, f64::INFINITY]),
        Some(Relu6) => (1, [0.0, 6.0]),
        Some(Clamp { min, max }) => (1, [min, max]),
        Some(Tanh) => (2, [0.0; 2]),
        Some(Sigmoid) => (3, [0.0; 2]),
        Some(Silu) => (4, [0.0; 2]),
        Some(Hardswish) => (5, [0.0; 2]),
        Some(Hardsigmoid) => (6, [0.0; 2]),
        Some(Gelu) => (7, [0.0; 2]),
        Some(GeluTanh) => (8, [0.0; 2]),
        Some(Mish) => (9, [0.0; 2]),
        Some(Softplus) => (10, [0.0; 2]),
        Some(LeakyRelu { slope }) => (11, [slope, 0.0]),
        Some(Elu { alpha }) => (12, [alpha, 0.0]),
        Some(Rescale { scale, shift }) => (13, [scale, shift]),
        Some(Power { exponent }) => (14, [exponent, 0.0]),
    };
    Argument::new(None, &[function], &settings.map(|setting| setting as f32))
}

/// γ, and β or the bias, among the parameters or their gradients.
fn scale_and_shift(affine: Affine, region: Region) -> [Option<Pointer>; 2] {
    [affine.gamma(), affine.beta()].map(|start| Some(Pointer::Into(region, start?)))
}

impl Lowering<'_> {
    /// Launches `whole` once, or in two stages if it sums over several slices. Its last two arguments are added here.
    fn staged(&mut self, whole: Launch, has_sums: bool) {
        let [channels, slices] = whole.grid;
        let sums = self.scratch(2 * channels * slices);
        for &stage in if has_sums && slices > 1 { &[START, FINISH][..] } else { &[WHOLE] } {
            let mut launch = whole.clone();
            launch.arguments.extend([stage.into(), sums.into()]);
            self.push(launch);
        }
    }

    /// `is_staged` if cutting a channel into slices would cost a second launch.
    fn by_channel(&self, map: Map, is_staged: bool) -> [usize; 2] {
        let columns = map.pixels() * quads(self.plan);
        if is_staged && columns <= FEW_COLUMNS {
            return [map.channels, 1];
        }
        let slices = RESIDENT_BLOCKS * self.card.processors / map.channels;
        [map.channels, slices.min(columns.div_ceil(THREADS)).clamp(1, THREADS)]
    }

    pub(super) fn probe(&mut self, x: Map, slot: usize) {
        let moments = Pointer::Into(Region::Probes, slot);
        self.staged(launch!("probe", self.by_channel(x, true), view(self.plan, x), moments), true);
    }

    pub(super) fn pointwise(&mut self, step: &Pointwise) {
        let activation = code(step.activation);
        let norm = step.affine.norm();
        let [x, addend, y] = [Some(step.x), step.addend, Some(step.y)].map(|map| view(self.plan, map));
        let [gamma, beta] = scale_and_shift(step.affine, Region::Parameters);
        let running = norm.map(|norm| Pointer::Into(Region::Running, norm.running));
        let has_backward = self.plan.output_gradient.is_some();
        let saved = norm.filter(|_| has_backward).map(|norm| Pointer::Into(Region::Saved, norm.saved));
        let uses_batch = norm.is_some_and(|norm| norm.uses_batch);
        let grid = self.by_channel(step.x, uses_batch);
        let eps = norm.map_or(0.0, |norm| norm.eps);
        let momentum = norm.map_or(0.0, |norm| norm.momentum);
        let whole = launch!(
            "pointwise",
            grid,
            x,
            addend,
            y,
            activation,
            gamma,
            beta,
            running,
            saved,
            uses_batch,
            eps,
            momentum
        );
        self.staged(whole, uses_batch);
    }

    pub(super) fn pointwise_backward(&mut self, x: Map, affine: Affine, slope: Slope, dy: Map, dx: Option<Target>) {
        let (activation, y) = match slope {
            Slope::One => (code(None), None),
            Slope::OfInput(activation) => (code(Some(activation)), None),
            Slope::OfOutput(activation, y) => (code(Some(activation)), Some(y)),
        };
        let saved = affine.norm().map(|norm| Pointer::Into(Region::Saved, norm.saved));
        let uses_batch = affine.norm().is_some_and(|norm| norm.uses_batch);
        // Where `x` is not needed its buffer has been reused.
        let x = (affine.gamma().is_some() || matches!(slope, Slope::OfInput(_))).then_some(x);
        let grid = self.by_channel(dy, affine != Affine::None);
        let add = dx.is_some_and(|dx| dx.add);
        let [x, y, dy, dx] = [x, y, Some(dy), dx.map(|dx| dx.map)].map(|map| view(self.plan, map));
        let [gamma, beta] = scale_and_shift(affine, Region::Parameters);
        let [dgamma, dbeta] = scale_and_shift(affine, Region::Gradients);
        let whole = launch!(
            "pointwise_backward",
            grid,
            x,
            y,
            dy,
            dx,
            add,
            activation,
            gamma,
            beta,
            saved,
            uses_batch,
            dgamma,
            dbeta
        );
        self.staged(whole, affine != Affine::None);
    }
}
