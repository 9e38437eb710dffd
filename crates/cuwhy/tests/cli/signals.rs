//! A signal reaches the program exactly once, however it was sent.

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::support::*;

fn arrives_once(target: fn(cuwhy: i32, program: i32) -> i32) {
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1] {
        let sandbox = Sandbox::new();
        let run = sandbox
            .run("", &steps("catch launch 2 pause launch 2"))
            .start();
        let program = run.ready();
        send(signal, target(run.pid(), program));
        run.expect(&format!("caught {signal}\n"));

        // A second copy from cuwhy would come before this one.
        send(SIGUSR2, run.pid());
        run.expect(&format!("caught {SIGUSR2}\n"));
        let run = run.finish();
        assert_eq!(
            run.out,
            format!("{program} ready\ncaught {signal}\ncaught {SIGUSR2}\n")
        );
        run.assert_exit(0).assert_saw("1 process and 4 launches");
    }
}

#[test]
fn sent_to_cuwhy() {
    arrives_once(|cuwhy, _| cuwhy);
}

#[test]
fn sent_to_the_process_group() {
    arrives_once(|cuwhy, _| -cuwhy);
}

#[test]
fn sent_to_the_program() {
    arrives_once(|_, program| program);
}

#[test]
fn the_probes_thread_takes_none_that_the_program_waits_for() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.run("", &steps("launch 2 sigwait")).start();
    send(SIGUSR1, run.ready());
    assert_has(&run.wait().assert_exit(0).out, "waited for it\n");
}
