//! The product as its users meet it. One binary, so that it links once.

mod common;
mod onnx;
mod onnx_files;
mod predict;
