//! The operations that may still touch an allocation.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};

use crate::schedule::lane::{Fence, Lane};
use crate::sync::lock;

/// Launches all come from one lane, that of the device's worker, so they are noted without a lock.
#[derive(Default)]
pub(crate) struct Uses {
    launch_lane: OnceLock<Arc<Lane>>,
    last_launch: AtomicU64,
    last_writing_launch: AtomicU64,
    /// Copies and fills, each with whether it writes.
    others: Mutex<Vec<(Fence, bool)>>,
    has_others: AtomicBool,
}

impl Uses {
    /// Whether a launch certainly has nothing to wait for but earlier launches.
    #[inline]
    pub fn has_only_launches(&self) -> bool {
        !self.has_others.load(Acquire)
    }

    /// What a read or a write must wait for.
    pub fn conflicts(&self, writes: bool) -> Vec<Fence> {
        let mut conflicts = Vec::new();
        if !self.has_only_launches() {
            let mut others = lock(&self.others);
            others.retain(|(fence, _)| !fence.has_passed());
            self.has_others.store(!others.is_empty(), Release);
            let others = others.iter().filter(|(_, wrote)| writes || *wrote);
            conflicts.extend(others.map(|(fence, _)| fence.clone()));
        }
        let number = match writes {
            true => self.last_launch.load(Acquire),
            false => self.last_writing_launch.load(Acquire),
        };
        let lane = self.launch_lane.get().filter(|lane| lane.ended() < number);
        conflicts.extend(lane.cloned().map(|lane| Fence { lane, number }));
        conflicts
    }

    /// Notes a launch that was ordered after its conflicts.
    #[inline]
    pub fn note_launch(&self, lane: &Arc<Lane>, number: u64, writes: bool) {
        let known = self.launch_lane.get_or_init(|| lane.clone());
        debug_assert!(Arc::ptr_eq(known, lane));
        self.last_launch.store(number, Release);
        if writes {
            self.last_writing_launch.store(number, Release);
        }
    }

    /// Notes another operation that was ordered after its conflicts, and so stands in for them.
    pub fn note_other(&self, lane: &Arc<Lane>, number: u64, writes: bool) {
        let mut others = lock(&self.others);
        others.retain(|(fence, wrote)| !writes && (*wrote || !Arc::ptr_eq(&fence.lane, lane)));
        let lane = lane.clone();
        others.push((Fence { lane, number }, writes));
        self.has_others.store(true, Release);
    }
}
