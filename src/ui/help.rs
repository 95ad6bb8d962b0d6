//! The help, made from the key table and the commands.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::look::{ACCENT, BOLD, PLAIN};
use super::pane::{labelled, put_all, scrolled};
use crate::app::{commands, keys};
use crate::report::table::{Align, padded};

const KEYS: usize = 17;
const COLUMN: u16 = 64;

pub fn draw(scroll: usize, inner: Rect, buffer: &mut Buffer) {
    let is_wide = inner.width >= 2 * COLUMN && inner.height >= 30;
    let width = if is_wide { inner.width / 2 - 2 } else { inner.width };
    let entry = |name: String, help: &str| {
        labelled(Span::styled(padded(&(name + " "), KEYS, Align::Left), ACCENT), help, width, PLAIN)
    };
    let section = |title: &'static str, entries: Vec<Line<'static>>| {
        [vec![Line::styled(title, BOLD)], entries, vec![Line::default()]].concat()
    };
    let keys = keys::GROUPS.iter().flat_map(|(title, bindings)| {
        section(title, bindings.iter().flat_map(|binding| entry(binding.names(), binding.help)).collect())
    });
    let typed = commands()
        .into_iter()
        .flat_map(|command| entry(format!(":{} {}", command.name, command.arguments), &command.about));
    let keys: Vec<_> = keys.collect();
    let typed = section("Commands", typed.collect());
    if is_wide {
        let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).spacing(4).areas(inner);
        let scroll = scroll.min(keys.len().max(typed.len()).saturating_sub(inner.height.into()));
        put_all(keys.into_iter().skip(scroll), left, buffer);
        scrolled(typed, scroll, right, buffer);
    } else {
        scrolled([keys, typed].concat(), scroll, inner, buffer);
    }
}
