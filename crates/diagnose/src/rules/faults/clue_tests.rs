use crate::Severity::Error;
use crate::model::Side;
use crate::testing::*;
use crate::{Code, Diagnosis};
use cuwhy_recording::*;

const MIB: u64 = 1 << 20;
/// Two buffers of 2 MiB, far apart, from lines 4 and 5.
const LOW: u64 = 0x7f00_0000_0000;
const HIGH: u64 = LOW + 512 * MIB;

fn launch(sketch: &mut Sketch, kernel: &str, stream: u32, line: u32, values: &[u64]) -> Work {
    let argument = |(parameter, &value): (u16, &u64)| Argument {
        value,
        parameter,
        parameter_bytes: 8,
        ..Argument::default()
    };
    Work {
        arguments: Vec::from_iter((0..).zip(values).map(argument)),
        ..work(sketch.launch(kernel, stream, line))
    }
}

fn queue(sketch: &mut Sketch, stream: u32, line: u32, values: &[u64]) {
    let work = launch(sketch, "scatter", stream, line, values);
    sketch.queue(work);
}

/// A node that PyTorch has launched for this line.
fn torch_node(sketch: &mut Sketch, kernel: &str, line: u32) -> Work {
    let mut node = launch(sketch, kernel, 2, line, &[]);
    let frames = [
        native("/l/libtorch_cuda.so", "at::native::run"),
        python("/home/me/a.py", "step", line),
    ];
    node.call.site = sketch.site(&frames);
    node
}

/// Replays the nodes on line 99.
fn replay(sketch: &mut Sketch, nodes: Vec<Work>) {
    let graph = Graph {
        nodes,
        ..Graph::default()
    };
    sketch.process.pending.graphs.insert(1, graph);
    let call = Call {
        stream: 2,
        ..sketch.call(Kind::GraphLaunch, 99)
    };
    sketch.queue(Work {
        graph: Some(1),
        ..work(call)
    });
}

/// The GPU writes to this page.
fn fault_at(sketch: &mut Sketch, page: u64) -> &mut FaultAddress {
    let made = [(LOW, 4), (HIGH, 5)].map(|(object, line)| Call {
        object,
        size: 2 * MIB,
        ..sketch.call(Kind::Alloc, line)
    });
    sketch.fault(700).memory = made.map(|made| Allocation { made, freed: None }).into();
    let seen = sketch.process.fault_address.insert(FaultAddress::default());
    (seen.address, seen.access) = (page, Some(MemoryAccess::Write));
    seen.below = made.into_iter().rfind(|made| made.object <= page);
    seen.mapped_from = seen
        .below
        .filter(|made| page - made.object < 4 * MIB)
        .map_or(page, |made| made.object);
    seen
}

fn failed() -> Sketch {
    Sketch::ended(Ending::Exited(1))
}

fn memory(diagnosis: &Diagnosis) -> crate::NearbyMemory {
    let (_, details) = diagnosis.with_details().next().unwrap();
    details.address.clone().unwrap().allocation.unwrap()
}

#[test]
fn an_offset_among_the_arguments_mends_a_stale_view() {
    let mut sketch = failed();
    for (line, index) in [(10, 7), (11, 1 << 40), (12, 7)] {
        queue(&mut sketch, 2, line, &[LOW, index]);
    }
    fault_at(&mut sketch, LOW + (4 << 40));
    sketch.process.fault.as_mut().unwrap().pending.view_ns -= SECOND;
    let diagnosis = sketch.diagnose();
    let finding = diagnosis.expect(Code::IllegalAddress, Error, 11);
    assert!(
        !finding.is_certain()
            && finding.says(
                "4.0 TiB past the end of the allocation of 2.0 MiB from main.cu:4, which argument 1"
            )
    );
    assert_eq!(
        (memory(&diagnosis).address, memory(&diagnosis).side),
        (LOW, Side::After)
    );
}

#[test]
fn the_next_buffer_chooses_a_stream_but_overrules_no_order_within_one() {
    for (stream, line) in [(3, 11), (2, 10)] {
        let mut sketch = failed();
        queue(&mut sketch, 2, 10, &[LOW, 512 * 1024]);
        queue(&mut sketch, stream, 11, &[HIGH, 512 * 1024]);
        fault_at(&mut sketch, HIGH + 2 * MIB);
        sketch.process.fault.as_mut().unwrap().pending.view_ns -= SECOND;
        let finding = sketch.diagnose().expect(Code::IllegalAddress, Error, line);
        assert!(finding.says("just past the end of the allocation of 2.0 MiB from main.cu:5"));
    }
}

#[test]
fn an_overrun_through_a_neighbour_does_not_blame_the_neighbours_kernel() {
    let mut sketch = failed();
    queue(&mut sketch, 2, 10, &[LOW]);
    queue(&mut sketch, 3, 11, &[HIGH]);
    fault_at(&mut sketch, HIGH + 2 * MIB).mapped_from = LOW;
    sketch.diagnose().expect(Code::IllegalAddress, Error, 10);
}

#[test]
fn a_launch_that_was_seen_to_stop_stays_certain_whatever_lies_behind_it() {
    let mut sketch = failed();
    queue(&mut sketch, 2, 10, &[LOW]);
    queue(&mut sketch, 2, 11, &[LOW, 1 << 40]);
    fault_at(&mut sketch, LOW + (4 << 40));
    assert!(
        sketch
            .diagnose()
            .expect(Code::IllegalAddress, Error, 10)
            .is_certain()
    );
}

#[test]
fn an_arguments_tensor_is_named_in_place_of_its_segment() {
    let mut sketch = failed();
    queue(&mut sketch, 2, 10, &[LOW + MIB]);
    let mut tensor = PoolBlock::default();
    (tensor.address, tensor.bytes, tensor.site) = (LOW + MIB, 512, sketch.site(&[own(7)]));
    fault_at(&mut sketch, LOW + 2 * MIB).tensors.push(tensor);
    let memory = memory(&sketch.diagnose());
    assert_eq!(
        (
            memory.is_tensor,
            memory.distance,
            memory.location.unwrap().line
        ),
        (true, MIB - 512, Some(7))
    );
}

#[test]
fn a_page_of_freed_memory_is_a_use_after_free_unless_an_overrun_reached_it() {
    for (page, code) in [
        (LOW + 64 * MIB, Code::UseAfterFree),
        (LOW + 2 * MIB, Code::IllegalAddress),
    ] {
        let mut sketch = failed();
        let made = Call {
            object: page,
            size: MIB,
            ..sketch.call(Kind::Alloc, 6)
        };
        let freed = Some(sketch.call(Kind::Free, 7));
        queue(&mut sketch, 2, 10, &[LOW]);
        fault_at(&mut sketch, page).within = Some(Allocation { made, freed });
        assert!(
            sketch
                .diagnose()
                .expect(code, Error, 10)
                .says("in a freed allocation")
        );
    }
}

#[test]
fn a_graphs_node_is_chosen_by_the_address_unless_all_fit_alike() {
    for (buffer, line) in [(HIGH, 11), (LOW, 99)] {
        let mut sketch = failed();
        let nodes = [(10, LOW), (11, buffer), (12, LOW)]
            .map(|(line, given)| launch(&mut sketch, "layer", 2, line, &[given]));
        replay(&mut sketch, nodes.into());
        fault_at(&mut sketch, buffer + 2 * MIB);
        assert!(
            !sketch
                .diagnose()
                .expect(Code::IllegalAddress, Error, line)
                .is_certain()
        );
    }
}

#[test]
fn a_graphs_node_is_chosen_by_the_kind_of_fault() {
    for (result, code, line) in [
        (710, Code::DeviceAssert, 11),
        (700, Code::IllegalAddress, 12),
    ] {
        let mut sketch = failed();
        let nodes = vec![
            torch_node(
                &mut sketch,
                "void at::native::vectorized_elementwise_kernel<4>(int)",
                10,
            ),
            torch_node(
                &mut sketch,
                "void at::native::index_elementwise_kernel<128>(long)",
                11,
            ),
            launch(&mut sketch, "mine", 2, 12, &[]),
        ];
        replay(&mut sketch, nodes);
        sketch.fault(result);
        assert!(!sketch.diagnose().expect(code, Error, line).is_certain());
    }
}

/// A graph of twenty alike kernels from lines 10 to 29, whose replay stands at these of `kernels`.
fn stopped_at(mut sketch: Sketch, (start, end): (usize, usize), kernels: usize) -> Sketch {
    let nodes = Vec::from_iter((10..30).map(|line| launch(&mut sketch, "layer", 2, line, &[])));
    replay(&mut sketch, nodes);
    let mut running = ReplayPosition::default();
    running.executable = sketch.process.pending.queues[0].work[0].call.object;
    (running.start, running.end, running.kernels) = (start, end, kernels);
    sketch.process.replay_positions.push(running);
    sketch
}

#[test]
fn marks_name_a_node_only_among_a_few_and_in_the_recorded_graph() {
    for (stretch, kernels, line) in [
        ((7, 8), 20, 17),
        ((16, 19), 20, 26),
        ((19, 1), 20, 10),
        ((2, 12), 20, 99),
        ((7, 8), 21, 99),
        ((30, 31), 20, 99),
    ] {
        let mut sketch = stopped_at(failed(), stretch, kernels);
        sketch.fault(700);
        let diagnosis = sketch.diagnose();
        assert!(
            !diagnosis
                .expect(Code::IllegalAddress, Error, line)
                .is_certain()
        );
    }
}

#[test]
fn an_argument_that_gives_the_address_overrules_the_marks() {
    let mut sketch = stopped_at(failed(), (7, 8), 20);
    let wild = HIGH + 512 * MIB;
    let guilty = launch(&mut sketch, "layer", 2, 19, &[wild]);
    sketch.process.pending.graphs.get_mut(&1).unwrap().nodes[9] = guilty;
    fault_at(&mut sketch, wild);
    sketch.diagnose().expect(Code::IllegalAddress, Error, 19);
}

#[test]
fn marks_name_a_hung_node_only_if_the_replay_stood_still() {
    for (since_ns, line) in [(THEN, 17), (NOW, 99)] {
        let mut sketch = stopped_at(Sketch::killed(), (7, 8), 20);
        sketch.process.replay_positions[0].since_ns = since_ns;
        sketch.wait(Kind::StreamSync, 2, 100);
        sketch.diagnose().expect(Code::KernelHang, Error, line);
    }
}

#[test]
fn a_librarys_node_with_a_stale_pointer_goes_before_the_users_own() {
    let mut sketch = failed();
    let mut stale = torch_node(&mut sketch, "void at::native::copy(float*)", 10);
    (stale.arguments, stale.call.captured) =
        (launch(&mut sketch, "", 2, 10, &[LOW]).arguments, true);
    let nodes = vec![stale, launch(&mut sketch, "mine", 2, 11, &[])];
    replay(&mut sketch, nodes);
    let made = Call {
        object: LOW,
        size: MIB,
        ..sketch.call(Kind::Alloc, 4)
    };
    let freed = Some(sketch.call(Kind::Free, 20));
    sketch.fault(700).memory.push(Allocation { made, freed });
    sketch.diagnose().expect(Code::UseAfterFree, Error, 10);
}

fn dumping() -> Sketch {
    let mut sketch = Sketch::killed();
    sketch.run.settings.dump_on_fault = true;
    (sketch.process.settings).insert("CUDA_ENABLE_COREDUMP_ON_EXCEPTION".into(), "1".into());
    sketch
}

#[test]
fn a_dump_that_is_being_gathered_is_no_hang_while_it_goes_on() {
    let mut sketch = dumping();
    sketch.queue_kernel("fill", 2, 10);
    sketch.wait(Kind::StreamSync, 2, 11);
    sketch.process.dumper_busy_ns = Some(NOW);
    sketch.diagnose().expect_none();
    sketch.process.dumper_busy_ns = Some(THEN);
    sketch.diagnose().expect(Code::KernelHang, Error, 10);
}

#[test]
fn a_dump_that_names_no_kernel_leaves_the_assert_and_its_node() {
    let mut sketch = dumping();
    let nodes = ["triton_poi_fused_add_0", "triton_poi_fused_embedding_1"];
    let nodes = Vec::from_iter(
        (10..)
            .zip(nodes)
            .map(|(line, name)| torch_node(&mut sketch, name, line)),
    );
    replay(&mut sketch, nodes);
    sketch.fault(710).pending.queues[0].stream = 0;
    let mut device = cuwhy_coredump::Device::default();
    device.fault = Some(Default::default());
    sketch
        .process
        .dump
        .get_or_insert_default()
        .devices
        .push(device);
    sketch.diagnose().expect(Code::DeviceAssert, Error, 11);
}
