//! Colours and characters. Only the terminal's own palette is used, so light themes work too.

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier, Style};
use unicode_width::UnicodeWidthStr;

use crate::graph::{Class, Op};
use crate::report::diagram::Motif;
use crate::text;

pub const ACCENT: Style = Style::new().fg(Color::Blue).add_modifier(Modifier::BOLD);
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
/// Faint, whatever colour lies under it.
pub const QUIET: Style = FAINT.fg(Color::Reset);
pub const GOOD: Style = Style::new().fg(Color::Green);
pub const BAD: Style = Style::new().fg(Color::Red);
pub const RAIL: Style = Style::new().fg(Color::Magenta);
pub const BAR: Style = Style::new().fg(Color::Blue);
pub const SELECTED: Style = Style::new().add_modifier(Modifier::REVERSED);

/// What the terminal can show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    pub is_ascii: bool,
    pub has_colour: bool,
    pub has_true_colour: bool,
}

pub fn of_curve(index: usize) -> Style {
    const COLOURS: [Color; 6] = [Color::Blue, Color::Red, Color::Magenta, Color::Green, Color::Yellow, Color::Cyan];
    Style::new().fg(COLOURS[index % COLOURS.len()])
}

pub fn of_motif(motif: Motif) -> Style {
    PLAIN.fg(match motif {
        Motif::Conv => Color::Blue,
        Motif::Depthwise | Motif::Dense => Color::Cyan,
        Motif::Residual | Motif::Cell => Color::Green,
        Motif::Branches | Motif::Reduction => Color::Yellow,
        Motif::Pool => Color::Red,
        Motif::Linear => Color::Magenta,
        Motif::Other => return FAINT,
    })
}

/// Layers with weights stand out, and those that only rescale recede.
pub fn of_layer(op: &Op) -> Style {
    match (op, op.class()) {
        (Op::Opaque(opaque), _) if opaque.macs.is_none() => BAD,
        (Op::Flatten, _) | (_, Class::Norm | Class::LayerScale | Class::Activation | Class::Dropout) => FAINT,
        (_, Class::Join) => RAIL,
        _ => PLAIN,
    }
}

impl Capabilities {
    /// Takes out of a finished frame whatever the terminal cannot show, so that no pane has to think of it.
    pub(super) fn apply(self, buffer: &mut Buffer) {
        let is_digit = |cell: &Cell| cell.symbol().starts_with(|symbol: char| symbol.is_ascii_digit());
        for index in (2..buffer.content.len()).filter(|_| self.is_ascii) {
            // As a full stop, the dot in `2·1` would read as a decimal point.
            if let [before, dot, after] = &mut buffer.content[index - 2..=index]
                && dot.symbol() == "·"
                && is_digit(before)
                && is_digit(after)
            {
                dot.set_char('*');
            }
        }
        for cell in &mut buffer.content {
            if !self.has_colour {
                cell.set_fg(Color::Reset).set_bg(Color::Reset);
            }
            if self.is_ascii && !cell.symbol().is_ascii() {
                let symbol = cell.symbol().chars().next().and_then(text::ascii).filter(|_| cell.symbol().width() == 1);
                cell.set_char(symbol.unwrap_or('?'));
            }
        }
    }
}
