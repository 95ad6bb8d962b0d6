//! Runs on threads of this program.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;

use super::worker::{self, Inbox};
use super::{Assignment, Ending, Instruction, News, Place, Post, Report};
use crate::engine;
use crate::model::Resolved;
use crate::run::RunId;
use crate::train::DataCache;

pub struct Threads {
    post: Post,
    data: Arc<DataCache>,
    workers: HashMap<RunId, (Arc<Inbox>, JoinHandle<Ending>)>,
}

impl Threads {
    pub fn new(post: Post, data: Arc<DataCache>) -> Self {
        Self { post, data, workers: HashMap::new() }
    }
}

impl Place for Threads {
    fn cores(&self) -> Option<usize> {
        Some(engine::cores())
    }

    fn fits(&self, runs: &[&Resolved]) -> bool {
        engine::fit_together(&runs.iter().filter_map(|run| run.setup().ok()).collect::<Vec<_>>())
    }

    fn outlives_program(&self) -> bool {
        false
    }

    fn start(&mut self, assignments: Vec<Assignment>) {
        for assignment in assignments {
            let id = assignment.id;
            let inbox = Arc::new(Inbox::default());
            let its_inbox = inbox.clone();
            let post = self.post.clone();
            let data = self.data.clone();
            let thread = thread::spawn(move || {
                let ending = worker::carry_out(&assignment, &its_inbox, &data, &post);
                post(Report { id, news: News::Ended });
                ending
            });
            self.workers.insert(id, (inbox, thread));
        }
    }

    fn tell(&mut self, id: RunId, instruction: Instruction) {
        if let Some((inbox, _)) = self.workers.get(&id) {
            inbox.put(instruction);
        }
    }

    fn wait(&mut self, id: RunId) -> Ending {
        let ending = self.workers.remove(&id).and_then(|(_, thread)| thread.join().ok());
        ending.unwrap_or_else(|| Ending::default().failed("internal error: its thread is gone".to_owned()))
    }

    fn leave(&mut self) -> Result<()> {
        Ok(())
    }
}
