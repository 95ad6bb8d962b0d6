//! A block's wiring in cells, in the largest form that fits. One that still does not fit follows the selection.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::graph::NodeId;
use crate::report::diagram::{Detail, Diagram, Extent, Layout, Metrics, Motif, Placed, Role, Step, Subject};
use crate::ui::look::{self, ACCENT, BOLD, Capabilities, FAINT, PLAIN, RAIL, SELECTED};
use crate::ui::pane::clip;

const LONGEST_TITLE: usize = 28;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// A frame, with the note in its lower edge.
    Framed,
    /// A title over its note.
    Noted,
    /// A title, and its note after it.
    Inline,
    Title,
}

const CHOICES: [(Form, Detail); 14] = [
    (Form::Framed, Detail::Full),
    (Form::Framed, Detail::Short),
    (Form::Framed, Detail::Shapeless),
    (Form::Noted, Detail::Full),
    (Form::Noted, Detail::Short),
    (Form::Noted, Detail::Shapeless),
    (Form::Inline, Detail::Short),
    (Form::Inline, Detail::Shapeless),
    (Form::Title, Detail::Full),
    (Form::Title, Detail::Short),
    (Form::Noted, Detail::Bare),
    (Form::Title, Detail::Shapeless),
    (Form::Title, Detail::Bare),
    (Form::Title, Detail::Least),
];

/// A block laid out in each form, from the largest to the smallest.
pub struct Layouts(Vec<(Form, Layout)>);

pub struct Wiring<'a> {
    pub area: Rect,
    layout: &'a Layout,
    form: Form,
}

fn extent(step: &Step, form: Form) -> Extent {
    let title = step.title.width().min(LONGEST_TITLE) as i32;
    let note = step.note.width().min(LONGEST_TITLE) as i32;
    match (step.role, form) {
        (Role::Layer(_), Form::Framed) => Extent { width: title.max(note) + 4, above: 1, below: 1 },
        (Role::Layer(_), Form::Noted) => Extent { width: (title + 2).max(note), above: 0, below: note.min(1) },
        (Role::Layer(_), Form::Inline) if note > 0 => Extent { width: title + note + 4, ..Extent::default() },
        (Role::Join | Role::Residual, _) => Extent { width: 1, ..Extent::default() },
        (Role::End, _) => Extent { width: title + 1, ..Extent::default() },
        (Role::Layer(_) | Role::Aside, _) => Extent { width: title + 2, ..Extent::default() },
    }
}

impl Layouts {
    pub fn new(diagram: &Diagram<'_>, subject: &Subject, selected: NodeId) -> Self {
        let mut steps = HashMap::new();
        let mut layouts = Vec::new();
        for (form, detail) in CHOICES {
            let gap = if form == Form::Framed && detail == Detail::Full { 2 } else { 1 };
            let track = if detail >= Detail::Bare { 1 } else { gap + 1 };
            let steps = steps.entry(detail).or_insert_with(|| diagram.wiring(subject, detail, selected));
            let layout = Layout::new(steps.clone(), Metrics { gap, track, leading: 1 }, |step| extent(step, form));
            // Notes in line would hide the shape of any but a simple block.
            if form != Form::Inline || layout.size[1] <= 2 {
                layouts.push((form, layout));
            }
        }
        Self(layouts)
    }

    pub fn fitted(&self, area: Rect) -> Wiring<'_> {
        let wiring = |index: usize| Wiring { area, form: self.0[index].0, layout: &self.0[index].1 };
        // If it must scroll anyway, its inner blocks may as well be open.
        (0..self.0.len()).map(wiring).find(Wiring::is_whole).unwrap_or_else(|| wiring(self.0.len() - 2))
    }
}

impl Wiring<'_> {
    pub fn size(&self) -> [u16; 2] {
        self.layout.size.map(|side| u16::try_from(side).unwrap_or(u16::MAX))
    }

    pub fn is_whole(&self) -> bool {
        let [width, height] = self.size();
        width <= self.area.width && height <= self.area.height
    }

    /// Gives up the row above the drawing, if it has one to spare.
    pub fn take_row(&mut self) -> Option<Rect> {
        let height = self.size()[1];
        let row = self.area.rows().nth(self.area.height.checked_sub(height)?.checked_sub(1)?.into())?;
        self.area = Rect { y: row.bottom(), height, ..self.area };
        Some(row)
    }

    pub fn draw(&self, selected: &Range<NodeId>, capabilities: Capabilities, buffer: &mut Buffer) {
        let overlaps =
            |placed: &&Placed| placed.step.nodes.start < selected.end && selected.start < placed.step.nodes.end;
        let chosen = self.layout.boxes.iter().filter(overlaps).collect_vec();
        let with_layers = self.layout.boxes.iter().filter(|placed| !placed.step.nodes.is_empty());
        // Where the whole block is selected, to mark every box would mark none.
        let chosen = if chosen.len() == with_layers.count() && selected.len() > 1 { vec![] } else { chosen };
        let centre = chosen.first().map_or([0, 0], |placed| placed.middle());
        let room = [self.area.width, self.area.height].map(i32::from);
        let origin = [0, 1].map(|axis| match self.layout.size[axis] - room[axis] {
            excess @ ..=0 => excess / 2,
            excess => (centre[axis] - room[axis] / 2).clamp(0, excess),
        });
        let mut canvas = Canvas { area: self.area, origin, buffer };
        canvas.links(self.layout);
        // Filled boxes on neighbouring lines would run together.
        let layers = self.layout.boxes.iter().filter(|placed| matches!(placed.step.role, Role::Layer(_)));
        let lines = layers.map(|placed| placed.y).sorted();
        let is_filled = capabilities.has_colour && lines.tuple_windows().all(|(a, b)| b - a != 1);
        for placed in &self.layout.boxes {
            let is_selected = chosen.iter().any(|other| std::ptr::eq(*other, placed));
            canvas.step(placed, self.form, is_filled, is_selected);
        }
        canvas.mark_what_is_cut(self.layout.size);
    }
}

const LEFT: usize = 1;
const RIGHT: usize = 2;
const UP: usize = 4;
const DOWN: usize = 8;
/// By the sides that lines leave a cell through.
const LINES: [char; 16] = [' ', '─', '─', '─', '│', '╯', '╰', '┴', '│', '╮', '╭', '┬', '│', '┤', '├', '┼'];

fn side(from: [i32; 2], towards: [i32; 2]) -> usize {
    match ((towards[0] - from[0]).signum(), (towards[1] - from[1]).signum()) {
        (-1, _) => LEFT,
        (1, _) => RIGHT,
        (_, -1) => UP,
        _ => DOWN,
    }
}

struct Canvas<'a> {
    area: Rect,
    /// The point of the layout that is at the area's corner.
    origin: [i32; 2],
    buffer: &'a mut Buffer,
}

impl Canvas<'_> {
    fn write(&mut self, [left, y]: [i32; 2], text: &str, style: Style) {
        let y = y - self.origin[1];
        let mut x = left - self.origin[0];
        for letter in text.chars() {
            let width = letter.width().unwrap_or(0) as i32;
            let is_inside = x >= 0 && x + width <= self.area.width.into() && (0..self.area.height.into()).contains(&y);
            if is_inside && width > 0 {
                let place = (self.area.x + x as u16, self.area.y + y as u16);
                self.buffer[place].reset();
                self.buffer.set_string(place.0, place.1, letter.encode_utf8(&mut [0; 4]), style);
            }
            x += width;
        }
    }

    fn links(&mut self, layout: &Layout) {
        // Each cell's sides, and whether a link turns there.
        let mut cells: HashMap<[i32; 2], (usize, bool)> = HashMap::new();
        let in_sight = |a: i32, b: i32, axis: usize| {
            let room = i32::from([self.area.width, self.area.height][axis]);
            a.min(b).max(self.origin[axis])..=a.max(b).min(self.origin[axis] + room)
        };
        for link in &layout.links {
            for (&from, &to) in link.points.iter().tuple_windows() {
                for (x, y) in in_sight(from[0], to[0], 0).cartesian_product(in_sight(from[1], to[1], 1)) {
                    let (sides, turns) = cells.entry([x, y]).or_default();
                    for end in [from, to] {
                        if end == [x, y] {
                            *turns = true;
                        } else {
                            *sides |= side([x, y], end);
                        }
                    }
                }
            }
        }
        for (place, (sides, turns)) in cells {
            // Links that only cross do not touch: the one that runs down passes in front.
            let sides = if !turns && sides & UP != 0 { UP | DOWN } else { sides };
            self.write(place, &LINES[sides].to_string(), PLAIN);
        }
    }

    fn step(&mut self, placed: &Placed, form: Form, is_filled: bool, is_selected: bool) {
        let Placed { step, left, y, extent } = placed;
        let marked = |style: Style| if is_selected { SELECTED.bold() } else { style };
        let title = clip(&step.title, LONGEST_TITLE);
        let note = clip(&step.note, LONGEST_TITLE);
        let centred = |text: &str, y: i32| [left + (extent.width - text.width() as i32) / 2, y];
        match step.role {
            Role::End if step.inputs.is_empty() => self.write([*left, *y], &format!("{title} "), FAINT),
            Role::End => self.write([*left, *y], &format!(" {title}"), FAINT),
            Role::Aside => self.write([*left, *y], &format!(" {title} "), marked(FAINT)),
            Role::Join | Role::Residual => self.write([*left, *y], &title, marked(RAIL.patch(BOLD))),
            Role::Layer(motif) if form == Form::Framed => {
                let edge = if is_selected { BOLD } else { look::of_motif(motif) };
                let inside = extent.width as usize - 2;
                let entry = if step.inputs.is_empty() { '│' } else { '┤' };
                self.write([*left, y - 1], &format!("╭{}╮", "─".repeat(inside)), edge);
                self.write([*left, *y], &format!("{entry}{}├", " ".repeat(inside)), edge);
                self.write([*left, y + 1], &format!("╰{}╯", "─".repeat(inside)), edge);
                let title = format!(" {title} ");
                self.write(centred(&title, *y), &title, marked(PLAIN));
                if !note.is_empty() {
                    let note = format!(" {note} ");
                    self.write(centred(&note, y + 1), &note, FAINT);
                }
            }
            Role::Layer(motif) => {
                let colour = if motif == Motif::Other && !is_filled { PLAIN } else { look::of_motif(motif) };
                let style = marked(if is_filled { colour.patch(SELECTED) } else { colour });
                let title = format!("{}{title} ", if is_selected { '▸' } else { ' ' });
                if form == Form::Inline && !note.is_empty() {
                    self.write([*left, *y], &title, style);
                    self.write([left + title.width() as i32, *y], &format!(" {note} "), FAINT);
                } else {
                    self.write(centred(&title, *y), &title, style);
                }
                if form == Form::Noted {
                    self.write(centred(&note, y + 1), &note, FAINT);
                }
            }
        }
    }

    fn mark_what_is_cut(&mut self, [width, height]: [i32; 2]) {
        let [left, top] = self.origin;
        let right = left + i32::from(self.area.width) - 1;
        let bottom = top + i32::from(self.area.height) - 1;
        let marks = [
            (left > 0, [left, top], "←"),
            (right + 1 < width, [right, top], "→"),
            (top > 0, [right - 1, top], "↑"),
            (bottom + 1 < height, [right - 1, bottom], "↓"),
        ];
        for (is_cut, place, arrow) in marks {
            if is_cut {
                self.write(place, arrow, ACCENT);
            }
        }
    }
}
