//! A stream whose operations are numbered, so that "has it ended?" is a comparison.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};

use super::engine::Engine;
use crate::backend::{Backend, Raw};
use crate::device::WeakDevice;
use crate::sync::lock;
use crate::{Device, Error, ErrorKind, Result};

/// Each worker has one lane of each kind, which is how copies overlap with kernels.
#[derive(Clone, Copy)]
pub(crate) enum LaneKind {
    Compute,
    Upload,
    Download,
}

/// What an operation is, for messages.
#[derive(Clone, PartialEq)]
pub(crate) enum Label {
    Kernel(Arc<str>),
    Other(&'static str),
}

impl Label {
    pub fn blame(&self, error: Error) -> Error {
        match self {
            Self::Kernel(name) => error.in_kernel(name),
            Self::Other(_) => error,
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(name) => write!(f, "the launch of `{name}`"),
            Self::Other(what) => f.write_str(what),
        }
    }
}

/// Only the owning worker issues operations. Any worker may ask how far they have come.
pub(crate) struct Lane {
    pub stream: Raw,
    pub worker: u64,
    pub kind: LaneKind,
    pub owner: OnceLock<WeakDevice>,
    /// A ring. An event is used again only once its operation has ended, so a late reader at worst
    /// waits for a later operation.
    events: Vec<Raw>,
    labels: Mutex<Vec<Label>>,
    issued: AtomicU64,
    ended: AtomicU64,
}

impl Lane {
    pub fn new(backend: &dyn Backend, worker: u64, kind: LaneKind, depth: usize) -> Result<Self> {
        let events = (0..depth).map(|_| backend.create_event(false));
        Ok(Self {
            stream: backend.create_stream()?,
            worker,
            kind,
            owner: OnceLock::new(),
            events: events.collect::<Result<_>>()?,
            labels: Mutex::new(vec![Label::Other(""); depth]),
            issued: AtomicU64::new(0),
            ended: AtomicU64::new(0),
        })
    }

    pub fn depth(&self) -> u64 {
        self.events.len() as u64
    }

    pub fn issued(&self) -> u64 {
        self.issued.load(Acquire)
    }

    /// The last operation that was seen to end.
    pub fn ended(&self) -> u64 {
        self.ended.load(Acquire)
    }

    pub fn event(&self, number: u64) -> Raw {
        self.events[(number % self.depth()) as usize]
    }

    pub fn note_issued(&self, number: u64, label: &Label) {
        let slot = &mut lock(&self.labels)[(number % self.depth()) as usize];
        if slot != label {
            *slot = label.clone();
        }
        self.issued.store(number, Release);
    }

    pub fn note_ended(&self, number: u64) {
        self.ended.fetch_max(number, AcqRel);
    }

    /// The operations that were not seen to end, oldest first.
    pub fn unfinished(&self) -> Vec<Label> {
        let labels = lock(&self.labels);
        let numbers = self.ended() + 1..=self.issued();
        let label = |number| labels[(number % self.depth()) as usize].clone();
        numbers.map(label).collect()
    }
}

/// The end of one operation.
#[derive(Clone)]
pub(crate) struct Fence {
    pub lane: Arc<Lane>,
    pub number: u64,
}

impl Fence {
    /// The number of an operation whose end can never be known.
    pub const NEVER: u64 = u64::MAX;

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
