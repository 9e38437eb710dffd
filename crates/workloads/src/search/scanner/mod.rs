//! Searching many files and streams, from the disk to the answer.
//!
//! One thread cuts the texts into batches of a megabyte or a few. Every core reads batches, and
//! searches them itself or hands them to a device. The caller gets the results in order.

mod parts;
mod place;
mod text;

use std::ops::Range;
use std::sync::Arc;

use cuwhy_runtime::{Device, Result};

pub use self::parts::{Part, Parts};
pub use self::place::Sharing;
use self::place::{Counters, Places};
use self::text::Cut;
pub use self::text::Text;
use super::automaton::Automaton;
use super::host::End;
use super::order::{Sorter, leftmost};
use super::{Match, Options, SEPARATOR};

/// A list of words, prepared for many texts. No match spans two of them.
///
/// It needs no device, and can be given some while it searches. Clones share them.
///
/// ```
/// use cuwhy_workloads::search::{Options, Scanner, Text};
///
/// let texts = vec![Text::stream(&b"she sells\nsea\nshells\n"[..])];
/// let scanner = Scanner::new(&["she", "ells"], Options::default(), &texts)?;
/// let mut parts = scanner.lines(texts, |lines| lines.matching().count())?;
/// let mut matching = 0;
/// while let Some(part) = parts.next_of(0)? {
///     matching += part.result?;
/// }
/// assert_eq!(matching, 2);
/// # Ok::<(), cuwhy_workloads::runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Scanner(Arc<Places>);

/// Whole lines of one text, and the words in them.
pub struct Lines<'a> {
    automaton: &'a Automaton,
    bytes: &'a [u8],
    ends: &'a [End],
    /// Where `bytes` begin, as `ends` count.
    start: usize,
}

impl Lines<'_> {
    /// The lines with their line feeds. A text's last line may have none.
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    fn ends_from(&self, index: usize) -> impl Iterator<Item = End> {
        let ends = self.ends[index..].iter();
        ends.map(|&(end, state)| (end - self.start, state))
    }

    /// Where the lines that hold a word lie in [`bytes`](Self::bytes), with their line feeds.
    pub fn matching(&self) -> impl Iterator<Item = Range<usize>> {
        let (bytes, mut next_line) = (self.bytes, 0);
        self.ends_from(0).filter_map(move |(end, _)| {
            if end <= next_line {
                return None;
            }
            let start = memchr::memrchr(SEPARATOR, &bytes[..end]).map_or(0, |at| at + 1);
            next_line =
                memchr::memchr(SEPARATOR, &bytes[end..]).map_or(bytes.len(), |at| end + at + 1);
            Some(start..next_line)
        })
    }

    /// The matches as ripgrep takes them, without overlaps: the leftmost, and of several that start
    /// there, the first in the list.
    pub fn matches(&self) -> impl Iterator<Item = Range<usize>> {
        let (mut passed, mut from) = (0, 0);
        std::iter::from_fn(move || {
            let found = leftmost(self.automaton, self.ends_from(passed), from)?;
            passed += self
                .ends_from(passed)
                .take_while(|end| end.0 <= found.end)
                .count();
            from = found.end;
            Some(found)
        })
    }
}

/// The ends of the words that lie in `range`.
fn within<'a>(ends: &'a [End], range: &Range<usize>) -> &'a [End] {
    let first = ends.partition_point(|end| end.0 < range.start);
    &ends[first..ends.partition_point(|end| end.0 <= range.end)]
}

impl Scanner {
    /// Prepares `words`, which are not empty and hold no line feed.
    ///
    /// It reads a little of the files among `texts` to lay out its table, which changes no result.
    pub fn new(words: &[impl AsRef<[u8]>], options: Options, texts: &[Text]) -> Result<Self> {
        let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
        let automaton = Automaton::new(&words, options, &text::sample(texts))?;
        Ok(Self(Arc::new(Places::new(automaton))))
    }

    /// Searches on these devices from now on. It can be called once, from any thread.
    pub fn use_devices(&self, devices: &[Device], sharing: Sharing) -> Result<()> {
        self.0.add(devices, sharing)
    }

    /// How long one of the host's threads has taken to search a byte, apart from reading it. That
    /// is the time that devices could save.
    pub fn host_seconds_per_byte(&self) -> f64 {
        self.0.host_seconds_per_byte()
    }

    /// How often each word occurs in all texts, overlaps included. `watch` hears of each part in
    /// order, and may return its error or let the search go on.
    pub fn count(
        &self,
        texts: Vec<Text>,
        mut watch: impl FnMut(Part<()>) -> Result<()>,
    ) -> Result<Vec<u64>> {
        let (places, counters, text_count) =
            (self.0.clone(), Arc::<Counters>::default(), texts.len());
        let shared = counters.clone();
        let mut parts = Parts::start(texts, Cut::Anywhere, &self.0, move |batch| {
            places.count(&batch.bytes, &shared)?;
            Ok(batch.parts.drain(..).map(|part| part.map(drop)).collect())
        })?;
        for text in 0..text_count {
            while let Some(part) = parts.next_of(text)? {
                watch(part)?;
            }
        }
        drop(parts);
        self.0.total(&counters)
    }

    /// Gives `emit` every occurrence with its text's index, by offset and then in the list's order.
    /// `watch` is as for [`count`](Self::count), and hears of a part after its whole lines' matches.
    pub fn find(
        &self,
        texts: Vec<Text>,
        mut emit: impl FnMut(usize, Match) -> Result<()>,
        mut watch: impl FnMut(Part<()>) -> Result<()>,
    ) -> Result<()> {
        let (places, text_count) = (self.0.clone(), texts.len());
        let mut parts = Parts::start(texts, Cut::Anywhere, &self.0, move |batch| {
            let ends = places.ends(&batch.bytes)?;
            let in_text = |(range, offset): (Range<usize>, u64)| {
                let place = |at: usize| offset + (at - range.start) as u64;
                let ends = within(&ends, &range).iter();
                let ends: Vec<_> = ends.map(|&(end, state)| (place(end), state)).collect();
                let last_line = memchr::memrchr(SEPARATOR, &batch.bytes[range.clone()]);
                (ends, last_line.map_or(0, |at| offset + at as u64))
            };
            Ok(batch
                .parts
                .drain(..)
                .map(|part| part.map(in_text))
                .collect())
        })?;
        let mut sorter = Sorter::new(&self.0.automaton);
        for text in 0..text_count {
            let mut emit = |found| emit(text, found);
            while let Some(part) = parts.next_of(text)? {
                if let Ok((ends, last_line)) = &part.result {
                    for &(end, state) in ends {
                        sorter.push(end, state, &mut emit)?;
                    }
                    sorter.release(*last_line, &mut emit)?;
                }
                if part.is_last {
                    sorter.release(u64::MAX, &mut emit)?;
                }
                watch(part.map(drop))?;
            }
        }
        Ok(())
    }

    /// Starts a search by lines. `digest` runs on all cores, and makes each part's result.
    pub fn lines<R: Send + 'static>(
        &self,
        texts: Vec<Text>,
        digest: impl Fn(Lines) -> R + Send + Sync + 'static,
    ) -> Result<Parts<R>> {
        let places = self.0.clone();
        Parts::start(texts, Cut::AtLines, &self.0, move |batch| {
            let ends = places.ends(&batch.bytes)?;
            let digest = |(range, _): (Range<usize>, u64)| {
                digest(Lines {
                    automaton: &places.automaton,
                    ends: within(&ends, &range),
                    start: range.start,
                    bytes: &batch.bytes[range],
                })
            };
            Ok(batch.parts.drain(..).map(|part| part.map(digest)).collect())
        })
    }

    /// The first of a line's [`matches`](Lines::matches) from `from` on, found on this thread.
    pub fn next_match(&self, line: &[u8], from: usize) -> Option<Range<usize>> {
        let (automaton, rest) = (&self.0.automaton, line.get(from..)?);
        let transitions = automaton.transitions();
        let state = transitions.state_after(&[*line[..from].last().unwrap_or(&SEPARATOR)]);
        let ends = transitions.walk(state, from, rest.iter().copied().chain([SEPARATOR]));
        leftmost(automaton, ends, from)
    }
}
