//! The threads of one run. A mini layer takes microseconds, so they wait for the next one by spinning, briefly.
//!
//! A task's result depends on its number alone, never on the thread that ran it. So when the cores are busy and a
//! helper is late, the caller takes its task back instead of waiting, and the losses stay the same.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::denormals::FlushDenormals;
use super::pace::Pace;

const IDLE: u8 = 0;
const POSTED: u8 = 1;
const RUNNING: u8 = 2;
const PANICKED: u8 = 3;
const DISMISSED: u8 = 4;
const SPINS: u32 = 400;
/// Longer than the optimizer takes on a small network, so that helpers sleep between runs and not between steps.
const YIELD_FOR: Duration = Duration::from_micros(500);

type Job = *const (dyn Fn(usize) + Sync);

#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    asleep: AtomicBool,
    job: UnsafeCell<Option<Job>>,
}

// SAFETY: `job` is written only while `state` is IDLE, and read only by the helper that moved it to RUNNING.
unsafe impl Sync for Mailbox {}
unsafe impl Send for Mailbox {}

pub struct ThreadPool {
    helpers: Vec<(Arc<Mailbox>, JoinHandle<()>)>,
    pub pace: Pace,
}

impl ThreadPool {
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let mut pool = Self { helpers: Vec::new(), pace: Pace::default() };
        for task in 1..threads {
            let mailbox = Arc::new(Mailbox { state: IDLE.into(), asleep: false.into(), job: None.into() });
            let theirs = mailbox.clone();
            pool.helpers
                .push((mailbox, thread::Builder::new().name("kernels".into()).spawn(move || theirs.serve(task))?));
        }
        Ok(pool)
    }

    pub fn size(&self) -> usize {
        self.helpers.len() + 1
    }

    /// Calls `job` with each number below [`size`](Self::size), and returns when all are done.
    pub fn run(&self, job: &(dyn Fn(usize) + Sync)) {
        if self.pace.is_alone {
            return (0..self.size()).for_each(job);
        }
        // SAFETY: the lifetime is erased, and this function neither returns nor unwinds while a helper holds the job.
        let erased: Job = unsafe { std::mem::transmute(job) };
        for (mailbox, helper) in &self.helpers {
            // SAFETY: the last call left the mailbox IDLE.
            unsafe { *mailbox.job.get() = Some(erased) };
            mailbox.state.store(POSTED, SeqCst);
            if mailbox.asleep.load(SeqCst) {
                helper.thread().unpark();
            }
        }
        let attempt = |task: usize| catch_unwind(AssertUnwindSafe(|| job(task))).is_ok();
        let mut succeeded = attempt(0);
        for (task, (mailbox, _)) in (1..).zip(&self.helpers) {
            let is_posted = mailbox.state.load(Relaxed) == POSTED;
            if is_posted && mailbox.state.compare_exchange(POSTED, IDLE, Acquire, Relaxed).is_ok() {
                succeeded &= attempt(task);
            }
        }
        for (mailbox, _) in &self.helpers {
            mailbox.wait(|state| state != RUNNING, || thread::sleep(Duration::from_micros(50)));
            if mailbox.state.load(Relaxed) == PANICKED {
                mailbox.state.store(IDLE, Relaxed);
                succeeded = false;
            }
        }
        assert!(succeeded, "a kernel panicked");
    }
}

impl Mailbox {
    /// Spins, then yields the core to whoever else wants it, then `rest`s.
    fn wait(&self, is_ready: impl Fn(u8) -> bool, rest: impl Fn()) {
        let mut spins = 0;
        let mut since = None;
        while !is_ready(self.state.load(Acquire)) {
            if spins < SPINS {
                spins += 1;
                std::hint::spin_loop();
            } else if since.get_or_insert_with(Instant::now).elapsed() < YIELD_FOR {
                thread::yield_now();
            } else {
                rest();
            }
        }
    }

    fn serve(&self, task: usize) {
        let _flush = FlushDenormals::new();
        let has_news = |state| state == POSTED || state == DISMISSED;
        loop {
            self.wait(has_news, || {
                self.asleep.store(true, SeqCst);
                if !has_news(self.state.load(SeqCst)) {
                    thread::park();
                }
                self.asleep.store(false, Relaxed);
            });
            match self.state.compare_exchange(POSTED, RUNNING, Acquire, Relaxed) {
                Ok(_) => {
                    // SAFETY: `ThreadPool::run` keeps the job alive until the state leaves RUNNING.
                    let done = catch_unwind(AssertUnwindSafe(|| unsafe { (*self.job.get()).map(|job| (*job)(task)) }));
                    self.state.store(if done.is_ok() { IDLE } else { PANICKED }, Release);
                }
                Err(DISMISSED) => return,
                Err(_) => {}
            }
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        for (mailbox, helper) in self.helpers.drain(..) {
            mailbox.state.store(DISMISSED, SeqCst);
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}

/// Task `task`'s even share of `0..total`.
pub fn share(total: usize, task: usize, tasks: usize) -> std::ops::Range<usize> {
    total * task / tasks..total * (task + 1) / tasks
}

/// `range` cut into even pieces of at most `most`.
pub fn pieces(range: std::ops::Range<usize>, most: usize) -> impl Iterator<Item = std::ops::Range<usize>> + Clone {
    let start = range.start;
    let len = range.len();
    let count = range.len().div_ceil(most);
    (0..count).map(move |piece| share(len, piece, count)).map(move |part| start + part.start..start + part.end)
}
