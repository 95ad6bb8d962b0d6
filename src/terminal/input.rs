//! The threads that wait for keys, signals and the end of the connection.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crossterm::event::{self, KeyCode, KeyEventKind, KeyModifiers};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU};

use super::Input;
use super::answer::Answer;
use crate::app::Event;
use crate::runtime::Message;

/// How long the terminal's answer is listened for, and how long leaving the screen waits for it.
const LISTENING: Duration = Duration::from_secs(3);
const WAITING: Duration = Duration::from_millis(700);
/// The bytes of one sequence come closer together than this.
const PAUSE: Duration = Duration::from_millis(30);

/// A question that the terminal has yet to answer.
struct Question {
    asked: Instant,
    answer: Answer,
}

#[derive(Default)]
pub struct Keyboard {
    /// Held by whoever may read the terminal: the key thread, or an editor.
    turn: Arc<Mutex<Option<Question>>>,
    answered: Arc<Condvar>,
    is_given_up: Arc<AtomicBool>,
}

/// Blocks until the terminal has one of `events`, and says whether it is still there.
fn wait_for(events: PollFlags) -> bool {
    let stdin = std::io::stdin();
    let mut watched = [PollFd::new(&stdin, events)];
    while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
    !watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL)
}

impl Keyboard {
    pub fn forward_keys(&self, sender: Sender<Input>) {
        let turn = self.turn.clone();
        let answered = self.answered.clone();
        let is_given_up = self.is_given_up.clone();
        let hang_up = sender.clone();
        thread::spawn(move || {
            let send = |event| _ = sender.send(Input::Message(Message::Event(event)));
            while wait_for(PollFlags::IN) {
                let mut turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
                if is_given_up.load(Ordering::Relaxed) {
                    return;
                }
                turn.take_if(|question| question.asked.elapsed() > LISTENING);
                match &mut *turn {
                    Some(question) => listen(&mut question.answer, send),
                    None => read_keys(send),
                }
                if let Some(question) = turn.take_if(|question| question.answer.is_complete()) {
                    let _ = sender.send(Input::Answer(question.answer.text));
                    answered.notify_all();
                }
            }
        });
        // Once the connection drops, crossterm may spin and never return, and SIGHUP may be ignored.
        thread::spawn(move || {
            while wait_for(PollFlags::empty()) {}
            hang_up.send(Input::Signal(SIGHUP))
        });
    }

    /// Listens for the answer to what `ask` writes. It comes as an [`Input::Answer`], or never.
    pub fn listen_after<T>(&self, ask: impl FnOnce() -> T) -> T {
        let mut turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        *turn = Some(Question { asked: Instant::now(), answer: Answer::default() });
        ask()
    }

    /// Leaves the keys to another program while `borrower` runs. An answer that is on its way must not go there.
    pub fn lend<T>(&self, borrower: impl FnOnce() -> T) -> T {
        let turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let left = turn.as_ref().map_or(Duration::ZERO, |question| WAITING.saturating_sub(question.asked.elapsed()));
        let _turn = self.answered.wait_timeout_while(turn, left, |question| question.is_some());
        borrower()
    }

    /// Reads no more keys. What is typed while the runs are being stored is meant for the shell.
    pub fn give_up(&self) {
        self.lend(|| self.is_given_up.store(true, Ordering::Relaxed));
    }

    /// Passes signals on. Ctrl-C in an editor reaches this program too, and is not meant for it.
    pub fn forward_signals(&self, sender: Sender<Input>) -> std::io::Result<()> {
        let endings = [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU];
        let mut signals = signal_hook::iterator::Signals::new(endings.into_iter().chain([SIGTSTP, SIGCONT, SIGWINCH]))?;
        let turn = self.turn.clone();
        thread::spawn(move || {
            for signal in signals.forever() {
                let is_ours = signal != SIGINT || turn.try_lock().is_ok();
                if is_ours && sender.send(Input::Signal(signal)).is_err() {
                    return;
                }
            }
        });
        Ok(())
    }
}

fn has_input_within(time: Duration) -> bool {
    let stdin = std::io::stdin();
    poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Timespec::try_from(time).ok().as_ref()) == Ok(1)
}

fn listen(answer: &mut Answer, send: impl Fn(Event)) {
    let mut bytes = [0; 4096];
    // An editor may have taken what woke this thread.
    if has_input_within(Duration::ZERO)
        && let Ok(len) = rustix::io::read(std::io::stdin(), &mut bytes)
    {
        for event in answer.read(&bytes[..len]) {
            send(event);
        }
    }
    if answer.ends_in_escape() && !has_input_within(PAUSE) {
        send(answer.take_escape());
    }
}

/// Of an answer that comes too late, crossterm drops all but kitty's part, which it reads as keys from Alt-_ to Alt-\.
fn read_keys(send: impl Fn(Event)) {
    let mut is_in_answer = false;
    while let Ok(true) = event::poll(if is_in_answer { WAITING } else { Duration::from_millis(1) }) {
        let Ok(event) = event::read() else { continue };
        let with_alt = event.as_key_event().filter(|key| key.modifiers.contains(KeyModifiers::ALT));
        match with_alt.map(|key| key.code) {
            Some(KeyCode::Char('_')) => is_in_answer = true,
            Some(KeyCode::Char('\\')) if is_in_answer => is_in_answer = false,
            _ if is_in_answer => {}
            _ => events(event).into_iter().for_each(&send),
        }
    }
}

fn events(event: event::Event) -> Vec<Event> {
    match event {
        event::Event::Key(key) if key.kind == KeyEventKind::Release => vec![],
        // Over a slow link, Esc and the key after it arrive together, and read as Alt.
        event::Event::Key(mut key) if key.modifiers.contains(KeyModifiers::ALT) => {
            key.modifiers.remove(KeyModifiers::ALT);
            vec![Event::Key(KeyCode::Esc.into()), Event::Key(key)]
        }
        event::Event::Key(key) => vec![Event::Key(key)],
        event::Event::Paste(text) => vec![Event::Paste(text)],
        _ => vec![],
    }
}
