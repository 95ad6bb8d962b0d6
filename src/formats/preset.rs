//! A graph as a preset, with the same layers under the same names.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use crate::graph::{Bias, Graph, INPUT, Item, NodeId, Norm, Op, ROOT, ScopeId, ScopeKind, Window};
use crate::yaml::{File, Value, Yaml};

type Pairs<'a> = Vec<(&'a str, Yaml)>;

/// `graph` has had no toggle applied; `set` holds those. `prose` gives the keys that describe it.
pub fn source(graph: &Graph, prose: &[(&str, &str)], classes: usize, set: &[(&str, &str)]) -> Result<String> {
    if let Some(node) = graph.nodes.iter().find(|node| matches!(node.op, Op::Opaque(_))) {
        bail!("{} is a {}, which a preset cannot hold", node.path, node.op.kind());
    }
    ensure!(graph.outputs == [graph.nodes.len() - 1], "it has several outputs, and a preset has one");
    let paths = graph.nodes.iter().map(|node| &node.path[..]).chain(graph.scopes.iter().map(|scope| &scope.path[..]));
    let mut writer = Writer {
        graph,
        blank: Yaml::parse(&File::built_in("", "{}"))?,
        paths: paths.collect(),
        scorer: graph.scorer().filter(|_| graph.output().dims() == [classes]),
        last: INPUT,
        hidden: HashSet::new(),
    };
    // The first pass finds the layers that need a second name, which must be given before they are used.
    writer.children(ROOT);
    writer.last = INPUT;
    let layers = writer.children(ROOT);

    let mut document = Pairs::new();
    document.extend(prose.iter().filter(|(_, text)| !text.is_empty()).map(|&(key, text)| (key, writer.text(text))));
    document.extend([("input", writer.numbers(graph.input().dims())), ("classes", writer.text(classes))]);
    if !set.is_empty() {
        document.push(("set", writer.map(set.iter().map(|&(key, value)| (key, writer.text(value))).collect())));
    }
    document.push(("layers", writer.list(layers)));
    Ok(writer.map(document).to_text())
}

struct Writer<'a> {
    graph: &'a Graph,
    blank: Yaml,
    paths: HashSet<&'a str>,
    scorer: Option<NodeId>,
    /// What the next entry reads unless it says otherwise.
    last: NodeId,
    /// Layers that `from` could not reach by their own names, because a nearer layer has the same.
    hidden: HashSet<NodeId>,
}

impl Writer<'_> {
    fn text(&self, value: impl ToString) -> Yaml {
        self.blank.with(Value::Scalar(value.to_string()))
    }

    fn list(&self, items: Vec<Yaml>) -> Yaml {
        self.blank.with(Value::List(items))
    }

    fn numbers(&self, numbers: &[impl ToString]) -> Yaml {
        self.list(numbers.iter().map(|number| self.text(number.to_string())).collect())
    }

    fn map(&self, pairs: Pairs<'_>) -> Yaml {
        pairs.into_iter().fold(self.blank.clone(), |map, (key, value)| map.replacing(key, Some(value)))
    }

    fn entry(&self, kind: &str, arguments: Pairs<'_>) -> Yaml {
        self.map(vec![(kind, self.map(arguments))])
    }

    /// The `from` that an entry in `scope` needs in order to read `source`.
    fn reading(&mut self, source: NodeId, scope: ScopeId) -> Option<(&'static str, Yaml)> {
        if std::mem::replace(&mut self.last, source) == source {
            return None;
        }
        let path = &self.graph.nodes[source].path;
        let mut around = [scope].into_iter().chain(self.graph.ancestors(Item::Scope(scope)));
        if around.any(|scope| self.paths.contains(&*format!("{}.{path}", self.graph.scopes[scope].path))) {
            self.hidden.insert(source);
        }
        Some((
            "from",
            self.text(if self.hidden.contains(&source) { self.second_name(source, true) } else { path.clone() }),
        ))
    }

    /// An import's own names never hold a plus.
    fn second_name(&self, id: NodeId, is_whole: bool) -> String {
        let node = &self.graph.nodes[id];
        format!("{}+{id}", if is_whole { &node.path } else { &node.name })
    }

    fn children(&mut self, scope: ScopeId) -> Vec<Yaml> {
        let mut entries = Vec::new();
        for &child in &self.graph.scopes[scope].children {
            let last = self.graph.last_node(child);
            entries.push(match child {
                Item::Node(id) if matches!(self.graph.nodes[id].op, Op::Add | Op::Concat | Op::Scale) => {
                    self.join(id, None)
                }
                Item::Node(id) => self.layer(id),
                Item::Scope(id) if self.graph.scopes[id].head.kind.is_join() => self.join(last, Some(id)),
                Item::Scope(id) => {
                    let layers = self.children(id);
                    self.entry(
                        "group",
                        vec![("name", self.text(&self.graph.scopes[id].head.name)), ("layers", self.list(layers))],
                    )
                }
            });
            self.last = last;
            if self.hidden.contains(&last)
                && self.graph.scopes[self.graph.nodes[last].scope].path == self.graph.scopes[scope].path
            {
                entries.push(self.entry(
                    "group",
                    vec![("name", self.text(self.second_name(last, false))), ("layers", self.list(vec![]))],
                ));
            }
        }
        entries
    }

    /// `own` is the scope that holds the join's lanes. An input with no lane is named instead.
    fn join(&mut self, id: NodeId, own: Option<ScopeId>) -> Yaml {
        let (graph, node) = (self.graph, &self.graph.nodes[id]);
        let own = own.map(|own| &graph.scopes[own]);
        let fork = graph.nodes[own.map_or(id, |own| own.nodes.start)].inputs[0];
        let (name, place) = (own.map_or("", |own| &own.head.name), &graph.scopes[node.scope].path);
        // In a numbered group, a join has no name unless it is given one.
        let is_implied = name.is_empty() && place.rsplit('.').next().is_some_and(|last| last.parse::<usize>().is_ok());
        let mut arguments: Pairs<'_> = (!is_implied).then(|| ("name", self.text(name))).into_iter().collect();
        arguments.extend(self.reading(fork, node.scope));

        let mut inner = own.into_iter().flat_map(|own| &own.children).peekable();
        let mut lanes = Vec::new();
        for &input in &node.inputs {
            self.last = fork;
            lanes.push(match inner.next_if(|&&lane| graph.last_node(lane) == input) {
                Some(&Item::Scope(lane)) => (graph.scopes[lane].head.name.as_str(), self.children(lane)),
                _ => (
                    "",
                    self.reading(input, node.scope)
                        .map(|from| self.entry("identity", vec![from]))
                        .into_iter()
                        .collect(),
                ),
            });
        }
        let lane = |(name, layers): (&str, Vec<Yaml>), usual: Option<&str>| match usual == Some(name) {
            true => self.list(layers),
            false => self.map(vec![("name", self.text(name)), ("layers", self.list(layers))]),
        };
        let kind = match (own.map(|own| own.head.kind), &node.op) {
            (Some(ScopeKind::Residual), _) => {
                let lanes = [("branch", ""), ("shortcut", "shortcut")]
                    .into_iter()
                    .zip(lanes)
                    .filter(|(_, it)| !it.1.is_empty());
                arguments.extend(lanes.map(|((key, usual), it)| (key, lane(it, Some(usual)))));
                "residual"
            }
            (_, Op::Scale) => {
                arguments.extend(lanes.pop().map(|gate| ("branch", lane(gate, Some("")))));
                "gate"
            }
            (_, op) => {
                arguments.push(("branches", self.list(lanes.into_iter().map(|it| lane(it, None)).collect())));
                op.kind()
            }
        };
        self.entry(kind, arguments)
    }

    fn layer(&mut self, id: NodeId) -> Yaml {
        let node = &self.graph.nodes[id];
        let mut arguments = vec![("name", self.text(&node.name))];
        arguments.extend(self.reading(node.inputs[0], node.scope));
        arguments.extend(self.settings(id).into_iter().flatten());
        self.entry(node.op.kind(), arguments)
    }

    fn pair<T: ToString + PartialEq>(&self, pair: [T; 2]) -> Yaml {
        if pair[0] == pair[1] { self.text(pair[0].to_string()) } else { self.numbers(&pair) }
    }

    /// `None` for each that has its default.
    fn settings(&self, id: NodeId) -> Vec<Option<(&'static str, Yaml)>> {
        let given = |key, value: &dyn ToString| Some((key, self.text(value.to_string())));
        let unless = |is_usual: bool, key, value: &dyn ToString| given(key, value).filter(|_| !is_usual);
        let pair = |key, pair: [usize; 2], usual: [usize; 2]| (pair != usual).then(|| (key, self.pair(pair)));
        let out = |out: usize| if self.scorer == Some(id) { given("out", &"classes") } else { given("out", &out) };
        let bias = |bias: Bias| unless(bias.automatic, "bias", &bias.present);
        let sliding = |window: Window, usual_stride| {
            let padding = match window.is_symmetric() {
                true => pair("padding", window.padding.map(|[before, _]| before), [0, 0]),
                false => Some(("padding", self.numbers(window.padding.as_flattened()))),
            };
            let (kernel, stride) = (pair("kernel", window.kernel, [0, 0]), pair("stride", window.stride, usual_stride));
            vec![
                kernel,
                stride,
                padding,
                pair("dilation", window.dilation, [1, 1]),
                unless(!window.ceil_mode, "ceil_mode", &true),
            ]
        };
        match self.graph.nodes[id].op {
            Op::Conv(conv) => {
                let rest = vec![unless(conv.groups == 1, "groups", &conv.groups), bias(conv.bias)];
                [vec![out(conv.out)], sliding(conv.window, [1, 1]), rest].concat()
            }
            Op::Linear(linear) => vec![out(linear.out), bias(linear.bias)],
            Op::BatchNorm(Norm { eps, momentum, .. }) => {
                let usual = Norm::default();
                vec![unless(eps == usual.eps, "eps", &eps), unless(momentum == usual.momentum, "momentum", &momentum)]
            }
            Op::LocalResponseNorm(lrn) => {
                vec![given("size", &lrn.size), given("alpha", &lrn.alpha), given("beta", &lrn.beta), given("k", &lrn.k)]
            }
            Op::MaxPool(window) => sliding(window, window.kernel),
            Op::AvgPool { window, count_include_pad } => {
                [sliding(window, window.kernel), vec![unless(count_include_pad, "count_include_pad", &false)]].concat()
            }
            Op::AdaptiveAvgPool(size) => vec![pair("size", size, [0, 0])],
            Op::Dropout(p) | Op::StochasticDepth(p) => vec![given("p", &p)],
            Op::Slice { start, channels } => vec![unless(start == 0, "start", &start), given("channels", &channels)],
            Op::Shuffle { groups } => vec![given("groups", &groups)],
            Op::Pad(pad) => {
                let sides = ["height", "width"].into_iter().zip(pad.size);
                let sides = sides.map(|(key, sides)| (sides != [0, 0]).then(|| (key, self.pair(sides))));
                [pair("channels", pad.channels, [0, 0])].into_iter().chain(sides).collect()
            }
            _ => vec![],
        }
    }
}
