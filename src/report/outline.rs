//! The network as a foldable tree, with rails for its shortcuts and branches.

use super::layers::is_minor;
use crate::graph::{Graph, Item, Op, ROOT, ScopeId, ScopeKind};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub item: Item,
    /// The indentation and the rails, in characters that are one cell wide.
    pub rails: String,
    /// `None` for a layer, which cannot fold.
    pub is_open: Option<bool>,
}

struct Walk<'a> {
    graph: &'a Graph,
    is_open: &'a dyn Fn(ScopeId) -> bool,
    hide_minor: bool,
    /// What goes before every row of the scope being walked.
    rails: String,
    rows: Vec<Row>,
}

/// The visible rows. The first is the network itself.
pub fn rows(graph: &Graph, is_open: &dyn Fn(ScopeId) -> bool, hide_minor: bool) -> Vec<Row> {
    let mut walk = Walk { graph, is_open, hide_minor, rails: String::new(), rows: Vec::new() };
    walk.push(Item::Scope(ROOT), None);
    walk.contents(ROOT);
    walk.rows
}

/// Whether a scope has a row of its own. Branches are drawn by their rails instead.
pub fn has_row(graph: &Graph, scope: ScopeId) -> bool {
    let head = &graph.scopes[scope].head;
    !head.name.is_empty() && !matches!(head.kind, ScopeKind::Branch | ScopeKind::Shortcut)
}

/// The sign for where branches meet.
pub fn symbol(join: &Op) -> char {
    if *join == Op::Concat {
        '⊞'
    } else if *join == Op::Scale {
        '⊗'
    } else {
        '⊕'
    }
}

impl Walk<'_> {
    fn push(&mut self, item: Item, is_open: Option<bool>) {
        self.rows.push(Row { item, rails: self.rails.clone(), is_open });
    }

    /// Adds what `walk` finds behind one more rail, and gives those rows.
    fn behind(&mut self, rail: &str, walk: impl FnOnce(&mut Self)) -> &mut [Row] {
        let first = self.rows.len();
        let outer = self.rails.len();
        self.rails.push_str(rail);
        walk(self);
        self.rails.truncate(outer);
        &mut self.rows[first..]
    }

    fn item(&mut self, item: Item) {
        match item {
            Item::Node(id) if self.hide_minor && is_minor(&self.graph.nodes[id].op) => {}
            Item::Node(_) => self.push(item, None),
            Item::Scope(id) if !has_row(self.graph, id) => self.contents(id),
            Item::Scope(id) if (self.is_open)(id) => {
                self.push(item, Some(true));
                self.behind("  ", |walk| walk.contents(id));
            }
            Item::Scope(_) => self.push(item, Some(false)),
        }
    }

    fn contents(&mut self, id: ScopeId) {
        let scope = &self.graph.scopes[id];
        let Some((&join, lanes)) = scope.children.split_last().filter(|_| scope.head.kind.is_join()) else {
            for &child in &scope.children {
                self.item(child);
            }
            return;
        };
        // A lone branch runs beside the trunk, which carries the input down to the join.
        let is_fan = scope.head.kind == ScopeKind::Parallel && lanes.len() > 1;
        for &lane in lanes {
            self.lane(lane, is_fan);
        }
        let symbol = symbol(&self.graph.nodes[self.graph.last_node(join)].op);
        let rail = if is_fan { format!("{symbol}  ") } else { format!("{symbol}╯ ") };
        self.behind(&rail, |walk| walk.item(join));
    }

    fn lane(&mut self, lane: Item, is_fan: bool) {
        const MIDDLE: &str = "││ ";
        if matches!(lane, Item::Scope(id) if self.graph.scopes[id].head.kind == ScopeKind::Shortcut) {
            self.behind("●│ ", |walk| walk.item(lane));
            return;
        }
        let place = self.rails.len()..self.rails.len() + MIDDLE.len();
        let mark = |row: &mut Row, rail: &str| row.rails.replace_range(place.clone(), rail);
        match self.behind(MIDDLE, |walk| walk.item(lane)) {
            [] => {}
            [only] if is_fan => mark(only, "├─ "),
            [first, .., last] if is_fan => {
                mark(first, "├╮ ");
                mark(last, "│╰ ");
            }
            [first, ..] => mark(first, "├╮ "),
        }
    }
}
