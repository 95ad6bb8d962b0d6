//! What the app asks of the world, and what it hears back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use crossterm::event::KeyEvent;

use super::{Inquiry, Lesson, Shown};
use crate::graph::Graph;
use crate::model::{DataShape, ExportFormat, Model, Named, Network, Resolved, RunSpec};
use crate::report::inside::Sheet;
use crate::run::{Inspection, Memory, Planes, Run, RunEvent, RunId, Settings, Timing};
use crate::schedule::Submission;
use crate::store::outputs::Outputs;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// As the explorer's network.
    Show,
    /// As the other side of the comparison.
    Compare,
    /// Again, because its file has changed.
    Reload,
}

#[derive(Debug, Clone)]
pub enum Effect {
    /// It runs any code that is named, so only what the user has named may go here.
    Open(Named, Opening),
    /// Reload the model whenever one of these files changes, or at once if one has since the model was read.
    Watch(Vec<PathBuf>, Option<SystemTime>),
    /// Load a run's data, to learn its channels and classes.
    LoadData(RunSpec),
    Estimate(Arc<Graph>, Settings),
    /// Free a network that is no longer on show, which for a deep one takes a good part of a frame.
    Discard(Arc<Shown>),
    /// Measure how long each layer takes.
    Time(Box<Network>, Settings),
    /// Start runs that were asked for together, or carry them on.
    Start(Vec<Submission>),
    Pause(Vec<RunId>),
    Remove(Vec<RunId>),
    /// Move runs, with their names, to a new folder.
    Keep(PathBuf, Vec<(Submission, Option<String>)>),
    /// A refresh asks the same as the last time, at a later step.
    Inspect {
        inquiry: Box<Inquiry>,
        is_refresh: bool,
    },
    ReadPicture(PathBuf),
    ReadLesson(String),
    Write {
        path: PathBuf,
        output: Box<Output>,
        /// Knows the files that it must not replace.
        guard: Outputs,
    },
    /// Only a terminal can carry these out.
    Terminal(TerminalEffect),
}

#[derive(Debug, Clone)]
pub enum Output {
    Table(String),
    Preset(String),
    /// As SVG, whatever the file's format.
    Figure(String),
    Picture(Arc<Inspection>, Sheet),
    Network(Arc<Model>, Box<Network>, ExportFormat),
    Weights {
        id: RunId,
        run: Arc<Resolved>,
        folder: Option<PathBuf>,
    },
}

#[derive(Debug, Clone)]
pub enum TerminalEffect {
    Edit(Arc<Model>),
    Suspend,
    Quit,
    /// Quit, and let the runs go on.
    Detach,
}

#[derive(Debug)]
pub enum Event {
    Key(KeyEvent),
    Paste(String),
    Opened(Opening, Result<Arc<Model>, String>),
    FilesChanged,
    /// This text, which has the model's edits in it, is about to replace the model's own file.
    Saving(Arc<Model>, String),
    /// The model has been written as a preset.
    Saved(Arc<Model>),
    /// The editor has closed on this file.
    Edited(PathBuf),
    /// What a run's data decides about the network, with anything that the user should know about it.
    Data(Box<RunSpec>, Result<(DataShape, Vec<String>), String>),
    /// How far the data has loaded, or `None` when nothing is loading.
    Loading(Option<f64>),
    Estimated(Arc<Graph>, Option<Memory>),
    Timed(Arc<Graph>, Result<Arc<Timing>, String>),
    Run(RunId, RunEvent),
    Found(Vec<Found>),
    Inspected(Box<Inquiry>, Result<Arc<Inspection>, String>),
    Picture(Result<Planes, String>),
    Lesson(Arc<Lesson>),
    Said(Result<String, String>),
    /// News that nobody asked for, which covers no other.
    Remark(String),
}

/// A run in a folder.
#[derive(Debug)]
pub struct Found {
    pub id: RunId,
    pub run: Run,
    /// Or why its model cannot be opened from here.
    pub resolved: Result<Arc<Resolved>, String>,
    pub save: Option<PathBuf>,
    /// Whether this program may carry it on, once no other is training it.
    pub may_resume: bool,
}

impl Effect {
    pub(super) fn watch(model: &Model) -> Self {
        Self::Watch(model.paths(), model.read_at)
    }
}
