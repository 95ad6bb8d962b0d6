//! A graph as a preset, with the same layers under the same names.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use serde_yaml::{Mapping, Value};

use crate::graph::{Bias, Graph, INPUT, Interpolation, Item, LayerScale, NodeId, Norm, Op, PadMode, ROOT, SampleNorm};
use crate::graph::{ScopeId, ScopeKind, Upsampled, Window};

/// `graph` has had no toggle applied; `set` holds those. `prose` gives the keys that describe it.
pub fn source(graph: &Graph, prose: &[(&str, &str)], classes: usize, set: &[(&str, &str)]) -> Result<String> {
    if let Some(node) = graph.nodes.iter().find(|node| matches!(node.op, Op::Opaque(_))) {
        bail!("{} is a {}, which a preset cannot hold", node.path, node.op.kind());
    }
    if let Some(tie) = graph.first_tie() {
        bail!("{tie}, which a preset's layers cannot");
    }
    ensure!(graph.outputs == [graph.nodes.len() - 1], "it has several outputs, and a preset has one");
    let paths = graph.nodes.iter().map(|node| &node.path[..]).chain(graph.scopes.iter().map(|scope| &scope.path[..]));
    let mut writer = Writer {
        graph,
        paths: paths.collect(),
        scorer: graph.scorer().filter(|_| graph.output().dims() == [classes]),
        last: INPUT,
        hidden: HashSet::new(),
    };
    // The first pass finds the layers that need a second name, which must be given before they are used.
    writer.children(ROOT);
    writer.last = INPUT;
    let layers = writer.children(ROOT);

    let mut document = Keys::default();
    for &(key, text) in prose {
        document.set_unless(key, text, "");
    }
    document.set("input", graph.input().dims());
    document.set("classes", classes);
    if !set.is_empty() {
        document.set("set", set.iter().map(|&(key, value)| (key.into(), value.into())).collect::<Mapping>());
    }
    document.set("layers", layers);
    Ok(serde_yaml::to_string(&document.0)?)
}

/// One join of `graph`, as an entry of a list of layers.
pub fn join_entry(graph: &Graph, scope: ScopeId) -> Result<String> {
    let nodes = &graph.scopes[scope].nodes;
    let last = graph.nodes[nodes.start].inputs[0];
    let mut writer = Writer { graph, paths: HashSet::new(), scorer: None, last, hidden: HashSet::new() };
    Ok(serde_yaml::to_string(&writer.join(nodes.end - 1, Some(scope)))?)
}

/// The keys of a preset or of a layer, in the order in which they are set.
#[derive(Default)]
struct Keys(Mapping);

impl Keys {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    fn set_unless<T: Into<Value> + PartialEq>(&mut self, key: &str, value: T, default: T) {
        if value != default {
            self.set(key, value);
        }
    }

    /// One number if it serves for both.
    fn set_pair<T: Into<Value> + PartialEq + Copy>(&mut self, key: &str, pair: [T; 2], default: [T; 2]) {
        if pair == default {
            return;
        }
        if pair[0] == pair[1] { self.set(key, pair[0]) } else { self.set(key, pair.to_vec()) }
    }

    fn set_bias(&mut self, bias: Bias) {
        if !bias.automatic {
            self.set("bias", bias.present);
        }
    }

    fn set_scale(&mut self, scale: LayerScale, usual: LayerScale) {
        self.set_unless("init", scale.init, usual.init);
        self.set_unless("weight", scale.has_weight, usual.has_weight);
        self.set_unless("bias", scale.has_bias, usual.has_bias);
        self.set_unless("shared", scale.is_shared, usual.is_shared);
    }

    fn set_window(&mut self, window: Window, default_stride: [usize; 2]) {
        self.set_pair("kernel", window.kernel, [0, 0]);
        self.set_pair("stride", window.stride, default_stride);
        if window.is_symmetric() {
            self.set_pair("padding", window.padding.map(|[before, _]| before), [0, 0]);
        } else {
            self.set("padding", window.padding.as_flattened());
        }
        self.set_pair("dilation", window.dilation, [1, 1]);
        self.set_unless("ceil_mode", window.ceil_mode, false);
    }

    fn into_entry(self, kind: &str) -> Value {
        Mapping::from_iter([(kind.into(), self.0.into())]).into()
    }
}

/// A branch of a join, or a group.
struct Lane<'a> {
    name: &'a str,
    layers: Vec<Value>,
}

impl Lane<'_> {
    fn keys(self) -> Keys {
        let mut keys = Keys::default();
        keys.set("name", self.name);
        keys.set("layers", self.layers);
        keys
    }

    /// Just its layers, if it has the name that it would get anyway.
    fn value(self, default_name: Option<&str>) -> Value {
        if default_name == Some(self.name) { self.layers.into() } else { self.keys().0.into() }
    }
}

struct Writer<'a> {
    graph: &'a Graph,
    paths: HashSet<&'a str>,
    scorer: Option<NodeId>,
    /// What the next entry reads unless it says otherwise.
    last: NodeId,
    /// Layers that `from` could not reach by their own names, because a nearer layer has the same.
    hidden: HashSet<NodeId>,
}

impl Writer<'_> {
    /// Sets the `from` that an entry in `scope` needs in order to read `source`, if it needs one.
    fn read_from(&mut self, source: NodeId, scope: ScopeId, keys: &mut Keys) {
        if std::mem::replace(&mut self.last, source) == source {
            return;
        }
        let path = &self.graph.nodes[source].path;
        let mut around = [scope].into_iter().chain(self.graph.ancestors(Item::Scope(scope)));
        if around.any(|scope| self.paths.contains(&*format!("{}.{path}", self.graph.scopes[scope].path))) {
            self.hidden.insert(source);
        }
        keys.set("from", if self.hidden.contains(&source) { second_name(path, source) } else { path.clone() });
    }

    fn children(&mut self, scope: ScopeId) -> Vec<Value> {
        let graph = self.graph;
        let mut entries = Vec::new();
        for &child in &graph.scopes[scope].children {
            let last = graph.last_node(child);
            entries.push(match child {
                Item::Node(id) if graph.nodes[id].op.is_join() => self.join(id, None),
                Item::Node(id) => self.layer(id),
                Item::Scope(id) if graph.scopes[id].head.kind.is_join() => self.join(last, Some(id)),
                Item::Scope(id) => {
                    Lane { name: &graph.scopes[id].head.name, layers: self.children(id) }.keys().into_entry("group")
                }
            });
            self.last = last;
            if self.hidden.contains(&last) && graph.scopes[graph.nodes[last].scope].path == graph.scopes[scope].path {
                let name = &second_name(&graph.nodes[last].name, last);
                entries.push(Lane { name, layers: vec![] }.keys().into_entry("group"));
            }
        }
        entries
    }

    /// `own` is the scope that holds the join's lanes. An input with no lane is named instead.
    fn join(&mut self, id: NodeId, own: Option<ScopeId>) -> Value {
        let graph = self.graph;
        let node = &graph.nodes[id];
        let own = own.map(|own| &graph.scopes[own]);
        let fork = graph.nodes[own.map_or(id, |own| own.nodes.start)].inputs[0];
        let name = own.map_or("", |own| &own.head.name);
        let place = &graph.scopes[node.scope].path;
        // In a numbered group, a join has no name unless it is given one.
        let is_implied = name.is_empty() && place.rsplit('.').next().is_some_and(|last| last.parse::<usize>().is_ok());
        let mut keys = Keys::default();
        if !is_implied {
            keys.set("name", name);
        }
        self.read_from(fork, node.scope, &mut keys);

        let mut inner = own.into_iter().flat_map(|own| &own.children).peekable();
        let mut lanes = Vec::new();
        for &input in &node.inputs {
            self.last = fork;
            if let Some(&Item::Scope(lane)) = inner.next_if(|&&lane| graph.last_node(lane) == input) {
                lanes.push(Lane { name: &graph.scopes[lane].head.name, layers: self.children(lane) });
            } else {
                let mut from = Keys::default();
                self.read_from(input, node.scope, &mut from);
                let layers = if from.0.is_empty() { vec![] } else { vec![from.into_entry("identity")] };
                lanes.push(Lane { name: "", layers });
            }
        }
        if own.is_some_and(|own| own.head.kind == ScopeKind::Residual) {
            for ((key, default_name), lane) in [("branch", ""), ("shortcut", "shortcut")].into_iter().zip(lanes) {
                if !lane.layers.is_empty() {
                    keys.set(key, lane.value(Some(default_name)));
                }
            }
            keys.into_entry("residual")
        } else if let Some(gate) = lanes.pop_if(|_| node.op == Op::Scale) {
            keys.set("branch", gate.value(Some("")));
            keys.into_entry("gate")
        } else {
            keys.set("branches", lanes.into_iter().map(|lane| lane.value(None)).collect::<Value>());
            keys.into_entry(node.op.kind())
        }
    }

    fn layer(&mut self, id: NodeId) -> Value {
        let node = &self.graph.nodes[id];
        let mut keys = Keys::default();
        keys.set("name", node.name.as_str());
        self.read_from(node.inputs[0], node.scope, &mut keys);
        let out = |out: usize| if self.scorer == Some(id) { Value::from("classes") } else { out.into() };
        match node.op {
            Op::Conv(conv) => {
                keys.set("out", out(conv.out));
                keys.set_window(conv.window, [1, 1]);
                keys.set_unless("groups", conv.groups, 1);
                keys.set_bias(conv.bias);
                if let Some(standardise) = conv.standardise {
                    keys.set("standardise", standardise.gain);
                    keys.set_unless("eps", standardise.eps, Norm::default().eps);
                }
            }
            Op::Linear(linear) => {
                keys.set("out", out(linear.out));
                keys.set_bias(linear.bias);
            }
            Op::BatchNorm(norm) => {
                keys.set_unless("eps", norm.eps, Norm::default().eps);
                keys.set_unless("momentum", norm.momentum, Norm::default().momentum);
            }
            Op::SampleNorm(norm) => {
                let usual = SampleNorm::new(norm.groups);
                keys.set_unless("groups", norm.groups.unwrap_or(0), 0);
                keys.set_unless("eps", norm.eps, usual.eps);
                keys.set_scale(norm.scale, usual.scale);
            }
            Op::LayerScale(scale) => keys.set_scale(scale, LayerScale::default()),
            Op::Activation(activation) => {
                for (key, value) in activation.settings().into_iter().filter(|(_, value)| value.is_finite()) {
                    keys.set(key, value);
                }
            }
            Op::Channelwise(channelwise) => {
                keys.set_unless("size", channelwise.size.unwrap_or(0), 0);
                keys.set_unless("spacing", channelwise.spacing, 1);
            }
            Op::Upsample(upsample) => {
                let (key, pair) = match upsample.size {
                    Upsampled::Times(scale) => ("scale", scale),
                    Upsampled::To(size) => ("size", size),
                };
                keys.set_pair(key, pair, [0, 0]);
                if let Interpolation::Bilinear { align_corners } = upsample.mode {
                    keys.set("mode", "bilinear");
                    keys.set_unless("align_corners", align_corners, false);
                }
            }
            Op::Reshape(ref reshape) => {
                for (key, sizes) in [("shape", &reshape.shape), ("axes", &reshape.axes), ("order", &reshape.order)] {
                    keys.set_unless(key, &sizes[..], &[]);
                }
            }
            Op::BlurPool(window) => keys.set_window(window, [2, 2]),
            Op::LocalResponseNorm(lrn) => {
                keys.set("size", lrn.size);
                keys.set("alpha", lrn.alpha);
                keys.set("beta", lrn.beta);
                keys.set("k", lrn.k);
            }
            Op::MaxPool(window) => keys.set_window(window, window.kernel),
            Op::AvgPool { window, count_include_pad } => {
                keys.set_window(window, window.kernel);
                keys.set_unless("count_include_pad", count_include_pad, true);
            }
            Op::AdaptiveAvgPool(size) | Op::AdaptiveMaxPool(size) => keys.set_pair("size", size, [0, 0]),
            Op::Dropout(p) | Op::StochasticDepth(p) => keys.set("p", p),
            Op::Slice { start, channels } => {
                keys.set_unless("start", start, 0);
                keys.set("channels", channels);
            }
            Op::Shuffle { groups } => keys.set("groups", groups),
            Op::Pad(pad) => {
                keys.set_pair("channels", pad.channels, [0, 0]);
                keys.set_pair("height", pad.size[0], [0, 0]);
                keys.set_pair("width", pad.size[1], [0, 0]);
                keys.set_unless("mode", pad.mode.name(), PadMode::Zeros.name());
            }
            Op::Flatten | Op::Input | Op::Add | Op::Concat | Op::Scale | Op::Opaque(_) => {}
        }
        keys.into_entry(node.op.kind())
    }
}

/// An import's own names never hold a plus.
fn second_name(name: &str, id: NodeId) -> String {
    format!("{name}+{id}")
}
