//! PNG and JPEG files.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::{DynamicImage, GrayImage, ImageDecoder, ImageReader, Luma};

const MAX_DECODED_BYTES: u64 = 4 << 30;

/// The picture, turned upright. Its contents say which format it has.
pub fn open(path: &Path) -> Result<DynamicImage> {
    let bytes = super::read(path)?;
    let decode = || {
        let mut reader = ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?;
        reader.no_limits();
        let mut decoder = reader.into_decoder()?;
        ensure!(
            decoder.total_bytes() <= MAX_DECODED_BYTES,
            "it has over 4 GiB of pixels"
        );
        let orientation = decoder.orientation()?;
        let mut picture = DynamicImage::from_decoder(decoder)?;
        picture.apply_orientation(orientation);
        Ok(picture)
    };
    decode().with_context(|| format!("cannot read {} as PNG or JPEG", path.display()))
}

/// Grey by the weights of BT.601, which OpenCV and Pillow use too.
pub fn grey(picture: DynamicImage) -> GrayImage {
    if !picture.color().has_color() {
        return picture.into_luma8();
    }
    let colours = picture.into_rgb8();
    GrayImage::from_fn(colours.width(), colours.height(), |x, y| {
        let [red, green, blue] = colours[(x, y)].0.map(u32::from);
        Luma([((19_595 * red + 38_470 * green + 7471 * blue + 32_768) >> 16) as u8])
    })
}
