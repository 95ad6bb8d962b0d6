//! A plot as a figure.

use std::fmt::Write;

use itertools::Itertools;

use super::{Framing, sized_document, text, text_width};
use crate::report::plot::{Curve, EndLabel, Plot, stacked};
use crate::report::tags::{self, Dot};
use crate::text::capitalised;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"];
const DASHES: [&str; 3] = ["none", "12 6", "3 5"];
const FONT_SIZE: f64 = 20.0;
const TAG_SIZE: f64 = 16.0;
const NOTE_SIZE: f64 = 16.0;
/// The width of a legend's sample of a curve, with the gap after it.
const SAMPLE: f64 = 46.0;
/// A narrower figure has its legend below the axes.
const WIDE: f64 = 1000.0;

struct Canvas<'a> {
    plot: &'a Plot,
    /// The left, top, right and bottom of the axes.
    frame: [f64; 4],
    svg: String,
}

pub fn svg(plot: &Plot, framing: &Framing) -> String {
    let size = framing.size.unwrap_or_default();
    let [width, height] = size.canvas();
    let title = framing.title.clone().unwrap_or_else(|| capitalised(&plot.title));
    let widest_tick =
        plot.y.ticks(7).into_iter().map(|tick| text_width(&plot.y.written(tick), FONT_SIZE)).fold(0.0, f64::max);
    let left = 60.0 + widest_tick;
    let top = if title.is_empty() { 20.0 } else { 64.0 };
    let mut canvas = Canvas { plot, frame: [left, top, width - 40.0, height - 80.0], svg: String::new() };
    canvas.text([left, 40.0], 26_f64.min((width - left - 10.0) / text_width(&title, 1.0)), "start", "", &title);
    canvas.note([width, height]);
    if plot.curves.iter().any(|curve| !curve.label.is_empty()) {
        if width >= WIDE { canvas.legend_beside() } else { canvas.legend_below(width) }
    }
    canvas.axes();
    canvas.curves();
    if plot.is_scatter {
        canvas.tag_dots();
    } else {
        canvas.tag_ends();
    }
    sized_document([width, height], size, &canvas.svg)
}

fn colour(curve: &Curve) -> &'static str {
    COLOURS[curve.style % COLOURS.len()]
}

fn path(points: impl IntoIterator<Item = [f64; 2]>) -> String {
    points.into_iter().map(|[x, y]| format!("{x:.1},{y:.1}")).join(" ")
}

fn entry(curve: &Curve) -> String {
    match curve.diverged_at {
        Some(_) => format!("{} {} (diverged)", curve.tag, curve.label),
        None => format!("{} {}", curve.tag, curve.label),
    }
}

impl Canvas<'_> {
    fn add(&mut self, element: std::fmt::Arguments<'_>) {
        let _ = writeln!(self.svg, "{element}");
    }

    fn at_fractions(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [left, top, right, bottom] = self.frame;
        [left + x * (right - left), bottom + y * (top - bottom)]
    }

    /// The nearest place within the axes.
    fn at(&self, point: [f64; 2]) -> [f64; 2] {
        self.at_fractions(self.plot.place(point))
    }

    fn text(&mut self, place: [f64; 2], size: f64, anchor: &str, attributes: &str, words: &str) {
        self.svg += &text(place, size, anchor, attributes, words);
    }

    fn rule(&mut self, ends: [[f64; 2]; 2], colour: &str) {
        self.add(format_args!(r#"<polyline points="{}" stroke="{colour}" stroke-width="1.5"/>"#, path(ends)));
    }

    /// Along the foot of the figure.
    fn note(&mut self, [width, height]: [f64; 2]) {
        let note = self.plot.notes.join(" ");
        let lines = textwrap::wrap(&note, ((width - 40.0) / (0.53 * NOTE_SIZE)) as usize);
        for (above, line) in lines.iter().filter(|line| !line.is_empty()).rev().enumerate() {
            self.text([20.0, height - 12.0 - 20.0 * above as f64], NOTE_SIZE, "start", r##" fill="#555""##, line);
            self.frame[3] -= 22.0;
        }
    }

    fn legend_beside(&mut self) {
        let curves = &self.plot.curves;
        let wrapped = |curve| textwrap::wrap(&entry(curve), 32).into_iter().take(3).map(String::from).collect_vec();
        let entries = curves.iter().map(wrapped).collect_vec();
        let lines = entries.iter().flatten();
        let size = ((self.frame[3] - self.frame[1]) / (1.5 * lines.clone().count() as f64)).min(FONT_SIZE);
        self.frame[2] -= 20.0 + SAMPLE + lines.map(|line| text_width(line, size)).fold(0.0, f64::max);
        let left = self.frame[2] + 45.0;
        let mut y = self.frame[1] + 16.0;
        for (curve, lines) in curves.iter().zip(&entries) {
            self.sample(curve, [left, y], size);
            for line in lines {
                self.text([left + SAMPLE, y], size, "start", "", line);
                y += 1.3 * size;
            }
            y += 0.2 * size;
        }
    }

    /// In columns, in type that shrinks to leave the axes most of the height.
    fn legend_below(&mut self, width: f64) {
        let curves = &self.plot.curves;
        let room = [width - 40.0, 0.4 * (self.frame[3] - self.frame[1])];
        let widest = curves.iter().map(|curve| text_width(&entry(curve), 1.0)).fold(1.0, f64::max);
        let size_in = |columns: usize| {
            let across = (room[0] / columns as f64 - SAMPLE - 10.0) / widest;
            across.min(room[1] / (1.3 * curves.len().div_ceil(columns) as f64)).min(18.0)
        };
        let columns = (1..=curves.len().min(6)).max_by(|&a, &b| size_in(a).total_cmp(&size_in(b))).unwrap_or(1);
        let size = size_in(columns);
        self.frame[3] -= 8.0 + 1.3 * size * curves.len().div_ceil(columns) as f64;
        for (nth, curve) in curves.iter().enumerate() {
            let x = 20.0 + room[0] * (nth % columns) as f64 / columns as f64;
            let y = self.frame[3] + 72.0 + 1.3 * size * (nth / columns + 1) as f64;
            self.sample(curve, [x, y], size);
            self.text([x + SAMPLE, y], size, "start", "", &entry(curve));
        }
    }

    /// A piece of a curve and of its band, before text of `size` that stands on `y`.
    fn sample(&mut self, curve: &Curve, [left, y]: [f64; 2], size: f64) {
        let middle = y - size / 3.0;
        let right = left + SAMPLE - 10.0;
        if !curve.band.is_empty() {
            let left = if self.plot.is_scatter { right } else { left };
            let [top, bottom] = [middle - 0.45 * size, middle + 0.45 * size];
            self.band(curve, &[[left, top], [right, top], [right, bottom], [left, bottom]]);
        }
        self.stroke(curve, &[[left, middle], [right, middle]]);
    }

    fn axes(&mut self) {
        let Plot { x, y, .. } = self.plot;
        let [left, top, right, bottom] = self.frame;
        for tick in y.ticks((((bottom - top) / 40.0) as usize).min(7)) {
            let [_, at] = self.at([0.0, tick]);
            self.rule([[left, at], [right, at]], "#e4e4e4");
            self.text([left - 12.0, at + 7.0], FONT_SIZE, "end", "", &y.written(tick));
        }
        for tick in x.ticks((((right - left) / 75.0) as usize).min(8)) {
            let [at, _] = self.at([tick, 0.0]);
            self.rule([[at, bottom], [at, bottom + 7.0]], "#333");
            self.text([at, bottom + 30.0], FONT_SIZE, "middle", "", &x.written(tick));
        }
        self.rule([[left, top], [left, bottom]], "#333");
        self.rule([[left, bottom], [right, bottom]], "#333");
        self.text([(left + right) / 2.0, bottom + 60.0], FONT_SIZE, "middle", "", &x.label);
        let size = FONT_SIZE.min((bottom - top + 40.0) / text_width(&y.label, 1.0));
        self.text([-(top + bottom) / 2.0, 28.0], size, "middle", r#" transform="rotate(-90)""#, &y.label);
    }

    /// A curve that leaves the axes is cut off there, so that it never seems to run along their edge.
    fn curves(&mut self) {
        let plot = self.plot;
        let [left, top, right, bottom] = self.frame;
        let corners = [[left, top - 2.0], [right + 2.0, top - 2.0], [right + 2.0, bottom + 2.0], [left, bottom + 2.0]];
        self.add(format_args!(r#"<clipPath id="axes"><polygon points="{}"/></clipPath>"#, path(corners)));
        self.add(format_args!(r#"<g clip-path="url(#axes)">"#));
        let place = |canvas: &Self, [x, y]: [f64; 2]| {
            canvas.at_fractions([plot.x.fraction(x), plot.y.fraction(y)].map(|fraction| fraction.clamp(-1e3, 1e3)))
        };
        for curve in plot.curves.iter().filter(|curve| !curve.band.is_empty()) {
            let edge = |side: usize| curve.points.iter().zip(&curve.band).map(move |([x, _], band)| [*x, band[side]]);
            let outline = edge(0).chain(edge(1).rev()).map(|point| place(self, point)).collect_vec();
            self.band(curve, &outline);
        }
        let (dots, lines): (Vec<&Curve>, Vec<&Curve>) = plot.curves.iter().partition(|curve| curve.points.len() == 1);
        for curve in lines {
            let points = curve.points.iter().map(|&point| place(self, point)).collect_vec();
            self.stroke(curve, &points);
        }
        self.add(format_args!("</g>"));
        for curve in dots.into_iter().filter(|curve| plot.holds(curve.points[0])) {
            self.stroke(curve, &[self.at(curve.points[0])]);
        }
    }

    fn band(&mut self, curve: &Curve, outline: &[[f64; 2]]) {
        let outline = path(outline.iter().copied());
        let colour = colour(curve);
        let width = if self.plot.is_scatter { 3 } else { 0 };
        let paint = format!(r#"fill="{colour}" fill-opacity="0.16" stroke="{colour}" stroke-width="{width}""#);
        self.add(format_args!(r#"<polygon points="{outline}" {paint}/>"#));
    }

    fn stroke(&mut self, curve: &Curve, points: &[[f64; 2]]) {
        let colour = colour(curve);
        let dashes = DASHES[curve.style / COLOURS.len() % DASHES.len()];
        match points {
            [.., [x, y]] if self.plot.is_scatter || points.len() == 1 => {
                self.add(format_args!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="7" fill="{colour}"/>"#))
            }
            _ => {
                let points = path(points.iter().copied());
                let paint = format!(r#"fill="none" stroke="{colour}" stroke-width="3" stroke-dasharray="{dashes}""#);
                self.add(format_args!(r#"<polyline points="{points}" {paint} stroke-linejoin="round"/>"#));
            }
        }
    }

    fn tag(&mut self, curve: &Curve, [x, y]: [f64; 2], tag: &str) {
        self.text([x, y + 6.0], TAG_SIZE, "start", &format!(r#" fill="{}""#, colour(curve)), tag);
    }

    fn tag_ends(&mut self) {
        let mut tags = Vec::new();
        let mut labels = Vec::new();
        for (curve, end) in self.plot.ends_from_the_top() {
            let tag = if curve.diverged_at.is_some() { format!("× {}", curve.tag) } else { curve.tag.clone() };
            let [x, y] = self.at(end);
            labels.push(EndLabel { across: x + 10.0..x + 10.0 + text_width(&tag, TAG_SIZE), down: y });
            tags.push((curve, tag));
        }
        let [_, top, _, bottom] = self.frame;
        for ((curve, tag), label, y) in itertools::izip!(tags, &labels, stacked(&labels, TAG_SIZE, top..=bottom)) {
            if let Some(y) = y {
                self.tag(curve, [label.across.start, y], &tag);
            }
        }
    }

    /// Tags are placed on a grid, as they are on the screen.
    fn tag_dots(&mut self) {
        const CELL: [f64; 2] = [10.0, 18.0];
        let plot = self.plot;
        let [left, top, right, bottom] = self.frame;
        let curves = plot.curves.iter().filter(|curve| curve.points.first().is_some_and(|&point| plot.holds(point)));
        let dots = curves.clone().map(|curve| {
            let [x, y] = self.at(curve.points[0]);
            let width = (text_width(&curve.tag, TAG_SIZE) / CELL[0]).ceil() as i32;
            Dot { place: [((x - left) / CELL[0]) as i32, ((y - top) / CELL[1]) as i32], width }
        });
        let dots = dots.collect_vec();
        let room = [((right + 30.0 - left) / CELL[0]) as i32, ((bottom - top) / CELL[1]).ceil() as i32];
        let middle = |[x, y]: [i32; 2]| [left + CELL[0] * (f64::from(x) + 0.5), top + CELL[1] * (f64::from(y) + 0.5)];
        for (curve, tag) in curves.zip(tags::placed(&dots, room, 1)) {
            let Some(tag) = tag else { continue };
            if let Some(&end) = tag.leader.last() {
                self.rule([self.at(curve.points[0]), middle(end)], colour(curve));
            }
            let [x, y] = middle(tag.place);
            self.tag(curve, [x - CELL[0] / 2.0, y], &curve.tag);
        }
    }
}
