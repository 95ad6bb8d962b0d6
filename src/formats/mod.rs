//! Files that other programs read and write.

mod checkpoint;
pub mod dot;
pub mod onnx;
pub mod preset;
pub mod pytorch;
pub mod tensorboard;
pub mod weights;
