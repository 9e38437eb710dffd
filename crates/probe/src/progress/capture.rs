//! Keeps marks out of captures, which another thread may begin at any moment.

use crate::call::Call;
use crate::driver::Driver;
use crate::process::Process;
use crate::sys::{self, MILLISECOND, keeping_errno};
use cuwhy_ring::{Kind, LEGACY_STREAM, SUCCESS};
use std::sync::atomic::{AtomicU32, Ordering::*};

/// The results of `cuStreamEndCapture` that end the capture: success, invalidated, unjoined.
const ENDS_CAPTURE: [u32; 3] = [SUCCESS, 901, 904];

#[derive(Default)]
pub struct Captures {
    /// Never too low. While it is 0, no stream needs asking.
    open: AtomicU32,
    /// Calls under way that may put a stream into a capture.
    joining: AtomicU32,
}

impl Captures {
    #[inline]
    pub fn any_open(&self) -> bool {
        self.open.load(SeqCst) != 0
    }

    /// The graph into which a live stream is being captured.
    #[inline]
    pub fn graph_of(&self, driver: &Driver, stream: u64) -> Option<u64> {
        if !self.any_open() || stream == LEGACY_STREAM {
            return None;
        }
        let (mut status, mut graph) = (0, 0);
        // SAFETY: the stream is live, and the last outputs are optional.
        let result = unsafe { driver.capture_info(stream, &mut status, &mut 0, &mut graph, 0, 0) };
        (result != SUCCESS || status != 0).then_some(graph)
    }

    /// To be asked with the lane's `marking` flag raised.
    #[inline]
    pub fn allow_mark(&self, driver: &Driver, stream: u64) -> bool {
        if !self.any_open() {
            return true;
        }
        let mut status = 0;
        let (id, graph) = (&mut 0, &mut 0);
        self.joining.load(SeqCst) == 0
            // SAFETY: as above. For the legacy stream this fails, harmlessly, just when a mark
            // would break a capture.
            && unsafe { driver.capture_info(stream, &mut status, id, graph, 0, 0) } == SUCCESS
            && status == 0
    }
}

pub fn guard(process: &Process, call: &Call, stream: u64) -> u32 {
    let captures = &process.progress.captures;
    let close = || {
        captures
            .open
            .fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1))
            .ok()
    };
    let kind = call.api.kind;
    if kind == Kind::CaptureEnd || (kind == Kind::EventWait && !captures.any_open()) {
        let result = call.forward();
        if kind == Kind::CaptureEnd && ENDS_CAPTURE.contains(&result) {
            close();
        }
        return result;
    }
    captures.joining.fetch_add(1, SeqCst);
    if kind == Kind::CaptureBegin {
        captures.open.fetch_add(1, SeqCst);
    }
    keeping_errno(|| {
        process.progress.fences.heavy();
        let near = |lane: &super::Lane| lane.stream == stream || lane.stream == LEGACY_STREAM;
        let marking = process
            .progress
            .lanes_where(|lane| near(lane) && lane.marking.load(SeqCst));
        sys::wait_until(100 * MILLISECOND, || {
            marking.iter().all(|l| !l.marking.load(SeqCst))
        });
    });
    let result = call.forward();
    if kind == Kind::CaptureBegin && result != SUCCESS {
        close();
    }
    captures.joining.fetch_sub(1, SeqCst);
    result
}
