//! Carries out the app's effects, with or without a screen. Anything slow goes to a thread, and answers by message.

mod files;
mod inspector;
mod lessons;
mod runs;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

pub use files::editable_copy;
pub use lessons::{check_lesson, open_lesson};
pub use runs::Keeping;
pub use watch::read_runs;

use self::inspector::{Holder, Question};
use self::runs::{Ended, Runs};
use self::watch::Watch;
use crate::app::{Effect, Event, State, TerminalEffect};
use crate::engine;
use crate::model::{Model, Use};
use crate::train::predict::Adjustments;
use crate::train::{DataCache, data_shape};

pub enum Message {
    Event(Event),
    Ended(Box<Ended>),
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

    /// Does `work` on a thread of its own, and sends what comes of it. A panic there becomes a message too.
    fn later(&self, work: impl FnOnce(&Self) -> anyhow::Result<Event> + Send + 'static) -> thread::JoinHandle<()> {
        let mail = self.clone();
        thread::spawn(move || mail.send(guarded(|| work(&mail)).unwrap_or_else(|message| Event::Said(Err(message)))))
    }
}

fn guarded<T>(work: impl FnOnce() -> anyhow::Result<T>) -> Result<T, String> {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let reason = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("internal error: {}", reason.unwrap_or("a thread panicked"))
    });
    outcome?.map_err(|error| format!("{error:#}"))
}

pub struct Runtime {
    /// How photos are prepared for stored weights.
    pub adjustments: Adjustments,
    mail: Mail,
    data: Arc<DataCache>,
    runs: Runs,
    watch: Option<Watch>,
    following: Option<Watch>,
    /// The folders of the runs that are followed, by their ids.
    followed: Arc<Mutex<Vec<PathBuf>>>,
    inspector: Option<mpsc::Sender<Question>>,
    /// A file that was not replaced, but will be if it is asked for again.
    spared: Option<PathBuf>,
    /// Threads that quitting must wait for.
    writers: Vec<thread::JoinHandle<()>>,
}

impl Runtime {
    pub fn new(mail: Mail, keeping: Keeping) -> Self {
        let data = Arc::new(DataCache::default());
        Self {
            adjustments: Adjustments::default(),
            runs: Runs::new(mail.clone(), data.clone(), keeping),
            mail,
            data,
            watch: None,
            following: None,
            followed: Arc::default(),
            inspector: None,
            spared: None,
            writers: Vec::new(),
        }
    }

    /// Gives a message to the state.
    pub fn deliver(&mut self, message: Message, state: &mut State) {
        let event = match message {
            Message::Event(event) => Some(event),
            Message::Ended(ended) => self.runs.ended(*ended),
        };
        event.into_iter().for_each(|event| state.update(event));
    }

    /// Carries out what the state has asked for, and hands back what only a terminal can.
    pub fn serve(&mut self, state: &mut State) -> Vec<TerminalEffect> {
        let left = state.take_effects().into_iter().filter_map(|effect| self.carry_out(effect)).collect();
        self.runs.admit();
        left
    }

    fn carry_out(&mut self, effect: Effect) -> Option<TerminalEffect> {
        match effect {
            Effect::Terminal(effect) => return Some(effect),
            Effect::Open { location, weights, why } => {
                let location = files::expanded(location.as_ref()).to_string_lossy().into_owned();
                self.mail.later(move |_| {
                    Ok(Event::Opened(why, guarded(|| Model::open(&location, weights.as_deref()).map(Arc::new))))
                });
            }
            Effect::Watch(paths) => self.watch = (!paths.is_empty()).then(|| Watch::files(paths, self.mail.clone())),
            Effect::LoadData(order) => {
                let cache = self.data.clone();
                self.mail.later(move |mail| {
                    let (_, request) = order.data_request(Use::Training)?;
                    let data = runs::loading(mail, &false.into(), |progress| order.load(&request, &cache, progress))?;
                    let notes = data
                        .notes
                        .iter()
                        .cloned()
                        .chain(order.model.class_mismatch(&data.name, &data.classes))
                        .collect();
                    Ok(Event::Data(order.into(), data_shape(&request, &data), notes))
                });
            }
            Effect::Estimate(graph, settings) => {
                self.mail.later(move |_| {
                    Ok(Event::Estimated(
                        graph.clone(),
                        engine::estimate_memory(&graph, settings.batch, settings.optimizer).ok(),
                    ))
                });
            }
            Effect::Start { id, order, share } => self.runs.start(id, order, share),
            Effect::Inspect { inquiry, is_refresh } => {
                let in_folder =
                    |id| self.followed.lock().ok()?.get(usize::try_from(id).ok()?).cloned().map(Holder::Folder);
                let holder =
                    inquiry.run.and_then(|id| self.runs.holder(id).or_else(|| in_folder(id))).unwrap_or(Holder::Nobody);
                let inspector = self.inspector.get_or_insert_with(|| {
                    inspector::start(self.mail.clone(), self.data.clone(), self.adjustments.clone())
                });
                let _ = inspector.send(Question { inquiry, holder, is_refresh });
            }
            Effect::ReadPicture(path) => {
                _ = self.mail.later(move |_| Ok(Event::Picture(guarded(|| inspector::lab_picture(&path)))))
            }
            Effect::ReadLesson(name) => {
                _ = self
                    .mail
                    .later(move |_| open_lesson(&files::expanded(name.as_ref()).to_string_lossy()).map(Event::Lesson))
            }
            Effect::Pause(id) => self.runs.pause(id),
            Effect::Remove(id) => self.runs.remove(id),
            Effect::Write(path, contents) => self.write(files::expanded(&path), contents),
        }
        None
    }

    /// Stops the runs, and waits for whatever is being written to the disk.
    pub fn finish(self) {
        self.writers.into_iter().chain(self.runs.stop_all()).for_each(|thread| _ = thread.join());
    }
}
