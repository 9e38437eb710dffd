//! Conversions to and from the `image` crate's buffers.

use std::ops::Deref;

use image::{ImageBuffer, Pixel};

use crate::{Device, Error, Image, Pod, Result};

/// These need the `image` feature, which is on by default. `T` has a pixel's channels: `u8` for
/// `Luma<u8>`, `[u8; 3]` for `Rgb<u8>`. A pixel of another size does not compile.
impl<T: Pod> Image<T> {
    /// A copy of one of the `image` crate's images.
    #[track_caller]
    pub fn from_image<P, C>(home: &impl AsRef<Device>, image: &ImageBuffer<P, C>) -> Result<Self>
    where
        P: Pixel<Subpixel: Pod>,
        C: Deref<Target = [P::Subpixel]>,
    {
        const { assert!(same_size::<T, P>(), "the pixels differ in size") };
        let mut this = Self::zeroed(home, image.width() as usize, image.height() as usize);
        let row_len = this.width() * usize::from(P::CHANNEL_COUNT);
        let source = image.as_raw().chunks_exact(row_len.max(1));
        for (to, from) in this.overwrite()?.rows_mut().zip(source) {
            bytemuck::cast_slice_mut::<T, u8>(to).copy_from_slice(bytemuck::cast_slice(from));
        }
        Ok(this)
    }

    /// A copy as one of the `image` crate's images.
    #[track_caller]
    pub fn to_image<P: Pixel<Subpixel: Pod>>(&self) -> Result<ImageBuffer<P, Vec<P::Subpixel>>> {
        const { assert!(same_size::<T, P>(), "the pixels differ in size") };
        let (Ok(width), Ok(height)) = (self.width().try_into(), self.height().try_into()) else {
            return Err(Error::invalid(
                "the `image` crate's sides are 32-bit numbers",
            ));
        };
        let pixels = self.read()?;
        let mut image = ImageBuffer::<P, _>::new(width, height);
        let row_len = self.width() * usize::from(P::CHANNEL_COUNT);
        for (to, from) in image.chunks_exact_mut(row_len.max(1)).zip(pixels.rows()) {
            bytemuck::cast_slice_mut::<_, u8>(to).copy_from_slice(bytemuck::cast_slice(from));
        }
        Ok(image)
    }
}

const fn same_size<T, P: Pixel>() -> bool {
    size_of::<T>() == size_of::<P::Subpixel>() * P::CHANNEL_COUNT as usize
}
