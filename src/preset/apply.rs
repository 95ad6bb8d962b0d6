//! Applies the edits while the layers are expanded, so that all that comes after an edit follows from it.

use super::args::{Arg, Args};
use super::edit::{KIND, Verb, beside, layer_entry};
use super::expand::Expander;
use super::site::{Kind, Misfit, Site, Written};
use crate::graph::{NodeId, ScopeHead, ScopeKind};
use crate::yaml::{Error, Result, Value, Yaml};

impl Expander<'_> {
    /// Adds an entry under the name that it has claimed, as the edits have it, and then whatever they put after it.
    pub(super) fn place(&mut self, written: Written, name: &str) -> Result<()> {
        let turn = self.turn.take();
        let path = match name {
            "" if written.kind.is_join() => {
                let handle = self.names().next_join();
                self.builder.path_for(&handle)
            }
            "" => return self.build(&written, name, None).map(drop),
            name => self.builder.path_for(name),
        };
        let edits = self.edits.at(&path);
        let mut site = self.site(path, written, &edits)?;
        if self.removes(&edits) {
            self.note_result(site.path.clone());
        } else {
            let turn = turn.filter(|_| site.changed.is_none());
            let called = self.build(site.current(), name, turn).map_err(|error| self.blame(&site, error))?;
            site.parameters = called.parameters;
            site.copy_of = called.copy_of;
        }
        self.finish_site(site, &edits)
    }

    /// A site that starts here, with the changes among `edits` made to it.
    fn site(&mut self, path: String, written: Written, edits: &[usize]) -> Result<Site> {
        let mut changed: Option<Box<Written>> = None;
        for &index in edits.iter().rev() {
            if let Verb::Change { keys } = &self.edits.edits[index].verb {
                self.reached[index] = true;
                changed = Some(Box::new(changed.as_deref().unwrap_or(&written).with_keys(keys)?));
            }
        }
        let start = self.builder.next_node();
        Ok(Site {
            path,
            meeting: None,
            channels: [self.shape().channels(); 2],
            written,
            changed,
            parameters: None,
            copy_of: None,
            input: self.last,
            nodes: start..start,
            is_generated: self.generators > 0,
        })
    }

    fn removes(&mut self, edits: &[usize]) -> bool {
        let mut removes = false;
        for &index in edits {
            if matches!(self.edits.edits[index].verb, Verb::Remove) {
                self.reached[index] = true;
                removes = true;
            }
        }
        removes
    }

    /// Notes the innermost layer that an error came from.
    fn blame(&mut self, site: &Site, error: Error) -> Error {
        self.misfit.get_or_insert_with(|| Misfit {
            path: site.path.clone(),
            kind: site.kind().clone(),
            input: self.builder.shape(site.input).clone(),
            unequal: self.unequal.take(),
            reason: error.message.clone(),
            error: error.clone(),
        });
        error
    }

    fn finish_site(&mut self, mut site: Site, edits: &[usize]) -> Result<()> {
        site.nodes.end = self.builder.next_node();
        site.channels[1] = self.shape().channels();
        if site.kind().is_join() && !site.is_empty() && !site.has_no_shortcut() {
            site.meeting = Some(self.builder.path(self.last).to_owned());
        }
        let path = if edits.is_empty() { String::new() } else { site.path.clone() };
        self.sites.push(site);
        self.follow(&path, edits)
    }

    /// Adds what `edits` put after `path`. The latest comes first, since it was put directly after.
    pub(super) fn follow(&mut self, path: &str, edits: &[usize]) -> Result<()> {
        let all = self.edits.edits;
        for &index in edits {
            self.reached[index] |= match &all[index].verb {
                Verb::Insert { name, kind, keys } => {
                    self.insert(&layer_entry(kind, keys), name)?;
                    true
                }
                Verb::Duplicate { name, original } => self.duplicate(&beside(path, original), name)?,
                Verb::Wrap { name, first } => self.wrap(&beside(path, first), name)?,
                Verb::Change { .. } | Verb::Remove => false,
            };
        }
        Ok(())
    }

    /// Wherever it goes, a new layer sees what the top of the preset sees.
    fn insert(&mut self, entry: &Yaml, name: &str) -> Result<()> {
        let calls = std::mem::take(&mut self.library.calls);
        self.entry(entry, self.library.globals, Some(name.to_owned()))?;
        self.library.calls = calls;
        Ok(())
    }

    fn earlier(&self, path: &str) -> Option<&Site> {
        self.sites.iter().rfind(|site| site.path == path)
    }

    fn duplicate(&mut self, original: &str, name: &str) -> Result<bool> {
        let Some(original) = self.earlier(original) else { return Ok(false) };
        let written = Written { env: self.seeing_input(&original.written.env), ..original.written.clone() };
        self.descend(&written.place)?;
        let name = self.name_or(Some(name.to_owned()), "", &written.place)?;
        self.place(written, &name)?;
        self.depth -= 1;
        Ok(true)
    }

    /// Puts a shortcut around the layers from `first` to here. They keep their names, and so their starting weights.
    fn wrap(&mut self, first: &str, name: &str) -> Result<bool> {
        let (Some(first), Some(kind)) = (self.earlier(first), Kind::built_in("residual")) else { return Ok(false) };
        let input = first.input;
        let start = first.nodes.start;
        let args = Yaml::made(Value::Null);
        let env = self.seeing_input(self.library.globals);
        let written = Written { kind, place: first.written.place.clone(), entry: args.clone(), args, env };
        self.descend(&written.place)?;
        let path = self.builder.path_for(name);
        let edits = self.edits.at(&path);
        let mut site = self.site(path, written, &edits)?;
        site.input = input;
        site.channels[0] = self.builder.shape(input).channels();
        site.nodes.start = start;
        let can_enclose = self.builder.has_child_at(start);
        if !self.removes(&edits) && can_enclose && !site.has_no_shortcut() {
            self.enclose(site.current(), start, input).map_err(|error| self.blame(&site, error))?;
        } else {
            site.changed = Some(Box::new(site.written.with_keys(&Yaml::pairs([("when", Yaml::word("false"))]))?));
        }
        self.finish_site(site, &edits)?;
        self.depth -= 1;
        Ok(can_enclose)
    }

    fn enclose(&mut self, residual: &Written, start: NodeId, input: NodeId) -> Result<()> {
        let mut args =
            Args { kind: "residual", place: &residual.place, yaml: residual.args.clone(), env: &residual.env };
        args.expect(&["shortcut", "project", "when"])?;
        // The scopes that it encloses get other numbers.
        self.templates.clear();
        self.builder.enclose(start, ScopeHead::new("", ScopeKind::Residual));
        self.builder.enclose(start, ScopeHead::new("", ScopeKind::Branch));
        self.builder.close();
        self.shortcut(&args, input, self.last)?;
        self.builder.close();
        Ok(())
    }
}

impl Site {
    fn has_no_shortcut(&self) -> bool {
        let written = self.current();
        let when = written.args.get("when").map(|when| Arg::new("when", when, &written.env).flag());
        matches!(when, Some(Ok(false)))
    }
}

impl Written {
    /// With the keys of a change. Turned into another kind of layer, it keeps those of its own keys that still apply.
    pub(super) fn with_keys(&self, keys: &Yaml) -> Result<Self> {
        let mut changed = Self { args: self.kind.named(&self.args), ..self.clone() };
        let Some(word) = keys.get(KIND).filter(|_| matches!(self.kind, Kind::Leaf { .. })) else {
            changed.args = changed.args.overlaid(keys);
            return Ok(changed);
        };
        let name = word.scalar("`kind`")?;
        let kind = Kind::built_in(name).filter(|kind| matches!(kind, Kind::Leaf { .. }));
        let known = || super::leaves::all().map(|(name, ..)| name).collect::<Vec<_>>();
        changed.kind = kind.ok_or_else(|| word.place.unknown("layer", name, &known()))?;
        let kept = changed.args.entries().filter(|(key, _)| changed.kind.takes(key));
        let kept = Yaml::pairs(kept.map(|(key, value)| (key, value.clone())));
        changed.args = kept.overlaid(&keys.replacing(KIND, None));
        Ok(changed)
    }
}
