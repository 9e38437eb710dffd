//! Streams, arguments and exit statuses are the program's own.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use crate::support::*;

#[test]
fn a_program_without_cuda_keeps_its_streams() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.run("", &shell("cat; echo complaint >&2")).start();
    run.write("one\ntwo, unfinished");
    let run = run.finish();
    run.assert_exit(0).assert_saw("no CUDA");
    assert_eq!(run.out, "one\ntwo, unfinished");
    assert_eq!(run.err, format!("complaint\n{}\n", run.last_line()));
    assert_eq!(walk(&sandbox.path("")), [] as [&std::path::Path; 0]);
}

#[test]
fn findings_stay_off_standard_output() {
    let run = Sandbox::new()
        .run("", &steps("launch 3 reject say done"))
        .finish();
    assert_eq!(run.out, "done\n");
    assert_has(&run.err, "error[bad-launch]");
    run.assert_exit(0).assert_saw("1 process");
}

#[test]
fn the_last_line_counts_processes_and_launches() {
    let sandbox = Sandbox::new();
    let one = sandbox.run("", &steps("launch 12345")).finish();
    one.assert_exit(0)
        .assert_saw("1 process and 12,345 launches");

    let both = format!(
        "{} & {}; wait",
        steps("launch 2").join(" "),
        steps("launch 3").join(" ")
    );
    let two = sandbox.run("", &shell(&both)).finish();
    two.assert_exit(0).assert_saw("2 processes and 5 launches");
}

#[test]
fn arguments_arrive_unchanged() {
    use std::os::unix::ffi::OsStrExt;
    let sandbox = Sandbox::new();
    let mut command = sandbox.run("", &shell(r#"printf '[%s]' "$@" > seen"#));
    command.args(["sh", "--help", "--", "", "two words", "*"]);
    command
        .arg(std::ffi::OsStr::from_bytes(b"\xff"))
        .finish()
        .assert_exit(0);
    assert_eq!(
        fs::read(sandbox.path("seen")).unwrap(),
        b"[--help][--][][two words][*][\xff]"
    );
}

#[test]
fn the_exit_status_is_the_programs() {
    for status in [0, 1, 3, 42, 124, 255] {
        let run = Sandbox::new()
            .run("", &steps(&format!("launch 2 exit {status}")))
            .finish();
        run.assert_exit(status)
            .assert_saw("1 process and 2 launches");
    }
}

#[test]
fn death_by_signal_stays_death_by_that_signal() {
    for signal in [
        libc::SIGTERM,
        libc::SIGINT,
        libc::SIGKILL,
        libc::SIGSEGV,
        libc::SIGABRT,
        libc::SIGPIPE,
    ] {
        let run = Sandbox::new()
            .run("", &steps(&format!("launch 2 raise {signal}")))
            .finish();
        assert_eq!(run.status.signal(), Some(signal), "{run:?}");
        run.assert_saw("1 process and 2 launches");
    }
}

#[test]
fn a_missing_program_gives_127() {
    for name in ["no-such-program", "./no-such-program"] {
        let run = Sandbox::new().run("", &[name.into()]).finish();
        assert_has(&run.assert_exit(127).err, name);
    }
}

#[test]
fn a_program_that_cannot_be_run_gives_126() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("notes.txt"), "text").unwrap();
    fs::create_dir(sandbox.path("folder")).unwrap();
    for name in ["./notes.txt", "./folder"] {
        let run = sandbox.run("", &[name.into()]).finish();
        assert_has(&run.assert_exit(126).err, name);
    }
}

#[test]
fn cuwhys_own_failure_gives_125_before_the_program_starts() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("file"), "").unwrap();
    for (flags, culprit) in [
        ("--out file/below", "file/below"),
        ("--hang-after soon", "soon"),
        ("--on-hang ponder", "ponder"),
        ("--ignore no-such-code", "no-such-code"),
        ("--no-such-flag", "--no-such-flag"),
    ] {
        let run = sandbox.run(flags, &shell("echo started")).finish();
        assert_has(&run.assert_exit(125).err, culprit);
        assert_eq!(run.out, "");
    }
}

#[test]
fn a_closed_standard_error_changes_nothing() {
    let script = format!(
        "exec {CUWHY} run -- {} 2>&-",
        steps("reject say done exit 7").join(" ")
    );
    let run = Sandbox::new().command(&shell(&script)).finish();
    assert_eq!(run.assert_exit(7).out, "done\n");
}

#[test]
fn a_reader_sees_the_end_of_output_when_the_program_closes_it() {
    let program = "sh -c 'exec >&-; read line'";
    let script = format!("{CUWHY} run -- {program} | {{ cat; echo closed; }}");
    let sandbox = Sandbox::new();
    let run = sandbox.command(&shell(&script)).start();
    run.expect("closed\n");
    run.finish().assert_exit(0);
}
