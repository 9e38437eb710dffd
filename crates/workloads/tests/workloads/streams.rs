//! `copy` and `convert`.

use std::io::{self, Read};

use cuwhy_runtime::Runtime;
use cuwhy_workloads::{convert, copy};
use proptest::prelude::*;

use crate::{for_all, noise_bytes};

on_cpu_and_gpu!(
    copies_are_exact,
    conversions_are_exact,
    a_failed_read_or_write_ends_a_copy
);

fn copies_are_exact(runtime: &Runtime) {
    let check = |(len, piece): (usize, usize)| {
        let (input, mut output) = (noise_bytes(len as u64, len), Vec::new());
        let copied = copy::stream(runtime.devices(), &input[..], &mut output, piece).unwrap();
        assert!(copied == len as u64 && output == input);
    };
    [
        (0, 16),
        (1, 1),
        (15, 64),
        (4096, 1024),
        (2_500_001, 1 << 21),
    ]
    .into_iter()
    .for_each(check);
    for_all(30, (0..20_000usize, 500..9000usize), check);
}

fn a_failed_read_or_write_ends_a_copy(runtime: &Runtime) {
    let full = copy::stream(runtime.devices(), io::repeat(7), &mut [0; 5000][..], 1024);
    assert_eq!(
        full.unwrap_err().downcast_ref().map(io::Error::kind),
        Some(io::ErrorKind::WriteZero)
    );

    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    let input = io::repeat(7).take(5000).chain(Broken);
    let broken = copy::stream(runtime.devices(), input, io::sink(), 1024);
    assert_eq!(broken.unwrap_err().to_string(), "the disk is gone");
}

fn conversions_are_exact(runtime: &Runtime) {
    let check = |(width, height, scale, offset): (usize, usize, f32, f32)| {
        let (pixels, mut floats) = (noise_bytes(1, width * height), Vec::new());
        let keep = |row: &[f32]| {
            floats.extend_from_slice(row);
            Ok(())
        };
        convert::rows(runtime.devices(), &pixels, width, scale, offset, keep).unwrap();
        // A double holds the product exactly.
        let exact = |&pixel: &u8| (f64::from(pixel) * f64::from(scale)) as f32 + offset;
        assert!(floats.into_iter().eq(pixels.iter().map(exact)));
    };
    for (width, height) in [(0, 0), (1, 1), (1, 40_000), (70_001, 2), (128, 3)] {
        check((width, height, 1.0 / 255.0, -0.5));
    }
    for_all(
        30,
        (
            1..700usize,
            1..20usize,
            any::<i16>().prop_map(|n| f32::from(n) / 7.0),
            -9.0..9.0f32,
        ),
        check,
    );
}
