//! Dumps that a driver wrote.

use cuwhy_coredump::WarpState::{AtBarrier, Running};
use cuwhy_coredump::{Device, Dump, Error, FaultKind, is_gpu_dump, read};

use crate::{assert_places, fixture, stack};

fn device(name: &str) -> Device {
    let [device] = read(&fixture(name)).unwrap().devices.try_into().unwrap();
    device
}

#[test]
fn a_hang_tells_looping_warps_from_waiting_ones() {
    let device = device("hang.core");
    assert_eq!(device.name, "NVIDIA H100 80GB HBM3");
    assert_eq!(device.architecture, "sm_90");
    assert_eq!(device.fault, None);
    let [kernel] = &device.kernels.try_into().unwrap();
    assert_places(
        kernel,
        &[
            (Running, 4, "wait_for_flag:16"),
            (AtBarrier, 28, "wait_for_flag:18"),
        ],
    );
    assert_eq!(kernel.places[0].frames[0].file, "/src/faults.cu");
    assert_eq!(kernel.symbol, "_Z13wait_for_flagPViPfy");
    assert_eq!(
        kernel.name,
        "wait_for_flag(int volatile*, float*, unsigned long long)"
    );
    assert_eq!(
        (kernel.grid, kernel.block),
        (Some([4, 1, 1]), Some([256, 1, 1]))
    );
    assert_eq!((kernel.resident_blocks, kernel.resident_warps), (4, 32));
    assert_eq!(kernel.parameters[16..], 6_000_000_000u64.to_le_bytes());
}

#[test]
fn a_loop_is_one_place_wherever_its_warps_stopped() {
    const ENTRY: u64 = 0x7f17_1f7a_c200;
    let mut bytes = fixture("hang.core");
    let in_loop = [(ENTRY + 0xd0).to_le_bytes(), 0xd0u64.to_le_bytes()].concat();
    let lanes: Vec<_> = (0..bytes.len())
        .filter(|&at| bytes[at..].starts_with(&in_loop))
        .collect();
    // The load, a YIELD that the line table puts before the loop, the inlined call, and the branch.
    for (warp, offset) in lanes.chunks(32).zip([0x90, 0xa0, 0xb0, 0x110]) {
        for &lane in warp {
            bytes[lane..lane + 8].copy_from_slice(&(ENTRY + offset).to_le_bytes());
        }
    }
    let kernel = &read(&bytes).unwrap().devices[0].kernels[0];
    assert_places(
        kernel,
        &[
            (Running, 4, "nanos:8 wait_for_flag:16"),
            (AtBarrier, 28, "wait_for_flag:18"),
        ],
    );
    assert_eq!(kernel.places[0].inner_frames, kernel.places[0].frames[..1]);
}

#[test]
fn an_illegal_load_names_its_line_and_block() {
    let device = device("illegal-load.core");
    let fault = device.fault.unwrap();
    assert_eq!(fault.kind, FaultKind::IllegalAddress);
    assert_eq!(stack(&fault.place.unwrap()), "gather:30");
    assert_eq!(fault.block, Some([2, 0, 0]));
    assert_eq!(device.kernels[fault.kernel.unwrap()].grid, Some([8, 1, 1]));
}

#[test]
fn an_illegal_store_is_found_when_no_warp_is_left() {
    let device = device("illegal-store.core");
    let fault = device.fault.unwrap();
    assert_eq!(fault.kind, FaultKind::IllegalAddress);
    assert_eq!(stack(&fault.place.unwrap()), "scatter:25");
    assert_eq!((fault.block, fault.thread), (None, None));
    let kernel = &device.kernels[fault.kernel.unwrap()];
    assert_eq!(kernel.name, "scatter(float*, long long)");
    assert_eq!((kernel.grid_id, kernel.has_lines), (None, true));
}

#[test]
fn an_assert_names_its_own_line_and_thread() {
    let fault = device("assert.core").fault.unwrap();
    assert_eq!(fault.kind, FaultKind::Assert);
    assert_eq!(stack(&fault.place.unwrap()), "check_index:34");
    assert_eq!(fault.thread, Some([7, 0, 0]));
}

#[test]
fn a_kernel_without_lines_has_a_name_and_an_offset() {
    let device = device("torch-assert.core");
    let fault = device.fault.unwrap();
    assert_eq!(fault.kind, FaultKind::Assert);
    let kernel = &device.kernels[fault.kernel.unwrap()];
    assert!(
        kernel
            .name
            .contains("nll_loss_forward_reduce_cuda_kernel_2d<float, float, long>(")
    );
    assert!(!kernel.has_lines);
    let place = fault.place.unwrap();
    assert_eq!((place.offset, place.frames), (0x770, vec![]));
}

#[test]
fn a_truncated_dump_says_how_to_get_a_whole_one() {
    let bytes = fixture("truncated.core");
    assert!(is_gpu_dump(&bytes[..20]));
    let message = read(&bytes).unwrap_err().to_string();
    assert!(
        message.contains("the driver broke off while writing"),
        "{message}"
    );
    assert!(message.contains("skip_constbank_memory"), "{message}");
}

#[test]
fn other_files_are_not_dumps() {
    let mut cpu_dump = fixture("assert.core");
    cpu_dump[18] = 62;
    for bytes in [vec![], b"text".to_vec(), fixture("spin.cubin"), cpu_dump] {
        assert_eq!(read(&bytes), Err(Error::NotAGpuDump));
    }
}

#[test]
fn a_summary_survives_json() {
    let dump = read(&fixture("illegal-load.core")).unwrap();
    let json = serde_json::to_string(&dump).unwrap();
    assert!(json.contains(r#""kind":"illegal-address""#));
    assert_eq!(serde_json::from_str::<Dump>(&json).unwrap(), dump);
}

#[test]
fn a_loop_that_starts_on_the_line_before_it_gets_its_own_line() {
    let device = device("inherited-line.core");
    assert_places(&device.kernels[0], &[(Running, 4, "wait_for_flag:10")]);
}
