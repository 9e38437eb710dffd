//! A generated recording: a loop of three kernels and a synchronize, which stalls once.

use cuwhy_diagnose::{Finding, Label, Location, Severity};
use cuwhy_recording::*;

pub const PID: u32 = 4242;
/// Too large for a JavaScript number.
pub const ORIGIN_NS: u64 = (1 << 60) + 1;
pub const STEP_NS: u64 = 2 * MILLISECOND;
pub const KERNELS: [&str; 3] = ["decode", "track", "blend"];
const FILE: &str = "/src/tracker.cu";
const MICROSECOND: u64 = 1000;

/// The middle one of `steps` lasts a second longer.
pub fn stalled_loop(steps: u64) -> (Recording, Finding) {
    let mut process = Process {
        pid: PID,
        executable: "/src/tracker".into(),
        started_ns: ORIGIN_NS,
        streams: [(7, Stream::default())].into(),
        symbols: symbols(),
        ..Process::default()
    };
    let (mut now_ns, mut span_ns) = (ORIGIN_NS + MILLISECOND, None);
    for step in 0..steps {
        let stall_ns = if step == steps / 2 { SECOND } else { 0 };
        let to_ns = now_ns + STEP_NS + stall_ns;
        add_step(&mut process, now_ns, to_ns, stall_ns);
        if stall_ns > 0 {
            span_ns = Some((now_ns, to_ns));
        }
        now_ns = to_ns;
    }
    process.ended_ns = Some(now_ns);
    process.counts.calls = process.history.len() as u64;
    process.counts.launches = 3 * steps;
    let load = |at_ns| Load {
        gpu: "0123456789abcdef".into(),
        at_ns,
        busy_percent: Some(75),
        ..Load::default()
    };
    let run = Run {
        command: vec!["./tracker".into()],
        started_ns: ORIGIN_NS,
        until_ns: now_ns,
        pid: PID,
        ending: Some(Ending::Exited(0)),
        machine: Machine {
            loads: (ORIGIN_NS..now_ns).step_by(250_000_000).map(load).collect(),
            ..Machine::default()
        },
        ..Run::default()
    };
    let processes = vec![process];
    (Recording { run, processes }, finding(span_ns))
}

fn add_step(process: &mut Process, from_ns: u64, to_ns: u64, stall_ns: u64) {
    let call = |api, kind, site, start_ns, end_ns| Call {
        api,
        kind,
        site,
        start_ns,
        end_ns,
        thread: PID,
        stream: 7,
        ..Call::default()
    };
    let mut gpu_ns = from_ns + 20 * MICROSECOND;
    for kernel in 1..=3 {
        let start_ns = from_ns + kernel * 10 * MICROSECOND;
        let begin_ns = gpu_ns;
        gpu_ns += 500 * MICROSECOND + if kernel == 2 { stall_ns } else { 0 };
        process.history.push(Call {
            object: u64::MAX - kernel,
            shape: Shape {
                grid: [120, 68, 1],
                block: [256, 1, 1],
                shared_bytes: 0,
            },
            gpu: GpuSpan {
                begin_ns,
                end_ns: gpu_ns,
                slack_ns: 50_000,
            },
            ..call(
                1,
                Kind::Launch,
                kernel,
                start_ns,
                start_ns + 4 * MICROSECOND,
            )
        });
    }
    let waits_ns = from_ns + 50 * MICROSECOND;
    (process.history).push(call(2, Kind::StreamSync, 4, waits_ns, gpu_ns));
    // An inner range ends first, and so is recorded first.
    for (name, end_ns) in [("submit", waits_ns), ("frame", to_ns)] {
        process.ranges.push(Range {
            thread: PID,
            start_ns: from_ns,
            end_ns,
            name: name.into(),
        });
    }
    process.steps.push(Steps {
        from_ns,
        to_ns,
        count: 1,
        worst_ns: to_ns - from_ns,
    });
}

fn symbols() -> Symbols {
    let kernel = |(name, number)| {
        let name = KernelName {
            symbol: String::new(),
            demangled: format!("{name}(Frame*)"),
        };
        (u64::MAX - number, name)
    };
    let frame = |line| Frame {
        function: Some("main".into()),
        file: Some(FILE.into()),
        line: Some(line),
        module: Some("/src/tracker".into()),
        borrowed: false,
    };
    let launches = KERNELS.map(|name| format!("  {name}<<<grid, 256, 0, stream>>>(frame);"));
    let lines = ["while (camera.read(frame)) {".into()]
        .into_iter()
        .chain(launches);
    let lines = lines.chain(["  cudaStreamSynchronize(stream);".into()]);
    Symbols {
        apis: [
            (1, "cuLaunchKernel".into()),
            (2, "cuStreamSynchronize".into()),
        ]
        .into(),
        kernels: KERNELS.into_iter().zip(1..).map(kernel).collect(),
        sites: (0..4).map(|at| (u64::from(at) + 1, vec![at])).collect(),
        frames: (41..45).map(frame).collect(),
        sources: [(FILE.into(), (40..).zip(lines).collect())].into(),
    }
}

fn finding(span_ns: Option<(u64, u64)>) -> Finding {
    let location = Location {
        file: Some(FILE.into()),
        line: Some(42),
        function: Some("main".into()),
    };
    Finding {
        code: "slow-kernel".into(),
        severity: Severity::Warning,
        summary: "`track` ran for 1.0 s, and usually takes 500 µs".into(),
        pid: Some(PID),
        seconds: Some(1.0),
        host_location: Some(location.clone()),
        host_stack: vec![location.clone()],
        evidence: vec!["the main thread waited in cuStreamSynchronize (tracker.cu:44)".into()],
        help: "look at what this launch was given".into(),
        labels: vec![Label {
            location,
            text: "launched here".into(),
        }],
        span_ns,
        thread: Some(PID),
        ..Finding::default()
    }
}

/// Puts `text` wherever a program can choose a name.
pub fn name_everything(recording: &mut Recording, finding: &mut Finding, text: &str) {
    let run = &mut recording.run;
    (run.command, run.missing) = (vec![text.into()], vec![text.into()]);
    run.machine.loads[0].slowdown = Some(text.into());
    run.machine.xids.push(Xid {
        at_ns: ORIGIN_NS,
        text: text.into(),
        ..Xid::default()
    });
    let process = &mut recording.processes[0];
    process.executable = format!("x{text}");
    process.threads.insert(PID + 1, text.into());
    process.history[0].thread = PID + 1;
    process.devices.entry(0).or_default().name = text.into();
    process.ranges[0].name = text.into();
    let symbols = &mut process.symbols;
    symbols.sources = [(text.into(), [(42, text.into())].into())].into();
    symbols.apis.insert(2, text.into());
    for kernel in symbols.kernels.values_mut() {
        kernel.demangled = text.into();
    }
    for frame in &mut symbols.frames {
        frame.file = Some(text.into());
    }
    let location = Location {
        file: Some(text.into()),
        line: Some(42),
        function: Some(text.into()),
    };
    finding.host_stack = vec![location.clone()];
    finding.labels = vec![Label {
        location,
        text: text.into(),
    }];
    finding.summary = format!("`{text}` {text}");
    (finding.evidence, finding.help) = (vec![text.into()], text.into());
}

/// Ends the run 10 s into a step whose second kernel never ends.
pub fn hang_in_last_step(recording: &mut Recording) {
    let process = &mut recording.processes[0];
    let [.., first, second, third, sync] = &mut process.history[..] else {
        unreachable!("a step has four calls");
    };
    (second.gpu, third.gpu, sync.end_ns) = Default::default();
    let work = [*second, *third].map(|call| Work {
        call,
        ..Work::default()
    });
    process.pending = Pending {
        at_ns: first.gpu.end_ns + 10 * SECOND,
        waits: vec![Wait {
            call: *sync,
            ..Wait::default()
        }],
        queues: vec![Queue {
            stream: 7,
            moved_ns: first.gpu.end_ns,
            length: 2,
            work: work.into(),
        }],
        ..Pending::default()
    };
    process.history.pop();
    process.ranges.clear();
    process.ended_ns = None;
}
