//! The flags of `run` that a user's CI relies on.

use crate::support::*;

#[track_caller]
fn run(flags: &str, words: &str) -> Ended {
    Sandbox::new().run(flags, &steps(words)).finish()
}

#[test]
fn fail_on_gives_3_for_that_severity_or_worse() {
    for (flags, words, status) in [
        ("", "reject", 0),
        ("--fail-on error", "reject", 3),
        ("--fail-on error", "escape", 0),
        ("--fail-on warning", "escape", 3),
        ("--fail-on warning", "reject", 3),
        ("--fail-on warning", "launch 2", 0),
    ] {
        run(flags, words).assert_exit(status);
    }
}

#[test]
fn fail_on_keeps_the_status_of_a_program_that_failed() {
    run("--fail-on error", "reject exit 7").assert_exit(7);
}

#[test]
fn an_ignored_finding_neither_shows_nor_fails_nor_keeps_a_recording() {
    let sandbox = Sandbox::new();
    let run = sandbox
        .run("--fail-on warning --ignore bad-launch", &steps("reject"))
        .finish();
    run.assert_exit(0).assert_quiet();
    assert!(sandbox.recordings("").is_empty());
}

#[test]
fn ignore_leaves_other_codes_and_may_be_repeated() {
    let one = run("--fail-on warning --ignore bad-launch", "reject escape");
    assert_has(&one.assert_exit(3).err, "warning[escaped-capture]");
    let flags = "--fail-on warning --ignore bad-launch --ignore escaped-capture";
    run(flags, "reject escape").assert_exit(0).assert_quiet();
}

#[test]
fn ignore_with_a_pattern_leaves_other_kernels() {
    let flags = "--fail-on error --ignore bad-launch:tuner";
    run(flags, "name tuner_candidate reject")
        .assert_exit(0)
        .assert_quiet();
    assert_has(
        &run(flags, "name copy_bytes reject").assert_exit(3).err,
        "copy_bytes",
    );
}

#[test]
fn json_goes_to_a_file_or_to_standard_output() {
    let sandbox = Sandbox::new();
    sandbox
        .run("--json none.json", &shell("true"))
        .finish()
        .assert_exit(0);
    assert!(findings(&sandbox.read("none.json")).is_empty());
    assert_eq!(
        findings(&run("--json -", "reject").out)[0]["code"],
        "bad-launch"
    );
}

#[test]
fn the_help_names_every_verb_and_flag() {
    let sandbox = Sandbox::new();
    for (command, words) in [
        ("--help", "run explain demo"),
        (
            "run --help",
            "--hang-after --on-hang --stall-after --dump-on-fault --canary --timing --fail-on --ignore --out --json",
        ),
        (
            "explain --help",
            "--json --html --perfetto --calls --source-dir",
        ),
    ] {
        let help = sandbox.cuwhy(command);
        words
            .split(' ')
            .for_each(|word| assert_has(&help.assert_exit(0).out, word));
    }
}
