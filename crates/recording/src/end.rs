//! What a process did as it ended badly. A site of 0 means that no stack could be had.

use crate::{Allocation, Call, Ending};

evidence! {
    #[non_exhaustive]
    pub struct LastMoments {
        /// The first exit with a failure status, or else the last exit.
        pub exit: Option<ExitCall>,
        pub signal: Option<FatalSignal>,
        /// The latest that nothing caught.
        pub exception: Option<UncaughtException>,
        /// The latest children that it found to have failed, the oldest first.
        pub children: Vec<FailedChild>,
        /// The work that it queued and waited for before the first of those three, the latest first.
        pub calls: Vec<Call>,
        /// For an exit with a stack: the latest successful call of any kind from each site, the latest first.
        pub passed: Vec<Call>,
        /// Calls that its host functions made, each from another site. Most are only getters.
        pub in_callbacks: Vec<Call>,
        /// How many of the machine's processes the kernel killed for want of memory while it ran.
        pub oom_kills: u64,
        /// The first line that the driver printed for a kernel's failed assert.
        pub assertion: Option<String>,
    }

    #[derive(Copy)]
    #[non_exhaustive]
    pub struct Moment {
        pub thread: u32,
        pub at_ns: u64,
        pub site: u64,
    }

    #[non_exhaustive]
    pub struct ExitCall {
        pub moment: Moment,
        pub status: i32,
    }

    #[non_exhaustive]
    pub struct FatalSignal {
        pub moment: Moment,
        pub number: i32,
        /// Another process sent it.
        pub is_from_outside: bool,
        /// What the thread touched, and the allocation of CUDA's that holds it.
        pub address: Option<u64>,
        pub memory: Option<Allocation>,
    }

    /// Python's.
    #[non_exhaustive]
    pub struct UncaughtException {
        pub moment: Moment,
        pub name: String,
        /// The beginning of its first argument that is text.
        pub message: String,
    }

    #[non_exhaustive]
    pub struct FailedChild {
        pub pid: u32,
        /// When its parent first learned of it.
        pub at_ns: u64,
        pub ending: Option<Ending>,
    }
}

impl LastMoments {
    /// Those of the exception, the failing exit and the signal, in the order in which they can follow each other.
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        let failing = self.exit.iter().filter(|exit| exit.status != 0);
        (self.exception.iter().map(|exception| exception.moment))
            .chain(failing.map(|exit| exit.moment))
            .chain(self.signal.iter().map(|signal| signal.moment))
    }

    pub(crate) fn all_calls(&self) -> impl Iterator<Item = &Call> {
        let memory = self.signal.iter().flat_map(|signal| &signal.memory);
        (memory.flat_map(Allocation::calls))
            .chain(&self.calls)
            .chain(&self.passed)
            .chain(&self.in_callbacks)
    }
}
