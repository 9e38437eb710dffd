//! A pyramidal Lucas-Kanade point tracker. The centre of the top left pixel is (0, 0).

mod corners;
mod device;
mod flow;
mod pyramid;

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use bytemuck::{Pod, Zeroable};
use cuwhy_runtime::{Device, Error, Image, Module, Result};

pub use self::corners::corners;
pub use self::device::DeviceTracker;
use self::flow::{MAX_LEVELS, MAX_WINDOW, Plan};
use self::pyramid::Level;
pub use self::pyramid::Pixel;
use crate::devices::Crew;

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::ptx(include_str!("../../kernels/track.ptx")));

/// Keeps a pyramid's indices within 31 bits.
const MAX_SIDE: usize = 32_768;
/// Keeps the number of a launch's threads within 32 bits.
const MAX_POINTS: usize = 1 << 26;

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
    /// The pixel that stands for the grey level 255, such as 4095 for a 12-bit camera. Without it,
    /// that is 255 for `u8`, 65,535 for `u16` and 1 for `f32`.
    pub white: Option<f32>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            window: 21,
            levels: 4,
            iterations: 30,
            max_residual: 25.0,
            white: None,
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
    fn at(&[x, y]: &[f32; 2]) -> Self {
        Self {
            x,
            y,
            ..Self::zeroed()
        }
    }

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

fn within(what: &str, value: usize, range: RangeInclusive<usize>) -> Result<i32> {
    if range.contains(&value) {
        return Ok(value as i32);
    }
    let (least, most) = range.into_inner();
    Err(Error::other(format!(
        "{what} is {value}, and must be from {least} to {most}"
    )))
}

fn check_count(points: &[[f32; 2]]) -> Result<()> {
    within("the number of points", points.len(), 0..=MAX_POINTS).map(drop)
}

fn not_started() -> Error {
    Error::other("the tracker has no first frame: call `start`")
}

impl Plan {
    fn new(width: usize, height: usize, options: Options) -> Result<Self> {
        let window = within("the window", options.window, 5..=MAX_WINDOW)?;
        if window % 2 == 0 {
            return Err(Error::other(format!(
                "the window is {window}, and must be odd"
            )));
        } else if options.max_residual.is_nan() || options.max_residual < 0.0 {
            return Err(Error::other("the largest residual must be 0 or more"));
        } else if options
            .white
            .is_some_and(|white| !(white > 0.0 && (255.0 / white).is_normal()))
        {
            return Err(Error::other("white must be a finite number above 0"));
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
        Ok(plan)
    }

    fn check_size<P: Pod>(&self, frame: &Image<P>) -> Result<()> {
        let (width, height, base) = (frame.width(), frame.height(), self.levels[0]);
        if (width, height) == (base.width as usize, base.height as usize) {
            return Ok(());
        }
        Err(Error::other(format!(
            "the frame is {width}×{height}, and the tracker was planned for {}×{}",
            base.width, base.height
        )))
    }
}

/// A plan for frames of one size. It keeps its memory, and builds each frame's pyramid once.
///
/// A call that fails, as when another job has missed its deadline, leaves it at the last frame.
pub struct Tracker {
    plan: Plan,
    crew: Crew<DeviceTracker>,
    points: Option<Vec<Point>>,
}

impl Tracker {
    /// Plans for frames of this size. Each device tracks a share of the points.
    pub fn new(devices: &[Device], width: usize, height: usize, options: Options) -> Result<Self> {
        let plan = Plan::new(width, height, options)?;
        Ok(Self {
            plan,
            crew: Crew::new(devices, |device| {
                DeviceTracker::new(device, width, height, options)
            })?,
            points: None,
        })
    }

    /// Begins, or begins again, with these `[x, y]` in `frame`.
    pub fn start(&mut self, frame: &Arc<Image<u8>>, points: &[[f32; 2]]) -> Result<&[Point]> {
        self.start_in(frame, points)
    }

    /// Follows the points into the next frame. They keep their order.
    pub fn advance(&mut self, frame: &Arc<Image<u8>>) -> Result<&[Point]> {
        self.advance_to(frame)
    }

    /// As [`start`](Self::start), for any pixel.
    pub fn start_in<P: Pixel>(
        &mut self,
        frame: &Arc<Image<P>>,
        points: &[[f32; 2]],
    ) -> Result<&[Point]> {
        check_count(points)?;
        self.plan.check_size(frame)?;
        for (mut share, range) in self.crew.shares(points.len())? {
            share.stage_points(&points[range])?;
        }
        let frame = frame.clone();
        let shares = self.crew.run("start tracking", move |job, share| {
            share.stage_frame(job, &frame)?;
            job.upload(share.staged_points())
        })?;
        shares.into_iter().for_each(|mut share| share.commit());
        Ok(self.points.insert(points.iter().map(Point::at).collect()))
    }

    /// As [`advance`](Self::advance), for any pixel.
    pub fn advance_to<P: Pixel>(&mut self, frame: &Arc<Image<P>>) -> Result<&[Point]> {
        self.plan.check_size(frame)?;
        let (points, frame) = (self.points.as_mut().ok_or_else(not_started)?, frame.clone());
        let shares = self.crew.run("track a frame", move |job, share| {
            share.stage_advance(job, &frame)?;
            job.download(share.staged_points())
        })?;
        let moved = shares.iter().map(|share| share.staged_points().read());
        let moved = moved.collect::<Result<Vec<_>>>()?;
        points.clear();
        moved.into_iter().for_each(|share| points.extend(share));
        shares.into_iter().for_each(|mut share| share.commit());
        Ok(points)
    }
}
