//! The explorer's runs: a queue, and a thread for each that is training. A paused run is just its saved state.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::Result;

use super::inspector::Holder;
use super::{Mail, Message, guarded};
use crate::app::{Event, RunEvent, RunId};
use crate::engine;
use crate::graph::Weights;
use crate::model::Order;
use crate::progress::Progress;
use crate::train::{DataCache, Job, RunFolder, Session, State, create_folders, drive, threads_each};

/// Where the command line asked for the runs to be kept.
#[derive(Debug, Clone, Default)]
pub struct Keeping {
    /// Each run gets a numbered folder below this one.
    pub out: Option<PathBuf>,
    /// The first run's final weights.
    pub save: Option<PathBuf>,
    /// Runs that carry on in folders of their own.
    pub resumed: HashMap<RunId, PathBuf>,
}

pub type Rest = Arc<(Job, State)>;

pub struct Ended {
    id: RunId,
    outcome: Result<Rest, String>,
}

#[derive(Clone)]
struct Work {
    id: RunId,
    order: Order,
    threads: usize,
    rest: Option<Rest>,
    folder: Option<PathBuf>,
    save: Option<PathBuf>,
}

struct Worker {
    threads: usize,
    stop: Arc<AtomicBool>,
    writes: bool,
    asks: Sender<Sender<Weights>>,
    thread: JoinHandle<()>,
}

pub struct Runs {
    mail: Mail,
    data: Arc<DataCache>,
    keeping: Keeping,
    known: HashMap<RunId, Work>,
    /// Each with whether it was asked for alone, and so should not wait behind a sweep.
    queue: VecDeque<(RunId, bool)>,
    workers: HashMap<RunId, Worker>,
    begun: usize,
}

impl Runs {
    pub fn new(mail: Mail, data: Arc<DataCache>, keeping: Keeping) -> Self {
        Self { mail, data, keeping, known: HashMap::new(), queue: VecDeque::new(), workers: HashMap::new(), begun: 0 }
    }

    pub fn start(&mut self, id: RunId, order: Order, share: usize) {
        let work = self.known.entry(id).or_insert_with(|| {
            self.begun += 1;
            let numbered = self.keeping.out.as_ref().map(|out| out.join(format!("run-{:03}", self.begun)));
            let (folder, save) = (self.keeping.resumed.remove(&id).or(numbered), self.keeping.save.take());
            let threads = order
                .training
                .get("threads")
                .and_then(|threads| threads.parse().ok())
                .unwrap_or_else(|| threads_each(share));
            Work { id, order: order.clone(), threads, rest: None, folder, save }
        });
        work.order = order;
        self.queue.retain(|(queued, _)| *queued != id);
        if share == 1 { self.queue.push_front((id, true)) } else { self.queue.push_back((id, false)) }
    }

    pub fn pause(&mut self, id: RunId) {
        self.queue.retain(|(queued, _)| *queued != id);
        self.workers.get(&id).inspect(|worker| worker.stop.store(true, Relaxed));
    }

    pub fn remove(&mut self, id: RunId) {
        self.pause(id);
        self.known.remove(&id);
    }

    /// A run's job and state, unless it is training or has never trained.
    pub fn at_rest(&self, id: RunId) -> Option<Rest> {
        self.known.get(&id).filter(|_| !self.workers.contains_key(&id))?.rest.clone()
    }

    pub fn holder(&self, id: RunId) -> Option<Holder> {
        self.at_rest(id).map(Holder::Resting).or_else(|| Some(Holder::Training(self.workers.get(&id)?.asks.clone())))
    }

    /// Starts what the cores have room for. A toggle's run may crowd in, because someone is waiting to see it.
    pub fn admit(&mut self) {
        loop {
            let busy: usize = self.workers.values().map(|worker| worker.threads).sum();
            let has_room = |&(id, is_alone): &(RunId, bool)| {
                let room = engine::cores() * if is_alone { 3 } else { 1 };
                !self.workers.contains_key(&id)
                    && self.known.get(&id).is_some_and(|work| busy == 0 || busy + work.threads <= room)
            };
            let Some((id, _)) = self.queue.iter().position(has_room).and_then(|index| self.queue.remove(index)) else {
                return;
            };
            let (work, stop) = (self.known[&id].clone(), Arc::new(AtomicBool::new(false)));
            let (threads, writes) = (work.threads, work.folder.is_some() || work.save.is_some());
            let (mail, data, theirs) = (self.mail.clone(), self.data.clone(), stop.clone());
            let (asks, asked) = mpsc::channel();
            let thread = thread::spawn(move || {
                (mail.0)(Message::Ended(Box::new(Ended {
                    id,
                    outcome: guarded(|| work.train(&mail, &data, &theirs, &asked)),
                })))
            });
            self.workers.insert(id, Worker { threads, stop, writes, asks, thread });
        }
    }

    pub fn ended(&mut self, Ended { id, outcome }: Ended) -> Option<Event> {
        let was_stopped = self.workers.remove(&id)?.stop.load(Relaxed);
        let work = self.known.get_mut(&id)?;
        work.rest = outcome.as_ref().ok().cloned().or(work.rest.take());
        // Stopping a run that is still loading its data cancels the load, which is no failure.
        let outcome = outcome
            .map(|rest| rest.1.is_over)
            .or_else(|error| if was_stopped && work.rest.is_none() { Ok(false) } else { Err(error) });
        let goes_on = outcome.is_ok() && self.queue.iter().any(|(queued, _)| *queued == id);
        (!goes_on).then_some(Event::Run(id, RunEvent::Stopped(outcome)))
    }

    /// Gives the threads that have a checkpoint to write.
    pub fn stop_all(self) -> Vec<JoinHandle<()>> {
        self.workers.values().for_each(|worker| worker.stop.store(true, Relaxed));
        self.workers.into_values().filter(|worker| worker.writes).map(|worker| worker.thread).collect()
    }
}

/// Does `load`, telling the app how far it is, until `stop` is set.
pub(super) fn loading<T>(mail: &Mail, stop: &AtomicBool, load: impl FnOnce(&Progress) -> T) -> T {
    let report = |progress: &Progress| {
        if stop.load(Relaxed) {
            progress.cancel();
        }
        mail.send(Event::Loading(Some(progress.fraction())));
    };
    let loaded = Progress::watched(report, load);
    mail.send(Event::Loading(None));
    loaded
}

impl Work {
    fn train(
        self,
        mail: &Mail,
        data: &DataCache,
        stop: &AtomicBool,
        asked: &Receiver<Sender<Weights>>,
    ) -> Result<Rest> {
        let report = |event| mail.send(Event::Run(self.id, event));
        let mut job = loading(mail, stop, |progress| self.order.prepare(data, progress))?;
        job.settings.threads.get_or_insert(self.threads);
        let (mut folder, mut session, past) = match (&self.folder, &self.rest) {
            (Some(path), _) => {
                if !path.exists() {
                    create_folders(path, &[(&job, "")])?;
                }
                RunFolder::resume(path, job).map(|(folder, session, past)| (Some(folder), session, past))?
            }
            (None, Some(rest)) => (None, Session::resume(job, rest.1.clone())?, Vec::new()),
            (None, None) => (None, Session::start(job)?, Vec::new()),
        };
        report(RunEvent::Started(session.header()));
        if self.rest.is_none() {
            report(RunEvent::Records(past));
        }
        drive(&mut session, folder.as_mut(), stop, |records, session| {
            report(RunEvent::Records(records));
            self.folder.iter().for_each(|_| mail.send(Event::Kept(vec![self.id])));
            asked.try_iter().try_for_each(|reply| session.weights().map(|weights| _ = reply.send(weights)))
        })?;
        let state = session.state()?;
        self.save.iter().filter(|_| session.has_finished()).try_for_each(|path| session.job.save(path, &state))?;
        Ok(Arc::new((session.job, state)))
    }
}
