//! The validation images with their labels and predictions, the worst mistakes, and the confusion matrix.

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::inside::{class_name, open};
use super::look::{BAD, BOLD, FAINT, GOOD, PLAIN, SELECTED};
use super::pane::{clip, placeholder, put, scrolled};
use super::picture::{Grid, Pictures};
use crate::app::{Pane, State};
use crate::report::evaluation::Matrix;
use crate::report::picture::Picture;
use crate::report::table::{Align, padded};
use crate::run::{Inspection, Survey};

const MOST_LISTED: usize = 200;
const BLOWN_UP: &str = "its scores are not finite, so it predicts nothing";

pub fn draw_gallery(state: &State, pane: Pane, area: Rect, pictures: &mut Pictures, buffer: &mut Buffer) {
    let titles = |found: &Inspection| {
        [
            if pane == Pane::Samples { "Samples: label, then prediction" } else { "Worst mistakes" }.to_owned(),
            found.source.clone(),
        ]
    };
    let Some((found, inner)) = open(state, pane, titles, area, buffer) else { return };
    let samples = state.inspector.gallery(pane);
    let Some(first) = samples.first() else {
        let why = if found.survey.has_blown_up {
            BLOWN_UP
        } else if found.survey.total == 0 {
            "`:set data=PATH` gives it images of its own classes"
        } else {
            "none among the images looked at"
        };
        return placeholder(why, inner, buffer);
    };
    let grid = Grid::fitting(
        inner,
        [first.picture.shape[1], first.picture.shape[2]],
        if inner.width > 120 { 16 } else { 8 },
        32,
        [if inner.height == 18 || inner.height == 19 { 1 } else { 2 }, 11],
    );
    let chosen = (state.focus.pane == pane).then(|| state.views.data.chosen(pane, &state.inspector));
    for (index, place) in
        grid.places(samples.len(), (chosen.unwrap_or(0) / grid.columns() + 1).saturating_sub(grid.rows()), buffer)
    {
        let sample = &samples[index];
        let width = usize::from(place.width);
        pictures.draw(Picture::photo(&sample.picture), grid.size, place, buffer);
        let (class, probability) = sample.top[0];
        let label = sample.label.map(|label| class_name(found, label)).unwrap_or_default();
        let (mark, style) = if sample.label == Some(class) { ('✓', GOOD) } else { ('✗', BAD) };
        let truth = if chosen == Some(index) { SELECTED } else { PLAIN };
        let row = grid.size[0].div_ceil(2);
        if grid.caption[0] == 1 {
            let guess =
                if sample.label == Some(class) { mark.to_string() } else { format!("→{}", class_name(found, class)) };
            let label = clip(&label, width.saturating_sub(guess.width() + 1).max(width / 2));
            put(vec![Span::styled(label, truth), Span::styled(format!(" {guess}"), style)], place, row, buffer);
        } else {
            put(Span::styled(clip(&label, width), truth), place, row, buffer);
            let guess = format!(
                "{mark} {} {:.0}%",
                clip(&class_name(found, class), width.saturating_sub(7)),
                100.0 * probability
            );
            put(Span::styled(guess, style), place, row + 1, buffer);
        }
    }
}

pub fn draw_confusion(state: &State, area: Rect, buffer: &mut Buffer) {
    let titles = |found: &Inspection| {
        let Survey { confusion, total, .. } = &*found.survey;
        let mut note = format!("{} right of {}", confusion.right(), confusion.images());
        if !found.survey.is_complete() {
            note += &format!(", {} to go", total - confusion.images());
        }
        ["Confusion".to_owned(), if *total == 0 { String::new() } else { note }]
    };
    let Some((found, inner)) = open(state, Pane::Confusion, titles, area, buffer) else { return };
    if found.survey.has_blown_up {
        return placeholder(BLOWN_UP, inner, buffer);
    }
    let confusion = &found.survey.confusion;
    let by_class = confusion.by_class();
    let classes = by_class.keys().copied().collect_vec();
    let widest = by_class.values().map(|counts| counts.images.to_string().len()).max().unwrap_or(0);
    let name_width = classes.iter().map(|&class| class_name(found, class).width()).max().unwrap_or(0).min(12);
    let cell = usize::from(inner.width).saturating_sub(name_width + 4) / classes.len().max(1);
    let lines = if cell <= widest.max(3) {
        // Too many classes for a matrix: its largest entries off the diagonal say the most.
        Matrix { confusion, classes: &found.classes }.mistakes().take(MOST_LISTED).map(Line::raw).collect()
    } else {
        let cell = cell.min(widest.max(5) + 1);
        let row = |&label: &usize| {
            let entry = |&class: &usize| match confusion.count(label, class) {
                0 => Span::styled(format!("{:>cell$}", "·"), FAINT),
                count => Span::styled(format!("{count:>cell$}"), if class == label { GOOD.bold() } else { BAD }),
            };
            let name =
                format!("{label:>3} {}", padded(&clip(&class_name(found, label), name_width), name_width, Align::Left));
            [Span::raw(name)].into_iter().chain(classes.iter().map(entry)).collect::<Line<'_>>()
        };
        let heading =
            format!("{:1$}{2}", "", name_width + 4, classes.iter().map(|class| format!("{class:>cell$}")).join(""));
        [Line::styled("rows are labels, columns are predictions", FAINT), Line::styled(heading, BOLD)]
            .into_iter()
            .chain(classes.iter().map(row))
            .collect()
    };
    scrolled(lines, state.views.data.confusion_scroll, inner, buffer);
}
