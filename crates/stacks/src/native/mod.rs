//! Native stacks: getting registers and stack memory, and unwinding them.

mod capture;
mod interrupt;
mod maps;
mod module;
mod scan;
mod stack;
mod unwind;

pub use capture::{Capture, Capturer};
pub use maps::Mapping;
pub use unwind::Unwinder;
