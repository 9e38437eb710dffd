use super::{Suspect, Suspects, point_at};
use crate::blame::Stack;
use crate::words::{allocation_at, bytes, call_at, place, some_of, work_name};
use crate::{About, Code, Finding};
use cuwhy_recording::{
    Allocation, Argument, Call, Fault, FaultAddress, Kind, MAPPING_BYTES, Process,
};

pub const ABOUT: About = About {
    code: Code::UseAfterFree.name(),
    meaning: "The launch that faulted was given a pointer into memory that had been freed and not \
        allocated again, or it faulted in such memory. It is always `likely`: the kernel may not have used that pointer.",
    line: "the launch",
    fix: "free the memory only after its last use; a graph keeps the pointers that it was captured with",
};

/// Enough to lead from a destructor or a wrapper to the code that let the memory go.
const MAX_CALLERS: usize = 4;

/// The suspects' pointers into memory that was freed before them, each with that free.
fn stale_pointers<'a>(
    process: &Process,
    fault: &'a Fault,
    suspects: &'a Suspects,
) -> impl Iterator<Item = (Suspect<'a>, &'a Argument, &'a Allocation, &'a Call)> {
    // A dropped record may have been the allocation that reused the address.
    let is_complete = process.counts.dropped_records == 0;
    let pointers = suspects.pointers(fault).take_while(move |_| is_complete);
    pointers.filter_map(|(suspect, argument, memory)| {
        let (queued, free) = (&suspect.queued.call, memory.freed.as_ref()?);
        // A free in stream order takes effect later, except for what is queued behind it.
        let is_before = free.end_ns <= queued.start_ns
            && (free.kind != Kind::AsyncFree || free.stream == queued.stream);
        is_before.then_some((suspect, argument, memory, free))
    })
}

/// For a pointer that is too doubtful for [`find`].
pub fn mention(finding: &mut Finding, process: &Process, fault: &Fault, suspects: &Suspects) {
    if let Some((suspect, argument, _, free)) = stale_pointers(process, fault, suspects).next() {
        finding.say(format!(
            "a word in argument {} of {} points into memory that {} had freed, though it may be no more than padding",
            argument.ordinal(),
            work_name(process, &suspect.work.call),
            call_at(process, free),
        ));
    }
}

pub fn find(process: &Process, fault: &Fault, suspects: &Suspects) -> Option<Finding> {
    let mut is_library = rustc_hash::FxHashMap::default();
    let (suspect, argument, memory, free) =
        stale_pointers(process, fault, suspects).find(|(suspect, argument, ..)| {
            // A structure's padding often holds old pointers, which a library's kernels never read.
            let call = &suspect.work.call;
            argument.parameter_bytes == super::POINTER_BYTES
                || !*is_library
                    .entry((call.site, call.kernel()))
                    .or_insert_with(|| Stack::of(process, call).is_through_library())
        })?;
    let summary = format!(
        "{} faulted, and was given a pointer into freed memory",
        work_name(process, &suspect.work.call)
    );
    let mut finding = Finding::new(&ABOUT, process, summary);
    point_at(&mut finding, process, &suspect, suspects);
    finding.label_call(process, free, "the memory was freed here");
    finding.label_allocation(process, &memory.made, "it was allocated here");
    finding.say(format!(
        "argument {} holds {:#x}, within the {} from {}",
        argument.ordinal(),
        argument.value,
        bytes(memory.made.size),
        allocation_at(process, &memory.made),
    ));
    say_free(&mut finding, process, free);
    Some(finding)
}

/// For a pointer that the kernel has read from memory. An overrun can reach freed memory too.
pub fn by_address(process: &Process, seen: &FaultAddress, suspects: &Suspects) -> Option<Finding> {
    let (suspect, free) = (suspects.first()?, seen.within.as_ref()?.freed.as_ref()?);
    let is_before = |call: &Call| {
        call.object
            .saturating_add(call.size)
            .saturating_add(MAPPING_BYTES)
            > seen.address
    };
    let is_after = |call: &Call| call.object.saturating_sub(MAPPING_BYTES) < seen.address;
    let may_be_overrun =
        seen.below.as_ref().is_some_and(is_before) || seen.above.as_ref().is_some_and(is_after);
    (process.counts.dropped_records == 0 && !may_be_overrun).then_some(())?;
    let name = work_name(process, &suspect.work.call);
    let mut finding = Finding::new(&ABOUT, process, format!("{name} faulted in freed memory"));
    point_at(&mut finding, process, suspect, suspects);
    super::say_others(&mut finding, process, suspects);
    finding.label_call(process, free, "the memory was freed here");
    say_free(&mut finding, process, free);
    Some(finding)
}

fn say_free(finding: &mut Finding, process: &Process, free: &Call) {
    let callers = Stack::of(process, free)
        .locations()
        .into_iter()
        .skip(1)
        .map(|caller| place(&caller));
    let callers = Some(some_of(callers, MAX_CALLERS))
        .filter(|text| !text.is_empty())
        .map(|text| format!(", called from {text}"));
    finding.say(format!(
        "it was freed by {}{}",
        call_at(process, free),
        callers.unwrap_or_default()
    ));
}
