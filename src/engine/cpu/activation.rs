//! The activations and their slopes, with PyTorch's choices at the corners.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use pulp::Simd;

use super::lanes::Lanes;
use crate::graph::Activation::{self, *};

const GELU_SCALE: f32 = Activation::GELU_SCALE as f32;
const GELU_CUBIC: f32 = Activation::GELU_CUBIC as f32;
/// The normal density at 0.
const PEAK: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    fn sigmoid(self) -> Self {
        self.all(1.0) / ((-self).exp() + 1.0)
    }

    #[inline(always)]
    fn hardsigmoid(self) -> Self {
        self.mul_add(self.all(1.0 / 6.0), self.all(0.5)).clamp(0.0, 1.0)
    }

    /// The normal distribution's share below `self`, within 1e-7, and its density. Abramowitz and Stegun, 26.2.17.
    #[inline(always)]
    fn normal(self) -> (Self, Self) {
        let density = (self * self * -0.5).exp() * PEAK;
        let t = self.all(1.0) / self.abs().mul_add(self.all(0.231_641_9), self.all(1.0));
        let tail = density * t * t.polynomial([1.330_274_5, -1.821_256, 1.781_477_9, -0.356_563_78, 0.319_381_53]);
        (self.above(self.all(0.0)).select(self.all(1.0) - tail, tail), density)
    }

    /// What [`GeluTanh`] multiplies by: (1 + tanh u) / 2 is the sigmoid of 2u.
    #[inline(always)]
    fn gelu_gate(self) -> Self {
        (self * (self * self).polynomial([2.0 * GELU_SCALE * GELU_CUBIC, 2.0 * GELU_SCALE])).sigmoid()
    }

    /// The tanh of the softplus, which is n / (n + 2) for n = eˣ(eˣ + 2).
    #[inline(always)]
    fn mish_gate(self) -> Self {
        let exponential = self.clamp(f32::NEG_INFINITY, 20.0).exp();
        let n = exponential * (exponential + 2.0);
        n / (n + 2.0)
    }

    #[inline(always)]
    fn power(self, exponent: f64) -> Self {
        if exponent == 2.0 {
            return self * self;
        }
        if exponent == -1.0 {
            return self.all(1.0) / self;
        }
        let size = (self.abs().ln() * exponent as f32).exp();
        let sign = (-1.0_f32).powf(exponent as f32);
        let at_zero = 0.0_f32.powf(exponent as f32);
        let zero = self.all(0.0);
        // Adding the input keeps a NaN.
        self.above(zero).select(size, zero.above(self).select(size * sign, self + at_zero))
    }

    /// `value` where `self` lies strictly between the bounds, and zero elsewhere.
    #[inline(always)]
    pub fn between(self, low: f32, high: f32, value: Self) -> Self {
        self.above(self.all(low)).keep(self.all(high).above(self).keep(value))
    }

    #[inline(always)]
    pub fn activated(self, activation: Activation) -> Self {
        let is_positive = self.above(self.all(0.0));
        match activation {
            Relu => self.at_least(0.0),
            Relu6 => self.clamp(0.0, 6.0),
            Tanh => {
                // Near zero the subtraction would cancel, so the series takes over.
                let square = self * self;
                let series = (square * self).mul_add(square.mul_add(self.all(2.0 / 15.0), self.all(-1.0 / 3.0)), self);
                self.all(0.01).above(square).select(series, self.all(1.0) - self.all(2.0) / ((self + self).exp() + 1.0))
            }
            Sigmoid => self.sigmoid(),
            Silu => self * self.sigmoid(),
            Hardswish => self * self.hardsigmoid(),
            Hardsigmoid => self.hardsigmoid(),
            Gelu => self * self.normal().0,
            GeluTanh => self * self.gelu_gate(),
            Mish => self * self.mish_gate(),
            Softplus => self.at_least(0.0) + ((-self.abs()).exp() + 1.0).ln(),
            LeakyRelu { slope } => is_positive.select(self, self * slope as f32),
            Elu { alpha } => is_positive.select(self, (self.exp() - 1.0) * alpha as f32),
            Clamp { min, max } => self.clamp(min as f32, max as f32),
            Rescale { scale, shift } => self.mul_add(self.all(scale as f32), self.all(shift as f32)),
            Power { exponent } => self.power(exponent),
        }
    }

    /// `gradient` times the slope where the activation gave `self`, for those whose result tells their slope.
    #[inline(always)]
    pub fn through_output(self, activation: Activation, gradient: Self) -> Self {
        let is_positive = self.above(self.all(0.0));
        match activation {
            Relu6 => self.between(0.0, 6.0, gradient),
            Tanh => gradient * (self.all(1.0) - self * self),
            Sigmoid => gradient * self * (self.all(1.0) - self),
            Hardsigmoid => self.between(0.0, 1.0, gradient * (1.0 / 6.0)),
            LeakyRelu { slope } => is_positive.select(gradient, gradient * slope as f32),
            Clamp { min, max } => self.between(min as f32, max as f32, gradient),
            Rescale { scale, .. } => gradient * scale as f32,
            Relu | Silu | Hardswish | Gelu | GeluTanh | Mish | Softplus | Elu { .. } | Power { .. } => {
                is_positive.keep(gradient)
            }
        }
    }

    /// `gradient` times the slope where the activation was given `self`.
    #[inline(always)]
    pub fn through_input(self, activation: Activation, gradient: Self) -> Self {
        let one = self.all(1.0);
        match activation {
            Relu | Relu6 | LeakyRelu { .. } | Clamp { .. } | Rescale { .. } => {
                self.through_output(activation, gradient)
            }
            Tanh => self.activated(Tanh).through_output(Tanh, gradient),
            Sigmoid => self.sigmoid().through_output(Sigmoid, gradient),
            Hardsigmoid => self.hardsigmoid().through_output(Hardsigmoid, gradient),
            Silu => {
                let sigmoid = self.sigmoid();
                gradient * sigmoid * self.mul_add(one - sigmoid, one)
            }
            Hardswish => {
                let curved = gradient * self.mul_add(self.all(1.0 / 3.0), self.all(0.5));
                self.above(self.all(-3.0)).keep(self.all(3.0).above(self).select(curved, gradient))
            }
            Gelu => {
                let (share, density) = self.normal();
                gradient * self.mul_add(density, share)
            }
            GeluTanh => {
                let gate = self.gelu_gate();
                let inner_slope = (self * self).polynomial([6.0 * GELU_SCALE * GELU_CUBIC, 2.0 * GELU_SCALE]);
                gradient * gate * (self * inner_slope).mul_add(one - gate, one)
            }
            Mish => {
                let gate = self.mish_gate();
                gradient * (self * self.sigmoid()).mul_add(one - gate * gate, gate)
            }
            Softplus => gradient * self.sigmoid(),
            Elu { alpha } => self.above(self.all(0.0)).select(gradient, gradient * self.exp() * alpha as f32),
            // A root has no slope at zero, and PyTorch's norms take none there.
            Power { exponent } => {
                self.abs().above(self.all(0.0)).keep(gradient * self.power(exponent) * exponent as f32 / self)
            }
        }
    }
}
