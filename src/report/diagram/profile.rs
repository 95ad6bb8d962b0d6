//! The whole network as a row of sections, with repeats folded into one.

use std::ops::Range;

use indexmap::IndexMap;
use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::parts::{Motif, Part};
use super::{Diagram, Subject};
use crate::graph::{INPUT, Item, NodeId, Scope, ScopeId, Shape};
use crate::report::layers::describe;
use crate::report::table::clip;

/// A run of parts that is drawn as one slab.
#[derive(Debug, Clone, PartialEq)]
pub struct Section {
    pub name: String,
    /// What its typical part is.
    pub kind: String,
    pub motif: Motif,
    /// How many parts it has of that sort; 1 where it mixes sorts.
    pub repeats: usize,
    pub nodes: Range<NodeId>,
    pub shape: Shape,
    /// Of the network's cost. `None` where some layer's is unknown.
    pub share: Option<f64>,
    /// From 0 to 1, for the map's size.
    pub height: f64,
    /// From 0 to 1, for its channels.
    pub width: f64,
}

impl Section {
    /// Its name in `width` cells. What it keeps longest is its number, which tells it from its neighbours.
    pub fn abridged_name(&self, width: usize) -> String {
        let mut name = self.name.as_str();
        let is_number = |letter: char| letter.is_ascii_digit();
        while name.width() > width
            && let Some((outer, inner)) = name.split_once('.')
            && inner.starts_with(char::is_alphabetic)
            && !outer.contains(|letter| is_number(letter) || letter == '–')
        {
            name = inner;
        }
        let first = name.split('–').next().unwrap_or(name);
        match first.find(is_number).map(|at| name.split_at(at)) {
            Some((stem, number)) if number.width() + 2 <= width => clip(stem, width - number.width()) + number,
            _ => clip(name, width),
        }
    }

    /// Empty for a section that costs nothing.
    pub fn written_share(&self) -> String {
        match self.share {
            None => "?".to_owned(),
            Some(0.0) => String::new(),
            Some(..0.005) => "<1%".to_owned(),
            Some(share) => format!("{:.0}%", 100.0 * share),
        }
    }
}

/// How much is folded into one section, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Folding {
    Repeats,
    /// Also the pools, which cost nothing.
    Pools,
    /// Also all parts of one sort that work at one size.
    Sorts,
    /// All that works at one size.
    Sizes,
}

/// Parts that may be folded together: copies of one named block, or else layers or blocks of one motif.
#[derive(PartialEq, Eq, Hash)]
enum Sort<'a> {
    Named(&'a str),
    Block,
    Plain(Motif),
}

/// A part that might stand for the whole network.
struct Candidate {
    index: usize,
    intricacy: usize,
    /// Of all its repeats.
    cost: f64,
}

impl Diagram<'_> {
    /// The input and then the sections, folded as little as `fits` allows. It is never asked about more than `most`.
    pub fn profile(&self, most: usize, fits: impl Fn(&[Section]) -> bool) -> Vec<Section> {
        for folding in [Folding::Repeats, Folding::Pools, Folding::Sorts] {
            let runs = self.runs(folding);
            if runs.len() < most
                && let sections = self.sections(&runs)
                && fits(&sections)
            {
                return sections;
            }
        }
        let runs = self.runs(Folding::Sizes);
        let mut count = runs.len().min(most.saturating_sub(1)).max(1);
        loop {
            let joined =
                |nth: usize| runs[nth * runs.len() / count].start..runs[(nth + 1) * runs.len() / count - 1].end;
            let sections = self.sections(&(0..count.min(runs.len())).map(joined).collect_vec());
            if count == 1 || fits(&sections) {
                return sections;
            }
            count -= 1;
        }
    }

    /// Whether there is nothing to see but one block, or one run of dense layers.
    pub fn is_one_block(&self) -> bool {
        self.parts.len() == 1 || self.parts.iter().all(|part| part.motif == Motif::Dense)
    }

    /// The blocks that show the network's ideas, one of each motif: the most intricate first, and then the costliest.
    pub fn signatures(&self) -> impl Iterator<Item = Subject> {
        let mut candidates = Vec::new();
        for run in self.runs(Folding::Repeats) {
            let index = self.typical(&run);
            let part = &self.parts[index];
            let joins = self.graph.nodes[part.nodes.clone()].iter().filter(|node| node.op.is_join()).count();
            // A gate within a shortcut is as intricate as it gets: a cell with one node more is no better an example.
            let intricacy = joins.min(2) + usize::from(self.weighted_in(part) > 1);
            candidates.push(Candidate { index, intricacy, cost: self.cost(&self.nodes(&run)) });
        }
        candidates.sort_by(|a, b| b.intricacy.cmp(&a.intricacy).then(b.cost.total_cmp(&a.cost)));
        let distinct = candidates.into_iter().unique_by(|candidate| self.parts[candidate.index].motif);
        distinct.map(move |candidate| self.subject_of_part(candidate.index))
    }

    /// The index of the part that stands for some: the costliest sort's second, since the first often reshapes.
    pub(super) fn typical(&self, run: &Range<usize>) -> usize {
        let mut sorts: IndexMap<Sort<'_>, (f64, Vec<usize>)> = IndexMap::new();
        for index in run.clone() {
            let (cost, members) = sorts.entry(self.sort(&self.parts[index])).or_default();
            *cost += self.cost(&self.parts[index].nodes);
            members.push(index);
        }
        let costliest = sorts.into_values().rev().max_by(|a, b| a.0.total_cmp(&b.0));
        costliest.map_or(run.start, |(_, members)| *members.get(1).unwrap_or(&members[0]))
    }

    fn nodes(&self, run: &Range<usize>) -> Range<NodeId> {
        self.parts[run.start].nodes.start..self.parts[run.end - 1].nodes.end
    }

    fn cost(&self, nodes: &Range<NodeId>) -> f64 {
        self.costs_before[nodes.end] - self.costs_before[nodes.start]
    }

    fn shape(&self, part: &Part) -> &Shape {
        &self.graph.nodes[self.graph.last_node(part.item)].shape
    }

    fn weighted_in(&self, part: &Part) -> usize {
        self.graph.nodes[part.nodes.clone()].iter().filter(|node| node.op.is_weighted()).count()
    }

    fn sort(&self, part: &Part) -> Sort<'_> {
        match (part.item, part.motif) {
            (Item::Node(_), _) | (_, Motif::Cell | Motif::Reduction) => Sort::Plain(part.motif),
            (Item::Scope(id), _) => match &self.graph.scopes[id].head.block {
                Some(block) => Sort::Named(&block.name),
                None if self.weighted_in(part) > 1 => Sort::Block,
                None => Sort::Plain(part.motif),
            },
        }
    }

    /// The named scopes that hold more than this part, innermost first.
    pub(super) fn containers(&self, part: &Part) -> impl Iterator<Item = ScopeId> {
        let is_named = |id: &ScopeId| !self.graph.scopes[*id].head.name.is_empty();
        let is_larger = |id: &ScopeId| self.graph.scopes[*id].nodes.len() > part.nodes.len();
        self.graph.ancestors(part.item).filter(is_named).filter(is_larger)
    }

    /// Ranges of parts.
    fn runs(&self, folding: Folding) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            match runs.last_mut() {
                Some(run) if self.goes_on(&self.parts[index - 1], part, folding) => run.end = index + 1,
                _ => runs.push(index..index + 1),
            }
        }
        runs
    }

    fn goes_on(&self, before: &Part, part: &Part, folding: Folding) -> bool {
        let is_same_size = self.shape(before).size() == self.shape(part).size();
        let is_same_sort = || self.sort(before) == self.sort(part);
        if !is_same_size {
            return false;
        }
        if folding == Folding::Sizes || folding >= Folding::Pools && before.motif == Motif::Pool {
            return true;
        }
        if folding == Folding::Sorts {
            return is_same_sort();
        }
        let is_layer = self.weighted_in(part) <= 1 && part.motif != Motif::Dense;
        let changes_width = is_layer && self.shape(before) != self.shape(part);
        !changes_width && is_same_sort() && self.containers(before).next() == self.containers(part).next()
    }

    fn sections(&self, runs: &[Range<usize>]) -> Vec<Section> {
        let input = Section {
            name: "input".to_owned(),
            kind: String::new(),
            motif: Motif::Other,
            repeats: 1,
            nodes: INPUT..INPUT + 1,
            shape: self.graph.input().clone(),
            share: Some(0.0),
            height: 0.0,
            width: 0.0,
        };
        let mut sections = vec![input];
        sections.extend(runs.iter().map(|run| self.section(run)));
        let side = |section: &Section| section.shape.size()[0].max(section.shape.size()[1]) as f64;
        let tallest = sections.iter().map(side).fold(1.0, f64::max);
        let channels = |section: &Section| section.shape.channels() as f64;
        let widest = sections.iter().map(channels).fold(1.0, f64::max);
        let widest_map = sections.iter().filter(|section| side(section) > 1.0).map(channels).fold(1.0, f64::max);
        // In true proportion, all but the largest would vanish. A long flat vector must not leave the maps no width.
        for section in &mut sections {
            section.height = (side(section) / tallest).sqrt();
            section.width = (channels(section) / if side(section) > 1.0 { widest_map } else { widest }).powf(0.6);
        }
        sections
    }

    fn section(&self, run: &Range<usize>) -> Section {
        let graph = self.graph;
        let typical = &self.parts[self.typical(run)];
        let sort = self.sort(typical);
        let main =
            self.parts[run.clone()].iter().filter(|part| part.motif != Motif::Pool || typical.motif == Motif::Pool);
        let main = main.collect_vec();
        let nodes = self.nodes(run);
        let total = self.costs_before[graph.nodes.len()];
        let is_known = graph.nodes[nodes.clone()].iter().all(|node| node.cost.unknown == 0);
        Section {
            name: self.name(&main),
            kind: self.kind(typical),
            motif: typical.motif,
            repeats: if main.iter().all(|part| self.sort(part) == sort) { main.len() } else { 1 },
            shape: self.shape(&self.parts[run.end - 1]).clone(),
            share: is_known.then(|| self.cost(&nodes) / total.max(f64::MIN_POSITIVE)),
            nodes,
            height: 0.0,
            width: 0.0,
        }
    }

    pub(super) fn kind(&self, part: &Part) -> String {
        match (self.sort(part), part.item) {
            (Sort::Named(_), _) | (_, Item::Node(_)) => describe(self.graph, part.item),
            _ => part.motif.word().to_owned(),
        }
    }

    /// The scope that has these parts' weights and no others, or else the first part's name and the last's.
    pub(super) fn name(&self, parts: &[&Part]) -> String {
        let (Some(first), Some(last)) = (parts.first(), parts.last()) else { return String::new() };
        let own_name = |part: &Part| self.owner(part, part).unwrap_or(self.graph.path_of(part.item));
        match self.owner(first, last) {
            Some(path) => path.to_owned(),
            None => span(own_name(first), own_name(last)),
        }
    }

    /// The outermost named scope whose weights are those from one part to another.
    fn owner(&self, first: &Part, last: &Part) -> Option<&str> {
        let has_weights = |mut nodes: Range<NodeId>| nodes.any(|id| self.graph.nodes[id].op.is_weighted());
        let is_owner = |scope: &&Scope| {
            let has_others =
                || has_weights(scope.nodes.start..first.nodes.start) || has_weights(last.nodes.end..scope.nodes.end);
            !scope.head.name.is_empty() && scope.nodes.contains(&last.nodes.start) && !has_others()
        };
        let owner = self.graph.ancestors(first.item).map(|id| &self.graph.scopes[id]).filter(is_owner).last()?;
        has_weights(first.nodes.start..last.nodes.end).then_some(&owner.path)
    }
}

/// `inception4a` to `inception4e` as `inception4a–4e`.
fn span(first: &str, last: &str) -> String {
    if first == last {
        return first.to_owned();
    }
    let shared: usize = first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum();
    let stem = last[..shared].trim_end_matches(|letter: char| letter.is_ascii_digit());
    let rest = &last[stem.len()..];
    if rest.starts_with(|letter: char| letter.is_ascii_digit()) {
        format!("{first}–{rest}")
    } else {
        format!("{first}–{}", &last[stem.rfind('.').map_or(0, |dot| dot + 1)..])
    }
}
