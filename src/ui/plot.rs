//! Draws a plot in braille, or in ASCII. Each curve ends in its tag, so colour is never the only clue.

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::look::{self, Capabilities, FAINT, SELECTED};
use crate::report::plot::{Curve, EndLabel, Plot, stacked};
use crate::report::tags::{self, Dot};

/// The bit of each of a braille cell's dots, by row and column.
const DOTS: [[u8; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];
const ASCII_MARKS: [char; 6] = ['*', 'o', '+', '#', '@', '%'];

#[derive(Default, Clone, Copy)]
pub struct Marks {
    /// The style of the curve to draw last and boldest.
    pub selected: Option<usize>,
    /// As a fraction of the x axis.
    pub cursor: Option<f64>,
}

struct Canvas<'a> {
    plot: &'a Plot,
    area: Rect,
    capabilities: Capabilities,
    buffer: &'a mut Buffer,
}

pub fn draw(plot: &Plot, marks: Marks, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let height = area.height.saturating_sub(1);
    let y_ticks = plot
        .y
        .ticks((usize::from(height) / 2 + 1).min(7))
        .into_iter()
        .map(|tick| (tick, plot.y.written(tick)))
        .collect_vec();
    let gutter = y_ticks.iter().map(|(_, text)| text.len() as u16).max().unwrap_or(0).max(3);
    if height < 2 || area.width < gutter + 12 {
        return;
    }
    // Two cells on the right are kept for the tags of curves that reach the end.
    let field = Rect { x: area.x + gutter + 1, y: area.y, width: area.width - gutter - 3, height };
    let mut canvas = Canvas { plot, area: field, capabilities, buffer };
    canvas.axes(&y_ticks, area);
    if let Some(cursor) = marks.cursor {
        let (x, _) = canvas.cell([cursor, 0.0]);
        for y in field.y..field.bottom() {
            canvas.buffer.set_string(x, y, "┆", FAINT);
        }
    }
    let is_selected = |curve: &Curve| marks.selected == Some(curve.style);
    let curves = plot.curves.iter().sorted_by_key(|curve| is_selected(curve)).collect_vec();
    for curve in &curves {
        canvas.band(curve);
    }
    if plot.is_scatter {
        canvas.dots(marks.selected, area.right());
    } else {
        for curve in &curves {
            canvas.line(curve);
        }
        canvas.tag_ends(marks.selected, area.right());
    }
}

fn tag_style(curve: &Curve, is_selected: bool) -> Style {
    let style = look::of_curve(curve.style).not_dim().bold();
    if is_selected { style.patch(SELECTED) } else { style }
}

impl Canvas<'_> {
    /// The dot at fractions of the axes.
    fn dot(&self, [x, y]: [f64; 2]) -> (i32, i32) {
        let across = f64::from(self.area.width * 2 - 1);
        let down = f64::from(self.area.height * 4 - 1);
        ((x * across).round() as i32, ((1.0 - y) * down).round() as i32)
    }

    fn cell(&self, place: [f64; 2]) -> (u16, u16) {
        let (x, y) = self.dot(place);
        (self.area.x + x as u16 / 2, self.area.y + y as u16 / 4)
    }

    fn axes(&mut self, y_ticks: &[(f64, String)], whole: Rect) {
        let plot = self.plot;
        let left = self.area.x;
        let bottom = self.area.bottom();
        for y in self.area.y..bottom {
            self.buffer.set_string(left - 1, y, "│", FAINT);
        }
        for (tick, text) in y_ticks {
            let (_, y) = self.cell(plot.place([0.0, *tick]));
            self.buffer.set_string(whole.x, y, format!("{text:>0$}┤", usize::from(left - 1 - whole.x)), FAINT);
        }
        let mut free = whole.x;
        for tick in plot.x.ticks(usize::from(self.area.width / 10).min(8) + 1) {
            let text = plot.x.written(tick);
            let (x, _) = self.cell(plot.place([tick, 0.0]));
            let start = x.saturating_sub(text.len() as u16 / 2).min(whole.right().saturating_sub(text.len() as u16));
            if start >= free {
                free = start + text.len() as u16 + 1;
                self.buffer.set_string(start, bottom, text, FAINT);
            }
        }
    }

    fn set_dot(&mut self, (x, y): (i32, i32), mark: char, style: Style) {
        let Some(cell) = self.buffer.cell_mut((self.area.x + x as u16 / 2, self.area.y + y as u16 / 4)) else { return };
        // A cell has one colour, which the last curve takes. Other curves keep their dots in it, but a range does not.
        let is_same = cell.modifier == style.add_modifier;
        let old = cell
            .symbol()
            .chars()
            .next()
            .and_then(|symbol| u8::try_from(u32::from(symbol).checked_sub(0x2800)?).ok())
            .filter(|_| is_same);
        let dots = char::from_u32(0x2800 + u32::from(old.unwrap_or(0) | DOTS[y as usize % 4][x as usize % 2]));
        cell.reset();
        cell.set_char(dots.filter(|_| !self.capabilities.is_ascii).unwrap_or(mark)).set_style(style);
    }

    fn segment(&mut self, from: (i32, i32), to: (i32, i32), mark: char, style: Style) {
        let steps = (to.0 - from.0).abs().max((to.1 - from.1).abs()).max(1);
        let along = |start: i32, end: i32, step: i32| {
            start + (f64::from((end - start) * step) / f64::from(steps)).round() as i32
        };
        for step in 0..=steps {
            self.set_dot((along(from.0, to.0, step), along(from.1, to.1, step)), mark, style);
        }
    }

    fn line(&mut self, curve: &Curve) {
        let exit = self.plot.exit_of(curve).filter(|[x, _]| curve.points.last().is_none_or(|[last, _]| last <= x));
        let dots = curve.points.iter().copied().chain(exit).map(|point| self.dot(self.plot.place(point))).collect_vec();
        for (from, to) in dots.first().into_iter().chain(&dots).zip(&dots) {
            self.segment(*from, *to, ASCII_MARKS[curve.style % ASCII_MARKS.len()], look::of_curve(curve.style));
        }
    }

    /// The range over seeds, as faint dots along its edges.
    fn band(&mut self, curve: &Curve) {
        let style = look::of_curve(curve.style).dim();
        for ([x, _], band) in curve.points.iter().zip(&curve.band).step_by(if curve.points.len() > 40 { 3 } else { 1 })
        {
            let [low, high] = band.map(|y| self.dot(self.plot.place([*x, y])));
            for (from, to) in if self.plot.is_scatter { vec![(low, high)] } else { vec![(low, low), (high, high)] } {
                self.segment(from, to, '.', style);
            }
        }
    }

    /// Puts each curve's tag at its end. Where tags crowd, they keep the order of their curves.
    fn tag_ends(&mut self, selected: Option<usize>, right: u16) {
        let plot = self.plot;
        let mut ends = plot.ends_from_the_top();
        // With more curves than rows, the selected one keeps its tag.
        let mut spare_rows = usize::from(self.area.height) - 1;
        ends.retain(|(curve, _)| {
            let has_room = spare_rows > 0;
            let is_selected = selected == Some(curve.style);
            spare_rows -= usize::from(has_room && !is_selected);
            has_room || is_selected || plot.curves.len() <= usize::from(self.area.height)
        });
        let mut tags = Vec::new();
        let mut labels = Vec::new();
        for (curve, end) in ends {
            let text = if curve.diverged_at.is_some() { format!("✗{}", curve.tag) } else { curve.tag.clone() };
            let width = text.width() as u16;
            let (x, y) = self.cell(plot.place(end));
            let left = (x + 1).min(right.saturating_sub(width));
            labels.push(EndLabel { across: left.into()..(left + width + 1).into(), down: y.into() });
            tags.push((curve, text, left));
        }
        let rows = self.area.y.into()..=(self.area.bottom() - 1).into();
        for ((curve, text, left), row) in tags.into_iter().zip(stacked(&labels, 1.0, rows)) {
            if let Some(row) = row {
                self.buffer.set_string(left, row.round() as u16, text, tag_style(curve, selected == Some(curve.style)));
            }
        }
    }

    /// Each dot with its tag. One that would hide another moves aside by a cell.
    fn dots(&mut self, selected: Option<usize>, right: u16) {
        let curves = self.plot.curves.iter().filter(|curve| !curve.points.is_empty()).collect_vec();
        let mut dots: Vec<Dot> = Vec::new();
        for curve in &curves {
            let (x, y) = self.dot(self.plot.place(curve.points[0]));
            let nearby = [0, 1, -1].map(|aside| [(x / 2 + aside).max(0), y / 4]);
            let free = nearby.into_iter().find(|&place| dots.iter().all(|dot| dot.place != place));
            dots.push(Dot { place: free.unwrap_or(nearby[0]), width: curve.tag.width() as i32 });
        }
        let tags = tags::placed(&dots, [right - self.area.x, self.area.height].map(i32::from), 0);
        let area = self.area;
        let mut write = |[x, y]: [i32; 2], text: &str, style: Style| {
            self.buffer.set_string(area.x + x as u16, area.y + y as u16, text, style);
        };
        for (curve, tag) in curves.iter().zip(&tags) {
            for &cell in tag.iter().flat_map(|tag| &tag.leader) {
                write(cell, "·", look::of_curve(curve.style));
            }
        }
        for (curve, dot, tag) in itertools::izip!(curves, dots, tags) {
            write(dot.place, "●", look::of_curve(curve.style).not_dim());
            if let Some(tag) = tag {
                write(tag.place, &curve.tag, tag_style(curve, selected == Some(curve.style)));
            }
        }
    }
}
