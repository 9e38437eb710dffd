//! Calls that the driver refused. Many are provoked on purpose, and those are left alone.

mod api_error;
mod bad_launch;
mod capture_invalidated;
mod escaped_capture;
mod fork_after_init;
mod no_kernel_image;
mod out_of_memory;
mod pool_refusal;
#[cfg(test)]
mod tests;
mod victims;
pub mod wrong_device;

pub use api_error::{ABOUT as API_ERROR, IN_CALLBACK};

use crate::blame::Stack;
use crate::model::Verdict;
use crate::results::{DEINITIALIZED, result_name};
use crate::words::{call_at, call_name, counted};
use crate::{About, Code, Finding, Scene, Severity};
use cuwhy_recording::{Failure, Kind, Process};

pub const ABOUT: &[About] = &[
    wrong_device::ABOUT,
    bad_launch::ABOUT,
    no_kernel_image::ABOUT,
    out_of_memory::ABOUT,
    capture_invalidated::ABOUT,
    escaped_capture::ABOUT,
    fork_after_init::ABOUT,
    api_error::ABOUT,
];

/// Later failures are named until a finding has this many lines, which keeps it on one screen.
const MAX_EVIDENCE: usize = 10;

pub(crate) fn find(scene: Scene) -> Vec<Verdict> {
    let process = scene.process;
    let before_fault = |failure: &&Failure| {
        process
            .fault
            .as_ref()
            .is_none_or(|fault| failure.first.end_ns < fault.seen_ns)
    };
    let failures = process
        .failures
        .iter()
        .filter(|failure| !failure.at_exit && failure.first.result != DEINITIALIZED);
    // Each finding, with the failures that it accounts for.
    let mut found: Vec<(Verdict, Vec<&Failure>)> = Vec::new();
    let from_pool = pool_refusal::find(scene);
    let is_told =
        |failure: &Failure| from_pool.is_some() && pool_refusal::accounts_for(scene, failure);
    for failure in failures.filter(before_fault).filter(|one| !is_told(one)) {
        let Some(verdict) = explain(scene, failure) else {
            continue;
        };
        let finding = &verdict.finding;
        let is_cause = |(
            Verdict {
                finding: earlier, ..
            },
            failures,
        ): &&mut (Verdict, Vec<&Failure>)| {
            let is_same_code = earlier.known_code() == finding.known_code();
            let is_repeat = is_same_code && earlier.host_location == finding.host_location;
            let is_victim = match finding.known_code() {
                Some(Code::ApiError) => failures
                    .iter()
                    .any(|cause| victims::follows_from(failure, cause)),
                Some(Code::CaptureInvalidated | Code::ForkAfterInit | Code::NoKernelImage) => {
                    is_same_code
                }
                _ => false,
            };
            (is_repeat && earlier.severity <= finding.severity)
                || (is_victim && earlier.severity == Severity::Error)
        };
        let Some((Verdict { finding: cause, .. }, failures)) = found.iter_mut().find(is_cause)
        else {
            found.push((verdict, vec![failure]));
            continue;
        };
        failures.push(failure);
        if cause.evidence.len() < MAX_EVIDENCE && cause.host_location != finding.host_location {
            cause.say(format!(
                "then {} failed with {}",
                call_at(process, &failure.first),
                result_name(failure.first.result)
            ));
        }
    }
    let escapes =
        (process.escapes.iter()).map(|escape| escaped_capture::explain(process, escape).into());
    let found = found.into_iter().map(|(verdict, _)| verdict);
    found.chain(from_pool).chain(escapes).collect()
}

fn explain(scene: Scene, failure: &Failure) -> Option<Verdict> {
    let process = scene.process;
    if process.forked_after_init {
        return fork_after_init::explain(scene, failure).map(Verdict::from);
    }
    (!wrong_device::is_first_try(process, failure)).then_some(())?;
    let mut verdict = match failure.first.result {
        out_of_memory::RESULT => out_of_memory::explain(scene, failure)?,
        result if no_kernel_image::RESULTS.contains(&result) => {
            no_kernel_image::explain(process, failure).into()
        }
        result if capture_invalidated::RESULTS.contains(&result) => {
            capture_invalidated::explain(process, failure).into()
        }
        _ => (wrong_device::in_call(process, failure))
            .or_else(|| bad_launch::explain(process, failure))
            .or_else(|| api_error::explain(scene, failure))?
            .into(),
    };
    let finding = &mut verdict.finding;
    finding.say_driver_log(&failure.log);
    if failure.count > 1 {
        finding.say(format!(
            "it failed there {}",
            counted(failure.count, "time")
        ));
    }
    // A library checks its calls. If it carries on, it expected the error or has reported it.
    if !finding.is(Code::OutOfMemory) && Stack::of(process, &failure.first).is_through_library() {
        finding.provisional = scene.run.ending.is_none();
        if !was_fatal(scene, failure) {
            let is_worth_a_note =
                failure.first.kind == Kind::Launch || finding.is(Code::CaptureInvalidated);
            is_worth_a_note.then_some(())?;
            finding.severity = Severity::Note;
        }
    }
    Some(verdict)
}

/// Whether the run failed with nothing more done on the GPU.
fn was_fatal(scene: Scene, failure: &Failure) -> bool {
    let by_user = scene.run.interrupted_ns.is_some()
        || scene.run.ending == Some(cuwhy_recording::Ending::KilledOnHang);
    let moved_on = failure.next_success.is_some() && !failure.first.kind.allocates();
    scene.run_failed()
        && !by_user
        && !moved_on
        && failure.launches_after == 0
        && scene.process.fault.is_none()
}

/// A `certain` error at the line of a failed call.
fn failed_call(about: &About, process: &Process, failure: &Failure, summary: String) -> Finding {
    let call = &failure.first;
    let mut finding = Finding::new(about, process, summary);
    finding.blame(
        process,
        call,
        format!(
            "{} returned {}",
            call_name(process, call),
            result_name(call.result)
        ),
    );
    finding.name_kernel(process, call);
    finding.sure_if(true);
    finding
}
