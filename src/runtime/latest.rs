//! A thread that works only on the latest of what it is given, so that held keys never pile up work.

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

pub struct Latest<T> {
    sender: Sender<T>,
    thread: JoinHandle<()>,
}

impl<T: Send + 'static> Latest<T> {
    pub fn spawn(mut work: impl FnMut(T) + Send + 'static) -> Self {
        let (sender, given) = mpsc::channel();
        let thread = thread::spawn(move || {
            while let Ok(first) = given.recv() {
                work(given.try_iter().last().unwrap_or(first));
            }
        });
        Self { sender, thread }
    }

    pub fn put(&self, item: T) {
        let _ = self.sender.send(item);
    }

    /// Waits until the last item has been worked on.
    pub fn finish(self) {
        drop(self.sender);
        let _ = self.thread.join();
    }
}
