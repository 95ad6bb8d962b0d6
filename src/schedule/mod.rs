//! The one scheduler, which the commands and the explorer share, and the places where it has runs trained.

mod elsewhere;
mod keeper;
mod launchers;
mod place;
mod scheduler;
mod site;
#[cfg(test)]
mod tests;
mod threads;
mod worker;

pub use place::{Assignment, Ending, Holder, Instruction, News, Paused, Place, Post, Report};
pub use scheduler::{Policy, Scheduler, Submission};
pub use site::Site;

/// Turns a failure, or a panic, into its message.
pub fn guarded<T>(work: impl FnOnce() -> anyhow::Result<T>) -> Result<T, String> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|error| format!("{error:#}")),
        Err(panic) => {
            let reason = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(format!("internal error: {}", reason.unwrap_or("a thread panicked")))
        }
    }
}
