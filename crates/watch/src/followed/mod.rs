//! One process that has sent its ring.

mod checkpoints;
mod children;
mod ended;
mod looks;

pub(crate) use ended::shrink_if_ended;

use crate::feed::Feed;
use crate::ledger::{Ledger, Observer};
use crate::{binaries, ending, now_ns, symbols};
use checkpoints::Checkpoints;
use cuwhy_recording::{Ending, MILLISECOND, Pending, Process, RunningCallback, Wait, add_sources};
use cuwhy_stacks::Symbolizer;
use ended::Kept;
use looks::Looker;
use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::Ordering::*;

/// Enough to see a stream's head, and any launches that raced with it.
const WORK_PER_STREAM: usize = 32;
/// The watcher looks at pending work every 10 ms at the least, so an older view means that it is blocked.
const STALE_VIEW_NS: u64 = 100 * MILLISECOND;
/// Gathering a dump takes thousands of steps between two reads of the ring, and an idle debugger library few.
const BUSY_DUMPER_STEPS: u64 = 100;

/// How much of the evidence is wanted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Unnamed,
    Named,
    WithHistory,
}

pub struct Followed<O> {
    /// Counts the processes of a run.
    pub serial: u64,
    pub observer: O,
    pub(crate) ledger: Ledger,
    /// `None` once the process has ended, or has been given up for a dump.
    pub(crate) feed: Option<Feed>,
    handle: Option<OwnedFd>,
    looker: Looker,
    last_pending: Pending,
    /// What the probe says that it can't record. It outlasts the ring.
    pub(crate) lacks: Vec<&'static str>,
    checkpoints: Checkpoints,
    read_until_ns: u64,
    /// The machine's count when the process began, and the probe's at the last read.
    oom_kills: Option<u64>,
    dumper_steps: u64,
    kept: Kept,
    /// Evidence has been given up, and with it the need for some sites and kernels.
    has_spare_names: bool,
    /// What the last look at its stacks could not get.
    pub missing: Vec<String>,
}

impl<O: Observer> Followed<O> {
    pub(crate) fn new(serial: u64, ledger: Ledger, feed: Feed, observer: O) -> Followed<O> {
        let pid = Pid::from_raw(ledger.process.pid as i32);
        Followed {
            serial,
            observer,
            checkpoints: Checkpoints::new(ledger.hang_after_ns),
            read_until_ns: 0,
            oom_kills: ending::oom_kills(),
            dumper_steps: 0,
            kept: Kept::Everything,
            has_spare_names: false,
            ledger,
            feed: Some(feed),
            handle: pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()),
            looker: Looker::default(),
            last_pending: Pending::default(),
            lacks: Vec::new(),
            missing: Vec::new(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.ledger.process.pid
    }

    pub fn is_running(&self) -> bool {
        self.feed.is_some()
    }

    pub fn last_call_ns(&self) -> u64 {
        self.ledger.last_call_ns.max(self.ledger.process.started_ns)
    }

    /// Its calls are known up to this time. A supervisor that has been kept from running must judge
    /// silence by this, and not by the clock.
    pub fn read_until_ns(&self) -> u64 {
        self.read_until_ns
    }

    /// Whether, at the last [`Followed::waits`], a checkpoint was blocking its driver calls.
    pub fn is_checkpointed(&self) -> bool {
        self.checkpoints.is_held
    }

    pub fn has_unfinished_work(&self) -> bool {
        self.ledger.has_unfinished_work()
    }

    /// Changes whenever there is a new failure to judge.
    pub fn troubles(&self) -> usize {
        self.ledger.troubles()
    }

    pub fn has_faulted(&self) -> bool {
        self.ledger.has_faulted()
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.ledger.ran_out_of_memory()
    }

    /// Ends its evidence where it stands, before we kill it.
    pub fn freeze(&mut self) {
        let lives = self.is_running() && !self.has_exited();
        self.end(true);
        if lives {
            self.ledger.process.ending = Some(Ending::KilledOnHang);
        }
    }

    pub(crate) fn drain(&mut self, until_ns: u64) -> usize {
        let Some(feed) = &mut self.feed else {
            return 0;
        };
        self.read_until_ns = until_ns.min(now_ns());
        let (shared, counts) = (feed.shared(), &mut self.ledger.process.counts);
        counts.dropped_records = shared.dropped_records.load(Relaxed);
        counts.unmarked_work = shared.unmarked_work.load(Relaxed);
        counts.unknown_functions = shared.unknown_functions.load(Relaxed);
        self.lacks = lacks(shared);
        let steps = shared.dumper_steps.load(Relaxed);
        if steps.wrapping_sub(std::mem::replace(&mut self.dumper_steps, steps)) >= BUSY_DUMPER_STEPS
        {
            self.ledger.process.dumper_busy_ns = Some(self.read_until_ns);
        }
        feed.drain(until_ns, |thread, entry| {
            self.ledger.apply(thread, entry, &mut self.observer);
        })
    }

    /// Becomes readable when the process ends.
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.handle.as_ref().map(AsFd::as_fd)
    }

    pub(crate) fn has_exited(&self) -> bool {
        if let Some(handle) = &self.handle {
            return poll(
                &mut [PollFd::new(handle, PollFlags::IN)],
                Some(&Timespec::default()),
            ) == Ok(1);
        }
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()));
        status.map_or(true, |status| {
            status.contains("State:\tZ") && status.contains("Threads:\t1\n")
        })
    }

    /// After an `exec` the ring tells of threads that no longer exist.
    pub fn check_for_exec(&mut self) {
        let maps =
            std::fs::read_to_string(format!("/proc/{}/maps", self.pid())).unwrap_or_default();
        if self.is_running()
            && !maps.is_empty()
            && !maps.contains("cuwhy-ring")
            && maps.contains("[stack]")
        {
            self.end(false);
        }
    }

    /// Reads what is left and lets go of the ring. `in_place` says that calls under way count.
    pub(crate) fn end(&mut self, in_place: bool) {
        if self.is_running() {
            self.drain(u64::MAX);
            let pending = self.pending(now_ns());
            self.ledger.process.ended_ns = Some(pending.at_ns);
            self.ledger.process.ending = ending::of(self.pid(), self.handle.as_ref());
            if in_place {
                let since = |before| Some(ending::oom_kills()?.saturating_sub(before));
                self.ledger
                    .note_end(|| self.oom_kills.and_then(since).unwrap_or(0));
            }
            self.last_pending = if in_place {
                pending
            } else {
                Pending::default()
            };
            (self.feed, self.handle, self.looker) = Default::default();
        }
    }

    /// The calls that threads are in now, and the host functions that wait for their turn.
    pub fn waits(&mut self) -> Vec<Wait> {
        let calls = self
            .feed
            .iter()
            .flat_map(Feed::slots)
            .filter_map(|(tid, slot)| Some((tid, slot.call()?)));
        let mut waits: Vec<Wait> = calls
            .filter_map(|(tid, call)| self.ledger.wait(tid, &call))
            .collect();
        waits.extend(self.ledger.waiting_callbacks());
        self.discount_checkpoint(&mut waits);
        waits
    }

    /// A call that a checkpoint blocks is no wait, and one that it has blocked counts from its end.
    fn discount_checkpoint(&mut self, waits: &mut Vec<Wait>) {
        let Some(feed) = &self.feed else { return };
        let (now, checkpoints) = (now_ns(), &mut self.checkpoints);
        let ongoing = waits.iter().filter(|wait| wait.goes_on_at(now));
        let oldest_ns = ongoing.map(|wait| wait.call.start_ns).min().unwrap_or(now);
        // Locking waits for the GPU's work, so work that is seen to run rules a checkpoint out.
        let is_gpu_at_work = self.ledger.has_unfinished_work()
            && feed.shared().watcher.view_ns.load(Acquire) + STALE_VIEW_NS > now;
        let is_overdue = now.saturating_sub(oldest_ns) > checkpoints.ask_after_ns;
        if is_overdue && !is_gpu_at_work && !self.ledger.process.devices.is_empty() {
            checkpoints.refresh(self.ledger.process.pid, now);
        } else {
            checkpoints.is_held = false;
        }
        if checkpoints.is_held {
            self.observer.unobserved(oldest_ns, now);
            waits.clear();
        }
        for wait in waits.iter_mut().filter(|wait| wait.call.end_ns == 0) {
            wait.call.start_ns = wait.call.start_ns.max(checkpoints.held_ns);
        }
    }

    /// When the oldest wait began that still goes on, in the driver or in NCCL.
    pub fn waiting_since_ns(&mut self, at_ns: u64) -> Option<u64> {
        let ongoing = self
            .waits()
            .into_iter()
            .filter(|wait| wait.goes_on_at(at_ns));
        ongoing
            .map(|wait| wait.call.start_ns)
            .chain(self.oldest_operation_ns())
            .min()
    }

    fn pending(&mut self, at_ns: u64) -> Pending {
        let Some(feed) = &self.feed else {
            return self.last_pending.clone();
        };
        let view_ns = feed.shared().watcher.view_ns.load(Acquire);
        let callback = |(thread, slot): (u32, &cuwhy_ring::ThreadSlot)| {
            let began_ns = slot.callback_ns.load(Acquire);
            (began_ns != 0).then(|| RunningCallback {
                thread,
                id: slot.callback_id.load(Relaxed),
                began_ns,
            })
        };
        let callbacks = feed.slots().filter_map(callback).collect();
        // Whatever that view saw is in the ring by now.
        self.drain(now_ns());
        let waits = self.waits();
        Pending {
            at_ns,
            view_ns,
            ..self.ledger.pending(waits, callbacks, WORK_PER_STREAM)
        }
    }

    /// `extend` adds evidence of the caller's own, before it is named.
    pub fn evidence(
        &mut self,
        depth: Depth,
        symbolizer: &mut Symbolizer,
        extend: impl FnOnce(&O, &mut Process),
    ) -> Process {
        self.short_evidence(depth, usize::MAX, symbolizer, extend)
    }

    /// The same, but the history has only the latest `most_calls` and the unfinished work.
    pub fn short_evidence(
        &mut self,
        depth: Depth,
        most_calls: usize,
        symbolizer: &mut Symbolizer,
        extend: impl FnOnce(&O, &mut Process),
    ) -> Process {
        let pending = self.pending(now_ns());
        let mut process = self.ledger.evidence(pending);
        extend(&self.observer, &mut process);
        if depth == Depth::WithHistory {
            self.ledger.add_history(&mut process, most_calls);
        }
        if depth >= Depth::Named {
            symbols::name_everything(&mut process, &self.ledger.definitions, symbolizer);
            crate::compiled::add_model_lines(&mut process);
            let directory = process.directory.clone();
            add_sources(&mut process, |file| Some(Path::new(&directory).join(file)));
            process.binaries = binaries::survey(&process);
        }
        process
    }

    /// Forgets sites and kernels that nothing needs, once there are too many or the process has ended.
    pub fn tidy(&mut self, symbolizer: &mut Symbolizer, extend: impl FnOnce(&O, &mut Process)) {
        let has_spare_names = std::mem::take(&mut self.has_spare_names);
        if !has_spare_names && !self.ledger.definitions.is_crowded() {
            return;
        }
        let mut process = self.evidence(Depth::Unnamed, symbolizer, extend);
        if has_spare_names {
            self.ledger.add_history(&mut process, usize::MAX);
        }
        let calls = self.ledger.calls_in_use().chain(process.calls().copied());
        let ids: FxHashSet<u64> = calls
            .flat_map(|call| [call.site, call.object])
            .chain(process.sites())
            .chain(self.ledger.sites_in_use())
            .collect();
        self.ledger.definitions.keep_only(&ids);
        if let Some(feed) = &self.feed {
            feed.shared()
                .requests
                .definitions_epoch
                .fetch_add(1, Release);
        }
    }

    pub fn keep_history(&mut self, from_ns: u64, to_ns: u64) {
        self.ledger.history.keep(from_ns, to_ns);
    }
}

fn lacks(shared: &cuwhy_ring::Shared) -> Vec<&'static str> {
    const WATCHER: &str =
        "the GPU's progress: the probe could not start its thread; `ulimit -u` allows more";
    const SLOTS: &str = "some threads' open calls: a process has too many threads";
    let flags = [
        (&shared.lacks_watcher, WATCHER),
        (&shared.lacks_slots, SLOTS),
    ];
    let raised = flags
        .into_iter()
        .filter(|(flag, _)| flag.load(Relaxed) != 0);
    raised.map(|(_, what)| what).collect()
}
