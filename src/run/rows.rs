//! Which runs share a row of a table and a curve of a chart: seeds of one experiment that have come to the same end.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{Run, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Outcome {
    Finished,
    Diverged,
    Failed { steps: u64 },
    Unfinished { steps: u64 },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub label: String,
    /// Places in the list of runs that the rows were made from.
    pub members: Vec<usize>,
}

fn outcome(run: &Run) -> Outcome {
    let steps = run.metrics.steps();
    match run.status {
        _ if run.has_diverged() => Outcome::Diverged,
        Status::Diverged => Outcome::Diverged,
        Status::Finished => Outcome::Finished,
        Status::Failed => Outcome::Failed { steps },
        Status::Queued | Status::Running | Status::Stopped => Outcome::Unfinished { steps },
    }
}

/// The rows of runs that [`relabel`](super::relabel) has grouped. Those of one experiment stay together, in the order
/// in which the experiments first appear.
pub fn rows(runs: &[&Run]) -> Vec<Row> {
    let mut groups = IndexMap::<_, IndexMap<Outcome, Vec<usize>>>::new();
    for (index, run) in runs.iter().enumerate() {
        groups.entry(run.row_key).or_default().entry(outcome(run)).or_default().push(index);
    }
    let mut rows = Vec::new();
    let mut uses = HashMap::<&str, usize>::new();
    for (key, outcomes) in groups {
        let is_split = outcomes.len() > 1;
        let first = runs[outcomes[0][0]];
        let used = uses.entry(&first.label).or_default();
        *used += 1;
        let name = match key.repeat {
            1.. if *used > 1 => format!("{}, repeat {}", first.label, key.repeat + 1),
            _ => first.label.clone(),
        };
        for (outcome, members) in outcomes {
            let label = match (outcome, &members[..]) {
                _ if !is_split => name.clone(),
                (Outcome::Finished, _) => name.clone(),
                (_, &[only]) => format!("{name}, seed {}", runs[only].settings.seed),
                (Outcome::Diverged, _) => format!("{name}, diverged"),
                (Outcome::Failed { .. }, _) => format!("{name}, failed"),
                (Outcome::Unfinished { .. }, _) => format!("{name}, unfinished"),
            };
            rows.push(Row { label, members });
        }
    }
    rows
}
