//! Folds one process's records into what is known of it now, in bounded memory.
//!
//! The ring reports single events: a call has returned, or work has finished. A finding needs
//! state: what is unfinished on each stream, which memory is live, and what a graph holds. The
//! ledger applies each record to that state, with one module for each part of it, and keeps only
//! the latest calls as history.
//!
//! A failed call or a fault copies what it needs from the state at that moment, since later records
//! change it. The ledger judges nothing: it hands its state to `cuwhy-diagnose` as evidence.

mod calls;
mod contexts;
pub mod definitions;
mod ended;
mod failures;
mod fault_address;
mod faults;
mod graphs;
mod guard;
mod history;
mod last_moments;
mod memory;
mod nccl;
mod pools;
mod queues;
mod races;
mod streams;
#[cfg(test)]
mod tests;
mod usage;

use cuwhy_recording::{
    Call, Device, Frame, Pending, Process, Range, RunningCallback, Settings, Wait,
};
use cuwhy_ring::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

const MAX_RANGES: usize = 20_000;
const MAX_THREADS: usize = 4096;
const LAST_CALLS: usize = 8;

/// Is told of each call and each piece of finished work, in order.
pub trait Observer {
    fn called(&mut self, call: &Call);
    fn finished(&mut self, work: &Call);
    /// A look at `seen_ns` found `work` running, and the next one, at `next_ns`, found it done.
    /// `done_ns` is that time too, or an earlier one by which a wait proves its stream drained.
    fn seen_running(&mut self, _work: &Call, _seen_ns: u64, _next_ns: u64, _done_ns: u64) {}
    /// A Python frame, before the first site that has it.
    fn frame_described(&mut self, _id: u64, _frame: &Frame) {}
    /// A site's Python frames, innermost first, before its first call.
    fn site_described(&mut self, _site: u64, _frames: &[u64]) {}
    /// An NVTX range.
    fn range_ended(&mut self, _range: &Range) {}
    fn thread_ended(&mut self, thread: u32);
    /// Nothing may be concluded from this stretch: records were dropped, or a checkpoint was taken.
    fn unobserved(&mut self, _from_ns: u64, _to_ns: u64) {}
    /// Nothing more will come, so whatever is only needed to go on learning can be freed.
    fn process_ended(&mut self) {}
}

#[derive(Default)]
pub struct Ledger {
    /// The parts that need no folding.
    pub process: Process,
    pub hang_after_ns: u64,
    pub definitions: definitions::Definitions,
    pub history: history::History,
    pub collectives: nccl::Collectives,
    pub usage: usage::Usage,
    pub last_call_ns: u64,
    /// Our id of the main thread is not its own inside a PID namespace.
    pub own_pid: u32,
    contexts: contexts::Contexts,
    queues: queues::Queues,
    memory: memory::Memory,
    pools: pools::Pools,
    races: races::Races,
    graphs: graphs::Graphs,
    failures: failures::Failures,
    faults: faults::Faults,
    /// What the driver said of the call that a thread is about to report as failed.
    explanations: FxHashMap<u32, (FailureRecord, String)>,
    ended_threads: VecDeque<u32>,
    ranges: VecDeque<Range>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Ledger {
    pub fn new(pid: u32, started_ns: u64, settings: &Settings) -> Ledger {
        Ledger {
            process: Process {
                pid,
                started_ns,
                ..Process::default()
            },
            hang_after_ns: settings.hang_after_ns,
            queues: queues::Queues::new(settings.dump_on_fault),
            collectives: nccl::Collectives::new(settings.stall_after_ns / 2),
            ..Ledger::default()
        }
    }

    pub fn apply(&mut self, thread: u32, entry: Entry, observer: &mut impl Observer) -> Option<()> {
        match entry.tag {
            CallRecord::TAG => {
                let (record, tail) = entry.parse()?;
                self.called(thread, &record, tail, observer)?;
            }
            ProgressRecord::TAG => self.progressed(&entry.parse()?.0, entry.at_ns, observer),
            SiteRecord::TAG => {
                let (SiteRecord { id, .. }, _) = entry.parse()?;
                self.definitions.define(entry)?;
                observer.site_described(id, &self.definitions.sites.get(&id)?.python);
            }
            PythonFrameRecord::TAG => {
                let (PythonFrameRecord { id, .. }, _) = entry.parse()?;
                self.definitions.define(entry)?;
                observer.frame_described(id, &self.definitions.python_frame(id)?);
            }
            PoolBlockRecord::TAG => {
                let (record, _): (PoolBlockRecord, _) = entry.parse()?;
                self.pool_changed(thread, &record, entry.at_ns);
                if record.bytes < 0 {
                    self.block_returned(record.address);
                }
            }
            PoolRefusalRecord::TAG => self.pool_refused(thread, &entry.parse()?.0, entry.at_ns),
            CensusRecord::TAG => self.census_taken(&text(entry.parse::<CensusRecord>()?.1)),
            FreeMemoryRecord::TAG => self.free_memory_seen(&entry.parse()?.0),
            OverrunRecord::TAG => self.overran(&entry.parse()?.0),
            TimingRecord::TAG => self.queues.timed(&entry.parse()?.0),
            LaneRecord::TAG => {
                let (lane, _): (LaneRecord, _) = entry.parse()?;
                let context = self.contexts.with_device(lane.context, lane.device);
                self.queues.open_lane(&lane, thread, context, entry.at_ns);
            }
            FaultRecord::TAG => self.watcher_failed(&entry.parse()?.0, entry.at_ns),
            AddressRecord::TAG => self.address_seen(&entry.parse()?.0, entry.at_ns),
            AssertionRecord::TAG => {
                self.process.end.assertion = Some(text(entry.parse::<AssertionRecord>()?.1))
            }
            ExitRecord::TAG
            | SignalRecord::TAG
            | ExceptionRecord::TAG
            | ChildRecord::TAG
            | CallbackCallRecord::TAG => self.apply_last_moment(thread, entry)?,
            FailureRecord::TAG => {
                let (limits, log) = entry.parse()?;
                self.explanations.insert(thread, (limits, text(log)));
            }
            RangeRecord::TAG => {
                let (RangeRecord { start_ns }, name) = entry.parse()?;
                if self.ranges.len() == MAX_RANGES {
                    self.ranges.pop_front();
                }
                self.ranges.push_back(Range {
                    thread,
                    start_ns,
                    end_ns: entry.at_ns,
                    name: text(name),
                });
                observer.range_ended(self.ranges.back()?);
            }
            NcclCallRecord::TAG => self.nccl_called(thread, &entry.parse()?.0, entry.at_ns)?,
            NcclReturnRecord::TAG => self.nccl_returned(thread, &entry.parse()?.0, entry.at_ns),
            NcclRevokeRecord::TAG => self.collectives.revoke(&entry.parse()?.0, entry.at_ns),
            GapRecord::TAG => {
                let (GapRecord { from_ns }, _) = entry.parse()?;
                self.last_call_ns = self.last_call_ns.max(entry.at_ns);
                observer.unobserved(from_ns, entry.at_ns);
            }
            PartitionRecord::TAG => self.definitions.new_gpus.push(entry.parse()?.0),
            ThreadRecord::TAG => self.thread_changed(entry.parse()?, observer),
            DeviceRecord::TAG => self.device_seen(entry.parse()?),
            ProcessRecord::TAG => self.process_seen(entry.parse()?),
            _ => self.definitions.define(entry)?,
        }
        for work in self.queues.finished.drain(..) {
            observer.finished(&work);
            self.collectives.finished(&work);
            self.history.push(work);
        }
        if entry.tag == ProgressRecord::TAG {
            self.retire_operations(entry.at_ns);
        }
        Some(())
    }

    fn progressed(&mut self, record: &ProgressRecord, at_ns: u64, observer: &mut impl Observer) {
        self.queues.progress(record, at_ns);
        (self.races).progressed(record, at_ns, &mut self.process.races);
        let finished = &self.queues.finished;
        if let Some((first, last)) = finished.first().zip(finished.last())
            && record.unfinished_ns != 0
        {
            observer.seen_running(first, record.unfinished_ns, at_ns, last.gpu.end_ns);
        }
    }

    fn thread_changed(
        &mut self,
        (record, name): (ThreadRecord, &[u8]),
        observer: &mut impl Observer,
    ) {
        if record.ended == 0 {
            self.process.threads.insert(record.tid, text(name));
            return;
        }
        observer.thread_ended(record.tid);
        self.queues.streams.thread_ended(record.tid);
        self.explanations.remove(&record.tid);
        self.ended_threads.push_back(record.tid);
        if self.ended_threads.len() > MAX_THREADS {
            self.ended_threads
                .pop_front()
                .map(|oldest| self.process.threads.remove(&oldest));
        }
    }

    fn device_seen(&mut self, (record, name): (DeviceRecord, &[u8])) {
        let device = Device {
            name: text(name),
            uuid: crate::hex(&record.uuid),
            capability: record.capability,
            driver_version: record.driver_version,
            memory_bytes: record.memory_bytes,
            max_threads: record.max_threads,
            max_block: record.max_block,
            max_grid: record.max_grid,
            max_shared_bytes: record.max_shared_bytes,
            max_registers: record.max_registers,
            multiprocessors: record.multiprocessors,
            watchdog: record.watchdog != 0,
            mps: record.mps != 0,
        };
        self.process.devices.insert(record.ordinal as u16, device);
    }

    fn process_seen(&mut self, (record, tail): (ProcessRecord, &[u8])) {
        let mut parts = tail.split(|&byte| byte == 0).map(text);
        self.own_pid = record.pid;
        self.process.forked_after_init = record.forked_after_init != 0;
        self.process.directory = parts.next().unwrap_or_default();
        self.process.executable = parts.next().unwrap_or_default();
        let setting = |part: String| part.split_once('=').map(|(k, v)| (k.into(), v.into()));
        self.process.settings = parts.filter_map(setting).collect();
    }

    pub fn has_unfinished_work(&self) -> bool {
        self.queues.is_busy()
    }

    pub fn has_trouble(&self) -> bool {
        self.process.end.moments().next().is_some()
            || self.faults.first.is_some()
            || self.usage.troubles() > 0
            || !self.failures.is_empty()
            || !self.process.escapes.is_empty()
            || self.silent_troubles() > 0
    }

    pub fn has_faulted(&self) -> bool {
        self.faults.first.is_some()
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.failures.any_allocation()
    }

    /// Changes whenever there is a new failure to judge.
    pub fn troubles(&self) -> usize {
        self.failures.len()
            + self.usage.troubles()
            + self.process.escapes.len()
            + self.silent_troubles()
            + usize::from(self.faults.first.is_some())
    }

    /// Overruns and races. Some races are reported only once they have repeated.
    fn silent_troubles(&self) -> usize {
        let overruns = self.process.guarding.iter().map(|all| all.overruns.len());
        let races = (self.process.races.iter()).map(|race| 1 + usize::from(race.count > 1));
        overruns.chain(races).sum()
    }

    /// A call that a thread has not yet returned from.
    pub fn wait(&mut self, thread: u32, record: &CallRecord) -> Option<Wait> {
        let context = self.contexts.get(record.context);
        (self.queues.streams).add_if_default(record.stream, thread, context, record.start_ns);
        let call = self.resolve(thread, record)?;
        let awaits = matches!(
            call.kind,
            Kind::EventSync | Kind::EventPoll | Kind::EventWait
        );
        Some(Wait {
            awaits: awaits.then(|| self.queues.event(call.object)).flatten(),
            first_use: call.kind.names_kernel() && !self.contexts.has_loaded(&call),
            call,
        })
    }

    /// A queued host function is how some programs wait, JAX among them.
    pub fn waiting_callbacks(&self) -> impl Iterator<Item = Wait> {
        self.queues.queued_callbacks().map(|&call| Wait {
            call,
            ..Wait::default()
        })
    }

    /// At most `most` pieces of work from each stream.
    pub fn pending(
        &self,
        waits: Vec<Wait>,
        callbacks: Vec<RunningCallback>,
        most: usize,
    ) -> Pending {
        let (queues, graphs) = self.queues.snapshot(most);
        Pending {
            last_call_ns: self.last_call_ns,
            waits,
            callbacks,
            queues,
            graphs,
            ..Pending::default()
        }
    }

    /// Everything but history and symbols.
    pub fn evidence(&self, pending: Pending) -> Process {
        Process {
            pending,
            streams: self.queues.streams.all(),
            fault: self.faults.first.clone(),
            failures: self.failures.snapshot(self.process.counts),
            communicators: self
                .collectives
                .snapshot(self.process.counts.dropped_records > 0),
            last_calls: self.last_calls(),
            memory: self.usage.evidence(self.process.counts),
            ..self.process.clone()
        }
    }

    /// Each from another site, the latest first.
    fn last_calls(&self) -> Vec<Call> {
        if self.collectives.is_empty() && self.process.rank().is_none() {
            return Vec::new();
        }
        let calls = self
            .history
            .latest(1024)
            .copied()
            .chain(self.queues.unfinished_calls());
        let mut calls: Vec<Call> = calls
            .filter(|call| call.kind.queues_work() || call.kind.is_sync())
            .collect();
        calls.sort_by_key(|call| std::cmp::Reverse(call.start_ns));
        let mut sites = FxHashSet::default();
        calls
            .into_iter()
            .filter(|call| sites.insert(call.site))
            .take(LAST_CALLS)
            .collect()
    }

    pub fn add_history(&self, process: &mut Process, most_calls: usize) {
        process.history = self
            .history
            .with(most_calls, self.queues.unfinished_calls());
        process.operations = self.collectives.history();
        process.ranges = self.ranges.iter().cloned().collect();
    }

    /// The sites, other than those of calls, that later evidence may still need.
    pub fn sites_in_use(&self) -> impl Iterator<Item = u64> {
        self.collectives
            .sites()
            .chain(self.graphs.operation_sites())
            .chain(self.pools.sites())
            .chain(self.usage.sites())
    }

    /// The sites and kernels that later evidence may still need.
    pub fn calls_in_use(&self) -> impl Iterator<Item = Call> {
        (self.memory.calls().chain(self.graphs.calls()).copied())
            .chain(self.queues.unfinished_calls())
            .chain(self.history.latest(10_000).copied())
    }
}
