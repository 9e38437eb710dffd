//! The tracker on one device.

use cuwhy_runtime::{Buffer, Device, Image, Job, Result, Slicer};

use super::flow::{self, Plan};
use super::{Options, Pixel, Point, not_started, pyramid};

/// So many points fit one launch on any GPU.
const SLICE_GRANULE: usize = 16_384;

/// A frame's pyramid, and the points in that frame.
struct Snapshot {
    pyramid: Buffer<f32>,
    points: Buffer<Point>,
}

/// A tracker for use in jobs of your own. Its points stay on the device.
///
/// A call that returns an error leaves it at the last frame.
pub struct DeviceTracker {
    plan: Plan,
    white: Option<f32>,
    last: Snapshot,
    /// Work on a frame goes here, and counts only from [`commit`](Self::commit) on.
    next: Snapshot,
    is_started: bool,
    slicer: Slicer,
}

impl DeviceTracker {
    /// Plans for frames of this size.
    pub fn new(device: &Device, width: usize, height: usize, options: Options) -> Result<Self> {
        let plan = Plan::new(width, height, options)?;
        let floats = plan.levels().last().map_or(0, |level| level.end());
        let [last, next] = [(); 2].map(|()| Snapshot {
            pyramid: Buffer::zeroed(device, floats),
            points: Buffer::zeroed(device, 0),
        });
        Ok(Self {
            plan,
            white: options.white,
            last,
            next,
            is_started: false,
            slicer: Slicer::default().granule(SLICE_GRANULE as u64),
        })
    }

    /// Begins, or begins again, with these `[x, y]` in `frame`.
    pub fn start<P: Pixel>(
        &mut self,
        job: &Job,
        frame: &Image<P>,
        points: &[[f32; 2]],
    ) -> Result<()> {
        self.stage_frame(job, frame)?;
        self.stage_points(points)?;
        job.upload(&self.next.points)?;
        self.commit();
        Ok(())
    }

    /// Queues the following of the points into the next frame.
    pub fn advance<P: Pixel>(&mut self, job: &Job, frame: &Image<P>) -> Result<()> {
        self.stage_advance(job, frame)?;
        self.commit();
        Ok(())
    }

    /// The points in the last frame, in their first order.
    pub fn points(&self) -> &Buffer<Point> {
        &self.last.points
    }

    pub(super) fn stage_points(&mut self, points: &[[f32; 2]]) -> Result<()> {
        super::check_count(points)?;
        if !self.is_started {
            // The two buffers take turns, and a later start is to allocate nothing.
            self.last.points.reset(points.len());
            self.last.points.write()?;
        }
        self.next.points.reset(points.len());
        let room = self.next.points.overwrite()?.iter_mut();
        room.zip(points).for_each(|(to, at)| *to = Point::at(at));
        Ok(())
    }

    pub(super) fn stage_frame<P: Pixel>(&mut self, job: &Job, frame: &Image<P>) -> Result<()> {
        self.plan.check_size(frame)?;
        pyramid::build(
            job,
            frame,
            self.white,
            self.plan.levels(),
            &mut self.next.pyramid,
        )
    }

    pub(super) fn stage_advance<P: Pixel>(&mut self, job: &Job, frame: &Image<P>) -> Result<()> {
        if !self.is_started {
            return Err(not_started());
        }
        // The upload takes longest, so the rest is queued while it runs.
        self.plan.check_size(frame)?;
        job.upload(frame)?;
        let count = self.last.points.len();
        self.next.points.reset(count);
        job.copy(&self.last.points, &mut self.next.points)?;
        self.stage_frame(job, frame)?;
        let pyramids = [&self.last.pyramid, &self.next.pyramid];
        let mut track =
            |range| flow::launch(job, pyramids, self.plan, &mut self.next.points, range);
        // Slicing waits for the device, which one launch has no need of.
        match count <= SLICE_GRANULE {
            true => track(0..count as u64),
            false => job.sliced(0..count as u64, &mut self.slicer, track),
        }
    }

    pub(super) fn staged_points(&self) -> &Buffer<Point> {
        &self.next.points
    }

    pub(super) fn commit(&mut self) {
        std::mem::swap(&mut self.last, &mut self.next);
        self.is_started = true;
    }
}
