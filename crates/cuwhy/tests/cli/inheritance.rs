//! What the program can see of its own process is as it would be bare.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

/// Runs a program bare and under cuwhy, each prepared alike, and returns the run under cuwhy.
#[track_caller]
fn same_as_bare(program: &[String], prepare: impl Fn(&mut Command)) -> Ended {
    let sandbox = Sandbox::new();
    let [bare, watched] =
        [sandbox.command(program), sandbox.run("", program)].map(|mut command| {
            prepare(&mut command);
            command.finish()
        });
    assert_ne!(bare.assert_exit(0).out, "");
    assert_eq!(watched.assert_exit(0).out, bare.out);
    watched
}

fn interposer() -> PathBuf {
    program("interposer", &["-shared", "-fPIC"])
}

#[test]
fn no_signal_becomes_ignored_blocked_or_handled() {
    same_as_bare(&steps("dispositions launch 2 dispositions"), |_| {});
}

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    let ignore_and_block = || {
        // SAFETY: these calls are safe between fork and exec, and a zeroed set is empty.
        unsafe {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGPIPE, libc::SIGCHLD] {
                libc::signal(signal, libc::SIG_IGN);
            }
            let mut blocked = std::mem::zeroed();
            libc::sigaddset(&mut blocked, libc::SIGTERM);
            libc::sigprocmask(libc::SIG_BLOCK, &blocked, std::ptr::null_mut());
        }
        Ok(())
    };
    let run = same_as_bare(&steps("launch 2 dispositions"), |command| {
        // SAFETY: the closure neither allocates nor locks.
        unsafe { command.pre_exec(ignore_and_block) };
    });
    assert_has(&run.out, "1 ignored\n");
    assert_has(&run.out, "15 blocked\n");
}

#[test]
fn there_are_no_extra_descriptors() {
    same_as_bare(&steps("descriptors launch 2 descriptors"), |_| {});
}

#[test]
fn an_inherited_descriptor_stays_open() {
    let sandbox = Sandbox::new();
    let script = format!("exec {CUWHY} run -- sh -c 'echo kept >&7' 7>seventh");
    sandbox.command(&shell(&script)).finish().assert_exit(0);
    assert_eq!(sandbox.read("seventh"), "kept\n");
}

#[test]
fn the_umask_limits_and_variables_are_inherited() {
    let script = r#"umask; ulimit -n; ulimit -c; pwd; echo "$GREETING"; env | grep ^CUDA_ | sort"#;
    let run = same_as_bare(&shell(script), |command| {
        _ = command.env("GREETING", "hello")
    });
    assert_has(&run.out, "hello");
}

#[test]
fn driver_calls_leave_errno_alone() {
    let run = same_as_bare(&line(&program("errno", &["-lcuda"]), ""), |_| {});
    run.assert_saw("1 process");
}

#[test]
fn an_interposer_in_ld_preload_still_sees_each_launch_once() {
    let run = same_as_bare(&steps("launch 7"), |command| {
        _ = command.env("LD_PRELOAD", interposer())
    });
    assert_eq!(run.out, "the interposer saw 7 launches\n");
    run.assert_saw("1 process and 7 launches");
}

#[test]
fn dlsym_finds_no_driver_where_there_is_none() {
    let run = same_as_bare(&line(&program("lookups", &[]), ""), |_| {});
    assert_has(&run.out, "default cuLaunchKernel: nothing, with an error\n");
    run.assert_saw("no CUDA");
}

#[test]
fn rtld_next_still_depends_on_who_asks() {
    let lookups = line(&program("lookups", &[]), "");
    let run = same_as_bare(&lookups, |command| {
        _ = command.env("LD_PRELOAD", interposer())
    });
    assert_has(&run.out, "next getlogin: interposer");
}

#[test]
fn a_linked_library_that_wraps_exit_still_has_its_say() {
    let library = program("last_words", &["-shared", "-fPIC"]);
    let linked = program("steps", &[library.to_str().unwrap(), "-lcuda"]);
    let run = same_as_bare(&line(&linked, "launch 7 quit 0"), |_| {});
    assert_eq!(run.out, "leaving with 0\n");
}

#[test]
fn an_address_sanitizer_program_runs() {
    let sanitized = program("steps", &["-fsanitize=address", "-lcuda"]);
    // The leak checker needs ptrace, which a container may forbid.
    let run = same_as_bare(&line(&sanitized, "launch 7 say done"), |command| {
        command.env("ASAN_OPTIONS", "detect_leaks=0");
    });
    run.assert_saw("1 process and 7 launches");
}
