//! The activations and their slopes, with PyTorch's choices at the corners.

use pulp::Simd;

use super::lanes::Lanes;
use crate::graph::Activation::{self, Hardsigmoid, Hardswish, Relu, Relu6, Sigmoid, Silu, Tanh};

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    fn sigmoid(self) -> Self {
        self.all(1.0) / ((-self).exp() + 1.0)
    }

    #[inline(always)]
    fn hardsigmoid(self) -> Self {
        self.mul_add(self.all(1.0 / 6.0), self.all(0.5)).clamp(0.0, 1.0)
    }

    /// `value` where `self` lies strictly between the bounds, and zero elsewhere.
    #[inline(always)]
    fn between(self, low: f32, high: f32, value: Self) -> Self {
        self.above(self.all(low)).keep(self.all(high).above(self).keep(value))
    }

    #[inline(always)]
    pub fn activated(self, activation: Activation) -> Self {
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
        }
    }

    /// `gradient` times the slope where the activation gave `self`. Not for SiLU or hard-swish.
    #[inline(always)]
    pub fn through_output(self, activation: Activation, gradient: Self) -> Self {
        match activation {
            Relu | Silu | Hardswish => self.above(self.all(0.0)).keep(gradient),
            Relu6 => self.between(0.0, 6.0, gradient),
            Tanh => gradient * (self.all(1.0) - self * self),
            Sigmoid => gradient * self * (self.all(1.0) - self),
            Hardsigmoid => self.between(0.0, 1.0, gradient * (1.0 / 6.0)),
        }
    }

    /// `gradient` times the slope where the activation was given `self`.
    #[inline(always)]
    pub fn through_input(self, activation: Activation, gradient: Self) -> Self {
        match activation {
            Relu | Relu6 => self.through_output(activation, gradient),
            Silu => {
                let sigmoid = self.sigmoid();
                gradient * sigmoid * self.mul_add(self.all(1.0) - sigmoid, self.all(1.0))
            }
            Hardswish => {
                let curved = gradient * self.mul_add(self.all(1.0 / 3.0), self.all(0.5));
                self.above(self.all(-3.0)).keep(self.all(3.0).above(self).select(curved, gradient))
            }
            Tanh | Sigmoid | Hardsigmoid => self.activated(activation).through_output(activation, gradient),
        }
    }
}
