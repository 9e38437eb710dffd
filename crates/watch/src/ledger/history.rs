//! The latest calls, and islands of older ones round moments that matter.

use cuwhy_recording::{Call, MILLISECOND};
use std::collections::VecDeque;

const MAX_ISLANDS: usize = 12;
const CALLS_EACH_SIDE: usize = 1000;
const MARGIN_NS: u64 = 500 * MILLISECOND;

#[derive(Default)]
pub struct History {
    latest: VecDeque<Call>,
    room: usize,
    /// With the length of the moment that each is about.
    islands: Vec<(u64, Vec<Call>)>,
}

impl History {
    pub fn set_room(&mut self, calls: usize) {
        self.room = calls;
        self.latest.shrink_to(calls);
        if self.latest.len() > calls {
            self.latest.drain(..self.latest.len() - calls);
            self.latest.shrink_to_fit();
        }
    }

    #[inline]
    pub fn push(&mut self, call: Call) {
        if self.latest.len() >= self.room {
            self.latest.pop_front();
        } else if self.latest.len() == self.latest.capacity() {
            self.latest
                .reserve_exact(self.latest.len().max(64).min(self.room - self.latest.len()));
        }
        self.latest.push_back(call);
    }

    pub fn latest(&self, count: usize) -> impl Iterator<Item = &Call> {
        self.latest.iter().rev().take(count)
    }

    /// Keeps the calls round a moment for good, unless longer moments crowd it out.
    pub fn keep(&mut self, from_ns: u64, to_ns: u64) {
        let near = from_ns.saturating_sub(MARGIN_NS)..to_ns + MARGIN_NS;
        let mut calls: Vec<Call> = self
            .latest
            .iter()
            .filter(|call| near.contains(&call.start_ns))
            .copied()
            .collect();
        calls.sort_by_key(|call| call.start_ns);
        let after = calls.partition_point(|call| call.start_ns < to_ns);
        let before = calls.partition_point(|call| call.start_ns < from_ns);
        calls.truncate(after + CALLS_EACH_SIDE);
        calls.drain((before + CALLS_EACH_SIDE).min(after)..after);
        calls.drain(..before.saturating_sub(CALLS_EACH_SIDE));
        calls.shrink_to_fit();
        self.islands.push((to_ns - from_ns, calls));
        self.islands
            .sort_by_key(|(length, _)| std::cmp::Reverse(*length));
        self.islands.truncate(MAX_ISLANDS);
    }

    pub fn island_bytes(&self) -> usize {
        let calls = self.islands.iter().map(|(_, calls)| calls.capacity());
        calls.sum::<usize>() * size_of::<Call>()
    }

    pub fn forget_islands(&mut self) {
        self.islands = Vec::new();
    }

    /// At most `most` of its own calls, of which the islands give way first.
    pub fn with(&self, most: usize, unfinished: impl Iterator<Item = Call>) -> Vec<Call> {
        let islands = self.islands.iter().flat_map(|(_, calls)| calls);
        let mut calls: Vec<Call> = islands
            .chain(&self.latest)
            .rev()
            .take(most)
            .copied()
            .chain(unfinished)
            .collect();
        calls.sort_unstable_by_key(|call| (call.start_ns, call.thread, call.api));
        calls.dedup();
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cuwhy_recording::SECOND;

    #[test]
    fn a_short_copy_has_the_latest_calls_and_a_whole_one_has_the_islands_too() {
        let mut history = History::default();
        history.set_room(3);
        for second in 1..=6 {
            history.push(Call {
                start_ns: second * SECOND,
                ..Call::default()
            });
            if second == 1 {
                history.keep(SECOND, SECOND);
            }
        }
        let seconds = |most| {
            let calls = history.with(most, std::iter::empty());
            Vec::from_iter(calls.iter().map(|call| call.start_ns / SECOND))
        };
        assert_eq!(seconds(2), [5, 6]);
        assert_eq!(seconds(usize::MAX), [1, 4, 5, 6]);
    }
}
