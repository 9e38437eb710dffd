//! Real processes, built with `cc` or run by `python3`, looked at from outside.
#![cfg(target_os = "linux")]

mod blockers;
mod harmless;
mod native;
mod python;
mod support;
mod symbols;
