use cuwhy_machine::{Monitor, Pace, Reading, Throttle};

use crate::support::{gather, gpu, with_stand_ins};

/// Whether the test has run, and passed, in a process with the stand-ins.
fn ran_apart(test: &str) -> bool {
    with_stand_ins(test).is_some_and(|(mut command, _folder)| {
        let output = command.output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
        true
    })
}

#[test]
fn load_xids_and_processes_are_read() {
    if ran_apart("monitor::load_xids_and_processes_are_read") {
        return;
    }
    let monitor = Monitor::start();
    monitor.watch(gpu(0xab));
    monitor.set_pace(Pace::Urgent);
    let is_load = |reading: &&Reading| matches!(reading, Reading::Load { .. });
    let readings = gather(
        || monitor.drain(),
        |all| all.iter().filter(is_load).count() >= 3 && !all.iter().all(|one| is_load(&one)),
    );
    let (loads, others): (Vec<_>, Vec<_>) = readings.iter().partition(is_load);
    let &Reading::Load { at_ns, .. } = loads[0] else {
        unreachable!()
    };
    let expected = Reading::Load {
        gpu: gpu(0xab),
        at_ns,
        busy_percent: Some(99),
        sm_clock_mhz: Some(600),
        max_sm_clock_mhz: Some(1980),
        temperature: None,
        throttle: vec![Throttle::Thermal, Throttle::HardwareSlowdown],
        memory_used: Some(1 << 30),
        memory_total: Some(8 << 30),
    };
    assert_eq!(*loads[0], expected);
    assert!(
        matches!(
            others[..],
            [Reading::Xid {
                gpu: Some([0xab, ..]),
                code: 79,
                hardware: true,
                ..
            }]
        ),
        "{others:?}"
    );

    monitor.request_processes();
    let readings = gather(
        || {
            monitor
                .drain()
                .into_iter()
                .filter(|one| !is_load(&one))
                .collect()
        },
        |all| !all.is_empty(),
    );
    let [
        Reading::Processes {
            processes,
            pids_are_ours,
            ..
        },
    ] = &readings[..]
    else {
        panic!("{readings:?}")
    };
    let seen: Vec<_> = processes
        .iter()
        .map(|process| (process.pid, process.memory, process.graphics))
        .collect();
    assert_eq!(
        seen,
        [
            (std::process::id(), Some(4096), false),
            (4_194_305, None, true)
        ]
    );
    assert_eq!(processes[0].name.is_some(), *pids_are_ours);
}

#[test]
fn a_stuck_nvml_holds_up_nobody() {
    if ran_apart("monitor::a_stuck_nvml_holds_up_nobody") {
        return;
    }
    let monitor = Monitor::start();
    monitor.watch(gpu(3));
    let drain = || {
        monitor.set_pace(Pace::Urgent);
        monitor.request_processes();
        monitor.drain()
    };
    let readings = gather(drain, |all| !all.is_empty());
    assert_eq!(
        readings,
        [Reading::Missing(
            "GPU load has a gap: NVML did not answer for 5 s".into()
        )]
    );
}

#[test]
fn an_unreachable_gpu_is_reported_as_missing() {
    let monitor = Monitor::start();
    monitor.watch(gpu(0xee));
    let says_so = |reading: &Reading| matches!(reading, Reading::Missing(words) if words.starts_with("no GPU load: NVML"));
    let readings = gather(|| monitor.drain(), |all| all.iter().any(says_so));
    assert!(
        !readings
            .iter()
            .any(|reading| matches!(reading, Reading::Load { .. }))
    );
}
