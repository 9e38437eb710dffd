use std::process::Command;

use cuwhy_stacks::{Disturbance, Inspector, Thread, ThreadState};

use crate::support::{Program, Running, compile, frames_in, functions, line_of, named};

pub fn settled_threads(program: &Program, how: Disturbance) -> Vec<Thread> {
    let running = Running::start(&mut Command::new(&program.path));
    running.threads_once(how, |threads| {
        let sleeps = |name| named(threads, name).is_some_and(|thread| thread.syscall.is_some());
        let spins = named(threads, "spinning").is_some_and(|thread| thread.cpu_ns > 5_000_000);
        spins && ["program", "alloca", "handler"].into_iter().all(sleeps)
    })
}

fn check_chains(flags: &[&str], how: Disturbance) {
    let program = compile("nested.c", flags);
    let threads = settled_threads(&program, how);
    let frames = |name| frames_in(named(&threads, name).unwrap(), "nested.c");

    let main = frames("program");
    assert_eq!(functions(&main), ["inlined", "inner", "middle", "main"]);
    let markers = [
        "// reads",
        "// inlines",
        "// calls through a pointer",
        "// calls directly",
    ];
    let lines: Vec<_> = main.iter().map(|frame| frame.line).collect();
    assert_eq!(lines, markers.map(|marker| line_of("nested.c", marker)));
    assert_eq!(threads[0].syscall.as_deref(), Some("read"));
    assert_eq!(threads[0].state, ThreadState::Sleeping);

    assert_eq!(functions(&frames("alloca")), ["growing", "with_alloca"]);
    assert_eq!(functions(&frames("handler")), ["handler", "signalled"]);
    assert_eq!(functions(&frames("spinning")), ["spinning"]);
    assert_eq!(
        named(&threads, "spinning").unwrap().state,
        ThreadState::Running
    );
}

#[test]
fn unoptimized_code_unwinds_past_stale_frames() {
    check_chains(&["-g", "-O0"], Disturbance::None);
}

#[test]
fn optimized_code_unwinds() {
    check_chains(&["-g", "-O2", "-no-pie"], Disturbance::None);
}

#[test]
fn optimized_code_with_frame_pointers_unwinds() {
    check_chains(
        &[
            "-g",
            "-O2",
            "-fno-omit-frame-pointer",
            "-fstack-clash-protection",
        ],
        Disturbance::Brief,
    );
}

#[test]
fn an_ended_process_is_reported_as_missing() {
    let mut child = Command::new("true").spawn().unwrap();
    child.wait().unwrap();
    let snapshot = Inspector::new(child.id()).threads(Disturbance::Brief);
    assert!(snapshot.threads.is_empty());
    assert!(snapshot.missing[0].ends_with("has ended"));
}
