//! A plot as a figure for a slide, in SVG or PNG.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use resvg::{tiny_skia, usvg};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::plot::{Curve, EndLabel, Plot, stacked};
use crate::text;

/// Enough for a curve to look smooth on a slide.
pub const POINTS: usize = 600;
const WIDTH: f64 = 1280.0;
const HEIGHT: f64 = 720.0;
const FONT: &str = "DejaVu Sans";
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"];
const DASHES: [&str; 3] = ["none", "12 6", "3 5"];

/// Whether the figure is a PNG, from the file's extension.
pub fn is_png(path: &Path) -> Result<bool> {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "svg" || extension == "png" => Ok(extension == "png"),
        _ => bail!("a figure's name ends in .svg or .png, and {} does not", path.display()),
    }
}

/// The file's contents, in the format that its name asks for.
pub fn encoded(svg: String, path: &Path) -> Result<Vec<u8>> {
    if is_png(path)? {
        Ok(rasterise(&svg, &[dejavu::sans::regular(), dejavu::sans::bold()], 1.5)?.encode_png()?)
    } else {
        Ok(svg.into_bytes())
    }
}

/// A whole SVG file around `elements`.
pub(super) fn document([width, height]: [f64; 2], elements: &str) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"{FONT}, Helvetica, Arial, sans-serif\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{elements}</svg>\n"
    )
}

/// `attributes` starts with a space, if there are any.
pub(super) fn text([x, y]: [f64; 2], size: f64, anchor: &str, attributes: &str, text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let text = escaped(text);
    format!(r#"<text x="{x:.1}" y="{y:.1}" font-size="{size:.1}" text-anchor="{anchor}"{attributes}>{text}</text>"#)
        + "\n"
}

/// About how wide text is set, which the layout must know before any font is read.
pub(super) fn text_width(text: &str, size: f64) -> f64 {
    let ems = |letter: char| match letter {
        ' ' | '.' | ',' | ':' | 'f' | 'i' | 'j' | 'l' | 'r' | 't' => 0.35,
        '×' | '→' | '+' | '−' | '%' | 'm' | 'w' | 'M' | 'W' | '…' => 0.9,
        _ if letter.width() == Some(2) => 1.0,
        _ => 0.64,
    };
    size * text.chars().map(ems).sum::<f64>()
}

/// `fonts` come with the program, since a server often has none. The system's fill in other scripts.
pub fn rasterise(svg: &str, fonts: &[&[u8]], scale: f32) -> Result<tiny_skia::Pixmap> {
    let mut database = usvg::fontdb::Database::new();
    for font in fonts {
        database.load_font_data(font.to_vec());
    }
    database.load_system_fonts();
    let font = usvg::FontdbResolver::new(|| database);
    let tree =
        usvg::Tree::from_str(svg, &usvg::Options::default(), &usvg::Resolvers { font: &font, ..Default::default() })?;
    let size = tree.size().to_int_size().scale_by(scale).context("the figure has no size")?;
    let mut pixmap = tiny_skia::Pixmap::new(size.width(), size.height()).context("the figure is too large")?;
    resvg::render(&tree, tiny_skia::Transform::from_scale(scale, scale), &mut pixmap.as_mut());
    Ok(pixmap)
}

pub fn escaped(text: &str) -> String {
    text::plain(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "")
}

struct Canvas<'a> {
    plot: &'a Plot,
    /// The left, top, right and bottom of the axes.
    frame: [f64; 4],
    svg: String,
}

pub fn svg(plot: &Plot) -> String {
    let legend = plot.curves.iter().map(|curve| {
        let ending = if curve.diverged_at.is_some() { " (diverged)" } else { "" };
        textwrap::wrap(&format!("{} {}{ending}", curve.tag, curve.label), 32)
            .into_iter()
            .take(3)
            .map(String::from)
            .collect_vec()
    });
    let legend = if plot.curves.iter().all(|curve| curve.label.is_empty()) { Vec::new() } else { legend.collect_vec() };
    let size = (520.0 / (1.5 * legend.iter().flatten().count().max(1) as f64)).min(20.0);
    let legend_width = legend
        .iter()
        .flatten()
        .map(|line| line.width())
        .max()
        .map_or(10.0, |widest| 80.0 + 0.58 * size * widest as f64);

    let mut canvas =
        Canvas { plot, frame: [120.0, 80.0, WIDTH - 30.0 - legend_width, HEIGHT - 90.0], svg: String::new() };
    canvas.axes();
    for curve in &plot.curves {
        canvas.band(curve);
    }
    for curve in &plot.curves {
        canvas.curve(curve);
    }
    canvas.tags();
    let left = canvas.frame[2] + 40.0;
    let mut y = canvas.frame[1] + 16.0;
    for (curve, lines) in plot.curves.iter().zip(&legend) {
        canvas.stroke(curve, &[[left, y - size / 3.0], [left + 36.0, y - size / 3.0]]);
        for line in lines {
            canvas.text([left + 46.0, y], size, "start", "", line);
            y += 1.3 * size;
        }
        y += 0.2 * size;
    }
    document([WIDTH, HEIGHT], &canvas.svg)
}

fn colour(curve: &Curve) -> &'static str {
    COLOURS[curve.style % COLOURS.len()]
}

fn path(points: impl IntoIterator<Item = [f64; 2]>) -> String {
    points.into_iter().map(|[x, y]| format!("{x:.1},{y:.1}")).join(" ")
}

impl Canvas<'_> {
    fn add(&mut self, element: std::fmt::Arguments<'_>) {
        let _ = writeln!(self.svg, "{element}");
    }

    fn at(&self, point: [f64; 2]) -> [f64; 2] {
        let [x, y] = self.plot.place(point);
        let [left, top, right, bottom] = self.frame;
        [left + x * (right - left), bottom + y * (top - bottom)]
    }

    fn text(&mut self, place: [f64; 2], size: f64, anchor: &str, attributes: &str, words: &str) {
        self.svg += &text(place, size, anchor, attributes, words);
    }

    fn rule(&mut self, ends: [[f64; 2]; 2], colour: &str) {
        self.add(format_args!(r#"<polyline points="{}" stroke="{colour}" stroke-width="1.5"/>"#, path(ends)));
    }

    fn axes(&mut self) {
        let Plot { title, x, y, .. } = self.plot;
        let [left, top, right, bottom] = self.frame;
        for tick in y.ticks(7) {
            let [_, at] = self.at([0.0, tick]);
            self.rule([[left, at], [right, at]], "#e4e4e4");
            self.text([left - 12.0, at + 7.0], 20.0, "end", "", &y.written(tick));
        }
        for tick in x.ticks(8) {
            let [at, _] = self.at([tick, 0.0]);
            self.rule([[at, bottom], [at, bottom + 7.0]], "#333");
            self.text([at, bottom + 30.0], 20.0, "middle", "", &x.written(tick));
        }
        self.rule([[left, top], [left, bottom]], "#333");
        self.rule([[left, bottom], [right, bottom]], "#333");
        self.text([left, 48.0], 28.0, "start", "", &text::capitalised(title));
        self.text([(left + right) / 2.0, bottom + 68.0], 22.0, "middle", "", &x.label);
        self.text([-(top + bottom) / 2.0, 34.0], 22.0, "middle", r#" transform="rotate(-90)""#, &y.label);
    }

    fn band(&mut self, curve: &Curve) {
        let edge = |side: usize| curve.points.iter().zip(&curve.band).map(move |([x, _], band)| [*x, band[side]]);
        let outline = path(edge(0).chain(edge(1).rev()).map(|point| self.at(point)));
        if !outline.is_empty() {
            let colour = colour(curve);
            let width = if self.plot.is_scatter { 3 } else { 0 };
            self.add(format_args!(r#"<polygon points="{outline}" fill="{colour}" fill-opacity="0.16" stroke="{colour}" stroke-width="{width}"/>"#));
        }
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
                self.add(format_args!(r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="3" stroke-dasharray="{dashes}" stroke-linejoin="round"/>"#));
            }
        }
    }

    fn curve(&mut self, curve: &Curve) {
        let points = curve.points.iter().map(|&point| self.at(point)).collect_vec();
        self.stroke(curve, &points);
    }

    fn tags(&mut self) {
        let plot = self.plot;
        let mut tags = Vec::new();
        let mut labels = Vec::new();
        for (curve, end) in plot.ends_from_the_top() {
            let tag = if curve.diverged_at.is_some() { format!("× {}", curve.tag) } else { curve.tag.clone() };
            let [x, y] = self.at(end);
            labels.push(EndLabel { across: x + 10.0..x + 10.0 + 10.0 * tag.width() as f64, down: y });
            tags.push((curve, tag));
        }
        let [_, top, _, bottom] = self.frame;
        for ((curve, tag), label, y) in itertools::izip!(tags, &labels, stacked(&labels, 16.0, top..=bottom)) {
            if let Some(y) = y {
                self.text([label.across.start, y + 6.0], 16.0, "start", &format!(r#" fill="{}""#, colour(curve)), &tag);
            }
        }
    }
}
