//! Slices, cancellation and spreading.

use std::ops::Range;

use super::*;

/// With no budget at all, slices stay small.
fn tiny() -> Slicer {
    Slicer::new(Duration::ZERO).granule(7)
}

fn collect_slices(job: &Job, work: &Work) -> Result<Vec<Range<u64>>> {
    let mut seen = Vec::new();
    job.sliced(work, &mut tiny(), |range| {
        seen.push(range);
        Ok(())
    })?;
    Ok(seen)
}

#[test]
fn a_spread_hands_out_every_item_once() -> Result<()> {
    let runtime = open("cpu,cpu,cpu");
    let spread = runtime.spread(5..1005, collect_slices);
    eventually(|| spread.wait_timeout(Duration::from_millis(1)));
    assert_eq!(
        spread.progress(),
        Progress {
            done: 1000,
            total: 1000
        }
    );
    let shares = workers::block_on(spread)?;
    assert_eq!(shares.len(), 3);
    let mut items: Vec<_> = shares.into_iter().flatten().flatten().collect();
    items.sort();
    assert!(items.into_iter().eq(5..1005));
    Ok(())
}

#[test]
fn a_spread_fails_as_a_whole() {
    let runtime = open("cpu,cpu");
    let failing = runtime.devices()[1].clone();
    let endless = runtime.spread(0..u64::MAX, move |job, work| {
        match *job.device() == failing {
            true => Err(Error::other("planted")),
            false => job.sliced(work, &mut Slicer::default(), |_| Ok(())),
        }
    });
    expect_error(endless.wait(), ErrorKind::Other, "planted");
    expect_error(
        runtime.spread(0..9, |_, _| Ok(())).wait(),
        ErrorKind::Invalid,
        "0..9",
    );
}

#[test]
fn between_slices_come_progress_other_jobs_and_cancellation() -> Result<()> {
    let runtime = open("cpu");
    let endless = runtime.device().submit(|job| {
        job.sliced(0..u64::MAX, &mut tiny(), |range| {
            std::thread::sleep(Duration::from_micros(100 * (range.end - range.start)));
            Ok(())
        })
    });
    eventually(|| endless.progress().done > 0);
    assert_eq!(runtime.device().run((), |_, ()| Ok(1))?, 1);
    assert!(!endless.is_finished());
    endless.cancel();
    expect_error(endless.wait(), ErrorKind::Cancelled, "cancelled");
    Ok(())
}

#[test]
fn an_exclusive_slicer_lets_no_job_in() -> Result<()> {
    let overtaken = open("cpu").device().run((), |job, ()| {
        let other = job.device().submit(|_| Ok(()));
        job.sliced(0..100, &mut tiny().exclusive(), |_| Ok(()))?;
        Ok(other.is_finished())
    });
    assert!(!overtaken?);
    Ok(())
}

#[test]
fn a_job_that_is_cancelled_in_the_queue_never_runs() -> Result<()> {
    let (runtime, (ran, has_run)) = (open("cpu"), mpsc::channel());
    let release = occupy(runtime.device());
    let queued = runtime.device().submit(move |_| Ok(ran.send(())));
    queued.cancel();
    expect_error(queued.wait(), ErrorKind::Cancelled, "cancelled");
    drop(release);
    assert!(has_run.recv().is_err());
    runtime.finish()
}

#[test]
fn a_job_between_slices_cannot_change_this_jobs_constants() -> Result<()> {
    let (runtime, gpus) = scripted(1);
    runtime.device().run((), |job, ()| {
        let set = |job: &Job, value: f32| job.set_constant(&samples::MODULE, "levels", &[value; 2]);
        set(job, 1.0)?;
        let other = job.device().submit(move |job| set(job, 2.0));
        job.checkpoint()?;
        other.wait()
    })?;
    // SAFETY: the constant has these 8 bytes, and the device is idle.
    assert_eq!(unsafe { *(gpus.0[0].levels as *const [f32; 2]) }, [1.0; 2]);
    Ok(())
}
