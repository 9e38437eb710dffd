use crate::Code;
use crate::Severity::*;
use crate::testing::*;
use cuwhy_recording::*;

const BUFFER: u64 = 0x7f00_0000_0000;

fn two_launches() -> Sketch {
    let mut sketch = Sketch::ended(Ending::Exited(1));
    sketch.queue_kernel("guilty", 2, 10);
    sketch.queue_kernel("behind", 2, 11);
    sketch
}

/// A launch at line 10 that is given [`BUFFER`], and that allocation, which line 5 has freed.
fn stale_launch(sketch: &mut Sketch) -> (Work, Allocation) {
    let made = Call {
        object: BUFFER,
        size: 4096,
        ..sketch.call(Kind::Alloc, 4)
    };
    let freed = Some(sketch.call(Kind::Free, 5));
    let arguments = vec![Argument {
        value: BUFFER,
        parameter_bytes: 8,
        ..Argument::default()
    }];
    (
        Work {
            arguments,
            ..work(sketch.launch("scale", 2, 10))
        },
        Allocation { made, freed },
    )
}

#[test]
fn a_timely_view_shows_the_launch_and_the_error_gives_the_code() {
    for (result, code) in [
        (700, Code::IllegalAddress),
        (710, Code::DeviceAssert),
        (719, Code::LaunchFailure),
    ] {
        let mut sketch = two_launches();
        sketch.fault(result);
        assert!(sketch.diagnose().expect(code, Error, 10).is_certain());
    }
}

#[test]
fn a_stale_view_or_a_second_busy_stream_leaves_several_suspects() {
    let (mut stale, mut crowded) = (two_launches(), two_launches());
    stale.fault(700).pending.view_ns -= SECOND;
    crowded.queue_kernel("beside", 3, 12);
    crowded.fault(700);
    for sketch in [stale, crowded] {
        let finding = sketch.diagnose().expect(Code::IllegalAddress, Error, 10);
        assert!(!finding.is_certain() && finding.says("one of 2 suspects"));
    }
}

#[test]
fn an_xid_of_the_hardwares_acquits_the_kernel_only_if_it_is_near() {
    let mut sketch = two_launches();
    sketch.fault(719);
    sketch.run.machine.xids.push(Xid {
        at_ns: NOW,
        code: 79,
        hardware: true,
        ..Xid::default()
    });
    sketch.diagnose().expect(Code::HardwareFault, Error, None);
    sketch.process.end.assertion = Some("Assertion `i < n` failed.".into());
    let finding = sketch.diagnose().expect(Code::DeviceAssert, Error, 10);
    assert!(finding.says("Xid 79"));
    sketch.process.end.assertion = None;
    sketch.run.machine.xids[0].at_ns = THEN;
    sketch.diagnose().expect(Code::LaunchFailure, Error, 10);
}

#[test]
fn a_pointer_into_freed_memory_counts_only_if_no_record_was_dropped() {
    let mut sketch = Sketch::ended(Ending::Exited(1));
    let (launch, memory) = stale_launch(&mut sketch);
    sketch.queue(launch);
    sketch.fault(700).memory.push(memory);
    assert!(
        sketch
            .diagnose()
            .expect(Code::UseAfterFree, Error, 10)
            .says("main.cu:5")
    );
    sketch.process.counts.dropped_records = 1;
    sketch.diagnose().expect(Code::IllegalAddress, Error, 10);
}

#[test]
fn the_captured_pointers_of_an_edited_graph_accuse_nothing() {
    for (incomplete, code, line) in [
        (false, Code::UseAfterFree, 10),
        (true, Code::IllegalAddress, 20),
    ] {
        let mut sketch = Sketch::ended(Ending::Exited(1));
        let (node, memory) = stale_launch(&mut sketch);
        let graph = Graph {
            nodes: vec![node],
            incomplete,
            ..Graph::default()
        };
        sketch.process.pending.graphs.insert(1, graph);
        let replay = Call {
            stream: 2,
            ..sketch.call(Kind::GraphLaunch, 20)
        };
        sketch.queue(Work {
            graph: Some(1),
            ..work(replay)
        });
        sketch.fault(700).memory.push(memory);
        assert_eq!(
            sketch.diagnose().expect(code, Error, line).says("freed"),
            !incomplete
        );
    }
}

#[test]
fn another_contexts_memory_is_wrong_unless_it_is_shared() {
    let mut sketch = Sketch::ended(Ending::Exited(1));
    let (launch, memory) = stale_launch(&mut sketch);
    sketch.process.symbols.apis.insert(1, "cuMemAlloc".into());
    let made = Call {
        api: 1,
        context: 2,
        device: Some(1),
        ..memory.made
    };
    sketch.queue(launch);
    sketch
        .fault(700)
        .memory
        .push(Allocation { made, freed: None });
    sketch.diagnose().expect(Code::WrongDevice, Error, 10);
    sketch.process.peers.insert((1, 2));
    sketch.diagnose().expect(Code::IllegalAddress, Error, 10);
}
