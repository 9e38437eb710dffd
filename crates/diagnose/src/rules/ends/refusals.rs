//! `api-error` for a call that no other rule would report, but that the process then gave up over.
//!
//! The runtime refuses some calls without the driver, and the program reads the runtime's last
//! error without it too. So these rules infer from where the process ended.

use super::bad_end::BadEnd;
use super::checks::{Check, last_error_read_after};
use super::words::exception_in_words;
use crate::blame::{Stack, location_of};
use crate::frameworks::{Role, names_cuda_error, reads_last_error};
use crate::results::{DEINITIALIZED, NOT_PERMITTED, meaning, result_name};
use crate::rules::errors::API_ERROR;
use crate::rules::errors::wrong_device::is_first_try;
use crate::words::{call_at, call_name};
use crate::{Finding, Scene, Severity};
use cuwhy_recording::{Call, Failure, Kind, Process};

pub fn explain(end: &BadEnd) -> Option<Finding> {
    (!end.is_at_bad_instruction()).then_some(())?;
    let mut finding = in_callback(end)
        .or_else(|| after_shutdown(end))
        .or_else(|| left_as_last_error(end))
        .or_else(|| by_the_runtime(end))?;
    finding.say(format!("then {}", end.in_words()));
    finding
        .evidence
        .extend(end.exception().map(exception_in_words));
    Some(finding)
}

/// The failed calls before the end, but for those that the runtime makes as it starts and shuts down.
fn seen_by_program<'a>(end: &BadEnd<'a>) -> impl DoubleEndedIterator<Item = &'a Failure> + use<'a> {
    let (process, at_ns) = (end.scene.process, end.at_ns);
    process.failures.iter().filter(move |failure| {
        failure.first.end_ns <= at_ns
            && failure.first.result != DEINITIALIZED
            && !is_first_try(process, failure)
    })
}

/// The failed calls that were not mended, the latest first. A library's own are its to check.
pub fn could_explain<'a>(end: &BadEnd<'a>) -> impl Iterator<Item = &'a Failure> {
    let process = end.scene.process;
    let mut failures = Vec::from_iter(seen_by_program(end).filter(|failure| {
        let is_mended = failure.retried_at_once && !failure.first.kind.allocates();
        !is_mended && !Stack::of(process, &failure.first).is_through_library()
    }));
    failures.sort_by_key(|failure| std::cmp::Reverse(failure.last_ns));
    failures.into_iter()
}

fn blame_call(process: &Process, call: &Call, summary: String, remark: &str) -> Finding {
    let mut finding = Finding::new(&API_ERROR, process, summary);
    finding.blame(process, call, remark);
    finding
}

/// The user's own, where the runtime made them or the driver refused them.
fn callback_calls(process: &Process) -> impl Iterator<Item = &Call> {
    process.end.in_callbacks.iter().filter(|call| {
        let stack = Stack::of(process, call);
        let is_failure = process
            .failures
            .iter()
            .any(|one| one.first.thread == call.thread);
        (call.result == NOT_PERMITTED || stack.runtime_call().is_some())
            && !stack.is_through_library()
            && !is_failure
    })
}

fn blame_callback(process: &Process, call: &Call) -> Finding {
    let name = call_name(process, call);
    let summary =
        format!("{name} was called inside a host function, where CUDA calls are not allowed");
    let mut finding = blame_call(process, call, summary, "called from a host function");
    finding.help = crate::rules::errors::IN_CALLBACK.into();
    if call.result == NOT_PERMITTED {
        finding.sure_if(true);
        finding.say(format!("the driver returned {}", result_name(call.result)));
    }
    finding
}

fn in_callback(end: &BadEnd) -> Option<Finding> {
    let process = end.scene.process;
    Some(blame_callback(process, callback_calls(process).next()?))
}

/// The same in a process that has put up with it.
pub fn in_healthy_callback(scene: Scene) -> Option<Finding> {
    let call = callback_calls(scene.process).find(|call| call.result == NOT_PERMITTED)?;
    let mut finding = blame_callback(scene.process, call);
    (finding.severity, finding.recording) = (Severity::Note, scene.recording);
    Some(finding)
}

/// Points at the check's own line, and not at a helper that it exits through.
fn blame_check(end: &BadEnd, check: &Check, summary: String) -> Option<Finding> {
    let mut finding = Finding::new(&API_ERROR, end.scene.process, summary);
    finding.host_stack = end.stack()?.locations();
    finding.host_location = Some(check.location.clone());
    finding.label(
        Some(check.location.clone()),
        "the check of this call ended the process",
    );
    finding.span_ns = Some((end.at_ns, end.at_ns));
    finding.thread = end.moment().map(|moment| moment.thread);
    Some(finding)
}

fn after_shutdown(end: &BadEnd) -> Option<Finding> {
    let (process, moment) = (end.scene.process, end.moment()?);
    end.stack()?.has(Role::RunsExitHandlers).then_some(())?;
    let summary = |name| format!("{name} was called during exit, after CUDA had shut down");
    let mut refused = process.failures.iter().map(|failure| &failure.first);
    // The runtime's own exit handler is refused too, in every program.
    let refused = refused.rfind(|call| {
        (call.result, call.thread) == (DEINITIALIZED, moment.thread)
            && !Stack::of(process, call).calls(Role::RunsExitHandlers)
    });
    let mut finding = match refused {
        Some(call) => blame_call(
            process,
            call,
            summary(call_name(process, call)),
            "called by an exit handler or a static destructor",
        ),
        None => {
            let check = end.check()?;
            blame_check(end, &check, summary(check.call.into()))?
        }
    };
    finding.help = "release CUDA objects before main returns, or let their destructors accept cudaErrorCudartUnloading".into();
    Some(finding)
}

/// The runtime keeps a thread's latest error until `cudaGetLastError` reads it, mostly after a launch.
fn left_as_last_error(end: &BadEnd) -> Option<Finding> {
    let (process, thread) = (end.scene.process, end.moment()?.thread);
    let own = seen_by_program(end).filter(|one| one.first.thread == thread);
    let by_runtime = own.filter(|one| Stack::of(process, &one.first).runtime_call().is_some());
    let failure = by_runtime.max_by_key(|failure| failure.last_ns)?;
    let calls = process
        .end
        .calls
        .iter()
        .filter(|call| call.thread == thread);
    let since = Vec::from_iter(calls.take_while(|call| call.start_ns > failure.last_ns));
    // Had the same line been passed since, its check would have found the error then.
    let stopped_at_launch = since.split_first().is_some_and(|(last, earlier)| {
        last.kind == Kind::Launch
            && failure.launches_after <= since.len() as u64
            && earlier.iter().all(|call| call.site != last.site)
    });
    // Optimized code may show the line of another check, but the one after the launch came first.
    let after_launch = (since.first().filter(|_| stopped_at_launch))
        .and_then(|launch| last_error_read_after(process, launch))
        .filter(|_| last_error_read_after(process, &failure.first).is_none());
    let may_read_it = |check: Check| check.may_be_merged || reads_last_error(check.call);
    (after_launch.is_some() || end.check().is_none_or(may_read_it)).then_some(())?;
    let is_own = !Stack::of(process, &failure.first).is_through_library();
    let reads_it = end
        .last_lines()
        .iter()
        .any(|(_, text)| reads_last_error(text));
    let is_shown = match end.exception() {
        Some(exception) => {
            stopped_at_launch && names_cuda_error(&exception.name, &exception.message)
        }
        None => (is_own && (reads_it || stopped_at_launch)) || (reads_it && stopped_at_launch),
    };
    is_shown.then_some(())?;
    let call = &failure.first;
    let summary = format!(
        "{} failed, and a later check took its error for its own: {}",
        call_name(process, call),
        meaning(call.result)
    );
    let remark = format!(
        "it returned {}, and the program carried on",
        result_name(call.result)
    );
    let mut finding = blame_call(process, call, summary, &remark);
    match after_launch {
        Some(_) => finding.label(after_launch, "this check found that error"),
        None => finding.label(end.stack().and_then(|stack| stack.location()), end.remark()),
    }
    finding.say("the runtime keeps a thread's last error until cudaGetLastError reads it");
    if let Some(launch) = since.iter().find(|call| call.kind == Kind::Launch) {
        finding.say(format!(
            "the launch before the end, {}, succeeded",
            crate::words::work_at(process, launch)
        ));
    }
    finding.say_driver_log(&failure.log);
    finding.help = "call cudaGetLastError() to clear an error that the program tolerates".into();
    Some(finding)
}

fn by_the_runtime(end: &BadEnd) -> Option<Finding> {
    let process = end.scene.process;
    let mut finding = match end.exception() {
        Some(exception) => {
            names_cuda_error(&exception.name, &exception.message).then_some(())?;
            let summary = "a CUDA library refused a call, and its exception was not caught".into();
            let mut finding = Finding::new(&API_ERROR, process, summary);
            finding.span_ns = Some((end.at_ns, end.at_ns));
            finding.blame_stack(&end.stack()?, end.remark());
            finding
        }
        None => {
            let check = end.check().filter(|check| !check.may_be_merged)?;
            let name = check.call;
            let summary = match reads_last_error(name) {
                true => format!("{name} found an error that the CUDA runtime had raised by itself"),
                false => format!("the CUDA runtime refused {name}"),
            };
            blame_check(end, &check, summary)?
        }
    };
    let is_there = |one: &&Failure| location_of(process, &one.first) == finding.host_location;
    let refused = seen_by_program(end).rfind(is_there);
    if refused.is_none() {
        finding.say("the driver refused no call from that line, so the reason is only in the program's own output");
        finding.help = "check the call's sizes, pitches, directions and symbols".into();
    }
    if let Some(Failure { first, .. }) = refused.or(could_explain(end).next()) {
        finding.say(format!(
            "{} had failed with {}",
            call_at(process, first),
            result_name(first.result)
        ));
    }
    Some(finding)
}
