//! Chooses among suspects, and among a graph's nodes, by the graph's marks, the fault's address and its kind.
//!
//! A clue only changes the order of launches, and never makes a finding certain. A weak one does
//! not overrule the order within a stream, which is evidence too.

use super::suspects::{Suspect, Suspects};
use crate::Code;
use crate::blame::{Owner, Stack};
use crate::frameworks::{Role, checks_indices, has_role};
use crate::replays::Stretch;
use crate::words::kernel_signature;
use cuwhy_recording::{Allocation, Fault, FaultAddress, Kind, MAPPING_BYTES, Process, Work};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// The sizes of the elements that an index may count.
const ELEMENT_BYTES: [i64; 5] = [1, 2, 4, 8, 16];
/// Threads add their own indices to an offset, which takes them up to about this far.
const THREADS_REACH: u64 = 1 << 20;
/// With more likeliest nodes than these, the replay is the more honest line.
const MAX_NODES: usize = 6;
/// These bound the time that a large recording takes.
const MAX_WEIGHED: usize = 50_000;
const MAX_ARGUMENTS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Clue {
    None,
    /// It is the user's own kernel, among a library's.
    OwnKernel,
    /// It was given memory from which an overrun would cross others, and end at the address.
    Upstream,
    /// It was given the memory next to the address, or freed memory, or it asserts on its indices.
    Near,
    /// Its arguments give the address.
    Direct,
}

/// The allocation that holds an argument's address.
pub fn home(fault: &Fault, address: u64) -> Option<&Allocation> {
    let after = fault
        .memory
        .partition_point(|one| one.made.object <= address);
    fault.memory[..after]
        .last()
        .filter(|one| one.contains(address))
}

/// Whether the fault lies at this address, or as far behind it as threads' own indices go.
pub fn reaches(address: u64, seen: &FaultAddress) -> bool {
    address < seen.range().end && seen.address.saturating_sub(address) < THREADS_REACH
}

/// Whether one of a launch's arguments, as an index, leads from this pointer to the fault.
pub fn is_indexed_to(pointer: u64, work: &Work, seen: &FaultAddress) -> bool {
    work.arguments.iter().take(MAX_ARGUMENTS).any(|argument| {
        let index = match argument.parameter_bytes {
            4 => i64::from(argument.value as i32),
            _ => argument.value as i64,
        };
        let at = |bytes: &i64| pointer.wrapping_add_signed(index.wrapping_mul(*bytes));
        ELEMENT_BYTES.iter().any(|bytes| reaches(at(bytes), seen))
    })
}

pub struct Clues<'a> {
    pub process: &'a Process,
    pub fault: &'a Fault,
    pub code: Code,
    pub address: Option<&'a FaultAddress>,
}

impl<'a> Clues<'a> {
    pub fn narrow(&self, suspects: &mut Suspects<'a>) {
        self.rule_out_by_marks(suspects);
        let (mut by_kind, mut graphs) = (FxHashMap::default(), FxHashSet::default());
        let mut left = MAX_WEIGHED;
        let mut weigh = |work: &Work, has_true_arguments: bool| {
            left = left.saturating_sub(1);
            let key = (work.call.site, work.call.object);
            let kind = *by_kind.entry(key).or_insert_with(|| self.by_kind(work));
            match self.address {
                _ if !has_true_arguments || left == 0 => kind,
                Some(seen) => kind.max(self.by_address(work, seen)),
                None => kind.max(self.by_freed_memory(work)),
            }
        };
        let mut weighed = Vec::new();
        for &suspect in &suspects.all {
            let is_true = suspects.has_true_arguments(&suspect);
            let Some(graph) = suspects.pending.graph_of(suspect.work) else {
                weighed.push((weigh(suspect.work, is_true), suspect));
                continue;
            };
            if !graphs.insert(suspect.work.graph) {
                continue;
            }
            let mut weigh_node = |work| (weigh(work, is_true), Suspect { work, ..suspect });
            let all = Vec::from_iter(graph.nodes.iter().map(&mut weigh_node));
            let has_direct =
                |nodes: &[(Clue, Suspect)]| nodes.iter().any(|node| node.0 == Clue::Direct);
            // Marks run beside the kernels and may lag, so an address that points elsewhere counts for more.
            let stretch = Stretch::of(self.process, suspects.pending, suspect.work)
                .map(|stretch| Vec::from_iter(stretch.suspects().map(&mut weigh_node)))
                .filter(|nodes| has_direct(nodes) || !has_direct(&all));
            let is_between_marks = stretch.is_some();
            match likeliest(stretch.unwrap_or(all), is_between_marks) {
                Some(nodes) => {
                    weighed.extend(nodes);
                    let reason = self.reason_for_nodes(is_between_marks);
                    (suspects.is_sure, suspects.doubt) = (false, Some(reason));
                }
                None => weighed.push((Clue::None, suspect)),
            }
        }
        if let Some(&(first_clue, first)) = weighed.first() {
            let overrules = |(clue, other): &(Clue, Suspect)| match clue {
                Clue::Direct => first_clue != Clue::Direct,
                Clue::Near => {
                    first_clue < Clue::Upstream
                        && !(self.code == Code::DeviceAssert && first_clue == Clue::OwnKernel)
                        && other.queued.call.stream != first.queued.call.stream
                }
                _ => false,
            };
            if weighed.iter().any(overrules) {
                weighed.sort_by_key(|one| Reverse(overrules(one).then_some(one.0)));
                suspects.doubt = Some(match self.address {
                    Some(_) => "it comes first because its arguments lead to that address",
                    None if self.code == Code::DeviceAssert => {
                        "it comes first because it asserts on its indices"
                    }
                    None => "it comes first because it was given freed memory",
                });
            }
        }
        suspects.all = weighed.into_iter().map(|(_, suspect)| suspect).collect();
    }

    /// While a replay stands between two marks, nothing else on its stream runs.
    fn rule_out_by_marks(&self, suspects: &mut Suspects<'a>) {
        let mut graphs = FxHashSet::default();
        let replays = suspects.all.iter().map(|suspect| suspect.queued);
        let replays =
            Vec::from_iter(replays.filter(|work| work.graph.is_some_and(|id| graphs.insert(id))));
        for replay in replays {
            let stretch = Stretch::of(self.process, suspects.pending, replay);
            let Some(stretch) = stretch.filter(|stretch| stretch.is_under_way) else {
                continue;
            };
            let is_replay = |one: &Suspect| one.queued.graph == replay.graph;
            let is_on_stream = |one: &Suspect| one.queued.call.stream == replay.call.stream;
            let all = &mut suspects.all;
            if all.iter().all(|one| !is_replay(one) || is_on_stream(one)) {
                all.retain(|one| is_replay(one) || !is_on_stream(one));
            }
            // A dump has already turned the replay into the nodes that fit its kernel.
            let inside = FxHashSet::from_iter(stretch.suspects().map(std::ptr::from_ref));
            all.sort_by_key(|one| !inside.contains(&std::ptr::from_ref(one.work)));
        }
    }

    fn reason_for_nodes(&self, is_between_marks: bool) -> &'static str {
        match (self.code, self.address) {
            _ if is_between_marks => "marks inside the graph show that its replay stopped here",
            (Code::DeviceAssert, _) => "the graph's other nodes are not known to assert",
            (_, Some(_)) => "the graph's other nodes fit that address less well",
            (_, None) => {
                "the graph's other nodes were given no freed memory, or are a library's own"
            }
        }
    }

    fn by_kind(&self, work: &Work) -> Clue {
        let Some(signature) = kernel_signature(self.process, &work.call) else {
            return Clue::None;
        };
        let stack = Stack::of(self.process, &work.call);
        let launcher = stack.owned().find(|&(_, owner)| owner != Owner::Platform);
        let is_shipped = launcher.is_some_and(|(frame, _)| has_role(frame, Role::ShipsKernels))
            || stack.has(Role::Inductor)
            || stack.has(Role::RunsCompiledGraph);
        match () {
            () if self.code == Code::DeviceAssert && checks_indices(&signature) => Clue::Near,
            () if is_shipped => Clue::None,
            () => Clue::OwnKernel,
        }
    }

    /// Without an address, a launch with a stale pointer must stay among the suspects.
    fn by_freed_memory(&self, work: &Work) -> Clue {
        let pointers =
            (work.arguments.iter()).filter(|one| one.parameter_bytes == super::POINTER_BYTES);
        let mut homes = pointers.filter_map(|one| home(self.fault, one.value));
        let is_node = work.call.captured || work.call.kind == Kind::GraphNode;
        let is_of_memory = matches!(self.code, Code::IllegalAddress | Code::LaunchFailure);
        match is_of_memory && is_node && homes.any(|home| home.freed.is_some()) {
            true => Clue::Near,
            false => Clue::None,
        }
    }

    fn by_address(&self, work: &Work, seen: &FaultAddress) -> Clue {
        let is_launch = matches!(work.call.kind, Kind::Launch | Kind::GraphNode);
        let arguments = work
            .arguments
            .iter()
            .filter(|_| is_launch)
            .take(MAX_ARGUMENTS);
        let clues = arguments.map(|argument| self.by_pointer(argument.value, work, seen));
        clues.max().unwrap_or(Clue::None)
    }

    fn by_pointer(&self, pointer: u64, work: &Work, seen: &FaultAddress) -> Clue {
        let fault = seen.range();
        let Some(Allocation { made, freed }) = home(self.fault, pointer) else {
            // Small numbers are no pointers, and one that is 0 may well be a count.
            return match pointer >= MAPPING_BYTES && reaches(pointer, seen) {
                true => Clue::Direct,
                false => Clue::None,
            };
        };
        let gap = (fault
            .start
            .saturating_sub(made.object.saturating_add(made.size)))
        .max(made.object.saturating_sub(fault.end));
        let is_inside = seen
            .within
            .as_ref()
            .is_some_and(|within| within.made == *made);
        let is_neighbour = [seen.below, seen.above].contains(&Some(*made));
        match () {
            () if is_inside && freed.is_some() => Clue::Direct,
            // A pointer and a count lead to the end of their buffer in every launch, so that is no proof.
            () if gap >= MAPPING_BYTES && is_indexed_to(pointer, work, seen) => Clue::Direct,
            () if is_inside || (is_neighbour && gap < MAPPING_BYTES) => Clue::Near,
            () if (seen.mapped_from..fault.start).contains(&pointer) => Clue::Upstream,
            () => Clue::None,
        }
    }
}

/// The nodes that have a clue, the best first, if the best are few and stand out from others.
/// Between two marks, a few nodes need no clue.
fn likeliest(
    mut nodes: Vec<(Clue, Suspect)>,
    is_between_marks: bool,
) -> Option<Vec<(Clue, Suspect)>> {
    nodes.sort_by_key(|&(clue, _)| Reverse(clue));
    let is_kernel = |node: &&(Clue, Suspect)| node.1.work.call.kernel().is_some();
    let (best, worst) = (nodes.first()?.0, nodes.iter().rfind(is_kernel)?.0);
    let are_few_from = |least: Clue| {
        let likeliest = nodes.iter().take_while(|&&(clue, _)| clue >= least);
        let lines = likeliest.map(|(_, node)| (node.work.call.site, node.work.call.object));
        FxHashSet::from_iter(lines).len() <= MAX_NODES
    };
    if best == worst || best == Clue::Upstream || !are_few_from(best) {
        return (is_between_marks && are_few_from(Clue::None)).then_some(nodes);
    }
    nodes.retain(|&(clue, _)| clue == best || (best != Clue::Direct && clue != Clue::None));
    Some(nodes)
}
