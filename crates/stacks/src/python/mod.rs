//! Python stacks, read by py-spy on a thread of its own so that it can be given up on.

mod interpreter;
mod spy;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::time::Instant;

pub use spy::View;

use crate::native::Mapping;

type Outcome = Result<View, String>;

pub struct Python {
    /// The code that showed Python to be there. After an `exec` it is gone.
    pub evidence: Mapping,
    requests: SyncSender<SyncSender<Outcome>>,
}

pub struct Pending(Result<Receiver<Outcome>, &'static str>);

const TOO_SLOW: &str = "reading them took too long";
const READER_GONE: &str = "their reader could not run";

/// Whether this code is the interpreter or one of its extensions.
pub fn is_evidence(mapping: &Mapping) -> bool {
    let name = mapping
        .path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let version = name
        .strip_prefix("libpython")
        .or_else(|| name.strip_prefix("python"));
    version.is_some_and(|version| {
        version
            .chars()
            .next()
            .is_none_or(|first| first.is_ascii_digit())
    }) || name.contains(".cpython-3")
}

impl Python {
    pub fn start(pid: u32, evidence: Mapping) -> Self {
        let (requests, inbox) = mpsc::sync_channel(1);
        spy::spawn(pid, inbox);
        Self { evidence, requests }
    }

    pub fn request(&self) -> Pending {
        let (reply, answer) = mpsc::sync_channel(1);
        Pending(match self.requests.try_send(reply) {
            Ok(()) => Ok(answer),
            Err(TrySendError::Full(_)) => Err(TOO_SLOW),
            Err(TrySendError::Disconnected(_)) => Err(READER_GONE),
        })
    }
}

impl Pending {
    pub fn wait(self, deadline: Instant) -> Outcome {
        match self
            .0?
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            Ok(outcome) => outcome,
            Err(RecvTimeoutError::Timeout) => Err(TOO_SLOW.into()),
            Err(RecvTimeoutError::Disconnected) => Err(READER_GONE.into()),
        }
    }
}
