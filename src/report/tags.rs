//! Finds each dot of a scatter a place for its name, on a grid of cells twice as tall as they are wide.

use std::collections::HashSet;

use itertools::Itertools;

/// How far from its dot a tag may go, across and down.
const REACH: [i32; 2] = [40, 12];

pub struct Dot {
    pub place: [i32; 2],
    /// Of its tag.
    pub width: i32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tag {
    /// Its first cell.
    pub place: [i32; 2],
    /// The cells that lead from the dot to it. There are none if it stands beside its dot.
    pub leader: Vec<[i32; 2]>,
}

struct Grid {
    size: [i32; 2],
    /// Cells that a dot or a tag covers.
    taken: HashSet<[i32; 2]>,
    leaders: HashSet<[i32; 2]>,
}

/// A tag for each dot, unless there is no room at all. A dot covers `radius` cells on each side of its own.
pub fn placed(dots: &[Dot], size: [i32; 2], radius: i32) -> Vec<Option<Tag>> {
    let covered = dots.iter().flat_map(|dot| (-radius..=radius).map(|dx| [dot.place[0] + dx, dot.place[1]]));
    let mut grid = Grid { size, taken: covered.collect(), leaders: HashSet::new() };
    let steps = (-REACH[0]..=REACH[0]).cartesian_product(-REACH[1]..=REACH[1]).filter(|(dx, _)| dx.abs() > radius);
    let steps = steps.sorted_by_key(|&(dx, dy)| (dx.abs() + 3 * dy.abs(), dx < 0)).collect_vec();
    let is_near = |a: &Dot, b: &Dot| (a.place[0] - b.place[0]).abs() < 16 && (a.place[1] - b.place[1]).abs() < 2;
    // Those in a crowd have the fewest places, so they choose first.
    let crowd = |&index: &usize| std::cmp::Reverse(dots.iter().filter(|other| is_near(&dots[index], other)).count());
    let mut tags = vec![None; dots.len()];
    for index in (0..dots.len()).sorted_by_cached_key(crowd) {
        let dot = &dots[index];
        let free = || steps.iter().filter_map(|&step| grid.tag(dot, step, radius));
        let is_clear = |tag: &Tag| tag.leader.iter().filter(|cell| grid.taken.contains(*cell)).count() == 0;
        let tag = free().take(200).find(is_clear).or_else(|| free().next());
        if let Some(Tag { place: [left, y], leader }) = &tag {
            grid.taken.extend((*left..left + dot.width).map(|x| [x, *y]));
            grid.leaders.extend(leader);
        }
        tags[index] = tag;
    }
    tags
}

impl Grid {
    /// The tag whose nearer end is this step from its dot, if it is free and touches nothing else.
    fn tag(&self, dot: &Dot, (dx, dy): (i32, i32), radius: i32) -> Option<Tag> {
        let [x, y] = dot.place;
        let left = if dx > 0 { x + dx } else { x + dx - dot.width + 1 };
        let row = y + dy;
        let is_own = |column: i32| dy == 0 && (column - x).abs() <= radius;
        let is_inside = left >= 0 && left + dot.width <= self.size[0] && (0..self.size[1]).contains(&row);
        let is_free =
            || (left - 1..=left + dot.width).all(|column| is_own(column) || !self.taken.contains(&[column, row]));
        if !is_inside || !is_free() || (left..left + dot.width).any(|column| self.leaders.contains(&[column, row])) {
            return None;
        }
        // It runs slantwise to the tag's row, and then along that.
        let length = dx.abs() - 1;
        let across = |step: i32| x + dx.signum() * (step - (dy.abs() - length).max(0)).max(0);
        let cells = (1..=length.max(dy.abs())).map(|step| [across(step), y + dy.signum() * step.min(dy.abs())]);
        let leader = cells.filter(|&[column, at]| at != y || (column - x).abs() > radius).collect();
        Some(Tag { place: [left, row], leader })
    }
}
