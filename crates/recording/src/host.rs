//! What a process's threads do outside CUDA: who feeds the GPU, and what each one sleeps on.

use crate::Look;
use serde::{Deserialize, Serialize};

/// Among a sleep's holders, stands for a process outside the run.
pub const STRANGER: u32 = 0;

evidence! {
    #[non_exhaustive]
    pub struct HostState {
        /// Its parent's pid, once it has been surveyed.
        pub parent: u32,
        /// It never called CUDA, and is here because another process may wait for it.
        pub is_bystander: bool,
        /// The threads that have queued work, as they are now.
        pub feeders: Vec<Feeder>,
        /// Taken while something was overdue. Oldest first: the first one, and the latest few.
        pub surveys: Vec<HostSurvey>,
        /// The threads that waited for outside input while a loop stalled.
        pub input_waits: Vec<InputWait>,
        pub narrowing: Option<Narrowing>,
        /// The main loop, as [`crate::Totals`] has it, in a process with pauses.
        pub paused_loop: Option<crate::MainLoop>,
        /// The worst first.
        pub setbacks: Vec<Setback>,
        /// Under `pytest --cuwhy`: the latest tests that it ran or served, and those with a finding.
        pub tests: Vec<TestSpan>,
    }

    #[non_exhaustive]
    pub struct TestSpan {
        /// pytest's node id.
        pub id: String,
        pub start_ns: u64,
        pub end_ns: Option<u64>,
    }

    /// Slow loads of modules, or flushes for a failed allocation, at one site in the steady loop.
    /// Or one gap there, in which stacks were sampled.
    #[non_exhaustive]
    pub struct Setback {
        /// The load or the failed allocation in the worst step, or the call that ended the gap, and
        /// when that step's began and ended.
        pub call: crate::Call,
        pub from_ns: u64,
        pub to_ns: u64,
        /// The sites at which the call's thread was sampled before it.
        pub samples: Vec<u64>,
        /// The steps before the worst one, and for how many of them the call's line had been running.
        pub step: u64,
        pub line_steps: u64,
        /// How many steps' worth of calls the worst step held, apart from an autotuner's.
        pub detour_steps: u64,
        /// In how many steps they came, the time lost in the worst of them, and in all.
        pub episodes: u64,
        pub worst_ns: u64,
        pub lost_ns: u64,
        /// The site that marks the loop's steps, and their number.
        pub loop_site: u64,
        pub steps: u64,
    }

    #[derive(Copy)]
    #[non_exhaustive]
    pub struct Feeder {
        pub thread: u32,
        /// When it last queued work or waited for it, and the site of that call.
        pub last_ns: u64,
        pub site: u64,
        /// It has launched from one site several times.
        pub has_loop: bool,
        /// How often it has paused for longer than `--stall-after`, and gone on.
        pub pauses: u64,
        pub ended_ns: Option<u64>,
    }

    /// Every thread's stack and sleep, at about one moment.
    #[non_exhaustive]
    pub struct HostSurvey {
        pub look: Look,
        /// As they were then.
        pub feeders: Vec<Feeder>,
        /// One for each thread that was asleep.
        pub sleeps: Vec<Sleep>,
        /// The children that have ended, and that it has not yet waited for.
        pub dead_children: Vec<DeadChild>,
        /// It has a handler for a signal by which programs are told to stop or reload.
        pub catches_signals: bool,
        /// How often cuwhy had interrupted its sleeping threads by then.
        pub interruptions: u64,
    }

    #[non_exhaustive]
    pub struct Sleep {
        pub thread: u32,
        pub on: Resource,
        /// It ends by itself after a while.
        pub is_timed: bool,
        pub is_standard_input: bool,
        /// The path of a file, a named pipe, a lock or a local socket that listens.
        pub path: Option<String>,
        /// The processes that could end it: a pipe's other ends, a lock's holders, or children.
        pub holders: Vec<u32>,
        /// How often the thread has gone to sleep, and how much it has read, since it began.
        pub wakes: u64,
        pub bytes_read: u64,
    }

    #[derive(Copy)]
    #[non_exhaustive]
    pub struct DeadChild {
        pub pid: u32,
        pub ending: Option<crate::Ending>,
    }

    #[derive(Copy)]
    #[non_exhaustive]
    pub struct InputWait {
        pub thread: u32,
        pub site: u64,
        /// When it was first and last seen so.
        pub from_ns: u64,
        pub to_ns: u64,
    }

    /// Launches go on, but only from some of the sites that used to take turns.
    #[non_exhaustive]
    pub struct Narrowing {
        /// The last visit to any site that has stopped, and the latest to any other.
        pub from_ns: u64,
        pub to_ns: u64,
        /// In that time.
        pub launches: u64,
        /// The latest launch.
        pub launch: crate::Call,
        /// All the sites that are still visited.
        pub active: Vec<u64>,
        /// Sites that were visited regularly, in turn with those.
        pub stopped: Vec<StoppedSite>,
        /// The site of the calls that a Python thread never left while it was watched.
        pub unreturned: Option<u64>,
        pub watched_ns: u64,
    }

    #[derive(Copy)]
    #[non_exhaustive]
    pub struct StoppedSite {
        pub site: u64,
        pub visits: u64,
        /// The longest time between two visits, apart from one that may have been a compilation.
        pub period_ns: u64,
    }
}

/// What a thread sleeps on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Resource {
    /// A lock or a condition within the process.
    Lock,
    /// A mutex whose owner has ended, or stayed behind in a `fork`.
    OrphanedMutex,
    /// A semaphore or a lock in memory that processes share.
    SharedLock,
    FileLock,
    /// Data from a pipe, or from a local socket of a pair.
    PipeData,
    /// Room in one.
    PipeRoom,
    Child,
    File,
    Clock,
    /// A connected socket.
    Connection,
    /// Any of an event loop's sources.
    Events,
    /// A listening socket, a terminal or a signal.
    Input,
    #[default]
    #[serde(other)]
    Other,
}

impl TestSpan {
    pub fn new(id: String, start_ns: u64) -> TestSpan {
        TestSpan {
            id,
            start_ns,
            end_ns: None,
        }
    }

    pub fn contains(&self, at_ns: u64) -> bool {
        (self.start_ns..=self.end_ns.unwrap_or(u64::MAX)).contains(&at_ns)
    }
}

impl HostState {
    /// Every site that it names, with repeats.
    pub(crate) fn sites(&self) -> impl Iterator<Item = u64> {
        let threads = self.surveys.iter().flat_map(|survey| &survey.look.threads);
        let narrowed = self.narrowing.iter().flat_map(|narrowing| {
            let stopped = narrowing.stopped.iter().map(|stopped| stopped.site);
            narrowing
                .active
                .iter()
                .copied()
                .chain(stopped)
                .chain(narrowing.unreturned)
        });
        let feeders = self.surveys.last().into_iter().flat_map(|one| &one.feeders);
        let ended = feeders.filter(|one| one.ended_ns.is_some());
        (threads.map(|thread| thread.site))
            .chain(self.input_waits.iter().map(|wait| wait.site))
            .chain(ended.map(|feeder| feeder.site))
            .chain(self.setbacks.iter().map(|setback| setback.loop_site))
            .chain(
                self.setbacks
                    .iter()
                    .flat_map(|one| one.samples.iter().copied()),
            )
            .chain(narrowed)
    }
}
