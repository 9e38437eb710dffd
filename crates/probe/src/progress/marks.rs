//! The launching thread's side: find the lane, and mark it.

use super::lane::{LANE_MARKS, Lane};
use super::{NON_BLOCKING, teardown, watcher};
use crate::ablation::Part;
use crate::driver::ask;
use crate::process::Process;
use crate::side_stack::on_side_stack;
use crate::sys::{self, lock};
use crate::thread::Thread;
use cuwhy_ring::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

const MAX_LANES: usize = 2 * THREAD_SLOTS;
const MAX_EVENTS: usize = 1 << 16;
const MAX_EVENTS_AT_ONCE: usize = 512;
const DISABLE_TIMING: u32 = 2;

/// A stream's handle, and for a default stream the context that gives it meaning.
type LaneKey = (u64, u64);

#[derive(Default)]
pub struct OwnLanes {
    latest: Option<(LaneKey, Arc<Lane>)>,
    others: FxHashMap<LaneKey, Arc<Lane>>,
}

impl OwnLanes {
    /// The context and stream of the thread's latest work.
    #[inline]
    pub fn latest_place(&self) -> (u64, u64) {
        (self.latest.as_ref()).map_or((0, 0), |(_, lane)| (lane.context, lane.stream))
    }

    /// For a thread that ends, perhaps cancelled in the middle of a mark.
    pub fn close(&self) {
        for lane in self
            .others
            .values()
            .chain(self.latest.iter().map(|(_, lane)| lane))
        {
            lane.marking.store(false, Release);
            lane.closed.store(true, Release);
        }
    }

    #[inline(never)]
    fn switch(&mut self, key: LaneKey) {
        let wanted = self.others.remove_entry(&key);
        self.others
            .extend(std::mem::replace(&mut self.latest, wanted));
    }

    /// Makes the call's lane the latest, if it has an open one.
    #[inline(always)]
    fn select(&mut self, key: LaneKey) -> bool {
        if self
            .latest
            .as_ref()
            .is_none_or(|(latest, _)| *latest != key)
        {
            self.switch(key);
        }
        self.latest
            .as_ref()
            .is_some_and(|(_, lane)| !lane.closed.load(Acquire))
    }
}

fn key_of(record: &CallRecord) -> LaneKey {
    (
        record.stream,
        if record.stream <= PER_THREAD_STREAM {
            record.context
        } else {
            0
        },
    )
}

impl Thread {
    /// After a successful call on a stream: notes its lane or its capture, and marks its work.
    #[inline(always)]
    pub fn follow(&mut self, kind: Kind, record: &mut CallRecord) {
        let process = self.process;
        let captures = &process.progress.captures;
        if let Some(graph) = captures.graph_of(&process.driver, record.stream) {
            record.flags |= CAPTURED;
            record.sequence = 0;
            if kind != Kind::CaptureBegin {
                record.source = graph;
            }
            return;
        }
        let key = key_of(record);
        if !self.lanes.select(key) {
            self.lanes.latest = on_side_stack(|| self.open_lane(record)).map(|lane| (key, lane));
        }
        let lane = self.lanes.latest.as_ref().map(|(_, lane)| &**lane);
        record.lane = lane.map_or(0, |lane| lane.id);
        if kind.queues_work() && Part::Marks.is_on() {
            record.sequence = lane.and_then(|lane| mark(process, lane)).unwrap_or(0);
            if record.sequence == 0 {
                process.ring.shared().unmarked_work.fetch_add(1, Relaxed);
            }
        }
    }

    /// Under `--timing`, a mark also comes before the work.
    pub fn mark_start(&mut self, record: &mut CallRecord) {
        if self.lanes.select(key_of(record))
            && let Some((_, lane)) = &self.lanes.latest
            && mark(self.process, lane).is_some()
        {
            record.flags |= TIMED;
        }
    }

    /// Shows the watcher the latest mark, now that the supervisor can know its call.
    #[inline(always)]
    pub fn announce_mark(&self) {
        if let Some((_, lane)) = &self.lanes.latest {
            lane.announced.store(lane.recorded.load(Relaxed), Release);
            self.process.progress.fences.light();
            let asleep = &self.process.ring.shared().watcher.asleep;
            if asleep.load(SeqCst) == 1 && asleep.swap(0, SeqCst) == 1 {
                sys::wake(asleep);
            }
        }
    }

    #[cold]
    fn open_lane(&mut self, call: &CallRecord) -> Option<Arc<Lane>> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        self.lanes
            .others
            .retain(|_, lane| !lane.closed.load(Acquire));
        let (process, stream) = (self.process, call.stream);
        let (driver, progress) = (&process.driver, &process.progress);
        if process.exiting.load(Acquire) || lock(&progress.lanes).len() >= MAX_LANES {
            return None;
        }
        // SAFETY: the driver has just accepted the stream.
        let (context, flags, device) = unsafe {
            let (context, flags) = match stream {
                LEGACY_STREAM | PER_THREAD_STREAM => (call.context, 0),
                _ => (
                    ask(|context| driver.stream_context(stream, context))?,
                    ask(|flags| driver.stream_flags(stream, flags))?,
                ),
            };
            (
                context,
                flags,
                driver.within(context, || ask(|out| driver.context_device(out)))?,
            )
        };
        process.devices.describe(driver, &mut self.writer, device);
        let id = NEXT_ID.fetch_add(1, Relaxed).max(1);
        let blocking = (flags & NON_BLOCKING == 0).into();
        let record = LaneRecord {
            context,
            stream,
            lane: id,
            device,
            blocking,
        };
        self.writer
            .write(sys::now_ns(), &record, &[])
            .then_some(())?;
        // SAFETY: zero is a valid atomic. Zeroed pages cost nothing until they are used.
        let events = unsafe { Box::<[AtomicU64]>::new_zeroed_slice(LANE_MARKS as _).assume_init() };
        let lane = Arc::new(Lane {
            id,
            owner: self.tid,
            context,
            stream,
            events,
            ..Lane::default()
        });
        lock(&progress.lanes).push(lane.clone());
        progress.lanes_version.fetch_add(1, SeqCst);
        if !progress.watcher_started.swap(true, AcqRel) {
            watcher::start(process);
            teardown::watch_exit();
        }
        Some(lane)
    }
}

#[inline(always)]
fn mark(process: &Process, lane: &Lane) -> Option<u64> {
    lane.using(&lane.marking, &process.progress.fences, || {
        process
            .progress
            .captures
            .allow_mark(&process.driver, lane.stream)
            .then_some(())?;
        let mark = lane.recorded.load(Relaxed) + 1;
        let event = match lane.recycle() {
            Some(event) => event,
            None if mark - lane.recycled.load(Relaxed) <= LANE_MARKS => {
                new_event(process, lane.context)?
            }
            None => return None,
        };
        // SAFETY: the event is ours, and belongs to the context of this live stream.
        if unsafe { process.driver.record_event(event, lane.stream) } != SUCCESS {
            lock(&process.progress.events)
                .entry(lane.context)
                .or_default()
                .1
                .push(event);
            return None;
        }
        lane.set_event(mark, event);
        lane.recorded.store(mark, Relaxed);
        Some(mark)
    })
}

/// Making an event holds up every thread's launches, so the stock doubles when it runs out.
#[cold]
#[inline(never)]
fn new_event(process: &Process, context: u64) -> Option<u64> {
    let count = {
        let mut events = lock(&process.progress.events);
        let (made, spare) = events.entry(context).or_default();
        if let Some(event) = spare.pop() {
            return Some(event);
        }
        // Failures count too, so a driver that has no events left is soon left in peace.
        let count = (*made).clamp(1, MAX_EVENTS_AT_ONCE).min(MAX_EVENTS - *made);
        *made += count;
        count
    };
    let flags = if process.progress.timing {
        0
    } else {
        DISABLE_TIMING
    };
    let create_all = || {
        // SAFETY: the lane's context is live while the lane is in use.
        let create = |_| ask(|out| unsafe { process.driver.create_event(out, flags) });
        Some((0..count).map_while(create).collect())
    };
    (count != 0).then_some(())?;
    let mut fresh: Vec<u64> = on_side_stack(|| process.driver.within(context, create_all))?;
    let event = fresh.pop();
    let mut events = lock(&process.progress.events);
    events.entry(context).or_default().1.append(&mut fresh);
    event
}
