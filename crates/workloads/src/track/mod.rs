//! A pyramidal Lucas-Kanade point tracker. The centre of the top left pixel is (0, 0).

mod corners;
mod flow;
mod pyramid;

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use bytemuck::{Pod, Zeroable};
use cuwhy_runtime::{Buffer, Device, Error, Image, Job, Module, Result, Slicer};

pub use self::corners::corners;
use self::flow::{MAX_LEVELS, MAX_WINDOW, Plan};
use self::pyramid::Level;
use crate::devices::Crew;

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::ptx(include_str!("../../kernels/track.ptx")));

/// Keeps a pyramid's indices within 31 bits.
const MAX_SIDE: usize = 32_768;
/// Keeps the number of a launch's threads within 32 bits.
const MAX_POINTS: usize = 1 << 26;
const SLICE_GRANULE: u64 = 16_384;

/// How points are tracked. The defaults are OpenCV's, except that it never gives up on a residual.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The side of a point's patch: odd, from 5 to 29.
    pub window: usize,
    /// The most levels, the frame included: 1 to 8. Each doubles the motion that can be followed.
    pub levels: usize,
    /// The most steps on each level: 1 to 100.
    pub iterations: usize,
    /// The [`Point::residual`] above which a point is lost.
    pub max_residual: f32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            window: 21,
            levels: 4,
            iterations: 30,
            max_residual: 25.0,
        }
    }
}

/// Whether a point is tracked, or why it was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It was found in the last frame.
    Tracked = 0,
    /// It left the frame.
    Outside = 1,
    /// Its patch has too little texture to fix a position.
    Flat = 2,
    /// Its best match looks too different, as when something covers it.
    Changed = 3,
}

/// A point. Once lost, it stays lost and keeps its last position.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Point {
    /// The column.
    pub x: f32,
    /// The row.
    pub y: f32,
    /// The mean difference between its patches in the last two frames, in grey levels.
    pub residual: f32,
    status: u32,
}

impl Point {
    /// Whether it is tracked.
    pub fn status(&self) -> Status {
        match self.status {
            0 => Status::Tracked,
            1 => Status::Outside,
            2 => Status::Flat,
            _ => Status::Changed,
        }
    }
}

/// A device's share of the points, and its pyramids of the last two frames.
struct Share {
    pyramids: [Buffer<f32>; 2],
    points: Buffer<Point>,
    slicer: Slicer,
}

/// A plan for frames of one size. It keeps its memory, and builds each frame's pyramid once.
pub struct Tracker {
    plan: Plan,
    crew: Crew<Share>,
    points: Option<Vec<Point>>,
}

fn within(what: &str, value: usize, range: RangeInclusive<usize>) -> Result<i32> {
    if range.contains(&value) {
        return Ok(value as i32);
    }
    let (least, most) = range.into_inner();
    Err(Error::other(format!(
        "{what} is {value}, and must be from {least} to {most}"
    )))
}

impl Tracker {
    /// Plans for frames of this size. Each device tracks a share of the points.
    pub fn new(devices: &[Device], width: usize, height: usize, options: Options) -> Result<Self> {
        let window = within("the window", options.window, 5..=MAX_WINDOW)?;
        if window % 2 == 0 {
            return Err(Error::other(format!(
                "the window is {window}, and must be odd"
            )));
        } else if options.max_residual.is_nan() || options.max_residual < 0.0 {
            return Err(Error::other("the largest residual must be 0 or more"));
        }
        let most_levels = within("the number of levels", options.levels, 1..=MAX_LEVELS)?;
        let mut plan = Plan {
            levels: Default::default(),
            level_count: 0,
            window,
            iterations: within("the number of iterations", options.iterations, 1..=100)?,
            max_residual: options.max_residual,
        };
        let mut width = within("the frame's width", width, 1..=MAX_SIDE)?;
        let mut height = within("the frame's height", height, 1..=MAX_SIDE)?;
        let mut floats = 0;
        while floats == 0 || (plan.level_count < most_levels && width.min(height) > window) {
            let level = Level::new(floats, width, height);
            plan.levels[plan.level_count as usize] = level;
            plan.level_count += 1;
            (floats, width, height) = (level.end(), (width + 1) / 2, (height + 1) / 2);
        }
        let crew = Crew::new(devices, |device| Share {
            pyramids: [(); 2].map(|()| Buffer::zeroed(device, floats)),
            points: Buffer::zeroed(device, 0),
            slicer: Slicer::default().granule(SLICE_GRANULE),
        })?;
        Ok(Self {
            plan,
            crew,
            points: None,
        })
    }

    /// A job that makes the frame's pyramid the newer of a device's two.
    fn take_in(
        &self,
        frame: &Arc<Image<u8>>,
    ) -> Result<impl Fn(&Job, &mut Share) -> Result<()> + Clone + use<>> {
        let (plan, frame) = (self.plan, frame.clone());
        let planned = (
            plan.levels[0].width as usize,
            plan.levels[0].height as usize,
        );
        if (frame.width(), frame.height()) != planned {
            let (width, height) = (frame.width(), frame.height());
            return Err(Error::other(format!(
                "the frame is {width}×{height}, and the tracker was planned for {}×{}",
                planned.0, planned.1
            )));
        }
        Ok(move |job: &Job, share: &mut Share| {
            share.pyramids.swap(0, 1);
            pyramid::build(job, &frame, plan.levels(), &mut share.pyramids[1])
        })
    }

    /// Begins, or begins again, with these `[x, y]` in `frame`.
    pub fn start(&mut self, frame: &Arc<Image<u8>>, points: &[[f32; 2]]) -> Result<&[Point]> {
        within("the number of points", points.len(), 0..=MAX_POINTS)?;
        let take_in = self.take_in(frame)?;
        let point = |&[x, y]: &[f32; 2]| Point {
            x,
            y,
            ..Point::zeroed()
        };
        let points: Vec<_> = points.iter().map(point).collect();
        for (share, range) in self.crew.shares(points.len()) {
            share.points.reset(range.len());
            share.points.overwrite()?.copy_from_slice(&points[range]);
        }
        self.crew.run("start tracking", take_in)?;
        Ok(self.points.insert(points))
    }

    /// Follows the points into the next frame. They keep their order.
    pub fn advance(&mut self, frame: &Arc<Image<u8>>) -> Result<&[Point]> {
        let (plan, take_in) = (self.plan, self.take_in(frame)?);
        let not_started = || Error::other("the tracker has no first frame: call `start`");
        let points = self.points.as_mut().ok_or_else(not_started)?;
        let shares = self.crew.run("track a frame", move |job, share| {
            take_in(job, share)?;
            job.sliced(0..share.points.len() as u64, &mut share.slicer, |slice| {
                flow::launch(job, &share.pyramids, plan, &mut share.points, slice)
            })?;
            job.download(&share.points)
        })?;
        points.clear();
        for share in shares {
            points.extend(share.points.read()?);
        }
        Ok(points)
    }
}
