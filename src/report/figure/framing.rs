//! What a paper asks of a chart: its size, its title and the limits of its axes.

use anyhow::{Result, ensure};

use super::POINTS;
use crate::report::plot::{Axis, Plot, Unit};

/// However narrow the limits, a curve is worked out at no more points than this.
const MOST_POINTS: f64 = 100_000.0;

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
pub struct Framing {
    /// The chart's size in pixels, or with a unit, as in 85x60mm or 7x3in [default: 1920x1080]
    #[arg(long, value_name = "WxH", value_parser = Size::parse)]
    pub size: Option<Size>,
    /// The chart's title; an empty one leaves it out
    #[arg(long)]
    pub title: Option<String>,
    /// The ends of the x axis; either may be left out
    #[arg(long, value_name = "LOW,HIGH", value_parser = Limits::parse, allow_hyphen_values = true)]
    xlim: Option<Limits>,
    /// The ends of the y axis; either may be left out
    #[arg(long, value_name = "LOW,HIGH", value_parser = Limits::parse, allow_hyphen_values = true)]
    ylim: Option<Limits>,
}

impl Framing {
    /// The plot within the limits. `plot_with` makes it with so many points to a curve.
    pub fn plot(&self, plot_with: impl Fn(usize) -> Plot) -> Result<Plot> {
        let mut plot = plot_with(POINTS);
        if let Some(limits) = self.xlim {
            let x = limits.applied(&plot.x)?;
            let shown = plot.x.fraction(x.value_at(1.0)) - plot.x.fraction(x.value_at(0.0));
            plot = Plot { x, ..plot_with((POINTS as f64 / shown.min(1.0)).min(MOST_POINTS) as usize) };
        }
        if let Some(limits) = self.ylim {
            plot.y = limits.applied(&plot.y)?;
        }
        Ok(plot)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size {
    pub(super) sides: [f64; 2],
    /// As SVG writes it: nothing for pixels.
    pub(super) unit: &'static str,
}

/// Each unit as it is typed, and how many of it make an inch.
const UNITS: [(&str, f64); 3] = [("in", 1.0), ("cm", 2.54), ("mm", 25.4)];

impl Default for Size {
    fn default() -> Self {
        Self { sides: [1920.0, 1080.0], unit: "" }
    }
}

impl Size {
    fn parse(text: &str) -> Result<Self, String> {
        let typed = text.to_lowercase().replace(' ', "").replace("px", "");
        let unit = UNITS.into_iter().map(|(unit, _)| unit).find(|unit| typed.ends_with(unit)).unwrap_or("");
        let side = |side: &str| side.strip_suffix(unit).unwrap_or(side).parse().ok();
        let sides = typed.split_once(['x', '×', ',']).and_then(|(width, height)| Some([side(width)?, side(height)?]));
        let size = Self { sides: sides.ok_or("a size is WIDTHxHEIGHT, such as 800x600, 85x60mm or 7x3in")?, unit };
        let pixels = size.inches().map_or(size.sides, |inches| inches.map(|side| side * f64::from(super::DPI)));
        if !pixels.iter().all(|side| (100.0..=10_000.0).contains(side)) {
            return Err("each side must be from 100 to 10,000 pixels; for a size on paper add in, cm or mm".to_owned());
        }
        Ok(size)
    }

    fn inches(self) -> Option<[f64; 2]> {
        let (_, per_inch) = UNITS.into_iter().find(|(unit, _)| *unit == self.unit)?;
        Some(self.sides.map(|side| side / per_inch))
    }

    /// The size to draw at. On paper it makes the text 8 points high; and the axes always keep some room.
    pub(super) fn canvas(self) -> [f64; 2] {
        let [width, height] = self.inches().map_or(self.sides, |inches| inches.map(|side| 180.0 * side));
        let scale = (1280.0 / width).min(1.0).max(560.0 / width).max(380.0 / height);
        [width * scale, height * scale]
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Limits {
    ends: [Option<f64>; 2],
    has_percent_sign: bool,
}

impl Limits {
    fn parse(text: &str) -> Result<Self, String> {
        const HOW: &str = "limits are LOW,HIGH, such as 0,2.5 or 80%,100% or 1M,";
        let end = |typed: &str| {
            let typed = typed.trim().trim_end_matches('%').to_uppercase();
            let number = typed.replace('K', "e3").replace('M', "e6").replace('G', "e9").parse::<f64>();
            match number {
                _ if typed.is_empty() => Ok(None),
                Ok(number) if number.abs() < 1e30 => Ok(Some(number)),
                _ => Err(HOW),
            }
        };
        let (low, high) = text.split_once([',', ':']).ok_or(HOW)?;
        match [end(low)?, end(high)?] {
            [Some(low), Some(high)] if low >= high => {
                Err("the low limit comes first, and is below the high one".into())
            }
            ends => Ok(Self { ends, has_percent_sign: text.contains('%') }),
        }
    }

    fn applied(self, axis: &Axis) -> Result<Axis> {
        let is_percent = self.has_percent_sign || self.ends.into_iter().flatten().any(|end| end > 1.5);
        let whole = if axis.unit == Unit::Percent && is_percent { 100.0 } else { 1.0 };
        let ends = self.ends.map(|end| end.map(|end| end / whole));
        let is_positive = ends.into_iter().flatten().all(|end| end > 0.0);
        ensure!(
            is_positive || !axis.is_log,
            "the axis of {} is logarithmic, so its limits must be above 0",
            axis.label
        );
        Ok(axis.between(ends))
    }
}
