//! Tables, JSON, charts and pictures, shared by the screen and the commands.

pub mod catalogue;
pub mod diff;
pub mod layers;
pub mod numbers;
pub mod runs;
pub mod summary;
pub mod table;
