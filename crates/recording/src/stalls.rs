//! Long pauses, and the rhythm round them.

use crate::{Call, Look};

evidence! {
    /// The longest of a thread's pauses at one place: in a call, or before one.
    pub struct Pause {
        pub from_ns: u64,
        pub to_ns: u64,
        /// The call that took the time or, when `between_calls`, the one that ended the gap.
        pub call: Call,
        pub between_calls: bool,
        /// The call before a gap.
        pub previous: Option<Call>,
        /// When the pauses at this place happened; the first few, with this one among them.
        pub spans: Vec<(u64, u64)>,
        /// Pauses after which the rhythm resumed, and the time that they took.
        pub count: u64,
        pub lost_ns: u64,
        /// All long pauses at this place, and how many steps the thread's loop made in all.
        pub long_visits: u64,
        pub steps: u64,
        pub rhythm: Rhythm,
        /// The calls and work of all threads that overlap it, the longest first, and the calls
        /// of its own thread just before and after.
        pub around: Vec<Call>,
        /// The usual time of the work in `around`, by position; 0 where unknown.
        pub usual_ns: Vec<u64>,
        /// Stacks taken while it lasted.
        pub samples: Vec<Look>,
    }

    /// A thread's loop before a pause.
    #[derive(Copy)]
    pub struct Rhythm {
        pub steps: u64,
        pub median_ns: u64,
        /// Nine steps in ten, and 99 in 100, were quicker than these.
        pub p90_ns: u64,
        pub p99_ns: u64,
    }

    /// The longest run of a kernel that took long, whatever the rhythm.
    pub struct LongKernel {
        pub launch: Call,
        pub count: u64,
        /// The call in which the host waited longest for it.
        pub waiter: Option<Call>,
    }

    /// Consecutive steps of the program's main loop.
    #[derive(Copy)]
    pub struct Steps {
        pub from_ns: u64,
        pub to_ns: u64,
        pub count: u64,
        pub worst_ns: u64,
    }
}
