//! From a command and the selection to edits.

use std::cell::OnceCell;
use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use crate::app::Shown;
use crate::formats::preset::join_entry;
use crate::graph::{Graph, Item, ROOT, ScopeKind, Toggle};
use crate::model::{Form, Use};
use crate::preset::edit::{self, ANY, JOIN, beside, split_path};
use crate::preset::{COPY, Edit, Kind, Site, Verb, numbered_name, sites_around};
use crate::text;
use crate::yaml::{File, Yaml};

pub(super) const NOTHING_SELECTED: &str = "select a layer or a block first, with ↑ ↓ or /";

pub(super) struct Editor<'a> {
    shown: &'a Shown,
    graph: &'a Graph,
    /// Each comes after those that it holds.
    pub sites: Vec<Site>,
    selected: Item,
    mark: Option<Item>,
    mini: OnceCell<Vec<Site>>,
}

/// A value as it is typed: a word, a number, an expression, or a list with or without its brackets.
pub(super) fn typed_value(key: &str, text: &str) -> Result<Yaml> {
    ensure!(!text.is_empty(), "{key} needs a value after the `=`");
    let is_bare_list = text.contains(',') && !text.contains(['(', '[', '{']);
    let text = if is_bare_list { format!("[{text}]") } else { text.to_owned() };
    if !text.starts_with(['[', '{']) {
        return Ok(Yaml::word(&text));
    }
    Yaml::parse(&File::built_in(key, &text)).map_err(|error| anyhow::anyhow!("{key}: {}", error.message))
}

pub(super) fn whole(value: &Yaml) -> Option<usize> {
    value.as_scalar()?.parse().ok()
}

/// `value` times `part / whole`, to the nearest.
pub(super) fn scaled(value: usize, [part, whole]: [usize; 2]) -> Yaml {
    let scaled = (value as f64 * part as f64 / whole.max(1) as f64).round().max(1.0);
    Yaml::word(&scaled.to_string())
}

impl<'a> Editor<'a> {
    pub fn new(shown: &'a Shown, selected: Item, mark: Option<Item>) -> Result<Self> {
        ensure!(shown.network.space.is_none(), "a search's network cannot be edited; save its cells, and edit those");
        let graph = &shown.network.graph;
        let paths = [selected].into_iter().chain(mark).map(|item| graph.path_of(item)).collect_vec();
        let sites = sites_around(&shown.spec.model.sites(&shown.network)?, &paths);
        Ok(Self { shown, graph, sites, selected, mark, mini: OnceCell::new() })
    }

    /// A join with no name has no row, so the node where it meets stands for it.
    fn site_of(&self, item: Item) -> Result<&Site> {
        ensure!(item != Item::Scope(ROOT), NOTHING_SELECTED);
        let (path, is_meeting) = match item {
            Item::Scope(id) if self.graph.scopes[id].head.name.is_empty() => {
                let kind = self.graph.scopes[id].head.kind;
                ensure!(kind.is_join() || kind == ScopeKind::Cell, "a range must start and end in the same group");
                (&*self.graph.nodes[self.graph.last_node(item)].path, true)
            }
            Item::Scope(_) => (self.graph.path_of(item), false),
            Item::Node(id) => (self.graph.path_of(item), self.graph.nodes[id].op.is_join()),
        };
        let is_it = |site: &&Site| if is_meeting { site.meeting.as_deref() == Some(path) } else { site.path == path };
        let site = self.sites.iter().find(is_it);
        site.with_context(|| format!("{path} follows from the layers around it or from a toggle; edit one of those"))
    }

    /// A site anywhere in the network.
    pub fn site_at(&self, path: &str) -> Option<Site> {
        let sites = self.shown.spec.model.sites(&self.shown.network).ok()?;
        sites_around(&sites, &[path]).into_iter().find(|site| site.path == path)
    }

    pub fn site(&self) -> Result<&Site> {
        self.site_of(self.selected)
    }

    /// The selection, or all from the mark to the selection, among the children of the group that holds both.
    fn range(&self) -> Result<Vec<&Site>> {
        let Some(mark) = self.mark.filter(|&mark| mark != self.selected) else { return Ok(vec![self.site()?]) };
        let [mark, selected] = [mark, self.selected].map(|item| self.graph.nodes_of(item));
        let nodes = mark.start.min(selected.start)..mark.end.max(selected.end);
        let mut around = self.graph.ancestors(Item::Node(nodes.start));
        let group = around.find(|&scope| self.graph.scopes[scope].nodes.end >= nodes.end).unwrap_or(ROOT);
        let scope = &self.graph.scopes[group];
        if scope.head.kind.is_join() || scope.head.kind == ScopeKind::Cell {
            return Ok(vec![self.site_of(Item::Scope(group))?]);
        }
        let overlaps = |item: &&Item| {
            let own = self.graph.nodes_of(**item);
            own.start < nodes.end && nodes.start < own.end
        };
        // The batch norms that a toggle adds go with their convolutions.
        let is_added = |item: &Item| super::added_norms(self.shown) && self.graph.path_of(*item).ends_with("_bn");
        let items = scope.children.iter().filter(overlaps).filter(|item| !is_added(item));
        items.map(|&item| self.site_of(item)).collect()
    }

    pub fn mini_site(&self, path: &str) -> Option<&Site> {
        let build = || {
            let mut spec = self.shown.spec.clone();
            spec.options.form = Some(Form::Mini);
            let has_other_form = spec.model.has_mini() && !self.shown.network.choices.mini;
            let mini = has_other_form.then(|| spec.network(None, Use::Showing).ok()).flatten();
            mini.map_or_else(Vec::new, |mini| sites_around(&mini.sites, &[self.graph.path_of(self.selected)]))
        };
        self.mini.get_or_init(build).iter().find(|site| site.path == path)
    }

    /// The first candidate that nothing beside `path` is called, nor was before it was removed.
    fn free_name(&self, path: &str, candidate: impl Fn(usize) -> String, new: &[Edit]) -> String {
        let group = split_path(path).0;
        let nodes = self.graph.nodes.iter().map(|node| &node.path);
        let paths = self.sites.iter().map(|site| &site.path).chain(nodes).map(|path| split_path(path));
        let mut taken: HashSet<&str> = paths.filter(|(own, _)| *own == group).map(|(_, name)| name).collect();
        let edits = self.shown.spec.model.edits().iter().chain(new);
        taken.extend(edits.filter(|edit| edit::matches(split_path(&edit.target).0, group)).filter_map(Edit::new_name));
        (1..).map(candidate).find(|name| !taken.contains(name.as_str())).unwrap_or_default()
    }

    pub fn next_name(&self, path: &str, stem: &str, new: &[Edit]) -> String {
        self.free_name(path, |number| numbered_name(stem, number), new)
    }

    /// What a new layer goes after, and the channels there. The network's own row stands for its input.
    pub fn anchor(&self) -> Result<(&str, usize)> {
        if self.selected == Item::Scope(ROOT) {
            return Ok(("input", self.graph.input().channels()));
        }
        // A batch norm that the toggle has added stays with its convolution.
        let normalised = self.graph.path_of(self.selected).strip_suffix("_bn").and_then(|path| self.graph.find(path));
        let site = self.site().or_else(|error| self.site_of(normalised.ok_or(error)?));
        site.map(|site| (site.path.as_str(), site.channels[1]))
    }

    pub fn insert(&self, word: &str, pairs: &[(String, String)]) -> Result<Edit> {
        let offers = self.shown.spec.model.offers();
        let offered = offers.iter().find(|offer| offer.kind.name() == word).map(|offer| offer.kind.clone());
        let Some(kind) = offered.or_else(|| Kind::built_in(word)) else {
            bail!(text::unknown("layer", word, &offers.iter().map(|offer| offer.kind.name()).collect_vec()));
        };
        let (after, channels) = self.anchor()?;
        let mut keys = kind.sensible_keys(channels);
        let mut name = self.next_name(after, kind.stem(), &[]);
        // With a kernel of the user's choosing, the padding is the language's own default.
        if pairs.iter().any(|(key, _)| key == "kernel") {
            keys = keys.replacing("padding", None);
        }
        for (key, text) in pairs {
            if key == "name" {
                ensure!(!text.is_empty() && ![ANY, "input"].contains(&&text[..]), "that is no name for a layer");
                name = text::plain(text).into_owned();
                let first_free = self.free_name(after, |nth| if nth == 1 { name.clone() } else { String::new() }, &[]);
                ensure!(first_free == name, "`{name}` is or was the name of a layer here; choose another");
                continue;
            }
            ensure!(kind.takes(key), "{word}: {}", text::unknown("key", key, &kind.keys()));
            keys = keys.replacing(key, Some(typed_value(key, text)?));
        }
        let scale = |(key, value): (&'_ str, &Yaml)| {
            let value = whole(value).filter(|_| kind.is_width(key))?;
            let narrow = self.mini_site(after)?.channels[1];
            (narrow != channels).then(|| scaled(value, [narrow, channels]))
        };
        let mini = Yaml::pairs(keys.entries().filter_map(|entry| Some((entry.0, scale(entry)?))));
        Ok(Edit { mini, ..Edit::new(after, Verb::Insert { name, kind: word.to_owned(), keys }) })
    }

    /// On the addition of a residual block, only the shortcut goes.
    pub fn remove(&self) -> Result<Vec<Edit>> {
        let sites = self.range()?;
        if let ([site], Item::Node(_), None) = (&sites[..], self.selected, self.mark)
            && site.kind().name() == "residual"
        {
            return Ok(vec![Edit::change(&site.path, [("when", "false")])]);
        }
        let mut edits = Vec::new();
        for site in sites {
            // A shortcut that an edit put around layers does not own them.
            let parts = self.sites.iter().filter(|part| site.is_wrap() && site.holds(part) && part.path != site.path);
            let parts = parts.filter(|part| split_path(&part.path).0 == split_path(&site.path).0);
            edits.extend(parts.chain([site]).map(|site| Edit::new(&site.path, Verb::Remove)));
        }
        Ok(edits)
    }

    pub fn duplicate(&self) -> Result<Vec<Edit>> {
        let sites = self.range()?;
        let mut after = sites.last().context(NOTHING_SELECTED)?.path.clone();
        let mut edits = Vec::new();
        for site in sites {
            let original = split_path(&site.path).1;
            let stem = original.trim_end_matches(|letter: char| letter.is_ascii_digit());
            let verb = if site.meeting.is_some() && edit::is_join_name(original) {
                self.written_out(site, self.next_name(&after, site.kind().stem(), &edits))?
            } else if stem != original && !stem.is_empty() && !stem.ends_with(COPY) {
                let stem = if stem.ends_with('_') { site.kind().stem() } else { stem };
                Verb::Duplicate { name: self.next_name(&after, stem, &edits), original: original.to_owned() }
            } else {
                let base = original.split_once(COPY).map_or(original, |(base, _)| base);
                let name = |nth| if nth == 1 { format!("{base}{COPY}") } else { format!("{base}{COPY}{nth}") };
                Verb::Duplicate { name: self.free_name(&after, name, &edits), original: original.to_owned() }
            };
            let edit = Edit::new(after, verb);
            after = edit.subject();
            edits.push(edit);
        }
        Ok(edits)
    }

    /// The layers of a join with no name are named in the group around it, so its copy is written out under a name.
    fn written_out(&self, site: &Site, name: String) -> Result<Verb> {
        let mut spec = self.shown.spec.clone();
        for (toggle, state) in Toggle::ALL.into_iter().zip(self.shown.network.toggles) {
            if state.is_changed {
                spec.options.turn(toggle.key(), &(!state.on).to_string());
            }
        }
        spec.options.input = Some(self.graph.input().chw());
        let graph = spec.network(None, Use::Showing)?.graph;
        let meeting = site.meeting.as_ref().and_then(|path| graph.find(path));
        let scope = meeting.and_then(|node| graph.ancestors(node).next());
        let scope = scope.filter(|&scope| graph.scopes[scope].head.kind.is_join());
        let text = join_entry(&graph, scope.context("select the block around it, and duplicate that")?)?;
        let entry = Yaml::parse(&File::built_in(&name, &text))?;
        let (kind, keys) = entry.entries().next().context("it has no layers to duplicate")?;
        Ok(Verb::Insert { name, kind: kind.to_owned(), keys: keys.replacing("name", None) })
    }

    pub fn wrap(&self) -> Result<Edit> {
        let toggle = self.shown.network.toggles[Toggle::Residual as usize];
        ensure!(!toggle.is_changed, "the shortcuts are off; r puts them back");
        let sites = self.range()?;
        let (first, last) = sites.first().zip(sites.last()).context(NOTHING_SELECTED)?;
        ensure!(
            beside(&last.path, split_path(&first.path).1) == first.path,
            "a range must start and end in the same group"
        );
        let name = self.next_name(&last.path, JOIN, &[]);
        Ok(Edit::new(&last.path, Verb::Wrap { name, first: split_path(&first.path).1.to_owned() }))
    }
}
