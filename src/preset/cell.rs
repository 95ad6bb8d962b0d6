//! Cells: two inputs, and nodes wired by a genotype or, for a search, by every operation at once.

use itertools::Itertools;
use minijinja::Value;

use super::args::Args;
use super::expand::Expander;
use crate::expr::as_list;
use crate::graph::{Bias, Cell, CellNode, Conv, NodeId, Norm, Op, ScopeHead, ScopeKind, Space, Window};
use crate::yaml::Result;

const MAX_SEARCH_NODES: usize = 12;

/// A search space, if `value` is one: `{nodes: COUNT, operations: [...]}`.
pub(super) fn read_space(value: &Value) -> Option<std::result::Result<Space, String>> {
    let operations = as_list(&value.get_attr("operations").ok()?)?.iter().map(Value::to_string).unique().collect();
    let nodes = value.get_attr("nodes").ok().and_then(|nodes| nodes.as_usize());
    let Some(nodes @ 1..=MAX_SEARCH_NODES) = nodes else {
        return Some(Err(format!("a search has from 1 to {MAX_SEARCH_NODES} nodes")));
    };
    let space = Space { nodes, operations };
    if space.real_operations().count() == 0 {
        return Some(Err("a search needs an operation other than `none`".to_owned()));
    }
    Some(Ok(space))
}

pub(super) fn read_cell(value: &Value) -> std::result::Result<Cell, String> {
    let list = |key: &str| value.get_attr(key).ok().as_ref().and_then(as_list).filter(|items| !items.is_empty());
    let shape = "[input a, input b, operation a, operation b, add or concat]";
    let rows = list("nodes").ok_or_else(|| format!("a genotype needs `nodes`, each {shape}"))?;
    let state = |value: &Value, states: usize, reader: &str| {
        let index = value.as_usize().filter(|&index| index < states);
        index.ok_or_else(|| format!("{reader} can read states 0 to {}, not {value}", states - 1))
    };
    let mut nodes = Vec::new();
    for (number, row) in (2..).zip(&rows) {
        let row = as_list(row).unwrap_or_default();
        let reader = format!("node {number}");
        let combine = if row.len().is_multiple_of(2) { Some("add") } else { row.last().and_then(Value::as_str) };
        if row.len() < 2 || !matches!(combine, Some("add" | "concat")) {
            return Err(format!("{reader} must be {shape}"));
        }
        let (inputs, operations) = row.split_at(row.len() / 2);
        let edges = inputs
            .iter()
            .zip(operations)
            .map(|(input, op)| state(input, number, &reader).map(|state| (state, op.to_string())));
        nodes.push(CellNode { edges: edges.try_collect()?, concatenates: combine == Some("concat") });
    }
    let states = 2 + nodes.len();
    let concat = match list("concat") {
        Some(chosen) => chosen.iter().map(|index| state(index, states, "`concat`")).try_collect()?,
        None => (2..states).collect(),
    };
    Ok(Cell { nodes, concat })
}

impl Expander<'_> {
    pub(super) fn cell(&mut self, args: &Args<'_>, name: &str) -> Result<()> {
        let written = args.need("genotype")?;
        let value = written.value()?;
        let wrong = |message| written.yaml.error(message);
        let space = read_space(&value).transpose().map_err(wrong)?;
        let cell = space.as_ref().map_or_else(|| read_cell(&value), |space| Ok(space.full_cell())).map_err(wrong)?;
        let inputs = [self.last_cell_input.unwrap_or(self.last), self.last];
        // A search finds its operations by their places, so no edit may move them.
        let set_aside = space.as_ref().map(|_| std::mem::take(&mut self.edits));
        self.scoped(ScopeHead::new(name, ScopeKind::Cell), |this| {
            let mut states = Vec::new();
            for (key, input) in ["input0", "input1"].into_iter().zip(inputs) {
                this.last = input;
                if let Some(layers) = args.yaml.get(key) {
                    this.named_list(layers, args.env, Some(key.to_owned()))?;
                }
                states.push(this.last);
            }
            for node in &cell.nodes {
                let name = this.name_or(Some(format!("node{}", states.len())), "", args.place)?;
                this.scoped(ScopeHead::new(name, ScopeKind::Parallel), |this| {
                    this.cell_node(node, &states, space.is_some(), args)
                })?;
                states.push(this.last);
            }
            this.meet(Op::Concat, &cell.concat.iter().map(|&state| states[state]).collect_vec(), args)
        })?;
        if let Some(edits) = set_aside {
            self.edits = edits;
        }
        self.last_cell_input = Some(inputs[1]);
        self.space = space.or(self.space.take());
        Ok(())
    }

    fn cell_node(&mut self, node: &CellNode, states: &[NodeId], is_mixed: bool, args: &Args<'_>) -> Result<()> {
        let edge = args.need("edge")?.yaml;
        let mut results = Vec::new();
        for (index, (state, op)) in node.edges.iter().enumerate() {
            self.last = states[*state];
            let env = args.env.with([("state", Value::from(*state)), ("op", op.as_str().into())]);
            let name = match node.edges[..index].iter().filter(|(earlier, _)| earlier == state).count() {
                0 => format!("from{state}"),
                again => format!("from{state}_{}", again + 1),
            };
            self.scoped(ScopeHead::new("", ScopeKind::Branch), |this| {
                this.named_list(edge, &env, Some(name.clone()))?;
                if is_mixed { this.end_in_a_scale(&name, states[*state], args) } else { Ok(()) }
            })?;
            results.push(self.last);
        }
        self.meet(if node.concatenates { Op::Concat } else { Op::Add }, &results, args)
    }

    /// A search weights an operation by setting its last layer's scale, so each must end in one. As in DARTS, a pool
    /// gets a batch norm; a skip, which must stay unnormalised, gets a 1×1 depthwise convolution.
    fn end_in_a_scale(&mut self, name: &str, input: NodeId, args: &Args<'_>) -> Result<()> {
        let channels = self.shape().channels();
        let scale = match self.builder.op(self.last) {
            _ if self.last == input => Op::Conv(Conv::new(channels, Window::POINT, channels, Bias::fixed(false))),
            Op::BatchNorm(_) => return Ok(()),
            _ => Op::BatchNorm(Norm::default()),
        };
        self.add(&format!("{name}_scale"), scale, &[self.last], args.place)
    }
}
