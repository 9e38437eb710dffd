use crate::*;
use cuwhy_coredump::Dump;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

evidence! {
    /// One process that called the driver.
    pub struct Process {
        pub pid: u32,
        pub executable: String,
        pub directory: String,
        /// A short list of CUDA and rank variables.
        pub settings: BTreeMap<String, String>,
        /// Its parent had initialised CUDA before the fork.
        pub forked_after_init: bool,
        pub started_ns: u64,
        pub ended_ns: Option<u64>,
        /// How it ended, where that could be seen.
        pub ending: Option<Ending>,
        pub end: LastMoments,
        pub counts: Counts,
        pub devices: BTreeMap<u16, Device>,
        /// Threads' names.
        pub threads: BTreeMap<u32, String>,
        pub streams: BTreeMap<u32, Stream>,
        /// Pairs of contexts, of which the first may use the second's memory.
        pub peers: BTreeSet<(u32, u32)>,
        /// What was unfinished when it ended, or when this was written.
        pub pending: Pending,
        /// The latest look at all its threads.
        pub look: Option<Look>,
        pub host: HostState,
        pub fault: Option<Fault>,
        pub fault_address: Option<FaultAddress>,
        /// Of the graphs that have marks inside.
        pub replay_positions: Vec<ReplayPosition>,
        pub failures: Vec<Failure>,
        pub escapes: Vec<Escape>,
        pub races: Vec<Race>,
        /// By GPU. Missing from older recordings.
        pub memory: BTreeMap<u16, GpuMemory>,
        /// Only under `--guard`.
        pub guarding: Option<Guarding>,
        /// A dump was to be taken if it hung.
        pub may_be_dumped: bool,
        /// When the driver was last seen gathering a dump.
        pub dumper_busy_ns: Option<u64>,
        pub dump: Option<Dump>,
        /// The GPU code in the modules that launched or loaded kernels.
        pub binaries: Vec<Binary>,
        pub pauses: Vec<Pause>,
        pub long_kernels: Vec<LongKernel>,
        /// The whole run, in fewer and longer stretches as it grows.
        pub steps: Vec<Steps>,
        /// Missing from older recordings, and from evidence that was gathered in haste.
        pub totals: Option<Totals>,
        /// The oldest first.
        pub communicators: Vec<Communicator>,
        /// In a process with a rank: the work that it queued last, and its last waits.
        pub last_calls: Vec<Call>,
        /// The latest NVTX ranges.
        pub ranges: Vec<Range>,
        pub symbols: Symbols,
        /// By site: the lines that `torch.compile` made into each launch that may have faulted or overrun.
        pub model_lines: BTreeMap<u64, Vec<ModelLine>>,
        /// By start: the latest calls, those round the worst stalls, and unfinished work.
        #[serde(skip)]
        pub history: Vec<Call>,
        /// The latest NCCL operations, by start.
        #[serde(skip)]
        pub operations: Vec<Issued>,
    }

    #[derive(Copy)]
    pub struct Counts {
        pub calls: u64,
        /// Kernels that were queued directly, and replays of graphs.
        pub launches: u64,
        pub replays: u64,
        /// Records that found the ring full.
        pub dropped_records: u64,
        /// Queued work whose own end could not be watched.
        pub unmarked_work: u64,
        /// Driver functions of an unknown ABI, which were passed through.
        pub unknown_functions: u64,
    }

    pub struct Device {
        pub name: String,
        pub uuid: String,
        pub capability: [u32; 2],
        pub driver_version: u32,
        pub memory_bytes: u64,
        pub max_threads: u32,
        pub max_block: [u32; 3],
        pub max_grid: [u32; 3],
        pub max_shared_bytes: u32,
        pub max_registers: u32,
        pub multiprocessors: u32,
        pub watchdog: bool,
        pub mps: bool,
    }

    #[derive(Copy)]
    pub struct Stream {
        pub role: StreamRole,
        pub context: u32,
        pub device: Option<u16>,
        /// It has been told to wait for an event, so another stream may hold it up.
        pub awaits_events: bool,
    }

    pub struct Binary {
        pub path: String,
        /// Such as `sm_80`.
        pub cubins: Vec<String>,
        pub ptx: Vec<String>,
        /// The devices that can run its cubins, and those that must compile its PTX.
        pub native_on: Vec<u16>,
        pub compiled_on: Vec<u16>,
    }

    pub struct Range {
        pub thread: u32,
        pub start_ns: u64,
        pub end_ns: u64,
        pub name: String,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StreamRole {
    Legacy,
    /// The default stream of this thread.
    PerThread(u32),
    Blocking,
    #[default]
    NonBlocking,
}

impl Stream {
    /// Whether each waits for the other's earlier work, as the legacy stream and blocking ones do.
    pub fn is_ordered_with(&self, other: &Stream) -> bool {
        use StreamRole::*;
        self.context == other.context
            && matches!(
                (self.role, other.role),
                (Legacy, PerThread(_) | Blocking) | (PerThread(_) | Blocking, Legacy)
            )
    }
}

impl Process {
    pub fn device_of(&self, call: &Call) -> Option<&Device> {
        self.devices.get(&call.device?)
    }

    /// Every call that the evidence holds, wherever it stands.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        let fault = self.fault.iter().flat_map(|fault| {
            let memory = fault.memory.iter().flat_map(Allocation::calls);
            fault.pending.calls().chain(memory).chain(&fault.surfaced)
        });
        let failures = self.failures.iter().flat_map(|failure| {
            let freed = failure.freed.iter().flat_map(Allocation::calls);
            freed
                .chain([&failure.first])
                .chain(&failure.next_success)
                .chain(&failure.capture)
        });
        let pauses = self.pauses.iter().flat_map(|pause| {
            pause
                .around
                .iter()
                .map(|other| &other.call)
                .chain([&pause.call])
                .chain(&pause.previous)
        });
        (self
            .pending
            .calls()
            .chain(fault)
            .chain(failures)
            .chain(pauses))
        .chain(
            self.escapes
                .iter()
                .flat_map(|escape| [&escape.launch, &escape.capture]),
        )
        .chain(
            self.long_kernels
                .iter()
                .flat_map(|long| long.waiter.iter().chain([&long.launch])),
        )
        .chain(self.host.narrowing.iter().map(|one| &one.launch))
        .chain(self.totals.iter().flat_map(Totals::calls))
        .chain(self.host.setbacks.iter().map(|one| &one.call))
        .chain(self.races.iter().flat_map(Race::calls))
        .chain(self.guarding.iter().flat_map(Guarding::calls))
        .chain(self.end.all_calls())
        .chain(self.fault_address.iter().flat_map(FaultAddress::calls))
        .chain(&self.last_calls)
        .chain(&self.history)
    }

    /// Forgets what only a timeline needs.
    pub fn abridge(&mut self) {
        (self.history, self.operations, self.ranges, self.steps) = Default::default();
        self.memory.values_mut().for_each(GpuMemory::abridge);
        let sites = self.sites().collect();
        let kernels = self.calls().filter_map(Call::kernel).collect();
        self.symbols
            .keep_only(&sites, &kernels, self.dump.is_some());
    }

    /// Forgets the holders of memory that no finding needs, since naming their sites takes time.
    pub fn abridge_memory(&mut self) {
        // A finding that names an allocation tells its wrapper by that wrapper's other callers.
        let names_memory = self.fault.is_some()
            || self.end.signal.is_some()
            || !self.races.is_empty()
            || (self.guarding.iter()).any(|all| !all.overruns.is_empty());
        for memory in self.memory.values_mut() {
            memory.abridge();
            // An exception may be a pool's refusal, which is explained by the latest holders.
            if self.end.exception.is_none()
                && !names_memory
                && !memory.latest.sites.iter().any(Holding::keeps_rising)
            {
                memory.latest.sites.clear();
            }
        }
    }

    /// Every site that the evidence names, with repeats.
    pub fn sites(&self) -> impl Iterator<Item = u64> {
        let looks = self
            .look
            .iter()
            .chain(self.pauses.iter().flat_map(|pause| &pause.samples));
        let holders = self.failures.iter().flat_map(|failure| &failure.holders);
        (self.calls().map(|call| call.site))
            .chain(looks.flat_map(|look| &look.threads).map(|stack| stack.site))
            .chain(holders.map(|holder| holder.site))
            .chain(self.end.moments().map(|moment| moment.site))
            .chain(self.fault_address.iter().flat_map(FaultAddress::sites))
            .chain(self.host.sites())
            .chain(self.memory.values().flat_map(GpuMemory::sites))
            .chain(self.totals.iter().flat_map(Totals::sites))
            .chain(self.communicators.iter().flat_map(Communicator::sites))
            .chain(
                self.operations
                    .iter()
                    .flat_map(|issued| issued.operation.sites()),
            )
    }
}
