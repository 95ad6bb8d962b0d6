//! The tree and the table: what is folded, filtered and sorted, and the one selection that they share.

use std::collections::HashSet;

use anyhow::{Context, Result};

use crate::app::{Motion, Shown};
use crate::graph::{Graph, Item, NodeId, ROOT, ScopeKind};
use crate::report::diagram::Diagram;
use crate::report::layers::{Cells, Column, is_minor};
use crate::report::numbers::Numbers;
use crate::report::outline::{self, Row, has_row};

/// A network of no more layers than this opens unfolded.
const SMALL: usize = 24;

#[derive(Clone)]
pub struct Outline {
    pub selected: Item,
    pub rows: Vec<Row>,
    /// The table's rows.
    pub layers: Vec<NodeId>,
    pub columns: Vec<Column>,
    pub sort: Option<Column>,
    pub filter: String,
    pub query: String,
    pub hides_minor: bool,
    /// By name, so that folds outlive a change to the network.
    pub(in crate::app) open: HashSet<String>,
}

impl Outline {
    /// Unfolds as far as the first shortcut or branch, which is usually the network's idea.
    pub(in crate::app) fn new(graph: &Graph) -> Self {
        let is_interesting = |kind: ScopeKind| kind.is_join() || kind == ScopeKind::Cell;
        let first = graph.scopes.iter().position(|scope| is_interesting(scope.head.kind));
        let first = first
            .or_else(|| graph.scopes.iter().rposition(|scope| scope.head.block.is_some() && scope.nodes.start < 12));
        let unfolded: Vec<_> = match first {
            _ if graph.nodes.len() <= SMALL => (0..graph.scopes.len()).collect(),
            Some(scope) => graph.ancestors(Item::Scope(scope)).chain([scope]).collect(),
            None => (1..graph.scopes.len()).filter(|&scope| has_row(graph, scope)).take(1).collect(),
        };
        let mut outline = Self {
            selected: Item::Scope(ROOT),
            rows: Vec::new(),
            layers: Vec::new(),
            columns: Column::USUAL.into(),
            sort: None,
            filter: String::new(),
            query: String::new(),
            hides_minor: false,
            open: unfolded.into_iter().map(|scope| graph.scopes[scope].path.clone()).collect(),
        };
        outline.rebuild(Cells { graph, fields: &[], timing: None, numbers: Numbers::Exact });
        outline
    }

    fn rebuild(&mut self, cells: Cells<'_>) {
        let graph = cells.graph;
        self.rows = outline::rows(graph, &|scope| self.open.contains(&graph.scopes[scope].path), self.hides_minor);
        let is_shown = |&id: &NodeId| {
            !(self.hides_minor && is_minor(&graph.nodes[id].op))
                && (self.filter.is_empty() || cells.matches(Item::Node(id), &self.filter))
        };
        self.layers = (1..graph.nodes.len()).filter(is_shown).collect();
        if let Some(column) = self.sort {
            cells.sort(&mut self.layers, column);
        }
    }

    pub(in crate::app) fn change(&mut self, shown: &Shown, change: impl FnOnce(&mut Self)) {
        change(self);
        self.rebuild(shown.cells(Numbers::Exact));
    }

    /// Keeps the selection in a changed network, or the nearest block around it that is still there.
    pub(in crate::app) fn carry_over(&mut self, old: &Graph, shown: &Shown) {
        let mut around = [self.selected].into_iter().chain(old.ancestors(self.selected).map(Item::Scope));
        let selected = around.find_map(|item| shown.network.graph.find(old.path_of(item))).unwrap_or(Item::Scope(ROOT));
        self.change(shown, |outline| outline.selected = selected);
    }

    /// With no choice, hides the batch norm and activation rows if they show, and shows them if not.
    pub(in crate::app) fn hide_minor(&mut self, shown: &Shown, is_hidden: Option<bool>) {
        self.change(shown, |outline| outline.hides_minor = is_hidden.unwrap_or(!outline.hides_minor));
    }

    /// The layer's name always shows.
    pub(in crate::app) fn show_columns(&mut self, is_wanted: impl Fn(Column) -> bool) {
        self.columns = Column::ALL.into_iter().filter(|&column| column == Column::Layer || is_wanted(column)).collect();
    }

    /// Drops the filter and the query, and says whether there was either.
    pub(in crate::app) fn clear_words(&mut self, shown: &Shown) -> bool {
        let had_words = !self.filter.is_empty() || !self.query.is_empty();
        self.query.clear();
        self.change(shown, |outline| outline.filter.clear());
        had_words
    }

    /// With no column, goes on to the next that holds numbers, and at last back to the network's order.
    pub(in crate::app) fn sort_by(&mut self, column: Option<Column>) {
        let mut after = self.columns.iter().copied().filter(|column| {
            !matches!(column, Column::Layer | Column::Type | Column::Output | Column::Share | Column::ParamShare)
        });
        self.sort =
            column.or_else(|| after.find(|&other| self.sort.is_none_or(|current| other as usize > current as usize)));
    }

    /// The row of the selection, or of the folded block or the layer before that stands for it.
    pub fn tree_index(&self, graph: &Graph) -> usize {
        let first = graph.nodes_of(self.selected).start;
        let upto = &self.rows[..self.rows.partition_point(|row| graph.nodes_of(row.item).start <= first)];
        let mut same_start = upto.iter().rev().take_while(|row| graph.nodes_of(row.item).start == first);
        upto.len().saturating_sub(1 + same_start.position(|row| row.item == self.selected).unwrap_or(0))
    }

    /// The table's first row within the selection, or else the nearest to it.
    pub fn table_index(&self, graph: &Graph) -> usize {
        let nodes = graph.nodes_of(self.selected);
        let distance = |id: NodeId| if nodes.contains(&id) { 0 } else { id.abs_diff(nodes.start) };
        self.layers.iter().enumerate().min_by_key(|(_, id)| distance(**id)).map_or(0, |(index, _)| index)
    }

    pub(in crate::app) fn go_in_table(&mut self, shown: &Shown, motion: Motion) {
        let index = self.table_index(&shown.network.graph);
        // From a block, the first step down lands on its first layer.
        let is_on_row = self.layers.get(index).is_some_and(|&id| Item::Node(id) == self.selected);
        match motion
            .moved(index, self.layers.len())
            .map(|moved| if is_on_row || motion != Motion::Down { moved } else { index })
        {
            Some(index) => self.selected = self.layers.get(index).map_or(self.selected, |&id| Item::Node(id)),
            None if matches!(motion, Motion::Enter | Motion::Right) => self.reveal(shown, self.selected),
            None => self.go_in_tree(shown, motion),
        }
    }

    pub(in crate::app) fn go_in_tree(&mut self, shown: &Shown, motion: Motion) {
        let graph = &*shown.network.graph;
        let index = self.tree_index(graph);
        let Row { item, is_open, .. } = self.rows[index];
        let path = graph.path_of(item).to_owned();
        let outermost = |item| graph.ancestors(item).filter(|&scope| has_row(graph, scope));
        self.selected = item;
        match (motion, is_open) {
            (Motion::More, _) => self
                .change(shown, |outline| outline.open = graph.scopes.iter().map(|scope| scope.path.clone()).collect()),
            (Motion::Less, _) => {
                self.selected = outermost(item).last().map_or(item, Item::Scope);
                self.change(shown, |outline| outline.open.clear());
            }
            (Motion::Right | Motion::Enter, Some(false)) => self.change(shown, |outline| _ = outline.open.insert(path)),
            (Motion::Left | Motion::Enter, Some(true)) => self.change(shown, |outline| _ = outline.open.remove(&path)),
            (Motion::Left, _) => self.selected = Item::Scope(outermost(item).next().unwrap_or(ROOT)),
            (Motion::Right, Some(true)) => self.go_in_tree(shown, Motion::Down),
            _ => self.selected = self.rows[motion.moved(index, self.rows.len()).unwrap_or(index)].item,
        }
    }

    /// Up and down go from block to block, and left and right from layer to layer.
    pub(in crate::app) fn go_in_diagram(&mut self, shown: &Shown, motion: Motion) {
        let graph = &*shown.network.graph;
        let diagram = Diagram::new(graph);
        let next = match motion {
            Motion::Up => diagram.next_part(self.selected, false).or(Some(Item::Scope(ROOT))),
            Motion::Down => diagram.next_part(self.selected, true),
            Motion::Left => diagram.next_layer(self.selected, false),
            Motion::Right => diagram.next_layer(self.selected, true),
            _ => return self.go_in_tree(shown, motion),
        };
        self.reveal(shown, next.unwrap_or(self.selected));
    }

    /// Selects an item, and unfolds the blocks around it.
    pub(in crate::app) fn reveal(&mut self, shown: &Shown, item: Item) {
        let graph = &shown.network.graph;
        self.selected = item;
        let open_before = self.open.len();
        self.open.extend(graph.ancestors(item).map(|scope| graph.scopes[scope].path.clone()));
        if self.open.len() != open_before {
            self.rebuild(shown.cells(Numbers::Exact));
        }
    }

    /// Goes to what a new query names, or to the next layer that matches the query.
    pub(in crate::app) fn find(&mut self, shown: &Shown, query: Option<String>, backward: bool) -> Result<()> {
        let cells = shown.cells(Numbers::Exact);
        let is_new = query.is_some();
        self.query = query.unwrap_or_else(|| self.query.clone());
        if self.query.is_empty() {
            return Ok(());
        }
        let count = cells.graph.nodes.len();
        let from = cells.graph.nodes_of(self.selected).start;
        let skip = usize::from(!is_new && matches!(self.selected, Item::Node(_)) || backward);
        let order =
            (skip..=count).map(|step| if backward { (from + count - step) % count } else { (from + step) % count });
        let is_shown = |id: NodeId| id > 0 && !(self.hides_minor && is_minor(&cells.graph.nodes[id].op));
        let matching = order.filter(|&id| is_shown(id)).map(Item::Node).find(|&item| cells.matches(item, &self.query));
        let found = cells.graph.find(&self.query).filter(|_| is_new).or(matching);
        self.reveal(shown, found.with_context(|| format!("no layer matches `{}`", self.query))?);
        Ok(())
    }
}
