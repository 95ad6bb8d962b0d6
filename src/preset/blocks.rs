//! Named blocks with arguments: a preset's own, and the shared ones under `presets/blocks`.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::args::Args;
use super::catalogue::built_in_folder;
use super::expand::{Expander, built_in_kinds};
use crate::expr::Env;
use crate::graph::{Block, ScopeHead, ScopeKind};
use crate::yaml::{self, Map, Result, Yaml};

pub(super) const KEYS: [&str; 5] = ["about", "args", "example", "let", "layers"];

static SHARED: LazyLock<Vec<Arc<Definition>>> = LazyLock::new(|| {
    let files = built_in_folder("blocks").into_iter().filter_map(|(_, file)| Yaml::parse(&file).ok());
    let blocks: Map = files.filter_map(|file| file.section("blocks").ok().cloned()).flatten().collect();
    blocks.iter().filter_map(|(name, entry)| Definition::read(name, &entry.value, true).ok()).collect()
});

pub(super) struct Library<'a> {
    own: &'a Map,
    /// Those of its own that have been used, by their place in `own`.
    read: Vec<Option<Arc<Definition>>>,
    /// The preset's knobs and values, which its own blocks see and the shared ones do not.
    pub globals: &'a Env,
    /// The blocks being expanded, outermost first.
    pub calls: Vec<Arc<Definition>>,
}

#[derive(Debug)]
pub struct Definition {
    pub(super) name: String,
    pub(super) stem: String,
    pub(super) info: Arc<Block>,
    pub(super) parameters: Vec<Parameter>,
    pub(super) body: Yaml,
    layers: Yaml,
    is_shared: bool,
}

#[derive(Debug)]
pub(super) struct Parameter {
    pub name: Arc<str>,
    pub default: Option<Yaml>,
}

#[derive(Default)]
pub(super) struct Called {
    /// The values of a block's arguments.
    pub parameters: Option<Env>,
    pub copy_of: Option<Range<usize>>,
}

impl Definition {
    pub(super) fn read(name: &str, body: &Yaml, is_shared: bool) -> Result<Arc<Self>> {
        let layers = match body.as_map() {
            Some(_) => body.only("block", &KEYS)?.need("layers", "a block")?,
            None => body,
        };
        Ok(Arc::new(Self {
            name: name.to_owned(),
            stem: name.replace('.', "_"),
            info: Arc::new(Block { name: crate::text::plain(name).into_owned(), about: body.prose("about")? }),
            parameters: parameters(body)?,
            body: body.clone(),
            layers: layers.clone(),
            is_shared,
        }))
    }
}

impl<'a> Library<'a> {
    pub fn new(document: &'a Yaml, globals: &'a Env) -> Result<Self> {
        let own = document.section("blocks")?;
        if let Some((name, entry)) = own.iter().find(|(name, _)| built_in_kinds().any(|kind| kind == *name)) {
            return Err(entry.key.error(format!("`{name}` is a built-in layer; give the block another name")));
        }
        Ok(Self { own, read: vec![None; own.len()], globals, calls: Vec::new() })
    }

    /// A shared block calls only shared ones, unless the name was `passed` to it.
    pub fn find(&mut self, name: &str, passed: bool) -> Result<Option<Arc<Definition>>> {
        let sees_own = passed || !self.calls.last().is_some_and(|call| call.is_shared);
        let Some((index, _, entry)) = self.own.get_full(name).filter(|_| sees_own) else {
            return Ok(shared().iter().find(|block| block.name == name).cloned());
        };
        if self.read[index].is_none() {
            self.read[index] = Some(Definition::read(name, &entry.value, false)?);
        }
        Ok(self.read[index].clone())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.own.keys().chain(shared().iter().map(|block| &block.name)).map(String::as_str)
    }
}

impl Expander<'_> {
    pub(super) fn call(&mut self, block: &Arc<Definition>, args: &Args<'_>, name: &str) -> Result<Called> {
        if let Some(first) = self.library.calls.iter().position(|call| Arc::ptr_eq(call, block)) {
            let chain: String = self.library.calls[first..].iter().map(|call| format!("{} uses ", call.name)).collect();
            return Err(args.place.error(format!("a block cannot be recursive: {chain}{}", block.name)));
        }
        let mut arguments =
            self.seeing_input(&if block.is_shared { Env::default() } else { self.library.globals.clone() });
        let mut values = Vec::with_capacity(block.parameters.len());
        for Parameter { name, default } in &block.parameters {
            let value = match (args.get(name), default) {
                (None, Some(default)) => arguments.eval(default)?,
                _ => args.need(name)?.value()?,
            };
            values.push(value.clone());
            arguments.define(name.clone(), value);
        }

        let fill = |this: &mut Self| {
            let env = arguments.with_lets(&block.body)?;
            let head = ScopeHead { name: name.to_owned(), kind: ScopeKind::Sequence, block: Some(block.info.clone()) };
            this.scoped(head, |this| this.list(&block.layers, &env))
        };
        self.library.calls.push(block.clone());
        let copy_of = self.expand_or_copy(&block.body, values, name, fill)?;
        self.library.calls.pop();
        Ok(Called { parameters: Some(arguments), copy_of })
    }
}

/// A block's arguments with their defaults, from `[out, stride: 1]` or `{out: null, stride: 1}`.
fn parameters(body: &Yaml) -> Result<Vec<Parameter>> {
    let mut parameters = Vec::new();
    for item in body.get("args").map_or(&[][..], Yaml::one_or_more) {
        match &*item.value {
            yaml::Value::Map(map) => parameters
                .extend(map.keys().map(|name| Parameter { name: name[..].into(), default: item.get(name).cloned() })),
            _ => parameters.push(Parameter { name: item.scalar("an argument's name")?.into(), default: None }),
        }
    }
    if parameters.len() > 64 {
        return Err(body.error("a block takes at most 64 arguments"));
    }
    Ok(parameters)
}

pub(super) fn shared() -> &'static [Arc<Definition>] {
    &SHARED
}
