//! A stream whose operations are numbered, so that "has it ended?" is a comparison.

use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, OnceLock};

use super::engine::Engine;
use super::label::{Label, LabelCell};
use crate::backend::{Backend, Raw};
use crate::device::WeakDevice;
use crate::{Device, Error, ErrorKind, Result};

/// Each worker has one lane of each kind, which is how copies overlap with kernels.
#[derive(Clone, Copy)]
pub(crate) enum LaneKind {
    Compute,
    Upload,
    Download,
}

/// Only the owning worker issues operations. Any worker may ask how far they have come.
pub(crate) struct Lane {
    pub stream: Raw,
    pub worker: u64,
    pub kind: LaneKind,
    pub owner: OnceLock<WeakDevice>,
    /// A ring. An event is used again only once its operation has ended, so a late reader at worst
    /// waits for a later operation.
    slots: Vec<Slot>,
    issued: AtomicU64,
    ended: AtomicU64,
}

struct Slot {
    label: LabelCell,
    event: Raw,
    /// The operation after which the event was last recorded.
    marks: AtomicU64,
}

impl Lane {
    pub fn new(backend: &dyn Backend, worker: u64, kind: LaneKind, depth: usize) -> Result<Self> {
        assert!(depth.is_power_of_two());
        let slot = |event| Slot {
            label: LabelCell::default(),
            event,
            marks: AtomicU64::new(0),
        };
        let slots = (0..depth).map(|_| backend.create_event(false).map(slot));
        Ok(Self {
            stream: backend.create_stream()?,
            worker,
            kind,
            owner: OnceLock::new(),
            slots: slots.collect::<Result<_>>()?,
            issued: AtomicU64::new(0),
            ended: AtomicU64::new(0),
        })
    }

    pub fn depth(&self) -> u64 {
        self.slots.len() as u64
    }

    pub fn issued(&self) -> u64 {
        self.issued.load(Acquire)
    }

    /// The last operation that was seen to end.
    pub fn ended(&self) -> u64 {
        self.ended.load(Acquire)
    }

    fn slot(&self, number: u64) -> &Slot {
        &self.slots[number as usize & (self.slots.len() - 1)]
    }

    #[inline]
    pub fn note_issued(&self, number: u64, label: &'static Label) {
        self.slot(number).label.set(Some(label));
        self.issued.store(number, Release);
    }

    fn note_ended(&self, number: u64) {
        self.ended.fetch_max(number, AcqRel);
    }

    /// Records an event after the last operation, unless it has one.
    #[inline]
    pub fn mark(&self, backend: &dyn Backend) -> Result<()> {
        let number = self.issued();
        let slot = self.slot(number);
        if slot.marks.load(Relaxed) != number {
            backend.record(slot.event, self.stream)?;
            slot.marks.store(number, Release);
        }
        Ok(())
    }

    /// The first operation from `number` on that has an event, and that event.
    pub fn next_mark(&self, number: u64) -> Option<(u64, Raw)> {
        let marked =
            (number..=self.issued()).find(|&it| self.slot(it).marks.load(Acquire) == it)?;
        Some((marked, self.slot(marked).event))
    }

    /// Asks the device whether an issued operation has ended.
    pub fn poll(&self, backend: &dyn Backend, number: u64) -> Result<bool> {
        let issued = self.issued();
        let (last, ended) = match self.next_mark(number) {
            Some((marked, event)) => (marked, backend.has_happened(event)?),
            None => (issued, backend.is_idle(self.stream)?),
        };
        if ended {
            self.note_ended(last);
        }
        Ok(ended)
    }

    /// The operations that were not seen to end, oldest first.
    pub fn unfinished(&self) -> impl Iterator<Item = &'static Label> {
        (self.ended() + 1..=self.issued()).filter_map(|number| self.slot(number).label.get())
    }
}

/// The end of one operation.
#[derive(Clone)]
pub(crate) struct Fence {
    pub lane: Arc<Lane>,
    pub number: u64,
}

impl Fence {
    pub fn has_passed(&self) -> bool {
        self.lane.ended() >= self.number
    }

    pub fn device(&self) -> Option<Device> {
        self.lane.owner.get()?.upgrade()
    }

    /// Whether it is pending on a device that is late or broken.
    pub fn is_stranded(&self) -> bool {
        !self.has_passed() && self.device().is_none_or(|device| device.status().is_err())
    }

    /// Waits under a deadline, on any thread.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        // Held across the wait, so that the lane's events are not destroyed under it.
        let device = self.device();
        if self.has_passed() {
            return Ok(());
        }
        // A device closes with work unfinished only after a fault.
        let gone = || {
            Error::new(
                ErrorKind::Fault,
                "the device that held this data has failed",
            )
        };
        let device = device.ok_or_else(gone)?;
        if let Some(engine) = Engine::current() {
            return engine.wait_for(device.core(), &self.lane, self.number);
        }
        let fence = self.clone();
        device.drive("wait for a buffer", move |_| fence.wait())
    }
}
