//! Finds the program's steps in the sequence of its call sites.
//!
//! Loops nest: layers in a step, and steps in an epoch. Each site that queues work or waits for it
//! keeps a short history of its visits, and `election` picks the site that is visited once in each
//! step. A site that is picked late brings its history along, so no step is lost or miscounted.
//!
//! An optimizer, and an NVTX range that is named as a step, each count as one site. An autotuner's
//! calls count for nothing, since its loops can outweigh the program's.

mod election;
mod series;
#[cfg(test)]
mod tests;

pub use series::Stretch;

use super::is_wait;
use super::origins::Part;
use cuwhy_recording::{Call, MainLoop, Tally};
use rustc_hash::{FxBuildHasher, FxHashMap};
use series::Series;
use std::hash::BuildHasher;

const MAX_SITES: usize = 4096;
/// The first steps compile, load and allocate.
pub(crate) const WARM_UP_STEPS: u64 = 2;
/// How many stretches of steps the marker keeps, and any other site.
const MARKER_STRETCHES: usize = 2048;
const OTHER_STRETCHES: usize = 8;

/// A range's name ends in one of these words, apart from numbers, if it is a step.
const STEP_WORDS: [&str; 5] = ["step", "profilerstep", "iter", "iteration", "frame"];

/// Several GPUs that run the same code each make their own steps.
type Key = (Option<u16>, u64);

#[derive(Clone, Copy, Default, PartialEq)]
enum Sort {
    #[default]
    Work,
    Wait,
    Optimizer,
    Range,
}

#[derive(Default)]
struct Site {
    sort: Sort,
    is_native: bool,
    /// The call site of its latest visit.
    id: u64,
    visits: u64,
    first_ns: u64,
    steady_ns: u64,
    last_ns: u64,
    /// The log's `calls` and `compiling_ns` at the last visit.
    last_call: u64,
    compiling_ns: u64,
    /// From the visit before that to the last: the calls, and the time without compiling.
    round: Tally,
    /// The time in rounds that were like the one before. It tells how much of the run its loop fills.
    covered_ns: u64,
    detours: Tally,
    series: Series,
}

#[derive(Default)]
pub struct StepLog {
    sites: FxHashMap<Key, Site>,
    /// The thread whose last call was an optimizer's.
    optimizing: Option<u32>,
    calls: u64,
    /// The GPU and site of the latest call.
    latest: Key,
    is_latest_native: bool,
    /// All the time that has gone into compiling.
    compiling_ns: u64,
    /// No round that began by this call has a known length.
    interrupted_call: u64,
    marker: Option<Key>,
    election_call: u64,
}

impl StepLog {
    #[inline]
    pub fn called(&mut self, call: &Call, part: Part) {
        if !(call.kind.queues_work() || is_wait(call.kind)) || part == Part::Tuning {
            return;
        }
        (self.calls, self.latest) = (self.calls + 1, (call.device, call.site));
        self.is_latest_native = part == Part::Native;
        if let Part::Optimizer(id) = part {
            // An optimizer may loop over its parameters, so only the call that enters it counts.
            if self.optimizing.replace(call.thread) != Some(call.thread) {
                self.visit(id, Sort::Optimizer, call.start_ns);
            }
            return;
        }
        self.optimizing.take_if(|thread| *thread == call.thread);
        let sort = match is_wait(call.kind) {
            true => Sort::Wait,
            false => Sort::Work,
        };
        self.visit(call.site, sort, call.start_ns);
    }

    pub fn range_ended(&mut self, name: &str, at_ns: u64) {
        let words = name.split(|letter: char| !letter.is_alphabetic());
        let words = words.filter(|word| !word.is_empty());
        let is_step = |last: &str| STEP_WORDS.iter().any(|one| last.eq_ignore_ascii_case(one));
        if self.calls == 0 || !words.clone().next_back().is_some_and(is_step) {
            return;
        }
        let id = FxBuildHasher.hash_one(Vec::from_iter(words));
        // A round without a call is none of the GPU's.
        let known = self.sites.get(&(self.latest.0, id));
        if known.is_none_or(|site| site.last_call < self.calls) {
            self.visit(id, Sort::Range, at_ns);
        }
    }

    /// This time makes no loop look like the main one.
    pub fn compiled(&mut self, ns: u64) {
        self.compiling_ns += ns;
    }

    /// When the earliest of the `chosen` sites began, among those with `min_visits` or more.
    pub fn practised_since(&self, min_visits: u64, chosen: impl Fn(u64) -> bool) -> Option<u64> {
        let practised = self.sites.values().filter(|site| site.visits >= min_visits);
        (practised.filter(|site| chosen(site.id)))
            .map(|site| site.first_ns)
            .min()
    }

    #[inline]
    fn visit(&mut self, id: u64, sort: Sort, at_ns: u64) {
        if self.sites.len() == MAX_SITES {
            self.forget_older_half();
        }
        let key = (self.latest.0, id);
        let room = match self.marker == Some(key) {
            true => MARKER_STRETCHES,
            false => OTHER_STRETCHES,
        };
        let site = self.sites.entry(key).or_default();
        (site.sort, site.id, site.is_native) = (sort, self.latest.1, self.is_latest_native);
        let compiled_ns = self.compiling_ns - site.compiling_ns;
        site.compiling_ns = self.compiling_ns;
        if site.last_call > self.interrupted_call {
            site.end_round(at_ns, self.calls, compiled_ns, room);
        }
        site.visit(at_ns, self.calls);
        if self.calls >= self.election_call {
            self.elect();
        }
    }

    #[cold]
    fn elect(&mut self) {
        // An election sorts the sites, so it costs little for each call when it is this rare.
        let sites = self.sites.len() as u64;
        self.election_call = self.calls + (4 * sites).max(self.calls / 16).min(1 << 17);
        let elected = election::marker(&self.sites, self.marker);
        if std::mem::replace(&mut self.marker, elected) != elected
            && let Some(site) = elected.and_then(|key| self.sites.get_mut(&key))
        {
            site.series.refine();
        }
    }

    #[cold]
    fn forget_older_half(&mut self) {
        let mut lasts = Vec::from_iter(self.sites.values().map(|site| site.last_call));
        let (_, &mut median, _) = lasts.select_nth_unstable(MAX_SITES / 2);
        (self.sites).retain(|key, site| site.last_call > median || Some(*key) == self.marker);
    }

    /// The step under way has no known length.
    pub fn interrupt(&mut self) {
        self.interrupted_call = self.calls;
    }

    /// Frees all but the marker's history.
    pub fn process_ended(&mut self) {
        self.elect();
        self.sites.retain(|key, _| Some(*key) == self.marker);
        self.sites.shrink_to_fit();
    }

    /// Whether a loop has been found.
    pub fn has_loop(&self) -> bool {
        self.marker.is_some()
    }

    fn marker(&self) -> Option<&Site> {
        self.sites.get(&election::marker(&self.sites, self.marker)?)
    }

    pub fn stretches(&self) -> &[Stretch] {
        self.marker().map_or(&[], |site| site.series.stretches())
    }

    pub fn main_loop(&self) -> Option<MainLoop> {
        let site = self.marker()?;
        let mut main = MainLoop::default();
        (main.site, main.steps) = (site.id, site.visits);
        main.is_training = site.sort == Sort::Optimizer;
        (main.first_ns, main.steady_ns, main.last_ns) =
            (site.first_ns, site.steady_ns, site.last_ns);
        (main.batches, main.detours) = (site.series.batches(), site.detours);
        Some(main)
    }
}

impl Site {
    #[inline]
    fn end_round(&mut self, at_ns: u64, call: u64, compiled_ns: u64, room: usize) {
        let took_ns = at_ns.saturating_sub(self.last_ns);
        let round = Tally::new(call - self.last_call, took_ns.saturating_sub(compiled_ns));
        let before = std::mem::replace(&mut self.round, round);
        let is_detour = before.count != 0 && round.count > 2 * before.count;
        if !is_detour {
            // One long pause must not make a brief loop look like the main one.
            self.covered_ns += round.total_ns.min(before.total_ns.saturating_mul(4));
        }
        let is_warm = self.visits > WARM_UP_STEPS;
        if is_warm && is_detour {
            self.detours.add(Tally::new(1, took_ns));
        }
        let is_steady = is_warm && !is_detour;
        (self.series).add((self.last_ns, at_ns), round.count, is_steady, room);
    }

    #[inline]
    fn visit(&mut self, at_ns: u64, call: u64) {
        if self.visits == 0 {
            self.first_ns = at_ns;
        }
        if self.visits <= WARM_UP_STEPS {
            self.steady_ns = at_ns;
        }
        (self.visits, self.last_ns, self.last_call) = (self.visits + 1, at_ns, call);
    }
}
