//! How far each stream has come.
//!
//! An event without timing, a *mark*, follows each piece of queued work. Each thread has a
//! *lane* of marks for each stream that it uses, so threads that share a stream share no lock.
//! The watcher queries the marks and writes what it sees to the ring.

pub mod capture;
mod fences;
pub mod graphs;
mod lane;
mod marks;
pub mod teardown;
mod watcher;

pub use marks::OwnLanes;

use crate::sys::lock;
use capture::Captures;
use cuwhy_ring::{DUMP_ON_FAULT_VARIABLE, TIMING_VARIABLE};
use lane::Lane;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};

/// From `CUstream_flags`.
const NON_BLOCKING: u32 = 1;

pub struct Progress {
    pub timing: bool,
    pub captures: Captures,
    fences: fences::Fences,
    pub dump_on_fault: bool,
    lanes: Mutex<Vec<Arc<Lane>>>,
    /// Changes with `lanes`.
    lanes_version: AtomicU32,
    /// The events of each context: how many exist, and those that no lane has.
    events: Mutex<FxHashMap<u64, (usize, Vec<u64>)>>,
    watcher_started: AtomicBool,
    /// When the watcher last saw work pending or finishing.
    busy_ns: AtomicU64,
}

impl Progress {
    pub fn new() -> Progress {
        Progress {
            timing: std::env::var_os(TIMING_VARIABLE).is_some(),
            captures: Captures::default(),
            fences: fences::Fences::default(),
            dump_on_fault: std::env::var_os(DUMP_ON_FAULT_VARIABLE).is_some(),
            lanes: Mutex::default(),
            lanes_version: AtomicU32::new(0),
            events: Mutex::default(),
            watcher_started: AtomicBool::new(false),
            busy_ns: AtomicU64::new(0),
        }
    }

    fn lanes_where(&self, wanted: impl Fn(&Lane) -> bool) -> Vec<Arc<Lane>> {
        lock(&self.lanes)
            .iter()
            .filter(|lane| wanted(lane))
            .cloned()
            .collect()
    }

    /// Whether all marked work has been seen to finish.
    pub fn is_idle(&self) -> bool {
        lock(&self.lanes).iter().all(|lane| lane.pending() == 0)
    }

    /// A live context, with unfinished work if any has that. A launch that blocks leaves no mark.
    pub fn live_context(&self) -> Option<u64> {
        let live = |lane: &Lane| !lane.dead.load(Acquire) && lane.parked.load(SeqCst) == 0;
        let lanes = self.lanes_where(live).into_iter();
        Some(lanes.min_by_key(|lane| lane.pending() == 0)?.context)
    }

    /// The handle may soon mean another stream. Work that is pending is still followed.
    pub fn close_stream(&self, stream: u64) {
        if stream > cuwhy_ring::PER_THREAD_STREAM {
            for lane in lock(&self.lanes)
                .iter()
                .filter(|lane| lane.stream == stream)
            {
                lane.closed.store(true, Release);
            }
        }
    }
}
