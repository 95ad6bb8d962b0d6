//! A terminal explorer for convolutional networks. `docs/architecture.md` describes the modules.

pub mod data;
pub mod graph;
pub mod preset;
pub mod memory;
pub mod progress;
pub mod run;
pub mod text;
pub mod yaml;
