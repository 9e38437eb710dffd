use std::process::Command;

use cuwhy_stacks::{Blocker, Disturbance, Through, blockers};

use crate::support::{Running, compile, named};

#[test]
fn only_certain_waits_have_a_blocker() {
    let program = compile("waits.c", &[]);
    let running = Running::start(&mut Command::new(&program.path));
    let threads = running.threads_once(Disturbance::None, |threads| {
        threads.len() == 10
            && threads[1..].iter().all(|thread| thread.name != "program")
            && threads
                .iter()
                .all(|thread| thread.syscall.as_deref() == Some("futex"))
    });
    let tid = |name| named(&threads, name).unwrap().tid;
    let mut expected = [
        ("program", "plain", Through::Join),
        ("plain", "program", Through::Mutex),
        ("recursive", "program", Through::Mutex),
        ("robust", "program", Through::Mutex),
        ("inheriting", "program", Through::Mutex),
        ("own", "own", Through::Mutex),
    ]
    .map(|(waiter, owner, through)| {
        (
            tid(waiter),
            Blocker {
                thread: tid(owner),
                through,
            },
        )
    });
    expected.sort_by_key(|&(tid, _)| tid);

    assert_eq!(blockers(running.pid()), expected);
    let in_snapshot: Vec<_> = threads
        .iter()
        .filter_map(|thread| Some((thread.tid, thread.waits_for?)))
        .collect();
    assert_eq!(in_snapshot, expected);
}
