//! Genotypes: how the nodes of a cell are wired. A search's weights imply one, and so does chance.

use itertools::Itertools;
use rand::seq::{IndexedRandom, index};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{Graph, Item, NodeId, ScopeKind};

/// The operation that stands for no edge at all.
pub const NO_EDGE: &str = "none";

/// States 0 and 1 are the cell's inputs, and each node makes the next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cell {
    pub nodes: Vec<CellNode>,
    /// The states that are concatenated into the output.
    pub concat: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CellNode {
    /// Each state that it reads, and through what.
    pub edges: Vec<(usize, String)>,
    /// It concatenates its edges, rather than adding them.
    pub concatenates: bool,
}

/// The normal cell, and then the reduction cell.
pub type Genotype = [Cell; 2];
pub const CELL_KINDS: [&str; 2] = ["normal", "reduce"];

/// What a search chooses among: every operation, on every edge into each of some nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Space {
    pub nodes: usize,
    pub operations: Vec<String>,
}

impl Space {
    /// Each edge's node and the state that it reads, in the order of the weights.
    pub fn edges(&self) -> impl Iterator<Item = (usize, usize)> + Clone + use<> {
        (2..2 + self.nodes).flat_map(|node| (0..node).map(move |state| (node, state)))
    }

    /// The weights of both cells: a row for each edge, and a column for each operation.
    pub fn weights_len(&self) -> usize {
        2 * self.edges().count() * self.operations.len()
    }

    /// The operations that compute something, with their columns.
    pub fn real_operations(&self) -> impl Iterator<Item = (usize, &String)> + Clone {
        self.operations.iter().enumerate().filter(|(_, name)| *name != NO_EDGE)
    }

    fn cell(&self, mut edges_of: impl FnMut(usize) -> Vec<(usize, String)>) -> Cell {
        let nodes = (2..2 + self.nodes).map(|node| CellNode { edges: edges_of(node), concatenates: false });
        Cell { nodes: nodes.collect(), concat: (2..2 + self.nodes).collect() }
    }

    /// The cell that has them all.
    pub fn full_cell(&self) -> Cell {
        self.cell(|node| {
            (0..node)
                .cartesian_product(self.real_operations())
                .map(|(state, (_, name))| (state, name.clone()))
                .collect()
        })
    }

    /// Keeps each node's two strongest edges, each with its strongest operation other than `none`.
    pub fn strongest(&self, weights: &[f32]) -> Genotype {
        let mut rows = weights.chunks_exact(self.operations.len());
        [(); 2].map(|()| {
            self.cell(|node| {
                let best = |row: &[f32]| {
                    self.real_operations().map(|(column, name)| (row[column], name)).min_by(|a, b| b.0.total_cmp(&a.0))
                };
                let edges = rows.by_ref().take(node).enumerate().filter_map(|(state, row)| Some((state, best(row)?)));
                let kept = edges.sorted_by(|(_, a), (_, b)| b.0.total_cmp(&a.0)).take(2);
                kept.map(|(state, (_, name))| (state, name.clone())).sorted().collect()
            })
        })
    }

    /// Drawn evenly from the genotypes that a search could give.
    pub fn random(&self, seed: u64) -> Genotype {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let names = self.real_operations().map(|(_, name)| name).collect_vec();
        let edges = |random: &mut dyn Rng, node: usize| {
            index::sample(random, node, 2)
                .into_iter()
                .sorted()
                .filter_map(|state| Some((state, (*names.choose(random)?).clone())))
                .collect()
        };
        [(); 2].map(|()| self.cell(|node| edges(&mut random, node)))
    }
}

impl Graph {
    /// In a network of [`Space::full_cell`]s, the last node of each operation, with the index of its weight.
    pub fn mixed_operations(&self, space: &Space) -> Vec<(NodeId, usize)> {
        let columns = space.real_operations().map(|(column, _)| column).collect_vec();
        let edges = space.edges().count();
        let of_cell = |cell: &super::Scope| {
            let is_node =
                |child: &&Item| matches!(**child, Item::Scope(id) if self.scopes[id].head.kind == ScopeKind::Parallel);
            let nodes = cell.children.iter().filter(is_node).collect_vec();
            let mut inside = nodes.iter().flat_map(|&&node| &self.nodes[self.nodes_of(node)]);
            let reduces = inside.any(|node| node.op.window().is_some_and(|window| window.stride != [1, 1]));
            let results = nodes.iter().flat_map(|&&node| self.nodes[self.last_node(node)].inputs.iter().copied());
            let first_row = if reduces { edges } else { 0 };
            let places = (0..edges)
                .cartesian_product(&columns)
                .map(|(edge, column)| (first_row + edge) * space.operations.len() + column);
            results.zip(places).collect_vec()
        };
        self.scopes.iter().filter(|scope| scope.head.kind == ScopeKind::Cell).flat_map(of_cell).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_strongest_edges_are_kept_and_never_none() {
        let space = Space { nodes: 2, operations: ["none", "a", "b"].map(String::from).into() };
        let normal = [[0.8, 0.05, 0.15], [0.2, 0.5, 0.3], [0.9, 0.06, 0.04], [0.1, 0.3, 0.6], [0.3, 0.4, 0.3]];
        let [cell, _] = space.strongest([normal, normal].as_flattened().as_flattened());
        let edges = cell
            .nodes
            .iter()
            .map(|node| node.edges.iter().map(|(state, name)| format!("{state}{name}")).join(" "))
            .collect_vec();
        assert_eq!((edges, cell.concat), (vec!["0b 1a".to_owned(), "1b 2a".to_owned()], vec![2, 3]));
        assert!(
            space
                .random(3)
                .iter()
                .flat_map(|cell| &cell.nodes)
                .all(|node| node.edges[0].0 < node.edges[1].0 && node.edges[0].1 != NO_EDGE)
        );
    }
}
