//! Pitched images, textures, and constants that threads do not share.

use super::samples::{CONVERT, MODULE, SHIFT};
use super::*;

/// Eight threads convert and read back, each with its own size, pixels, constants and texture.
pub fn convert_from_eight_threads(runtime: &Runtime, rounds: usize) {
    let convert = |thread: usize| {
        let (width, height) = (37 + 30 * thread, 5 + thread);
        let mut grey = Image::<u8>::zeroed(runtime, width, height);
        let mut float = Image::<f32>::zeroed(runtime, width, height);
        assert!(grey.pitch_bytes() > width && float.pitch_bytes() > 4 * width);
        for round in 0..rounds {
            let pixels: Vec<_> = (0..width * height)
                .map(|i| (i * 7 + round + thread) as u8)
                .collect();
            let levels = [thread as f32 + 0.5, round as f32];
            grey.copy_from_slice(&pixels)?;
            let device = &runtime.devices()[(thread + round) % runtime.devices().len()];
            device.run((&grey, &mut float), move |job, (grey, float)| {
                job.set_constant(&MODULE, "levels", &levels)?;
                job.launch(
                    &CONVERT,
                    (width, height),
                    ((grey, Sampling::NEAREST), float),
                )
            })?;
            let expected = pixels
                .iter()
                .map(|&pixel| f32::from(pixel) * levels[0] + levels[1]);
            assert!(
                expected.eq(float.to_vec()?),
                "thread {thread}, round {round}"
            );
        }
        Ok::<_, Error>(())
    };
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || convert(thread).unwrap());
        }
    });
    let (made, each) = (runtime.counters(), 8 * rounds as u64);
    assert_eq!([made.uploads, made.launches, made.downloads], [each; 3]);
    assert!(
        made.driver_allocations <= 8 * 6 && made.textures_created <= 8 * 2,
        "{made:?}"
    );
}

#[test]
fn eight_threads_convert_exactly_on_two_cpu_devices() {
    convert_from_eight_threads(&open("cpu,cpu"), 20);
}

pub fn shifted(
    device: &Device,
    image: &Image<u8>,
    sampling: Sampling,
    by: [f32; 2],
) -> Result<Vec<f32>> {
    device.run(image, move |job, image| {
        let (width, height) = (image.width(), image.height());
        let mut to = Image::zeroed(job, width, height);
        job.launch(
            &SHIFT,
            (width.max(1), height),
            ((image, sampling), &mut to, by[0], by[1]),
        )?;
        to.to_vec()
    })
}

#[test]
fn a_twin_blends_and_clamps_as_a_texture_does() -> Result<()> {
    let runtime = open("cpu");
    let (device, image) = (
        runtime.device(),
        Image::from_slice(&runtime, 2, 1, &[0, 255])?,
    );
    assert_eq!(
        shifted(device, &image, Sampling::LINEAR, [0.25, 9.0])?,
        [0.25, 1.0]
    );
    assert_eq!(
        shifted(device, &image, Sampling::LINEAR.zero_border(), [0.25, 0.0])?,
        [0.25, 0.75]
    );
    let empty = shifted(
        device,
        &Image::zeroed(&runtime, 0, 1),
        Sampling::LINEAR,
        [0.0; 2],
    );
    expect_error(
        empty,
        ErrorKind::Invalid,
        "a texture has 0×1 pixels, and the limits are 1×1 and",
    );
    Ok(())
}

#[test]
fn a_twin_does_not_see_an_earlier_jobs_constant() -> Result<()> {
    let runtime = open("cpu");
    runtime.device().run((), |job, ()| {
        job.set_constant(&MODULE, "levels", &[1f32; 2])
    })?;
    let result = runtime.device().run((), |job, ()| {
        let (from, mut to) = (Image::zeroed(job, 1, 1), Image::zeroed(job, 1, 1));
        job.launch(&CONVERT, (1, 1), ((&from, Sampling::NEAREST), &mut to))
    });
    expect_error(
        result,
        ErrorKind::Invalid,
        "has not set the constant `levels`",
    );
    Ok(())
}

#[test]
fn rows_are_aligned_whatever_the_pixel() -> Result<()> {
    let runtime = open("cpu");
    let mut image = Image::<[u8; 3]>::zeroed(&runtime, 50, 2);
    image.write()?[(49, 1)] = [1, 2, 3];
    assert_eq!((image.pitch_bytes(), image.to_vec()?[99]), (384, [1, 2, 3]));
    image.clear();
    assert_eq!(image.read()?[(49, 1)], [0; 3]);
    expect_error(
        image.copy_from_slice(&[[0; 3]; 99]),
        ErrorKind::Invalid,
        "99 elements into 50×2",
    );
    assert!(
        Image::<f32>::from_slice(&runtime, 0, 3, &[])?
            .to_vec()?
            .is_empty()
    );
    Ok(())
}

#[cfg(feature = "image")]
#[test]
fn images_convert_to_and_from_the_image_crate() -> Result<()> {
    let original = image::RgbImage::from_fn(45, 3, |x, y| image::Rgb([x as u8, y as u8, 9]));
    let image = Image::<[u8; 3]>::from_image(&open("cpu"), &original)?;
    assert_eq!(image.read()?[(44, 2)], [44, 2, 9]);
    assert_eq!(image.to_image::<image::Rgb<u8>>()?, original);
    Ok(())
}
