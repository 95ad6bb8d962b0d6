//! What a look inside a network finds.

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

/// How a network does on some validation images.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    pub samples: Vec<Sample>,
    /// The most confident first.
    pub mistakes: Vec<Sample>,
    /// Each image's label and the class predicted.
    pub outcomes: Vec<[usize; 2]>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Inspection {
    /// Whose weights these are.
    pub source: String,
    pub classes: Vec<String>,
    pub survey: std::sync::Arc<Survey>,
    pub image: Sample,
    pub layer: String,
    pub maps: Planes,
    /// The weighted layer at or before `layer`, and each of its filters.
    pub filters: Option<(String, Vec<Planes>)>,
    /// The first position's window on the input, and the step to the next: rows, then columns.
    pub field: Option<Window>,
    /// Where the evidence for the top class lies, and how that was found.
    pub evidence: (&'static str, Planes),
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
