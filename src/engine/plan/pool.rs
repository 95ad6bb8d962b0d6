//! Steps that make each pixel from some pixels of the same channel: pools, upsampling, and padding that copies edges.

use super::Map;
use crate::graph::{Interpolation, Pad, Window, adaptive_range, binomial_filter};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pool {
    pub kind: PoolKind,
    pub x: Map,
    pub y: Map,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PoolKind {
    /// With no window it is adaptive. `winners` is shaped like `y`, and gets the bits of the winning input pixel's
    /// index: the first, on a tie.
    Max {
        window: Option<Window>,
        winners: Option<Map>,
    },
    Average {
        window: Window,
        count_include_pad: bool,
    },
    Adaptive,
    Blur(Window),
    Upsample(Interpolation),
    Pad(Pad),
}

/// Along one axis, a position that is read, and what its value is divided by. A maximum ignores that.
pub type Link = (f32, usize);

impl Pool {
    pub fn with_maps(&self, change: impl Fn(Map) -> Map) -> Self {
        let kind = match self.kind {
            PoolKind::Max { window, winners } => PoolKind::Max { window, winners: winners.map(&change) },
            kind => kind,
        };
        Self { kind, x: change(self.x), y: change(self.y) }
    }

    pub fn is_max(&self) -> bool {
        matches!(self.kind, PoolKind::Max { .. })
    }

    pub fn winners(&self) -> Option<Map> {
        if let PoolKind::Max { winners, .. } = self.kind { winners } else { None }
    }

    /// Along `axis`, the links of each position that is written. The backward pass writes the input's.
    pub fn links(&self, axis: usize, is_backward: bool) -> Vec<Vec<Link>> {
        let forward = (0..self.y.size[axis]).map(|out| self.reach(axis, out));
        if !is_backward {
            return forward.collect();
        }
        let mut backward = vec![Vec::new(); self.x.size[axis]];
        for (out, links) in forward.enumerate() {
            for (divisor, source) in links {
                backward[source].push((divisor, out));
            }
        }
        backward
    }

    fn reach(&self, axis: usize, out: usize) -> Vec<Link> {
        let side = self.x.size[axis];
        let outputs = self.y.size[axis];
        let evenly = |sources: Vec<usize>, divisor: Option<usize>| {
            let divisor = divisor.unwrap_or(sources.len()) as f32;
            sources.into_iter().map(|source| (divisor, source)).collect()
        };
        let under = |window: Window| window.sources(axis, out, side).map(|(_, source)| source).collect();
        match self.kind {
            PoolKind::Adaptive | PoolKind::Max { window: None, .. } => {
                evenly(adaptive_range(out, outputs, side).collect(), None)
            }
            PoolKind::Max { window: Some(window), .. } => evenly(under(window), None),
            PoolKind::Average { window, count_include_pad } => {
                let padded = side + window.padding[axis][0] + window.padding[axis][1];
                let within_padding = window.kernel[axis].min(padded - out * window.stride[axis]);
                evenly(under(window), count_include_pad.then_some(within_padding))
            }
            PoolKind::Blur(window) => {
                let shares = binomial_filter(window.kernel[axis]);
                window.sources(axis, out, side).map(|(tap, source)| (shares[tap].recip() as f32, source)).collect()
            }
            PoolKind::Upsample(mode) => {
                let sources = mode.sources(out, outputs, side).into_iter();
                sources.map(|(source, share)| (share.recip() as f32, source)).collect()
            }
            PoolKind::Pad(pad) => evenly(pad.source(axis, out, side).into_iter().collect(), None),
        }
    }
}
