//! A process's part in a job: its communicators, and what it did in each.

use crate::{Process, Run};
pub use cuwhy_ring::Nccl;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

evidence! {
    /// One rank's side of an NCCL communicator.
    pub struct Communicator {
        /// The same in all its ranks.
        pub id: u64,
        pub rank: u32,
        pub size: u32,
        pub device: Option<u16>,
        /// Operations were lost or refused, so its sequence numbers may be off.
        pub unsure: bool,
        /// In the order of their routes.
        pub channels: Vec<Channel>,
        /// The first collective of each sort.
        pub novelties: Vec<Novelty>,
        /// From this sequence number on, there was no room for new sorts.
        pub novelties_full_at: Option<u64>,
        /// The latest collectives that took long.
        pub long_waits: Vec<LongWait>,
        /// Up to this sequence number, long waits have given way to later ones.
        pub long_waits_after: u64,
        /// The latest stacks that were sampled while the process made no call.
        pub delays: Vec<Delay>,
        /// The sites that replay graphs with its operations in them.
        pub replay_sites: Vec<u64>,
    }

    /// Operations that are matched with other ranks' by their order.
    pub struct Channel {
        pub route: Route,
        pub issued: u64,
        /// The last few that ended, and then the first few that have not.
        pub operations: Vec<Operation>,
    }

    #[derive(Copy)]
    pub struct Operation {
        /// Counted from 1 in its channel. Each replay of a graph counts.
        pub sequence: u64,
        pub sort: Sort,
        pub site: u64,
        /// The site that replayed its graph.
        pub replay_site: Option<u64>,
        pub thread: u32,
        pub stream: u32,
        pub stage: Stage,
        pub start_ns: u64,
        /// When the call that queued it returned, or its progress was last asked for.
        pub returned_ns: u64,
        pub end_ns: u64,
        /// NCCL's error, if its call failed.
        pub result: u32,
    }

    /// History stores these by position: a new field in them needs a new format version.
    #[derive(Copy)]
    pub struct Issued {
        pub communicator: u64,
        pub rank: u32,
        pub operation: Operation,
    }

    /// What the ranks must agree on.
    #[derive(Copy, Eq, Hash)]
    pub struct Sort {
        pub function: Nccl,
        pub count: u64,
        /// `ncclDataType_t` and `ncclRedOp_t`.
        pub datatype: u32,
        pub reduction: u32,
        /// Or the root.
        pub peer: u32,
    }

    pub struct Novelty {
        pub first: Operation,
        pub times: u64,
    }

    #[derive(Copy)]
    pub struct LongWait {
        pub sequence: u64,
        pub sort: Sort,
        pub from_ns: u64,
        pub waited_ns: u64,
    }

    #[derive(Copy)]
    pub struct Delay {
        /// The collective that came next.
        pub sequence: u64,
        pub site: u64,
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    /// Making the communicator, splitting it, and registering windows.
    Setup,
    #[default]
    Collective,
    To(u32),
    From(u32),
    Teardown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Its group has not ended.
    Grouped,
    InCall,
    /// A communicator that does not block has taken it on.
    InProgress,
    /// On its stream.
    Queued,
    #[default]
    Done,
    /// Its call failed, or its communicator was aborted.
    Abandoned,
}

impl Sort {
    pub fn route(&self) -> Route {
        match self.function {
            Nccl::Send => Route::To(self.peer),
            Nccl::Recv => Route::From(self.peer),
            Nccl::Finalize | Nccl::Destroy | Nccl::Abort => Route::Teardown,
            function if function.runs_on_gpu() => Route::Collective,
            _ => Route::Setup,
        }
    }

    /// The name of its data type, and the bytes of an element.
    pub fn element(&self) -> Option<(&'static str, u64)> {
        const TYPES: [(&str, u64); 12] = [
            ("int8", 1),
            ("uint8", 1),
            ("int32", 4),
            ("uint32", 4),
            ("int64", 8),
            ("uint64", 8),
            ("float16", 2),
            ("float32", 4),
            ("float64", 8),
            ("bfloat16", 2),
            ("float8e4m3", 1),
            ("float8e5m2", 1),
        ];
        TYPES.get(self.datatype as usize).copied()
    }

    /// Without what may differ between ranks: the type of data that is only moved, and the
    /// handle of a reduction that the program made.
    pub fn essence(&self) -> Sort {
        const FIRST_MADE_REDUCTION: u32 = 5;
        match self.element().filter(|_| !self.function.reduces()) {
            Some((_, bytes)) => Sort {
                count: self.count.saturating_mul(bytes),
                datatype: 0,
                ..*self
            },
            None => Sort {
                reduction: self.reduction.min(FIRST_MADE_REDUCTION),
                ..*self
            },
        }
    }
}

impl Operation {
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Done | Stage::Abandoned)
    }

    pub fn sites(&self) -> impl Iterator<Item = u64> + use<> {
        self.replay_site.into_iter().chain([self.site])
    }
}

impl Communicator {
    pub fn channel(&self, route: Route) -> Option<&Channel> {
        let index = (self.channels).binary_search_by_key(&route, |channel| channel.route);
        self.channels.get(index.ok()?)
    }

    pub fn collectives_issued(&self) -> u64 {
        self.channel(Route::Collective)
            .map_or(0, |channel| channel.issued)
    }

    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.channels.iter().flat_map(|channel| &channel.operations)
    }

    pub fn sites(&self) -> impl Iterator<Item = u64> {
        let firsts = self.novelties.iter().map(|novelty| &novelty.first);
        let operations = self.operations().chain(firsts).flat_map(Operation::sites);
        operations.chain(self.delays.iter().map(|delay| delay.site))
    }
}

/// The variables in which launchers give the rank and the number of ranks, the innermost first.
const LAUNCHERS: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("PMIX_RANK", ""),
];

/// Whether a launcher gives a rank, or the number of ranks, in this variable.
pub fn is_rank_setting(name: &str) -> bool {
    !name.is_empty()
        && LAUNCHERS
            .iter()
            .any(|&(rank, size)| name == rank || name == size)
}

fn launched_as(settings: &BTreeMap<String, String>) -> Option<(u32, Option<u32>)> {
    let number = |name: &str| settings.get(name)?.parse().ok();
    (LAUNCHERS.iter()).find_map(|(rank, size)| Some((number(rank)?, number(size))))
}

impl Process {
    /// The launcher's word, or else NCCL's.
    pub fn rank(&self) -> Option<u32> {
        let launched = launched_as(&self.settings).map(|(rank, _)| rank);
        launched.or(self.nccl_rank())
    }

    /// In the first of its largest communicators.
    pub fn nccl_rank(&self) -> Option<u32> {
        let all = self.communicators.iter().rev();
        Some(all.max_by_key(|communicator| communicator.size)?.rank)
    }

    pub fn world_size(&self) -> Option<u32> {
        launched_as(&self.settings)?.1
    }
}

impl Run {
    /// The rank that a launcher gave to `cuwhy run` itself.
    pub fn rank(&self) -> Option<u32> {
        launched_as(&self.environment).map(|(rank, _)| rank)
    }

    pub fn world_size(&self) -> Option<u32> {
        launched_as(&self.environment)?.1
    }
}
