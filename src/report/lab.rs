//! The convolution lab: one kernel stepping over one small picture, with every number in sight.

use crate::graph::Window;
use crate::run::Planes;
use crate::text;

const MAX_KERNEL: usize = 7;

/// Each kernel's name, what it does, its values and their divisor.
pub const KERNELS: [(&str, &str, [i8; 9], u8); 6] = [
    ("sobel-x", "finds vertical edges", [-1, 0, 1, -2, 0, 2, -1, 0, 1], 1),
    ("sobel-y", "finds horizontal edges", [-1, -2, -1, 0, 0, 0, 1, 2, 1], 1),
    ("blur", "averages each pixel with its neighbours", [1; 9], 9),
    ("sharpen", "pushes each pixel away from its neighbours", [0, -1, 0, -1, 5, -1, 0, -1, 0], 1),
    ("outline", "finds edges of any direction", [-1, -1, -1, -1, 8, -1, -1, -1, -1], 1),
    ("identity", "copies the picture", [0, 0, 0, 0, 1, 0, 0, 0, 0], 1),
];

#[derive(Debug, Clone, PartialEq)]
pub struct Lab {
    /// One plane of whole numbers from 0 to 9, which are easy to multiply by eye.
    pub picture: Planes,
    /// A name from [`KERNELS`], or `typed`.
    pub name: &'static str,
    pub kernel: Vec<f32>,
    pub window: Window,
    /// The output being worked out, counted row by row.
    pub position: usize,
    /// For the drawing of which channels reach which.
    pub groups: usize,
}

impl Default for Lab {
    fn default() -> Self {
        // A bright square on a dark ground has an edge of each kind.
        let values = (0..64)
            .map(|at| if (2..6).contains(&(at / 8)) && (3..7).contains(&(at % 8)) { 9.0 } else { 1.0 })
            .collect();
        let (name, _, kernel, _) = KERNELS[0];
        Self {
            picture: Planes { shape: [1, 8, 8], values },
            name,
            kernel: kernel.map(f32::from).into(),
            window: Window::square(3, 1, 0),
            position: 0,
            groups: 2,
        }
    }
}

impl Lab {
    pub const KEYS: [&str; 6] = ["kernel", "stride", "padding", "dilation", "groups", "position"];

    pub fn input_size(&self) -> [usize; 2] {
        [self.picture.shape[1], self.picture.shape[2]]
    }

    pub fn output_size(&self) -> [usize; 2] {
        self.window.output(self.input_size()).unwrap_or([1, 1])
    }

    pub fn positions(&self) -> usize {
        self.output_size().iter().product()
    }

    pub fn about(&self) -> &'static str {
        KERNELS.iter().find(|(name, ..)| *name == self.name).map_or("your own values", |(_, about, ..)| about)
    }

    /// The lab with one thing changed, unless the kernel would then not fit.
    pub fn with(&self, key: &str, value: &str) -> Result<Self, String> {
        let mut lab = self.clone();
        let whole = |low: usize, high: usize| {
            value
                .parse()
                .ok()
                .filter(|number| (low..=high).contains(number))
                .ok_or_else(|| format!("{key} is from {low} to {high} here, not {value}"))
        };
        match key {
            "kernel" => lab.set_kernel(value)?,
            "stride" => lab.window.stride = [whole(1, 4)?; 2],
            "padding" => lab.window.padding = [[whole(0, 3)?; 2]; 2],
            "dilation" => lab.window.dilation = [whole(1, 3)?; 2],
            "groups" => lab.groups = whole(2, 4).ok().filter(|groups| *groups != 3).ok_or("groups is 2 or 4 here")?,
            "position" => lab.position = whole(1, self.positions())? - 1,
            _ => return Err(text::unknown("lab setting", key, &Self::KEYS)),
        }
        lab.window.output(lab.input_size())?;
        // A finished output stays finished.
        lab.position = if self.position + 1 == self.positions() && key != "position" {
            lab.positions() - 1
        } else {
            lab.position.min(lab.positions() - 1)
        };
        Ok(lab)
    }

    fn set_kernel(&mut self, value: &str) -> Result<(), String> {
        let number = |word: &str| {
            let (top, bottom) = word.split_once('/').unwrap_or((word, "1"));
            Some(top.replace('−', "-").parse::<f32>().ok()? / bottom.parse::<f32>().ok()?)
                .filter(|number| number.abs() <= 99.0)
        };
        let words = value.split([',', ';', ' ', '[', ']']).filter(|word| !word.is_empty());
        (self.name, self.kernel) =
            match (KERNELS.iter().find(|(name, ..)| *name == value), words.map(number).collect::<Option<Vec<f32>>>()) {
                (Some((name, _, values, divisor)), _) => {
                    (*name, values.map(|value| f32::from(value) / f32::from(*divisor)).into())
                }
                (None, Some(values)) => ("typed", values),
                (None, None) => {
                    return Err(text::unknown("kernel", value, &KERNELS.map(|(name, ..)| name))
                        + " Or type its values, from -99 to 99");
                }
            };
        let side = Some(self.kernel.len().isqrt())
            .filter(|&side| side * side == self.kernel.len() && (1..=MAX_KERNEL).contains(&side));
        self.window.kernel = [side.ok_or_else(|| {
            format!("a kernel is a square of 1, 4, 9 … 49 values, and this has {}", self.kernel.len())
        })?; 2];
        Ok(())
    }

    /// The row and column, in the padded picture, under each tap at an output position.
    pub fn places(&self, position: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
        let window = self.window;
        let columns = self.output_size()[1];
        let along = move |axis: usize, out: usize| {
            (0..window.kernel[axis]).map(move |tap| out * window.stride[axis] + tap * window.dilation[axis])
        };
        itertools::iproduct!(along(0, position / columns), along(1, position % columns)).map(<[usize; 2]>::from)
    }

    /// A pixel of the padded picture; `None` in the padding.
    pub fn pixel(&self, place: [usize; 2]) -> Option<f32> {
        let size = self.input_size();
        let inside = |axis: usize| place[axis].checked_sub(self.window.padding[axis][0]).filter(|&at| at < size[axis]);
        Some(self.picture.values[inside(0)? * size[1] + inside(1)?])
    }

    pub fn seen(&self, position: usize) -> Vec<f32> {
        self.places(position).map(|place| self.pixel(place).unwrap_or(0.0)).collect()
    }

    pub fn products(&self, position: usize) -> Vec<f32> {
        self.seen(position).iter().zip(&self.kernel).map(|(pixel, weight)| pixel * weight).collect()
    }

    pub fn output(&self, position: usize) -> f32 {
        self.products(position).iter().sum()
    }
}

/// A lab number, as short as it can be.
pub fn number(value: f32) -> String {
    let decimals = if (value - value.round()).abs() < 1e-4 { 0 } else { 1 + usize::from(value.abs() < 1.0) };
    format!("{:.decimals$}", if value.abs() < 1e-4 { 0.0 } else { value })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outputs(settings: &[(&str, &str)]) -> ([usize; 2], Vec<f32>) {
        let lab = settings.iter().fold(Lab::default(), |lab, (key, value)| lab.with(key, value).unwrap());
        (lab.output_size(), (0..lab.positions()).map(|position| lab.output(position)).collect())
    }

    /// The values are those of PyTorch's `conv2d` on the same picture.
    #[test]
    fn outputs_match_pytorch() {
        assert_eq!(outputs(&[]).1[12..18], [0.0, 32.0, 32.0, 0.0, 0.0, -32.0]);
        assert_eq!(
            outputs(&[("kernel", "sobel-y"), ("stride", "3"), ("padding", "1")]),
            ([3, 3], vec![3.0, 4.0, 4.0, 0.0, 0.0, 0.0, 0.0, -24.0, -24.0])
        );
        assert_eq!(
            outputs(&[("kernel", "1 -2; 1/2 3"), ("stride", "2"), ("dilation", "3")]),
            ([3, 3], vec![26.5, 26.5, 6.5, 10.5, 10.5, 14.5, -13.5, -13.5, 10.5])
        );
    }

    #[test]
    fn a_kernel_that_does_not_fit_is_refused() {
        let large = Lab::default().with("kernel", &"1 ".repeat(25)).unwrap();
        assert!(large.with("dilation", "2").unwrap_err().contains("9×9"));
        assert!(large.with("kernel", "1 2 3").unwrap_err().contains("has 3"));
    }
}
