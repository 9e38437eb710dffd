//! Many texts at once, as files and as streams, on the host and on devices.

use std::io::{self, Cursor, Read};
use std::ops::Range;

use cuwhy_runtime::Runtime;
use cuwhy_workloads::search::{Lines, Options, Scanner, Sharing, Text};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::folder::Folder;
use crate::search::occurrences;
use crate::{for_all, noise};

on_cpu_and_gpu!(
    many_small_texts_match_aho_corasick,
    words_and_lines_across_cuts_are_found_once
);

/// The scanner cuts a text here, with devices or without.
const BATCH: usize = 4 << 20;

/// A stream that gives only so many bytes at a time.
struct Trickle(Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let most = room.len().min(self.1);
        self.0.read(&mut room[..most])
    }
}

/// A text's matching lines, and its matches without overlaps.
type ByLines = [Vec<Vec<u8>>; 2];

fn by_lines(words: &[Vec<u8>], text: &[u8], found: &[(u64, usize)]) -> ByLines {
    let ([mut lines, mut matches], mut free) = (ByLines::default(), 0);
    for &(start, word) in found {
        if start as usize >= free {
            free = start as usize + words[word].len();
            matches.push(text[start as usize..free].to_vec());
        }
    }
    let (mut starts, mut end) = (found.iter().peekable(), 0);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        end += line.len() as u64;
        if std::iter::from_fn(|| starts.next_if(|found| found.0 < end)).count() > 0 {
            lines.push(line.to_vec());
        }
    }
    [lines, matches]
}

fn digest(lines: Lines) -> ByLines {
    let copy = |range: Range<usize>| lines.bytes()[range].to_vec();
    [
        lines.matching().map(copy).collect(),
        lines.matches().map(copy).collect(),
    ]
}

/// Each text is a stream that gives so many bytes at a time, or else a file.
fn check(
    runtime: &Runtime,
    words: &[Vec<u8>],
    texts: &[(Vec<u8>, Option<usize>)],
    options: Options,
) {
    let folder = Folder::with(&[]);
    let path = |index: usize| folder.path(&index.to_string());
    let (mut counts, mut positions, mut lines) = (vec![0; words.len()], Vec::new(), Vec::new());
    for (index, (text, _)) in texts.iter().enumerate() {
        std::fs::write(path(index), text).unwrap();
        let found = occurrences(words, text, options);
        found.iter().for_each(|&(_, word)| counts[word] += 1);
        positions.extend(found.iter().map(|&found| (index, found)));
        lines.push(by_lines(words, text, &found));
    }
    let open = || -> Vec<_> {
        let open = |(index, (text, trickle)): (usize, &(Vec<u8>, _))| match *trickle {
            Some(bytes) => Text::stream(Trickle(Cursor::new(text.clone()), bytes)),
            None => Text::file(path(index), text.len() as u64),
        };
        texts.iter().enumerate().map(open).collect()
    };
    let scanner = Scanner::new(words, options, &open()).unwrap();
    for on_devices in [false, true] {
        if on_devices {
            scanner
                .use_devices(runtime.devices(), Sharing::DevicesOnly)
                .unwrap();
        }
        assert!(scanner.count(open(), |part| Ok(part.result?)).unwrap() == counts);
        let mut found = Vec::new();
        let note = |text, it: cuwhy_workloads::search::Match| {
            found.push((text, (it.offset, it.word)));
            Ok(())
        };
        scanner.find(open(), note, |part| Ok(part.result?)).unwrap();
        assert!(found == positions);
        let mut parts = scanner.lines(open(), digest).unwrap();
        for (text, expected) in lines.iter().enumerate() {
            let mut all = ByLines::default();
            while let Some(part) = parts.next_of(text).unwrap() {
                all.iter_mut()
                    .zip(part.result.unwrap())
                    .for_each(|(all, more)| all.extend(more));
            }
            assert!(all == *expected, "text {text}");
        }
    }
    for ((text, _), [_, matches]) in texts.iter().zip(&lines) {
        let next = |last: &Range<usize>| scanner.next_match(text, last.end);
        let one_by_one = std::iter::successors(next(&(0..0)), next);
        assert!(one_by_one.map(|found| &text[found]).eq(matches));
    }
}

fn many_small_texts_match_aho_corasick(runtime: &Runtime) {
    let of = |bytes: &'static [u8]| proptest::sample::select(bytes);
    let words = vec(vec(of(b"aaabA -"), 1..5), 1..12);
    let text = vec(of(b"aaaabAB  -_z\xc3\n"), 0..900);
    let texts = vec((text, proptest::option::weighted(0.3, 1..300usize)), 0..7);
    for_all(
        24,
        (words, texts, any::<[bool; 2]>()),
        |(words, texts, flags)| {
            let mut options = Options::default();
            [options.ignore_case, options.whole_words] = flags;
            check(runtime, &words, &texts, options);
        },
    );
}

fn words_and_lines_across_cuts_are_found_once(runtime: &Runtime) {
    let (words, mut next) = (["needle", "need", "le"].map(Vec::from), noise(5));
    let mut text = |len: usize, marks: &[(usize, &str)]| {
        let mut text = vec![b'.'; len];
        (0..300).for_each(|_| text[next() as usize % (len - 4)..][..4].copy_from_slice(b"need"));
        for &(at, mark) in marks {
            text[at..][..mark.len()].copy_from_slice(mark.as_bytes());
        }
        text
    };
    let one_line = text(
        2 * BATCH + 9,
        &[(BATCH - 5, " needle "), (2 * BATCH - 7, " needle ")],
    );
    let texts = [
        (one_line.clone(), None),
        (one_line, Some(BATCH / 4)),
        (text(BATCH + 50, &[(BATCH - 8, " needle\nneedle ")]), None),
        (
            text(BATCH + 6, &[(9, "\n"), (BATCH - 7, " needle\n need")]),
            None,
        ),
        (text(BATCH, &[(BATCH - 7, "\nneedle")]), None),
    ];
    let mut options = Options::default();
    options.whole_words = true;
    check(runtime, &words, &texts, options);
}

#[test]
fn a_file_that_changed_since_it_was_listed_is_read_as_it_is() {
    let folder = Folder::with(&[("text", b"a a\na")]);
    let sizes = [1, 3 * BATCH as u64];
    let mut texts = Vec::from(sizes.map(|size| Text::file(folder.path("text"), size)));
    texts.extend(sizes.map(|size| Text::file(folder.path("gone"), size)));
    let (scanner, mut failed) = (
        Scanner::new(&["a"], Options::default(), &texts).unwrap(),
        Vec::new(),
    );
    let counts = scanner.count(texts, |part| {
        failed.extend(part.result.is_err().then_some(part.text));
        Ok(())
    });
    assert_eq!((counts.unwrap(), failed), (vec![6], vec![2, 3]));
}
