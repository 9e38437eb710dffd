//! Retires work as the watcher reports its marks, or as a wait proves it done.

use super::{Item, Lane, Queues};
use cuwhy_recording::{Call, GpuSpan, Kind, Point};
use cuwhy_ring::{ProgressRecord, TimingRecord};

/// With dumps armed, faulting work seems to finish, so this much finished work is kept.
const KEPT_FOR_DUMPS: usize = 4096;
/// About as many launches as the driver queues.
const MAX_SPARE: usize = 1024;

impl Queues {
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
                } else if self.spare_arguments.len() < MAX_SPARE
                    && item.work.arguments.capacity() > 0
                {
                    self.spare_arguments.push(item.work.arguments);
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
