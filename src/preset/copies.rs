//! A deep network calls one block, or takes a turn of one repeat, again and again with the same values on the same
//! shape. Such a call is expanded once, and its layers are then copied.

use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;

use super::expand::Expander;
use super::site::Site;
use crate::graph::{ScopeId, Shape};
use crate::yaml::{self, Result, Yaml};

/// Enough for a repeat whose body has several blocks.
const MOST_TEMPLATES: usize = 8;

/// All that its layers follow from.
struct Call {
    source: Yaml,
    arguments: Vec<Value>,
    input: Shape,
    /// The edits that reach into it; `None` if it is unlike any other.
    edits: Option<Vec<usize>>,
}

/// A call that has been expanded.
pub(super) struct Template {
    call: Call,
    scope: ScopeId,
    /// The sites inside it. Its own comes next.
    sites: Range<usize>,
    depth: usize,
    work: usize,
}

impl Call {
    fn is_same(&self, other: &Self) -> bool {
        // 1, 1.0 and true are equal as values, but not as parts of a name.
        let is_same = |(own, other): (&Value, &Value)| {
            own == other && own.kind() == other.kind() && own.is_integer() == other.is_integer()
        };
        Arc::ptr_eq(&self.source.value, &other.source.value)
            && self.arguments.len() == other.arguments.len()
            && self.input == other.input
            && self.edits == other.edits
            && self.arguments.iter().zip(&other.arguments).all(is_same)
    }
}

impl Expander<'_> {
    /// Runs `fill`, which adds the scope `name` from `source`, or copies what it gave for the same `arguments`. Gives the
    /// sites that a copy stands for.
    pub(super) fn expand_or_copy(
        &mut self,
        source: &Yaml,
        arguments: Vec<Value>,
        name: &str,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Option<Range<usize>>> {
        let edits = self.edits.inside(|| self.builder.path_for(name));
        let call = Call { source: source.clone(), arguments, input: self.shape().clone(), edits };
        let can_share = call.edits.is_some() && !name.is_empty();
        let template = self.templates.iter().rfind(|template| template.call.is_same(&call));
        if let Some(template) = template.filter(|template| can_share && template.depth >= self.depth)
            && let Some(last) = self.builder.copy_scope(template.scope, name, self.last)
        {
            self.last = last;
            self.work += template.work;
            return Ok(Some(template.sites.clone()));
        }
        let scope = self.builder.next_scope();
        let first_site = self.sites.len();
        let work = self.work;
        let entanglements = self.entanglements;
        fill(self)?;
        if can_share && self.entanglements == entanglements && self.builder.next_scope() > scope {
            if self.templates.len() == MOST_TEMPLATES {
                self.templates.remove(0);
            }
            let sites = first_site..self.sites.len();
            self.templates.push(Template { call, scope, sites, depth: self.depth, work: self.work - work });
        }
        Ok(None)
    }
}

/// Whether any expression in `yaml` could name the variable `word`.
pub(super) fn mentions(yaml: &Yaml, word: &str) -> bool {
    match &*yaml.value {
        yaml::Value::Null => false,
        yaml::Value::Scalar(text) => text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|part| part == word),
        yaml::Value::List(items) => items.iter().any(|item| mentions(item, word)),
        yaml::Value::Map(_) => yaml.entries().any(|(_, value)| mentions(value, word)),
    }
}

/// `sites`, with those inside each copied block that holds one of `paths`, or that is in one.
pub fn sites_around(sites: &[Site], paths: &[&str]) -> Vec<Site> {
    let mut found = Vec::with_capacity(sites.len());
    for site in sites {
        unfold(sites, site.clone(), paths, &mut found);
    }
    found
}

fn unfold(sites: &[Site], site: Site, paths: &[&str], found: &mut Vec<Site>) {
    let is_within = |inner: &str, outer: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let is_wanted = || paths.iter().any(|path| is_within(path, &site.path) || is_within(&site.path, path));
    if let Some(inner) = site.copy_of.clone().filter(|_| is_wanted()) {
        let original = &sites[inner.end];
        let renamed = |path: &str| format!("{}{}", site.path, &path[original.path.len()..]);
        let moved = |node: usize| node - original.nodes.start + site.nodes.start;
        for part in &sites[inner] {
            let copy = Site {
                path: renamed(&part.path),
                meeting: part.meeting.as_deref().map(renamed),
                nodes: moved(part.nodes.start)..moved(part.nodes.end),
                ..part.clone()
            };
            unfold(sites, copy, paths, found);
        }
    }
    found.push(site);
}
