//! Edges from ranks that wait outside NCCL: in PyTorch's store, in Gloo, or in MPI.
//! A wait for one of NCCL's one-sided signals is like those, since it belongs to no collective.
//!
//! A stack does not tell who takes part, so such a wait is taken to be for all the ranks that are
//! elsewhere. The one exception is a new communicator's id, which the lowest rank hands out.

use super::job::Job;
use crate::blame::Stack;
use crate::frameworks::Role;
use crate::model::{Scene, WaitKind};
use crate::waits::calls::Stuck;
use crate::waits::graph::{Edge, Graph, Node};
use crate::waits::sleeps::Hosts;
use cuwhy_recording::Kind;
use std::collections::BTreeMap;

/// Every waiter has the same targets, and a report names only a few.
const MAX_TARGETS: usize = 16;

pub struct StoreWait<'a> {
    /// An index into [`Job::ranks`].
    pub rank: usize,
    pub node: Node,
    pub kind: WaitKind,
    pub stack: Stack<'a>,
    pub is_for_nccl_id: bool,
    /// `None` where only one look shows the wait.
    pub since_ns: Option<u64>,
    /// It has not woken, so it is in one long call and not in many short ones.
    pub is_asleep: bool,
}

#[derive(Default)]
pub struct StoreWaits<'a> {
    /// One for each rank that waits, by its number.
    pub waiting: BTreeMap<u32, StoreWait<'a>>,
    /// The ranks that they wait for, as indices into [`Job::ranks`].
    pub elsewhere: Vec<usize>,
}

/// How a thread with this stack waits for other ranks.
pub fn kind_of(stack: &Stack) -> Option<WaitKind> {
    let kinds = [
        (Role::AwaitsNcclId, WaitKind::Store),
        (Role::Store, WaitKind::Store),
        (Role::Mpi, WaitKind::Mpi),
        (Role::TorchCollective, WaitKind::Gloo),
    ];
    let found = kinds.into_iter().find(|&(role, _)| stack.calls(role));
    found.map(|(_, kind)| kind)
}

pub fn add_edges<'a>(
    graph: &mut Graph,
    job: &Job<'a>,
    hosts: &Hosts<'a>,
    stuck: &[Vec<Stuck<'a>>],
) -> StoreWaits<'a> {
    let mut waits = StoreWaits::default();
    let mut representatives = BTreeMap::new();
    for (index, rank) in job.ranks.iter().enumerate() {
        // A rank's children have its number too, and come after it.
        representatives.entry(rank.number).or_insert(index);
        let wait = surveyed(graph, hosts, index, rank.scene)
            .or_else(|| for_id(index, rank.scene))
            .or_else(|| for_signal(job, index, &stuck[rank.scene.id]));
        if let Some(wait) = wait {
            waits.waiting.entry(rank.number).or_insert(wait);
        }
    }
    let Some((&lowest, first)) = waits.waiting.first_key_value() else {
        return waits;
    };
    representatives.retain(|number, _| !waits.waiting.contains_key(number));
    waits.elsewhere = match first.is_for_nccl_id {
        true => Vec::from_iter(
            representatives
                .range(..lowest)
                .next()
                .map(|(_, &rank)| rank),
        ),
        false => {
            let is_asleep = waits.waiting.values().any(|wait| wait.is_asleep);
            let is_away = |rank: &usize| is_away(hosts, job.ranks[*rank].scene, is_asleep);
            representatives.into_values().filter(is_away).collect()
        }
    };
    let node = |&rank: &usize| Node::Rank(job.ranks[rank].scene.id);
    let mut targets: Vec<_> = waits.elsewhere.iter().take(MAX_TARGETS).map(node).collect();
    // With no rank elsewhere, they wait for each other or for ranks on other nodes.
    if targets.is_empty() {
        let waiters = waits.waiting.values().take(MAX_TARGETS);
        targets.extend(waiters.map(|wait| node(&wait.rank)));
    }
    for wait in waits.waiting.values() {
        graph.add(Edge {
            is_proven: false,
            ..Edge::all(wait.node, wait.kind, targets.clone())
        });
    }
    waits
}

fn surveyed<'a>(
    graph: &Graph,
    hosts: &Hosts<'a>,
    rank: usize,
    scene: Scene<'a>,
) -> Option<StoreWait<'a>> {
    hosts.threads(scene.id)?.all.iter().find_map(|thread| {
        let node = Node::Thread(scene.id, thread.id);
        let is_own = thread.id == scene.process.pid || thread.stack.has_user_code();
        (is_own && graph.edges(node).is_empty()).then_some(())?;
        Some(StoreWait {
            rank,
            node,
            kind: kind_of(&thread.stack)?,
            since_ns: Some(thread.waiting_since_ns(scene)?),
            stack: Stack::at(scene.process, thread.seen.site),
            is_for_nccl_id: thread.stack.has(Role::AwaitsNcclId),
            is_asleep: !thread.has_woken,
        })
    })
}

/// NCCL makes a stream wait for a value in memory, which another rank's signal writes.
fn for_signal<'a>(job: &Job<'a>, rank: usize, stuck: &[Stuck<'a>]) -> Option<StoreWait<'a>> {
    let scene = job.ranks[rank].scene;
    job.ranks[rank]
        .nccl_waits
        .waiting
        .is_empty()
        .then_some(())?;
    stuck.iter().find_map(|stuck| {
        let root = stuck.roots.first()?;
        (root.work.call.kind == Kind::MemoryWait).then_some(())?;
        let stack = Stack::of(scene.process, &root.work.call);
        stack.has(Role::Nccl).then_some(StoreWait {
            rank,
            node: Node::Work(scene.id, root.queue.stream),
            kind: WaitKind::Peer,
            stack,
            is_for_nccl_id: false,
            since_ns: Some(stuck.since_ns),
            is_asleep: true,
        })
    })
}

impl StoreWaits<'_> {
    /// Whether a node waits for a rank that was seen to be elsewhere.
    pub fn explains(&self, node: Node) -> bool {
        !self.elsewhere.is_empty() && self.waiting.values().any(|wait| wait.node == node)
    }
}

/// One look is enough for this wait, since nothing else keeps a thread in that function.
fn for_id(rank: usize, scene: Scene) -> Option<StoreWait> {
    let process = scene.process;
    // A look from before its last call tells of a wait that is over.
    let look = (process.look.as_ref()).filter(|look| look.at_ns > process.pending.last_call_ns)?;
    look.threads.iter().find_map(|thread| {
        let stack = Stack::at(process, thread.site);
        stack.has(Role::AwaitsNcclId).then_some(StoreWait {
            rank,
            node: Node::Thread(scene.id, thread.thread),
            kind: WaitKind::Store,
            stack,
            is_for_nccl_id: true,
            since_ns: None,
            is_asleep: false,
        })
    })
}

/// Whether a rank that is in no such wait was seen to be kept from it.
fn is_away(hosts: &Hosts, scene: Scene, are_waiters_asleep: bool) -> bool {
    if scene.process.ended_ns.is_some() && hosts.threads(scene.id).is_none() {
        return true;
    }
    let Some(main) = hosts.main_thread(scene.id) else {
        return false;
    };
    let is_starting = main.stack.has(Role::Imports)
        || (scene.process.counts.launches == 0 && !scene.process.pending.waits.is_empty());
    // Waiters that poll may be in a new call at each look, while this rank comes and goes.
    !is_starting && kind_of(&main.stack).is_none() && (main.stays_asleep() || are_waiters_asleep)
}
