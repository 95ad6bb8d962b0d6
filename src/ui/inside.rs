//! One image on its way through the network: where it is looked at, and the selected layer's maps and filters.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::look::{BAD, BAR, BOLD, FAINT, GOOD, PLAIN};
use super::pane::{clip, clip_start, frame, placeholder, put, put_all, wrapped};
use super::picture::{self, Grid, Pictures};
use crate::app::{Pane, State};
use crate::graph::{Item, NodeId, Shape};
use crate::report::layers::sides;
use crate::report::numbers::bar;
use crate::report::picture::{Overlay, Picture, largest};
use crate::report::table::{Align, padded};
use crate::run::{Inspection, SeenLayer};
use crate::text::{self, figure};

/// Draws a pane's frame, and gives the room inside if there is anything to show in it.
pub fn open<'a>(
    state: &'a State,
    pane: Pane,
    titles: impl FnOnce(&Inspection) -> [String; 2],
    area: Rect,
    buffer: &mut Buffer,
) -> Option<(&'a Inspection, Rect)> {
    let found = state.inspector.inspection();
    let [title, note] = found.map_or_else(|| [text::capitalised(&crate::app::word(pane)), String::new()], titles);
    let inner = frame(&title, &note, state.focus.pane == pane, area, buffer);
    match &state.inspector.found {
        Some(Err(reason)) if !state.inspector.is_pending => {
            put_all(wrapped(&text::plain_lines(reason), inner.width, BAD), inner, buffer)
        }
        Some(Ok(_)) => {}
        _ => placeholder("looking…", inner, buffer),
    }
    found.map(|found| (found, inner)).filter(|_| inner.height > 1 && inner.width > 8)
}

pub fn class_name(found: &Inspection, class: usize) -> String {
    found.classes.get(class).map_or_else(|| class.to_string(), |name| text::plain(name).into_owned())
}

/// What the network that was looked into is called, beside the one on show.
fn other_network(state: &State, found: &Inspection) -> &'static str {
    match (found.is_mini, state.bench.shown.network.choices.mini) {
        (true, false) => "the mini form",
        (false, true) => "the full form",
        _ => "the selected run",
    }
}

/// A layer's name and, unless it is the very layer that the tree has under that name, whose it is.
fn layer_title(state: &State, found: &Inspection, id: NodeId, room: usize) -> String {
    let path = &found.graph.nodes[id].path;
    let shown = state.graph();
    let is_same_form = found.is_mini == state.bench.shown.network.choices.mini;
    match shown.find(path) {
        Some(Item::Node(own)) if is_same_form && shown.shares_layer(own, &found.graph, id) => clip_start(path, room),
        _ => {
            let owner = format!("{}'s ", other_network(state, found));
            let name = clip_start(path, room.saturating_sub(owner.len()).max(8));
            owner + &name
        }
    }
}

/// The selected layer as it was seen, or else says why it was not.
fn seen<'a>(state: &State, found: &'a Inspection, inner: Rect, buffer: &mut Buffer) -> Option<&'a SeenLayer> {
    if let Err(path) = &found.layer {
        placeholder(&format!("{} has no {path}", other_network(state, found)), inner, buffer);
    }
    found.layer.as_ref().ok()
}

pub fn draw_image(state: &State, area: Rect, pictures: &mut Pictures, buffer: &mut Buffer) {
    let titles = |found: &Inspection| {
        [
            found.image.label.map_or("Your photo".to_owned(), |_| format!("Image {}", found.image.index + 1)),
            found.source.clone(),
        ]
    };
    let Some((found, inner)) = open(state, Pane::Image, titles, area, buffer) else { return };
    let photo = Picture::photo(&found.image.picture);
    let has_captions = inner.height > 8;
    let size = Picture::fit(
        photo.size,
        [
            2 * usize::from(inner.height - u16::from(has_captions)),
            usize::from(inner.width.saturating_sub(17) / 2).max(4),
        ],
    );
    let width = (size[1] as u16).max(if inner.width > 70 { 22 } else { 0 });
    let [left, middle, right] = Layout::horizontal([Length(width), Length(width), Fill(1)]).spacing(1).areas(inner);

    let layer = found.layer.as_ref().ok();
    let field = layer.and_then(|layer| layer.field);
    let window = layer.zip(field).map(|(layer, field)| {
        let position = state.views.inside.position([layer.maps.shape[1], layer.maps.shape[2]]);
        Overlay::Window(field.at(position, photo.size))
    });
    pictures.draw_under(window, photo.clone(), size, left, buffer);
    pictures.draw_under(Some(Overlay::Evidence(found.evidence.map.clone())), photo, size, middle, buffer);
    let field = field.map_or("field unknown".to_owned(), |field| format!("field {}", sides(field.size)));
    let evidence = &found.evidence;
    let field = if width >= 22 { format!("receptive {field}") } else { field };
    let captions = [field, clip(&format!("for {}", class_name(found, evidence.class)), width.into())];
    for (caption, place) in captions.into_iter().zip([left, middle]) {
        // With no line to spare, the captions go in the frame.
        let place = Rect { height: place.height + u16::from(!has_captions), ..place };
        put(
            Line::styled(caption, FAINT),
            place,
            if has_captions { size[0].div_ceil(2) } else { inner.height.into() },
            buffer,
        );
    }

    draw_classes(found, right, buffer);
}

/// How the evidence was found, the true class, and the likeliest ones. That of the evidence is marked, and always there.
fn draw_classes(found: &Inspection, area: Rect, buffer: &mut Buffer) {
    let width = usize::from(area.width);
    let method = match found.evidence.layer {
        Some(id) if width >= 20 => format!("Grad-CAM of {}", clip_start(&found.graph.nodes[id].path, width - 12)),
        Some(_) => "Grad-CAM".to_owned(),
        None => "occlusion map".to_owned(),
    };
    let mut lines = vec![Line::styled(method, FAINT)];
    lines.extend(found.image.label.map(|label| Line::styled(format!("is: {}", class_name(found, label)), BOLD)));

    let rows = usize::from(area.height).saturating_sub(lines.len()).min(found.image.top.len());
    let mut guesses = found.image.top[..rows].to_vec();
    let is_marked = |&&(class, _): &&(usize, f32)| class == found.evidence.class;
    if !guesses.iter().any(|guess| is_marked(&guess)) {
        guesses.pop();
        guesses.extend(found.ranking.iter().find(is_marked));
    }
    guesses.retain(|(_, probability)| probability.is_finite());
    let longest = guesses.iter().map(|(class, _)| class_name(found, *class).width()).max().unwrap_or(0);
    let name_width = longest.min(24).min(width.saturating_sub(7));
    for (class, probability) in guesses {
        let mark = if class == found.evidence.class { '▸' } else { ' ' };
        let style = if Some(class) == found.image.label { GOOD } else { PLAIN };
        let name = padded(&clip(&class_name(found, class), name_width), name_width, Align::Left);
        lines.push(Line::from(vec![
            Span::styled(format!("{mark} {name} {:>3.0}% ", 100.0 * probability), style),
            Span::styled(bar(f64::from(probability) - 0.005, width.saturating_sub(name_width + 8).min(20)), BAR),
        ]));
    }
    put_all(lines, area, buffer);
}

pub fn draw_maps(state: &State, area: Rect, pictures: &mut Pictures, buffer: &mut Buffer) {
    let titles = |found: &Inspection| match &found.layer {
        Ok(layer) => [
            format!("Maps of {}", layer_title(state, found, layer.id, usize::from(area.width) / 2)),
            Shape::new(layer.maps.shape).to_string(),
        ],
        Err(_) => ["Maps".to_owned(), String::new()],
    };
    let Some((found, inner)) = open(state, Pane::Maps, titles, area, buffer) else { return };
    let Some(SeenLayer { maps, .. }) = seen(state, found, inner, buffer) else { return };
    let [channels, height, width] = maps.shape;
    let has_negatives = maps.values.iter().any(|&value| value < 0.0);
    if [height, width] == [1, 1] {
        let scale = largest(&maps.values);
        let values = Picture::of_values(&maps.values);
        let room = Rect { y: inner.y + 1, height: inner.height - 1, ..inner };
        put(
            Line::styled(format!("no map is left: one value for each channel, up to {}", figure(scale.into())), FAINT),
            inner,
            0,
            buffer,
        );
        let size = Picture::fit(values.size, picture::room(room));
        return pictures.draw(values, size, room, buffer);
    }
    let grid = Grid::fitting(inner, [height, width], channels, 32, [0, 0]);
    for (channel, place) in grid.places(channels, state.views.inside.maps_scroll, buffer) {
        pictures.draw(Picture::map(maps, channel, has_negatives), grid.size, place, buffer);
    }
}

pub fn draw_filters(state: &State, area: Rect, pictures: &mut Pictures, buffer: &mut Buffer) {
    let titles = |found: &Inspection| match found.layer.as_ref().ok().and_then(|layer| layer.filters.as_ref()) {
        Some((layer, filters)) => {
            let key = if filters[0].shape[0] == 3 { "in colour" } else { "blue −, orange +" };
            [
                format!("Filters of {}", layer_title(state, found, *layer, usize::from(area.width) / 2)),
                format!("{}, {key}", Shape::new(filters[0].shape)),
            ]
        }
        None => ["Filters".to_owned(), String::new()],
    };
    let Some((found, inner)) = open(state, Pane::Filters, titles, area, buffer) else { return };
    let Some(layer) = seen(state, found, inner, buffer) else { return };
    let Some((_, filters)) = &layer.filters else {
        return placeholder("no layer with weights comes before this one", inner, buffer);
    };
    let most_kernels = (usize::from(inner.width).min(if filters[0].shape[2] == 1 { 48 } else { 24 })
        / (filters[0].shape[2] + 1))
        .max(1);
    let grid = Grid::fitting(inner, Picture::filter(&filters[0], most_kernels).size, filters.len(), 15, [0, 0]);
    for (index, place) in grid.places(filters.len(), state.views.inside.filters_scroll, buffer) {
        pictures.draw(Picture::filter(&filters[index], most_kernels), grid.size, place, buffer);
    }
}
