//! Misses and faults.

use super::samples::{ADD, CRASH, STALL};
use super::*;

#[test]
fn a_miss_names_the_device_the_job_the_kernel_and_the_line() -> Result<()> {
    let (runtime, gpus) = scripted(2);
    let (device, mut data) = (runtime.device(), Buffer::from_slice(&runtime, &[1])?);
    gpus.script(0).stalling = true;
    let (job, line) = (device.job("track").deadline(SHORT), line!() + 1);
    let result = job.run(&mut data, |job, data| {
        // A streak shares events, and must not be blamed for what follows it.
        (0..50).try_for_each(|_| job.launch(&ADD, 1, (data, 1)))?;
        job.launch(&STALL, 1, (data, 0))?;
        job.launch(&ADD, 1, (data, 100))
    });
    let error = expect_error(result, ErrorKind::Deadline, "no progress for 200ms");
    let named = (error.device(), error.job(), error.kernel());
    assert_eq!(
        named,
        (Some("GPU 0 (Scripted)"), Some("track"), Some("stall"))
    );
    assert!(
        error.to_string().contains(&format!("{}:{line}", file!())),
        "{error}"
    );

    expect_error(device.run((), |_, ()| Ok(())), ErrorKind::Busy, "`stall`");
    expect_error(data.read(), ErrorKind::Busy, "until that job ends");
    assert_eq!(runtime.devices()[1].run((), |_, ()| Ok(7))?, 7);

    gpus.script(0).stalling = false;
    eventually(|| device.status().is_ok());
    assert_eq!(data.read()?, [152]);
    Ok(())
}

#[test]
fn a_worker_stuck_in_the_driver_misses_too_and_so_does_its_queue() -> Result<()> {
    let (runtime, gpus) = scripted(1);
    let device = runtime.device();
    let (mut input, mut output) = (
        Buffer::from_slice(&runtime, &[1u32])?,
        Buffer::zeroed(&runtime, 1),
    );
    gpus.script(0).stuck_in = Some("copy");
    let (send, receive) = mpsc::channel();
    let result =
        device
            .job("copy")
            .deadline(SHORT)
            .run((&input, &mut output), move |job, (from, to)| {
                send.send(job.device().submit(|_| Ok(()))).unwrap();
                job.copy(from, to)
            });
    expect_error(
        result,
        ErrorKind::Deadline,
        "a copy to the device has not returned",
    );
    expect_error(
        receive.recv().unwrap().wait(),
        ErrorKind::Busy,
        "job `copy`",
    );

    assert_eq!(input.read()?, [1]);
    expect_error(input.write(), ErrorKind::Busy, "still reads this buffer");
    expect_error(output.read(), ErrorKind::Deadline, "contents are lost");
    for buffer in [&mut input, &mut output] {
        buffer.overwrite()?[0] = 5;
        assert_eq!(buffer.read()?, [5]);
    }
    gpus.script(0).stuck_in = None;
    eventually(|| device.status().is_ok());
    assert_eq!((input.read()?, output.read()?), (&[5][..], &[5][..]));
    Ok(())
}

#[test]
fn reads_allocations_and_closing_have_deadlines() -> Result<()> {
    let gpus = Gpus::new(1);
    let runtime = gpus.open(Runtime::builder().deadline(3 * SHORT));
    let recover = || {
        gpus.script(0).stuck_in = None;
        eventually(|| runtime.device().status().is_ok());
    };
    let mut data = Buffer::zeroed(&runtime, 1);
    runtime
        .device()
        .run(&mut data, |job, data| job.launch(&ADD, 1, (data, 3)))?;

    gpus.script(0).stuck_in = Some("copy");
    let error = expect_error(data.read(), ErrorKind::Deadline, "a copy to the host");
    assert_eq!(error.submitted_at().unwrap().file(), file!());
    recover();
    assert_eq!(data.read()?, [3]);

    gpus.script(0).stuck_in = Some("allocate");
    expect_error(
        Buffer::from_slice(&runtime, &[0u8; 9999]),
        ErrorKind::Deadline,
        "allocating",
    );
    recover();

    gpus.script(0).stuck_in = Some("close");
    drop((data, runtime));
    assert!(!gpus.script(0).closed);
    gpus.script(0).stuck_in = None;
    eventually(|| gpus.script(0).closed);
    Ok(())
}

#[test]
fn memory_that_a_late_kernel_may_touch_is_not_freed_until_it_ends() {
    let (runtime, gpus) = scripted(1);
    gpus.script(0).stalling = true;
    let job = runtime.device().job("late").deadline(SHORT);
    let result = job.run((), |job, ()| {
        job.launch(&STALL, 1, (&mut Buffer::zeroed(job, 1), 0))
    });
    expect_error(result, ErrorKind::Deadline, "`stall`");
    expect_error(runtime.device().trim(), ErrorKind::Busy, "`stall`");
    drop(runtime);
    assert_eq!(gpus.script(0).frees, 0);

    gpus.script(0).stalling = false;
    eventually(|| gpus.script(0).closed);
    assert_eq!(gpus.script(0).device_bytes, 0);
}

#[test]
fn progress_renews_the_deadline_and_queueing_does_not_use_it_up() -> Result<()> {
    let (runtime, _) = scripted(1);
    let job = || runtime.device().job("slow").deadline(3 * SHORT);
    let slow = job().submit(|job| {
        let mut data = Buffer::zeroed(job, 1);
        for _ in 0..25 {
            job.launch(&ADD, 1, (&mut data, 1))?;
            std::thread::sleep(SHORT / 5);
        }
        Ok(data.read()?[0])
    });
    let queued = job().submit(|_| Ok(1));
    assert_eq!((queued.wait()?, slow.wait()?), (1, 25));
    Ok(())
}

#[test]
fn a_twin_that_hangs_is_named() {
    let (runtime, (release, released)) = (open("cpu"), mpsc::channel::<()>());
    let released = std::sync::Mutex::new(released);
    let hang = samples::MODULE.kernel::<()>("crash");
    let hang = hang.twin(move |_, ()| lock(&released).recv().map_err(Error::other));
    // SAFETY: it has no parameters, and touches nothing.
    let hang = unsafe { hang.declare() };
    let job = runtime.device().job("hang").deadline(SHORT);
    let result = job.run(&hang, |job, hang| job.launch(hang, 1, ()));
    expect_error(
        result,
        ErrorKind::Deadline,
        "the launch of `crash` has not returned",
    );
    drop(release);
    eventually(|| runtime.device().status().is_ok());
}

/// `bystander` has a context of its own.
pub fn survive_a_fault(runtime: &Runtime, bystander: &Device) -> Result<()> {
    let device = runtime.device();
    let (mut input, mut output) = (
        Buffer::from_slice(runtime, &[1, 2])?,
        Buffer::zeroed(runtime, 2),
    );
    let result = device
        .job("convert")
        .run((&input, &mut output), |job, (input, output)| {
            job.copy(input, output)?;
            job.synchronize()?;
            job.launch(&CRASH, 1, ())?;
            job.launch(&ADD, 2, (output, 1))
        });
    let error = expect_error(result, ErrorKind::Fault, "also unfinished: `add`");
    assert_eq!(
        (error.kernel(), error.job()),
        (Some("crash"), Some("convert"))
    );
    assert!(error.driver_code().is_some());

    expect_error(
        device.run((), |_, ()| Ok(())),
        ErrorKind::Fault,
        "job `convert`",
    );
    expect_error(output.read(), ErrorKind::Fault, "`crash`");
    expect_error(runtime.finish(), ErrorKind::Fault, "`crash`");
    assert_eq!(input.read()?, [1, 2]);
    input.write()?[0] = 3;
    bystander.run(&mut input, |job, input| job.launch(&ADD, 2, (input, 1)))?;
    assert_eq!(input.read()?, [4, 3]);
    assert_eq!(
        Buffer::from_slice(runtime, &[7u8; 70_000])?.read()?[69_999],
        7
    );
    let takers = runtime.spread(0..1, |job, work| Ok((work.take(1), job.device().clone())));
    assert_eq!(takers.wait()?, [(Some(0..1), bystander.clone())]);
    Ok(())
}

#[test]
fn a_fault_is_for_good_and_spares_host_copies_and_other_gpus() -> Result<()> {
    let (runtime, gpus) = scripted(2);
    survive_a_fault(&runtime, &runtime.devices()[1])?;
    drop(runtime);
    assert_eq!(gpus.script(0).frees, 0);
    Ok(())
}

#[test]
fn a_host_copy_that_a_stuck_device_still_reads_can_be_changed() -> Result<()> {
    let (runtime, gpus) = scripted(1);
    let mut data = Buffer::from_slice(&runtime, &[1, 2])?;
    gpus.script(0).stuck_in = Some("query");
    let job = runtime.device().job("upload").deadline(SHORT);
    expect_error(
        job.run(&data, |job, data| job.upload(data)),
        ErrorKind::Deadline,
        "a copy",
    );
    data.write()?[0] = 9;
    gpus.script(0).stuck_in = None;
    eventually(|| runtime.device().status().is_ok());
    runtime
        .device()
        .run(&mut data, |job, data| job.launch(&ADD, 2, (data, 1)))?;
    assert_eq!(data.read()?, [10, 3]);
    Ok(())
}
