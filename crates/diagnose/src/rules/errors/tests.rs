use crate::Code;
use crate::Severity::*;
use crate::testing::*;
use cuwhy_recording::*;

/// A call from the first of these frames has failed, in a run that ended well.
fn failed(kind: Kind, result: u32, frames: &[Frame]) -> Sketch {
    let mut sketch = Sketch::ended(Ending::Exited(0));
    let mut call = sketch.launch("scale", 2, 10);
    (call.kind, call.site, call.size, call.shape.block) =
        (kind, sketch.site(frames), 4096, [2048, 1, 1]);
    sketch.fail(call, result);
    sketch
}

#[test]
fn a_refused_launch_is_an_error_whatever_the_users_folder_is_called() {
    for folder in [
        "work",
        "autotune",
        "autotuner",
        "cub",
        "thrust",
        "checkpoint",
    ] {
        let file = Some(format!("/home/me/{folder}/main.cu"));
        let sketch = failed(Kind::Launch, 1, &[Frame { file, ..own(10) }]);
        let finding = sketch.diagnose().expect(Code::BadLaunch, Error, 10);
        assert!(finding.summary.contains("over the limit of 1024"));
    }
}

#[test]
fn a_thread_needs_no_context_for_the_runtime() {
    let runtime = native("/home/me/app", "cudaMallocAsync");
    let [by_runtime, direct] = [&[runtime, own(10)][..], &[own(10)]].map(|frames| {
        let mut sketch = failed(Kind::Alloc, 201, frames);
        sketch.process.failures[0].first.context = 0;
        sketch.diagnose()
    });
    by_runtime.expect_none();
    direct.expect(Code::WrongDevice, Error, 10);
}

#[test]
fn an_autotuners_refused_launch_is_a_note() {
    let tuner = python("/v/site-packages/triton/runtime/autotuner.py", "run", 1);
    let sketch = failed(
        Kind::Launch,
        1,
        &[tuner, python("/home/me/a.py", "main", 10)],
    );
    sketch.diagnose().expect(Code::BadLaunch, Note, 10);
}

#[test]
fn an_allocation_that_a_retry_mends_is_no_finding() {
    let mut sketch = failed(Kind::Alloc, 2, &[own(10)]);
    sketch.diagnose().expect(Code::OutOfMemory, Note, 10);
    let mut unhandled = sketch.clone();
    unhandled.end(Ending::Exited(1));
    unhandled.diagnose().expect(Code::OutOfMemory, Error, 10);
    let failure = &mut sketch.process.failures[0];
    failure.next_success = Some(Call {
        result: 0,
        ..failure.first
    });
    sketch.diagnose().expect_none();
}

#[test]
fn a_copy_to_the_buffer_that_was_never_allocated_is_a_victim() {
    let mut sketch = failed(Kind::Alloc, 2, &[own(10)]);
    let copy = sketch.call(Kind::Copy, 11);
    sketch.fail(copy, 1);
    assert!(
        sketch
            .diagnose()
            .expect(Code::OutOfMemory, Error, 10)
            .says("(main.cu:11) failed")
    );
}

#[test]
fn probes_and_a_librarys_errors_count_only_if_the_run_fails() {
    let in_library = [native("/l/libcublas.so.13", "cublasCreate"), own(10)];
    for mut sketch in [
        failed(Kind::Setup, 801, &[own(10)]),
        failed(Kind::Setup, 1, &in_library),
    ] {
        sketch.diagnose().expect_none();
        sketch.end(Ending::Exited(1));
        sketch.diagnose().expect(Code::ApiError, Error, 10);
    }
}

#[test]
fn a_forked_child_may_run_destructors() {
    let destructor = [native("/home/me/app", "Buffer::~Buffer()"), own(10)];
    let mut sketches = [
        failed(Kind::Free, 3, &destructor),
        failed(Kind::Alloc, 3, &[own(10)]),
    ];
    for sketch in &mut sketches {
        sketch.process.forked_after_init = true;
    }
    sketches[0].diagnose().expect_none();
    sketches[1]
        .diagnose()
        .expect(Code::ForkAfterInit, Error, 10);
}

#[test]
fn a_client_that_mps_has_ended_is_told_once_to_start_anew() {
    let mut sketch = failed(Kind::Launch, 810, &[own(10)]);
    let later = sketch.call(Kind::StreamSync, 11);
    sketch.fail(later, 810);
    let finding = sketch.diagnose().expect(Code::ApiError, Error, 10);
    assert!(finding.summary.contains("MPS server") && finding.help.contains("start it anew"));
    assert!(!finding.help.contains("arguments"));
}

#[test]
fn the_errors_of_newer_drivers_have_names() {
    let names = [
        "MULTICAST_RESOURCE_FULL",
        "INSUFFICIENT_LOADER_VERSION",
        "STREAM_DETACHED",
        "GRAPH_RECAPTURE_FAILURE",
        "FABRIC_NOT_READY",
    ];
    for (result, name) in [47, 227, 917, 918, 919].into_iter().zip(names) {
        assert_eq!(crate::result_name(result), format!("CUDA_ERROR_{name}"));
    }
}
