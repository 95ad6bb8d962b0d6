//! Draws the state. A file for each pane; none of them changes anything.

mod catalogue;
mod chart;
mod compare;
mod data;
mod detail;
mod diagnose;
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

pub use look::Capabilities;
use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length, Percentage};
use ratatui::layout::{Layout, Rect};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use crate::app::{Pane, State, View};
use crate::report::charts::Measure;

const SMALLEST: (u16, u16) = (40, 12);

pub fn draw(frame: &mut Frame<'_>, state: &State, capabilities: Capabilities) {
    let area = frame.area();
    let buffer = frame.buffer_mut();
    let mut cursor = None;
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        Paragraph::new("The window is too small: 40×12 is the least. q quits.")
            .wrap(Wrap { trim: true })
            .render(area, buffer);
    } else {
        let heights = [
            Length(header::HEIGHT),
            Length(footer::fault_height(state, area)),
            Length(lesson::height(state, area)),
            Fill(1),
            Length(2),
        ];
        let [top, fault, lesson, body, bottom] = Layout::vertical(heights).areas(area);
        header::draw(state, top, buffer);
        footer::draw_fault(state, fault, buffer);
        lesson::draw(state, lesson, buffer);
        let mut panes = arrange(state, body);
        // A chart that has the screen to itself has no list beside it to name its curves.
        if let [(pane, area)] = &mut panes[..]
            && chart::needs_names(state, *pane)
        {
            *area = chart::draw_names(state, *area, buffer);
        }
        for (pane, area) in panes {
            draw_pane(state, pane, area, capabilities, buffer);
        }
        cursor =
            popups::draw(state, lesson.union(body), buffer).or(footer::draw(state, body, bottom, capabilities, buffer));
    }
    capabilities.apply(buffer);
    if let Some(position) = cursor {
        frame.set_cursor_position(position);
    }
}

fn draw_pane(state: &State, pane: Pane, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    match pane {
        Pane::Tree => tree::draw(state, area, buffer),
        Pane::Table => table::draw(state, area, buffer),
        Pane::Detail => detail::draw(state, area, buffer),
        Pane::Chart => chart::draw(state, area, capabilities, buffer),
        Pane::Runs => runs::draw(state, area, buffer),
        Pane::Scatter => runs::draw_scatter(state, area, capabilities, buffer),
        Pane::Gradient => diagnose::draw(state, Measure::Gradient, area, capabilities, buffer),
        Pane::Spread => diagnose::draw(state, Measure::Spread, area, capabilities, buffer),
        Pane::Dead => diagnose::draw(state, Measure::Dead, area, capabilities, buffer),
        Pane::Readings => diagnose::draw_readings(state, area, buffer),
        Pane::Image => inside::draw_image(state, area, capabilities, buffer),
        Pane::Maps => inside::draw_maps(state, area, capabilities, buffer),
        Pane::Filters => inside::draw_filters(state, area, capabilities, buffer),
        Pane::Samples | Pane::Mistakes => data::draw_gallery(state, pane, area, capabilities, buffer),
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

/// Where each pane goes. A small screen has no room for all, so some take turns in one place.
fn arrange(state: &State, area: Rect) -> Vec<(Pane, Rect)> {
    if state.focus.is_filled || area.width < 60 || area.height < 17 {
        return vec![(state.focus.pane, area)];
    }
    let is_large = area.width >= 110 && area.height >= 28;
    let beside = |area: Rect, first| Layout::horizontal([first, Fill(1)]).areas::<2>(area);
    let above = |area: Rect, first| Layout::vertical([first, Fill(1)]).areas::<2>(area);
    let turn = |panes: &[Pane]| if panes.contains(&state.focus.pane) { state.focus.pane } else { panes[0] };
    match state.focus.view {
        View::Network if is_large => {
            let [left, right] = beside(area, Length((area.width * 32 / 100).clamp(38, 60)));
            let [tree, detail] = above(left, Length(area.height - (area.height * 2 / 5).min(18)));
            let [table, chart] = above(right, Percentage(45));
            vec![(Pane::Tree, tree), (Pane::Detail, detail), (Pane::Table, table), (Pane::Chart, chart)]
        }
        View::Network => {
            let [top, bottom] = above(area, Percentage(50));
            let [tree, table] = beside(top, Length((area.width * 35 / 100).min(44)));
            let lower = if state.views.network.shows_details || state.runs.entries().is_empty() {
                [Pane::Detail, Pane::Chart]
            } else {
                [Pane::Chart, Pane::Detail]
            };
            vec![(Pane::Tree, tree), (Pane::Table, table), (turn(&lower), bottom)]
        }
        View::Runs => {
            let [list, below] = above(area, Length((state.runs.rows().len() as u16 + 3).clamp(4, area.height * 2 / 5)));
            let [chart, scatter] = beside(below, Percentage(66));
            let charts = if is_large {
                vec![(Pane::Chart, chart), (Pane::Scatter, scatter)]
            } else {
                vec![(turn(&[Pane::Chart, Pane::Scatter]), below)]
            };
            [vec![(Pane::Runs, list)], charts].concat()
        }
        View::Diagnose => {
            let [readings, below] =
                above(area, Length(diagnose::readings_height(state, area.width).min(area.height * 9 / 20)));
            let panes = if is_large {
                let [tree, charts] = beside(below, Length((area.width * 2 / 5).clamp(50, 64)));
                let [gradient, spread, dead] = Layout::vertical([Fill(3), Fill(3), Fill(2)]).areas(charts);
                vec![(Pane::Tree, tree), (Pane::Gradient, gradient), (Pane::Spread, spread), (Pane::Dead, dead)]
            } else if matches!(state.focus.pane, Pane::Dead | Pane::Tree) {
                vec![(state.focus.pane, below)]
            } else {
                [Pane::Gradient, Pane::Spread].into_iter().zip(beside(below, Percentage(50))).collect()
            };
            [vec![(Pane::Readings, readings)], panes].concat()
        }
        View::Inside => {
            let [tree, right] = beside(area, Length(if is_large { 40 } else { area.width * 3 / 10 }));
            let [image, below] = above(
                right,
                Length(if area.height >= 42 {
                    19
                } else if area.height >= 22 {
                    11
                } else {
                    10
                }),
            );
            let [maps, filters] = beside(below, Percentage(60));
            let lower = if is_large {
                vec![(Pane::Maps, maps), (Pane::Filters, filters)]
            } else {
                vec![(turn(&[Pane::Maps, Pane::Filters]), below)]
            };
            [vec![(Pane::Tree, tree), (Pane::Image, image)], lower].concat()
        }
        View::Data if is_large => {
            let [samples, below] = above(area, Percentage(50));
            let [mistakes, confusion] = beside(below, Percentage(56));
            vec![(Pane::Samples, samples), (Pane::Mistakes, mistakes), (Pane::Confusion, confusion)]
        }
        View::Lab if is_large && area.height >= 34 => {
            [Pane::Convolution, Pane::Wiring].into_iter().zip(above(area, Length(area.height - 13))).collect()
        }
        View::Search if is_large && area.height >= 32 => {
            let [weights, below] = above(area, Length(18));
            let [cells, losses] = beside(below, Length(66));
            vec![(Pane::Weights, weights), (Pane::Cells, cells), (Pane::Losses, losses)]
        }
        View::Catalogue if is_large => {
            [Pane::Presets, Pane::Overview].into_iter().zip(beside(area, Length(71))).collect()
        }
        View::Data | View::Lab | View::Catalogue | View::Compare | View::Search => vec![(state.focus.pane, area)],
    }
}
