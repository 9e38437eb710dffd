//! Words of the text's own vocabulary, beside the `aho-corasick` crate on all cores.

use std::cmp::Reverse;
use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use anyhow::{Result, ensure};
use cuwhy_workloads::search::{Options, PIECE_BYTES, Piece, Searcher};
use rayon::prelude::*;

use crate::{Bench, gigabytes, median, row, timed};

const TEXT_BYTES: usize = 512_000_000;
/// As much as the command line looks at.
const SAMPLE_BYTES: usize = 8 << 20;

/// The runs of letters, the most frequent first.
fn vocabulary(text: &[u8]) -> Vec<&[u8]> {
    let mut counts = HashMap::<_, u64>::new();
    let parts = text.chunks(1 << 16).step_by(8);
    let runs = parts.flat_map(|part| part.split(|byte| !byte.is_ascii_alphabetic()));
    for word in runs.filter(|word| (1..32).contains(&word.len())) {
        *counts.entry(word).or_default() += 1;
    }
    let mut words: Vec<_> = counts.into_iter().collect();
    words.sort_by_key(|&(word, count)| (Reverse(count), word));
    words.into_iter().map(|(word, _)| word).collect()
}

fn peer(words: &[&[u8]], text: &[u8]) -> Result<(Vec<u64>, f64)> {
    let automaton = AhoCorasick::builder()
        .kind(Some(AhoCorasickKind::DFA))
        .build(words)?;
    let share = text.len().div_ceil(4 * rayon::current_num_threads());
    let count = |start: usize| {
        let mut counts = vec![0; words.len()];
        let part = &text[start..text.len().min(start + share + automaton.max_pattern_len())];
        for found in automaton.find_overlapping_iter(part) {
            counts[found.pattern().as_usize()] += u64::from(found.start() < share);
        }
        counts
    };
    let add = |a: Vec<u64>, b| {
        a.into_iter()
            .zip(b)
            .map(|(a, b): (u64, u64)| a + b)
            .collect()
    };
    let starts = (0..text.len()).into_par_iter().step_by(share);
    timed(|| Ok(starts.map(count).reduce(|| vec![0; words.len()], add)))
}

pub fn run(bench: &Bench) -> Result<()> {
    let sources = std::fs::read(bench.folder.join("text"))?;
    let mut text = sources.repeat(TEXT_BYTES.div_ceil(sources.len()));
    text.truncate(TEXT_BYTES);
    let common = vocabulary(&sources);
    let long: Vec<_> = common
        .iter()
        .copied()
        .filter(|word| word.len() >= 4)
        .collect();
    ensure!(
        long.len() >= 50_000,
        "the text has only {} words",
        long.len()
    );
    let spaced: Vec<_> = long.iter().copied().step_by(10).take(5000).collect();
    let lists = [
        ("5,000 words", &spaced[..], "200 GB/s"),
        ("50,000 words", &long[..50_000], "no cliff"),
        ("the 5,000 commonest words", &common[..5000], "no cliff"),
    ];
    for (title, words, target) in lists {
        let devices = std::slice::from_ref(&bench.device);
        let searcher = Searcher::new(devices, words, Options::default(), &text[..SAMPLE_BYTES])?;
        let (expected, peer_seconds) = peer(words, &text)?;
        let read = |bytes| {
            searcher
                .pieces(&text[..], bytes)
                .collect::<Result<Vec<_>, _>>()
        };
        let rate = |pieces: &[Piece]| {
            let (counts, seconds) = timed(|| searcher.count(pieces.iter().cloned().map(Ok)))?;
            ensure!(counts == expected, "the counts differ from aho-corasick's");
            Ok(TEXT_BYTES as f64 / seconds)
        };
        let whole = read(TEXT_BYTES + 1)?;
        let resident = median((0..9).map(|_| rate(&whole)).collect::<Result<_>>()?);
        let pinned = median(
            (0..5)
                .map(|_| rate(&read(PIECE_BYTES)?))
                .collect::<Result<_>>()?,
        );

        let density = expected.iter().sum::<u64>() as f64 / TEXT_BYTES as f64;
        let peer_rate = TEXT_BYTES as f64 / peer_seconds;
        let peer = format!("aho-corasick, {}", gigabytes(peer_rate));
        let job = format!("search, {title}, {density:.2} matches a byte, resident");
        row(
            &job,
            &gigabytes(resident),
            &peer,
            resident / peer_rate,
            target,
            &gigabytes(bench.copy_rate),
        );
        let share = format!(
            "{}, {:.2} of the link",
            gigabytes(pinned),
            pinned / bench.link_rate
        );
        let (job, link) = ("the same, from pinned memory", gigabytes(bench.link_rate));
        row(
            job,
            &share,
            &peer,
            pinned / peer_rate,
            "0.85 of the link",
            &link,
        );
    }
    Ok(())
}
