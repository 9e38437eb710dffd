//! Says where the GPU faulted, and what lies there.

use super::Suspects;
use super::clues::{home, is_indexed_to, reaches};
use crate::blame::{allocated_at, location_of};
use crate::model::{Address, NearbyMemory, Side};
use crate::words::{bytes, place};
use crate::{Code, Finding};
use cuwhy_recording::{
    Allocation, Call, Fault, FaultAddress, MAPPING_BYTES, MemoryAccess, PoolBlock, Process, SECOND,
    Work,
};
use std::ops::Range;

/// An index of 32 bits reaches this far, with elements of 16 bytes.
const INDEX_REACH: u64 = 16 << 32;

/// Only the MMU's faults and misaligned accesses have one.
pub fn known(process: &Process, code: Code) -> Option<&FaultAddress> {
    let seen = process.fault_address.as_ref()?;
    // After a reset, the address may be that of a later fault.
    let is_later = |fault: &Fault| seen.at_ns > fault.seen_ns.saturating_add(SECOND);
    (!process.fault.as_ref().is_some_and(is_later)).then_some(())?;
    let is_exact = code == Code::MisalignedAddress && seen.address != 0;
    (is_exact || (seen.access.is_some() && code != Code::DeviceAssert)).then_some(seen)
}

pub fn say(
    finding: &mut Finding,
    process: &Process,
    fault: &Fault,
    seen: &FaultAddress,
    suspects: &Suspects,
) -> Address {
    let verb = match seen.access {
        Some(MemoryAccess::Read) => "read from",
        Some(MemoryAccess::Write) => "wrote to",
        Some(MemoryAccess::Atomic) => "made an atomic access to",
        _ => "touched",
    };
    let unit = seen.access.map_or("", |_| "the page at ");
    let around = around(process, seen);
    let blamed = suspects
        .first()
        .filter(|first| suspects.has_true_arguments(first));
    let given = blamed.and_then(|first| given(process, fault, seen, first.work));
    // An argument's tensor says more than the pool's segment that holds it.
    let covers_given = |memory: &NearbyMemory| {
        let mut given = given.iter().map(|(_, given)| given.address);
        given.any(|address| address.wrapping_sub(memory.address) < memory.bytes)
    };
    let around = around.filter(|memory| memory.side == Side::Inside || !covers_given(memory));
    let mut text = format!("it {verb} {unit}{:#x}", seen.address);
    match (&around, &given) {
        _ if seen.access.is_some() && seen.address < MAPPING_BYTES => {
            text += ", as through a null pointer"
        }
        (Some(memory), _) => text += &format!(", {}", in_words(memory)),
        (None, Some(_)) => {}
        (None, None) if process.counts.dropped_records == 0 => {
            text += ", which is near no recorded allocation"
        }
        (None, None) => {}
    }
    let is_new = |(_, given): &(u32, NearbyMemory)| {
        seen.address >= MAPPING_BYTES
            && around
                .as_ref()
                .is_none_or(|memory| memory.side != Side::Inside && memory != given)
    };
    let given = given.filter(is_new);
    if let Some((ordinal, memory)) = &given {
        let joint = if around.is_some() { " and" } else { "," };
        text += &format!(
            "{joint} {}, which argument {ordinal} points into",
            in_words(memory)
        );
    }
    finding.say(text);
    let mut arguments = blamed.iter().flat_map(|first| &first.work.arguments);
    let wild =
        arguments.find(|argument| argument.value >= MAPPING_BYTES && reaches(argument.value, seen));
    if let Some(argument) = wild.filter(|argument| home(fault, argument.value).is_none()) {
        finding.say(format!(
            "argument {} holds {:#x}",
            argument.ordinal(),
            argument.value
        ));
    }
    let allocation = around.or(given.map(|(_, memory)| memory));
    let is_labelled = |memory: &&NearbyMemory| {
        finding
            .labels
            .iter()
            .any(|label| Some(&label.location) == memory.location.as_ref())
    };
    if let Some(memory) = allocation.as_ref().filter(|memory| !is_labelled(memory)) {
        finding.label(memory.location.clone(), "that memory was allocated here");
    }
    Address {
        address: seen.address,
        precision: seen.range().end - seen.address,
        access: seen.access,
        allocation,
    }
}

fn in_words(memory: &NearbyMemory) -> String {
    let side = match (memory.side, memory.distance) {
        (Side::Inside, _) => "in".into(),
        (Side::After, 0) => "just past the end of".into(),
        (Side::Before, 0) => "just before".into(),
        (Side::After, distance) => format!("{} past the end of", bytes(distance)),
        (Side::Before, distance) => format!("{} before", bytes(distance)),
    };
    let state = if memory.is_freed { "a freed" } else { "the" };
    let what = if memory.is_tensor {
        "tensor"
    } else {
        "allocation"
    };
    let origin = (memory.location.as_ref()).map(|location| format!(" from {}", place(location)));
    format!(
        "{side} {state} {what} of {}{}",
        bytes(memory.bytes),
        origin.unwrap_or_default()
    )
}

/// An allocation, seen from these faulting addresses.
pub fn nearby(
    process: &Process,
    made: &Call,
    freed: Option<&Call>,
    fault: &Range<u64>,
) -> NearbyMemory {
    NearbyMemory {
        location: allocated_at(process, made.site),
        is_freed: freed.is_some(),
        freed_location: freed.and_then(|free| location_of(process, free)),
        ..NearbyMemory::new(made.object, made.size, fault)
    }
}

fn of_tensor(process: &Process, tensor: &PoolBlock, seen: &FaultAddress) -> NearbyMemory {
    NearbyMemory {
        is_tensor: true,
        location: allocated_at(process, tensor.site),
        ..NearbyMemory::new(tensor.address, tensor.bytes, &seen.range())
    }
}

/// What it lies in, or else what the next mapping on either side holds.
fn around(process: &Process, seen: &FaultAddress) -> Option<NearbyMemory> {
    if let Some(Allocation { made, freed }) = &seen.within {
        let whole = nearby(process, made, freed.as_ref(), &seen.range());
        let is_inside = |tensor: &&PoolBlock| {
            NearbyMemory::new(tensor.address, tensor.bytes, &seen.range()).side == Side::Inside
        };
        let tensor = seen.tensors.iter().find(is_inside);
        let tensor = tensor.map(|tensor| of_tensor(process, tensor, seen));
        return Some(match tensor {
            Some(tensor) => NearbyMemory {
                is_freed: whole.is_freed,
                freed_location: whole.freed_location,
                ..tensor
            },
            None => whole,
        });
    }
    let sides = seen.below.iter().chain(&seen.above);
    let sides = sides.map(|made| nearby(process, made, None, &seen.range()));
    sides
        .filter(|memory| memory.distance < MAPPING_BYTES)
        .min_by_key(|memory| memory.distance)
}

/// Of the memory that the blamed launch was given, the nearest from which an index could lead there, with its argument's ordinal.
fn given(
    process: &Process,
    fault: &Fault,
    seen: &FaultAddress,
    work: &Work,
) -> Option<(u32, NearbyMemory)> {
    let memories = work.arguments.iter().filter_map(|argument| {
        let Allocation { made, freed } = home(fault, argument.value)?;
        // By now the block may have gone to another tensor.
        let is_its_own = |tensor: &&PoolBlock| {
            tensor.contains(argument.value) && tensor.made_ns <= work.call.start_ns
        };
        let memory = match seen.tensors.iter().find(is_its_own) {
            Some(tensor) => of_tensor(process, tensor, seen),
            None => nearby(
                process,
                made,
                freed
                    .as_ref()
                    .filter(|free| free.end_ns <= work.call.start_ns),
                &seen.range(),
            ),
        };
        let is_related = memory.distance < INDEX_REACH || is_indexed_to(argument.value, work, seen);
        is_related.then_some((argument.ordinal(), memory))
    });
    memories.min_by_key(|(_, memory)| memory.distance)
}
