//! A frame at several scales, in one buffer of floats. Each level has a mirrored border.

use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use cuwhy_runtime::{Bare, Buffer, Image, In, InOut, Job, Kernel, Out, Result};
use rayon::prelude::*;

use super::MODULE;

/// As in the kernel. A patch that touches the frame ends within it.
const BORDER: i32 = 32;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Level {
    /// The index of the pixel (0, 0).
    origin: i32,
    stride: i32,
    pub width: i32,
    pub height: i32,
}

impl Level {
    /// A level that begins at the index `start`.
    pub fn new(start: usize, width: i32, height: i32) -> Self {
        let stride = ((width + 2 * BORDER) as u32).next_multiple_of(32) as i32;
        let origin = start as i32 + BORDER * stride + BORDER;
        Self {
            origin,
            stride,
            width,
            height,
        }
    }

    pub fn index(self, x: i32, y: i32) -> usize {
        (self.origin + y * self.stride + x) as usize
    }

    fn start(self) -> usize {
        self.index(-BORDER, -BORDER)
    }

    pub fn end(self) -> usize {
        self.index(-BORDER, self.height + BORDER)
    }

    fn with_border(self) -> (usize, usize) {
        (
            (self.width + 2 * BORDER) as usize,
            (self.height + 2 * BORDER) as usize,
        )
    }

    /// Sets the level's floats, which `room` begins with.
    fn fill(self, room: &mut [f32], pixel: impl Fn(i32, i32) -> f32 + Sync) {
        let rows = room[..self.end() - self.start()].par_chunks_mut(self.stride as usize);
        rows.enumerate().for_each(|(row, to)| {
            let y = mirror(row as i32 - BORDER, self.height);
            for (to, x) in to.iter_mut().zip(-BORDER..self.width + BORDER) {
                *to = pixel(mirror(x, self.width), y);
            }
        });
    }
}

fn mirror(at: i32, size: i32) -> i32 {
    if (0..size).contains(&at) {
        return at;
    }
    let period = (2 * size - 2).max(1);
    let at = at.abs() % period;
    at.min(period - at)
}

type BaseSignature = (In<Image<u8>>, Bare<Out<Buffer<f32>>>, Level);
type HalveSignature = (Bare<InOut<Buffer<f32>>>, Level, Level);

static BASE: LazyLock<Kernel<BaseSignature>> = LazyLock::new(|| {
    let kernel = MODULE.kernel::<BaseSignature>("pyramid_base");
    let kernel = kernel.twin(|_, (frame, pyramid, level)| {
        level.fill(pyramid, |x, y| frame[(x as usize, y as usize)].into());
        Ok(())
    });
    // SAFETY: the parameters are those of `pyramid_base`. `Tracker` gives it a frame of the level's
    // size, and a buffer that holds every level.
    unsafe { kernel.declare() }
});

static HALVE: LazyLock<Kernel<HalveSignature>> = LazyLock::new(|| {
    let kernel = MODULE.kernel::<HalveSignature>("pyramid_halve");
    let kernel = kernel.twin(|_, (pyramid, from, to)| {
        let (larger, room) = pyramid.split_at_mut(to.start());
        let blur = |taps: &[f32]| taps[0] + taps[4] + 4.0 * (taps[1] + taps[3]) + 6.0 * taps[2];
        to.fill(room, |x, y| {
            let row = |dy: i32| blur(&larger[from.index(2 * x - 2, 2 * y + dy)..][..5]);
            ((blur(&[row(-2), row(-1), row(0), row(1), row(2)]) as u32 + 128) / 256) as f32
        });
        Ok(())
    });
    // SAFETY: the parameters are those of `pyramid_halve`. It reads two pixels into the border of a
    // level of twice the size, at even indices, and `Tracker`'s buffer holds every level.
    unsafe { kernel.declare() }
});

pub fn build(job: &Job, frame: &Image<u8>, levels: &[Level], to: &mut Buffer<f32>) -> Result<()> {
    job.launch(&BASE, levels[0].with_border(), (frame, to, levels[0]))?;
    let halve = |pair: &[Level]| job.launch(&HALVE, pair[1].with_border(), (to, pair[0], pair[1]));
    levels.windows(2).try_for_each(halve)
}
