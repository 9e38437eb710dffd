//! The data of `--sample`, which is the same on every machine.

use cuwhy_workloads::montecarlo::philox;
use image::GrayImage;
use rayon::prelude::*;

pub const WIDTH: usize = 640;
pub const HEIGHT: usize = 480;
pub const WORDS: [&str; 8] = [
    "kernel", "block", "lock", "warp", "stream", "fault", "default", "hang",
];

fn random(index: usize, other: usize) -> [u32; 4] {
    philox([index as u32, other as u32, 0, 0], [0, 0])
}

fn share(bits: u32) -> f32 {
    (bits >> 8) as f32 / (1 << 24) as f32
}

/// Smooth noise that changes over `size` pixels, from 0 to 1.
fn clouds(x: f32, y: f32, size: f32) -> f32 {
    let [x, y] = [x, y].map(|at| at / size + 100.0);
    let knot = |dx, dy| share(random(x as usize + dx, y as usize + dy)[0]);
    let ease = |from: f32, to: f32, t: f32| from + (to - from) * t * t * (3.0 - 2.0 * t);
    let row = |dy| ease(knot(0, dy), knot(1, dy), x.fract());
    ease(row(0), row(1), y.fract())
}

/// A scene that has moved right and down by `shift` pixels.
pub fn frame(shift: [f32; 2]) -> GrayImage {
    let pixel = |at: usize| {
        let (x, y) = (
            (at % WIDTH) as f32 - shift[0],
            (at / WIDTH) as f32 - shift[1],
        );
        (135.0 * clouds(x, y, 29.0) + 120.0 * clouds(x, y, 6.0)).round() as u8
    };
    let pixels = (0..WIDTH * HEIGHT).into_par_iter().map(pixel).collect();
    GrayImage::from_vec(WIDTH as u32, HEIGHT as u32, pixels).expect("it has every pixel")
}

/// Points in the unit cube.
pub fn points() -> Vec<[f32; 3]> {
    let point = |index| std::array::from_fn(|axis| share(random(index, 0)[axis]));
    (0..4096).map(point).collect()
}

/// About a megabyte of lines.
pub fn text() -> Vec<u8> {
    const OTHERS: [&str; 8] = [
        "the", "a", "Kernel", "waits", "for", "blocks", "changes", "deadlock",
    ];
    let word = |index| {
        let [list, word, end, _] = random(index, 1).map(|bits| bits as usize % 8);
        [
            if list < 2 { WORDS[word] } else { OTHERS[word] },
            if end == 0 { ".\n" } else { " " },
        ]
    };
    (0..160_000).flat_map(word).collect::<String>().into_bytes()
}
