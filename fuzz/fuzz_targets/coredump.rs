//! Any bytes give a summary that keeps its promises, or an error.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(dump) = cuwhy_coredump::read(bytes) else {
        return;
    };
    for device in dump.devices {
        if let Some(kernel) = device.fault.and_then(|fault| fault.kernel) {
            assert!(kernel < device.kernels.len());
        }
        for kernel in device.kernels {
            for place in kernel.places {
                assert!((1..=kernel.resident_warps).contains(&place.warps));
                assert!(kernel.has_lines || place.frames.is_empty());
            }
        }
    }
});
