//! The convolution lab: the window on the picture, the products and their sum, and the output filling in.

use itertools::Itertools;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::look::{ACCENT, BOLD, Capabilities, FAINT, PLAIN, SELECTED};
use super::pane::{frame, put, put_all, window, wrapped};
use super::picture;
use crate::app::{Pane, State};
use crate::report::explain::size_sum;
use crate::report::lab::{Lab, number};
use crate::report::picture::{Picture, Rgb, brightness, largest, signed};
use crate::report::wiring::{CHANNELS, wirings};

const WINDOW: Rgb = [1.0, 0.85, 0.1];

/// One of a grid's cells: its value if it is known yet, its colour, and whether it is being worked on.
type Cell = (Option<f32>, Rgb, bool);

pub fn draw(state: &State, area: Rect, capabilities: Capabilities, buffer: &mut Buffer) {
    let lab = &state.views.lab.lab;
    let settings = format!(
        "stride {}, padding {}, dilation {}",
        lab.window.stride[0], lab.window.padding[0][0], lab.window.dilation[0]
    );
    let inner = frame(
        &if area.width < 100 { lab.name.to_owned() } else { format!("{}: {}", lab.name, lab.about()) },
        &settings,
        state.focus.pane == Pane::Convolution,
        area,
        buffer,
    );
    let [height, width] = lab.input_size();
    let [rows, columns] = lab.output_size();
    let padding = lab.window.padding[0][0];
    let padded = [height + 2 * padding, width + 2 * padding];
    let sum_rows = lab.window.kernel[0] as u16 + 1;
    // With height to spare the sum goes below the two grids, and otherwise between them.
    let (input, sum, output) = if usize::from(inner.height) > padded[0].min(16) + usize::from(sum_rows) + 1 {
        let [top, sum] = Layout::vertical([Fill(1), Length(sum_rows)]).areas(inner);
        let [input, output] = Layout::horizontal([Fill(2), Fill(3)]).spacing(2).areas(top);
        (input, sum, output)
    } else {
        let [input, sum, output] =
            Layout::horizontal([Length(2 * padded[1].min(12) as u16), Length(18), Fill(1)]).spacing(2).areas(inner);
        (input, sum, output)
    };

    let under = lab.places(lab.position).collect_vec();
    let pixel = |y: usize, x: usize| {
        (
            lab.pixel([y, x]).or(Some(0.0)),
            lab.pixel([y, x]).map_or([0.1, 0.1, 0.3], |value| [value / 9.0; 3]),
            under.contains(&[y, x]),
        )
    };
    // The two grids' cells are of one size.
    let tallest = (usize::from(input.height.saturating_sub(1)) / padded[0]).clamp(1, 3);
    grid(&format!("input {height}×{width}"), padded, tallest, &pixel, input, capabilities, buffer);
    let outputs = (0..lab.positions()).map(|position| lab.output(position)).collect_vec();
    let scale = largest(&outputs);
    let has_negatives = outputs.iter().any(|&value| value < 0.0);
    let result = |y: usize, x: usize| {
        let at = y * columns + x;
        let value = Some(outputs[at]).filter(|_| at <= lab.position);
        (
            value,
            value.map_or([0.15; 3], |value| if has_negatives { signed(value / scale) } else { [value / scale; 3] }),
            at == lab.position,
        )
    };
    let size = size_sum(&lab.window, 0, height, rows);
    let title = if usize::from(output.width) < size.chars().count() + 7 { size } else { format!("output {size}") };
    grid(&title, [rows, columns], tallest, &result, output, capabilities, buffer);
    draw_sum(lab, sum, buffer);
}

/// Numbers on their colours where they fit, and otherwise just the colours.
fn grid(
    title: &str,
    size: [usize; 2],
    tallest: usize,
    cell: &dyn Fn(usize, usize) -> Cell,
    area: Rect,
    capabilities: Capabilities,
    buffer: &mut Buffer,
) {
    put(Line::styled(title.to_owned(), BOLD), area, 0, buffer);
    let area = Rect { y: area.y + 1, height: area.height.saturating_sub(1), ..area };
    let cells = (0..size[0]).cartesian_product(0..size[1]).map(|(y, x)| (y, x, cell(y, x))).collect_vec();
    let least = cells
        .iter()
        .filter_map(|(.., (value, ..))| value.map(|value| number(value).len() + 1))
        .max()
        .unwrap_or(0)
        .max(2);
    let tall = if usize::from(area.height) >= size[0] { tallest } else { 0 };
    let wide = (usize::from(area.width) / size[1]).min((2 * tall).max(least).max(4));
    if tall == 0 || wide < least {
        let colours = Picture::from_fn(size, |y, x| if cell(y, x).2 { WINDOW } else { cell(y, x).1 });
        return picture::draw(
            &colours.shown(Picture::fit(size, picture::room(area)), None),
            area,
            capabilities,
            buffer,
        );
    }
    for (y, x, (value, colour, is_marked)) in cells {
        let place = Rect::new(area.x + (x * wide) as u16, area.y + (y * tall) as u16, wide as u16, tall as u16);
        let colour = if is_marked { WINDOW } else { colour };
        let style = match (capabilities.has_colour, is_marked) {
            (true, _) => Style::new()
                .bg(picture::colour(colour, capabilities))
                .fg(Color::Indexed(if brightness(colour) > 0.5 { 16 } else { 231 })),
            (false, true) => SELECTED,
            (false, false) => PLAIN,
        };
        buffer.set_style(place, style);
        put(Line::raw(value.map_or("·".to_owned(), number)).centered(), place, tall / 2, buffer);
    }
}

fn draw_sum(lab: &Lab, area: Rect, buffer: &mut Buffer) {
    let side = lab.window.kernel[0];
    let block = |title: &str, values: &[f32]| {
        let width = values.iter().map(|&value| number(value).len()).max().unwrap_or(0);
        let rows = values
            .chunks(side)
            .map(|row| Line::raw(row.iter().map(|&value| format!("{:>width$}", number(value))).join(" ")));
        [Line::styled(title.to_owned(), FAINT)].into_iter().chain(rows).collect_vec()
    };
    let sum = Line::styled(format!("sum {}", number(lab.output(lab.position))), ACCENT);
    let blocks = [
        block("window", &lab.seen(lab.position)),
        block("× kernel", &lab.kernel),
        block("= products", &lab.products(lab.position)),
    ];
    if area.width < 40 {
        // The window is marked on the input, so it is the one to go when height is short.
        let skipped = usize::from(usize::from(area.height) <= 3 * (side + 1));
        return put_all(blocks[skipped..].concat().into_iter().chain([sum]), area, buffer);
    }
    let mut rest = area;
    for lines in blocks.into_iter().chain([vec![Line::default(); 1 + side / 2].into_iter().chain([sum]).collect()]) {
        let place;
        [place, rest] = Layout::horizontal([Length(lines.iter().map(Line::width).max().unwrap_or(0) as u16), Fill(1)])
            .spacing(4)
            .areas(rest);
        put_all(lines, place, buffer);
    }
}

pub fn draw_wiring(state: &State, area: Rect, buffer: &mut Buffer) {
    const WIDTH: u16 = 2 * CHANNELS as u16 + 3;
    let is_focused = state.focus.pane == Pane::Wiring;
    let inner = frame(
        "Which inputs (columns) reach each output (rows)",
        &format!("{} groups", state.views.lab.lab.groups),
        is_focused,
        area,
        buffer,
    );
    let wirings = wirings(state.views.lab.lab.groups);
    let chosen = if is_focused { state.views.lab.wiring.min(wirings.len() - 1) } else { 0 };
    for (nth, index) in window(chosen, wirings.len(), (inner.width + 3) / WIDTH).enumerate() {
        let wiring = &wirings[index];
        let place = Rect { x: inner.x + nth as u16 * WIDTH, width: WIDTH - 2, ..inner }.intersection(inner);
        let row =
            |reach: &u8| {
                (0..CHANNELS)
                    .map(|input| {
                        if reach >> input & 1 == 1 { Span::styled("■ ", ACCENT) } else { Span::styled("· ", FAINT) }
                    })
                    .collect::<Line<'_>>()
            };
        let name = Line::from(Span::styled(wiring.name, if index == chosen && is_focused { SELECTED } else { BOLD }));
        let weights = Line::styled(format!("{} weights", wiring.weights), FAINT);
        put_all([name].into_iter().chain(wiring.reach.iter().map(row)).chain([weights]), place, buffer);
    }
    let below = Rect { y: inner.y + CHANNELS as u16 + 2 + u16::from(inner.height > CHANNELS as u16 + 4), ..inner }
        .intersection(inner);
    put_all(wrapped(wirings[chosen].about, below.width, PLAIN), below, buffer);
}
