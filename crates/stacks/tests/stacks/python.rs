use std::process::Command;

use cuwhy_stacks::{Blocker, Disturbance, Through};

use crate::support::{Running, functions, line_of, source};

#[test]
fn python_lines_the_gil_and_the_collector_are_seen() {
    let script = source("threads.py");
    let running = Running::start(Command::new("python3").arg(&script));
    let threads = running.threads_once(Disturbance::None, |threads| {
        threads[0].syscall.as_deref() == Some("clock_nanosleep")
            && threads[0].collecting_garbage
            && threads[1].waits_for.is_some()
    });
    let [main, worker] = &threads[..] else {
        panic!("{threads:#?}")
    };

    assert!(main.holds_gil);
    assert_eq!(functions(&main.python), ["hold_gil", "<module>"]);
    assert_eq!(main.python[0].file.as_deref(), script.to_str());
    assert_eq!(
        main.python[0].line,
        line_of("threads.py", "# holds the GIL")
    );
    assert_eq!(main.python[1].line, line_of("threads.py", "# collects"));
    assert_eq!(main.waits_for, None);

    assert!(!worker.holds_gil && !worker.collecting_garbage);
    assert_eq!(
        worker.python[0].line,
        line_of("threads.py", "# wants the GIL")
    );
    assert_eq!(
        worker.waits_for,
        Some(Blocker {
            thread: main.tid,
            through: Through::Gil
        })
    );
}
