//! Reuse of memory.

use super::samples::{ADD, TRIPLE};
use super::*;

#[test]
fn a_steady_loop_makes_no_driver_allocation() -> Result<()> {
    let (runtime, _) = scripted(1);
    let frame = |value: u32| {
        let input = Buffer::from_slice(&runtime, &[value; 5000])?;
        let output = runtime.device().submit(move |job| {
            let mut output = Buffer::zeroed(job, 5000);
            // Each scratch buffer is dropped while its kernels are still queued.
            for _ in 0..300 {
                let mut scratch = Buffer::zeroed(job, 5000);
                job.launch(&TRIPLE, 5000, (&input, &mut scratch))?;
                job.copy_range(&scratch, 0..1, &mut output, 0)?;
            }
            Ok(output)
        });
        assert_eq!(output.wait()?.read()?[..2], [3 * value, 0]);
        Ok::<_, Error>(runtime.counters())
    };
    let first = frame(1)?;
    assert_eq!(first.driver_allocations, 4);
    for value in 2..6 {
        let since = frame(value)? - first;
        assert_eq!((since.driver_allocations, since.driver_frees), (0, 0));
    }
    Ok(())
}

#[test]
fn a_full_device_empties_its_pool_before_it_gives_up() -> Result<()> {
    let (runtime, gpus) = scripted(1);
    gpus.script(0).device_bytes_limit = Some(100_000);
    let touch = |len| {
        runtime.device().run((), move |job, ()| {
            job.launch(&ADD, len, (&mut Buffer::zeroed(job, len), 1))
        })
    };
    touch(15_000)?;
    touch(20_000)?;
    expect_error(
        touch(30_000),
        ErrorKind::OutOfMemory,
        "could not allocate 120000 bytes",
    );
    touch(10)?;
    runtime.device().trim()?;
    assert_eq!(gpus.script(0).device_bytes, 0);
    Ok(())
}

#[test]
fn absurd_sizes_are_errors() {
    let runtime = open("cpu");
    for len in [usize::MAX, usize::MAX / 8, 1 << 55] {
        expect_error(
            Buffer::<u32>::zeroed(&runtime, len).read(),
            ErrorKind::OutOfMemory,
            "could not",
        );
        expect_error(
            Image::<u8>::zeroed(&runtime, len, len).read(),
            ErrorKind::OutOfMemory,
            "could not",
        );
    }
}

#[test]
fn a_buffer_outlives_its_runtime_and_then_all_is_freed() -> Result<()> {
    let (runtime, gpus) = scripted(1);
    let mut data = Buffer::zeroed(&runtime, 2);
    runtime
        .device()
        .run(&mut data, |job, data| job.launch(&ADD, 2, (data, 8)))?;
    drop(runtime);
    assert_eq!(data.read()?, [8, 8]);
    drop(data);
    let script = gpus.script(0);
    assert!(script.closed && script.device_bytes == 0);
    Ok(())
}
