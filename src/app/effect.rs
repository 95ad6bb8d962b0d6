//! What the app asks of the world, and what it hears back.

use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::KeyEvent;

use super::{Inquiry, Lesson};
use crate::graph::Graph;
use crate::model::{DataShape, ExportFormat, Model, Network, Order};
use crate::report::plot::Plot;
use crate::run::{Header, Inspection, Memory, Planes, Record, Run, Settings};

pub type RunId = u64;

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
    Open {
        location: String,
        weights: Option<PathBuf>,
        why: Opening,
    },
    /// Reload the model whenever one of these files changes.
    Watch(Vec<PathBuf>),
    /// Load an order's data, to learn its channels and classes.
    LoadData(Order),
    Estimate(Arc<Graph>, Settings),
    /// Start a run, or carry it on. `share` is the number of runs that were asked for together.
    Start {
        id: RunId,
        order: Order,
        share: usize,
    },
    /// A refresh asks the same as the last time, at a later step.
    Inspect {
        inquiry: Box<Inquiry>,
        is_refresh: bool,
    },
    ReadPicture(PathBuf),
    ReadLesson(String),
    Pause(RunId),
    Remove(RunId),
    Write(PathBuf, Contents),
    /// Only a terminal can carry these out.
    Terminal(TerminalEffect),
}

#[derive(Debug, Clone)]
pub enum Contents {
    Text(String),
    Figure(Plot),
    Network(Arc<Model>, Box<Network>, ExportFormat),
    Weights(RunId),
    /// A folder of them.
    Runs(Vec<(RunId, Run)>),
}

#[derive(Debug, Clone)]
pub enum TerminalEffect {
    Edit(Arc<Model>),
    Suspend,
    Quit,
}

#[derive(Debug)]
pub enum Event {
    Key(KeyEvent),
    Paste(String),
    Opened(Opening, Result<Arc<Model>, String>),
    FilesChanged,
    /// The editor has closed on this file.
    Edited(PathBuf),
    /// What an order's data decides about the network, with anything that the user should know about it.
    Data(Box<Order>, Option<DataShape>, Vec<String>),
    /// How far the data has loaded, or `None` when nothing is loading.
    Loading(Option<f64>),
    Estimated(Arc<Graph>, Option<Memory>),
    Run(RunId, RunEvent),
    /// A run in a folder, which replaces what was known of it.
    Found(Box<Found>),
    Kept(Vec<RunId>),
    Inspected(Box<Inquiry>, Result<Option<Arc<Inspection>>, String>),
    Picture(Result<Planes, String>),
    Lesson(Arc<Lesson>),
    Said(Result<String, String>),
}

#[derive(Debug)]
pub enum RunEvent {
    Started(Header),
    Records(Vec<Record>),
    /// Whether it is over, or only paused.
    Stopped(Result<bool, String>),
    /// Where a run in a folder stands, in a word.
    Elsewhere(&'static str),
}

#[derive(Debug)]
pub struct Found {
    pub id: RunId,
    pub run: Run,
    /// `None` when its model cannot be opened from here.
    pub order: Option<Order>,
}
