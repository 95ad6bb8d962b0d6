//! Places a wiring's boxes and links from left to right, in the units of whatever draws them.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::lanes::{self, Grid};
use super::{Role, Step};

/// The room that a step takes: its width, and how far it reaches from the line that runs through it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    pub width: i32,
    pub above: i32,
    pub below: i32,
}

#[derive(Debug, Clone, Copy)]
pub struct Metrics {
    /// The least length of a link between two things.
    pub gap: i32,
    /// Between links that run down side by side.
    pub track: i32,
    /// Between rows.
    pub leading: i32,
}

pub struct Layout {
    /// Width and height.
    pub size: [i32; 2],
    pub boxes: Vec<Placed>,
    pub links: Vec<Link>,
}

pub struct Placed {
    pub step: Step,
    pub left: i32,
    /// The line that runs through it.
    pub y: i32,
    pub extent: Extent,
}

pub struct Link {
    /// The box that it leads to.
    pub to: usize,
    /// From the middle of one box to the middle of the other, with a right angle at each point between.
    pub points: Vec<[i32; 2]>,
}

impl Placed {
    pub fn middle(&self) -> [i32; 2] {
        [self.left + self.extent.width / 2, self.y]
    }
}

/// For each range of rows, a track on which it meets no other; and how many tracks that takes.
fn tracks(ranges: &[RangeInclusive<usize>]) -> (Vec<i32>, i32) {
    let mut tracks: Vec<i32> = Vec::new();
    for range in ranges {
        let meets = |other: &RangeInclusive<usize>| other.start() <= range.end() && range.start() <= other.end();
        let met = ranges.iter().zip(&tracks).filter(|(other, _)| meets(other));
        tracks.push(met.map(|(_, track)| track + 1).max().unwrap_or(0));
    }
    let count = tracks.iter().max().map_or(0, |last| last + 1);
    (tracks, count)
}

impl Layout {
    pub fn new(steps: Vec<Step>, metrics: Metrics, extent: impl Fn(&Step) -> Extent) -> Self {
        let grid = lanes::grid(&steps);
        let placed = |step: Step| Placed { extent: extent(&step), step, left: 0, y: 0 };
        let mut layout = Self { size: [0, 0], boxes: steps.into_iter().map(placed).collect(), links: Vec::new() };
        let lines = layout.place_rows(&grid, metrics);
        let forks = layout.place_columns(&grid, metrics);
        for edge in &grid.edges {
            let from = layout.boxes[edge.from].middle();
            let to = layout.boxes[edge.to].middle();
            let y = lines[edge.row];
            let mut points = vec![from];
            if y != from[1] {
                points.extend([[forks[edge.from], from[1]], [forks[edge.from], y]]);
            }
            if y != to[1] {
                points.push([to[0], y]);
            }
            points.push(to);
            layout.links.push(Link { to: edge.to, points });
        }
        layout
    }

    /// Gives each row's line.
    fn place_rows(&mut self, grid: &Grid, metrics: Metrics) -> Vec<i32> {
        let count =
            grid.rows.iter().copied().chain(grid.edges.iter().map(|edge| edge.row)).max().map_or(0, |last| last + 1);
        let mut reaches = vec![Extent::default(); count];
        for (placed, &row) in self.boxes.iter().zip(&grid.rows) {
            reaches[row].above = reaches[row].above.max(placed.extent.above);
            reaches[row].below = reaches[row].below.max(placed.extent.below);
        }
        let mut lines = Vec::new();
        for reach in reaches {
            lines.push(self.size[1] + reach.above);
            self.size[1] += reach.above + reach.below + metrics.leading;
        }
        for (placed, &row) in self.boxes.iter_mut().zip(&grid.rows) {
            placed.y = lines[row];
        }
        lines
    }

    /// A column has its joins, then its boxes, then the tracks down which their links fork. Gives each step's track.
    fn place_columns(&mut self, grid: &Grid, metrics: Metrics) -> Vec<i32> {
        let mut gathered = grid.rows.iter().map(|&row| row..=row).collect_vec();
        let mut forked = gathered.clone();
        for edge in &grid.edges {
            for range in [&mut gathered[edge.to], &mut forked[edge.from]] {
                *range = edge.row.min(*range.start())..=edge.row.max(*range.end());
            }
        }
        let mut forks = vec![0; self.boxes.len()];
        let mut x = 0;
        let by_column = (0..self.boxes.len()).into_group_map_by(|&step| grid.columns[step]);
        for (_, column) in by_column.into_iter().sorted() {
            let is_join = |&step: &usize| matches!(self.boxes[step].step.role, Role::Join | Role::Residual);
            let (joins, boxes): (Vec<usize>, Vec<usize>) = column.iter().copied().partition(is_join);
            let widest = |steps: &[usize]| steps.iter().map(|&step| self.boxes[step].extent.width).max();
            let join_pitch = widest(&joins).map_or(0, |width| width + metrics.gap);
            let box_width = widest(&boxes);

            let (join_tracks, count) = tracks(&joins.iter().map(|&step| gathered[step].clone()).collect_vec());
            for (&step, track) in joins.iter().zip(join_tracks) {
                self.boxes[step].left = x + track * join_pitch;
            }
            x += count * join_pitch;
            if let Some(width) = box_width {
                for &step in &boxes {
                    self.boxes[step].left = x + (width - self.boxes[step].extent.width) / 2;
                }
                x += width + metrics.gap;
            }
            self.size[0] = x - metrics.gap;

            let forking =
                column.iter().copied().filter(|&step| forked[step].start() < forked[step].end()).collect_vec();
            let (fork_tracks, count) = tracks(&forking.iter().map(|&step| forked[step].clone()).collect_vec());
            for (&step, track) in forking.iter().zip(fork_tracks) {
                forks[step] = x + track * metrics.track;
            }
            x += count * metrics.track;
        }
        forks
    }
}
