//! Walks a list of layers, with its conditions, repeats and tables, and adds what it finds to a graph.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use minijinja::Value;

use super::args::{Arg, Args};
use super::blocks::{Called, Library};
use super::copies::{Template, mentions};
use super::edit::{Edit, EditIndex};
use super::names::{Names, is_turn};
use super::site::{Kind, Misfit, Site, Written};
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
    ("residual", &["branch", "shortcut", "when", "project"]),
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
    /// For `from`, the result of each finished layer and scope by dotted name. Most presets have none, so it is filled
    /// when one asks, from the nodes that are not yet `indexed`.
    results: HashMap<String, NodeId>,
    indexed: NodeId,
    pub templates: Vec<Template>,
    /// If the next entry is a turn of a repeat, the values that set it apart from other turns.
    pub turn: Option<Vec<Value>>,
    /// Counts the entries that depend on more than their input, or are known by more than their nodes. A block that
    /// holds one is not copied.
    pub entanglements: usize,
    pub edits: EditIndex<'a>,
    /// For each edit, whether it has found its layer.
    pub reached: Vec<bool>,
    pub sites: Vec<Site>,
    /// How many blocks, repeats, tables and cells are open.
    pub generators: usize,
    /// Where expanding failed, and if that is a residual, what its branch and its shortcut gave.
    pub misfit: Option<Misfit>,
    pub unequal: Option<[Shape; 2]>,
    pub depth: usize,
    pub work: usize,
}

pub(super) struct Expanded {
    pub graph: Graph,
    pub space: Option<Space>,
    pub sites: Vec<Site>,
    pub reached: Vec<bool>,
}

/// A failure that comes from a layer is a [`Misfit`]. Errors in built-in files are shown at `caller`.
pub(super) fn expand(
    document: &Yaml,
    own: &Yaml,
    caller: &Place,
    input: Shape,
    env: &Env,
    edits: &[Edit],
) -> anyhow::Result<Expanded> {
    let index = EditIndex::new(edits);
    let mut expander = Expander {
        builder: Builder::new(input),
        last: INPUT,
        last_cell_input: None,
        space: None,
        library: Library::new(document, env).map_err(|error| error.seen_from(caller))?,
        own,
        names: vec![Names::new(false, index.names_in(""))],
        results: HashMap::new(),
        indexed: INPUT,
        templates: Vec::new(),
        turn: None,
        entanglements: 0,
        edits: index,
        reached: vec![false; edits.len()],
        sites: Vec::new(),
        generators: 0,
        misfit: None,
        unequal: None,
        depth: 0,
        work: 0,
    };
    if let Err(error) = expander.network(document, env) {
        let error = error.seen_from(caller);
        return Err(match expander.misfit {
            Some(misfit) => Misfit { error, ..misfit }.into(),
            None => error.into(),
        });
    }
    let Expander { builder, last, space, sites, reached, .. } = expander;
    Ok(Expanded { graph: builder.finish(vec![last]), space, sites, reached })
}

impl Expander<'_> {
    fn network(&mut self, document: &Yaml, env: &Env) -> Result<()> {
        let layers = document.need("layers", "a preset")?;
        layers.list("`layers`")?;
        self.follow("input", &self.edits.at("input"))?;
        self.list(layers, env)?;
        if self.last == INPUT {
            return Err(layers.error("the network has no layers"));
        }
        Ok(())
    }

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
        let added = self.builder.add(name, op, inputs);
        self.last = added.map_err(|message| place.error(format!("{}: {message}", self.builder.path_for(name))))?;
        Ok(())
    }

    /// Runs `fill` inside a new scope, whose name has been claimed.
    pub fn scoped(&mut self, head: ScopeHead, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let path = (!head.name.is_empty()).then(|| self.builder.path_for(&head.name));
        let holds_joins = head.block.is_some() || is_turn(&head.name);
        if let Some(path) = &path {
            self.names.push(Names::new(holds_joins, self.edits.names_in(path)));
        }
        let first = self.builder.next_node();
        self.builder.open(head);
        fill(self)?;
        self.builder.close();
        if let Some(path) = path {
            self.names.pop();
            if self.builder.next_node() == first || self.builder.next_node() != self.last + 1 {
                self.note_result(path);
            }
        }
        Ok(())
    }

    /// For a name whose result is not its own last node.
    pub fn note_result(&mut self, path: String) {
        self.results.insert(path, self.last);
        self.entanglements += 1;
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
                let group = Written {
                    kind: Kind::Structure { name: "group", keys: &["layers"] },
                    place: layers.place.clone(),
                    args: Yaml::pairs([("layers", layers.clone())]),
                    entry: layers.clone(),
                    env: env.clone(),
                };
                self.place(group, &name)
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

    pub fn descend(&mut self, place: &Place) -> Result<()> {
        self.spend(place)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(place.error(format!("layers are nested more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    pub fn entry(&mut self, entry: &Yaml, env: &Env, name: Option<String>) -> Result<()> {
        self.descend(&entry.place)?;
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
        static NAMES: LazyLock<[Arc<str>; 3]> =
            LazyLock::new(|| ["in_channels", "in_height", "in_width"].map(Arc::from));
        let sides = NAMES.iter().cloned().zip(self.shape().chw().map(Value::from));
        // Most layers keep the shape, and then share what the layer before them saw.
        if sides.clone().all(|(name, side)| env.get(&name) == Some(side)) { env.clone() } else { env.with(sides) }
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
        let mut env = env.clone();
        if let Some(from) = common("from") {
            self.last = self.result_named(&env.interpolate(&from)?, &from)?;
            env = self.seeing_input(&env);
        }
        let kind = self.kind(word, place, &env)?;
        let name = match &kind {
            Kind::Leaf { .. } => name.filter(|name| !name.is_empty()),
            Kind::Structure { name: "identity" | "none", .. } => Some(String::new()),
            Kind::Structure { name: "table", .. } => name.or(Some(String::new())),
            kind if kind.is_join() => name.or_else(|| self.names().holds_joins.then(String::new)),
            Kind::Structure { .. } | Kind::Block(_) => name,
        };
        let name = self.name_or(name, kind.stem(), place)?;
        self.place(Written { kind, place: place.clone(), args, entry: entry.clone(), env }, &name)
    }

    /// Adds an entry's layers under a name that has been claimed.
    pub fn build(&mut self, written: &Written, name: &str, turn: Option<Vec<Value>>) -> Result<Called> {
        let Written { kind, place, args, entry, env } = written;
        let mut args = Args { kind: kind.name(), place, yaml: args.clone(), env };
        let generates = matches!(kind, Kind::Block(_) | Kind::Structure { name: "repeat" | "table" | "cell", .. });
        self.generators += usize::from(generates);
        let mut called = Called::default();
        match kind {
            Kind::Leaf { keys, .. } => {
                args.expect(keys)?;
                self.add(name, leaves::op(&args, self.shape())?, &[self.last], place)?;
            }
            Kind::Structure { keys, .. } => {
                args.expect(keys)?;
                let fill = |this: &mut Self| this.structure(&args, name);
                match turn {
                    Some(values) => called.copy_of = self.expand_or_copy(entry, values, name, fill)?,
                    None => fill(self)?,
                }
            }
            Kind::Block(block) => {
                args.expect(&kind.keys())?;
                called = self.call(block, &args, name).map_err(|error| error.seen_from(place))?;
            }
        }
        self.generators -= usize::from(generates);
        Ok(called)
    }

    fn known_kind(&mut self, word: &str, passed: bool) -> Result<Option<Kind>> {
        match Kind::built_in(word) {
            Some(kind) => Ok(Some(kind)),
            None => Ok(self.library.find(word, passed)?.map(Kind::Block)),
        }
    }

    fn kind(&mut self, word: &str, place: &Place, env: &Env) -> Result<Kind> {
        if let Some(kind) = self.known_kind(word, false)? {
            return Ok(kind);
        }
        // A variable may hold the layer's kind, as `act: relu6` does.
        let held = env.get(word);
        let held = held.as_ref().and_then(Value::as_str);
        if let Some(held) = held
            && let Some(kind) = self.known_kind(held, true)?
        {
            return Ok(kind);
        }
        let word = held.unwrap_or(word);
        let known: Vec<&str> = built_in_kinds().chain(self.library.names()).collect();
        let written = held.and_then(|word| self.own.find(word)).map_or(place, |yaml| &yaml.place);
        // What other libraries call them.
        let advice = match word.to_lowercase().as_str() {
            "dense" | "fc" => "did you mean `linear`?",
            "bn" => "did you mean `batch_norm`?",
            "softmax" | "log_softmax" => "leave it out, as the loss applies it",
            _ => return Err(written.unknown("layer", word, &known)),
        };
        Err(written.error(format!("unknown layer `{word}`; {advice}")))
    }

    /// The result of an earlier layer, looked up from the innermost scope outwards.
    fn result_named(&mut self, name: &str, at: &Yaml) -> Result<NodeId> {
        self.entanglements += 1;
        let Self { results, indexed, builder, .. } = self;
        let nodes = (*indexed..builder.next_node()).map(|id| (builder.path(id), id));
        results.extend(nodes.map(|(path, id)| (path.to_owned(), id)));
        // A scope may have closed since, with no further node.
        for (path, last) in builder.closed_scopes(indexed.saturating_sub(1)) {
            results.entry(path.to_owned()).or_insert(last);
        }
        *indexed = builder.next_node();

        let here = self.builder.path_for("");
        let prefixes = std::iter::successors(Some(here.as_str()), |path| path.rsplit_once('.').map(|(outer, _)| outer));
        let mut paths = prefixes.map(|prefix| format!("{prefix}.{name}")).chain([name.to_owned()]);
        paths.find_map(|path| results.get(&path).copied()).ok_or_else(|| {
            let mut known: Vec<&String> = results.keys().collect();
            known.sort();
            let guess = text::nearest(name, &known).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            at.error(format!("no earlier layer is named `{name}`{guess}"))
        })
    }

    fn structure(&mut self, args: &Args<'_>, name: &str) -> Result<()> {
        match args.kind {
            "identity" | "none" => Ok(()),
            "group" => {
                let layers = args.need("layers")?.yaml;
                let env = args.env.with_lets(&args.yaml)?;
                self.scoped(ScopeHead::new(name, ScopeKind::Sequence), |this| this.list(layers, &env))
            }
            "repeat" => self.repeat(args, name),
            "table" => self.scoped(ScopeHead::new(name, ScopeKind::Sequence), |this| this.table(args)),
            "cell" => {
                self.entanglements += 1;
                self.cell(args, name)
            }
            _ => joins::join(self, args, name),
        }
    }

    fn repeat(&mut self, args: &Args<'_>, name: &str) -> Result<()> {
        let times = args.need("times")?;
        let layers = args.need("layers")?.yaml;
        let count = times.whole(0)?;
        if count > MAX_LAYERS {
            let count = text::commas(count as u64);
            return Err(times.yaml.error(format!("{count} repeats would pass the limit of 100,000 layers")));
        }
        let is_spliced = name.is_empty();
        let lets = args.yaml.section("let")?;
        let uses_turn = mentions(layers, "i");
        // What the repeat sees from outside is not among a turn's values, so its turns are like no other repeat's.
        let identity = Value::from(self.work);
        self.scoped(ScopeHead::new(name, if is_spliced { ScopeKind::Sequence } else { ScopeKind::Repeat }), |this| {
            for i in 0..count {
                this.spend(args.place)?;
                let env = this.seeing_input(args.env).with([("i", i.into())]).with_lets(&args.yaml)?;
                let names = lets.keys().map(String::as_str).chain(uses_turn.then_some("i"));
                let values = names.filter_map(|name| env.get(name)).chain([identity.clone()]);
                this.turn = (!is_spliced).then(|| values.collect());
                this.named_list(layers, &env, (!is_spliced).then(|| i.to_string()))?;
                this.turn = None;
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
