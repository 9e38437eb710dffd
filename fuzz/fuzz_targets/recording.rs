//! Any recording gives every report, or an error.
//!
//! Checksums would turn away nearly all changed files. So only an input that begins like a file
//! is read as one. Any other picks a real recording, and then the changes to make inside it.

#![no_main]

#[path = "../../crates/report/tests/report/mutator.rs"]
mod mutator;

use cuwhy_recording::{Recording, decode_process, decode_run};
use std::path::Path;
use std::sync::LazyLock;

static SEEDS: LazyLock<Vec<serde_json::Value>> =
    LazyLock::new(|| mutator::seeds(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates")));

fn read(bytes: &[u8]) -> Option<Recording> {
    let mut recording = Recording::default();
    match bytes {
        [b'C', b'U', ..] => recording.processes.push(decode_process(bytes).ok()?.0),
        [b'{', b'"', ..] => recording.run = decode_run(bytes).ok()?,
        _ => {
            let (&first, changes) = bytes.split_first()?;
            let mut seed = SEEDS[usize::from(first) % SEEDS.len()].clone();
            for change in changes.chunks(20).take(32) {
                let mut choices = change.iter().map(|&byte| usize::from(byte));
                mutator::mutate(&mut seed, "", &mut |count| {
                    choices.next().unwrap_or(0) % count
                });
            }
            recording = mutator::reread(&seed).ok()?;
        }
    }
    Some(recording)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(recording) = read(bytes) {
        mutator::report(&recording);
    }
});
