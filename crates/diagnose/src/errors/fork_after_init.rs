use super::failed_call;
use crate::blame::Stack;
use crate::words::call_name;
use crate::{About, Finding, Scene};
use cuwhy_recording::Failure;

pub const ABOUT: About = About {
    code: "fork-after-init",
    meaning: "A process forked after it had initialised CUDA, and the child used CUDA, which can't work.",
    line: "the child's call",
    fix: "fork before the first CUDA call, or start the child afresh (in Python, the \"spawn\" start method)",
};

/// What a child runs without meaning to use the GPU: inherited objects' destructors, and questions.
const INCIDENTAL: &[&str] = &[
    "::~",
    "dealloc",
    "__run_exit_handlers",
    "__cxa_finalize",
    "_dl_fini",
    "nregister",
    "cudaGetDeviceCount",
    "device_count",
    "is_available",
];

pub(super) fn explain(scene: Scene, failure: &Failure) -> Option<Finding> {
    let (process, call) = (scene.process, &failure.first);
    let stack = Stack::of(process, call);
    let is_exiting = stack
        .frames()
        .any(|frame| frame.function.as_deref() == Some("exit"));
    (!is_exiting && !stack.mentions(INCIDENTAL)).then_some(())?;
    let summary = format!(
        "{} failed in a child that was forked after CUDA was initialised",
        call_name(process, call)
    );
    Some(failed_call(&ABOUT, process, failure, summary))
}
