//! A model with edits that are in no file yet. An import takes them as the preset that describes it would.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::{Model, Network, Source, imported};
use crate::formats::preset::source;
use crate::graph::{Graph, ScopeKind};
use crate::preset::{self, Choices, Edit, Expansion, Offer, Preset, Site};
use crate::yaml::File;

const BLANK: &str = "\
about: Built from the keyboard.

input: [3, 16, 16]
classes: 8

layers:
  - classifier: {name: head, out: classes}

train: {optimizer: adamw, lr: 0.004, steps: 600, schedule: cosine, warmup: 20}
";

/// The preset of an import's latest graph, which would otherwise be written and read again for each edit.
#[derive(Debug, Clone, Default)]
pub(super) struct Described(Arc<Mutex<Option<(Graph, Preset)>>>);

impl Described {
    /// `graph`, which has had no toggle applied, with the edits and then the toggles of `choices`.
    pub fn build(&self, graph: Graph, classes: usize, edits: &[Edit], choices: &Choices) -> Result<Expansion> {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (graph, preset) = match latest.take().filter(|(known, _)| *known == graph) {
            Some(known) => latest.insert(known),
            None => {
                let text = source(&graph, &[], classes, &[]).context("this network cannot be edited")?;
                latest.insert((graph, Preset::parse(&File::built_in("the import", &text))?))
            }
        };
        let mut built = preset.with_edits(edits).build(&Choices { input: None, ..choices.clone() })?;
        // A preset's groups cannot say which class of module they were, nor that they are a repeat.
        let named = graph.scopes.iter().filter(|scope| !scope.head.name.is_empty());
        let heads: HashMap<_, _> = named.map(|scope| (&scope.path, &scope.head)).collect();
        for scope in built.graph.scopes.iter_mut().filter(|scope| !scope.head.name.is_empty()) {
            let Some(head) = heads.get(&scope.path) else { continue };
            scope.head.block.clone_from(&head.block);
            if head.kind == ScopeKind::Repeat {
                scope.head.kind = head.kind;
            }
        }
        Ok(built)
    }
}

impl Model {
    /// An input and a classifier, to build on.
    pub fn blank() -> Result<Self> {
        Ok(Self::from_preset("new", Preset::parse(&File::built_in("new", BLANK))?))
    }

    pub fn edits(&self) -> &[Edit] {
        &self.edits
    }

    /// This model with other edits in place of its own.
    pub fn with_edits(&self, edits: Vec<Edit>) -> Self {
        let source = match &self.source {
            Source::Preset(preset) => Source::Preset(preset.with_edits(&edits)),
            Source::Onnx(..) => self.source.clone(),
        };
        Self { source, edits, ..self.clone() }
    }

    /// For when its file no longer says what it does: whatever stores it then stores all of it.
    pub fn detached(&self) -> Self {
        Self { file: self.file.clone().filter(|_| self.preset().is_none()), ..self.clone() }
    }

    /// Whether a change to the file that `other` was read from is a change to this model's.
    pub fn shares_file_with(&self, other: &Self) -> bool {
        let is_same_code = self.is_from_code() && self.location == other.location;
        is_same_code || self.file.is_some() && self.file == other.file
    }

    /// Whether `path` is the preset file that it was read from.
    pub fn is_preset_at(&self, path: &Path) -> bool {
        self.preset().is_some_and(|preset| preset.is_from(path))
    }

    /// What its own preset file said when it was read.
    pub fn text(&self) -> Option<&str> {
        self.preset().map(|preset| preset.files[0].text.as_str())
    }

    /// The layers and blocks of `network` that an edit can name.
    pub fn sites(&self, network: &Network) -> Result<Arc<Vec<Site>>> {
        match &self.source {
            Source::Onnx(_, import) if self.edits.is_empty() => {
                let (graph, classes) = imported::untoggled(import, &network.choices)?;
                Ok(self.described.build(graph, classes, &[], &network.choices)?.sites.into())
            }
            Source::Onnx(..) | Source::Preset(_) => Ok(network.sites.clone()),
        }
    }

    pub fn offers(&self) -> Vec<Offer> {
        self.preset().map_or_else(|| preset::offers([]), Preset::offers)
    }

    /// The preset to save at `path`: as it was written, with `choices` as its defaults and the edits made in it.
    pub fn to_saved_text(&self, choices: &Choices, path: &Path) -> Result<String> {
        let Some(preset) = self.preset() else {
            let unedited = self.with_edits(Vec::new()).to_yaml(choices)?;
            let preset = Preset::parse(&File::built_in(&self.name, &unedited))?.with_edits(&self.edits);
            return preset.to_saved_text(&Choices::default(), path, None);
        };
        preset.to_saved_text(choices, path, self.is_built_in.then_some(&self.name))
    }

    /// What a user should know about the edits of `built`.
    pub(super) fn edit_notes(&self, built: &Expansion, choices: &Choices) -> Vec<String> {
        let note = |edit: &Edit| match choices.mini {
            true => format!("the mini form has no such layer, so it trains without this edit: {}", edit.label()),
            false => format!("this network has no such layer, so this edit is left out: {}", edit.label()),
        };
        let mut notes: Vec<String> = built.idle_edits.iter().map(note).collect();
        if !self.edits.is_empty() && self.weights_path().is_some() {
            notes.push("new and resized layers start from random weights; the rest keep theirs".to_owned());
        }
        notes
    }
}
