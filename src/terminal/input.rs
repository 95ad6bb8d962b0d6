//! The threads that wait for keys, signals and the end of the connection.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crossterm::event::{self, KeyCode, KeyEventKind, KeyModifiers};
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU};

use super::Input;
use crate::app::Event;
use crate::runtime::Message;

/// Held by whoever may read the terminal: the key thread, or an editor.
#[derive(Default)]
pub struct Keyboard(Arc<Mutex<()>>);

/// Blocks until the terminal has one of `events`, and says whether it is still there.
fn wait_for(events: PollFlags) -> bool {
    let stdin = std::io::stdin();
    let mut watched = [PollFd::new(&stdin, events)];
    while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
    !watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL)
}

impl Keyboard {
    pub fn forward_keys(&self, sender: Sender<Input>) {
        let turn = self.0.clone();
        let hang_up = sender.clone();
        thread::spawn(move || {
            while wait_for(PollFlags::IN) {
                let _turn = turn.lock();
                while let Ok(true) = event::poll(Duration::from_millis(1)) {
                    for event in event::read().map(events).unwrap_or_default() {
                        let _ = sender.send(Input::Message(Message::Event(event)));
                    }
                }
            }
        });
        // Once the connection drops, crossterm may spin and never return, and SIGHUP may be ignored.
        thread::spawn(move || {
            while wait_for(PollFlags::empty()) {}
            hang_up.send(Input::Signal(SIGHUP))
        });
    }

    /// Leaves the keys to another program while `borrower` runs.
    pub fn lend<T>(&self, borrower: impl FnOnce() -> T) -> T {
        let _turn = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        borrower()
    }

    /// Passes signals on. Ctrl-C in an editor reaches this program too, and is not meant for it.
    pub fn forward_signals(&self, sender: Sender<Input>) -> std::io::Result<()> {
        let endings = [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU];
        let mut signals = signal_hook::iterator::Signals::new(endings.into_iter().chain([SIGTSTP, SIGCONT, SIGWINCH]))?;
        let turn = self.0.clone();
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
