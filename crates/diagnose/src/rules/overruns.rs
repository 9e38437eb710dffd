//! `out-of-bounds` where nothing faulted, and the note that `--guard` could not guard everything.

use crate::blame::allocated_at;
use crate::words::{allocation_at, call_at, counted, number, shape_in_words, work_name};
use crate::{About, Code, Finding, Severity};
use cuwhy_recording::{Guarding, Kind, Overrun, Process};

pub const ABOUT: About = About {
    code: Code::OutOfBounds.name(),
    meaning: "Under `--guard`, work changed the pattern just behind an allocation, or faulted on the \
        unmapped page after that. As a note, it says that some allocations went without a guard.",
    line: "the launch, or the allocation if no launch can be named",
    fix: "compare the index with the length before each access; in Triton, give the load or store a mask",
};

pub(crate) fn find(process: &Process) -> Vec<Finding> {
    let Some(guarding) = &process.guarding else {
        return Vec::new();
    };
    let mut findings: Vec<Finding> = Vec::new();
    for new in guarding.overruns.iter().map(|one| overrun(process, one)) {
        let place = |one: &Finding| (one.host_location.clone(), one.kernel.clone());
        if findings.iter().all(|old| place(old) != place(&new)) {
            findings.push(new);
        }
    }
    findings.extend(unguarded(process, guarding));
    findings
}

fn overrun(process: &Process, overrun: &Overrun) -> Finding {
    let memory = &overrun.memory;
    let is_work = |kind: Kind| kind.queues_work() || kind == Kind::BlockingCopy;
    let work = overrun.seen_after.filter(|call| is_work(call.kind));
    let distance = counted(overrun.last.into(), "byte");
    let summary = format!(
        "{} wrote {}{distance} past the end of an allocation of {}",
        work.map_or("something".into(), |work| work_name(process, &work)),
        if overrun.last == overrun.slack {
            "at least "
        } else {
            ""
        },
        counted(memory.size, "byte"),
    );
    let mut finding = Finding::new(&ABOUT, process, summary);
    if let Some(work) = &work {
        finding.blame(
            process,
            work,
            "the pattern behind the memory had changed after this",
        );
        finding.name_kernel(process, work);
        finding.label_allocation(process, memory, "the memory was allocated here");
        if work.shape.blocks() > 0 {
            finding.say(format!(
                "it ran as {}, and got the memory as argument {}",
                shape_in_words(&work.shape),
                overrun.argument
            ));
        }
    } else {
        finding.blame(process, memory, "the memory was allocated here");
        finding.move_to(allocated_at(process, memory.site));
        finding.sure_if(true);
        let found = overrun.seen_after.map(|free| call_at(process, &free));
        finding.say(format!(
            "it was found only at {}, since replays of graphs and pointers that are stored in memory are not followed",
            found.unwrap_or("the end".into())
        ));
    }
    let changed = match overrun.first == overrun.last {
        true => format!("byte {} was", overrun.first),
        false => format!("bytes {} to {} were", overrun.first, overrun.last),
    };
    finding.say(format!(
        "of the {} between the memory from {} and the unmapped page, {changed} changed",
        counted(overrun.slack.into(), "byte"),
        allocation_at(process, memory),
    ));
    if overrun.count > 1 {
        finding.say(format!(
            "it happened to {}",
            counted(overrun.count, "allocation")
        ));
    }
    finding
}

fn unguarded(process: &Process, guarding: &Guarding) -> Option<Finding> {
    let first = guarding.first_unguarded.as_ref()?;
    let unguarded = guarding.short_of_memory.saturating_add(guarding.not_mapped);
    let is_short = guarding.short_of_memory >= guarding.not_mapped;
    let summary = format!(
        "--guard left {} of {} unguarded, because {}",
        number(unguarded),
        counted(unguarded.saturating_add(guarding.guarded), "allocation"),
        if is_short {
            "memory ran short"
        } else {
            "the driver would map no pages"
        }
    );
    let mut finding = Finding::new(&ABOUT, process, summary);
    finding.severity = Severity::Note;
    finding.sure_if(true);
    finding.blame(process, first, "this was the first");
    finding.help = match is_short {
        true => "each guarded allocation takes whole pages, so a smaller model or input gets more of them guarded",
        false => "--guard needs virtual memory management, and address space that `ulimit -v` does not limit",
    }
    .into();
    Some(finding)
}
