//! What was seen of a run, and its format on disk. Nothing here knows about causes.
//!
//! Times are nanoseconds on the recording machine's monotonic clock.

/// Declares plain evidence. A field that an older recording lacks gets its default.
macro_rules! evidence {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        $item
    )*};
}

mod call;
pub mod check;
mod dump_file;
mod end;
mod errors;
mod fault_address;
mod folder;
mod format;
mod guard;
mod host;
mod limits;
mod machine;
mod memory;
pub mod peek;
mod pending;
mod process;
mod races;
mod ranks;
mod replays;
mod run;
mod sources;
mod stalls;
mod symbols;
mod totals;

pub use call::*;
pub use cuwhy_ring::{Kind, NOT_READY, SUCCESS, is_fault};
pub use dump_file::open_dump;
pub use end::*;
pub use errors::*;
pub use fault_address::*;
pub use folder::{
    FINDINGS_FILE, Folder, Opened, decode_run, find_recordings, open, open_brief, read_findings,
    recording_round,
};
pub use format::{Error, VERSION, decode_process, encode_process};
pub use guard::*;
pub use host::*;
pub use machine::*;
pub use memory::*;
pub use pending::*;
pub use process::*;
pub use races::*;
pub use ranks::*;
pub use replays::ReplayPosition;
pub use run::*;
pub use sources::add_sources;
pub use stalls::*;
pub use symbols::*;
pub use totals::*;

// Earlier names, which programs may still use.
pub use check as fitness;
pub use peek as glance;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub run: Run,
    pub processes: Vec<Process>,
}
