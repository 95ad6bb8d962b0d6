//! Carries out the app's effects, with or without a screen. Anything slow goes to a thread, and answers by message.

mod comeback;
mod files;
mod inspector;
mod latest;
mod lessons;
mod watch;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use anyhow::{Context, Result};
pub use comeback::Comeback;
pub use files::editable_copy;
pub use lessons::{check_lesson, open_lesson};
pub use watch::found;

use self::comeback::Diary;
use self::inspector::Question;
use self::latest::Latest;
use self::watch::Watch;
use crate::app::{Effect, Event, Opening, Shown, State, TerminalEffect};
use crate::engine;
use crate::graph::Graph;
use crate::model::{Named, Network, RunSpec, Use};
use crate::progress::Progress;
use crate::run::{RunEvent, RunId, Settings};
use crate::schedule::{Holder, Policy, Post, Report, Scheduler, Site, guarded};
use crate::store::{Root, StateFolder};
use crate::train::{DataCache, data_request, data_shape, time_layers};

pub enum Message {
    Event(Event),
    Report(Report),
}

/// Takes a message from any thread to the loop that owns the state.
#[derive(Clone)]
pub struct Mail(Arc<dyn Fn(Message) + Send + Sync>);

impl Mail {
    pub fn new(deliver: impl Fn(Message) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    fn send(&self, event: Event) {
        (self.0)(Message::Event(event));
    }

    fn post(&self) -> Post {
        let deliver = self.0.clone();
        Arc::new(move |report| deliver(Message::Report(report)))
    }

    /// Does `work` on a thread of its own, and sends what comes of it. A panic there becomes a message too.
    fn later(&self, work: impl FnOnce(&Self) -> Result<Event> + Send + 'static) -> JoinHandle<()> {
        let mail = self.clone();
        thread::spawn(move || mail.send(guarded(|| work(&mail)).unwrap_or_else(|message| Event::Said(Err(message)))))
    }
}

/// What the command line decides about the explorer's work.
#[derive(Default)]
pub struct Arrangements {
    pub site: Site,
    /// With none, nothing is kept unasked.
    pub state: Option<StateFolder>,
    /// Each run gets a numbered folder in it.
    pub out: Option<Root>,
}

pub struct Runtime {
    mail: Mail,
    data: Arc<DataCache>,
    scheduler: Scheduler,
    state_folder: Option<StateFolder>,
    diary: Option<Diary>,
    watch: Option<Watch>,
    /// When the newest model was read.
    last_read: Option<SystemTime>,
    following: Option<Watch>,
    inspector: Option<mpsc::Sender<Question>>,
    estimator: Latest<(Arc<Graph>, Settings)>,
    discarder: Latest<Arc<Shown>>,
    timer: Latest<(Box<Network>, Settings)>,
    /// A file that was not replaced, but will be if it is asked for again.
    spared: Option<PathBuf>,
    /// A folder that runs are being moved to, and those that have yet to arrive.
    keeping: Option<(PathBuf, HashSet<RunId>)>,
    /// Threads that quitting must wait for.
    writers: Vec<JoinHandle<()>>,
}

impl Runtime {
    pub fn new(mail: Mail, Arrangements { site, state, out }: Arrangements) -> Self {
        let data = Arc::new(DataCache::default());
        let policy = Policy { state: state.clone(), out, holds_weights: true };
        let answer = mail.clone();
        let estimator = Latest::spawn(move |(graph, settings): (Arc<Graph>, Settings)| {
            let memory = guarded(|| engine::estimate_memory(&graph, settings.batch, settings.optimizer));
            answer.send(Event::Estimated(graph, memory.ok()));
        });
        let answer = mail.clone();
        let timer = Latest::spawn(move |(network, settings): (Box<Network>, Settings)| {
            let timing = guarded(|| time_layers(&network, &settings).map(Arc::new));
            answer.send(Event::Timed(network.graph, timing));
        });
        Self {
            scheduler: Scheduler::new(site.place(mail.post(), data.clone()), policy),
            mail,
            data,
            state_folder: state,
            diary: None,
            watch: None,
            last_read: None,
            following: None,
            inspector: None,
            estimator,
            discarder: Latest::spawn(drop),
            timer,
            spared: None,
            keeping: None,
            writers: Vec::new(),
        }
    }

    /// Gives a message to the state.
    pub fn deliver(&mut self, message: Message, state: &mut State) {
        match message {
            Message::Event(event) => state.update(event),
            Message::Report(report) => {
                self.scheduler.receive(report);
                self.pass_on_events(state);
            }
        }
    }

    fn pass_on_events(&mut self, state: &mut State) {
        for (id, event) in self.scheduler.take_events() {
            let arrival = self.note_arrival(id, &event);
            state.update(Event::Run(id, event));
            if let Some(arrival) = arrival {
                state.update(arrival);
            }
        }
    }

    /// Carries out what the state has asked for, and hands back what only a terminal can.
    pub fn serve(&mut self, state: &mut State) -> Vec<TerminalEffect> {
        let mut left = Vec::new();
        loop {
            let effects = state.take_effects();
            if effects.is_empty() {
                return left;
            }
            for effect in effects {
                left.extend(self.carry_out(effect));
            }
            self.pass_on_events(state);
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Option<TerminalEffect> {
        match effect {
            Effect::Terminal(effect) => return Some(effect),
            Effect::Open(named, why) => self.open(named, why),
            Effect::Watch(paths, read_at) => self.watch_files(paths, read_at),
            Effect::LoadData(spec) => self.load_data(spec),
            Effect::Estimate(graph, settings) => self.estimator.put((graph, settings)),
            Effect::Discard(shown) => self.discarder.put(shown),
            Effect::Time(network, settings) => self.timer.put((network, settings)),
            Effect::Start(submissions) => self.scheduler.submit(submissions),
            Effect::Pause(ids) => self.scheduler.pause(&ids),
            Effect::Remove(ids) => self.scheduler.remove(&ids),
            Effect::Keep(path, runs) => self.keep(files::expanded(&path), runs),
            Effect::Inspect { inquiry, is_refresh } => {
                let weights = inquiry.run.map(|id| self.borrow_weights(id, inquiry.folder.clone()));
                let start = || inspector::start(self.mail.clone(), self.data.clone());
                let _ = self.inspector.get_or_insert_with(start).send(Question { inquiry, weights, is_refresh });
            }
            Effect::ReadPicture(path) => {
                self.mail.later(move |_| Ok(Event::Picture(guarded(|| inspector::lab_picture(&path)))));
            }
            Effect::ReadLesson(name) => {
                self.mail
                    .later(move |_| open_lesson(&files::expanded(name.as_ref()).to_string_lossy()).map(Event::Lesson));
            }
            Effect::Write { path, output, guard } => self.write(files::expanded(&path), *output, guard),
        }
        None
    }

    fn open(&self, mut named: Named, why: Opening) {
        named.location = files::expanded(named.location.as_ref()).to_string_lossy().into_owned();
        let mail = self.mail.clone();
        let open = move || {
            let model = named.open(&|stage| mail.send(Event::Said(Ok(format!("{}: {stage}…", named.location)))))?;
            if why != Opening::Compare {
                // Read here, so that the screen does not wait for it. A failure shows when the model is to train.
                let _ = model.first_weights();
            }
            Ok(Arc::new(model))
        };
        self.mail.later(move |_| Ok(Event::Opened(why, guarded(open))));
    }

    fn load_data(&self, spec: RunSpec) {
        let cache = self.data.clone();
        self.mail.later(move |mail| {
            let found = guarded(|| {
                let request = data_request(&spec, &spec.network(None, Use::Training)?);
                let look = |progress: &Progress| mail.send(Event::Loading(Some(progress.fraction())));
                let data = Progress::watched(look, |progress| spec.load(&request, &cache, progress))?;
                let mut notes = data.notes.clone();
                notes.extend(spec.model.class_mismatch(&data.name, &data.classes));
                Ok((data_shape(&request, &data).context("the shapes need no loading")?, notes))
            });
            mail.send(Event::Loading(None));
            Ok(Event::Data(spec.into(), found))
        });
    }

    /// A run that the scheduler does not have can only be in its folder.
    fn borrow_weights(&mut self, id: RunId, folder: Option<PathBuf>) -> mpsc::Receiver<Holder> {
        self.scheduler.borrow_weights(id).unwrap_or_else(|| {
            let (lender, answer) = mpsc::channel();
            let _ = lender.send(folder.map_or(Holder::Nobody, Holder::Folder));
            answer
        })
    }

    /// Stops the runs, and waits for whatever is being written to the disk.
    pub fn finish(mut self, state: &mut State) {
        let folders = self.scheduler.finish();
        self.close(state, folders);
    }

    /// Leaves the runs to go on without this program.
    pub fn detach(mut self, state: &mut State) -> Result<()> {
        let detached = self.scheduler.detach(Site::Detached.place(self.mail.post(), self.data.clone()));
        let (folders, outcome) = match detached {
            Ok(folders) => (folders, Ok(())),
            Err(error) => (self.scheduler.finish(), Err(error)),
        };
        self.close(state, folders);
        outcome
    }

    fn close(mut self, state: &mut State, folders: HashMap<RunId, PathBuf>) {
        // Otherwise a lesson would work its text out again for each event.
        let course = state.course.take();
        self.pass_on_events(state);
        let known: HashMap<_, _> =
            state.runs.entries().iter().map(|entry| (entry.id, entry.run.folder.clone())).collect();
        for (id, folder) in folders {
            if known.get(&id).is_some_and(|known| known.as_ref() != Some(&folder)) {
                state.update(Event::Run(id, RunEvent::Kept(folder)));
            }
        }
        state.course = course;
        if let Some(diary) = self.diary.take() {
            diary.close(state);
        }
        drop(self.scheduler);
        for writer in self.writers {
            let _ = writer.join();
        }
    }
}
