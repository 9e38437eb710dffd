//! Reading an image through the texture unit, and the CPU's equivalent.

use super::Extent;
use crate::{Pixels, Pod};

/// How a [`Texture`](crate::Texture) is read. Coordinates are in pixels, and the centre of pixel
/// `(0, 0)` is at `(0.5, 0.5)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub(crate) linear: bool,
    pub(crate) zero_border: bool,
}

impl Sampling {
    /// The nearest pixel as it is stored: `tex2D<unsigned char>` for an `Image<u8>`.
    pub const NEAREST: Self = Self {
        linear: false,
        zero_border: false,
    };

    /// A bilinear blend, with 8-bit weights, as `tex2D<float>`. Integers are scaled so that their
    /// largest value is 1.
    pub const LINEAR: Self = Self {
        linear: true,
        zero_border: false,
    };

    /// Reads zero outside the image, and not the nearest edge.
    #[must_use]
    pub const fn zero_border(self) -> Self {
        Self {
            zero_border: true,
            ..self
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    U8,
    U16,
    I16,
    F32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TextureLayout {
    pub extent: Extent,
    pub channel: Channel,
    pub channels: u32,
    pub sampling: Sampling,
}

/// A pixel that a texture can hold: `u8`, `u16`, `i16` or `f32`, alone or in an array of 2 or 4.
pub trait Texel: Format + Pod + Send + Sync {
    /// The pixel as a linear texture gives it: `f32`, or an array of them.
    type Float: Pod;
}

/// The half of [`Texel`] that seals it.
pub trait Format {
    const CHANNEL: Channel;
    const CHANNELS: u32;
    fn channel(&self, index: usize) -> f32;
}

macro_rules! texels {
    ($($scalar:ty, $channel:ident, $to_float:expr;)*) => {$(
        impl Texel for $scalar {
            type Float = f32;
        }
        impl Format for $scalar {
            const CHANNEL: Channel = Channel::$channel;
            const CHANNELS: u32 = 1;
            fn channel(&self, _: usize) -> f32 {
                $to_float(*self)
            }
        }
        texels!(@array $scalar, 2 4);
    )*};
    (@array $scalar:ty, $($count:literal)*) => {$(
        impl Texel for [$scalar; $count] {
            type Float = [f32; $count];
        }
        impl Format for [$scalar; $count] {
            const CHANNEL: Channel = <$scalar>::CHANNEL;
            const CHANNELS: u32 = $count;
            fn channel(&self, index: usize) -> f32 {
                self[index].channel(0)
            }
        }
    )*};
}

texels! {
    u8, U8, |value| f32::from(value) / 255.0;
    u16, U16, |value| f32::from(value) / 65535.0;
    i16, I16, |value| (f32::from(value) / 32767.0).max(-1.0);
    f32, F32, std::convert::identity;
}

/// What a CPU twin gets for a [`Texture`](crate::Texture).
#[derive(Clone, Copy, Debug)]
pub struct Sampler<'a, T> {
    pub(crate) pixels: Pixels<'a, T>,
    pub(crate) sampling: Sampling,
}

impl<'a, T: Texel> Sampler<'a, T> {
    /// The image.
    pub fn pixels(&self) -> Pixels<'a, T> {
        self.pixels
    }

    /// What `tex2D` gives under [`Sampling::NEAREST`].
    pub fn nearest(&self, x: f32, y: f32) -> T {
        self.at(x.floor() as i64, y.floor() as i64)
    }

    /// What `tex2D` gives under [`Sampling::LINEAR`], to within the rounding of its weights.
    pub fn linear(&self, x: f32, y: f32) -> T::Float {
        let split = |at: f32| {
            let steps = ((at - 0.5) * 256.0).round() as i64;
            (steps >> 8, (steps & 255) as f32 / 256.0)
        };
        let ((x, right), (y, down)) = (split(x), split(y));
        let corners = [
            (self.at(x, y), (1.0 - right) * (1.0 - down)),
            (self.at(x + 1, y), right * (1.0 - down)),
            (self.at(x, y + 1), (1.0 - right) * down),
            (self.at(x + 1, y + 1), right * down),
        ];
        let mut blend: [T::Float; 1] = bytemuck::Zeroable::zeroed();
        for (index, sum) in bytemuck::cast_slice_mut::<_, f32>(&mut blend)
            .iter_mut()
            .enumerate()
        {
            *sum = corners
                .iter()
                .map(|(pixel, weight)| pixel.channel(index) * weight)
                .sum();
        }
        blend[0]
    }

    fn at(&self, x: i64, y: i64) -> T {
        let column = x.clamp(0, self.pixels.width() as i64 - 1);
        let row = y.clamp(0, self.pixels.height() as i64 - 1);
        match self.sampling.zero_border && (column, row) != (x, y) {
            true => T::zeroed(),
            false => self.pixels[(column as usize, row as usize)],
        }
    }
}
