//! Groups a graph's scopes into classes: scopes that differ only in their layers' arguments share one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::layers::{self, Argument};
use crate::graph::{Block, Graph, INPUT, Item, NodeId, ROOT, ScopeId};

/// Attributes that `nn.Module` and `nn.Sequential` already have, which a layer's name must not take.
const RESERVED: &str = "T_destination add_module append apply bfloat16 buffers call_super_init children compile cpu cuda \
    double dump_patches eval extend extra_repr float forward half insert ipu load_state_dict modules mtia parameters pop \
    requires_grad_ share_memory state_dict to train training type xpu zero_grad";
const RESERVED_PREFIXES: [&str; 6] = ["_", "get_", "named_", "register_", "set_", "to_"];
const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except finally for from \
    global if import in is lambda nonlocal not or pass raise return try while with yield";

/// How a member is made. Ranges index the arguments of the enclosing class's instance.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Maker {
    Layer(&'static str, Range<usize>),
    Class(usize, Range<usize>),
    Sequential(Vec<Member>),
}

pub type Member = (String, Maker);

/// All of a class but the values of its layers' arguments.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Template {
    pub name: String,
    pub members: Vec<Member>,
    pub inputs: Vec<String>,
    pub outputs: usize,
    pub forward: Vec<String>,
}

pub struct Class {
    pub template: Template,
    pub block: Option<Arc<Block>>,
    /// The arguments of every layer within each instance.
    pub instances: Vec<Vec<Argument>>,
}

/// Each class comes after those that it uses, and the network's own is last.
pub struct Library {
    pub classes: Vec<Class>,
}

struct Collector<'a> {
    graph: &'a Graph,
    consumers: Vec<Vec<NodeId>>,
    classes: Vec<Class>,
    known: HashMap<Template, usize>,
}

impl Library {
    pub fn of(graph: &Graph) -> Self {
        let mut collector =
            Collector { graph, consumers: graph.consumers(), classes: Vec::new(), known: HashMap::new() };
        collector.class(ROOT);
        Self { classes: collector.classes }
    }
}

pub fn is_reserved(name: &str) -> bool {
    RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || RESERVED.split(' ').any(|word| word == name)
}

pub fn is_attribute(name: &str) -> bool {
    let is_identifier = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_identifier && !is_reserved(name) && !KEYWORDS.split(' ').any(|word| word == name)
}

/// Whether the members are named 0, 1, 2, …, as a list's are.
pub fn is_numbered(members: &[Member]) -> bool {
    !members.is_empty() && members.iter().enumerate().all(|(index, (name, _))| *name == index.to_string())
}

impl Collector<'_> {
    /// A scope's layers and named scopes, looking through the unnamed ones.
    fn items(&self, scope: ScopeId) -> Vec<Item> {
        let open = |&child: &Item| match child {
            Item::Scope(id) if self.graph.scopes[id].head.name.is_empty() => self.items(id),
            item => vec![item],
        };
        self.graph.scopes[scope].children.iter().flat_map(open).collect()
    }

    fn name(&self, item: Item) -> &str {
        match item {
            Item::Node(id) => &self.graph.nodes[id].name,
            Item::Scope(id) => &self.graph.scopes[id].head.name,
        }
    }

    fn inputs(&self, item: Item) -> Vec<NodeId> {
        let nodes = self.graph.nodes_of(item);
        let all = nodes.clone().flat_map(|id| self.graph.nodes[id].inputs.iter().copied());
        match item {
            Item::Node(_) => all.collect(),
            Item::Scope(ROOT) => vec![INPUT],
            Item::Scope(_) => all.filter(|input| !nodes.contains(input)).sorted().dedup().collect(),
        }
    }

    fn outputs(&self, item: Item) -> Vec<NodeId> {
        let nodes = self.graph.nodes_of(item);
        let leaves = |id: &NodeId| {
            self.graph.outputs.contains(id) || self.consumers[*id].iter().any(|reader| !nodes.contains(reader))
        };
        match nodes.clone().filter(leaves).collect_vec() {
            _ if item == Item::Scope(ROOT) => self.graph.outputs.clone(),
            none if none.is_empty() => vec![nodes.end - 1],
            outputs => outputs,
        }
    }

    /// Whether `nn.Sequential` can stand for the scope.
    fn is_chain(&self, scope: ScopeId) -> bool {
        let mut carried = self.inputs(Item::Scope(scope));
        for item in self.items(scope) {
            let is_special = matches!(item, Item::Node(id) if layers::is_special(&self.graph.nodes[id].op));
            if is_special || is_reserved(self.name(item)) || carried.len() != 1 || self.inputs(item) != carried {
                return false;
            }
            carried = self.outputs(item);
        }
        carried == self.outputs(Item::Scope(scope))
    }

    fn members(&mut self, scope: ScopeId, arguments: &mut Vec<Argument>) -> Vec<Member> {
        let mut members = Vec::new();
        for item in self.items(scope) {
            let mut place = |more: Vec<Argument>| {
                let start = arguments.len();
                arguments.extend(more);
                start..arguments.len()
            };
            let maker = match item {
                Item::Node(id) => {
                    layers::constructor(self.graph, id).map(|(class, own)| Maker::Layer(class, place(own)))
                }
                Item::Scope(id) if self.graph.scopes[id].head.block.is_none() && self.is_chain(id) => {
                    Some(Maker::Sequential(self.members(id, arguments)))
                }
                Item::Scope(id) => {
                    let (class, own) = self.class(id);
                    Some(Maker::Class(class, place(own)))
                }
            };
            members.extend(maker.map(|maker| (self.name(item).to_owned(), maker)));
        }
        members
    }

    /// Files a scope under its class.
    fn class(&mut self, scope: ScopeId) -> (usize, Vec<Argument>) {
        let mut arguments = Vec::new();
        let head = &self.graph.scopes[scope].head;
        let members = self.members(scope, &mut arguments);
        let name =
            head.block.as_ref().map_or(head.name.trim_end_matches(|c: char| c.is_ascii_digit()), |block| &block.name);
        let (inputs, forward) = self.forward(scope, is_numbered(&members) && scope != ROOT);
        let name = if scope == ROOT { String::new() } else { format!("{name} ") };
        let template = Template { name, members, inputs, outputs: self.outputs(Item::Scope(scope)).len(), forward };
        let class = *self.known.entry(template.clone()).or_insert(self.classes.len());
        if class == self.classes.len() {
            self.classes.push(Class { template, block: head.block.clone(), instances: Vec::new() });
        }
        self.classes[class].instances.push(arguments.clone());
        (class, arguments)
    }

    /// The parameters and the statements of `forward`. A value takes over the variable of an input that ends with it.
    fn forward(&self, scope: ScopeId, is_list: bool) -> (Vec<String>, Vec<String>) {
        let items = self.items(scope);
        let results = self.outputs(Item::Scope(scope));
        let inputs = items.iter().map(|&item| self.inputs(item)).collect_vec();
        let mut last_use: HashMap<NodeId, usize> =
            inputs.iter().enumerate().flat_map(|(at, inputs)| inputs.iter().map(move |&input| (input, at))).collect();
        last_use.extend(results.iter().map(|&result| (result, usize::MAX)));
        let variable =
            |index: usize| ["x", "y", "z"].get(index).map_or_else(|| format!("x{index}"), |name| (*name).to_owned());

        let mut held = self.inputs(Item::Scope(scope)).into_iter().map(Some).collect_vec();
        let parameters = (0..held.len()).map(variable).collect();
        let find = |held: &[Option<NodeId>], id: NodeId| held.iter().position(|&value| value == Some(id)).unwrap_or(0);
        let mut lines = Vec::new();
        for (at, (&item, inputs)) in items.iter().zip(&inputs).enumerate() {
            let name = self.name(item);
            let places = inputs.iter().map(|&input| find(&held, input)).collect_vec();
            let module = if is_list {
                format!("self[{name}]")
            } else if is_attribute(name) {
                format!("self.{name}")
            } else {
                format!("self._modules[{}]", super::string(name))
            };
            let names = places.iter().copied().map(variable).collect_vec();
            let call = match item {
                Item::Node(id) => layers::call(self.graph, id, &module, &names),
                Item::Scope(_) => format!("{module}({})", names.join(", ")),
            };
            for value in &mut held {
                value.take_if(|id| last_use.get(id).is_none_or(|&last| last <= at));
            }
            let mut targets = Vec::new();
            for output in self.outputs(item) {
                let free = places.iter().copied().chain(0..held.len()).find(|&place| held[place].is_none());
                let place = free.unwrap_or(held.len());
                held.resize(held.len().max(place + 1), None);
                held[place] = Some(output);
                targets.push(variable(place));
            }
            lines.push(format!("{} = {call}", targets.join(", ")));
        }
        let returned = results.iter().map(|&result| variable(find(&held, result))).join(", ");
        let assignment = format!("{returned} = ");
        match lines.last_mut().filter(|line| line.starts_with(&assignment)) {
            Some(line) => line.replace_range(..assignment.len(), "return "),
            None => lines.push(format!("return {returned}")),
        }
        (parameters, lines)
    }
}
