//! Stream capture: its modes, forks and joins, and the calls that break it.

use crate::call::Call;
use crate::contexts::thread_id;
use crate::errors::*;
use crate::graphs::{Graph, Node};
use crate::pointers::Out;
use crate::table::Handle;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

thread_local!(static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) });

/// How many nodes of each stream something comes after.
type Clock = BTreeMap<Handle, u64>;

pub struct Capture {
    pub id: u64,
    pub context: Handle,
    mode: u32,
    thread: u64,
    origin: Handle,
    graph: Handle,
    broken: bool,
    members: BTreeMap<Handle, Clock>,
    /// Each becomes a node, which a real graph would lack, so that a stray record shows.
    unawaited_records: BTreeSet<u64>,
}

/// Where in a capture an event was recorded.
#[derive(Clone)]
pub struct CapturePoint {
    pub capture: u64,
    record: u64,
    clock: Clock,
}

impl Capture {
    pub fn includes(&self, stream: Handle) -> bool {
        self.members.contains_key(&stream)
    }

    fn is_joined(&self) -> bool {
        let origin = &self.members[&self.origin];
        let mut members = self.members.iter();
        members.all(|(stream, clock)| clock.get(stream) == origin.get(stream))
    }
}

impl Call {
    pub fn capture_of(&self, stream: Handle) -> Option<usize> {
        self.captures.iter().position(|c| c.includes(stream))
    }

    /// Invalidates the captures that `hit` picks, and fails with `error` if there are any.
    pub fn break_captures(&mut self, error: i32, hit: impl Fn(&Capture) -> bool) -> Result {
        let mut any = false;
        for capture in self.captures.iter_mut().filter(|capture| hit(capture)) {
            capture.broken = true;
            any = true;
        }
        if any {
            return Err(self.explain(error, "The call is not allowed during stream capture"));
        }
        Ok(())
    }

    /// For the calls that CUDA calls potentially unsafe.
    pub fn forbid_during_capture(&mut self) -> Result {
        self.break_captures(STREAM_CAPTURE_UNSUPPORTED, |capture| {
            match (THREAD_MODE.get(), capture.mode) {
                (RELAXED, _) | (_, RELAXED) => false,
                (GLOBAL, GLOBAL) => true,
                _ => capture.thread == thread_id(),
            }
        })
    }

    /// The captures that work on `stream` would have to wait for, were it the legacy one.
    fn captures_blocking(&self, stream: Handle) -> Vec<u64> {
        let stream = &self.streams[stream];
        let blocks = |capture: &&Capture| {
            let blocking = |member| self.streams.get(member).is_some_and(|s| s.is_blocking());
            let any_blocking = capture.members.keys().copied().any(blocking);
            stream.legacy && capture.context == stream.context && any_blocking
        };
        self.captures.iter().filter(blocks).map(|c| c.id).collect()
    }

    pub fn check_legacy_use(&mut self, stream: Handle) -> Result {
        let ids = self.captures_blocking(stream);
        self.break_captures(STREAM_CAPTURE_IMPLICIT, |c| ids.contains(&c.id))
    }

    fn intact_capture(&mut self, stream: Handle) -> Result<Option<&mut Capture>> {
        match self.captures.iter_mut().find(|c| c.includes(stream)) {
            Some(capture) if capture.broken => Err(STREAM_CAPTURE_INVALIDATED),
            capture => Ok(capture),
        }
    }

    pub fn capture_node(&mut self, stream: Handle, node: Node) -> Result {
        let capture = self.intact_capture(stream)?.ok_or(ILLEGAL_STATE)?;
        let clock = capture.members.entry(stream).or_default();
        *clock.entry(stream).or_default() += 1;
        let (earlier, graph) = (clock.values().sum::<u64>() as usize - 1, capture.graph);
        let graph = &mut self.graphs[graph];
        if earlier > 0 && earlier == graph.nodes.len() {
            graph.edges.push((earlier - 1, earlier));
        }
        graph.nodes.push(node);
        Ok(())
    }

    pub fn capture_event(&mut self, stream: Handle) -> Result<Option<CapturePoint>> {
        if self.captures.is_empty() {
            return Ok(None);
        }
        let record = self.new_id();
        Ok(self.intact_capture(stream)?.map(|capture| {
            capture.unawaited_records.insert(record);
            CapturePoint {
                capture: capture.id,
                record,
                clock: capture.members[&stream].clone(),
            }
        }))
    }

    pub fn join_capture(&mut self, stream: Handle, point: &CapturePoint) -> Result {
        let is_other = |c: &Capture| c.includes(stream) && c.id != point.capture;
        self.break_captures(STREAM_CAPTURE_MERGE, is_other)?;
        let capture = self.captures.iter_mut().find(|c| c.id == point.capture);
        let capture = capture.ok_or(INVALID_VALUE)?;
        require(!capture.broken, STREAM_CAPTURE_INVALIDATED)?;
        capture.unawaited_records.remove(&point.record);
        let clock = capture.members.entry(stream).or_default();
        for (&member, &count) in &point.clock {
            let known = clock.entry(member).or_default();
            *known = count.max(*known);
        }
        Ok(())
    }

    fn begin_capture(&mut self, handle: Handle, mode: u32) -> Result {
        let (origin, context) = self.stream(handle)?;
        require(!self.streams[origin].legacy, STREAM_CAPTURE_UNSUPPORTED)?;
        require(self.capture_of(origin).is_none(), ILLEGAL_STATE)?;
        let capture = Capture {
            id: self.new_id(),
            context,
            mode,
            thread: thread_id(),
            origin,
            graph: self.graphs.insert(Graph::default()),
            broken: false,
            members: BTreeMap::from([(origin, Clock::new())]),
            unawaited_records: BTreeSet::new(),
        };
        self.captures.push(capture);
        Ok(())
    }

    fn end_capture(&mut self, handle: Handle) -> Result<Handle> {
        let stream = self.resolve(handle)?;
        let index = self.capture_of(stream).ok_or(ILLEGAL_STATE)?;
        let capture = &self.captures[index];
        require(capture.origin == stream, STREAM_CAPTURE_UNMATCHED)?;
        let may_end = capture.mode == RELAXED || capture.thread == thread_id();
        require(may_end, STREAM_CAPTURE_WRONG_THREAD)?;

        let capture = self.captures.remove(index);
        let strays = capture.unawaited_records.iter().map(|_| Node::default());
        self.graphs[capture.graph].nodes.extend(strays);
        require(!capture.broken, STREAM_CAPTURE_INVALIDATED)
            .and(require(capture.is_joined(), STREAM_CAPTURE_UNJOINED))
            .inspect_err(|_| drop(self.graphs.remove(capture.graph)))?;
        Ok(capture.graph)
    }

    /// Sets `status`, and returns the capture's id and graph, or zeros.
    fn capture_info(&mut self, handle: Handle, status: Out<u32>) -> Result<(u64, Handle)> {
        let stream = self.resolve(handle)?;
        let unblocked = self.captures_blocking(stream).is_empty();
        require(unblocked, STREAM_CAPTURE_IMPLICIT)?;
        let capture = self.capture_of(stream).map(|index| &self.captures[index]);
        status.set(capture.map_or(0, |capture| 1 + u32::from(capture.broken)));
        Ok(capture.map_or((0, 0), |capture| (capture.id, capture.graph)))
    }
}

exports! { call:
    cuStreamBeginCapture_v2 / cuStreamBeginCapture_v2_ptsz @10010 (stream: Handle, mode: u32) => call.begin_capture(stream, mode)?;
    #[cfg(not(old_driver))]
    cuStreamBeginRecaptureToGraph @13030 (stream: Handle, mode: u32, graph: Handle, on_mismatch: usize, data: usize) => {
        // The handle that is freed last is given out first.
        call.graphs.remove(graph).ok_or(INVALID_VALUE)?;
        call.begin_capture(stream, mode)?;
    };
    #[cfg(not(old_driver))]
    cuStreamBeginCaptureToCig @13010 (stream: Handle, parameters: usize) => call.begin_capture(stream, RELAXED)?;
    #[cfg(not(old_driver))]
    cuStreamEndCaptureToCig @13010 (stream: Handle) => {
        let index = call.capture_of(stream).ok_or(ILLEGAL_STATE)?;
        require(call.captures[index].unawaited_records.is_empty(), STREAM_CAPTURE_INVALIDATED)?;
        call.end_capture(stream)?;
    };
    cuStreamEndCapture / cuStreamEndCapture_ptsz @10000 (stream: Handle, out: Out<Handle>) => {
        out.set(0);
        out.set(call.end_capture(stream)?);
    };
    cuStreamIsCapturing / cuStreamIsCapturing_ptsz @10000 (stream: Handle, status: Out<u32>) => _ = call.capture_info(stream, status)?;
    cuStreamGetCaptureInfo / cuStreamGetCaptureInfo_ptsz @10010 (stream: Handle, status: Out<u32>, id: Out<u64>) =>
        id.set(call.capture_info(stream, status)?.0);
    cuStreamGetCaptureInfo_v2 / cuStreamGetCaptureInfo_v2_ptsz @11030
    (stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, leaves: Out<usize>, count: Out<usize>) => {
        let info = call.capture_info(stream, status)?;
        id.set(info.0);
        graph.set(info.1);
        leaves.set(0);
        count.set(0);
    };
    #[cfg(not(old_driver))]
    cuStreamGetCaptureInfo_v3 / cuStreamGetCaptureInfo_v3_ptsz @12030
    (stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, leaves: Out<usize>, edges: Out<usize>, count: Out<usize>) => {
        let info = call.capture_info(stream, status)?;
        id.set(info.0);
        graph.set(info.1);
        leaves.set(0);
        edges.set(0);
        count.set(0);
    };
    cuThreadExchangeStreamCaptureMode @10010 (mode: Out<u32>) =>
        mode.set(THREAD_MODE.replace(mode.get().filter(|mode| *mode <= RELAXED).ok_or(INVALID_VALUE)?));
}
