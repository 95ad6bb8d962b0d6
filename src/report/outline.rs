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
}

/// The visible rows. The first is the network itself.
pub fn rows(graph: &Graph, is_open: &dyn Fn(ScopeId) -> bool, hide_minor: bool) -> Vec<Row> {
    let root = Row { item: Item::Scope(ROOT), rails: String::new(), is_open: None };
    [vec![root], Walk { graph, is_open, hide_minor }.contents(ROOT)].concat()
}

/// Whether a scope has a row of its own. Branches are drawn by their rails instead.
pub fn has_row(graph: &Graph, scope: ScopeId) -> bool {
    let head = &graph.scopes[scope].head;
    !head.name.is_empty() && !matches!(head.kind, ScopeKind::Branch | ScopeKind::Shortcut)
}

/// Puts a rail before each row, choosing it by whether the row is the first and whether it is the last.
fn railed(mut rows: Vec<Row>, rail: impl Fn(bool, bool) -> &'static str) -> Vec<Row> {
    let count = rows.len();
    for (nth, row) in rows.iter_mut().enumerate() {
        row.rails.insert_str(0, rail(nth == 0, nth + 1 == count));
    }
    rows
}

impl Walk<'_> {
    fn item(&self, item: Item) -> Vec<Row> {
        let row = |is_open| vec![Row { item, rails: String::new(), is_open }];
        match item {
            Item::Node(id) if self.hide_minor && is_minor(&self.graph.nodes[id].op) => vec![],
            Item::Node(_) => row(None),
            Item::Scope(id) if !has_row(self.graph, id) => self.contents(id),
            Item::Scope(id) if (self.is_open)(id) => [row(Some(true)), railed(self.contents(id), |_, _| "  ")].concat(),
            Item::Scope(_) => row(Some(false)),
        }
    }

    fn contents(&self, id: ScopeId) -> Vec<Row> {
        let scope = &self.graph.scopes[id];
        let Some((&join, lanes)) = scope.children.split_last().filter(|_| scope.head.kind.is_join()) else {
            return scope.children.iter().flat_map(|&child| self.item(child)).collect();
        };
        // A lone branch runs beside the trunk, which carries the input down to the join.
        let is_fan = scope.head.kind == ScopeKind::Parallel && lanes.len() > 1;
        let lane = |&lane: &Item| {
            let is_shortcut = matches!(lane, Item::Scope(id) if self.graph.scopes[id].head.kind == ScopeKind::Shortcut);
            railed(self.item(lane), |first, last| match (first, last && is_fan) {
                _ if is_shortcut => "●│ ",
                (true, true) => "├─ ",
                (true, false) => "├╮ ",
                (false, true) => "│╰ ",
                (false, false) => "││ ",
            })
        };
        let symbols = match self.graph.nodes[self.graph.last_node(join)].op {
            Op::Concat => ["⊞╯ ", "⊞  "],
            Op::Scale => ["⊗╯ ", "⊗  "],
            _ => ["⊕╯ ", "⊕  "],
        };
        lanes.iter().flat_map(lane).chain(railed(self.item(join), |_, _| symbols[usize::from(is_fan)])).collect()
    }
}
