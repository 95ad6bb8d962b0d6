//! Gives each step a column and a row. The steps are cut into lanes, which are paths that keep to one row.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::{Role, Step};

pub struct Grid {
    pub columns: Vec<usize>,
    pub rows: Vec<usize>,
    pub edges: Vec<Edge>,
}

pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// The row that it runs along, between leaving the one step and reaching the other.
    pub row: usize,
}

struct Lane {
    /// In half columns: an even one is a column, and the next is the gap in which its links fork.
    span: RangeInclusive<usize>,
    /// The lanes that end in one of its joins, on either side of it.
    above: Vec<usize>,
    below: Vec<usize>,
}

struct Tracer<'a> {
    steps: &'a [Step],
    columns: &'a [usize],
    /// For each step, the last join that reads it. Earlier joins tap the link to that one.
    last_join: Vec<Option<usize>>,
    lanes: Vec<Lane>,
    lane_of: Vec<Option<usize>>,
    /// Each step and the step that reads it, with their link's lane.
    links: Vec<(usize, usize, usize)>,
}

pub fn grid(steps: &[Step]) -> Grid {
    let mut columns = Vec::new();
    let mut last_join: Vec<Option<usize>> = vec![None; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        columns.push(step.inputs.iter().map(|&input| columns[input] + 1).max().unwrap_or(0));
        for &input in step.inputs.iter().filter(|_| step.inputs.len() > 1) {
            if last_join[input].is_none_or(|join| columns[join] < columns[index]) {
                last_join[input] = Some(index);
            }
        }
    }
    let lane_of = vec![None; steps.len()];
    let mut tracer = Tracer { steps, columns: &columns, last_join, lanes: Vec::new(), lane_of, links: Vec::new() };
    let mut outputs = Vec::new();
    for step in (0..steps.len()).rev() {
        if tracer.lane_of[step].is_none() {
            outputs.push(tracer.trace(step, None));
        }
    }
    let lane_rows = tracer.rows(&outputs);

    let mut edges = tracer.links.iter().map(|&(from, to, lane)| Edge { from, to, row: lane_rows[lane] }).collect_vec();
    for (to, step) in steps.iter().enumerate() {
        for &from in step.inputs.iter().filter(|&&from| tracer.is_tap(from, to)) {
            let rail = edges.iter().find(|edge| edge.from == from && Some(edge.to) == tracer.last_join[from]);
            edges.extend(rail.map(|rail| Edge { from, to, row: rail.row }));
        }
    }
    let rows = tracer.lane_of.iter().map(|lane| lane.map_or(0, |lane| lane_rows[lane])).collect();
    Grid { columns, rows, edges }
}

impl Tracer<'_> {
    fn is_tap(&self, from: usize, to: usize) -> bool {
        self.steps[to].inputs.len() > 1
            && self.last_join[from].is_some_and(|join| self.columns[join] > self.columns[to])
    }

    /// A step's inputs that have links of their own, and the place among them of the one that comes straight in.
    fn inputs(&self, step: usize) -> (Vec<usize>, usize) {
        let inputs = self.steps[step].inputs.iter().copied().filter(|&from| !self.is_tap(from, step)).collect_vec();
        let is_fan = inputs.iter().all(|&from| !self.is_tapped(from));
        let straight = if is_fan { inputs.len().saturating_sub(1) / 2 } else { 0 };
        (inputs, straight)
    }

    fn is_tapped(&self, from: usize) -> bool {
        let last = self.last_join[from].unwrap_or(from);
        (from..last).any(|to| self.steps[to].inputs.contains(&from) && self.is_tap(from, to))
    }

    /// Makes a lane that runs back from `last` as far as it can, and the lanes that end in it. `reader` is the join that
    /// it ends in itself.
    fn trace(&mut self, last: usize, reader: Option<usize>) -> usize {
        let lane = self.lanes.len();
        let end = 2 * self.columns[reader.unwrap_or(last)];
        self.lanes.push(Lane { span: 0..=end, above: Vec::new(), below: Vec::new() });
        let mut own = Vec::new();
        let mut next = Some(last);
        let mut start = end;
        while let Some(step) = next {
            self.links.extend(own.last().copied().or(reader).map(|to| (step, to, lane)));
            start = 2 * self.columns[step];
            if self.lane_of[step].is_some() {
                start += 1;
                break;
            }
            self.lane_of[step] = Some(lane);
            own.push(step);
            let (inputs, straight) = self.inputs(step);
            next = inputs.get(straight).copied();
        }
        self.lanes[lane].span = start..=end;
        // What joins first lies nearest, so that an outer shortcut goes around an inner one.
        for &join in own.iter().rev() {
            let (inputs, straight) = self.inputs(join);
            for &input in inputs[..straight].iter().rev() {
                let side = self.trace(input, Some(join));
                self.lanes[lane].above.push(side);
            }
            for &input in inputs.iter().skip(straight + 1) {
                let side = self.trace(input, Some(join));
                match self.steps[join].role {
                    Role::Residual => self.lanes[lane].above.push(side),
                    _ => self.lanes[lane].below.push(side),
                }
            }
        }
        lane
    }

    /// A lane and all that end in it, from the top down.
    fn order(&self, lane: usize, order: &mut Vec<usize>) {
        for &side in self.lanes[lane].above.iter().rev() {
            self.order(side, order);
        }
        order.push(lane);
        for &side in &self.lanes[lane].below {
            self.order(side, order);
        }
    }

    /// Each lane's row: as near the first output's lane as the lanes between them allow.
    fn rows(&self, outputs: &[usize]) -> Vec<usize> {
        let mut order = Vec::new();
        for &lane in outputs {
            self.order(lane, &mut order);
        }
        let trunk = order.iter().position(|lane| Some(lane) == outputs.first()).unwrap_or(0);
        let above = self.distances(order.iter().take(trunk + 1).rev());
        let below = self.distances(order.iter().skip(trunk));
        let middle = above.iter().map(|(_, distance)| *distance).max().unwrap_or(0);
        let mut rows = vec![0; self.lanes.len()];
        for (lane, distance) in above {
            rows[lane] = middle - distance;
        }
        for (lane, distance) in below {
            rows[lane] = middle + distance;
        }
        rows
    }

    /// Stacks lanes on the first, each on top of those that it overlaps.
    fn distances<'a>(&self, lanes: impl Iterator<Item = &'a usize>) -> Vec<(usize, usize)> {
        let mut heights = vec![0; 2 * self.columns.iter().max().unwrap_or(&0) + 2];
        let mut distances = Vec::new();
        for &lane in lanes {
            let span = self.lanes[lane].span.clone();
            let least = usize::from(!distances.is_empty());
            let distance = heights[span.clone()].iter().copied().fold(least, usize::max);
            heights[span].fill(distance + 1);
            distances.push((lane, distance));
        }
        distances
    }
}
