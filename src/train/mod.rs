//! Training: a run with its data, taken a step at a time, and looking inside what it has learned.

mod cache;
mod evaluate;
mod features;
mod inspect;
mod job;
pub mod predict;
mod search;
mod session;
mod start;
mod timing;
mod updates;

pub use cache::DataCache;
pub use evaluate::Trial;
pub use inspect::Subject;
pub use job::{Job, data_request, data_shape, images, prepare_all};
pub use session::Session;
pub use start::first_weights;
pub use timing::time_layers;
