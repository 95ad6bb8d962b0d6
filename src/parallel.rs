//! Spreading the work of loading over the cores.

use std::sync::Mutex;
use std::{panic, thread};

use anyhow::Result;
use itertools::Itertools;

pub fn threads() -> usize {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
}

/// Maps `jobs` on all cores, keeping their order and stopping at the first error.
///
/// One thread at a time advances `jobs`, so it can read a stream while the other threads work.
pub fn in_parallel<J, R: Send>(
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let queue = Mutex::new(Some(jobs.enumerate()));
    let next = || queue.lock().ok()?.as_mut()?.next();
    let worker = || {
        let mut results = Vec::new();
        while let Some((index, job)) = next() {
            let result = work(job);
            if result.is_err()
                && let Ok(mut queue) = queue.lock()
            {
                *queue = None;
            }
            results.push((index, result));
        }
        results
    };
    let mut results = thread::scope(|scope| {
        let others = (1..threads()).map(|_| scope.spawn(worker)).collect_vec();
        let mut results = worker();
        for other in others {
            results.extend(other.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
