//! Cuts the host's time into intervals at its calls for one GPU, and sums them by site.

use super::table::{Row, Table};
use super::{absorb_ages, add_by_age, count_sample, timeless};
use crate::rhythm::{WARM_UP_STEPS, is_wait};
use cuwhy_recording::{Call, GpuTotals, IntervalTotal, MILLISECOND, Sampled, Tally};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// Looks are reported within milliseconds, and long work when it ends. This many intervals wait.
const MAX_RECENT: usize = 16_384;
const MAX_AHEAD: usize = 1024;
const MAX_SITES: usize = 16_384;
/// A call that queues work takes a few microseconds. Past this it has an interval of its own.
const SLOW_CALL_NS: u64 = 100_000;
/// After a wait the queue is empty, and the GPU overtakes this many launches however they come.
const WORK_NEAR_A_WAIT: u32 = 4;
/// An interval this long may lie before or after the loop, as a compilation or a last save does.
/// So a site's first few of each magnitude are kept by themselves, with their own times.
const LONG_NS: u64 = 5 * MILLISECOND;
const LONG_ONES_KEPT_APART: u8 = 6;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    site: u64,
    wait: u64,
    /// 0 for a brief interval. Each further one is four times as long.
    magnitude: u8,
    /// Which long one of its site and magnitude it is, or 0 for all later ones.
    nth: u8,
    is_inside: bool,
    is_near_wait: bool,
}

#[derive(Default)]
pub struct Intervals {
    totals: Table<Key, IntervalTotal>,
    /// The latest intervals, each by its end. One without a key counts for nothing.
    recent: VecDeque<(u64, Option<Key>)>,
    first_ns: u64,
    /// Where `recent` begins and ends.
    since_ns: u64,
    until_ns: u64,
    /// Busy time and stacks from the interval that has not yet ended, each by its time.
    busy_ahead: Vec<(u64, u64, usize)>,
    samples_ahead: Vec<((u64, u64), Sampled)>,
    unplaced_ns: u64,
    /// By site and magnitude. Under magnitude 0 are all the site's calls.
    visits: FxHashMap<(u64, u8), u8>,
    wait: u64,
    work_since_wait: u32,
}

impl Intervals {
    pub fn until_ns(&self) -> u64 {
        self.until_ns
    }

    #[inline]
    pub fn called(&mut self, call: &Call) {
        if self.first_ns == 0 {
            (self.first_ns, self.since_ns) = (call.start_ns, call.start_ns);
            self.until_ns = call.start_ns;
        }
        let is_warm = u64::from(self.visit(call.site, 0)) > WARM_UP_STEPS;
        let mut key = Key {
            site: call.site,
            wait: self.wait,
            is_near_wait: self.wait != 0 && self.work_since_wait < WORK_NEAR_A_WAIT,
            ..Key::default()
        };
        if !call.kind.queues_work() || call.duration_ns() > SLOW_CALL_NS {
            self.end_interval(key, call, call.start_ns, is_warm);
            key.is_inside = true;
        }
        if is_wait(call.kind) {
            (self.wait, self.work_since_wait) = (call.site, 0);
            (key.wait, key.is_near_wait) = (call.site, true);
        } else if call.kind.queues_work() {
            self.work_since_wait = self.work_since_wait.saturating_add(1);
        }
        self.end_interval(key, call, call.end_ns, is_warm);
    }

    /// Counts a visit, and gives its number.
    #[inline]
    fn visit(&mut self, site: u64, magnitude: u8) -> u8 {
        if self.visits.len() == MAX_SITES {
            self.visits.clear();
        }
        let visits = self.visits.entry((site, magnitude)).or_default();
        *visits = visits.saturating_add(1);
        *visits
    }

    #[inline]
    fn end_interval(&mut self, mut key: Key, call: &Call, to_ns: u64, is_warm: bool) {
        // Another thread's call may have covered this time already.
        let length_ns = to_ns.saturating_sub(self.until_ns);
        if length_ns > LONG_NS {
            key.magnitude = 1 + (length_ns / LONG_NS).ilog(4) as u8;
            let nth = self.visit(key.site, key.magnitude);
            key.nth = if nth <= LONG_ONES_KEPT_APART { nth } else { 0 };
        }
        let counts = length_ns > 0 && (is_warm || length_ns > LONG_NS);
        if counts {
            let total = self.totals.row(key, || {
                let mut total = IntervalTotal::default();
                (total.call, total.first_ns) = (timeless(call), self.until_ns);
                (total.is_inside, total.is_near_wait) = (key.is_inside, key.is_near_wait);
                total.wait = key.wait;
                total
            });
            total.time.add(Tally::new(1, length_ns));
            total.last_ns = to_ns;
        }
        self.advance(to_ns, counts.then_some(key));
    }

    /// The time up to here counts for nothing.
    pub fn skip_to(&mut self, to_ns: u64) {
        self.advance(to_ns, None);
    }

    #[inline]
    fn advance(&mut self, to_ns: u64, key: Option<Key>) {
        if to_ns <= self.until_ns {
            return;
        }
        if self.recent.len() == MAX_RECENT {
            self.since_ns = self.recent.pop_front().map_or(0, |(to_ns, _)| to_ns);
        }
        self.recent.push_back((to_ns, key));
        self.until_ns = to_ns;
        if self.busy_ahead.is_empty() && self.samples_ahead.is_empty() {
            return;
        }
        let busy = Vec::from_iter(self.busy_ahead.extract_if(.., |busy| busy.0 < to_ns));
        let samples = self
            .samples_ahead
            .extract_if(.., |((from_ns, _), _)| *from_ns < to_ns);
        // A stack that was still being read when the interval ended may be from the next one.
        let samples = Vec::from_iter(samples.filter(|((_, read_ns), _)| *read_ns <= to_ns));
        if let Some(total) = key.map(|key| self.totals.row_or_rest(&key)) {
            for (_, busy_ns, age) in busy {
                book(total, busy_ns, age);
            }
            for (_, sample) in samples {
                count_sample(&mut total.samples, sample);
            }
        }
    }

    pub fn add_busy(&mut self, at_ns: u64, busy_ns: u64, age: usize) {
        if at_ns >= self.until_ns {
            match self.busy_ahead.get_mut(MAX_AHEAD) {
                Some(last) => last.1 += busy_ns,
                None => self.busy_ahead.push((at_ns, busy_ns, age)),
            }
        } else if at_ns < self.since_ns {
            self.unplaced_ns += busy_ns;
        } else {
            let index = self.recent.partition_point(|&(to_ns, _)| to_ns <= at_ns);
            if let Some((_, Some(key))) = self.recent.get(index) {
                book(self.totals.row_or_rest(key), busy_ns, age);
            }
        }
    }

    pub fn add_sample(&mut self, span: (u64, u64), sample: Sampled) {
        if span.0 >= self.until_ns && self.samples_ahead.len() < MAX_AHEAD {
            self.samples_ahead.push((span, sample));
        }
    }

    pub fn process_ended(&mut self) {
        (self.recent, self.visits, self.samples_ahead) = Default::default();
    }

    pub fn add_evidence(&self, totals: &mut GpuTotals) {
        (totals.first_ns, totals.last_ns) = (self.first_ns, self.until_ns);
        (totals.intervals, totals.unplaced_ns) = (self.totals.largest(), self.unplaced_ns);
    }
}

fn book(total: &mut IntervalTotal, busy_ns: u64, age: usize) {
    total.busy_ns += busy_ns;
    add_by_age(&mut total.by_age_ns, age, busy_ns);
}

/// Joins the entries of each place that were kept apart by their lengths. The brief ones stay apart
/// from the long ones between calls, where the length tells the cause.
pub fn join<'a>(all: impl Iterator<Item = &'a IntervalTotal>) -> Vec<IntervalTotal> {
    let mut places = BTreeMap::<_, IntervalTotal>::new();
    for one in all {
        let is_long = !one.is_inside && one.time.mean_ns() > LONG_NS;
        let place = (one.call.site, one.wait, one.is_inside, one.is_near_wait);
        let add = |sum: &mut IntervalTotal| {
            sum.absorb(one);
            (one.samples.iter()).for_each(|sample| count_sample(&mut sum.samples, sample.clone()));
        };
        (places.entry((place, is_long)).and_modify(add)).or_insert_with(|| one.clone());
    }
    places.into_values().collect()
}

impl Row for IntervalTotal {
    fn weight(&self) -> (u64, u64) {
        (self.time.total_ns, self.time.count)
    }

    fn absorb(&mut self, other: &IntervalTotal) {
        self.time.add(other.time);
        self.busy_ns = self.busy_ns.saturating_add(other.busy_ns);
        absorb_ages(&mut self.by_age_ns, &other.by_age_ns);
        self.last_ns = self.last_ns.max(other.last_ns);
    }
}
