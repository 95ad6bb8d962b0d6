//! Cells: two inputs, and nodes wired by a genotype.

use minijinja::Value;

use super::args::Args;
use super::expand::Expander;
use crate::expr::as_list;
use crate::graph::{NodeId, Op, ScopeHead, ScopeKind};
use crate::yaml::Result;

/// Which earlier states each node reads, through which operations, and which states make the output.
struct Genotype {
    nodes: Vec<CellNode>,
    concat: Vec<usize>,
}

struct CellNode {
    edges: Vec<(usize, Value)>,
    combine: Op,
}

impl Genotype {
    fn read(value: &Value) -> std::result::Result<Self, String> {
        let list = |key: &str| value.get_attr(key).ok().as_ref().and_then(as_list);
        let rows = list("nodes").filter(|rows| !rows.is_empty());
        let rows =
            rows.ok_or("a genotype needs `nodes`, each [input a, input b, operation a, operation b, combine]")?;
        let state = |value: &Value, states: usize, reader: &str| {
            let index = value.as_usize().filter(|&index| index < states);
            index.ok_or_else(|| format!("{reader} can read states 0 to {}, not {value}", states - 1))
        };
        let mut nodes = Vec::new();
        for (number, row) in (2..).zip(&rows) {
            let (row, reader) = (as_list(row).unwrap_or_default(), format!("node {number}"));
            let combine = match row.last().and_then(Value::as_str) {
                _ if row.len() % 2 == 0 => Some(Op::Add),
                Some("add") => Some(Op::Add),
                Some("concat") => Some(Op::Concat),
                _ => None,
            };
            let shape = "[input a, input b, operation a, operation b, add or concat]";
            let combine = combine.filter(|_| row.len() >= 2).ok_or_else(|| format!("{reader} must be {shape}"))?;
            let (inputs, operations) = row.split_at(row.len() / 2);
            let edges =
                inputs.iter().zip(operations).map(|(input, op)| Ok((state(input, number, &reader)?, op.clone())));
            nodes.push(CellNode { edges: edges.collect::<std::result::Result<_, String>>()?, combine });
        }
        let states = 2 + nodes.len();
        let concat = match list("concat") {
            Some(chosen) => {
                chosen.iter().map(|index| state(index, states, "`concat`")).collect::<std::result::Result<_, _>>()?
            }
            None => (2..states).collect(),
        };
        Ok(Self { nodes, concat })
    }
}

impl Expander<'_> {
    pub(super) fn cell(&mut self, args: &Args<'_>, name: Option<String>) -> Result<()> {
        let written = args.need("genotype")?;
        let genotype = Genotype::read(&written.value()?).map_err(|message| written.yaml.error(message))?;
        let inputs = [self.last_cell_input.unwrap_or(self.last), self.last];
        let name = name.or_else(|| self.names().holds_joins.then(String::new));
        let name = self.name_or(name, "cell", args.place)?;
        self.scoped(ScopeHead::new(name, ScopeKind::Cell), |this| {
            let mut states = Vec::new();
            for (key, input) in ["input0", "input1"].into_iter().zip(inputs) {
                this.last = input;
                args.yaml.get(key).map_or(Ok(()), |layers| this.named_list(layers, args.env, Some(key.to_owned())))?;
                states.push(this.last);
            }
            for node in &genotype.nodes {
                let name = this.name_or(Some(format!("node{}", states.len())), "", args.place)?;
                this.scoped(ScopeHead::new(name, ScopeKind::Parallel), |this| this.cell_node(node, &states, args))?;
                states.push(this.last);
            }
            this.meet(Op::Concat, &genotype.concat.iter().map(|&state| states[state]).collect::<Vec<_>>(), args)
        })?;
        self.last_cell_input = Some(inputs[1]);
        Ok(())
    }

    fn cell_node(&mut self, node: &CellNode, states: &[NodeId], args: &Args<'_>) -> Result<()> {
        let (edge, mut results) = (args.need("edge")?.yaml, Vec::new());
        for (index, (state, op)) in node.edges.iter().enumerate() {
            self.last = states[*state];
            let env = args.env.with([("state", Value::from(*state)), ("op", op.clone())]);
            let again = node.edges[..index].iter().filter(|(earlier, _)| earlier == state).count();
            let name = if again == 0 { format!("from{state}") } else { format!("from{state}_{}", again + 1) };
            self.scoped(ScopeHead::new("", ScopeKind::Branch), |this| this.named_list(edge, &env, Some(name)))?;
            results.push(self.last);
        }
        self.meet(node.combine.clone(), &results, args)
    }
}
