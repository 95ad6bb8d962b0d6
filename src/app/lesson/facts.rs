//! What a lesson's text and expectations can ask about: the live network, its runs and the lab.

use itertools::Itertools;
use minijinja::{Error, ErrorKind, Value};

use crate::app::{State, Trained, word};
use crate::expr::{Env, number};
use crate::graph::{Graph, Item};
use crate::model::{Model, Order, Use};
use crate::report::numbers::{Numbers, percent};
use crate::report::runs::{self, Spread};
use crate::report::wiring::wirings;
use crate::run::{Run, assignment};
use crate::{preset, text};

pub const NAMES: [&str; 13] =
    ["net", "layer", "run", "runs", "lab", "wiring", "sorted", "price", "count", "short", "figure", "percent", "times"];

fn failure(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("{reason:#}"))
}

/// The order as it was opened, or a built-in preset, changed by `KEY=VALUE` words; with no words, the one on show.
fn variant(shown: &Order, opened: &Order, words: &str) -> anyhow::Result<Order> {
    let mut order = if words.is_empty() { shown.clone() } else { opened.clone() };
    for word in words.split_whitespace().filter(|word| *word != "baseline") {
        match assignment(word) {
            Ok((key, value)) => order.assign(&key, &value)?,
            Err(_) if preset::built_in_file(word).is_some() => {
                order = Order { training: order.training, ..Order::new(Model::open(word, None)?) }
            }
            Err(message) => anyhow::bail!(message),
        }
    }
    Ok(order)
}

fn counts(graph: &Graph, item: Item) -> Vec<(&'static str, Value)> {
    let (cost, last) = (graph.cost_of(item), graph.last_node(item));
    let [channels, height, _] = graph.nodes[last].shape.chw();
    let field = graph.fields()[last].map_or(0, |field| field.size[0]);
    let linear: Vec<_> = graph.nodes[graph.nodes_of(item)]
        .iter()
        .filter(|node| matches!(node.op, crate::graph::Op::Linear(_)))
        .map(|node| node.cost)
        .collect();
    let figures = [
        ("params", cost.params),
        ("macs", cost.macs),
        ("linear_params", linear.iter().map(|cost| cost.params).sum()),
        ("linear_macs", linear.iter().map(|cost| cost.macs).sum()),
        ("activations", cost.activations),
        ("channels", channels as u64),
        ("size", height as u64),
        ("field", field),
        ("depth", graph.depth() as u64),
    ];
    figures.into_iter().map(|(name, figure)| (name, figure.into())).collect()
}

/// The mean over seeds of what has been measured so far.
fn measured(seeds: &[&Run]) -> Value {
    let mean = |of: &dyn Fn(&Run) -> Option<f64>| {
        Spread::of(seeds.iter().filter_map(|run| of(run))).map(|spread| Value::from(spread.mean))
    };
    let at_start = |last: bool, of: fn(&crate::run::LayerStatistics) -> f32| {
        mean(&|run| {
            run.metrics
                .snapshots
                .first()
                .and_then(|start| start.layers.get(if last { start.layers.len().checked_sub(2)? } else { 0 }))
                .map(|layer| of(layer).into())
        })
    };
    let faults = seeds[0].reading().map(|reading| reading.faults.into_iter().map(word).collect_vec());
    let figures = [
        ("loss", runs::loss(seeds).map(|loss| loss.mean.into())),
        ("accuracy", runs::accuracy(seeds).map(|accuracy| accuracy.mean.into())),
        ("lowest", runs::accuracy(seeds).map(|accuracy| accuracy.low.into())),
        ("highest", runs::accuracy(seeds).map(|accuracy| accuracy.high.into())),
        ("seconds", mean(&|run| Some(run.metrics.seconds()))),
        ("steps", Some(seeds[0].metrics.steps().into())),
        ("params", Some(seeds[0].header.params.into())),
        ("macs", Some(seeds[0].header.macs.into())),
        ("diverged", Some(runs::divergence(seeds).is_some().into())),
        ("faults", faults.map(Value::from)),
        ("first_gradient", at_start(false, |layer| layer.gradient)),
        ("last_gradient", at_start(true, |layer| layer.gradient)),
        ("first_spread", at_start(false, |layer| layer.spread)),
        ("last_spread", at_start(true, |layer| layer.spread)),
    ];
    Value::from_pairs(figures.into_iter().filter_map(|(name, value)| Some((name, value?))))
}

impl State {
    pub(super) fn facts(&self) -> Env {
        let (shown, opened, data, edits) =
            (self.shown.order.clone(), self.baseline.clone(), self.data_shape(&self.shown.order), self.edits);
        let order = move |words: Option<&str>| variant(&shown, &opened, words.unwrap_or_default());
        let (order_of_net, order_of_run) = (order.clone(), order);
        let graph = move |words: Option<&str>| {
            order_of_net(words)
                .and_then(|order| order.resolve(data, Use::Showing))
                .map(|(network, _)| network.graph)
                .map_err(failure)
        };
        let graph_of_layer = graph.clone();
        let net = move |words: Option<&str>| {
            graph(words).map(|graph| Value::from_pairs(counts(&graph, Item::Scope(crate::graph::ROOT))))
        };
        let layer = move |path: &str, words: Option<&str>| {
            let graph = graph_of_layer(words)?;
            Ok::<_, Error>(Value::from_pairs(counts(
                &graph,
                graph.find(path).ok_or_else(|| failure(format!("there is no layer `{path}`")))?,
            )))
        };
        let rows = self.runs.rows().into_iter().map(|row| row.into_iter().map(|entry| &entry.run).collect_vec());
        let rows = rows
            .map(|seeds| (seeds.iter().map(|run| run.traits.clone()).collect_vec(), measured(&seeds)))
            .collect_vec();
        let all = rows.iter().map(|(_, facts)| facts.clone()).collect_vec();
        let run = move |words: Option<&str>| {
            let traits =
                order_of_run(words).and_then(|order| Trained::new(&order, data, edits)).map_err(failure)?.traits;
            rows.iter()
                .find(|(seeds, _)| seeds.contains(&traits))
                .map(|(_, facts)| facts.clone())
                .ok_or_else(|| failure("that run has not been trained"))
        };

        let lab = &self.lab;
        let outputs = (0..lab.positions()).map(|position| number(lab.output(position).into())).collect_vec();
        let lab = Value::from_pairs([
            ("size", Value::from(lab.output_size()[0])),
            ("position", Value::from(lab.position + 1)),
            ("sum", outputs[lab.position].clone()),
            ("outputs", outputs.into()),
        ]);
        let chosen = wirings(self.lab.groups).get(self.inside.chosen).map_or("", |wiring| wiring.name);
        let wiring = wirings(self.lab.groups).into_iter().map(|wiring| {
            (
                wiring.name,
                Value::from_pairs([("reach", wiring.reach[0].count_ones() as usize), ("weights", wiring.weights)]),
            )
        });
        let values = [
            Value::from_function(net),
            Value::from_function(layer),
            Value::from_function(run),
            all.into(),
            lab,
            Value::from_pairs(wiring.chain([("chosen", chosen.into())])),
            self.outline.sort.map(word).unwrap_or_default().into(),
            word(self.chart.price).into(),
            Value::from_function(|count: f64| Numbers::Exact.count(count as u64)),
            Value::from_function(|count: f64| Numbers::Short.count(count as u64)),
            Value::from_function(text::figure),
            Value::from_function(|share: f64| {
                if (0.1..0.99).contains(&share) { format!("{:.0}%", 100.0 * share) } else { percent(share) }
            }),
            Value::from_function(|ratio: f64| format!("{ratio:.0$}", usize::from(ratio < 9.95))),
        ];
        Env::default().with(NAMES.into_iter().zip(values))
    }
}
