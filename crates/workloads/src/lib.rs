//! Six tuned GPU jobs on [`cuwhy_runtime`], each with a threaded CPU twin.
//!
//! Functions that take devices share the work out over them. Those that take a
//! [`Job`](cuwhy_runtime::Job) queue launches, for use in jobs of your own.
//!
//! ```
//! use cuwhy_workloads::runtime::Runtime;
//! use cuwhy_workloads::search::{Options, PIECE_BYTES, Searcher};
//!
//! let runtime = Runtime::new()?;
//! let text = b"she sells sea shells".as_slice();
//! let searcher = Searcher::new(runtime.devices(), &["she", "ells"], Options::default(), text)?;
//! assert_eq!(searcher.count(searcher.pieces(text, PIECE_BYTES))?, [2, 2]);
//! # Ok::<(), cuwhy_workloads::runtime::Error>(())
//! ```

#![warn(missing_docs)]

pub mod convert;
pub mod copy;
mod devices;
pub mod montecarlo;
pub mod search;
pub mod track;
pub mod triples;

pub use cuwhy_runtime as runtime;
