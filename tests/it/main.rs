//! The product as its users meet it. One binary, so that it links once.

mod common;
