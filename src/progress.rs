//! How far a slow job has come, shared between the thread that does it and the one that shows it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// Starts counting again, towards `total` units of work.
    pub fn start(&self, total: u64) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    /// Counts finished work, and fails once the job has been cancelled.
    pub fn advance(&self, units: u64) -> anyhow::Result<()> {
        self.done.fetch_add(units, Relaxed);
        anyhow::ensure!(!self.cancelled.load(Relaxed), "cancelled");
        Ok(())
    }

    /// Does `work`, and meanwhile calls `look` a few times a second from another thread.
    pub fn watched<T>(look: impl Fn(&Self) + Send, work: impl FnOnce(&Self) -> T) -> T {
        let progress = &Self::default();
        let (working, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(120)) == Err(RecvTimeoutError::Timeout) {
                    look(progress);
                }
            });
            let _working = working;
            work(progress)
        })
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn fraction(&self) -> f64 {
        (self.done.load(Relaxed) as f64 / self.total.load(Relaxed).max(1) as f64).min(1.0)
    }
}
