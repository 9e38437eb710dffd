//! Follows a wait through streams and events to the work at its end.

use crate::Scene;
use crate::words::{call_at, call_name, stream_name, thread_name, work_at, work_name};
use cuwhy_recording::{Call, Kind, Point, Process, Queue, SECOND, Wait, Work};

/// From about here a launch blocks because the driver's queue is full.
const FULL_QUEUE: usize = 900;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Why {
    /// The call waits for queued work by its nature.
    Asked,
    ImplicitSync,
    FirstUse,
}

/// Work that waits for nothing else that we know of.
pub struct Root<'a> {
    pub work: &'a Work,
    pub queue: &'a Queue,
    /// The streams on the way to it, each with the queued wait that led on from it, if any.
    path: Vec<(u32, Option<&'a Call>)>,
}

pub struct Stuck<'a> {
    pub wait: &'a Wait,
    pub why: Why,
    /// The oldest first.
    pub roots: Vec<Root<'a>>,
    /// The stretch in which nothing that it waits for has moved.
    pub since_ns: u64,
    pub until_ns: u64,
    /// Whether the watcher has seen the roots unfinished well into that stretch.
    pub is_in_view: bool,
}

impl<'a> Root<'a> {
    pub fn at_head(queue: &'a Queue, work: &'a Work) -> Root<'a> {
        Root {
            work,
            queue,
            path: Vec::new(),
        }
    }

    pub fn began_ns(&self) -> u64 {
        self.queue.moved_ns.max(self.work.call.start_ns)
    }

    /// Launches of other threads that may have gone in ahead of this one.
    pub fn rivals(&self) -> impl Iterator<Item = &Work> {
        let call = &self.work.call;
        self.queue.work.iter().filter(move |other| {
            other.call.thread != call.thread && other.call.start_ns < call.end_ns
        })
    }
}

pub fn all_stuck<'a>(scene: Scene<'a>) -> Vec<Stuck<'a>> {
    let process = scene.process;
    // After a fault, calls block while the driver cleans up or dumps.
    let waits = process.pending.waits.iter().filter(|wait| {
        process.fault.as_ref().is_none_or(|fault| {
            process.dump.is_none() && fault.result != 0 && wait.call.start_ns > fault.seen_ns
        })
    });
    waits.filter_map(|wait| follow(scene, wait)).collect()
}

fn follow<'a>(scene: Scene<'a>, wait: &'a Wait) -> Option<Stuck<'a>> {
    let (process, call) = (scene.process, &wait.call);
    let pending = &process.pending;
    if call.polls > 0 {
        let beat_ns = call.duration_ns() / u64::from(call.polls);
        let still_polls =
            pending.at_ns.saturating_sub(call.end_ns) < SECOND.max(beat_ns.saturating_mul(4));
        (call.polls > 2 && still_polls).then_some(())?;
    }
    let own_queue = pending.queue(call.stream).map_or(0, |queue| queue.length);
    let why = match call.kind {
        Kind::Load | Kind::FindKernel | Kind::PrepareKernel | Kind::GraphCopy => Why::FirstUse,
        Kind::Launch if wait.first_use && own_queue < FULL_QUEUE => Why::FirstUse,
        Kind::BlockingCopy | Kind::EventRecord | Kind::EventWait => Why::Asked,
        kind if kind.is_sync() || kind.is_poll() || kind.queues_work() => Why::Asked,
        _ => Why::ImplicitSync,
    };
    let mut walk = Walk {
        process,
        visited: Vec::new(),
        roots: Vec::new(),
    };
    let until_ns = if call.polls > 0 {
        call.end_ns
    } else {
        call.start_ns
    };
    let is_exact = call.kind.is_sync() || call.kind.is_poll();
    match call.kind {
        Kind::EventSync | Kind::EventPoll => wait
            .awaits
            .into_iter()
            .for_each(|point| walk.to(point, None, &[])),
        Kind::ContextSync => walk.whole_context(call, until_ns),
        _ if why == Why::Asked => walk.to(
            Point {
                stream: call.stream,
                until_ns,
            },
            Some(call),
            &[],
        ),
        _ => walk.whole_context(call, until_ns),
    }
    // Streams share the driver's queues, so a launch can block behind another stream's work.
    if walk.roots.is_empty() && !is_exact {
        walk.whole_context(call, until_ns);
    }
    // An event from a graph or another process stands for work that we can't see.
    let is_unknown_event =
        matches!(call.kind, Kind::EventSync | Kind::EventPoll) && wait.awaits.is_none();
    if is_unknown_event {
        walk.whole_context(call, until_ns);
        (!walk.roots.is_empty()).then_some(())?;
    }
    let mut roots = walk.roots;
    roots.sort_by_key(|root| root.work.call.start_ns);
    let moved = walk
        .visited
        .iter()
        .map(|queue| queue.moved_ns)
        .chain(roots.iter().map(Root::began_ns));
    let stops = scene
        .run
        .machine
        .stops
        .iter()
        .map(|&(_, to_ns)| to_ns)
        .filter(|&to_ns| to_ns <= pending.at_ns);
    let since_ns = moved.chain(stops).fold(call.start_ns, u64::max);
    let began_ns = roots.iter().map(Root::began_ns).max().unwrap_or(since_ns);
    // The watcher is parked during a teardown, but it had half a second's look before.
    let needed_ns = pending.at_ns.saturating_sub(began_ns) / 2;
    let is_in_view = pending.view_ns >= began_ns.saturating_add(needed_ns.min(2 * SECOND))
        || pending.view_ns.saturating_add(SECOND / 4) > pending.at_ns;
    Some(Stuck {
        wait,
        why,
        roots,
        since_ns,
        until_ns: pending.at_ns,
        is_in_view,
    })
}

struct Walk<'a> {
    process: &'a Process,
    visited: Vec<&'a Queue>,
    roots: Vec<Root<'a>>,
}

impl<'a> Walk<'a> {
    fn whole_context(&mut self, call: &Call, until_ns: u64) {
        for queue in &self.process.pending.queues {
            if self
                .process
                .streams
                .get(&queue.stream)
                .is_some_and(|stream| stream.context == call.context)
            {
                self.to(
                    Point {
                        stream: queue.stream,
                        until_ns,
                    },
                    None,
                    &[],
                );
            }
        }
    }

    /// `caller` is a call whose stream may never have had work, and so has no entry.
    fn to(&mut self, point: Point, caller: Option<&Call>, path: &[(u32, Option<&'a Call>)]) {
        let pending = &self.process.pending;
        let head_before = |queue: &'a Queue, until_ns| {
            queue
                .work
                .first()
                .filter(|head| head.call.end_ns <= until_ns)
        };
        let own = pending
            .queue(point.stream)
            .and_then(|queue| Some((queue, head_before(queue, point.until_ns)?)));
        if path.len() > 64
            || own.is_some_and(|(queue, _)| {
                self.visited.iter().any(|seen| std::ptr::eq(*seen, queue))
            })
        {
            return;
        }
        self.visited.extend(own.map(|(queue, _)| queue));
        let step = |through| [path, &[(point.stream, through)]].concat();
        let stream = self
            .process
            .streams
            .get(&point.stream)
            .copied()
            .or_else(|| {
                let context = caller?.context;
                Some(cuwhy_recording::Stream {
                    role: cuwhy_recording::StreamRole::Legacy,
                    context,
                    device: None,
                })
            });
        let until_ns = own.map_or(point.until_ns, |(_, head)| head.call.start_ns);
        let ahead = pending.queues.iter().filter(|other| {
            let ordered = stream
                .zip(self.process.streams.get(&other.stream))
                .is_some_and(|(a, b)| a.is_ordered_with(b));
            ordered && head_before(other, until_ns).is_some()
        });
        let ahead: Vec<u32> = ahead.map(|other| other.stream).collect();
        for &stream in &ahead {
            self.to(Point { stream, until_ns }, None, &step(None));
        }
        match own {
            Some((
                _,
                Work {
                    awaits: Some(next),
                    call,
                    ..
                },
            )) => self.to(*next, None, &step(Some(call))),
            Some((queue, work)) if ahead.is_empty() => self.roots.push(Root {
                work,
                queue,
                path: step(None),
            }),
            _ => {}
        }
    }
}

impl Stuck<'_> {
    pub fn duration_ns(&self) -> u64 {
        self.until_ns.saturating_sub(self.since_ns)
    }

    pub fn shares_root(&self, other: &Stuck) -> bool {
        self.roots.iter().any(|ours| {
            other
                .roots
                .iter()
                .any(|theirs| std::ptr::eq(ours.work, theirs.work))
        })
    }

    pub fn waiter(&self, process: &Process) -> String {
        thread_name(process, self.wait.call.thread)
    }

    pub fn call_name(&self, process: &Process) -> String {
        call_name(process, &self.wait.call)
    }

    /// `waits: main thread → cudaDeviceSynchronize (main.cu:50) → default stream → scale`.
    pub fn chain(&self, process: &Process) -> String {
        let call = &self.wait.call;
        let how = if call.polls > 0 { "polls " } else { "" };
        let mut links = vec![
            self.waiter(process).trim_start_matches("the ").to_string(),
            format!("{how}{}", call_at(process, call)),
        ];
        match self.roots.first() {
            Some(root) => {
                for (stream, through) in root.path.iter().filter(|(stream, _)| *stream != 0) {
                    links.push(stream_name(process, *stream));
                    links.extend(through.map(|wait| call_at(process, wait)));
                }
                let describe = if root.work.call.kind == Kind::Launch {
                    work_name
                } else {
                    work_at
                };
                links.push(describe(process, &root.work.call).replace('`', ""));
            }
            None => links.push("the driver".into()),
        }
        format!("waits: {}", links.join(" → "))
    }
}
