//! Each stream's unfinished work.

mod beside;
mod context_events;
mod events;
mod retirement;
mod snapshots;

pub use beside::Mark;

use super::contexts::Context;
use super::graphs::SharedGraph;
use super::streams::Streams;
use cuwhy_recording::{Argument, Call, Point, Stream, Work};
use cuwhy_ring::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Far more than the driver queues. It is reached only when the watcher has stopped reporting.
const LONGEST_QUEUE: usize = 1 << 15;
const LOOK_AHEAD: usize = 64;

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
    context_events: context_events::ContextEvents,
    dumps_armed: bool,
    lately_finished: VecDeque<Item>,
    /// Work that has just been retired, for the caller to take.
    pub finished: Vec<Call>,
    /// The buffers of retired launches, for new ones to reuse.
    pub spare_arguments: Vec<Vec<Argument>>,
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
        self.pass_context_waits_to(call.stream);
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

    /// Keeps the streams, and the bare calls of the first `most` pieces of work on each.
    pub fn keep_calls_only(&mut self, most: usize) {
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|_, busy| !busy.items.is_empty());
        for Busy { items, .. } in busy.values_mut() {
            let bare = |item: &Item| {
                Item::new(Work {
                    call: item.work.call,
                    ..Work::default()
                })
            };
            *items = items.iter().take(most).map(bare).collect();
        }
        *self = Queues {
            streams: std::mem::take(&mut self.streams),
            busy,
            ..Queues::default()
        };
    }

    pub fn bytes(&self) -> usize {
        let items = self.busy.values().map(|busy| busy.items.capacity());
        items.sum::<usize>() * size_of::<Item>()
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
}
