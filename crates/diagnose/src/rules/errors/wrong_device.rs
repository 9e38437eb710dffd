use super::failed_call;

use crate::blame::{Stack, location_of};
use crate::words::{call_name, gpu_name, thread_name};
use crate::{About, Code, Finding};
use cuwhy_recording::{Failure, Kind, Process};

pub const ABOUT: About = About {
    code: Code::WrongDevice.name(),
    meaning: "A call or a kernel failed, and it was given memory, a stream, an event or a function of another \
        GPU or context, or its thread had no context. Each thread has its own current device.",
    line: "the call or launch",
    fix: "call cudaSetDevice (or cuCtxSetCurrent) in every thread, and keep buffers, streams and modules for each device",
};

const INVALID_VALUE: u32 = 1;
const INVALID_CONTEXT: u32 = 201;
const INVALID_HANDLE: u32 = 400;

/// Names the GPU or context that something belongs to, as seen from the GPU `own`.
pub fn owner(device: Option<u16>, own: Option<u16>) -> String {
    if device == own {
        format!("another context on {}", gpu_name(device))
    } else {
        gpu_name(device)
    }
}

/// The runtime tries a thread's first call, and only if that fails sets up a context, which can
/// take seconds. The program never sees that error.
pub fn is_first_try(process: &Process, failure: &Failure) -> bool {
    let call = &failure.first;
    let is_retry = |retry| location_of(process, &retry) == location_of(process, call);
    (call.result, call.context) == (INVALID_CONTEXT, 0)
        && (Stack::of(process, call).runtime_call().is_some()
            || (failure.retried_at_once && failure.next_success.is_some_and(is_retry)))
}

pub fn in_call(process: &Process, failure: &Failure) -> Option<Finding> {
    let call = &failure.first;
    let name = call_name(process, call);
    if call.result == INVALID_CONTEXT
        && call.context == 0
        && !matches!(call.kind, Kind::Check | Kind::Getter)
    {
        let summary = format!(
            "{name} failed because {} has no current context",
            thread_name(process, call.thread)
        );
        return Some(failed_call(&ABOUT, process, failure, summary));
    }
    // Copies may span devices, so foreign memory explains only an error about contexts.
    let explains = |what: &str| match call.result {
        INVALID_CONTEXT | INVALID_HANDLE => true,
        INVALID_VALUE => what == "memory" && call.kind == Kind::Work,
        _ => false,
    };
    let foreign = failure
        .foreign
        .iter()
        .find(|foreign| explains(&foreign.what))?;
    let article = match foreign.what.as_str() {
        "memory" => "",
        "event" => "an ",
        _ => "a ",
    };
    let summary = format!(
        "{name} on {} was given {article}{} of {}",
        gpu_name(call.device),
        foreign.what,
        owner(foreign.device, call.device)
    );
    let mut finding = failed_call(&ABOUT, process, failure, summary);
    finding.sure_if(false);
    Some(finding)
}
