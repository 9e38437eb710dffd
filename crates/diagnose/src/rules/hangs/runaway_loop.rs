//! A call is known not to have returned when the launches that opened each earlier call have
//! stopped, while others from under the same line go on.

use crate::blame::{Owner, Stack, locate};
use crate::waits::ranks::deaths;
use crate::words::{counted, duration, work_name};
use crate::{About, Code, Finding, Scene, Severity};
use cuwhy_recording::{Ending, Frame, Narrowing, Process, SECOND, StoppedSite};

pub const ABOUT: About = About {
    code: Code::RunawayLoop.name(),
    meaning: "One call keeps launching kernels, and has not returned for --hang-after, where its \
        earlier calls were far shorter. It is a note, and a warning if the run ends in it.",
    line: "that call",
    fix: "check the loop's stopping condition against this call's input, NaN and infinity too, and \
        bound its number of rounds",
};

/// A process that launched this shortly before its end was still in the call.
const EXIT_NS: u64 = 3 * SECOND;
/// A watch that spans this many of the earlier calls would have seen one return.
const CALLS_WATCHED: u64 = 2;

/// Outermost first. Python's frames where there are any, since the user's line is among those.
fn callers(process: &Process, site: u64) -> Vec<(&Frame, Owner)> {
    let stack = Stack::at(process, site);
    let has_python = stack.runs_python();
    let kept = stack.owned().filter(|(frame, owner)| match has_python {
        true => frame.module.is_none(),
        false => *owner != Owner::Platform,
    });
    let mut callers = Vec::from_iter(kept);
    callers.reverse();
    callers
}

fn shared_depth(a: &[(&Frame, Owner)], b: &[(&Frame, Owner)]) -> usize {
    let is_same = |((a, _), (b, _)): &(&(&Frame, Owner), &(&Frame, Owner))| {
        (&a.file, a.line, &a.function) == (&b.file, b.line, &b.function)
    };
    a.iter().zip(b).take_while(is_same).count()
}

/// The innermost line of the user's that has both active and stopped sites under it. A trainer's
/// one long call has phases too, so other lines must have come between its earlier calls.
fn between_other_lines<'a>(
    process: &'a Process,
    narrowing: &'a Narrowing,
) -> Option<(&'a Frame, &'a StoppedSite)> {
    let first = callers(process, *narrowing.active.first()?);
    let depth = |site| shared_depth(&first, &callers(process, site));
    let shared = narrowing.active.iter().map(|&site| depth(site)).min()?;
    let stopped = Vec::from_iter(narrowing.stopped.iter().map(|one| (one, depth(one.site))));
    let deepest = stopped.iter().map(|&(_, depth)| depth).max()?.min(shared);
    let is_users = |(frame, owner): &(&Frame, Owner)| *owner == Owner::User && frame.line.is_some();
    let call = first[..deepest].iter().rposition(is_users)?;
    let (under, beside): (Vec<_>, Vec<_>) =
        stopped.into_iter().partition(|&(_, depth)| depth > call);
    let (opener, _) = under.into_iter().max_by_key(|(site, _)| site.period_ns)?;
    (!beside.is_empty()).then_some((first[call].0, opener))
}

/// The line from which Python went into native code, if that was watched and never came back.
fn in_native_call<'a>(
    process: &'a Process,
    narrowing: &'a Narrowing,
) -> Option<(&'a Frame, &'a StoppedSite)> {
    let stack = Stack::at(process, narrowing.unreturned?);
    let mut native = stack
        .owned()
        .take_while(|(frame, _)| frame.module.is_some());
    let is_inside = native.any(|(_, owner)| owner != Owner::Platform);
    let opener = narrowing.stopped.iter().max_by_key(|site| site.period_ns)?;
    let was_watched = narrowing.watched_ns / CALLS_WATCHED >= opener.period_ns;
    (is_inside && was_watched && stack.has_user_code()).then_some((stack.blamed()?, opener))
}

pub fn find(scene: Scene) -> Option<Finding> {
    let (process, narrowing) = (scene.process, scene.process.host.narrowing.as_ref()?);
    let lasted_ns = narrowing
        .to_ns
        .saturating_sub(narrowing.from_ns.max(scene.resumed_ns()));
    (lasted_ns >= scene.run.settings.hang_after_ns && process.fault.is_none()).then_some(())?;
    let (call, opener) =
        between_other_lines(process, narrowing).or_else(|| in_native_call(process, narrowing))?;
    let summary = format!(
        "one call has made {} in {}, and has not returned",
        counted(narrowing.launches, "launch"),
        duration(lasted_ns)
    );
    let mut finding = Finding::new(&ABOUT, process, summary);
    let location = locate(call);
    let stack = Stack::of(process, &narrowing.launch);
    finding.label(Some(location.clone()), "this call does not return");
    if stack.has_user_code() && stack.location().as_ref() != Some(&location) {
        finding.label(stack.location(), "it keeps launching here");
    }
    let callers = narrowing.unreturned.filter(|_| !stack.has_user_code());
    finding.host_stack = callers
        .map_or(stack, |site| Stack::at(process, site))
        .locations();
    finding.host_location = Some(location);
    finding.device = narrowing.launch.device.map(u32::from);
    finding.thread = Some(narrowing.launch.thread);
    finding.name_kernel(process, &narrowing.launch);
    finding.say(format!(
        "its earlier calls came at most {} apart",
        duration(opener.period_ns)
    ));
    finding.say(format!(
        "its latest launch was {}",
        work_name(process, &narrowing.launch)
    ));
    finding.lasted(narrowing.from_ns, narrowing.to_ns);
    let Some(ended_ns) = process.ended_ns else {
        finding.may_yet_end();
        return (process.pending.at_ns.saturating_sub(narrowing.to_ns) < EXIT_NS)
            .then_some(finding);
    };
    let was_cut_short = scene.run.interrupted_ns.is_some()
        || deaths::ending(scene).or(scene.run.ending) != Some(Ending::Exited(0));
    finding.severity = Severity::Warning;
    (was_cut_short && ended_ns.saturating_sub(narrowing.to_ns) < EXIT_NS).then_some(finding)
}
