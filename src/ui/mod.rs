//! Draws the state. A file for each pane; none of them changes anything.

mod arrangement;
mod catalogue;
mod chart;
mod compare;
mod data;
mod detail;
mod diagnose;
mod diagram;
mod footer;
mod header;
mod help;
mod inside;
mod lab;
mod lesson;
mod look;
mod pane;
mod picture;
mod plot;
mod popups;
mod runs;
mod search;
mod table;
mod tree;

use itertools::Itertools;
pub use look::Capabilities;
pub use picture::PlacedPicture;
use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use self::picture::Pictures;
use crate::app::{Pane, State, word};
use crate::report::charts::Measure;

const SMALLEST: (u16, u16) = (40, 12);

/// Gives the pictures that it has drawn with half blocks.
pub fn draw(frame: &mut Frame<'_>, state: &State, capabilities: Capabilities) -> Vec<PlacedPicture> {
    let area = frame.area();
    let buffer = frame.buffer_mut();
    let mut cursor = None;
    let mut pictures = Pictures::new(capabilities);
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        Paragraph::new("The window is too small: 40×12 is the least. q quits.")
            .wrap(Wrap { trim: true })
            .render(area, buffer);
    } else {
        let heights = [
            Length(header::height(area)),
            Length(footer::fault_height(state, area)),
            Length(lesson::height(state, area)),
            Fill(1),
            Length(2),
        ];
        let [top, fault, lesson, body, bottom] = Layout::vertical(heights).areas(area);
        header::draw(state, top, buffer);
        footer::draw_fault(state, fault, buffer);
        lesson::draw(state, lesson, buffer);
        let mut panes = arrangement::arrange(state, body);
        // A chart that has the screen to itself has no list beside it to name its curves.
        if let [(pane, area)] = &mut panes[..]
            && chart::needs_names(state, *pane)
        {
            *area = chart::draw_names(state, *area, buffer);
        }
        for &(pane, area) in &panes {
            draw_pane(state, pane, area, capabilities, &mut pictures, buffer);
        }
        name_hidden_panes(state, &panes, buffer);
        cursor =
            popups::draw(state, lesson.union(body), buffer).or(footer::draw(state, body, bottom, capabilities, buffer));
    }
    capabilities.apply(buffer);
    if let Some(position) = cursor {
        frame.set_cursor_position(position);
    }
    pictures.placed
}

/// Lists the view's other panes on the lowest frame.
fn name_hidden_panes(state: &State, shown: &[(Pane, Rect)], buffer: &mut Buffer) {
    let is_hidden = |pane: &Pane| shown.iter().all(|(other, _)| other != pane);
    let hidden = state.focus.view.panes().iter().copied().filter(is_hidden).map(word).join(", ");
    let lowest = shown.iter().map(|(_, area)| *area).max_by_key(|area| (area.bottom(), area.right()));
    if let Some(area) = lowest.filter(|area| !hidden.is_empty() && area.height > 1) {
        let edge = area.inner(Margin::new(1, 0));
        let names = pane::clip(&hidden, usize::from(edge.width).saturating_sub(7));
        let line = vec![Span::styled(" tab ", look::ACCENT.not_dim()), Span::styled(names + " ", look::QUIET)];
        pane::put(Line::from(line).right_aligned(), edge, usize::from(area.height - 1), buffer);
    }
}

fn draw_pane(
    state: &State,
    pane: Pane,
    area: Rect,
    capabilities: Capabilities,
    pictures: &mut Pictures,
    buffer: &mut Buffer,
) {
    match pane {
        Pane::Tree => tree::draw(state, area, buffer),
        Pane::Table => table::draw(state, area, buffer),
        Pane::Detail => detail::draw(state, area, buffer),
        Pane::Diagram => diagram::draw(state, area, capabilities, buffer),
        Pane::Chart => chart::draw(state, area, capabilities, buffer),
        Pane::Runs => runs::draw(state, area, buffer),
        Pane::Scatter => runs::draw_scatter(state, area, capabilities, buffer),
        Pane::Gradient => diagnose::draw(state, Measure::Gradient, area, capabilities, buffer),
        Pane::Spread => diagnose::draw(state, Measure::Spread, area, capabilities, buffer),
        Pane::Dead => diagnose::draw(state, Measure::Dead, area, capabilities, buffer),
        Pane::Readings => diagnose::draw_readings(state, area, buffer),
        Pane::Image => inside::draw_image(state, area, pictures, buffer),
        Pane::Maps => inside::draw_maps(state, area, pictures, buffer),
        Pane::Filters => inside::draw_filters(state, area, pictures, buffer),
        Pane::Samples | Pane::Mistakes => data::draw_gallery(state, pane, area, pictures, buffer),
        Pane::Confusion => data::draw_confusion(state, area, buffer),
        Pane::Convolution => lab::draw(state, area, capabilities, buffer),
        Pane::Wiring => lab::draw_wiring(state, area, buffer),
        Pane::Weights => search::draw_weights(state, area, capabilities, buffer),
        Pane::Cells => search::draw_cells(state, area, buffer),
        Pane::Losses => search::draw_losses(state, area, capabilities, buffer),
        Pane::Stages => compare::draw(state, area, buffer),
        Pane::Presets => catalogue::draw(state, area, buffer),
        Pane::Overview => catalogue::draw_overview(state, area, capabilities, buffer),
    }
}
