//! The explorer's state, and how each event changes it. There is no I/O here, and no clock.

mod action;
mod chart;
mod effect;
mod files;
mod hint;
mod inside;
pub mod keys;
mod lesson;
mod network;
mod options;
mod outline;
mod popup;
mod runs;
mod search;
mod training;
mod update;

use std::collections::HashMap;
use std::sync::Arc;

pub use action::{Action, Command, Direction, Motion, Pane, View, commands, word};
pub use chart::{CatalogueState, ChartState};
pub use effect::{Contents, Effect, Event, Found, Opening, RunEvent, RunId, TerminalEffect};
pub use inside::{Inquiry, Inside};
pub use lesson::{Course, Lesson};
pub use network::{Rival, Shown, Trained};
pub use options::OptionRow;
pub use outline::Outline;
pub use popup::Popup;
pub use runs::{Entry, Runs, Status};

use crate::graph::Graph;
use crate::model::{DataShape, Order};
use crate::report::lab::Lab;
use crate::report::layers::Cells;
use crate::report::numbers::Numbers;
use crate::run::Memory;

pub struct State {
    pub shown: Shown,
    /// The order as it was opened.
    baseline: Order,
    /// The other side of the comparison, when it is not the baseline.
    pub rival: Option<Rival>,
    /// A change starts a run, rather than waiting for Space.
    is_live: bool,
    /// The file being edited, when it is a copy that has not loaded yet.
    source: Option<String>,
    /// How often the preset's file has changed, which tells its runs apart.
    edits: usize,
    /// What each data set decides, by its path and by whether the input was given.
    data_shapes: HashMap<(String, bool), DataShape>,
    pub memory: Option<(Arc<Graph>, Memory)>,
    pub loading: Option<f64>,
    pub outline: Outline,
    pub runs: Runs,
    pub chart: ChartState,
    pub catalogue: CatalogueState,
    pub inside: Inside,
    pub lab: Lab,
    pub cells: Option<search::Cells>,
    pub course: Option<Course>,
    /// The command being carried out is a lesson's.
    is_scripted: bool,
    /// Models and pictures that have been asked for and not yet read.
    files_awaited: usize,

    pub view: View,
    pub focus: Pane,
    /// The focused pane fills the screen.
    pub is_filled: bool,
    /// On a small screen, the details take the chart's place.
    pub shows_details: bool,
    /// Lines scrolled in a pane of text.
    pub scroll: usize,
    pub numbers: Numbers,
    pub popup: Option<Popup>,
    history: Vec<String>,
    /// News, or what went wrong, until the next key.
    pub message: Option<Result<String, String>>,
    /// A mistake in the preset's file. The last good network stays up.
    pub fault: Option<String>,
    effects: Vec<Effect>,
}

impl State {
    pub fn new(order: Order) -> anyhow::Result<Self> {
        let shown = Shown::new(order.clone(), None, 0)?;
        let mut state = Self {
            outline: Outline::new(&shown.network.graph),
            is_live: shown.is_small(),
            shown,
            baseline: order,
            rival: None,
            source: None,
            edits: 0,
            data_shapes: HashMap::new(),
            memory: None,
            loading: None,
            runs: Runs::default(),
            chart: ChartState::default(),
            catalogue: CatalogueState::default(),
            inside: Inside::default(),
            lab: Lab::default(),
            cells: None,
            course: None,
            is_scripted: false,
            files_awaited: 0,
            view: View::Network,
            focus: Pane::Tree,
            is_filled: false,
            shows_details: false,
            scroll: 0,
            numbers: Numbers::Exact,
            popup: None,
            history: Vec::new(),
            message: None,
            fault: None,
            effects: Vec::new(),
        };
        state.effects.push(Effect::Watch(state.shown.order.model.paths()));
        state.say_notes(&[]);
        state.after_change();
        Ok(state)
    }

    /// Makes changes wait for Space, for when the runs on show are another program's.
    pub fn watch_only(&mut self) {
        self.is_live = false;
    }

    /// What the latest events have asked for.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn graph(&self) -> &Graph {
        &self.shown.network.graph
    }

    pub fn cells(&self) -> Cells<'_> {
        self.shown.cells(self.numbers)
    }

    fn say(&mut self, news: impl Into<String>) {
        self.message = Some(Ok(news.into()));
    }
}
