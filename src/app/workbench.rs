//! The network on show, with what it was opened as and what is still being read for it.

use std::sync::Arc;

use anyhow::Result;

use super::data_shapes::{DataShapes, Knowledge};
use super::timing::Measurement;
use crate::graph::{Field, Graph};
use crate::model::{LIVE_MACS, Network, Resolved, RunSpec, Use};
use crate::preset::Misfit;
use crate::report::layers::Cells;
use crate::report::numbers::Numbers;
use crate::run::Memory;

pub struct Workbench {
    pub shown: Shown,
    /// As it was opened.
    pub(super) baseline: RunSpec,
    /// A change starts a run, rather than waiting for Space.
    pub(super) is_live: bool,
    /// The command being carried out is a lesson's.
    pub(super) is_scripted: bool,
    /// The file being edited, when it is a copy that has not loaded yet.
    pub(super) edited_copy: Option<String>,
    /// Models and pictures that have been asked for and not yet read.
    pub(super) files_awaited: usize,
    pub(super) data: DataShapes,
    /// Runs that start when their data is in.
    pub(super) postponed: Vec<Postponed>,
    pub memory: Option<Memory>,
    /// A mistake in the preset's file. The last good network stays up.
    pub fault: Option<String>,
}

pub(super) struct Postponed {
    pub specs: Vec<RunSpec>,
    /// Whether a run that is there already, but paused, is to go on.
    pub resumes: bool,
}

/// A spec with all that follows from it.
#[derive(Debug)]
pub struct Shown {
    pub spec: RunSpec,
    pub network: Network,
    fields: Vec<Option<Field>>,
    /// What Space would train, which may be the mini form; or why nothing can be.
    pub trained: Result<Arc<Resolved>, String>,
    /// The network may still change, when its data is in.
    pub(super) lacks_data: bool,
    pub(super) measurement: Measurement,
}

impl Workbench {
    pub(super) fn new(spec: RunSpec) -> Result<Self> {
        let data = DataShapes::default();
        let shown = Shown::new(spec.clone(), &data)?;
        Ok(Self {
            is_live: shown.is_small(),
            shown,
            baseline: spec,
            is_scripted: false,
            edited_copy: None,
            files_awaited: 0,
            data,
            postponed: Vec::new(),
            memory: None,
            fault: None,
        })
    }

    /// Makes changes wait for Space, for when the runs on show are not new.
    pub fn hold_training(&mut self) {
        self.is_live = false;
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.files_awaited > 0 || !self.postponed.is_empty()
    }

    pub(super) fn file_arrived(&mut self) {
        self.files_awaited = self.files_awaited.saturating_sub(1);
    }

    pub(super) fn estimated(&mut self, graph: &Arc<Graph>, memory: Option<Memory>) {
        if Arc::ptr_eq(graph, &self.shown.network.graph) {
            self.memory = memory;
        }
    }
}

impl Shown {
    pub(super) fn new(spec: RunSpec, data: &DataShapes) -> Result<Self> {
        let (network, knowledge) = data.network(&spec, Use::Showing)?;
        // Building is most of what a change costs, so it is not done twice for the same network.
        let to_train = match spec.model.trains_as_shown(&network) {
            true => Ok(network.clone()),
            false => data.network(&spec, Use::Training).map(|(network, _)| network),
        };
        let trained = to_train.and_then(|network| spec.resolve_as(network));
        let why_not = |error: anyhow::Error| match error.downcast_ref::<Misfit>() {
            Some(misfit) if spec.model.has_mini() && !spec.model.edits().is_empty() => {
                format!("the edits do not fit the mini form, so only `:set form=full` can train; {}", misfit.in_words())
            }
            _ => format!("{error:#}"),
        };
        Ok(Self {
            fields: network.graph.fields(),
            trained: trained.map(Arc::new).map_err(why_not),
            lacks_data: knowledge == Knowledge::Lacking,
            measurement: Measurement::None,
            network,
            spec,
        })
    }

    pub fn title(&self) -> String {
        let title = self.spec.model.title(&self.network);
        if self.spec.model.edits().is_empty() { title } else { format!("{title}, edited") }
    }

    pub fn cells(&self, numbers: Numbers) -> Cells<'_> {
        let timing = if let Measurement::Done(timing) = &self.measurement { Some(&**timing) } else { None };
        Cells { graph: &self.network.graph, fields: &self.fields, timing, numbers }
    }

    /// Whether training takes a smaller network than the one on show.
    pub fn trains_mini(&self) -> bool {
        self.trained.as_ref().is_ok_and(|trained| trained.network.choices.mini && !self.network.choices.mini)
    }

    /// Small enough to start training unasked. Stored weights are there to be looked at, so they wait too.
    pub(super) fn is_small(&self) -> bool {
        let total = self.network.graph.total();
        total.macs <= LIVE_MACS
            && total.params <= LIVE_MACS / 10
            && !self.trains_mini()
            && self.spec.model.weights_path().is_none()
    }
}
