//! The reader against real dumps, dumps built around real cubins, and damaged ones.

mod builder;
mod built;
mod damaged;
mod real;

use cuwhy_coredump::{Kernel, Place, WarpState};

fn fixture(name: &str) -> Vec<u8> {
    let path = format!("{}/tests/fixtures/{name}.zst", env!("CARGO_MANIFEST_DIR"));
    zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap()
}

/// Such as `peek:3 spin:7`.
fn stack(place: &Place) -> String {
    let frames = place.frames.iter();
    let frames: Vec<_> = frames
        .map(|frame| format!("{}:{}", frame.function, frame.line))
        .collect();
    frames.join(" ")
}

#[track_caller]
fn assert_places(kernel: &Kernel, expected: &[(WarpState, u32, &str)]) {
    let stacks: Vec<_> = kernel.places.iter().map(stack).collect();
    let places = kernel.places.iter().zip(&stacks);
    let found: Vec<_> = places
        .map(|(place, stack)| (place.state, place.warps, &**stack))
        .collect();
    assert_eq!(found, expected);
}
