//! The diagram as a figure: the network on one slide, or one block.

use std::fmt::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::layout::Link;
use super::{Detail, Diagram, Extent, Layout, Metrics, Motif, Placed, Role, Section, Step, Subject};
use crate::graph::{Cost, Graph, INPUT, NodeId};
use crate::report::figure::{document, text, text_width};
use crate::report::numbers::Numbers;
use crate::report::table::clip;

const SLIDE: [f64; 2] = [1280.0, 720.0];
const MARGIN: f64 = 40.0;
const HEADING: f64 = 96.0;
const INK: &str = "#2b2f36";
const GREY: &str = r##" fill="#666c76""##;
const BOLD: &str = r#" font-weight="bold""#;
const MOST_SECTIONS: usize = 14;
const LONGEST_NAME: usize = 18;
/// The height of the lines under a section.
const LABELS: f64 = 122.0;
/// The height kept above the slabs for their counts.
const COUNTS: f64 = 34.0;
const TITLE_SIZE: f64 = 17.0;
const NOTE_SIZE: f64 = 13.0;
const JOIN_RADIUS: i32 = 12;

/// The whole network, or the block of that name.
pub fn figure(graph: &Graph, title: &str, block: Option<&str>) -> Result<String> {
    let diagram = Diagram::new(graph);
    let Some(name) = block else {
        return Ok(match diagram.signatures().next() {
            Some(subject) if diagram.is_one_block() => block_figure(&diagram, &subject, title),
            _ => network_figure(&diagram, title),
        });
    };
    let subject = graph.find(name).and_then(|item| diagram.subject_alone(item)).with_context(|| {
        let names = graph.scopes.iter().map(|scope| scope.path.as_str()).filter(|path| !path.is_empty());
        let layers = graph.layers().map(|(_, node)| node.path.as_str());
        match crate::text::nearest(name, &names.chain(layers).collect_vec()) {
            Some(guess) => format!("{title} has no block `{name}`; did you mean `{guess}`?"),
            None => format!("{title} has no block `{name}`; its tree and `summary` give the names"),
        }
    })?;
    Ok(block_figure(&diagram, &subject, &format!("{title}: {}", subject.name)))
}

/// Colours that readers with colour blindness can tell apart.
fn colour(motif: Motif) -> [u8; 3] {
    match motif {
        Motif::Conv => [0x00, 0x72, 0xb2],
        Motif::Depthwise | Motif::Dense => [0x2f, 0xa8, 0xdc],
        Motif::Residual | Motif::Cell => [0x00, 0x9e, 0x73],
        Motif::Branches | Motif::Reduction => [0xe6, 0x9f, 0x00],
        Motif::Pool => [0xd5, 0x5e, 0x00],
        Motif::Linear => [0xb5, 0x5f, 0x9b],
        Motif::Other => [0x7d, 0x85, 0x90],
    }
}

/// A motif's colour, with this share of white in it. A negative share darkens it.
fn tint(motif: Motif, white: f64) -> String {
    let mixed = |part: u8| f64::from(part) + white * f64::from(if white < 0.0 { part } else { 255 - part });
    let [red, green, blue] = colour(motif).map(|part| mixed(part) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Text that is made smaller, if it must be, to fit `room`.
fn fitted(place: [f64; 2], size: f64, room: f64, anchor: &str, attributes: &str, words: &str) -> String {
    let bold = if attributes.contains("bold") { 1.13 } else { 1.0 };
    text(place, size.min(room / (bold * text_width(words, 1.0))), anchor, attributes, words)
}

fn heading(title: &str, subtitle: &str, width: f64) -> String {
    let room = width - 2.0 * MARGIN;
    fitted([MARGIN, 52.0], 28.0, room, "start", BOLD, title)
        + &fitted([MARGIN, 80.0], 17.0, room, "start", GREY, subtitle)
}

fn costs(graph: &Graph, nodes: Range<NodeId>) -> String {
    let cost: Cost = graph.nodes[nodes].iter().map(|node| node.cost).sum();
    let params = Numbers::Exact.count(cost.params);
    let macs = Numbers::Short.count(cost.macs);
    if cost.unknown > 0 {
        format!("{params} parameters, at least {macs} MACs")
    } else {
        format!("{params} parameters, {macs} MACs")
    }
}

fn block_figure(diagram: &Diagram<'_>, subject: &Subject, title: &str) -> String {
    let layout = wiring(diagram, subject, [1.4 * SLIDE[0], f64::INFINITY]);
    let [width, height] = layout.size.map(f64::from);
    let page_width = (width + 2.0 * MARGIN).max(760.0);
    let page_height = (height + HEADING + 2.0 * MARGIN + 20.0).max(page_width / 3.6);
    let page_width = page_width.max(page_height / 1.8);
    let costs = costs(diagram.graph, subject.nodes.clone());
    let subtitle = if subject.kind.is_empty() { costs } else { format!("{}: {costs}", subject.kind) };
    let mut svg = heading(title, &subtitle, page_width);
    svg += &placed_wiring(&layout, [MARGIN, HEADING + 10.0], [page_width - 2.0 * MARGIN, page_height - HEADING - 70.0]);
    svg += &fitted([MARGIN, page_height - 24.0], 15.0, page_width - 2.0 * MARGIN, "start", GREY, &subject.about);
    document([page_width.round(), page_height.round()], &svg)
}

fn network_figure(diagram: &Diagram<'_>, title: &str) -> String {
    let graph = diagram.graph;
    let [width, height] = SLIDE;
    let room = width - 2.0 * MARGIN;
    let subtitle = format!("{} → {}: {}", graph.input(), graph.output(), costs(graph, 0..graph.nodes.len()));
    let mut svg = heading(title, &subtitle, width);
    let key = format!(
        "Height follows the map's size, and length its channels. Bars are shares of the {}.",
        diagram.cost_name
    );
    svg += &text([width - MARGIN, height - 16.0], 13.0, "end", GREY, &key);

    // A network of plain layers is all in its profile. One of cells has two kinds, which go side by side.
    let is_cell = |subject: &Subject| subject.motif.is_some_and(Motif::is_cell);
    let mut subjects = diagram.signatures().take(2).collect_vec();
    if !subjects.iter().all(is_cell) {
        subjects.truncate(1);
    }
    subjects.retain(|subject| subject.motif.is_some_and(|motif| motif != Motif::Linear));
    let each = room / subjects.len().max(1) as f64;
    let layouts = subjects.iter().map(|subject| wiring(diagram, subject, [each - 20.0, 250.0])).collect_vec();
    let tallest = layouts.iter().map(|layout| f64::from(layout.size[1]).clamp(130.0, 250.0)).reduce(f64::max);
    let foot = height - 40.0 - tallest.map_or(10.0, |tallest| tallest + 50.0);
    for (nth, (subject, layout)) in subjects.iter().zip(&layouts).enumerate() {
        let left = MARGIN + each * nth as f64;
        let caption = format!("{}: {}", subject.name, subject.kind);
        svg += &fitted([left, foot + 34.0], 17.0, each - 20.0, "start", BOLD, &caption);
        svg += &placed_wiring(layout, [left, foot + 48.0], [each - 10.0, tallest.unwrap_or(0.0)]);
    }
    if tallest.is_some() {
        let _ = writeln!(svg, r##"<path d="M{MARGIN} {:.1}h{room}" stroke="#dfe2e6"/>"##, foot + 8.0);
    }
    svg += &profile(&diagram.profile(MOST_SECTIONS, |_| true), [MARGIN, HEADING], [room, foot - HEADING]);
    document(SLIDE, &svg)
}

/// Slabs along one axis, over their labels.
fn profile(sections: &[Section], [left, top]: [f64; 2], [width, height]: [f64; 2]) -> String {
    let tallest = ((height - LABELS - COUNTS) / 1.2).min(300.0);
    let depth_of = |section: &Section| 0.2 * tallest * section.height;
    let need = |section: &Section| {
        let labels = [label(section), section.shape.to_string()].map(|words| text_width(&words, 15.0));
        labels[0].max(labels[1]).max(depth_of(section) + 100.0 * section.width).max(50.0) + 14.0
    };
    let stretch = width / sections.iter().map(need).sum::<f64>();
    let longest = sections.iter().map(|section| (stretch * need(section) - depth_of(section) - 16.0) / section.width);
    let longest = longest.fold(150.0, f64::min).max(20.0);
    let largest_share = sections.iter().filter_map(|section| section.share).fold(0.01, f64::max);
    let narrowest = sections.iter().map(|section| stretch * need(section)).fold(width, f64::min);

    let labels = top + (height + 1.2 * tallest + COUNTS - LABELS) / 2.0;
    let axis = labels - 8.0 - tallest / 2.0;
    let ends =
        [sections.first(), sections.last()].map(|section| section.map_or(0.0, |section| stretch * need(section) / 2.0));
    let mut svg = format!(
        "<path d=\"M{:.1} {axis:.1}H{:.1}\" stroke=\"#9aa1ab\" stroke-width=\"1.5\"/>\n",
        left + ends[0],
        left + width - ends[1]
    );
    let mut x = left;
    for section in sections {
        let column = stretch * need(section);
        let middle = x + column / 2.0;
        x += column;
        let size = [(longest * section.width).max(4.0), (tallest * section.height).max(8.0)];
        svg += &slab(section, [middle, axis], size, depth_of(section));

        let room = column - 8.0;
        let [paint, ink] = [0.0, -0.25].map(|white| format!(r#" fill="{}""#, tint(section.motif, white)));
        svg += &fitted([middle, labels + 20.0], 16.0, room, "middle", BOLD, &label(section));
        svg += &fitted([middle, labels + 40.0], 15.0, room, "middle", "", &section.shape.to_string());
        for (line, words) in [0.0, 15.0].into_iter().zip(two_lines(&section.kind, room / 13.0)) {
            svg += &fitted([middle, labels + 59.0 + line], 13.0, room, "middle", &ink, words);
        }
        if let Some(share) = section.share.filter(|&share| share > 0.0) {
            let length = ((narrowest - 10.0).min(90.0) * share / largest_share).max(1.0);
            svg += &rectangle([middle - length / 2.0, labels + 84.0], [length, 9.0], 0.0, &paint);
        }
        svg += &text([middle, labels + 110.0], 14.0, "middle", GREY, &section.written_share());
    }
    svg
}

/// A pool between two stages needs no more than its own name.
fn label(section: &Section) -> String {
    match section.name.rsplit_once('.') {
        Some((_, own)) if section.motif == Motif::Pool && own.starts_with(char::is_alphabetic) => {
            clip(own, LONGEST_NAME)
        }
        _ => section.abridged_name(LONGEST_NAME),
    }
}

/// Text that is wider than `ems`, cut at the space nearest its middle.
fn two_lines(text: &str, ems: f64) -> [&str; 2] {
    let space = text.match_indices(' ').map(|(at, _)| at).min_by_key(|at| at.abs_diff(text.len() / 2));
    match space {
        Some(at) if text_width(text, 1.0) > ems => [&text[..at], &text[at + 1..]],
        _ => [text, ""],
    }
}

fn rectangle([x, y]: [f64; 2], [width, height]: [f64; 2], radius: f64, attributes: &str) -> String {
    format!(
        "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" rx=\"{radius}\"{attributes}/>\n"
    )
}

/// A cuboid seen from the front, with a slice for each repeat where those can be told apart.
fn slab(section: &Section, [middle, axis]: [f64; 2], [length, height]: [f64; 2], depth: f64) -> String {
    let left = middle - (length + depth) / 2.0;
    let top = axis - height / 2.0;
    let line = tint(section.motif, 0.0);
    let face = |path: String, white: f64| {
        let fill = tint(section.motif, white);
        format!(
            "<path d=\"{path}\" fill=\"{fill}\" stroke=\"{line}\" stroke-width=\"1.2\" stroke-linejoin=\"round\"/>\n"
        )
    };
    let back = format!("l{depth:.1} {:.1}", -depth);
    let mut svg = face(format!("M{left:.1} {top:.1}h{length:.1}v{height:.1}h{:.1}z", -length), 0.55);
    svg += &face(format!("M{left:.1} {top:.1}{back}h{length:.1}l{:.1} {depth:.1}z", -depth), 0.8);
    svg += &face(format!("M{:.1} {top:.1}{back}v{height:.1}l{:.1} {depth:.1}z", left + length, -depth), 0.35);
    let pitch = length / section.repeats as f64;
    for slice in (1..section.repeats).filter(|_| pitch >= 2.0) {
        let x = left + pitch * slice as f64;
        let path = format!("M{x:.1} {:.1}V{top:.1}{back}", top + height);
        let _ = writeln!(svg, r#"<path d="{path}" fill="none" stroke="{line}" stroke-width="0.7"/>"#);
    }
    if section.repeats > 1 {
        svg += &text([middle + depth / 2.0, top - depth - 7.0], 17.0, "middle", BOLD, &format!("×{}", section.repeats));
    }
    svg
}

/// The fullest wiring that need not shrink much to fit `room`.
fn wiring(diagram: &Diagram<'_>, subject: &Subject, room: [f64; 2]) -> Layout {
    let laid_out = |(detail, is_low): (Detail, bool)| {
        let steps = diagram.wiring(subject, detail, INPUT);
        let widest = steps.iter().map(|step| step.channels).max().unwrap_or(1);
        let metrics = Metrics { gap: 20, track: 24, leading: if is_low { 6 } else { 16 } };
        Layout::new(steps, metrics, |step| extent(step, widest, is_low))
    };
    let choices = [(Detail::Full, false), (Detail::Short, false), (Detail::Full, true), (Detail::Short, true)];
    let layouts = choices.map(laid_out);
    let best = layouts.iter().map(|layout| scale(layout, room)).fold(0.0, f64::max);
    let good = layouts.into_iter().find(|layout| scale(layout, room) >= (0.95 * best).min(0.85));
    good.unwrap_or_else(|| laid_out(choices[0]))
}

fn scale(layout: &Layout, [width, height]: [f64; 2]) -> f64 {
    (width / f64::from(layout.size[0])).min(height / f64::from(layout.size[1])).min(1.0)
}

/// A layer's height follows its channels, which shows where a block narrows and where it widens.
fn extent(step: &Step, widest: usize, is_low: bool) -> Extent {
    let title = text_width(&step.title, TITLE_SIZE) as i32;
    let (width, reach) = match step.role {
        Role::Layer(_) if is_low => (title + 20, 13),
        Role::Layer(_) => {
            let note = text_width(&step.note, NOTE_SIZE) as i32;
            (title.max(note) + 24, 22 + (22.0 * step.channels as f64 / widest as f64) as i32)
        }
        Role::Join | Role::Residual => (2 * JOIN_RADIUS, JOIN_RADIUS),
        Role::End | Role::Aside => (title + 8, 10),
    };
    Extent { width, above: reach, below: reach }
}

/// In the middle of a room, made smaller if it must be.
fn placed_wiring(layout: &Layout, corner: [f64; 2], room: [f64; 2]) -> String {
    let scale = scale(layout, room);
    let [x, y] = [0, 1].map(|axis| corner[axis] + (room[axis] - scale * f64::from(layout.size[axis])) / 2.0);
    let mut svg = format!("<g transform=\"translate({x:.1} {y:.1}) scale({scale:.4})\">\n");
    svg.extend(layout.links.iter().map(|link| arrow(link, &layout.boxes[link.to])));
    svg.extend(layout.boxes.iter().map(step));
    svg + "</g>\n"
}

/// Its bends are round, so that a fork is never taken for a crossing.
fn arrow(link: &Link, target: &Placed) -> String {
    const BEND: i32 = 9;
    let towards = |from: [i32; 2], to: [i32; 2], length: i32| {
        [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]).clamp(-length, length))
    };
    let [.., before, last] = link.points[..] else { return String::new() };
    let tip = towards(last, before, if before[1] == last[1] { target.extent.width / 2 } else { target.extent.above });
    let mut path = format!("M{} {}", link.points[0][0], link.points[0][1]);
    for (&from, &corner, &to) in link.points.iter().tuple_windows() {
        let [entry, exit] = [from, to].map(|end| towards(corner, end, BEND));
        let _ = write!(path, "L{} {}Q{} {} {} {}", entry[0], entry[1], corner[0], corner[1], exit[0], exit[1]);
    }
    let mut svg =
        format!("<path d=\"{path}L{} {}\" fill=\"none\" stroke=\"{INK}\" stroke-width=\"1.6\"/>\n", tip[0], tip[1]);
    if target.step.role != Role::Aside {
        let [dx, dy] = [0, 1].map(|axis| (before[axis] - last[axis]).signum());
        let head = format!("M{} {}l{} {}l{} {}z", tip[0], tip[1], 8 * dx + 4 * dy, 8 * dy + 4 * dx, -8 * dy, -8 * dx);
        let _ = writeln!(svg, r#"<path d="{head}" fill="{INK}"/>"#);
    }
    svg
}

fn step(placed: &Placed) -> String {
    let Placed { step, left, extent, .. } = placed;
    let [x, y] = placed.middle().map(f64::from);
    let corner = [f64::from(*left), y - f64::from(extent.above)];
    let size = [extent.width, 2 * extent.above].map(f64::from);
    match step.role {
        Role::End | Role::Aside => {
            rectangle(corner, size, 0.0, r#" fill="white""#) + &text([x, y + 5.5], 16.0, "middle", GREY, &step.title)
        }
        Role::Layer(motif) => {
            let paint = format!(r#" fill="{}" stroke="{}" stroke-width="1.5""#, tint(motif, 0.82), tint(motif, 0.0));
            let frame = rectangle(corner, size, 6.0, &paint);
            if step.note.is_empty() || extent.above < 20 {
                return frame + &text([x, y + 6.0], TITLE_SIZE, "middle", "", &step.title);
            }
            frame
                + &text([x, y - 2.0], TITLE_SIZE, "middle", "", &step.title)
                + &text([x, y + 15.0], NOTE_SIZE, "middle", GREY, &step.note)
        }
        Role::Join | Role::Residual => {
            // The symbols are drawn, since few fonts have them.
            let (radius, mark) = match step.title.as_str() {
                "⊕" => (JOIN_RADIUS, "m-7 0h14m-7 -7v14"),
                "⊗" => (JOIN_RADIUS, "m-5 -5l10 10m0 -10l-10 10"),
                "⊞" => (3, "m-4 -7v14m8 0v-14"),
                _ => (JOIN_RADIUS, ""),
            };
            let line = format!(r#" stroke="{INK}" stroke-width="1.6""#);
            rectangle(corner, size, radius.into(), &format!(r#" fill="white"{line}"#))
                + &format!("<path d=\"M{x} {y}{mark}\"{line}/>\n")
        }
    }
}
