//! A terminal explorer for convolutional networks. `docs/architecture.md` describes the modules.

pub mod app;
pub mod cli;
pub mod data;
pub mod digest;
pub mod disk;
pub mod engine;
pub mod expr;
pub mod formats;
pub mod graph;
pub mod memory;
pub mod model;
pub mod parallel;
pub mod preset;
pub mod progress;
pub mod report;
pub mod run;
pub mod runtime;
pub mod schedule;
pub mod slurm;
pub mod store;
pub mod terminal;
pub mod text;
pub mod train;
pub mod ui;
pub mod yaml;
