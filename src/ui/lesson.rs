//! The lesson's panel, above the panes.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::look::{BAD, FAINT, GOOD, PLAIN};
use super::pane::{frame, put_all, with_keys};
use crate::app::{Course, State};

/// Long lines are hard to read, however wide the screen is.
const MEASURE: u16 = 130;

fn lines(state: &State, course: &Course, width: u16) -> Vec<Line<'static>> {
    let below = match &course.outcome {
        None if course.was_open && state.is_busy() && course.has_attempt() => ("Watch it train…".to_owned(), FAINT),
        _ if !course.is_revealed => (course.question.clone(), PLAIN.bold()),
        None if state.is_busy() && !course.answer.is_empty() => ("Watch it train…".to_owned(), FAINT),
        Some(Err(_)) => ("The explorer has moved on from this step. `\\` sets it up again.".to_owned(), FAINT),
        _ => (course.answer.clone(), GOOD),
    };
    let (below, style) = match &course.mistake {
        Some(mistake) => (mistake.to_string().lines().next().unwrap_or_default().to_owned(), BAD),
        None => below,
    };
    let mut lines = Vec::new();
    // A command may be split over two lines.
    let mut is_in_key = false;
    for (paragraph, style) in [(&course.text, PLAIN), (&below, style)] {
        if paragraph.is_empty() {
            continue;
        }
        for text in textwrap::wrap(paragraph, usize::from(width.clamp(1, MEASURE))) {
            lines.push(with_keys(&format!("{}{text}", if is_in_key { "`" } else { "" }), style));
            is_in_key ^= text.matches('`').count() % 2 == 1;
        }
    }
    lines
}

pub fn height(state: &State, area: Rect) -> u16 {
    state
        .course
        .as_ref()
        .map_or(0, |course| (lines(state, course, area.width - 4).len().min(99) as u16 + 2).min(area.height / 2))
}

pub fn draw(state: &State, area: Rect, buffer: &mut Buffer) {
    if let Some(course) = &state.course {
        let inner = frame(
            &course.lesson.title,
            &format!("step {} of {}", course.step + 1, course.lesson.steps.len()),
            false,
            area,
            buffer,
        );
        put_all(lines(state, course, inner.width), inner, buffer);
    }
}
