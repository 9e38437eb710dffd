//! Order, panics, deadlocks, awaiting and choosing devices.

use std::sync::{Barrier, Mutex};
use std::task::{Context, Poll, Wake};

use super::*;

/// An executor that polls only when it is woken.
pub fn block_on<F: Future + Unpin>(mut future: F) -> F::Output {
    struct Signal(mpsc::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.send(()).ok();
        }
    }
    let (signal, woken) = mpsc::channel();
    let waker = Arc::new(Signal(signal)).into();
    loop {
        match std::pin::Pin::new(&mut future).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.recv_timeout(Duration::from_secs(20)).unwrap(),
        }
    }
}

#[test]
fn jobs_run_in_order_on_one_thread_and_a_drop_waits_for_them() {
    let (runtime, log) = (open("cpu"), Arc::new(Mutex::new(Vec::new())));
    for index in 0..200 {
        let log = log.clone();
        drop(runtime.device().submit(move |_| {
            lock(&log).push((index, std::thread::current().id()));
            Ok(())
        }));
    }
    drop(runtime);
    let log = lock(&log);
    assert_eq!(
        *log,
        (0..200).map(|index| (index, log[0].1)).collect::<Vec<_>>()
    );
}

#[test]
fn awaiting_gives_results_and_misses() -> Result<()> {
    let runtime = open("cpu");
    let release = occupy(runtime.device());
    let handle = runtime.device().submit(|_| Ok(5));
    assert!(!handle.wait_timeout(Duration::from_millis(2)));
    drop(release);
    assert_eq!(block_on(handle)?, 5);

    let (_release, released) = mpsc::channel::<()>();
    let stuck = runtime
        .device()
        .job("stuck")
        .deadline(SHORT)
        .submit(move |_| Ok(released.recv()));
    expect_error(
        block_on(stuck),
        ErrorKind::Deadline,
        "the job has not returned",
    );
    Ok(())
}

#[test]
fn a_panic_stays_in_its_job_and_lent_data_comes_back() -> Result<()> {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a drop");
        }
    }
    let runtime = open("cpu");
    let (device, mut data) = (runtime.device(), Buffer::from_slice(&runtime, &[4u8])?);
    let result = device.run(&mut data, |_, data| Ok(data.read()?[1]));
    let error = expect_error(result, ErrorKind::Panic, "index out of bounds");
    assert!(
        error
            .job()
            .unwrap()
            .ends_with("a_panic_stays_in_its_job_and_lent_data_comes_back")
    );
    let release = occupy(device);
    drop(device.submit(|_| Ok(Bomb)));
    drop(release);
    assert_eq!(device.run(&data, |_, data| Ok(data.read()?[0]))?, 4);
    Ok(())
}

#[test]
fn a_job_may_submit_to_its_own_worker_but_not_wait_for_it() -> Result<()> {
    let runtime = open("cpu");
    let device = runtime.device();
    assert_eq!(
        device
            .run((), |job, ()| Ok(job.device().submit(|_| Ok(2))))?
            .wait()?,
        2
    );
    let waited = device.run((), |job, ()| job.device().run((), |_, ()| Ok(())));
    expect_error(waited, ErrorKind::Deadlock, "would never end");
    let awaited = device.run((), |job, ()| block_on(job.device().submit(|_| Ok(()))));
    expect_error(awaited, ErrorKind::Deadlock, "would never end");
    runtime.finish()
}

#[test]
fn in_a_circle_of_waiting_workers_exactly_one_wait_fails() {
    for (names, count) in [("cpu,cpu", 2), ("cpu,cpu,cpu", 3)] {
        let (runtime, all_running) = (open(names), Arc::new(Barrier::new(count)));
        let devices = runtime.devices();
        let handles = (0..count).map(|index| {
            let (next, all_running) = (devices[(index + 1) % count].clone(), all_running.clone());
            devices[index].submit(move |_| {
                all_running.wait();
                next.run((), |_, ()| Ok(()))
            })
        });
        let results = handles.collect::<Vec<_>>().into_iter().map(Handle::wait);
        let failures: Vec<_> = results
            .filter_map(Result::err)
            .map(|error| error.kind())
            .collect();
        assert_eq!(failures, [ErrorKind::Deadlock]);
    }
}

#[test]
fn two_jobs_may_read_what_the_other_device_holds() -> Result<()> {
    let runtime = Gpus::new(2).open(Runtime::builder().peer_copies(false));
    let (both_running, mut handles, mut held) = (Arc::new(Barrier::new(2)), Vec::new(), Vec::new());
    for device in runtime.devices() {
        let mut data = Buffer::zeroed(device, 1);
        device.run(&mut data, |job, data| {
            job.launch(&samples::ADD, 1, (data, 1))
        })?;
        held.push(data);
    }
    for device in runtime.devices() {
        let (mut data, both_running) = (held.pop().unwrap(), both_running.clone());
        handles.push(device.submit(move |job| {
            both_running.wait();
            job.launch(&samples::ADD, 1, (&mut data, 1))?;
            both_running.wait();
            Ok(data.read()?[0])
        }));
    }
    assert_eq!(
        handles
            .into_iter()
            .map(Handle::wait)
            .collect::<Result<Vec<_>>>()?,
        [2, 2]
    );
    Ok(())
}

#[test]
fn no_error_goes_unseen() -> Result<()> {
    let runtime = open("cpu");
    let bad_launch = |job: &Job| job.launch(&samples::CRASH, Shape::grid(1).block(50_000), ());
    let ignored = runtime
        .device()
        .run((), move |job, ()| Ok(bad_launch(job).ok()));
    expect_error(ignored, ErrorKind::Invalid, "the job ignored this error");

    let handled = runtime.device().run((), move |job, ()| {
        Ok(bad_launch(job).ok().is_none() && job.take_error().is_some())
    });
    assert!(handled?);

    drop(
        runtime
            .device()
            .submit(|_| Err::<(), _>(std::io::Error::other("planted").into())),
    );
    let error = expect_error(runtime.finish(), ErrorKind::Other, "planted");
    assert!(error.downcast_ref::<std::io::Error>().is_some());
    runtime.finish()
}

#[test]
fn modules_load_at_start_up_and_only_once() -> Result<()> {
    let (runtime, gpus) = scripted(2);
    assert_eq!([0, 1].map(|index| gpus.script(index).loads), [1, 1]);
    assert_eq!(runtime.counters(), Counters::default());
    runtime.load(&samples::MODULE)?;
    runtime.device().run((), |job, ()| {
        job.launch(&samples::ADD, 1, (&mut Buffer::zeroed(job, 1), 1))
    })?;
    assert_eq!(gpus.script(0).loads, 1);
    Ok(())
}

#[test]
fn without_cuda_auto_says_why_it_chose_the_cpu_and_cuda_by_name_fails() -> Result<()> {
    let runtime = Runtime::builder().quiet().build()?;
    let by_name = |name: &str| Runtime::builder().devices(name.parse()?).build();
    assert_eq!(
        runtime.fallback_reason().is_none(),
        runtime.device().info().is_gpu()
    );
    if let Some(why) = runtime.fallback_reason() {
        assert!(why.to_string().starts_with("CUDA is not available: "));
        expect_error(by_name("cuda"), ErrorKind::Unavailable, &why.to_string());
    }
    expect_error(by_name("cuda:99"), ErrorKind::Unavailable, "");
    expect_error(
        by_name("cuda:x"),
        ErrorKind::Invalid,
        "use auto, cpu, cuda or cuda:N",
    );
    assert_eq!("CUDA:1, cpu".parse::<Devices>()?.to_string(), "cuda:1,cpu");
    Ok(())
}
