//! A deep network calls one block again and again, with the same arguments on the same shape. Such a call is expanded
//! once, and its layers are then copied.

use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;

use super::blocks::Definition;
use super::expand::Expander;
use super::site::Site;
use crate::graph::{ScopeHead, ScopeId, Shape};
use crate::yaml::Result;

/// Enough for a repeat whose body has several blocks.
const MOST_TEMPLATES: usize = 8;

/// All that a block's layers follow from.
pub(super) struct Call {
    pub block: Arc<Definition>,
    pub arguments: Vec<Value>,
    pub input: Shape,
    /// The edits that reach into it; `None` if it is unlike any other.
    pub edits: Option<Vec<usize>>,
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
        Arc::ptr_eq(&self.block, &other.block)
            && self.input == other.input
            && self.edits == other.edits
            && self.arguments.iter().zip(&other.arguments).all(is_same)
    }
}

impl Expander<'_> {
    /// Runs `fill` in a new scope, or copies what it gave for the same call. Gives the sites that a copy stands for.
    pub(super) fn expand_or_copy(
        &mut self,
        call: Call,
        head: ScopeHead,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Option<Range<usize>>> {
        let can_share = call.edits.is_some() && !head.name.is_empty();
        let template = self.templates.iter().rfind(|template| template.call.is_same(&call));
        if let Some(template) = template.filter(|template| can_share && template.depth >= self.depth)
            && let Some(last) = self.builder.copy_scope(template.scope, &head.name, self.last)
        {
            self.last = last;
            self.work += template.work;
            return Ok(Some(template.sites.clone()));
        }
        let scope = self.builder.next_scope();
        let first_site = self.sites.len();
        let work = self.work;
        let entanglements = self.entanglements;
        self.scoped(head, fill)?;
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
