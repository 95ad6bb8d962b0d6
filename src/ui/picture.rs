//! Draws pictures two pixels to a cell, or in shades of ASCII where there is no colour.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Color;

use super::look::Capabilities;
use crate::report::picture::{Overlay, Picture, Rgb, brightness};

const HALF_BLOCK: &str = "▀";
const SHADES: &[u8] = b" .:-=+*#%@";
/// The levels of the 256-colour palette's cube.
const LEVELS: [u8; 6] = [0, 95, 135, 175, 215, 255];

pub fn colour(rgb: Rgb, capabilities: Capabilities) -> Color {
    let parts = rgb.map(|part| (part * 255.0).round() as u8);
    if capabilities.has_true_colour {
        return Color::Rgb(parts[0], parts[1], parts[2]);
    }
    let distance = |other: [u8; 3]| parts.iter().zip(other).map(|(&a, b)| u32::from(a.abs_diff(b)).pow(2)).sum::<u32>();
    let cube = parts.map(|part| (0..6).min_by_key(|&level| LEVELS[usize::from(level)].abs_diff(part)).unwrap_or(0_u8));
    let grey = (((rgb.iter().sum::<f32>() * 85.0 - 3.0) / 10.0) as u8).min(23);
    let is_grey = distance([8 + 10 * grey; 3]) < distance(cube.map(|level| LEVELS[usize::from(level)]));
    Color::Indexed(if is_grey { 232 + grey } else { 16 + 36 * cube[0] + 6 * cube[1] + cube[2] })
}

/// The pixels that an area holds.
pub fn room(area: Rect) -> [usize; 2] {
    [2 * usize::from(area.height), area.width.into()]
}

/// A picture as a frame has it, for a terminal that can show it in real pixels.
#[derive(Clone, PartialEq)]
pub struct PlacedPicture {
    pub picture: Picture,
    overlay: Option<Overlay>,
    /// In half blocks.
    pub size: [usize; 2],
    pub area: Rect,
}

impl PlacedPicture {
    pub fn at_size(&self, size: [usize; 2]) -> Picture {
        self.picture.shown(size, self.overlay.as_ref())
    }

    /// Whether no pop-up or message has been drawn over it.
    pub fn is_uncovered(&self, buffer: &Buffer) -> bool {
        self.area.positions().all(|position| buffer.cell(position).is_some_and(|cell| cell.symbol() == HALF_BLOCK))
    }
}

/// Draws a frame's pictures, and remembers them.
pub struct Pictures {
    capabilities: Capabilities,
    pub placed: Vec<PlacedPicture>,
}

impl Pictures {
    pub fn new(capabilities: Capabilities) -> Self {
        Self { capabilities, placed: Vec::new() }
    }

    pub fn draw(&mut self, picture: Picture, size: [usize; 2], area: Rect, buffer: &mut Buffer) {
        self.draw_under(None, picture, size, area, buffer);
    }

    pub fn draw_under(
        &mut self,
        overlay: Option<Overlay>,
        picture: Picture,
        size: [usize; 2],
        area: Rect,
        buffer: &mut Buffer,
    ) {
        let placed = PlacedPicture { picture, overlay, size, area: cells(area.as_position(), size) };
        draw(&placed.at_size(size), area, self.capabilities, buffer);
        if area.intersection(placed.area) == placed.area {
            self.placed.push(placed);
        }
    }
}

/// The cells that a picture of this size takes, with its corner at `at`.
fn cells(at: Position, [height, width]: [usize; 2]) -> Rect {
    Rect::new(at.x, at.y, width as u16, height.div_ceil(2) as u16)
}

/// Draws at the area's corner, cut off at its edges.
pub fn draw(picture: &Picture, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    for position in cells(area.as_position(), picture.size).intersection(area).intersection(buffer.area).positions() {
        let y = 2 * usize::from(position.y - area.y);
        let x = usize::from(position.x - area.x);
        let top = picture.at(y, x);
        let bottom = (y + 1 < picture.size[0]).then(|| picture.at(y + 1, x));
        let cell = &mut buffer[position];
        cell.reset();
        if capabilities.has_colour && !capabilities.is_ascii {
            cell.set_symbol(HALF_BLOCK)
                .set_fg(colour(top, capabilities))
                .set_bg(bottom.map_or(Color::Reset, |bottom| colour(bottom, capabilities)));
        } else {
            let shade = (brightness(top) + brightness(bottom.unwrap_or(top))) / 2.0;
            cell.set_char(SHADES[((shade * SHADES.len() as f32) as usize).min(SHADES.len() - 1)].into());
        }
    }
}

/// Equal places in rows, a cell apart.
#[derive(Clone, Copy)]
pub struct Grid {
    pub area: Rect,
    /// Each picture's height and width, in pixels.
    pub size: [usize; 2],
    /// Lines kept below each picture, and the least width of its place.
    pub caption: [u16; 2],
}

impl Grid {
    /// The largest pictures, of at most `most` pixels a side, with which `count` fit; or else their own size.
    pub fn fitting(area: Rect, size: [usize; 2], count: usize, most: usize, caption: [u16; 2]) -> Self {
        let tallest = 2 * usize::from(area.height.saturating_sub(caption[0]));
        let grid = |side: usize| Self {
            area,
            size: Picture::fit(size, [side.min(tallest), (side * size[1].div_ceil(size[0])).min(area.width.into())]),
            caption,
        };
        let least = size[0].clamp(2, 14).min(most);
        (least..=most)
            .rev()
            .map(grid)
            .find(|grid| grid.columns() * grid.rows() >= count)
            .unwrap_or_else(|| grid(least.max(size[0].min(16))))
    }

    fn pitch(&self) -> [u16; 2] {
        // An odd height leaves half a cell free, which is gap enough.
        [
            (self.size[0] / 2) as u16 + self.caption[0] + u16::from(self.caption[0] == 0 || self.size[0] % 2 == 1),
            (self.size[1] as u16).max(self.caption[1]) + 1,
        ]
    }

    pub fn columns(&self) -> usize {
        usize::from((self.area.width + 1) / self.pitch()[1]).max(1)
    }

    pub fn rows(&self) -> usize {
        usize::from(
            (self.area.height + u16::from(self.caption[0] == 0 && self.size[0].is_multiple_of(2))) / self.pitch()[0],
        )
        .max(1)
    }

    /// The items shown when `first_row` is at the top or as near it as they allow, each with its place. It marks
    /// on the frame which part that is.
    pub fn places(
        self,
        count: usize,
        first_row: usize,
        buffer: &mut Buffer,
    ) -> impl Iterator<Item = (usize, Rect)> + use<> {
        let columns = self.columns();
        let [down, across] = self.pitch();
        let first = first_row.min(count.div_ceil(columns).saturating_sub(self.rows())) * columns;
        let shown = first..count.min(first + columns * self.rows());
        super::pane::scrollbar(&shown, count, self.area, buffer);
        shown.enumerate().map(move |(nth, index)| {
            let place = Rect::new(
                self.area.x + (nth % columns) as u16 * across,
                self.area.y + (nth / columns) as u16 * down,
                across - 1,
                down,
            );
            (index, place.intersection(self.area))
        })
    }
}
