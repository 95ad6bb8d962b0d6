//! The functions that are applied to each value on its own.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activation {
    Relu,
    Relu6,
    Tanh,
    Sigmoid,
    Silu,
    Hardswish,
    Hardsigmoid,
    Gelu,
    /// GELU's approximation through tanh, which some networks are trained with.
    GeluTanh,
    Mish,
    Softplus,
    LeakyRelu {
        slope: f64,
    },
    Elu {
        alpha: f64,
    },
    /// Either bound may be infinite.
    Clamp {
        min: f64,
        max: f64,
    },
    /// Fixed arithmetic: `x · scale + shift`.
    Rescale {
        scale: f64,
        shift: f64,
    },
    Power {
        exponent: f64,
    },
}

impl Activation {
    /// Those that have no settings.
    pub const PLAIN: [Self; 11] = [
        Self::Relu,
        Self::Relu6,
        Self::Tanh,
        Self::Sigmoid,
        Self::Silu,
        Self::Hardswish,
        Self::Hardsigmoid,
        Self::Gelu,
        Self::GeluTanh,
        Self::Mish,
        Self::Softplus,
    ];

    /// tanh takes `GELU_SCALE · (x + GELU_CUBIC · x³)` in [`GeluTanh`](Self::GeluTanh).
    pub const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    pub const GELU_CUBIC: f64 = 0.044_715;

    pub fn name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Relu6 => "relu6",
            Self::Tanh => "tanh",
            Self::Sigmoid => "sigmoid",
            Self::Silu => "silu",
            Self::Hardswish => "hardswish",
            Self::Hardsigmoid => "hardsigmoid",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu_tanh",
            Self::Mish => "mish",
            Self::Softplus => "softplus",
            Self::LeakyRelu { .. } => "leaky_relu",
            Self::Elu { .. } => "elu",
            Self::Clamp { .. } => "clamp",
            Self::Rescale { .. } => "rescale",
            Self::Power { .. } => "power",
        }
    }

    /// Its settings, under their keys in a preset.
    pub fn settings(self) -> Vec<(&'static str, f64)> {
        match self {
            Self::LeakyRelu { slope } => vec![("slope", slope)],
            Self::Elu { alpha } => vec![("alpha", alpha)],
            Self::Clamp { min, max } => vec![("min", min), ("max", max)],
            Self::Rescale { scale, shift } => vec![("scale", scale), ("shift", shift)],
            Self::Power { exponent } => vec![("exponent", exponent)],
            _ => vec![],
        }
    }

    /// Its definition. The kernels have faster forms, which the tests hold against this one.
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Relu => x.max(0.0),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Silu => x * Self::Sigmoid.apply(x),
            Self::Hardswish => x * Self::Hardsigmoid.apply(x),
            Self::Hardsigmoid => (x + 3.0).clamp(0.0, 6.0) / 6.0,
            Self::Gelu => x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)) / 2.0,
            Self::GeluTanh => x * (1.0 + (Self::GELU_SCALE * (x + Self::GELU_CUBIC * x.powi(3))).tanh()) / 2.0,
            Self::Mish => x * Self::Softplus.apply(x).tanh(),
            Self::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
            Self::LeakyRelu { slope } => x.max(0.0) + slope * x.min(0.0),
            Self::Elu { alpha } => x.max(0.0) + alpha * x.min(0.0).exp_m1(),
            Self::Clamp { min, max } => x.max(min).min(max),
            Self::Rescale { scale, shift } => x * scale + shift,
            Self::Power { exponent } => x.powf(exponent),
        }
    }

    pub fn purpose(self) -> &'static str {
        match self {
            Self::Relu => "Zeroes what is negative. Without it, layers would collapse into one.",
            Self::Relu6 => "A ReLU capped at 6, which suits 8-bit arithmetic.",
            Self::Tanh => "Squashes each value to between −1 and 1.",
            Self::Sigmoid => "Squashes each value to between 0 and 1.",
            Self::Silu => "A smooth ReLU: each value times its own sigmoid.",
            Self::Hardswish => "SiLU made of straight pieces, which is cheaper on a phone.",
            Self::Hardsigmoid => "A sigmoid made of straight pieces.",
            Self::Gelu => "A smooth ReLU: each value times the chance that a normal draw falls below it.",
            Self::GeluTanh => "GELU, with a tanh standing in for the normal distribution.",
            Self::Mish => "A smooth ReLU: each value times the tanh of its softplus.",
            Self::Softplus => "A smooth ReLU that is always positive: ln(1 + eˣ).",
            Self::LeakyRelu { .. } => "A ReLU that lets a little of what is negative through, so that no unit dies.",
            Self::Elu { .. } => "A ReLU whose negative side curves down to −α.",
            Self::Clamp { .. } => "Keeps each value within fixed bounds.",
            Self::Rescale { .. } => "Multiplies and adds by fixed numbers, which training leaves alone.",
            Self::Power { .. } => "Raises each value to a fixed power.",
        }
    }
}
