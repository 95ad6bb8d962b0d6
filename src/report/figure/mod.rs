//! Figures for a slide or a paper, in SVG or PNG.

mod chart;
mod framing;

use std::path::Path;

use anyhow::{Context, Result, bail};
pub use chart::svg;
pub use framing::Framing;
use resvg::{tiny_skia, usvg};
use unicode_width::UnicodeWidthChar;

use self::framing::Size;
use crate::text;

/// Enough for a curve to look smooth on a slide.
const POINTS: usize = 600;
const FONT: &str = "DejaVu Sans";
/// For a PNG whose size is given on paper.
const DPI: f32 = 300.0;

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
        Ok(rasterise(&svg, &[dejavu::sans::regular(), dejavu::sans::bold()])?.encode_png()?)
    } else {
        Ok(svg.into_bytes())
    }
}

/// A whole SVG file around `elements`, at a size that is sharp on a slide.
pub(super) fn document(canvas: [f64; 2], elements: &str) -> String {
    sized_document(canvas, Size { sides: canvas.map(|side| (1.5 * side).round()), unit: "" }, elements)
}

fn sized_document([across, down]: [f64; 2], size: Size, elements: &str) -> String {
    let Size { sides: [width, height], unit } = size;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}{unit}\" height=\"{height}{unit}\" \
         viewBox=\"0 0 {across:.2} {down:.2}\" font-family=\"{FONT}, Helvetica, Arial, sans-serif\">\n\
         <rect x=\"-1%\" y=\"-1%\" width=\"102%\" height=\"102%\" fill=\"white\"/>\n{elements}</svg>\n"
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
pub fn rasterise(svg: &str, fonts: &[&[u8]]) -> Result<tiny_skia::Pixmap> {
    let mut database = usvg::fontdb::Database::new();
    for font in fonts {
        database.load_font_data(font.to_vec());
    }
    database.load_system_fonts();
    let font = usvg::FontdbResolver::new(|| database);
    let options = usvg::Options { dpi: DPI, ..Default::default() };
    let tree = usvg::Tree::from_str(svg, &options, &usvg::Resolvers { font: &font, ..Default::default() })?;
    let size = tree.size().to_int_size();
    let mut pixmap = tiny_skia::Pixmap::new(size.width(), size.height()).context("the figure is too large")?;
    resvg::render(&tree, tiny_skia::Transform::identity(), &mut pixmap.as_mut());
    Ok(pixmap)
}

pub fn escaped(text: &str) -> String {
    text::plain(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "")
}
