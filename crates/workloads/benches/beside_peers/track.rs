//! Speed and accuracy beside OpenCV, on the photographs of `peers.py`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cuwhy_runtime::Image;
use cuwhy_workloads::track::{Options, Status, Tracker};

use crate::{Bench, ROUNDS, median, micros, row, timed};

const WIDTH: usize = 1920;
const HEIGHT: usize = 1080;

pub fn run(bench: &Bench) -> Result<()> {
    let (frames, points) = (
        bench.load::<u8>("frames")?,
        bench.load::<[f32; 2]>("points")?,
    );
    let devices = std::slice::from_ref(&bench.device);
    let mut tracker = Tracker::new(devices, WIDTH, HEIGHT, Options::default())?;
    let (mut times, mut found) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        // New images are only on the host. Both are taken in, as OpenCV builds both pyramids.
        let upload = |pixels| Image::from_slice(&bench.device, WIDTH, HEIGHT, pixels).map(Arc::new);
        let (before, after) = frames.split_at(WIDTH * HEIGHT);
        let (before, after) = (upload(before)?, upload(after)?);
        let (tracked, seconds) = timed(|| {
            tracker.start(&before, &points)?;
            Ok(tracker.advance(&after)?.to_vec())
        })?;
        times.push(seconds);
        found = tracked;
    }
    let (ours, opencv) = (median(times), bench.peer_seconds("opencv")?);
    let job = format!("track, two 1080p frames, {} points", points.len());
    let uploads = format!(
        "{} for the uploads",
        micros(frames.len() as f64 / bench.link_rate)
    );
    row(
        &job,
        &micros(ours),
        &format!("OpenCV, {}", micros(opencv)),
        opencv / ours,
        "10",
        &uploads,
    );

    for (file, whom) in [("opencv-points", "OpenCV"), ("truth", "the true warp")] {
        let pairs = found.iter().zip(bench.load::<[f32; 2]>(file)?);
        let both = pairs.filter(|(ours, [x, _])| ours.status() == Status::Tracked && !x.is_nan());
        let gaps: Vec<_> = both
            .map(|(ours, [x, y])| (ours.x - x).hypot(ours.y - y).into())
            .collect();
        let (count, gap) = (gaps.len(), median(gaps));
        println!(
            "| track, median distance of {count} points | {gap:.4} px | {whom} | | 0.05 px | |"
        );
        ensure!(
            gap < 0.05 && count > points.len() * 9 / 10,
            "the tracker is too far from {whom}"
        );
    }
    Ok(())
}
