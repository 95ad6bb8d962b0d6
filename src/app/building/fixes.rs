//! Why an edit does not fit, and the further edits that would make it. A fix is offered only once it has been built.

use itertools::Itertools;

use super::editor::Editor;
use crate::app::State;
use crate::model::Use;
use crate::preset::edit::shown_path;
use crate::preset::{Edit, Kind, Misfit, Verb};
use crate::text;
use crate::yaml::Yaml;

/// One repair may only move the misfit to the next block.
const MOST_REPAIRS: usize = 8;

pub struct Refusal {
    /// What was asked for.
    pub label: String,
    /// Where it fails, and why.
    pub reason: String,
    pub fix: Option<Fix>,
}

pub struct Fix {
    pub about: String,
    /// All of the model's, with the refused ones and the repairs.
    pub(super) edits: Vec<Edit>,
    pub(super) subject: Option<String>,
}

struct Repair {
    about: String,
    edit: Edit,
}

fn same_padding(path: &str) -> Repair {
    Repair { about: format!("pad {path} to keep the map's size"), edit: Edit::change(path, [("padding", "same")]) }
}

impl Editor<'_> {
    /// Repairs beside the refused edit itself.
    fn repairs_of_edit(&self, edit: &Edit, misfit: &Misfit) -> Vec<Repair> {
        let mut repairs = Vec::new();
        let subject = edit.subject();
        let (keys, can_pad) = match &edit.verb {
            Verb::Change { keys } => {
                let site = self.sites.iter().find(|site| crate::preset::edit::matches(&subject, &site.path));
                (keys, site.is_some_and(|site| site.kind().takes("padding")))
            }
            Verb::Insert { keys, kind, .. } => (keys, Kind::built_in(kind).is_some_and(|kind| kind.takes("padding"))),
            Verb::Remove | Verb::Duplicate { .. } | Verb::Wrap { .. } => return repairs,
        };
        if can_pad && keys.get("kernel").or(keys.get("dilation")).is_some() {
            repairs.push(same_padding(&subject));
        }
        if misfit.path == subject && misfit.kind.name() == "linear" && edit.new_name().is_some() {
            let name = self.next_name(&edit.target, "flatten", &[]);
            let flatten = Verb::Insert { name, kind: "flatten".to_owned(), keys: Yaml::pairs([]) };
            repairs.push(Repair { about: "flatten the map first".to_owned(), edit: Edit::new(&edit.target, flatten) });
        }
        repairs
    }

    /// Repairs at the layer that fails.
    fn repairs_of_misfit(&self, misfit: &Misfit) -> Vec<Repair> {
        let path = &misfit.path;
        let name = shown_path(path);
        let mut repairs = Vec::new();
        if misfit.unequal.is_some() {
            let about = format!("put a projection on the shortcut of {name}");
            repairs.push(Repair { about, edit: Edit::change(path, [("project", "true")]) });
        }
        let site = misfit.unequal.is_none().then(|| self.site_at(path)).flatten();
        let channels = misfit.input.channels();
        if let Some((site, groups)) = site.as_ref().and_then(|site| Some((site, site.whole("groups")?))) {
            if misfit.kind.takes("out") && site.channels == [groups; 2] {
                let edit = Edit::change(path, [("out", "in_channels"), ("groups", "in_channels")]);
                repairs.push(Repair { about: format!("keep {name} depthwise, with {channels} channels"), edit });
            }
            let divides = |fewer: &usize| channels.is_multiple_of(*fewer) && site.channels[1].is_multiple_of(*fewer);
            for fewer in (1..groups.min(1 << 16)).rev().filter(divides).take(1).chain([1]).dedup() {
                let edit = Edit::change(path, [("groups", &*fewer.to_string())]);
                repairs.push(Repair { about: format!("give {name} {}", text::counted(fewer, "group")), edit });
            }
        }
        if misfit.kind.takes("padding") && misfit.kind.takes("out") {
            repairs.push(same_padding(path));
        } else if misfit.kind.takes("padding") && site.is_some() {
            repairs.push(Repair { about: format!("remove {name}"), edit: Edit::new(path, Verb::Remove) });
        }
        repairs
    }

    /// A 1×1 convolution after a changed or new layer, back to the channels that were there.
    fn restoring_width(&self, edit: &Edit) -> Option<Repair> {
        let site = self.sites.iter().find(|site| site.path == edit.target)?;
        let channels = site.channels[1];
        let subject = edit.subject();
        let keys = Yaml::pairs([("out", Yaml::word(&channels.to_string())), ("kernel", Yaml::word("1"))]);
        let name = self.next_name(&subject, "conv", std::slice::from_ref(edit));
        Some(Repair {
            about: format!("follow {} with a 1×1 convolution, back to {channels} channels", shown_path(&subject)),
            edit: Edit::new(subject, Verb::Insert { name, kind: "conv".to_owned(), keys }),
        })
    }
}

impl State {
    /// `new` are the last of `edits`, which led to `misfit`.
    pub(super) fn refusal(&self, edits: Vec<Edit>, new: &[Edit], misfit: Misfit, subject: Option<String>) -> Refusal {
        let label = super::label_of(new);
        let reason = misfit.in_words();
        let fix = self.repaired(edits, new, misfit).map(|(edits, abouts)| Fix {
            about: abouts.join(", and "),
            edits,
            subject,
        });
        Refusal { label, reason, fix }
    }

    fn repaired(&self, mut edits: Vec<Edit>, new: &[Edit], mut misfit: Misfit) -> Option<(Vec<Edit>, Vec<String>)> {
        let editor = self.editor().ok()?;
        let latest = new.last()?;
        let mut abouts = Vec::new();
        let mut failed_at = vec![misfit.path.clone()];
        for _ in 0..MOST_REPAIRS {
            let mut repairs = editor.repairs_of_misfit(&misfit);
            // A layer is not mended by taking back what was asked of it.
            repairs.retain(|repair| !undoes(&repair.edit, new));
            if abouts.is_empty() {
                repairs.splice(..0, editor.repairs_of_edit(latest, &misfit));
                repairs.extend(editor.restoring_width(latest));
            }
            let mut furthest = None;
            for Repair { about, edit } in repairs {
                let tried = [&edits[..], &[edit]].concat();
                match self.bench.data.network(&self.spec_with(tried.clone()), Use::Showing) {
                    Ok(_) => {
                        abouts.push(about);
                        return Some((tried, abouts));
                    }
                    Err(error) => {
                        if let Some(next) =
                            error.downcast::<Misfit>().ok().filter(|next| !failed_at.contains(&next.path))
                        {
                            furthest = Some((about, tried, next));
                            break;
                        }
                    }
                }
            }
            let (about, tried, next) = furthest?;
            abouts.push(about);
            failed_at.push(next.path.clone());
            edits = tried;
            misfit = next;
        }
        None
    }
}

fn undoes(repair: &Edit, asked: &[Edit]) -> bool {
    asked.iter().filter(|edit| edit.subject() == repair.target).any(|edit| match (&edit.verb, &repair.verb) {
        (Verb::Change { keys: own }, Verb::Change { keys }) => keys.entries().any(|(key, _)| own.get(key).is_some()),
        (_, verb) => matches!(verb, Verb::Remove),
    })
}
