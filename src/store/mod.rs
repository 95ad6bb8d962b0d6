//! Runs on the disk: their folders, the state folder, and the files that a user asks for.

mod checkpoint;
mod folder;
mod follow;
mod journal;
mod manifest;
mod opener;
pub mod outputs;
mod owner;
mod plan;
mod state;
mod version1;

pub use checkpoint::{Checkpoint, Position, StoredCheckpoint, Tensors, best_name};
pub use folder::{Resumption, RunFolder};
pub use follow::{Follower, Listing, find_runs, list_runs};
pub use manifest::Manifest;
pub use opener::Opener;
pub use owner::{Liveness, Owner};
pub use plan::{Naming, NewRun, Root, complete_plans};
pub use state::StateFolder;

const MANIFEST: &str = "run.json";
const PRESET: &str = "preset.yaml";
const METRICS: &str = "metrics.jsonl";
const EVENTS: &str = "events.out.tfevents.cnn-tui";
const CHECKPOINT: &str = "checkpoint.safetensors";
const WEIGHTS: &str = "weights.safetensors";
const LOCK: &str = ".lock";
/// What a detached run or a Slurm task would have printed.
pub const LOG: &str = "train.log";
