//! The settings of the norms, and of learned scales.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Norm {
    pub eps: f64,
    pub momentum: f64,
    /// γ starts at 0 rather than 1.
    pub starts_at_zero: bool,
}

impl Default for Norm {
    fn default() -> Self {
        Self { eps: 1e-5, momentum: 0.1, starts_at_zero: false }
    }
}

impl Norm {
    /// The running mean and variance with which it only scales and shifts, as an import's fixed arithmetic does.
    pub fn neutral_statistics(&self) -> [f64; 2] {
        [0.0, 1.0 - self.eps]
    }

    pub fn is_fixed_scaling(&self, mean: f32, variance: f32) -> bool {
        [mean, variance] == self.neutral_statistics().map(|value| value as f32)
    }
}

/// A norm that takes its statistics from one sample, and so does the same in training and after it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SampleNorm {
    /// A group norm takes each group's channels over all pixels. With none, a layer norm takes each pixel's channels.
    pub groups: Option<usize>,
    pub eps: f64,
    pub scale: LayerScale,
}

impl SampleNorm {
    pub fn new(groups: Option<usize>) -> Self {
        let scale = LayerScale { has_bias: true, ..LayerScale::default() };
        Self { groups, eps: Norm::default().eps, scale }
    }
}

/// A learned factor for each channel, a learned shift, or both.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LayerScale {
    pub has_weight: bool,
    pub has_bias: bool,
    /// Where the factors start.
    pub init: f64,
    /// One factor and one shift serve all the channels.
    pub is_shared: bool,
}

impl Default for LayerScale {
    fn default() -> Self {
        Self { has_weight: true, has_bias: false, init: 1.0, is_shared: false }
    }
}

impl LayerScale {
    /// The length of each of its tensors.
    pub fn width(&self, channels: usize) -> usize {
        if self.is_shared { 1 } else { channels }
    }

    pub fn tensor_count(&self) -> usize {
        usize::from(self.has_weight) + usize::from(self.has_bias)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lrn {
    pub size: usize,
    pub alpha: f64,
    pub beta: f64,
    pub k: f64,
}
