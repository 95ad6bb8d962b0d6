//! The explorer's state, and how each event changes it. There is no I/O here, and no clock.

mod action;
mod building;
mod changes;
mod data_shapes;
mod effect;
mod files;
mod focus;
mod footer;
mod freezing;
mod hint;
mod inspector;
pub mod keys;
mod lesson;
mod memento;
mod options;
mod popup;
mod runs;
mod search;
mod timing;
mod training;
mod update;
mod views;
mod workbench;

pub use action::{Action, Building, Command, Dimension, Direction, Motion, Pane, View, commands, word};
pub use building::{ChangeMenu, Draft, InsertMenu, Refusal};
pub use effect::{Effect, Event, Found, Opening, Output, TerminalEffect};
pub use focus::Focus;
pub use footer::Footer;
pub use inspector::{Inquiry, Inspector};
pub use lesson::{Course, Lesson};
pub use memento::Memento;
pub use options::OptionRow;
pub use popup::Popup;
pub use runs::{ListedRun, Runs};
pub use views::{Outline, Side, Views};
pub use workbench::{Shown, Workbench};

use crate::graph::Graph;
use crate::model::RunSpec;
use crate::report::layers::Cells;
use crate::report::numbers::Numbers;

pub struct State {
    pub bench: Workbench,
    pub draft: Draft,
    pub runs: Runs,
    pub views: Views,
    pub focus: Focus,
    pub inspector: Inspector,
    pub course: Option<Course>,
    pub popup: Option<Popup>,
    pub footer: Footer,
    pub numbers: Numbers,
    effects: Vec<Effect>,
}

impl State {
    pub fn new(spec: RunSpec) -> anyhow::Result<Self> {
        let bench = Workbench::new(spec)?;
        let mut state = Self {
            views: Views::new(&bench.shown.network.graph),
            effects: vec![Effect::watch(&bench.shown.spec.model)],
            bench,
            draft: Draft::default(),
            runs: Runs::default(),
            focus: Focus::default(),
            inspector: Inspector::default(),
            course: None,
            popup: None,
            footer: Footer::default(),
            numbers: Numbers::Exact,
        };
        state.say_notes(&[]);
        state.after_change();
        Ok(state)
    }

    /// What the latest events have asked for.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn graph(&self) -> &Graph {
        &self.bench.shown.network.graph
    }

    pub fn cells(&self) -> Cells<'_> {
        self.bench.shown.cells(self.numbers)
    }

    /// Whether a file or a data set is being read, layers are being timed, or a run of this program's is training.
    pub fn is_busy(&self) -> bool {
        self.bench.is_waiting()
            || matches!(self.bench.shown.measurement, timing::Measurement::Asked) && self.shows_times()
            || self.runs.entries().iter().any(ListedRun::is_training)
    }
}
