use std::process::Command;

use cuwhy_machine::CanaryReading::{Alive, Failed, Late, Ready};
use cuwhy_machine::{Canary, canary_main};

use crate::support::{gather, gpu, with_stand_ins};

#[test]
fn a_freeze_is_seen_and_risky_gpus_are_left_alone() {
    let Some((command, _folder)) =
        with_stand_ins("canary::a_freeze_is_seen_and_risky_gpus_are_left_alone")
    else {
        canary_main(&[gpu(0), gpu(1), gpu(2), gpu(9)]);
    };
    let mut canary = Canary::start(command).unwrap();
    let is_freeze = |reading: &_| matches!(*reading, Late { gpu: Some(_), from_ns, to_ns } if to_ns - from_ns >= 300_000_000);
    let readings = gather(
        || canary.drain(),
        |all| {
            all.iter().any(is_freeze)
                && all
                    .iter()
                    .any(|reading| matches!(reading, Alive { gpu: None, .. }))
                && all
                    .iter()
                    .filter(|reading| matches!(reading, Failed(_)))
                    .count()
                    >= 3
        },
    );
    let ready: Vec<_> = readings
        .iter()
        .filter(|reading| matches!(reading, Ready { .. }))
        .collect();
    assert!(matches!(ready[..], [Ready { gpu: [0, ..], .. }]));
    for words in [
        "0101: its compute mode",
        "0202: only 100 MiB",
        "0909: the driver does not show",
    ] {
        assert!(
            readings
                .iter()
                .any(|reading| matches!(reading, Failed(reason) if reason.contains(words))),
            "{readings:?}"
        );
    }

    let (pid, mut status) = (canary.pid() as i32, -1);
    drop(canary);
    // SAFETY: `status` is a valid place for the result.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    assert_eq!(status, 0);
}

#[test]
fn a_canary_that_dies_is_reported_once() {
    let mut canary = Canary::start(Command::new("true")).unwrap();
    assert_eq!(
        gather(|| canary.drain(), |all| !all.is_empty()),
        [Failed("the canary ended early".into())]
    );
    assert_eq!(canary.drain(), []);
}
