//! Walks a list of layers, with its conditions, repeats and tables, and adds what it finds to a graph.

use std::collections::HashMap;

use minijinja::Value;

use super::args::{Arg, Args};
use super::blocks::Library;
use super::names::Names;
use super::{joins, leaves};
use crate::expr::{Env, as_list};
use crate::graph::{Builder, Graph, INPUT, MAX_LAYERS, NodeId, Op, ScopeHead, ScopeKind, Shape, Space};
use crate::text;
use crate::yaml::{self, Place, Result, Yaml};

/// Keys that any layer takes, among its arguments or beside it.
pub(super) const COMMON_KEYS: [&str; 3] = ["name", "if", "from"];
/// The layers that hold other layers, with their keys. The first key may be given bare.
pub(super) const STRUCTURES: [(&str, &[&str]); 11] = [
    ("group", &["layers", "let"]),
    ("repeat", &["times", "layers", "let"]),
    ("table", &["columns", "rows", "layers", "let"]),
    ("residual", &["branch", "shortcut", "when"]),
    ("concat", &["branches"]),
    ("add", &["branches"]),
    ("split", &["branches"]),
    ("gate", &["branch"]),
    ("cell", &["genotype", "input0", "input1", "edge"]),
    ("identity", &[]),
    ("none", &[]),
];
const MAX_DEPTH: usize = 100;
/// Bounds loops whose bodies add no layers.
const MAX_WORK: usize = 10 * MAX_LAYERS;

pub(super) struct Expander<'a> {
    pub builder: Builder,
    /// The node that the next layer reads.
    pub last: NodeId,
    /// What the latest cell read: the next one's state 0.
    pub last_cell_input: Option<NodeId>,
    /// The search space, once a cell has had one.
    pub space: Option<Space>,
    pub library: Library<'a>,
    /// The user's own file, to point at a word that reached an error through a variable.
    own: &'a Yaml,
    /// One for each open scope that has a name.
    names: Vec<Names>,
    /// The result of each finished layer and scope, by dotted name, for `from`.
    results: HashMap<String, NodeId>,
    depth: usize,
    work: usize,
}

pub(super) fn expand(document: &Yaml, own: &Yaml, input: Shape, env: &Env) -> Result<(Graph, Option<Space>)> {
    let mut expander = Expander {
        builder: Builder::new(input),
        last: INPUT,
        last_cell_input: None,
        space: None,
        library: Library::new(document, env)?,
        own,
        names: vec![Names::default()],
        results: HashMap::from([("input".to_owned(), INPUT)]),
        depth: 0,
        work: 0,
    };
    let layers = document.need("layers", "a preset")?;
    layers.list("`layers`")?;
    expander.list(layers, env)?;
    if expander.last == INPUT {
        return Err(layers.error("the network has no layers"));
    }
    Ok((expander.builder.finish(vec![expander.last]), expander.space))
}

impl Expander<'_> {
    pub fn shape(&self) -> &Shape {
        self.builder.shape(self.last)
    }

    pub fn names(&mut self) -> &mut Names {
        let innermost = self.names.len() - 1;
        &mut self.names[innermost]
    }

    /// `name` if there is one, or else the next free name that starts with `stem`.
    pub fn name_or(&mut self, name: Option<String>, stem: &str, place: &Place) -> Result<String> {
        match name {
            Some(name) => self.names().claim(name).map_err(|message| place.error(message)),
            None => Ok(self.names().numbered(stem)),
        }
    }

    pub fn add(&mut self, name: &str, op: Op, inputs: &[NodeId], place: &Place) -> Result<()> {
        let path = self.builder.path_for(name);
        self.last = self.builder.add(name, op, inputs).map_err(|message| place.error(format!("{path}: {message}")))?;
        self.results.insert(path, self.last);
        Ok(())
    }

    /// Runs `fill` inside a new scope, whose name has been claimed.
    pub fn scoped(&mut self, head: ScopeHead, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let path = (!head.name.is_empty()).then(|| self.builder.path_for(&head.name));
        let holds_joins = head.block.is_some() || head.name.parse::<usize>().is_ok();
        if path.is_some() {
            self.names.push(Names::new(holds_joins));
        }
        self.builder.open(head);
        fill(self)?;
        self.builder.close();
        if let Some(path) = path {
            self.names.pop();
            self.results.insert(path, self.last);
        }
        Ok(())
    }

    pub fn list(&mut self, layers: &Yaml, env: &Env) -> Result<()> {
        for entry in layers.one_or_more() {
            self.entry(entry, env, None)?;
        }
        Ok(())
    }

    /// `layers` under one name: a lone entry takes it, and several are grouped.
    pub fn named_list(&mut self, layers: &Yaml, env: &Env, name: Option<String>) -> Result<()> {
        match (layers.one_or_more(), name) {
            (_, None) => self.list(layers, env),
            ([only], name) if only.get("name").is_none() => self.entry(only, env, name),
            (_, name) => {
                let name = self.name_or(name, "", &layers.place)?;
                self.scoped(ScopeHead::new(name, ScopeKind::Sequence), |this| this.list(layers, env))
            }
        }
    }

    fn spend(&mut self, place: &Place) -> Result<()> {
        self.work += 1;
        if self.work > MAX_WORK {
            return Err(place.error("this expands past the limit of 100,000 layers"));
        }
        Ok(())
    }

    fn entry(&mut self, entry: &Yaml, env: &Env, name: Option<String>) -> Result<()> {
        self.spend(&entry.place)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(entry.error(format!("layers are nested more than {MAX_DEPTH} deep")));
        }
        let env = self.seeing_input(env);
        match &*entry.value {
            yaml::Value::Null => {
                return Err(entry.error("this entry is empty; name a layer after the `-`, or remove it"));
            }
            yaml::Value::List(_) => self.named_list(entry, &env, name)?,
            yaml::Value::Scalar(kind) => {
                self.layer(kind, &entry.place, entry.with(yaml::Value::Null), entry, &env, name)?
            }
            yaml::Value::Map(_) if entry.get("then").is_some() => {
                let condition = entry.only("if", &["if", "then", "else"])?.need("if", "`then`")?;
                if let Some(chosen) = entry.get(if Arg::new("if", condition, &env).flag()? { "then" } else { "else" }) {
                    self.named_list(chosen, &env, name)?;
                }
            }
            yaml::Value::Map(map) => {
                let mut kinds = map.iter().filter(|(key, _)| !COMMON_KEYS.contains(&key.as_str()));
                let (kind, first) = kinds.next().ok_or_else(|| entry.error("this entry names no layer"))?;
                if let Some((key, stray)) = kinds.next() {
                    let fix =
                        format!("indent it further if it belongs to `{kind}`, or start it with `- ` if it is a layer");
                    return Err(stray.key.error(format!("`{key}` stands beside `{kind}`; {fix}")));
                }
                self.layer(kind, &first.key, first.value.clone(), entry, &env, name)?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    pub fn seeing_input(&self, env: &Env) -> Env {
        env.with(["in_channels", "in_height", "in_width"].into_iter().zip(self.shape().chw().map(Value::from)))
    }

    fn layer(
        &mut self,
        word: &str,
        place: &Place,
        args: Yaml,
        entry: &Yaml,
        env: &Env,
        name: Option<String>,
    ) -> Result<()> {
        let common = |key: &str| entry.get(key).or(args.get(key)).cloned();
        if let Some(condition) = common("if")
            && !Arg::new("if", &condition, env).flag()?
        {
            return Ok(());
        }
        let name = common("name").map(|name| env.interpolate(&name)).transpose()?.or(name);
        if let Some(from) = common("from") {
            self.last = self.result_named(&env.interpolate(&from)?, &from)?;
        }
        let env = &self.seeing_input(env);

        // A variable may hold the layer's kind, as `act: relu6` does.
        let is_known =
            |word: &str| self.library.find(word, false).is_some() || built_in_kinds().any(|kind| kind == word);
        let held = env.get(word).filter(|_| !is_known(word)).and_then(|value| value.as_str().map(str::to_owned));
        let mut args = Args { kind: held.as_deref().unwrap_or(word), place, yaml: args, env };

        if let Some((_, stem, keys)) = leaves::all().find(|(kind, ..)| *kind == args.kind) {
            args.expect(keys)?;
            let op = leaves::op(&args, self.shape())?;
            let name = self.name_or(name.filter(|name| !name.is_empty()), stem, place)?;
            return self.add(&name, op, &[self.last], place);
        }
        if let Some((_, keys)) = STRUCTURES.iter().find(|(kind, _)| *kind == args.kind) {
            args.expect(keys)?;
            return self.structure(&args, name);
        }
        if let Some(block) = self.library.find(args.kind, held.is_some()) {
            return self.call(&block, args, name).map_err(|error| error.seen_from(place));
        }
        let known: Vec<&str> = built_in_kinds().chain(self.library.names()).collect();
        let written = held.as_ref().and_then(|word| self.own.find(word)).map_or(place, |yaml| &yaml.place);
        // What other libraries call them.
        let advice = match args.kind.to_lowercase().as_str() {
            "dense" | "fc" => "did you mean `linear`?",
            "bn" => "did you mean `batch_norm`?",
            "softmax" | "log_softmax" => "leave it out, as the loss applies it",
            _ => return Err(written.unknown("layer", args.kind, &known)),
        };
        Err(written.error(format!("unknown layer `{}`; {advice}", args.kind)))
    }

    /// The result of an earlier layer, looked up from the innermost scope outwards.
    fn result_named(&self, name: &str, at: &Yaml) -> Result<NodeId> {
        let here = self.builder.path_for("");
        let prefixes = std::iter::successors(Some(here.as_str()), |path| path.rsplit_once('.').map(|(outer, _)| outer));
        let mut paths = prefixes.map(|prefix| format!("{prefix}.{name}")).chain([name.to_owned()]);
        paths.find_map(|path| self.results.get(&path).copied()).ok_or_else(|| {
            let mut known: Vec<&String> = self.results.keys().collect();
            known.sort();
            let guess = text::nearest(name, &known).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            at.error(format!("no earlier layer is named `{name}`{guess}"))
        })
    }

    fn structure(&mut self, args: &Args<'_>, name: Option<String>) -> Result<()> {
        match args.kind {
            "identity" | "none" => Ok(()),
            "group" => {
                let layers = args.need("layers")?.yaml;
                let env = args.env.with_lets(&args.yaml)?;
                let name = self.name_or(name, "group", args.place)?;
                self.scoped(ScopeHead::new(name, ScopeKind::Sequence), |this| this.list(layers, &env))
            }
            "repeat" => self.repeat(args, name),
            "table" => {
                let name = self.name_or(name.or(Some(String::new())), "", args.place)?;
                self.scoped(ScopeHead::new(name, ScopeKind::Sequence), |this| this.table(args))
            }
            "cell" => self.cell(args, name),
            _ => joins::join(self, args, name),
        }
    }

    fn repeat(&mut self, args: &Args<'_>, name: Option<String>) -> Result<()> {
        let times = args.need("times")?;
        let layers = args.need("layers")?.yaml;
        let count = times.whole(0)?;
        if count > MAX_LAYERS {
            let count = text::commas(count as u64);
            return Err(times.yaml.error(format!("{count} repeats would pass the limit of 100,000 layers")));
        }
        let name = self.name_or(name, "stage", args.place)?;
        let is_spliced = name.is_empty();
        self.scoped(ScopeHead::new(name, if is_spliced { ScopeKind::Sequence } else { ScopeKind::Repeat }), |this| {
            for i in 0..count {
                this.spend(args.place)?;
                let env = this.seeing_input(args.env).with([("i", i.into())]).with_lets(&args.yaml)?;
                this.named_list(layers, &env, (!is_spliced).then(|| i.to_string()))?;
            }
            Ok(())
        })
    }

    fn table(&mut self, args: &Args<'_>) -> Result<()> {
        let columns = args.need("columns")?.yaml.one_or_more().iter().map(|column| column.scalar("a column's name"));
        let columns: Vec<&str> = columns.collect::<Result<_>>()?;
        let written = args.need("rows")?;
        let layers = args.need("layers")?.yaml;
        let rows = written.list()?;
        let mut cells = Vec::new();
        for (index, row) in rows.into_iter().enumerate() {
            let row = as_list(&row).unwrap_or_else(|| vec![row]);
            if row.len() != columns.len() {
                let at = written.yaml.one_or_more().get(index).unwrap_or(written.yaml);
                let values = text::counted(row.len(), "value");
                let wanted = text::counted(columns.len(), "column");
                return Err(at.error(format!("row {} has {values}, and the table has {wanted}", index + 1)));
            }
            cells.push(row);
        }
        let column = |index: usize| cells.iter().map(|row| row[index].clone()).collect::<Vec<_>>();
        let whole = Value::from_pairs(columns.iter().enumerate().map(|(index, name)| (*name, column(index))));
        for (index, row) in cells.into_iter().enumerate() {
            self.spend(args.place)?;
            let env = self.seeing_input(args.env).with([("row", index.into()), ("column", whole.clone())]);
            self.list(layers, &env.with(columns.iter().copied().zip(row)).with_lets(&args.yaml)?)?;
        }
        Ok(())
    }
}

pub(super) fn built_in_kinds<'a>() -> impl Iterator<Item = &'a str> {
    leaves::all().map(|(kind, ..)| kind).chain(STRUCTURES.map(|(kind, _)| kind)).map(|kind| -> &'a str { kind })
}
