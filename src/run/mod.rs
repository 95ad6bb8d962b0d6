//! Plain data about training runs: their settings, what they measured, and what that means.

mod settings;

pub use settings::{Device, Length, Optimizer, Overrides, Schedule, Settings};
