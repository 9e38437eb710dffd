//! Speed and accuracy beside OpenCV, on the photographs of `peers.py`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cuwhy_runtime::Image;
use cuwhy_workloads::track::{DeviceTracker, Options, Status, Tracker};

use crate::{Bench, median, micros, row, timed};

const WIDTH: usize = 1920;
const HEIGHT: usize = 1080;
const ROUNDS: usize = 101;

pub fn run(bench: &Bench) -> Result<()> {
    let (frames, points) = (
        bench.load::<u8>("frames")?,
        bench.load::<[f32; 2]>("points")?,
    );
    let devices = std::slice::from_ref(&bench.device);
    let mut tracker = Tracker::new(devices, WIDTH, HEIGHT, Options::default())?;
    let mut in_job = Some(DeviceTracker::new(
        &bench.device,
        WIDTH,
        HEIGHT,
        Options::default(),
    )?);
    let (mut times, mut found, starts) = (
        [Vec::new(), Vec::new()],
        Vec::new(),
        Arc::new(points.clone()),
    );
    // New images are only on the host. Both are taken in, as OpenCV builds both pyramids.
    let images = || -> Result<_> {
        let image = |pixels| Image::from_slice(&bench.device, WIDTH, HEIGHT, pixels).map(Arc::new);
        let (before, after) = frames.split_at(WIDTH * HEIGHT);
        Ok((image(before)?, image(after)?))
    };
    for _ in 0..ROUNDS {
        let (before, after) = images()?;
        let (tracked, seconds) = timed(|| {
            tracker.start(&before, &points)?;
            Ok(tracker.advance(&after)?.to_vec())
        })?;
        times[0].push(seconds);
        found = tracked;
    }
    for _ in 0..ROUNDS {
        let (before, after) = images()?;
        let lent = (&mut in_job, &before, &after, &starts);
        let (same, seconds) = timed(|| {
            bench
                .device
                .run(lent, |job, (tracker, before, after, starts)| {
                    let tracker = tracker.as_mut().expect("no job has failed");
                    tracker.start(job, before, starts)?;
                    tracker.advance(job, after)?;
                    Ok(tracker.points().read()?.to_vec())
                })
        })?;
        times[1].push(seconds);
        ensure!(same == found, "the two trackers disagree");
    }
    let opencv = bench.peer_seconds("opencv")?;
    let uploads = format!(
        "{} for the uploads",
        micros(frames.len() as f64 / bench.link_rate)
    );
    let jobs = [
        format!("track, two 1080p frames, {} points", points.len()),
        "the same, in one job with `DeviceTracker`".into(),
    ];
    for (job, ours) in jobs.iter().zip(times.map(median)) {
        let peer = format!("OpenCV, {}", micros(opencv));
        row(job, &micros(ours), &peer, opencv / ours, &uploads);
    }

    for (file, whom) in [("opencv-points", "OpenCV"), ("truth", "the true warp")] {
        let pairs = found.iter().zip(bench.load::<[f32; 2]>(file)?);
        let both = pairs.filter(|(ours, [x, _])| ours.status() == Status::Tracked && !x.is_nan());
        let gaps: Vec<_> = both
            .map(|(ours, [x, y])| (ours.x - x).hypot(ours.y - y).into())
            .collect();
        let (count, gap) = (gaps.len(), median(gaps));
        println!("| track, median distance of {count} points | {gap:.4} px | {whom} | | |");
        ensure!(
            gap < 0.05 && count > points.len() * 9 / 10,
            "the tracker is too far from {whom}"
        );
    }
    Ok(())
}
