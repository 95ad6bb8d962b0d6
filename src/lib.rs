//! A terminal explorer for convolutional networks. `docs/architecture.md` describes the modules.

pub mod graph;
pub mod progress;
pub mod text;
