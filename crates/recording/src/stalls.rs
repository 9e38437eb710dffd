//! Long pauses, and the rhythm round them.

use crate::{Call, Look};

evidence! {
    /// The longest of the pauses at one place, after which the rhythm resumed.
    pub struct Pause {
        pub place: PausePlace,
        pub from_ns: u64,
        pub to_ns: u64,
        /// The call or work that took the time, or the call that ended the gap.
        pub call: Call,
        /// The call before a gap.
        pub previous: Option<Call>,
        /// Whether the calls on both sides are among those that the loop always makes.
        pub in_routine: bool,
        /// When the pauses at this place happened; the first few, with this one among them.
        pub spans: Vec<(u64, u64)>,
        pub count: u64,
        pub lost_ns: u64,
        /// How many runs of back-to-back pauses they came in.
        pub episodes: u64,
        /// Of the thread's loop, or of the work's like, over the whole run.
        pub rhythm: Rhythm,
        /// The work of all threads that finished meanwhile: how much, and its time.
        pub work_finished: u64,
        pub busy_ns: u64,
        /// The calls that other threads made meanwhile.
        pub other_calls: u64,
        /// How many steps' worth of calls its thread made before it came back to the loop.
        pub detour_steps: u64,
        /// The long calls and long work of all threads that overlap it.
        pub around: Vec<Overlap>,
        /// Stacks taken while it lasted.
        pub samples: Vec<Look>,
    }

    pub struct Overlap {
        pub call: Call,
        /// For work on the GPU: how long the same kernel takes with the same shape.
        pub usual: Option<Rhythm>,
    }

    #[derive(Copy)]
    pub struct Rhythm {
        pub steps: u64,
        pub total_ns: u64,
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

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum PausePlace {
    #[default]
    InCall,
    BetweenCalls,
    OnGpu,
}
