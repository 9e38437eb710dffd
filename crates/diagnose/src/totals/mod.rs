//! Sums up where each GPU's time goes while the program runs, in bounded memory.
//!
//! The host's time is cut into intervals at its calls (`intervals`). The watcher's looks tell when
//! the GPU was busy (`busy`), and each busy look is set against the interval that it fell in. What
//! is left of an interval is idle time. `profile` later judges the causes.

mod busy;
mod intervals;
mod table;

use crate::rhythm::{is_wait, manages_memory};
use busy::Busy;
use cuwhy_recording::{
    AGE_STEP_NS, AGE_STEPS, Call, GpuTotals, Kind, MainLoop, SUCCESS, Sampled, Tally, ThreadStack,
    Totals, WorkTotal,
};
use intervals::Intervals;
pub(crate) use intervals::join as join_intervals;
use std::collections::BTreeMap;
use table::{Row, Table};

/// A few lines hold nearly all the samples of one place.
const MAX_STACKS: usize = 32;
/// Work of this age, in steps, has begun if nothing is ahead of it.
pub(crate) const AGE_OF_BEGUN_WORK: usize = 5;

/// Gathers a process's [`Totals`].
#[derive(Default)]
pub struct Accounts {
    has_timing: bool,
    gpus: BTreeMap<u16, Gpu>,
    workers: Vec<Sampled>,
}

#[derive(Default)]
struct Gpu {
    busy: Busy,
    intervals: Intervals,
    /// By site and kernel.
    work: Table<(u64, u64), WorkTotal>,
    /// The thread that last queued work.
    feeder: u32,
}

impl Accounts {
    /// With `has_timing`, work brings its exact times, and the looks are not needed.
    pub fn new(has_timing: bool) -> Accounts {
        Accounts {
            has_timing,
            ..Accounts::default()
        }
    }

    #[inline]
    pub fn called(&mut self, call: &Call) {
        let kind = call.kind;
        let matters =
            kind.queues_work() || is_wait(kind) || manages_memory(kind) || kind == Kind::Load;
        let Some(device) = call.device.filter(|_| matters && !call.captured) else {
            return;
        };
        let gpu = self.gpus.entry(device).or_default();
        gpu.intervals.called(call);
        if uses_gpu(kind) && call.result == SUCCESS {
            gpu.feeder = call.thread;
            let work = gpu.work.row(work_key(call), || {
                let mut work = WorkTotal::default();
                (work.call, work.first_ns) = (timeless(call), call.start_ns);
                work
            });
            (work.runs.count, work.last_ns) = (work.runs.count + 1, call.start_ns);
        }
    }

    /// A look at `seen_ns` found `work` running, and the next, at `next_ns`, found it done.
    /// `done_ns` is that time too, or an earlier one where a wait proves it.
    pub fn seen_running(&mut self, work: &Call, seen_ns: u64, next_ns: u64, done_ns: u64) {
        if !self.has_timing
            && let Some(gpu) = self.gpu_that_ran(work)
        {
            let span = gpu.busy.sampled(work, seen_ns, next_ns, done_ns);
            let age = (seen_ns.saturating_sub(work.end_ns) / AGE_STEP_NS) as usize;
            gpu.ran(work, span, gpu.busy.look_ns(), age);
        }
    }

    #[inline]
    pub fn finished(&mut self, work: &Call) {
        /// Finer than the time between most calls.
        const GRAIN_NS: u64 = 10_000;
        if self.has_timing
            && let Some(gpu) = self.gpu_that_ran(work)
        {
            gpu.ran(
                work,
                (work.gpu.begin_ns, work.gpu.end_ns),
                GRAIN_NS,
                AGE_STEPS,
            );
        }
    }

    fn gpu_that_ran(&mut self, work: &Call) -> Option<&mut Gpu> {
        (self.gpus.get_mut(&work.device?)).filter(|_| uses_gpu(work.kind) && work.gpu.end_ns != 0)
    }

    /// The records up to this time are missing, or say nothing of the program.
    pub fn unobserved(&mut self, to_ns: u64) {
        (self.gpus.values_mut()).for_each(|gpu| gpu.intervals.skip_to(to_ns));
    }

    /// The GPU that was fed last: its number, its feeder, and when its last call ended.
    pub fn last_fed(&self) -> Option<(u16, u32, u64)> {
        let all = self.gpus.iter().filter(|(_, gpu)| gpu.feeder != 0);
        all.map(|(&device, gpu)| (device, gpu.feeder, gpu.intervals.until_ns()))
            .max_by_key(|&(.., until_ns)| until_ns)
    }

    /// A feeder's stack, which was read in `span`, after the last call that is known.
    pub fn add_sample(
        &mut self,
        device: u16,
        span: (u64, u64),
        stack: &ThreadStack,
        was_busy: bool,
    ) {
        if let Some(gpu) = self.gpus.get_mut(&device) {
            let mut sample = sampled(stack);
            sample.was_busy = was_busy;
            gpu.intervals.add_sample(span, sample);
        }
    }

    pub fn add_worker_sample(&mut self, stack: &ThreadStack) {
        count_sample(&mut self.workers, sampled(stack));
    }

    /// Frees all but the evidence.
    pub fn process_ended(&mut self) {
        for gpu in self.gpus.values_mut() {
            gpu.intervals.process_ended();
        }
    }

    pub fn totals(&self, main_loop: Option<MainLoop>) -> Totals {
        let mut totals = Totals::default();
        (totals.main_loop, totals.workers) = (main_loop, self.workers.clone());
        for (&device, gpu) in self.gpus.iter().filter(|(_, gpu)| !gpu.work.is_empty()) {
            let mut own = GpuTotals::default();
            own.work = gpu.work.largest();
            gpu.busy.add_evidence(&mut own);
            gpu.intervals.add_evidence(&mut own);
            totals.gpus.insert(device, own);
        }
        totals
    }
}

impl Gpu {
    /// The span is booked in pieces of about `grain_ns`, each to the interval that it begins in.
    fn ran(&mut self, work: &Call, (from_ns, to_ns): (u64, u64), grain_ns: u64, age: usize) {
        const MAX_PIECES: u64 = 256;
        let took = Tally::new(0, to_ns.saturating_sub(from_ns));
        let total = self.work.row_or_rest(&work_key(work));
        total.runs.add(took);
        add_by_age(&mut total.by_age_ns, age, took.total_ns);
        for (from_ns, to_ns) in self.busy.add((from_ns, to_ns), age >= AGE_OF_BEGUN_WORK) {
            let length_ns = to_ns - from_ns;
            let pieces = ((length_ns + grain_ns / 2) / grain_ns).clamp(1, MAX_PIECES);
            let edge_ns = |piece: u64| from_ns + length_ns * piece / pieces;
            for piece in 0..pieces {
                let at_ns = edge_ns(piece);
                self.intervals
                    .add_busy(at_ns, edge_ns(piece + 1) - at_ns, age);
            }
        }
    }
}

impl Row for WorkTotal {
    fn weight(&self) -> (u64, u64) {
        (self.runs.total_ns, self.runs.count)
    }

    fn absorb(&mut self, other: &WorkTotal) {
        self.runs.add(other.runs);
        absorb_ages(&mut self.by_age_ns, &other.by_age_ns);
        self.last_ns = self.last_ns.max(other.last_ns);
    }
}

fn add_by_age(by_age_ns: &mut Vec<u64>, age: usize, ns: u64) {
    if age < AGE_STEPS {
        by_age_ns.resize(by_age_ns.len().max(age + 1), 0);
        by_age_ns[age] = by_age_ns[age].saturating_add(ns);
    }
}

fn absorb_ages(by_age_ns: &mut Vec<u64>, others: &[u64]) {
    (others.iter().enumerate()).for_each(|(age, &ns)| add_by_age(by_age_ns, age, ns));
}

fn work_key(work: &Call) -> (u64, u64) {
    (work.site, work.kernel().unwrap_or(0))
}

/// A stream that waits for memory or for a host function leaves the GPU idle.
fn uses_gpu(kind: Kind) -> bool {
    kind.queues_work() && !matches!(kind, Kind::MemoryWait | Kind::HostFunction)
}

/// What names a call, and nothing that would put it on a timeline.
fn timeless(call: &Call) -> Call {
    Call {
        api: call.api,
        kind: call.kind,
        device: call.device,
        site: call.site,
        object: call.kernel().unwrap_or(0),
        ..Call::default()
    }
}

fn sampled(stack: &ThreadStack) -> Sampled {
    let mut sample = Sampled::default();
    (sample.site, sample.syscall, sample.count) = (stack.site, stack.syscall.clone(), 1);
    sample
}

/// A full list gives the rarest stack's place and count to the new one, so no sample is lost.
fn count_sample(all: &mut Vec<Sampled>, mut new: Sampled) {
    let is_same = |known: &&mut Sampled| (known.site, known.was_busy) == (new.site, new.was_busy);
    if let Some(known) = all.iter_mut().find(is_same) {
        known.count = known.count.saturating_add(new.count);
    } else if all.len() < MAX_STACKS {
        all.push(new);
    } else if let Some(rarest) = all.iter_mut().min_by_key(|known| known.count) {
        new.count = new.count.saturating_add(rarest.count);
        *rarest = new;
    }
}
