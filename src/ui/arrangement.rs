//! Which panes a view has room for, and where each goes.

use ratatui::layout::Constraint::{Fill, Length, Percentage};
use ratatui::layout::{Constraint, Layout, Rect};

use super::diagnose;
use crate::app::{Pane, State, View};

fn beside(area: Rect, first: Constraint) -> [Rect; 2] {
    Layout::horizontal([first, Fill(1)]).areas(area)
}

fn above(area: Rect, first: Constraint) -> [Rect; 2] {
    Layout::vertical([first, Fill(1)]).areas(area)
}

/// Of panes that share one place, the one in focus, or else the first.
fn turn(state: &State, panes: &[Pane]) -> Pane {
    if panes.contains(&state.focus.pane) { state.focus.pane } else { panes[0] }
}

/// Where each pane goes. A small screen has no room for all, so some take turns in one place.
pub fn arrange(state: &State, area: Rect) -> Vec<(Pane, Rect)> {
    if state.focus.is_filled || area.width < 60 || area.height < 17 {
        return vec![(state.focus.pane, area)];
    }
    let is_large = area.width >= 110 && area.height >= 28;
    match state.focus.view {
        View::Network if is_large => large_network(state, area),
        View::Network => small_network(state, area),
        View::Runs => {
            let [list, below] = above(area, Length((state.runs.rows().len() as u16 + 3).clamp(4, area.height * 2 / 5)));
            let [chart, scatter] = beside(below, Percentage(66));
            let charts = if is_large {
                vec![(Pane::Chart, chart), (Pane::Scatter, scatter)]
            } else {
                vec![(turn(state, &[Pane::Chart, Pane::Scatter]), below)]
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
            let image_height = match area.height {
                42.. => 19,
                22.. => 11,
                _ => 10,
            };
            let [image, below] = above(right, Length(image_height));
            let [maps, filters] = beside(below, Percentage(60));
            let lower = if is_large {
                vec![(Pane::Maps, maps), (Pane::Filters, filters)]
            } else {
                vec![(turn(state, &[Pane::Maps, Pane::Filters]), below)]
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
            [Pane::Presets, Pane::Overview].into_iter().zip(beside(area, Length(65))).collect()
        }
        View::Data | View::Lab | View::Catalogue | View::Compare | View::Search => vec![(state.focus.pane, area)],
    }
}

/// Until something trains, the diagram has the chart's room too.
fn has_chart(state: &State) -> bool {
    !state.runs.entries().is_empty() || state.focus.pane == Pane::Chart
}

fn large_network(state: &State, area: Rect) -> Vec<(Pane, Rect)> {
    let [left, right] = beside(area, Length((area.width * 35 / 100).clamp(40, 62)));
    let [tree, detail] = above(left, Length(area.height - (area.height * 2 / 5).min(18)));
    let mut panes = vec![(Pane::Tree, tree), (Pane::Detail, detail)];
    if !has_chart(state) {
        let [diagram, table] = above(right, Length(tree.height));
        panes.extend([(Pane::Diagram, diagram), (Pane::Table, table)]);
    } else if area.height >= 34 {
        let [diagram, table, chart] = Layout::vertical([Fill(17), Fill(10), Fill(17)]).areas(right);
        panes.extend([(Pane::Diagram, diagram), (Pane::Table, table), (Pane::Chart, chart)]);
    } else {
        let [upper, chart] = above(right, Percentage(48));
        panes.extend([(turn(state, &[Pane::Diagram, Pane::Table]), upper), (Pane::Chart, chart)]);
    }
    panes
}

fn small_network(state: &State, area: Rect) -> Vec<(Pane, Rect)> {
    let shows_details = state.views.network.shows_details || state.focus.pane == Pane::Detail;
    let is_lower_taken = shows_details || has_chart(state);
    let [top, bottom] = above(area, Percentage(if is_lower_taken { 50 } else { 40 }));
    let [tree, right] = beside(top, Length((area.width * 35 / 100).min(44)));
    let (upper, lower) = if shows_details {
        (turn(state, &[Pane::Table, Pane::Diagram]), Pane::Detail)
    } else if is_lower_taken {
        (turn(state, &[Pane::Diagram, Pane::Table]), Pane::Chart)
    } else {
        (Pane::Table, Pane::Diagram)
    };
    vec![(Pane::Tree, tree), (upper, right), (lower, bottom)]
}
