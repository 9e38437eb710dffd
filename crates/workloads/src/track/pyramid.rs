//! A frame at several scales, in one buffer of floats. Each level has a mirrored border.

use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use cuwhy_runtime::{Bare, Buffer, Image, In, InOut, Job, Kernel, Out, Result};
use rayon::prelude::*;

use super::MODULE;

/// As in the kernel. A patch that touches the frame ends within it.
const BORDER: i32 = 32;
/// As in the kernel. It keeps the products of gradients finite.
const MAX_GREY: f32 = 65_536.0;
/// As in the kernel, where a thread fills this many floats of the first level.
const BASE_COLUMNS: usize = 4;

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

type BaseSignature<P> = (In<Image<P>>, f32, Bare<Out<Buffer<f32>>>, Level);
type HalveSignature = (Bare<InOut<Buffer<f32>>>, Level, Level, u32);

/// A frame's pixel: `u8`, `u16` or `f32`. [`Options::white`](super::Options::white) gives its range.
pub trait Pixel: Pod + Send + Sync + Into<f32> + Sealed {}

pub trait Sealed: Pod + Send + Sync {
    const WHITE: f32;
    fn kernel() -> &'static Kernel<BaseSignature<Self>>;
}

macro_rules! pixel {
    ($($pixel:ident $white:literal),*) => {$(
        impl Pixel for $pixel {}

        impl Sealed for $pixel {
            const WHITE: f32 = $white;

            fn kernel() -> &'static Kernel<BaseSignature<Self>> {
                static KERNEL: LazyLock<Kernel<BaseSignature<$pixel>>> =
                    LazyLock::new(|| base(concat!("pyramid_base_", stringify!($pixel))));
                &KERNEL
            }
        }
    )*};
}
pixel!(u8 255.0, u16 65_535.0, f32 1.0);

fn base<P: Pixel>(name: &'static str) -> Kernel<BaseSignature<P>> {
    let kernel = MODULE.kernel::<BaseSignature<P>>(name);
    let kernel = kernel.twin(|_, (frame, scale, pyramid, level)| {
        level.fill(pyramid, |x, y| {
            let grey = frame[(x as usize, y as usize)].into() * scale;
            if grey.is_nan() {
                0.0
            } else {
                grey.clamp(-MAX_GREY, MAX_GREY)
            }
        });
        Ok(())
    });
    // SAFETY: the parameters are those of the `pyramid_base` for this pixel. The tracker gives it a
    // frame of the level's size, and a buffer that holds every level.
    unsafe { kernel.declare() }
}

static HALVE: LazyLock<Kernel<HalveSignature>> = LazyLock::new(|| {
    let kernel = MODULE.kernel::<HalveSignature>("pyramid_halve");
    let kernel = kernel.twin(|_, (pyramid, from, to, rounds)| {
        let (larger, room) = pyramid.split_at_mut(to.start());
        let blur = |taps: &[f32]| taps[0] + taps[4] + 4.0 * (taps[1] + taps[3]) + 6.0 * taps[2];
        to.fill(room, |x, y| {
            let row = |dy: i32| blur(&larger[from.index(2 * x - 2, 2 * y + dy)..][..5]);
            let sum = blur(&[row(-2), row(-1), row(0), row(1), row(2)]);
            match rounds {
                0 => sum / 256.0,
                _ => ((sum as u32 + 128) / 256) as f32,
            }
        });
        Ok(())
    });
    // SAFETY: the parameters are those of `pyramid_halve`. It reads two pixels into the border of a
    // level of twice the size, at even indices, and the tracker's buffer holds every level.
    unsafe { kernel.declare() }
});

pub fn build<P: Pixel>(
    job: &Job,
    frame: &Image<P>,
    white: Option<f32>,
    levels: &[Level],
    to: &mut Buffer<f32>,
) -> Result<()> {
    let scale = 255.0 / white.unwrap_or(P::WHITE);
    let (columns, rows) = levels[0].with_border();
    let threads = (columns.div_ceil(BASE_COLUMNS), rows);
    job.launch(P::kernel(), threads, (frame, scale, to, levels[0]))?;
    // An 8-bit frame's levels are rounded, as OpenCV's are.
    let rounds = u32::from(size_of::<P>() == 1);
    let halve = |pair: &[Level]| {
        job.launch(
            &HALVE,
            pair[1].with_border(),
            (to, pair[0], pair[1], rounds),
        )
    };
    levels.windows(2).try_for_each(halve)
}
