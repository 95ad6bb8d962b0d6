//! Training: one synchronous run, and what carries runs out for the screen and the commands.

mod folder;
mod follow;
mod inspect;
mod job;
mod journal;
pub mod predict;
mod search;
mod session;
mod sweep;
mod worker;

pub use folder::{Manifest, RunFolder, Status, claim_folder, create_folders, find_runs};
pub use follow::Follower;
pub use inspect::Subject;
pub use job::{DataCache, Job, data_shape, images};
pub use session::{Session, State};
pub use sweep::{Report, Task, run_all, threads_each};
pub use worker::drive;
