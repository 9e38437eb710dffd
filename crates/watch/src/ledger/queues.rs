//! Each stream's unfinished work, retired as the watcher reports its marks.

use super::contexts::Context;
use super::graphs::SharedGraph;
use super::streams::Streams;
use cuwhy_recording::{Call, GpuSpan, Graph, Point, Queue, Stream, Work};
use cuwhy_ring::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// Far more than the driver queues. It is reached only when the watcher has stopped reporting.
const LONGEST_QUEUE: usize = 1 << 15;
const MOST_EVENTS: usize = 1 << 17;
const LOOK_AHEAD: usize = 64;
/// With dumps armed, faulting work seems to finish, so this much finished work is kept.
const KEPT_FOR_DUMPS: usize = 4096;

struct Item {
    work: Work,
    graph: Option<SharedGraph>,
    lane: u32,
    /// Its mark, or 0.
    sequence: u64,
    /// When a successful wait proved it done, or 0.
    done_by_ns: u64,
    /// Under `--timing`: whether a mark precedes it, and the time between the two.
    timed: bool,
    elapsed_ns: Option<u64>,
}

#[derive(Default)]
struct Busy {
    items: VecDeque<Item>,
    moved_ns: u64,
}

#[derive(Clone, Copy)]
struct Lane {
    stream: u32,
    last_sequence: u64,
}

#[derive(Default)]
pub struct Queues {
    pub streams: Streams,
    lanes: FxHashMap<u32, Lane>,
    busy: FxHashMap<u32, Busy>,
    events: FxHashMap<u64, Point>,
    event_waits: usize,
    dumps_armed: bool,
    lately_finished: VecDeque<Item>,
    /// Work that has just been retired, for the caller to take.
    pub finished: Vec<Call>,
}

impl Item {
    fn new(work: Work) -> Item {
        Item {
            work,
            graph: None,
            lane: 0,
            sequence: 0,
            done_by_ns: 0,
            timed: false,
            elapsed_ns: None,
        }
    }
}

impl Queues {
    pub fn new(dumps_armed: bool) -> Queues {
        Queues {
            dumps_armed,
            ..Queues::default()
        }
    }

    pub fn stream_of(&self, call: &CallRecord, thread: u32, context: u32) -> Option<(u32, Stream)> {
        let id = match (call.stream, self.lanes.get(&call.lane)) {
            (0, _) => return None,
            (_, Some(lane)) => lane.stream,
            (handle, None) => self.streams.find(handle, context, thread)?,
        };
        Some((id, self.streams.get(id)?))
    }

    pub fn context_of_lane(&self, lane: u32) -> Option<u32> {
        Some(self.streams.get(self.lanes.get(&lane)?.stream)?.context)
    }

    pub fn open_lane(&mut self, lane: &LaneRecord, thread: u32, context: Context, at_ns: u64) {
        let stream = self.streams.of_lane(lane, thread, context, at_ns);
        self.lanes.insert(
            lane.lane,
            Lane {
                stream,
                last_sequence: 0,
            },
        );
    }

    pub fn context_ended(&mut self, context: u32) {
        self.streams.context_ended(context);
        self.lanes
            .retain(|_, lane| !self.streams.is_in(lane.stream, context));
        self.abandon(context);
    }

    /// Its work will never be seen to end.
    pub fn abandon(&mut self, context: u32) {
        let doomed = |id: &u32, _: &mut Busy| self.streams.is_in(*id, context);
        let items = self
            .busy
            .extract_if(doomed)
            .flat_map(|(_, busy)| busy.items);
        self.finished.extend(
            items
                .map(|item| item.work.call)
                .filter(|call| call.kind.queues_work()),
        );
    }

    /// Returns false for work that can't be followed.
    pub fn push(&mut self, work: Work, record: &CallRecord, graph: Option<SharedGraph>) -> bool {
        let call = &work.call;
        let Some(lane) = self.lanes.get_mut(&record.lane) else {
            return false;
        };
        let items = &mut self.busy.entry(lane.stream).or_default().items;
        let (sequence, timed) = (record.sequence, record.flags & TIMED != 0);
        if sequence > lane.last_sequence + 1 + u64::from(timed) {
            // Stands for the calls whose records were dropped, so that no later one is blamed.
            let lost = Call {
                api: u16::MAX,
                kind: Kind::Work,
                site: 0,
                object: 0,
                ..*call
            };
            let work = Work {
                call: Call {
                    end_ns: call.start_ns,
                    ..lost
                },
                unsure: true,
                ..Work::default()
            };
            items.push_back(Item {
                lane: record.lane,
                sequence: sequence - 1,
                ..Item::new(work)
            });
        }
        lane.last_sequence = lane.last_sequence.max(sequence);
        let id = graph.as_ref().map(|graph| graph.id);
        let work = Work {
            graph: id,
            unsure: sequence == 0,
            ..work
        };
        items.push_back(Item {
            graph,
            lane: record.lane,
            sequence,
            timed,
            ..Item::new(work)
        });
        if items.len() > LONGEST_QUEUE {
            items.drain(..LONGEST_QUEUE / 4);
            items[0].work.unsure = true;
        }
        true
    }

    pub fn timed(&mut self, timing: &TimingRecord) {
        let lane = timing.lane as u32;
        let Some(busy) = self
            .lanes
            .get(&lane)
            .and_then(|lane| self.busy.get_mut(&lane.stream))
        else {
            return;
        };
        let reached = |item: &&mut Item| item.lane == lane && item.sequence >= timing.sequence;
        if let Some(item) = busy
            .items
            .iter_mut()
            .find(reached)
            .filter(|item| item.timed)
        {
            item.elapsed_ns = (item.sequence == timing.sequence).then_some(timing.elapsed_ns);
        }
    }

    pub fn progress(&mut self, progress: &ProgressRecord, at_ns: u64) {
        let Some(&Lane { stream, .. }) = self.lanes.get(&progress.lane) else {
            return;
        };
        if progress.closed != 0 {
            self.lanes.remove(&progress.lane);
        }
        let Some(busy) = self.busy.get_mut(&stream) else {
            return;
        };
        let own = busy
            .items
            .iter()
            .enumerate()
            .filter(|(_, item)| item.lane == progress.lane && item.sequence != 0);
        let Some((last, newest)) = own
            .take_while(|(_, item)| item.sequence <= progress.completed)
            .last()
        else {
            return;
        };
        // Another thread's launch at the same moment may have gone in behind this one.
        let began_ns = newest.work.call.start_ns;
        let unsettled = |item: &Item| {
            item.lane != progress.lane && item.sequence != 0 && item.work.call.end_ns > began_ns
        };
        let (mut kept, first_new) = (Vec::new(), self.finished.len());
        let mut earliest_ns = progress.unfinished_ns;
        for position in 0..=last {
            let Some(mut item) = busy.items.pop_front() else {
                break;
            };
            if unsettled(&item) {
                kept.push(item);
            } else if item.work.call.kind.queues_work() {
                let latest_ns = if item.done_by_ns == 0 {
                    at_ns
                } else {
                    item.done_by_ns.min(at_ns)
                };
                let call = &mut item.work.call;
                let begin_ns = busy.moved_ns.max(call.start_ns);
                let proven_ns = if item.lane == progress.lane {
                    std::mem::take(&mut earliest_ns)
                } else {
                    0
                };
                call.gpu = estimate(
                    begin_ns,
                    proven_ns,
                    latest_ns,
                    last - position + 1,
                    item.elapsed_ns,
                );
                busy.moved_ns = call.gpu.end_ns;
                self.finished.push(*call);
                if self.dumps_armed {
                    self.lately_finished.push_back(item);
                }
            }
        }
        kept.into_iter()
            .rev()
            .for_each(|item| busy.items.push_front(item));
        self.lately_finished
            .drain(..self.lately_finished.len().saturating_sub(KEPT_FOR_DUMPS));
        let oldest_ns = self
            .finished
            .get(first_new)
            .map_or(at_ns, |call| call.end_ns);
        self.pass_on(stream, oldest_ns, at_ns);
    }

    /// Work on `stream` has finished, which may free the streams that had to wait for it.
    fn pass_on(&mut self, stream: u32, queued_ns: u64, at_ns: u64) {
        if self.busy.len() > 1 {
            for (id, busy) in &mut self.busy {
                let behind = busy
                    .items
                    .front()
                    .is_some_and(|head| head.work.call.start_ns >= queued_ns);
                if behind && self.streams.are_ordered(*id, stream) {
                    busy.moved_ns = at_ns;
                }
            }
        }
        while self.event_waits > 0 && self.drop_satisfied_waits(at_ns) {}
        // An empty queue is kept, with its room, while few streams are in use.
        if self.busy.len() > 8 {
            self.busy.retain(|_, busy| !busy.items.is_empty());
        }
    }

    fn drop_satisfied_waits(&mut self, at_ns: u64) -> bool {
        let awaited = |busy: &Busy| busy.items.front()?.work.awaits;
        let free = self
            .busy
            .iter()
            .filter(|(_, busy)| awaited(busy).is_some_and(|point| self.is_reached(point)));
        let free: Vec<u32> = free.map(|(&id, _)| id).collect();
        for id in &free {
            self.busy.entry(*id).and_modify(|busy| {
                busy.items.pop_front();
                busy.moved_ns = at_ns;
            });
        }
        if !self.is_busy() {
            self.event_waits = 0;
        }
        !free.is_empty()
    }

    fn is_reached(&self, point: Point) -> bool {
        let earlier = |busy: &Busy| {
            busy.items
                .front()
                .is_some_and(|head| head.work.call.end_ns <= point.until_ns)
        };
        let ordered = |id: &u32| self.streams.are_ordered(*id, point.stream);
        !self
            .busy
            .iter()
            .any(|(id, busy)| earlier(busy) && (*id == point.stream || ordered(id)))
    }

    pub fn record_event(&mut self, call: &Call) {
        if self.events.len() == MOST_EVENTS {
            let busy = &self.busy;
            let head_ns = |stream| Some(busy.get(&stream)?.items.front()?.work.call.end_ns);
            self.events
                .retain(|_, point| head_ns(point.stream).is_some_and(|ns| ns <= point.until_ns));
            if self.events.len() > MOST_EVENTS / 2 {
                self.events.clear();
            }
        }
        self.events.insert(
            call.object,
            Point {
                stream: call.stream,
                until_ns: call.end_ns,
            },
        );
    }

    pub fn forget_event(&mut self, event: u64) {
        self.events.remove(&event);
    }

    pub fn event(&self, event: u64) -> Option<Point> {
        self.events.get(&event).copied()
    }

    pub fn wait_for_event(&mut self, call: &Call) {
        let awaits = self
            .event(call.object)
            .filter(|&point| point.stream != call.stream && !self.is_reached(point));
        if awaits.is_some() && call.stream != 0 {
            let items = &mut self.busy.entry(call.stream).or_default().items;
            if items.len() < LONGEST_QUEUE {
                items.push_back(Item::new(Work {
                    call: *call,
                    awaits,
                    ..Work::default()
                }));
                self.event_waits += 1;
            }
        }
    }

    /// A successful wait proves that the work before it is done, ahead of the watcher.
    pub fn synchronized(&mut self, call: &Call) {
        let point = match call.kind {
            Kind::ContextSync => None,
            Kind::StreamSync | Kind::StreamPoll => Some(Point {
                stream: call.stream,
                until_ns: call.start_ns,
            }),
            _ => Some(self.event(call.object).unwrap_or_default()),
        };
        let until_ns = point.map_or(call.start_ns, |point| point.until_ns.min(call.start_ns));
        for (id, busy) in &mut self.busy {
            let in_context = || self.streams.is_in(*id, call.context);
            if !point.map_or_else(in_context, |point| point.stream == *id) {
                continue;
            }
            let covered = busy
                .items
                .partition_point(|item| item.work.call.end_ns <= until_ns);
            for item in busy
                .items
                .range_mut(..covered)
                .rev()
                .take_while(|item| item.done_by_ns == 0)
            {
                item.done_by_ns = call.end_ns;
            }
            // No report will come for work without a mark.
            while let Some(item) = busy
                .items
                .front()
                .filter(|item| item.done_by_ns != 0 && item.sequence == 0)
            {
                self.finished
                    .extend(Some(item.work.call).filter(|call| call.kind.queues_work()));
                busy.items.pop_front();
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        self.busy.values().any(|busy| !busy.items.is_empty())
    }

    /// The oldest host function of each stream that has not yet had its turn.
    pub fn queued_callbacks(&self) -> impl Iterator<Item = &Call> {
        self.busy.values().filter_map(|busy| {
            let calls = busy
                .items
                .iter()
                .filter(|item| item.done_by_ns == 0)
                .map(|item| &item.work.call);
            calls
                .take(LOOK_AHEAD)
                .find(|call| call.kind == Kind::HostFunction)
        })
    }

    pub fn unfinished_calls(&self) -> impl Iterator<Item = Call> {
        let calls = self
            .busy
            .values()
            .flat_map(|busy| &busy.items)
            .map(|item| item.work.call);
        calls.filter(|call| call.kind.queues_work())
    }

    pub fn snapshot(&self, most: usize) -> (Vec<Queue>, BTreeMap<u64, Graph>) {
        let mut graphs = BTreeMap::new();
        let mut queues = Vec::new();
        for (&stream, busy) in &self.busy {
            let done = busy.items.iter().take_while(|item| item.done_by_ns != 0);
            let (skipped, done_ns) =
                done.fold((0, 0), |(count, _), item| (count + 1, item.done_by_ns));
            let work = copies(busy.items.range(skipped..).take(most), &mut graphs);
            let (moved_ns, length) = (busy.moved_ns.max(done_ns), busy.items.len() - skipped);
            queues.extend((length > 0).then_some(Queue {
                stream,
                moved_ns,
                length,
                work,
            }));
        }
        queues.sort_by_key(|queue| queue.stream);
        (queues, graphs)
    }

    /// Unfinished and lately finished work, as one queue in the order of launch.
    pub fn snapshot_for_dump(&self) -> (Vec<Queue>, BTreeMap<u64, Graph>) {
        let mut graphs = BTreeMap::new();
        let items = self
            .lately_finished
            .iter()
            .chain(self.busy.values().flat_map(|busy| &busy.items));
        let mut work = copies(items, &mut graphs);
        work.sort_by_key(|work| work.call.start_ns);
        (
            vec![Queue {
                length: work.len(),
                work,
                ..Queue::default()
            }],
            graphs,
        )
    }
}

fn copies<'a>(
    items: impl Iterator<Item = &'a Item>,
    graphs: &mut BTreeMap<u64, Graph>,
) -> Vec<Work> {
    let copy = |item: &Item| {
        if let Some(shared) = &item.graph {
            graphs
                .entry(shared.id)
                .or_insert_with(|| Graph::clone(&shared.graph));
        }
        item.work.clone()
    };
    items.map(copy).collect()
}

/// Shares the time between two views among the `left` pieces of work that ended in it.
fn estimate(
    begin_ns: u64,
    proven_ns: u64,
    latest_ns: u64,
    left: usize,
    elapsed_ns: Option<u64>,
) -> GpuSpan {
    if let Some(elapsed_ns) = elapsed_ns {
        let begin_ns = begin_ns.max(proven_ns.saturating_sub(elapsed_ns));
        return GpuSpan {
            begin_ns,
            end_ns: begin_ns.saturating_add(elapsed_ns),
            slack_ns: 0,
        };
    }
    let earliest_ns = begin_ns.max(proven_ns.min(latest_ns));
    let share_ns = latest_ns.saturating_sub(earliest_ns) / left as u64;
    GpuSpan {
        begin_ns,
        end_ns: earliest_ns + share_ns,
        slack_ns: share_ns.try_into().unwrap_or(u32::MAX),
    }
}
