//! `stream-race`: two streams used one piece of memory at once, and one of them wrote it.
//!
//! The recording proves that the two ran unordered. It does not show which bytes a kernel touched,
//! or whether it wrote them, so everything here is a reason to stay quiet.

mod parameters;
#[cfg(test)]
mod tests;

use crate::blame::{Stack, allocated_at};
use crate::words::{
    allocation_at, aside, bytes, call_name, counted, stream_name, work_at, work_name,
};
use crate::{About, Code, Finding, Severity};
use cuwhy_recording::{Call, MemoryUse, Process, Race, SIGNAL_BYTES};
use parameters::{Parameter, Signature};

pub const ABOUT: About = About {
    code: Code::StreamRace.name(),
    meaning: "A copy ran while unfinished work on another stream had the same memory, and one of \
        the two writes it. Or a pool handed a block out again, and it was used while another \
        stream's work on its former contents was unfinished. No CUDA error follows, only wrong \
        results. It is a `likely` warning: the kernel may not have used its pointer.",
    line: "the copy, or the use that the pool did not know of",
    fix: "make the copy on the work's own stream, or let its stream wait for an event recorded after that work",
};

const REUSE_FIX: &str = "free the memory only once the other stream is done with it: in PyTorch, \
    call tensor.record_stream(stream) or wait for that stream first";
/// PyTorch rounds a tensor's block up to a multiple of this.
const BLOCK_ROUNDING: u64 = 512;
const POINTER_BYTES: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Writes,
    /// It reads the memory, or else it is not known to write it.
    Uses,
}

pub(crate) fn find(process: &Process) -> Vec<Finding> {
    // A dropped record may have been a free, and work that has faulted seems to stand still.
    let is_complete = process.counts.dropped_records == 0;
    let is_before_fault = |race: &&Race| {
        (process.fault.as_ref()).is_none_or(|fault| race.later.call.end_ns < fault.asked_ns)
    };
    let races = process.races.iter().filter(|_| is_complete);
    let mut findings: Vec<Finding> = Vec::new();
    for race in races.filter(is_before_fault) {
        let is_new = |new: &Finding| {
            findings
                .iter()
                .all(|old| old.host_location != new.host_location)
        };
        findings.extend(judge(process, race).filter(is_new));
    }
    findings
}

fn judge(process: &Process, race: &Race) -> Option<Finding> {
    // A call that the probe does not know may have been a wait.
    let is_unordered = race.overtaken > 0 || process.counts.unknown_functions == 0;
    let has_signals = signature(process, &race.earlier).is_some_and(|types| types.has_signals());
    (is_unordered && !race.talks_to_host && !has_signals).then_some(())?;
    let accesses = [
        access(process, &race.earlier)?,
        access(process, &race.later)?,
    ];
    let mut finding = match race.former {
        Some(_) => reused_block(process, race)?,
        None => unordered_copy(process, race, accesses)?,
    };
    finding.severity = Severity::Warning;
    finding.name_kernel(process, &race.earlier.call);
    let (earlier, later) = (&race.earlier.call, &race.later.call);
    finding.say(format!(
        "{} on {} came before {} on {}",
        work_at(process, earlier),
        stream_name(process, earlier.stream),
        work_at(process, later),
        stream_name(process, later.stream),
    ));
    finding.say(match race.overtaken {
        0 => "the first was still unfinished when the second began, and no call made either stream wait",
        _ => "the second finished while the first was still unfinished",
    });
    if race.count > 1 {
        finding.say(format!("they raced {}", counted(race.count, "time")));
    }
    Some(finding)
}

fn signature<'a>(process: &'a Process, one: &MemoryUse) -> Option<Signature<'a>> {
    Signature::of(&process.symbols.kernels.get(&one.call.kernel()?)?.demangled)
}

/// `None` where the value may be no pointer to that memory at all.
fn access(process: &Process, one: &MemoryUse) -> Option<Access> {
    let writes_if = |writes| Some(if writes { Access::Writes } else { Access::Uses });
    let Some(argument) = one.argument else {
        return writes_if(one.address == one.call.object);
    };
    let (index, is_scalar) = (
        usize::from(argument.parameter),
        argument.parameter_bytes == POINTER_BYTES,
    );
    let Some(types) = signature(process, one) else {
        return (is_scalar && !one.may_be_end).then_some(Access::Uses);
    };
    match types.parameter(index) {
        Parameter::Operands => writes_if(one.is_first),
        _ if !is_scalar || (one.may_be_end && types.may_end_range(index)) => None,
        // Libraries leave `const` off many inputs, and their users can't mend that.
        Parameter::Pointer => writes_if(!Stack::of(process, &one.call).is_through_library()),
        Parameter::ConstPointer => Some(Access::Uses),
        Parameter::Other => None,
    }
}

fn unordered_copy(process: &Process, race: &Race, accesses: [Access; 2]) -> Option<Finding> {
    let (work, copy, memory) = (&race.earlier.call, &race.later.call, &race.memory);
    // A kernel may get the start of a buffer and work on any part of it, so all must be copied.
    let api = process.symbols.api(memory.api);
    let rounding = if is_tensor(process, memory) {
        BLOCK_ROUNDING
    } else {
        1
    };
    let is_whole = race.later.address == memory.object
        && memory.size.saturating_sub(copy.size) < rounding
        && api != "cuMemMap";
    // One look at a counter may be meant to show a kernel's progress.
    let is_glance = copy.size <= SIGNAL_BYTES && race.count < 2;
    let is_exact = race.earlier.argument.is_none();
    ((is_whole || is_exact) && !is_glance && accesses.contains(&Access::Writes)).then_some(())?;

    let (name, copier) = (work_name(process, work), call_name(process, copy));
    let summary = match accesses {
        [_, Access::Uses] => {
            format!(
                "{copier} read memory before {name}, on another stream, had finished writing it"
            )
        }
        _ => format!(
            "{copier} overwrote memory before {name}, on another stream, had finished with it"
        ),
    };
    let mut finding = Finding::new(&ABOUT, process, summary);
    finding.blame(process, copy, "this copy does not wait for that work");
    finding.label_call(process, work, "this work was unfinished");
    let through = race
        .earlier
        .argument
        .map(|argument| format!(", which {name} got as argument {}", argument.ordinal()));
    finding.say(format!(
        "the memory is {}{}",
        memory_name(process, memory),
        through.unwrap_or_default()
    ));
    if accesses[1] == Access::Uses && !is_exact {
        finding.help += "; if the kernel only reads there, declare its parameter const";
    }
    Some(finding)
}

fn reused_block(process: &Process, race: &Race) -> Option<Finding> {
    let former = race.former.as_ref()?;
    let (work, free) = (&race.earlier.call, former.freed.as_ref()?);
    let summary = format!(
        "memory was freed and used anew before {}, on another stream, had finished with it",
        work_name(process, work)
    );
    let mut finding = Finding::new(&ABOUT, process, summary);
    finding.help = REUSE_FIX.into();
    finding.blame(process, work, "the pool did not wait for this use");
    finding.label_call(process, free, "the memory was freed here");
    finding.label_call(process, &race.later.call, "and used anew here");
    finding.say(format!(
        "it was {}, and then became {}",
        memory_name(process, &former.made),
        memory_name(process, &race.memory),
    ));
    Some(finding)
}

/// No call of the driver's makes a tensor.
fn is_tensor(process: &Process, made: &Call) -> bool {
    !process.symbols.apis.contains_key(&made.api)
}

fn memory_name(process: &Process, made: &Call) -> String {
    let size = bytes(made.size);
    match is_tensor(process, made) {
        true => format!(
            "a tensor of {size}{}",
            aside(allocated_at(process, made.site))
        ),
        false => format!("the {size} from {}", allocation_at(process, made)),
    }
}
