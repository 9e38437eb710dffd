use std::process::Command;

use cuwhy_stacks::{Disturbance, Inspector, ThreadState, is_stopped};

use crate::support::{Running, compile, eventually, frames_in, functions};

#[test]
fn a_program_does_not_notice_being_sampled() {
    let program = compile("touchy.c", &["-g"]);
    let mut running = Running::start(&mut Command::new(&program.path));
    let mut inspector = Inspector::new(running.pid());
    let mut interrupts = 0;
    eventually(|| {
        let threads = inspector.threads(Disturbance::Brief).threads;
        interrupts += threads
            .iter()
            .filter(|thread| thread.syscall.is_none() && !thread.native.is_empty())
            .count();
        if interrupts >= 100 {
            Ok(())
        } else {
            Err(interrupts)
        }
    });
    drop(running.child.stdin.take());
    assert_eq!(running.line(), "0 interrupted, 0 cut short, 0 signals lost");
    assert_eq!(running.child.wait().unwrap().code(), Some(42));
}

#[test]
fn a_program_that_exits_while_sampled_keeps_its_status() {
    let program = compile("nested.c", &[]);
    for _ in 0..10 {
        let mut running = Running::start(&mut Command::new(&program.path));
        let mut inspector = Inspector::new(running.pid());
        let sampler =
            std::thread::spawn(
                move || while !inspector.threads(Disturbance::Brief).threads.is_empty() {},
            );
        running.threads_once(Disturbance::None, |_| true);
        drop(running.child.stdin.take());
        sampler.join().unwrap();
        assert_eq!(running.child.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn a_stopped_program_gives_stacks_and_stays_stopped() {
    let program = compile("nested.c", &["-g"]);
    let running = Running::start(&mut Command::new(&program.path));
    running.threads_once(Disturbance::None, |threads| {
        threads[0].syscall.as_deref() == Some("read")
    });
    assert!(!is_stopped(running.pid()));

    running.signal(libc::SIGSTOP);
    let threads = running.threads_once(Disturbance::Brief, |threads| {
        threads
            .iter()
            .all(|thread| thread.state == ThreadState::Stopped)
    });
    assert_eq!(
        functions(&frames_in(&threads[0], "nested.c")),
        ["inlined", "inner", "middle", "main"]
    );
    assert!(is_stopped(running.pid()));

    running.signal(libc::SIGCONT);
    eventually(|| {
        if is_stopped(running.pid()) {
            Err("still stopped")
        } else {
            Ok(())
        }
    });
}
