//! What a lesson's text and expectations can ask about: the live network, its runs and the lab.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use minijinja::{Error, ErrorKind, Value};

use crate::app::data_shapes::DataShapes;
use crate::app::{State, Workbench, word};
use crate::digest::Digest;
use crate::expr::{Env, number};
use crate::graph::{Cost, Graph, Item, Op, ROOT};
use crate::model::{Model, RunSpec, Use};
use crate::report::numbers::{Numbers, percent};
use crate::report::runs::{self, Spread};
use crate::report::wiring::wirings;
use crate::run::{LayerStatistics, Run, assignment};
use crate::{preset, text};

pub const NAMES: [&str; 13] =
    ["net", "layer", "run", "runs", "lab", "wiring", "sorted", "price", "count", "short", "figure", "percent", "times"];

fn failure(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("{reason:#}"))
}

/// The networks that the lesson's words have named. The text is filled in after every event, so each is built once.
#[derive(Default)]
pub struct Variants(Option<Arc<Built>>);

struct Built {
    baseline: RunSpec,
    data: DataShapes,
    graphs: Mutex<HashMap<String, Result<Arc<Graph>, String>>>,
    requests: Mutex<HashMap<String, Result<Digest, String>>>,
}

impl Variants {
    fn of(&mut self, bench: &Workbench) -> Arc<Built> {
        self.0.take_if(|built| !built.baseline.is_same(&bench.baseline) || built.data.len() != bench.data.len());
        let new = || {
            let baseline = bench.baseline.clone();
            Arc::new(Built { baseline, data: bench.data.clone(), graphs: Mutex::default(), requests: Mutex::default() })
        };
        self.0.get_or_insert_with(new).clone()
    }
}

fn remembered<T: Clone>(
    known: &Mutex<HashMap<String, Result<T, String>>>,
    words: &str,
    work_out: impl FnOnce() -> anyhow::Result<T>,
) -> Result<T, Error> {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    let found = known.entry(words.to_owned()).or_insert_with(|| work_out().map_err(|error| format!("{error:#}")));
    found.clone().map_err(failure)
}

impl Built {
    /// The network as it was opened, or a built-in preset, changed by `KEY=VALUE` words.
    fn spec(&self, words: &str) -> anyhow::Result<RunSpec> {
        let mut spec = self.baseline.clone();
        for word in words.split_whitespace().filter(|word| *word != "baseline") {
            match assignment(word) {
                Ok((key, value)) => spec.assign(&key, &value)?,
                Err(_) if preset::built_in_file(word).is_some() => {
                    spec = RunSpec { settings: spec.settings, ..RunSpec::new(Model::open(word, None)?) }
                }
                Err(message) => anyhow::bail!(message),
            }
        }
        Ok(spec)
    }

    fn graph(&self, words: &str) -> Result<Arc<Graph>, Error> {
        remembered(&self.graphs, words, || Ok(self.data.network(&self.spec(words)?, Use::Showing)?.0.graph))
    }

    fn request(&self, words: &str) -> Result<Digest, Error> {
        remembered(&self.requests, words, || {
            let spec = self.spec(words)?;
            let (network, _) = self.data.network(&spec, Use::Training)?;
            Ok(spec.resolve_as(network)?.request())
        })
    }
}

fn counts(graph: &Graph, item: Item) -> Value {
    let cost = graph.cost_of(item);
    let last = graph.last_node(item);
    let [channels, height, _] = graph.nodes[last].shape.chw();
    let field = graph.fields()[last].map_or(0, |field| field.size[0]);
    let nodes = graph.nodes[graph.nodes_of(item)].iter();
    let linear: Cost = nodes.filter(|node| matches!(node.op, Op::Linear(_))).map(|node| node.cost).sum();
    Value::from_pairs([
        ("params", cost.params),
        ("macs", cost.macs),
        ("linear_params", linear.params),
        ("linear_macs", linear.macs),
        ("activations", cost.activations),
        ("channels", channels as u64),
        ("size", height as u64),
        ("field", field),
        ("depth", graph.depth() as u64),
    ])
}

/// The mean over seeds of what has been measured so far.
fn measured(seeds: &[&Run]) -> Value {
    let mean = |of: &dyn Fn(&Run) -> Option<f64>| {
        Spread::of(seeds.iter().filter_map(|run| of(run))).map(|spread| Value::from(spread.mean))
    };
    let at_start = |end: fn(&[LayerStatistics]) -> Option<&LayerStatistics>, of: fn(&LayerStatistics) -> f32| {
        mean(&|run| Some(of(end(run.metrics.snapshots.first()?.hidden())?).into()))
    };
    let faults = seeds[0].reading().map(|reading| reading.faults.into_iter().map(word).collect_vec());
    let accuracy = runs::accuracy(seeds);
    let figures = [
        ("loss", runs::loss(seeds).map(|loss| loss.mean.into())),
        ("accuracy", accuracy.map(|accuracy| accuracy.mean.into())),
        ("lowest", accuracy.map(|accuracy| accuracy.low.into())),
        ("highest", accuracy.map(|accuracy| accuracy.high.into())),
        ("seconds", mean(&|run| Some(run.metrics.seconds()))),
        ("steps", Some(seeds[0].metrics.steps().into())),
        ("params", Some(seeds[0].header.params.into())),
        ("macs", Some(seeds[0].header.macs.into())),
        ("diverged", Some(runs::divergence(seeds).is_some().into())),
        ("faults", faults.map(Value::from)),
        ("first_gradient", at_start(<[_]>::first, |layer| layer.gradient)),
        ("last_gradient", at_start(<[_]>::last, |layer| layer.gradient)),
        ("first_spread", at_start(<[_]>::first, |layer| layer.spread)),
        ("last_spread", at_start(<[_]>::last, |layer| layer.spread)),
    ];
    Value::from_pairs(figures.into_iter().filter_map(|(name, value)| Some((name, value?))))
}

impl State {
    pub(super) fn facts(&self, variants: &mut Variants, with_runs: bool) -> Env {
        let built = variants.of(&self.bench);
        let [net, layer] = self.network_facts(&built);
        let [run, runs] = self.run_facts(built, with_runs);
        let [lab, wiring] = self.lab_facts();
        let as_percent =
            |share: f64| if (0.1..0.99).contains(&share) { format!("{:.0}%", 100.0 * share) } else { percent(share) };
        Env::default().with([
            ("net", net),
            ("layer", layer),
            ("run", run),
            ("runs", runs),
            ("lab", lab),
            ("wiring", wiring),
            ("sorted", self.views.network.outline.sort.map(word).unwrap_or_default().into()),
            ("price", word(self.views.curves.cost_axis).into()),
            ("count", Value::from_function(|count: f64| Numbers::Exact.count(count as u64))),
            ("short", Value::from_function(|count: f64| Numbers::Short.count(count as u64))),
            ("figure", Value::from_function(text::figure)),
            ("percent", Value::from_function(as_percent)),
            ("times", Value::from_function(|ratio: f64| format!("{ratio:.0$}", usize::from(ratio < 9.95)))),
        ])
    }

    /// With no words, each means the network on show.
    fn network_facts(&self, built: &Arc<Built>) -> [Value; 2] {
        let shown = self.bench.shown.network.graph.clone();
        let built = built.clone();
        let graph = move |words: Option<&str>| match words {
            None | Some("") => Ok(shown.clone()),
            Some(words) => built.graph(words),
        };
        let graph_of_net = graph.clone();
        let net = move |words: Option<&str>| graph_of_net(words).map(|graph| counts(&graph, Item::Scope(ROOT)));
        let layer = move |path: &str, words: Option<&str>| {
            let graph = graph(words)?;
            let item = graph.find(path).ok_or_else(|| failure(format!("there is no layer `{path}`")))?;
            Ok::<_, Error>(counts(&graph, item))
        };
        [Value::from_function(net), Value::from_function(layer)]
    }

    fn run_facts(&self, built: Arc<Built>, with_runs: bool) -> [Value; 2] {
        let mut all = Vec::new();
        let mut by_request = HashMap::new();
        for row in self.runs.rows().iter().filter(|_| with_runs) {
            let facts = measured(&self.runs.members(row).map(|entry| &entry.run).collect_vec());
            for entry in self.runs.members(row) {
                let [request, first_request] = entry.requests();
                by_request.insert(request, facts.clone());
                by_request.entry(first_request).or_insert_with(|| facts.clone());
            }
            all.push(facts);
        }
        let shown = self.bench.shown.trained.as_ref().map(|trained| trained.request()).map_err(String::clone);
        let run = move |words: Option<&str>| {
            let request = match words {
                None | Some("") => shown.clone().map_err(failure)?,
                Some(words) => built.request(words)?,
            };
            by_request.get(&request).cloned().ok_or_else(|| failure("that run has not been trained"))
        };
        [Value::from_function(run), all.into()]
    }

    fn lab_facts(&self) -> [Value; 2] {
        let lab = &self.views.lab.lab;
        let outputs = (0..lab.positions()).map(|position| number(lab.output(position).into())).collect_vec();
        let convolution = Value::from_pairs([
            ("size", Value::from(lab.output_size()[0])),
            ("position", Value::from(lab.position + 1)),
            ("sum", outputs[lab.position].clone()),
            ("outputs", outputs.into()),
        ]);
        let wirings = wirings(lab.groups);
        let chosen = wirings.get(self.views.lab.wiring).map_or("", |wiring| wiring.name);
        let mut kinds = vec![("chosen", Value::from(chosen))];
        for wiring in wirings {
            let reach = wiring.reach[0].count_ones() as usize;
            kinds.push((wiring.name, Value::from_pairs([("reach", reach), ("weights", wiring.weights)])));
        }
        [convolution, Value::from_pairs(kinds)]
    }
}
