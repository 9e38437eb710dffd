//! What travels in blocks: an [`EntryHeader`], a fixed record, and a tail padded to 8 bytes.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

macro_rules! plain {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        $item
    )*};
}

pub trait Record: FromBytes + IntoBytes + Immutable + KnownLayout {
    const TAG: u32;
}

macro_rules! tags {
    ($($record:ident = $tag:literal,)*) => {$(
        impl Record for $record {
            const TAG: u32 = $tag;
        }
    )*};
}

tags! {
    CallRecord = 1,
    ProgressRecord = 2,
    FaultRecord = 3,
    LaneRecord = 4,
    SiteRecord = 5,
    PythonFrameRecord = 6,
    ModuleRecord = 7,
    KernelRecord = 8,
    DeviceRecord = 9,
    ThreadRecord = 10,
    ProcessRecord = 11,
    FailureRecord = 12,
    TimingRecord = 13,
    RangeRecord = 14,
    NcclCallRecord = 15,
    NcclReturnRecord = 16,
    GapRecord = 17,
    AuthorRecord = 18,
    PartitionRecord = 19,
    NcclRevokeRecord = 20,
    PoolBlockRecord = 21,
    PoolRefusalRecord = 22,
    FreeMemoryRecord = 23,
    ExitRecord = 24,
    SignalRecord = 25,
    ExceptionRecord = 26,
    ChildRecord = 27,
    CallbackCallRecord = 28,
    AddressRecord = 29,
    OverrunRecord = 30,
    CensusRecord = 31,
    AssertionRecord = 32,
}

/// The handles that stand for the default streams in [`CallRecord::stream`]; 0 is no stream.
pub const LEGACY_STREAM: u64 = 1;
pub const PER_THREAD_STREAM: u64 = 2;

/// The call went into a graph, whose handle is its `source`, and will not run by itself.
pub const CAPTURED: u16 = 1;
/// The teardown ended its context.
pub const CONTEXT_ENDED: u16 = 2;
/// A timed mark also came before the work.
pub const TIMED: u16 = 4;
/// The process had begun to exit.
pub const EXITING: u16 = 8;

/// The access of an [`AddressRecord`] that comes from a multiprocessor, and not from the MMU.
pub const UNKNOWN_ACCESS: u64 = u64::MAX;
/// Under `--guard`: the allocation ends at an unmapped page, or else why it does not.
pub const GUARDED: u16 = 1 << 8;
pub const SHORT_OF_MEMORY: u16 = 1 << 9;
pub const NOT_MAPPED: u16 = 1 << 10;

plain! {
    pub struct EntryHeader {
        /// Orders the records of all threads. Definitions have 0.
        pub at_ns: u64,
        pub tag: u32,
        /// Of record and tail, without padding.
        pub bytes: u32,
    }

    /// A launch's tail is a [`Shape`] and its [`Argument`]s.
    pub struct CallRecord {
        /// Never 0, and first: a thread slot is emptied by clearing it.
        pub start_ns: u64,
        /// In a thread slot: 0, or the time of the latest poll.
        pub end_ns: u64,
        pub site: u64,
        pub context: u64,
        pub stream: u64,
        pub object: u64,
        pub source: u64,
        pub size: u64,
        /// The number of its mark in its lane, or 0. With a fault: the watcher's `view_ns`.
        pub sequence: u64,
        pub lane: u32,
        pub result: u32,
        /// How many polls this stands for.
        pub polls: u32,
        pub api: u16,
        pub flags: u16,
    }

    pub struct Shape {
        pub grid: [u32; 3],
        pub block: [u32; 3],
        pub shared_bytes: u32,
        pub parameters: u32,
    }

    /// A scalar parameter, or a word inside a larger one that may be a pointer.
    pub struct Argument {
        pub value: u64,
        pub parameter: u16,
        /// From the start of all the parameters.
        pub offset: u16,
        pub parameter_bytes: u32,
    }

    /// All marks of a lane up to `completed` are done.
    pub struct ProgressRecord {
        pub completed: u64,
        /// When the first of them was last seen unfinished, or 0.
        pub unfinished_ns: u64,
        pub lane: u32,
        /// No more work will come to this lane.
        pub closed: u32,
    }

    /// The GPU time between a mark and the one before it.
    pub struct TimingRecord {
        pub sequence: u64,
        pub elapsed_ns: u64,
        pub lane: u64,
    }

    /// A query of the watcher's failed.
    pub struct FaultRecord {
        pub view_ns: u64,
        /// When the query began.
        pub asked_ns: u64,
        pub lane: u32,
        pub result: u32,
    }

    /// One thread's marks on one stream.
    pub struct LaneRecord {
        pub context: u64,
        pub stream: u64,
        pub lane: u32,
        pub device: u32,
        /// Whether the stream and the legacy stream wait for each other.
        pub blocking: u64,
    }

    /// Tail: return addresses, then ids of Python frames; both innermost first.
    pub struct SiteRecord {
        pub id: u64,
        pub native_frames: u32,
        /// How many of the outermost Python frames belong to the thread that called `backward`.
        pub borrowed_frames: u32,
    }

    /// Tail: the file, then the function.
    pub struct PythonFrameRecord {
        pub id: u64,
        pub line: u32,
        pub file_bytes: u32,
    }

    /// Tail: the path.
    pub struct ModuleRecord {
        pub start: u64,
        pub end: u64,
        pub bias: u64,
    }

    /// Tail: the mangled name.
    pub struct KernelRecord {
        pub id: u64,
    }

    /// Tail: the name.
    pub struct DeviceRecord {
        pub uuid: [u8; 16],
        pub memory_bytes: u64,
        pub ordinal: u32,
        pub driver_version: u32,
        pub capability: [u32; 2],
        pub max_block: [u32; 3],
        pub max_grid: [u32; 3],
        pub max_threads: u32,
        pub max_shared_bytes: u32,
        pub max_registers: u32,
        pub multiprocessors: u32,
        pub watchdog: u32,
        pub mps: u32,
    }

    /// Tail: the name.
    pub struct ThreadRecord {
        pub tid: u32,
        pub ended: u32,
    }

    /// Tail: the working folder, the executable and `NAME=value` settings, each ended by a NUL.
    pub struct ProcessRecord {
        pub pid: u32,
        /// It was forked from a process that had initialised CUDA.
        pub forked_after_init: u32,
    }

    /// Comes just before a failed call. Tail: what the driver logged.
    pub struct FailureRecord {
        /// The kernel's limits, for a rejected launch; all 0 where unknown.
        pub max_threads: u32,
        pub registers: u32,
        pub static_shared_bytes: u32,
        pub max_dynamic_shared_bytes: u32,
        /// The context that the launched function belongs to, or 0.
        pub kernel_context: u64,
    }

    /// A call of NCCL's has begun. At a group's end, `count` is 1 if that is only simulated.
    pub struct NcclCallRecord {
        pub site: u64,
        pub context: u64,
        pub stream: u64,
        /// The graph into which it is captured, or 0.
        pub graph: u64,
        /// The same in all its ranks.
        pub communicator: u64,
        pub count: u64,
        /// A [`crate::Nccl`].
        pub function: u32,
        pub rank: u32,
        pub size: u32,
        /// Or the root.
        pub peer: u32,
        pub datatype: u32,
        pub reduction: u32,
        /// It is only noted until its group ends.
        pub is_grouped: u64,
    }

    /// The thread's call has returned, or the thread has asked how one in progress stands.
    pub struct NcclReturnRecord {
        pub result: u32,
        pub is_poll: u32,
    }

    /// A communicator's unfinished operations are being stopped, but its handle lives on.
    pub struct NcclRevokeRecord {
        pub communicator: u64,
        pub rank: u64,
    }

    /// The writer dropped its records from this time up to the entry's own.
    pub struct GapRecord {
        pub from_ns: u64,
    }

    /// The rest of the block, up to the next such record, is this thread's.
    pub struct AuthorRecord {
        pub tid: u64,
    }

    /// The UUIDs of a GPU and of the MIG instance that the process sees. Without MIG they are equal.
    pub struct PartitionRecord {
        pub gpu: [u8; 16],
        pub partition: [u8; 16],
    }

    /// PyTorch's pool has handed out a block, or taken one back.
    pub struct PoolBlockRecord {
        pub address: u64,
        /// Negative for a block that is taken back.
        pub bytes: i64,
        /// 0 where `weight` is.
        pub site: u64,
        /// The pool's totals afterwards: in blocks, and taken from the driver.
        pub allocated: u64,
        pub reserved: u64,
        pub device: u32,
        /// Small blocks are sampled. A new block's site stands for this many.
        pub weight: u32,
    }

    /// PyTorch's pool has refused a request, after it gave back all that it could.
    pub struct PoolRefusalRecord {
        pub bytes: u64,
        pub site: u64,
        pub allocated: u64,
        pub reserved: u64,
        pub device: u64,
    }

    /// Tail: what JAX's or CuPy's pool holds, in the format of the probe's `pool_census.py`.
    pub struct CensusRecord {}

    /// The driver has told the program how much of a GPU's memory is free.
    pub struct FreeMemoryRecord {
        pub context: u64,
        pub bytes: u64,
    }

    /// The process has begun to exit. The site is 0 after a success, or a return from `main`.
    pub struct ExitRecord {
        pub site: u64,
        pub status: u64,
    }

    /// This signal is about to end the process.
    pub struct SignalRecord {
        pub site: u64,
        pub address: u64,
        pub signal: u32,
        pub has_address: u16,
        pub is_from_outside: u16,
    }

    /// A Python exception that nothing caught. Tail: its type's name, then its message.
    pub struct ExceptionRecord {
        pub site: u64,
        pub name_bytes: u64,
    }

    /// The process has learned that a child failed. The status is as `waitpid` gives it.
    pub struct ChildRecord {
        pub pid: u32,
        pub status: i32,
    }

    /// A host function has called a getter, or made a call that failed.
    pub struct CallbackCallRecord {
        pub site: u64,
        pub api: u32,
        pub result: u32,
    }

    /// The GPU has stopped at an exception.
    pub struct AddressRecord {
        /// The MMU gives a page. A multiprocessor gives the exact address, or 0.
        pub address: u64,
        /// The MMU's `NV_PFAULT_ACCESS_TYPE`, or [`UNKNOWN_ACCESS`].
        pub access: u64,
    }

    /// Tail: the first line that the driver printed for a failed assert.
    pub struct AssertionRecord {}

    /// The pattern behind a guarded allocation has changed.
    pub struct OverrunRecord {
        /// The work or the free after which that was seen. All 0 at the end of a context or process.
        pub call: CallRecord,
        pub shape: Shape,
        /// Where the allocation begins.
        pub address: u64,
        pub thread: u32,
        /// The parameter that points into it, counted from 1; or 0.
        pub argument: u32,
        /// The pattern's length, and the offsets of its first and last changed byte.
        pub slack: u32,
        pub first: u16,
        pub last: u16,
    }

    /// An NVTX range that has ended. Tail: its name.
    pub struct RangeRecord {
        pub start_ns: u64,
    }
}
