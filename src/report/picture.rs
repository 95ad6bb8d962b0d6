//! Values as pictures, ready for any surface.

use std::ops::Range;

use crate::run::Planes;

pub type Rgb = [f32; 3];

const MARK: Rgb = [1.0, 0.85, 0.1];

#[derive(Debug, Clone, PartialEq)]
pub struct Picture {
    /// Height and width.
    pub size: [usize; 2],
    /// Each part from 0 to 1.
    pixels: Vec<Rgb>,
}

/// What is drawn over a picture, once that has the size at which it is shown.
#[derive(Debug, Clone, PartialEq)]
pub enum Overlay {
    /// Rows and columns of the picture, which stay lit and get a frame.
    Window([Range<usize>; 2]),
    /// A coarse plane that lights the picture where it is high.
    Evidence(Planes),
}

fn mixed(from: Rgb, to: Rgb, share: f32) -> Rgb {
    let share = if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) };
    std::array::from_fn(|part| from[part] + share * (to[part] - from[part]))
}

/// From dark through red to pale yellow, so that brighter is more, with or without colour.
pub fn heat(share: f32) -> Rgb {
    if share < 0.5 {
        mixed([0.06, 0.06, 0.06], [0.75, 0.2, 0.35], 2.0 * share)
    } else {
        mixed([0.75, 0.2, 0.35], [1.0, 0.95, 0.6], 2.0 * share - 1.0)
    }
}

/// Blue below zero, dark at zero and orange above.
pub fn signed(share: f32) -> Rgb {
    mixed([0.1; 3], if share < 0.0 { [0.2, 0.55, 1.0] } else { [1.0, 0.65, 0.15] }, share.abs())
}

pub fn largest(values: &[f32]) -> f32 {
    values.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs()))
}

pub fn brightness([red, green, blue]: Rgb) -> f32 {
    0.3 * red + 0.59 * green + 0.11 * blue
}

impl Picture {
    pub fn from_fn(size: [usize; 2], pixel: impl Fn(usize, usize) -> Rgb) -> Self {
        Self { size, pixels: (0..size[0] * size[1]).map(|at| pixel(at / size[1], at % size[1])).collect() }
    }

    /// One or three planes from 0 to 1.
    pub fn photo(planes: &Planes) -> Self {
        let [channels, height, width] = planes.shape;
        Self::from_fn([height, width], |y, x| {
            std::array::from_fn(|part| planes.plane(part % channels)[y * width + x].clamp(0.0, 1.0))
        })
    }

    /// One plane, at its own scale: as heat if none of `planes` is negative, and otherwise by sign.
    pub fn map(planes: &Planes, channel: usize, has_negatives: bool) -> Self {
        let [_, height, width] = planes.shape;
        let values = planes.plane(channel);
        let scale = largest(values);
        let colour = if has_negatives { signed } else { heat };
        Self::from_fn([height, width], |y, x| colour(values[y * width + x] / scale))
    }

    /// A pixel for each of a vector's values. Having no scale of their own, they share one.
    pub fn of_values(values: &[f32]) -> Self {
        let columns = (2 * values.len()).isqrt().max(values.len().min(16));
        let scale = largest(values);
        let colour = if values.iter().any(|&value| value < 0.0) { signed } else { heat };
        Self::from_fn([values.len().div_ceil(columns), columns], |y, x| {
            values.get(y * columns + x).map_or([0.0; 3], |value| colour(value / scale))
        })
    }

    /// A filter on a colour image is shown in colour; any other, as its kernels side by side.
    pub fn filter(planes: &Planes, most_kernels: usize) -> Self {
        let [inputs, height, width] = planes.shape;
        let scale = largest(&planes.values);
        if inputs == 3 && height * width > 1 {
            return Self::from_fn([height, width], |y, x| {
                std::array::from_fn(|part| 0.5 + 0.5 * planes.plane(part)[y * width + x] / scale)
            });
        }
        // A line parts kernels of more than one weight.
        let pitch = width + usize::from(height * width > 1);
        let weight = |y: usize, x: usize| {
            (x % pitch < width).then(|| signed(planes.plane(x / pitch)[y * width + x % pitch] / scale))
        };
        Self::from_fn([height, pitch * (inputs.min(most_kernels) - 1) + width], |y, x| {
            weight(y, x).unwrap_or([0.35; 3])
        })
    }

    pub fn at(&self, y: usize, x: usize) -> Rgb {
        self.pixels[y * self.size[1] + x]
    }

    /// The size that fits `room`: a whole multiple where uneven pixels would show.
    pub fn fit([height, width]: [usize; 2], room: [usize; 2]) -> [usize; 2] {
        let scale = (room[0] as f64 / height as f64).min(room[1] as f64 / width as f64);
        let scale = if scale >= 2.0 || height * width <= 144 && scale >= 1.0 { scale.floor() } else { scale };
        [height, width].map(|side| ((side as f64 * scale + 1e-9) as usize).max(1))
    }

    /// The largest size of the same proportions that fits `room`.
    pub fn fill([height, width]: [usize; 2], room: [usize; 2]) -> [usize; 2] {
        let scale = (room[0] as f64 / height as f64).min(room[1] as f64 / width as f64);
        [height, width].map(|side| ((side as f64 * scale + 1e-9) as usize).max(1))
    }

    pub fn shown(&self, size: [usize; 2], overlay: Option<&Overlay>) -> Self {
        let resized = self.resized(size);
        match overlay {
            None => resized,
            Some(Overlay::Window(window)) => resized.with_window(window, self.size),
            Some(Overlay::Evidence(evidence)) => resized.with_evidence(evidence),
        }
    }

    /// Each new pixel is the mean of those that it covers.
    fn resized(&self, size: [usize; 2]) -> Self {
        let covered = |axis: usize, at: usize| {
            let start = at * self.size[axis] / size[axis];
            start..((at + 1) * self.size[axis] / size[axis]).max(start + 1)
        };
        Self::from_fn(size, |y, x| {
            let pixels = itertools::iproduct!(covered(0, y), covered(1, x)).map(|(y, x)| self.at(y, x));
            (1..).zip(pixels).fold([0.0; 3], |mean, (count, pixel)| mixed(mean, pixel, 1.0 / count as f32))
        })
    }

    /// Darkens all but a window, given in the pixels of an image of `size`, and frames it.
    fn with_window(&self, window: &[Range<usize>; 2], size: [usize; 2]) -> Self {
        let [rows, columns] = [0, 1].map(|axis| {
            window[axis].start * self.size[axis] / size[axis]..(window[axis].end * self.size[axis]).div_ceil(size[axis])
        });
        let thickness = self.size[0].div_ceil(100);
        let is_near = |range: &Range<usize>, at: usize| at + thickness >= range.start && at < range.end + thickness;
        Self::from_fn(self.size, |y, x| {
            match (rows.contains(&y) && columns.contains(&x), is_near(&rows, y) && is_near(&columns, x)) {
                (true, _) => self.at(y, x),
                (false, true) => MARK,
                (false, false) => mixed(self.at(y, x), [0.0; 3], 0.45),
            }
        })
    }

    /// Lit where `evidence`, a coarse plane stretched smoothly over the picture, is high.
    fn with_evidence(&self, evidence: &Planes) -> Self {
        let [_, rows, columns] = evidence.shape;
        let (low, high) =
            evidence.values.iter().fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        let between = |at: usize, side: usize, cells: usize| {
            let place = ((at as f32 + 0.5) * cells as f32 / side as f32 - 0.5).clamp(0.0, (cells - 1) as f32);
            [(place as usize, 1.0 - place.fract()), ((place as usize + 1).min(cells - 1), place.fract())]
        };
        Self::from_fn(self.size, |y, x| {
            let corners = itertools::iproduct!(between(y, self.size[0], rows), between(x, self.size[1], columns));
            let value: f32 = corners
                .map(|((row, down), (column, across))| down * across * evidence.values[row * columns + column])
                .sum();
            mixed([brightness(self.at(y, x)); 3], heat((value - low) / (high - low)), 0.7)
        })
    }
}
