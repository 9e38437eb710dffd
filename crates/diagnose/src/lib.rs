//! Evidence in, findings out. Nothing here touches the OS, the clock or CUDA.

pub mod blame;
mod finding;
pub mod words;

pub use finding::*;
