//! What has been seen inside the network, for the inside and data views, and when to look again.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Effect, State, View};
use crate::graph::{Item, ROOT};
use crate::model::RunSpec;
use crate::run::{Inspection, RunId};

/// What is to be looked at.
#[derive(Debug, Clone)]
pub struct Inquiry {
    pub spec: RunSpec,
    /// With no run, the stored or the starting weights are looked at.
    pub run: Option<RunId>,
    pub folder: Option<PathBuf>,
    /// The run's steps so far.
    pub step: u64,
    /// The selected layer or block.
    pub layer: String,
    /// Whether the survey must go on through every validation image.
    pub wants_all: bool,
    pub image: usize,
    /// Whose evidence is shown, in place of the likeliest class's.
    pub class: Option<usize>,
    pub photo: Option<PathBuf>,
    pub labels: Option<PathBuf>,
}

impl Inquiry {
    /// Whether the two look at the same network and images, at whatever step.
    pub fn has_subject_of(&self, other: &Self) -> bool {
        self.spec.is_same(&other.spec)
            && self.run == other.run
            && self.photo == other.photo
            && self.labels == other.labels
    }

    fn is_like(&self, other: &Self) -> bool {
        self.has_subject_of(other)
            && self.layer == other.layer
            && self.wants_all == other.wants_all
            && self.image == other.image
            && self.class == other.class
    }
}

#[derive(Default)]
pub struct Inspector {
    pub found: Option<Result<Arc<Inspection>, String>>,
    asked: Option<Inquiry>,
    pub is_pending: bool,
    /// The file that names the classes.
    pub labels: Option<PathBuf>,
}

impl Inspector {
    pub fn inspection(&self) -> Option<&Inspection> {
        self.found.as_ref()?.as_deref().ok()
    }

    /// Makes the next look a new one, even if it asks the same.
    pub(super) fn forget_question(&mut self) {
        self.asked = None;
    }

    /// The effect that asks it, unless what is on show or on its way answers it.
    fn ask(&mut self, inquiry: Inquiry) -> Option<Effect> {
        let like = self.asked.as_ref().filter(|asked| asked.is_like(&inquiry));
        if like.is_some_and(|asked| self.is_pending || asked.step == inquiry.step) {
            return None;
        }
        let is_refresh = like.is_some();
        self.asked = Some(inquiry.clone());
        self.is_pending = true;
        Some(Effect::Inspect { inquiry: Box::new(inquiry), is_refresh })
    }

    pub(super) fn answered(&mut self, inquiry: &Inquiry, found: Result<Arc<Inspection>, String>) {
        let is_more_coming = inquiry.wants_all && found.as_ref().is_ok_and(|found| !found.survey.is_complete());
        if !is_more_coming
            && self.asked.as_ref().is_some_and(|asked| asked.is_like(inquiry) && asked.step == inquiry.step)
        {
            self.is_pending = false;
        }
        self.found = Some(found);
    }
}

impl State {
    /// Asks for a new look when the pictures on show no longer fit the state.
    pub(super) fn inquire(&mut self) {
        if !matches!(self.focus.view, View::Inside | View::Data) {
            return;
        }
        let graph = self.graph();
        let selected = self.views.network.outline.selected;
        // A branch with no name of its own has that of the block around it, so it goes by its last layer.
        let is_unnamed = matches!(selected, Item::Scope(id) if id != ROOT && graph.scopes[id].head.name.is_empty());
        let selected = if is_unnamed { Item::Node(graph.last_node(selected)) } else { selected };
        let entry = self.runs.selected().filter(|entry| entry.resolved.is_ok() && entry.run.metrics.steps() > 0);
        let resolved = entry.and_then(|entry| entry.resolved.as_ref().ok());
        let inquiry = Inquiry {
            spec: resolved.map_or(&self.bench.shown.spec, |resolved| &resolved.spec).clone(),
            run: entry.map(|entry| entry.id),
            folder: entry.and_then(|entry| entry.run.folder.clone()),
            step: entry.map_or(0, |entry| entry.run.metrics.steps()),
            layer: graph.path_of(selected).to_owned(),
            wants_all: self.focus.view == View::Data,
            image: self.views.inside.image,
            class: self.views.inside.class,
            photo: self.views.inside.photo.clone().filter(|_| self.focus.view == View::Inside),
            labels: self.inspector.labels.clone(),
        };
        self.effects.extend(self.inspector.ask(inquiry));
    }
}
