//! The product as its users meet it. One binary, so that it links once.

mod building;
mod catalogue;
mod commands;
mod common;
mod diagrams;
mod docs;
mod explorer;
mod fine_tuning;
mod folders;
mod keeping;
mod lessons;
mod onnx;
mod onnx_files;
mod onnx_meaning;
mod own_files;
mod predict;
mod presets;
mod pty;
mod pytorch;
mod readings;
mod released;
mod screens;
mod search;
mod slurm;
mod terminal;
mod training;
