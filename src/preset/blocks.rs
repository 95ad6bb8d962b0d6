//! Named blocks with arguments: a preset's own, and the shared ones under `presets/blocks`.

use std::sync::{Arc, LazyLock};

use super::args::Args;
use super::catalogue::built_in_folder;
use super::expand::{Expander, built_in_kinds};
use crate::expr::Env;
use crate::graph::{Block, ScopeHead, ScopeKind};
use crate::yaml::{self, Map, Result, Yaml};

static SHARED: LazyLock<Map> = LazyLock::new(|| {
    let files = built_in_folder("blocks").into_iter().filter_map(|(_, file)| Yaml::parse(&file).ok());
    files.filter_map(|file| file.section("blocks").ok().cloned()).flatten().collect()
});

pub(super) struct Library<'a> {
    own: &'a Map,
    /// The preset's knobs and values, which its own blocks see and the shared ones do not.
    globals: &'a Env,
    /// The blocks being expanded, outermost first.
    calls: Vec<Definition>,
}

#[derive(Clone)]
pub(super) struct Definition {
    name: String,
    body: Yaml,
    is_shared: bool,
}

impl<'a> Library<'a> {
    pub fn new(document: &'a Yaml, globals: &'a Env) -> Result<Self> {
        let own = document.section("blocks")?;
        if let Some((name, entry)) = own.iter().find(|(name, _)| built_in_kinds().any(|kind| kind == *name)) {
            return Err(entry.key.error(format!("`{name}` is a built-in layer; give the block another name")));
        }
        Ok(Self { own, globals, calls: Vec::new() })
    }

    /// A shared block calls only shared ones, unless the name was `passed` to it.
    pub fn find(&self, name: &str, passed: bool) -> Option<Definition> {
        let sees_own = passed || !self.calls.last().is_some_and(|call| call.is_shared);
        let own = self.own.get(name).filter(|_| sees_own);
        let body = own.or_else(|| SHARED.get(name))?.value.clone();
        Some(Definition { name: name.to_owned(), body, is_shared: own.is_none() })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.own.keys().chain(SHARED.keys()).map(String::as_str)
    }
}

impl Expander<'_> {
    pub(super) fn call(&mut self, block: &Definition, mut args: Args<'_>, name: Option<String>) -> Result<()> {
        let is_same = |call: &Definition| call.name == block.name && call.is_shared == block.is_shared;
        if let Some(first) = self.library.calls.iter().position(is_same) {
            let chain: String = self.library.calls[first..].iter().map(|call| format!("{} uses ", call.name)).collect();
            return Err(args.place.error(format!("a block cannot be recursive: {chain}{}", block.name)));
        }
        let body = &block.body;
        let layers = match body.as_map() {
            Some(_) => body.only("block", &["about", "args", "let", "layers"])?.need("layers", "a block")?,
            None => body,
        };
        let parameters = parameters(body)?;
        args.expect(&parameters.iter().map(|(name, _)| *name).collect::<Vec<_>>())?;

        let mut env = self.seeing_input(&if block.is_shared { Env::default() } else { self.library.globals.clone() });
        for (parameter, default) in parameters {
            let value = match (args.get(parameter), default) {
                (None, Some(default)) => env.eval(default)?,
                _ => args.need(parameter)?.value()?,
            };
            env = env.with([(parameter, value)]);
        }
        let env = env.with_lets(body)?;

        let info = Block { name: crate::text::plain(&block.name).into_owned(), about: body.prose("about")? };
        let name = self.name_or(name, &block.name.replace('.', "_"), args.place)?;
        self.library.calls.push(block.clone());
        self.scoped(ScopeHead { name, kind: ScopeKind::Sequence, block: Some(Arc::new(info)) }, |this| {
            this.list(layers, &env)
        })?;
        self.library.calls.pop();
        Ok(())
    }
}

/// A block's arguments with their defaults, from `[out, stride: 1]` or `{out: null, stride: 1}`.
fn parameters(body: &Yaml) -> Result<Vec<(&str, Option<&Yaml>)>> {
    let mut parameters = Vec::new();
    for item in body.get("args").map_or(&[][..], Yaml::one_or_more) {
        match &*item.value {
            yaml::Value::Map(map) => parameters.extend(map.keys().map(|name| (name.as_str(), item.get(name)))),
            _ => parameters.push((item.scalar("an argument's name")?, None)),
        }
    }
    if parameters.len() > 64 {
        return Err(body.error("a block takes at most 64 arguments"));
    }
    Ok(parameters)
}

/// Each shared block's name, its idea and its arguments.
pub(super) fn shared() -> impl Iterator<Item = (&'static str, String, Vec<&'static str>)> {
    SHARED.iter().map(|(name, entry)| {
        let arguments = parameters(&entry.value).unwrap_or_default().into_iter().map(|(name, _)| name);
        (name.as_str(), entry.value.prose("about").unwrap_or_default(), arguments.collect())
    })
}
