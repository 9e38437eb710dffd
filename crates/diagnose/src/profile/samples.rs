//! The stacks that say what the host did in an interval.
//!
//! Intervals are summed by their length. A gap whose length lies at the edge of two such sums is
//! split between them, and so are its samples. A sum with too few borrows from those like it.

use cuwhy_recording::{IntervalTotal, Sampled};
use rustc_hash::FxHashMap;

/// One or two samples may have been taken just as the thread moved on.
pub const MIN_SAMPLES: u64 = 3;
/// Gaps at one place that differ by more may well have different causes.
const LIKE_LENGTH_FACTOR: u64 = 2;

/// Each sample, with the share of the time that it stands for.
pub type Shares<'a> = Vec<(&'a Sampled, f64)>;

/// The call that ends a gap, the wait before it, and whether it lies inside that call.
type Place = (u64, u64, bool);

/// The sums that have samples, by their place.
pub struct Samples<'a>(FxHashMap<Place, Vec<&'a IntervalTotal>>);

fn place(interval: &IntervalTotal) -> Place {
    (interval.call.site, interval.wait, interval.is_inside)
}

/// Empty with fewer than `least` samples.
fn shares<'a>(
    of: impl IntoIterator<Item = &'a IntervalTotal>,
    was_busy: bool,
    least: u64,
) -> Shares<'a> {
    let all = of.into_iter().flat_map(|interval| &interval.samples);
    let all = Vec::from_iter(all.filter(|one| one.was_busy == was_busy));
    let count: f64 = all.iter().map(|one| one.count as f64).sum();
    let enough = all.into_iter().filter(|_| count >= least as f64);
    enough.map(|one| (one, one.count as f64 / count)).collect()
}

impl<'a> Samples<'a> {
    pub fn new(intervals: &'a [IntervalTotal]) -> Samples<'a> {
        let mut places = FxHashMap::<_, Vec<_>>::default();
        for interval in intervals.iter().filter(|one| !one.samples.is_empty()) {
            places.entry(place(interval)).or_default().push(interval);
        }
        Samples(places)
    }

    /// However few they are.
    pub fn own(interval: &IntervalTotal, was_busy: bool) -> Shares<'_> {
        shares([interval], was_busy, 1)
    }

    /// Empty if there are too few to tell.
    pub fn enough(&self, interval: &'a IntervalTotal, was_busy: bool) -> Shares<'a> {
        let own = shares([interval], was_busy, MIN_SAMPLES);
        if !own.is_empty() {
            return own;
        }
        let is_like = |other: &&IntervalTotal| {
            let (ours, theirs) = (interval.time.mean_ns(), other.time.mean_ns());
            ours.max(theirs) / LIKE_LENGTH_FACTOR <= ours.min(theirs)
        };
        let here = self.0.get(&place(interval)).into_iter().flatten();
        shares(here.copied().filter(is_like), was_busy, MIN_SAMPLES)
    }
}
