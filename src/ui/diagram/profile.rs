//! The profile in cells: a bar for each section, over its name, its shape and its share of the cost.

use std::ops::Range;

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use crate::graph::NodeId;
use crate::report::diagram::{Diagram, Motif, Section};
use crate::ui::look::{self, BOLD, Capabilities, FAINT, PLAIN, SELECTED};
use crate::ui::pane::put;

const EIGHTHS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A name is cut no shorter than this to make room for another section.
const LEAST_NAME: usize = 6;
const LONGEST_NAME: usize = 16;

/// How much is written under the bars.
#[derive(Clone, Copy)]
struct Labels {
    /// Names are not cut.
    has_whole_names: bool,
    /// `64×56×56`, rather than `64@56`.
    has_whole_shapes: bool,
    /// Without labels, a pool is only a thin bar.
    has_pools: bool,
}

/// From the fullest to the barest.
const CHOICES: [Labels; 5] = [
    Labels { has_whole_names: true, has_whole_shapes: true, has_pools: true },
    Labels { has_whole_names: true, has_whole_shapes: true, has_pools: false },
    Labels { has_whole_names: true, has_whole_shapes: false, has_pools: true },
    Labels { has_whole_names: true, has_whole_shapes: false, has_pools: false },
    BAREST,
];
const BAREST: Labels = Labels { has_whole_names: false, has_whole_shapes: false, has_pools: false };

impl Labels {
    fn covers(self, section: &Section) -> bool {
        self.has_pools || section.motif != Motif::Pool
    }

    fn shape(self, section: &Section) -> String {
        match *section.shape.dims() {
            [channels, 1, 1] => channels.to_string(),
            [channels, height, width] if !self.has_whole_shapes && height == width => format!("{channels}@{height}"),
            _ => section.shape.to_string(),
        }
    }

    /// The least room for a section and the gap after it.
    fn least_width(self, section: &Section) -> usize {
        let name = section.name.width().min(if self.has_whole_names { LONGEST_NAME } else { LEAST_NAME });
        if self.covers(section) { self.shape(section).width().max(name).max(4) + 1 } else { 2 }
    }

    fn fit(self, sections: &[Section], room: usize) -> bool {
        sections.iter().map(|section| self.least_width(section)).sum::<usize>() <= room
    }

    /// Spare room goes first to the labels that were cut, and then to all alike.
    fn widths(self, sections: &[Section], has_kinds: bool, room: usize) -> Vec<usize> {
        let mut widths = sections.iter().map(|section| self.least_width(section)).collect_vec();
        let mut spare = room.saturating_sub(widths.iter().sum());
        let named = |section: &Section| section.name.width().min(LONGEST_NAME) + 1;
        let sorted =
            |section: &Section| if has_kinds { section.kind.find(' ').unwrap_or(section.kind.len()) + 1 } else { 0 };
        let described = |section: &Section| if has_kinds { section.kind.width().min(LONGEST_NAME) + 2 } else { 0 };
        let roomy = |section: &Section| named(section).max(10 + (12.0 * section.width) as usize) + 2;
        for wanted in [&named as &dyn Fn(&Section) -> usize, &sorted, &described, &roomy] {
            for _ in 0..2 * LONGEST_NAME {
                for (width, section) in widths.iter_mut().zip(sections) {
                    if spare > 0 && *width < wanted(section) && self.covers(section) {
                        *width += 1;
                        spare -= 1;
                    }
                }
            }
        }
        widths
    }
}

pub fn draw(
    diagram: &Diagram<'_>,
    selected: &Range<NodeId>,
    area: Rect,
    capabilities: Capabilities,
    buffer: &mut Buffer,
) {
    let room = usize::from(area.width) + 1;
    let sections = diagram.profile(room / 3, |sections| BAREST.fit(sections, room));
    let labels = CHOICES.into_iter().find(|labels| labels.fit(&sections, room)).unwrap_or(BAREST);
    let has_kinds = area.height >= 9;
    let has_share_bars = area.height >= 12;
    let widths = labels.widths(&sections, has_kinds, room);
    let labelled = widths.iter().zip(&sections).filter(|(_, section)| labels.covers(section));
    let widest_bar = labelled.map(|(&width, section)| (width - 1) as f64 / section.width);
    let widest_bar = widest_bar.fold(f64::from(area.width) / 6.0, f64::min);
    let largest_share = sections.iter().filter_map(|section| section.share).fold(0.01, f64::max);

    let mut x = area.x + (room.saturating_sub(widths.iter().sum()) / 2) as u16;
    for (section, width) in sections.iter().zip(widths) {
        let column = Rect { x, width: width as u16 - 1, ..area }.intersection(area);
        x += width as u16;
        let bars = Rect {
            height: column.height.saturating_sub(3 + u16::from(has_kinds) + u16::from(has_share_bars)),
            ..column
        };
        draw_bar(section, (section.width * widest_bar).round() as u16, bars, capabilities, buffer);

        let is_selected = section.nodes.start < selected.end && selected.start < section.nodes.end;
        let room = usize::from(column.width);
        let style = look::of_motif(section.motif);
        let mut lines = Vec::new();
        if labels.covers(section) {
            lines.push(Line::styled(section.abridged_name(room), if is_selected { SELECTED } else { BOLD }));
            lines.push(Line::raw(labels.shape(section)));
            if has_kinds {
                lines.push(Line::styled(first_words(&section.kind, room), style));
            }
            lines.push(share(section, largest_share));
            if has_share_bars {
                let length = LEAST_NAME as f64 * section.share.unwrap_or(0.0) / largest_share;
                lines.push(Line::styled("━".repeat(length.round() as usize), style));
            }
        } else if is_selected {
            lines.push(Line::styled("▲", BOLD));
        }
        for (row, line) in lines.into_iter().enumerate() {
            put(line.centered(), column, usize::from(bars.height) + row, buffer);
        }
    }
}

/// A stump of one word would say nothing.
fn first_words(text: &str, room: usize) -> &str {
    let ends = text.match_indices(' ').map(|(space, _)| space).chain([text.len()]);
    ends.map(|end| &text[..end]).rfind(|start| start.width() <= room).unwrap_or_default()
}

fn share(section: &Section, largest: f64) -> Line<'static> {
    let style = match section.share.unwrap_or(0.0) {
        ..0.05 => FAINT,
        share if share == largest => BOLD,
        _ => PLAIN,
    };
    Line::styled(section.written_share(), style)
}

/// It stands on the foot of `area`, with its repeats counted above it or beside it.
fn draw_bar(section: &Section, width: u16, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    if area.is_empty() {
        return;
    }
    let width = width.clamp(1, area.width);
    let eighths = ((section.height * f64::from(8 * area.height)).round() as u16).max(1);
    let rows = eighths.div_ceil(8);
    let left = area.x + (area.width - width) / 2;
    for row in 0..rows {
        let filled = usize::from((eighths - 8 * row).min(8));
        let symbol = match capabilities.is_ascii {
            true if filled < 4 => '_',
            true => '#',
            false => EIGHTHS[filled - 1],
        };
        let cells = symbol.to_string().repeat(width.into());
        buffer.set_string(left, area.bottom() - 1 - row, cells, look::of_motif(section.motif));
    }
    if section.repeats > 1 {
        let count = Line::styled(format!("×{}", section.repeats), BOLD);
        match area.height.checked_sub(rows + 1) {
            Some(row) => put(count.centered(), area, row.into(), buffer),
            None => {
                let x = (left + width).min(area.right().saturating_sub(count.width() as u16)).max(area.x);
                put(count, Rect { x, width: area.right() - x, ..area }, 0, buffer);
            }
        }
    }
}
