//! A place to run: a thread here, a detached process, or a Slurm task.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::model::Resolved;
use crate::run::{Run, RunEvent, RunId, Status};
use crate::store::{Checkpoint, StateFolder};

pub trait Place {
    /// The threads that its runs may take between them, or `None` if it has a queue of its own.
    fn cores(&self) -> Option<usize>;
    /// Whether its memory holds these runs at once.
    fn fits(&self, runs: &[&Resolved]) -> bool;
    /// Whether its runs go on without this program. It then takes only runs that are whole in their folders.
    fn outlives_program(&self) -> bool;
    /// Each assignment is answered by [`Report`]s, of which the last is [`News::Ended`].
    fn start(&mut self, assignments: Vec<Assignment>);
    fn tell(&mut self, id: RunId, instruction: Instruction);
    /// Blocks until the assignment has ended.
    fn wait(&mut self, id: RunId) -> Ending;
    /// Blocks until the runs that it was given no longer need this program.
    fn leave(&mut self) -> Result<()>;
}

/// One spell of work on a run.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub id: RunId,
    pub run: Arc<Resolved>,
    pub threads: usize,
    /// Otherwise the run is only moved.
    pub trains: bool,
    pub folder: Option<PathBuf>,
    /// It comes before the folder, if there are both.
    pub paused: Option<Arc<Paused>>,
    /// A planned folder that the run is to go to.
    pub move_to: Option<PathBuf>,
    pub save: Option<PathBuf>,
    /// Whether a run with no folder should still have its weights when it ends.
    pub holds_weights: bool,
    pub state: Option<StateFolder>,
}

/// A run at rest that no folder holds whole.
#[derive(Debug)]
pub struct Paused {
    pub run: Run,
    pub checkpoint: Option<Arc<Checkpoint>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Instruction {
    /// At a checkpoint.
    Stop,
    /// Answer with [`News::Weights`].
    Lend,
    MoveTo(PathBuf),
}

/// Where a run's weights can be had.
#[derive(Debug, Clone)]
pub enum Holder {
    Memory(Arc<Checkpoint>),
    Folder(PathBuf),
    Nobody,
}

impl Holder {
    pub fn weights(self) -> Result<Option<Arc<Checkpoint>>> {
        Ok(match self {
            Self::Memory(checkpoint) if checkpoint.position.best.is_some() => {
                Some(Arc::new(Arc::unwrap_or_clone(checkpoint).result()))
            }
            Self::Memory(checkpoint) => Some(checkpoint),
            Self::Folder(path) => Checkpoint::weights_in(&path)?.map(Arc::new),
            Self::Nobody => None,
        })
    }
}

#[derive(Debug)]
pub struct Report {
    pub id: RunId,
    pub news: News,
}

#[derive(Debug)]
pub enum News {
    Event(RunEvent),
    /// The seconds that the run has spent so far, on steps and on validations.
    Spent(f64),
    Weights(Holder),
    Ended,
}

/// Takes a report from any thread to the loop that owns the scheduler.
pub type Post = Arc<dyn Fn(Report) + Send + Sync>;

/// How an assignment left its run.
#[derive(Debug, Clone, Default)]
pub struct Ending {
    pub status: Status,
    pub reason: Option<String>,
    /// The seconds that it has spent so far, if the assignment came to know it.
    pub seconds: Option<f64>,
    pub folder: Option<PathBuf>,
    pub paused: Option<Arc<Paused>>,
    /// The last folder that it tried to move to.
    pub tried: Option<PathBuf>,
}

impl Ending {
    /// For an assignment that left its run as it found it.
    pub fn untouched(assignment: &Assignment) -> Self {
        let Assignment { folder, paused, move_to, .. } = assignment.clone();
        Self { status: Status::Stopped, reason: None, seconds: None, folder, paused, tried: move_to }
    }

    pub fn failed(self, reason: String) -> Self {
        Self { status: Status::Failed, reason: Some(reason), ..self }
    }
}
