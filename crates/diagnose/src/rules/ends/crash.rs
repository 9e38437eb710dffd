use super::bad_end::BadEnd;
use crate::blame::{Owner, Stack, base_name, short_name};
use crate::frameworks::Role;
use crate::model::signals::{SIGABRT, SIGBUS, SIGKILL, SIGSEGV};
use crate::names::has_word;
use crate::rules::faults::nearby;
use crate::words::{allocation_at, bytes, call_name, counted, gpu_name, how_it_ended};
use crate::{About, Address, Code, Finding, Severity};
use cuwhy_recording::{Allocation, Ending, Kind};

pub const ABOUT: About = About {
    code: Code::Crash.name(),
    meaning: "A signal killed a process that used CUDA, or a worker of its `DataLoader`, and no other finding \
        says why. It is a note if the run still succeeds, or if another process may have sent the signal.",
    line: "where the thread stood, or else the process's last work on the GPU",
    fix: "look at what this line reads and writes; a host debugger or AddressSanitizer shows more",
};

/// Linux maps nothing below this.
const NEAR_NULL: u64 = 1 << 16;
const OUT_OF_HOST_MEMORY: &str = "use less of the host's memory, or raise the job's limit; \
    the kernel log (dmesg) names what it killed";
const KILLED: &str = "look in the kernel log (dmesg) for the out-of-memory killer, and in the scheduler's log for a limit";

pub fn of_process(end: &BadEnd, number: i32, has_other_finding: bool) -> Finding {
    let (process, signal) = (end.scene.process, end.signal());
    let mut finding = end.finding(&ABOUT, end.in_words());
    let stack = Stack::at(process, signal.map_or(0, |signal| signal.moment.site));
    let mut is_cuda_involved = has_other_finding;
    if signal.map(|signal| signal.moment) != end.moment() && stack.has_user_code() {
        finding.label(stack.location(), "then it crashed here");
    }
    match signal.and_then(|signal| Some((signal.address?, &signal.memory))) {
        Some((address, Some(memory))) if matches!(number, SIGSEGV | SIGBUS) => {
            is_cuda_involved = true;
            say_memory(&mut finding, end, address, memory);
        }
        Some((address, _)) if matches!(number, SIGSEGV | SIGBUS) => {
            let which = if address < NEAR_NULL {
                ", as through a null pointer"
            } else {
                ""
            };
            finding.say(format!("it touched {address:#x}{which}"));
        }
        _ => {}
    }
    let thread = signal.map(|signal| signal.moment.thread);
    let mut open = process.pending.waits.iter().map(|wait| &wait.call);
    let open = open.find(|call| call.end_ns == 0 && Some(call.thread) == thread);
    let inside = (stack.runtime_call()).or(open.map(|call| call_name(process, call)));
    match inside.filter(|_| end.is_at_bad_instruction() && !is_cuda_involved) {
        Some(call) => {
            is_cuda_involved = true;
            finding.summary += &format!(", inside {call}");
            finding.help =
                "check the host pointers, sizes and handles that this call was given".into();
        }
        None => say_innermost(&mut finding, &stack),
    }
    match signal {
        Some(signal) if signal.is_from_outside => {
            finding.say("another process sent the signal");
            finding.severity = Severity::Note;
            finding.help = "find what sent it, such as a watchdog or a test runner".into();
        }
        _ if number == SIGABRT => {
            finding.help = "the reason should be in the program's own output".into()
        }
        _ if end.is_at_bad_instruction() => {}
        _ if number == SIGKILL && say_oom_kills(&mut finding, end) => finding.sure_if(false),
        _ => {
            finding.severity = Severity::Note;
            if number != SIGKILL {
                finding.help =
                    "find what raises this signal, such as a timer, a limit or a closed pipe"
                        .into();
            }
        }
    }
    end.say_causes(&mut finding, is_cuda_involved);
    finding
}

/// A process that gave up because its loader's worker had died.
pub fn of_worker(end: &BadEnd) -> Option<Finding> {
    let exception = end.exception()?;
    let stack = Stack::at(end.scene.process, exception.moment.site);
    (stack.has(Role::AwaitsBatch) || stack.has(Role::ReportsDeadWorker)).then_some(())?;
    let named = end
        .failed_children()
        .find(|child| has_word(&exception.message, &child.pid.to_string()));
    // The loader may trip over the worker's closed socket before it learns of its death.
    let killed = end
        .failed_children()
        .find(|child| matches!(child.ending, Some(Ending::Signaled(_))));
    let worker = named.or(killed)?;
    let summary = format!(
        "a DataLoader worker, process {}, {}, and so {}",
        worker.pid,
        how_it_ended(worker.ending, 1),
        end.in_words()
    );
    let mut finding = end.finding(&ABOUT, summary);
    finding.sure_if(named.is_some());
    match worker.ending {
        Some(Ending::Signaled(SIGKILL)) => _ = say_oom_kills(&mut finding, end),
        Some(Ending::Signaled(SIGBUS)) => {
            finding.help = "workers pass batches through /dev/shm: make it larger (docker run --shm-size), or use fewer workers".into()
        }
        _ => finding.help = "run with num_workers=0, so that the dataset's code fails where it can be seen".into(),
    }
    Some(finding)
}

/// Returns whether there were any.
fn say_oom_kills(finding: &mut Finding, end: &BadEnd) -> bool {
    let kills = end.scene.process.end.oom_kills;
    finding.help = if kills > 0 {
        OUT_OF_HOST_MEMORY
    } else {
        KILLED
    }
    .into();
    if kills > 0 {
        let victims = counted(kills, "process");
        finding.say(format!(
            "meanwhile the kernel killed {victims} on this machine for want of memory"
        ));
    }
    kills > 0
}

/// Where the host has touched memory that CUDA gave it.
pub fn address(end: &BadEnd) -> Option<Address> {
    let (process, signal) = (end.scene.process, end.signal()?);
    let (address, Allocation { made, freed }) = signal.address.zip(signal.memory.as_ref())?;
    let range = address..address.saturating_add(1);
    Some(Address {
        address,
        precision: 1,
        access: None,
        allocation: Some(nearby(process, made, freed.as_ref(), &range)),
    })
}

fn say_memory(finding: &mut Finding, end: &BadEnd, address: u64, memory: &Allocation) {
    let (process, made) = (end.scene.process, &memory.made);
    finding.label_allocation(process, made, "the memory was allocated here");
    finding.say(format!(
        "it touched {address:#x}, {} into the {} from {}",
        bytes(address.saturating_sub(made.object)),
        bytes(made.size),
        allocation_at(process, made)
    ));
    if made.kind == Kind::Alloc {
        finding.summary += &format!(": host code touched memory of {}", gpu_name(made.device));
        finding.help = "copy the data to the host first, or allocate it as managed memory".into();
    } else if let Some(free) = &memory.freed {
        finding.summary += &format!(
            ": it touched memory that {} had freed",
            call_name(process, free)
        );
        finding.label_call(process, free, "it was freed here");
        finding.help = "free the memory only after its last use".into();
    }
}

/// What the user's line had called.
fn say_innermost(finding: &mut Finding, stack: &Stack) {
    if stack.has(Role::FailsAssert) {
        finding.say("an assert in host code failed");
    } else if stack.has(Role::Throws) {
        finding.say("a C++ exception was thrown, and nothing caught it");
    }
    let mut libraries = stack.inner().filter(|&(_, owner)| owner != Owner::Platform);
    let named = libraries.find_map(|(frame, _)| frame.module.as_ref().zip(frame.function.as_ref()));
    if let Some((module, function)) = named {
        finding.say(format!(
            "it was in {} of {}",
            short_name(function),
            base_name(module)
        ));
    }
}
