//! The instructions of a plan: what each device must have a kernel for.

use super::{ConvShape, Derived, Pool, SetStep};
use crate::graph::{Activation, Lrn, Pad, Reshape};

/// A feature map in the arena.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Map {
    pub(super) buffer: usize,
    pub channels: usize,
    pub size: [usize; 2],
    /// Vectors from one pixel to the next; at least `channels`.
    pub pitch: usize,
}

impl Map {
    pub fn pixels(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// With each `grain` of its channels counted as one.
    pub fn in_vectors(self, grain: usize) -> Self {
        Self { channels: self.channels.div_ceil(grain), pitch: self.pitch / grain, ..self }
    }

    /// Vectors from one block of samples to the next.
    pub fn block_len(&self) -> usize {
        self.pixels().saturating_mul(self.pitch)
    }
}

/// Where a result goes: over what is there, or added to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub map: Map,
    pub add: bool,
}

impl Target {
    pub fn over(map: Map) -> Self {
        Self { map, add: false }
    }
}

/// Parameter gradients are overwritten, never accumulated: each parameter belongs to one step.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Conv(Conv),
    /// The weight gradient from `x` and `dy`, and the input gradient if it is needed.
    ConvBackward {
        conv: Conv,
        dy: Map,
        dx: Option<Target>,
    },
    Pointwise(Pointwise),
    /// Multiplies `dy` in place by the activation's slope, which is then also the addend's gradient, and takes the
    /// gradient of `affine`. Only one that scales has a `dx`, which may be `dy` itself; otherwise it equals `dy`.
    PointwiseBackward {
        x: Map,
        affine: Affine,
        slope: Slope,
        dy: Map,
        dx: Option<Target>,
    },
    Pool(Pool),
    PoolBackward {
        pool: Pool,
        dy: Map,
        dx: Target,
    },
    /// Moves the elements that `route` pairs up, from its first side to its second unless `reversed`.
    Copy {
        from: Map,
        to: Target,
        route: Route,
        reversed: bool,
    },
    Clear(Map),
    /// `x` times `gate`, which has one pixel or as many as `x`. With `dy` for `x`, this is its own backward pass.
    Scale {
        x: Map,
        gate: Map,
        y: Target,
    },
    /// The gate's gradient: `x` times `dy`, summed over the pixels if the gate has one.
    GateBackward {
        x: Map,
        dy: Map,
        dgate: Target,
    },
    /// Its own backward pass too, since the mask depends only on the seed.
    Dropout(Dropout),
    Lrn {
        lrn: Lrn,
        x: Map,
        y: Map,
    },
    LrnBackward {
        lrn: Lrn,
        x: Map,
        dy: Map,
        dx: Target,
    },
    Sets(SetStep),
    SetsBackward {
        step: SetStep,
        dy: Map,
        dx: Target,
    },
    /// These come first in a forward pass.
    Derive(Derived),
    /// These come last in a backward pass. The gradient of what was derived is left at zero.
    DeriveBackward(Derived),
    /// Writes each channel's mean and variance at `slot`, in the passes that ask for statistics.
    Probe {
        x: Map,
        slot: usize,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Conv {
    pub shape: ConvShape,
    /// Where the weights start among the parameters.
    pub weights: usize,
    pub x: Map,
    pub y: Map,
}

/// `y = activation(affine(x) + addend)`. `y` may be `x` itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pointwise {
    pub x: Map,
    pub affine: Affine,
    pub addend: Option<Map>,
    pub activation: Option<Activation>,
    pub y: Map,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Affine {
    None,
    /// Where the bias starts among the parameters.
    Bias(usize),
    Scale {
        gamma: usize,
        beta: Option<usize>,
    },
    Norm(NormSlots),
}

impl Affine {
    /// Where its factors start among the parameters.
    pub fn gamma(self) -> Option<usize> {
        let (Self::Scale { gamma, .. } | Self::Norm(NormSlots { gamma, .. })) = self else { return None };
        Some(gamma)
    }

    /// Where its shifts start among the parameters.
    pub fn beta(self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Bias(beta) | Self::Norm(NormSlots { beta, .. }) => Some(beta),
            Self::Scale { beta, .. } => beta,
        }
    }

    pub fn norm(self) -> Option<NormSlots> {
        if let Self::Norm(norm) = self { Some(norm) } else { None }
    }
}

/// Offsets of a batch norm's values. `running` holds the means and then the variances, and `saved` the batch's means
/// and then its inverse deviations.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NormSlots {
    pub gamma: usize,
    pub beta: usize,
    pub running: usize,
    pub saved: usize,
    pub eps: f32,
    pub momentum: f32,
    /// It normalises by the batch's statistics and moves the running ones. Otherwise it uses those, and saves them.
    pub uses_batch: bool,
}

/// Where the backward pass finds an activation's slope.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Slope {
    One,
    /// From `affine(x)`, worked out again.
    OfInput(Activation),
    /// From the activation's result, where that tells.
    OfOutput(Activation, Map),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dropout {
    pub x: Map,
    pub y: Target,
    pub p: f32,
    /// One draw for a whole sample, as in stochastic depth.
    pub per_sample: bool,
    /// Mixed with the pass's seed, so that each layer draws its own mask.
    pub key: u32,
}

/// Which elements of one map correspond to which of another. No element is paired twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Channels {
        from: usize,
        to: usize,
        count: usize,
    },
    Shuffle {
        groups: usize,
    },
    Pad(Pad),
    /// Into PyTorch's order: channel, then row, then column.
    Flatten,
    /// The result, in PyTorch's order, is what these nested loops visit of the input. Each has a count and a stride.
    Reshape([(usize, usize); Reshape::MAX_AXES]),
}

/// Offsets in vectors, from and to.
pub type Pairs = Vec<(usize, usize)>;

impl Route {
    pub fn whole(map: Map) -> Self {
        Self::Channels { from: 0, to: 0, count: map.channels }
    }

    /// The pixel pairs and the channel pairs of a copy. Within a block, an element's offset is the sum of one of each.
    pub fn pairs(self, from: Map, to: Map, reversed: bool) -> (Pairs, Pairs) {
        if reversed {
            let swap = |pairs: Pairs| pairs.into_iter().map(|(first, second)| (second, first)).collect();
            let (pixels, channels) = self.pairs(to, from, false);
            return (swap(pixels), swap(channels));
        }
        if let Self::Reshape(loops) = self {
            let offset = |map: Map, index: usize| index % map.pixels() * map.pitch + index / map.pixels();
            let mut sources = vec![0];
            for (count, stride) in loops {
                sources = sources.iter().flat_map(|start| (0..count).map(move |nth| start + nth * stride)).collect();
            }
            let elements =
                sources.into_iter().enumerate().map(|(index, source)| (offset(from, source), offset(to, index)));
            return (elements.collect(), vec![(0, 0)]);
        }
        let pixel = |index: usize| match self {
            Self::Flatten | Self::Reshape(_) => Some(index),
            Self::Pad(pad) => {
                let moved =
                    |axis: usize, at: usize| at.checked_add_signed(pad.size[axis][0]).filter(|&at| at < to.size[axis]);
                Some((moved(0, index / from.size[1])? * to.size[1] + moved(1, index % from.size[1])?) * to.pitch)
            }
            Self::Channels { .. } | Self::Shuffle { .. } => Some(index * to.pitch),
        };
        let channel = |index: usize| match self {
            Self::Channels { from, to, count } => {
                index.checked_sub(from).filter(|&nth| nth < count).map(|nth| to + nth)
            }
            Self::Shuffle { groups } => {
                Some(index % (from.channels / groups) * groups + index / (from.channels / groups))
            }
            Self::Pad(pad) => Some(index + pad.channels[0]),
            Self::Flatten | Self::Reshape(_) => Some(index * from.pixels()),
        };
        let pixels = (0..from.pixels()).filter_map(|index| Some((index * from.pitch, pixel(index)?)));
        (pixels.collect(), (0..from.channels).filter_map(|index| Some((index, channel(index)?))).collect())
    }
}

impl Step {
    /// Where a forward step's parameters start, if it has any.
    pub fn first_parameter(&self) -> Option<usize> {
        match *self {
            Self::Conv(conv) => Some(conv.weights),
            Self::Pointwise(Pointwise { affine, .. }) => affine.gamma().or(affine.beta()),
            _ => None,
        }
    }

    /// The maps that the step changes, its result first.
    pub fn written(&self) -> Vec<Map> {
        match *self {
            Self::Conv(Conv { y, .. })
            | Self::Pointwise(Pointwise { y, .. })
            | Self::Lrn { y, .. }
            | Self::Clear(y) => {
                vec![y]
            }
            Self::Pool(pool) => [pool.y].into_iter().chain(pool.winners()).collect(),
            Self::Sets(step) => [step.y.map].into_iter().chain(step.inverses()).collect(),
            Self::ConvBackward { dx, .. } => dx.iter().map(|dx| dx.map).collect(),
            Self::PointwiseBackward { dy, dx, .. } => dx.iter().map(|dx| dx.map).chain([dy]).collect(),
            Self::PoolBackward { dx: to, .. }
            | Self::SetsBackward { dx: to, .. }
            | Self::Copy { to, .. }
            | Self::Scale { y: to, .. }
            | Self::GateBackward { dgate: to, .. }
            | Self::Dropout(Dropout { y: to, .. })
            | Self::LrnBackward { dx: to, .. } => vec![to.map],
            Self::Probe { .. } | Self::Derive(_) | Self::DeriveBackward(_) => Vec::new(),
        }
    }

    /// Every map whose memory the step touches.
    pub fn maps(&self) -> Vec<Map> {
        let (always, sometimes) = match *self {
            Self::Conv(Conv { x, y, .. }) | Self::Lrn { x, y, .. } => (vec![x, y], None),
            Self::ConvBackward { conv, dy, dx } => (vec![conv.x, dy], dx.map(|dx| dx.map)),
            Self::Pointwise(step) => (vec![step.x, step.y], step.addend),
            Self::PointwiseBackward { x, affine, slope, dy, dx } => {
                let reads_x = affine.gamma().is_some() || matches!(slope, Slope::OfInput(_));
                let y = if let Slope::OfOutput(_, y) = slope { Some(y) } else { None };
                ([Some(dy), reads_x.then_some(x), y].into_iter().flatten().collect(), dx.map(|dx| dx.map))
            }
            Self::Pool(pool) => (vec![pool.x, pool.y], pool.winners()),
            Self::PoolBackward { pool, dy, dx } => (vec![dy, dx.map], pool.winners()),
            Self::Copy { from: x, to: y, .. } | Self::Dropout(Dropout { x, y, .. }) => (vec![x, y.map], None),
            Self::Sets(step) => (vec![step.x, step.y.map], step.inverses()),
            Self::SetsBackward { step, dy, dx } => ([step.kept(), vec![dy]].concat(), Some(dx.map)),
            Self::Derive(_) | Self::DeriveBackward(_) => (vec![], None),
            Self::Clear(x) | Self::Probe { x, .. } => (vec![x], None),
            Self::Scale { x, gate: other, y: to }
            | Self::GateBackward { x, dy: other, dgate: to }
            | Self::LrnBackward { x, dy: other, dx: to, .. } => (vec![x, other, to.map], None),
        };
        always.into_iter().chain(sometimes).collect()
    }
}
