//! Failed calls and GPU faults, with what was known when they happened.

use crate::{Call, Pending};
use std::collections::BTreeSet;

evidence! {
    /// The first error that the GPU raised in a process.
    pub struct Fault {
        /// 0 where only a dump told of it.
        pub result: u32,
        /// When the query or call that first returned it began, and ended.
        pub asked_ns: u64,
        pub seen_ns: u64,
        /// The contexts that returned it.
        pub contexts: Vec<u32>,
        /// The watcher's last view before it.
        pub pending: Pending,
        /// The allocations, live or freed, that the unfinished work points into.
        pub memory: Vec<Allocation>,
        /// Those of its sites from which work had lately run to its end.
        pub proven_sites: BTreeSet<u64>,
        /// The first call of the program's that returned it, and how many did in all.
        pub surfaced: Option<Call>,
        pub failed_calls: u64,
        pub log: String,
    }

    pub struct Allocation {
        /// Its `object` is the address.
        pub made: Call,
        pub freed: Option<Call>,
    }

    /// Calls that failed in one way at one site.
    pub struct Failure {
        pub first: Call,
        pub count: u64,
        pub last_ns: u64,
        /// What the driver logged.
        pub log: String,
        /// The process had begun to exit.
        pub at_exit: bool,
        pub limits: Option<KernelLimits>,
        /// The launches that the process made after the last of them.
        pub launches_after: u64,
        /// The thread's next successful call of the same kind, and whether it followed with no
        /// work queued in between. For a launch, it is of the same kernel.
        pub next_success: Option<Call>,
        pub retried_at_once: bool,
        /// Launches from the same site succeeded with another block or shared memory size.
        pub site_varies_shape: bool,
        /// The call that began a capture which was open at the time.
        pub capture: Option<Call>,
        /// Things of other contexts that the call was given.
        pub foreign: Vec<Foreign>,
        /// A freed allocation that the call's address lies in.
        pub freed: Option<Allocation>,
        /// The largest holders of the device's memory, for a failed allocation.
        pub holders: Vec<Holder>,
    }

    #[derive(Copy)]
    pub struct KernelLimits {
        pub max_threads: u32,
        pub registers: u32,
        pub static_shared_bytes: u32,
        pub max_dynamic_shared_bytes: u32,
    }

    pub struct Foreign {
        /// `stream`, `event`, `function` or `memory`.
        pub what: String,
        pub context: u32,
        pub device: Option<u16>,
    }

    pub struct Holder {
        pub site: u64,
        pub bytes: u64,
        pub allocations: u64,
    }

    /// A launch on a default stream, by a thread that was capturing another.
    pub struct Escape {
        pub launch: Call,
        pub capture: Call,
        pub count: u64,
    }
}

impl Allocation {
    pub fn contains(&self, address: u64) -> bool {
        address
            .checked_sub(self.made.object)
            .is_some_and(|offset| offset < self.made.size)
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &Call> {
        std::iter::once(&self.made).chain(&self.freed)
    }
}
