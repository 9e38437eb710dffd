//! Trouble on either side ends in less recording, never in a crash or a hang.

use std::os::unix::process::ExitStatusExt;

use crate::support::*;

#[track_caller]
fn runs_quietly(words: &str) -> Ended {
    let run = Sandbox::new()
        .run("--stall-after 60s", &steps(words))
        .finish();
    run.assert_exit(0).assert_quiet();
    run
}

#[test]
fn a_fork_with_work_pending() {
    runs_quietly("pending fork launch 2 fork").assert_saw("1 process and 3 launches");
}

#[test]
fn an_exec_with_work_pending_keeps_both_halves() {
    assert_has(
        runs_quietly("pending exec launch 4").last_line(),
        " 5 launches",
    );
}

#[test]
fn a_loop_of_resets_with_work_pending() {
    runs_quietly(&"pending reset ".repeat(20)).assert_saw("1 process and 20 launches");
}

#[test]
fn an_exit_with_a_kernel_that_never_ends() {
    runs_quietly("launch 2 endless").assert_saw("1 process and 3 launches");
}

#[test]
fn no_events_left() {
    let run = runs_quietly("no-events launch 5000");
    run.assert_saw("1 process and 5,000 launches");
}

#[test]
fn a_program_that_closes_every_descriptor() {
    runs_quietly("launch 2 close-all launch 3").assert_saw("1 process and 5 launches");
}

#[test]
fn a_full_ring_drops_records_and_says_so() {
    let sandbox = Sandbox::new();
    let mut run = sandbox
        .run("", &steps("launch 1 pause launch 4000000 say flooded"))
        .start();
    run.ready();
    send(libc::SIGSTOP, run.pid());
    run.write("go\n");
    run.expect("flooded\n");
    send(libc::SIGCONT, run.pid());
    let run = run.finish();
    assert_has(run.assert_exit(0).last_line(), "dropped");
    assert_lacks(&run.err, "error[");
}

#[test]
fn killing_the_program_loses_no_finished_record() {
    let sandbox = Sandbox::new();
    let mut run = sandbox
        .run("--out out", &steps("launch 4321 reject pause"))
        .start();
    send(libc::SIGKILL, run.ready());
    let run = run.wait();
    assert_eq!(run.status.signal(), Some(libc::SIGKILL), "{run:?}");
    assert_has(&run.err, "error[bad-launch]");
    let calls = sandbox.cuwhy("explain out --calls").out;
    assert!(
        calls.matches("cuLaunchKernel").count() >= 4322,
        "{}",
        run.err
    );
}

#[test]
fn killing_the_supervisor_leaves_the_program_running_and_the_report_readable() {
    let sandbox = Sandbox::new();
    let program = steps("hang launch 3000000 reset launch 2 say survived");
    let mut run = sandbox
        .run("--out out --hang-after 300ms", &program)
        .start();
    run.expect("note[kernel-hang]");
    let is_written = || {
        let mut files = walk(&sandbox.path("out")).into_iter();
        let text = files
            .find(|path| path.ends_with("findings.json"))
            .map(std::fs::read_to_string);
        matches!(text, Some(Ok(text)) if text.contains("kernel-hang"))
    };
    eventually(is_written, || "the finding on disk".into());
    send(libc::SIGKILL, run.pid());
    run.wait();

    assert_has(
        &sandbox.cuwhy("explain out").assert_exit(0).out,
        "[kernel-hang]",
    );
    run.write("go\n");
    run.expect("survived\n");
}

#[test]
#[ignore = "needs permission to make user and PID namespaces"]
fn as_pid_1_it_reaps_orphans_and_passes_signals_on() {
    let sandbox = Sandbox::new();
    let orphan = "(true & echo $! > orphan); while [ -e /proc/$(cat orphan) ]; do sleep 0.01; done";
    let script = format!(
        "{orphan}; echo parent $PPID; exec {}",
        steps("launch 2 pause").join(" ")
    );
    let mut command = sandbox.command(&[
        "unshare",
        "--map-root-user",
        "--pid",
        "--kill-child",
        "--mount-proc",
    ]);
    let mut run = command
        .args([CUWHY, "run", "--"])
        .args(shell(&script))
        .start();
    run.ready();
    assert_has(&run.out(), "parent 1\n");

    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid()));
    send(libc::SIGTERM, children.unwrap().trim().parse().unwrap());
    // PID 1 cannot die of a signal that it sends itself.
    run.wait()
        .assert_exit(128 + libc::SIGTERM)
        .assert_saw("1 process and 2 launches");
}
