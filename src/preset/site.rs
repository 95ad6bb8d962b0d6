//! What expanding a preset learns about each of its entries, for whoever edits it.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use minijinja::Value;

use super::blocks::Definition;
use super::edit::shown_path;
use super::expand::STRUCTURES;
use super::leaves;
use crate::expr::Env;
use crate::graph::{NodeId, Shape};
use crate::text;
use crate::yaml::{self, Place, Yaml};

/// What an entry of a list of layers is.
#[derive(Debug, Clone)]
pub enum Kind {
    Leaf { name: &'static str, stem: &'static str, keys: &'static [&'static str] },
    Structure { name: &'static str, keys: &'static [&'static str] },
    Block(Arc<Definition>),
}

impl Kind {
    /// A layer or a structure of the language itself.
    pub fn built_in(word: &str) -> Option<Self> {
        static ALL: LazyLock<Vec<Kind>> = LazyLock::new(|| {
            let leaves = leaves::all().map(|(name, stem, keys)| Kind::Leaf { name, stem, keys });
            leaves.chain(STRUCTURES.map(|(name, keys)| Kind::Structure { name, keys })).collect()
        });
        ALL.iter().find(|kind| kind.name() == word).cloned()
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Leaf { name, .. } | Self::Structure { name, .. } => name,
            Self::Block(block) => &block.name,
        }
    }

    /// What its automatic names start with.
    pub fn stem(&self) -> &str {
        match self {
            Self::Leaf { stem, .. } => stem,
            Self::Structure { name: "repeat", .. } => "stage",
            Self::Structure { name, .. } => name,
            Self::Block(block) => &block.stem,
        }
    }

    pub fn keys(&self) -> Vec<&str> {
        match self {
            Self::Leaf { keys, .. } | Self::Structure { keys, .. } => keys.to_vec(),
            Self::Block(block) => block.parameters.iter().map(|parameter| &*parameter.name).collect(),
        }
    }

    pub fn takes(&self, key: &str) -> bool {
        self.keys().contains(&key)
    }

    /// Whether `key` counts channels. A block's arguments that have no default nearly always do.
    pub fn is_width(&self, key: &str) -> bool {
        match self {
            Self::Leaf { name, .. } => key == "out" || key == "channels" && *name == "slice",
            Self::Structure { .. } => false,
            Self::Block(block) => {
                let is_needed = block.parameters.iter().any(|own| *own.name == *key && own.default.is_none());
                key == "out" || is_needed && !matches!(key, "groups" | "genotype" | "kernel" | "stride")
            }
        }
    }

    /// Whether its layers end by meeting in one node.
    pub fn is_join(&self) -> bool {
        matches!(self, Self::Structure { name: "residual" | "concat" | "add" | "split" | "gate" | "cell", .. })
    }

    /// `args` as a map, where a bare value is the first key's.
    pub(super) fn named(&self, args: &Yaml) -> Yaml {
        match self.keys().first() {
            Some(first) if args.map("").is_err() => args.replacing(first, Some(args.clone())),
            _ => args.clone(),
        }
    }
}

/// A layer or a block as it is written.
#[derive(Debug, Clone)]
pub(super) struct Written {
    pub kind: Kind,
    /// Where the kind is written.
    pub place: Place,
    pub args: Yaml,
    /// All of it, as its list holds it.
    pub entry: Yaml,
    pub env: Env,
}

/// One use of an entry: a layer or a block that an edit can name.
#[derive(Debug, Clone)]
pub struct Site {
    pub path: String,
    /// For a join, the dotted name of the node where its branches meet.
    pub meeting: Option<String>,
    /// The channels that reach it, and that leave it.
    pub channels: [usize; 2],
    pub(super) written: Written,
    /// Its kind and arguments, if edits have changed them.
    pub(super) changed: Option<Box<Written>>,
    /// A block's arguments, with its defaults filled in.
    pub(super) parameters: Option<Env>,
    /// For a block whose layers were copied, the sites inside the original. It has none of its own.
    pub(super) copy_of: Option<Range<usize>>,
    pub(super) input: NodeId,
    pub(super) nodes: Range<NodeId>,
    /// It is in a block, a repeat, a table or a cell, so its entry may serve other layers too.
    pub(super) is_generated: bool,
}

impl Site {
    pub(super) fn current(&self) -> &Written {
        self.changed.as_deref().unwrap_or(&self.written)
    }

    pub fn kind(&self) -> &Kind {
        &self.current().kind
    }

    /// It has been removed, or has no layers.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Whether it has all the layers of `other`.
    pub fn holds(&self, other: &Self) -> bool {
        !other.is_empty() && self.nodes.start <= other.nodes.start && other.nodes.end <= self.nodes.end
    }

    /// Whether it is a shortcut that an edit put around layers which are written by themselves.
    pub fn is_wrap(&self) -> bool {
        self.kind().name() == "residual" && matches!(*self.written.args.value, yaml::Value::Null)
    }

    /// `None` for a layer's key that is left to its default.
    pub fn value(&self, key: &str) -> Option<Value> {
        match &self.parameters {
            Some(parameters) => parameters.get(key).filter(|_| self.kind().takes(key)),
            None => self.current().value(key),
        }
    }

    pub fn whole(&self, key: &str) -> Option<usize> {
        self.value(key)?.as_usize()
    }

    /// [`whole`](Self::whole), before any change.
    pub fn whole_as_written(&self, key: &str) -> Option<usize> {
        self.written.value(key)?.as_usize()
    }
}

impl Written {
    fn value(&self, key: &str) -> Option<Value> {
        self.env.eval(self.kind.named(&self.args).get(key)?).ok()
    }
}

/// The layer at which building a network failed.
#[derive(Debug, Clone)]
pub struct Misfit {
    pub path: String,
    pub kind: Kind,
    pub input: Shape,
    /// What the branch and the shortcut give, if it is a residual and they differ.
    pub unequal: Option<[Shape; 2]>,
    pub(super) reason: String,
    /// As a file's author is shown it.
    pub(super) error: yaml::Error,
}

impl Misfit {
    /// Where and why, for someone who is not looking at a file.
    pub fn in_words(&self) -> String {
        let path = shown_path(&self.path);
        let words = match &self.unequal {
            Some([branch, shortcut]) => {
                format!("{path}: the branch would give {branch} and the shortcut {shortcut}, which cannot be added")
            }
            None if self.reason.starts_with(path) => self.reason.clone(),
            None => format!("{path}: {}", self.reason),
        };
        text::plain(&words).into_owned()
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Misfit {}
