//! Tables, JSON, charts and pictures, shared by the screen and the commands.

pub mod catalogue;
pub mod cells;
pub mod charts;
pub mod diagram;
pub mod diff;
pub mod evaluation;
pub mod explain;
pub mod figure;
pub mod inside;
pub mod lab;
pub mod layers;
pub mod numbers;
pub mod outline;
pub mod picture;
pub mod plot;
pub mod published;
pub mod runs;
pub mod summary;
pub mod table;
pub mod tags;
pub mod wiring;
