use super::{failed_call, victims};
use crate::blame::{Stack, location_of};
use crate::memory::hidden_pool;
use crate::memory::shortage::Shortage;
use crate::model::Verdict;
use crate::words::{bytes, call_name, counted, gpu_name};
use crate::{About, Code, Finding, Scene, Severity};
use cuwhy_recording::{Call, Ending, Failure, Holding, Holdings, Kind};

pub const ABOUT: About = About {
    code: Code::OutOfMemory.name(),
    meaning: "The driver or a framework's pool refused memory. It is an error if the run then fails, \
        and else a note. Its cause is growth, fragmentation, peak or other-process, and the evidence \
        says which of your lines hold the GPU's memory.",
    line: "for growth, the allocation whose results are kept; else the refused request",
    fix: "ask for less, free what is no longer needed, or move the other processes off this GPU",
};

pub const RESULT: u32 = 2;

/// For a request that the driver refused.
pub(super) fn explain(scene: Scene, failure: &Failure) -> Option<Verdict> {
    let (process, call) = (scene.process, &failure.first);
    let retry = failure.next_success.as_ref();
    let is_same_request = |retry: &Call| {
        let at_same_line = location_of(process, retry).is_some()
            && location_of(process, retry) == location_of(process, call);
        retry.size == call.size || retry.site == call.site || at_same_line
    };
    let smaller = retry.filter(|retry| retry.size < call.size);
    let is_fatal = is_fatal(scene, failure);
    (!retry.is_some_and(is_same_request) || smaller.is_some() && super::was_fatal(scene, failure))
        .then_some(())?;
    let what = match call.size {
        0 => "memory".into(),
        size => bytes(size),
    };
    let from = match call.kind {
        Kind::HostAlloc => String::new(),
        _ => format!(" on {}", gpu_name(call.device)),
    };
    let summary = format!("{} could not get {what}{from}", call_name(process, call));
    let finding = failed_call(&ABOUT, process, failure, summary);
    let mut verdict = match call.kind {
        Kind::Alloc | Kind::OpaqueAlloc => with_cause(scene, failure, finding),
        _ => finding.into(),
    };
    if process.symbols.api(call.api) == "cuMemAllocFromPoolAsync" {
        (verdict.finding)
            .say("the request went to a pool that the program chose, which may have a `maxSize`");
    }
    if let Some(smaller) = smaller.filter(|_| failure.retried_at_once) {
        let size = bytes(smaller.size);
        (verdict.finding).say(format!("the next request, for {size}, succeeded"));
    }
    settle(
        scene,
        &mut verdict.finding,
        is_fatal,
        failure.launches_after,
    );
    Some(verdict)
}

fn with_cause(scene: Scene, failure: &Failure, finding: Finding) -> Verdict {
    let call = &failure.first;
    let memory = call
        .device
        .and_then(|device| scene.process.memory.get(&device));
    let mut refusals = memory.iter().flat_map(|memory| &memory.refusals);
    if let Some((device, refusal)) = call.device.zip(refusals.find(|one| one.site == call.site)) {
        let mut verdict = Shortage::of(device, refusal).explain(scene, finding);
        (verdict.finding.evidence).extend(hidden_pool(scene.process, &refusal.holdings));
        return verdict;
    }
    let mut holdings = Holdings::default();
    holdings.sites = failure.holders.iter().map(Holding::from).collect();
    holdings.bytes = (holdings.sites.iter()).fold(0, |sum, one| sum.saturating_add(one.bytes));
    let shortage = Shortage {
        device: call.device,
        site: call.site,
        bytes: call.size,
        at_ns: failure.last_ns,
        holdings: &holdings,
        has_history: false,
        fragments: None,
        is_by_driver: true,
        free_bytes: None,
        limit_bytes: None,
    };
    shortage.explain(scene, finding)
}

/// A library checks its calls, so what it carries on from is handled. The program's own call may have
/// gone unchecked, which shows when the missing memory is used or the run fails.
fn is_fatal(scene: Scene, failure: &Failure) -> bool {
    let process = scene.process;
    if Stack::of(process, &failure.first).is_through_library() {
        return has_failed(scene) && failure.launches_after == 0 && process.fault.is_none();
    }
    let is_victim = |later: &Failure| {
        later.first.result != RESULT
            && later.last_ns > failure.first.end_ns
            && victims::follows_from(later, failure)
    };
    let has_fallen_back = failure.retried_at_once && failure.launches_after > 0;
    process.failures.iter().any(is_victim)
        || (!has_fallen_back && (has_failed(scene) || process.fault.is_some()))
}

/// Whether the run has failed by itself, or this process has while the run goes on.
pub(super) fn has_failed(scene: Scene) -> bool {
    let ending = scene.run.ending.or(scene.process.ending);
    scene.run.interrupted_ns.is_none()
        && ending.is_some_and(|ending| !matches!(ending, Ending::Exited(0) | Ending::KilledOnHang))
}

/// Makes a note of a refusal that the program has handled.
pub(super) fn settle(scene: Scene, finding: &mut Finding, is_fatal: bool, launches_after: u64) {
    // A parent may put up with a child that fails, but no job with a rank that does.
    finding.provisional = scene.run.ending.is_none() && finding.rank.is_none();
    if !is_fatal {
        finding.severity = Severity::Note;
        if launches_after > 0 {
            finding.say(format!(
                "the program went on, with {}",
                counted(launches_after, "more launch")
            ));
        }
    }
}
