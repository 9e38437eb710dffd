//! Whatever a recording holds, it gives every report or an error.

use crate::mutator::{EDGES, largest, mutate, report, reread, seeds};
use serde_json::Value;
use std::path::Path;
use std::sync::LazyLock;

static SEEDS: LazyLock<Vec<Value>> =
    LazyLock::new(|| seeds(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..")));

/// A large recording takes long and has the same fields, so it gets fewer rounds.
fn rounds(seed: &Value, most: usize) -> usize {
    const SMALL_BYTES: usize = 50_000;
    (most * SMALL_BYTES / seed.to_string().len()).clamp(1, most)
}

#[test]
fn changed_values_give_reports_or_an_error() {
    let (mut random, mut read) = (fastrand::Rng::with_seed(1), 0);
    let repeated = |seed| std::iter::repeat_n(seed, rounds(seed, 6));
    let trials = Vec::from_iter(SEEDS.iter().flat_map(repeated));
    for &seed in &trials {
        let mut seed = seed.clone();
        for _ in 0..40 {
            let part = ["process", "process", "process", "run", "history"][random.usize(..5)];
            mutate(&mut seed[part], part, &mut |count| random.usize(..count));
        }
        read += reread(&seed).iter().map(report).count();
    }
    assert!(read > trials.len() / 2, "only {read} were read");
}

const QUANTITIES: [&str; 14] = [
    "polls",
    "line",
    "grid",
    "block",
    "parameter_bytes",
    "parameter",
    "offset",
    "size",
    "count",
    "length",
    "steps",
    "spans",
    "stops",
    "bytes",
];

/// Sets a share of the times, sizes and counts to their edges, and keeps each within its type.
fn push_to_edges(value: &mut Value, name: &str, one_in: usize, random: &mut fastrand::Rng) {
    let is_quantity = name.ends_with("_ns") || QUANTITIES.contains(&name);
    match value {
        // Their sizes are narrower, and `jobs` changes them.
        _ if name == "communicators" => {}
        Value::Object(fields) => {
            (fields.iter_mut()).for_each(|(name, field)| push_to_edges(field, name, one_in, random))
        }
        Value::Array(items) => {
            (items.iter_mut()).for_each(|item| push_to_edges(item, name, one_in, random))
        }
        Value::Number(_) if is_quantity && random.usize(..one_in) == 0 => {
            *value = EDGES[random.usize(..EDGES.len())].min(largest(name)).into();
        }
        _ => {}
    }
}

#[test]
fn numbers_at_their_edges_give_reports() {
    let (mut random, mut findings) = (fastrand::Rng::with_seed(2), 0);
    for seed in SEEDS.iter() {
        for one_in in [6, 20, 2].into_iter().take(rounds(seed, 3)) {
            let mut seed = seed.clone();
            push_to_edges(&mut seed, "", one_in, &mut random);
            findings += report(&reread(&seed).unwrap());
        }
    }
    assert!(findings > SEEDS.len() / 2, "only {findings} findings");
}
