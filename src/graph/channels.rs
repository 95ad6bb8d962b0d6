//! Operations across the channels of each pixel.

/// Splits the channels into sets of `size`, whose members lie `spacing` apart, and does `kind` to each set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Channelwise {
    pub kind: ChannelwiseKind,
    /// `None` for one set of all the channels.
    pub size: Option<usize>,
    pub spacing: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelwiseKind {
    Mean,
    Sum,
    Max,
    Softmax,
    /// Makes a whole set from each channel.
    Repeat,
}

impl ChannelwiseKind {
    pub const ALL: [Self; 5] = [Self::Mean, Self::Sum, Self::Max, Self::Softmax, Self::Repeat];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mean => "channel_mean",
            Self::Sum => "channel_sum",
            Self::Max => "channel_max",
            Self::Softmax => "channel_softmax",
            Self::Repeat => "channel_repeat",
        }
    }

    pub fn purpose(self) -> &'static str {
        match self {
            Self::Mean => "Averages the channels at each pixel.",
            Self::Sum => "Adds up the channels at each pixel.",
            Self::Max => "Keeps the strongest channel at each pixel.",
            Self::Softmax => "Turns the channels at each pixel into shares that add up to 1.",
            Self::Repeat => "Copies each channel several times over.",
        }
    }
}

impl Channelwise {
    pub fn set_size(&self, inputs: usize) -> usize {
        self.size.unwrap_or(inputs)
    }

    /// The channels that it makes of `inputs`.
    pub(super) fn outputs(&self, inputs: usize) -> Result<usize, String> {
        let size = self.set_size(inputs);
        let is_repeat = self.kind == ChannelwiseKind::Repeat;
        let period = if is_repeat { self.spacing } else { size.saturating_mul(self.spacing) };
        if !inputs.is_multiple_of(period) {
            return Err(format!("{inputs} channels do not split into sets of {size} that lie {} apart", self.spacing));
        }
        Ok(match self.kind {
            ChannelwiseKind::Mean | ChannelwiseKind::Sum | ChannelwiseKind::Max => inputs / size,
            ChannelwiseKind::Softmax => inputs,
            ChannelwiseKind::Repeat => inputs.saturating_mul(size),
        })
    }
}
