//! Dumps built around real cubins. The offsets are those that `nvdisasm` lists.

use cuwhy_coredump::WarpState::{AtBarrier, AtWarpSync, Running};
use cuwhy_coredump::{Device, FaultKind, read};

use crate::builder::{CURRENT, FUTURE, Gpu, Module, OLD, Warp, dump};
use crate::{assert_places, stack};

const CALLED: &str = "_Z6calledPViPi";
const AWAITING: &str = "peek:3 spin:7 await:11 called:15";

/// A cubin, and in it: the function `await`, the load there, the call to it and the barrier.
const BUILDS: [(&str, &str, u64, u64, u64); 3] = [
    (
        "calls-lineinfo.cubin",
        "$_Z6calledPViPi$_Z5awaitPVi",
        0x50,
        0x60,
        0x90,
    ),
    ("calls-debug.cubin", "_Z5awaitPVi", 0x160, 0x1c0, 0x1f0),
    ("calls-linked.cubin", "_Z5awaitPVi$3", 0x30, 0x90, 0xb0),
];

/// For each way to build, a block with one warp in a called function and two at the barrier.
pub fn hung_gpus() -> [Gpu; 3] {
    BUILDS.map(|(name, callee, load, call, barrier)| {
        let module = Module::load(name);
        let looping = Warp::at(&[module.at(callee, load), module.at(CALLED, call + 16)]);
        let waiting = Warp::at(&[module.at(CALLED, barrier + 16)]);
        gpu(&module, CALLED, vec![looping, waiting.clone(), waiting])
    })
}

fn gpu(module: &Module, kernel: &str, warps: Vec<Warp>) -> Gpu {
    Gpu {
        cubin: module.bytes.clone(),
        grids: vec![(module.at(kernel, 0), warps)],
        error: None,
    }
}

fn device(gpu: Gpu) -> Device {
    read(&dump(&[gpu], CURRENT)).unwrap().devices.remove(0)
}

#[test]
fn calls_lead_to_the_kernels_line_on_every_device_and_driver() {
    for driver in [OLD, CURRENT, FUTURE] {
        let devices = read(&dump(&hung_gpus(), driver)).unwrap().devices;
        assert_eq!(devices.len(), 3);
        for (index, (device, build)) in (0..).zip(devices.iter().zip(BUILDS)) {
            assert_eq!((device.index, &*device.name), (index, "Test GPU"));
            let kernel = &device.kernels[0];
            assert_places(
                kernel,
                &[(Running, 1, AWAITING), (AtBarrier, 2, "called:16")],
            );
            assert_eq!(kernel.places[0].offset, build.3);
        }
    }
}

#[test]
fn kernels_that_run_at_once_stay_apart() {
    let module = Module::load("calls-lineinfo.cubin");
    let [mut both, ..] = hung_gpus();
    let warps = [0x30, 0x30, 0x40].map(|offset| Warp::at(&[module.at("inlined", offset)]));
    both.grids.push((module.at("inlined", 0), warps.into()));
    let [first, second] = &device(both).kernels.try_into().unwrap();
    assert_eq!(
        (&*first.name, first.grid_id),
        ("called(int volatile*, int*)", Some(1))
    );
    assert_eq!((&*second.name, second.grid_id), ("inlined", Some(2)));
    assert_places(second, &[(Running, 3, "peek:3 spin:7 inlined:22")]);
}

#[test]
fn a_barrier_that_every_warp_has_reached_holds_nobody() {
    let module = Module::load("spin.cubin");
    // After the first and after the second barrier of the loop.
    let warps = [0x90, 0x190].map(|offset| Warp::at(&[module.at("locked_sum", offset)]));
    let kernel = &device(gpu(&module, "locked_sum", warps.into())).kernels[0];
    assert_places(kernel, &[(Running, 2, "locked_sum:9 locked_sum:15")]);
}

#[test]
fn a_triton_lock_has_one_thread_that_spins() {
    let module = Module::load("spin.cubin");
    let at = |offset| module.at("locked_sum", offset);
    let mut diverged = Warp::at(&[at(0x150)]);
    diverged.threads[1].stack = vec![at(0x170)];
    diverged.threads[1].blocked = true;
    let gpus = [gpu(
        &module,
        "locked_sum",
        vec![diverged, Warp::at(&[at(0x190)])],
    )];
    for driver in [OLD, CURRENT] {
        let kernel = &read(&dump(&gpus, driver)).unwrap().devices[0].kernels[0];
        // Triton gives an inlined function its kernel's name.
        let line = "locked_sum:9 locked_sum:15";
        assert_places(
            kernel,
            &[
                (Running, 1, line),
                (AtBarrier, 1, line),
                (AtWarpSync, 1, line),
            ],
        );
        assert_eq!(kernel.places[0].frames[1].file, "/source/spin.py");
        assert_eq!(kernel.resident_warps, 2);
    }
}

#[test]
fn a_trap_is_a_fault_with_or_without_an_exception_code() {
    let module = Module::load("calls-lineinfo.cubin");
    let after_trap = Warp::at(&[module.at(CALLED, 0xe0)]);
    assert_eq!(
        device(gpu(&module, CALLED, vec![after_trap.clone()])).fault,
        None
    );

    let (mut stopped, mut raised) = (after_trap.clone(), after_trap);
    stopped.broken = true;
    raised.error_pc = Some(module.at(CALLED, 0xd0));
    raised.threads[0].exception = 4;
    for warp in [stopped, raised] {
        let fault = device(gpu(&module, CALLED, vec![warp])).fault.unwrap();
        assert_eq!(fault.kind, FaultKind::Trap);
        assert_eq!(stack(&fault.place.unwrap()), "called:17");
    }
}

#[test]
fn a_fault_in_a_called_function_has_the_whole_stack() {
    for mut gpu in hung_gpus() {
        let warp = &mut gpu.grids[0].1[0];
        warp.error_pc = Some(warp.threads[1].stack[0]);
        warp.threads[1].stack[0] += 32;
        warp.threads[1].exception = 6;
        let fault = device(gpu).fault.unwrap();
        assert_eq!(fault.kind, FaultKind::MisalignedAddress);
        assert_eq!(fault.thread, Some([1, 0, 0]));
        assert_eq!(stack(&fault.place.unwrap()), AWAITING);
    }
}

#[test]
fn a_departed_warps_fault_is_not_blamed_on_a_bystander() {
    let module = Module::load("calls-lineinfo.cubin");
    let mut gpu = gpu(
        &module,
        "inlined",
        vec![Warp::at(&[module.at("inlined", 0x30)])],
    );
    gpu.error = Some((14, module.at(CALLED, 0xf0)));
    let device = device(gpu);
    let fault = device.fault.unwrap();
    let kernel = &device.kernels[fault.kernel.unwrap()];
    assert_eq!((&*kernel.symbol, kernel.grid_id), (CALLED, None));
    assert_eq!(stack(&fault.place.unwrap()), "called:18");
}

#[test]
fn a_dump_without_its_code_still_counts_warps() {
    let [mut gpu, ..] = hung_gpus();
    gpu.cubin.truncate(100);
    let kernel = &device(gpu).kernels[0];
    assert_eq!((&*kernel.symbol, kernel.has_lines), ("", false));
    assert_places(kernel, &[(Running, 3, "")]);
}
