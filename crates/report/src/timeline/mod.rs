//! What lies where in time. The page and the trace both draw this.

mod calls;
mod gaps;
mod machine;
mod names;
mod placing;

pub use machine::{Gauge, MarkRow, gauges, mark_rows};
pub use names::{Detail, Name, Names, Tone, process_name};
pub use placing::{home_of, origin_ns};

use crate::text::visible;
use calls::Seen;
use cuwhy_diagnose::words;
use cuwhy_recording::{Process, SUCCESS};
use std::collections::{BTreeMap, HashMap};

/// One process's calls, work and ranges.
pub struct Timeline<'a> {
    pub names: Names<'a>,
    /// Threads and then streams.
    pub tracks: Vec<Track>,
    /// When calls were made that the recording no longer holds.
    pub gaps: Vec<(u64, u64)>,
}

pub struct Track {
    pub owner: Owner,
    pub name: String,
    /// A thread's calls or a stream's work, by start.
    pub slices: Vec<Slice>,
    /// A thread's NVTX ranges, by start and outermost first.
    pub ranges: Vec<Slice>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Thread(u32),
    Stream(u32),
}

#[derive(Clone, Copy, Default)]
pub struct Slice {
    pub start_ns: u64,
    pub end_ns: u64,
    /// An index into [`Names::details`].
    pub detail: u32,
    /// The same on a call and on the work that it queued. 0 where there is no such pair.
    pub link: u32,
    /// It was never seen to end.
    pub open: bool,
    pub polls: u32,
    pub slack_ns: u32,
}

impl<'a> Timeline<'a> {
    pub fn of(process: &'a Process) -> Timeline<'a> {
        let mut names = Names::new(process);
        let mut tracks = Tracks(BTreeMap::new(), process);
        let seen = Seen::in_process(process);
        let mut busy_until = HashMap::<u32, u64>::new();
        let mut links = 0;
        for call in &seen.calls {
            let waiting_until = seen.waiting_until(call);
            let mut slice = Slice {
                start_ns: call.start_ns,
                end_ns: waiting_until.unwrap_or(call.end_ns).max(call.start_ns),
                detail: names.of_call(call),
                open: waiting_until.is_some(),
                polls: call.polls,
                ..Slice::default()
            };
            let ended = call.gpu.end_ns != 0;
            let accepted = ended || (call.result == SUCCESS && !slice.open);
            if call.kind.queues_work() && !call.captured && accepted {
                let busy_until = busy_until.entry(call.stream).or_default();
                let (begin_ns, end_ns) = if ended {
                    (call.gpu.begin_ns, call.gpu.end_ns)
                } else {
                    // Work that was never seen at the head of its stream gets no length.
                    let earliest_ns = slice.end_ns.max(*busy_until);
                    seen.at_head(call).unwrap_or((earliest_ns, earliest_ns))
                };
                links += 1;
                slice.link = links;
                let start_ns = begin_ns.max(call.start_ns);
                let work = Slice {
                    start_ns,
                    end_ns: end_ns.max(start_ns),
                    open: !ended,
                    slack_ns: call.gpu.slack_ns,
                    ..slice
                };
                *busy_until = work.end_ns.max(*busy_until);
                tracks.get(Owner::Stream(call.stream)).slices.push(work);
            }
            tracks.get(Owner::Thread(call.thread)).slices.push(slice);
        }
        for range in &process.ranges {
            let open = range.end_ns == 0;
            let end_ns = if open { seen.until_ns } else { range.end_ns };
            tracks.get(Owner::Thread(range.thread)).ranges.push(Slice {
                start_ns: range.start_ns,
                end_ns: end_ns.max(range.start_ns),
                detail: names.of_range(&range.name),
                open,
                ..Slice::default()
            });
        }
        Timeline {
            names,
            tracks: tracks.sorted(),
            gaps: gaps::in_history(process),
        }
    }
}

struct Tracks<'a>(BTreeMap<Owner, Track>, &'a Process);

impl Tracks<'_> {
    fn get(&mut self, owner: Owner) -> &mut Track {
        self.0.entry(owner).or_insert_with(|| Track {
            owner,
            name: visible(&track_name(self.1, owner)),
            slices: Vec::new(),
            ranges: Vec::new(),
        })
    }

    fn sorted(self) -> Vec<Track> {
        let mut tracks: Vec<Track> = self.0.into_values().collect();
        for track in &mut tracks {
            (track.slices).sort_by_key(|slice| (slice.start_ns, slice.end_ns));
            (track.ranges).sort_by_key(|range| (range.start_ns, !range.end_ns));
        }
        tracks.sort_by_key(|track| track.owner != Owner::Thread(self.1.pid));
        tracks
    }
}

fn track_name(process: &Process, owner: Owner) -> String {
    match owner {
        Owner::Thread(thread) => {
            words::thread_name(process, thread).replacen("the main", "main", 1)
        }
        Owner::Stream(stream) => {
            let device = process.streams.get(&stream).and_then(|found| found.device);
            let name = words::stream_name(process, stream);
            match device {
                Some(_) => format!("{} · {name}", words::gpu_name(device)),
                None => name,
            }
        }
    }
}
