//! What a look inside a network finds.

use std::sync::Arc;

use super::Confusion;
use crate::graph::{Graph, NodeId};

/// Planes of values: an image from 0 to 1, a layer's feature maps, or its filters.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Planes {
    /// Channels, height and width.
    pub shape: [usize; 3],
    pub values: Vec<f32>,
}

impl Planes {
    pub fn plane(&self, channel: usize) -> &[f32] {
        let pixels = self.shape[1] * self.shape[2];
        &self.values[channel * pixels..][..pixels]
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    /// Its place among the images that were looked at.
    pub index: usize,
    pub picture: Planes,
    /// `None` for a user's own photo.
    pub label: Option<usize>,
    /// The likeliest classes, with their probabilities.
    pub top: Vec<(usize, f32)>,
}

/// How a network does on the validation images, as far as they have been looked at.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    pub samples: Vec<Sample>,
    /// The most confident first.
    pub mistakes: Vec<Sample>,
    pub confusion: Confusion,
    /// How many labelled images there are in all.
    pub total: usize,
    /// Some scores are not finite, so there are no predictions to survey.
    pub has_blown_up: bool,
}

impl Survey {
    pub fn is_complete(&self) -> bool {
        self.confusion.images() == self.total
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Inspection {
    /// Whose weights these are.
    pub source: String,
    pub classes: Vec<String>,
    pub survey: Arc<Survey>,
    pub image: Sample,
    /// The network that was looked into, which may be another form or another run's than the one on show.
    pub graph: Arc<Graph>,
    pub is_mini: bool,
    /// The name of the layer that was asked for, if that network lacks it.
    pub layer: Result<SeenLayer, String>,
    /// Every class with its probability, the likeliest first.
    pub ranking: Vec<(usize, f32)>,
    pub evidence: Evidence,
}

/// Where in the image the network finds a class.
#[derive(Debug, Clone, PartialEq)]
pub struct Evidence {
    pub class: usize,
    /// The layer whose Grad-CAM it is. In a network with no feature map, it comes from hiding each part in turn.
    pub layer: Option<NodeId>,
    pub map: Planes,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SeenLayer {
    pub id: NodeId,
    pub maps: Planes,
    /// The weighted layer at or before it, and each of its filters.
    pub filters: Option<(NodeId, Vec<Planes>)>,
    /// The first position's window on the input, and the step to the next: rows, then columns.
    pub field: Option<Window>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    pub start: [i64; 2],
    pub size: [u64; 2],
    pub stride: [u64; 2],
}

impl Window {
    /// The input rows and columns that one position of the map sees, cut to an input of `size`.
    pub fn at(&self, position: [usize; 2], size: [usize; 2]) -> [std::ops::Range<usize>; 2] {
        [0, 1].map(|axis| {
            let start = i128::from(self.start[axis]) + position[axis] as i128 * i128::from(self.stride[axis]);
            let within = |at: i128| at.clamp(0, size[axis] as i128) as usize;
            within(start)..within(start + i128::from(self.size[axis]))
        })
    }
}
